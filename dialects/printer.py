"""From a module to .mlir text that reads back as the same module."""

from io import StringIO

from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, DenseResourceAttr, FusedLoc, TensorType
from xdsl.ir import Attribute, Operation
from xdsl.printer import Printer

from .constants import Resource
from .dense_syntax import format_blob, format_dense
from .locations import unpair


def to_text(module: Operation, generic: bool = False, locations: bool = False) -> str:
    stream = StringIO()
    printer = _ExactPrinter(stream, generic, locations)
    printer.print_op(module)
    return f"{stream.getvalue()}\n{printer.resources_section()}"


class _ExactPrinter(Printer):
    def __init__(self, stream: StringIO, generic: bool, locations: bool) -> None:
        super().__init__(stream, print_generic_format=generic, print_debuginfo=locations)
        self._blobs: dict[str, bytes] = {}

    def print_attribute(self, attribute: Attribute) -> None:
        if isinstance(attribute, DenseIntOrFPElementsAttr) and isinstance(attribute.type, TensorType):
            self.print_string(f"dense<{format_dense(attribute)}> : ")
            attribute = attribute.type
        elif isinstance(attribute, DenseResourceAttr):
            self.print_string("dense_resource")
            with self.in_angle_brackets():
                self.print_identifier_or_string_literal(self._register(attribute))
            self.print_string(" : ")
            attribute = attribute.type
        elif isinstance(attribute, FusedLoc):
            position, written = unpair(attribute)
            attribute = position if written is None else written
        super().print_attribute(attribute)

    def _register(self, attribute: DenseResourceAttr) -> str:
        key = resource = attribute.resource_handle.data
        if isinstance(resource, Resource) and resource.blob is not None:
            # Ops taken from two files may bring different blobs under one key.
            while self._blobs.setdefault(key, resource.blob) != resource.blob:
                key += "_"
        return key

    def resources_section(self) -> str:
        if not self._blobs:
            return ""
        entries = ",\n".join(f"      {_spell(key)}: {format_blob(blob)}" for key, blob in self._blobs.items())
        return f"\n{{-#\n  dialect_resources: {{\n    builtin: {{\n{entries}\n    }}\n  }}\n#-}}\n"


def _spell(key: str) -> str:
    stream = StringIO()
    Printer(stream).print_identifier_or_string_literal(key)
    return stream.getvalue()
