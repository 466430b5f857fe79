"""Elementwise ops as C++ expressions for one element. They serve kernels and their launcher alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import IndexType, f32, f64, i1, i32, i64
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Operation

from ...dialects import blockwise, rock
from ...dialects.constants import constant_array
from ...dialects.types import element_of
from .hip_text import cpp_type, literal


class Binds(IntEnum):
    """C++'s precedence. All that is looser than a sum gets parentheses, for the reader."""

    LOOSE, SUM, PRODUCT, UNARY, ATOM = range(5)


@dataclass(frozen=True)
class Text:
    """`{0}` and `{1}` stand for the element's coordinates."""

    code: str
    binds: Binds = Binds.ATOM

    def within(self, binds: int) -> str:
        return self.code if self.binds >= binds else f"({self.code})"

    def at(self, *coordinates: str) -> Text:
        return Text(self.code.format(*coordinates), self.binds)


_OPERATORS = {
    **dict.fromkeys(("arith.addi", "arith.addf"), ("+", Binds.SUM)),
    **dict.fromkeys(("arith.subi", "arith.subf"), ("-", Binds.SUM)),
    **dict.fromkeys(("arith.muli", "arith.mulf"), ("*", Binds.PRODUCT)),
    **dict.fromkeys(("arith.divsi", "arith.divf"), ("/", Binds.PRODUCT)),
    "arith.remsi": ("%", Binds.PRODUCT),
    "arith.andi": ("&", Binds.LOOSE),
    "arith.ori": ("|", Binds.LOOSE),
    "arith.xori": ("^", Binds.LOOSE),
}
_COMPARISONS = {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_CALLS = {
    "arith.floordivsi": "floor_divide",
    "arith.ceildivsi": "ceil_divide",
    "arith.minsi": "least",
    "arith.maxsi": "greatest",
    "arith.maxnumf": "maxnum",
    "arith.minimumf": "minimum",
    "arith.maximumf": "maximum",
    "blockwise.fraction": "fraction",
    "math.absf": "abs",
    "math.absi": "magnitude",
    **{f"math.{name}": name for name in ("floor", "ceil", "sqrt", "rsqrt")},
}
_F32_CALLS = {f"math.{name}": name for name in ("exp", "exp2", "log", "log2", "sin", "cos", "tanh", "erf")}
_COMPUTED_IN = (i1, i32, i64, IndexType(), f32, f64)


def expression(op: Operation, args: Sequence[Text]) -> Text | None:
    """None for an op that has no rule."""
    type, listed = element_of(op.results[0]), ", ".join(arg.code for arg in args)
    type_name = cpp_type(type, op)
    if (constant := constant_array(op)) is not None:
        if any(constant.strides) and constant.size > 1:
            return None
        code = literal(constant.flat[0], type, op)
        return Text(code, Binds.UNARY if code.startswith("-") else Binds.ATOM)
    if isinstance(op, arith.IndexCastOp):
        return Text(f"{type_name}({listed})")
    if isinstance(op, rock.ConvertOp):
        return Text(f"convert<{type_name}>({listed})")
    if isinstance(op, arith.SelectOp | blockwise.SelectOp):
        return Text(f"where{'<bool>' * (type == i1)}({listed})")
    if not args or element_of(op.operands[0]) not in _COMPUTED_IN:
        return None
    if op.name == "arith.xori" and args[1].code == "true":
        return Text(f"!{args[0].within(Binds.UNARY)}", Binds.UNARY)
    if op.name == "arith.negf":
        return Text(f"-{args[0].within(Binds.ATOM)}", Binds.UNARY)
    if op.name in _OPERATORS:
        symbol, binds = _OPERATORS[op.name]
        left, right = (Binds.UNARY,) * 2 if binds is Binds.LOOSE else (binds, binds + 1)
        return Text(f"{args[0].within(left)} {symbol} {args[1].within(right)}", binds)
    if (symbol := _comparison(op)) is not None:
        return Text(f" {symbol} ".join(arg.within(Binds.SUM) for arg in args), Binds.LOOSE)
    name = _CALLS.get(op.name) or (_F32_CALLS.get(op.name) if type == f32 else None)
    if name and isinstance(op, math.TanhOp) and FastMathFlag.APPROX_FUNC in op.fastmath.data:
        name = "fast_tanh"
    return None if name is None else Text(f"{name}({listed})")


def _comparison(op: Operation) -> str | None:
    predicate = blockwise.predicate_of(op)
    return "!=" if predicate == "ne" and isinstance(op, arith.CmpiOp) else _COMPARISONS.get(predicate)
