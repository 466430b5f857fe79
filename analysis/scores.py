"""Takes a score expression apart: into what hides keys, and what is computed for the visible ones."""

from __future__ import annotations

import math
from collections.abc import Callable

from .algebra import apply, assume, rebuild, rewrite, select
from .expr import FALSE, TRUE, Expr, Kind, const, walk

SWALLOWING_FILL = -1e30
"""Added to any sane score, a fill below this leaves a number below `_SWALLOWED`."""
_SWALLOWED = -1e20


def unrounded(x: Expr) -> Expr:
    """x before any changes of float type."""
    while x.op == "round" or (x.op == "float" and x.args[0].kind.is_float):
        x = x.args[0]
    return x


def widen(x: Expr, score: Expr) -> Expr:
    """Keeps whatever depends on the raw score in f32, and gathers its constant factors.

    The rest keeps its rounding: a mask that compares positions in f16 must hide what the source hides.
    """

    def rule(expr: Expr, args: list[Expr]) -> Expr | None:
        if not expr.uses(score):
            return None
        if expr.op == "round":
            return args[0]
        if expr.op == "mul" and args[1].is_const and args[0].op == "mul" and args[0].args[1].is_const:
            factor = args[0].args[1] * args[1]
            if 1e-30 < abs(factor.data) < 1e30:
                return args[0].args[0] * factor
        return None

    return rewrite(x, rule)


def split_mask(
    x: Expr, score: Expr, threshold: float = -math.inf, is_mask: Callable[[Expr], bool] = lambda _: False
) -> tuple[Expr, Expr]:
    """(visible, y): x is y where `visible` holds, and -inf elsewhere.

    A fill at or below `threshold` counts as -inf, also in the loaded tensors that `is_mask` picks.
    """
    done: dict[Expr, tuple[Expr, Expr]] = {}

    def split(x: Expr) -> tuple[Expr, Expr]:
        if x not in done:
            done[x] = split_op(x)
        return done[x]

    def split_op(x: Expr) -> tuple[Expr, Expr]:
        if x.is_const:
            return const(not x.data <= threshold, Kind.BOOL), x
        if x.op == "load" and is_mask(x):
            return ~(x <= threshold), x
        if x.op == "select" and not x.args[0].uses(score):
            condition, (first_visible, first), (second_visible, second) = x.args[0], *map(split, x.args[1:])
            value = second if first_visible is FALSE else first if second_visible is FALSE else None
            visible = select(condition, first_visible, second_visible)
            return visible, select(condition, first, second) if value is None else value
        if x.op == "sub" and not x.args[1].uses(score):
            (visible, value), (kept, _) = split(x.args[0]), split(negated := -x.args[1])
            return (visible, value - x.args[1]) if kept is TRUE else split(x.args[0] + negated)
        if x.op in ("add", "min"):
            (first_visible, first), (second_visible, second) = map(split, x.args)
            unlimited = x.op == "min" and second is const(math.inf, x.kind)
            return first_visible & second_visible, first if unlimited else apply(x.op, first, second)
        scaled = x.op in ("mul", "div") and x.args[1].is_const and 1e-6 < x.args[1].data < 1e6
        if (scaled or x.op in ("round", "float")) and x.args[0].kind.is_float:
            visible, value = split(x.args[0])
            return visible, rebuild(x, [value, *x.args[1:]])
        return TRUE, x

    for part in walk(x):  # operands first, which keeps the recursion shallow
        if part.kind.is_float:
            split(part)
    visible, value = split(x)
    return visible, value if visible.is_const else assume(value, visible)


def split_fills(
    x: Expr, score: Expr, ceiling: float, is_mask: Callable[[Expr], bool]
) -> tuple[Expr, Expr, float]:
    """(unfilled, y, bound): x is y where `unfilled` holds, and at most `bound` elsewhere.

    Only fills below `ceiling` are split off.
    """
    unfilled, bound = TRUE, _SWALLOWED
    x, factor = split_factor(x)
    while x.op == "select" and not x.args[0].uses(score):
        condition, kept, fill = x.args if x.args[2].is_const else (~x.args[0], x.args[2], x.args[1])
        if not (fill.is_const and fill.data * factor < ceiling):
            break
        unfilled, bound, x = unfilled & condition, max(bound, fill.data * factor), kept
    unswallowed, x = split_mask(x * factor, score, SWALLOWING_FILL, is_mask)
    return unfilled & unswallowed, widen(x, score), bound


def split_factor(x: Expr) -> tuple[Expr, float]:
    """x as a product with a positive constant."""
    if x.op == "mul" and x.args[1].is_const and 1e-20 < x.args[1].data < 1e20:
        return x.args[0], x.args[1].data
    return x, 1.0
