"""Reads the operands, masks and regions of a fused op back as expressions."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Region, SSAValue

from ..dialects import rock
from ..dialects.types import shape_of
from .expr import TRUE, ZERO, Expr, Index
from .layout import Access
from .named_masks import NamedMasks
from .tracer import Tracer, read_region


def matrix_element(value: SSAValue, transposed: bool, index: Index) -> Access:
    """`index` is a group, a row and a column, as if the matrix had rank 3 and no transpose."""
    index = (index[0], index[2], index[1]) if transposed else index
    return Access(value, index[-len(shape_of(value)) :])


def read_score(op: rock.FusedGemmsOp, score: Expr, position: Index, tracer: Tracer) -> Expr:
    """What becomes of the raw `score` at a position: a query group, a query and a key."""
    return _read(op.score_body, op.score_inputs, [score], position, tracer) if op.score_body.blocks else score


def read_masks(op: rock.FusedGemmsOp, position: Index, tracer: Tracer) -> NamedMasks:
    last, offset = (
        None if value is None else tracer.element(value, [ZERO if shape_of(value) == (1,) else position[0]])
        for value in (op.current_seq_len, op.prefix_offset)
    )
    window = None if op.slidingWindowSize is None else op.slidingWindowSize.value.data
    sides = None if op.localWindow is None else op.localWindow.get_values()
    local = None if sides is None else (sides[0], sides[1])
    rest = _read(op.mask_body, op.mask_inputs, [], position, tracer) if op.mask_body.blocks else TRUE
    return NamedMasks(last, window, op.causal is not None, offset, local, rest)


def _read(
    region: Region, inputs: Sequence[SSAValue], leading: list[Expr], position: Index, tracer: Tracer
) -> Expr:
    elements = [tracer.element(value, position[-len(shape_of(value)) :]) for value in inputs]
    return read_region(region, leading + elements, position, tracer)
