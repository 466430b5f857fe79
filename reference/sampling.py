"""Evaluates a function on some boxes of its results, at a cost that does not grow with the other rows.

A backward pass finds the box of each value that a box of a result needs; a forward pass computes those.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..dialects.constants import numpy_dtype
from ..dialects.diagnostics import error_at
from ..dialects.rock import ViewOp
from ..dialects.rock_attention import FusedGemmsOp
from ..dialects.types import element_of, shape_of
from .attention import result_shapes
from .interpreter import Evaluator, body_and_results, check_arguments, evaluate, evaluating, execute
from .layout import view_shape
from .numerics import round_to
from .parts import Box, Step, hull, plan, volume, whole, within
from .properties import axis_of

BUDGET = 1 << 29
"""A function that computes no more elements is evaluated whole. The boxes of a result get twice as many."""
MOST_BOXES, FEWEST_BOXES = 32, 4
LARGEST_VALUE = 1 << 29
"""A sample that needs more elements of one value than this is refused, and does not exhaust the memory."""


class Sliceable(Protocol):
    """An array, or anything that gives one when sliced: a large tensor need not be converted whole."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any, /) -> Any: ...


def placeholder(shape: Sequence[int], value: SSAValue) -> np.ndarray:
    return np.broadcast_to(np.zeros((), numpy_dtype(element_of(value))), shape)


def _is_known_up_front(op: Operation) -> bool:
    """Constants, and the arithmetic on shapes."""
    return not op.operands or not any(isinstance(result.type, TensorType) for result in op.results)


def _result_shapes(op: Operation, operands: list[np.ndarray]) -> Sequence[Sequence[int]]:
    declared = [shape_of(result) for result in op.results]
    if not any(DYNAMIC_INDEX in shape for shape in declared):
        return declared
    if isinstance(op, FusedGemmsOp):
        return result_shapes(op, operands)
    if isinstance(op, ViewOp):
        return [view_shape(op, operands[1:])]
    shape = list(operands[0].shape)
    if op.name == "tosa.matmul":
        return [(max(shape[0], len(operands[1])), shape[1], operands[1].shape[2])]
    if op.name.startswith("tosa.reduce_"):
        shape[axis_of(op)] = 1
        return [shape]
    if op.name == "tosa.concat":
        shape[axis_of(op)] = sum(operand.shape[axis_of(op)] for operand in operands)
        return [shape]
    # Elementwise ops and most layout ops turn placeholders into placeholders, at no cost.
    return [array.shape for array in evaluate(op, operands)]


class Sample:
    """The steps that compute given boxes of some values."""

    def __init__(self, graph: "Graph", boxes: Sequence[tuple[SSAValue, Box]]):
        self.graph, self.boxes = graph, boxes
        self.steps: dict[Operation, Step] = {}
        self.needs: dict[SSAValue, Box] = {}
        self._need(boxes)
        for op in reversed(graph.computed):
            if any(result in self.needs for result in op.results):
                wanted = [self.needs.pop(result, None) for result in op.results]
                with evaluating(op):
                    self.steps[op] = step = plan(op, wanted, graph.outline)
                self._need(list(zip(op.operands, step.needs, strict=True)))
        # `needs` is now down to arguments and constants.
        sizes = [volume(box) for value, box in self.needs.items() if value in graph.arguments]
        sizes += [volume(box) for step in self.steps.values() for box in step.makes]
        self.largest = max(sizes, default=0)
        self.cost = sum(sizes) + sum(step.scratch for step in self.steps.values())

    def _need(self, boxes: Sequence[tuple[SSAValue, Box]]) -> None:
        for value, box in boxes:
            self.needs[value] = hull(box, self.needs.get(value, box))

    def evaluate(self, *evaluators: Evaluator) -> list[list[np.ndarray]]:
        """The contents of the boxes, by each evaluator."""
        if self.largest > LARGEST_VALUE:
            raise error_at(
                self.graph.function,
                f"too large to verify: even a few result rows need a tensor of {self.largest:,} elements",
            )
        inputs = {value: (box, self.graph.read(value, box)) for value, box in self.needs.items()}
        return [self._forward(evaluator, dict(inputs)) for evaluator in evaluators]

    def _forward(
        self, evaluator: Evaluator, known: dict[SSAValue, tuple[Box, np.ndarray]]
    ) -> list[np.ndarray]:
        def cut(parts: list[tuple[Box, np.ndarray]], boxes: list[Box]) -> list[np.ndarray]:
            return [array[within(box, held)] for (held, array), box in zip(parts, boxes, strict=True)]

        def run_step(op: Operation, parts: list[tuple[Box, np.ndarray]]) -> list[tuple[Box, np.ndarray]]:
            step = self.steps[op]
            operands = cut(parts, step.needs)
            arrays = step.compute(evaluator, operands) if step.compute else evaluator.evaluate(op, operands)
            return list(zip(step.makes, map(np.asarray, arrays), strict=True))

        parts = execute(list(reversed(self.steps)), known, run_step, [value for value, _ in self.boxes])
        return cut(parts, [box for _, box in self.boxes])


class Graph:
    """A function with its arguments, and so with a size for every `?`."""

    def __init__(self, function: FuncOp, arguments: Sequence[Sliceable]):
        check_arguments(function, [argument.shape for argument in arguments])
        self.function = function
        self.arguments: dict[SSAValue, Sliceable] = dict(zip(function.args, arguments, strict=True))
        body, self.results = body_and_results(function)
        self.computed = [op for op in body if not _is_known_up_front(op)]
        self.outline: dict[SSAValue, np.ndarray] = {
            value: placeholder(array.shape, value) if array.shape else self.read(value, ())
            for value, array in self.arguments.items()
        }
        for op in body:
            operands = [self.outline[operand] for operand in op.operands]
            if _is_known_up_front(op):
                arrays = evaluate(op, operands)
            else:
                with evaluating(op):
                    arrays = [*map(placeholder, _result_shapes(op, operands), op.results)]
            self.outline.update(zip(op.results, arrays, strict=True))
        for op in self.computed:
            if isinstance(op, FusedGemmsOp) and op.row_starts is not None:
                self.outline[op.row_starts] = self.compute(op.row_starts)

    def compute(self, value: SSAValue, box: Box | None = None) -> np.ndarray:
        """A part of any value, or all of it, as the function is written."""
        box = whole(self.outline[value].shape) if box is None else box
        return Sample(self, [(value, box)]).evaluate(Evaluator())[0][0]

    def read(self, value: SSAValue, box: Box) -> np.ndarray:
        if value in self.arguments:
            return round_to(self.arguments[value][within(box)], element_of(value))
        return self.outline[value][within(box)]

    def samples(self, budget: int = BUDGET) -> Iterator[tuple[list[int], Sample]]:
        """Samples that cover or span all results, each with the numbers of the results that it holds."""
        everything = Sample(self, [(value, whole(self.outline[value].shape)) for value in self.results])
        if everything.cost <= budget:
            yield list(range(len(self.results))), everything
            return
        for index, value in enumerate(self.results):
            if self.outline[value].size:
                yield from (([index], sample) for sample in self._samples_of(value, budget))

    def _samples_of(self, value: SSAValue, budget: int) -> Iterator[Sample]:
        shape = self.outline[value].shape

        def around(point: Sequence[int], size: Sequence[int]) -> Sample:
            starts = [at // length * length for at, length in zip(point, size, strict=True)]
            stops = np.minimum(np.add(starts, size), shape).tolist()
            return Sample(self, [(value, tuple(map(range, starts, stops)))])

        # A box doubles along its last axis, so that rows are whole, and then along the cheapest one.
        origin, sizes = [0] * len(shape), [[1] * len(shape)]
        limit = max(2 * budget // MOST_BOXES, 3 * around(origin, sizes[0]).cost)
        while True:
            size, choices = sizes[-1], []
            for axis in (axis for axis in range(len(shape)) if size[axis] < shape[axis]):
                doubled = [*size[:axis], min(2 * size[axis], shape[axis]), *size[axis + 1 :]]
                if (cost := around(origin, doubled).cost) <= limit:
                    choices.append((axis != len(shape) - 1, cost, doubled))
            if not choices:
                break
            sizes.append(min(choices)[2])

        count = min(max(2 * budget // max(1, around(origin, size).cost), FEWEST_BOXES), MOST_BOXES)
        for point in _spread(shape, size, count):
            # A box that straddles two heads may need far more than the first did; a smaller one will not.
            samples = (around(point, smaller) for smaller in reversed(sizes))
            yield next((sample for sample in samples if sample.cost <= 2 * limit), around(point, sizes[0]))


def _spread(shape: Sequence[int], size: Sequence[int], count: int) -> list[tuple[int, ...]]:
    """A point in each of up to `count` boxes: the first, the last, and others spread over every axis."""
    grid = [math.ceil(extent / length) for extent, length in zip(shape, size, strict=True)]
    if math.prod(grid) <= count:
        cells = list(np.ndindex(*grid))
    else:
        generator = np.random.default_rng(0)
        order = [[0, *generator.permutation(np.arange(1, count - 1)), count - 1] for _ in grid]
        spaced = [np.linspace(0, cells - 1, count).round().astype(int) for cells in grid]
        cells = list(
            zip(
                *(steps[shuffled].tolist() for steps, shuffled in zip(spaced, order, strict=True)),
                strict=True,
            )
        )
    ends = (np.minimum(np.multiply(np.add(cell, 1), size), shape) - 1 for cell in dict.fromkeys(cells))
    return [tuple(end.astype(int).tolist()) for end in ends]
