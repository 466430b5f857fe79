"""Races attnc against the public attention kernels on a GPU: python -m benchmarks.race [SUITE ...]"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any

import attnc
import torch

from . import first_result, heats
from .cases import Case
from .entrants import Roster
from .graphs import graph_of
from .peers import PEERS
from .report import OURS, markdown
from .suites import suites
from .ways import WAYS

_COMPILE_LONGEST_FIRST = ("flashinfer", "xqa", "flex", "backend", OURS, "cudnn")
_PRECOMPILED = ("sdpa", "fa3")
_MEMORY_PER_WORKER = 4 * 2**30

Heat = tuple[str, Case, list[str]]
"""A suite's name, one of its cases, and the entrants."""


def _parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.race", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(suites(0))} (default: yardstick window)")
    add("--only", nargs="+", default=[""], metavar="TEXT", help="the cases whose name has one of these")
    add("--peers", nargs="*", choices=PEERS, help="default: those that suit the suite")
    add("--without", nargs="+", default=[], choices=PEERS, help="leave these peers out")
    add("--ways", nargs="+", default=[], choices=WAYS, help="other ways to call attnc that also take part")
    add("--entrant", action="append", default=[], type=Path, metavar="FILE.py", help="see entrants.py")
    add(
        "--graphs",
        type=Path,
        metavar="DIR",
        help="take a case's graph from DIR/its-name.mlir, if it is there",
    )
    add("--seed", type=int, default=0, help="draws the sweep's problems")
    add("--rounds", type=int, default=7, help="samples of each time (default: 7)")
    add("--workers", type=int, help="processes that compile before the race (default: one per core)")
    add("--output", type=Path, metavar="FILE.json", help="is rewritten after each case; see report.py")
    flags = parser.parse_args()
    if unknown := set(flags.suites) - set(suites(0)):
        parser.error(f"there is no suite called {unknown.pop()}")
    for path in filter(None, [flags.graphs, *flags.entrant]):
        if not path.exists():
            parser.error(f"{path} does not exist")
    return flags


def _heats(flags: argparse.Namespace) -> list[Heat]:
    planned = []
    for name in flags.suites or ("yardstick", "window"):
        suite = suites(flags.seed)[name]
        peers = [
            peer
            for peer in (suite.peers if flags.peers is None else flags.peers)
            if peer not in flags.without
        ]
        entrants = [OURS, *flags.ways, *peers, *(path.stem for path in flags.entrant)]
        planned += [(name, case, entrants) for case in suite.cases if any(x in case.name for x in flags.only)]
    return planned


def _pool(workers: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))


def _warm_up(roster: Roster, planned: list[Heat], workers: int | None) -> None:
    """Compiling takes far longer than timing, and can be done side by side."""
    rank = {name: place for place, name in enumerate(_COMPILE_LONGEST_FIRST)}
    jobs = dict.fromkeys(
        (case, name) for _, case, names in planned for name in names if name not in _PRECOMPILED
    )
    if workers is None:
        fitting = torch.cuda.get_device_properties(0).total_memory // _MEMORY_PER_WORKER
        workers = min(os.cpu_count() or 1, fitting, len(jobs))
    if workers > 1:
        with _pool(workers) as pool:
            ordered = sorted(jobs, key=lambda job: rank.get(job[1], len(rank)))
            wait([pool.submit(heats.warm_up, roster, *job) for job in ordered])


class _Timekeeper:
    """The one process that times. It is replaced if a kernel ruins it."""

    def __init__(self) -> None:
        self._pool = _pool(1)
        self._pool.submit(torch.cuda.init)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._pool.submit(function, *arguments).result()
        except Exception:
            self._pool.shutdown()
            self._pool = _pool(1)
            raise

    def heat(self, roster: Roster, heat: Heat, rounds: int) -> dict[str, Any]:
        (suite, case, names), notes = heat, {}
        while True:
            remaining = [name for name in names if name not in notes]
            try:
                row = self.run(heats.run_heat, roster, case, remaining, rounds, suite == "overhead")
            except heats.DeviceLostError as lost:
                notes[lost.args[0]] = lost.args[1]
                continue
            except Exception as failure:
                row = {
                    "times": {},
                    "notes": dict.fromkeys(remaining, f"failed: the heat ended with {failure!r}"),
                }
            return {
                "suite": suite,
                "case": case.name,
                "entrants": names,
                **row,
                "notes": row["notes"] | notes,
            }


def _startup(case: Case, graphs: Path | None) -> dict[str, float] | None:
    try:
        return first_result.measure(case, attnc.to_text(graph_of(case, case.extras("cpu"), graphs)))
    except subprocess.CalledProcessError:  # The process has printed why.
        return None


def main() -> None:
    flags, start = _parse_flags(), time.perf_counter()
    planned, roster = _heats(flags), Roster(flags.graphs, tuple(flags.entrant))
    if not planned:
        sys.exit("no case matches --only")
    if not torch.cuda.is_available():
        sys.exit("the race needs a GPU, and PyTorch finds none")
    # Or each worker would start a pool of its own.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

    def progress(text: str) -> None:
        print(f"[{time.perf_counter() - start:4.0f} s] {text}", file=sys.stderr, flush=True)

    timekeeper = _Timekeeper()
    _warm_up(roster, planned, flags.workers)
    progress("compiled")
    results = {
        "machine": timekeeper.run(heats.describe_machine),
        "seed": flags.seed,
        "peers": [*PEERS],
        "rows": [],
    }
    for heat in planned:
        row = timekeeper.heat(roster, heat, flags.rounds)
        if row["suite"] == "overhead":
            row["startup"] = _startup(heat[1], flags.graphs)
        results["rows"].append(row)
        progress(" ".join([row["case"], *(f"{name}={us:.1f}" for name, us in row["times"].items())]))
        if flags.output:
            flags.output.write_text(json.dumps(results, indent=1))
    print(markdown(results))


if __name__ == "__main__":
    main()
