"""Schedules that were found by timing, kept on disk: one small JSON file per problem and kind of GPU."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

from xdsl.utils.exceptions import VerifyException

from ..analysis.algebra import evaluate
from ..analysis.expr import TRUE, walk
from ..dialects.diagnostics import CompileError
from ..dialects.rock_schedule import Schedule, ScheduleAttr
from ..dialects.types import element_of, shape_of
from ..lowering.costs import fits
from ..lowering.problem import Problem
from ..lowering.schedules import can_serve
from ..lowering.size_classes import NO_SIZES, Sizes
from ..lowering.targets import Target
from .cache import cache_folder, store

FORMAT = 1


def tuning_folder() -> Path:
    return cache_folder() / "tuning"


def signature(problem: Problem, gpu: str, sizes: Sizes) -> dict[str, object]:
    """What a schedule's speed depends on. Files are named after it, so it is part of their format."""
    masks = problem.masks
    extents = problem.groups, problem.queries, problem.length
    return {
        **({"size_class": [evaluate(x, sizes) for x in extents]} if sizes else {}),
        "gpu": gpu,
        "sizes": [
            *(x.data if x.is_const else None for x in extents),
            problem.members,
            problem.head_size,
            problem.value_size,
        ],
        "operands": [
            [str(element_of(x.value)), *(max(n, -1) for n in shape_of(x.value))]
            for x in (problem.q, problem.k, problem.v)
        ],
        "softmax": problem.op.has_softmax,
        "masks": [
            masks.last is not None,
            masks.window,
            masks.causal,
            masks.offset is not None,
            list(masks.local or ()),
        ],
        "other_masks": [masks.rest is not TRUE, problem.unfilled is not TRUE],
        "score": sorted({x.op for x in walk(problem.exact.function)} & {"load", "tanh", "exp", "select"}),
    }


def path_of(problem: Problem, gpu: str, sizes: Sizes = NO_SIZES) -> Path:
    digest = hashlib.sha256(json.dumps(signature(problem, gpu, sizes), sort_keys=True).encode()).hexdigest()
    return tuning_folder() / f"{digest[:32]}.json"


def save_schedule(
    problem: Problem, gpu: str, schedule: Schedule, microseconds: float, sizes: Sizes = NO_SIZES
) -> Path:
    record = {
        "format": FORMAT,
        "problem": signature(problem, gpu, sizes),
        "schedule": asdict(schedule),
        "microseconds": round(microseconds, 2),
    }
    store(path := path_of(problem, gpu, sizes), (json.dumps(record, indent=1) + "\n").encode())
    return path


def stored_schedule(problem: Problem, gpu: str, target: Target, sizes: Sizes = NO_SIZES) -> Schedule | None:
    """Only a schedule that fits the problem is used. A file with no size class serves all sizes."""
    path = next((x for x in (path_of(problem, gpu, sizes), path_of(problem, gpu)) if x.is_file()), None)
    if path is None:
        return None
    try:
        record = json.loads(path.read_text("utf-8-sig"))
        if record["format"] != FORMAT:
            raise ValueError(f"it has format {record['format']!r}, and this version reads {FORMAT}")
        schedule = ScheduleAttr(Schedule(**{name: int(n) for name, n in record["schedule"].items()})).data
    except VerifyException:
        return None
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        place = (
            f"{path}:{error.lineno}:{error.colno}" if isinstance(error, json.JSONDecodeError) else str(path)
        )
        raise CompileError.at(
            place, f"cannot read this tuning file ({error}); delete it, or tune again"
        ) from None
    usable = can_serve(schedule, problem, target) and fits(schedule, problem, target)
    return schedule if usable else None
