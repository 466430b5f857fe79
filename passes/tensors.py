"""Builds the tensors and regions that an attention op takes, from expressions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.dialects import cf, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, TensorType, i8
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ..analysis.affine import to_affine_map
from ..analysis.algebra import product
from ..analysis.expr import ZERO, Expr, Index
from ..analysis.layout import Access, reshape_index
from ..analysis.shapes import Shapes
from ..analysis.tracer import access_of
from ..dialects import rock, tosa
from ..dialects.types import element_of, shape_of
from .materialize import Materializer, SizeMaterializer


def static_shape(extents: Index) -> list[int]:
    return [extent.data if extent.is_const else DYNAMIC_INDEX for extent in extents]


def assert_requirements(shapes: Shapes) -> None:
    """What the analysis assumed about run-time extents is checked at run time.

    Checks of the arguments come first, since even an earlier kernel may rely on them.
    """
    starts = {block: block.first_op for x in shapes.requirements if (block := x.op.parent)}
    for requirement in shapes.requirements:
        early = all(isinstance(symbol.data[0].owner, Block) for symbol in requirement.condition.leaves)
        start = starts[requirement.op.parent] if early and requirement.op.parent else None
        sizes = SizeMaterializer(InsertPoint.before(start or requirement.op))
        check = cf.AssertOp(sizes.value(requirement.condition), requirement.message)
        sizes.builder.insert(check).location = requirement.op.location
    shapes.requirements.clear()


class TensorBuilder:
    """Inserts ops in front of `anchor`."""

    def __init__(self, anchor: Operation, shapes: Shapes):
        self.point, self.shapes = InsertPoint.before(anchor), shapes
        self.sizes = SizeMaterializer(self.point)
        self.insert = self.sizes.insert

    def dynamic_sizes(self, extents: Index) -> list[SSAValue]:
        return [self.sizes.value(extent) for extent in extents if not extent.is_const]

    def view(self, access: Access, variables: Index, extents: Index) -> SSAValue:
        """The tensor of these extents whose element at `variables` is `access`."""
        if access.index == variables and self.shapes.of(access.value) == extents:
            return access.value
        map, symbols = to_affine_map(access.index, variables)
        operands = [self.sizes.value(symbol) for symbol in symbols], self.dynamic_sizes(extents)
        return self.insert(rock.ViewOp(access.value, map, static_shape(extents), *operands))

    def reshaped_or_viewed(self, access: Access, variables: Index, extents: Index) -> SSAValue:
        """Like `view`, for a result: a kernel can store straight into a reshape of it."""
        source, shape = self.shapes.of(access.value), static_shape(extents)
        same_order = product(source) is product(extents) and access.index == reshape_index(
            variables, extents, source
        )
        if not same_order or source == extents or shape.count(DYNAMIC_INDEX) > 1:
            return self.view(access, variables, extents)
        sizes = self.insert(tosa.constant_shape([-1 if n == DYNAMIC_INDEX else n for n in shape]))
        return self.insert(
            tosa.create("reshape", [access.value, sizes], TensorType(element_of(access.value), shape))
        )

    def unknown(self, expr: Expr, type: Attribute, variables: Index, extents: Index) -> SSAValue:
        """A load, an index variable or a run-time extent, as a tensor of these extents."""
        if expr.op == "load":
            return self.view(access_of(expr), variables, extents)
        if expr.op == "symbol":
            single = tensor.SplatOp(self.sizes.value(expr, type), [], TensorType(type, [1]))
            return self.view(Access(self.insert(single), (ZERO,)), variables, extents)
        if expr.data.is_const:
            iota = tosa.constant(np.arange(expr.data.data), type)
        else:
            iota = rock.IotaOp.create(
                operands=[self.sizes.value(expr.data)], result_types=[TensorType(type, [DYNAMIC_INDEX])]
            )
        return self.view(Access(self.insert(iota), (expr,)), variables, extents)

    def computed(self, expr: Expr, type: Attribute, variables: Index, extents: Index) -> SSAValue:
        """The tensor whose element at `variables` is `expr`, as TOSA ops."""
        value = _TosaMaterializer(self, variables, extents).value(expr, type)
        if expr.is_const:
            return self.view(Access(value, (ZERO,) * len(extents)), variables, extents)
        return value

    def region(
        self,
        expr: Expr,
        type: Attribute,
        leading: Sequence[tuple[Expr, Attribute]],
        variables: Index,
        extents: Index,
    ) -> tuple[list[SSAValue], Region]:
        """A region that yields `expr`, and its inputs. `leading` are its first arguments."""
        block = Block(arg_types=[argument_type for _, argument_type in leading])
        body = _RegionMaterializer(self, block, variables, extents)
        for (argument, _), value in zip(leading, block.args, strict=True):
            body.values[argument], value.name_hint = value, "score"
        body.builder.insert(rock.YieldOp(body.value(expr, type)))
        return body.inputs, Region(block)


class _RegionMaterializer(Materializer):
    def __init__(self, tensors: TensorBuilder, block: Block, variables: Index, extents: Index):
        super().__init__(InsertPoint.at_end(block))
        self.tensors, self.block, self.variables, self.extents = tensors, block, variables, extents
        self.inputs: list[SSAValue] = []

    def unknown(self, expr: Expr) -> SSAValue:
        if expr in self.variables:
            axis = self.variables.index(expr)
            value = self.insert(rock.IndexOp(axis))
            value.name_hint = ("group", "query", "key")[axis]
            return value
        self.inputs.append(self.tensors.unknown(expr, self.type_for(expr), self.variables, self.extents))
        return self.block.insert_arg(element_of(self.inputs[-1]), len(self.block.args))


class _TosaMaterializer(Materializer):
    """Knows the few ops that a position or a sink is made of."""

    def __init__(self, tensors: TensorBuilder, variables: Index, extents: Index):
        super().__init__(tensors.point)
        self.tensors, self.variables, self.extents = tensors, variables, extents

    def unknown(self, expr: Expr) -> SSAValue:
        return self.tensors.unknown(expr, self.type_for(expr), self.variables, self.extents)

    def constant(self, number: float, type: Attribute, like: Expr) -> SSAValue:
        return self.insert(tosa.constant(np.full([1] * len(self.extents), number), type))

    def convert(self, value: SSAValue, type: Attribute) -> SSAValue:
        return self.insert(tosa.create("cast", [value], TensorType(type, shape_of(value))))

    def arithmetic(self, op: str, *operands: SSAValue) -> SSAValue:
        if op == "rem":
            multiple = self.arithmetic("mul", self.arithmetic("truncdiv", *operands), operands[1])
            return self.arithmetic("sub", operands[0], multiple)
        shift = [self.insert(tosa.constant([0], i8))] if op == "mul" else []
        name = {"min": "minimum", "max": "maximum", "truncdiv": "intdiv"}.get(op, op)
        type = TensorType(element_of(operands[0]), static_shape(self.extents))
        return self.insert(tosa.create(name, [*operands, *shift], type))
