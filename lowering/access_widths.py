"""How many neighbouring elements of a tile one instruction may load or store, in a dense, aligned buffer."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import DYNAMIC_INDEX, IntegerType
from xdsl.ir import BlockArgument, Operation, SSAValue

from ..dialects import blockwise, rock
from ..dialects.constants import constant_array
from ..dialects.types import element_of, shape_of
from .problem import bytes_of

WIDEST = 16
"""Bytes."""


def access_width(op: blockwise.LoadOp | blockwise.StoreOp, axis: int) -> int:
    tile = op.result if isinstance(op, blockwise.LoadOp) else op.value
    width = min(WIDEST // bytes_of(tile), shape_of(tile)[axis])
    while width > 1 and not _Groups(width).is_one_access(op, axis):
        width //= 2
    return width


def is_elementwise(op: Operation) -> bool:
    """Whether an element of its result depends only on the operands' elements in the same place."""
    kinds = blockwise.CompareOp | blockwise.SelectOp | blockwise.FractionOp | rock.ConvertOp
    return isinstance(op, kinds | blockwise.LoadOp) or op.dialect_name() in ("arith", "math")


@dataclass(frozen=True)
class _Group:
    """Along a group, a value stays the same or rises in steps of 1. `factor` divides the first."""

    rises: bool = False
    factor: int = 1


class _Groups:
    """Looks at tiles in aligned groups of `width` elements along one axis."""

    def __init__(self, width: int):
        self.width = width
        self._known: dict[tuple[SSAValue, int | None], _Group | None] = {}

    def is_one_access(self, op: blockwise.LoadOp | blockwise.StoreOp, axis: int) -> bool:
        if op.mask is not None and self.of(op.mask, axis) is None:
            return False
        shape, rising = shape_of(op.buffer), 0
        for place, index in enumerate(op.indices):
            inner, group = shape[place + 1 :], self.of(index, axis)
            stride_factor = math.prod(n for n in inner if n != DYNAMIC_INDEX)
            if group is None or group.factor * stride_factor % self.width:
                return False
            if group.rises and any(n != 1 for n in inner):
                return False
            rising += group.rises
        return rising == 1

    def of(self, value: SSAValue, axis: int | None) -> _Group | None:
        """None if it is neither. With no axis, each element is a group."""
        key = value, axis if shape_of(value) else None
        if key not in self._known:
            self._known[key] = self._derive(*key) or (_Group() if key[1] is None else None)
        return self._known[key]

    def _derive(self, value: SSAValue, axis: int | None) -> _Group | None:
        op = value.owner
        if not isinstance(op, Operation):
            assert isinstance(value, BlockArgument)
            loop = op.parent_op()
            if not isinstance(loop, scf.ForOp) or value.index > 0:
                return None
            return self._either([self.of(x, None) for x in (loop.lb, loop.step)])
        if (number := _number(value)) is not None:
            return _Group(factor=number)
        if isinstance(op, blockwise.RangeOp):
            return None if axis is None else _Group(True, self.width)
        if isinstance(op, blockwise.BroadcastOp):
            kept = op.axes.get_values()
            return self.of(op.input, kept.index(axis) if axis in kept else None)
        if not is_elementwise(op):
            return None
        groups = [self.of(operand, axis) for operand in op.operands]
        if not all(groups):
            return None
        return self._combined(op, [group for group in groups if group])

    def _combined(self, op: Operation, groups: list[_Group]) -> _Group | None:
        rises, name = [group.rises for group in groups], op.name.partition(".")[2]
        aligned = all(group.factor % self.width == 0 for group in groups)
        factor = math.gcd(*(group.factor for group in groups))
        if (name == "addi" and sum(rises) < 2) or (name == "subi" and not rises[1]):
            return _Group(any(rises), factor)
        if isinstance(op, rock.ConvertOp) and all(map(_is_index, (op.input, op.result))):
            return _Group(rises[0], math.gcd(factor, 2**16))
        if name in ("remsi", "divsi", "floordivsi") and rises == [True, False] and aligned:
            return _Group(True, factor) if name == "remsi" else _Group()
        if aligned and (blockwise.predicate_of(op), rises) in (("lt", [True, False]), ("le", [False, True])):
            return _Group()  # the bound falls between two groups
        if any(rises):
            return None
        if name == "muli":
            return _Group(factor=groups[0].factor * groups[1].factor)
        if name in ("minsi", "maxsi", "remsi", "select"):
            return self._either([*groups[-2:]])
        return _Group()

    @staticmethod
    def _either(groups: list[_Group | None]) -> _Group:
        return _Group(factor=math.gcd(*(group.factor if group else 1 for group in groups)))


def _is_index(value: SSAValue) -> bool:
    type = element_of(value)
    return isinstance(type, IntegerType) and type.bitwidth >= 32


def _number(value: SSAValue) -> int | None:
    """Of a splat of integers."""
    array = constant_array(value.owner)
    is_splat = array is not None and (array.size == 1 or not any(array.strides))
    return abs(int(array.flat[0])) if array is not None and is_splat and _is_index(value) else None
