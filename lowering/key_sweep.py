"""The loop over the keys that one tile of rows can see."""

from __future__ import annotations

from xdsl.ir import SSAValue

from ..analysis.algebra import maximum, minimum, select
from ..analysis.expr import MINUS_INFINITY, TRUE, ZERO, Expr, Index, Kind, const
from ..analysis.layout import Access
from ..analysis.tracer import access_of
from ..dialects.rock_schedule import Schedule
from ..dialects.types import element_of
from .problem import SHORT, Scores, bytes_of
from .rows import HEAD, KEYS, Rows
from .schedules import padded_head_sizes
from .softmax import Exponent, empty_state, softmax_step, with_fast_tanh
from .targets import Target
from .tile_tests import sweep_visible_runs
from .tiles import Axis, State, axes_of

Descriptor = tuple[SSAValue, Index]
"""A descriptor of K or V, and the coordinates that come before the key's."""

_VECTOR = 16
"""A load along the keys is wide only if it starts at a multiple of this."""


class KeySweep:
    """Some row sees each key in `first .. last`, and every row's bounds admit `inner_first .. inner_last`."""

    def __init__(
        self, rows: Rows, scores: Scores, schedule: Schedule, target: Target, descriptors: list[Descriptor]
    ):
        b, problem = rows.b, rows.problem
        self.b, self.problem, self.rows, self.range = b, problem, rows, scores.keys
        self.target, self.descriptors = target, descriptors
        self.keys = Axis(KEYS, schedule.keys)
        self.depth, self.channels = (Axis(HEAD, size) for size in padded_head_sizes(problem))

        narrow = max(bytes_of(problem.q.value), bytes_of(problem.v.value)) < 4
        function = (
            with_fast_tanh(scores.function, problem.score)
            if narrow and not target.interpreted
            else scores.function
        )
        self.exponent = Exponent.of(function, problem.key, fast=narrow and schedule.rows >= 64)
        self.function = self.exponent.scores if problem.op.has_softmax else function

        self.start, self.end = (b.let(name, rows.at(getattr(self.range, name))) for name in ("start", "end"))
        self.first, self.inner_first = self._extremes("first", self.range.start, self.start, ("min", "max"))
        self.last, self.inner_last = self._extremes("last", self.range.end, self.end, ("max", "min"))

    def _extremes(self, name: str, bound: Expr, by_row: Expr, kinds: tuple[str, str]) -> list[Expr]:
        if not axes_of(by_row):
            return [by_row, by_row]
        names = name, f"inner_{name}"
        return [self.b.let(n, self.rows.extreme(kind, bound)) for n, kind in zip(names, kinds, strict=True)]

    @property
    def origin(self) -> Expr:
        """Tiles start at the edge of the window, so that none is spent on keys before it."""
        accesses = [self.problem.k, self.problem.v, *map(access_of, self.problem.extra_loads)]
        along_keys = any(access.index[-1].uses(self.problem.key) for access in accesses if access.index)
        return self.first // _VECTOR * _VECTOR if along_keys else self.first

    def run(self, q: Expr, start: Expr, end: Expr) -> State:
        """The softmax state over the tiles in `start .. end`."""
        state = empty_state(self.b, self.rows.axis, self.channels)
        if not self.problem.op.has_softmax:
            return self._sweep(q, start, end, ZERO, end, {"acc": state["acc"]})
        if self.range.rest is TRUE:
            state = self._sweep(q, start, end, self.inner_first, self.inner_last, state)
        elif self.problem.length.hi <= SHORT:
            state = self._sweep(q, start, end, self.problem.length, ZERO, state)
        else:

            def sweep_run(start: Expr, end: Expr, clear_start: Expr, clear_end: Expr, state: State) -> State:
                clear_start = self.b.let("unmasked_start", maximum(clear_start, self.inner_first))
                clear_end = self.b.let("unmasked_end", minimum(clear_end, self.inner_last))
                return self._sweep(q, start, end, clear_start, clear_end, state)

            state = sweep_visible_runs(self.rows, self.range.rest, self.keys, start, end, state, sweep_run)
        return self.exponent.natural(state)

    def _sweep(
        self, q: Expr, start: Expr, end: Expr, clear_start: Expr, clear_end: Expr, state: State
    ) -> State:
        """Only tiles that reach outside `clear_start .. clear_end` pay for a mask."""

        def step(tile: Expr, state: State) -> State:
            return self._tile(q, tile, (tile < clear_start) | (tile + self.keys.size > clear_end), state)

        return self.b.loop("tile_start", start, end, self.keys.size, state, step)

    def _tile(self, q: Expr, start: Expr, on_edge: Expr, state: State) -> State:
        b, problem = self.b, self.problem
        keys = b.let("keys", start + b.lanes(self.keys))
        b.guards[keys] = keys < problem.length
        # V must not even be read outside the live keys: a weight of 0 does not cancel a NaN.
        live = (keys < self.last) & (TRUE if self.origin is self.first else keys >= self.first)
        k = self._operand(0, "k_tile", problem.k, problem.depth, self.depth, start, keys, live)
        split_tf32 = not self.target.interpreted
        raw = b.let("qk", b.dot(q, k, element_of(problem.k.value), split_tf32=split_tf32))
        bindings = {problem.key: keys, problem.score: raw}
        scores = b.let("scores", b.fill(self.rows.at(self.function, bindings), (self.rows.axis, self.keys)))

        def masked() -> State:
            visible = (keys >= self.start) & (keys < self.end) & self.rows.at(self.range.rest, bindings)
            hidden = MINUS_INFINITY if problem.op.has_softmax else const(0, Kind.F32)
            return {"scores": b.fill(select(b.let("visible", visible), scores, hidden), axes_of(scores))}

        weights = b.branch(on_edge, masked, lambda: {"scores": scores}, like={"scores": scores})["scores"]
        if problem.op.has_softmax:
            weights, state = softmax_step(b, state, weights, self.keys, self.exponent)
        v = self._operand(1, "v_tile", problem.v, problem.channel, self.channels, start, keys, live)
        return state | {"acc": b.dot(weights, v, element_of(problem.v.value), state["acc"], split_tf32)}

    def _operand(
        self,
        which: int,
        name: str,
        access: Access,
        inner: Expr,
        axis: Axis,
        start: Expr,
        keys: Expr,
        live: Expr,
    ) -> Expr:
        """A tile of K or V, with zeros for the padding of the head."""
        if self.descriptors:
            descriptor, coordinates = self.descriptors[which]
            index = (*map(self.rows.at, coordinates), start, ZERO)
            return self.b.load_block(descriptor, index, name, (self.keys, axis))
        lanes = self.b.lanes(axis)
        access = access.at(self.rows.bindings | {self.problem.key: keys, inner: lanes})
        size = (self.problem.head_size, self.problem.value_size)[which]
        return self.b.load(access, name, (self.keys, axis), live & (lanes < size))
