"""Checks the arguments of `attnc::attention`, and says which of their properties a kernel is made for."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..dialects.rock_attention import MAX_HEAD_SIZE
from ..runtime.arrays import ELEMENT_TYPES

FLOATS = torch.float16, torch.bfloat16, torch.float32
NARROW = torch.float8_e4m3fn, torch.int8
_INTEGERS = torch.int32, torch.int64
_AXES = {
    **{"b": "batch", "q": "queries", "k": "keys", "h": "heads", "g": "K/V heads", "d": "head size"},
    **{"e": "value size", "p": "pages", "s": "page size", "m": "pages per sequence", "B": "batch + 1"},
    **{"r": "positions", "c": "rotated pairs"},
}
_STATIC = "hgdesc"


class Tensors(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor
    alibi_slopes: Tensor | None
    sinks: Tensor | None
    bias: Tensor | None
    mask: Tensor | None
    cache_seqlens: Tensor | None
    page_table: Tensor | None
    cu_seqlens_q: Tensor | None
    cu_seqlens_k: Tensor | None
    k_scale: Tensor | None
    v_scale: Tensor | None
    k_new: Tensor | None
    v_new: Tensor | None
    rotary_cos: Tensor | None
    rotary_sin: Tensor | None


class Options(NamedTuple):
    layout: str
    softmax_scale: float | None
    causal: bool
    left: int
    right: int
    softcap: float
    rotary_interleaved: bool
    return_lse: bool
    mods: str


@dataclass(frozen=True)
class Argument:
    name: str
    dtype: torch.dtype
    axes: str
    """A letter of `_AXES` for each axis. `1` is an axis that is broadcast, and `?` one of any size."""


@dataclass(frozen=True)
class Signature:
    options: Options
    arguments: tuple[Argument, ...]
    """The tensors that are given, then those that the mods capture."""
    integers: int
    static_sizes: tuple[tuple[str, int], ...]


def output_shapes(tensors: Tensors, options: Options) -> tuple[list[int], list[int]]:
    """The result has the layout of q. The LSE is [batch, head, query], or [head, token]."""
    sizes = dict(zip(options.layout.split("_")[0], tensors.q.shape, strict=True))
    sizes["d"] = tensors.v.shape[options.layout.split("_")[2].index("d")]
    return [*sizes.values()], [sizes[axis] for axis in "bhst" if axis in sizes] if options.return_lse else [0]


def signature_of(tensors: Tensors, captured: list[Tensor], integers: int, options: Options) -> Signature:
    """It takes fake tensors too, so that torch.compile finds a mistake where eager PyTorch does."""
    _check_options(tensors, options)
    check, (q_order, k_order, v_order) = _Checker(tensors), options.layout.split("_")
    dtype, is_paged = tensors.q.dtype, tensors.page_table is not None
    of_queries = str.maketrans("st", "qq")
    of_keys = str.maketrans("bh", "pg") if is_paged else str.maketrans("sth", "kkg")
    k_axes, v_axes = k_order.translate(of_keys), v_order.translate(of_keys).replace("d", "e")
    check("q", FLOATS, q_order.translate(of_queries))
    check("cu_seqlens_q", _INTEGERS, "B")
    if "B" in check.sizes:
        require(check.sizes["B"] > 0, "cu_seqlens_q is empty; with no sequences it is [0]")
        check.sizes["b"] = check.sizes["B"] - 1
    check("k", (dtype, *NARROW), k_axes)
    check("v", (dtype, *NARROW), v_axes)
    check("page_table", _INTEGERS, "bm")
    if is_paged:
        check.sizes["k"] = check.sizes["m"] * check.sizes["s"]
    check("cu_seqlens_k", _INTEGERS, "B")
    check("cache_seqlens", _INTEGERS, "b")
    check("alibi_slopes", FLOATS, "bh", broadcast=True)
    check("sinks", FLOATS, "h")
    check("bias", FLOATS, "bhqk", broadcast=True)
    check("mask", (torch.bool, *FLOATS), "bhqk", broadcast=True)
    for name, axes in (("k_scale", k_axes.replace("d", "")), ("v_scale", v_axes.replace("e", ""))):
        scale = getattr(tensors, name)
        check(name, FLOATS, "g" if scale is not None and scale.ndim < 2 else axes, broadcast=True, whole=True)
    new_axes = q_order.translate(str.maketrans("sth", "qqg"))
    check("k_new", (dtype,), new_axes)
    check("v_new", (dtype,), new_axes.replace("d", "e"))
    check("rotary_cos", FLOATS, "rc")
    check("rotary_sin", FLOATS, "rc")

    sizes = check.sizes
    require(sizes["g"] > 0 and sizes["h"] % sizes["g"] == 0, "the K/V heads must divide the heads of q")
    for axis in "de":
        require(0 < sizes[axis] <= MAX_HEAD_SIZE, f"the {_AXES[axis]} must be 1 to {MAX_HEAD_SIZE}")
    require(0 < 2 * sizes.get("c", 0.5) <= sizes["d"], "rotary_cos must have 1 to head size / 2 columns")
    # The lengths are on the device, so any position in the cache may come up.
    if "r" in sizes and sizes["r"] < (room := max(sizes["k"], 1)):
        raise ValueError(
            f"attention: rotary_cos must have a row for each position of the cache, {room} in all,"
            f" but has {sizes['r']}"
        )
    # A single query is worth a kernel of its own.
    static = [
        (x, n) for x, n in sizes.items() if x in _STATIC or (x == "q" and isinstance(n, int) and n == 1)
    ]
    for x in captured:
        require(x.dtype in ELEMENT_TYPES, f"a score_mod or mask_mod cannot read a tensor of {x.dtype}")
        require(
            x.ndim == 0 or x.device == tensors.q.device,
            f"a score_mod or mask_mod reads a tensor on {x.device}, but q is on {tensors.q.device}",
        )
    free = [Argument("captured", x.dtype, "?" * x.ndim) for x in captured]
    return Signature(options, (*sorted(check.arguments, key=_place), *free), integers, tuple(static))


def check_is_dense(name: str, x: object) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"attention: {name} must be a torch.Tensor, not {type(x).__name__}")
    if x.is_nested:
        raise ValueError(f"attention: {name} is nested; give its values, and its offsets as cu_seqlens")
    if x.layout is not torch.strided:
        raise ValueError(f"attention: {name} must be dense, not {x.layout}")


def _place(argument: Argument) -> int:
    return Tensors._fields.index(argument.name)


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(f"attention: {message}")


def _check_options(tensors: Tensors, options: Options) -> None:
    given = {name for name, x in tensors._asdict().items() if x is not None}
    for name, needed in (
        *(
            ("k_new", "v_new"),
            ("v_new", "k_new"),
            ("k_new", "cache_seqlens"),
            ("page_table", "cache_seqlens"),
        ),
        *(("rotary_cos", "rotary_sin"), ("rotary_sin", "rotary_cos"), ("rotary_cos", "k_new")),
        ("cu_seqlens_k", "cu_seqlens_q"),
    ):
        require(name not in given or needed in given, f"{name} needs {needed}")
    q_order, k_order, v_order = options.layout.split("_")
    require(("t" in q_order) == ("cu_seqlens_q" in given), "q is thd if and only if cu_seqlens_q is given")
    for order in (k_order, v_order):
        require(
            ("t" in order) == ("cu_seqlens_k" in given),
            "k and v are thd if and only if cu_seqlens_k is given",
        )
    for name in given & {"page_table", "cache_seqlens"}:
        require("cu_seqlens_k" not in given, f"{name} cannot be combined with cu_seqlens_k")
    for name in given & {"bias", "mask"}:
        require("cu_seqlens_q" not in given, f"with cu_seqlens_q, give {name} as a score_mod or mask_mod")
    for name in "kv":
        is_narrow = getattr(tensors, name).dtype in NARROW
        require(is_narrow or f"{name}_scale" not in given, f"{name}_scale is for a {name} of 8 bits")
    require(min(options.left, options.right) >= -1, "a side of window_size is at least 0, or -1 for no limit")
    require(0 <= options.softcap < math.inf, "softcap must be positive and finite, or 0 for none")
    require(math.isfinite(options.softmax_scale or 0), "softmax_scale must be finite")


class _Checker:
    def __init__(self, tensors: Tensors):
        self.tensors = tensors
        self.sizes: dict[str, int] = {}
        self.arguments: list[Argument] = []

    def __call__(
        self,
        name: str,
        dtypes: tuple[torch.dtype, ...],
        axes: str,
        broadcast: bool = False,
        whole: bool = False,
    ) -> None:
        """A tensor that is `broadcast` may have axes of size 1 and, unless `whole`, lack the first ones."""
        if (x := getattr(self.tensors, name)) is None:
            return
        check_is_dense(name, x)
        require(x.dtype in dtypes, f"{name} must be {' or '.join(map(str, dtypes))}, not {x.dtype}")
        device = self.tensors.q.device
        require(x.device == device, f"{name} is on {x.device}, but q is on {device}")
        lacks_axes = broadcast and x.ndim < len(axes) and not (whole and x.ndim)
        own = axes[len(axes) - x.ndim :] if lacks_axes else axes
        found = ""
        for axis, size in zip(own, x.shape, strict=False):
            is_one = broadcast and isinstance(size, int) and size == 1
            fits = self.sizes.get(axis, size) == size
            found += axis if fits else "1" if is_one else ""
        if len(own) != x.ndim or len(found) != x.ndim:
            wanted = ", ".join(_AXES[a] + f" = {self.sizes.get(a)}" * (a in self.sizes) for a in axes)
            require(
                False,
                f"{name} must {'broadcast to' if broadcast else 'be'} [{wanted}], but is {list(x.shape)}",
            )
        self.sizes = dict(zip(found, x.shape, strict=True)) | self.sizes
        self.sizes.pop("1", None)
        self.arguments.append(Argument(name, x.dtype, found))
