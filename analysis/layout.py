"""Layout ops as index maps: where each element of a result comes from, and where it goes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects import tensor
from xdsl.dialects.builtin import bf16, f16, f32, f64
from xdsl.ir import Operation, SSAValue

from ..dialects import rock
from ..dialects.types import element_of
from ..reference.properties import axis_of, integers, kept_axes
from .affine import apply_affine_map
from .algebra import maximum, minimum, substitute
from .expr import ONE, TRUE, ZERO, Expr, Index
from .limits import MAX_INDEX_SIZE
from .shapes import Shapes

RESHAPES = ("tosa.reshape", "tosa.identity", "tensor.expand_shape", "tensor.collapse_shape", "tensor.cast")
LAYOUT_OPS = (
    *RESHAPES,
    *("tosa.transpose", "tosa.tile", "tosa.slice", "tosa.reverse", "tosa.concat"),
    *("tensor.extract_slice", "rock.view"),
)


@dataclass(frozen=True)
class Access:
    """`value[index]`."""

    value: SSAValue
    index: Index

    def at(self, values: Mapping[Expr, Expr]) -> Access:
        return Access(self.value, tuple(substitute(position, values) for position in self.index))

    @property
    def is_simple(self) -> bool:
        """Each shuffle of a tensor can double the size of an index into it."""
        return all(position.size <= MAX_INDEX_SIZE for position in self.index)


def clamped(position: Expr, extent: Expr) -> Expr:
    """The nearest index that an axis has. In this order, it is one instruction on sm_90."""
    return maximum(minimum(position, extent - 1), 0)


def linearize(index: Index, extents: Index) -> Expr:
    position = ZERO
    for digit, extent in zip(index, extents, strict=True):
        position = position * extent + digit
    return position


def delinearize(position: Expr, extents: Index) -> Index:
    digits: list[Expr] = []
    for axis in reversed(range(len(extents))):
        outermost = all(extent is ONE for extent in extents[:axis])
        digits.append(position if outermost else position % extents[axis])
        position = ZERO if outermost else position // extents[axis]
    return tuple(ZERO if n is ONE else digit for digit, n in zip(digits[::-1], extents, strict=True))


def reshape_index(index: Index, old: Index, new: Index) -> Index:
    """The index in shape `new` of the element at `index` in shape `old`."""
    # Axes mix only within runs that hold the same number of elements on both sides.
    cuts = {size: axis for axis, size in enumerate(itertools.accumulate(new, Expr.__mul__), 1)}
    ends = {size: axis for axis, size in enumerate(itertools.accumulate(old, Expr.__mul__), 1)}
    bounds = [(0, 0), *((ends[size], cuts[size]) for size in ends if size in cuts), (len(old), len(new))]
    result: Index = ()
    for (a, c), (b, d) in itertools.pairwise(bounds):
        result += delinearize(linearize(index[a:b], old[a:b]), new[c:d])
    return result


def broadcast_index(index: Index, extents: Index) -> Index:
    """The index into an operand of an elementwise op. Shifts and zero points have a rank of their own."""
    if len(index) != len(extents):
        return (ZERO,) * len(extents)
    return tuple(ZERO if extent is ONE else position for position, extent in zip(index, extents, strict=True))


def step_back(access: Access, shapes: Shapes) -> Access | None:
    """The same element in the operand of the layout op that made it; None if there is no such op."""
    earlier = _in_operand(access, shapes)
    return earlier if earlier is not None and earlier.is_simple else None


def _in_operand(access: Access, shapes: Shapes) -> Access | None:
    op, index = access.value.owner, access.index
    if not isinstance(op, Operation) or not op.operands:
        return None
    source = op.operands[0]
    if op.name in RESHAPES:
        return Access(source, reshape_index(index, shapes.of(access.value), shapes.of(source)))
    if op.name == "tosa.transpose":
        return Access(source, tuple(index[integers(op, "perms").index(axis)] for axis in range(len(index))))
    if op.name == "tosa.tile":
        return Access(source, tuple(map(Expr.__mod__, index, shapes.of(source))))
    if op.name == "tosa.slice":
        return Access(source, tuple(map(Expr.__add__, index, shapes.of(op.operands[1]))))
    if op.name == "tosa.reverse":
        axis = axis_of(op)
        return Access(source, replace_axis(index, axis, shapes.of(source)[axis] - 1 - index[axis]))
    if isinstance(op, tensor.ExtractSliceOp):
        positions = dict(zip(kept_axes(op), index, strict=True))
        starts, steps = (
            shapes.mixed(op.static_offsets, op.offsets),
            shapes.mixed(op.static_strides, op.strides),
        )
        return Access(
            source, tuple(n + positions.get(axis, ZERO) * steps[axis] for axis, n in enumerate(starts))
        )
    if isinstance(op, rock.ViewOp):
        mapped = apply_affine_map(op.map.data, index, [shapes.scalar(symbol) for symbol in op.symbols])
        return None if mapped is None else Access(source, mapped)
    if op.name == "tosa.concat":
        axis = axis_of(op)
        position = index[axis]
        for piece in op.operands:
            extent = shapes.of(piece)[axis]
            if ((position >= 0) & (position < extent)) is TRUE:
                return Access(piece, replace_axis(index, axis, position))
            position -= extent
    return None


def trace_back(access: Access, shapes: Shapes) -> Access:
    """The same element in the nearest tensor that is no mere layout of another."""
    while (earlier := step_back(access, shapes)) is not None:
        access = earlier
    return access


def trace_forward(access: Access, shapes: Shapes) -> list[Access]:
    """The chain from `access` through sole users that only move it or change its float type."""
    chain = [access]
    while (op := access.value.get_user_of_unique_use()) is not None and op.parent is _block_of(access.value):
        if op.name in RESHAPES:
            index = reshape_index(access.index, shapes.of(access.value), shapes.of(op.results[0]))
        elif op.name == "tosa.transpose":
            index = tuple(access.index[axis] for axis in integers(op, "perms"))
        elif op.name == "tosa.cast" and element_of(op.results[0]) in (f16, bf16, f32, f64):
            index = access.index
        else:
            break
        if not (access := Access(op.results[0], index)).is_simple:
            break
        chain.append(access)
    return chain


def _block_of(value: SSAValue) -> object:
    return value.owner.parent if isinstance(value.owner, Operation) else value.owner


def replace_axis(index: Index, axis: int, position: Expr) -> Index:
    return (*index[:axis], position, *index[axis + 1 :])
