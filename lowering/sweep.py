"""The loop over tiles of keys that the streaming and the split schedule share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from xdsl.dialects.builtin import f16

from ..analysis.algebra import apply, equal, minimum, select
from ..analysis.expr import FALSE, TRUE, ZERO, Expr, Kind, const, walk
from ..analysis.tracer import access_of
from ..dialects import blockwise
from ..dialects.hopper import WARPGROUP_ROWS
from .costs import refetches_queries
from .kernel import K, Kernel, V
from .pairs import ValuePairs
from .problem import SHORT
from .rows import Rows
from .score_tiles import ScoreTiles
from .softmax import LateTotals, Reductions, empty_statistics, softmax_step, zeros
from .tile_tests import sweep_visible_runs, whole_tiles_from
from .tiles import KEYS, Axis, State

_VECTOR = 16
"""A load along the keys is wide only if it starts at a multiple of this."""
_QUERIES_IN_REGISTERS = 4096
"""The most elements of a Q that each warp carries through the loop."""
_WEIGHT_GAIN = 2**10
"""Where denormals are flushed, it keeps the small weights that f16 holds elsewhere."""


class Sweep:
    def __init__(self, kernel: Kernel):
        problem, schedule = kernel.problem, kernel.schedule
        self.kernel, self.b, self.problem, self.keys = kernel, kernel.b, problem, Axis(KEYS, schedule.keys)
        accesses = [problem.k, problem.v, *map(access_of, problem.extra_loads)]
        self._loads_along_keys = any(x.index[-1].uses(problem.key) for x in accesses if x.index)
        self._warps_share_keys = kernel.target.is_nvidia and schedule.rows < WARPGROUP_ROWS
        self._totals_late = self._warps_share_keys and problem.op.has_softmax
        self._refetches_queries = refetches_queries(schedule, problem, kernel.target)
        is_computed = problem.computed_q is not None  # from several tiles, which all take registers
        has_room = schedule.rows * kernel.depth.size * (1 + is_computed) <= _QUERIES_IN_REGISTERS
        takes_time = is_computed or kernel.must_fit_queries
        self._prepares_late = self._warps_share_keys and has_room and schedule.stages > 1 and takes_time
        is_wide = kernel.target.operand_copies > 1 and kernel.depth.size > 256
        self._in_parts = is_wide and not kernel.target.for_hip and Kind.of(kernel.product_type(K)).is_float
        is_flushed = kernel.target.flushes_denormals and kernel.product_type(V) == f16
        self._gain = _WEIGHT_GAIN if is_flushed and problem.op.has_softmax else 1
        self._pairs = ValuePairs(kernel) if ValuePairs.suit(kernel) else None

    def origin(self, first: Expr) -> Expr:
        """Tiles start at the edge of the window, so that none is spent on keys before it."""
        return first // _VECTOR * _VECTOR if self._loads_along_keys else first

    def load_queries(self, rows: Rows) -> Expr:
        return self.kernel.raw_queries(rows) if self._prepares_late else self.kernel.load_queries(rows)

    def __call__(self, tiles: ScoreTiles, q: Expr, start: Expr, end: Expr) -> State:
        """The softmax state over the key tiles in `start .. end`."""
        b, rows, size = self.b, tiles.rows, self.keys.size
        state = empty_statistics(b, rows.axis) if self.problem.op.has_softmax else {}
        if self._pairs is None:
            state["acc"] = zeros(b, rows.axis, self.kernel.channels)
        else:
            state |= {name: zeros(b, rows.axis, self._pairs.axis) for name in ("acc_even", "acc_odd")}
        if self._totals_late:
            state["total"] = zeros(b, rows.axis, self.keys)
        loop = partial(self._loop, tiles, q)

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
        if self._pairs is not None:
            state["acc"] = self._pairs.interleave(state.pop("acc_even"), state.pop("acc_odd"))
        state["acc"] *= 1 / self._gain
        if self._totals_late:
            state["total"] = b.let("total", b.reduce("sum", state["total"], self.keys))
        return tiles.exponent.natural(state) if self.problem.op.has_softmax else state

    def _loop(
        self,
        tiles: ScoreTiles,
        q: Expr,
        start: Expr,
        end: Expr,
        on_edge: Callable[[Expr], Expr],
        state: State,
    ) -> State:
        """Triton asks for the first keys only after all that precedes the loop, so Q is kept out of that."""
        b, kernel, fitted = self.b, self.kernel, {}
        places = self._places_in_pages(start + b.lanes(self.keys))
        if self._prepares_late:
            axes = tiles.rows.axis, kernel.depth
            fitted = {"q_operand": b.relayout(zeros(b, *axes), kernel.product_type(K), axes)}
            fitted |= {"q_factor": b.fill(const(0, Kind.F32), axes[:1])} if kernel.must_fit_queries else {}
            b.builder.insert(
                blockwise.BarrierOp.create()
            )  # else Q is asked for after the keys, and comes late

        def step(first: Expr, state: State) -> State:
            keys, own = tiles.keys(first, self.keys), {name: state[name] for name in fitted}
            for page, place in places.items():
                b.reuse(keys % page, place)
            if self._prepares_late:
                prepare = partial(kernel.prepare_queries, tiles.rows, q)
                own = b.branch(equal(first, start), prepare, lambda: own, own)
                queries = kernel.operand_of(own)
            else:
                queries = kernel.raw_queries(tiles.rows, first < tiles.last) if self._refetches_queries else q
            return self._step(tiles, queries, first, keys, on_edge(first), state) | own

        final = b.loop("tile_start", start, end, self.keys.size, state | fitted, step)
        return {name: final[name] for name in state}

    def _places_in_pages(self, keys: Expr) -> dict[Expr, Expr]:
        """If a tile is whole pages, a lane has the same place in its page in every step."""
        problem, size = self.problem, self.keys.size
        places = (x for x in walk(*problem.k.index, *problem.v.index, into_loads=False) if x.op == "mod")
        return {
            x.args[1]: self.b.let("places", apply("bitand", keys, x.args[1] - 1), 0, x.hi)
            for x in places
            if x.args[0] is problem.key and x.args[1].is_const and size % x.args[1].data == 0
        }

    def _step(
        self, tiles: ScoreTiles, q: Expr, start: Expr, keys: Expr, on_edge: Expr, state: State
    ) -> State:
        b, kernel = self.b, self.kernel
        # V must not even be read outside the live keys: a weight of 0 does not cancel a NaN.
        live = b.lanes(self.keys) < b.let("keys_left", tiles.last - start)
        live &= keys >= tiles.first if self._loads_along_keys else TRUE

        def values() -> list[Expr]:
            if self._pairs is not None:
                return self._pairs.load(tiles.rows, keys, live)
            return [kernel.load_keys(V, tiles.rows, start, keys, live)]

        k = None if self._in_parts else kernel.load_keys(K, tiles.rows, start, keys, live)
        early = values() if kernel.schedule.rows >= WARPGROUP_ROWS else None
        raw = kernel.dot_in_parts(tiles.rows, start, keys, live) if k is None else kernel.dot(q, k, K)
        weights = tiles.masked(b.let("qk", raw), start, keys, on_edge)
        sums = {name: x for name, x in state.items() if name.startswith("acc")}
        if self.problem.op.has_softmax:
            reductions = (LateTotals if self._totals_late else Reductions)(b)
            (weights,), fade, state = softmax_step(reductions, state, [weights], tiles.exponent)
            sums = {name: acc * fade for name, acc in sums.items()}
        parts = zip(sums.items(), early or values(), strict=True)
        return state | {name: kernel.dot(weights * self._gain, v, V, acc) for (name, acc), v in parts}
