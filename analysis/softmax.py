"""Recognises a softmax over the keys in the weights of a matmul, by what it computes."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from xdsl.ir import Operation

from ..reference.properties import axis_of
from .algebra import apply, conjuncts
from .expr import ONE, ZERO, Expr, Index, const, loads_in
from .layout import replace_axis
from .scores import split_factor, unrounded
from .tracer import Tracer, access_of, producer_of


class NotFusable(Exception):
    """`op` keeps a pair of matmuls from being fused. The text says why."""

    def __init__(self, op: Operation, reason: str):
        super().__init__(reason)
        self.op = op
        self.softmax: Operation | None = None
        """The `reduce_sum` of the softmax, where that is not `op` itself."""


class DynamicHeadSize(NotFusable):
    """A caller that knows what these extents will be may write them as numbers, and try again."""

    def __init__(self, op: Operation, reason: str, extents: Index):
        super().__init__(op, reason)
        self.extents = extents


@dataclass(frozen=True)
class Softmax:
    """Weights of `exp(logits - shifts) / (sum over the keys + exp(sink - shifts))`, or 0 unless `guard`."""

    logits: Expr
    shifts: Counter[Expr]
    denominator: Expr
    total: Expr
    """The load of the sum, within the denominator."""
    sink: Expr | None
    guard: list[Expr]


def reduced_element(statistic: Expr, position: Expr, tracer: Tracer) -> Expr:
    """For the load of a reduction, the element at `position` among those that it reduces."""
    op = producer_of(statistic)
    assert op is not None
    return tracer.element(op.operands[0], replace_axis(access_of(statistic).index, axis_of(op), position))


def _reduces(x: Expr, name: str) -> bool:
    return (op := producer_of(x)) is not None and op.name == f"tosa.reduce_{name}"


def _reduced_extent(statistic: Expr, tracer: Tracer) -> Expr:
    op = producer_of(statistic)
    assert op is not None
    return tracer.shapes.of(op.operands[0])[axis_of(op)]


def addends(x: Expr) -> list[Expr]:
    x = unrounded(x)
    return [term for arg in x.args for term in addends(arg)] if x.op == "add" else [x]


def _exponent(x: Expr, key: Expr) -> tuple[Expr, Counter[Expr]] | None:
    """exp(logits - shifts), where a shift is any statistic of the row. Softmax does not depend on those."""
    if (x := unrounded(x)).op != "exp":
        return None
    inner, factor = split_factor(unrounded(x.args[0]))
    # exp((x - max) * scale). A factor above 1 could turn a finite fill into -inf.
    if factor < 1 and (parts := _without_shifts(inner, key))[1]:
        return parts[0] * factor, Counter(shift * factor for shift in parts[1].elements())
    logits, shifts = _without_shifts(x.args[0], key)
    inner, factor = split_factor(logits)
    return unrounded(inner) * factor, shifts


def _without_shifts(x: Expr, key: Expr) -> tuple[Expr, Counter[Expr]]:
    logits, shifts = unrounded(x), Counter[Expr]()
    while logits.op in ("sub", "add", "neg"):
        if logits.op == "neg":
            rest, shift = const(0, logits.kind), logits.args[0]
        elif logits.op == "sub":
            rest, shift = logits.args
        elif (negated := unrounded(logits.args[1])).op == "neg":
            rest, shift = logits.args[0], negated.args[0]
        elif (negated := unrounded(logits.args[0])).op == "neg":
            rest, shift = logits.args[1], negated.args[0]
        else:
            break
        if shift.uses(key) or not any(_reduces(y, "max") or _reduces(y, "sum") for y in loads_in(shift)):
            break
        logits = unrounded(rest)
        shifts.update(addends(shift))
    return logits, shifts


def is_unnormalised(weights: Expr, key: Expr) -> bool:
    """Whether the weights are exponentials that no sum has divided yet."""
    exponent = _exponent(weights, key)
    return exponent is not None and not any(shift.op == "log" for shift in exponent[1])


def quotient(x: Expr) -> tuple[Expr, Expr] | None:
    x = unrounded(x)
    if x.op == "div":
        return x.args[0], x.args[1]
    if x.op == "mul":
        for numerator, factor in (x.args, x.args[::-1]):
            if (factor := unrounded(factor)).op == "div" and factor.args[0] is const(1, factor.kind):
                return numerator, factor.args[1]
    return None


def match_softmax(weights: Expr, key: Expr, length: Expr, tracer: Tracer) -> Softmax | None:
    """None if the weights hold no sum at all. NotFusable if they hold one, but are no softmax."""
    sums = [x for x in loads_in(weights) if _reduces(x, "sum")]
    if not sums:
        return None

    def refuse(reason: str, total: Expr = sums[-1]) -> NotFusable:
        op = producer_of(total)
        assert op is not None
        return NotFusable(op, reason)

    guard: list[Expr] = []
    while (weights := unrounded(weights)).op in ("select", "mul"):
        zero = const(0, weights.kind)
        if weights.op == "select" and zero in weights.args[1:]:
            condition, kept, other = weights.args
            condition, weights = (condition, kept) if other is zero else (~condition, other)
        elif weights.op == "mul" and weights.args[1].args[1:] == (const(1, weights.kind), zero):
            condition, weights = weights.args[1].args[0], weights.args[0]
        else:
            break
        guard += conjuncts(condition)

    numerator, denominator = quotient(weights) or (weights, None)
    exponent = _exponent(numerator, key)
    if exponent is None:
        raise refuse("the probabilities are changed between the softmax and the matmul")
    logits, shifts = exponent
    if denominator is None:  # exp(x - max - log(sum))
        logarithm = next((shift for shift in shifts if shift.op == "log"), None)
        if logarithm is None:
            raise refuse("the exponentials are not divided by their sum")
        denominator, shifts = logarithm.args[0], shifts - Counter([logarithm])

    total, *extras = sorted(addends(denominator), key=lambda term: not _reduces(term, "sum"))
    if not _reduces(total, "sum"):
        raise refuse("the exponentials are divided by something other than their sum")
    surplus = _reduced_extent(total, tracer) - length
    if total.uses(key) or surplus not in (ZERO, ONE):
        raise refuse("the softmax is not over the keys, the axis that the second matmul contracts", total)
    for first in dict.fromkeys((ZERO, surplus)):
        if _exponent(reduced_element(total, key + first, tracer), key) == (logits, shifts):
            if surplus is ONE:
                extras.append(reduced_element(total, length if first is ZERO else ZERO, tracer))
            break
    else:
        raise refuse("the sum is not over the exponentials that it divides", total)

    sink = _exponent(extras[0], key) if len(extras) == 1 else None
    if len(extras) == 1 and extras[0].is_const and extras[0].data > 0:  # the 1 in `1 + sum(exp(x))`
        sink = apply("log", extras[0]), Counter[Expr]()
    if extras and (sink is None or sink[1] != shifts or sink[0].uses(key)):
        raise refuse("something other than one sink is added to the sum", total)
    return Softmax(logits, shifts, unrounded(denominator), total, None if sink is None else sink[0], guard)


def guard_is_idle(
    condition: Expr, logits: Expr, visible: Expr, key: Expr, length: Expr, tracer: Tracer
) -> bool:
    """Whether zeroing the weights unless `condition` holds zeroes only hidden keys, or rows of them."""

    def unscaled(x: Expr) -> Expr:
        return unrounded(split_factor(unrounded(x))[0])

    def is_logits(x: Expr) -> bool:
        return unscaled(x) is unscaled(logits)

    def holds_when_visible(x: Expr) -> bool:
        if x.op == "not" and x.args[0].op == "eq" and x.args[0].args[1].data == float("-inf"):
            return is_logits(x.args[0].args[0])
        return set(conjuncts(x)) <= set(conjuncts(visible))

    def over_keys(x: Expr, name: str) -> bool:
        return _reduces(x, name) and not x.uses(key) and _reduced_extent(x, tracer) is length

    if holds_when_visible(condition):
        return True
    if over_keys(condition, "any"):
        return holds_when_visible(reduced_element(condition, key, tracer))
    if over_keys(opposite := ~condition, "all"):
        return holds_when_visible(~reduced_element(opposite, key, tracer))
    if opposite.op == "eq" and opposite.args[1].data == float("-inf"):
        peak = unrounded(opposite.args[0])
        return over_keys(peak, "max") and is_logits(reduced_element(peak, key, tracer))
    return False
