"""The softmax states that the splits of a tile of rows store, and their merge in the same launch.

The last split to arrive merges a few small states alone. With more, the splits wait for each other and each
merges some channels. That is safe only once all have started, so otherwise the last still does it all.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.dialects.builtin import f32, i1, i32, i64

from ..analysis.algebra import apply, equal, minimum, select
from ..analysis.expr import FALSE, ONE, ZERO, Expr, const
from ..analysis.layout import Access
from ..dialects import blockwise
from ..dialects.blockwise import Duty
from .rows import Rows
from .softmax import LOG2_E, LOWEST, empty_statistics, zeros
from .streaming import StreamingKernel
from .tile_sizes import padded
from .tiles import HEAD, Axis, State, axes_of

_MOST_UNROLLED, _MOST_UNROLLED_BESIDE_SHARES = 32, 8
"""States that a merge loads in one round. Triton's time to compile grows with the cube of all their loads."""
_MOST_LOADS, _MOST_AMD_LOADS = 128, {64: 64, 32: 16}
"""Partial sums that a thread may have in flight; on AMD, by the lanes of a wave. More would spill."""
_MOST_SHARES = 8


@dataclass(frozen=True)
class Split:
    """Split `number` of the `count` that a tile of rows has."""

    rows: Rows
    q: Expr
    number: Expr
    count: Expr
    slots: Expr
    """Where the tile's counter and the states of its splits begin."""


class SplitStates:
    def __init__(self, kernel: StreamingKernel, most_splits: int, may_wait: bool):
        self.kernel, self.b, self.problem, self.most_splits = kernel, kernel.b, kernel.problem, most_splits
        self.kept, channels = min(kernel.schedule.rows, self.problem.rows.hi), kernel.channels.size
        extents = kernel.programs, const(self.kept)
        self.sums = kernel.allocate("partial_sums", f32, (*extents, const(channels)))
        self.statistics = kernel.allocate("partial_weights", f32, (*extents, const(2)))
        self.counters = kernel.allocate("arrivals", i64, (kernel.programs,))
        shares = min(padded(most_splits + 1, 2) // 2, _MOST_SHARES)
        self.share = Axis(HEAD, padded(channels // shares))
        at_once = max(self._loaded_at_once(padded(self.kept, 1) * channels), 2)
        shares_take_fewer_rounds = self.share.size < channels and at_once < min(most_splits, _MOST_UNROLLED)
        is_rdna = kernel.target.is_amd and kernel.target.lanes == 32  # where two merges in a kernel spill
        self.may_meet = (
            may_wait and shares_take_fewer_rounds and most_splits <= blockwise.MOST_TO_MEET and not is_rdna
        )
        self.few = min(at_once, _MOST_UNROLLED_BESIDE_SHARES) if self.may_meet else _MOST_UNROLLED

    def enrol(self, split: Split) -> Callable[[State], State]:
        """Looks at the counter early. The function hands in the split's state, and finishes if it is due."""
        b = self.b
        found = b.load(Access(self.counters, (split.slots,)), "found", (), coherent=True)
        counter = [b.arguments[self.counters], b.value(split.slots)]
        meets = b.let("meets", split.count > self.few) if self.may_meet else FALSE

        def check_in() -> State:
            b.builder.insert(blockwise.CheckInOp.create(operands=[*counter, b.value(found)]))
            return {}

        def meet() -> State:
            op = blockwise.MeetOp.create(operands=[*counter, b.value(split.count, i32)], result_types=[i32])
            return {"duty": b.bind(b.insert(op), (), "duty", (min(Duty), max(Duty)))}

        def arrive() -> State:
            b.builder.insert(blockwise.OpenCounterOp.create(operands=[*counter, b.value(found)]))
            op = blockwise.ArriveOp.create(operands=[*counter, b.value(split.count, i32)], result_types=[i1])
            return {"duty": select(b.bind(b.insert(op), ()), Duty.WHOLE.value, Duty.NONE.value)}

        def hand_in(state: State) -> State:
            rows, places = split.rows, self._places(split.slots + split.number, split.rows.lanes)
            for name, access in places.items():
                b.store(state[name], access, axes_of(*access.index), rows.lanes < self.kept)
            duty = b.branch(meets, meet, arrive, {"duty": ZERO})["duty"]
            if self.kernel.target.is_amd:
                # One wave acquires for all. On RDNA the others may read through another L0 cache, and
                # the barrier that hands them the answer does not empty it in every release of Triton.
                b.builder.insert(blockwise.BarrierOp.create())
            if meets is not FALSE:
                kept = {"duty": duty}
                has_share = equal(duty, Duty.SHARE.value)
                duty = b.branch(has_share, lambda: self._merge_shares(split), lambda: kept, kept)["duty"]
            return b.branch(duty >= Duty.WHOLE.value, lambda: self._merge_whole(split))

        b.branch(meets, check_in)
        return hand_in

    def _places(self, slot: Expr, row: Expr, channels: Expr | None = None) -> dict[str, Access]:
        """Where each part of a split's state is kept."""
        last = {
            "peak": (self.statistics, ZERO),
            "total": (self.statistics, ONE),
            "acc": (self.sums, self.b.lanes(self.kernel.channels) if channels is None else channels),
        }
        return {name: Access(buffer, (slot, row, x)) for name, (buffer, x) in last.items()}

    def _kept_rows(self, rows: Rows) -> Rows:
        """Sweeping again for the sake of finite fills needs the whole tile, padding included."""
        if self.problem.likely is not self.problem.exact or padded(self.kept, 1) >= rows.axis.size:
            return rows
        return Rows(self.b, self.problem, rows.group, rows.first, padded(self.kept, 1))

    def _merge_whole(self, split: Split) -> State:
        rows = self._kept_rows(split.rows)
        state = self._merged(split, rows, self.kernel.channels, ZERO, self.few)
        return self.kernel.finish_checked(rows, split.q, state)

    def _merge_shares(self, split: Split) -> State:
        """If the finite fills count, the first split is left with the whole."""
        b, rows, size = self.b, self._kept_rows(split.rows), self.share.size
        shares = -(-self.problem.value_size // size)

        def merge(loop: State) -> State:
            first = b.let("first_channel", b.let("share", loop["share"], 0, shares - 1) * size)
            state = self._merged(split, rows, self.share, first, _MOST_UNROLLED)
            fills_count = self.kernel.fills_count(rows, state)
            b.branch(~fills_count, lambda: self.kernel.finish(rows, state, [(first, state["acc"])]) or {})
            duty = select(fills_count & equal(split.number, 0), Duty.WHOLE.value, Duty.NONE.value)
            return {"share": first // size + split.count, "duty": duty}

        start = {"share": split.number, "duty": const(Duty.NONE.value)}
        return b.loop_while(start, lambda loop: loop["share"] < shares, merge)

    def _merged(self, split: Split, rows: Rows, channels: Axis, first_channel: Expr, unrolled: int) -> State:
        """Adds states in their order, with many loads in flight and no exchange between threads."""
        b, lanes = self.b, first_channel + self.b.lanes(channels)
        # In 64 bits, the states' addresses are one and the same plus constants.
        first_slot = b.bind(b.value(split.slots, i64), (), "first_slot", (0, 2**32))

        def stored(number: Expr, *names: str) -> list[Expr]:
            places = self._places(first_slot + number, minimum(rows.lanes, self.kept - 1), lanes)
            busy = number < split.count
            tiles = [
                b.load(places[n], f"{n}s", axes_of(rows.lanes, *places[n].index), busy, coherent=True)
                for n in names
            ]
            return [select(busy, tiles[0], LOWEST), *tiles[1:]]

        def highest(number: Expr, state: State) -> State:
            return {"peak": apply("maxnum", state["peak"], stored(number, "peak")[0])}

        def add(number: Expr, state: State) -> State:
            peaks, totals, sums = stored(number, "peak", "total", "acc")
            fade = b.let("fade", apply("exp2", (peaks - peak) * LOG2_E))
            return {"total": state["total"] + totals * fade, "acc": state["acc"] + sums * fade}

        start, at_once = empty_statistics(b, rows.axis), self._loaded_at_once(rows.axis.size * channels.size)
        sums = {"total": start["total"], "acc": zeros(b, rows.axis, channels)}
        peak = self._over_splits(split, unrolled, {"peak": start["peak"]}, highest)["peak"]
        return {"peak": peak, **self._over_splits(split, min(at_once, unrolled), sums, add)}

    def _loaded_at_once(self, size: int) -> int:
        """How many states, of so many sums each."""
        target, warps = self.kernel.target, self.kernel.schedule.warps
        room = (_MOST_AMD_LOADS[target.lanes] if target.is_amd else _MOST_LOADS) * warps * target.lanes
        return max(min(room // size, _MOST_UNROLLED), 1)

    def _over_splits(
        self, split: Split, at_once: int, state: State, add: Callable[[Expr, State], State]
    ) -> State:
        b, size = self.b, min(at_once, self.most_splits)

        def some(first: Expr, state: State) -> State:
            return b.loop(
                "part", ZERO, const(size), 1, state, lambda n, x: add(first + n, x), blockwise.UNROLL
            )

        if size == self.most_splits:
            return some(ZERO, state)
        return b.loop("first_part", ZERO, split.count, size, state, some)
