"""The split schedule: several programs share the live keys of one tile of rows.

Each stores its softmax state, and the last one to finish merges them, in the same launch.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import f32, i1, i32, i64

from ..analysis.algebra import apply, ceildiv, equal, maximum, minimum, select, substitute
from ..analysis.expr import ONE, ZERO, Expr, const
from ..analysis.integers import never_falls
from ..analysis.layout import Access
from ..dialects import blockwise
from .problem import Problem
from .rows import Rows
from .score_tiles import ScoreTiles
from .softmax import LOWEST, empty_statistics, zeros
from .streaming import StreamingKernel
from .tile_sizes import padded
from .tiles import SPLITS, Axis, State, axes_of

MERGE_TILE = 8192
"""The most partial results that one step of a merge holds in registers."""
UNROLLED_TILE = 2**16
MIN_KEYS_PER_SPLIT = 128
MAX_BALANCED_GROUPS = 1024


def can_balance(problem: Problem, rows: int) -> bool:
    """Every program must be able to work out the live keys of all groups, as one vector."""
    bounds = problem.likely.keys.start, problem.likely.keys.end
    simple = all(not x.uses(problem.member) and never_falls(x, problem.query) for x in bounds)
    return (
        simple
        and problem.rows.hi <= rows
        and problem.groups.is_const
        and problem.groups.data <= MAX_BALANCED_GROUPS
    )


@dataclass(frozen=True)
class _Part:
    """This program is split `split` of the `count` that a tile of rows has, each of `share` keys."""

    rows: Rows
    tiles: ScoreTiles
    split: Expr
    count: Expr
    share: Expr
    slots: Expr
    """Where the states of the tile's splits begin."""
    counter: Expr
    found: Expr


class SplitKeysKernel(StreamingKernel):
    def build(self) -> None:
        problem, schedule = self.problem, self.schedule
        tiles = problem.groups * self.row_tiles
        balanced = schedule.balanced and can_balance(problem, schedule.rows)
        # A schedule that does not say when to stop splitting always splits.
        wanted = schedule.wave // tiles if schedule.wave > 1 and not balanced else const(schedule.splits)
        self.splits = maximum(minimum(wanted, schedule.splits), 1)
        self.programs = maximum(tiles + 1, schedule.wave) if balanced else tiles * self.splits
        self.kept = min(schedule.rows, problem.rows.hi)
        extents = self.programs, const(self.kept)
        self.sums = self.allocate("partial_sums", f32, (*extents, const(self.channels.size)))
        self.statistics = self.allocate("partial_weights", f32, (*extents, const(2)))
        self.counters = self.allocate("arrivals", i64, (tiles,))
        (self._deal_by_length if balanced else self._deal_evenly)(self.b.program_id(self.programs))

    def _share(self, keys: Expr) -> Expr:
        """Splits are whole tiles."""
        size = self.keys.size
        return self.b.let(
            "keys_per_split", ceildiv(keys, size) * size, lo=size, hi=self.problem.length.hi + size
        )

    def _counter_state(self, counter: Expr) -> Expr:
        return self.b.load(Access(self.counters, (counter,)), "found", (), coherent=True)

    def _deal_evenly(self, program: Expr) -> None:
        """Every tile of rows has the same number of programs. They divide its live keys, not the cache."""
        b = self.b
        split = b.let("split", program // self.together % self.splits)
        rows, number = self.rows_of(
            program // self.together // self.splits * self.together + program % self.together
        )
        counter = b.let("counter", number)
        found = self._counter_state(counter)
        q = self.load_queries(rows)
        tiles = ScoreTiles(rows, self.problem.likely, self.target)
        least = MIN_KEYS_PER_SPLIT if self.schedule.wave > 1 else 1
        live = b.let("live_keys", maximum(tiles.last - self.origin(tiles.first), 1))
        share = self._share(maximum(ceildiv(live, self.splits), least))
        count = b.let("busy_splits", ceildiv(live, share), hi=self.splits.hi)
        part = _Part(rows, tiles, split, count, share, counter * self.splits, counter, found)
        b.branch(split < count, lambda: self._attend(part, q))

    def _deal_by_length(self, program: Expr) -> None:
        """All splits have about the same number of keys, so a long sequence gets more programs."""
        b, problem, keys = self.b, self.problem, self.problem.likely.keys
        axis = Axis(SPLITS, padded(problem.groups.data, 2))
        lanes = b.lanes(axis, "groups")
        at = {problem.group: minimum(lanes, problem.groups - 1)}
        first = substitute(keys.start, at | {problem.query: ZERO})
        last = substitute(keys.end, at | {problem.query: problem.queries - 1})
        live = b.let(
            "live_keys",
            b.fill(select(lanes < problem.groups, maximum(last - self.origin(first), 1), 0), (axis,)),
        )
        # Rounding up can cost each group one more program.
        fair = ceildiv(b.reduce("sum", live, axis), self.programs - problem.groups)
        share = self._share(
            maximum(maximum(fair, MIN_KEYS_PER_SPLIT), ceildiv(b.reduce("max", live, axis), self.splits))
        )
        counts = b.let("split_counts", ceildiv(live, share), hi=self.splits.hi)
        earlier = b.let("earlier", b.cumulative_sum(counts) <= program)
        index = b.let("index", b.reduce("sum", select(earlier, 1, 0), axis))

        def attend() -> State:
            group = b.let("group", index, hi=problem.groups.data - 1)
            found = self._counter_state(group)
            rows = Rows(b, problem, group, ZERO, self.schedule.rows)
            q = self.load_queries(rows)
            slots = b.let("first_program", b.reduce("sum", select(earlier, counts, 0), axis))
            count = b.let("busy_splits", b.reduce("max", select(equal(lanes, group), counts, 1), axis), lo=1)
            split = b.let("split", program - slots, lo=0, hi=self.splits.hi - 1)
            tiles = ScoreTiles(rows, problem.likely, self.target)
            return self._attend(_Part(rows, tiles, split, count, share, slots, group, found), q)

        b.branch(index < problem.groups, attend)

    def _attend(self, part: _Part, q: Expr) -> State:
        b, rows = self.b, part.rows
        counter = [b.arguments[self.counters], b.value(part.counter)]
        alone = b.let("alone", equal(part.count, 1))

        def open_counter() -> State:
            b.builder.insert(blockwise.OpenCounterOp.create(operands=[*counter, b.value(part.found)]))
            return {}

        b.branch(~alone, open_counter)
        origin = self.origin(part.tiles.first)
        start = b.let("split_start", origin + part.split * part.share, hi=self.problem.length.hi)
        state = self.sweep(
            part.tiles, q, start, b.let("split_end", minimum(start + part.share, part.tiles.last))
        )

        def finish_alone() -> State:
            self.finish_checked(rows, q, state)
            return {}

        def hand_in() -> State:
            for name, access in self._places(part.slots + part.split, rows.lanes).items():
                b.store(state[name], access, axes_of(*access.index), rows.lanes < self.kept)
            arrive = blockwise.ArriveOp.create(
                operands=[*counter, b.value(part.count, i32)], result_types=[i1]
            )
            return b.branch(b.bind(b.insert(arrive), ()), lambda: self._merge(part, q))

        return b.branch(alone, finish_alone, hand_in)

    def _places(self, slot: Expr, row: Expr) -> dict[str, Access]:
        """Where each part of a split's state is kept."""
        last = {
            "peak": (self.statistics, ZERO),
            "total": (self.statistics, ONE),
            "acc": (self.sums, self.b.lanes(self.channels)),
        }
        return {name: Access(buffer, (slot, row, x)) for name, (buffer, x) in last.items()}

    def _merge(self, part: _Part, q: Expr) -> State:
        b, problem = self.b, self.problem
        # Sweeping again for the sake of finite fills needs the whole tile, padding included.
        rows = part.rows
        if problem.likely is problem.exact and padded(self.kept, 1) < rows.axis.size:
            rows = Rows(b, problem, rows.group, rows.first, padded(self.kept, 1))

        def stored(splits: Expr, *names: str) -> list[Expr]:
            places, busy = self._places(part.slots + splits, rows.index - rows.first), splits < part.count
            tiles = [
                b.load(places[n], f"{n}s", axes_of(rows.lanes, *places[n].index), busy, coherent=True)
                for n in names
            ]
            return [select(busy, tiles[0], LOWEST), *tiles[1:]]

        def highest(split: Expr, state: State) -> State:
            return {"peak": apply("maxnum", state["peak"], stored(split, "peak")[0])}

        def add_one(split: Expr, state: State) -> State:
            peaks, totals, sums = stored(split, "peak", "total", "acc")
            fade = b.let("fade", apply("exp", peaks - peak))
            return {"total": state["total"] + totals * fade, "acc": state["acc"] + sums * fade}

        # A few splits are added one by one, with all their loads in flight and no exchange between threads.
        if self.splits.hi * rows.axis.size * self.channels.size <= UNROLLED_TILE:
            start, most = empty_statistics(b, rows.axis), const(self.splits.hi)
            peak = b.loop("part", ZERO, most, 1, {"peak": start["peak"]}, highest, blockwise.UNROLL)["peak"]
            sums = {"total": start["total"], "acc": zeros(b, rows.axis, self.channels)}
            sums = b.loop("part", ZERO, most, 1, sums, add_one, blockwise.UNROLL)
            self.finish_checked(rows, q, {"peak": peak, **sums})
            return {}

        every = Axis(SPLITS, padded(self.splits.hi, 2))
        some = Axis(SPLITS, min(every.size, max(MERGE_TILE // (rows.axis.size * self.channels.size), 1)))
        peaks, totals, *sums = stored(b.lanes(every, "splits"), "peak", "total", *["acc"] * (some == every))
        peak = b.let("merged_peak", b.reduce("max", peaks, every))
        fades = b.let("fades", apply("exp", peaks - peak))

        def add(first: Expr, state: State) -> State:
            peaks, sums = stored(first + b.lanes(some) if some.size > 1 else first, "peak", "acc")
            return {"acc": state["acc"] + sums * apply("exp", peaks - peak)}

        if sums:
            acc = b.reduce("sum", sums[0] * fades, every)
        else:
            acc = b.fill(zeros(b, rows.axis, self.channels), (some,) * (some.size > 1))
            acc = b.loop("first_split", ZERO, part.count, some.size, {"acc": acc}, add, blockwise.PREFETCH)[
                "acc"
            ]
            acc = b.reduce("sum", acc, some) if some.size > 1 else acc
        total = b.let("merged_total", b.reduce("sum", totals * fades, every))
        self.finish_checked(rows, q, {"peak": peak, "total": total, "acc": b.let("merged_acc", acc)})
        return {}
