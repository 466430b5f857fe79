"""What each elementwise op means, as a scalar expression: TOSA on tensors, arith and math on scalars."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import IndexType, i32, i64
from xdsl.ir import Attribute, Operation

from ..dialects.constants import attribute_array
from ..dialects.types import element_of
from .algebra import apply, convert, equal, minimum, select
from .expr import FALSE, TRUE, Expr, Kind, const

SCALAR_OPS: dict[tuple[str, bool], type[Operation]] = {
    ("add", False): arith.AddiOp,
    ("sub", False): arith.SubiOp,
    ("mul", False): arith.MuliOp,
    ("floordiv", False): arith.FloorDivSIOp,
    ("min", False): arith.MinSIOp,
    ("max", False): arith.MaxSIOp,
    ("bitand", False): arith.AndIOp,
    ("bitor", False): arith.OrIOp,
    ("bitxor", False): arith.XOrIOp,
    ("truncdiv", False): arith.DivSIOp,
    ("rem", False): arith.RemSIOp,
    ("abs", False): math.AbsIOp,
    ("add", True): arith.AddfOp,
    ("sub", True): arith.SubfOp,
    ("mul", True): arith.MulfOp,
    ("div", True): arith.DivfOp,
    ("neg", True): arith.NegfOp,
    ("min", True): arith.MinimumfOp,
    ("max", True): arith.MaximumfOp,
    ("maxnum", True): arith.MaxnumfOp,
    ("abs", True): math.AbsFOp,
    ("floor", True): math.FloorOp,
    ("ceil", True): math.CeilOp,
    ("exp", True): math.ExpOp,
    ("exp2", True): math.Exp2Op,
    ("log", True): math.LogOp,
    ("log2", True): math.Log2Op,
    ("sqrt", True): math.SqrtOp,
    ("rsqrt", True): math.RsqrtOp,
    ("sin", True): math.SinOp,
    ("cos", True): math.CosOp,
    ("tanh", True): math.TanhOp,
    ("erf", True): math.ErfOp,
    ("pow", True): math.PowFOp,
}
"""(expression op, on floats) -> arith or math op. It serves to read regions and to write them."""


def _truncating_division(a: Expr, b: Expr) -> Expr | None:
    if b.lo <= 0:
        return None
    return a // b if a.lo >= 0 else select(a >= 0, a // b, -(-a // b))


def _remainder(a: Expr, b: Expr) -> Expr | None:
    quotient = _truncating_division(a, b)
    return None if quotient is None else a % b if a.lo >= 0 else a - quotient * b


def power(base: Expr, exponent: Expr) -> Expr | None:
    if base.is_const and exponent.is_const:
        return apply("pow", base, exponent)
    if base.is_const and base.data > 0 and base.data != 1:
        return apply("exp2", exponent * apply("log2", base))
    if exponent.is_const and exponent.data in (0.5, -0.5):
        return apply("sqrt" if exponent.data > 0 else "rsqrt", base)
    if exponent.is_const and exponent.data in (1, 2, 3, 4, -1, -2):
        product = functools.reduce(Expr.__mul__, [base] * abs(int(exponent.data)))
        return product if exponent.data > 0 else 1 / product
    return None


_MEANINGS: dict[str, Callable[..., Expr | None]] = {
    "truncdiv": _truncating_division,
    "rem": _remainder,
    "floordiv": lambda a, b: a // b if b.lo > 0 else None,
    "pow": power,
    "same": lambda x: x,
    "select": select,
    "reciprocal": lambda x: 1 / x,
    "sigmoid": lambda x: 1 / (apply("exp", -x) + 1),
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "ne": lambda a, b: ~equal(a, b),
    "invert": lambda x: ~x if x.kind is Kind.BOOL else -1 - x,
    "shift_left": lambda x, n: x * 2**n.data if n.is_const and 0 <= n.data < 64 else None,
    "shift_right": lambda x, n: x // 2**n.data if n.is_const and 0 <= n.data < 63 and x.lo >= 0 else None,
}

_SAME_NAME = "add sub mul abs floor ceil exp log rsqrt sin cos tanh erf pow select reciprocal sigmoid"
_CASTS = "extf truncf sitofp extsi trunci fptosi index_cast"
_NAMES: dict[str, str] = {
    **{kind.name: name for (name, _), kind in SCALAR_OPS.items()},
    **{f"tosa.{name}": name for name in _SAME_NAME.split()},
    **{f"arith.{name}": "same" for name in _CASTS.split()},
    "arith.select": "select",
    "rock.convert": "same",
    "tosa.cast": "same",
    "tosa.clamp": "max",
    "tosa.negate": "neg",
    "tosa.intdiv": "truncdiv",
    "tosa.minimum": "min",
    "tosa.maximum": "max",
    "tosa.equal": "eq",
    "tosa.greater": "gt",
    "tosa.greater_equal": "ge",
    "tosa.logical_and": "and",
    "tosa.logical_or": "or",
    "tosa.logical_not": "not",
    "tosa.logical_xor": "ne",
    "tosa.bitwise_and": "bitand",
    "tosa.bitwise_or": "bitor",
    "tosa.bitwise_xor": "bitxor",
    "tosa.bitwise_not": "invert",
    "tosa.logical_left_shift": "shift_left",
    "tosa.logical_right_shift": "shift_right",
}
_PREDICATES = {"arith.cmpi": arith.CMPI_COMPARISON_OPERATIONS, "arith.cmpf": arith.CMPF_COMPARISON_OPERATIONS}
_DATA_OPERANDS = {"tosa.mul": 2, "tosa.negate": 1}
"""These have further operands (a shift, zero points), which must be 0."""


def is_elementwise(op: Operation) -> bool:
    return op.name in _NAMES or op.name in _PREDICATES


def is_discontinuous(op: Operation) -> bool:
    """Whether the last bit of a float operand can change the op's result by much."""
    to_integer = op.name == "tosa.cast" and not Kind.of(element_of(op.results[0])).is_float
    return to_integer or _NAMES.get(op.name) in ("eq", "gt", "ge", "floor", "ceil")


def meaning(op: Operation, args: Sequence[Expr]) -> Expr | None:
    """An element of the op's result from those of its operands; None where we have no expression for it."""
    count = _DATA_OPERANDS.get(op.name, len(args))
    args, extras, type = args[:count], args[count:], element_of(op.results[0])
    if not is_elementwise(op) or not all(extra.is_const and extra.data == 0 for extra in extras):
        return None
    if any(arg.hi >= 2**63 for arg in args if arg.op == "load"):
        return None  # kernels compute in signed 64-bit integers
    ignores_nan = "IGNORE" in str(op.properties.get("nan_mode", "")) and args[0].kind.is_float
    name = _NAMES.get(op.name, "")
    if op.name in _PREDICATES:
        result = _comparison(_PREDICATES[op.name][int(attribute_array(op.properties["predicate"]))], *args)
    elif op.name == "tosa.clamp":
        lo, hi = (_bound(op.properties[side], type) for side in ("min_val", "max_val"))
        result = minimum(apply("maxnum" if ignores_nan else "max", args[0], lo), hi)
    elif ignores_nan:
        result = apply("maxnum", *args) if name == "max" else -apply("maxnum", -args[0], -args[1])
    elif args[0].kind is Kind.BOOL and name in ("add", "sub", "mul", "min", "max", "abs", "neg"):
        return None
    elif args[0].kind is Kind.BOOL and op.name in ("arith.extsi", "arith.sitofp", "arith.index_cast"):
        result = select(args[0], -1, 0)
    else:
        result = _MEANINGS.get(name, functools.partial(apply, name))(*args)
    if result is None or (result in args and name != "same"):
        return result
    if isinstance(type, IndexType) and result.kind is Kind.INT:
        return result
    # TOSA leaves signed overflow in these undefined, and a bound such as P - 3 must not wrap around.
    if name in ("add", "sub", "neg", "abs", "min", "max", "select") and type in (i32, i64):
        return result
    return convert(result, type)


def _bound(attribute: Attribute, type: Attribute) -> Expr:
    value: Any = attribute_array(attribute).item()
    bound = convert(const(value, Kind.of(type)), type)
    assert bound is not None
    return bound


def _comparison(predicate: str, a: Expr, b: Expr) -> Expr | None:
    relation = predicate[-2:]
    if a.kind.is_float:
        ordered = equal(a, a) & equal(b, b)
        if predicate in ("true", "false", "ord", "uno"):
            return {"true": TRUE, "false": FALSE, "ord": ordered, "uno": ~ordered}[predicate]
        if predicate == "one":
            return (a < b) | (b < a)
        if predicate[0] == "u" and relation != "ne":
            return _relation(relation, a, b) | ~ordered
    elif relation not in ("eq", "ne") and (
        a.kind is Kind.BOOL or (predicate[0] == "u" and min(a.lo, b.lo) < 0)
    ):
        return None
    return _relation(relation, a, b)


def _relation(name: str, a: Expr, b: Expr) -> Expr:
    return _MEANINGS.get(name, functools.partial(apply, name))(a, b)  # pyright: ignore[reportReturnType]
