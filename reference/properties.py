"""An op's properties as Python values."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Operation

from ..dialects.types import shape_of

T = TypeVar("T")


def _property(op: Operation, name: str) -> Any:
    return cast(Any, op.properties[name])


def number(op: Operation, name: str) -> Any:
    """An integer, float or boolean property."""
    return _property(op, name).value.data


def integers(op: Operation, name: str) -> tuple[int, ...]:
    return tuple(_property(op, name).get_values())


def axis_of(op: Operation) -> int:
    return number(op, "axis")


def axis_groups(op: Operation) -> list[list[int]]:
    """The axes that a `tensor.collapse_shape` merges, or a `tensor.expand_shape` makes."""
    return [[axis.value.data for axis in group] for group in _property(op, "reassociation")]


def ignores_nan(op: Operation) -> bool:
    return "nan_mode" in op.properties and _property(op, "nan_mode").data == "IGNORE"


def with_dynamic(static: Sequence[int], dynamic: Sequence[T]) -> list[int | T]:
    """`static`, with each `?` replaced by the next of `dynamic`."""
    remaining = iter(dynamic)
    return [next(remaining) if entry == DYNAMIC_INDEX else entry for entry in static]


def slice_bounds(op: Operation, dynamic: Sequence[T]) -> list[tuple[int | T, int | T, int | T]]:
    """Offset, size and stride per axis of a `tensor.extract_slice` whose index operands are `dynamic`."""
    static = [entry for part in ("offsets", "sizes", "strides") for entry in integers(op, f"static_{part}")]
    entries, rank = with_dynamic(static, dynamic), len(static) // 3
    return [(entries[axis], entries[rank + axis], entries[2 * rank + axis]) for axis in range(rank)]


def kept_axes(op: Operation) -> list[int]:
    """The source axes that the result of a `tensor.extract_slice` keeps; it may drop those of size 1."""
    kept: list[int] = []
    result_shape = shape_of(op.results[0])
    for axis, size in enumerate(integers(op, "static_sizes")):
        if len(kept) < len(result_shape) and size == result_shape[len(kept)]:
            kept.append(axis)
    return kept
