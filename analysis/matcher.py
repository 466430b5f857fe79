"""Finds attention behind a matmul, and reads off everything that `rock.attention` needs."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field

from xdsl.dialects.builtin import f32, i8, i32
from xdsl.ir import Operation, SSAValue

from ..dialects.rock_attention import FLOATS, MAX_HEAD_SIZE
from ..dialects.types import element_of
from . import algebra, elementwise
from .expr import ZERO, Expr, Index, const, leaf, loads_in, range_of, variable, walk
from .integers import divisors, static_factor
from .layout import RESHAPES, Access, broadcast_index, delinearize, linearize, trace_forward
from .named_masks import NamedMasks, is_rebuildable, name_masks
from .scores import split_mask, unrounded, widen
from .softmax import NotFusable, Softmax, addends, guard_is_idle, match_softmax
from .tracer import Tracer, access_of, producer_of

MAX_GEMM_GEMM_WIDTH = 256
"""Without a softmax, two library matmuls are faster once the outer sizes pass this."""


@dataclass
class Match:
    """Expressions are in the variables `group`, `query`, `key`; K and V are in `kv_group` for `group`."""

    matmul: Operation
    transposed: bool
    """The second matmul is V^T x P^T."""
    extents: Index
    """Groups, queries, keys."""
    variables: Index
    first: Operation | None = None
    score: Expr = ZERO
    """The leaf for one element of Q x K."""
    score_function: Expr = ZERO
    operands: list[tuple[Access, Index, Index]] = field(default_factory=list)
    """Q, K and V: the element at some variables, those variables, and their extents."""
    heads: tuple[int, int] = (1, 1)
    softmax: Softmax | None = None
    masks: NamedMasks = field(default_factory=NamedMasks)
    lse_uses: list[tuple[SSAValue, Index, Index]] = field(default_factory=list)
    """Tensors that hold the LSE: each with its variables, and the (group, query) at them."""
    late_division: tuple[SSAValue, SSAValue] | None = None
    """If the sum divides the matmul's result instead of its weights: the quotient and the dividend."""


def match_attention(matmul: Operation, tracer: Tracer, threshold: float = -math.inf) -> Match | None:
    """Attention whose second matmul this is. Raises NotFusable for a softmax that cannot be fused."""
    for transposed in (False, True):
        match, weights = _begin(matmul, transposed, tracer)
        if ZERO in match.extents:
            return None
        _, _, key = match.variables
        if unrounded(weights).op == "exp":
            weights = _with_late_division(match, weights, tracer)
        softmax = match.softmax = match_softmax(weights, key, match.extents[2], tracer)
        if softmax is None:
            continue
        try:
            _read_attention(match, softmax, tracer, threshold)
        except NotFusable as refusal:
            refusal.softmax = producer_of(softmax.total)
            raise
        return match
    return None


def _read_attention(match: Match, softmax: Softmax, tracer: Tracer, threshold: float) -> None:
    _, query, key = match.variables
    _read_products(match, softmax.logits, tracer)
    if softmax.sink is not None and not is_rebuildable(softmax.sink):
        raise NotFusable(match.matmul, "the sink is computed by more than sums, products and casts")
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
        _find_lse_uses(match, softmax, tracer)


def match_gemm_gemm(matmul: Operation, tracer: Tracer) -> Match | None:
    """Two matmuls with only elementwise ops between them, where fusing saves the large intermediate."""
    match, weights = _begin(matmul, False, tracer)
    if ZERO in match.extents:
        return None
    try:
        _read_products(match, weights, tracer)
    except NotFusable:
        return None
    width = max(extents[2].hi for _, _, extents in match.operands)
    # An activation between matmuls of these proportions is a layer's MLP, which is the library's job.
    activated = any(
        x.uses(match.score) and x.op not in ("score", "add", "sub", "mul", "float")
        for x in walk(match.score_function)
    )
    pays = width <= MAX_GEMM_GEMM_WIDTH and not (activated and match.extents[2].hi <= 4 * width)
    return match if pays and match.first is not None and _feeds_only(match.first, matmul) else None


def _feeds_only(first: Operation, second: Operation) -> bool:
    """Whether `first` is dead once `second` is fused."""
    seen, stack = {first, second}, [first]
    while stack:
        for use in stack.pop().results[0].uses:
            if (user := use.operation) not in seen:
                if not (elementwise.is_elementwise(user) or user.name in (*RESHAPES, "tosa.transpose")):
                    return False
                seen.add(user)
                stack.append(user)
    return True


def _begin(matmul: Operation, transposed: bool, tracer: Tracer) -> tuple[Match, Expr]:
    weights = matmul.operands[transposed]
    extents = _flipped(tracer.shapes.of(weights), transposed)
    match = Match(matmul, transposed, extents, tuple(map(variable, extents)))
    return match, ZERO if ZERO in extents else tracer.element(weights, _flipped(match.variables, transposed))


def _flipped(index: Index, flip: bool) -> Index:
    return (index[0], index[2], index[1]) if flip else index


def _with_late_division(match: Match, weights: Expr, tracer: Tracer) -> Expr:
    result = match.matmul.results[0]
    column = variable(tracer.shapes.of(result)[1 if match.transposed else 2])
    end = trace_forward(
        Access(result, _flipped((*match.variables[:2], column), match.transposed)), tracer.shapes
    )[-1]
    user = end.value.get_user_of_unique_use()
    if user is None or user.name != "tosa.mul" or user.results[0].type != end.value.type:
        return weights
    other = user.operands[user.operands[0] is end.value]
    factor = unrounded(tracer.element(other, broadcast_index(end.index, tracer.shapes.of(other))))
    if factor.op != "div" or factor.uses(column) or factor.kind is not weights.kind:
        return weights
    match.late_division = user.results[0], end.value
    return weights * factor


def _read_products(match: Match, logits: Expr, tracer: Tracer) -> None:
    """Finds the first matmul in `logits`, and fills in Q, K, V and the score function."""
    _, query, key = match.variables
    product, first, swapped = _find_first_product(match, logits)
    for op in (first, match.matmul):
        if any(tracer.element(zero_point, [ZERO]).data != 0 for zero_point in op.operands[2:]):
            raise NotFusable(op, "the matmul has zero points")
    batch, row, column = _flipped(access_of(product).index, swapped)
    widths = (
        tracer.shapes.of(first.operands[0])[2],
        _flipped(tracer.shapes.of(match.matmul.results[0]), match.transposed)[2],
    )
    for op, width in zip((first, match.matmul), widths, strict=True):
        if not width.is_const or not 0 < width.data <= MAX_HEAD_SIZE:
            raise NotFusable(op, f"the head size must be static and 1 to {MAX_HEAD_SIZE}")
    depth, channel = map(variable, widths)

    sides = [
        Access(first.operands[swapped], _flipped((batch, row, depth), swapped)),
        Access(first.operands[not swapped], _flipped((batch, depth, column), swapped)),
    ]
    (q, q_scale), (k, k_scale) = (tracer.stored(side, scaled=True, widened=True) for side in sides)
    if element_of(q.value) != element_of(k.value):
        (q, q_scale), (k, k_scale) = (tracer.stored(side, scaled=True) for side in sides)
    values = match.matmul.operands[not match.transposed]
    v = tracer.stored(Access(values, _flipped((match.variables[0], key, channel), match.transposed)))[0]
    if element_of(q.value) not in (*FLOATS, i8) or element_of(q.value) != element_of(k.value):
        raise NotFusable(first, "Q and K must both be f16, bf16, f32 or i8")
    if element_of(v.value) not in FLOATS or element_of(match.matmul.results[0]) not in FLOATS:
        raise NotFusable(match.matmul, "V must be f16, bf16 or f32")

    match.score = raw = leaf("score", product.kind, None, *range_of(i32))
    scaled = raw * (q_scale * k_scale) if raw.kind.is_float else raw
    match.score_function = widen(algebra.narrow(algebra.substitute(logits, {product: scaled}), f32), raw)

    ratio, kv_group, (k, v) = _share_kv_heads(match, [k, v])
    kv_groups, (group, queries, keys) = match.extents[0] // ratio, (match.variables[0], *match.extents[1:])
    match.operands = [
        (q, (group, query, depth), (match.extents[0], queries, widths[0])),
        (k, (kv_group, key, depth), (kv_groups, keys, widths[0])),
        (v, (kv_group, key, channel), (kv_groups, keys, widths[1])),
    ]
    match.heads = _head_counts(match, ratio, tracer)
    match.first = first


def _find_first_product(match: Match, logits: Expr) -> tuple[Expr, Operation, bool]:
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
    if producers:
        raise NotFusable(producers[0], "the scores come from this op, which cannot run inside the kernel")
    raise NotFusable(match.matmul, "the scores do not come from a matmul")


def _share_kv_heads(match: Match, accesses: list[Access]) -> tuple[int, Expr, list[Access]]:
    """The longest run of query groups that read the same K and V, and those by K/V group."""
    groups, group = match.extents[0], match.variables[0]
    for ratio in reversed(divisors(static_factor(groups))):
        kv_group, member = variable(groups // ratio), variable(const(ratio))
        regrouped = {group: kv_group * ratio + member}
        shared = [access.at(regrouped) for access in accesses]
        if not any(position.uses(member) for access in shared for position in access.index):
            return ratio, kv_group, shared
    raise AssertionError("a ratio of 1 always fits")


def _head_counts(match: Match, ratio: int, tracer: Tracer) -> tuple[int, int]:
    """Only the ratio matters. The counts are the graph's own where its softmax has a head axis."""
    extents = tracer.shapes.of(access_of(match.softmax.total).value) if match.softmax else ()
    if len(extents) == 4 and extents[1].is_const and extents[1].data % ratio == 0:
        return extents[1].data, extents[1].data // ratio
    return ratio, 1


def _find_lse_uses(match: Match, softmax: Softmax, tracer: Tracer) -> None:
    """Tensors whose elements are `log(sum) + shifts`."""
    total = access_of(softmax.total)
    rows, extents = match.extents[:2], tracer.shapes.of(total.value)
    if linearize(total.index, extents) is not linearize(match.variables[:2], rows):
        return
    if algebra.product(extents) is not algebra.product(rows):
        return
    for value in _row_statistics(total.value, tracer):
        if element_of(value) not in FLOATS:
            continue
        variables = tuple(map(variable, tracer.shapes.of(value)))
        terms = Counter(addends(tracer.element(value, variables)))
        for logarithm in (term for term in terms if term.op == "log"):
            for summed in (x for x in loads_in(logarithm) if access_of(x).value is total.value):
                row = delinearize(linearize(access_of(summed).index, extents), rows)
                at_row = dict(zip(match.variables, row, strict=False))
                shifts = Counter(algebra.substitute(shift, at_row) for shift in softmax.shifts.elements())
                whole = unrounded(logarithm.args[0]) is algebra.substitute(softmax.denominator, at_row)
                if whole and terms == shifts + Counter([logarithm]):
                    match.lse_uses.append((value, variables, row))


def _row_statistics(total: SSAValue, tracer: Tracer) -> list[SSAValue]:
    """The logarithms and sums that are computed from `total` and are no larger than it."""
    size = algebra.product(tracer.shapes.of(total))
    reached = [total]
    for value in reached:
        for use in value.uses:
            op = use.operation
            passes = op.name in (*RESHAPES, "tosa.transpose", "tosa.cast", "tosa.log", "tosa.add")
            if passes and len(reached) < 64 and algebra.product(tracer.shapes.of(op.results[0])) is size:
                reached += [op.results[0]] * (op.results[0] not in reached)
    return [v for v in reached if isinstance(v.owner, Operation) and v.owner.name in ("tosa.log", "tosa.add")]
