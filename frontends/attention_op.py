"""`attnc::attention` as a PyTorch operator."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch  # pyright: ignore[reportAttributeAccessIssue]
from torch.autograd import forward_ad
from xdsl.dialects.builtin import ModuleOp

from ..dialects.diagnostics import CompileError
from ..runtime.compiled import CompiledGraph
from .attention_graph import attention_module
from .mods import Scalar
from .signature import Options, Signature, Tensors, check_is_dense, output_shapes, signature_of

_MAX_SHAPES = 4096
_PLAIN = Tensor, torch.nn.Parameter
_COUNT = len(Tensors._fields)
_SCHEMA = (
    "(Tensor q, Tensor{} k, Tensor{} v, "
    + "".join(f"Tensor? {name}, " for name in Tensors._fields[3:])
    + "Tensor[] captured, SymInt[] integers, str layout, float? softmax_scale, bool causal, int left,"
    " int right, float softcap, bool rotary_interleaved, bool return_lse, str mods) -> (Tensor, Tensor)"
)

_graphs: dict[Hashable, CompiledGraph | None] = {}
"""By the options, shapes and types of the calls that were checked. None if there is nothing to compute."""


@functools.lru_cache(256)
def _graph(signature: Signature) -> CompiledGraph:
    return CompiledGraph(attention_module(signature), torch_on_cpu=True)


def call(tensors: Sequence[Any], captured: list[Tensor], integers: list[int], options: Sequence[Any]) -> Any:
    """The result, or with `return_lse` that and the LSE. The tuples are a `Tensors` and an `Options`."""
    given = [x for x in (*tensors, *captured) if x is not None]
    if not torch.compiler.is_compiling() and _may_skip_dispatch(given):
        return _run(tensors, captured, integers, options)
    if any(is_distributed(x) for x in given):
        raise ValueError(
            "attention: other arguments can be DTensors only if q or k is one, and a mod cannot capture any"
        )
    named = Tensors(*tensors)
    for name, x in zip(Tensors._fields, tensors, strict=True):
        if x is not None:
            check_is_dense(name, x)
    if not torch.compiler.is_compiling():
        _refuse_transforms(given)
    is_served = named.page_table is not None or named.k_new is not None
    if is_served and torch.is_grad_enabled() and any(x.requires_grad for x in given):
        raise ValueError(
            "attention: an input requires a gradient, but a paged cache, or one that is written to,"
            " is for inference only; call under torch.no_grad()"
        )
    op = torch.ops.attnc.attention if named.k_new is None else torch.ops.attnc.append_and_attend
    out, lse = op.default(*tensors, captured, integers, *options)
    return (out, lse) if Options(*options).return_lse else out


def call_with_mods(
    first: Scalar, score: Any, keeps: Any, tensors: Sequence[Any], options: Sequence[Any]
) -> Any:
    """`score` and `keeps` are what the mods made of the stand-ins that begin with `first`."""
    record = first.record
    record.step("score_mod", score)
    record.step("mask_mod", keeps)
    return call(tensors, record.tensors, record.integers, (*options, "\n".join(record.steps)))


def is_distributed(x: Any) -> bool:
    """Whether it is a DTensor, whose module is slow to import."""
    return type(x) not in _PLAIN and hasattr(x, "device_mesh")


def _refuse_transforms(given: list[Tensor]) -> None:
    """In forward mode PyTorch would take the derivative to be 0."""
    for x in given:
        if _functorch.is_batchedtensor(x):
            raise NotImplementedError("attnc.attention has no rule for vmap: fold that axis into the batch")
        is_tracked = _functorch.is_gradtrackingtensor(x) and x.requires_grad and torch.is_grad_enabled()
        if is_tracked or forward_ad.unpack_dual(x).tangent is not None:
            raise NotImplementedError("attnc.attention has no derivatives: it is for inference")


def _may_skip_dispatch(given: list[Any]) -> bool:
    """PyTorch's dispatcher takes longer than a launch. It is needed only if something watches the op."""
    for x in given:
        if type(x) not in _PLAIN or (x.requires_grad and torch.is_grad_enabled()):
            return False
    return not (
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or forward_ad._current_level >= 0
        or given[0].is_meta
    )


def _run(tensors: Sequence[Any], captured: list[Tensor], integers: list[int], options: Sequence[Any]) -> Any:
    given = [x for x in tensors if x is not None]
    try:
        key = options, *[x is not None and (x.shape, x.dtype) for x in tensors]
    except RuntimeError:  # A nested tensor has no shape.
        signature_of(Tensors(*tensors), captured, len(integers), Options(*options))
        raise
    if captured:
        device = given[0].device
        given += [x.to(device) if x.ndim == 0 else x for x in captured]
        key += tuple((x.ndim, x.dtype) for x in captured)
    try:
        graph = _graphs[key]
    except KeyError:
        graph = _check(key, Tensors(*tensors), captured, len(integers), Options(*options))
    if graph is None:
        return _without_keys(Tensors(*tensors), Options(*options))
    try:
        return graph(*given, *integers)
    except CompileError as error:  # Its place is in a function that the user never sees.
        signature_of(Tensors(*tensors), captured, len(integers), Options(*options))
        raise ValueError(f"attention: {str(error).partition(': error: ')[2]}") from None


def _check(
    key: Hashable, tensors: Tensors, captured: list[Tensor], integers: int, options: Options
) -> CompiledGraph | None:
    signature = signature_of(tensors, captured, integers, options)
    if len(_graphs) >= _MAX_SHAPES:
        _graphs.clear()
    is_empty = any(x is not None and x.numel() == 0 for x in (*tensors[:3], tensors.page_table))
    is_empty |= tensors.cu_seqlens_q is not None and len(tensors.cu_seqlens_q) == 1
    graph = _graphs[key] = None if is_empty else _graph(signature)
    return graph


def _without_keys(tensors: Tensors, options: Options) -> Any:
    out_shape, lse_shape = output_shapes(tensors, options)
    out, lse = tensors.q.new_zeros(out_shape), tensors.q.new_full(lse_shape, -math.inf, dtype=torch.float32)
    if not options.return_lse:
        return out
    if tensors.sinks is None:
        return out, lse
    lse.copy_(tensors.sinks[:, None])
    if (starts := tensors.cu_seqlens_q) is not None:
        token = torch.arange(lse.shape[1], device=lse.device)
        lse.masked_fill_((token < starts[0]) | (token >= starts[-1]), -math.inf)
    return out, lse


def _split(arguments: Sequence[Any]) -> tuple[Tensors, list[Tensor], list[int], Options]:
    return (
        Tensors(*arguments[:_COUNT]),
        arguments[_COUNT],
        arguments[_COUNT + 1],
        Options(*arguments[_COUNT + 2 :]),
    )


def _implementation(*arguments: Any) -> tuple[Tensor, Tensor]:
    tensors, captured, integers, options = _split(arguments)
    with torch.no_grad():
        results = _run(tensors, captured, integers, options)
    return results if options.return_lse else (results, results.new_empty(0, dtype=torch.float32))


def module_of(*arguments: Any) -> ModuleOp:
    """The IR that a call of the op runs."""
    tensors, captured, integers, options = _split(arguments)
    return attention_module(signature_of(tensors, captured, len(integers), options))


def _fake(*arguments: Any) -> tuple[Tensor, Tensor]:
    tensors, captured, integers, options = _split(arguments)
    signature_of(tensors, captured, len(integers), options)
    out_shape, lse_shape = output_shapes(tensors, options)
    return tensors.q.new_empty(out_shape), tensors.q.new_empty(lse_shape, dtype=torch.float32)


@torch.library.custom_op("attnc::missing_gradient", mutates_args=())
def _missing_gradient(gradient: Tensor, like: Tensor) -> Tensor:
    """An op of its own, since torch.compile traces a backward pass that may never run."""
    raise NotImplementedError(
        "attnc.attention has no backward pass: it is for inference. Train with"
        ' torch.compile(backend="attnc") or scaled_dot_product_attention, or detach its inputs'
    )


_missing_gradient.register_fake(lambda gradient, like: torch.empty_like(like))


def _keep_inputs(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    def outline(x: Any) -> Any:
        return (x.shape, x.dtype, x.device) if isinstance(x, Tensor) and x.requires_grad else None

    ctx.outlines = [[*map(outline, x)] if n == _COUNT else outline(x) for n, x in enumerate(inputs)]


def _backward(ctx: Any, *gradients: Tensor) -> tuple[Any, ...]:
    def missing(outline: Any) -> Any:
        if isinstance(outline, list | None):
            return outline and [*map(missing, outline)]
        return _missing_gradient(gradients[0], torch.empty(outline[0], dtype=outline[1], device=outline[2]))

    needs = ctx.needs_input_grad
    return tuple(
        [] if need == [] else missing(outline) for need, outline in zip(needs, ctx.outlines, strict=True)
    )


_library = torch.library.Library("attnc", "FRAGMENT")
for _name, _mutations in (("attention", ("", "")), ("append_and_attend", ("(a!)", "(b!)"))):
    # Any strides will do, so Inductor need copy nothing.
    _library.define(
        _name + _SCHEMA.format(*_mutations), tags=(torch.Tag.flexible_layout, torch.Tag.pt2_compliant_tag)
    )
    _library.impl(_name, _implementation, "CompositeExplicitAutograd")
    torch.library.register_fake(f"attnc::{_name}", _fake, lib=_library)
torch.library.register_autograd("attnc::attention", _backward, setup_context=_keep_inputs, lib=_library)
