"""Puts new ops in the place of old ones, and tidies up after them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import is_side_effect_free

from ..analysis.shapes import Shapes
from .dead_ops import erase_dead_ops
from .tensors import assert_requirements


@contextmanager
def replacing(function: FuncOp, shapes: Shapes) -> Iterator[list[tuple[SSAValue, SSAValue]]]:
    """The caller inserts ops, and adds each value that they make obsolete to the list, with its replacement.

    One new op may read what another replaces, so no use is moved until all are built.
    """
    block = function.body.block
    old_ops = set(block.ops)
    assert_requirements(shapes)
    replacements: list[tuple[SSAValue, SSAValue]] = []
    yield replacements
    for old, new in replacements:
        old.replace_all_uses_with(new)
    _define_before_use(block)
    _share_duplicates([op for op in block.ops if op not in old_ops])
    erase_dead_ops(block)


def _define_before_use(block: Block) -> None:
    """Moves down the users of an LSE that the source computed before its second matmul."""
    defined: set[SSAValue] = set(block.args)
    waiting: list[Operation] = []
    for op in list(block.ops):
        if not defined.issuperset(op.operands):
            waiting.append(op)
            continue
        defined.update(op.results)
        for late in list(waiting):
            if defined.issuperset(late.operands):
                waiting.remove(late)
                block.insert_op_after(block.detach_op(late), op)
                defined.update((op := late).results)


def _share_duplicates(ops: list[Operation]) -> None:
    """The layers of a model need the same constants, positions and views of their mask."""
    firsts: dict[Hashable, Operation] = {}
    for op in ops:
        if not op.regions and len(op.results) == 1 and is_side_effect_free(op):
            key = op.name, tuple(op.operands), op.result_types, tuple(op.properties.items())
            if (first := firsts.setdefault(key, op)) is not op:
                op.results[0].replace_all_uses_with(first.results[0])
