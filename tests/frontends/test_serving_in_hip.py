"""The graphs of `attnc.attention`, whose sizes are all `?`, as HIP C++: every cache layout comes with it."""

import pytest
import test_serving as serving
import torch
from attnc.frontends import attention_op
from attnc.frontends.attention_graph import attention_module
from support.hip import builds

CROSSED = serving.CROSSED[1].values[0]


@pytest.fixture
def place(hip, monkeypatch):
    def graph(signature):
        library = hip(attention_module(signature))
        return lambda *arguments: library(*(x.contiguous() if torch.is_tensor(x) else x for x in arguments))

    monkeypatch.setattr(attention_op, "_graphs", {})
    monkeypatch.setattr(attention_op, "_graph", graph)
    return hip.device


@builds("gfx942", "sm_90")
@pytest.mark.parametrize(("page", "queries"), [(16, 1), (5, 40)])
def test_pages(page, queries, place):
    serving.test_pages(page, queries, CROSSED, place)


@builds("gfx90a", "gfx1100")
@pytest.mark.parametrize("cache", ["packed", "paged"])
def test_ragged_batches(cache, place):
    serving.test_ragged_batches(cache, [1, 0, 70, 1, 3, 0], [600, 9, 90, 0, 2, 0], CROSSED, place)


@builds("gfx942")
@pytest.mark.parametrize(("scaled_by", "dtype"), [("head", serving.FLOAT8), ("slot", torch.int8)], ids=str)
def test_8_bit_caches(scaled_by, dtype, place):
    serving.test_8_bit_caches(scaled_by, 1, dtype, CROSSED, place)


@builds("gfx1201")
@pytest.mark.parametrize(("counts", "dtype"), [([1, 1, 1], serving.FLOAT8), ([1, 0, 40], None)], ids=str)
def test_a_whole_step(counts, dtype, place):
    serving.test_a_whole_step(counts, 4, True, 16, dtype, CROSSED, place)
