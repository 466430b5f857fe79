"""Describes K or V to the tensor copy engine, which takes plain strided tensors."""

from __future__ import annotations

from dataclasses import dataclass

from ..analysis.algebra import substitute
from ..analysis.expr import ONE, TRUE, ZERO, Expr, Index, loads_in, variable
from ..analysis.integers import from_terms, greatest, terms_of
from ..analysis.layout import Access, linearize
from ..analysis.shapes import Shapes
from .problem import Problem, bytes_of

MAX_RANK = 5
ALIGNMENT = 16


@dataclass(frozen=True)
class StridedView:
    """`access` at `variables`, which end in key and head dimension. The others stand for `coordinates`."""

    access: Access
    variables: Index
    extents: Index
    coordinates: Index


def strided_view(access: Access, key: Expr, inner: Expr, shapes: Shapes) -> StridedView | None:
    """None unless a contiguous buffer would suit the copy engine when it is read this way."""
    if key is ZERO or inner is ZERO:
        return None
    terms = {term for position in access.index for term in terms_of(position)} - {ONE, key, inner}
    coordinates = sorted(terms, key=lambda term: term.serial)
    if len(coordinates) + 2 > MAX_RANK or any(term.uses(key, inner) or term.lo < 0 for term in coordinates):
        return None
    axes = {term: variable(greatest(term) + 1) for term in coordinates}
    index = tuple(from_terms({axes.get(t, t): n for t, n in terms_of(x).items()}) for x in access.index)
    source = shapes.of(access.value)
    strides = dict(terms_of(linearize(index, source)))
    variables = (*axes.values(), key, inner)
    aligned = strides.pop(inner, 0) == 1 and (inner.data.data * bytes_of(access.value)) % ALIGNMENT == 0
    aligned &= all(
        stride > 0 and stride * bytes_of(access.value) % ALIGNMENT == 0 for stride in strides.values()
    )
    inside = all((position < extent) is TRUE for position, extent in zip(index, source, strict=True))
    if not (aligned and inside and any(position.uses(key) for position in index)):
        return None
    return StridedView(
        Access(access.value, index), variables, tuple(v.data for v in variables), tuple(coordinates)
    )


def key_value_views(problem: Problem) -> tuple[StridedView, StridedView] | None:
    """The engine copies whole tiles. So every key must be in use, or garbage could be read with them."""
    keys = problem.exact.keys
    if loads_in(keys.start, keys.end) or keys.start.uses(problem.group) or keys.end.uses(problem.group):
        return None
    last_row = {problem.query: problem.queries - 1}
    if (
        substitute(keys.start, {problem.query: ZERO}) is not ZERO
        or substitute(keys.end, last_row) is not problem.length
    ):
        return None
    k = strided_view(problem.k, problem.key, problem.depth, problem.tracer.shapes)
    v = strided_view(problem.v, problem.key, problem.channel, problem.tracer.shapes)
    return None if k is None or v is None else (k, v)
