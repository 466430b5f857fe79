"""What `append` writes. The function then means the same as without it, on the caches that this leaves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import i8
from xdsl.ir import Operation, SSAValue

from ..dialects.diagnostics import error_at
from ..dialects.rock import ViewOp
from ..dialects.rock_attention import FusedGemmsOp
from ..dialects.types import element_of
from .attention import as_matrices
from .caches import RESHAPES, Path, path_to
from .interpreter import evaluate, evaluating
from .layout import mapped_indices
from .numerics import round_to, saturate
from .parts import whole
from .sampling import Graph, Sliceable

Points = tuple[np.ndarray, ...]
"""Some elements of a tensor, as one vector of indices for each axis."""


@dataclass(frozen=True)
class Write:
    source: SSAValue
    argument: SSAValue
    points: Points
    numbers: np.ndarray
    """In f32, divided by the cache's scale, and not yet rounded to its type."""

    def stored(self, error: np.ndarray | float = 0) -> np.ndarray:
        """8 bits round to nearest even, and saturate."""
        numbers, element = self.numbers + error, element_of(self.argument)
        return saturate(np.rint(numbers), np.dtype(np.int8)) if element == i8 else round_to(numbers, element)


def writes_of(graph: Graph) -> list[Write]:
    writes: list[Write] = []
    for op in graph.computed:
        if isinstance(op, FusedGemmsOp) and op.new_keys is not None:
            with evaluating(op):
                writes += _writes(op, graph)
    return writes


def after(writes: Sequence[Write], graph: Graph) -> list[Sliceable]:
    """The graph's arguments, with a changed copy of each that is written to."""
    caches = {
        argument: graph.read(argument, whole(graph.outline[argument].shape)).copy()
        for argument in {write.argument for write in writes}
    }
    for write in writes:
        caches[write.argument][write.points] = write.stored()
    return list((graph.arguments | caches).values())


def _writes(op: FusedGemmsOp, graph: Graph) -> Iterator[Write]:
    assert op.new_keys is not None and op.new_values is not None and op.current_seq_len is not None
    groups, most, _ = graph.outline[op.new_keys].shape
    length = as_matrices(graph.outline[op.keys], op.kTransposed).shape[2]
    last = np.broadcast_to(graph.compute(op.current_seq_len), groups * op.heads_per_kv)[:: op.heads_per_kv]
    counts = np.full(groups, most)
    if op.row_starts is not None:
        rows = as_matrices(graph.outline[op.queries], op.qTransposed).shape[1]
        counts = np.diff(graph.outline[op.row_starts].clip(0, rows)).clip(0, most)
        counts = counts.repeat(op.numHeadsKV.value.data)

    for new, cache, keys_are_last in (
        (op.new_keys, op.keys, op.kTransposed is None),
        (op.new_values, op.values, op.vTransposed is not None),
    ):
        if (path := path_to(cache)) is None:
            raise error_at(
                op, f"{op.name}: with append, keys and values must be read from the function's arguments"
            )
        for group, (end, count) in enumerate(zip(last.astype(np.int64) + 1, counts, strict=True)):
            keys = np.arange(max(end - count, 0), min(end, length))
            if keys.size:
                axes = np.ix_([group], keys, np.arange(graph.outline[new].shape[2]))
                at, key, channel = (axis.ravel() for axis in np.broadcast_arrays(*axes))
                numbers = _read(graph, new, (at, key - (end - count), channel)).astype(np.float32)
                points = (at, channel, key) if keys_are_last else (at, key, channel)
                yield Write(
                    new, path.argument, *_trace(path, points[-graph.outline[cache].ndim :], numbers, graph)
                )


def _read(graph: Graph, value: SSAValue, points: Points) -> np.ndarray:
    box = tuple(range(int(index.min()), int(index.max()) + 1) for index in points)
    local = tuple(index - axis.start for index, axis in zip(points, box, strict=True))
    return graph.compute(value, box)[local]


def _trace(path: Path, points: Points, numbers: np.ndarray, graph: Graph) -> tuple[Points, np.ndarray]:
    """Where these elements of K or V are stored, and what must be there for them to be `numbers`."""
    scale, has_room = np.ones_like(numbers), np.ones(numbers.shape, np.bool_)
    for op, position in path.steps:
        shape = graph.outline[op.operands[position]].shape
        if op.name == "tosa.mul":
            factor = op.operands[1 - position]
            scale *= _read(graph, factor, _broadcast_from(points, graph.outline[factor].shape))
            points = _broadcast_from(points, shape)
        elif op.name == "tosa.gather":
            rows = _read(graph, op.operands[1], points[:2]).astype(np.int64)
            has_room &= (rows >= 0) & (rows < shape[1])
            points = points[0], rows.clip(0, shape[1] - 1), points[2]
        elif op.name not in ("tosa.cast", "tosa.identity"):
            points = _moved_from(op, points, graph)
    return tuple(index[has_room] for index in points), (numbers / scale)[has_room]


def _broadcast_from(points: Points, shape: Sequence[int]) -> Points:
    return tuple(index % extent for index, extent in zip(points, shape, strict=True))


def _moved_from(op: Operation, points: Points, graph: Graph) -> Points:
    source, *others = (graph.outline[operand] for operand in op.operands)
    if isinstance(op, ViewOp):
        return tuple(np.broadcast_to(x, points[0].shape) for x in mapped_indices(op, source, others, points))
    if op.name in RESHAPES:
        return np.unravel_index(
            np.ravel_multi_index(points, graph.outline[op.results[0]].shape), source.shape
        )
    # The op itself moves each element's coordinates to where the element goes.
    coordinates = (np.broadcast_to(axis, source.shape) for axis in np.indices(source.shape, sparse=True))
    return tuple(evaluate(op, [axis, *others])[0][points] for axis in coordinates)
