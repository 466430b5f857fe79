"""PyTorch's inference-only ops for whole layers, decomposed into projections and attention.

A decomposition that returns NotImplemented leaves the op as it is.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import GraphModule, map_arg

from .aten_rules import aten
from .sdpa import SDPA, Refusals, obstacle

_PADDING_MASK = 1
"""The `mask_type` of a [batch, key] mask. The others are [query, key], and one of rank 4."""
_NEED_WEIGHTS = 10
"""Its place among the arguments of `_native_multi_head_attention`."""
_ATTENTION_CALLS = (
    torch._native_multi_head_attention,  # pyright: ignore[reportPrivateImportUsage]
    aten._native_multi_head_attention,
    aten._native_multi_head_attention.default,
)


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, x.reshape(-1, x.size(-1)), weight.t()).view(*x.shape[:-1], -1)


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    if query is key is value:
        projections = _linear(query, qkv_weight, qkv_bias).chunk(3, -1)
    else:
        projections = map(_linear, (query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
    q, k, v = (x.unflatten(-1, (heads, embed_dim // heads)).transpose(1, 2) for x in projections)
    visible = None
    if mask is not None:
        # Any number but 0 hides its key: these ops never add a mask.
        visible = mask.logical_not()
        visible = visible[:, None, None] if mask.ndim == 2 and mask_type == _PADDING_MASK else visible
    attended = SDPA(q, k, v, visible, False, None, False, [0, 2, 1, 3])
    out = _linear(attended.flatten(2), out_weight, out_bias)
    if not need_weights:
        return out, query.new_empty(0)
    scores = (q / math.sqrt(embed_dim // heads)) @ k.transpose(2, 3)
    weights = (scores if visible is None else torch.where(visible, scores, -math.inf)).softmax(-1)
    return out, weights.mean(1) if average_attn_weights else weights


def _encoder_layer(
    x: Tensor,
    embed_dim: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        parameters = qkv_weight, qkv_bias, out_weight, out_bias
        return _multi_head_attention(x, x, x, embed_dim, heads, *parameters, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        return _linear(
            (F.gelu if use_gelu else F.relu)(_linear(x, up_weight, up_bias)), down_weight, down_bias
        )

    for block, *norm in ((attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2)):
        if norm_first:
            x = x + block(F.layer_norm(x, [embed_dim], norm[0], norm[1], eps))
        else:
            x = F.layer_norm(x + block(x), [embed_dim], norm[0], norm[1], eps)
    return x.contiguous()


def native_decompositions(refusals: Refusals) -> dict[Any, Callable[..., Any]]:
    def unless_refused(decomposition: Callable[..., Any], inputs: int) -> Callable[..., Any]:
        def decompose(*args: Any, **options: Any) -> Any:
            embed_dim, heads = args[inputs : inputs + 2]
            tensors = [x for x in (*args, *options.values()) if isinstance(x, Tensor)]
            with torch.no_grad():  # autograd has already seen the op
                reason = obstacle(tensors, [embed_dim // heads])
            if reason is None:
                return decomposition(*args, **options)
            refusals.add(reason)
            return NotImplemented

        return decompose

    return {
        aten._native_multi_head_attention.default: unless_refused(_multi_head_attention, 3),
        aten._transformer_encoder_layer_fwd.default: unless_refused(_encoder_layer, 1),
    }


def return_none_for_unwanted_weights(module: GraphModule) -> None:
    """In Dynamo's graph. Eager gives None where tracing sees an empty tensor."""
    unwanted = {
        user
        for node in module.graph.nodes
        if node.op == "call_function" and node.target in _ATTENTION_CALLS
        if (node.args[_NEED_WEIGHTS:] or [node.kwargs.get("need_weights")])[0] is False
        for user in node.users
        if user.target is operator.getitem and user.args[1] == 1
    }
    if unwanted:
        output = module.graph.output_node()
        output.args = map_arg(output.args, lambda node: None if node in unwanted else node)
        module.recompile()
