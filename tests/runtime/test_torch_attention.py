"""Fused ops as PyTorch calls, which is how the PyTorch front ends run on the CPU."""

import attnc
import pytest
import torch
from attnc.lowering.pipeline import fuse
from attnc.runtime.compiled import CompiledGraph
from support.attention import Attention, named
from support.examples import EXAMPLES
from support.formulas import band, cache_window, chunked, noise, positions, shifted

PROBLEMS = named(
    {
        "band": Attention(300, 390, band(37, offset=40), kv_heads=2, group=2, lse=True, layout="bshd"),
        "window": Attention(3, 300, cache_window(100), {"last": positions(299, 7, -1)}, batch=3, group=3),
        "chunked": Attention(40, 300, chunked(70, 260), dtype=torch.bfloat16),
        "sinks": Attention(20, 9, shifted(-4), {"sinks": noise(1, 1, 1, 1).float()}, dtype=torch.float32),
        "one-of-each": Attention(1, 1, depth=1),
    }
)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_it_gives_what_the_oracle_gives(problem):
    fuse(module := problem.module())
    run = CompiledGraph(module, torch_on_cpu=True)
    for arguments in (problem.random("cpu"), problem.census("cpu")):
        expected = problem.expected(arguments)
        arguments = problem.poisoned(arguments) if "last" in arguments else arguments
        expected.check(*problem.results(run(*problem.operands(arguments))))


def test_a_long_window_needs_no_square_of_scores():
    module = attnc.load(EXAMPLES / "dynamic_length.mlir")
    fuse(module)
    q = torch.zeros(4, 200_000, 64, dtype=torch.float16)
    assert CompiledGraph(module, torch_on_cpu=True)(q, q, q + 1).unique().tolist() == [1]
