"""`attnc.attention`, with FlashAttention's conventions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from .attention_op import call, call_with_mods, is_distributed
from .layouts import unpack
from .mods import stand_ins
from .signature import check_is_dense

_NAME = str, type(None)


def attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    *,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] | None = None,
    softcap: float | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    cache_seqlens: Tensor | int | None = None,
    return_lse: bool = False,
    score_mod: Callable[..., Any] | None = None,
    mask_mod: Callable[..., Any] | None = None,
    qkv_layout: str | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    k_scale: Tensor | float | None = None,
    v_scale: Tensor | float | None = None,
    k_new: Tensor | None = None,
    v_new: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    rotary_interleaved: bool = True,
) -> Any:
    """softmax(q k^T * scale) v in one kernel. Tensors are [batch, position, head, dim], with any strides.

    Gives the result in the layout of q, and with `return_lse` also the log-sum-exp [batch, head, query].
    The last query lines up with the last valid key. A query that sees no key gives 0. It has no backward.
    DTensors may be sharded by batch or head, and k and v also by position.

    Args:
        q, k, v: Without k, q is [.., 3, head, dim]. Without v, k is [.., 2, head, dim].
        softmax_scale: By default 1 / sqrt(dim).
        window_size: (left, right): how many keys before and after its own a query sees. -1 is no limit.
        softcap: A scaled score s becomes softcap * tanh(s / softcap).
        alibi_slopes: [head] or [batch, head]. Adds -slope * |distance|.
        sinks: [head]. The score of one more key, whose value is 0.
        bias, mask: Broadcast to [batch, head, query, key]. A bool mask keeps the keys where it is True.
        cache_seqlens: [batch]. How many keys of each sequence are valid.
        score_mod: (score, b, h, q_idx, kv_idx) -> score, applied last, as in FlexAttention.
        mask_mod: (b, h, q_idx, kv_idx) -> whether the key is kept. It needs no block mask.
        qkv_layout: bshd, bhsd, sbhd, thd, or one of TransformerEngine's names, such as sbh3d or bshd_bsh2d.
        page_table: [batch, pages per sequence]. Then k and v are [page, slot, head, dim].
        cu_seqlens_q, cu_seqlens_k: [batch + 1]. Where the sequences start in a tensor of [token, head, dim].
        k_scale, v_scale: What an 8-bit cache is multiplied by: one number, one per head, or one per slot.
        k_new, v_new: One for each query. They are written to k and v after the first `cache_seqlens` keys.
        rotary_cos, rotary_sin: [position, pairs]. They rotate q and k_new: neighbours, or else the halves.
    """
    if type(q) is not Tensor:
        check_is_dense("q", q)
    if qkv_layout is None and cu_seqlens_q is not None:
        qkv_layout = "thd_bshd" if cu_seqlens_k is None and k is not None else "thd"
    if k is None or v is None or not isinstance(qkv_layout, _NAME) or torch.compiler.is_compiling():
        q, k, v, layout = unpack(q, k, v, qkv_layout)
    else:
        layout = _layout(qkv_layout)
    if cache_seqlens is not None and type(cache_seqlens) is not Tensor:
        cache_seqlens = _for_each_sequence(cache_seqlens, q, layout, cu_seqlens_q)
    if k_scale is not None or v_scale is not None:
        k_scale, v_scale = _as_tensor(k_scale, q), _as_tensor(v_scale, q)
    left, right = (-1, -1) if window_size is None else _sides(window_size)

    tensors = (
        *(q, k, v, alibi_slopes, sinks, bias, mask, cache_seqlens, page_table, cu_seqlens_q, cu_seqlens_k),
        *(k_scale, v_scale, k_new, v_new, rotary_cos, rotary_sin),
    )
    try:  # The options are a key of the cache, so none may stay a tensor, whose value can change.
        scale, cap = None if softmax_scale is None else float(softmax_scale), float(softcap or 0)
        options = (
            layout,
            scale,
            bool(causal),
            left,
            right,
            cap,
            bool(rotary_interleaved),
            bool(return_lse),
            "",
        )
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(
            "attention: softmax_scale and softcap must each be one number;"
            " causal, rotary_interleaved and return_lse must each be one bool"
        ) from None
    if not type(q) is type(k) is Tensor and (is_distributed(q) or is_distributed(k)):
        from .distributed import attend_sharded

        return attend_sharded(tensors, options, score_mod, mask_mod)
    return attend_locally(tensors, options, score_mod, mask_mod)


def attend_locally(tensors: Sequence[Any], options: Sequence[Any], score_mod: Any, mask_mod: Any) -> Any:
    if score_mod is None and mask_mod is None:
        return call(tensors, [], [], options)
    for mod in (score_mod, mask_mod):
        if not (mod is None or callable(mod)):
            raise TypeError(
                f"attention: a score_mod or mask_mod must be a function, not {type(mod).__name__}"
            )
    if torch.compiler.is_dynamo_compiling():
        from .traced_mods import begin, finish
    else:
        begin, finish = stand_ins, call_with_mods
    scalars = begin(tensors[0])
    score, keeps = (
        scalars[0] if score_mod is None else score_mod(*scalars),
        mask_mod is None or mask_mod(*scalars[1:]),
    )
    return finish(scalars[0], score, keeps, tensors, options[:-1])


@functools.cache
def _layout(qkv_layout: str | None) -> str:
    nothing = torch.empty(0)
    return unpack(nothing, nothing, nothing, qkv_layout)[3]


def _for_each_sequence(length: Any, q: Tensor, layout: str, starts: Tensor | None) -> Any:
    """What is not a number is left to the checks of tensors, and so is a q or `starts` that does not fit."""
    if not isinstance(length, Integral | torch.SymInt):
        return length
    sizes = dict(zip(layout, q.shape, strict=False))
    batch = max(starts.numel() - 1, 0) if isinstance(starts, Tensor) else sizes.get("b", 1)
    return q.new_full((batch,), length, dtype=torch.int64)  # pyright: ignore[reportArgumentType]


def _as_tensor(scale: Any, q: Tensor) -> Tensor | None:
    if scale is None or type(scale) is Tensor or not isinstance(scale, Real):
        return scale  # pyright: ignore[reportReturnType]
    return q.new_full((), scale, dtype=torch.float32)  # pyright: ignore[reportArgumentType]


def _sides(window_size: Sequence[int | None]) -> tuple[int, int]:
    try:
        left, right = window_size
        return -1 if left is None else operator.index(left), -1 if right is None else operator.index(right)
    except (TypeError, ValueError):
        raise ValueError(
            "attention: window_size must be (left, right), two integers, with -1 for no limit;"
            " a causal window of W keys is (W - 1, 0)"
        ) from None
