"""Writes a TOSA function whose extents may be known only at run time, with PyTorch's element types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    TensorType,
    i64,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..analysis.algebra import product
from ..analysis.expr import ONE, ZERO, Expr, Index, variable
from ..analysis.layout import Access, replace_axis
from ..analysis.shapes import Shapes
from ..dialects import rock, tosa
from ..passes.tensors import TensorBuilder, static_shape
from ..runtime.arrays import ELEMENT_TYPES

_COMPARISONS = ("equal", "greater", "greater_equal")
_EXACT_DIVISIONS = {"divf": arith.DivfOp, "floordivsi": arith.FloorDivSIOp}
"""TOSA has neither."""


def broadcast_shapes(*shapes: Index) -> Index:
    rank = max(map(len, shapes))
    columns = zip(*((ONE,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(next((n for n in column if n is not ONE), ONE) for column in columns)


class Writer:
    """Inserts ops in front of the function's return."""

    def __init__(self, function: FuncOp):
        assert function.body.block.last_op is not None
        self.shapes = Shapes(function)
        self.builder = TensorBuilder(function.body.block.last_op, self.shapes)

    def tensor(self, value: SSAValue, shape: Index, dtype: torch.dtype, is_score: bool = False) -> Tensor:
        self.shapes.declare(value, shape)
        return Tensor(self, value, shape, dtype, is_score)

    def op(
        self,
        name: str,
        operands: Sequence[Tensor | SSAValue],
        shape: Index,
        dtype: torch.dtype,
        **properties: Any,
    ) -> Tensor:
        values = [x.value if isinstance(x, Tensor) else x for x in operands]
        type = TensorType(ELEMENT_TYPES[dtype], static_shape(shape))
        op: Operation = (
            _EXACT_DIVISIONS[name].create(operands=values, result_types=[type])
            if name in _EXACT_DIVISIONS
            else tosa.create(name, values, type, **properties)
        )
        is_score = name == "matmul" or any(x.is_score for x in operands if isinstance(x, Tensor))
        return self.tensor(self.builder.insert(op), shape, dtype, is_score)

    def scalar(self, number: float | Expr, dtype: torch.dtype, rank: int = 0) -> Tensor:
        shape = (ONE,) * rank
        if isinstance(number, Expr):
            splat = tensor.SplatOp(self.builder.sizes.value(number, i64), [], TensorType(i64, [1]))
            return self.tensor(self.builder.insert(splat), (ONE,), torch.int64).cast(dtype).reshape(shape)
        literal = tosa.constant(np.full([1] * rank, number), ELEMENT_TYPES[dtype])
        return self.tensor(self.builder.insert(literal), shape, dtype)

    def iota(self, length: Expr) -> Tensor:
        if length.is_const:
            op = tosa.constant(np.arange(length.data), i64)
        else:
            size = self.builder.sizes.value(length)
            op = rock.IotaOp.create(operands=[size], result_types=[TensorType(i64, [DYNAMIC_INDEX])])
        return self.tensor(self.builder.insert(op), (length,), torch.int64)

    def shape_operand(self, shape: Index) -> SSAValue:
        sizes, insert = static_shape(shape), self.builder.insert
        if sizes.count(DYNAMIC_INDEX) <= 1:
            return insert(tosa.constant_shape([-1 if n == DYNAMIC_INDEX else n for n in sizes]))
        # TOSA can take a run-time size only from a tensor.
        entries = [
            insert(tosa.constant_shape([n.data]))
            if n.is_const
            else insert(tosa.create("dim", [self.iota(n).value], tosa.ShapeType(1), axis=0))
            for n in shape
        ]
        return insert(tosa.create("concat_shape", entries, tosa.ShapeType(len(shape))))

    def apply(self, name: str, *operands: Tensor | float) -> Tensor:
        """An elementwise op, with PyTorch's broadcasting. Numbers take the type of the last tensor."""
        tensors = [x for x in operands if isinstance(x, Tensor)]
        shape, dtype = broadcast_shapes(*(x.shape for x in tensors)), tensors[-1].dtype
        tensors = [
            x.with_rank(len(shape)) if isinstance(x, Tensor) else self.scalar(x, dtype, len(shape))
            for x in operands
        ]
        if name in _EXACT_DIVISIONS:
            tensors = [x.expand(shape) for x in tensors]
        tensors += [self.scalar(0, x, 1) for x in {"mul": [torch.int8], "negate": [dtype] * 2}.get(name, [])]
        return self.op(name, tensors, shape, torch.bool if name in _COMPARISONS else dtype)


@dataclass(frozen=True, eq=False)
class Tensor:
    writer: Writer
    value: SSAValue
    shape: Index
    dtype: torch.dtype
    is_score: bool
    """Whether it is computed from a matmul."""

    def apply(self, name: str, *others: Tensor | float) -> Tensor:
        return self.writer.apply(name, self, *others)

    def cast(self, dtype: torch.dtype) -> Tensor:
        return self if dtype == self.dtype else self.writer.op("cast", [self], self.shape, dtype)

    def reshape(self, shape: Index) -> Tensor:
        if shape == self.shape:
            return self
        return self.writer.op("reshape", [self, self.writer.shape_operand(shape)], shape, self.dtype)

    def with_rank(self, rank: int) -> Tensor:
        return self.reshape((ONE,) * (rank - len(self.shape)) + self.shape)

    def permute(self, axes: Sequence[int]) -> Tensor:
        axes = [axis % len(axes) for axis in axes]
        if axes == sorted(axes):
            return self
        shape = tuple(self.shape[axis] for axis in axes)
        return self.writer.op("transpose", [self], shape, self.dtype, perms=axes)

    def view(self, shape: Index, source_index: Callable[[Index], Index]) -> Tensor:
        variables = tuple(map(variable, shape))
        value = self.writer.builder.view(Access(self.value, source_index(variables)), variables, shape)
        self.writer.shapes.declare(value, shape)
        return replace(self, value=value, shape=shape)

    def view_along(self, axis: int, extent: Expr, position: Callable[[Expr], Expr]) -> Tensor:
        axis %= len(self.shape)
        shape = replace_axis(self.shape, axis, extent)
        return self.view(shape, lambda index: replace_axis(index, axis, position(index[axis])))

    def expand(self, shape: Index) -> Tensor:
        added = len(shape) - len(self.shape)
        return self.view(
            shape,
            lambda index: tuple(ZERO if n is ONE else index[added + a] for a, n in enumerate(self.shape)),
        )

    def reduce(self, kind: str, axis: int) -> Tensor:
        axis %= len(self.shape)
        shape = replace_axis(self.shape, axis, ONE)
        return self.writer.op(f"reduce_{kind}", [self], shape, self.dtype, axis=axis)

    def matmul(self, other: Tensor, dtype: torch.dtype) -> Tensor:
        """Over the last two axes. The others broadcast."""
        batch = broadcast_shapes(self.shape[:-2], other.shape[:-2])
        common = torch.promote_types(self.dtype, other.dtype)
        a, b = (
            x.cast(common).expand(batch + x.shape[-2:]).reshape((product(batch), *x.shape[-2:]))
            for x in (self, other)
        )
        zero, sides = self.writer.scalar(0, common, 1), (a.shape[1], b.shape[2])
        wide = torch.promote_types(common, dtype)
        result = self.writer.op("matmul", [a, b, zero, zero], (a.shape[0], *sides), wide)
        return result.cast(dtype).reshape(batch + sides)
