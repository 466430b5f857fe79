"""What all TOSA ops share: the shape type, `nan_mode` and one syntax."""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import IntAttr, StringAttr, UnitAttr
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from .constants import constant_array, numpy_dtype
from .graph_op import FLOAT, GraphOp
from .limits import MAX_RANK
from .shapes import check_shape, shape_of
from .types import element_of


@irdl_attr_definition
class ShapeType(ParametrizedAttribute, TypeAttribute):
    """`!tosa.shape<N>`: a list of N sizes."""

    name = "tosa.shape"
    rank: IntAttr

    def __init__(self, rank: int) -> None:
        super().__init__(IntAttr(rank))

    def verify(self) -> None:
        if self.rank.data > 2 * MAX_RANK:  # padding takes two sizes per axis
            raise VerifyException(f"a shape of {self.rank.data} sizes is above the limit of {2 * MAX_RANK}")

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            return [IntAttr(parser.parse_integer(allow_boolean=False, allow_negative=False))]

    def print_parameters(self, printer: Printer) -> None:
        printer.print_string(f"<{self.rank.data}>")


class NanMode(StrEnum):
    PROPAGATE = "PROPAGATE"
    IGNORE = "IGNORE"


@irdl_attr_definition
class NanModeAttr(EnumAttribute[NanMode]):
    """Whether a maximum or minimum passes a NaN on. An op without this attribute does."""

    name = "tosa.nan_mode"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> NanMode:
        with parser.in_angle_brackets():
            return parser.parse_str_enum(NanMode)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


def check_quantization(what: str, parameter: SSAValue, data: SSAValue) -> None:
    """A zero point or shift is one number, and only integers may have one that is not 0."""
    check_shape(what, shape_of(parameter), [1])
    if numpy_dtype(element_of(data)).kind == FLOAT:
        value = constant_array(parameter.owner)
        if value is not None and value.any():
            raise VerifyException(f"{what} must be 0 for {element_of(data)}")


class TosaOp(GraphOp):
    """`tosa.name %operands {attributes} : (operand types) -> result type`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        mode = self.properties.get("nan_mode")
        if isinstance(mode, StringAttr) and mode.data in NanMode.__members__:  # as before LLVM 22
            self.properties["nan_mode"] = NanModeAttr(NanMode(mode.data))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_optional_undelimited_comma_separated_list(
            parser.parse_optional_unresolved_operand, parser.parse_unresolved_operand
        )
        attributes = _parse_attributes(parser)
        parser.parse_punctuation(":", " before the op's type")
        start = parser.pos
        operand_types = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
        parser.parse_punctuation("->")
        result_types = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
        return cls.create(
            operands=parser.resolve_operands(operands or [], operand_types, start),
            result_types=[parser.parse_type()] if result_types is None else result_types,
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        if self.operands:
            printer.print_string(" ")
            printer.print_list(self.operands, printer.print_operand)
        if entries := sorted((self.properties | self.attributes).items()):
            printer.print_string(" ")
            with printer.in_braces():
                printer.print_list(entries, lambda entry: _print_attribute(printer, *entry))
        printer.print_string(" : ")
        printer.print_function_type(self.operand_types, self.result_types)


def _parse_attributes(parser: Parser) -> dict[str, Attribute]:
    """An attribute dictionary in which the value of `nan_mode` may be a bare word."""
    entries: dict[str, Attribute] = {}

    def parse_entry() -> None:
        start = parser.pos
        key = parser.expect(parser.parse_optional_identifier_or_str_literal, "expected an attribute's name")
        if key in entries:
            parser.raise_error(f"attribute '{key}' is given twice", start)
        if not parser.parse_optional_punctuation("="):
            entries[key] = UnitAttr()
        elif key == "nan_mode":
            entries[key] = parser.parse_optional_attribute() or NanModeAttr(parser.parse_str_enum(NanMode))
        else:
            entries[key] = parser.parse_attribute()

    parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, parse_entry)
    return entries


def _print_attribute(printer: Printer, key: str, value: Attribute) -> None:
    printer.print_identifier_or_string_literal(key)
    if key == "nan_mode" and isinstance(value, NanModeAttr):
        printer.print_string(f" = {value.data}")
    elif not isinstance(value, UnitAttr):
        printer.print_string(" = ")
        printer.print_attribute(value)
