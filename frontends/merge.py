"""`attnc.merge`: attention over all keys, from attention over parts of them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .layouts import axis_orders


def merge(
    outs: Sequence[Tensor], lses: Sequence[Tensor], *, qkv_layout: str | None = None
) -> tuple[Tensor, Tensor]:
    """The result and LSE over all keys, from those that `attention(..., return_lse=True)` gave for each part.

    A part whose LSE is -inf is left out, whatever its result holds. Give sinks to one part only.

    Args:
        outs: Each [batch, query, head, dim], or [token, head, dim].
        lses: Each [batch, head, query], or [head, token].
        qkv_layout: As given to `attention`, if the results have another order of axes.
    """
    for name, parts in (("outs", outs), ("lses", lses)):
        _check_parts(name, parts)
    if len(outs) != len(lses):
        raise ValueError(f"merge: there are {len(outs)} outs, but {len(lses)} lses")
    out, lse = outs[0], lses[0]
    order = axis_orders(qkv_layout or ("thd" if out.ndim == 3 else "bshd"), "merge")[0]
    if out.ndim != len(order):
        raise ValueError(f"merge: outs must be {order}, but are {list(out.shape)}")
    wanted = [out.shape[order.index(axis)] for axis in _lse_order(order)]
    if list(lse.shape) != wanted:
        raise ValueError(f"merge: for {order} outs, lses must be {wanted}, but are {list(lse.shape)}")
    if out.device != lse.device:
        raise ValueError(f"merge: outs are on {out.device}, but lses are on {lse.device}")
    return merge_stacked(torch.stack([*outs]), torch.stack([*lses]), order)


def merge_stacked(outs: Tensor, lses: Tensor, order: str) -> tuple[Tensor, Tensor]:
    """The first axis counts the parts, so the number of launches does not depend on it."""
    lses = lses.to(torch.promote_types(lses.dtype, torch.float32))
    axes = [0, *[1 + (_lse_order(order) + "d").index(axis) for axis in order]]
    weights, is_empty = (x.unsqueeze(-1).permute(axes) for x in (lses.softmax(0), lses == -math.inf))
    out = torch.where(is_empty, 0, outs * weights).sum(0)
    # The scan is one launch, and logsumexp is eight.
    return out.to(outs.dtype).contiguous(), lses.logcumsumexp(0)[-1]


def _lse_order(order: str) -> str:
    return "ht" if "t" in order else "bhs"


def _check_parts(name: str, parts: Sequence[Tensor]) -> None:
    if not isinstance(parts, list | tuple) or not parts or not all(isinstance(x, Tensor) for x in parts):
        raise ValueError(f"merge: {name} must be a list of one or more tensors")
    if not parts[0].is_floating_point():
        raise ValueError(f"merge: {name} must be floats, not {parts[0].dtype}")
    for x in parts[1:]:
        for own, first in ((x.shape, parts[0].shape), (x.dtype, parts[0].dtype), (x.device, parts[0].device)):
            if own != first:
                raise ValueError(f"merge: {name} must be alike, but one has {first} and another {own}")
