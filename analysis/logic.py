"""Comparisons, boolean algebra and selection. Negation sinks to the comparisons."""

from __future__ import annotations

import math
import operator

from xdsl.dialects.builtin import f32

from . import floats, integers
from .expr import FALSE, ONE, TRUE, Expr, Kind, const, node

COMPARISONS = {"le": operator.le, "lt": operator.lt, "eq": operator.eq}


def compare(op: str, a: Expr, b: Expr) -> Expr:
    if a.is_const and b.is_const:
        return const(COMPARISONS[op](a.data, b.data), Kind.BOOL)
    if a.kind is Kind.BOOL:
        return select(a, b if op != "lt" else FALSE, {"eq": negate(b), "le": TRUE, "lt": b}[op])
    if a.kind is Kind.INT:
        # The two sides stay apart, because their difference might not fit in 64 bits.
        gap = integers.subtract(b, a)
        least, greatest = integers.least(gap).lo, integers.greatest(gap).hi
        always = {"le": least >= 0, "lt": least > 0, "eq": least == greatest == 0}[op]
        never = {"le": greatest < 0, "lt": greatest <= 0, "eq": least > 0 or greatest < 0}[op]
        if always or never:
            return const(always, Kind.BOOL)
        # Equal to an end of its range is a bound. Equal extents stay so, for the shapes to learn from.
        if op == "eq" and 0 in (least, greatest) and any(leaf.op != "symbol" for leaf in gap.leaves):
            return compare("le", *((b, a) if least == 0 else (a, b)))
        if op != "eq" and (unclipped := _without_idle_clip(op, a, b)) is not None:
            return unclipped
    elif (sides := _as_integers(op, a, b)) is not None:
        return compare(*sides)
    elif a.kind is Kind.F64 and (narrow := _as_f32(a, b)) is not None:
        return compare(op, *narrow)
    if op == "eq":
        a, b = sorted((a, b), key=lambda x: (x.is_const, x.serial))
    return node(op, Kind.BOOL, (a, b))


def _without_idle_clip(op: str, a: Expr, b: Expr) -> Expr | None:
    """`max(x, 0) <= 0` is `x <= 0`: against a constant, a clip decides the result or does not matter."""
    if a.op in ("min", "max") and a.args[1].is_const and b.is_const:
        parts = (compare(op, arg, b) for arg in a.args)
        return connect("and" if a.op == "max" else "or", *parts)
    if b.op in ("min", "max") and b.args[1].is_const and a.is_const:
        parts = (compare(op, a, arg) for arg in b.args)
        return connect("and" if b.op == "min" else "or", *parts)
    return None


def _as_integers(op: str, a: Expr, b: Expr) -> tuple[str, Expr, Expr] | None:
    """Rounding keeps an integer on its side of any integer that the type holds exactly."""
    sides: list[Expr] = []
    for x in (a, b):
        if x.op == "float" and x.args[0].kind is Kind.INT:
            sides.append(x.args[0])
        elif x.is_const and math.isfinite(x.data) and (op != "eq" or x.data.is_integer()):
            sides.append(const(math.ceil(x.data) if (x is a) == (op == "le") else math.floor(x.data)))
        else:
            return None
    return (op, sides[0], sides[1]) if any(floats.is_exact(side, f32) for side in sides) else None


def _as_f32(*sides: Expr) -> list[Expr] | None:
    narrow = [floats.to_float(x, Kind.F32) for x in sides]
    lossless = (floats.to_float(n, Kind.F64) is x for n, x in zip(narrow, sides, strict=True))
    return narrow if all(lossless) else None


def negate(x: Expr) -> Expr:
    if x.is_const:
        return const(not x.data, Kind.BOOL)
    if x.op == "not":
        return x.args[0]
    if "negated" not in x.derived:
        x.derived["negated"] = _opposite(x)
    return x.derived["negated"]


def _opposite(x: Expr) -> Expr:
    if x.op in ("and", "or"):
        return connect("or" if x.op == "and" else "and", *map(negate, x.args))
    if x.op in ("le", "lt") and x.args[0].kind is Kind.INT:
        return compare("lt" if x.op == "le" else "le", x.args[1], x.args[0])
    return node("not", Kind.BOOL, (x,))


def operands_of(op: str, x: Expr) -> tuple[Expr, ...]:
    """The conjuncts (`and`) or disjuncts (`or`) of x."""
    return x.args if x.op == op else () if x is const(op == "and", Kind.BOOL) else (x,)


def connect(op: str, *operands: Expr) -> Expr:
    """`and` or `or`."""
    decisive = const(op == "or", Kind.BOOL)
    parts = sorted({part for x in operands for part in operands_of(op, x)}, key=lambda part: part.serial)
    if decisive in parts:
        return decisive
    if len(parts) > 1 and (parts := _without_redundant(op, parts)) is None:
        return decisive
    if len(parts) <= 1:
        return parts[0] if parts else negate(decisive)
    if op == "or":
        # (a & b) | (a & c) is a & (b | c): a shared bound must surface as a conjunct to be named.
        groups = [set(operands_of("and", part)) for part in parts]
        if shared := set.intersection(*groups):
            return connect("and", *shared, connect("or", *(connect("and", *(g - shared)) for g in groups)))
    return node(op, Kind.BOOL, parts)


def _without_redundant(op: str, parts: list[Expr]) -> list[Expr] | None:
    """Of inequalities that differ by a constant, one is enough. None if two parts decide the result.

    This reduces `tril(0) xor tril(-w)` to a band. An `or` is treated as the `and` of its parts' opposites.
    """
    if any(part.op == "not" and part.args[0] in parts for part in parts):
        return None
    tightest: dict[frozenset[tuple[Expr, int]], tuple[int, Expr]] = {}
    inequalities = {part: gap for part in parts if (gap := slack(part)) is not None}
    for part, gap in inequalities.items():
        terms = dict(integers.terms_of(gap if op == "and" else -1 - gap))
        margin = terms.pop(ONE, 0)
        opposite = tightest.get(frozenset((term, -count) for term, count in terms.items()))
        if opposite is not None and margin + opposite[0] < 0:
            return None
        direction = frozenset(terms.items())
        if direction not in tightest or margin < tightest[direction][0]:
            tightest[direction] = margin, part
    kept = {part for _, part in tightest.values()}
    return [part for part in parts if part in kept or part not in inequalities]


def select(condition: Expr, a: Expr, b: Expr) -> Expr:
    if condition.is_const or a is b:
        return b if condition is FALSE else a
    if a.kind is Kind.BOOL:
        if a is TRUE or b is TRUE:
            return connect("or", *((condition, b) if a is TRUE else (negate(condition), a)))
        return connect("or", connect("and", condition, a), connect("and", negate(condition), b))
    if condition.op == "not":
        return select(condition.args[0], b, a)
    for inner, other, reached in ((a, b, condition), (b, a, None)):
        if inner.op == "select" and other in inner.args[1:]:
            test, first, second = inner.args
            test, value = (test, first) if second is other else (negate(test), second)
            return select(
                connect("and", negate(condition) if reached is None else reached, test), value, other
            )
    if a.kind is Kind.INT and condition.op in ("le", "lt") and {a, b} == set(condition.args):
        return integers.extremum("min" if a is condition.args[0] else "max", a, b)
    return node("select", a.kind, (condition, a, b), None, min(a.lo, b.lo), max(a.hi, b.hi))


def slack(x: Expr) -> Expr | None:
    """For an integer inequality, the integer that is at least 0 exactly when it holds."""
    if x.op not in ("le", "lt") or x.args[0].kind is not Kind.INT:
        return None
    if "slack" not in x.derived:
        gap = integers.subtract(x.args[1], x.args[0])
        x.derived["slack"] = gap if x.op == "le" else integers.subtract(gap, ONE)
    return x.derived["slack"]
