"""The streaming schedule: a program takes one tile of rows, and loops over the keys that they can see."""

from __future__ import annotations

from collections.abc import Callable

from ..analysis.algebra import equal, minimum, select
from ..analysis.expr import FALSE, TRUE, ZERO, Expr, const
from ..analysis.layout import delinearize
from ..analysis.tracer import access_of
from ..dialects.hopper import WARPGROUP_ROWS
from ..dialects.rock_schedule import Schedule
from .append import write_new_keys
from .kernel import K, Kernel, V
from .problem import SHORT, Problem
from .ragged import RaggedTiles
from .rows import Rows
from .score_tiles import ScoreTiles
from .softmax import Reductions, empty_statistics, softmax_step, zeros
from .targets import Target
from .tile_tests import sweep_visible_runs, whole_tiles_from
from .tiles import KEYS, Axis, State

_VECTOR = 16
"""A load along the keys is wide only if it starts at a multiple of this."""


class StreamingKernel(Kernel):
    def __init__(self, problem: Problem, schedule: Schedule, target: Target):
        super().__init__(problem, schedule, target)
        self.keys = Axis(KEYS, schedule.keys)
        accesses = [problem.k, problem.v, *map(access_of, problem.extra_loads)]
        self._loads_along_keys = any(x.index[-1].uses(problem.key) for x in accesses if x.index)
        self.ragged = None if problem.ragged is None else RaggedTiles(self, problem.ragged)
        self.tiles = self.tiles if self.ragged is None else self.ragged.count
        self.await_inputs()
        self.build()
        if self.ragged is not None:
            self.ragged.clear_unused(self.b.program_id(self.programs))

    def build(self) -> None:
        self.programs = self.tiles
        rows, has_rows = self.rows_of(self.b.program_id(self.programs))

        def attend() -> State:
            q, tiles = self.load_queries(rows), ScoreTiles(rows, self.problem.likely, self.target)
            start = self.origin(tiles.first)
            write_new_keys(self, rows, start, tiles.last, TRUE)
            return self.finish_checked(rows, q, self.sweep(tiles, q, start, tiles.last))

        self.b.branch(has_rows, attend)

    def rows_of(self, number: Expr) -> tuple[Rows, Expr]:
        """The rows of a tile by its number in the launch order, and whether there are any."""
        if self.ragged is not None:
            return self.ragged.rows_of(number)
        b, groups = self.b, self.problem.groups
        section, turn, neighbour = delinearize(
            number, (groups // self.together, self.row_tiles, self.together)
        )
        group = b.let("group", section * self.together + neighbour, hi=groups.hi - 1)
        # Under a causal mask the last rows have the most keys, so they start first.
        tile = b.let("tile", self.row_tiles - 1 - turn, lo=0)
        return Rows(b, self.problem, group, tile * self.schedule.rows, self.schedule.rows), TRUE

    def origin(self, first: Expr) -> Expr:
        """Tiles start at the edge of the window, so that none is spent on keys before it."""
        return first // _VECTOR * _VECTOR if self._loads_along_keys else first

    def finish_checked(self, rows: Rows, q: Expr, state: State) -> State:
        """If some row's scores are so low that skipped finite fills matter, all keys are swept."""
        b, problem = self.b, self.problem

        def again() -> State:
            tiles = ScoreTiles(rows, problem.exact, self.target)
            return self.sweep(tiles, q, self.origin(tiles.first), tiles.last)

        if problem.likely is not problem.exact:
            fills_count = b.let(
                "fills_count", b.reduce("max", state["peak"] <= problem.fill_ceiling, rows.axis)
            )
            state = b.branch(fills_count, again, lambda: state, state)
        self.finish(rows, state)
        return {}

    def sweep(self, tiles: ScoreTiles, q: Expr, start: Expr, end: Expr) -> State:
        """The softmax state over the key tiles in `start .. end`."""
        b, rows, size = self.b, tiles.rows, self.keys.size
        state = empty_statistics(b, rows.axis) if self.problem.op.has_softmax else {}
        state["acc"] = zeros(b, rows.axis, self.channels)

        def loop(start: Expr, end: Expr, on_edge: Callable[[Expr], Expr], state: State) -> State:
            return b.loop(
                "tile_start", start, end, size, state, lambda n, x: self._step(tiles, q, n, on_edge(n), x)
            )

        def sweep_run(start: Expr, end: Expr, clear_start: Expr, clear_end: Expr, state: State) -> State:
            if not self.problem.loads_per_pair(tiles.range.rest):
                return loop(start, end, lambda n: (n < clear_start) | (n >= clear_end), state)

            # A mask tile that is loaded under a branch is not prefetched, and slows the other tiles too.
            def stretch(number: Expr, state: State) -> State:
                ends = [
                    select(number < 1, x, select(number < 2, y, z))
                    for x, y, z in ((start, clear_start, clear_end), (clear_start, clear_end, end))
                ]
                lo, hi = (
                    b.let("stretch_start", whole_tiles_from(b, start, ends[0], size)),
                    b.let("stretch_end", minimum(ends[1], end)),
                )
                return b.branch(
                    equal(number, 1),
                    lambda: loop(lo, hi, lambda _: FALSE, state),
                    lambda: loop(lo, hi, lambda _: TRUE, state),
                    state,
                )

            return b.loop("stretch", ZERO, const(3), 1, state, stretch)

        if tiles.range.rest is TRUE or self.problem.length.hi <= SHORT:
            state = loop(start, end, lambda n: tiles.on_edge(n, self.keys), state)
        else:
            state = sweep_visible_runs(tiles, self.keys, start, end, state, sweep_run)
        return tiles.exponent.natural(state) if self.problem.op.has_softmax else state

    def _step(self, tiles: ScoreTiles, q: Expr, start: Expr, on_edge: Expr, state: State) -> State:
        b, keys = self.b, tiles.keys(start, self.keys)
        # V must not even be read outside the live keys: a weight of 0 does not cancel a NaN.
        live = (keys < tiles.last) & (keys >= tiles.first if self._loads_along_keys else TRUE)
        k = self.load_keys(K, tiles.rows, start, keys, live)
        v = self.load_keys(V, tiles.rows, start, keys, live) if self.schedule.rows >= WARPGROUP_ROWS else None
        if self.problem.is_paged and v is None:
            q = self.used_only_if(start < tiles.last, q)
        weights, acc = tiles.masked(b.let("qk", self.dot(q, k, K)), start, keys, on_edge), state["acc"]
        if self.problem.op.has_softmax:
            (weights,), fade, state = softmax_step(Reductions(b), state, [weights], tiles.exponent)
            acc *= fade
        v = self.load_keys(V, tiles.rows, start, keys, live) if v is None else v
        return state | {"acc": self.dot(weights, v, V, acc)}
