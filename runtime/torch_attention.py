"""Fused ops on the CPU at a usable speed: PyTorch calls on blocks of rows and the keys that they see."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp
from xdsl.rewriter import Rewriter

from ..analysis import logic
from ..analysis.algebra import BITWISE
from ..analysis.expr import TRUE, ZERO, Expr, Kind, walk
from ..analysis.integers import terms_of
from ..dialects.types import element_of, shape_of
from ..lowering.problem import Problem
from ..lowering.rock_to_gridwise import fused_ops
from ..passes.dead_ops import erase_dead_ops
from ..passes.tensors import TensorBuilder, assert_requirements
from .arrays import torch_type

_BLOCK_ROWS = 256
_BLOCK_ELEMENTS = 2**21
"""Of scores, keys and values: about what a core's share of the cache holds."""
_DTYPES = {Kind.BOOL: torch.bool, Kind.INT: torch.int64, Kind.F32: torch.float32, Kind.F64: torch.float64}
_CHAINED: dict[str, Callable[..., Any]] = {
    **logic.COMPARISONS,
    **BITWISE,
    "and": operator.and_,
    "or": operator.or_,
    "product": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": torch.minimum,
    "max": torch.maximum,
    "maxnum": torch.fmax,
}


def call_torch_instead(module: ModuleOp) -> dict[str, TorchAttention]:
    """Replaces each fused op with a call, and gives the functions that are called."""
    functions: dict[str, TorchAttention] = {}
    for function, tracer, ops in list(fused_ops(module)):
        assert_requirements(tracer.shapes)
        for op in ops:
            functions[name := f"torch_attention_{len(functions)}"] = run = TorchAttention(Problem(op, tracer))
            sizes = TensorBuilder(op, tracer.shapes).sizes
            operands = [x.data if x.op == "tensor" else sizes.value(x) for x in run.inputs]
            call = CallOp(name, operands, op.result_types)
            for old, new in zip(op.results, call.results, strict=True):
                tracer.shapes.declare(new, tracer.shapes.of(old))
            Rewriter.replace_op(op, call)
        erase_dead_ops(function.body.block)
    return functions


class _Values:
    """Evaluates expressions, given tensors for their leaves."""

    def __init__(self, known: Mapping[Expr, Tensor]):
        self.known = dict(known)

    def given(self, more: Mapping[Expr, Tensor]) -> _Values:
        # An index along an axis of one element is the constant 0, and must not capture other zeros.
        return _Values(self.known | {leaf: value for leaf, value in more.items() if leaf is not ZERO})

    def __getitem__(self, root: Expr) -> Tensor:
        if root not in self.known:
            for x in walk(root):
                if x not in self.known:
                    self.known[x] = _compute(x, [self.known[arg] for arg in x.args])
        return self.known[root]


def _compute(x: Expr, args: list[Tensor]) -> Tensor:
    dtype = _DTYPES[x.kind]
    match x.op:
        case "const":
            number = x.data if x.kind is not Kind.INT else min(max(x.data, -(2**63)), 2**63 - 1)
            return torch.tensor(number, dtype=dtype, device="cpu")
        case "load":
            return args[0][tuple(args[1:])].to(dtype)
        case "sum":
            return functools.reduce(operator.add, map(operator.mul, args, x.data))
        case "select":
            return torch.where(*args)
        case "not":
            return ~args[0]
        case "float":
            return args[0].to(dtype)
        case "wrap" | "round":
            return args[0].to(torch_type(x.data)).to(dtype)
        case name if name in _CHAINED:
            return functools.reduce(_CHAINED[name], args)
        case name:
            return getattr(torch, name)(*args)


class TorchAttention:
    """Takes the tensors and run-time integers in `inputs`. Blocks are [group, member, query, key]."""

    def __init__(self, problem: Problem):
        self.problem, keys, new = problem, problem.exact.keys, problem.appended
        self.loads = [problem.tracer.load(access) for access in (problem.q, problem.k, problem.v)]
        self.extents = problem.groups, problem.queries, problem.length
        self.first_token = (
            ZERO
            if problem.ragged is None
            else problem.ragged.start_of(problem.group // problem.ragged.kv_heads)
        )
        parts = [
            self.loads[0] if problem.computed_q is None else problem.computed_q,
            *self.loads[1:],
            *self.extents,
            *problem.scales,
        ]
        parts += [keys.start, keys.end, keys.rest, problem.exact.function, problem.sink, problem.own_rows]
        parts += [] if new is None else [new.first, new.end, *new.elements, *new.has_room]
        leaves = {x for part in parts if part is not None for x in part.leaves}
        self.inputs = sorted((x for x in leaves if x.op in ("tensor", "symbol")), key=lambda x: x.serial)
        self.is_transposed, self.rank = problem.op.oTransposed is not None, len(shape_of(problem.op.result))
        self.chunks, self.has_softmax = problem.op.splitKV.value.data, problem.op.has_softmax
        self.dtypes = [torch_type(element_of(x)) for x in problem.op.results]

    def __call__(self, *arguments: Tensor | int) -> Any:
        known = zip(self.inputs, arguments, strict=True)
        with torch.device("cpu"), torch.autocast("cpu", enabled=False), torch.no_grad():
            return self._attend(_Values({leaf: torch.as_tensor(x) for leaf, x in known}))

    def _attend(self, values: _Values) -> Any:
        problem, ragged = self.problem, self.problem.ragged
        groups, queries, length = (int(values[x]) for x in self.extents)
        shape = groups if ragged is None else ragged.kv_heads, problem.members, queries
        out = torch.zeros(*shape, problem.value_size, dtype=torch.float32)
        lse = torch.full(shape, -math.inf, dtype=torch.float32)
        for first in range(0, groups, shape[0]):  # the sequences of a ragged batch, or else all at once
            own = values.given({problem.group: torch.tensor(first)})
            token, count = int(own[self.first_token]), int(own[problem.own_rows]) // problem.members
            height = min(-(-_BLOCK_ROWS // problem.members), max(count, 1))
            span = min(problem.exact.keys.width + height, length)
            per_group = span * (height * problem.members + problem.head_size + problem.value_size)
            for group in torch.arange(shape[0]).split(max(_BLOCK_ELEMENTS // max(per_group, 1), 1)):
                heads = {
                    problem.group: first + group.view(-1, 1, 1, 1),
                    problem.member: torch.arange(problem.members).view(1, -1, 1, 1),
                }
                self._append(values.given(heads), len(group))
                for query in torch.arange(count).split(height) if count else ():
                    at = (
                        slice(group[0], group[-1] + 1),
                        slice(None),
                        slice(token + query[0], token + query[-1] + 1),
                    )
                    rows = values.given(heads | {problem.query: query.view(1, 1, -1, 1)})
                    out[at], lse[at] = self._block(rows, out[at].shape[:3])
        out, lse = (x.unflatten(0, (-1, self.chunks)).transpose(1, 2).flatten(0, 2) for x in (out, lse))
        out = out.mT if self.is_transposed else out
        out = (out if self.rank == 3 else out[0]).to(self.dtypes[0]).contiguous()
        return (out, lse.to(self.dtypes[1]).contiguous()) if len(self.dtypes) > 1 else out

    def _append(self, values: _Values, groups: int) -> None:
        problem, new = self.problem, self.problem.appended
        if new is None:
            return
        first, end = values[new.first], values[new.end].minimum(values[problem.length])
        keys = first + torch.arange(max(int((end - first).max()), 0)).view(-1, 1)
        inner = (problem.depth, problem.head_size), (problem.channel, problem.value_size)
        for (channel, size), load, element, has_room in zip(
            inner, self.loads[1:], new.elements, new.has_room, strict=True
        ):
            at = values.given({problem.key: keys.minimum(end - 1).clamp(min=0), channel: torch.arange(size)})
            wanted = ((keys >= 0) & (keys < end) & at[has_room]).expand(groups, 1, keys.shape[-2], size)
            cache, *index = (at[x] for x in load.args)
            index = tuple(x.expand(wanted.shape)[wanted] for x in index)
            if torch._debug_has_internal_overlap(cache) == 1:  # pyright: ignore
                raise ValueError("a cache that is written to cannot be an expanded tensor")
            cache[index] = at[element].expand(wanted.shape)[wanted].to(cache.dtype)

    def _block(self, values: _Values, shape: torch.Size) -> tuple[Tensor, Tensor]:
        problem, bounds = self.problem, self.problem.exact.keys
        start, end = (values[x].expand(*shape, 1) for x in (bounds.start, bounds.end))
        first, last = start.amin((1, 2), keepdim=True), end.amax((1, 2), keepdim=True)
        keys = first + torch.arange(max(int((last - first).max()), 1))
        # Lanes past a group's last key repeat that key, so that no garbage in the cache is read.
        values = values.given({problem.key: torch.minimum(keys, last - 1).clamp(min=0)})
        if problem.computed_q is None:
            q = self._vectors(values, 0, problem.depth, (*shape, 1)).flatten(1, 3)
        else:
            q = values.given({problem.depth: torch.arange(problem.head_size)})[problem.computed_q]
            q = q.expand(*shape, problem.head_size).flatten(1, 2)
        k = self._vectors(values, 1, problem.depth, keys.shape).flatten(1, 3)
        v = self._vectors(values, 2, problem.channel, keys.shape).flatten(1, 3)
        k, v = (
            self._scaled(values, *x, keys.shape)
            for x in zip((k, v), problem.scales, (problem.depth, problem.channel), strict=True)
        )
        raw = (q @ k.mT).unflatten(1, shape[1:]).to(_DTYPES[problem.score.kind])
        scores = values.given({problem.score: raw})[problem.exact.function].expand(raw.shape)
        if self.has_softmax:
            visible = (keys >= start) & (keys < end)
            scores = scores.where(
                visible if bounds.rest is TRUE else visible & values[bounds.rest], -math.inf
            )
            sink = torch.tensor(-math.inf) if problem.sink is None else values[problem.sink]
            peak = scores.amax(-1, keepdim=True).maximum(sink).clamp(min=torch.finfo(torch.float32).min)
            scores = scores.sub_(peak).exp_()
            total = scores.sum(-1, keepdim=True) + (sink - peak).exp()
        else:
            peak, total = torch.zeros(1), torch.ones(1)
        sums = (scores.flatten(1, 2) @ v).unflatten(1, shape[1:])
        return (sums / total).where((total != 0) & (first < last), 0), (peak + total.log())[..., 0]

    def _scaled(
        self, values: _Values, x: Tensor, scale: Expr | None, inner: Expr, shape: torch.Size
    ) -> Tensor:
        if scale is None:
            return x
        lanes = torch.arange(x.shape[-1]).view(-1, 1, 1) if scale.uses(inner) else values[ZERO]
        return x * values.given({inner: lanes})[scale].expand(len(x), lanes.numel(), 1, shape[-1])[:, :, 0].mT

    def _vectors(self, values: _Values, which: int, inner: Expr, shape: tuple[int, ...]) -> Tensor:
        """Rows of Q, K or V in f32. Copying whole rows is far faster than indexing each element."""
        tensor, *index = self.loads[which].args
        source, width = values[tensor], 1 if inner is ZERO else inner.data.data
        steps = [0 if inner is ZERO else terms_of(x).get(inner, 0) for x in index]
        starts = [x - inner * step for x, step in zip(index, steps, strict=True)]
        if min(steps, default=0) < 0 or any(x.uses(inner) for x in starts):
            lanes = [values.given({inner: torch.tensor(n)})[self.loads[which]] for n in range(width)]
            return torch.stack([x.expand(shape) for x in lanes], -1).float()
        offsets = sum((values[x] * n for x, n in zip(starts, source.stride(), strict=True)), values[ZERO])
        step = sum(map(operator.mul, steps, source.stride()))
        extent = sum((n - 1) * stride for n, stride in zip(source.shape, source.stride(), strict=True)) + 1
        rows = source.as_strided((extent - (width - 1) * step, width), (1, step))
        return rows.index_select(0, offsets.expand(shape).flatten()).unflatten(0, shape).float()
