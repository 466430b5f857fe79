"""Finds the corpus of real graphs, which is kept outside the repository."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("ATTNC_SHARED") or Path(__file__).resolve().parents[3] / "shared")

needs_corpus = pytest.mark.skipif(
    not (SHARED / "corpus").is_dir(),
    reason=f"there is no corpus in {SHARED}; set ATTNC_SHARED to the folder that holds corpus/",
)


def corpus_files(*folders: str) -> list:
    """The .mlir files in these folders of the corpus, as parameters for `pytest.mark.parametrize`.

    No folders means all of them. Without a corpus, the one parameter skips the test and says why.
    """
    paths = [path for folder in folders or ("*",) for path in sorted(SHARED.glob(f"corpus/{folder}/*.mlir"))]
    if not (SHARED / "corpus").is_dir():
        return [pytest.param(None, marks=needs_corpus, id="no-corpus")]
    return [pytest.param(path, id=f"{path.parent.name}/{path.stem}") for path in paths]


def yardstick_files() -> list:
    """The benchmark's exported graphs, in the same way."""
    paths = sorted(SHARED.glob("bench/graphs/*.mlir"))
    return [pytest.param(path, id=path.stem) for path in paths] or [pytest.param(None, marks=needs_corpus)]
