"""The one-shot band: under a short window, all keys of a tile of rows fit in one step.

So nothing is rescaled, and the loop that hides the loads runs over tiles of rows instead.
"""

from __future__ import annotations

from ..analysis.algebra import ceildiv, minimum, substitute
from ..analysis.expr import TRUE, Expr
from ..analysis.key_bounds import Bound, solve
from ..analysis.layout import delinearize
from ..dialects.rock_schedule import Schedule
from .kernel import K, Kernel, V
from .problem import Problem
from .rows import Rows
from .score_tiles import ScoreTiles
from .softmax import softmax_step
from .targets import Target
from .tile_sizes import pieces
from .tiles import KEYS, Axis, State

MAX_SPAN = 256


def band_of(problem: Problem, rows: int) -> tuple[Expr, int] | None:
    """The first key that a query may see, unclipped, and how many keys a tile of rows spans from there."""
    bounds = [part for part in solve(problem.visible, problem.key) if isinstance(part, Bound)]
    positions = rows // problem.members if rows % problem.members == 0 else (rows - 2) // problem.members + 2
    spans = [
        (lower.limit, (upper.limit - lower.limit).data + positions)
        for lower in bounds
        for upper in bounds
        if upper.upper and not lower.upper and (upper.limit - lower.limit).is_const
        if not (offset := lower.limit - problem.query).uses(problem.query, problem.member)
        and offset.within(-(2**30), 2**30)
    ]
    first, span = min(spans, key=lambda pair: pair[1], default=(None, 0))
    suits = problem.op.has_softmax and problem.likely is problem.exact and 0 < span <= MAX_SPAN
    return (first, span) if first is not None and suits else None


class BandKernel(Kernel):
    def __init__(self, problem: Problem, schedule: Schedule, target: Target):
        super().__init__(problem, schedule, target)
        band = band_of(problem, schedule.rows)
        assert band is not None
        b, (self.first_key, self.span) = self.b, band
        runs = ceildiv(self.row_tiles, schedule.band)
        self.programs = problem.groups * runs
        section, run, neighbour = delinearize(
            b.program_id(self.programs), (problem.groups // self.together, runs, self.together)
        )
        self.group = b.let("group", section * self.together + neighbour, hi=problem.groups.hi - 1)
        first = b.let("first_tile", run * schedule.band)
        b.loop("tile", first, minimum(first + schedule.band, self.row_tiles), 1, {}, self._tile)

    def _tile(self, tile: Expr, _: State) -> State:
        b, problem = self.b, self.problem
        rows = Rows(b, problem, self.group, tile * self.schedule.rows, self.schedule.rows)
        tiles = ScoreTiles(rows, problem.exact, self.target)
        origin = substitute(self.first_key, rows.bindings_at(rows.first))
        q, scores, values = self.load_queries(rows), [], []
        for offset, size in pieces(self.span):
            axis, start = Axis(KEYS, size), b.let("tile_start", origin + offset)
            keys = tiles.keys(start, axis)
            live = (keys >= tiles.first) & (keys < tiles.last)
            raw = b.let("qk", self.dot(q, self.load_keys(K, rows, start, keys, live), K))
            values.append(self.load_keys(V, rows, start, keys, live))
            # With the band's structure in view, each piece turns out to cross only one of its edges.
            at = rows.bindings_at(rows.index) | {problem.key: origin + offset + b.lanes(axis)}
            lower, upper = (
                substitute(x, at) is not TRUE
                for x in (problem.key >= tiles.range.start, problem.key < tiles.range.end)
            )
            scores.append(tiles.masked(raw, start, keys, TRUE, (lower, upper)))
        weights, _, state = softmax_step(b, None, scores, tiles.exponent)
        acc = None
        for piece, v in zip(weights, values, strict=True):
            acc = b.let("acc", self.dot(piece, v, V, acc))
        assert acc is not None
        self.finish(
            rows, tiles.exponent.natural(state) | {"total": b.let("total", state["total"]), "acc": acc}
        )
        return {}
