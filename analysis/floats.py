"""Float arithmetic. Every rule is exact, NaN and infinity included, but for the sign of a zero."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.dialects.builtin import AnyFloat, bf16, f16, f32, f64
from xdsl.ir import Attribute

from . import integers
from .expr import Expr, Kind, const, node

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "maxnum": np.fmax,
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "fast_tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "pow": np.power,
}
_CORRECTLY_ROUNDED = ("add", "sub", "mul", "neg", "min", "max", "maxnum", "abs", "floor", "ceil")
APPROXIMATED = frozenset(FUNCTIONS).difference(_CORRECTLY_ROUNDED)
"""A kernel may get the last bits of these wrong."""

_EXACT_INTEGERS: dict[Attribute, int] = {bf16: 2**8, f16: 2**11, f32: 2**24, f64: 2**53}
"""Up to this size a type holds every integer."""


def _type_of(kind: Kind) -> AnyFloat:
    return f64 if kind is Kind.F64 else f32


def is_exact(integer: Expr, type: Attribute) -> bool:
    return integer.within(1 - _EXACT_INTEGERS[type], _EXACT_INTEGERS[type] - 1)


def as_integer(x: Expr) -> Expr | None:
    """The integer that x is known to equal."""
    if x.is_const and x.data.is_integer() and abs(x.data) < _EXACT_INTEGERS[f32]:
        return const(x.data)
    if x.op == "float" and x.args[0].kind is Kind.INT and is_exact(x.args[0], _type_of(x.kind)):
        return x.args[0]
    return None


def to_float(x: Expr, kind: Kind) -> Expr:
    """An integer, or a float of the other width, as a float of this kind."""
    if x.kind is kind:
        return x
    if x.is_const:
        return const(x.data, kind)
    if x.op == "float" and x.args[0].kind is Kind.F32:
        return x.args[0]
    if x.kind.is_float and (integer := as_integer(x)) is not None:
        return to_float(integer, kind)
    return node("float", kind, (x,))


def round_to(x: Expr, type: Attribute) -> Expr:
    """The nearest value of a float type."""
    x = to_float(x, Kind.of(type))
    if type not in (f16, bf16) or (x.op in ("round", "load") and x.data == type):
        return x
    if x.is_const:
        with np.errstate(over="ignore"):
            return const(
                np.float16(x.data) if type == f16 else bf16.unpack(bf16.pack([x.data]), 1)[0], x.kind
            )
    if (integer := as_integer(x)) is not None and is_exact(integer, type):
        return x
    return node("round", Kind.F32, (x,), type)


def arithmetic(op: str, *args: Expr) -> Expr:
    kind = args[0].kind
    if all(arg.is_const for arg in args):
        with np.errstate(all="ignore"):
            return const(FUNCTIONS[op](*(np.float64(arg.data) for arg in args)), kind)
    if op in ("add", "mul", "min", "max") and args[0].is_const:
        args = args[::-1]
    if args[-1].is_const and args[-1].data == {"add": 0, "sub": 0, "mul": 1, "div": 1}.get(op):
        return args[0]
    if op == "mul" and args[0].op == "div" and args[0].args[0] is const(1, kind):
        args = args[::-1]  # a reciprocal comes last, as in `e * (1 / sum)`
    if (exact := _on_integers(op, args)) is not None and is_exact(exact, _type_of(kind)):
        return to_float(exact, kind)
    return node(op, kind, args)


def _on_integers(op: str, args: tuple[Expr, ...]) -> Expr | None:
    """Positions that were made as floats are still positions."""
    exact = [integer for arg in args if (integer := as_integer(arg)) is not None]
    if len(exact) < len(args):
        return None
    match op:
        case "add":
            return integers.add(*exact)
        case "sub":
            return integers.subtract(*exact)
        case "neg":
            return integers.scale(exact[0], -1)
        case "abs":
            return integers.extremum("max", exact[0], integers.scale(exact[0], -1))
        case "min" | "max":
            return integers.extremum(op, *exact)
        case _:
            return None
