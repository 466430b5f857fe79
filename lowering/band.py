"""The one-shot band: under a short window, all keys of a tile of rows fit in one step.

So nothing is rescaled, and the loop that hides the loads runs over tiles of rows instead.
"""

from __future__ import annotations

from dataclasses import dataclass

from ..analysis.algebra import all_of, ceildiv, minimum, select, substitute
from ..analysis.expr import MINUS_INFINITY, TRUE, ZERO, Expr
from ..analysis.integers import saturate
from ..analysis.key_bounds import Bound, key_range, solve
from ..dialects.rock_schedule import Schedule
from .descriptors import query_view
from .kernel import K, Kernel, V
from .problem import Problem, Scores, bytes_of
from .rows import Rows
from .score_tiles import ScoreTiles, split_columns
from .softmax import Reductions, softmax_step
from .targets import Target
from .tile_sizes import padded, pieces
from .tiles import KEYS, Axis, State

MAX_SPAN = 256


@dataclass(frozen=True)
class Band:
    """Query i sees at most keys `first .. first + width`, where `first` is i plus an offset."""

    first: Expr
    width: int
    span: int
    """How many keys that makes for a tile of rows."""
    others: Expr
    """The rest of the mask."""


def band_of(problem: Problem, rows: int) -> Band | None:
    if not (problem.op.has_softmax and problem.is_plain) or problem.likely is not problem.exact:
        return None
    parts = solve(problem.visible, problem.key)
    offsets = {part: part.limit - problem.query for part in parts if isinstance(part, Bound)}
    diagonals = [
        b
        for b, x in offsets.items()
        if not x.uses(problem.query, problem.member) and x.within(-(2**32), 2**32)
    ]
    pairs = [
        (a, b)
        for a in diagonals
        for b in diagonals
        if b.upper and not a.upper and (b.limit - a.limit).is_const
    ]
    positions = rows // problem.members if rows % problem.members == 0 else (rows - 2) // problem.members + 2
    for lower, upper in pairs:
        if 0 <= (width := (upper.limit - lower.limit).data) <= MAX_SPAN - positions:
            others = [
                x.condition(problem.key) if isinstance(x, Bound) else x
                for x in parts
                if x not in (lower, upper)
            ]
            first = saturate(lower.limit, -MAX_SPAN, problem.length.hi)
            return Band(first, width, width + positions, all_of(*others))
    return None


class BandKernel(Kernel):
    def __init__(self, problem: Problem, schedule: Schedule, target: Target):
        super().__init__(problem, schedule, target)
        band = band_of(problem, schedule.rows)
        assert band is not None
        b, self.band = self.b, band
        self.await_inputs()
        runs = ceildiv(self.row_tiles, schedule.band)
        self.programs = problem.groups * runs
        program = b.program_id(self.programs)
        section, run = self.divide(program // self.together, runs)
        neighbour = program % self.together
        self.group = b.let("group", section * self.together + neighbour, hi=problem.groups.hi - 1)
        first = b.let("first_tile", run * schedule.band)
        b.loop("tile", first, minimum(first + schedule.band, self.row_tiles), 1, {}, self._tile)

    def _tile(self, tile: Expr, _: State) -> State:
        b, problem, band = self.b, self.problem, self.band
        rows = Rows(b, problem, self.group, tile * self.schedule.rows, self.schedule.rows)
        tiles = ScoreTiles(
            rows,
            Scores(key_range(band.others, problem.key, problem.length), problem.exact.function),
            self.target,
        )
        first_query = rows.first // problem.members
        origin = b.let("origin", substitute(band.first, rows.bindings_at(rows.first)))
        shift = b.let(
            "shift", rows.number // problem.members - first_query, lo=0, hi=band.span - band.width - 1
        )
        end = b.let(
            "band_end",
            minimum(tiles.last, origin + rows.last // problem.members - first_query + band.width + 1),
        )
        if self.views is not None and self.schedule.band > 1 and self.target.is_nvidia:
            self._prefetch(tile + 1, origin + band.span)
        q, loaded, values, scores = self._queries(rows), [], [], []
        for offset, size in pieces(band.span):
            axis, start = Axis(KEYS, size), b.let("tile_start", origin + offset)
            keys = tiles.keys(start, axis)
            live = (keys >= tiles.first) & (keys < end)
            loaded.append((axis, start, keys, self.load_keys(K, rows, start, keys, live)))
            values.append(self.load_keys(V, rows, start, keys, live))
        for (offset, size), (axis, start, keys, k) in zip(pieces(band.span), loaded, strict=True):
            raw = b.let("qk", self.dot(q, k, K))
            masked = tiles.masked(raw, start, keys, tiles.on_edge(start, axis))
            # Only the columns at the band's two slanted ends are tested at run time.
            by_register, by_thread = split_columns(b, axis)
            edge = shift - offset - by_thread
            after_start = (by_register >= shift.hi - offset) | (by_register >= edge)
            before_end = (by_register <= band.width - offset - 6) | (by_register <= edge + band.width)
            inside = (TRUE if offset >= shift.hi else after_start) & (
                TRUE if offset + size <= band.width + 1 else before_end
            )
            scores.append(b.let("in_band", select(inside, masked, MINUS_INFINITY)))
        weights, _fade, state = softmax_step(Reductions(b), None, scores, tiles.exponent)
        acc = b.let("acc", self.dot(weights[0], values[0], V))
        for piece, v in zip(weights[1:], values[1:], strict=True):
            acc = b.let("acc", self.dot(piece, v, V, acc))
        self.finish(
            rows, tiles.exponent.natural(state) | {"total": b.let("total", state["total"]), "acc": acc}
        )
        return {}

    def _queries(self, rows: Rows) -> Expr:
        """With so little work for each row, an address from run-time sizes takes a tenth of the time."""
        problem, size = self.problem, self.schedule.rows
        view = None if self.views is None or problem.queries.is_const else query_view(problem, size)
        if view is None or bytes_of(problem.k.value) == 1:
            return self.load_queries(rows)
        heads = [problem.members] * (problem.members > 1)
        blocks = self.describe("q", view, size // problem.members, *heads, self.depth.size)
        first = rows.first // problem.members, *[ZERO] * len(heads), ZERO
        index = *map(rows.at, blocks.coordinates), *first
        return self.b.load_block(blocks.value, index, "q_tile", (rows.axis, self.depth))

    def _prefetch(self, tile: Expr, new_keys: Expr) -> None:
        """Shared memory has no room for the next tile, but it can be on its way to the L2 cache."""
        b, problem = self.b, self.problem
        rows = Rows(b, problem, self.group, tile * self.schedule.rows, self.schedule.rows)
        axis = Axis(KEYS, padded(self.band.span - self.band.width))
        at_keys = {problem.group: self.group, problem.key: new_keys + b.lanes(axis)}
        self.prefetch(problem.q, problem.depth, rows.unclamped, rows.axis)
        self.prefetch(problem.k, problem.depth, at_keys, axis)
        self.prefetch(problem.v, problem.channel, at_keys, axis)
