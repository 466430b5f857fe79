"""Cheap facts about how values flow, which spare the tracer the matmuls that cannot be attention."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import Block, Operation, SSAValue

from .elementwise import is_elementwise
from .layout import LAYOUT_OPS


def is_transparent(op: Operation) -> bool:
    """Whether the tracer may look through the op."""
    return is_elementwise(op) or op.name in (*LAYOUT_OPS, "tosa.gather")


def computed_from(name: str, block: Block) -> set[SSAValue]:
    """The results of the ops of this name, and whatever transparent ops and reductions make of them."""
    values: set[SSAValue] = set()
    for op in block.ops:
        passes = is_transparent(op) or op.name.startswith("tosa.reduce_")
        if op.name == name or (passes and not values.isdisjoint(op.operands)):
            values.update(op.results)
    return values


def sole_consumers(block: Block) -> dict[Operation, Operation | None]:
    """For each op, the one op that all its paths through transparent ops end in. None if there are more."""
    consumers: dict[Operation, Operation | None] = {}
    for op in reversed(block.ops):
        users = [use.operation for result in op.results for use in result.uses]
        ends = {consumers.get(user) if is_transparent(user) else user for user in users}
        consumers[op] = ends.pop() if len(ends) == 1 else None
    return consumers


def dependents(value: SSAValue, passes: Callable[[Operation], bool]) -> set[SSAValue]:
    """`value`, and whatever is computed from it by ops that `passes` accepts."""
    reached, stack = {value}, [value]
    while stack:
        for op in (use.operation for use in stack.pop().uses):
            if passes(op) and reached.isdisjoint(op.results):
                reached.update(op.results)
                stack += op.results
    return reached
