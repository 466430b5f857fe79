"""`attnc.attention` at the sizes that get the fastest schedules, and its thin launch path."""

import math
from concurrent.futures import ThreadPoolExecutor

import attnc
import pytest
import torch
from support.attention import named
from support.calls import attention, check, expected, tensors

pytestmark = pytest.mark.gpu_only


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        pytest.param(*case, id=name)
        for name, case in {
            "causal": (
                {"batch": 3, "queries": 1501, "keys": 1501, "heads": 28, "kv_heads": 7},
                {"causal": True},
            ),
            "dense": (
                {"batch": 1, "queries": 2100, "keys": 777, "heads": 21, "kv_heads": 3, "depth": 192},
                {},
            ),
            "more-queries": ({"queries": 2000, "keys": 900, "heads": 16, "depth": 64}, {"causal": True}),
            "band": ({"queries": 2003, "keys": 2100, "heads": 16, "depth": 64}, {"window_size": (127, 0)}),
            "few-rows": (
                {"batch": 5, "queries": 3, "keys": 9001, "heads": 14},
                {"causal": True, "softcap": 5.0},
            ),
            "wide-heads": (
                {"batch": 3, "queries": 1, "keys": 9001, "heads": 16, "kv_heads": 1, "depth": 512},
                {},
            ),
        }.items()
    ],
)
def test_large_problems(sizes, options, device):
    q, k, v = tensors(device, **{"depth": 128} | sizes)
    check(q, k, v, **options)
    lengths = torch.tensor([k.shape[1] - 300, 0, 5000, 129, 9001][: len(q)], device=device)
    for b, length in enumerate(lengths.tolist()):
        k[b, length:] = v[b, length:] = math.nan
    check(q, k, v, cache_seqlens=lengths, **options)


@pytest.mark.parametrize("depth", [64, 128, 256])
def test_peaks_that_keep_rising(depth, device):
    q, k, v = tensors(device, queries=1500, keys=1500, heads=16, depth=depth)
    check(q, k * torch.linspace(6, 0.1, 1500, device=device).half()[:, None, None], v, causal=True)


@pytest.mark.parametrize(("heads", "depth", "left"), [(16, 64, 127), (2, 80, 40), (14, 64, 100)])
def test_short_windows_at_odd_lengths(heads, depth, left, device):
    given = tensors(device, batch=5, queries=4099, keys=4099, heads=heads, depth=depth)
    check(*given, causal=True, window_size=(left, 0))


@pytest.mark.parametrize("depth", [16, 128])
@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
def test_prefill_from_an_8_bit_cache(dtype, depth, device):
    q, *caches = tensors(device, queries=200, keys=700, depth=depth)
    k, v = (x.mul(3).to(dtype) for x in caches)
    expected(q, k.half(), v.half(), causal=True).check(attention(q, k, v, causal=True).transpose(1, 2))


@pytest.mark.parametrize("left", [100, 1000])
def test_a_chunk_of_a_prompt_reads_nothing_before_its_window(left, device):
    q, k, v = tensors(device, queries=1500, keys=4001, heads=16, depth=128)
    wanted = expected(q, k, v, causal=True, window_size=(left, 0))
    k[:, : 4001 - 1500 - left] = v[:, : 4001 - 1500 - left] = math.nan
    wanted.check(attention(q, k, v, causal=True, window_size=(left, 0)).transpose(1, 2))


def test_lengths_1_to_300_over_20_batch_sizes_compile_few_kernels(device, monkeypatch):
    import triton

    compiled = []
    monkeypatch.setattr(triton.knobs.runtime, "jit_post_compile_hook", lambda **made: compiled.append(made))
    for batch in range(1, 21):
        whole = tensors(device, batch, 300, 300, heads=6, kv_heads=2, depth=48)
        for length in range(1, 301):
            given = [x[:, :length].contiguous() for x in whole]
            results = attnc.attention(*given, causal=True, return_lse=True)
        expected(*given, causal=True).check(results[0].transpose(1, 2))
    assert 0 < len(compiled) <= 8


CALLS = named(
    {"decode": {"queries": 1, "keys": 4000}, "prefill": {"queries": 1100, "keys": 1100, "heads": 16}}
)


@pytest.mark.parametrize("sizes", CALLS)
def test_replays_follow_their_tensors_on_any_thread(sizes, device):
    requests = [tensors(device, depth=128, seed=seed, **sizes) for seed in range(4)]
    q, k, v = requests[0]
    requests += [(q, v, v), (q, torch.cat([k.new_zeros(1), k.flatten()])[1:].view_as(k), v)]
    alone = [check(*request, causal=True) for request in requests]
    with ThreadPoolExecutor(4) as threads:
        results = [*threads.map(lambda request: attnc.attention(*request, causal=True), requests * 50)]
    assert all(map(torch.equal, results, alone * 50))
