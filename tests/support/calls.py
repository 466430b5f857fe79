"""What a call of `attnc.attention` must give, worked out one sequence at a time in float64."""

import math

import attnc
import torch

from .memory import call_guarded
from .oracle import Expected, attend


def tensors(device, batch=2, queries=37, keys=53, heads=4, kv_heads=2, depth=16, dtype=torch.float16, seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = (batch, queries, heads, depth), *[(batch, keys, kv_heads, depth)] * 2
    return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]


def expected(q, k, v, cache_seqlens=None, **options):
    """For [batch, position, head, dim]. The result is [batch, head, position, dim]."""
    counts = [k.shape[1]] * len(q) if cache_seqlens is None else cache_seqlens.clamp(0, k.shape[1]).tolist()
    parts = [one_sequence(q[b], k[b, :n], v[b, :n], b, **options) for b, n in enumerate(counts)]
    return Expected(
        *(torch.stack([getattr(part, name) for part in parts]) for name in ("out", "lse", "noise"))
    )


def one_sequence(
    q, k, v, b=0, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0, alibi_slopes=None,
    sinks=None, bias=None, mask=None, score_mod=None, mask_mod=None,
):  # fmt: skip
    """For [position, head, dim], with only the valid keys."""
    (rows, heads, depth), length, device = q.shape, len(k), q.device
    q, k, v = (x.double().transpose(0, 1).repeat_interleave(heads // x.shape[1], 0) for x in (q, k, v))
    h, i, j = (torch.arange(n, device=device) for n in (heads, rows, length))
    h, i, at = h[:, None, None], i[:, None], torch.tensor(b, device=device)
    ahead = j - (i + length - rows)

    def own(x):
        x = x[(None,) * (4 - x.ndim)]
        return x[b % len(x)][..., :length]

    scores = q @ k.mT * (softmax_scale or depth**-0.5)
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    if alibi_slopes is not None:
        scores = scores - own(alibi_slopes[..., None, None])[..., :1].sum(-1, True) * ahead.abs()
    scores = scores if bias is None else scores + own(bias)
    scores = score_mod(scores, at, h, i, j).expand(scores.shape) if score_mod else scores
    hidden = (ahead > 0) & causal
    for side, distance in zip(window_size, (-ahead, ahead), strict=True):
        hidden = hidden | ((distance > side) & (side >= 0))
    hidden = hidden if mask is None else hidden | ~own(mask)
    hidden = hidden | ~mask_mod(at, h, i, j) if mask_mod else hidden
    # One more key, which no query sees, spares the oracle an empty axis.
    scores = torch.nn.functional.pad(scores.masked_fill(hidden, -math.inf), (0, 1), value=-math.inf)
    sinks = None if sinks is None else sinks.double()[:, None, None]
    result = attend(scores, torch.nn.functional.pad(v, (0, 0, 0, 1)), sinks)
    return Expected(result.out, result.lse if sinks is None else result.lse.logaddexp(sinks), result.noise)


def attention(*arguments, **options):
    """With the kernel's results and scratch between guards."""
    if not arguments[0].is_cuda:
        return attnc.attention(*arguments, **options)
    return call_guarded(lambda: attnc.attention(*arguments, **options))


def check(q, k, v, slack=1, **options):
    out, lse = attention(q, k, v, return_lse=True, **options)
    assert out.is_contiguous() and lse.is_contiguous() and out.dtype == q.dtype
    expected(q, k, v, **options).check(out.transpose(1, 2), lse[..., None], slack)
    return out
