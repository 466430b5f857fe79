"""The cache of emitted files, when processes race, die or find it damaged."""

import attnc
import pytest
import torch
from attnc.runtime.cache import load_source
from support.examples import SLIDING_WINDOW, sliding_window_arguments
from support.processes import output_of, start_python


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ATTNC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def run_example():
    return attnc.compile(SLIDING_WINDOW)(*sliding_window_arguments())


def test_a_second_compile_writes_nothing(folder):
    run_example()
    (path,) = folder.iterdir()
    before = path.stat()
    run_example()
    assert list(folder.iterdir()) == [path]
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"tl.exp2", b"tl.sqrt"),
    ],
    ids=["empty", "half-written", "altered"],
)
def test_a_damaged_file_is_replaced(damage, folder):
    expected = run_example()
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    assert path.read_bytes() != whole
    assert torch.equal(run_example(), expected)
    assert path.read_bytes() == whole


def test_processes_that_race_each_find_whole_files(folder):
    racer = """
import os, pathlib, sys, time
from attnc.runtime.cache import load_source

gate = pathlib.Path(sys.argv[1])
(gate / str(os.getpid())).touch()
deadline = time.monotonic() + 60
while len(list(gate.iterdir())) < 4 and time.monotonic() < deadline:
    time.sleep(0.005)
for number in range(40):
    source = "# padding\\n" * 20000 + f"number = {number}\\n"
    module = load_source(source)
    assert module.number == number and pathlib.Path(module.__file__).read_text() == source
"""
    (gate := folder.with_name("gate")).mkdir()
    for process in [start_python(racer, gate) for _ in range(4)]:
        output_of(process)
    assert [path.suffix for path in folder.iterdir()] == [".py"] * 40


def test_a_process_that_dies_while_writing_does_no_harm(folder):
    victim = """
import os
from attnc.runtime.cache import load_source

os.replace = lambda *paths: os._exit(9)
load_source("number = 1")
"""
    process = start_python(victim)
    process.communicate()
    assert process.returncode == 9 and not list(folder.glob("*.py"))
    assert load_source("number = 1").number == 1


def test_a_folder_that_cannot_be_made(folder):
    folder.write_text("a file is in the way")
    with pytest.raises(attnc.CompileError, match="set ATTNC_CACHE_DIR to a writable folder"):
        run_example()


def test_the_default_folder_is_the_users_own(tmp_path, monkeypatch):
    monkeypatch.delenv("ATTNC_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    load_source("number = 1")
    assert (tmp_path / "attnc").stat().st_mode & 0o077 == 0


@pytest.mark.gpu_only
def test_a_second_process_compiles_nothing(device, folder):
    user = """
import sys, attnc, torch

tensors = [torch.ones(2, n, 64, dtype=torch.float16, device="cuda") for n in (4, 1024, 1024)]
print(attnc.compile(sys.argv[1])(*tensors, torch.ones(2, dtype=torch.int32, device="cuda")).mean().item())
"""

    def files_after_a_run():
        assert (
            output_of(start_python(user, SLIDING_WINDOW, TRITON_CACHE_DIR=str(folder / "triton"))) == "1.0\n"
        )
        return {(path, path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}

    first = files_after_a_run()
    assert any(path.suffix == ".cubin" for path, _ in first)
    assert files_after_a_run() == first
