"""Lengths, head sizes, head counts and element types."""

import attnc
import pytest
import torch
from support.attention import Attention
from support.examples import EXAMPLES
from support.formulas import cache, causal, noise, positions, shifted
from support.memory import call_guarded
from support.oracle import attend

EDGES = (1, 31, 33, 63, 65, 127, 129)
DTYPES = [pytest.param(getattr(torch, name), id=name) for name in ("float16", "bfloat16", "float32")]


@pytest.mark.parametrize(
    ("queries", "keys"), [(EDGES[n], EDGES[(n + turn) % 7]) for turn in (0, 3) for n in range(7)]
)
def test_lengths_at_tile_edges(queries, keys, device):
    Attention(queries, keys, kv_heads=2).check_thoroughly(device)


@pytest.mark.parametrize("queries", [1, 70], ids=["decode", "prefill"])
@pytest.mark.parametrize(
    ("depth", "channels"),
    [(1, 1), (8, 8), (31, 31), (72, 72), (80, 80), (96, 96), (192, 128), (24, 200), (257, 3), (512, 512)],
)
def test_head_sizes(depth, channels, queries, device):
    keys = 600 if queries == 1 else 90
    problem = Attention(queries, keys, shifted(keys - queries), group=2, depth=depth, channels=channels)
    problem.check(problem.random(device))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("queries", "keys"), [(1, 700), (150, 150)], ids=["decode", "prefill"])
def test_element_types(queries, keys, dtype, device):
    problem = Attention(queries, keys, shifted(keys - queries), batch=2, group=2, depth=64, dtype=dtype)
    assert problem.check(problem.random(device)).dtype == dtype


@pytest.mark.parametrize(("queries", "depth"), [(70, 192), (70, 512), (1, 512)])
def test_wide_heads_in_f32(queries, depth, device):
    Attention(queries, 130, depth=depth, dtype=torch.float32).check_thoroughly(device)


@pytest.mark.parametrize("dtype", DTYPES[:2])
def test_results_round_to_nearest(dtype, device):
    """The mean of four neighbouring numbers lies a quarter, a half or three quarters between two others."""
    problem, step = Attention(1, 4, dtype=dtype), torch.finfo(dtype).eps
    arguments = problem.probe(device)
    raised = torch.arange(4)[:, None] < torch.arange(16) % 4
    arguments["v"].copy_((1 + step * (raised + torch.arange(16) // 4 % 2)) * (1 - torch.arange(16) // 8 * 2))
    assert torch.equal(problem.run(arguments)[0], problem.expected(arguments).out.to(dtype))


def test_scores_beyond_the_range_of_f16(device):
    problem = Attention(5, 40, causal, depth=64)
    arguments = problem.random(device)
    arguments["q"] *= 300
    arguments["k"] *= 300
    assert problem.check(arguments).isfinite().all()


@pytest.mark.parametrize(("kv_heads", "group"), [(4, 7), (1, 71), (3, 1)])
def test_each_query_head_reads_its_own_keys(kv_heads, group, device):
    problem = Attention(1, 200, cache, {"last": positions(150)}, kv_heads=kv_heads, group=group)
    arguments = problem.probe(device)
    arguments["v"].copy_(torch.arange(kv_heads)[:, None, None])
    assert problem.run(arguments)[0][0, :, 0, 0].tolist() == [h // group for h in range(kv_heads * group)]
    problem.check(problem.random(device))


@pytest.mark.gpu_only
@pytest.mark.parametrize(("batch", "heads"), [(65536, 1), (1, 65536), (300, 301)])
def test_more_than_65535_heads_in_all(batch, heads, device):
    Attention(4, 4, causal, batch=batch, kv_heads=heads).check_thoroughly(device)


def test_one_graph_serves_every_length(device):
    compiled = attnc.compile(EXAMPLES / "dynamic_length.mlir")
    assert compiled.kernels == 1
    for length in (1, 77, 400):
        q, k, v = noise(3, 4, length, 64).to(device)
        behind = torch.arange(length, device=device)[:, None] - torch.arange(length, device=device)
        scores = (q.double() @ k.double().mT / 8).masked_fill((behind < 0) | (behind > 127), -torch.inf)
        attend(scores, v.double()).check(call_guarded(compiled, q, k, v))
