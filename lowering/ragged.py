"""Tiles of rows for sequences of different lengths. Each program finds its own, so the host plans nothing.

Sequence b's tiles are numbered from (rows before it + b * (rows of a tile - 1)) // rows of a tile. That
leaves room for each sequence's last, part-filled tile, and needs no running sum. A number may stay unused.

Where keys are not split, one tile of each sequence goes ahead of all these, the longest first. A decode
request has only that tile, and started late it would be left to run alone.
"""

from __future__ import annotations

import math

from ..analysis.algebra import ceildiv, equal, maximum, minimum, select, substitute
from ..analysis.expr import MINUS_INFINITY, ZERO, Expr
from ..analysis.serving import Ragged
from ..dialects.hopper import Layout
from .kernel import Kernel
from .problem import narrowed
from .rows import Rows
from .softmax import zeros
from .tiles import KEYS, ROWS, SPLITS, Axis, State, axes_of

SORTED_AT_ONCE = 64


class RaggedTiles:
    search_axis: Axis | None = Axis(SPLITS, 128)
    """The starts that one step of a search tries. None means bisection."""

    def __init__(self, kernel: Kernel, ragged: Ragged):
        self.kernel, self.b, self.problem, self.ragged = kernel, kernel.b, kernel.problem, ragged
        self.size = kernel.schedule.rows
        self.per_head = maximum(self._first_tile(ragged.sequences, self.problem.rows), 1)
        self.ahead = ragged.sequences if kernel.schedule.splits == 1 else ZERO
        self.count = narrowed((self.ahead + self.per_head) * ragged.kv_heads)

    def _first_tile(self, sequence: Expr, rows_before: Expr) -> Expr:
        padding = self.size - math.gcd(self.size, self.problem.members)
        return (rows_before + sequence * padding) // self.size

    def _first_tile_of(self, sequence: Expr) -> Expr:
        return self._first_tile(sequence, self.ragged.start_of(sequence) * self.problem.members)

    def rows_of(self, number: Expr) -> tuple[Rows, Expr]:
        """The rows of a tile, and whether there are any."""
        group, turn, count = self.find(number)
        # Under a causal mask the last rows have the most keys, so they start first.
        own = self.b.let("tile", maximum(count - 1 - maximum(turn, 0), 0))
        has_rows = self.b.let("has_rows", (turn >= 0) & (turn < count))
        return Rows(self.b, self.problem, group, own * self.size, self.size), has_rows

    def find(self, number: Expr) -> tuple[Expr, Expr, Expr]:
        """The group, this tile's turn among the group's, and their count. The turn may be out of range."""
        b, heads = self.b, self.ragged.kv_heads
        tile = b.let("tile_of_all", number // heads)
        like: State = dict.fromkeys(("sequence", "turn"), b.let("any", tile - self.per_head))
        found = b.branch(
            tile < self.ahead,
            lambda: {"sequence": self._longest(tile), "turn": ZERO},
            lambda: self._search(tile - self.ahead),
            like,
        )
        sequence = b.let("sequence", found["sequence"], 0, self.ragged.sequences.hi - 1)
        group = b.let("group", sequence * heads + number % heads)
        count = ceildiv(substitute(self.problem.own_rows, {self.problem.group: group}), self.size)
        return group, found["turn"], count

    def _longest(self, rank: Expr) -> Expr:
        first = self.b.let("first_sorted", rank // SORTED_AT_ONCE * SORTED_AT_ONCE)
        sequences, ranks = self.ranked(first)
        return self.b.reduce("max", select(equal(ranks, rank), sequences, 0), axes_of(ranks)[0])

    def ranked(self, first: Expr, layout: Layout | None = None) -> tuple[Expr, Expr]:
        """Some sequences from `first` on, and the place of each among them, by falling number of keys."""
        b, problem, sequences = self.b, self.problem, self.ragged.sequences

        def sizes(axis: Axis) -> tuple[Expr, Expr]:
            sequence = first + b.lanes(axis)
            at = {problem.group: minimum(sequence, sequences - 1) * self.ragged.kv_heads}
            last = maximum(substitute(problem.own_rows, at) // problem.members - 1, 0)
            keys = problem.likely.keys.end - problem.likely.keys.start
            keys = substitute(keys, at | {problem.member: ZERO, problem.query: last})
            keys = select(sequence < sequences, maximum(keys, 0), -1)
            return sequence, b.let("key_counts", keys)

        these, others = Axis(ROWS, SORTED_AT_ONCE, layout), Axis(KEYS, SORTED_AT_ONCE, layout)
        (sequence, size), (other, other_size) = sizes(these), sizes(others)
        is_before = (other_size > size) | (equal(other_size, size) & (other < sequence))
        return sequence, first + b.reduce("sum", select(is_before, 1, 0), others)

    def _search(self, tile: Expr) -> State:
        b, sequences, axis = self.b, self.ragged.sequences, self.search_axis

        def narrow_down(state: State) -> State:
            first, span = (b.let(name, x, 0, sequences.hi) for name, x in state.items())
            step = b.let("step", ceildiv(span, 2 if axis is None else axis.size))
            tried = b.let("tried", first + (1 if axis is None else b.lanes(axis)) * step)
            begun = (tried < sequences) & (self._first_tile_of(minimum(tried, sequences - 1)) <= tile)
            latest = select(begun, tried, first)
            return {"first": latest if axis is None else b.reduce("max", latest, axis), "span": step}

        found = b.loop_while({"first": ZERO, "span": sequences}, lambda state: state["span"] > 1, narrow_down)
        sequence = b.let("sequence", found["first"], 0, sequences.hi - 1)
        turn = tile - self._first_tile_of(sequence)
        return {"sequence": sequence, "turn": turn if self.ahead is ZERO else select(turn > 0, turn, -1)}

    def used_rows(self) -> tuple[Expr, Expr]:
        first, end = (self.ragged.start_of(x) * self.problem.members for x in (ZERO, self.ragged.sequences))
        return first, end

    def clear_unused(self, number: Expr, size: int, channels: Axis) -> State:
        """Stores zeros in the packed rows that belong to no sequence, such as a batch's padding."""
        b, problem, ragged = self.b, self.problem, self.ragged
        first, end = self.used_rows()
        start = b.let("packed_row", number // ragged.kv_heads * size)

        def clear() -> State:
            rows = Rows(b, problem, number % ragged.kv_heads, start, size, channels.layout, is_packed=True)
            rows.valid &= (rows.number < first) | (rows.number >= end)
            self.kernel.store_results(rows, zeros(b, rows.axis, channels), MINUS_INFINITY)
            return {}

        return b.branch((start < problem.rows) & ((start < first) | (start + size > end)), clear)
