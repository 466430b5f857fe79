"""Finds attention behind a matmul, and reads off everything that `rock.attention` needs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from xdsl.dialects.builtin import f32, i8, i32
from xdsl.ir import Operation, SSAValue

from ..dialects.rock_attention import FLOATS, MAX_HEAD_SIZE
from ..dialects.types import element_of
from . import algebra, elementwise
from .attention import Attention
from .expr import ZERO, Expr, Index, Kind, leaf, loads_in, range_of, variable, walk
from .layout import Access, broadcast_index, trace_forward
from .logic import COMPARISONS
from .lse import LseUse, find_lse_uses
from .named_masks import is_rebuildable, name_masks
from .scores import split_mask, unrounded, widen
from .softmax import DynamicHeadSize, NotFusable, Softmax, guard_is_idle, is_unnormalised, match_softmax
from .tracer import Tracer, access_of, producer_of

MAX_GEMM_GEMM_WIDTH = 256
"""Without a softmax, two library matmuls are faster once the outer sizes pass this."""


@dataclass(kw_only=True)
class Match(Attention):
    """Attention, and where it was found."""

    matmul: Operation
    first: Operation | None = None
    softmax: Softmax | None = None
    lse_uses: list[LseUse] = field(default_factory=list)
    late_division: list[Operation] = field(default_factory=list)
    """If the sum divides the matmul's result instead of its weights: the ops from there to the quotient."""

    @property
    def last_op(self) -> Operation:
        """The op that the fused one replaces. All that the fused one reads is defined before it."""
        return [self.matmul, *self.late_division][-1]

    def inputs(self) -> set[SSAValue]:
        """The values that the ops which replace this match will read."""
        masks, accesses = self.masks, [matrix.access for matrix in self.matrices]
        parts = [self.score_function, self.sink, masks.last, masks.offset, masks.rest, *self.extents]
        parts += [position for access in accesses for position in access.index]
        leaves = {leaf for part in parts if part is not None for leaf in part.leaves}
        return {
            *(access.value for access in accesses),
            *(leaf.data for leaf in leaves if leaf.op == "tensor"),
            *(leaf.data[0] for leaf in leaves if leaf.op == "symbol"),
            *(shape for op in self.late_division[:-1] for shape in op.operands[1:]),
        }


def match_attention(
    matmul: Operation, transposed: bool, tracer: Tracer, threshold: float = -math.inf
) -> Match | None:
    """Attention whose second matmul this is. Raises NotFusable for a softmax that cannot be fused.

    The probabilities are the right operand if `transposed`, else the left.
    """
    match, weights = _begin(matmul, transposed, tracer)
    if ZERO in match.extents:
        return None
    weights = _with_late_division(match, weights, tracer)
    softmax = match.softmax = match_softmax(weights, match.variables[2], match.extents[2], tracer)
    if softmax is None:
        return None
    try:
        _read_attention(match, softmax, tracer, threshold)
    except NotFusable as refusal:
        refusal.softmax = producer_of(softmax.total)
        raise
    return match


def _read_attention(match: Match, softmax: Softmax, tracer: Tracer, threshold: float) -> None:
    _, query, key = match.variables
    _read_products(match, softmax.logits, tracer)
    if softmax.sink is not None and not is_rebuildable(softmax.sink):
        raise NotFusable(match.matmul, "the sink is computed by more than plain arithmetic")
    match.sink = softmax.sink
    _refuse_ranked_scores(match, tracer)
    visible, match.score_function = split_mask(
        match.score_function, match.score, threshold, lambda load: threshold > -math.inf and load.uses(key)
    )
    guards = [
        condition
        for condition in softmax.guard
        if not guard_is_idle(condition, softmax.logits, visible, key, match.extents[2], tracer)
    ]
    if any(condition.uses(key) for condition in guards):
        raise NotFusable(
            match.matmul, "some probabilities are zeroed after the softmax, but count in its sum"
        )
    # A row that is zeroed as a whole is a row with no visible key, except in its LSE.
    match.masks = name_masks(algebra.all_of(visible, *guards), query, key)
    if not guards:
        match.lse_uses = find_lse_uses(match, softmax, tracer)


def _refuse_ranked_scores(match: Match, tracer: Tracer) -> None:
    """The kernel's scores are rounded otherwise than the graph's, so `score >= max(scores)` could fail."""
    for x in walk(match.score_function, into_loads=False):
        if x.op in (*COMPARISONS, "floor", "ceil") and x.uses(match.score):
            for load in loads_in(x):
                if tracer.is_score(access_of(load).value) and (op := producer_of(load)) is not None:
                    raise NotFusable(op, "the scores are compared with this, which comes from a matmul too")


def match_gemm_gemm(matmul: Operation, tracer: Tracer) -> Match | None:
    """Two matmuls with only elementwise ops between them, where fusing saves the large intermediate."""
    match, weights = _begin(matmul, False, tracer)
    if ZERO in match.extents:
        return None
    try:
        _read_products(match, weights, tracer)
    except NotFusable:
        return None
    width = max(extents[2].hi for _, _, extents in match.matrices)
    # An activation between matmuls of these proportions is a layer's MLP, which is the library's job.
    activated = any(
        x.uses(match.score) and x.op not in ("score", "add", "sub", "mul", "float")
        for x in walk(match.score_function)
    )
    pays = width <= MAX_GEMM_GEMM_WIDTH and not (activated and match.extents[2].hi <= 4 * width)
    return match if pays else None


def _begin(matmul: Operation, transposed: bool, tracer: Tracer) -> tuple[Match, Expr]:
    weights = matmul.operands[transposed]
    extents = _flipped(tracer.shapes.of(weights), transposed)
    match = Match(extents, tuple(map(variable, extents)), transposed, matmul=matmul)
    return match, ZERO if ZERO in extents else tracer.element(weights, _flipped(match.variables, transposed))


def _flipped(index: Index, flip: bool) -> Index:
    return (index[0], index[2], index[1]) if flip else index


def _with_late_division(match: Match, weights: Expr, tracer: Tracer) -> Expr:
    if not is_unnormalised(weights, match.variables[2]):
        return weights
    result = match.matmul.results[0]
    column = variable(tracer.shapes.of(result)[1 if match.transposed else 2])
    start = Access(result, _flipped((*match.variables[:2], column), match.transposed))
    *_, end = chain = trace_forward(start, tracer.shapes)
    user = end.value.get_user_of_unique_use()
    if user is None or user.name != "tosa.mul" or user.results[0].type != end.value.type:
        return weights
    other = user.operands[user.operands[0] is end.value]
    factor = unrounded(tracer.element(other, broadcast_index(end.index, tracer.shapes.of(other))))
    if factor.op != "div" or factor.uses(column) or factor.kind is not weights.kind:
        return weights
    match.late_division = [x.value.owner for x in chain[1:] if isinstance(x.value.owner, Operation)] + [user]
    return weights * factor


def _read_products(match: Match, logits: Expr, tracer: Tracer) -> None:
    """Finds the first matmul in `logits`, and fills in Q, K, V and the score function."""
    product, first, swapped = _find_first_product(match, logits, tracer)
    for op in (first, match.matmul):
        zero_points = (tracer.element(operand, [ZERO]) for operand in op.operands[2:])
        if not all(zero_point.is_const and zero_point.data == 0 for zero_point in zero_points):
            raise NotFusable(op, "the matmul has zero points")
    batch, row, column = _flipped(access_of(product).index, swapped)
    widths = (
        tracer.shapes.of(first.operands[0])[2],
        _flipped(tracer.shapes.of(match.matmul.results[0]), match.transposed)[2],
    )
    for op, width in zip((first, match.matmul), widths, strict=True):
        reason = f"the head size must be static and 1 to {MAX_HEAD_SIZE}"
        if not width.is_const:
            raise DynamicHeadSize(op, reason, widths)
        if not 0 < width.data <= MAX_HEAD_SIZE:
            raise NotFusable(op, reason)
    depth, channel = map(variable, widths)

    sides = [
        Access(first.operands[swapped], _flipped((batch, row, depth), swapped)),
        Access(first.operands[not swapped], _flipped((batch, depth, column), swapped)),
    ]
    (q, q_scale), (k, k_scale) = (tracer.stored(side, scaled=True, widened=True) for side in sides)
    if element_of(q.value) != element_of(k.value):
        (q, q_scale), (k, k_scale) = (tracer.stored(side, scaled=True) for side in sides)
    v = _stored_values(match, channel, tracer)
    if element_of(q.value) not in (*FLOATS, i8) or element_of(q.value) != element_of(k.value):
        raise NotFusable(first, "Q and K must both be f16, bf16, f32 or i8")
    if element_of(v.value) not in FLOATS or element_of(match.matmul.results[0]) not in FLOATS:
        raise NotFusable(match.matmul, "V must be f16, bf16 or f32")

    match.score = raw = leaf("score", Kind.of(element_of(q.value)), None, *range_of(i32))
    scaled = algebra.narrow(
        raw * (q_scale * k_scale) if raw.kind.is_float else raw, element_of(first.results[0])
    )
    match.score_function = widen(algebra.narrow(algebra.substitute(logits, {product: scaled}), f32), raw)

    match.set_matrices(q, k, v, (depth, channel), widths)
    match.heads = _head_counts(match, match.heads[0], tracer)
    match.first = first


def _stored_values(match: Match, channel: Expr, tracer: Tracer) -> Access:
    """The kernel rounds the probabilities to V's type. So V is read narrow only if the result ends up so."""
    group, _, key = match.variables
    index = _flipped((group, key, channel), match.transposed)
    access = Access(match.matmul.operands[not match.transposed], index)
    narrow = tracer.stored(access, widened=True)[0]
    last = match.last_op.results[0]
    users = trace_forward(Access(last, tuple(map(variable, tracer.shapes.of(last)))), tracer.shapes)
    rounded = any(element_of(x.value) == element_of(narrow.value) for x in users)
    return narrow if rounded else tracer.stored(access)[0]


def _find_first_product(match: Match, logits: Expr, tracer: Tracer) -> tuple[Expr, Operation, bool]:
    """The load of Q x K in `logits`, its matmul, and whether that is K x Q^T."""
    _, query, key = match.variables
    candidates: list[tuple[int, Expr, Operation, bool]] = []
    for load in loads_in(logits):
        if (op := producer_of(load)) is not None and op.name == "tosa.matmul":
            for swapped in (False, True):
                batch, row, column = _flipped(access_of(load).index, swapped)
                if not batch.uses(query, key) and not row.uses(key) and not column.uses(query):
                    coverage = sum(load.uses(variable) for variable in match.variables)
                    candidates.append((coverage, load, op, swapped))
    if candidates:
        return max(candidates, key=lambda candidate: candidate[0])[1:]
    producers = [op for load in loads_in(logits) if (op := producer_of(load)) is not None and op.operands]
    for op in producers:
        if op.name == "tosa.matmul":
            raise NotFusable(op, "its rows and columns are mixed before they become queries and keys")
    for op in producers:
        if tracer.is_score(op.results[0]) and elementwise.is_elementwise(op):
            raise NotFusable(
                op, "the ops on the scores are too many, or this one cannot run inside the kernel"
            )
    if producers:
        raise NotFusable(producers[0], "the scores come from this op, which cannot run inside the kernel")
    raise NotFusable(match.matmul, "the scores do not come from a matmul")


def _head_counts(match: Match, ratio: int, tracer: Tracer) -> tuple[int, int]:
    """Only the ratio matters. The counts are the graph's own where its softmax has a head axis."""
    extents = tracer.shapes.of(access_of(match.softmax.total).value) if match.softmax else ()
    if len(extents) == 4 and extents[1].is_const and extents[1].data % ratio == 0:
        return extents[1].data, extents[1].data // ratio
    return ratio, 1
