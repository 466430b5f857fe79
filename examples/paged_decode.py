"""Serves three requests from a pool of pages: one ragged prefill, then one call for each decode step.

Each call rotates q and the new keys, writes the cache and attends. Pages that leave the window are reused.
"""

import itertools

import attnc
import torch
from torch import Tensor

HEADS, KV_HEADS, DIM = 8, 2, 64
PAGE, PAGES, WINDOW, MAX_LENGTH = 16, 11, 32, 128
PROMPTS, STEPS = [5, 60, 33], 60

torch.manual_seed(0)
device, dtype = "cuda" if torch.cuda.is_available() else "cpu", torch.float16
angles = torch.outer(torch.arange(MAX_LENGTH), 10000 ** -(torch.arange(0, DIM, 2) / DIM)).to(device)
cos, sin = angles.cos(), angles.sin()


class Cache:
    """The host deals out the pages. Whatever is not in use holds NaN, to show that it is never read."""

    def __init__(self, requests: int):
        self.k, self.v = torch.full((2, PAGES, PAGE, KV_HEADS, DIM), torch.nan, dtype=dtype, device=device)
        self.table = torch.full((requests, MAX_LENGTH // PAGE), -1, dtype=torch.int32)
        self.lengths = torch.zeros(requests, dtype=torch.int32)
        self.free = list(range(PAGES))

    def step(
        self, q: Tensor, k: Tensor, v: Tensor, counts: list[int], starts: Tensor | None = None
    ) -> Tensor:
        """Request r brings `counts[r]` new tokens."""
        for pages, length, count in zip(self.table, self.lengths.tolist(), counts, strict=True):
            self._release(pages[: max(length - WINDOW + 1, 0) // PAGE])
            for number in range(-(-length // PAGE), -(-(length + count) // PAGE)):
                pages[number] = self.free.pop()
        out = attnc.attention(
            q,
            self.k,
            self.v,
            causal=True,
            window_size=(WINDOW - 1, 0),
            page_table=self.table.to(device),
            cache_seqlens=self.lengths.to(device),
            cu_seqlens_q=starts,
            k_new=k,
            v_new=v,
            rotary_cos=cos,
            rotary_sin=sin,
            rotary_interleaved=False,
        )
        self.lengths += torch.tensor(counts)
        return out

    def _release(self, pages: Tensor) -> None:
        for page in pages[pages >= 0].tolist():
            self.k[page] = self.v[page] = torch.nan
            self.free.append(page)
        pages.fill_(-1)


def plain_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Of one whole request, in [position, head, dim]."""

    def rotate(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    q, k, v = (x.float().transpose(0, 1) for x in (q, k, v))
    window = torch.ones(MAX_LENGTH, MAX_LENGTH, dtype=torch.bool, device=device).tril().triu(1 - WINDOW)
    out = torch.nn.functional.scaled_dot_product_attention(rotate(q), rotate(k), v, window, enable_gqa=True)
    return out.transpose(0, 1)


# Random numbers stand in for a model's projections of each request's tokens.
requests = len(PROMPTS)
qkv = [
    torch.randn(requests, MAX_LENGTH, n, DIM, dtype=dtype, device=device) for n in (HEADS, KV_HEADS, KV_HEADS)
]
expected = torch.stack([plain_attention(*request) for request in zip(*qkv, strict=True)])
cache, prompts = Cache(requests), torch.tensor(PROMPTS, device=device)[:, None]
positions = torch.arange(MAX_LENGTH, device=device)

in_prompt = positions < prompts
starts = torch.tensor([0, *itertools.accumulate(PROMPTS)], dtype=torch.int32, device=device)
q, k, v = (x[in_prompt] for x in qkv)  # [token, head, dim]
torch.testing.assert_close(
    cache.step(q, k, v, PROMPTS, starts).float(), expected[in_prompt], atol=5e-3, rtol=0
)
print(f"prefill of {sum(PROMPTS)} tokens matches PyTorch")

for step in range(STEPS):
    is_next = positions == prompts + step
    q, k, v = (x[is_next][:, None] for x in qkv)  # [request, 1, head, dim]
    out = cache.step(q, k, v, [1] * requests)
    torch.testing.assert_close(out[:, 0].float(), expected[is_next], atol=5e-3, rtol=0)
print(f"{STEPS} decode steps match PyTorch: {cache.lengths.sum()} tokens went through {PAGES * PAGE} slots")
