"""What each ATen op is in TOSA. These are the ops that are left after Inductor's decompositions.

A rule takes the `Call` and the op's arguments, in which each tensor is a `Tensor`. It may decline by
raising `Untranslatable`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import Node

from ..analysis.expr import ONE, Expr, Index
from .extents import Size, Untranslatable
from .sdpa import SDPA
from .tosa_writer import Tensor, Writer

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims
Operand = Tensor | float | torch.SymInt
Rule = Callable[..., Tensor]

_HALVES = (torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class Call:
    """A node that is being translated, with the shape and type of its result."""

    node: Node
    writer: Writer
    shape: Index
    dtype: torch.dtype
    expr: Callable[[Size], Expr]

    def example(self, position: int) -> Any:
        """An argument as PyTorch sees it."""
        argument = self.node.args[position]
        return argument.meta["val"] if isinstance(argument, Node) else argument

    def operand(self, x: Operand, dtype: torch.dtype) -> Tensor:
        if isinstance(x, Tensor):
            return x.cast(dtype)
        if isinstance(x, torch.SymInt):
            return self.writer.scalar(self.expr(x), dtype, len(self.shape))
        if isinstance(x, complex) or not _is_in_range(x, dtype):
            raise Untranslatable
        # PyTorch narrows a Python float by way of f32.
        number = self.writer.scalar(x, torch.float32 if dtype in _HALVES else dtype, len(self.shape))
        return self.writer.scalar(x, dtype, len(self.shape)) if _is_exact(x, dtype) else number.cast(dtype)


def _is_in_range(number: float, dtype: torch.dtype) -> bool:
    if dtype.is_floating_point or dtype == torch.bool:
        return True
    return torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max


def _is_exact(x: Operand, dtype: torch.dtype) -> bool:
    """Whether a 16-bit float type is sure to hold this operand as it is."""
    if isinstance(x, Tensor | torch.SymInt) or dtype not in _HALVES:
        return not isinstance(x, torch.SymInt)
    limits = torch.finfo(dtype)
    normal = limits.tiny <= abs(x) <= limits.max and (math.frexp(x)[0] * 2 / limits.eps).is_integer()
    return normal or x in (0, math.inf, -math.inf)


# Elementwise ops


def _arithmetic(function: Callable[..., Tensor], on_booleans: str | None = None) -> Rule:
    """PyTorch promotes the operands to the result's type, but keeps numbers in f32 beside 16-bit floats."""

    def rule(call: Call, *operands: Operand, **options: Any) -> Tensor:
        dtype = call.dtype
        if dtype == torch.bool:
            if on_booleans is None or options:
                raise Untranslatable
            return _logical(on_booleans)(call, *operands)
        if dtype in _HALVES and (options or not all(_is_exact(x, dtype) for x in operands)):
            dtype = torch.float32
        elif not dtype.is_floating_point:
            dtype = torch.int64  # overflow wraps in PyTorch, but is undefined in TOSA
        promoted = dtype if call.dtype.is_floating_point else call.dtype
        tensors = [call.operand(x, call.dtype if isinstance(x, Tensor) else promoted) for x in operands]
        return function(*(x.cast(dtype) for x in tensors), **options).cast(call.dtype)

    return rule


def _named(name: str, on_booleans: str | None = None) -> Rule:
    return _arithmetic(lambda x, *others: x.apply(name, *others), on_booleans)


def _scaled_sum(name: str) -> Callable[..., Tensor]:
    def function(a: Tensor, b: Tensor, alpha: Any = 1) -> Tensor:
        if not isinstance(alpha, int | float):
            raise Untranslatable
        return a.apply(name, b if alpha == 1 else b.apply("mul", alpha))

    return function


def _divide(a: Tensor, b: Tensor, rounding_mode: str | None = None) -> Tensor:
    if a.dtype.is_floating_point != (rounding_mode is None):
        raise Untranslatable
    if rounding_mode is not None:
        return a.apply("floordivsi" if rounding_mode == "floor" else "intdiv", b)
    # A product with the reciprocal may be off in the last bit. A score may be, but not a position.
    if not a.is_score:
        return a.apply("divf", b)
    wide = torch.promote_types(a.dtype, torch.float32)
    return a.cast(wide).apply("mul", b.cast(wide).apply("reciprocal")).cast(a.dtype)


def _remainder(rounding_mode: str) -> Rule:
    return _arithmetic(lambda a, b: a.apply("sub", _divide(a, b, rounding_mode).apply("mul", b)))


def _whole(name: str) -> Rule:
    return _arithmetic(lambda x: x.apply(name) if x.dtype.is_floating_point else x)


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    if not base.dtype.is_floating_point:
        raise Untranslatable
    return base.apply("pow", exponent)


def _clamp(call: Call, x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    for name, bound in (("maximum", min), ("minimum", max)):
        x = x if bound is None else _named(name)(call, x, bound)
    return x


def _comparison(name: str, swapped: bool = False, negated: bool = False) -> Rule:
    def rule(call: Call, *operands: Operand) -> Tensor:
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        _, dtype = elementwise_dtypes(call.example(0), call.example(1), type_promotion_kind=kind)
        a, b = (call.operand(x, dtype) for x in operands)
        result = b.apply(name, a) if swapped else a.apply(name, b)
        return result.apply("logical_not") if negated else result

    return rule


def _logical(name: str) -> Rule:
    return lambda call, *xs: call.writer.apply(f"logical_{name}", *(call.operand(x, torch.bool) for x in xs))


def _where(call: Call, condition: Tensor, a: Operand, b: Operand) -> Tensor:
    return condition.cast(torch.bool).apply("select", *(call.operand(x, call.dtype) for x in (a, b)))


# Sources


def _full(call: Call, number: Operand) -> Tensor:
    return call.operand(number, call.dtype).expand(call.shape)


def _iota(call: Call, _: Size, *, start: Size, step: Size, **options: Any) -> Tensor:
    step_by, start_at = (call.operand(x, torch.int64) for x in (step, start))
    return call.writer.iota(call.shape[0]).apply("mul", step_by).apply("add", start_at).cast(call.dtype)


# Layout


def _position(call: Call, axis: int, position: Size | None) -> Expr:
    """Counted from the front. The comparisons are those that PyTorch has already put guards on."""
    start: Any = 0 if position is None else position
    if start < 0:
        start += call.example(0).size(axis)
    return call.expr(0 if start < 0 else start)


def _slice(
    call: Call, x: Tensor, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Tensor:
    first = _position(call, dim, start)
    return x.view_along(dim, call.shape[dim], lambda position: first + position * call.expr(step))


def _select(call: Call, x: Tensor, dim: int, index: Size) -> Tensor:
    return x.view_along(dim, ONE, lambda _: _position(call, dim, index)).reshape(call.shape)


def _repeat(call: Call, x: Tensor, _: Sequence[Size]) -> Tensor:
    x = x.with_rank(len(call.shape))
    return x.view(call.shape, lambda index: tuple(map(Expr.__mod__, index, x.shape)))


def _concatenate(call: Call, pieces: Sequence[Tensor], dim: int = 0) -> Tensor:
    pieces = [piece.cast(call.dtype) for piece in pieces]
    return call.writer.op("concat", pieces, call.shape, call.dtype, axis=dim % len(call.shape))


# Reductions and products


def _reduction(kind: str) -> Rule:
    def rule(call: Call, x: Tensor, dim: Any = None, keepdim: bool = False, **options: Any) -> Tensor:
        axes = [dim] if isinstance(dim, int) else dim or []
        if len(axes) != 1 or not x.shape or (call.dtype == torch.bool) != (kind == "any"):
            raise Untranslatable
        return x.cast(call.dtype).reduce(kind, axes[0]).reshape(call.shape)

    return rule


def _matmul(call: Call, a: Tensor, b: Tensor, *_: Any) -> Tensor:
    return a.matmul(b, call.dtype)


def _matmul_and_add(call: Call, bias: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    if not (call.dtype.is_floating_point and all(isinstance(x, int | float) for x in (alpha, beta))):
        raise Untranslatable
    wide = torch.promote_types(call.dtype, torch.float32)
    total = a.matmul(b, wide).apply("mul", alpha)
    if beta != 0:  # otherwise the bias is not read, and may hold NaN
        total = _scaled_sum("add")(total, bias.cast(wide), beta)
    return total.cast(call.dtype)


def _attention(
    call: Call,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    order: Sequence[int],
) -> Tensor:
    """SDPA's 0 for a row with no visible key is not spelled out: every fused op gives that."""
    if enable_gqa:
        k, v = (_with_heads(x, q.shape[-3]) for x in (k, v))
    scores = q.matmul(k.permute([*range(len(k.shape) - 2), -1, -2]), torch.float32)
    scores = scores.apply("mul", q.shape[-1].data ** -0.5 if scale is None else scale)
    if mask is not None and mask.dtype == torch.bool:
        scores = mask.apply("select", scores, -math.inf)
    elif mask is not None:
        scores = scores.apply("add", mask.cast(torch.float32))
    if is_causal:
        queries, keys = map(call.writer.iota, scores.shape[-2:])
        visible = queries.reshape((*queries.shape, ONE)).apply("greater_equal", keys)
        scores = visible.apply("select", scores, -math.inf)
    weights = scores.apply("sub", scores.reduce("max", -1)).apply("exp")
    return _divide(weights, weights.reduce("sum", -1)).cast(v.dtype).matmul(v, call.dtype).permute(order)


def _with_heads(x: Tensor, heads: Expr) -> Tensor:
    return x.view_along(-3, heads, lambda head: head // (heads // x.shape[-3]))


def scale_matrix(call: Call, x: Tensor, number: Operand) -> Tensor:
    """Q or K times or over a number. It is not rounded, so that the matcher can move it to the scores."""
    if not isinstance(number, int | float) or number == 0:
        raise Untranslatable
    factor = number if kind_of(call.node) is aten.mul else 1 / number
    return x.cast(torch.promote_types(call.dtype, torch.float32)).apply("mul", factor)


def _same(call: Call, x: Tensor, *_: Any, **options: Any) -> Tensor:
    return x.reshape(call.shape)


def _to_device(call: Call, x: Tensor, *_: Any, **options: Any) -> Tensor:
    """One number may be a literal. Anything larger is best moved once, for all layers."""
    if any(extent is not ONE for extent in x.shape):
        raise Untranslatable
    return x


RESHAPES = (aten.view, aten._unsafe_view, aten.reshape)
_COPIES = (aten.clone, aten.alias, aten.detach, aten.lift_fresh_copy)
REARRANGEMENTS: dict[Any, Rule] = {
    **dict.fromkeys((*RESHAPES, *_COPIES, aten.squeeze, aten.unsqueeze), _same),
    prims.convert_element_type: lambda call, x, _: x.cast(call.dtype),
    aten.permute: lambda _, x, axes: x.permute(axes),
}
"""These keep every element once, so a kernel can store straight into their result."""

MOVES: dict[Any, Rule] = {
    **REARRANGEMENTS,
    aten.expand: lambda call, x, *_, **options: x.expand(call.shape),
    aten.slice: _slice,
    aten.select: _select,
    aten.repeat: _repeat,
}

MATMULS: dict[Any, Rule] = {aten.mm: _matmul, aten.bmm: _matmul, aten.baddbmm: _matmul_and_add}

_SAME_NAME = "exp log tanh sigmoid erf sin cos rsqrt reciprocal abs"
_RULES: dict[Any, Rule] = {
    **MOVES,
    **MATMULS,
    SDPA.overloadpacket: _attention,
    **{getattr(aten, name): _named(name) for name in _SAME_NAME.split()},
    aten.neg: _named("negate"),
    aten.floor: _whole("floor"),
    aten.ceil: _whole("ceil"),
    aten.sqrt: _arithmetic(lambda x: x.apply("pow", 0.5)),
    aten.exp2: _arithmetic(lambda x: x.writer.apply("pow", 2, x)),
    aten.relu: _arithmetic(lambda x: x.apply("maximum", 0)),
    aten.pow: _arithmetic(_power),
    aten.add: _arithmetic(_scaled_sum("add"), "or"),
    aten.sub: _arithmetic(_scaled_sum("sub")),
    aten.mul: _named("mul", "and"),
    aten.div: _arithmetic(_divide),
    aten.floor_divide: _arithmetic(functools.partial(_divide, rounding_mode="floor")),
    aten.remainder: _remainder("floor"),
    aten.fmod: _remainder("trunc"),
    aten.maximum: _named("maximum", "or"),
    aten.minimum: _named("minimum", "and"),
    aten.clamp: _clamp,
    aten.clamp_min: _clamp,
    aten.clamp_max: lambda call, x, max: _clamp(call, x, None, max),
    aten.eq: _comparison("equal"),
    aten.ne: _comparison("equal", negated=True),
    aten.gt: _comparison("greater"),
    aten.ge: _comparison("greater_equal"),
    aten.lt: _comparison("greater", swapped=True),
    aten.le: _comparison("greater_equal", swapped=True),
    **{getattr(aten, f"logical_{x}"): _logical(x) for x in ("and", "or", "xor", "not")},
    **{getattr(aten, f"bitwise_{x}"): _named(f"bitwise_{x}", x) for x in ("and", "or", "xor", "not")},
    aten.where: _where,
    aten.full: lambda call, _, number, **options: _full(call, number),
    aten.scalar_tensor: lambda call, number, **options: _full(call, number),
    prims.iota: _iota,
    prims.device_put: _to_device,
    aten.cat: _concatenate,
    aten.sum: _reduction("sum"),
    aten.amax: _reduction("max"),
    aten.any: _reduction("any"),
}


def kind_of(node: Node) -> Any:
    """The op without its overload, such as `aten.add`. None for a node that calls no op."""
    if node.target is aten.view.dtype:  # it shares nothing with the other views but the name
        return None
    return getattr(node.target, "overloadpacket", None)


def arguments_of(node: Node) -> tuple[Any, ...]:
    """The values of `max(x, dim)` are translated as one node, with the arguments of the `max`."""
    source = node.args[0] if node.target is operator.getitem and node.args[1] == 0 else None
    return source.args if isinstance(source, Node) and source.target is aten.max.dim else node.args


def rule_for(node: Node) -> Rule | None:
    return _RULES.get(kind_of(node) if arguments_of(node) is node.args else aten.amax)
