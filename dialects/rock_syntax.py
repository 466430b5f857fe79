"""The custom syntax of the attention ops, which follows rocMLIR's: a list of clauses in braces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, UnitAttr, i32
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

if TYPE_CHECKING:
    from .rock_attention import FusedGemmsOp

Op = TypeVar("Op", bound="FusedGemmsOp")

_OPERAND_CLAUSES = {
    "currentSeqLen": 1,
    "prefixOffset": 1,
    "sinks": 1,
    "tables": None,
    "rowStarts": 1,
    "append": 2,
}
"""In the order of the operands, with how many each takes."""
_SPELLED_IN_CLAUSES = (
    *("qTransposed", "kTransposed", "vTransposed", "causal", "slidingWindowSize", "localWindow"),
    "operandSegmentSizes",
)


def parse_clauses(kind: type[Op], parser: Parser) -> Op:
    properties: dict[str, Attribute] = {}
    optional: dict[str, Sequence[SSAValue]] = {}
    bodies: dict[str, tuple[Sequence[SSAValue], Region]] = {}

    def matrix(flag: str) -> UnresolvedOperand:
        if parser.parse_optional_keyword("tr"):
            properties[flag] = UnitAttr()
        return parser.parse_unresolved_operand()

    def typed(names: Sequence[UnresolvedOperand]) -> Sequence[SSAValue]:
        parser.parse_punctuation(":")
        start = parser.pos
        types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        return parser.resolve_operands(names, types, start)

    def operand_list() -> Sequence[SSAValue]:
        with parser.in_parens():
            return typed(
                parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
            )

    def body() -> tuple[Sequence[SSAValue], Region]:
        return operand_list() if parser.parse_optional_keyword("otherIns") else (), parser.parse_region()

    def integer() -> int:
        start, value = parser.pos, parser.parse_integer(allow_boolean=False)
        if not -(2**31) <= value < 2**31:
            parser.raise_error(f"{value} does not fit in i32", start)
        return value

    parser.parse_punctuation("{")
    parser.parse_keyword(kind.SCORES)
    parser.parse_punctuation("=")
    first = matrix("qTransposed")
    parser.parse_punctuation("*")
    queries, keys = typed([first, matrix("kTransposed")])
    while True:
        start, clause = parser.pos, parser.parse_identifier(context_msg=" to start a clause")
        if clause in properties or clause in optional or clause in bodies:
            parser.raise_error(f"the {clause} clause is given twice", start)
        if clause == "softmax":
            with parser.in_parens():
                parser.parse_keyword(kind.SCORES)
            softmax = True
            break
        if clause == "causal":
            properties[clause] = UnitAttr()
            continue
        if clause not in (*_OPERAND_CLAUSES, "slidingWindowSize", "localWindow", "mask", kind.SCORES):
            parser.raise_error(f"unknown clause '{clause}'", start)
        if parser.parse_optional_punctuation("=") is None:
            if clause != kind.SCORES:
                parser.raise_error("expected '='")
            softmax = False
            break
        if clause in _OPERAND_CLAUSES:
            optional[clause] = operand_list()
            if _OPERAND_CLAUSES[clause] not in (None, len(optional[clause])):
                parser.raise_error(f"the {clause} clause takes {_OPERAND_CLAUSES[clause]} operand(s)", start)
        elif clause == "slidingWindowSize":
            properties[clause] = IntegerAttr(integer(), i32)
        elif clause == "localWindow":
            sides = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, integer)
            properties[clause] = DenseArrayBase.from_list(i32, sides)
        else:
            parser.parse_keyword("elementwise")
            if (name := "mask" if clause == "mask" else "score") in bodies:
                parser.raise_error("the elementwise clause is given twice", start)
            bodies[name] = body()
    parser.parse_punctuation("*")
    values = typed([matrix("vTransposed")])[0]
    parser.parse_punctuation("}")

    attributes = parser.parse_optional_attr_dict()
    for name in kind.get_irdl_definition().properties.keys() & attributes.keys():
        if name in properties:
            parser.raise_error(f"{name} is given twice", start)
        properties[name] = attributes.pop(name)
    parser.parse_punctuation("->")
    results = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
    if len(results) > 2:
        parser.raise_error("expected a result type and at most an LSE type")

    score, mask = (bodies.get(name, ((), Region())) for name in ("score", "mask"))
    *others, new = (optional.get(clause, ()) for clause in _OPERAND_CLAUSES)
    op = kind.build(
        operands=[queries, keys, values, score[0], mask[0], *others, new[:1], new[1:]],
        result_types=[results[0], results[1:]],
        properties=properties,
        attributes=attributes,
        regions=[score[1], mask[1]],
    )
    # A gridwise op says it by `enableSoftmax`, so there either spelling of the last clause will do.
    if softmax != op.has_softmax and "enableSoftmax" not in op.properties:
        expected = f"softmax({kind.SCORES})" if op.has_softmax else kind.SCORES
        parser.raise_error(f"the last clause of {kind.name} is `{expected} * %values`", start)
    return op


def print_clauses(op: FusedGemmsOp, printer: Printer) -> None:
    text = printer.print_string

    def matrix(value: SSAValue, transposed: bool) -> None:
        text("tr " if transposed else "")
        printer.print_operand(value)

    def types(values: Sequence[SSAValue]) -> None:
        text(" : ")
        printer.print_list([value.type for value in values], printer.print_attribute)

    def operand_list(values: Sequence[SSAValue]) -> None:
        with printer.in_parens():
            printer.print_list(values, printer.print_operand)
            types(values)

    def operand_clause(name: str, *values: SSAValue | None) -> None:
        if given := [value for value in values if value is not None]:
            text(f"\n{name} = ")
            operand_list(given)

    def body_clause(name: str, inputs: Sequence[SSAValue], region: Region) -> None:
        if region.blocks:
            text(f"\n{name} = elementwise ")
            if inputs:
                text("otherIns")
                operand_list(inputs)
                text(" ")
            printer.print_region(region)

    queries, keys, values, _ = op.matrices
    text(" {")
    with printer.indented():
        text(f"\n{op.SCORES} = ")
        matrix(*queries)
        text(" * ")
        matrix(*keys)
        types([op.queries, op.keys])
        operand_clause("rowStarts", op.row_starts)
        operand_clause("append", op.new_keys, op.new_values)
        operand_clause("currentSeqLen", op.current_seq_len)
        if op.slidingWindowSize is not None:
            text(f"\nslidingWindowSize = {op.slidingWindowSize.value.data}")
        operand_clause("prefixOffset", op.prefix_offset)
        if op.causal is not None:
            text("\ncausal")
        if op.localWindow is not None:
            text(f"\nlocalWindow = {list(op.localWindow.get_values())}")
        operand_clause("sinks", op.sinks)
        operand_clause("tables", *op.tables)
        body_clause("mask", op.mask_inputs, op.mask_body)
        body_clause(op.SCORES, op.score_inputs, op.score_body)
        text(f"\nsoftmax({op.SCORES}) * " if op.has_softmax else f"\n{op.SCORES} * ")
        matrix(*values)
        types([op.values])
    text("\n}")
    printer.print_op_attributes(
        dict(sorted(op.properties.items())) | op.attributes, reserved_attr_names=_SPELLED_IN_CLAUSES
    )
    text(" -> ")
    printer.print_list(op.result_types, printer.print_attribute)
