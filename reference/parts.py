"""For each op: which part of its operands a part of its result needs, and how to compute just that part.

A part is a *box*, one range of indices per axis. Where no box fits exactly, a larger one is taken.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Operation, SSAValue

from ..dialects.rock import ViewOp
from ..dialects.rock_attention import FusedGemmsOp
from ..dialects.types import shape_of
from .attention import as_matrices, sequences_in
from .elementwise import ELEMENTWISE
from .interpreter import Evaluator
from .layout import slice_ranges, view_indices
from .properties import axis_of, integers, kept_axes

Box = tuple[range, ...]
Outline = Mapping[SSAValue, np.ndarray]
"""Every value's shape, as an array of that shape. Constants, scalars, shapes and `rowStarts` hold values."""


def whole(shape: Sequence[int]) -> Box:
    return tuple(range(extent) for extent in shape)


def extents(box: Box) -> tuple[int, ...]:
    return tuple(len(axis) for axis in box)


def volume(box: Box) -> int:
    return math.prod(extents(box))


def hull(*boxes: Box) -> Box:
    return tuple(
        range(min(axis.start for axis in axes), max(axis.stop for axis in axes))
        for axes in zip(*boxes, strict=True)
    )


def within(box: Box, outer: Box | None = None) -> tuple:
    """The index that cuts `box` from an array that holds `outer`, or else everything."""
    origin = [axis.start for axis in outer] if outer else [0] * len(box)
    return (*(slice(axis.start - at, axis.stop - at) for axis, at in zip(box, origin, strict=True)), ...)


@dataclass(frozen=True)
class Step:
    """Computes the boxes `makes` of an op's results from the boxes `needs` of its operands."""

    needs: list[Box]
    makes: list[Box]
    compute: Callable[[Evaluator, list[np.ndarray]], list[np.ndarray]] | None = None
    """None if evaluating the op on those operands will do."""
    scratch: int = 0
    """Elements that the op works on beyond its operands and results."""


def plan(op: Operation, wanted: Sequence[Box | None], outline: Outline) -> Step:
    """A step that makes at least the wanted box of each result."""
    operands, results = [outline[value] for value in op.operands], [outline[value] for value in op.results]
    if all(array.size for array in (*operands, *results)):
        if isinstance(op, FusedGemmsOp):
            return _attention(op, wanted, operands)
        rule = _elementwise if op.name in ELEMENTWISE else _RULES.get(op.name)
        if rule and wanted[0] is not None:
            return rule(op, wanted[0], operands, results[0].shape)
    return Step([whole(array.shape) for array in operands], [whole(array.shape) for array in results])


Shape = tuple[int, ...]
Operands = list[np.ndarray]


def _and_the_rest(needs: list[Box], operands: Operands) -> list[Box]:
    return needs + [whole(array.shape) for array in operands[len(needs) :]]


def _broadcast_from(box: Box, shape: Shape) -> Box:
    return tuple(range(1) if shape[axis] == 1 else box[axis] for axis in range(-len(shape), 0))


def _elementwise(_op: Operation, box: Box, operands: Operands, _shape: Shape) -> Step:
    return Step([_broadcast_from(box, array.shape) for array in operands], [box])


def _transpose(op: Operation, box: Box, _operands: Operands, _shape: Shape) -> Step:
    perms = integers(op, "perms")
    return Step([tuple(box[perms.index(axis)] for axis in range(len(box)))], [box])


def _widen(box: Box, shape: Shape, axes: Sequence[int]) -> Box:
    return tuple(range(shape[axis]) if axis in axes else box[axis] for axis in range(len(box)))


def _along_axis(op: Operation, box: Box, operands: Operands, shape: Shape) -> Step:
    axes = [axis_of(op)]
    return Step([_widen(box, array.shape, axes) for array in operands], [_widen(box, shape, axes)])


def _argmax(op: Operation, box: Box, operands: Operands, _shape: Shape) -> Step:
    axis = axis_of(op)
    return Step([(*box[:axis], range(operands[0].shape[axis]), *box[axis:])], [box])


def _pad(_op: Operation, box: Box, operands: Operands, shape: Shape) -> Step:
    axes = [axis for axis, extent in enumerate(operands[0].shape) if extent != shape[axis]]
    return Step(_and_the_rest([_widen(box, operands[0].shape, axes)], operands), [_widen(box, shape, axes)])


def _matmul(_op: Operation, box: Box, operands: Operands, _shape: Shape) -> Step:
    (batch, rows, columns), (a, b, *_) = box, operands
    inner = range(a.shape[2])
    needs = [
        _broadcast_from((batch, rows, inner), a.shape),
        _broadcast_from((batch, inner, columns), b.shape),
    ]
    # A multiply-add inside BLAS costs far less than an element of any other op.
    return Step(_and_the_rest(needs, operands), [box], scratch=volume(box) * len(inner) // 64)


def _gather(_op: Operation, box: Box, operands: Operands, _shape: Shape) -> Step:
    return Step([_widen(box, operands[0].shape, [1]), box[:2]], [box])


def _scatter(_op: Operation, box: Box, operands: Operands, shape: Shape) -> Step:
    values, updates = _widen(box, shape, [1]), _widen(box, operands[2].shape, [1])
    return Step([values, updates[:2], updates], [values])


def _slice(op: Operation, box: Box, operands: Operands, _shape: Shape) -> Step:
    taken = slice_ranges(op, *operands)
    axes = range(len(box)) if op.name == "tosa.slice" else kept_axes(op)
    for axis, part in zip(axes, box, strict=True):
        taken[axis] = taken[axis][part.start : part.stop]
    steps = tuple(slice(None, None, axis.step) for axis in taken)
    return Step(
        _and_the_rest(
            [tuple(range(min(axis[0], axis[-1]), max(axis[0], axis[-1]) + 1) for axis in taken)], operands
        ),
        [box],
        lambda _, arrays: [arrays[0][steps].reshape(extents(box))],
    )


def _tile(op: Operation, box: Box, operands: Operands, _shape: Shape) -> Step:
    needs, makes = [], []
    for part, period in zip(box, operands[0].shape, strict=True):
        first, last = part[0] // period, part[-1] // period
        needs.append(range(part[0] % period, part[-1] % period + 1) if first == last else range(period))
        makes.append(part if first == last else range(first * period, (last + 1) * period))
    multiples = np.array([len(made) // len(needed) for made, needed in zip(makes, needs, strict=True)])
    return Step(
        _and_the_rest([tuple(needs)], operands),
        [tuple(makes)],
        lambda evaluator, arrays: evaluator.evaluate(op, [arrays[0], multiples]),
    )


def _matching_runs(source: Shape, result: Shape) -> list[tuple[slice, slice]]:
    """Cuts two shapes of equal size into the shortest runs of axes that hold the same elements."""
    runs, left, right = [], 0, 0
    while left < len(source) or right < len(result):
        left_end, right_end = min(left + 1, len(source)), min(right + 1, len(result))
        while (difference := math.prod(source[left:left_end]) - math.prod(result[right:right_end])) != 0:
            left_end, right_end = left_end + (difference < 0), right_end + (difference > 0)
        runs.append((slice(left, left_end), slice(right, right_end)))
        left, right = left_end, right_end
    return runs


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _flat_indices(box: Box, shape: Shape) -> np.ndarray:
    axes = np.ix_(*(np.arange(axis.start, axis.stop) for axis in box))
    return np.ravel(sum(index * stride for index, stride in zip(axes, _strides(shape), strict=True)))


def _reshape(_op: Operation, box: Box, operands: Operands, shape: Shape) -> Step:
    source = operands[0].shape
    runs, needs = _matching_runs(source, shape), []
    for old, new in runs:
        first, last = (
            sum(axis[end] * stride for axis, stride in zip(box[new], _strides(shape[new]), strict=True))
            for end in (0, -1)
        )
        for extent, stride in zip(source[old], _strides(source[old]), strict=True):
            wraps = first // (stride * extent) != last // (stride * extent)
            needs.append(
                range(extent) if wraps else range(first // stride % extent, last // stride % extent + 1)
            )
    needed = tuple(needs)

    def compute(_: Evaluator, arrays: Operands) -> Operands:
        array = arrays[0]
        if volume(needed) != volume(box):
            array = array.reshape([volume(needed[old]) for old, _ in runs])
            for axis, (old, new) in enumerate(runs):
                if volume(needed[old]) != volume(box[new]):
                    held, wanted = (
                        _flat_indices(needed[old], source[old]),
                        _flat_indices(box[new], shape[new]),
                    )
                    array = array.take(np.searchsorted(held, wanted), axis)
        return [array.reshape(extents(box))]

    return Step(_and_the_rest([needed], operands), [box], compute)


def _view(op: Operation, box: Box, operands: Operands, _shape: Shape) -> Step:
    assert isinstance(op, ViewOp)
    indices = view_indices(op, operands[0], operands[1:], box)
    needed = tuple(range(int(index.min()), int(index.max()) + 1) for index in indices)
    local = tuple(index - axis.start for index, axis in zip(indices, needed, strict=True))
    return Step(
        _and_the_rest([needed], operands),
        [box],
        lambda _, arrays: [np.broadcast_to(arrays[0][local], extents(box))],
    )


def _attention(op: FusedGemmsOp, wanted: Sequence[Box | None], operands: Operands) -> Step:
    splits, ratio = op.splitKV.value.data, op.heads_per_kv

    def laid_out(box: Box, value: SSAValue, transposed: object = None) -> Box:
        groups, rows, columns = box
        return ((groups, columns, rows) if transposed else box)[-len(shape_of(value)) :]

    asked = [box for box in wanted[1:] if box is not None]
    if wanted[0] is not None:
        output = (range(1), *wanted[0])[-3:]
        asked.append((output[0], output[2 if op.oTransposed else 1]))
    result_groups, result_rows = hull(*asked)
    groups, rows = range(result_groups[0] // splits, result_groups[-1] // splits + 1), result_rows
    result_groups = range(groups.start * splits, groups.stop * splits)
    packed = result_groups, result_rows
    appended = 2 * (op.new_keys is not None)
    pairs = len(groups) * len(rows)
    if op.row_starts is not None:
        parts = [part for part, _ in sequences_in(op, operands[-1 - appended], packed)]
        groups, rows = hull(*parts) if parts else (range(1), range(1))
        pairs = sum(map(volume, parts))
    shared = range(groups[0] // ratio, groups[-1] // ratio + 1)
    _, depth, keys = whole(as_matrices(operands[1], op.kTransposed).shape)
    _, _, columns = whole(as_matrices(operands[2], op.vTransposed).shape)

    boxes = [
        (groups, rows, depth),
        (shared, depth, keys),
        (shared, keys, columns),
        (result_groups, result_rows, columns),
    ]
    *needs, made = (laid_out(box, *matrix) for box, matrix in zip(boxes, op.matrices, strict=True))
    needs += [laid_out((groups, rows, keys), value) for value in (*op.score_inputs, *op.mask_inputs)]
    # The two positions are per group, and the sinks per group and row.
    count = sum(value is not None for value in (op.current_seq_len, op.prefix_offset, op.sinks))
    per_row = operands[len(needs) : len(needs) + count]
    needs += [_broadcast_from((groups, rows)[: array.ndim], array.shape) for array in per_row]
    return Step(
        # New keys and values are read from the cache.
        _and_the_rest(needs, operands[: len(operands) - appended]) + [whole((1, 1, 1))] * appended,
        [made, packed][: len(op.results)],
        lambda evaluator, arrays: evaluator.attend(op, arrays, groups.start, rows.start, packed),
        scratch=len(keys) * (16 * pairs + 4 * len(groups) * (len(depth) + len(columns))),
    )


_RULES: dict[str, Callable[[Operation, Box, Operands, Shape], Step]] = {
    **{f"tosa.reduce_{kind}": _along_axis for kind in ("sum", "product", "max", "min", "all", "any")},
    "tosa.concat": _along_axis,
    "tosa.reverse": _along_axis,
    "tosa.argmax": _argmax,
    "tosa.transpose": _transpose,
    "tosa.pad": _pad,
    "tosa.matmul": _matmul,
    "tosa.gather": _gather,
    "tosa.scatter": _scatter,
    "tosa.slice": _slice,
    "tosa.tile": _tile,
    "tosa.reshape": _reshape,
    "tensor.collapse_shape": _reshape,
    "tensor.expand_shape": _reshape,
    "tensor.extract_slice": _slice,
    "tensor.cast": _elementwise,
    "rock.view": _view,
}
