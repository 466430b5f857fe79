"""Reads the `rowStarts` and `append` clauses of a fused op as expressions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import f32, i8
from xdsl.ir import Block, SSAValue

from ..dialects import rock
from ..dialects.constants import FLOAT8, FLOAT8_MAX
from ..dialects.diagnostics import error_at
from ..dialects.types import element_of
from .algebra import equal, maximum, minimum, narrow, select
from .caches import Cache, through_gathers
from .expr import Expr, Index, range_of
from .flow import dependents
from .tracer import Tracer

_LIMITS = {FLOAT8: (-FLOAT8_MAX, FLOAT8_MAX), i8: range_of(i8)}
_ROUNDER = 1.5 * 2**23
"""Adding this to an f32 and taking it off again rounds to the nearest even integer."""


@dataclass(frozen=True)
class Ragged:
    """The sequences share `tokens` rows of the result."""

    starts: SSAValue
    sequences: Expr
    kv_heads: int
    tokens: Expr
    tracer: Tracer

    def start_of(self, sequence: Expr) -> Expr:
        """Whatever the tensor holds, nothing is written out of bounds."""
        return minimum(maximum(self.tracer.element(self.starts, (sequence,)), 0), self.tokens)

    def length_of(self, sequence: Expr) -> Expr:
        return maximum(self.start_of(sequence + 1) - self.start_of(sequence), 0)


@dataclass(frozen=True)
class Appended:
    """Keys `first .. end` are new, and at most `most`. The lists are for K and V."""

    first: Expr
    end: Expr
    most: int
    elements: list[Expr]
    """As the cache holds them."""
    has_room: list[Expr]
    """False where the page table names no page of the cache."""


def read_appended(
    op: rock.FusedGemmsOp,
    caches: Sequence[Cache],
    index: Index,
    last: Expr,
    count: Expr | None,
    tracer: Tracer,
) -> Appended:
    """`index` is the K/V group, the key, and the channels of K and of V. `last` is P."""
    assert op.new_keys is not None and op.new_values is not None
    group, key, *channels = index
    extent = tracer.shapes.of(op.new_keys)[1]
    end = minimum(maximum(last + 1, 0), 2**30)
    first = end - (extent if count is None else minimum(count, extent))
    elements = []
    for new, cache, channel in zip((op.new_keys, op.new_values), caches, channels, strict=True):
        _check_is_writable(op, cache.access.value)
        row = minimum(maximum(key - first, 0), extent - 1)
        element = through_gathers(tracer.element(new, (group, row, channel)), tracer)
        elements.append(_quantised(narrow(element, f32), cache))
    return Appended(first, end, extent.hi, elements, [cache.in_range for cache in caches])


def _check_is_writable(op: rock.FusedGemmsOp, cache: SSAValue) -> None:
    if not isinstance(cache.owner, Block):
        raise error_at(
            op,
            f"{op.name}: append cannot write through {cache.owner.name}: keys and values must be the"
            " function's arguments, behind only views, page gathers, and casts and scales of f8 or i8",
        )
    for value in dependents(cache, lambda user: user is not op and user.name != "tensor.dim"):
        for use in value.uses:
            is_other = use.operation.name == "func.return" or isinstance(use.operation, rock.FusedGemmsOp)
            if is_other and (use.operation is not op or use.index not in (1, 2)):
                raise error_at(op, f"{op.name}: nothing else may read a cache that append writes to")


def _quantised(x: Expr, cache: Cache) -> Expr:
    """To nearest, and saturating."""
    x = x if cache.scale is None else x / cache.scale
    type = element_of(cache.access.value)
    if type not in _LIMITS:
        return x
    x = minimum(maximum(x, _LIMITS[type][0]), _LIMITS[type][1])
    return select(equal(x, x), x + _ROUNDER - _ROUNDER, 0) if type == i8 else x
