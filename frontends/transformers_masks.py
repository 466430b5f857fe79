"""The mask that a model of transformers hands to its layers: bounds, not a [query, key] tensor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map
from transformers.masking_utils import causal_mask_function, prepare_padding_mask, sdpa_mask

from .transformers_conditions import BAND, CAUSAL, CHUNKS, DOCUMENTS, WINDOW, conditions_of


@dataclass(eq=False)
class Bounds:
    """To a model that computes with its mask, this is the additive tensor that eager attention gets."""

    shape: tuple[int, int, int, int]
    dtype: torch.dtype
    device: torch.device
    causal: bool = False
    window: tuple[int, int] | None = None
    filled: int | None = None
    """How many keys are valid, if K and V are to be cut there."""
    cache_seqlens: Tensor | None = None
    keeps: Tensor | None = None
    """[batch, 1, 1, key] for padding, or [batch, 1, query, key] for a mask that has no other form.

    A mask that reaches a layer as a tensor is held here too, and may be additive.
    """
    groups: tuple[Tensor, Tensor] | None = None
    """[batch, query] and [batch, key]: the chunk or document of each. A query sees only its own."""

    ndim = 4

    def visible(self) -> Tensor:
        """[batch, 1, query, key]"""
        _, _, queries, keys = self.shape
        key, query = torch.arange(keys, device=self.device), torch.arange(queries, device=self.device)
        filled = keys if self.filled is None else self.filled
        filled = filled if self.cache_seqlens is None else self.cache_seqlens[:, None, None, None]
        ahead = key - (query[:, None] + filled - queries)
        visible = ahead <= 0 if self.causal else key < filled
        if self.window is not None:
            visible = visible & (-ahead <= self.window[0]) & (ahead <= self.window[1])
        if self.groups is not None:
            visible = visible & (self.groups[0][:, None, :, None] == self.groups[1][:, None, None])
        visible = visible.expand(self.shape)
        return visible if self.keeps is None else visible & self.keeps

    def additive(self) -> Tensor:
        zero = torch.zeros((), dtype=self.dtype, device=self.device)
        return torch.where(self.visible(), zero, torch.finfo(self.dtype).min)

    def to(self, *args: Any, **options: Any) -> Bounds | Tensor:
        """It stays bounds when it follows a layer to another device."""
        if len(args) != 1 or not isinstance(args[0], torch.device | str | int) or "dtype" in options:
            return self.additive().to(*args, **options)
        tensors = {"cache_seqlens": self.cache_seqlens, "keeps": self.keeps, "groups": self.groups}
        moved = tree_map(lambda x: x if x is None else x.to(*args, **options), tensors)
        return replace(self, device=torch.device(args[0]), **moved)

    def dim(self) -> int:
        return self.ndim

    def size(self, axis: int | None = None) -> Any:
        return self.shape if axis is None else self.shape[axis]

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map(lambda x: x.additive() if isinstance(x, Bounds) else x, (args, kwargs or {}))
        return function(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        return getattr(self.additive(), name)


def _operator(name: str) -> Callable[..., Any]:
    return lambda self, *others: getattr(self.additive(), name)(*others)


for _name in ("getitem", "neg", "add", "radd", "sub", "rsub", "mul", "rmul", "truediv"):
    setattr(Bounds, f"__{_name}__", _operator(f"__{_name}__"))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Bounds, f"__{_name}__", _operator(f"__{_name}__"))


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = causal_mask_function,
    attention_mask: Any = None,
    use_vmap: bool = False,
    dtype: torch.dtype = torch.float32,
    device: Any = "cpu",
    **_: Any,
) -> Bounds:
    """Runs once a step for each type of layer.

    The offsets are the positions of the first query and key. With a static cache `q_offset` may be a tensor.
    """
    if isinstance(attention_mask, Bounds):  # generate() has made it already
        return attention_mask
    bounds = Bounds((batch_size, 1, q_length, kv_length), dtype, torch.device(device))
    filled = q_offset + (q_length - kv_offset)
    # With `use_vmap` the function has a model's own code in it, which may need real tensors.
    conditions = None if use_vmap else conditions_of(mask_function)
    if conditions is None or not _can_line_up(conditions, filled, kv_length):
        bounds.keeps = sdpa_mask(
            *(batch_size, q_length, kv_length, q_offset, kv_offset, mask_function, attention_mask),
            allow_is_causal_skip=False,
            use_vmap=use_vmap,
            device=device,
        )
        return bounds

    if (padding := prepare_padding_mask(attention_mask, kv_length, kv_offset)) is not None:
        bounds.keeps = padding[:, None, None, kv_offset : kv_offset + kv_length]
    if BAND in conditions:
        bounds.window = conditions[BAND][-1], conditions[BAND][-1]
    if WINDOW in conditions:
        bounds.window = conditions[WINDOW][-1] - 1, 0
    if CHUNKS in conditions or DOCUMENTS in conditions:
        query = torch.arange(q_length, device=device) + q_offset
        key = torch.arange(kv_length, device=device) + kv_offset
        if DOCUMENTS in conditions:
            documents = conditions[DOCUMENTS][0]
            bounds.groups = documents[:, query], documents[:, key]
        else:
            start, size = conditions[CHUNKS][:2]
            bounds.groups = (query - start[:, None]) // size, (key - start[:, None]) // size
            bounds.window = bounds.window or (size - 1, 0)
    if CAUSAL in conditions:
        bounds.causal = True
        if isinstance(filled, Tensor):
            bounds.cache_seqlens = filled.expand(batch_size).contiguous()
        elif q_length > 1:  # Prefill is fastest if all its keys are valid.
            bounds.filled = filled
        elif filled < kv_length:  # Decode keeps its shapes from step to step.
            bounds.cache_seqlens = torch.full((batch_size,), filled, dtype=torch.int64, device=device)
    return bounds


def _can_line_up(conditions: dict[str, Any], filled: Tensor | int, keys: int) -> bool:
    """`attnc.attention` lines the last query up with the last valid key."""
    if CAUSAL in conditions:
        return BAND not in conditions and (isinstance(filled, Tensor) or filled <= keys)
    if WINDOW in conditions or CHUNKS in conditions:
        return False
    return BAND not in conditions or (not isinstance(filled, Tensor) and filled == keys)
