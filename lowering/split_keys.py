"""The split schedule: several programs share the live keys of one tile of rows.

Each stores its softmax state, and the last one to finish merges them, in the same launch.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from xdsl.dialects.builtin import f32, i1, i32, i64

from ..analysis.algebra import apply, ceildiv, equal, maximum, minimum, select, substitute
from ..analysis.expr import ONE, TRUE, ZERO, Expr, const
from ..analysis.integers import never_falls
from ..analysis.layout import Access
from ..dialects import blockwise
from .append import write_new_keys
from .costs import key_bytes, resident_programs
from .problem import Problem, narrowed
from .rows import Rows
from .score_tiles import ScoreTiles
from .softmax import LOWEST, empty_statistics, zeros
from .streaming import StreamingKernel
from .tile_sizes import padded
from .tiles import SPLITS, Axis, State, axes_of

MERGED_AT_ONCE = 2**16
"""The most partial sums that one program merges. With more, teams of splits are merged first."""
_MOST_UNROLLED = 32
"""A longer merge takes Triton many seconds to compile."""
_MOST_AMD_LOADS = 64
"""Partial sums that a thread may have in flight. AMD's compiler spills more, so the merge is then a loop."""
MIN_KEYS_PER_SPLIT = 128
_LONG_SPLIT = 2**19
"""Reading so many bytes takes about five times as long as starting a program and merging its result."""
MAX_BALANCED_GROUPS = 1024


def can_balance(problem: Problem, rows: int) -> bool:
    """Every program must be able to work out the live keys of all groups, as one vector."""
    bounds = problem.likely.keys.start, problem.likely.keys.end
    simple = all(not x.uses(problem.member) and never_falls(x, problem.query) for x in bounds)
    return (
        simple
        and problem.ragged is None
        and problem.rows.hi <= rows
        and problem.groups.lo <= MAX_BALANCED_GROUPS
    )


@dataclass(frozen=True)
class _Split:
    """The keys in `start .. end`: split `number` of the `count` that a tile of rows has."""

    q: Expr
    tiles: ScoreTiles
    start: Expr
    end: Expr
    number: Expr
    count: Expr
    slots: Expr
    """Where the states and counters of the tile's splits begin."""


class SplitKeysKernel(StreamingKernel):
    def build(self) -> None:
        problem, schedule = self.problem, self.schedule
        self.is_balanced = schedule.balanced > (not problem.groups.is_const) and can_balance(
            problem, schedule.rows
        )
        # A schedule that does not say when to stop splitting always splits.
        wanted = (
            schedule.wave // self.tiles
            if schedule.wave > 1 and not self.is_balanced
            else const(schedule.splits)
        )
        splits = maximum(minimum(wanted, schedule.splits), 1)
        self.programs = (
            maximum(self.tiles + 1, schedule.wave) if self.is_balanced else narrowed(self.tiles * splits)
        )
        self.host_splits, self.splits = splits, self.from_host("splits", splits)
        self.at_once = resident_programs(schedule, problem, self.target) * self.target.multiprocessors
        self.kept = min(schedule.rows, problem.rows.hi)
        fitting = min(MERGED_AT_ONCE // (padded(self.kept, 1) * self.channels.size), _MOST_UNROLLED)
        self.most_teams = splits.hi if splits.hi <= max(fitting, 4) else math.ceil(math.sqrt(splits.hi))
        self.team_slots = ZERO if self.most_teams == splits.hi else self.programs
        """Where the merged states of teams begin."""
        extents = self.team_slots + self.programs, const(self.kept)
        self.sums = self.allocate("partial_sums", f32, (*extents, const(self.channels.size)))
        self.statistics = self.allocate("partial_weights", f32, (*extents, const(2)))
        self.counters = self.allocate("arrivals", i64, (self.programs,))
        (self._deal_by_length if self.is_balanced else self._deal_evenly)(self.b.program_id(self.programs))

    def _least(self, in_one_wave: Expr) -> Expr | int:
        """Further waves even out the lengths, but only long splits are worth their start and merge."""
        if self.schedule.wave <= self.at_once:
            return MIN_KEYS_PER_SPLIT
        long = _LONG_SPLIT // key_bytes(self.problem)
        return maximum(select(in_one_wave <= 4 * long, in_one_wave, long), MIN_KEYS_PER_SPLIT)

    def _portion(self, keys: Expr, parts: Expr) -> Expr:
        return self.divide(keys - 1, parts)[0] + 1

    def _share(self, keys: Expr) -> Expr:
        """Splits are whole tiles."""
        size = self.schedule.keys
        return self.b.let(
            "keys_per_split", ceildiv(keys, size) * size, lo=size, hi=self.problem.length.hi + size
        )

    def _split(self, q: Expr, tiles: ScoreTiles, before: Expr, through: Expr, *place: Expr) -> _Split:
        """`before` and `through` count the live keys up to its start and its end."""
        origin = self.sweep.origin(tiles.first)
        start = self.b.let("split_start", origin + before, hi=self.problem.length.hi)
        return _Split(q, tiles, start, self.b.let("split_end", minimum(origin + through, tiles.last)), *place)

    def _deal_evenly(self, program: Expr) -> None:
        """Every tile of rows has the same number of programs. They divide its live keys, not the cache."""
        b = self.b
        # The first splits of all tiles start first, so no work waits behind programs that have none.
        split, tile = self.divide(program, self.tiles)
        split, tile = b.let("split", split, hi=self.splits.hi - 1), b.let("number", tile)
        rows, has_rows = self.rows_of(tile)
        q, tiles = self.sweep.load_queries(rows), ScoreTiles(rows, self.problem.likely, self.target)
        live = b.let("live_keys", maximum(tiles.last - self.sweep.origin(tiles.first), 1))
        least = 1
        if self.schedule.wave > 1:
            least = self._least(self._portion(live, maximum(self.at_once // self.tiles, 1)))
        share = self._share(maximum(self._portion(live, self.host_splits), least))
        count = b.let("busy_splits", ceildiv(live, share), hi=self.splits.hi)
        slots = b.let("slots", tile * self.splits, hi=program.hi)

        def take_part() -> State:
            ends = [self._keys_before(n, share, live, count) for n in (split, split + 1)]
            return self._attend(self._split(q, tiles, *ends, split, count, slots))

        b.branch(has_rows & (split < count), take_part)

    def _keys_before(self, split: Expr, share: Expr, live: Expr, count: Expr) -> Expr:
        """Splits that take many waves shrink steadily, so that the last programs end at the same time."""
        if self.schedule.wave <= self.at_once:
            return split * share
        b, size, whole = self.b, self.schedule.keys, 2**12
        to_go = b.let("splits_to_go", count - split, lo=0)
        done = b.let("done", whole - to_go * to_go * whole // (count * count), lo=0)
        spare = b.let("spare_tiles", ceildiv(live, size) - count, lo=0)
        in_a_wave = self.from_host("splits_in_a_wave", self.at_once // self.tiles)
        return select(count > 3 * in_a_wave, (split + spare * done // whole) * size, split * share)

    def _deal_by_length(self, program: Expr) -> None:
        """All splits have about the same number of keys, so a long sequence gets more programs."""
        b, problem, keys = self.b, self.problem, self.problem.likely.keys
        most = problem.groups.data if problem.groups.is_const else self.schedule.balanced
        self.require(problem.groups <= most, f"its schedule is for at most {most} K/V heads in all")
        groups, axis = minimum(problem.groups, most), Axis(SPLITS, padded(most, 2))
        lanes = b.lanes(axis, "groups")
        at = {problem.group: minimum(lanes, groups - 1)}
        first = substitute(keys.start, at | {problem.query: ZERO})
        last = substitute(keys.end, at | {problem.query: problem.queries - 1})
        live = b.let(
            "live_keys",
            b.fill(select(lanes < groups, maximum(last - self.sweep.origin(first), 1), 0), (axis,)),
        )
        # Rounding up can cost each group one more program.
        total = b.let("all_live_keys", b.reduce("sum", live, axis))
        fair, in_one_wave = (
            ceildiv(total, maximum(n - groups, 1)) for n in (self.schedule.wave, self.at_once)
        )
        fewest = ceildiv(b.reduce("max", live, axis), self.splits)
        share = self._share(maximum(maximum(fair, self._least(in_one_wave)), fewest))
        counts = b.let("split_counts", ceildiv(live, share), hi=self.splits.hi)
        earlier = b.let("earlier", b.cumulative_sum(counts) <= program)
        index = b.let("index", b.reduce("sum", select(earlier, 1, 0), axis))

        def take_part() -> State:
            group = b.let("group", index, hi=most - 1)
            rows = Rows(b, problem, group, ZERO, self.schedule.rows)
            q = self.sweep.load_queries(rows)
            slots = b.let("first_program", b.reduce("sum", select(earlier, counts, 0), axis))
            count = b.let(
                "busy_splits",
                b.reduce("max", select(equal(lanes, group), counts, 1), axis),
                lo=1,
                hi=self.splits.hi,
            )
            split = b.let("split", program - slots, lo=0, hi=self.splits.hi - 1)
            tiles = ScoreTiles(rows, problem.likely, self.target)
            even = self._share(ceildiv(maximum(tiles.last - self.sweep.origin(tiles.first), 1), count))
            return self._attend(self._split(q, tiles, split * even, (split + 1) * even, split, count, slots))

        b.branch(index < groups, take_part)

    def _attend(self, part: _Split) -> State:
        b, rows = self.b, part.tiles.rows
        # The tile's counter is that of its first split. A team takes that of its second.
        size = b.let("team_size", maximum(ceildiv(part.count, self.most_teams), 1))
        leader = b.let("leader", part.number // size * size, lo=0, hi=self.splits.hi - 1)
        mates = ONE if size is ONE else b.let("mates", minimum(size, part.count - leader), lo=1)
        second_level = part.slots + self.from_host("team_slots", self.team_slots)
        in_team = self._counter(part.slots + leader + 1, mates > 1)
        in_tile = self._counter(part.slots, TRUE)
        write_new_keys(self, rows, part.start, part.end, equal(part.number, part.count - 1))
        state = self.sweep(part.tiles, part.q, part.start, part.end)

        def merge_team() -> State:
            few, merged = self._merge(rows, part.slots + leader, ONE, mates, size.hi)
            return self._store(second_level + leader, few, merged)

        def join_team() -> State:
            b.branch(is_last := in_team(mates), merge_team)
            return {"goes_on": is_last}

        def merge_teams() -> State:
            few, merged = self._merge(rows, second_level, size, teams, self.most_teams)
            return self.finish_checked(few, part.q, merged)

        def hand_in() -> State:
            self._store(select(mates > 1, part.slots, second_level) + part.number, rows, state)
            goes_on = b.branch(mates > 1, join_team, lambda: {"goes_on": TRUE}, {"goes_on": TRUE})["goes_on"]
            return b.branch(goes_on, lambda: b.branch(in_tile(teams), merge_teams))

        teams = b.let("teams", ceildiv(part.count, size), hi=self.most_teams)
        return b.branch(equal(part.count, 1), lambda: self.finish_checked(rows, part.q, state), hand_in)

    def _counter(self, slot: Expr, exists: Expr) -> Callable[[Expr], Expr]:
        """Looks at a counter early. The function arrives, and tells if it is the last of so many."""
        b = self.b
        found = b.load(Access(self.counters, (slot,)), "found", (), exists, coherent=True)

        def arrive(count: Expr) -> Expr:
            counter = [b.arguments[self.counters], b.value(slot)]
            b.builder.insert(blockwise.OpenCounterOp.create(operands=[*counter, b.value(found)]))
            arrival = blockwise.ArriveOp.create(operands=[*counter, b.value(count, i32)], result_types=[i1])
            is_last = b.bind(b.insert(arrival), ())
            if self.target.is_amd:
                # One wave acquires for all. On RDNA the others may read through another L0 cache, and
                # the barrier that hands them the answer does not empty it in every release of Triton.
                b.builder.insert(blockwise.BarrierOp.create())
            return is_last

        return arrive

    def _places(self, slot: Expr, row: Expr) -> dict[str, Access]:
        """Where each part of a split's state is kept."""
        last = {
            "peak": (self.statistics, ZERO),
            "total": (self.statistics, ONE),
            "acc": (self.sums, self.b.lanes(self.channels)),
        }
        return {name: Access(buffer, (slot, row, x)) for name, (buffer, x) in last.items()}

    def _store(self, slot: Expr, rows: Rows, state: State) -> State:
        for name, access in self._places(slot, rows.lanes).items():
            self.b.store(state[name], access, axes_of(*access.index), rows.lanes < self.kept)
        return {}

    def _merge(self, rows: Rows, first: Expr, step: Expr, count: Expr, most: int) -> tuple[Rows, State]:
        """Adds states one by one, with all their loads in flight and no exchange between threads."""
        b, problem = self.b, self.problem
        # Sweeping again for the sake of finite fills needs the whole tile, padding included.
        if problem.likely is problem.exact and padded(self.kept, 1) < rows.axis.size:
            rows = Rows(b, problem, rows.group, rows.first, padded(self.kept, 1))

        def stored(number: Expr, *names: str) -> list[Expr]:
            places, busy = (
                self._places(first + number * step, minimum(rows.lanes, self.kept - 1)),
                number < count,
            )
            tiles = [
                b.load(places[n], f"{n}s", axes_of(rows.lanes, *places[n].index), busy, coherent=True)
                for n in names
            ]
            return [select(busy, tiles[0], LOWEST), *tiles[1:]]

        def highest(number: Expr, state: State) -> State:
            return {"peak": apply("maxnum", state["peak"], stored(number, "peak")[0])}

        def add(number: Expr, state: State) -> State:
            peaks, totals, sums = stored(number, "peak", "total", "acc")
            fade = b.let("fade", apply("exp", peaks - peak))
            return {"total": state["total"] + totals * fade, "acc": state["acc"] + sums * fade}

        start = empty_statistics(b, rows.axis)
        peak = b.loop("part", ZERO, const(most), 1, {"peak": start["peak"]}, highest, blockwise.UNROLL)[
            "peak"
        ]
        in_flight = most * rows.axis.size * self.channels.size // (self.schedule.warps * self.target.lanes)
        hint = None if self.target.is_amd and in_flight > _MOST_AMD_LOADS else blockwise.UNROLL
        sums = {"total": start["total"], "acc": zeros(b, rows.axis, self.channels)}
        return rows, {"peak": peak, **b.loop("part", ZERO, const(most), 1, sums, add, hint)}
