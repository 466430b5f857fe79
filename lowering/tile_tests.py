"""Skips the key tiles that a mask hides, where no range says which they are.

The kernel tests many tiles at once, before it loads any K or V, and then sweeps each run of tiles
that may hold a visible key.
"""

from __future__ import annotations

from collections.abc import Callable

from ..analysis.algebra import all_of, apply, ceildiv, conjuncts, equal, maximum, minimum, select, substitute
from ..analysis.expr import ZERO, Expr, Kind, loads_in
from ..analysis.integers import from_terms, never_falls, terms_of
from ..dialects import blockwise
from .problem import Problem
from .rows import Rows
from .score_tiles import ScoreTiles
from .tile_sizes import padded
from .tiles import KEY_TILES, Axis, State, TileBuilder, axes_of

_KEYS_PER_TEST = 4096

SweepRun = Callable[[Expr, Expr, Expr, Expr, State], State]
"""Takes the start and end of a run, those of a stretch in it that needs no mask, and the state."""


def whole_tiles_from(b: TileBuilder, origin: Expr, key: Expr, size: int) -> Expr:
    """`key` rounded up to the start of a tile, in a form that shows the compiler its alignment."""
    return origin + ceildiv(b.let("skipped", key - origin, lo=0, hi=key.hi), size) * size


def _test_section(
    scores: ScoreTiles, tiles: Axis, keys: Axis, first: Expr, end: Expr
) -> tuple[Expr, Expr, Expr]:
    """Where the tiles from `first` start, which of them may hold a visible key, and which hold no other."""
    b = scores.b
    starts = b.let("tile_starts", first + b.lanes(tiles) * keys.size)
    tested = b.let("tested_keys", starts + b.lanes(keys))
    b.guards[tested] = (tested < scores.problem.length) & (starts < end)
    some, every = _TileTest(scores.rows, starts, tested, keys).bounds(scores.range.rest)
    every &= (starts >= scores.inner_first) & (starts + keys.size <= scores.inner_last)
    return starts, b.let("some_visible", some & (starts < end)), b.let("all_visible", every & (starts < end))


def sweep_visible_runs(
    scores: ScoreTiles, keys: Axis, start: Expr, end: Expr, state: State, sweep_run: SweepRun
) -> State:
    b, length = scores.b, scores.problem.length
    tiles = Axis(KEY_TILES, max(min(_KEYS_PER_TEST, padded(length.hi)) // keys.size, 2))

    def section(first: Expr, state: State) -> State:
        starts, some, every = _test_section(scores, tiles, keys, first, end)
        stop = b.let("section_end", minimum(first + tiles.size * keys.size, end))

        def next_tile(name: str, wanted: Expr, after: Expr) -> Expr:
            found = select(wanted & (starts >= after) & (starts < stop), starts, stop)
            return b.let(name, b.reduce("min", found, tiles), lo=0, hi=length.hi)

        def run(state: State) -> State:
            state = dict(state)
            run_start = b.let("run_start", state.pop("run_start"), lo=0, hi=length.hi)
            run_end = next_tile("run_end", ~some, run_start)
            clear_start = next_tile("clear_start", every, run_start)
            clear_end = next_tile("clear_end", ~every, clear_start)
            run_first = b.let("run_first", whole_tiles_from(b, first, run_start, keys.size), hi=length.hi)
            state = sweep_run(run_first, run_end, clear_start, clear_end, state)
            return state | {"run_start": next_tile("next_run", some, run_end)}

        state = state | {"run_start": next_tile("first_run", some, ZERO)}
        state = b.loop_while(state, lambda state: state["run_start"] < stop, run)
        return {name: value for name, value in state.items() if name != "run_start"}

    return b.loop("section", start, end, tiles.size * keys.size, state, section)


def leaves_one_run(problem: Problem) -> bool:
    """Whether the mask is of the kind that seldom has a gap: documents, and padding."""
    rest = problem.exact.keys.rest
    alike = (part.op == "eq" or not part.uses(problem.query, problem.member) for part in conjuncts(rest))
    return all(alike) and bool(loads_in(rest)) and not problem.loads_per_pair(rest)


def survey(scores: ScoreTiles, tiles: Axis, keys: Axis) -> list[Expr]:
    """The start and end of the tiles that may hold a visible key, then of a stretch that needs no mask."""
    b, end = scores.b, scores.last

    def position(name: str, key: Expr) -> Expr:
        return b.let(name, key, lo=0, hi=scores.problem.length.hi + keys.size)

    def section(first: Expr, found: State) -> State:
        starts, some, every = _test_section(scores, tiles, keys, first, end)
        found = {name: position(name, value) for name, value in found.items()}
        for name, flag in (("visible", some), ("clear", every)):
            lowest = b.reduce("min", select(flag, starts, end), tiles)
            highest = b.reduce("max", select(flag, starts + keys.size, 0), tiles)
            found[f"{name}_start"] = minimum(found[f"{name}_start"], lowest)
            found[f"{name}_end"] = maximum(found[f"{name}_end"], highest)
        return found | {
            "clear_keys": found["clear_keys"] + b.reduce("sum", select(every, keys.size, 0), tiles)
        }

    found = {
        "visible_start": end,
        "visible_end": ZERO,
        "clear_start": end,
        "clear_end": ZERO,
        "clear_keys": ZERO,
    }
    found = b.loop("section", scores.first, end, tiles.size * keys.size, found, section)
    first, last, clear_start, clear_end, clear_keys = (position(*item) for item in found.items())
    return [
        first,
        minimum(last, end),
        clear_start,
        select(clear_keys >= clear_end - clear_start, clear_end, 0),
    ]


class _TileTest:
    """Per key tile: whether a condition may hold for some row and key, and whether it must for all."""

    def __init__(self, rows: Rows, starts: Expr, keys: Expr, axis: Axis):
        self.starts = starts
        self.b, self.problem, self.rows, self.keys, self.axis = rows.b, rows.problem, rows, keys, axis

    def bounds(self, condition: Expr) -> tuple[Expr, Expr]:
        on_positions = (
            condition.op in ("le", "lt") and not loads_in(condition) and self._separate(condition) is not None
        )
        if not on_positions and not (self._uses_row(condition) and condition.uses(self.problem.key)):
            least, greatest = self._span(condition)
            return greatest, least
        if condition.op == "not":
            some, every = self.bounds(condition.args[0])
            return ~every, ~some
        if condition.op in ("and", "or"):
            some, every = zip(*map(self.bounds, condition.args), strict=True)
            return apply(condition.op, *some), apply(condition.op, *every)
        if (sides := self._separate(condition)) is not None:
            (a_lo, a_hi), (b_lo, b_hi) = map(self._span, sides)
            if condition.op == "eq":
                return (a_lo <= b_hi) & (b_lo <= a_hi), all_of(equal(a_lo, b_hi), equal(b_lo, a_hi))
            return apply(condition.op, a_lo, b_hi), apply(condition.op, a_hi, b_lo)
        return self._row_by_row(condition)

    def _uses_row(self, x: Expr) -> bool:
        return x.uses(self.problem.query, self.problem.member)

    def _span(self, x: Expr) -> tuple[Expr, Expr]:
        """The least and greatest value of what depends on only the row, or on only the key."""
        if self._uses_row(x):
            return self.rows.extreme("min", x), self.rows.extreme("max", x)
        key = self.problem.key
        if x.kind is Kind.INT and never_falls(x, key) and not loads_in(x):
            return self.rows.at(x, {key: self.starts}), self.rows.at(
                x, {key: self.starts + (self.axis.size - 1)}
            )
        values = self.rows.at(x, {self.problem.key: self.keys})
        return self.b.reduce("min", values, self.axis), self.b.reduce("max", values, self.axis)

    def _separate(self, condition: Expr) -> tuple[Expr, Expr] | None:
        """An integer comparison with the rows on one side and the keys on the other."""
        if condition.op not in ("le", "lt", "eq") or condition.args[0].kind is not Kind.INT:
            return None
        a, b = condition.args
        if not any(self._uses_row(side) and side.uses(self.problem.key) for side in (a, b)):
            return a, b
        gap = b - a
        by_key = from_terms({term: n for term, n in terms_of(gap).items() if term.uses(self.problem.key)})
        sides = by_key - gap, by_key
        return None if self._uses_row(by_key) or not gap.within(-(2**62), 2**62) else sides

    def _row_by_row(self, condition: Expr) -> tuple[Expr, Expr]:
        """For a mask that arrives as a tensor, every entry is read."""
        b, problem, rows = self.b, self.problem, self.rows
        step = 1 if condition.uses(problem.member) else problem.members
        first, end = b.let("first_row", rows.first // step), b.let("end_row", rows.last // step + 1)

        def count(row: Expr, state: State) -> State:
            holds = substitute(condition, rows.bindings_at(row * step) | {problem.key: self.keys})
            return {"count": b.let("count", state["count"], lo=0, hi=rows.axis.size) + select(holds, 1, 0)}

        counts = b.loop(
            "row", first, end, 1, {"count": b.fill(ZERO, axes_of(self.keys))}, count, blockwise.PREFETCH
        )["count"]
        return b.reduce("max", counts, self.axis) > 0, equal(b.reduce("min", counts, self.axis), end - first)
