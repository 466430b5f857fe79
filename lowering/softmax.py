"""The online softmax, as pieces that every schedule shares.

Its state is, per row, the `peak` score so far, and the `total` weight and weighted sum `acc` relative to it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..analysis.algebra import apply, equal, rewrite, select
from ..analysis.expr import Expr, Kind, const, walk
from ..analysis.scores import split_factor
from .tiles import Axis, State, TileBuilder, axes_of

LOG2_E = math.log2(math.e)
LOWEST = const(np.finfo(np.float32).min, Kind.F32)
"""The peak of a row that has seen no key. Being finite, it never gives -inf - -inf."""


def _number(value: float) -> Expr:
    return const(value, Kind.F32)


@dataclass(frozen=True)
class Exponent:
    """A weight is 2 ** ((x * before - peak) * after), where x is `scores`."""

    scores: Expr
    before: float
    after: float

    @staticmethod
    def of(function: Expr, key: Expr, fast: bool) -> Exponent:
        """The `fast` form is one multiply-add. It would overflow on a fill, so such scores never get it."""
        scores, factor = split_factor(function)
        parts = [x for x in walk(scores, into_loads=False) if x.kind.is_float]
        if fast and not any(
            abs(x.data) > 1e6 if x.is_const else x.op == "load" and x.uses(key) for x in parts
        ):
            return Exponent(scores, factor * LOG2_E, 1)
        return Exponent(scores, 1, factor * LOG2_E) if factor <= 1 else Exponent(function, 1, LOG2_E)

    def natural(self, state: State) -> State:
        """The state with its peak as a true score.

        The maximum has the product rounded. Fused into a later subtraction, it would leave a rest that grows
        with the peak, and that differs between two copies of the code.
        """
        return state | {"peak": apply("maxnum", state["peak"] * (self.after / LOG2_E), LOWEST)}


def with_fast_tanh(function: Expr, score: Expr) -> Expr:
    """The hardware's tanh is good to 11 bits, which is as much as 16-bit scores have."""
    return rewrite(
        function, lambda x, args: apply("fast_tanh", *args) if x.op == "tanh" and x.uses(score) else None
    )


def empty_statistics(b: TileBuilder, rows: Axis) -> State:
    return {"peak": b.fill(LOWEST, (rows,)), "total": b.fill(_number(0), (rows,))}


def zeros(b: TileBuilder, rows: Axis, channels: Axis) -> Expr:
    return b.fill(_number(0), (rows, channels))


class Reductions:
    """How a step gets from a tile to a number for each row."""

    def __init__(self, b: TileBuilder):
        self.b = b

    def along_keys(self, kind: str, tile: Expr) -> Expr:
        return self.b.reduce(kind, tile, axes_of(tile)[1])

    def raised(self, peak: Expr, highest: Expr) -> Expr:
        return apply("maxnum", peak, highest)


class LateTotals(Reductions):
    """Warps that share the keys of few rows keep a total for each column, and add those up at the end."""

    def along_keys(self, kind: str, tile: Expr) -> Expr:
        return tile if kind == "sum" else super().along_keys(kind, tile)


def softmax_step(
    rows: Reductions, state: State | None, tiles: Sequence[Expr], exponent: Exponent
) -> tuple[list[Expr], Expr, State]:
    """The weights of tiles of scores, the factor by which `acc` fades, and the new statistics."""
    b, peak = rows.b, LOWEST if state is None else state["peak"]
    for scores in tiles:
        peak = rows.raised(peak, rows.along_keys("max", scores) * exponent.before)
    peak = b.let("new_peak", peak)
    weights = [b.let("weights", apply("exp2", (x * exponent.before - peak) * exponent.after)) for x in tiles]
    total = sum((rows.along_keys("sum", x) for x in weights), _number(0))
    if state is None:
        return weights, _number(0), {"peak": peak, "total": total}
    fade = b.let("fade", apply("exp2", (state["peak"] - peak) * exponent.after))
    return weights, fade, {"peak": peak, "total": state["total"] * fade + total}


def normalize(b: TileBuilder, state: State, sink: Expr | None) -> tuple[Expr, Expr]:
    """The factor that turns `acc` into the output, and the LSE. A row with no weight gives 0 and -inf."""
    peak, total, fade = state["peak"], state["total"], _number(1)
    if sink is not None:
        sink = b.let("sink", sink)
        peak = b.let("sink_peak", apply("maxnum", peak, sink))
        fade = b.let("fade", apply("exp", state["peak"] - peak))
        total = b.let("sink_total", total * fade + apply("exp", sink - peak))
    norm = b.let("norm", select(equal(total, 0), 0, fade / total))
    return norm, peak + apply("log", total)
