"""From a tile of raw products to masked scores. Every schedule uses this."""

from __future__ import annotations

from ..analysis.algebra import all_of, apply, select
from ..analysis.expr import MINUS_INFINITY, TRUE, Expr, Kind, const
from .problem import Scores, bytes_of
from .rows import Rows
from .softmax import Exponent, with_fast_tanh
from .targets import Target
from .tiles import Axis, State, axes_of


class ScoreTiles:
    """Some row sees each key in `first .. last`, and every row's bounds admit `inner_first .. inner_last`."""

    def __init__(self, rows: Rows, scores: Scores, target: Target):
        b, problem = rows.b, rows.problem
        self.b, self.problem, self.rows, self.range = b, problem, rows, scores.keys
        narrow = max(bytes_of(problem.q.value), bytes_of(problem.v.value)) < 4
        function = (
            with_fast_tanh(scores.function, problem.score)
            if narrow and not target.interpreted
            else scores.function
        )
        self.exponent = Exponent.of(function, problem.key, fast=narrow and rows.axis.size >= 64)
        self.function = self.exponent.scores if problem.op.has_softmax else function
        self.start, self.end = (b.let(name, rows.at(getattr(self.range, name))) for name in ("start", "end"))
        self.first, self.inner_first = self._extremes("first", self.range.start, self.start, ("min", "max"))
        self.last, self.inner_last = self._extremes("last", self.range.end, self.end, ("max", "min"))

    def _extremes(self, name: str, bound: Expr, by_row: Expr, kinds: tuple[str, str]) -> list[Expr]:
        if not axes_of(by_row):
            return [by_row, by_row]
        names = name, f"inner_{name}"
        return [self.b.let(n, self.rows.extreme(kind, bound)) for n, kind in zip(names, kinds, strict=True)]

    def keys(self, start: Expr, axis: Axis) -> Expr:
        keys = self.b.let("keys", start + self.b.lanes(axis))
        self.b.guards[keys] = (keys >= 0) & (keys < self.problem.length)
        return keys

    def on_edge(self, start: Expr, axis: Axis) -> Expr:
        """Whether the tile at `start` needs a mask."""
        if self.range.rest is not TRUE:
            return TRUE
        return (start < self.inner_first) | (start + axis.size > self.inner_last)

    def masked(
        self, raw: Expr, start: Expr, keys: Expr, on_edge: Expr, edges: tuple[bool, bool] = (True, True)
    ) -> Expr:
        """`keys` begin at `start`. `edges` says whether they may cross a row's start, and its end."""
        b, problem, axes = self.b, self.problem, axes_of(raw)
        bindings = {problem.key: keys, problem.score: raw}
        scores = b.let("scores", b.fill(self.rows.at(self.function, bindings), axes))

        def mask() -> State:
            # In a matmul's result, bits 1 and 2 of a column name the thread and the others the register.
            # Split like this, each test is against a constant, and no vector of keys takes up registers.
            lanes = b.lanes(axes[1])
            by_register, by_thread = apply("bitand", lanes, ~6), start + apply("bitand", lanes, 6)
            tests = (
                (keys >= self.start, by_register >= self.start - by_thread),
                (keys < self.end, by_register < self.end - by_thread),
            )
            bounded = all_of(
                *(
                    split
                    for (plain, split), crossed in zip(tests, edges, strict=True)
                    if crossed and plain is not TRUE
                )
            )
            visible = b.let("visible", bounded & self.rows.at(self.range.rest, bindings))
            hidden = MINUS_INFINITY if problem.op.has_softmax else const(0, Kind.F32)
            return {"scores": b.let("masked", b.fill(select(visible, scores, hidden), axes))}

        return b.branch(on_edge, mask, lambda: {"scores": scores}, like={"scores": scores})["scores"]
