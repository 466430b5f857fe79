"""The manual's Python snippets run, and the walkthrough's listings are what the tools print."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from attnc.tools import attn_run

ROOT = Path(__file__).resolve().parents[1]


def blocks(page, language):
    """Each fenced block, with the number of lines before it."""
    text = (ROOT / page).read_text("utf-8")
    found = re.finditer(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return [(text.count("\n", 0, block.start(1)), block[1]) for block in found]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_snippets_run_on_the_cpu(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    snippets, names = blocks(page, "python"), {}
    assert snippets
    for skipped, code in snippets:
        exec(compile("\n" * skipped + code, ROOT / page, "exec"), names)


def test_the_example_op_runs(tmp_path):
    (_, graph), *_ = blocks("docs/ops.md", "mlir")
    (path := tmp_path / "example.mlir").write_text(graph)
    assert attn_run.run([str(path), "--verify", "--device", "cpu"]) == 0


@pytest.mark.parametrize(
    "listing",
    [pytest.param(text, id=f"line{n + 1}") for n, text in blocks("docs/walkthrough.md", "console")],
)
def test_walkthrough_listing(listing):
    """`...` stands for any text."""
    command, shown = listing.split("\n", 1)
    tool, *arguments = shlex.split(command.removeprefix("$ "))
    script = f"from attnc.tools.{tool.replace('-', '_')} import main; main()"
    run = subprocess.run([sys.executable, "-c", script, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    rest = run.stdout
    for piece in filter(None, map(str.strip, shown.split("..."))):
        assert piece in rest
        rest = rest.partition(piece)[2]
