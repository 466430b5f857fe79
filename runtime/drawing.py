"""Seeded arguments that exercise a graph: positions fall among the keys, and masks hide a few of them.

What an argument is for is guessed from the ops that it reaches. A wrong guess makes a duller test, no more.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from xdsl.dialects.builtin import IndexType, i8
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..dialects.constants import numpy_dtype
from ..dialects.rock_attention import FusedGemmsOp
from ..dialects.types import element_of
from ..reference.attention import as_matrices
from ..reference.caches import Path, cache_paths, path_to
from ..reference.layout import LAYOUT
from ..reference.numerics import is_float, round_to
from ..reference.parts import Outline
from ..reference.sampling import Graph, placeholder
from .arrays import to_torch

_PERIOD = 1_000_003
"""A larger tensor repeats this many values. It is prime, so that rows and heads still differ."""
_I8_DEVIATION = 32
"""Of a cache whose scale brings it back to about 1."""
_COMPARISONS = ("tosa.equal", "tosa.greater", "tosa.greater_equal")


def draw_arguments(
    function: FuncOp, sizes: Sequence[Sequence[int]], seed: int, device: str = "cpu"
) -> list[torch.Tensor | int]:
    """`sizes` has each tensor's shape, and each index's value. A seed gives the same on every device."""
    stand_ins = [
        np.array(size[0]) if isinstance(argument.type, IndexType) else placeholder(size, argument)
        for argument, size in zip(function.args, sizes, strict=True)
    ]
    outline, paths = Graph(function, stand_ins).outline, cache_paths(function)
    tensors: list[torch.Tensor | int] = []
    for argument, shape in zip(function.args, sizes, strict=True):
        if isinstance(argument.type, IndexType):
            tensors.append(shape[0])
            continue
        size, element = math.prod(shape), element_of(argument)
        generator, count = np.random.default_rng([seed, argument.index]), min(size, _PERIOD)
        values = _cache_values(argument, count, paths, outline, generator)
        values = round_to(_values(argument, count, outline, generator) if values is None else values, element)
        # Repeating the bytes serves every dtype, even those that PyTorch hardly supports.
        period = to_torch(values, element).to(device)
        repeated = period.view(torch.uint8).repeat(math.ceil(size / _PERIOD)) if size > _PERIOD else period
        tensors.append(repeated.view(period.dtype)[:size].reshape(tuple(shape)))
    return tensors


def _cache_values(
    argument: SSAValue, count: int, paths: Sequence[Path], outline: Outline, generator: np.random.Generator
) -> np.ndarray | None:
    """For a page table, a cache of i8 or a scale. No two entries of a table name the same page."""
    for path in (path for path in paths if outline[path.argument].ndim > 2):
        for op, _ in path.steps:
            if op.name == "tosa.gather" and _stored_in(op.operands[1]) is argument:
                return generator.permutation(_positions(outline[op.operands[0]].shape[1], count, generator))
        scales = [x for x in map(_stored_in, path.scales) if x is not None and is_float(element_of(x))]
        is_i8 = path.is_quantised and element_of(path.argument) == i8
        deviation = _I8_DEVIATION if is_i8 and scales else 2 if is_i8 else 1
        if argument in scales:
            return generator.uniform(0.5, 1.5, count) / (deviation if argument is scales[0] else 1)
        if argument is path.argument and is_i8:
            return np.rint(generator.standard_normal(count) * deviation).clip(-128, 127)
    return None


def _stored_in(value: SSAValue) -> SSAValue | None:
    return None if (path := path_to(value)) is None else path.argument


def _values(argument: SSAValue, count: int, outline: Outline, generator: np.random.Generator) -> np.ndarray:
    dtype = numpy_dtype(element_of(argument))
    if dtype.kind == "f":
        return generator.standard_normal(count) * _deviation(argument, outline)
    uses = list(_uses(argument))
    if dtype.kind != "b" and (limits := [limit for use in uses if (limit := _limit(*use[:2], outline))]):
        return _positions(min(*limits, np.iinfo(dtype).max), count, generator)
    if (
        any(op.name == "tosa.matmul" or isinstance(op, FusedGemmsOp) for op, _, _ in uses)
        and dtype.kind != "b"
    ):
        return generator.integers(-4 if dtype.kind == "i" else 0, 5, count)
    true_hides = any(
        negated != _selects_fill(op, outline) for op, _, negated in uses if op.name == "tosa.select"
    )
    return generator.random(count) < (0.15 if true_hides else 0.85)


def _uses(argument: SSAValue) -> Iterator[tuple[Operation, int, bool]]:
    """Each op and operand position that an integer or boolean reaches, and whether it is negated there."""
    pending, seen = [(argument, False)], {argument}
    while pending:
        value, negated = pending.pop()
        for use in value.uses:
            op = use.operation
            yield op, use.index, negated
            for result in op.results:
                is_data = op.name != "tosa.matmul" and op.name not in ("tosa.dim", "tensor.dim")
                if is_data and result not in seen and not is_float(element_of(result)):
                    seen.add(result)
                    pending.append((result, negated != (op.name == "tosa.logical_not")))


def _limit(op: Operation, position: int, outline: Outline) -> int | None:
    """How many positions there are, if this operand is a position."""
    operand = op.operands[position]
    if op.name in ("tosa.gather", "tosa.scatter") and position == 1:
        return outline[op.operands[0]].shape[1]
    if op.name in _COMPARISONS and outline[op.operands[1 - position]].size > 1:
        return [extent for extent in outline[op.results[0]].shape if extent != 1][-1]
    if isinstance(op, FusedGemmsOp) and operand is op.row_starts:
        return as_matrices(outline[op.queries], op.qTransposed).shape[1] + 1
    if isinstance(op, FusedGemmsOp) and operand in (op.current_seq_len, op.prefix_offset):
        keys = as_matrices(outline[op.keys], op.kTransposed).shape[2]
        rows = as_matrices(outline[op.queries], op.qTransposed).shape[1]
        return keys if operand is op.current_seq_len else max(1, keys - rows + 1)
    return None


def _positions(limit: int, count: int, generator: np.random.Generator) -> np.ndarray:
    """One from each of `count` equal stretches below `limit`. A lone one is late, where windows bite."""
    edges = np.arange(count + 1) * limit // max(1, count) if count != 1 else np.array([limit // 2, limit])
    return generator.integers(edges[:-1], np.maximum(edges[1:], edges[:-1] + 1))


def _selects_fill(select: Operation, outline: Outline) -> bool:
    on_true = outline[select.operands[1]]
    return on_true.size > 0 and on_true.flat[0] < -1e3


def _deviation(argument: SSAValue, outline: Outline) -> float:
    """Under 1 where a product would otherwise grow with its length: for weights, and for unscaled queries."""
    pending = [argument]
    while pending:
        for use in pending.pop().uses:
            op = use.operation
            if op.name == "tosa.matmul" and use.index == 1 and outline[argument].ndim == 2:
                return max(1, outline[op.operands[1]].shape[1]) ** -0.5
            if isinstance(op, FusedGemmsOp) and use.index == 0:
                return max(1, as_matrices(outline[op.queries], op.qTransposed).shape[2]) ** -0.25
            if op.name in LAYOUT and use.index == 0:
                pending += op.results
    return 1.0
