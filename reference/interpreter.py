"""Evaluates ops."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.dialects.cf import AssertOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..dialects.constants import constant_array
from ..dialects.diagnostics import error_at
from ..dialects.rock_attention import FusedGemmsOp
from ..dialects.tosa import ShapeType
from ..dialects.types import element_of, shape_of
from .attention import Part, attend
from .elementwise import ELEMENTWISE, broadcast_shape
from .layout import LAYOUT
from .numerics import round_to, unbroadcast, widened
from .reductions import REDUCTIONS

T = TypeVar("T")

_CONSTANTS = ("tosa.const", "tosa.const_shape", "arith.constant")


def can_evaluate(op: Operation) -> bool:
    tables = (ELEMENTWISE, LAYOUT, REDUCTIONS, _CONSTANTS)
    return isinstance(op, FusedGemmsOp | AssertOp) or any(op.name in table for table in tables)


@contextmanager
def evaluating(op: Operation) -> Iterator[None]:
    """Overflow and NaN are results like any other. Sizes that clash only at run time are the op's error."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (ValueError, IndexError) as error:
        raise error_at(op, f"{op.name} cannot be evaluated: {error}") from error


class Evaluator:
    """Gives each op the meaning that its dialect states. A subclass may compute or round otherwise."""

    def __init__(self, leaks: bool = False):
        self.leaks = leaks
        """Whether attention ops let a hidden NaN in V through wherever the rules of meaning allow it."""

    def evaluate(self, op: Operation, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        operands = [np.asarray(operand) for operand in operands]
        if isinstance(op, FusedGemmsOp):
            return self.attend(op, operands)
        with evaluating(op):
            if op.name in ELEMENTWISE:
                # A broadcast operand is computed on once, so a splat stays a splat.
                result = self.compute(op, [widened(unbroadcast(operand)) for operand in operands])
                result, shape = self.round(result, op.results[0]), broadcast_shape(op, operands)
                return [result if result.shape == shape else np.broadcast_to(result, shape)]
            if op.name in REDUCTIONS:
                return [self.round(self.compute(op, [widened(x) for x in operands]), op.results[0])]
            if op.name in LAYOUT:
                return [np.asarray(LAYOUT[op.name](op, *operands))]
        if isinstance(op, AssertOp):
            if not operands[0]:
                raise error_at(op, op.msg.data)
            return []
        if (constant := constant_array(op)) is None:
            raise error_at(op, f"the reference cannot evaluate {op.name}")
        # MLIR may spell the empty shape with one element, which means nothing.
        return [constant[:0] if op.results[0].type == ShapeType(0) else constant]

    def attend(
        self,
        op: FusedGemmsOp,
        operands: Sequence[np.ndarray],
        first_group: int = 0,
        first_row: int = 0,
        packed: Part | None = None,
    ) -> list[np.ndarray]:
        with evaluating(op):
            results = attend(op, operands, self.evaluate, first_group, first_row, self.leaks, packed)
            return [self.round(array, value) for array, value in zip(results, op.results, strict=True)]

    def compute(self, op: Operation, operands: list[np.ndarray]) -> np.ndarray:
        """The result of an elementwise op or a reduction, before rounding."""
        return np.asarray((ELEMENTWISE.get(op.name) or REDUCTIONS[op.name])(op, *operands))

    def round(self, array: np.ndarray, value: SSAValue) -> np.ndarray:
        return round_to(array, element_of(value))


def evaluate(op: Operation, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The results of one op. They may be read-only, and may share memory with the operands."""
    return Evaluator().evaluate(op, operands)


def body_and_results(function: FuncOp) -> tuple[list[Operation], list[SSAValue]]:
    *body, terminator = function.body.block.ops
    return body, list(terminator.operands)


def execute(
    ops: Sequence[Operation],
    known: dict[SSAValue, T],
    step: Callable[[Operation, list[T]], list[T]],
    wanted: Sequence[SSAValue],
) -> list[T]:
    """Extends `known` by `step`, op by op, and forgets each value after its last use."""
    last_user = {value: op for op in ops for value in (*op.results, *op.operands)}
    for value in wanted:
        last_user.pop(value, None)
    for op in ops:
        known.update(zip(op.results, step(op, [known[operand] for operand in op.operands]), strict=True))
        for value in (*op.results, *op.operands):
            if last_user.get(value) is op:
                known.pop(value, None)
    return [known[value] for value in wanted]


def fits(shape: Sequence[int], value: SSAValue) -> bool:
    """Whether an array of this shape can stand for the value."""
    declared = shape_of(value)
    return len(shape) == len(declared) and all(
        extent in (actual, DYNAMIC_INDEX) for actual, extent in zip(shape, declared, strict=True)
    )


def check_arguments(function: FuncOp, shapes: Sequence[Sequence[int]]) -> None:
    if len(shapes) != len(function.args):
        raise error_at(function, f"the function takes {len(function.args)} argument(s), not {len(shapes)}")
    for argument, shape in zip(function.args, shapes, strict=True):
        if not fits(shape, argument):
            raise error_at(
                function, f"argument {argument.index} has shape {list(shape)}, not {argument.type}"
            )
