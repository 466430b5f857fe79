"""`attn-opt --explain`: what became of each softmax, and why."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..analysis import algebra, elementwise
from ..analysis.expr import TRUE, ZERO, const, loads_in, walk
from ..analysis.layout import RESHAPES
from ..analysis.scores import SWALLOWING_FILL
from ..analysis.softmax import NotFusable
from ..dialects import context
from ..dialects.diagnostics import origin, where
from ..dialects.rock_schedule import Schedule
from ..passes import MigraphxToTosa, TosaToRock
from .band import band_of
from .describe import describe_cache, describe_problem, formula, other_masks
from .problem import Problem
from .rock_to_gridwise import fused_ops
from .schedules import choose_schedule
from .targets import Target
from .tile_sizes import pieces_width

SOFTMAX_STAYS = "the softmax also stays, because something else reads its result"
NO_VALUES = "the probabilities go here, and not into a matmul with values"

_PICTURE = 12, 48
"""The most rows and columns of the picture."""
_SAMPLED_ROW_TILES = 48
_SAMPLED_PAIRS = 2**24
_MOVES = (*RESHAPES, "tosa.transpose", "tosa.cast", "tosa.slice", "tosa.tile", "tensor.extract_slice")


def explain(module: ModuleOp, target: Target, mask_threshold: float | None = None) -> str:
    MigraphxToTosa().apply(context(), module)
    softmaxes = {op: _place(op) for op in module.walk() if _is_softmax_sum(op)}
    destinations = {op: _destination(op) for op in softmaxes}
    outcome = TosaToRock(mask_threshold).fuse(module)
    reports: dict[Operation, list[str]] = {op: [] for op in softmaxes}
    for _, tracer, ops in fused_ops(module):
        for op in ops:
            softmax = outcome.fused.get(op) or op
            problem = Problem(op, tracer)
            lines = _fused(problem, choose_schedule(problem, target))
            if softmax is not op and softmax.parent is not None:
                lines.append(SOFTMAX_STAYS)
            kind = "softmax" if op.has_softmax else "two matmuls"
            title = f"{softmaxes.get(softmax) or _place(op)}: {kind} fused into {op.name}"
            reports[softmax] = [*reports.get(softmax, []), title, *(f"  {line}" for line in lines)]
    for op, place in softmaxes.items():
        if not reports[op]:
            refusal = outcome.refused.get(op) or destinations[op]
            reports[op] = [not_fused(place, f"{refusal.op.name} at {_place(refusal.op)}", str(refusal))]
    return joined("\n".join(lines) for lines in reports.values())


def joined(reports: Iterable[str]) -> str:
    return "\n\n".join(reports) or "there is no softmax"


def not_fused(place: str, blocker: str, reason: str) -> str:
    return f"{place}: softmax not fused; it runs as PyTorch calls\n  blocked by {blocker}: {reason}"


def _place(op: Operation) -> str:
    return where(op) + (f" ({source})" if (source := origin(op)) else "")


def _is_softmax_sum(op: Operation) -> bool:
    if op.name != "tosa.reduce_sum":
        return False
    source = op.operands[0].owner
    while isinstance(source, Operation) and source.name in _MOVES:
        source = source.operands[0].owner
    return isinstance(source, Operation) and source.name == "tosa.exp"


def _destination(total: Operation) -> NotFusable:
    """For a softmax that no matmul led to: where its result goes instead."""
    op = total
    while (use := op.results[0].first_use) is not None:
        op = use.operation
        if not (op.name in _MOVES or elementwise.is_elementwise(op)):
            break
    if op.name == "tosa.matmul":
        return NotFusable(op, "an op between the softmax and this matmul cannot run inside the kernel")
    return NotFusable(op, NO_VALUES)


def _fused(problem: Problem, schedule: Schedule) -> list[str]:
    lines = [*describe_problem(problem), *describe_cache(problem), *other_masks(problem)]
    if problem.exact.function is not problem.score:
        lines.append(f"score = {formula(problem.exact.function, problem)}")
    if problem.sink is not None:
        lines.append(f"sink = {formula(problem.sink, problem)}")
    if (fill := _unskipped_fill(problem)) is not None:
        lines.append(
            f"the fill of {fill:g} is plain arithmetic and hides no tile;"
            f' if it means -inf, use --tosa-to-rock="mask-threshold={fill:g}"'
        )
    if schedule.band and (band := band_of(problem, schedule.rows)) is not None:
        keys = pieces_width(band.span)
        share = f", {min(keys / problem.length.data, 1):.1%} of the keys" if problem.length.is_const else ""
        visited = f"tiles visited: one per {schedule.rows} rows{share}"
        picture = _visited_tiles(problem, schedule)[1:]
        return [*lines, f"schedule: one-shot band; {schedule.rows} rows x {keys} keys", visited, *picture]
    kind, workers = "streaming", f"{schedule.warps} warps"
    if schedule.splits > 1:
        ways = f"up to {schedule.splits} ways" + " by length" * bool(schedule.balanced)
        kind = f"split keys, {ways}, merged in the launch"
    elif schedule.consumers:
        kind, workers = "warp-specialised", f"{schedule.consumers} warpgroup(s) and a producer"
    lines.append(
        f"schedule: {kind}; {schedule.rows} rows x {schedule.keys} keys per tile, {workers},"
        f" {schedule.stages} stage(s)" + ", TMA loads" * (schedule.descriptors and not problem.is_paged)
    )
    if problem.appended is not None and schedule.appends_separately:
        lines.append("a launch of its own writes the new keys first")
    return lines + _visited_tiles(problem, schedule)


def _unskipped_fill(problem: Problem) -> float | None:
    parts = walk(problem.likely.function, into_loads=False)
    added = [x for x in parts if x.op in ("select", "mul") and not x.uses(problem.score)]
    fills = [
        x.data
        for op in added
        for x in op.args
        if x.is_const and x.kind.is_float and SWALLOWING_FILL < x.data <= -1e3
    ]
    return max(fills, default=None)


def _visited_tiles(problem: Problem, schedule: Schedule) -> list[str]:
    """For the first group. A run-time position is taken to be at the end of the cache."""
    keys = problem.likely.keys
    if not (problem.length.is_const and problem.queries.is_const):
        return ["tiles visited: depends on the run-time lengths"]
    length, rows = problem.length.data, problem.rows.data
    positions = [] if problem.masks.last is None else loads_in(problem.masks.last)
    assumed = {load: const(min(length - 1, load.hi)) for load in positions}
    start, end, rest = (
        algebra.substitute(x, assumed | {problem.group: ZERO}) for x in (keys.start, keys.end, keys.rest)
    )
    row_tiles, key_tiles = -(-rows // schedule.rows), -(-length // schedule.keys)
    first_row = {problem.query: 0, problem.member: 0}
    if any(algebra.evaluate(x, first_row) is None for x in (start, end)) or key_tiles > 2**16:
        return ["tiles visited: depends on run-time positions"]
    tested = (
        rest is not TRUE and not loads_in(rest) and length * schedule.rows * _PICTURE[0] <= _SAMPLED_PAIRS * 4
    )
    sampled = np.unique(
        np.linspace(0, row_tiles - 1, _PICTURE[0] if tested else _SAMPLED_ROW_TILES).round().astype(int)
    )
    grid, count = np.zeros((len(sampled), key_tiles), bool), 0
    for line, tile in zip(grid, sampled, strict=True):
        row = np.arange(tile * schedule.rows, min((tile + 1) * schedule.rows, rows))[:, None]
        at = {problem.query: row // problem.members, problem.member: row % problem.members}
        first, last = int(np.min(algebra.evaluate(start, at))), int(np.max(algebra.evaluate(end, at)))
        starts = np.arange(first, last, schedule.keys)
        if tested and len(starts):
            seen = algebra.evaluate(rest, at | {problem.key: np.arange(first, last)})
            if seen is not None:
                starts = starts[
                    np.logical_or.reduceat(
                        np.broadcast_to(seen, (len(row), last - first)).any(0), starts - first
                    )
                ]
        line[starts // schedule.keys] = True
        count += len(starts)
    bound = (
        "at most "
        if loads_in(rest) or (rest is not TRUE and not tested)
        else "about " * (len(sampled) < row_tiles)
    )
    note = " with P at the end of the cache" * bool(assumed) + "; the mask's tiles are tested at run time" * (
        bound == "at most "
    )
    bands = np.array_split(grid, min(_PICTURE[0], len(grid)))
    picture = [
        "".join(".#"[int(cell.any())] for cell in np.array_split(band, min(_PICTURE[1], key_tiles), 1))
        for band in bands
    ]
    return [
        f"tiles visited: {bound}{count / grid.size:.1%} of {row_tiles} x {key_tiles}{note}",
        *(f"  {line}" for line in picture),
    ]
