"""Fixtures that every test folder may use."""

import functools

import pytest

pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption("--whole-corpus", action="store_true", help="also run the tests that take many minutes")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--whole-corpus"):
        items[:] = [item for item in items if not item.get_closest_marker("whole_corpus")]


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


@pytest.fixture(params=["torch", "interpreter", "cuda"])
def place(request, monkeypatch):
    """The device for each way that `attnc.attention` can run. The interpreter stands in for a missing GPU."""
    import torch
    from attnc.frontends import attention_op

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    if request.param == "interpreter":
        monkeypatch.setattr(attention_op, "_graphs", {})
        monkeypatch.setattr(attention_op, "_graph", _interpreted_graph)
    return "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture
def hip(request):
    """For a test that is parametrised with `support.hip.builds`."""
    from support.hip import Build

    return Build.named(request.param)


@functools.cache
def _interpreted_graph(signature):
    from attnc.dialects.parser import parse
    from attnc.dialects.printer import to_text
    from attnc.frontends.attention_graph import attention_module
    from attnc.runtime.compiled import CompiledGraph

    return CompiledGraph(parse(to_text(attention_module(signature))))
