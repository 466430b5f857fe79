"""Shape rules for verifiers. A size is an int, or None where only the run knows it."""

import math
from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from . import types
from .limits import MAX_ELEMENTS, MAX_RANK

Size = int | None
Shape = Sequence[Size]


def known(sizes: Iterable[int]) -> list[Size]:
    """xDSL's sizes, with None for its marker of a dynamic one."""
    return [None if size == DYNAMIC_INDEX else size for size in sizes]


def static_shape(value: SSAValue) -> list[int]:
    return list(types.shape_of(value))


def shape_of(value: SSAValue) -> list[Size]:
    return known(static_shape(value))


def check_limits(shape: Sequence[int]) -> None:
    if len(shape) > MAX_RANK:
        raise VerifyException(f"rank {len(shape)} is above the limit of {MAX_RANK}")
    if math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        raise VerifyException(f"the tensor has more elements than the limit of {MAX_ELEMENTS}")


def show(shape: Shape) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def product(sizes: Shape) -> Size:
    return None if None in sizes else math.prod(size for size in sizes if size is not None)


def total(sizes: Shape) -> Size:
    return None if None in sizes else sum(size for size in sizes if size is not None)


def common(what: str, *sizes: Size) -> Size:
    """The one size that all of `sizes` must be."""
    distinct = list(dict.fromkeys(size for size in sizes if size is not None))
    if len(distinct) > 1:
        raise VerifyException(f"{what} differ: {distinct[0]} and {distinct[1]}")
    return distinct[0] if distinct else None


def compatible(left: Shape, right: Shape) -> bool:
    return len(left) == len(right) and all(
        a == b or a is None or b is None for a, b in zip(left, right, strict=True)
    )


def check_shape(what: str, actual: Shape, expected: Shape) -> None:
    if not compatible(actual, expected):
        raise VerifyException(f"{what} has shape {show(actual)}, but must have {show(expected)}")


def ranked(what: str, value: SSAValue, rank: int) -> list[Size]:
    shape = shape_of(value)
    if len(shape) != rank:
        raise VerifyException(f"{what} must have rank {rank}, not {len(shape)}")
    return shape


def check_axis(axis: int, shape: Shape) -> None:
    if not 0 <= axis < len(shape):
        raise VerifyException(f"axis {axis} is out of range for rank {len(shape)}")


def broadcast(shapes: Sequence[Shape]) -> list[Size]:
    """The shape that operands of one rank broadcast to."""
    if len({len(shape) for shape in shapes}) == 1:
        stretched = [set(sizes) - {1} for sizes in zip(*shapes, strict=True)]
        if all(len(sizes - {None}) <= 1 for sizes in stretched):
            return [next(iter(sizes - {None} or sizes), 1) for sizes in stretched]
    raise VerifyException(f"operand shapes {' and '.join(map(show, shapes))} do not broadcast")


def reduced(shape: Shape, axis: int) -> list[Size]:
    check_axis(axis, shape)
    return [*shape[:axis], 1, *shape[axis + 1 :]]


def permuted(shape: Shape, permutation: Sequence[int]) -> list[Size]:
    if sorted(permutation) != list(range(len(shape))):
        raise VerifyException(f"{show(permutation)} is not a permutation of {len(shape)} axes")
    return [shape[axis] for axis in permutation]


def check_reshape(source: Shape, target: Shape, result: Shape) -> None:
    """`target` may hold one -1, which stands for whatever size is left."""
    if [size for size in target if size is not None and size < 0] not in ([], [-1]):
        raise VerifyException(f"the new shape {show(target)} may have one -1, and no other negative size")
    target = [None if size == -1 else size for size in target]
    check_shape("the result", result, target)
    sizes = [common("sizes", *pair) for pair in zip(target, result, strict=True)]
    count = product(source)
    fixed = math.prod(size for size in sizes if size is not None)
    if count is not None and (count % fixed if None in sizes and fixed else count != fixed):
        raise VerifyException(f"cannot reshape {show(source)} to {show(sizes)}: element counts differ")


def check_slice(source: Shape, starts: Shape, sizes: Shape, steps: Shape) -> None:
    if not len(source) == len(starts) == len(sizes) == len(steps):
        raise VerifyException(f"the slice needs one start and one size for each of {len(source)} axes")
    for axis, (extent, start, size, step) in enumerate(zip(source, starts, sizes, steps, strict=True)):
        if (start or 0) < 0 or (size or 0) < 0:
            raise VerifyException(f"the slice has a negative start or size on axis {axis}")
        if size == 0 or (start is None and (step or 0) < 0):
            continue
        first = start or 0
        for index in (first, first + ((size or 1) - 1) * (step or 0)):
            if index < 0 or (extent is not None and index >= extent):
                raise VerifyException(f"the slice reaches index {index} on axis {axis} of {show(source)}")
