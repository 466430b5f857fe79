"""Mods under torch.compile. Importing this imports Dynamo, so it is done only while Dynamo traces.

Dynamo sees the mods at work on tensors of one element, and puts their ops into its graph. Whatever runs that
graph then gets stand-ins in the place of those tensors, and so makes the same record as an eager call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.utils import get_current_node

from .attention_op import call, call_with_mods
from .mods import Scalar, stand_ins


def begin(q: torch.Tensor) -> tuple[Any, ...]:
    if get_current_node() is None:
        return stand_ins(q)
    # An index of rank 0 would be read on the host.
    return tuple(q.new_empty(1, dtype=dtype) for dtype in (torch.float32, *[torch.int32] * 4))


def finish(first: Any, score: Any, keeps: Any, tensors: Sequence[Any], options: Sequence[Any]) -> Any:
    if isinstance(first, Scalar):
        return call_with_mods(first, score, keeps, tensors, options)
    captured = [score] if isinstance(score, torch.Tensor) else []  # whether the result needs a gradient
    return call(tensors, captured, [], (*options, ""))


torch.compiler.allow_in_graph([begin, finish])
