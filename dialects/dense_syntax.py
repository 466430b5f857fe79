"""What stands between the brackets of `dense<...>`, read and written bit for bit.

xDSL reads a hex float as an integer's value, expands splats, and prints [0.0, -0.0] as one.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, IntegerType, TensorType, i64
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from .constants import dense_from_bits, from_bits, numpy_dtype, storage_dtype, stored_bits, to_bits

# MLIR's own threshold for printing a hex string instead of a list.
_MAX_LISTED_ELEMENTS = 100

_COMMENT = re.compile(r"//[^\n]*")
_ELEMENT = re.compile(r"[^\s,\[\]]+")
_HEX = re.compile(r"0x[0-9a-fA-F]+")
_INTEGER = re.compile(r"-?(?:[0-9]{1,40}|0x[0-9a-fA-F]+)")
_DECIMAL = re.compile(r"-?[0-9]+(?:\.[0-9]*)?(?:[eE][+-]?[0-9]+)?")


def parse_dense(body: str, tensor_type: TensorType[Any]) -> DenseIntOrFPElementsAttr:
    """The attribute `dense<body> : tensor_type`."""
    if not tensor_type.has_static_shape():
        raise VerifyException(f"a constant needs a static shape, not {tensor_type}")
    body = _COMMENT.sub("", body).strip()
    if body.startswith('"'):
        return dense_from_bits(_hex_string_bits(body, tensor_type), tensor_type)
    elements = _ELEMENT.findall(body)
    _check_layout(body, len(elements), tensor_type)
    element_type = tensor_type.element_type
    read = _float_bits if numpy_dtype(element_type).kind == "f" else _integer_bits
    return dense_from_bits(read(elements, element_type), tensor_type)


def parse_blob(text: str) -> bytes:
    """The bytes of a quoted hex string."""
    try:
        if text.startswith('"0x') and text.endswith('"'):
            return bytes.fromhex(text[3:-1])
    except ValueError:
        pass
    raise VerifyException('expected a string of hex bytes, such as "0x0000803F"')


def format_blob(blob: bytes) -> str:
    return f'"0x{blob.hex().upper()}"'


def _hex_string_bits(body: str, tensor_type: TensorType[Any]) -> np.ndarray:
    blob, element_type = parse_blob(body), tensor_type.element_type
    count, dtype = math.prod(tensor_type.get_shape()), storage_dtype(element_type)
    is_boolean = numpy_dtype(element_type) == np.bool_
    if is_boolean and len(blob) == (count + 7) // 8:
        return to_bits(
            np.unpackbits(np.frombuffer(blob, dtype), count=count, bitorder="little"), element_type
        )
    is_splat = blob in (b"\x00", b"\x01", b"\xff") if is_boolean else len(blob) == dtype.itemsize
    if not is_splat and len(blob) != count * dtype.itemsize:
        raise VerifyException(f"a hex string of {len(blob)} bytes does not fit {tensor_type}")
    bits = np.frombuffer(blob, dtype)
    return to_bits(bits, element_type) if is_boolean else bits


def _check_layout(body: str, count: int, tensor_type: TensorType[Any]) -> None:
    """The brackets and commas must be those of a splat or of the type's shape."""
    layout = "".join(_ELEMENT.sub("x", body).split())
    shape = tensor_type.get_shape()
    if layout == "x":
        return
    if count == math.prod(shape):
        if count == 0 or layout == _nest(["x"] * count, shape, ","):
            return
        raise VerifyException(f"the literal's brackets and commas do not match the shape of {tensor_type}")
    raise VerifyException(f"the literal has {count} elements, but {tensor_type} has {math.prod(shape)}")


def _nest(items: list[str], shape: Sequence[int], separator: str) -> str:
    for size in reversed(shape):
        items = [f"[{separator.join(items[start : start + size])}]" for start in range(0, len(items), size)]
    return items[0]


def _bad_element(text: str, problem: str, element_type: Attribute) -> VerifyException:
    return VerifyException(f"'{text}' is {problem} {element_type}")


def _integer_bits(elements: list[str], element_type: Attribute) -> np.ndarray:
    integer_type = element_type if isinstance(element_type, IntegerType) else i64
    lowest, limit = integer_type.value_range()
    mask = (1 << integer_type.bitwidth) - 1
    patterns: list[int] = []
    for text in elements:
        if mask == 1 and text in ("true", "false"):
            value = int(text == "true")
        elif _INTEGER.fullmatch(text):
            value = int(text, 16 if "x" in text else 10)
        else:
            raise _bad_element(text, "not a value of type", element_type)
        if not lowest <= value < limit:
            raise _bad_element(text, "out of range for", element_type)
        patterns.append(value & mask)
    bits = np.array(patterns, storage_dtype(element_type))
    return to_bits(bits, element_type) if mask == 1 else bits


def _float_bits(elements: list[str], element_type: Attribute) -> np.ndarray:
    decimals = np.zeros(len(elements))
    patterns: dict[int, int] = {}
    largest_pattern = np.iinfo(storage_dtype(element_type)).max
    for position, text in enumerate(elements):
        if _DECIMAL.fullmatch(text):
            decimals[position] = float(text)
        elif not _HEX.fullmatch(text):
            raise _bad_element(text, "not a value of type", element_type)
        elif int(text, 16) > largest_pattern:
            raise _bad_element(text, "out of range for", element_type)
        else:
            patterns[position] = int(text, 16)
    bits = to_bits(decimals, element_type)
    overflowed = ~np.isfinite(from_bits(bits, element_type))
    if overflowed.any():
        raise _bad_element(elements[overflowed.argmax()], "out of range for", element_type)
    for position, pattern in patterns.items():
        bits[position] = pattern
    return bits


def format_dense(attribute: DenseIntOrFPElementsAttr) -> str:
    """The body of `dense<...>`, in the form that MLIR would choose."""
    bits, element_type = stored_bits(attribute), attribute.get_element_type()
    if bits.size == 0:
        return ""
    if (bits == bits[0]).all():
        return _format_elements(bits[:1], element_type)[0]
    if bits.size <= _MAX_LISTED_ELEMENTS:
        return _nest(_format_elements(bits, element_type), attribute.get_shape(), ", ")
    if numpy_dtype(element_type) == np.bool_:
        bits = np.packbits(bits, bitorder="little")
    return format_blob(bits.tobytes())


def _format_elements(bits: np.ndarray, element_type: Attribute) -> list[str]:
    values = from_bits(bits, element_type)
    if values.dtype.kind != "f":
        return [str(value).lower() for value in values.tolist()]
    return [_format_float(value, pattern, element_type) for value, pattern in zip(values, bits, strict=True)]


def _format_float(value: np.floating[Any], pattern: np.unsignedinteger[Any], element_type: Attribute) -> str:
    if not np.isfinite(value):
        return f"0x{pattern:0{2 * pattern.itemsize}X}"
    short = f"{float(value):.6e}"
    if to_bits(float(short), element_type) == pattern:
        return short
    return f"{float(value):.{8 if value.itemsize == 4 else 16}e}"
