"""Builds the tensors and regions that an attention op takes, from expressions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.dialects import cf, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, IntegerAttr, TensorType, i1, i8, i32, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ..analysis.affine import is_affine, to_affine_map
from ..analysis.algebra import product
from ..analysis.expr import TRUE, ZERO, Expr, Index, range_of, variable
from ..analysis.layout import Access, replace_axis, reshape_index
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

    def require(self, condition: Expr, message: str) -> None:
        """The host checks this about run-time extents."""
        if condition is not TRUE:
            self.sizes.builder.insert(cf.AssertOp(self.sizes.value(condition), message))

    def dynamic_sizes(self, extents: Index) -> list[SSAValue]:
        return [self.sizes.value(extent) for extent in extents if not extent.is_const]

    def view(self, access: Access, variables: Index, extents: Index) -> SSAValue:
        """The tensor of these extents whose element at `variables` is `access`."""
        if access.index == variables and self.shapes.of(access.value) == extents:
            return access.value
        if not all(map(is_affine, access.index)):
            return self._gather(access, variables, extents)
        affine_map, symbols = to_affine_map(access.index, variables)
        operands = [self.sizes.value(symbol) for symbol in symbols], self.dynamic_sizes(extents)
        view = self.insert(rock.ViewOp(access.value, affine_map, static_shape(extents), *operands))
        self.shapes.declare(view, extents)
        return view

    def _gather(self, access: Access, variables: Index, extents: Index) -> SSAValue:
        """For a matrix whose row is loaded, and lies along one axis of the source."""
        (axis,) = (axis for axis, position in enumerate(access.index) if not is_affine(position))
        row, count = access.index[axis], self.shapes.of(access.value)[axis]
        source = Access(access.value, replace_axis(access.index, axis, any_row := variable(count)))
        values = self.view(source, (variables[0], any_row, variables[2]), (extents[0], count, extents[2]))
        rows = self.computed(row, i32 if row.within(*range_of(i32)) else i64, variables[:2], extents[:2])
        return self.tosa("gather", [values, rows], element_of(values), extents)

    def tosa(self, name: str, operands: Sequence[SSAValue], element: Attribute, extents: Index) -> SSAValue:
        shift = [self.insert(tosa.constant([0], i8))] if name == "mul" else []
        value = self.insert(
            tosa.create(name, [*operands, *shift], TensorType(element, static_shape(extents)))
        )
        self.shapes.declare(value, extents)
        return value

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
        self.shapes.declare(value, extents)
        return value

    def region(
        self,
        expr: Expr,
        type: Attribute,
        leading: Sequence[tuple[Expr, Attribute]],
        variables: Index,
        extents: Index,
        tables: list[SSAValue],
    ) -> tuple[list[SSAValue], Region]:
        """A region that yields `expr`, and its inputs. `leading` are its first arguments. `tables` grows."""
        block = Block(arg_types=[argument_type for _, argument_type in leading])
        body = _RegionMaterializer(self, block, variables, extents, tables)
        for (argument, _), value in zip(leading, block.args, strict=True):
            body.values[argument], value.name_hint = value, "score"
        body.builder.insert(rock.YieldOp(body.value(expr, type)))
        return body.inputs, Region(block)


class _RegionMaterializer(Materializer):
    def __init__(
        self, tensors: TensorBuilder, block: Block, variables: Index, extents: Index, tables: list[SSAValue]
    ):
        super().__init__(InsertPoint.at_end(block))
        self.tables = tables
        self.tensors, self.block, self.variables, self.extents = tensors, block, variables, extents
        self.inputs: list[SSAValue] = []

    def unknown(self, expr: Expr) -> SSAValue:
        if expr in self.variables:
            axis = self.variables.index(expr)
            value = self.insert(rock.IndexOp(axis))
            value.name_hint = ("group", "query", "key")[axis]
            return value
        if expr.op == "load" and not all(map(is_affine, (access := access_of(expr)).index)):
            self.tables += [access.value] * (access.value not in self.tables)
            lookup = rock.LookupOp.create(
                operands=[self.value(position) for position in access.index],
                properties={"number": IntegerAttr(self.tables.index(access.value), i64)},
                result_types=[element_of(access.value)],
            )
            return self.insert(lookup)
        self.inputs.append(self.tensors.unknown(expr, self.type_for(expr), self.variables, self.extents))
        return self.block.insert_arg(element_of(self.inputs[-1]), len(self.block.args))


class _TosaMaterializer(Materializer):
    """Knows the few ops that a position, a sink or a rotation is made of."""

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
        name = {"min": "minimum", "max": "maximum", "truncdiv": "intdiv"}.get(op, op)
        return self.tensors.tosa(name, operands, element_of(operands[0]), self.extents)

    def compare(self, op: str, a: SSAValue, b: SSAValue) -> SSAValue:
        name = {"le": "greater_equal", "lt": "greater", "eq": "equal"}[op]
        return self.tensors.tosa(name, [b, a], i1, self.extents)

    def select(self, condition: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
        return self.tensors.tosa("select", [condition, a, b], element_of(a), self.extents)
