"""The manual's snippets run, its links hold, and the walkthrough's listings are what the tools print."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from attnc.tools import attn_gen, attn_run

ROOT = Path(__file__).resolve().parents[1]


def blocks(page, language):
    """Each fenced block, with the number of lines before it."""
    text = (ROOT / page).read_text("utf-8")
    found = re.finditer(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return [(text.count("\n", 0, block.start(1)), block[1]) for block in found]


PAGES = [path.relative_to(ROOT).as_posix() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_snippets_run_on_the_cpu(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    names = {"__name__": __name__}
    for skipped, code in blocks(page, "python"):
        exec(compile("\n" * skipped + code, ROOT / page, "exec"), names)


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", (ROOT / page).read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", prose):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


@pytest.mark.parametrize(
    "graph", [pytest.param(text, id=f"line{n + 1}") for n, text in blocks("docs/ops.md", "mlir")]
)
def test_the_example_op_runs(graph, tmp_path):
    (path := tmp_path / "example.mlir").write_text(graph)
    assert attn_run.run([str(path), "--verify", "--device", "cpu"]) == 0


def test_the_generated_examples_verify(tmp_path):
    path, (_, commands) = str(tmp_path / "example.mlir"), blocks("docs/tools.md", "sh")[-1]
    for command in commands.splitlines():
        generator, runner = (shlex.split(part) for part in command.split("|"))
        attn_gen.run([*generator[1:], "-o", path])
        assert attn_run.run([path, *runner[2:], "--device", "cpu"]) == 0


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
