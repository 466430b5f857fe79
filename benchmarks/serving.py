"""A whole decode step, and ragged batches, against FlashAttention-3: python -m benchmarks.serving"""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import attnc
import torch
from torch import Tensor

from .inputs import LARGEST_ERROR
from .peers import Calls
from .timers import DeviceTimer, in_turns

HEADS, KV_HEADS, DEPTH = 32, 8, 128
"""Those of Llama 3 8B and Mistral 7B."""
_BYTES_PER_PASS = 200e6

Race = tuple[Calls, list[Calls]]
"""Our calls, and the peer's in each of its settings."""


def _noise(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def _rotary(positions: int) -> dict[str, Any]:
    angles = _noise(positions, DEPTH // 2)
    return {"rotary_cos": angles.cos(), "rotary_sin": angles.sin(), "rotary_interleaved": False}


def _step(batch: int, cached: int) -> Race:
    """RoPE on the new query and key, the write to the cache, and attention."""
    from fa3_fwd_interface import flash_attn_with_kvcache

    lengths = torch.full([batch], cached, dtype=torch.int32, device="cuda")
    options = {"cache_seqlens": lengths, "causal": True} | _rotary(cached + 1)
    sets = int(_BYTES_PER_PASS / (batch * cached * KV_HEADS * DEPTH * 4)) + 1
    caches = _noise(sets, 2, batch, cached + 1, KV_HEADS, DEPTH)
    q, (k, v) = _noise(batch, 1, HEADS, DEPTH), _noise(2, batch, 1, KV_HEADS, DEPTH)
    ours = [partial(attnc.attention, q, *cache, k_new=k, v_new=v, **options) for cache in caches]
    return ours, [[partial(flash_attn_with_kvcache, q, *cache, k, v, **options) for cache in caches.clone()]]


def _ragged(queries: list[int], keys: list[int]) -> Race:
    from fa3_fwd_interface import flash_attn_varlen_func

    starts = [
        torch.tensor([0, *itertools.accumulate(x)], dtype=torch.int32, device="cuda") for x in (queries, keys)
    ]
    tensors = _noise(sum(queries), HEADS, DEPTH), *_noise(2, sum(keys), KV_HEADS, DEPTH)
    ours = partial(attnc.attention, *tensors, cu_seqlens_q=starts[0], cu_seqlens_k=starts[1], causal=True)
    peer = partial(flash_attn_varlen_func, *tensors, *starts, max(queries), max(keys), causal=True)
    return [ours], [
        [partial(peer, num_splits=n, pack_gqa=pack)] for n, pack in ((1, None), (1, True), (0, None))
    ]


def _paged_prompts(batch: int, new: int, cached: int, appends: bool) -> Race:
    """A chunk of each prompt, against shuffled pages of 16. `fa3-fwd` has no pages, so its cache is whole."""
    from fa3_fwd_interface import flash_attn_with_kvcache

    pages, integers = (cached + new) // 16, {"dtype": torch.int32, "device": "cuda"}
    q, pools = _noise(batch, new, HEADS, DEPTH), _noise(2, batch * pages, 16, KV_HEADS, DEPTH)
    table = torch.randperm(batch * pages, **integers).view(batch, pages)
    k, v = _noise(2, batch, new, KV_HEADS, DEPTH) if appends else (None, None)
    lengths = torch.full([batch], cached + new * (not appends), **integers)
    options = {"cache_seqlens": lengths, "causal": True} | (_rotary(cached + new) if appends else {})
    ours = partial(attnc.attention, q, *pools, page_table=table, k_new=k, v_new=v, **options)
    return [ours], [[partial(flash_attn_with_kvcache, q, *pools[:, table].flatten(2, 3), k, v, **options)]]


def races() -> Iterator[tuple[str, Callable[[], Race]]]:
    for cached, batch in itertools.product((1024, 4096), (1, 2, 4, 8)):
        yield f"step b{batch}, {cached} keys", partial(_step, batch, cached - 1)
    draw = random.Random(0)
    lengths = [draw.randint(100, 30_000) for _ in range(63)]
    for keys in (2048, 16384):
        name = f"2k chunk of {keys} keys, and 63 decodes"
        yield name, partial(_ragged, [2048, *[1] * 63], [keys, *lengths])
    yield "8 decodes", partial(_ragged, [1] * 8, lengths[:8])
    prompts = [length // 10 for length in lengths[:16]]
    yield "16 prompts", partial(_ragged, prompts, prompts)
    yield "2k chunks after 4k paged keys, b4", partial(_paged_prompts, 4, 2048, 4096, False)
    yield "the same, with RoPE and the cache write", partial(_paged_prompts, 4, 2048, 4096, True)


def main() -> None:
    print("| Case | attnc | fa3 | fa3 / attnc |\n| --- | ---: | ---: | ---: |")
    for name, race in races():
        ours, settings = race()
        out, wanted = ours[0]().float(), settings[0][0]().float()
        if not ((out - wanted).norm(dim=-1) / wanted.norm(dim=-1)).max() < LARGEST_ERROR[torch.bfloat16]:
            raise SystemExit(f"{name}: the results differ")
        timers = {str(n): DeviceTimer(calls) for n, calls in enumerate([ours, *settings])}
        our_time, *others = in_turns(dict(timers), 7).values()
        print(f"| {name} | {our_time:.1f} | {min(others):.1f} | {min(others) / our_time:.2f} |", flush=True)


if __name__ == "__main__":
    main()
