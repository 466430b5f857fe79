"""`attnc.attention` on DTensors: each rank attends to its own sequences, heads and keys."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate, Shard

from .attention import attend_locally
from .merge import merge_stacked
from .signature import Options, Tensors, output_shapes, require, signature_of

Mod = Callable[..., Any] | None


def attend_sharded(tensors: Sequence[Any], options: Sequence[Any], score_mod: Mod, mask_mod: Mod) -> Any:
    """Dynamo cannot trace the checks, so it puts the whole call in its graph. A mod breaks the graph."""
    if score_mod is None and mask_mod is None:
        return _without_mods(tensors, options)
    return _with_mods(Tensors(*tensors), Options(*options), score_mod, mask_mod)


@torch.compiler.allow_in_graph
def _without_mods(tensors: Sequence[Any], options: Sequence[Any]) -> Any:
    return _attend(Tensors(*tensors), Options(*options), None, None)


def _attend(tensors: Tensors, options: Options, score_mod: Mod, mask_mod: Mod) -> Any:
    axes = {x.name: x.axes for x in signature_of(tensors, [], 0, options).arguments}
    share = _Share(tensors, axes)
    local = Tensors(*[share.local(name, x) for name, x in zip(Tensors._fields, tensors, strict=True)])
    score_mod, mask_mod = share.with_global_indices(score_mod), share.with_global_indices(mask_mod)
    if "k" in share.split:
        part = _for_some_keys(share, local, options, score_mod, mask_mod)
        outs, lses = (share.of_all_keys(x) for x in attend_locally(*part))
        results = merge_stacked(outs, lses, options.layout.split("_")[0])
    else:
        results = attend_locally(local, options, score_mod, mask_mod)
        results = results if options.return_lse else [results]

    out_shape, lse_shape = output_shapes(tensors, options)
    out = share.distributed(results[0], axes["q"], out_shape)
    if not options.return_lse:
        return out
    return out, share.distributed(results[1], "bhq" if "b" in axes["q"] else "hq", lse_shape)


_with_mods: Callable[..., Any] = torch.compiler.disable(
    _attend, reason="attnc.attention has both DTensors and a score_mod or mask_mod"
)


def _sharded_axis(x: Tensor, axes: str, dimension: int) -> str | None:
    placement = x.placements[dimension] if isinstance(x, DTensor) else None
    return axes[placement.dim] if type(placement) is Shard else None


class _Share:
    """This rank's share of the work. Axes are named by the letters of signature.py.

    What it requires is the same on all ranks, so that none is left waiting for the others.
    """

    def __init__(self, tensors: Tensors, axes: dict[str, str]):
        meshes = [x.device_mesh for x in tensors if isinstance(x, DTensor)]
        self.mesh, self.axes = meshes[0], axes
        require(all(mesh == self.mesh for mesh in meshes), "the DTensors must be on one device mesh")
        self.coordinate = self.mesh.get_coordinate() or []
        require(self.coordinate, "this rank is not in the device mesh")
        self.sizes = dict(zip(axes["q"] + axes["k"], (*tensors.q.shape, *tensors.k.shape), strict=True))
        self.is_written = tensors.k_new is not None
        self.split = [self._split_by(tensors, dimension) for dimension in range(self.mesh.ndim)]
        """For each dimension of the mesh, the axis that it divides: b, h, k or None."""

        is_ragged = tensors.cu_seqlens_q is not None
        require(not is_ragged or {*self.split} <= {"h", None}, "a ragged batch can be sharded only by head")
        require(not (self.is_written and "k" in self.split), "k_new cannot go to a cache sharded by position")
        ranks, heads, groups = self._ranks(self._dimensions("h")), self.sizes["h"], self.sizes["g"]
        require(
            heads % ranks == 0 and (groups % ranks == 0 or ranks % groups == 0),
            f"{heads} heads with {groups} K/V heads cannot be shared evenly by {ranks} ranks",
        )
        self.spans = {x: self._span(self.sizes[x], self._dimensions(x)) for x in "bhk" if x in self.split}
        """The start and the length of this rank's part of each axis that is divided."""
        if "h" in self.spans:
            self.spans["g"] = self.spans["h"][0] * groups // heads, max(groups // ranks, 1)

    def _split_by(self, tensors: Tensors, dimension: int) -> str | None:
        """The cache decides, since it is what must not move."""
        if (axis := _sharded_axis(tensors.k, self.axes["k"], dimension)) is not None:
            require(axis in "bgk", "k can be sharded only by batch, head or position, and pages only by head")
            return axis.replace("g", "h")
        axis = _sharded_axis(tensors.q, self.axes["q"], dimension)
        return axis if axis in ("b", "h") else None

    def _dimensions(self, axis: str) -> list[int]:
        return [n for n, own in enumerate(self.split) if own == axis.replace("g", "h")]

    def _ranks(self, dimensions: list[int]) -> int:
        return math.prod([self.mesh.size(n) for n in dimensions])

    def _span(self, size: int, dimensions: list[int]) -> tuple[int, int]:
        """DTensor divides an axis as `torch.chunk` does, by one dimension of the mesh after another."""
        start = 0
        for n in dimensions:
            chunk = -(-size // self.mesh.size(n))
            skipped = min(chunk * self.coordinate[n], size)
            start, size = start + skipped, min(chunk, size - skipped)
        return start, size

    def start(self, axis: str) -> int:
        return self.spans[axis][0] if axis in self.spans else 0

    def local(self, name: str, x: Any) -> Any:
        """A view of this rank's part. A plain tensor counts as replicated."""
        if x is None:
            return None
        axes, shape = self.axes[name], x.shape
        held = [self._fitting_dimensions(x, axes, axis) for axis in axes]
        if name in ("k", "v") and self.is_written:
            is_own = sum(map(len, held)) == len(self.split) - self.split.count(None)
            require(
                is_own, f"with k_new, {name} must be sharded like q, or its replicas would come to differ"
            )
        if isinstance(x, DTensor):
            shards = {n: Shard(place) for place, dimensions in enumerate(held) for n in dimensions}
            placements = tuple(shards.get(n, Replicate()) for n in range(self.mesh.ndim))
            if placements != tuple(x.placements):
                require(name not in ("k", "v"), f"{name} must be placed as {placements}, not {x.placements}")
                x = x.redistribute(placements=placements)
            x = x.to_local()
        for place, axis in enumerate(axes):
            first, count = self._span(shape[place], held[place])
            require(x.shape[place] == count, f"the shards of {name} must have the sizes of torch.chunk")
            if axis in self.spans and self.spans[axis] != (first, count):
                x = x.narrow(place, self.spans[axis][0] - first, self.spans[axis][1])
        return x

    def _fitting_dimensions(self, x: Tensor, axes: str, axis: str) -> list[int]:
        """Those along which `axis` is sharded so that this rank holds what it needs."""
        found: list[int] = []
        for n in self._dimensions(axis):
            is_even = axis != "g" or self.sizes["g"] % self._ranks([*found, n]) == 0
            if _sharded_axis(x, axes, n) != axis or not is_even:
                break
            found.append(n)
        return found

    def with_global_indices(self, mod: Mod) -> Mod:
        def shifted(*arguments: Any) -> Any:
            *score, batch, head, query, key = arguments
            assert mod is not None
            return mod(*score, batch + self.start("b"), head + self.start("h"), query, key + self.start("k"))

        return None if mod is None else shifted

    @property
    def has_first_keys(self) -> bool:
        return all(self.coordinate[n] == 0 for n in self._dimensions("k"))

    def of_all_keys(self, x: Tensor) -> Tensor:
        """Stacks `x` of the ranks that differ from this one only in their keys."""
        placements = [Shard(0) if axis == "k" else Replicate() for axis in self.split]
        return DTensor.from_local(x[None], self.mesh, placements).full_tensor()

    def distributed(self, x: Tensor, axes: str, shape: list[int]) -> DTensor:
        placements = [Shard(axes.index(axis)) if axis in ("b", "h") else Replicate() for axis in self.split]
        stride = tuple(math.prod(shape[place + 1 :]) for place in range(len(shape)))
        return DTensor.from_local(x, self.mesh, placements, shape=torch.Size(shape), stride=stride)


def _for_some_keys(
    share: _Share, local: Tensors, options: Options, score_mod: Mod, mask_mod: Mod
) -> tuple[Tensors, Options, Mod, Mod]:
    """What depends on a query's position becomes a mod: a query may line up with another rank's key."""
    first, keys, queries = share.start("k"), share.sizes["k"], share.sizes["q"]
    lengths, slopes = local.cache_seqlens, local.alibi_slopes
    lengths = None if lengths is None else lengths.clamp(0, keys) - first
    left, right = options.left, 0 if options.causal else options.right
    if slopes is not None:
        slopes = slopes.expand([local.q.shape[share.axes["q"].index(axis)] for axis in "bh"])

    def diagonal(batch: Any, query: Any) -> Any:
        return query + (keys - first if lengths is None else lengths[batch]) - queries

    def with_alibi(score: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
        assert slopes is not None
        score = score - slopes[batch, head] * abs(key - diagonal(batch, query))
        return score if score_mod is None else score_mod(score, batch, head, query, key)

    def with_window(batch: Any, head: Any, query: Any, key: Any) -> Any:
        keeps = mask_mod is None or mask_mod(batch, head, query, key)
        keeps = keeps if left < 0 else keeps & (key >= diagonal(batch, query) - left)
        return keeps if right < 0 else keeps & (key <= diagonal(batch, query) + right)

    sinks = local.sinks if share.has_first_keys else None
    return (
        local._replace(cache_seqlens=lengths, alibi_slopes=None, sinks=sinks),
        options._replace(causal=False, left=-1, right=-1, return_lse=True),
        score_mod if slopes is None else with_alibi,
        mask_mod if max(left, right) < 0 else with_window,
    )
