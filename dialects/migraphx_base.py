"""What all MIGraphX ops share: the strided type and one syntax."""

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import ArrayAttr, ContainerType, IntAttr, ShapedType
from xdsl.ir import Attribute, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition, result_def
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from .constants import numpy_dtype
from .graph_op import GraphOp
from .shapes import check_limits


@irdl_attr_definition
class StridedType(ParametrizedAttribute, TypeAttribute, ShapedType, ContainerType[Attribute]):
    """`!migraphx.shaped<2x8xf16, 8x1>`: logical sizes, then strides in elements. Stride 0 is a broadcast."""

    name = "migraphx.shaped"
    shape: ArrayAttr[IntAttr]
    strides: ArrayAttr[IntAttr]
    element_type: Attribute

    def get_num_dims(self) -> int:
        return len(self.shape)

    def get_shape(self) -> tuple[int, ...]:
        return tuple(size.data for size in self.shape)

    def get_element_type(self) -> Attribute:
        return self.element_type

    def get_strides(self) -> tuple[int, ...]:
        return tuple(stride.data for stride in self.strides)

    def verify(self) -> None:
        numpy_dtype(self.element_type)
        check_limits(self.get_shape())
        if len(self.strides) != len(self.shape):
            raise VerifyException(f"{len(self.shape)} sizes need as many strides, not {len(self.strides)}")
        if min((*self.get_shape(), *self.get_strides()), default=0) < 0:
            raise VerifyException("sizes and strides of a MIGraphX type must be static")

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            shape, element_type = parser.parse_ranked_shape()
            strides = parser.parse_dimension_list() if parser.parse_optional_punctuation(",") else []
        return ArrayAttr(map(IntAttr, shape)), ArrayAttr(map(IntAttr, strides)), element_type

    def print_parameters(self, printer: Printer) -> None:
        sizes = "".join(f"{size}x" for size in self.get_shape())
        strides = f", {'x'.join(map(str, self.get_strides()))}" if sizes else ""
        printer.print_string(f"<{sizes}{self.element_type}{strides}>")


def parse_strided_type(parser: Parser) -> Attribute:
    """Within an op's signature, the type's name may be left out."""
    return parser.parse_optional_type() or StridedType.new(StridedType.parse_parameters(parser))


def print_strided_type(printer: Printer, strided: Attribute) -> None:
    assert isinstance(strided, StridedType)
    strided.print_parameters(printer)


class MigraphxOp(GraphOp):
    """`migraphx.name %operands {attributes} : operand types -> result type`."""

    output = result_def(StridedType)

    ARROW: ClassVar[str] = "->"

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":", " before the op's types")
        start = parser.pos
        types = parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: parse_strided_type(parser))
        parser.parse_characters(cls.ARROW)
        return cls.create(
            operands=parser.resolve_operands(operands, types, start),
            result_types=[parse_strided_type(parser)],
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_operand)
        printer.print_op_attributes(dict(sorted((self.properties | self.attributes).items())))
        printer.print_string(" : ")
        printer.print_list(self.operand_types, lambda strided: print_strided_type(printer, strided))
        printer.print_string(f" {self.ARROW} ")
        print_strided_type(printer, self.output.type)
