"""One attention problem: its sizes, which keys a query sees, and the least work that it takes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch

CHUNK = 2048
PREFIX = 3000
GLOBAL_KEYS = 64
DOCUMENTS = 12

Pattern = Literal["dense", "causal", "cache", "chunked", "document", "prefix-lm", "global", "tensor"]
Extras = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Case:
    name: str
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    depth: int
    pattern: Pattern = "causal"
    """`cache` is decoding, with each sequence at its own position. `tensor` is `causal`, given as data."""
    window: int | None = None
    """How many keys before its own position a query sees."""
    soft_cap: float | None = None
    alibi: bool = False
    bias: bool = False
    value_depth: int | None = None
    dtype: torch.dtype = torch.bfloat16
    layout: str = "bshd"
    """The order in memory of batch, position (s), head and dimension."""
    transposed: str = ""
    """Those of q, k and v that are stored as `bhds` instead."""

    @property
    def scale(self) -> float:
        return self.depth**-0.5

    def shape(self, name: str) -> tuple[int, int, int, int]:
        """Of q, k, v or out, as [batch, position, head, dimension]."""
        length, heads = (self.keys, self.kv_heads) if name in ("k", "v") else (self.queries, self.heads)
        return self.batch, length, heads, self.depth if name in ("q", "k") else self.value_depth or self.depth

    def layout_of(self, name: str) -> str:
        return "bhds" if name in self.transposed else self.layout

    def stored_shape(self, name: str) -> list[int]:
        return [self.shape(name)[axis] for axis in permutation("bshd", self.layout_of(name))]

    def extras(self, device: str) -> Extras:
        """The arguments after q, k and v. `last` is one per sequence; the rest broadcast to the scores."""
        generator, extras = torch.Generator().manual_seed(0), {}
        if self.pattern == "cache":
            extras["last"] = torch.randint(self.keys // 4, self.keys, [self.batch], generator=generator).int()
        if self.pattern == "document":
            starts = torch.randint(self.keys, [DOCUMENTS - 1], generator=generator)
            ids = (torch.arange(self.keys)[:, None] >= starts).sum(1).int()
            extras |= {"query_document": ids.view(1, 1, -1, 1), "key_document": ids.view(1, 1, 1, -1)}
        if self.pattern == "prefix-lm":
            extras["prefix"] = torch.full([self.batch, 1, 1, 1], min(PREFIX, self.keys // 2)).int()
        if self.pattern == "tensor":
            square = torch.ones(1, 1, self.queries, self.keys, dtype=torch.bool, device=device)
            extras["visible"] = square.tril_().triu_(-(self.window or self.keys))
        if self.alibi:
            extras["slopes"] = 2 ** (-8 * torch.arange(1, self.heads + 1).view(1, -1, 1, 1) / self.heads)
        if self.bias:
            shape = self.batch, self.heads, self.queries, self.keys
            extras["bias"] = torch.randn(shape, dtype=self.dtype, device=device)
        return {name: x.to(device) for name, x in extras.items()}

    def visible(self, i: Any, j: Any, at: Mapping[str, Any], equal: Callable[..., Any] = operator.eq) -> Any:
        """Whether query i sees key j, given the extras there. It serves torch and TOSA tensors alike."""
        if self.pattern == "dense":
            return j >= 0
        if self.pattern == "tensor":
            return at["visible"]
        position = at["last"] if self.pattern == "cache" else i
        past = j <= position
        if self.pattern == "chunked":
            return past & equal(i // CHUNK, j // CHUNK)
        if self.pattern == "document":
            return past & equal(at["query_document"], at["key_document"])
        if self.pattern == "prefix-lm":
            return past | (j < at["prefix"])
        if self.window is None:
            return past
        recent = j >= position - self.window
        return past & (recent | (j < GLOBAL_KEYS) if self.pattern == "global" else recent)

    def mask_mod(self, extras: Extras) -> Callable[..., Any]:
        """As FlexAttention takes it."""
        vectors = {name: x.flatten() for name, x in extras.items() if name not in ("slopes", "bias")}

        def mask_mod(b: Any, h: Any, i: Any, j: Any) -> Any:
            index = {"last": b, "prefix": b, "query_document": i, "key_document": j}
            return self.visible(i, j, {name: x[index[name]] for name, x in vectors.items()})

        return mask_mod

    def mask(self, extras: Extras, rows: torch.Tensor) -> torch.Tensor:
        """[batch or 1, 1, rows, keys]"""
        keys = torch.arange(self.keys, device=rows.device).view(1, 1, 1, -1)
        mask = self.visible(rows.view(1, 1, -1, 1), keys, at_rows(extras, rows))
        return mask.expand(-1, 1, len(rows), self.keys)

    def cost(self, extras: Extras, device: str) -> tuple[int, int]:
        """The operations on the visible pairs, and the bytes of q, out and the keys and values in use."""
        pairs, used = 0, torch.zeros(self.batch, self.keys, dtype=torch.bool, device=device)
        for rows in torch.arange(self.queries, device=device).split(2048):
            mask = self.mask(extras, rows)
            pairs += int(mask.count_nonzero()) * self.batch // len(mask)
            used |= mask.any(2)[:, 0]
        vectors = int(used.sum()) * self.kv_heads + self.batch * self.queries * self.heads
        width = self.depth + (self.value_depth or self.depth)
        return 2 * pairs * self.heads * width, vectors * width * self.dtype.itemsize


def permutation(source: str, target: str) -> list[int]:
    """What turns the one layout into the other."""
    return [source.index(axis) for axis in target]


def four_axes(x: torch.Tensor) -> torch.Tensor:
    return x.view(-1, 1, 1, 1) if x.ndim == 1 else x


def at_rows(extras: Extras, rows: torch.Tensor) -> Extras:
    full = {name: four_axes(x) for name, x in extras.items()}
    return {name: x[:, :, rows] if x.shape[2] > 1 else x for name, x in full.items()}
