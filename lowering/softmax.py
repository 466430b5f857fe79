"""The online softmax, as pieces that every schedule shares.

Its state is, per row, the `peak` score so far, and the `total` weight and weighted sum `acc` relative to it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..analysis.algebra import apply, equal, rewrite, select
from ..analysis.expr import Expr, Kind, const, walk
from ..analysis.scores import split_factor
from .tiles import Axis, State, TileBuilder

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
        """The `fast` form is one multiply-add. It would overflow on a fill, so only scores without one get it."""
        scores, factor = split_factor(function)
        parts = [x for x in walk(scores, into_loads=False) if x.kind.is_float]
        if fast and not any(
            abs(x.data) > 1e6 if x.is_const else x.op == "load" and x.uses(key) for x in parts
        ):
            return Exponent(scores, factor * LOG2_E, 1)
        return Exponent(scores, 1, factor * LOG2_E) if factor <= 1 else Exponent(function, 1, LOG2_E)

    def natural(self, state: State) -> State:
        """The state with its peak as a true score."""
        return state | {"peak": state["peak"] * (self.after / LOG2_E)}


def with_fast_tanh(function: Expr, score: Expr) -> Expr:
    """The hardware's tanh is good to 11 bits, which is as much as 16-bit scores have."""
    return rewrite(
        function, lambda x, args: apply("fast_tanh", *args) if x.op == "tanh" and x.uses(score) else None
    )


def empty_state(b: TileBuilder, rows: Axis, channels: Axis) -> State:
    zero = _number(0)
    return {
        "peak": b.fill(LOWEST, (rows,)),
        "total": b.fill(zero, (rows,)),
        "acc": b.fill(zero, (rows, channels)),
    }


def softmax_step(
    b: TileBuilder, state: State, scores: Expr, keys: Axis, exponent: Exponent
) -> tuple[Expr, State]:
    """The weights of one tile of scores, and the state to which their product with V is to be added."""
    peak = b.let("new_peak", apply("maxnum", state["peak"], b.reduce("max", scores, keys) * exponent.before))
    weights = b.let("weights", apply("exp2", (scores * exponent.before - peak) * exponent.after))
    fade = b.let("fade", apply("exp2", (state["peak"] - peak) * exponent.after))
    total = state["total"] * fade + b.reduce("sum", weights, keys)
    return weights, {"peak": peak, "total": total, "acc": state["acc"] * fade}


def merge(b: TileBuilder, parts: State, along: Axis) -> State:
    """One state from several over disjoint keys."""
    peak = b.let("merged_peak", b.reduce("max", parts["peak"], along))
    share = b.let("share", apply("exp", parts["peak"] - peak))
    sums = {
        name: b.let(f"merged_{name}", b.reduce("sum", parts[name] * share, along))
        for name in ("total", "acc")
    }
    return {"peak": peak, **sums}


def normalize(b: TileBuilder, state: State, sink: Expr | None) -> tuple[Expr, Expr]:
    """The output and the LSE. A row with no weight gives 0 and -inf."""
    peak, total, fade = state["peak"], state["total"], _number(1)
    if sink is not None:
        sink = b.let("sink", sink)
        peak = b.let("sink_peak", apply("maxnum", peak, sink))
        fade = b.let("fade", apply("exp", state["peak"] - peak))
        total = b.let("sink_total", total * fade + apply("exp", sink - peak))
    norm = b.let("norm", select(equal(total, 0), 0, fade / total))
    return state["acc"] * norm, peak + apply("log", total)
