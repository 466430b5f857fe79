"""Random arguments for a case, and the check of a result."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

from .cases import Case, Extras, at_rows, permutation

LARGEST_ERROR = {torch.float8_e4m3fn: 6e-2, torch.bfloat16: 2e-2, torch.float16: 3e-3, torch.float32: 1e-3}
_BYTES_PER_TENSOR = 2**32
_SAMPLED_ROWS = 48


@dataclass(frozen=True)
class Inputs:
    sets: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]
    """Several q, k and v, as [batch, position, head, dimension] views of the case's layout."""
    extras: Extras
    """Shared by all sets."""

    def as_stored(self, case: Case, index: int) -> list[torch.Tensor]:
        """The arguments of the case's graph, for one of the sets."""
        named = zip("qkv", self.sets[index], strict=True)
        return [x.permute(permutation("bshd", case.layout_of(n))) for n, x in named] + [*self.extras.values()]

    def converted(self, dtype: torch.dtype) -> list[list[torch.Tensor]]:
        """The sets in another type. Memory is copied whole, so that sets which overlap still do."""
        pools = [x.new_empty(0).set_(x.untyped_storage()).to(dtype) for x in self.sets[0]]
        return [
            [
                pool.as_strided(x.shape, x.stride(), x.storage_offset())
                for pool, x in zip(pools, xs, strict=True)
            ]
            for xs in self.sets
        ]


def draw(case: Case, extras: Extras, count: int, device: str) -> Inputs:
    q, k, v = (_tensors(case, name, count, device) for name in "qkv")
    return Inputs(list(zip(q, k, v, strict=True)), extras)


def _tensors(case: Case, name: str, count: int, device: str) -> list[torch.Tensor]:
    """Many long caches, of which little is read, would not fit. They then overlap, at distant offsets."""
    shape = case.stored_shape(name)
    size = math.prod(shape)
    step = -(-min(size, _BYTES_PER_TENSOR // case.dtype.itemsize // count) // 512) * 512
    pool = torch.randn(size + (count - 1) * step, dtype=case.dtype, device=device)
    order = permutation(case.layout_of(name), "bshd")
    return [pool[n * step :][:size].view(shape).permute(order) for n in range(count)]


class Checker:
    """Knows the float64 result of the first set, on some rows of its first and last sequence."""

    def __init__(self, case: Case, inputs: Inputs):
        self._case = case
        q, k, v = inputs.sets[0]
        self._rows = torch.linspace(0, case.queries - 1, _SAMPLED_ROWS, device=q.device).long().unique()
        self._sequences = sorted({0, case.batch - 1})
        extras, mask = at_rows(inputs.extras, self._rows), case.mask(inputs.extras, self._rows)
        results = []
        for b in self._sequences:
            grouped = q[b, self._rows].double().unflatten(1, (case.kv_heads, -1))
            scores = torch.einsum("ihgd,jhd->hgij", grouped, k[b].double()).flatten(0, 1) * case.scale
            if case.soft_cap:
                scores = (scores / case.soft_cap).tanh() * case.soft_cap
            if case.alibi:
                scores += extras["slopes"][0] * (
                    torch.arange(case.keys, device=q.device) - self._rows[:, None]
                )
            if case.bias:
                scores += extras["bias"][b]
            weights = (
                scores.where(mask[b % len(mask)], -math.inf).softmax(-1).unflatten(0, (case.kv_heads, -1))
            )
            results.append(torch.einsum("hgij,jhd->ihgd", weights, v[b].double()).flatten(1, 2))
        self._expected = torch.stack(results)

    def error(self, out: torch.Tensor) -> float:
        """The worst over the rows, since the first ones of a causal problem would drown out the rest."""
        sampled = out.reshape(self._case.shape("out"))[:, self._rows][self._sequences]
        distance, size = (x.flatten(2).norm(dim=2) for x in (sampled - self._expected, self._expected))
        return float((distance / size).max())
