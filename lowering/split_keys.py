"""The split schedule: several programs share the live keys of one tile of rows, and merge what they find."""

from __future__ import annotations

from ..analysis.algebra import ceildiv, equal, maximum, minimum, select, substitute
from ..analysis.expr import ZERO, Expr, const
from ..analysis.integers import never_falls
from .append import write_new_keys
from .costs import key_bytes, resident_programs
from .problem import Problem, narrowed
from .rows import Rows
from .score_tiles import ScoreTiles
from .split_states import Split, SplitStates
from .streaming import StreamingKernel
from .tile_sizes import padded
from .tiles import SPLITS, Axis, State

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
        self.in_one_wave = schedule.wave <= self.at_once
        # Over several waves, splits that wait for each other would hold up other work.
        self.states = SplitStates(self, splits.hi, may_wait=self.in_one_wave)
        (self._deal_by_length if self.is_balanced else self._deal_evenly)(self.b.program_id(self.programs))

    def _least(self, one_wave_share: Expr) -> Expr | int:
        """Further waves even out the lengths, but only long splits are worth their start and merge."""
        if self.in_one_wave:
            return MIN_KEYS_PER_SPLIT
        long = _LONG_SPLIT // key_bytes(self.problem)
        return maximum(select(one_wave_share <= 4 * long, one_wave_share, long), MIN_KEYS_PER_SPLIT)

    def _portion(self, keys: Expr, parts: Expr) -> Expr:
        return self.divide(keys - 1, parts)[0] + 1

    def _share(self, keys: Expr) -> Expr:
        """Splits are whole tiles."""
        size = self.schedule.keys
        return self.b.let(
            "keys_per_split", ceildiv(keys, size) * size, lo=size, hi=self.problem.length.hi + size
        )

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
            return self._attend(Split(rows, q, split, count, slots), tiles, *ends)

        b.branch(has_rows & (split * share < live), take_part)  # the first loads wait for no division

    def _keys_before(self, split: Expr, share: Expr, live: Expr, count: Expr) -> Expr:
        """Splits that take many waves shrink steadily, so that the last programs end at the same time."""
        if self.in_one_wave:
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
        fair, one_wave_share = (
            ceildiv(total, maximum(n - groups, 1)) for n in (self.schedule.wave, self.at_once)
        )
        fewest = ceildiv(b.reduce("max", live, axis), self.splits)
        share = self._share(maximum(maximum(fair, self._least(one_wave_share)), fewest))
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
            return self._attend(Split(rows, q, split, count, slots), tiles, split * even, (split + 1) * even)

        b.branch(index < groups, take_part)

    def _attend(self, split: Split, tiles: ScoreTiles, before: Expr, through: Expr) -> State:
        """`before` and `through` count the live keys up to the split's start and its end."""
        b, origin = self.b, self.sweep.origin(tiles.first)
        start = b.let("split_start", origin + before, hi=self.problem.length.hi)
        end = b.let("split_end", minimum(origin + through, tiles.last))
        hand_in = self.states.enrol(split)
        write_new_keys(self, split.rows, start, end, equal(split.number, split.count - 1))
        state = self.sweep(tiles, split.q, start, end)
        return b.branch(
            equal(split.count, 1),
            lambda: self.finish_checked(split.rows, split.q, state),
            lambda: hand_in(state),
        )
