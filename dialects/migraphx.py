"""MIGraphX's own IR. Ops act on logical values: only `multibroadcast` reads strides.

Elementwise ops are declared in `migraphx_elementwise`, and the rest here.
"""

from abc import abstractmethod
from typing import ClassVar, Self

from xdsl.dialects.builtin import ArrayAttr, DenseIntOrFPElementsAttr, DenseResourceAttr, IntegerAttr
from xdsl.ir import Attribute, Dialect
from xdsl.irdl import irdl_op_definition, operand_def, prop_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from . import migraphx_elementwise, shapes
from .constants import attribute_array, numpy_dtype
from .graph_op import FLOAT, INTEGER, NUMBER, check_class, check_same_elements, declared_ops
from .migraphx_base import MigraphxOp, StridedType, parse_strided_type, print_strided_type
from .shapes import shape_of, static_shape
from .types import element_of

IntegerList = ArrayAttr[IntegerAttr]


def integers(attribute: IntegerList) -> list[int]:
    return [entry.value.data for entry in attribute]


@irdl_op_definition
class LiteralOp(MigraphxOp):
    name = "migraphx.literal"
    value = prop_def(DenseIntOrFPElementsAttr | DenseResourceAttr)

    def verify_(self) -> None:
        array = attribute_array(self.value)
        is_splat = not any(array.strides) or array.size == 1
        if array.dtype != numpy_dtype(element_of(self.output)):
            raise VerifyException(f"a {self.value.type} is not a value of {self.output.type}")
        if not is_splat:
            self.check_result(array.shape)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        with parser.in_parens():
            value = parser.parse_attribute()
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":", " before the op's type")
        return cls.create(
            result_types=[parse_strided_type(parser)], properties={"value": value}, attributes=attributes
        )

    def print(self, printer: Printer) -> None:
        with printer.in_parens():
            printer.print_attribute(self.value)
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        print_strided_type(printer, self.output.type)


class ProductOp(MigraphxOp):
    """A matmul over the last two axes. The others broadcast."""

    a = operand_def(StridedType)
    b = operand_def(StridedType)

    def verify_(self) -> None:
        check_class("the operands", self.a, self.ELEMENTS)
        check_same_elements(self.a, self.b)
        is_float = numpy_dtype(element_of(self.a)).kind == FLOAT
        check_class("the result", self.output, FLOAT if is_float else INTEGER)
        a, b = shape_of(self.a), shape_of(self.b)
        if min(len(a), len(b)) < 2:
            raise VerifyException("the operands must have rank 2 or more")
        shapes.common("inner sizes", a[-1], b[-2])
        rank = max(len(a), len(b))
        batch = shapes.broadcast([[1] * (rank - len(shape)) + shape[:-2] for shape in (a, b)])
        self.check_result([*batch, a[-2], b[-1]])


@irdl_op_definition
class DotOp(ProductOp):
    name = "migraphx.dot"
    ELEMENTS: ClassVar = NUMBER


@irdl_op_definition
class QuantDotOp(ProductOp):
    name = "migraphx.quant_dot"
    ELEMENTS: ClassVar = INTEGER


class ShapeOp(MigraphxOp):
    """One operand, and a result of its element type."""

    input = operand_def(StridedType)

    def result_shape(self, source: list[int]) -> shapes.Shape:
        """Check the op's parameters against the operand's shape, and give the result's."""
        return source

    def verify_(self) -> None:
        self.check_result(self.result_shape(static_shape(self.input)), like=self.input)

    def normalized(self, axis: int) -> int:
        """A negative axis counts from the end."""
        shape = shape_of(self.input)
        axis += len(shape) if -len(shape) <= axis < 0 else 0
        shapes.check_axis(axis, shape)
        return axis


@irdl_op_definition
class SoftmaxOp(ShapeOp):
    name = "migraphx.softmax"
    ELEMENTS: ClassVar = FLOAT
    axis = prop_def(IntegerAttr)

    def result_shape(self, source: list[int]) -> shapes.Shape:
        self.normalized(self.axis.value.data)
        return source


class ReductionOp(ShapeOp):
    """Keeps the reduced axes, with size 1."""

    ELEMENTS: ClassVar = NUMBER
    axes = prop_def(IntegerList)

    def reduced_axes(self) -> list[int]:
        return sorted({self.normalized(axis) for axis in integers(self.axes)})

    def result_shape(self, source: list[int]) -> shapes.Shape:
        axes = self.reduced_axes()
        if not axes or any(source[axis] == 0 for axis in axes):
            raise VerifyException("there is nothing to reduce")
        return [1 if axis in axes else size for axis, size in enumerate(source)]


@irdl_op_definition
class ReduceMaxOp(ReductionOp):
    name = "migraphx.reduce_max"


@irdl_op_definition
class ReduceMeanOp(ReductionOp):
    name = "migraphx.reduce_mean"


@irdl_op_definition
class ReduceSumOp(ReductionOp):
    name = "migraphx.reduce_sum"


@irdl_op_definition
class ReshapeOp(ShapeOp):
    name = "migraphx.reshape"
    dims = prop_def(IntegerList)

    def result_shape(self, source: list[int]) -> shapes.Shape:
        shapes.check_reshape(source, integers(self.dims), shape_of(self.output))
        return shape_of(self.output)


@irdl_op_definition
class TransposeOp(ShapeOp):
    name = "migraphx.transpose"
    permutation = prop_def(IntegerList)

    def result_shape(self, source: list[int]) -> shapes.Shape:
        return shapes.permuted(source, integers(self.permutation))


@irdl_op_definition
class SliceOp(ShapeOp):
    """Bounds mean what they do in a Python slice."""

    name = "migraphx.slice"
    axes = prop_def(IntegerList)
    starts = prop_def(IntegerList)
    ends = prop_def(IntegerList)

    def ranges(self) -> list[range]:
        """The indices that are kept, on every axis."""
        axes = [self.normalized(axis) for axis in integers(self.axes)]
        if not len(set(axes)) == len(axes) == len(self.starts) == len(self.ends):
            raise VerifyException("axes must be distinct, with one start and one end each")
        ranges = [range(size) for size in static_shape(self.input)]
        for axis, start, end in zip(axes, integers(self.starts), integers(self.ends), strict=True):
            ranges[axis] = ranges[axis][start:end]
        return ranges

    def result_shape(self, source: list[int]) -> shapes.Shape:
        return [len(kept) for kept in self.ranges()]


@irdl_op_definition
class UnpackOp(ShapeOp):
    """Each byte holds two 4-bit integers, the low one first."""

    name = "migraphx.unpack"
    ELEMENTS: ClassVar = INTEGER
    axis = prop_def(IntegerAttr)

    def result_shape(self, source: list[int]) -> shapes.Shape:
        if numpy_dtype(element_of(self.input)).itemsize != 1:
            raise VerifyException("the input must have 8-bit elements")
        source[self.normalized(self.axis.value.data)] *= 2
        return source


class StretchOp(ShapeOp):
    out_lens = prop_def(IntegerList)

    @abstractmethod
    def aligned_shape(self) -> list[int]:
        """The operand's shape in the result's rank: 1 on each new axis."""

    def result_shape(self, source: list[int]) -> shapes.Shape:
        result, aligned = integers(self.out_lens), self.aligned_shape()
        if len(aligned) != len(result) or any(
            size not in (1, to) for size, to in zip(aligned, result, strict=True)
        ):
            raise VerifyException(f"cannot broadcast {shapes.show(source)} to {shapes.show(result)}")
        return result


@irdl_op_definition
class BroadcastOp(StretchOp):
    """The operand's axes are placed from `axis` on."""

    name = "migraphx.broadcast"
    axis = prop_def(IntegerAttr)

    def aligned_shape(self) -> list[int]:
        shapes.check_axis(self.axis.value.data, integers(self.out_lens))
        placed = [1] * self.axis.value.data + static_shape(self.input)
        return placed + [1] * (len(self.out_lens) - len(placed))


@irdl_op_definition
class MultiBroadcastOp(StretchOp):
    """Where the rank grows, the result's zero strides say which axes are new."""

    name = "migraphx.multibroadcast"

    def aligned_shape(self) -> list[int]:
        source = static_shape(self.input)
        new_axes = len(self.out_lens) - len(source)
        return (new_axes > 0 and self._aligned_by_strides()) or [1] * new_axes + source

    def _aligned_by_strides(self) -> list[int] | None:
        """None if the strides do not fit the operand; then the new axes lead, as in NumPy."""
        unplaced = [axis for axis in _axes(self.input.type) if axis[0] != 1]
        aligned: list[int] = []
        for size, is_broadcast in reversed(_axes(self.output.type)):
            if unplaced and unplaced[-1] == (size, is_broadcast):
                aligned.append(unplaced.pop()[0])
            elif is_broadcast or size == 1:
                aligned.append(1)
            else:
                return None
        return None if unplaced else aligned[::-1]


def _axes(strided: Attribute) -> list[tuple[int, bool]]:
    """Each axis's size, and whether it is a broadcast."""
    assert isinstance(strided, StridedType)
    return [
        (size, stride == 0) for size, stride in zip(strided.get_shape(), strided.get_strides(), strict=True)
    ]


Migraphx = Dialect("migraphx", declared_ops(vars(migraphx_elementwise), globals()), [StridedType])
