"""Everything in examples/ runs, and says what it should."""

import runpy

import pytest
from attnc.tools import attn_run
from support.examples import EXAMPLES

LAST_LINES = {
    "compile_and_call.py": "sequence 1 attends to keys 773..900",
    "dynamic_length.py": "length 333 matches PyTorch",
    "paged_decode.py": "60 decode steps match PyTorch: 278 tokens went through 176 slots",
    "run_a_pass.py": "found a sliding window of 128 keys",
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_script(name, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1] == LAST_LINES[name]


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.mlir")))
def test_graph(name, device, capsys):
    assert attn_run.run([str(EXAMPLES / name), "--verify", "--device", device]) == 0
    assert "kernels: 1\n" in capsys.readouterr().out
