"""From a tile of raw products to masked scores. Every schedule uses this."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ..analysis.algebra import apply, rewrite, select
from ..analysis.expr import MINUS_INFINITY, TRUE, Expr, Kind, const
from ..analysis.floats import to_float
from ..analysis.integers import terms_of
from .problem import Scores, bytes_of
from .rows import Rows
from .softmax import Exponent, with_fast_tanh
from .targets import Target
from .tiles import Axis, TileBuilder, axes_of


def split_columns(b: TileBuilder, axis: Axis) -> tuple[Expr, Expr]:
    """A column's number as a sum. In a matmul's result, bits 1 and 2 name the thread, the rest the register.

    So a test of the first part is against a constant, and no vector of keys has to stay in registers.
    """
    lanes = b.lanes(axis)
    return b.let("by_register", apply("bitand", lanes, ~6), lo=0), b.let(
        "by_thread", apply("bitand", lanes, 6), hi=6
    )


class ScoreTiles:
    """Some row sees each key in `first .. last`, and every row's bounds admit `inner_first .. inner_last`."""

    def __init__(self, rows: Rows, scores: Scores, target: Target, clear: tuple[Expr, Expr] | None = None):
        """`clear` is a stretch of keys that all the rows are known to see."""
        b, problem, self.clear = rows.b, rows.problem, clear
        self.b, self.problem, self.rows, self.range = b, problem, rows, scores.keys
        narrow = max(bytes_of(problem.op.queries), bytes_of(problem.op.values)) < 4
        function = (
            with_fast_tanh(scores.function, problem.score)
            if narrow and target.has_fast_tanh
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
        if self.clear is not None:
            return (start < self.clear[0]) | (start + axis.size > self.clear[1])
        if self.range.rest is not TRUE:
            return TRUE
        return (start < self.inner_first) | (start + axis.size > self.inner_last)

    def masked(self, raw: Expr, start: Expr, keys: Expr, on_edge: Expr) -> Expr:
        """The scores of `keys`, which begin at `start`."""
        b, problem, axes = self.b, self.problem, axes_of(raw)
        bindings = {problem.key: keys, problem.score: raw}
        by_register, by_thread = split_columns(b, axes[1])

        def split_distance(x: Expr, _: list[Expr]) -> Expr | None:
            """A distance such as ALiBi's costs one addition per score this way, and no conversion.

            Past 2**24 it rounds twice, where the source rounds once.
            """
            distance = (
                x.args[0] if x.op == "float" and x.uses(problem.key) and x.args[0].kind is Kind.INT else None
            )
            count = 0 if distance is None else terms_of(distance).get(problem.key, 0)
            if (
                distance is None
                or (distance - problem.key * count).uses(problem.key)
                or not distance.within(-(2**32), 2**32)
            ):
                return None
            near = to_float(self.rows.at(distance, {problem.key: start + by_thread}), x.kind)
            return b.let("distance", near) + b.let("offset", to_float(by_register * count, x.kind))

        scores = b.let("scores", b.fill(self.rows.at(rewrite(self.function, split_distance), bindings), axes))

        def hide(test: Expr, scores: Expr, hidden: Callable[[Expr], Expr]) -> Expr:
            state = {"scores": scores}
            return b.branch(test, lambda: {"scores": hidden(scores)}, lambda: state, state)["scores"]

        def keep(visible: Expr, scores: Expr) -> Expr:
            hidden = MINUS_INFINITY if problem.op.has_softmax else const(0, Kind.F32)
            return b.let("masked", b.fill(select(b.let("visible", visible), scores, hidden), axes))

        def mask(scores: Expr) -> Expr:
            after_start = (
                TRUE if (keys >= self.start) is TRUE else by_register >= self.start - start - by_thread
            )
            before_end = TRUE if (keys < self.end) is TRUE else by_register < self.end - start - by_thread
            if TRUE in (after_start, before_end) or self.range.rest is not TRUE or axes[0].layout is None:
                return keep(after_start & before_end & self.rows.at(self.range.rest, bindings), scores)
            # Few tiles meet both ends of a window.
            scores = hide(start < self.inner_first, scores, partial(keep, after_start))
            return hide(start + axes[1].size > self.inner_last, scores, partial(keep, before_end))

        return hide(on_edge, scores, mask)
