"""What the kernels of all schedules share: arguments, loads of Q, K and V, and the epilogue."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import tensor
from xdsl.dialects.builtin import TensorType, bf16, f16, f32, i32
from xdsl.ir import Attribute, SSAValue

from ..analysis.algebra import apply, ceildiv, maximum, minimum, narrow, select
from ..analysis.expr import FALSE, TRUE, ZERO, Expr, Index, Kind, Operand, const, loads_in
from ..analysis.integers import static_factor
from ..analysis.layout import Access
from ..analysis.tracer import access_of
from ..dialects import blockwise
from ..dialects.constants import FLOAT8
from ..dialects.diagnostics import error_at
from ..dialects.rock_schedule import Schedule
from ..dialects.types import element_of
from ..passes.tensors import TensorBuilder, static_shape
from .descriptors import StridedView, key_value_views
from .problem import MAX_KEYS, MAX_ROWS, Problem, bytes_of, is_pool, narrowed
from .rows import Rows
from .softmax import normalize, zeros
from .targets import Target
from .tile_sizes import padded_head_sizes
from .tiles import HEAD, Axis, State, TileBuilder, axes_of

K, V = range(2)
_PART_OF_HEAD = 128
_LINE = 128
"""The bytes of a line of the L2 cache."""


@dataclass(frozen=True)
class Descriptor:
    value: SSAValue
    coordinates: Index
    """Those that come before the key's, as expressions of the problem."""


class Kernel:
    """A subclass builds the body in `b`, and says how many `programs` run it."""

    programs: Expr

    def __init__(self, problem: Problem, schedule: Schedule, target: Target):
        self.problem, self.schedule, self.target = problem, schedule, target
        self.b = TileBuilder()
        self.host = TensorBuilder(problem.op, problem.tracer.shapes)
        self.outputs: list[SSAValue] = []
        """New tensors that the kernel fills: the result, the LSE if any, then scratch."""
        self.depth, self.channels = (Axis(HEAD, size) for size in padded_head_sizes(problem))
        self._first_depth = ZERO
        self.row_tiles = ceildiv(problem.rows, schedule.rows)
        self.tiles = narrowed(problem.groups * self.row_tiles)
        heads = static_factor(problem.groups) if problem.ragged is None else problem.ragged.kv_heads
        self.together = const(math.gcd(schedule.interleave, heads))
        self.views = key_value_views(problem) if schedule.descriptors else None
        self._descriptors: dict[tuple[str, tuple[int, ...]], Descriptor] = {}
        self._query_factors: dict[Expr, Operand] = {}
        scale = problem.scales[V]
        self.output_scale = None if scale is None or scale.uses(problem.key, problem.channel) else scale
        """A scale that all values of a head share is applied once, at the end."""
        self.allocate_results()
        self._name_inputs()
        groups = problem.groups if problem.ragged is None else const(problem.ragged.kv_heads)
        if not (all_rows := groups * problem.queries * problem.members).is_const:
            self.require(all_rows <= MAX_ROWS, f"there are more than {MAX_ROWS} rows over all heads")
        self.require(problem.all_keys <= problem.length, f"a sequence has room for more than {MAX_KEYS} keys")

    def require(self, condition: Expr, message: str) -> None:
        op = self.problem.op
        if condition is FALSE:
            raise error_at(op, f"{op.name}: {message}")
        self.host.require(condition, f"{op.name}: {message}")

    def from_host(self, name: str, size: Expr) -> Expr:
        """An expression of run-time extents, which the host works out once for all programs."""
        return (
            size if size.is_const else self.b.bind(self.b.argument(size, name), (), name, (size.lo, size.hi))
        )

    def divide(self, x: Expr, divisor: Expr) -> tuple[Expr, Expr]:
        """Quotient and remainder of a count. The GPU has no division, so the host gives it a reciprocal."""
        if divisor.is_const:
            return x // divisor, x % divisor
        b, by = self.b, self.from_host("divisor", divisor)
        x = b.let("dividend", x, 0, MAX_ROWS - 1)
        factors = b.value(x, i32), b.value(self.from_host("reciprocal", (2**31 - 1) // divisor), i32)
        fraction = b.insert(blockwise.FractionOp.create(operands=factors, result_types=[i32]))
        low = b.bind(fraction, (), "estimate", (0, x.hi))
        left = b.let("left_over", x - b.let("taken", low * by, hi=x.hi), lo=0)
        quotient = b.let("quotient", low + select(left >= by, 1, 0), hi=x.hi)
        return quotient, b.let("remainder", left - select(left >= by, by, 0), 0, by.hi - 1)

    def await_inputs(self) -> None:
        if self.target.has_dependent_launch:
            self.b.builder.insert(blockwise.AwaitInputsOp.create())

    def _name_inputs(self) -> None:
        problem = self.problem
        for name, access in (("q", problem.q), ("k", problem.k), ("v", problem.v)):
            self.b.argument(access.value, name, is_pool(access))
        keys, sink = problem.exact.keys, ZERO if problem.sink is None else problem.sink
        roles = {
            "page_table": (*problem.k.index, *problem.v.index),
            "scale": problem.stored_scales,
            "positions": (keys.start, keys.end),
            "mask": (keys.rest,),
            "bias": (problem.exact.function,),
            "sinks": (sink,),
        }
        for name, exprs in roles.items():
            for load in loads_in(*exprs):
                self.b.argument(access_of(load).value, name)

    def allocate(self, name: str, element: Attribute, extents: Index) -> SSAValue:
        type = TensorType(element, static_shape(extents))
        self.outputs.append(self.host.insert(tensor.EmptyOp(self.host.dynamic_sizes(extents), type)))
        self.outputs[-1].name_hint = name
        self.b.argument(self.outputs[-1], name)
        return self.outputs[-1]

    def allocate_results(self) -> None:
        self.out = self._allocate_like("out", self.problem.out)
        self.lse = None if self.problem.lse is None else self._allocate_like("lse", self.problem.lse)

    def _allocate_like(self, name: str, access: Access) -> Access:
        extents = self.problem.tracer.shapes.of(access.value)
        return Access(self.allocate(name, element_of(access.value), extents), access.index)

    def descriptor(self, which: int, keys: int, width: int) -> Descriptor:
        """For blocks of K or V of this size."""
        assert self.views is not None
        return self.describe("kv"[which], self.views[which], keys, width)

    def describe(self, name: str, view: StridedView, *sizes: int) -> Descriptor:
        if (name, sizes) not in self._descriptors:
            source = self.host.view(view.access, view.variables, view.extents)
            block = TensorType(element_of(source), [1] * len(view.coordinates) + [*sizes])
            value = self.host.insert(
                blockwise.DescribeOp.create(operands=[source], result_types=[blockwise.DescriptorType(block)])
            )
            value.name_hint = f"{name}_blocks"
            self.b.argument(value, value.name_hint)
            self._descriptors[name, sizes] = Descriptor(value, view.coordinates)
        return self._descriptors[name, sizes]

    def _lanes(self, which: int) -> Expr:
        return self.b.lanes(self.channels) if which == V else self.b.lanes(self.depth) + self._first_depth

    def head_lanes(self, which: int) -> tuple[Axis, Expr, dict[Expr, Expr]]:
        """The last axis of K or of V, which of its lanes exist, and bindings for loads without a mask."""
        problem, axis = self.problem, (self.depth, self.channels)[which]
        inner, size = ((problem.depth, problem.head_size), (problem.channel, problem.value_size))[which]
        lanes = self._lanes(which)
        return axis, lanes < size, {inner: minimum(lanes, size - 1)}

    def product_type(self, which: int) -> Attribute:
        """The hardware widens f8 to f16 several times as fast as to bf16."""
        problem = self.problem
        type = element_of((problem.op.keys, problem.op.values)[which])
        is_float8 = element_of((problem.k, problem.v)[which].value) == FLOAT8
        return f16 if type == bf16 and is_float8 and self.tile_scale(which) is None else type

    def tile_scale(self, which: int) -> Expr | None:
        return None if which == V and self.output_scale is not None else self.problem.scales[which]

    @property
    def must_fit_queries(self) -> bool:
        return self.product_type(K) != element_of(self.problem.op.queries)

    def load_queries(self, rows: Rows) -> Expr:
        return self.operand_of(self.prepare_queries(rows, self.raw_queries(rows)))

    def prepare_queries(self, rows: Rows, raw: Expr) -> State:
        q = self.rounded_queries(rows, raw)
        return self._fit_queries(q) if self.must_fit_queries else {"q_operand": q}

    def _fit_queries(self, q: Expr) -> State:
        """A power of two brings each row into f16's range."""
        b = self.b
        largest = b.reduce("max", apply("abs", q), self.depth)
        exponent = b.let("exponent", minimum(maximum(apply("ceil", apply("log2", largest)), -100), 128) - 14)
        q = b.relayout(q * apply("exp2", -exponent), self.product_type(K), axes_of(q), "q_in_range")
        return {"q_operand": q, "q_factor": b.let("q_factor", apply("exp2", exponent))}

    def operand_of(self, prepared: State) -> Expr:
        """If it has a factor, `dot` puts that back."""
        self._query_factors[prepared["q_operand"]] = prepared.get("q_factor", 1)
        return prepared["q_operand"]

    def rounded_queries(self, rows: Rows, raw: Expr) -> Expr:
        if self.problem.computed_q is None:
            return raw
        q = self.b.fill(raw, (rows.axis, self.depth))
        return self.b.relayout(q, element_of(self.problem.op.queries), axes_of(q), "q_tile")

    def raw_queries(self, rows: Rows, wanted: Expr = TRUE) -> Expr:
        """Of a Q that is computed, only the loads are issued."""
        if self.problem.computed_q is not None:
            _, inside, at = self.head_lanes(K)
            self.b.start_loads(q := select(inside, rows.at(self.problem.computed_q, at), 0))
            return q
        lanes = self._lanes(K)
        access = self.problem.q.at(rows.unclamped | {self.problem.depth: lanes})
        return self.b.load(
            access, "q_tile", (rows.axis, self.depth), wanted & rows.valid & (lanes < self.problem.head_size)
        )

    def load_keys(self, which: int, rows: Rows, start: Expr, keys: Expr, live: Expr) -> Expr:
        """A tile of K or V, with zeros for the padding of the head and for keys that are not `live`.

        Load all tiles of a step before its first product, if that is a warpgroup's. Otherwise two may
        share an address in shared memory, and if their widths differ, ptxas 12.8 garbles one's descriptor.
        """
        problem, tile = self.problem, self._load_stored(which, rows, start, keys, live)
        if (scale := self.tile_scale(which)) is not None:
            scale = rows.at(scale, {problem.key: keys} | self.head_lanes(which)[2])
            tile = narrow(tile, f32) * select(live, scale, 0)
        return self.b.relayout(tile, self.product_type(which), axes_of(tile))

    def _load_stored(self, which: int, rows: Rows, start: Expr, keys: Expr, live: Expr) -> Expr:
        problem, name, head = self.problem, f"{'kv'[which]}_tile", (self.depth, self.channels)[which]
        axes = (*axes_of(keys), head)
        if self.views is not None and self.views[which].is_all_in_use:
            descriptor = self.descriptor(which, axes[0].size, head.size)
            return self.b.load_block(
                descriptor.value, (*map(rows.at, descriptor.coordinates), start, ZERO), name, axes
            )
        access, inner, size = (
            (problem.k, problem.depth, problem.head_size),
            (problem.v, problem.channel, problem.value_size),
        )[which]
        lanes = self._lanes(which)
        return self.b.load(
            access.at(rows.bindings | {problem.key: keys, inner: lanes}), name, axes, live & (lanes < size)
        )

    def prefetch(self, access: Access, inner: Expr, at: dict[Expr, Expr], along: Axis) -> None:
        """Asks the L2 cache for rows of Q, K or V."""
        for first in range(0, inner.hi + 1, _LINE // bytes_of(access.value)):
            self.b.prefetch(access.at(at | {inner: const(first)}), (along,))

    def dot(self, a: Expr, b: Expr, which: int, addend: Expr | None = None) -> Expr:
        product = self.b.dot(a, b, self.product_type(which), addend, split_tf32=self.target.is_nvidia)
        return product * self._query_factors.get(a, 1)

    def dot_in_parts(self, rows: Rows, start: Expr, keys: Expr, live: Expr) -> Expr:
        """Q x K by a loop along the head, where whole rows of both would not fit in a lane's registers."""

        def add(first: Expr, state: State) -> State:
            part = copy.copy(self)
            part.depth, part._first_depth = Axis(HEAD, _PART_OF_HEAD), first
            q, k = part.load_queries(rows), part.load_keys(K, rows, start, keys, live)
            return {"qk": state["qk"] + part.dot(q, k, K)}

        nothing = {"qk": zeros(self.b, rows.axis, *axes_of(keys))}
        whole = self.b.loop("first_depth", ZERO, const(self.problem.head_size), _PART_OF_HEAD, nothing, add)
        return whole["qk"]

    def finish(self, rows: Rows, state: State, sums: Sequence[tuple[Operand, Expr]] = ()) -> None:
        """Stores the results. `sums` is `acc` in pieces, each with its first channel."""
        problem, factor, lse = self.problem, const(1, Kind.F32), None
        if problem.op.has_softmax:
            factor, lse = normalize(self.b, state, None if problem.sink is None else rows.at(problem.sink))
        if self.output_scale is not None:
            factor *= rows.at(self.output_scale)
        for number, (offset, acc) in enumerate(sums or [(0, state["acc"])]):
            self.store_results(rows, acc * factor, None if number else lse, offset)

    def store_results(self, rows: Rows, out: Expr, lse: Expr | None, first_channel: Operand = 0) -> None:
        b, problem = self.b, self.problem
        if self.lse is not None and lse is not None:
            b.store(lse, self.lse.at(rows.unclamped), (rows.axis,), rows.valid)
        out = self.arrange_output(out)
        channels = b.lanes(axes_of(out)[1]) + first_channel
        access = self.out.at(rows.unclamped | {problem.channel: channels})
        b.store(out, access, axes_of(out), rows.valid & (channels < problem.value_size))

    def arrange_output(self, out: Expr) -> Expr:
        return out
