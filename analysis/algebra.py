"""Builds, rewrites and evaluates expressions, whatever their kind."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from . import floats, integers, logic
from .expr import FALSE, ONE, TRUE, Expr, Kind, Operand, const, load, node, range_of, walk

BITWISE = {"bitand": operator.and_, "bitor": operator.or_, "bitxor": operator.xor}

_INTEGER_OPS: dict[str, Callable[..., Expr]] = {
    "add": integers.add,
    "sub": integers.subtract,
    "mul": integers.multiply,
    "neg": lambda x: integers.scale(x, -1),
    "abs": lambda x: integers.extremum("max", x, integers.scale(x, -1)),
    "floordiv": integers.floordiv,
    "mod": integers.mod,
    "min": functools.partial(integers.extremum, "min"),
    "max": functools.partial(integers.extremum, "max"),
}


def apply(op: str, *operands: Operand) -> Expr:
    """`op` on operands of one kind, which plain numbers take too."""
    kind = next((x.kind for x in operands if isinstance(x, Expr)), Kind.INT)
    args = [x if isinstance(x, Expr) else const(x, kind) for x in operands]
    if op in ("and", "or"):
        return logic.connect(op, *args)
    if op == "not":
        return logic.negate(*args)
    if (lifted := _over_choices(functools.partial(apply, op), args)) is not None:
        return lifted
    if op in logic.COMPARISONS:
        return logic.compare(op, *args)
    if op in BITWISE:
        return _bitwise(op, *args)
    return _INTEGER_OPS[op](*args) if kind is Kind.INT else floats.arithmetic(op, *args)


def _choices(x: Expr) -> int:
    """How many constants x chooses between; 0 if it is anything else."""
    if x.op == "select" and (first := _choices(x.args[1])) and (second := _choices(x.args[2])):
        return first + second
    return int(x.is_const)


def _over_choices(function: Callable[..., Expr], args: Sequence[Expr]) -> Expr | None:
    """Arithmetic on choices between constants is a choice again. This turns 0/1 masks back into logic."""
    if not 1 < functools.reduce(operator.mul, map(_choices, args)) <= 8:
        return None
    position = next(position for position, arg in enumerate(args) if not arg.is_const)
    condition, *branches = args[position].args
    return logic.select(condition, *(function(*args[:position], b, *args[position + 1 :]) for b in branches))


def _bitwise(op: str, a: Expr, b: Expr) -> Expr:
    if a.kind is Kind.BOOL:
        return {"bitand": a & b, "bitor": a | b, "bitxor": ~equal(a, b)}[op]
    if a.is_const and b.is_const:
        return const(BITWISE[op](a.data, b.data))
    size = 2 ** max(end.bit_length() for end in (a.hi, b.hi, ~min(a.lo, -1), ~min(b.lo, -1)))
    return node(op, Kind.INT, (a, b), None, 0 if min(a.lo, b.lo) >= 0 else -size, size - 1)


def select(condition: Expr, a: Operand, b: Operand) -> Expr:
    kind = next((x.kind for x in (a, b) if isinstance(x, Expr)), Kind.INT)
    return logic.select(condition, *(x if isinstance(x, Expr) else const(x, kind) for x in (a, b)))


def equal(a: Operand, b: Operand) -> Expr:
    return apply("eq", a, b)


def minimum(a: Operand, b: Operand) -> Expr:
    return apply("min", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply("max", a, b)


def ceildiv(a: Expr, b: Expr | int) -> Expr:
    return (a + b - 1) // b


def product(factors: Sequence[Expr]) -> Expr:
    return functools.reduce(operator.mul, factors, ONE)


def all_of(*conditions: Expr) -> Expr:
    return logic.connect("and", *conditions)


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    return logic.operands_of("and", condition)


def convert(x: Expr, type: Attribute) -> Expr | None:
    """x as a value of `type`. None for a float that becomes an integer, unless it is known to be whole."""
    kind = Kind.of(type)
    if kind is Kind.BOOL:
        return x if x.kind is Kind.BOOL else ~equal(x, 0)
    if x.kind is Kind.BOOL:
        return select(x, const(1, kind), const(0, kind))
    if x.op == "select":
        condition, a, b = x.args
        if _choices(x) or (kind is Kind.F32 and (a.is_const or b.is_const)):
            a, b = (convert(branch, type) for branch in (a, b))
            return None if a is None or b is None else select(condition, a, b)
    if kind.is_float:
        return floats.round_to(x, type)
    if x.kind is Kind.INT:
        return integers.wrap(x, type)
    whole = floats.as_integer(x)
    return whole if whole is not None and whole.within(*range_of(type)) else None


def narrow(x: Expr, type: Attribute) -> Expr:
    """`convert`, where it cannot fail."""
    result = convert(x, type)
    assert result is not None
    return result


def rebuild(expr: Expr, args: Sequence[Expr]) -> Expr:
    """The same op on other operands."""
    if tuple(args) == expr.args:
        return expr
    match expr.op:
        case "sum":
            return integers.add(*map(integers.scale, args, expr.data))
        case "product":
            return product(args)
        case "select":
            return select(*args)
        case "load":
            return load(args[0], args[1:], expr.data)
        case "wrap" | "round":
            return narrow(args[0], expr.data)
        case "float":
            return floats.to_float(args[0], expr.kind)
        case _:
            return apply(expr.op, *args)


def rewrite(root: Expr, rule: Callable[[Expr, list[Expr]], Expr | None]) -> Expr:
    """Bottom up: `rule(node, new operands)` gives a node's replacement, or None to keep its op."""
    done: dict[Expr, Expr] = {}
    for expr in walk(root):
        args = [done[arg] for arg in expr.args]
        replacement = rule(expr, args)
        done[expr] = rebuild(expr, args) if replacement is None else replacement
    return done[root]


def substitute(root: Expr, values: Mapping[Expr, Expr]) -> Expr:
    # An index along an axis of one element is the constant 0, and must not capture other zeros.
    return rewrite(root, lambda expr, _: None if expr.is_const else values.get(expr))


def assume(root: Expr, condition: Expr) -> Expr:
    """`root` simplified for where `condition` holds."""
    facts = {condition: TRUE, ~condition: FALSE}
    for conjunct in conjuncts(condition):
        facts |= {conjunct: TRUE, ~conjunct: FALSE}
    return substitute(root, facts)


def evaluate(root: Expr, values: Mapping[Expr, Any]) -> Any:
    """An integer or boolean expression on NumPy arrays; None if it needs something not in `values`."""
    functions: dict[str, Callable[..., Any]] = {
        **logic.COMPARISONS,
        **BITWISE,
        "floordiv": np.floor_divide,
        "mod": np.mod,
        "min": np.minimum,
        "max": np.maximum,
        "product": np.multiply,
        "and": np.logical_and,
        "or": np.logical_or,
    }
    done: dict[Expr, Any] = {}
    for expr in walk(root):
        args = [done[arg] for arg in expr.args]
        if expr.is_const:
            done[expr] = expr.data
        elif expr in values:
            done[expr] = values[expr]
        elif any(arg is None for arg in args):
            done[expr] = None
        elif expr.op == "sum":
            done[expr] = sum(map(operator.mul, args, expr.data))
        elif expr.op in ("select", "not"):
            done[expr] = np.where(*args) if expr.op == "select" else np.logical_not(*args)
        else:
            done[expr] = functools.reduce(functions[expr.op], args) if expr.op in functions else None
    return done[root]
