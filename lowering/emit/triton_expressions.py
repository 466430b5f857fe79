"""The ops of a kernel that have one result, as Triton expressions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, AnyFloat, TensorType, bf16, f32, f64, i1, i32
from xdsl.dialects.math import TanhOp
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue

from ...dialects import blockwise, hopper, rock
from ...dialects.constants import FLOAT8, constant_array, numpy_dtype
from ...dialects.types import element_of, shape_of
from .python_text import tuple_text


class Binds(IntEnum):
    """Python's precedence."""

    COMPARISON, OR, XOR, AND, SUM, PRODUCT, UNARY, ATOM = range(8)


@dataclass(frozen=True)
class Text:
    """An expression. Triton broadcasts by itself, so it may have only some `axes` of its value's shape."""

    code: str
    binds: Binds = Binds.ATOM
    axes: frozenset[int] = frozenset()
    is_literal: bool = False

    def within(self, binds: int) -> str:
        return self.code if self.binds >= binds else f"({self.code})"


def whole(code: str, value: SSAValue) -> Text:
    return Text(code, axes=frozenset(range(len(shape_of(value)))))


def triton_type(type: Attribute) -> str:
    return {i1: "tl.int1", bf16: "tl.bfloat16", FLOAT8: "tl.float8e4nv"}.get(
        type
    ) or f"tl.{numpy_dtype(type).name}"


def layout_of(type: Attribute) -> hopper.Layout | None:
    type = type.tile if isinstance(type, hopper.PendingType) else type
    encoding = type.encoding if isinstance(type, TensorType) else None
    return encoding.data if isinstance(encoding, hopper.LayoutAttr) else None


def layout_name(type: Attribute) -> str | None:
    """The constant that a Gluon file defines for a tile's layout."""
    if (layout := layout_of(type)) is None:
        return None
    return f"{layout.kind.upper()}_{layout.columns}" + {None: "", 0: "_COLUMNS", 1: "_ROWS"}[layout.sliced]


def full(text: Text, value: SSAValue) -> Text:
    """With the whole shape and the type of `value`, for where Triton neither broadcasts nor promotes."""
    shape, type = list(shape_of(value)), element_of(value)
    if text.is_literal and (shape or type not in (i32, f32)):
        start = (
            f"tl.zeros({shape}" if text.code in ("0", "0.0") and shape else f"tl.full({shape}, {text.code}"
        )
        layout = f", {name}" if (name := layout_name(value.type)) else ""
        return whole(f"{start}, {triton_type(type)}{layout})", value)
    if len(text.axes) < len(shape) and (layout := layout_name(value.type)):
        return whole(f"gl.broadcast({text.code}, gl.zeros({shape}, gl.int1, {layout}))[0]", value)
    return text if len(text.axes) == len(shape) else whole(f"tl.broadcast_to({text.code}, {shape})", value)


_OPERATORS = {
    **dict.fromkeys(("arith.addi", "arith.addf"), ("+", Binds.SUM)),
    **dict.fromkeys(("arith.subi", "arith.subf"), ("-", Binds.SUM)),
    **dict.fromkeys(("arith.muli", "arith.mulf"), ("*", Binds.PRODUCT)),
    "arith.divf": ("/", Binds.PRODUCT),
    "arith.divsi": ("//", Binds.PRODUCT),
    "arith.remsi": ("%", Binds.PRODUCT),
    "arith.andi": ("&", Binds.AND),
    "arith.ori": ("|", Binds.OR),
    "arith.xori": ("^", Binds.XOR),
}
_COMPARISONS = {"le": "<=", "lt": "<", "eq": "=="}
_KEEP_NAN = ", propagate_nan=tl.PropagateNan.ALL"
_CALLS = {
    "arith.floordivsi": "floor_divide({}, {})",
    "arith.minsi": "tl.minimum({}, {})",
    "arith.maxsi": "tl.maximum({}, {})",
    "arith.maxnumf": "tl.maximum({}, {})",
    "arith.minimumf": f"tl.minimum({{}}, {{}}{_KEEP_NAN})",
    "arith.maximumf": f"tl.maximum({{}}, {{}}{_KEEP_NAN})",
    "arith.select": "tl.where({}, {}, {})",
    "blockwise.select": "tl.where({}, {}, {})",
    "math.absf": "tl.abs({})",
    "math.tanh": "tanh({})",
    **{
        f"math.{name}": f"tl.{name}({{}})"
        for name in ["floor", "ceil", "exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "erf"]
    },
}


def expression(
    op: Operation, text_of: Callable[[SSAValue], Text], strides: Callable[[SSAValue], str]
) -> Text | None:
    """None for an op that has no rule."""
    result, args = op.results[0], [text_of(operand) for operand in op.operands]
    axes = frozenset[int]().union(*(arg.axes for arg in args))
    if (constant := constant_array(op)) is not None:
        return (
            None
            if any(constant.strides) and constant.size > 1
            else _literal(constant.flat[0], element_of(result))
        )
    if op.name == "arith.xori" and args[1].code == "True":
        return Text(f"~{args[0].within(Binds.UNARY)}", Binds.UNARY, axes)
    if op.name == "arith.negf" or (op.name == "arith.subi" and args[0].code == "0"):
        return Text(f"-{args[-1].within(Binds.ATOM)}", Binds.UNARY, axes)
    if op.name in _OPERATORS:
        symbol, binds = _OPERATORS[op.name]
        return Text(f"{args[0].within(binds)} {symbol} {args[1].within(binds + 1)}", binds, axes)
    if isinstance(op, TanhOp) and FastMathFlag.APPROX_FUNC in op.fastmath.data and element_of(result) == f32:
        return Text(f"fast_tanh({args[0].code})", axes=axes)
    if op.name in _CALLS:
        code = _CALLS[op.name].format(*(arg.code for arg in args))
        untyped = all(arg.is_literal for arg in args[-2:]) and element_of(result) not in (i32, f32)
        return Text(f"{code}.to({triton_type(element_of(result))})" if untyped else code, axes=axes)
    if (symbol := _COMPARISONS.get(blockwise.predicate_of(op))) is not None:
        return Text(f" {symbol} ".join(arg.within(Binds.SUM) for arg in args), Binds.COMPARISON, axes)
    if isinstance(op, rock.ConvertOp):
        if blockwise.IN_SOFTWARE in op.attributes:
            verb, narrow = ("widen", op.input) if element_of(result) == f32 else ("round_to", result)
            return Text(f"{verb}_{'bf16' if element_of(narrow) == bf16 else 'f8'}({args[0].code})", axes=axes)
        if isinstance(op.input, BlockArgument) and not shape_of(op.input):  # it may be a plain Python int
            return Text(f"tl.cast({args[0].code}, {triton_type(element_of(result))})")
        source = full(args[0], op.input) if args[0].is_literal else args[0]
        return Text(f"{source.within(Binds.ATOM)}.to({triton_type(element_of(result))})", axes=source.axes)
    if isinstance(op, blockwise.BroadcastOp):
        kept = op.axes.get_values()
        if not axes:
            return args[0]
        subscript = ", ".join(":" if axis in kept else "None" for axis in range(len(shape_of(result))))
        return Text(f"{args[0].within(Binds.ATOM)}[{subscript}]", axes=frozenset(kept[axis] for axis in axes))
    code = _tile_op(op, args, strides)
    return None if code is None else whole(code, result)


def _tile_op(op: Operation, args: list[Text], strides: Callable[[SSAValue], str]) -> str | None:
    def exact(position: int) -> Text:
        return full(args[position], op.operands[position])

    shape = list(shape_of(op.results[0]))
    match op:
        case blockwise.ProgramIdOp():
            return "tl.program_id(0)"
        case blockwise.RangeOp():
            layout = layout_name(op.result.type)
            return f"tl.arange(0, {shape[0]}{f', {layout}' if layout else ''})"
        case blockwise.FractionOp():
            return f"tl.umulhi(2 * {exact(0).within(Binds.ATOM)}, {exact(1).code})"
        case blockwise.CumulativeSumOp():
            return f"tl.cumsum({exact(0).code}, 0)"
        case blockwise.TransposeOp():
            return f"tl.trans({exact(0).code})"
        case blockwise.UnpairOp():
            return f"unpair({exact(0).code}, {op.odd is not None})"
        case blockwise.InterleaveOp():
            return f"tl.interleave({exact(0).code}, {exact(1).code})"
        case blockwise.ReduceOp():
            return f"tl.{op.kind.data}({exact(0).code}, {op.axis.value.data})"
        case blockwise.DotOp():
            precision = f', input_precision="{"tf32x3" if op.split_tf32 else "ieee"}"' * (
                element_of(op.lhs) == f32
            )
            return f"tl.dot({', '.join(exact(n).code for n in range(len(args)))}{precision})"
        case blockwise.LoadOp():
            index = args[1 : 1 + len(op.indices)]
            place = pointer(op.buffer, args[0].code, strides(op.buffer), index, op.result)
            if op.pairs:
                return f"load_pairs({place}, {strides(op.buffer)}, {args[-1].code if op.mask else True})"
            zero = "0.0" if element_of(op.result) == FLOAT8 else "0"  # Triton casts no integer to f8
            mask = "" if op.mask is None else f", mask={args[-1].code}, other={zero}"
            return f"tl.load({place}{mask}" + (', cache_modifier=".cg")' if op.coherent else ")")
        case blockwise.LoadBlockOp():
            return f"{args[0].code}.load([{', '.join(arg.code for arg in args[1:])}]).reshape({shape})"
        case blockwise.ArriveOp() | blockwise.MeetOp():
            return counter_call(op, args)
        case _:
            return None


def counter_call(op: Operation, args: Sequence[Text]) -> str:
    """An op on one of a buffer's counters is a call of the helper of the same name."""
    counter = f"{args[0].code} + {args[1].within(Binds.PRODUCT)}"
    return f"{op.name.removeprefix('blockwise.')}({counter}, {args[2].code})"


def has_fixed_strides(buffer: SSAValue) -> bool:
    """A static shape has few layouts, and each is worth a kernel of its own."""
    return DYNAMIC_INDEX not in shape_of(buffer) or blockwise.is_pool(buffer)


def _has_hidden_strides(buffer: SSAValue) -> bool:
    """Stores along a `?` are not worth a kernel for each way that 16 divides it."""
    return blockwise.is_written(buffer) and shape_of(buffer)[-1:] == (DYNAMIC_INDEX,)


def strides_argument(buffer: SSAValue, tensor: str) -> str:
    """What the host passes as the strides of this parameter."""
    shape = shape_of(buffer)
    if _has_hidden_strides(buffer):
        return f"hidden({tensor}.stride())"
    if has_fixed_strides(buffer) or len(shape) < 3 or shape[-1] == DYNAMIC_INDEX:
        return f"{tensor}.stride()"
    varying = [str(axis) for axis, extent in enumerate(shape) if extent == DYNAMIC_INDEX]
    return f"inner_fixed({tensor}.stride(), {', '.join(varying)})"


def pointer(buffer: SSAValue, name: str, strides: str, index: Sequence[Text], tile: SSAValue) -> str:
    strides = f"revealed({strides})" if _has_hidden_strides(buffer) else strides
    kind = "pool_" if blockwise.is_pool(buffer) else "" if has_fixed_strides(buffer) else "strided_"
    code = f"{kind}address({name}, {strides}, {tuple_text(x.code for x in index)})" if index else name
    return full(Text(code, axes=frozenset[int]().union(*(x.axes for x in index))), tile).code


def _literal(number: np.generic, type: Attribute) -> Text:
    value = number.item()
    code = repr(value)
    if isinstance(type, AnyFloat) and not math.isfinite(value):
        code = f'float("{value}")'
    elif type == f32 and 1e-37 < abs(value) < 1e38:
        code = str(number)  # the shortest text that gives these 32 bits
    elif type == f64 or (isinstance(type, AnyFloat) and 0 < abs(value) < 1e-37):
        return Text(f"tl.full([], {code}, {triton_type(type)})")
    return Text(code, Binds.UNARY if code.startswith("-") else Binds.ATOM, is_literal=True)
