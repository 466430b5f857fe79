"""Inserts `hopper` ops whose operands may be expressions."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import TensorType, i32
from xdsl.ir import Attribute, Operation, SSAValue

from ..analysis.expr import Expr, Operand, const
from ..analysis.layout import Access
from ..dialects import hopper
from ..dialects.types import element_of
from .tiles import TileBuilder


def shared_type(like: Access, *shape: int) -> hopper.SharedType:
    return hopper.SharedType(TensorType(element_of(like.value), shape))


class HopperOps:
    def __init__(self, b: TileBuilder):
        self.b = b

    def _operands(self, operands: Sequence[SSAValue | Operand]) -> list[SSAValue]:
        return [
            x if isinstance(x, SSAValue) else self.b.value(x if isinstance(x, Expr) else const(x), i32)
            for x in operands
        ]

    def do(self, kind: type[Operation], *operands: SSAValue | Operand) -> None:
        self.b.builder.insert(kind.create(operands=self._operands(operands)))

    def make(
        self,
        kind: type[Operation],
        type: Attribute,
        name: str | None,
        *operands: SSAValue | Operand,
        **properties: Attribute | None,
    ) -> SSAValue:
        given = {key: value for key, value in properties.items() if value is not None}
        op = kind.create(operands=self._operands(operands), properties=given, result_types=[type])
        op.results[0].name_hint = name
        return self.b.insert(op)

    def slot(self, buffers: SSAValue, step: Expr) -> SSAValue:
        assert isinstance(buffers.type, hopper.SharedType)
        contents = buffers.type.contents
        matrix = hopper.SharedType(TensorType(contents.element_type, contents.get_shape()[1:]))
        return self.make(hopper.SlotOp, matrix, None, buffers, step)
