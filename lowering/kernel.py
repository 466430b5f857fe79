"""What the kernels of all schedules share: arguments, loads of Q, K and V, and the epilogue."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import tensor
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, SSAValue

from ..analysis.algebra import ceildiv
from ..analysis.expr import ZERO, Expr, Index, const, loads_in
from ..analysis.integers import static_factor
from ..analysis.layout import Access
from ..analysis.tracer import access_of
from ..dialects import blockwise
from ..dialects.rock_schedule import Schedule
from ..dialects.types import element_of
from ..passes.tensors import TensorBuilder, static_shape
from .descriptors import key_value_views
from .problem import Problem
from .rows import Rows
from .softmax import normalize
from .targets import Target
from .tile_sizes import padded_head_sizes
from .tiles import HEAD, Axis, State, TileBuilder, axes_of

K, V = range(2)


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
        self.row_tiles = ceildiv(problem.rows, schedule.rows)
        self.together = const(math.gcd(schedule.interleave, static_factor(problem.groups)))
        self.views = key_value_views(problem) if schedule.descriptors else None
        self._descriptors: dict[tuple[int, int, int], Descriptor] = {}
        self.out = self._allocate_like("out", problem.out)
        self.lse = None if problem.lse is None else self._allocate_like("lse", problem.lse)
        self._name_inputs()
        if target.has_dependent_launch:
            self.b.builder.insert(blockwise.AwaitInputsOp.create())

    def _name_inputs(self) -> None:
        problem = self.problem
        for name, access in (("q", problem.q), ("k", problem.k), ("v", problem.v)):
            self.b.argument(access.value, name)
        keys, sink = problem.exact.keys, ZERO if problem.sink is None else problem.sink
        roles = {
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

    def _allocate_like(self, name: str, access: Access) -> Access:
        extents = self.problem.tracer.shapes.of(access.value)
        return Access(self.allocate(name, element_of(access.value), extents), access.index)

    def descriptor(self, which: int, keys: int, width: int) -> Descriptor:
        """For blocks of K or V of this size."""
        assert self.views is not None
        if (which, keys, width) not in self._descriptors:
            view, name = self.views[which], "kv"[which]
            source = self.host.view(view.access, view.variables, view.extents)
            block = TensorType(element_of(source), [1] * len(view.coordinates) + [keys, width])
            value = self.host.insert(
                blockwise.DescribeOp.create(operands=[source], result_types=[blockwise.DescriptorType(block)])
            )
            value.name_hint = f"{name}_blocks"
            self.b.argument(value, value.name_hint)
            self._descriptors[which, keys, width] = Descriptor(value, view.coordinates)
        return self._descriptors[which, keys, width]

    def load_queries(self, rows: Rows) -> Expr:
        lanes = self.b.lanes(self.depth)
        access = self.problem.q.at(rows.bindings | {self.problem.depth: lanes})
        return self.b.load(access, "q_tile", (rows.axis, self.depth), lanes < self.problem.head_size)

    def load_keys(self, which: int, rows: Rows, start: Expr, keys: Expr, live: Expr) -> Expr:
        """A tile of K or V, with zeros for the padding of the head and for keys that are not `live`."""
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
        lanes = self.b.lanes(head)
        return self.b.load(
            access.at(rows.bindings | {problem.key: keys, inner: lanes}), name, axes, live & (lanes < size)
        )

    def dot(self, a: Expr, b: Expr, which: int, addend: Expr | None = None) -> Expr:
        type = element_of((self.problem.k, self.problem.v)[which].value)
        return self.b.dot(a, b, type, addend, split_tf32=not self.target.interpreted)

    def finish(self, rows: Rows, state: State, sums: Sequence[tuple[int, Expr]] = ()) -> None:
        """Stores the results. `sums` is `acc` in pieces, each with its first channel."""
        b, problem = self.b, self.problem
        norm = None
        if problem.op.has_softmax:
            norm, lse = normalize(b, state, None if problem.sink is None else rows.at(problem.sink))
            if self.lse is not None:
                b.store(lse, self.lse.at(rows.bindings), (rows.axis,), rows.valid)
        for offset, acc in sums or [(0, state["acc"])]:
            out = self.arrange_output(acc if norm is None else acc * norm)
            channels = b.lanes(axes_of(out)[1]) + offset
            access = self.out.at(rows.bindings | {problem.channel: channels})
            b.store(out, access, axes_of(out), rows.valid & (channels < problem.value_size))

    def arrange_output(self, out: Expr) -> Expr:
        return out
