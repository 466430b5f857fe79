"""Describes K or V to the tensor copy engine, which takes plain strided tensors."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..analysis.algebra import product, substitute
from ..analysis.expr import ONE, TRUE, ZERO, Expr, Index, const, variable
from ..analysis.integers import from_terms, greatest, static_factor, terms_of
from ..analysis.layout import Access, linearize
from ..analysis.shapes import Shapes
from .problem import Problem, bytes_of

MAX_RANK = 5
ALIGNMENT = 16


@dataclass(frozen=True)
class StridedView:
    """`access` at `variables`, which end in the axes of a block. The others stand for `coordinates`."""

    access: Access
    variables: Index
    extents: Index
    coordinates: Index
    is_all_in_use: bool = True
    """If not, the keys past the last that a tile of rows sees may be garbage, and must not be copied."""


def strided_view(access: Access, block: Index, shapes: Shapes) -> StridedView | None:
    """None unless a contiguous buffer would suit the copy engine when it is read along `block`."""
    if ZERO in block:
        return None
    terms = {term for position in access.index for term in terms_of(position)} - {ONE, *block}
    coordinates = sorted(terms, key=lambda term: term.serial)
    if len(coordinates) + len(block) > MAX_RANK or any(
        term.uses(*block) or term.lo < 0 for term in coordinates
    ):
        return None
    axes = {term: variable(greatest(term) + 1) for term in coordinates}
    index = tuple(from_terms({axes.get(t, t): n for t, n in terms_of(x).items()}) for x in access.index)
    source = shapes.of(access.value)
    strides = dict(terms_of(linearize(index, source)))
    variables, inner = (*axes.values(), *block), block[-1]
    aligned = strides.pop(inner, 0) == 1 and (inner.data.data * bytes_of(access.value)) % ALIGNMENT == 0
    aligned &= all(
        stride > 0 and stride * bytes_of(access.value) % ALIGNMENT == 0 for stride in strides.values()
    )
    inside = all((position < extent) is TRUE for position, extent in zip(index, source, strict=True))
    if not (aligned and inside and all(x in strides for x in block[:-1])):
        return None
    return StridedView(
        Access(access.value, index), variables, tuple(v.data for v in variables), tuple(coordinates)
    )


def key_value_views(problem: Problem) -> tuple[StridedView, StridedView] | None:
    """The engine copies whole tiles. They can start or end exactly where the garbage does, but not both."""
    if not problem.is_plain:
        return None
    keys, shapes = problem.exact.keys, problem.tracer.shapes
    in_use = substitute(keys.end, {problem.query: problem.queries - 1}) is problem.length
    if substitute(keys.start, {problem.query: ZERO}) is not ZERO and (problem.extra_loads or not in_use):
        return None
    k = strided_view(problem.k, (problem.key, problem.depth), shapes)
    v = strided_view(problem.v, (problem.key, problem.channel), shapes)
    return None if k is None or v is None else (k, replace(v, is_all_in_use=in_use))


def run_view(problem: Problem, access: Access, inner: Expr) -> tuple[StridedView, Expr] | None:
    """For K or V whose keys are consecutive rows, but for clamps: a view of all rows, and a key's row."""
    terms = {term for position in access.index for term in terms_of(position) if term.uses(problem.key)}
    if len(terms) != 1 or (row := terms.pop()).lo < 0 or not _counts_along(row, problem.key):
        return None
    rows = variable(greatest(row) + 1)
    index = (from_terms({rows if t is row else t: n for t, n in terms_of(x).items()}) for x in access.index)
    view = strided_view(Access(access.value, tuple(index)), (rows, inner), problem.tracer.shapes)
    return None if view is None else (view, row)


def _counts_along(row: Expr, key: Expr) -> bool:
    """Whether it rises by 1 or 0 from each key to the next."""
    if row.op in ("min", "max"):
        return all(_counts_along(x, key) for x in row.args)
    moving = [(term, n) for term, n in terms_of(row).items() if term.uses(key)]
    if len(moving) != 1:
        return not moving
    ((term, step),) = moving
    return step == 1 and (term is key or (term.op in ("min", "max") and _counts_along(term, key)))


def query_view(problem: Problem, rows: int) -> StridedView | None:
    """A tile of rows is a block if it holds all heads at each of its positions."""
    heads = (problem.member,) * (problem.members > 1)
    block = problem.query, *heads, problem.depth
    return None if rows % problem.members else strided_view(problem.q, block, problem.tracer.shapes)


def row_alignment(problem: Problem, access: Access, inner: Expr) -> int | None:
    """What must divide its strides for rows along `inner` to be copied 16 bytes at a time, if they can be."""
    extents = problem.tracer.shapes.of(access.value)
    # Of a stride that it gets at run time, Triton knows only whether 16 divides it.
    multiple = ALIGNMENT // bytes_of(access.value) if all(n.is_const for n in extents) else 16
    outer = [product(extents[axis:]) for axis in range(1, len(extents))]
    others = access.index[-1] - inner
    aligned = all(static_factor(x) % multiple == 0 for x in (*outer, others, const(inner.hi + 1)))
    return multiple if aligned and not any(x.uses(inner) for x in (*access.index[:-1], others)) else None
