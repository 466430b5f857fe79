"""Runs each file under tests/lit as one test."""

import subprocess
import sys
from pathlib import Path

import pytest

LIT_FOLDER = Path(__file__).parent / "lit"
FILES = sorted(
    path for path in LIT_FOLDER.rglob("*") if path.suffix in (".mlir", ".test") and "Inputs" not in path.parts
)


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(LIT_FOLDER)))
def test_lit(path: Path) -> None:
    lit = Path(sys.executable).with_name("lit")
    run = subprocess.run([lit, "--verbose", "--workers=1", path], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
