"""`qkv_layout`: the order of the axes of q, k and v, and how they are packed into fewer tensors."""

from __future__ import annotations

from torch import Tensor

from .signature import check_is_dense

_ORDERS = ({*"bshd"}, {*"thd"})


def unpack(
    q: Tensor, k: Tensor | None, v: Tensor | None, layout: str | None
) -> tuple[Tensor, Tensor, Tensor, str]:
    """Views of q, k and v, and a layout such as `bshd_bshd_bshd`. Which are given tells the packing."""
    if k is None and v is not None:
        raise ValueError("attention: v is given without k; k alone holds both")
    parts, orders = _parts(layout), axis_orders(layout, "attention")
    if k is None:
        q, k, v = _unbind("q", q, "3", parts[0], len(parts) == 1)
    elif v is None:
        k, v = _unbind("k", k, "2", parts[-1], len(parts) <= 2)
    return q, k, v, "_".join([*orders, orders[-1], orders[-1]][:3])


def _parts(layout: str | None) -> list[str]:
    return str(layout or "bshd").removeprefix("paged_kv_").split("_")


def axis_orders(layout: str | None, caller: str) -> list[str]:
    """For each part of the layout, without its packing."""
    orders = [part.replace("3", "").replace("2", "") for part in _parts(layout)]
    if len(orders) > 3 or not all(len({*order}) == len(order) and {*order} in _ORDERS for order in orders):
        raise ValueError(
            f"{caller}: unknown qkv_layout {layout!r}; examples are bshd, bhsd, thd, sbh3d and bshd_bs2hd"
        )
    return orders


def _unbind(name: str, x: Tensor, count: str, part: str, may_be_packed: bool) -> tuple[Tensor, ...]:
    check_is_dense(name, x)
    if part.isalpha() and part.endswith("hd"):
        part = part.replace("h", f"{count}h")
    fits = may_be_packed and part.replace(count, "", 1).isalpha() and count in part
    if not fits:
        raise ValueError(
            f"attention: {name} holds {count} tensors, so its layout needs a {count}, as in bs{count}hd"
        )
    if x.ndim != len(part) or x.shape[part.index(count)] != int(count):
        raise ValueError(
            f"attention: {name} holds {count} tensors, so it must be {part}, not {list(x.shape)}"
        )
    return x.unbind(part.index(count))
