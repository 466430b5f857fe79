"""Recognises attention whose neighbouring groups are chunks of one sequence's keys."""

from __future__ import annotations

from dataclasses import replace

from xdsl.dialects.builtin import i32

from ..dialects import rock
from ..dialects.types import element_of
from .algebra import substitute
from .attention import Attention
from .expr import ZERO, Expr, Kind, leaf, range_of, variable, walk
from .fused_ops import matrix_element, read_masks, read_score
from .integers import divisors, static_factor
from .layout import Access, linearize, trace_back
from .named_masks import name_masks, unsaturated
from .tracer import Tracer, access_of


def join_key_chunks(op: rock.FusedGemmsOp, tracer: Tracer) -> tuple[Attention, int] | None:
    """The attention over all keys that `op` computes in chunks, and their number."""
    groups = tracer.shapes.matrices(op)[0][0]
    for chunks in reversed(divisors(static_factor(groups))[1:]):
        if (attention := _joined(op, chunks, tracer)) is not None:
            return attention, chunks
    return None


def _joined(op: rock.FusedGemmsOp, chunks: int, tracer: Tracer) -> Attention | None:
    (groups, queries, depths), (_, _, size), (_, _, channels) = tracer.shapes.matrices(op)
    extents, widths = (groups // chunks, queries, size * chunks), (depths, channels)
    group, query, key = variables = tuple(map(variable, extents))
    depth, channel = map(variable, widths)
    # Where the old op has the score of the new one's (group, query, key).
    old_group, old_key = group * chunks + key // size, key % size
    position, kv_group = (old_group, query, old_key), old_group // op.heads_per_kv

    indices = (old_group, query, depth), (kv_group, depth, old_key), (kv_group, old_key, channel)
    q, k, v = (
        trace_back(matrix_element(*matrix, index), tracer.shapes)
        for matrix, index in zip(op.matrices, indices, strict=False)
    )
    if any(x.uses(key) for x in q.index) or not all(
        _step(x, key, tracer) not in (None, ZERO) for x in (k, v)
    ):
        return None

    score = leaf("score", Kind.of(element_of(op.queries)), None, *range_of(i32))
    function, old = read_score(op, score, position, tracer), read_masks(op, position, tracer)
    old = replace(old, last=unsaturated(old.last), offset=unsaturated(old.offset))
    masks = name_masks(old.predicate(query, old_key), query, key)
    for x in walk(function, masks.rest, into_loads=False):
        if x in {key // size, old_key} - {key, ZERO}:
            return None
        if x.op == "load" and _step(access_of(x), key, tracer) is None:
            return None
    attention = Attention(extents, variables, op.oTransposed is not None, score, function, masks=masks)
    attention.set_matrices(q, k, v, (depth, channel), widths)
    return attention


def _step(access: Access, key: Expr, tracer: Tracer) -> Expr | None:
    """The distance between the elements for neighbouring keys, if it is always the same."""
    address = linearize(access.index, tracer.shapes.of(access.value))
    step = substitute(address, {key: key + 1}) - address
    return None if step.uses(key) else step
