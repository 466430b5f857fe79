"""Graphs in which the parts of an attention have other users, or depend on each other."""

import attnc
import numpy as np
import pytest
from attnc.dialects.tosa_builder import Graph
from attnc.reference.verification import verify
from matching import check, fused, operands, ops, softmax_parts
from xdsl.dialects.builtin import f16, f32, i32, i64


def test_values_that_depend_on_the_lse():
    graph = Graph()
    q, k, v = operands(graph, queries=7)
    weights, total, lse = softmax_parts(q @ k)
    source = graph.module((weights * total.apply("reciprocal")) @ (v + lse), lse)
    assert len(ops(fused(source))) == 1
    check(source)


def test_two_attentions_that_read_each_others_lse():
    graph = Graph()
    q, k, v = operands(graph, queries=7)
    first, second = softmax_parts(q @ k), softmax_parts((q + 1) @ k)
    pairs = (first, second), (second, first)
    source = graph.module(
        *((e * total.apply("reciprocal")) @ (v + other[2]) for (e, total, _), other in pairs)
    )
    assert len(ops(fused(source))) == 2
    check(source)


def test_an_lse_that_is_used_before_the_second_matmul():
    graph = Graph()
    q, k, v = operands(graph)
    weights, total, lse = softmax_parts(q @ k)
    doubled = lse * 2
    source = graph.module((weights * total.apply("reciprocal")) @ v, doubled)
    assert not ops(fused(source), "tosa.matmul")
    check(source)


def test_a_late_quotient_as_the_bias_of_another_attention():
    graph = Graph()
    q, k, v = operands(graph, keys=3)
    weights, total, _ = softmax_parts(q @ k)
    bias = (weights @ v) * total.apply("reciprocal")
    source = graph.module(((q + 1) @ k + bias).softmax() @ v, bias)
    assert len(ops(fused(source))) == 2
    check(source)


def test_normalised_values_do_not_hide_a_transposed_softmax():
    graph = Graph()
    q, k, v = operands(graph)
    source = graph.module(v.softmax().transpose(0, 2, 1) @ (q @ k).softmax().transpose(0, 2, 1))
    assert len(ops(fused(source))) == 1
    check(source)


def test_one_added_to_the_sum_is_a_sink():
    graph = Graph()
    q, k, v = operands(graph)
    weights = (q @ k).apply("exp")
    source = graph.module((weights * (weights.reduce("sum") + 1).apply("reciprocal")) @ v)
    assert ops(fused(source))[0].sinks is not None
    check(source)


def test_a_computed_sink():
    graph = Graph()
    q, k, v = operands(graph)
    sink = (graph.argument((2, 1, 1), f32).apply("tanh").apply("abs") + 1).apply("log").apply("exp")
    source = graph.module((q @ k).concat(sink.tile(1, 5, 1), 2).softmax().slice([0, 0, 0], [2, 5, 7]) @ v)
    assert ops(fused(source))[0].sinks is not None
    check(source)


@pytest.mark.parametrize("result", [f16, f32])
def test_widened_values_are_read_narrow_only_for_a_narrow_result(result):
    graph = Graph()
    q, k, v = (x.cast(f32) for x in operands(graph, element=f16))
    source = graph.module(((q @ k).softmax() @ v).cast(result))
    assert ops(fused(source))[0].values.type.element_type == result
    check(source)


def test_layers_share_their_position():
    graph = Graph()
    q, k, v = operands(graph)
    visible = graph.arange(7) <= graph.argument([1], i32).apply("maximum", 2)
    source = graph.module(*(visible.apply("select", (q + n) @ k, -np.inf).softmax() @ v for n in (1, 2)))
    first, second = ops(fused(source))
    assert first.current_seq_len is second.current_seq_len is not None
    check(source, None, np.array([4]))


def test_a_band_made_from_irregular_literals():
    graph = Graph()
    q, k, v = operands(graph, queries=7)
    squares = graph.constant(np.arange(7) ** 2, i32)
    source = graph.module((squares <= squares.reshape(7, 1)).apply("select", q @ k, -np.inf).softmax() @ v)
    (op,) = ops(fused(source))
    assert op.causal and not op.mask_body.blocks
    check(source)


@pytest.mark.parametrize(("slot", "may_leak"), [(3, True), (6, False)])
def test_a_hidden_nan_may_leak_only_from_a_used_slot(slot, may_leak):
    graph = Graph()
    q, k, v = operands(graph, queries=7)
    j = graph.arange(7)
    visible = (j <= j.reshape(7, 1)) & (j <= graph.argument([1], i32))
    module = fused(graph.module(visible.apply("select", q @ k, -np.inf).softmax() @ v))
    arguments = [np.ones(x.shape, np.float32) for x in (q, k, v)] + [np.array([5], np.int32)]
    arguments[2][:, slot] = np.nan
    (silenced,) = attnc.reference.run(module, arguments)
    assert np.isfinite(silenced[:, :slot]).all() and verify(module, arguments, [silenced]).ok
    assert verify(module, arguments, [np.full_like(silenced, np.nan)]).ok == may_leak


def test_a_gated_product_is_left_to_the_library():
    graph = Graph()
    x, up, down = (graph.argument(shape, f32) for shape in ((1, 5, 4), (1, 4, 64), (1, 32, 4)))
    halves = x @ up
    gate, hidden = (halves.slice([0, 0, start], [1, 5, 32]) for start in (0, 32))
    assert len(ops(fused(graph.module((gate * hidden) @ down)), "tosa.matmul")) == 2


def test_returned_probabilities_keep_the_lse_of_their_own_scores():
    graph = Graph()
    q, k, v = operands(graph, element=f16)
    scores = (q @ k + 2000).cast(f32)
    probabilities = (scores - softmax_parts(scores)[2]).apply("exp")
    source = graph.module(probabilities.cast(f16) @ v, probabilities)
    assert ops(fused(source))[0].lse is None
    check(source)


def test_probabilities_that_a_later_attention_reads_keep_their_lse():
    graph = Graph()
    q, k, v = operands(graph, queries=7, element=f16)
    scores = (q @ k + 2000).cast(f32)
    probabilities = (scores - softmax_parts(scores)[2]).apply("exp").cast(f16)
    source = graph.module(probabilities @ v, (q @ k).softmax() @ probabilities)
    assert [op.lse for op in ops(fused(source))] == [None, None]
    check(source)


@pytest.mark.parametrize("element", [f16, f32])
def test_scores_that_are_compared_with_their_own_maximum(element):
    graph = Graph()
    q, k, v = operands(graph, element=element)
    scores = (q * 0.3) @ k
    check(graph.module((scores >= scores.reduce("max")).apply("select", scores, -np.inf).softmax() @ v))


@pytest.mark.parametrize("keys", [7, 300])
@pytest.mark.parametrize("positions", [(-(2**63), 2**62), (2**62, -(2**63)), (3, 5)])
def test_positions_whose_difference_overflows(positions, keys):
    graph = Graph()
    q, k, v = operands(graph, keys=keys)
    visible = graph.arange(keys, i64) + graph.argument([1], i64) <= graph.argument([1], i64)
    source = graph.module(visible.apply("select", q @ k, -np.inf).softmax() @ v)
    check(source, None, *(np.array([position]) for position in positions))


@pytest.mark.parametrize("given", [False, True])
def test_a_mask_that_needs_the_last_bit_of_a_function(given):
    graph = Graph()
    q, k, v = operands(graph)
    wanted = graph.argument([1], f32) if given else graph.constant(3, f32).apply("pow", 5)
    visible = graph.constant(3, f32).apply("pow", graph.arange(7, f32)).apply("equal", wanted)
    source = graph.module(visible.apply("select", q @ k, -np.inf).softmax() @ v)
    assert ops(fused(source))
    check(source, None, *[np.array([243.0])] * given)
