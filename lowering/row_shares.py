"""The Hopper schedule's reductions along the keys. Four threads hold a row, and their exchanges are slow.

So each keeps its own share of the total until the end, and they compare peaks only if one has to rise.
"""

from __future__ import annotations

from xdsl.dialects.builtin import StringAttr, f32
from xdsl.ir import Attribute, Operation

from ..analysis.expr import Expr
from ..dialects import hopper
from .softmax import Exponent, Reductions
from .tiles import State, TileBuilder, axes_of, tile_type

_PEAK_SLACK = 8
"""A row keeps its peak until a weight would pass 2**8. So most steps have nothing to rescale."""


class RowShares(Reductions):
    def __init__(self, b: TileBuilder, exponent: Exponent):
        super().__init__(b)
        self.exponent = exponent

    def along_keys(self, kind: str, tile: Expr) -> Expr:
        return self._by_row(hopper.ShareOp, tile, kind=StringAttr(kind))

    def raised(self, peak: Expr, highest: Expr) -> Expr:
        return self._by_row(hopper.RaisePeakOp, highest, peak, peak + _PEAK_SLACK / self.exponent.after)

    def joined(self, state: State) -> State:
        """The statistics of whole rows."""
        return self.exponent.natural(state) | {"total": self._by_row(hopper.JoinTotalsOp, state["total"])}

    def _by_row(self, op: type[Operation], *operands: Expr, **properties: Attribute) -> Expr:
        rows = axes_of(operands[0])[:1]
        values = [self.b.value(self.b.fill(x, rows), f32) for x in operands]
        made = op.create(operands=values, properties=properties, result_types=[tile_type(f32, rows)])
        return self.b.bind(self.b.insert(made), rows)
