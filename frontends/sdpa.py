"""Keeps `scaled_dot_product_attention` in one piece while a graph is traced.

Left alone it becomes one of several ops, each with its own padding and layout, as the device decides.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, get_proxy_mode
from torch.fx.traceback import get_current_meta
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ..dialects.rock_attention import MAX_HEAD_SIZE
from .extents import has_known_sizes

KERNEL_FLOATS = (torch.float16, torch.bfloat16, torch.float32)
NEEDS_GRADIENTS = "gradients are needed, and there is no backward pass; call under torch.no_grad()"
HAS_DROPOUT = "the probabilities go through dropout"

_STOCK: Any = torch.ops.aten.scaled_dot_product_attention.default
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

_library = torch.library.Library("attnc", "FRAGMENT")
_library.define(
    "sdpa(Tensor q, Tensor k, Tensor v, Tensor? mask, bool is_causal, float? scale, bool enable_gqa,"
    " int[] order) -> Tensor"
)
SDPA: Any = torch.ops.attnc.sdpa.default
"""SDPA without dropout. The result is dense, with its axes permuted by `order`."""


def _stock_result(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    order: Sequence[int],
) -> torch.Tensor:
    """Runs only where the op was not fused after all."""
    out = _STOCK._op_dk(_COMPOSITE, q, k, v, mask, 0.0, is_causal, scale=scale, enable_gqa=enable_gqa)
    return out.permute(*order).contiguous()


def _fake_result(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *options: Any) -> torch.Tensor:
    *_, enable_gqa, order = options
    own = 3 if enable_gqa else 2
    batch = torch.broadcast_shapes(*(x.shape[:-own] for x in (q, k, v)))
    shape = (*batch, *q.shape[-own:-1], v.shape[-1])
    return q.new_empty([shape[axis] for axis in order])


_library.impl("sdpa", _stock_result, "CompositeExplicitAutograd")
torch.library.register_fake("attnc::sdpa", _fake_result, lib=_library)


@dataclass
class Refusals:
    """The attention ops that tracing left to PyTorch: the `meta` of each, and why."""

    entries: list[tuple[dict[str, Any], str]] = field(default_factory=list)

    def add(self, reason: str) -> None:
        self.entries.append((dict(get_current_meta()), reason))


def obstacle(tensors: Sequence[torch.Tensor], head_sizes: Sequence[int]) -> str | None:
    """Why attention on these tensors, of which Q is the first, is better left to PyTorch."""
    if any(x.is_nested or is_traceable_wrapper_subclass(x) or x.layout != torch.strided for x in tensors):
        return "nested tensors and tensor subclasses are not supported"
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        return NEEDS_GRADIENTS
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "it runs under a function transform or forward-mode differentiation"
    if tensors[0].dtype not in KERNEL_FLOATS:
        return "Q, K and V must be f16, bf16 or f32"
    if not all(map(has_known_sizes, tensors)):
        return "a size depends on the data"
    if any(size == 0 for x in tensors for size in x.shape):
        return "a tensor is empty"
    if any(int(size) > MAX_HEAD_SIZE for size in head_sizes):
        return f"the head size must be 1 to {MAX_HEAD_SIZE}"
    return None


def _stand_in(x: torch.Tensor | None) -> torch.Tensor | None:
    """Reading a view may bring it up to date with its base, which must not happen off the record."""
    return None if x is None else torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)


@contextmanager
def keeping_sdpa_whole(refusals: Refusals) -> Iterator[None]:
    """Replaces SDPA's decomposition in the Python dispatcher, which only tracing goes through.

    That sees calls from inside other functions too, and sees them after autocast.
    """

    def traced(
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        attn_mask: torch.Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> torch.Tensor:
        def stock(*tensors: torch.Tensor | None) -> torch.Tensor:
            return _STOCK._op_dk(
                _COMPOSITE, *tensors, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
            )

        given = q, k, v, attn_mask
        if isinstance(q, FakeTensor):  # a later pass is tracing: the user's tensors are functional ones
            return stock(*given)
        tensors = [x for x in given if x is not None]
        if reason := HAS_DROPOUT if dropout_p else obstacle(tensors, [q.size(-1), v.size(-1)]):
            if get_proxy_mode() is not None:  # the graph is also run once without being recorded
                refusals.add(reason)
            return stock(*given)
        for x in (q, k, v) if enable_gqa else ():
            int(x.size(-3))  # a guard, which makes the count of heads static
        # The caller's views count on the layout that PyTorch would have chosen.
        with disable_proxy_modes_tracing():
            order = list(stock(*map(_stand_in, given)).dim_order())
        out = SDPA(q, k, v, attn_mask, is_causal, scale, enable_gqa, order)
        return out.permute([order.index(axis) for axis in range(len(order))])

    kernels = _STOCK.py_kernels.copy()
    _STOCK.py_kernels[_COMPOSITE] = traced
    _STOCK._dispatch_cache.clear()
    try:
        yield
    finally:
        _STOCK.py_kernels = kernels
        _STOCK._dispatch_cache.clear()
