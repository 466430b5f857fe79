"""Finds the tensors that hold a softmax's log-sum-exp, however its terms are ordered and laid out."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ..dialects.rock_attention import FLOATS
from ..dialects.types import element_of
from .algebra import product, substitute
from .attention import Attention
from .expr import Index, loads_in, variable
from .layout import RESHAPES, delinearize, linearize
from .scores import unrounded
from .softmax import Softmax, addends
from .tracer import Tracer, access_of

_MOST_CANDIDATES = 64


class LseUse(NamedTuple):
    """The element of `value` at `variables` is the LSE of `row`, a group and a query."""

    value: SSAValue
    variables: Index
    row: Index


def find_lse_uses(attention: Attention, softmax: Softmax, tracer: Tracer) -> list[LseUse]:
    """Tensors whose elements are `log(sum) + shifts`."""
    total = access_of(softmax.total)
    rows, extents = attention.extents[:2], tracer.shapes.of(total.value)
    in_order = linearize(total.index, extents) is linearize(attention.variables[:2], rows)
    if not in_order or product(extents) is not product(rows):
        return []
    uses: list[LseUse] = []
    for value in _row_statistics(total.value, tracer):
        variables = tuple(map(variable, tracer.shapes.of(value)))
        terms = Counter(addends(tracer.element(value, variables)))
        for logarithm in (term for term in terms if term.op == "log"):
            for summed in (x for x in loads_in(logarithm) if access_of(x).value is total.value):
                row = delinearize(linearize(access_of(summed).index, extents), rows)
                at_row = dict(zip(attention.variables, row, strict=False))
                shifts = Counter(substitute(shift, at_row) for shift in softmax.shifts.elements())
                whole = unrounded(logarithm.args[0]) is substitute(softmax.denominator, at_row)
                if whole and terms == shifts + Counter([logarithm]):
                    uses.append(LseUse(value, variables, row))
    return uses


def _row_statistics(total: SSAValue, tracer: Tracer) -> list[SSAValue]:
    """The logarithms and sums that are computed from `total` and are no larger than it."""
    size = product(tracer.shapes.of(total))
    reached = [total]
    for value in reached:
        for op in (use.operation for use in value.uses):
            passes = op.name in (*RESHAPES, "tosa.transpose", "tosa.cast", "tosa.log", "tosa.add")
            if (
                passes
                and len(reached) < _MOST_CANDIDATES
                and product(tracer.shapes.of(op.results[0])) is size
            ):
                reached += [op.results[0]] * (op.results[0] not in reached)
    return [
        value
        for value in reached
        if isinstance(value.owner, Operation) and value.owner.name in ("tosa.log", "tosa.add")
        if element_of(value) in FLOATS
    ]
