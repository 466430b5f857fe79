"""From .mlir text to a verified module."""

import io
import os
from collections import ChainMap
from collections.abc import Sequence
from typing import Any, BinaryIO

from xdsl.dialects.builtin import (
    UNKNOWN_LOC,
    FileLineColLoc,
    IntAttr,
    LocationAttr,
    ModuleOp,
    NameLoc,
    NoneAttr,
    StringAttr,
)
from xdsl.ir import AttributeInvT, Operation, Region, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.utils.exceptions import DiagnosticException, ParseError, PyRDLError
from xdsl.utils.mlir_lexer import MLIRTokenKind

from . import context, limits, locations
from .attribute_parser import AttributeParser
from .diagnostics import CompileError, verify


def parse(text: str, name: str = "<string>", first_line: int = 1) -> ModuleOp:
    """Parse and verify `text`, which starts at line `first_line` of the file `name`."""
    _check_size(len(text), name)
    text = text.removeprefix("\ufeff")
    lines = _Lines(text, name, first_line)
    try:
        module = _ModuleParser(lines).parse_file()
    except ParseError as error:
        cause = f"unexpected end of file: {error.msg}" if _is_cut_off(text, error.span.start) else error.msg
        raise CompileError.at(str(locations.describe(lines.locate(error.span.start))), cause) from None
    verify(module)
    return module


def load(path: str | os.PathLike[str]) -> ModuleOp:
    """Parse and verify the file at `path`."""
    return parse(read_file(path), os.fspath(path))


def read_file(path: str | os.PathLike[str]) -> str:
    name = os.fspath(path)
    try:
        with open(path, "rb") as stream:
            _check_size(os.fstat(stream.fileno()).st_size, name)
            return read_stream(stream, name)
    except OSError as error:
        raise CompileError.at(name, f"cannot read the file: {error.strerror}") from None


def read_stream(stream: BinaryIO, name: str) -> str:
    data = bytearray()
    while chunk := stream.read(1 << 24):  # a pipe has no size to check beforehand
        data += chunk
        _check_size(len(data), name)
    if data.startswith(b"ML\xefR"):
        raise CompileError.at(name, "this is MLIR bytecode; print it as text with mlir-opt first")
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        line, column = before.count(b"\n") + 1, len(before) - before.rfind(b"\n")
        raise CompileError.at(f"{name}:{line}:{column}", "the file is not UTF-8 text") from None


def _is_cut_off(text: str, fault: int) -> bool:
    """Whether the fault is at the very end, or on a last line that leaves braces open."""
    return fault >= len(text) or (text.find("\n", fault) < 0 and text.count("{") > text.count("}"))


def _check_size(size: int, name: str) -> None:
    if size > limits.MAX_FILE_BYTES:
        raise CompileError.at(name, f"the input is larger than the limit of {limits.MAX_FILE_BYTES} bytes")


class _Lines:
    """Turns offsets into lines and columns, counting only from the previous offset."""

    def __init__(self, text: str, name: str, first_line: int) -> None:
        self.text, self.name = text, StringAttr(name)
        self._first_line = first_line
        self._offset, self._line, self._line_start = 0, first_line, 0

    def locate(self, offset: int) -> FileLineColLoc:
        if offset < self._offset:
            self._offset, self._line, self._line_start = 0, self._first_line, 0
        self._line += self.text.count("\n", self._offset, offset)
        self._line_start = self.text.rfind("\n", self._offset, offset) + 1 or self._line_start
        self._offset = offset
        return FileLineColLoc(self.name, IntAttr(self._line), IntAttr(offset - self._line_start + 1))


class _Scope(ChainMap[str, tuple[SSAValue, ...]]):
    """xDSL copies the names in scope for each region. Here that copy takes constant time."""

    def copy(self) -> "_Scope":
        # xDSL goes on filling the original and returns to the copy, so the original gets the new level.
        outer = _Scope(*self.maps)
        self.maps.insert(0, {})
        return outer


class _ModuleParser(AttributeParser):
    def __init__(self, lines: _Lines) -> None:
        super().__init__(context(), lines.text, lines.name.data)
        self.ssa_values = _Scope()  # pyright: ignore[reportAttributeAccessIssue]
        self._lines = lines
        self._late_aliases: dict[str, int] = {}  # location aliases used before their definition, and where

    def parse_file(self) -> ModuleOp:
        if self._current_token.kind == MLIRTokenKind.EOF:
            self.raise_error("expected an operation")
        try:
            module = self.parse_module()
        except (ParseError, CompileError, ImportError, PyRDLError):  # the last two are not the input's fault
            raise
        except DiagnosticException as error:
            self.raise_error(str(error))
        except Exception as error:  # on bad text xDSL also asserts, overflows and indexes out of range
            self.raise_error(f"malformed input before this point ({error!r})")
        if module.location == UNKNOWN_LOC:
            module.location = self._lines.locate(0)
        if self._late_aliases:
            self._resolve_late_aliases(module)
        return module

    def parse_operation(self) -> Operation:
        position = self._lines.locate(self.pos)
        op = super().parse_operation()
        op.location = position if op.location is UNKNOWN_LOC else locations.pair(position, op.location)
        return op

    def parse_optional_region(self, arguments: Sequence[Parser.Argument] | None = None) -> Region | None:
        with self.nested():
            return super().parse_optional_region(arguments)

    def _get_op_by_name(self, name: str) -> type[Operation]:
        op_type = self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack)
        if op_type is None:
            self.raise_error(f"unknown operation '{name}'", max(self.text.rfind(name, 0, self.pos), 0))
        return op_type

    def resolve_operand(self, operand: UnresolvedOperand, type: AttributeInvT) -> SSAValue[AttributeInvT]:
        values: Any = self.ssa_values.get(operand.operand_name)
        if values is None:
            self.raise_error(f"{operand.span.text} is not defined before this use", operand.span)
        if operand.index < len(values) and values[operand.index].type is type:
            return values[operand.index]
        return super().resolve_operand(operand, type)

    # MLIR prints location aliases at the end of the file. Until then, a NameLoc holds the alias's name.

    def parse_optional_location(self) -> LocationAttr | None:
        if not self.parse_optional_keyword("loc"):
            return None
        with self.in_parens():
            token = self._current_token
            if token.kind != MLIRTokenKind.HASH_IDENT or token.text in self.attribute_aliases:
                return self._parse_location()
            self._late_aliases.setdefault(token.text, self.pos)
            return NameLoc(StringAttr(self._consume_token().text), NoneAttr())

    def _resolve_late_aliases(self, module: ModuleOp) -> None:
        for alias, first_use in self._late_aliases.items():
            if not isinstance(self.attribute_aliases.get(alias), LocationAttr):
                self.raise_error(f"location alias '{alias}' is not defined", first_use)

        def resolve(location: Any) -> Any:
            is_late = isinstance(location, NameLoc) and location.desc.data in self._late_aliases
            return self.attribute_aliases[location.desc.data] if is_late else location

        for op in module.walk():
            position, written = locations.unpair(op.location)
            if written is not None and isinstance(position, FileLineColLoc):
                op.location = locations.pair(position, resolve(written))
            for argument in (arg for region in op.regions for block in region.blocks for arg in block.args):
                argument.location = resolve(argument.location)
