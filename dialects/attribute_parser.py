"""xDSL's parser of attributes and types, made exact, bounded and quick."""

import math
import re
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import (
    DenseIntOrFPElementsAttr,
    DenseResourceAttr,
    FileLineColLoc,
    FloatAttr,
    FusedLoc,
    IntAttr,
    IntegerAttr,
    IntegerType,
    LocationAttr,
    NoneAttr,
    StringAttr,
    TensorType,
    UnrankedTensorType,
)
from xdsl.ir import Attribute, TypeAttribute
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineConstantExpr, AffineExpr, AffineMap
from xdsl.parser import AffineParser, Parser, ParserState
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRToken, MLIRTokenKind

from .constants import Resource
from .dense_syntax import parse_blob, parse_dense
from .lexer import Lexer
from .limits import MAX_EXPANDED_CHARACTERS, MAX_EXPANDED_DEPTH, MAX_INTEGER_BITS, MAX_NESTING_DEPTH
from .shapes import check_limits

_PLAIN_TYPE = re.compile(r"(?:tensor|!tosa\.shape)<[\w?]++>")
_DENSE_BODY = re.compile(r"<((?:[^>/]++|//[^\n]*+)*+)>")


@dataclass
class _Expansion:
    """How large an alias is with the aliases in it written out."""

    depth: int = 0
    characters: int = 0


class AttributeParser(Parser):
    def __init__(self, ctx: Context, text: str, name: str) -> None:
        super().__init__(ctx, "", name)
        self._parser_state = ParserState(Lexer(Input(text, name)))
        self.text = text
        self._plain_types: dict[str, TypeAttribute | None] = {}
        self._resources: dict[str, Resource] = {}
        self._depth = 0
        self._expansion = _Expansion()  # of the alias being defined
        self._alias_expansions: dict[str, _Expansion] = {}

    @contextmanager
    def nested(self) -> Generator[None]:
        if self._depth == MAX_NESTING_DEPTH:
            self.raise_error(f"nesting is deeper than the limit of {MAX_NESTING_DEPTH}")
        self._depth += 1
        self._expansion.depth = max(self._expansion.depth, self._depth)
        try:
            yield
        finally:
            self._depth -= 1

    @contextmanager
    def blaming(self, position: int) -> Generator[None]:
        try:
            yield
        except VerifyException as error:
            self.raise_error(str(error), position)

    # Types and aliases

    def parse_optional_type(self) -> TypeAttribute | None:
        # A model spells a few dozen types, thousands of times each.
        plain = _PLAIN_TYPE.match(self.text, self.pos)
        if plain and (known := self._plain_types.get(plain[0])) is not None:
            self._resume_from(plain.end())
            return known
        start = self.pos
        with self.nested(), self.blaming(start):
            parsed = super().parse_optional_type()
            _check_type(parsed)
        if plain:
            self._plain_types[plain[0]] = parsed
        return parsed

    def parse_optional_attribute(self) -> Attribute | None:
        with self.nested():
            return super().parse_optional_attribute()

    def _parse_alias_def(self) -> None:
        name, start = self._current_token.text, self.pos
        self._expansion = expansion = _Expansion()
        super()._parse_alias_def()
        if expansion.characters > MAX_EXPANDED_CHARACTERS:
            self.raise_error(
                f"aliases expand beyond the limit of {MAX_EXPANDED_CHARACTERS} characters", start
            )
        if expansion.depth > MAX_EXPANDED_DEPTH:
            self.raise_error(f"aliases nest deeper than the limit of {MAX_EXPANDED_DEPTH}", start)
        self._alias_expansions[name] = _Expansion(expansion.depth, expansion.characters + self.pos - start)

    def _parse_extended_type_or_attribute(self, attr_or_dialect_name: str, is_type: Any) -> Any:
        if alias := self._alias_expansions.get(("!" if is_type else "#") + attr_or_dialect_name):
            self._expansion.depth = max(self._expansion.depth, alias.depth + 1)
            self._expansion.characters += alias.characters
        # Another dialect's attribute is kept as text. Its types and ops would have no meaning here.
        self.ctx.allow_unregistered = not is_type
        try:
            return super()._parse_extended_type_or_attribute(attr_or_dialect_name, is_type)
        finally:
            self.ctx.allow_unregistered = False

    def parse_affine_map(self) -> AffineMap:
        return _SemiAffineParser(self._parser_state, self).parse_affine_map()

    # Constants

    def parse_dense_int_or_fp_elements_attr(self, type: Any) -> DenseIntOrFPElementsAttr:
        start = self.pos
        body = _DENSE_BODY.match(self.text, start)
        if body is None:
            self.raise_error("expected a literal between '<' and '>' after 'dense'")
        self._resume_from(body.end())
        with self.blaming(start):
            return parse_dense(body[1], type or self._parse_constant_type())

    def parse_optional_builtin_int_or_float_attr(self) -> IntegerAttr | FloatAttr | None:
        start = self.pos
        with self.blaming(start):
            number = super().parse_optional_builtin_int_or_float_attr()
        if (
            isinstance(number, FloatAttr)
            and math.isinf(number.value.data)
            and not self.text.startswith("0x", start)
        ):
            self.raise_error(f"the number is out of range for {number.type}", start)
        return number

    def _parse_builtin_dense_resource_attr(self) -> DenseResourceAttr:
        with self.in_angle_brackets():
            resource = self._parse_resource_key()
        return DenseResourceAttr(StringAttr(resource), self._parse_constant_type())

    def _parse_constant_type(self) -> TensorType[Any]:
        self.parse_punctuation(":", " before the constant's type")
        start = self.pos
        parsed = self.parse_type()
        if not isinstance(parsed, TensorType) or not parsed.has_static_shape():
            self.raise_error(f"a constant must be a tensor of static shape, not {parsed}", start)
        return parsed

    def _parse_resource_key(self) -> Resource:
        key = self.expect(self.parse_optional_identifier_or_str_literal, "expected the name of a resource")
        return self._resources.setdefault(key, Resource(key))

    def _parse_resource(self, dialect_name: str, interface: object) -> None:
        start = self.pos
        resource = self._parse_resource_key()
        if resource.blob is not None:
            self.raise_error(f"resource '{resource}' is defined twice", start)
        self.parse_punctuation(":")
        with self.blaming(self.pos):
            resource.blob = parse_blob(self._consume_token().text)

    def _parse_external_resources(self) -> None:
        """Skip what other tools left in the file, such as the pipeline of a crash reproducer."""

        def skip_entries(skip_value: Callable[[], object]) -> None:
            def skip_entry() -> None:
                self.expect(self.parse_optional_identifier_or_str_literal, "expected a key")
                self.parse_punctuation(":")
                skip_value()

            self.parse_comma_separated_list(self.Delimiter.BRACES, skip_entry)

        skip_entries(lambda: skip_entries(self._consume_token))

    # Locations

    def _parse_location(self) -> LocationAttr:
        with self.nested():
            if self.parse_optional_keyword("fused"):
                return self._parse_fused_location()
            start = self.pos
            filename = self.parse_optional_str_literal()
            if filename is not None and self.parse_optional_punctuation(":"):
                return self._parse_file_location(filename)
            self._resume_from(start)
            return super()._parse_location()

    def _parse_fused_location(self) -> LocationAttr:
        metadata = self.parse_optional_comma_separated_list(self.Delimiter.ANGLE, self.parse_attribute)
        parts = self.parse_comma_separated_list(self.Delimiter.SQUARE, self._parse_location)
        return FusedLoc(tuple(parts), metadata[0] if metadata else NoneAttr())

    def _parse_file_location(self, filename: str) -> LocationAttr:
        """`line`, `line:col`, or a range `line:col to [line]:col`, of which the start is kept."""
        line = self.parse_integer(False, False)
        column = self.parse_integer(False, False) if self.parse_optional_punctuation(":") else 0
        if self.parse_optional_keyword("to"):
            self._parse_optional_token(MLIRTokenKind.INTEGER_LIT)
            self.parse_punctuation(":")
            self.parse_integer(False, False)
        return FileLineColLoc(StringAttr(filename), IntAttr(line), IntAttr(column))


def _check_type(parsed: Attribute | None) -> None:
    if isinstance(parsed, IntegerType) and not 1 <= parsed.bitwidth <= MAX_INTEGER_BITS:
        raise VerifyException(f"an integer type must have 1 to {MAX_INTEGER_BITS} bits")
    if isinstance(parsed, UnrankedTensorType):
        raise VerifyException("tensors of unknown rank are not supported")
    if isinstance(parsed, TensorType):
        check_limits(parsed.get_shape())


class _SemiAffineParser(AffineParser):
    """Also reads products, quotients and remainders whose right side is not a constant."""

    def __init__(self, state: ParserState[MLIRTokenKind], outer: AttributeParser) -> None:
        super().__init__(state)
        self._outer = outer

    def _parse_primary(self, parse_optional_bare_id: Callable[[], AffineExpr | None]) -> AffineExpr:
        with self._outer.nested():
            return super()._parse_primary(parse_optional_bare_id)

    def _create_binop_expr(self, lhs: AffineExpr, rhs: AffineExpr, binop: MLIRToken) -> AffineExpr:
        if max(_tree_depth(lhs), _tree_depth(rhs)) >= MAX_EXPANDED_DEPTH:
            self.raise_error(f"the expression is deeper than the limit of {MAX_EXPANDED_DEPTH}", binop.span)
        if binop.text == "-":
            return self._combine(AffineBinaryOpKind.Add, lhs, -rhs)
        kind = next(kind for kind in AffineBinaryOpKind if kind.get_token() == binop.text)
        if binop.text not in "+*" and isinstance(rhs, AffineConstantExpr) and rhs.value <= 0:
            self.raise_error(f"the right side of '{binop.text}' must be positive", binop.span)
        return self._combine(kind, lhs, rhs)

    @staticmethod
    def _combine(kind: AffineBinaryOpKind, lhs: AffineExpr, rhs: AffineExpr) -> AffineExpr:
        # Only numbers are folded, so that a printed map reads back as the same tree.
        if isinstance(lhs, AffineConstantExpr) and isinstance(rhs, AffineConstantExpr):
            return AffineExpr.binary(kind, lhs, rhs)
        return AffineBinaryOpExpr(kind, lhs, rhs)


def _tree_depth(expression: AffineExpr) -> int:
    if isinstance(expression, AffineBinaryOpExpr):
        return 1 + max(_tree_depth(expression.lhs), _tree_depth(expression.rhs))
    return 0
