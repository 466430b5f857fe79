"""The backend as users get it, with Inductor: modes, gradients and caches."""

import math

import pytest
import torch
import torch.nn.functional as F
from attnc.frontends import run_op
from compiling import positions, qkv
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_cache


@pytest.fixture(autouse=True, scope="module")
def private_inductor_cache():
    with fresh_cache():
        yield


@pytest.fixture
def launches(monkeypatch):
    """The text of each kernel that has run."""
    torch.compiler.reset()
    texts, compiled = [], run_op.compiled

    class Spy:
        def __init__(self, mlir):
            self.mlir, self.module = mlir, compiled(mlir).module

        def __call__(self, *arguments):
            texts.append(self.mlir)
            return compiled(self.mlir)(*arguments)

    monkeypatch.setattr(run_op, "compiled", Spy)
    return texts


def windowed(q, k, v, fill=-math.inf):
    i, j = positions(q, k)
    i = i + k.size(2) - q.size(2)
    return (q @ k.mT / 4).masked_fill((j > i) | (j <= i - 3), fill).softmax(-1) @ v


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune-no-cudagraphs"])
def test_modes(device, launches, mode):
    compiled = torch.compile(windowed, backend="attnc", mode=mode, fullgraph=True)
    q, k, v = qkv(device, queries=1)
    for step in range(4):
        assert_close(compiled(q + step, k, v), windowed(q + step, k, v))
    assert launches


def test_many_sizes_need_few_kernels(device, launches):
    compiled = torch.compile(windowed, backend="attnc", fullgraph=True)
    sizes = [(1 + length % 20, length) for length in range(1, 301, 7)]
    for batch, length in sizes:
        arguments = qkv(device, batch, length, length, heads=1)
        assert_close(compiled(*arguments), windowed(*arguments))
    assert len(launches) == len(sizes) and len(set(launches)) <= 4


def test_options_and_the_users_own_pass(device, launches):
    seen = []
    options = {"mask_threshold": -1e4, "joint_custom_pre_pass": seen.append}
    arguments = qkv(device)
    assert_close(
        torch.compile(windowed, backend="attnc", options=options)(*arguments, -1e4), windowed(*arguments)
    )
    assert len(seen) == 1 and "localWindow = [2, 0]" in launches[0]


def test_caches_keep_the_backends_apart(device, launches):
    def function(q, k, v):
        return F.scaled_dot_product_attention(q, k, v)

    arguments = qkv(device)
    for backend, launched, cached in [
        ("inductor", 0, 0),
        ("attnc", 1, 0),
        ("inductor", 0, 1),
        ("attnc", 1, 1),
    ]:
        torch.compiler.reset()
        counters.clear()
        launches.clear()
        assert_close(torch.compile(function, backend=backend)(*arguments), function(*arguments))
        assert (len(launches), counters["aot_autograd"]["autograd_cache_hit"]) == (launched, cached)


def test_gradients(device, launches):
    def function(q, k, v):
        with torch.no_grad():
            frozen = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return frozen, F.scaled_dot_product_attention(q, k, v), (q @ k.mT).softmax(-1) @ v

    def results(function):
        inputs = [x.requires_grad_() for x in qkv(device)]
        outputs = function(*inputs)
        return outputs, torch.autograd.grad(sum(x.sin().sum() for x in outputs), inputs)

    assert_close(results(torch.compile(function, backend="attnc")), results(function))
    assert len(launches) == 1
