"""Times models of transformers with each way to compute attention: python -m benchmarks.models"""

from __future__ import annotations

import argparse
import json
import math
import multiprocessing
import os
import sys
import time
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import numpy as np

from .model_steps import MODELS, PHASES, VARIANTS, Job, serve
from .timers import in_turns

_TOLERANCE = 0.05
"""Of the logits' distance, relative to their norm. Rounding to bf16 gives about 0.01."""
_TURN_LIMIT = 30


def _parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.models", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=[*MODELS])
    add("--phases", nargs="+", choices=PHASES, default=[*PHASES])
    add("--variants", nargs="+", choices=VARIANTS, default=[*VARIANTS])
    add("--tokens", type=int, default=16384, help="of the prompt, and of the cache (default: 16384)")
    add("--layers", type=int, default=2)
    add("--batch", type=int, default=1)
    add("--tiny", action="store_true", help="narrow layers and a short window, to try the script out")
    add("--device", default="cuda", choices=("cuda", "cpu"))
    add("--rounds", type=int, default=5, help="samples of each time (default: 5)")
    add("--limit", type=float, default=120, help="seconds for a variant to get ready (default: 120)")
    add("--workers", type=int, default=16, help="variants that compile side by side (default: 16)")
    add("--output", type=Path, metavar="FILE.json", help="is rewritten after each row")
    return parser.parse_args()


class _Worker:
    """A process that holds one compiled model, and uses the device only when it is told to."""

    def __init__(self, job: Job, limit: float):
        self.job, self.deadline = job, time.monotonic() + limit
        self.cell: dict[str, Any] = {}
        context = multiprocessing.get_context("spawn")
        self.pipe, other_end = context.Pipe()
        self.process = context.Process(target=serve, args=(job, other_end))
        self.process.start()
        other_end.close()

    @property
    def has_failed(self) -> bool:
        return "failure" in self.cell

    def receive(self, seconds: float) -> Any:
        """None after a failure, which becomes the cell."""
        try:
            kind, answer = self.pipe.recv() if self.pipe.poll(max(seconds, 0)) else ("failure", "out of time")
        except (EOFError, OSError):
            kind, answer = "failure", "the process died"
        if kind != "failure":
            return answer
        self.cell = {"failure": answer}
        self.stop()
        return None

    def ask(self, request: str) -> Any:
        if self.has_failed:
            return None
        with suppress(OSError):  # `receive` reports a dead process.
            self.pipe.send(request)
        return self.receive(_TURN_LIMIT)

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


def _wait_until_ready(workers: list[_Worker]) -> None:
    pending: dict[Any, _Worker] = {worker.pipe: worker for worker in workers}
    while pending:
        first = min(pending.values(), key=lambda worker: worker.deadline)
        for pipe in wait([*pending], max(first.deadline - time.monotonic(), 0)) or [first.pipe]:
            worker = pending.pop(pipe)
            if (seconds := worker.receive(0)) is not None:
                worker.cell["seconds_to_ready"] = seconds
            print(worker.job.name, worker.cell, file=sys.stderr, flush=True)


def _measure(workers: list[_Worker], rounds: int) -> dict[str, dict[str, Any]]:
    """The variants of one row take turns, which gives each the same clocks and temperature."""
    reference = None
    for worker in workers:
        if (result := worker.ask("check")) is not None:
            logits, worker.cell["peak_gib"] = result
            reference = reference or (worker.job.variant, logits)
            error = float(np.linalg.norm(logits - reference[1]) / np.linalg.norm(reference[1]))
            worker.cell |= {"compared_with": reference[0], "error": error, "agrees": error < _TOLERANCE}
    times = in_turns({x.job.variant: lambda x=x: x.ask("time") or math.nan for x in workers}, rounds)
    for worker in workers:
        if not worker.has_failed:
            worker.cell["ms"] = times[worker.job.variant]
    return {worker.job.variant: worker.cell for worker in workers}


def _cell_text(cell: dict[str, Any], stock: dict[str, Any]) -> str:
    if "failure" in cell:
        return cell["failure"].replace("|", "/")
    text = f"{cell['ms']:.3f} ms"
    text += f" ({stock['ms'] / cell['ms']:.2f}x)" if "ms" in stock else ""
    text += f", {cell['peak_gib']:.2f} GiB" if cell["peak_gib"] else ""
    return text + f", error {cell['error']:.3f}" + ("" if cell["agrees"] else " DISAGREES")


def main() -> None:
    flags, rows = _parse_flags(), []
    # Or each process would start pools of its own.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    planned = [(model, phase) for phase in flags.phases for model in flags.models]
    sizes = flags.tokens, flags.layers, flags.batch, flags.tiny, flags.device
    together = max(flags.workers // len(flags.variants), 1)
    print("| model | phase |", " | ".join(flags.variants), "|\n|" + " --- |" * (2 + len(flags.variants)))
    for start in range(0, len(planned), together):
        teams = [
            [_Worker(Job(*row, variant, *sizes), flags.limit) for variant in flags.variants]
            for row in planned[start : start + together]
        ]
        try:
            _wait_until_ready([worker for team in teams for worker in team])
            for team in teams:
                model, phase, cells = team[0].job.model, team[0].job.phase, _measure(team, flags.rounds)
                texts = [_cell_text(cell, cells.get("stock", {})) for cell in cells.values()]
                print("|", " | ".join([model, phase, *texts]), "|", flush=True)
                rows.append({"model": model, "phase": phase, "cells": cells})
                if flags.output:
                    flags.output.write_text(
                        json.dumps({"flags": vars(flags), "rows": rows}, indent=1, default=str)
                    )
                for worker in team:
                    worker.stop()
        finally:
            for worker in (worker for team in teams for worker in team):
                worker.stop()


if __name__ == "__main__":
    main()
