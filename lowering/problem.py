"""An attention op as the lowering sees it: accesses to buffers, one predicate and one score function.

This is where the named masks end. Below it there are only key ranges.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects.builtin import DYNAMIC_INDEX, AnyFloat, IntegerType, f32, i32
from xdsl.ir import Operation, SSAValue

from ..analysis import algebra
from ..analysis.caches import Cache, gathered, read_cache, through_gathers
from ..analysis.expr import ONE, TRUE, ZERO, Expr, Kind, const, leaf, loads_in, range_of, variable
from ..analysis.fused_ops import matrix_element, read_masks, read_score
from ..analysis.key_bounds import KeyRange, key_range
from ..analysis.layout import Access, trace_forward
from ..analysis.scores import split_fills, split_mask, widen
from ..analysis.serving import Ragged, read_appended
from ..analysis.tracer import Tracer
from ..dialects import rock
from ..dialects.diagnostics import error_at
from ..dialects.rock_attention import MAX_HEAD_SIZE
from ..dialects.types import element_of, shape_of

SHORT = 256
"""With no more keys than this, looking for tiles to skip costs more than it saves."""
MAX_ROWS = 2**30
"""Over all heads and sequences, where sizes are known only at run time. Kernels then count in 32 bits."""
MAX_KEYS = 2**30
"""Likewise, of one sequence. Only a page table can name more."""


def narrowed(count: Expr, most: int = MAX_ROWS) -> Expr:
    """The same count, with a range that shows what `MAX_ROWS` implies."""
    return count if count.is_const else algebra.minimum(count, most)


@dataclass(frozen=True)
class Scores:
    """Which keys a row sees, and what their scores are."""

    keys: KeyRange
    function: Expr


class Problem:
    """A row is (`query`, `member`), where `member` counts the query heads that share one K/V head.

    A `group` is one K/V head of one sequence, and with splitKV one chunk of its keys.
    """

    def __init__(self, op: rock.FusedGemmsOp, tracer: Tracer):
        self.op, self.tracer = op, tracer
        q, k, v = tracer.shapes.matrices(op)
        for width in (q[2], v[2]):
            if not width.is_const or width.data > MAX_HEAD_SIZE:
                raise error_at(op, f"{op.name}: head sizes must be static and at most {MAX_HEAD_SIZE}")
        if ZERO in (*q, *k, *v):
            raise error_at(op, f"{op.name}: its operands are empty")
        chunks = op.splitKV.value.data
        self.groups, self.members, self.queries = k[0] * chunks, op.heads_per_kv, q[1]
        self.all_keys, self.length = k[2], narrowed(k[2], MAX_KEYS)
        self.head_size: int = q[2].data
        self.value_size: int = v[2].data
        self.rows = narrowed(self.queries, MAX_ROWS // self.members) * self.members

        self.group, self.member = variable(self.groups), variable(const(self.members))
        self.query, self.key, self.depth, self.channel = map(variable, (q[1], k[2], q[2], v[2]))
        kv_group, chunk = self.group // chunks, self.group % chunks
        head = kv_group * self.members + self.member
        position = head, self.query, self.key

        indices = [
            (head, self.query, self.depth),
            (kv_group, self.depth, self.key),
            (kv_group, self.key, self.channel),
            (head * chunks + chunk, self.query, self.channel),
        ]
        self.ragged, self.own_rows, self.token, own_queries = None, self.rows, self.query, None
        """In a ragged batch a group has only `own_rows`, and `token` is the row of the packed result."""
        if op.row_starts is not None:
            kv_heads = op.numHeadsKV.value.data
            self.ragged = Ragged(
                op.row_starts,
                self.groups // kv_heads,
                kv_heads,
                narrowed(q[1], MAX_ROWS // self.members),
                tracer,
            )
            own_queries, self.token = self.ragged.length_of(kv_group // kv_heads), variable(q[1])
            self.own_rows = own_queries * self.members
            indices[3] = kv_group % kv_heads * self.members + self.member, self.token, self.channel
        *inputs, result = (
            matrix_element(*matrix, index) for matrix, index in zip(op.matrices, indices, strict=True)
        )
        self.q = tracer.stored(inputs[0])[0]
        caches = read_cache(inputs[1], self.depth, tracer), read_cache(inputs[2], self.channel, tracer)
        (self.k, k_scale, _), (self.v, v_scale, _) = caches
        if self.ragged is not None:
            self.q = gathered(Cache(self.q), self.depth, tracer).access
        self.out = self._destination(result)
        self.lse = None if op.lse is None else self._destination(Access(op.lse, indices[3][:2]))
        self.sink = None if op.sinks is None else tracer.element(op.sinks, (head, self.query))

        self.score = leaf("score", Kind.of(element_of(op.queries)), None, *range_of(i32))
        product, self.stored_scales = self.score, [x for x in (k_scale, v_scale) if x is not None]
        if k_scale is not None and not k_scale.uses(self.depth):
            product, k_scale = product * k_scale, None
        self.scales = k_scale, v_scale
        """What the elements of K and V are still to be multiplied by, if anything."""
        function = read_score(op, product, position, tracer)
        function = widen(algebra.narrow(function, f32), self.score)
        self.masks = read_masks(op, position, tracer)
        self.appended = self.computed_q = None
        """The kernel of a whole decode step also computes Q, where that is elementwise work such as RoPE."""
        if op.new_keys is not None and self.masks.last is not None:
            index, last = (
                (kv_group, self.key, self.depth, self.channel),
                algebra.substitute(self.masks.last, {self.member: ZERO}),
            )
            self.appended = read_appended(op, caches, index, last, own_queries, tracer)
            if isinstance(self.q.value.owner, Operation):
                self.computed_q = through_gathers(tracer.element(self.q.value, self.q.index), tracer)
        visible = self.masks.predicate(self.query, self.key)
        if chunks > 1:
            size = self.length // chunks
            visible &= (self.key >= chunk * size) & (self.key < (chunk + 1) * size)
        if op.has_softmax:
            unhidden, function = split_mask(function, self.score)
            visible &= unhidden
        self.visible = visible
        self.exact = Scores(key_range(visible, self.key, self.length), function)

        # Keys with a low finite fill are skipped too. That stands if every row's peak tops `fill_ceiling`.
        self.unfilled, self.fill_ceiling, self.likely = TRUE, -math.inf, self.exact
        if op.has_softmax and self.length.hi > SHORT and self.appended is None:
            margin = math.log(self.length.hi) + 17
            self.unfilled, function, bound = split_fills(function, self.score, -margin, self._is_mask)
            if self.unfilled is not TRUE:
                self.fill_ceiling = bound + margin
                self.likely = Scores(key_range(visible & self.unfilled, self.key, self.length), function)

    def _destination(self, access: Access) -> Access:
        """The kernel stores a result in the layout and type that it is next given."""
        shapes = self.tracer.shapes
        known = [symbol for extent in shapes.of(access.value) for symbol in extent.leaves]
        chain = trace_forward(access, shapes)
        return [x for x in chain if all(n.leaves.issubset(known) for n in shapes.of(x.value))][-1]

    def _is_mask(self, load: Expr) -> bool:
        """An added tensor that neighbouring heads share is a mask rather than a bias."""
        first = {self.group: ZERO, self.member: ZERO}
        second = first | {self.member if self.members > 1 else self.group: ONE}
        return load.uses(self.key) and algebra.substitute(load, first) is algebra.substitute(load, second)

    def loads_per_pair(self, *exprs: Expr) -> list[Expr]:
        """The loads that read a whole tile of rows and keys."""
        return [x for x in loads_in(*exprs) if x.uses(self.key) and x.uses(self.query, self.member)]

    @property
    def is_paged(self) -> bool:
        return any(x.uses(self.key) for x in loads_in(*self.k.index, *self.v.index))

    @property
    def is_plain(self) -> bool:
        """Ragged batches and cache writes rule out the band, and tiles that TMA alone loads."""
        return self.ragged is None and self.appended is None

    @property
    def extra_loads(self) -> list[Expr]:
        """What the masks and the score function read along the keys."""
        loads = loads_in(self.exact.function, self.exact.keys.rest, self.likely.keys.rest)
        return [load for load in loads if load.uses(self.key)]


def is_pool(access: Access) -> bool:
    """Whether a table picks along the first axis of a tensor whose other axes are static."""
    return bool(loads_in(*access.index[:1])) and DYNAMIC_INDEX not in shape_of(access.value)[1:]


def bytes_of(value: SSAValue) -> int:
    type = element_of(value)
    return type.compile_time_size if isinstance(type, IntegerType | AnyFloat) else 8
