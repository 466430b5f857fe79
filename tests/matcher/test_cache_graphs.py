"""A TOSA graph that gathers pages or dequantises its cache is one kernel, which reads the cache in place."""

import attnc
import numpy as np
import pytest
from attnc.dialects.constants import FLOAT8
from attnc.dialects.functions import entry_function
from attnc.dialects.tosa_builder import Graph
from attnc.lowering.pipeline import lower
from attnc.lowering.targets import TARGETS
from matching import check, fused, ops
from xdsl.dialects.builtin import f16, f32, i8, i32

BATCH, HEADS, GROUP, DEPTH, POOL, PAGES = 2, 2, 2, 16, 13, 5


def decode(stored, page, spelling):
    """The graph, and its arguments after Q. Each cache has a scale per head, if it has 8 bits."""
    graph, rng, keys = Graph(), np.random.default_rng(0), PAGES * (page or 8)
    q, given = graph.argument([BATCH, HEADS * GROUP, 1, DEPTH], f16), []

    def argument(array, element):
        given.append(array)
        return graph.argument(array.shape, element)

    def gathered(x):
        if spelling == "slots":
            slots = table.reshape(BATCH, PAGES, 1) * page + graph.arange(page)
            operands = [x.reshape(1, POOL * page, -1), slots.reshape(1, -1)]
        else:
            operands = [x.reshape(1, POOL, -1), table.reshape(1, -1)]
        rows = graph.op("gather", operands, (*operands[1].shape, operands[0].shape[2]), x.element)
        return rows.reshape(BATCH, keys, HEADS, DEPTH)

    def dequantised(x):
        scale = argument(rng.uniform(0.5, 1.5, (HEADS, 1)) / 32, f32)
        return (x.cast(f32) * scale).cast(f16)

    def cache():
        shape = (POOL, page) if page else (BATCH, keys)
        x = argument(rng.uniform(-1, 1, (*shape, HEADS, DEPTH)) * (1 if stored == f16 else 120), stored)
        steps = [gathered] * bool(page) + [dequantised] * (stored != f16)
        for step in reversed(steps) if spelling == "scaled first" else steps:
            x = step(x)
        return x.transpose(0, 2, 1, 3).repeat(GROUP, 1)

    if page:
        table = argument(rng.permutation(POOL)[: BATCH * PAGES].reshape(BATCH, PAGES), i32)
    k, v = cache(), cache()
    last = argument(np.array([2, keys - 2]).reshape(BATCH, 1, 1, 1), i32)
    scores = (graph.arange(keys) <= last).apply(
        "select", q.matmul(k.transpose(0, 1, 3, 2), f32) * 0.25, -np.inf
    )
    return graph.module(scores.softmax().cast(f16).matmul(v, f32).cast(f16)), given


@pytest.mark.parametrize(
    ("stored", "page", "spelling"),
    [
        (f16, 16, "pages"),
        (f16, 1, "pages"),
        (f16, 5, "slots"),
        (i8, None, None),
        (FLOAT8, None, None),
        (FLOAT8, 4, "pages"),
        (i8, 4, "scaled first"),
    ],
    ids=str,
)
def test_one_kernel_reads_the_cache_in_place(stored, page, spelling):
    source, given = decode(stored, page, spelling)
    check(source, fused(source), *given)

    lower(module := source.clone(), TARGETS["sm_90"])
    (launch,) = ops(module, "blockwise.launch")
    function = entry_function(module)
    users = {use.operation for argument in function.args for use in argument.uses}
    assert users == {launch}, attnc.to_text(function)
