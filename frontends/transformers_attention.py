"""The function that each attention layer of transformers calls."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from transformers.utils import output_capturing

from ..dialects.rock_attention import MAX_HEAD_SIZE
from .attention import attention
from .signature import FLOATS
from .transformers_masks import Bounds

_UNSUPPORTED = ("sinks", "indices", "block_indices")
"""Sinks for each query, and the keys that a sparse attention has selected."""


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Bounds | Tensor | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    is_causal: bool | None = None,
    output_attentions: bool | None = False,
    **others: Any,
) -> tuple[Tensor, Tensor | None]:
    """Takes [batch, head, position, dim]. Gives [batch, position, head, dim], and the weights if asked."""
    for name in _UNSUPPORTED:
        if others.get(name) is not None:
            raise NotImplementedError(f'attnc cannot compute an attention with {name}; use "eager"')
    if isinstance(attention_mask, Bounds):
        bounds = attention_mask
    else:
        is_causal = getattr(module, "is_causal", False) if is_causal is None else is_causal
        bounds = _bounds_of(attention_mask, query, key, bool(is_causal), others)
    if (bounds.causal or bounds.window) and bounds.shape[2:] != (query.shape[2], key.shape[2]):
        raise ValueError(
            f"attnc: the mask is {list(bounds.shape)}, but there are {query.shape[2]} queries"
            f" and {key.shape[2]} keys"
        )
    if torch._C._is_any_autocast_enabled() or not query.dtype == key.dtype == value.dtype:
        query, key, value = _in_one_type(query, key, value)

    needs_gradient = torch.is_grad_enabled() and any(
        x is not None and x.requires_grad for x in (query, key, value, s_aux, position_bias, bounds.keeps)
    )
    has_kernel = query.dtype in FLOATS and max(query.shape[3], value.shape[3]) <= MAX_HEAD_SIZE
    if dropout or needs_gradient or not has_kernel or output_attentions or _records_weights():
        return _spelled_out(query, key, value, bounds, dropout, scaling, softcap, s_aux, position_bias)

    keeps, groups, filled = bounds.keeps, bounds.groups, bounds.filled
    if filled is not None:
        key, value = key[:, :, :filled], value[:, :, :filled]
        keeps, position_bias = (x if x is None else x[..., :filled] for x in (keeps, position_bias))
    out = attention(
        query.transpose(1, 2),
        key,
        value,
        softmax_scale=scaling,
        causal=bounds.causal,
        window_size=bounds.window,
        softcap=softcap,
        sinks=s_aux,
        bias=position_bias,
        mask=keeps,
        cache_seqlens=bounds.cache_seqlens,
        mask_mod=None if groups is None else lambda b, h, i, j: groups[0][b, i] == groups[1][b, j],
        qkv_layout="bshd_bhsd_bhsd",
    )
    return out, None


def _bounds_of(
    mask: Tensor | None, query: Tensor, key: Tensor, is_causal: bool, others: dict[str, Any]
) -> Bounds:
    """For a mask that the model or its user has made. Without any, the layer says whether it is causal."""
    (batch, _, queries, _), keys = query.shape, key.shape[2]
    bounds = Bounds((batch, 1, queries, keys), query.dtype, query.device)
    if mask is not None:
        if not isinstance(mask, Tensor):
            raise TypeError(f"attnc takes a tensor as a mask, not a {type(mask).__name__}")
        bounds.keeps = mask if mask.dtype == torch.bool or mask.dtype in FLOATS else mask.to(query.dtype)
    elif others.get("cu_seq_lens_q") is not None:
        raise NotImplementedError("attnc does not serve continuous batching, or cu_seq_lens_q without a mask")
    elif is_causal and queries > keys:
        bounds.keeps = query.new_ones((queries, keys), dtype=torch.bool).tril()
    elif is_causal and queries > 1:  # As in SDPA, the first query lines up with the first key.
        bounds.causal, bounds.filled = True, queries
    return bounds


def _records_weights() -> bool:
    """Some models do not pass `output_attentions` on to their layers."""
    recorded = not torch.compiler.is_compiling() and output_capturing._active_collector.get()
    return bool(recorded) and any(name.endswith("attentions") for name in recorded)


def _in_one_type(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Under autocast, RoPE leaves Q and K in f32, and the matmuls would narrow them."""
    device = query.device.type
    is_cast = torch.is_autocast_enabled(device) and query.dtype != torch.float64
    dtype = torch.get_autocast_dtype(device) if is_cast else query.dtype
    return query.to(dtype), key.to(dtype), value.to(dtype)


def _spelled_out(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bounds: Bounds,
    dropout: float,
    scaling: float | None,
    softcap: float | None,
    sinks: Tensor | None,
    bias: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """In PyTorch, for what the kernels lack."""
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.mT * (1 / math.sqrt(query.shape[3]) if scaling is None else scaling)
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    scores = torch.tanh(scores / softcap) * softcap if softcap else scores
    scores = scores if bias is None else scores + bias
    if bounds.keeps is not None and bounds.keeps.is_floating_point():
        scores = scores + bounds.keeps
    else:
        scores = torch.where(bounds.visible(), scores, torch.finfo(scores.dtype).min)
    if sinks is not None:
        scores = torch.cat([scores, sinks.view(-1, 1, 1).expand(*scores.shape[:3], 1)], -1)
    weights = scores.softmax(-1)[..., : key.shape[2]].to(value.dtype)
    weights = torch.nn.functional.dropout(weights, dropout)
    return (weights @ value).transpose(1, 2).contiguous(), weights
