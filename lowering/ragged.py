"""Tiles of rows for sequences of different lengths. Each program finds its own, so the host plans nothing.

Sequence b's tiles are numbered from (rows before it + b * (rows of a tile - 1)) // rows of a tile. That
leaves room for each sequence's last, part-filled tile, and needs no running sum. A number may stay unused.
"""

from __future__ import annotations

import math

from ..analysis.algebra import ceildiv, maximum, minimum, select, substitute
from ..analysis.expr import MINUS_INFINITY, ZERO, Expr
from ..analysis.serving import Ragged
from .kernel import Kernel
from .problem import narrowed
from .rows import Rows
from .softmax import zeros
from .tiles import SPLITS, Axis, State

_SEARCH_WIDTH = 128


class RaggedTiles:
    def __init__(self, kernel: Kernel, ragged: Ragged):
        self.kernel, self.b, self.problem, self.ragged = kernel, kernel.b, kernel.problem, ragged
        self.size = kernel.schedule.rows
        self.per_head = maximum(self._first_tile(ragged.sequences, self.problem.rows), 1)
        self.count = narrowed(self.per_head * ragged.kv_heads)

    def _first_tile(self, sequence: Expr, rows_before: Expr) -> Expr:
        padding = self.size - math.gcd(self.size, self.problem.members)
        return (rows_before + sequence * padding) // self.size

    def _first_tile_of(self, sequence: Expr) -> Expr:
        return self._first_tile(sequence, self.ragged.start_of(sequence) * self.problem.members)

    def rows_of(self, number: Expr) -> tuple[Rows, Expr]:
        """The rows of a tile, and whether there are any."""
        b, sequences, axis = self.b, self.ragged.sequences, Axis(SPLITS, _SEARCH_WIDTH)
        tile = b.let("tile_of_all", number // self.ragged.kv_heads)

        def narrow_down(state: State) -> State:
            first, span = (b.let(name, x, 0, sequences.hi) for name, x in state.items())
            step = b.let("step", ceildiv(span, axis.size))
            tried = b.let("tried", first + b.lanes(axis) * step)
            begun = (tried < sequences) & (self._first_tile_of(minimum(tried, sequences - 1)) <= tile)
            return {"first": b.reduce("max", select(begun, tried, first), axis), "span": step}

        found = b.loop_while({"first": ZERO, "span": sequences}, lambda state: state["span"] > 1, narrow_down)
        sequence = b.let("sequence", found["first"], 0, sequences.hi - 1)
        group = b.let("group", sequence * self.ragged.kv_heads + number % self.ragged.kv_heads)
        count = ceildiv(substitute(self.problem.own_rows, {self.problem.group: group}), self.size)
        turn = b.let("turn", tile - self._first_tile_of(sequence))
        # Under a causal mask the last rows have the most keys, so they start first.
        own = b.let("tile", maximum(count - 1 - maximum(turn, 0), 0))
        return Rows(b, self.problem, group, own * self.size, self.size), b.let(
            "has_rows", (turn >= 0) & (turn < count)
        )

    def clear_unused(self, number: Expr) -> State:
        """Stores zeros in the packed rows that belong to no sequence, such as a batch's padding."""
        b, problem, ragged = self.b, self.problem, self.ragged
        first, end = (ragged.start_of(x) * problem.members for x in (ZERO, ragged.sequences))
        start = b.let("packed_row", number // ragged.kv_heads * self.size)

        def clear() -> State:
            rows = Rows(b, problem, number % ragged.kv_heads, start, self.size, is_packed=True)
            rows.valid &= (rows.number < first) | (rows.number >= end)
            self.kernel.store_results(rows, zeros(b, rows.axis, self.kernel.channels), MINUS_INFINITY)
            return {}

        return b.branch((start < problem.rows) & ((start < first) | (start + self.size > end)), clear)
