"""An f8 V, read two channels at a time.

A product wants V by columns, and the hardware transposes only 16-bit elements on their way from shared
memory. So the even and the odd channels each get a product of their own, and are interleaved at the end.
"""

from __future__ import annotations

from xdsl.dialects.builtin import TensorType, UnitAttr, f16, f32, i16

from ..analysis.expr import Expr, const
from ..analysis.integers import static_factor
from ..analysis.layout import Access
from ..dialects import blockwise
from ..dialects.constants import FLOAT8
from ..dialects.hopper import WARPGROUP_ROWS
from ..dialects.types import element_of, shape_of
from .kernel import Kernel, V
from .problem import is_pool
from .rows import Rows
from .tiles import HEAD, Axis, axes_of, tile_type

_ROW_BYTES = 32
"""Triton copies 16 bytes at a time only if it knows that 16 divides the strides, counted in pairs."""


class ValuePairs:
    def __init__(self, kernel: Kernel):
        self.b, self.problem, v = kernel.b, kernel.problem, kernel.problem.v
        self.channels, self.axis = kernel.channels, Axis(HEAD, kernel.channels.size // 2)
        *outer, width = shape_of(v.value)
        pair = blockwise.PairOp.create(
            operands=[v.value], result_types=[TensorType(i16, [*outer, width // 2])]
        )
        self.source = kernel.host.insert(pair)
        self.b.argument(self.source, "v_pairs", is_pool(v))

    @staticmethod
    def suit(kernel: Kernel) -> bool:
        """A warpgroup's product reads V from shared memory, where it must lie widened."""
        problem, v = kernel.problem, kernel.problem.v
        offset = v.index[-1] - problem.channel
        return (
            kernel.target.is_nvidia
            and kernel.schedule.rows < WARPGROUP_ROWS
            and element_of(v.value) == FLOAT8
            and kernel.product_type(V) == f16
            and kernel.tile_scale(V) is None
            and not any(x.uses(problem.channel) for x in (*v.index[:-1], offset))
            and all(
                n % _ROW_BYTES == 0
                for n in (problem.value_size, shape_of(v.value)[-1], static_factor(offset))
            )
        )

    def load(self, rows: Rows, keys: Expr, live: Expr) -> list[Expr]:
        """The even and the odd channels, as f16."""
        b, problem, lanes = self.b, self.problem, self.b.lanes(self.axis)
        *outer, first = problem.v.at(rows.bindings | {problem.key: keys, problem.channel: const(0)}).index
        axes, inside = axes_of(keys, lanes), live & (lanes < problem.value_size // 2)
        load = blockwise.LoadOp.build(
            operands=b.address(Access(self.source, (*outer, first // 2 + lanes)), axes, inside),
            properties={"pairs": UnitAttr()},
            result_types=[tile_type(i16, axes)],
        )
        b.insert(load).name_hint = "v_tile"
        halves = (
            blockwise.UnpairOp.build(
                operands=[load.result], properties={"odd": odd}, result_types=[tile_type(f16, axes)]
            )
            for odd in (None, UnitAttr())
        )
        return [b.bind(b.insert(half), axes) for half in halves]

    def interleave(self, even: Expr, odd: Expr) -> Expr:
        b, axes = self.b, (axes_of(even)[0], self.channels)
        whole = blockwise.InterleaveOp.create(
            operands=[b.value(even), b.value(odd)], result_types=[tile_type(f32, axes)]
        )
        return b.bind(b.insert(whole), axes, "acc")
