"""Turns products of i8 tiles into products of f16 tiles, so that HIP C++ needs no further instructions.

That is exact: a sum of up to 512 products of two i8 stays within the 24 bits of an f32.
"""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp, bf16, f16, f32, i8, i32
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from ..analysis.algebra import apply
from ..dialects import blockwise
from ..dialects.diagnostics import error_at
from ..dialects.rock_attention import MAX_HEAD_SIZE
from ..dialects.types import element_of, shape_of
from .placement import untransposed
from .tiles import HEAD, KEYS, ROWS, Axis, TileBuilder


def widen_integer_dots(module: ModuleOp) -> None:
    for op in [op for op in module.walk() if isinstance(op, blockwise.DotOp)]:
        types = element_of(op.lhs), element_of(op.rhs), element_of(op.result)
        if types in ((f16, f16, f32), (bf16, bf16, f32), (f32, f32, f32)):
            continue
        rows, depth = shape_of(op.lhs)
        if types != (i8, i8, i32) or op.addend is not None or depth > MAX_HEAD_SIZE:
            raise error_at(op, f"{op.name} of these types cannot be emitted in a HIP C++ kernel")
        b, source, (stored, is_transposed) = TileBuilder(), op.lhs.owner, untransposed(op.rhs)
        first, second = (Axis(place, n) for place, n in zip((KEYS, HEAD), shape_of(stored), strict=True))
        # The left operand is converted once, not in each step of a loop.
        early = InsertPoint.after(source) if isinstance(source, Operation) else InsertPoint.before(op)
        b.builder.insertion_point = early
        lhs = b.bind(b.convert(op.lhs, f16), (Axis(ROWS, rows), second if is_transposed else first))
        b.builder.insertion_point = InsertPoint.before(op)
        rhs = b.bind(b.convert(stored, f16), (first, second))
        nearest = apply("floor", b.dot(lhs, rhs, f16) + 0.5)
        Rewriter.replace_op(op, [], [b.value(nearest, i32)])
