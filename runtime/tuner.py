"""`attn-run --tune`: times the most promising schedules of each fused op, and keeps the fastest."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import torch

from ..dialects.diagnostics import CompileError
from ..dialects.rock_schedule import Schedule, ScheduleAttr
from ..lowering.schedules import candidates, choose_schedule
from .compiled import CompiledGraph
from .scheduler import Scheduler
from .timing import device_time
from .tuning import path_of, save_schedule

MAX_TRIALS = 16
_GAIN = 0.99
"""A schedule replaces the default only if it is faster by more than the noise."""


def tune(
    graph: CompiledGraph, arguments: Sequence[torch.Tensor | int], report: Callable[[str], None]
) -> None:
    tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
    device = tensors[0].device
    scheduler = Scheduler(graph.module)
    gpu, target = torch.cuda.get_device_name(device), scheduler.target(device)
    classes = dict(zip(scheduler.problems, scheduler.size_classes(arguments), strict=True))
    distinct = {path_of(problem, gpu): problem for problem in classes}
    # Calls take turns over copies of small inputs, which would else be timed in the cache.
    copies = min(4 * target.cache // max(sum(x.nbytes for x in tensors), 1), 19)
    sets = [arguments, *([x if isinstance(x, int) else x.clone() for x in arguments] for _ in range(copies))]

    for number, (path, problem) in enumerate(distinct.items(), 1):
        sizes = classes[problem]
        trials = candidates(problem, target, sizes, wide=True)
        trials = list(dict.fromkeys([choose_schedule(problem, target, sizes), *trials]))[:MAX_TRIALS]
        times: dict[Schedule, float] = {}
        for count, schedule in enumerate(trials, 1):
            trial = CompiledGraph(
                graph.module, lambda p, s=schedule, own=path: s if path_of(p, gpu) == own else None
            )
            turns = itertools.cycle(sets)
            try:
                times[schedule] = 1e6 * device_time(lambda trial=trial, turns=turns: trial(*next(turns)))
                outcome = f"{times[schedule]:.1f} us"
            except CompileError:
                outcome = "does not fit"
            progress = f"op {number}/{len(distinct)}, trial {count}/{len(trials)}"
            report(f"{progress}: {ScheduleAttr(schedule)}: {outcome}")
        best = min(times, key=lambda schedule: times[schedule] * (_GAIN if schedule == trials[0] else 1))
        saved = save_schedule(problem, gpu, best, times[best], sizes)
        report(f"op {number}: kept {ScheduleAttr(best)} in {saved}")
