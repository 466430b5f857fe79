"""A case as the unfused TOSA graph that attnc is given."""

from __future__ import annotations

import math
from pathlib import Path

import attnc
import torch
from attnc.dialects.tosa_builder import Graph, Tensor
from xdsl.dialects.builtin import ModuleOp, bf16, f16, f32, i1, i32

from .cases import Case, Extras, permutation

_ELEMENTS = {torch.float16: f16, torch.bfloat16: bf16, torch.float32: f32, torch.int32: i32, torch.bool: i1}


def graph_of(case: Case, extras: Extras, folder: Path | None) -> ModuleOp:
    """The file in `folder` that is named after the case, if there is one."""
    if folder and (path := folder / f"{case.name.replace(' ', '-')}.mlir").exists():
        return attnc.load(path)
    return _build(case, extras)


def _build(case: Case, extras: Extras) -> ModuleOp:
    graph, element = Graph(), _ELEMENTS[case.dtype]
    q, k, v = (
        graph.argument(case.stored_shape(name), element).transpose(*permutation(case.layout_of(name), "bhsd"))
        for name in "qkv"
    )
    at = {name: graph.argument(x.shape, _ELEMENTS[x.dtype]) for name, x in extras.items()}
    if "last" in at:
        at["last"] = at["last"].apply("maximum", 0).apply("minimum", case.keys - 1).reshape(-1, 1, 1, 1)
    i, j = graph.arange(case.queries).reshape(1, 1, -1, 1), graph.arange(case.keys).reshape(1, 1, 1, -1)
    k, v = (x.repeat(case.heads // case.kv_heads, 1) for x in (k, v))

    scores = q.matmul(k.transpose(0, 1, 3, 2), f32) * case.scale
    if case.soft_cap:
        scores = (scores * (1 / case.soft_cap)).apply("tanh") * case.soft_cap
    if case.alibi:
        scores += at["slopes"] * (j - i).cast(f32)
    if case.bias:
        scores += at["bias"].cast(f32)
    if case.pattern != "dense":
        scores = case.visible(i, j, at, _equal).apply("select", scores, -math.inf)
    out = scores.softmax().cast(element).matmul(v, f32).cast(element)
    return graph.module(out.transpose(*permutation("bhsd", case.layout)))


def _equal(a: Tensor, b: Tensor) -> Tensor:
    return a.apply("equal", b)
