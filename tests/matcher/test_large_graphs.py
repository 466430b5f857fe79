"""Long chains, huge splats and expressions that could grow without bound."""

import tracemalloc

import attnc
import numpy as np
import pytest
from attnc.dialects.tosa_builder import Graph
from attnc.lowering.pipeline import emit_triton
from attnc.lowering.targets import TARGETS
from matching import check, fused, operands, ops
from xdsl.dialects.builtin import f16, f32, i32

LONG = 1200
"""More than Python's recursion limit."""


def shuffle(x, _):
    return x.reshape(7, -1).transpose(1, 0).reshape(*x.shape)


STEPS = {
    "arithmetic": lambda x, n: x + (-1) ** n,
    "transposes": lambda x, _: x.transpose(0, 2, 1),
    "shuffles": shuffle,
    "squares": lambda x, _: (x * x).apply("minimum", 1),
    "doubling": lambda x, _: (x + x) - x,
    "selects": lambda x, n: (x > n % 5).apply("select", x - 1, x + 1),
    "clips": lambda x, n: x.apply("maximum", x.apply("negate") + n % 3).apply("minimum", x + 2),
}
PLACES = ["values", "scores", "probabilities", "result", "positions", "constant positions", "bias"]


def chain_graph(place, step, length):
    graph = Graph()

    def through(x, here):
        for n in range(length if here == place else 0):
            x = STEPS[step](x, n)
        return x

    q, k, v = operands(graph, queries=7)
    bias = through(graph.argument((2, 7, 7), f32), "bias")
    i, j = (graph.constant(np.broadcast_to(x, (2, 7, 7)), i32) for x in np.indices((7, 7)))
    j = through(through(j, "constant positions") + graph.argument((2, 1, 1), i32), "positions")
    scores = (j <= i).apply("select", through(q @ k, "scores") + bias, -np.inf)
    return graph.module(through(through(scores.softmax(), "probabilities") @ through(v, "values"), "result"))


def stays_fused(place, step):
    return place not in ("scores", "probabilities") or step == "transposes"


@pytest.mark.parametrize("step", ["arithmetic", "transposes"])
@pytest.mark.parametrize("place", PLACES)
def test_a_long_chain_does_not_recurse(place, step):
    source = emit_triton(chain_graph(place, step, LONG), TARGETS["sm_90"])
    assert ("@triton.jit" in source) == stays_fused(place, step)


@pytest.mark.parametrize("step", ["shuffles", "squares", "doubling", "selects", "clips"])
@pytest.mark.parametrize("place", PLACES)
def test_an_expression_that_would_explode_is_cut(place, step):
    source = chain_graph(place, step, 60)
    module = fused(source)
    assert ops(module) or not stays_fused(place, step)
    check(source, module, np.zeros((2, 1, 1)))


def test_a_huge_mask_leaves_the_scores_their_share():
    graph = Graph()
    q, k, v = operands(graph)
    j, allowed = graph.arange(7), graph.argument([1], i32)
    tests = [(j + n).apply("equal", allowed) for n in range(2048)]
    while len(tests) > 1:
        tests = [a | b for a, b in zip(tests[::2], tests[1::2], strict=True)]
    source = graph.module(tests[0].apply("select", (q @ k) * 0.5, -np.inf).softmax() @ v)
    module = fused(source)
    assert ops(module)
    check(source, module, np.array([3]))


def test_a_huge_splat_is_never_stored():
    graph, length = Graph(), 2**20
    q, k, v = operands(graph, 1, length, length, f16)
    ones = graph.constant(np.broadcast_to(np.float16(1), (1, length, length)), f16)
    bias = (ones + ones).transpose(0, 2, 1).reshape(1, -1).reshape(1, length, length)
    text = attnc.to_text(graph.module(((q @ k) * ones + bias).softmax() @ v))
    tracemalloc.start()
    try:
        source = emit_triton(attnc.parse(text), TARGETS["sm_90"])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "@triton.jit" in source and peak < 2**25
