"""The other ways to call attnc, as entrants: from PyTorch, as HIP C++, and on a server's caches."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import attnc
import torch
from attnc.runtime.hip_library import compile_hip
from attnc.runtime.scheduler import Scheduler
from torch import Tensor

from .cases import Case, four_axes, permutation
from .graphs import graph_of
from .inputs import Inputs
from .peers import Calls, require

FLOAT8 = "fp8"


def _options(case: Case, inputs: Inputs) -> dict[str, Any]:
    extras = inputs.extras
    options = {"softcap": case.soft_cap, "bias": extras.get("bias"), "mask": extras.get("visible")}
    if case.alibi:
        options["alibi_slopes"] = extras["slopes"].flatten()
    if case.pattern == "cache":
        options["cache_seqlens"] = extras["last"] + 1
    if case.pattern in ("causal", "cache"):
        return options | {"causal": True, "window_size": (case.window or -1, -1)}
    if case.pattern in ("dense", "tensor"):
        return options
    return options | {"mask_mod": case.mask_mod(extras)}


def attention(case: Case, inputs: Inputs) -> Calls:
    """`attnc.attention`, whose kernels take any batch size and length."""
    return [partial(attnc.attention, *tensors, **_options(case, inputs)) for tensors in inputs.sets]


def backend(case: Case, inputs: Inputs) -> Calls:
    """The case in plain PyTorch, under `torch.compile(backend="attnc")`."""

    def attend(q: Tensor, k: Tensor, v: Tensor, extras: dict[str, Tensor]) -> Tensor:
        at = {name: four_axes(x) for name, x in extras.items()}
        i, j = torch.arange(case.queries, device=q.device)[:, None], torch.arange(case.keys, device=q.device)
        q, k, v = (x.transpose(1, 2).repeat_interleave(case.heads // x.shape[2], 1) for x in (q, k, v))
        scores = (q @ k.mT).float() * case.scale
        scores = torch.tanh(scores / case.soft_cap) * case.soft_cap if case.soft_cap else scores
        scores = scores + at["slopes"] * (j - i) if case.alibi else scores
        scores = scores + at["bias"] if case.bias else scores
        weights = scores.masked_fill(~case.visible(i, j, at), -math.inf).softmax(-1)
        return (weights.to(v.dtype) @ v).transpose(1, 2).contiguous()

    torch.compiler.reset()
    compiled = torch.compile(attend, backend="attnc", dynamic=False, fullgraph=True)
    return [partial(compiled, *tensors, inputs.extras) for tensors in inputs.sets]


def graph_calls(compiled: Callable[..., Any], case: Case, inputs: Inputs) -> Calls:
    calls = [partial(compiled, *inputs.as_stored(case, n)) for n in range(len(inputs.sets))]
    if case.layout == "bshd":
        return [*calls]
    order = permutation(case.layout, "bshd")
    return [lambda call=call: call().permute(order) for call in calls]


def hip(case: Case, inputs: Inputs) -> Calls:
    """What `attn-opt -t hip` prints for the case's graph, built with nvcc or hipcc."""
    module = graph_of(case, inputs.extras, None)
    target = Scheduler(module).target(inputs.sets[0][0].device)
    return graph_calls(compile_hip(module, target), case, inputs)


def _pages(size: int, case: Case, inputs: Inputs) -> Calls:
    """The pages that lie wholly in a sequence's window are shuffled, which leaves its result as it is."""
    require(
        case.pattern == "cache" and case.layout == "bshd" and case.keys % size == 0, "decode from whole pages"
    )
    table = torch.arange(case.batch * case.keys // size, dtype=torch.int32).view(case.batch, -1)
    for row, last in zip(table, inputs.extras["last"].tolist(), strict=True):
        inside = row[-(-max(last - (case.window or last), 0) // size) : (last + 1) // size]
        inside.copy_(inside[torch.randperm(len(inside))])
    options = _options(case, inputs) | {"page_table": table.to(inputs.extras["last"].device)}
    shape = -1, size, case.kv_heads, case.depth
    return [partial(attnc.attention, q, k.view(shape), v.view(shape), **options) for q, k, v in inputs.sets]


def _float8(case: Case, inputs: Inputs) -> Calls:
    require(case.pattern == "cache", "decode only")
    one = inputs.sets[0][0].new_ones((), dtype=torch.float32)
    options = _options(case, inputs) | {"k_scale": one, "v_scale": one}
    caches = inputs.converted(torch.float8_e4m3fn)
    return [
        partial(attnc.attention, q, k, v, **options)
        for (q, _, _), (_, k, v) in zip(inputs.sets, caches, strict=True)
    ]


WAYS = {
    "attention": attention,
    "backend": backend,
    "hip": hip,
    "pages-of-16": partial(_pages, 16),
    "pages-of-1": partial(_pages, 1),
    FLOAT8: _float8,
}
