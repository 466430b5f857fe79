"""Constant tensors: folding them, and recognising a splat, an iota or a band by every one of its values."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import DiagnosticException

from .. import reference
from ..dialects.constants import constant_array
from ..dialects.types import element_of, shape_of
from . import floats
from .algebra import select
from .expr import Expr, Index, Kind, const
from .limits import MAX_FOLDED_ELEMENTS

Pattern = Callable[[Index], Expr]


class Literals:
    def __init__(self, function: FuncOp):
        self._order: dict[Operation, int] = {}
        self._arrays: dict[SSAValue, np.ndarray] = {}
        self._patterns: dict[SSAValue, Pattern | None] = {}
        self._budget = MAX_FOLDED_ELEMENTS
        for op in function.body.block.ops:
            static = all(DYNAMIC_INDEX not in shape_of(result) for result in op.results)
            foldable = op.name.startswith(("tosa.", "tensor.", "arith.")) and op.name != "tensor.empty"
            if static and foldable and all(map(self.is_constant, op.operands)):
                self._order[op] = len(self._order)

    def is_constant(self, value: SSAValue) -> bool:
        return value.owner in self._order

    def pattern(self, value: SSAValue) -> Pattern | None:
        """The elements of a constant tensor as a formula of their index, if they have one."""
        if value not in self._patterns:
            array = self._fold(value) if self.is_constant(value) else None
            self._patterns[value] = None if array is None else _recognise(array, Kind.of(element_of(value)))
        return self._patterns[value]

    def _fold(self, value: SSAValue) -> np.ndarray | None:
        pending: set[Operation] = set()
        stack, cost = [value], 0
        while stack and cost <= self._budget:
            op = (current := stack.pop()).owner
            assert isinstance(op, Operation)
            if current in self._arrays or op in pending:
                continue
            if (literal := constant_array(op)) is not None:
                self._arrays[current] = literal
                continue
            if not reference.can_evaluate(op):
                return None
            pending.add(op)
            stack += op.operands
            cost += max(
                math.prod(shape_of(x))
                for x in (current, *op.operands)
                if isinstance(x.type, TensorType) or x is current
            )
        if cost > self._budget:
            return None
        self._budget -= cost
        try:
            for op in sorted(pending, key=self._order.__getitem__):
                results = reference.evaluate(op, [self._arrays[operand] for operand in op.operands])
                self._arrays.update(zip(op.results, results, strict=True))
        except DiagnosticException:
            return None
        return self._arrays[value]


def _recognise(array: np.ndarray, kind: Kind) -> Pattern | None:
    if array.size == 0:
        return None
    array = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    for axis in range(array.ndim):
        if _all_equal(array, first := array.take([0], axis)):
            array = first
    axes = [axis for axis, extent in enumerate(array.shape) if extent > 1]
    array = array.squeeze()
    if not axes:
        return lambda _: const(array.item(), kind)
    if (iota := _recognise_iota(array, axes, kind)) is not None:
        return iota
    if array.ndim == 1:
        return _recognise_run(array, kind, lambda index: index[axes[0]])
    if array.ndim == 2 and _all_equal(array[1:, 1:], array[:-1, :-1]):
        diagonals = np.concatenate([array[:0:-1, 0], array[0]])
        return _recognise_run(diagonals, kind, lambda ix: ix[axes[1]] - ix[axes[0]], first=1 - len(array))
    return None


def _all_equal(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(((a == b) | ((a != a) & (b != b))).all())


def _recognise_iota(array: np.ndarray, axes: list[int], kind: Kind) -> Pattern | None:
    """Whole numbers that go up by a fixed step along each axis."""
    limit = 2**24 if kind.is_float else 2**61
    if kind is Kind.BOOL or not -limit < array.min().item() <= array.max().item() < limit:
        return None
    whole = array.astype(np.int64)
    steps = [np.diff(whole, axis=axis) for axis in range(array.ndim)]
    if not (whole == array).all() or any((step != step.flat[0]).any() for step in steps):
        return None
    start, slopes = int(whole.flat[0]), [int(step.flat[0]) for step in steps]

    def iota(index: Index) -> Expr:
        value = sum((index[axis] * slope for axis, slope in zip(axes, slopes, strict=True)), const(start))
        return floats.to_float(value, kind) if kind.is_float else value

    return iota


def _recognise_run(line: np.ndarray, kind: Kind, position: Pattern, first: int = 0) -> Pattern | None:
    """One run of a value, with another value on one or both sides. `line[0]` is at position `first`."""
    edges = np.flatnonzero(line[1:] != line[:-1]) + 1
    if len(edges) not in (1, 2) or (len(edges) == 2 and line[0] != line[-1]):
        return None
    start, end = (first + int(edge) for edge in (*edges, len(line))[:2])
    inside, outside = const(line[edges[0]], kind), const(line[0], kind)
    return lambda index: select((position(index) >= start) & (position(index) < end), inside, outside)
