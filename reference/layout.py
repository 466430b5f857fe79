"""The ops that move elements, or work on shapes, and so never round."""

import math
from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineSymExpr,
)

from ..dialects.constants import numpy_dtype
from ..dialects.rock import ViewOp
from ..dialects.types import element_of, shape_of
from .elementwise import Semantics, without_op
from .numerics import unbroadcast
from .properties import axis_groups, axis_of, integers, kept_axes, slice_bounds, with_dynamic


def _ints(scalars: Sequence[np.ndarray]) -> list[int]:
    return [int(scalar) for scalar in scalars]


def _collapse(op: Operation, x: np.ndarray) -> np.ndarray:
    return x.reshape([math.prod(x.shape[axis] for axis in group) for group in axis_groups(op)])


def _expand(op: Operation, x: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
    return x.reshape(with_dynamic(integers(op, "static_output_shape"), _ints(sizes)))


def slice_ranges(op: Operation, x: np.ndarray, *bounds: np.ndarray) -> list[range]:
    """The indices that a `tosa.slice` or a `tensor.extract_slice` takes from each axis of `x`."""
    if op.name == "tosa.slice":
        starts, sizes = (bound.tolist() for bound in bounds)
        ranges = [range(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    else:
        ranges = [range(at, at + size * step, step) for at, size, step in slice_bounds(op, _ints(bounds))]
    for taken, extent in zip(ranges, x.shape, strict=True):
        if taken and not (0 <= taken[0] < extent and 0 <= taken[-1] < extent):
            raise ValueError(f"the slice {taken[0]}..{taken[-1]} is outside an axis of length {extent}")
    return ranges


def _slice(op: Operation, x: np.ndarray, *bounds: np.ndarray) -> np.ndarray:
    ranges = slice_ranges(op, x, *bounds)
    # A negative stop would count from the end, so the length is cut in a second step.
    onward = x[(*(slice(taken.start, None, taken.step) for taken in ranges), ...)]
    return onward[(*(slice(len(taken)) for taken in ranges), ...)]


def _extract_slice(op: Operation, x: np.ndarray, *bounds: np.ndarray) -> np.ndarray:
    part = _slice(op, x, *bounds)
    return part.reshape([part.shape[axis] for axis in kept_axes(op)])


def _tile(_op: Operation, x: np.ndarray, multiples: np.ndarray) -> np.ndarray:
    # What is constant along an axis stays a broadcast, so that tiling a splat allocates nothing.
    distinct = unbroadcast(x)
    tiled = np.tile(distinct, np.where(np.array(distinct.shape) == 1, 1, multiples))
    return np.broadcast_to(tiled, np.multiply(x.shape, multiples).tolist())


def _pad(_op: Operation, x: np.ndarray, padding: np.ndarray, fill: np.ndarray) -> np.ndarray:
    return np.pad(x, padding.reshape(-1, 2), constant_values=fill.reshape(()))


def _gather(_op: Operation, values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """TOSA leaves an index out of range undefined. Here it reads the nearest row."""
    rows = np.clip(indices.astype(np.int64), 0, values.shape[1] - 1)
    return values[np.arange(len(values))[:, None], rows]


def _scatter(_op: Operation, values: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
    """TOSA leaves an index out of range undefined. Here it writes nothing."""
    batch, update = np.nonzero((indices >= 0) & (indices < values.shape[1]))
    result = values.astype(np.result_type(values, updates))
    result[batch, indices[batch, update]] = updates[batch, update]
    return result


def _splat(op: Operation, element: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
    result = op.results[0]
    element = element.astype(numpy_dtype(element_of(result)))
    return np.broadcast_to(element, with_dynamic(shape_of(result), _ints(sizes)))


def _from_elements(op: Operation, *elements: np.ndarray) -> np.ndarray:
    return np.array(elements, numpy_dtype(element_of(op.results[0]))).reshape(shape_of(op.results[0]))


def _iota(op: Operation, size: np.ndarray) -> np.ndarray:
    if size < 0:
        raise ValueError(f"its size is {size}")
    return np.arange(int(size), dtype=numpy_dtype(element_of(op.results[0])))


_AFFINE_OPERATORS = {
    AffineBinaryOpKind.Add: np.add,
    AffineBinaryOpKind.Mul: np.multiply,
    AffineBinaryOpKind.Mod: np.mod,
    AffineBinaryOpKind.FloorDiv: np.floor_divide,
    AffineBinaryOpKind.CeilDiv: lambda a, b: -(-a // b),
}


def _affine(expression: AffineExpr, dims: Sequence[np.ndarray], symbols: Sequence[np.ndarray]) -> np.ndarray:
    if isinstance(expression, AffineBinaryOpExpr):
        sides = (_affine(side, dims, symbols) for side in (expression.lhs, expression.rhs))
        return _AFFINE_OPERATORS[expression.kind](*sides)
    if isinstance(expression, AffineConstantExpr):
        return np.asarray(expression.value)
    assert isinstance(expression, AffineDimExpr | AffineSymExpr)
    return (dims if isinstance(expression, AffineDimExpr) else symbols)[expression.position]


def view_shape(op: ViewOp, scalars: Sequence[np.ndarray]) -> list[int]:
    sizes = _ints(scalars[len(op.symbols) :])
    if min(sizes, default=0) < 0:
        raise ValueError(f"one of its sizes is {min(sizes)}")
    return with_dynamic(shape_of(op.result), sizes)


def view_indices(
    op: ViewOp, source: np.ndarray, scalars: Sequence[np.ndarray], part: Sequence[range]
) -> list[np.ndarray]:
    """For each axis of the source, the indices that this part of the view reads. They broadcast to it."""
    return mapped_indices(op, source, scalars, np.ix_(*(np.arange(axis.start, axis.stop) for axis in part)))


def mapped_indices(
    op: ViewOp, source: np.ndarray, scalars: Sequence[np.ndarray], dims: Sequence[np.ndarray]
) -> list[np.ndarray]:
    indices = [_affine(expression, dims, scalars) for expression in op.map.data.results]
    for index, extent in zip(indices, source.shape, strict=True):
        if index.min() < 0 or index.max() >= extent:
            raise ValueError(f"the view reads {index.min()}..{index.max()} of an axis of length {extent}")
    return indices


def _view(op: ViewOp, source: np.ndarray, *scalars: np.ndarray) -> np.ndarray:
    shape = view_shape(op, scalars)
    if 0 in shape:
        return np.empty(shape, source.dtype)
    indices = view_indices(op, source, scalars, [range(extent) for extent in shape])
    return np.broadcast_to(source[tuple(indices)], shape)


LAYOUT: dict[str, Semantics] = {
    "tosa.reshape": without_op(lambda x, shape: x.reshape(shape.tolist())),
    "tosa.transpose": lambda op, x: x.transpose(integers(op, "perms")),
    "tosa.reverse": lambda op, x: np.flip(x, axis_of(op)),
    "tosa.concat": lambda op, *parts: np.concatenate(parts, axis_of(op)),
    "tosa.slice": _slice,
    "tosa.tile": _tile,
    "tosa.pad": _pad,
    "tosa.gather": _gather,
    "tosa.scatter": _scatter,
    "tosa.dim": lambda op, x: np.array([x.shape[axis_of(op)]], np.int64),
    "tosa.concat_shape": without_op(lambda *parts: np.concatenate([np.empty(0, np.int64), *parts])),
    "tensor.collapse_shape": _collapse,
    "tensor.expand_shape": _expand,
    "tensor.extract_slice": _extract_slice,
    "tensor.dim": without_op(lambda x, axis: np.array(x.shape[int(axis)], np.int64)),
    "tensor.cast": without_op(lambda x: x),
    "tensor.empty": lambda op, *sizes: _splat(op, np.zeros(()), *sizes),
    "tensor.splat": _splat,
    "tensor.from_elements": _from_elements,
    "rock.iota": _iota,
    "rock.view": _view,
}
