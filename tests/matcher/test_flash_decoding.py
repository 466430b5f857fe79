"""Graphs that split their keys by hand."""

import attnc
import numpy as np
import pytest
from attnc.dialects.tosa_builder import Graph
from matching import check, fused, ops, softmax_parts
from xdsl.dialects.builtin import f32, i32, i64

BATCH, KV_HEADS, QUERIES, KEYS = 2, 2, 3, 24


def split_graph(chunks=4, ratio=1, mask=None, interleaved=False, lse=True, position=i32, bias=False):
    graph, heads, size = Graph(), KV_HEADS * ratio, KEYS // chunks

    def split(x):
        if interleaved:
            return x.reshape(BATCH, heads, size, chunks, 8).transpose(0, 1, 3, 2, 4)
        return x.reshape(BATCH, heads, chunks, size, 8)

    q = graph.argument((BATCH, heads, 1, QUERIES, 8), f32).tile(1, 1, chunks, 1, 1)
    k, v = (split(graph.argument((BATCH, KV_HEADS, KEYS, 8), f32).repeat(ratio, 1)) for _ in "kv")
    scores = (q @ k.transpose(0, 1, 2, 4, 3)) * 0.5
    if bias:
        scores += graph.argument((QUERIES, KEYS), f32).reshape(QUERIES, chunks, size).transpose(1, 0, 2)
    last = graph.argument((BATCH, 1, 1, 1, 1), position)
    if mask:
        i, j = (
            graph.arange(QUERIES, position).reshape(-1, 1),
            graph.arange(KEYS, position).reshape(chunks, 1, size),
        )
        scores = mask(i, j, last).apply("select", scores, -np.inf)
    weights, total, log_sum = softmax_parts(scores)
    return graph.module((weights * total.apply("reciprocal")) @ v, *[log_sum] * lse)


def detected(source):
    module = fused(source, attnc.passes.RockDetectFlashDecoding())
    for positions in ([13, 2], [-(2**30), 2**30]):
        assert not check(source, module, np.reshape(positions, (BATCH, 1, 1, 1, 1))).kept_nans
    (op,) = ops(module)
    return op


@pytest.mark.parametrize("chunks", [2, 3, 8])
@pytest.mark.parametrize("ratio", [1, 2])
def test_plain_chunks(chunks, ratio):
    op = detected(split_graph(chunks, ratio, bias=True))
    assert (op.splitKV.value.data, op.heads_per_kv) == (chunks, ratio)


@pytest.mark.parametrize("position", [i32, i64])
def test_window_on_the_global_key(position):
    op = detected(split_graph(mask=lambda i, j, last: (j <= last) & (j >= last - 7), position=position))
    assert op.splitKV.value.data == 4 and op.current_seq_len and op.slidingWindowSize.value.data == 7
    assert not op.mask_body.blocks


def test_prefix_causal_on_the_global_key():
    op = detected(split_graph(mask=lambda i, j, last: j <= i + last))
    assert op.splitKV.value.data == 4 and op.causal and op.prefix_offset and not op.mask_body.blocks


def test_an_unnamed_mask_on_the_global_key():
    op = detected(split_graph(mask=lambda i, j, last: (j <= i + last) | (j < 2)))
    assert op.splitKV.value.data == 4 and op.mask_body.blocks


@pytest.mark.parametrize(
    "change",
    [{"interleaved": True}, {"lse": False}, {"mask": lambda i, j, last: j.slice([0, 0, 0], [1, 1, 6]) <= i}],
    ids=["interleaved keys", "no LSE", "a mask on the position within the chunk"],
)
def test_any_other_split_stays_a_batch_axis(change):
    assert detected(split_graph(**change)).splitKV.value.data == 1


def test_other_attributes_are_kept():
    module = fused(split_graph())
    (op,) = ops(module)
    op.softmaxType, op.attributes["vendor.note"] = f32, i64
    (op,) = ops(fused(module, attnc.passes.RockDetectFlashDecoding()))
    assert (op.splitKV.value.data, op.softmaxType, op.attributes["vendor.note"]) == (4, f32, i64)
