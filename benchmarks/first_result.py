"""How long a new process waits for its first result: from empty caches, and from those of an earlier one."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import attnc
import torch

from .cases import Case
from .inputs import draw


def measure(case: Case, graph_text: str) -> dict[str, float]:
    """Seconds from a path to the result, which include importing the compiler but not starting PyTorch."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "graph.mlir").write_text(graph_text)
        (folder / "case").write_bytes(pickle.dumps(case))
        caches = {f"{owner}_CACHE_DIR": str(folder / owner) for owner in ("ATTNC", "TRITON")}

        def run() -> float:
            command = [sys.executable, "-m", __name__, name]
            output = subprocess.check_output(command, env=os.environ | caches, text=True)
            return float(output.splitlines()[-1])

        def files() -> set[tuple[Path, int]]:
            return {(path, path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}

        first, compiled = run(), files()
        return {"first": first, "second": run(), "files_written_by_second": len(files() - compiled)}


def _first_call(folder: Path) -> float:
    case: Case = pickle.loads((folder / "case").read_bytes())
    arguments = draw(case, case.extras("cuda"), 1, "cuda").as_stored(case, 0)
    torch.cuda.synchronize()
    start = time.perf_counter()
    attnc.compile(folder / "graph.mlir")(*arguments)
    torch.cuda.synchronize()
    return time.perf_counter() - start


if __name__ == "__main__":
    print(_first_call(Path(sys.argv[1])))
