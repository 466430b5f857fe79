"""Writes TOSA graphs of static shape the way one writes NumPy, for the tests and benchmarks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects.builtin import ModuleOp, TensorType, i1, i8, i32
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from . import tosa
from .types import element_of, shape_of

_COMPARISONS = ("equal", "greater", "greater_equal")


class Graph:
    def __init__(self) -> None:
        self._block = Block()

    def argument(self, shape: Sequence[int], element: Attribute) -> Tensor:
        return Tensor(self, self._block.insert_arg(TensorType(element, shape), len(self._block.args)))

    def constant(self, array: ArrayLike, element: Attribute) -> Tensor:
        return Tensor(self, self._add(tosa.constant(array, element)))

    def arange(self, count: int, element: Attribute = i32) -> Tensor:
        return self.constant(np.arange(count), element)

    def op(
        self,
        name: str,
        operands: Sequence[Tensor | Sequence[int]],
        shape: Sequence[int],
        element: Attribute,
        **properties: Any,
    ) -> Tensor:
        """`tosa.<name>`. A list of numbers becomes a shape operand."""
        values = [x.value if isinstance(x, Tensor) else self._add(tosa.constant_shape(x)) for x in operands]
        return Tensor(self, self._add(tosa.create(name, values, TensorType(element, shape), **properties)))

    def module(self, *results: Tensor) -> ModuleOp:
        """Ends the graph."""
        self._block.add_op(ReturnOp(*(result.value for result in results)))
        signature = (
            [argument.type for argument in self._block.args],
            [result.value.type for result in results],
        )
        return ModuleOp([FuncOp("main", signature, Region(self._block))])

    def _add(self, op: Operation) -> SSAValue:
        self._block.add_op(op)
        return op.results[0]


@dataclass(frozen=True, eq=False)
class Tensor:
    graph: Graph
    value: SSAValue

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.value)

    @property
    def element(self) -> Attribute:
        return element_of(self.value)

    def reshape(self, *shape: int) -> Tensor:
        shape = np.broadcast_to(0, self.shape).reshape(shape).shape if -1 in shape else shape
        return self.graph.op("reshape", [self, shape], shape, self.element)

    def transpose(self, *perms: int) -> Tensor:
        return self.graph.op("transpose", [self], [self.shape[n] for n in perms], self.element, perms=perms)

    def tile(self, *multiples: int) -> Tensor:
        return self.graph.op(
            "tile", [self, multiples], np.multiply(self.shape, multiples).tolist(), self.element
        )

    def slice(self, starts: Sequence[int], sizes: Sequence[int]) -> Tensor:
        return self.graph.op("slice", [self, starts, sizes], sizes, self.element)

    def repeat(self, count: int, axis: int) -> Tensor:
        """Each entry `count` times in a row, as grouped-query attention does to its K/V heads."""
        before, after = self.shape[: axis + 1], self.shape[axis + 1 :]
        tiled = self.reshape(*before, 1, *after).tile(*[1] * len(before), count, *[1] * len(after))
        return tiled.reshape(*before[:-1], before[-1] * count, *after)

    def concat(self, other: Tensor, axis: int) -> Tensor:
        shape = [n + other.shape[axis] * (a == axis) for a, n in enumerate(self.shape)]
        return self.graph.op("concat", [self, other], shape, self.element, axis=axis)

    def cast(self, element: Attribute) -> Tensor:
        return self if element == self.element else self.graph.op("cast", [self], self.shape, element)

    def apply(self, name: str, *others: Tensor | float) -> Tensor:
        """An elementwise op, with NumPy's broadcasting. Numbers take the type of the last tensor."""
        element = [x for x in (self, *others) if isinstance(x, Tensor)][-1].element
        tensors = [x if isinstance(x, Tensor) else self.graph.constant(x, element) for x in (self, *others)]
        shape = np.broadcast_shapes(*(x.shape for x in tensors))
        tensors = [
            x if len(x.shape) == len(shape) else x.reshape(*(1,) * (len(shape) - len(x.shape)), *x.shape)
            for x in tensors
        ]
        zeros = {"mul": [i8], "negate": [element] * 2}.get(name, [])
        tensors += [self.graph.constant([0], type) for type in zeros]
        return self.graph.op(name, tensors, shape, i1 if name in _COMPARISONS else element)

    def reduce(self, kind: str, axis: int = -1) -> Tensor:
        axis %= len(self.shape)
        shape = [1 if a == axis else n for a, n in enumerate(self.shape)]
        return self.graph.op(f"reduce_{kind}", [self], shape, self.element, axis=axis)

    def softmax(self, axis: int = -1) -> Tensor:
        weights = (self - self.reduce("max", axis)).apply("exp")
        return weights * weights.reduce("sum", axis).apply("reciprocal")

    def matmul(self, other: Tensor, element: Attribute | None = None) -> Tensor:
        """Over the last two axes. The others must agree."""
        *batch, rows, _ = self.shape
        a, b = (x.reshape(int(np.prod(batch)), *x.shape[-2:]) for x in (self, other))
        zero = self.graph.constant([0], self.element)
        product = self.graph.op(
            "matmul", [a, b, zero, zero], [a.shape[0], rows, b.shape[2]], element or self.element
        )
        return product.reshape(*batch, rows, b.shape[2])

    def __matmul__(self, other: Tensor) -> Tensor:
        return self.matmul(other)

    def __add__(self, other: Tensor | float) -> Tensor:
        return self.apply("add", other)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return self.apply("sub", other)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return self.apply("mul", other)

    def __floordiv__(self, other: Tensor | int) -> Tensor:
        return self.apply("intdiv", other)

    def __ge__(self, other: Tensor | float) -> Tensor:
        return self.apply("greater_equal", other)

    def __gt__(self, other: Tensor | float) -> Tensor:
        return self.apply("greater", other)

    def __le__(self, other: Tensor | float) -> Tensor:
        return self._like(other) >= self

    def __lt__(self, other: Tensor | float) -> Tensor:
        return self._like(other) > self

    def __and__(self, other: Tensor) -> Tensor:
        return self.apply("logical_and", other)

    def __or__(self, other: Tensor) -> Tensor:
        return self.apply("logical_or", other)

    def __invert__(self) -> Tensor:
        return self.apply("logical_not")

    def _like(self, other: Tensor | float) -> Tensor:
        return other if isinstance(other, Tensor) else self.graph.constant(other, self.element)
