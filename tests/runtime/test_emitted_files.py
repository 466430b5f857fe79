"""An emitted file stands alone, is the same every time, and treats the input's names as mere text."""

import ast
import re

import attnc
import pytest
import torch
from support.attention import Attention
from support.examples import EXAMPLES, SLIDING_WINDOW, sliding_window_arguments
from support.formulas import alibi, documents, same_document, slopes
from support.processes import output_of, start_python
from support.targets import arch_of

ATTN_OPT = """
import sys
sys.modules["torch"] = sys.modules["triton"] = None  # Importing either is now an error.
from attnc.tools.attn_opt import main
main()
"""


def test_it_runs_without_attnc(device, tmp_path):
    user = """
import runpy, sys, torch
sys.modules["attnc"] = sys.modules["xdsl"] = None
source, arguments, result = sys.argv[1:]
torch.save(runpy.run_path(source)["main"](*torch.load(arguments)), result)
"""
    arch = arch_of(device)
    source, saved, result = (tmp_path / name for name in ("decode.py", "arguments.pt", "result.pt"))
    source.write_text(output_of(start_python(ATTN_OPT, SLIDING_WINDOW, "-t", "triton", "--arch", arch)))
    arguments = sliding_window_arguments(device)
    torch.save(arguments, saved)
    output_of(start_python(user, source, saved, result, TRITON_INTERPRET=str(int(device == "cpu"))))
    expected = attnc.compile(SLIDING_WINDOW)(*arguments)
    torch.testing.assert_close(torch.load(result), expected, atol=1e-3, rtol=1e-3)


def test_attn_opt_explains_without_torch_or_triton():
    assert "128 at most" in output_of(start_python(ATTN_OPT, SLIDING_WINDOW, "--explain"))


def test_every_process_emits_the_same_source(tmp_path):
    """Or the caches would never hit. Sets are ordered by addresses and hashes, which vary by process."""
    inputs = documents(2000, 2000, [700]) | {"slopes": slopes(16)}
    busy = Attention(2000, 2000, same_document, inputs, alibi, kv_heads=4, group=4, depth=128, fill=-1e9)
    (tmp_path / "busy.mlir").write_text(attnc.to_text(busy.module()))
    for path in (tmp_path / "busy.mlir", EXAMPLES / "dynamic_length.mlir"):
        runs = [start_python(ATTN_OPT, path, "-t", "triton", PYTHONHASHSEED=seed) for seed in "123"]
        assert len(set(map(output_of, runs))) == 1


def test_the_source_does_not_depend_on_what_was_compiled_before():
    first = attnc.compile(SLIDING_WINDOW).source("cpu")
    attnc.compile(EXAMPLES / "dynamic_length.mlir").source("cpu")
    assert attnc.compile(SLIDING_WINDOW).source("cpu") == first


def check_same_behaviour(graph):
    """Gives the names in the emitted code."""
    compiled, arguments = attnc.compile(graph), sliding_window_arguments()
    assert torch.equal(compiled(*arguments), attnc.compile(SLIDING_WINDOW)(*arguments))
    return {node.id for node in ast.walk(ast.parse(compiled.source("cpu"))) if isinstance(node, ast.Name)}


BREAKOUTS = [
    "x\nintruder()\n#",
    "x\rintruder()#",
    '"""\nintruder()\n"""',
    "x\\",
    "x\0\f\u2028é",
    "'); intruder('",
]


@pytest.mark.parametrize("text", BREAKOUTS, ids=ascii)
def test_names_and_locations_cannot_become_code(text):
    literal = '"' + "".join(f"\\{byte:02X}" for byte in text.encode()) + '"'
    graph = SLIDING_WINDOW.read_text().replace("@decode", f"@{literal}")
    place = f" loc({literal}({literal}:1:2))"
    graph, count = re.subn(r"(?m)^  %.*$", lambda line: line[0] + place, graph)
    assert count > 20
    assert "intruder" not in check_same_behaviour(graph)


def test_a_file_name_cannot_become_code(tmp_path):
    path = tmp_path / "a\nintruder()\n#.mlir"
    path.write_text(SLIDING_WINDOW.read_text())
    assert "intruder" not in check_same_behaviour(path)


@pytest.mark.parametrize(
    "names",
    [
        ("torch", "tl", "triton", "main"),
        ("class", "None", "lambda", "device"),
        ("a.b", "a-b", "a$b", "a_b"),
        ("check_argument", "address", "attention_1", "constants"),
        ("len", "min", "range", "ValueError"),
        ("__debug__", "_", "0", "__builtins__"),
    ],
    ids="-".join,
)
def test_value_names_that_python_has_a_use_for(names):
    renamed = dict(zip(("q", "k", "v", "position"), names, strict=True))
    graph = re.sub(r"%(q|k|v|position)\b", lambda match: f"%{renamed[match[1]]}", SLIDING_WINDOW.read_text())
    check_same_behaviour(graph)
