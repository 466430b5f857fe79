"""Finds the cache behind the keys or values of a fused op: through a page table, and before its scale."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects.builtin import f32, i8
from xdsl.ir import Operation

from ..dialects.constants import FLOAT8
from ..dialects.types import element_of
from .algebra import narrow, rewrite
from .expr import TRUE, ZERO, Expr, Kind
from .layout import Access, broadcast_index, clamped
from .tracer import Tracer

_SCALINGS, _MOST_SCALINGS = ("tosa.cast", "tosa.mul"), 8


class Cache(NamedTuple):
    """An element is `access`, whose index may be loaded, times `scale` if there is one."""

    access: Access
    scale: Expr | None = None
    in_range: Expr = TRUE
    """Whether no loaded index had to be clamped."""


def read_cache(access: Access, channel: Expr, tracer: Tracer) -> Cache:
    cache = gathered(Cache(access), channel, tracer)
    is_float = Kind.of(element_of(cache.access.value)).is_float
    return (is_float and _dequantised(cache, channel, tracer, _MOST_SCALINGS)) or cache


def through_gathers(x: Expr, tracer: Tracer) -> Expr:
    """The same expression, with what it loads from a gather's result loaded from the gather's source."""

    def rule(load: Expr, args: list[Expr]) -> Expr | None:
        source = _in_source(Access(args[0].data, tuple(args[1:])), tracer) if load.op == "load" else None
        if source is None:
            return None
        return through_gathers(tracer.element(source.access.value, source.access.index), tracer)

    return rewrite(x, rule)


def _in_source(access: Access, tracer: Tracer) -> Cache | None:
    op = access.value.owner
    if not isinstance(op, Operation) or op.name != "tosa.gather":
        return None
    (batch, position, column), (source, rows) = access.index, op.operands
    row, extent = tracer.element(rows, (batch, position)), tracer.shapes.of(source)[1]
    # TOSA leaves a row out of range undefined. Ours is the nearest, so nothing is read out of bounds.
    found = Access(source, (batch, clamped(row, extent), column))
    return Cache(found, None, (row >= 0) & (row < extent)) if found.is_simple else None


def gathered(cache: Cache, channel: Expr, tracer: Tracer) -> Cache:
    """A gather that picks single elements is left to the host: the kernel wants whole rows."""
    while True:
        cache = cache._replace(access=tracer.stored(cache.access)[0])
        source = _in_source(cache.access, tracer)
        if source is None or (channel is not ZERO and source.access.index[1].uses(channel)):
            return cache
        cache = cache._replace(access=source.access, in_range=cache.in_range & source.in_range)


def _dequantised(cache: Cache, channel: Expr, tracer: Tracer, depth: int) -> Cache | None:
    """Casts and products that lead back to 8 bits. The kernel skips their roundings."""
    op, index, type = cache.access.value.owner, cache.access.index, element_of(cache.access.value)
    if type in (FLOAT8, i8):
        return cache if channel is ZERO or any(x.uses(channel) for x in index) else None
    if not (depth and Kind.of(type).is_float and isinstance(op, Operation) and op.name in _SCALINGS):
        return None
    operands = [Access(x, broadcast_index(index, tracer.shapes.of(x))) for x in op.operands[:2]]
    for data, *others in dict.fromkeys((tuple(operands), tuple(operands[::-1]))):
        found = _dequantised(
            gathered(cache._replace(access=data), channel, tracer), channel, tracer, depth - 1
        )
        if found is not None:
            for other in others:
                factor = narrow(through_gathers(tracer.element(other.value, other.index), tracer), f32)
                found = found._replace(scale=factor if found.scale is None else found.scale * factor)
            return found
    return None
