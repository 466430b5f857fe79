"""Builds a fused op, with its views and regions, from what the analysis found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, UnitAttr, f32, i1, i32
from xdsl.ir import Attribute, Region, SSAValue

from ..analysis.attention import Attention, Matrix
from ..analysis.expr import TRUE, Kind
from ..dialects import rock
from .tensors import TensorBuilder


def insert_fused_op(
    kind: type[rock.FusedGemmsOp],
    attention: Attention,
    result_types: Sequence[Attribute],
    tensors: TensorBuilder,
    other_properties: Mapping[str, Attribute] | None = None,
    row_starts: SSAValue | None = None,
    appended: Sequence[SSAValue] = (),
) -> rock.FusedGemmsOp:
    """The last arguments give what `attention` has no say in."""
    masks, variables, extents = attention.masks, attention.variables, attention.extents
    (q, q_flipped), (k, k_flipped), (v, v_flipped) = (_as_stored(x, tensors) for x in attention.matrices)
    flags = {
        "causal": masks.causal,
        "qTransposed": q_flipped,
        "kTransposed": not k_flipped,
        "vTransposed": v_flipped,
        "oTransposed": attention.transposed,
    }
    properties = {
        **(other_properties or {}),
        "numHeadsQ": IntegerAttr(attention.heads[0], i32),
        "numHeadsKV": IntegerAttr(attention.heads[1], i32),
        "slidingWindowSize": None if masks.window is None else IntegerAttr(masks.window, i32),
        "localWindow": None if masks.local is None else DenseArrayBase.from_list(i32, masks.local),
        **{name: UnitAttr() if is_set else None for name, is_set in flags.items()},
    }
    positions = [
        None if x is None else tensors.computed(x, i32, variables[:1], extents[:1])
        for x in (masks.last, masks.offset)
    ]
    sink = attention.sink
    sinks = None if sink is None else tensors.computed(sink, f32, variables[:2], extents[:2])
    score, mask, tables = ([], Region()), ([], Region()), list[SSAValue]()
    if attention.score_function is not attention.score:
        leading = [(attention.score, i32 if attention.score.kind is Kind.INT else f32)]
        score = tensors.region(attention.score_function, f32, leading, variables, extents, tables)
    if masks.rest is not TRUE:
        mask = tensors.region(masks.rest, i1, [], variables, extents, tables)
    op = kind.build(
        operands=[
            q,
            k,
            v,
            score[0],
            mask[0],
            *positions,
            sinks,
            tables,
            row_starts,
            appended[:1],
            appended[1:],
        ],
        result_types=[result_types[0], result_types[1:]],
        properties=properties,
        regions=[score[1], mask[1]],
    )
    tensors.insert(op)
    return op


def _as_stored(matrix: Matrix, tensors: TensorBuilder) -> tuple[SSAValue, bool]:
    """A view the way round that it is stored, so that a plain argument needs none; and if that is flipped."""
    access, variables, extents = matrix
    flipped = any(last.uses(variables[1]) and not last.uses(variables[2]) for last in access.index[-1:])
    order = (0, 2, 1) if flipped else (0, 1, 2)
    return tensors.view(access, *(tuple(x[n] for n in order) for x in (variables, extents))), flipped
