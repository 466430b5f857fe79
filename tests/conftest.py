"""Fixtures that every test folder may use."""

import pytest

pytest.register_assert_rewrite("support")


def pytest_generate_tests(metafunc):
    """A test that takes `device` runs on the CPU and on the GPU, if any. `-k cuda` selects the latter."""
    if "device" not in metafunc.fixturenames:
        return
    import torch

    gpu = ["cuda"] if torch.cuda.is_available() else []
    if metafunc.definition.get_closest_marker("gpu_only"):
        skipped = pytest.param("cuda", marks=pytest.mark.skip(reason="PyTorch finds no GPU"))
        metafunc.parametrize("device", gpu or [skipped])
    else:
        metafunc.parametrize("device", ["cpu", *gpu])


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Emitted files stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ATTNC_CACHE_DIR", str(tmp_path_factory.mktemp("attnc-cache")))
        yield
