"""Exact conversion between constant attributes and NumPy arrays.

A splat's attribute stores one element whatever its shape, so read constants through
`constant_array`, not through xDSL's `get_values`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects.builtin import (
    BFloat16Type,
    BytesAttr,
    DenseIntOrFPElementsAttr,
    DenseResourceAttr,
    Float8E4M3FNType,
    Float16Type,
    Float32Type,
    Float64Type,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    Signedness,
    TensorType,
)
from xdsl.ir import Attribute, Operation
from xdsl.utils.exceptions import VerifyException

FLOAT8 = Float8E4M3FNType()
"""It is only stored, moved and cast. A cast to it saturates."""
FLOAT8_MAX = 448
_FLOAT8_CODES = np.arange(128)
_FLOAT8_SIZES = np.ldexp(
    _FLOAT8_CODES % 8 + 8.0 * (_FLOAT8_CODES > 7), np.maximum(_FLOAT8_CODES // 8, 1) - 10
)
"""By their bits. The last stands for NaN, and there is no infinity."""

_FIXED_DTYPES = {
    Float8E4M3FNType: np.float32,
    Float16Type: np.float16,
    BFloat16Type: np.float32,
    Float32Type: np.float32,
    Float64Type: np.float64,
    IndexType: np.int64,
}

_VALUE_PROPERTIES = {"tosa.const": "values", "tosa.const_shape": "values", "arith.constant": "value"}


class Resource(str):
    """The key in a `dense_resource<key>`, with its blob.

    xDSL keeps blobs in one store for the whole process. Here they live and die with their module.
    """

    blob: bytes | None = None
    """As in the file: a 4-byte alignment word, then the elements."""


def numpy_dtype(element_type: Attribute) -> np.dtype[Any]:
    """The dtype that holds every value of a type. bf16 and f8 are held in float32."""
    if isinstance(element_type, IntegerType):
        width = element_type.bitwidth
        if width == 1:
            return np.dtype(np.bool_)
        if width in (8, 16, 32, 64):
            kind = "u" if element_type.signedness.data == Signedness.UNSIGNED else "i"
            return np.dtype(f"{kind}{width // 8}")
    elif scalar := _FIXED_DTYPES.get(type(element_type)):
        return np.dtype(scalar)
    raise VerifyException(f"unsupported element type {element_type}")


def storage_dtype(element_type: Attribute) -> np.dtype[Any]:
    """The unsigned dtype that holds the bits of one element."""
    size = {BFloat16Type: 2, Float8E4M3FNType: 1}.get(type(element_type)) or numpy_dtype(
        element_type
    ).itemsize
    return np.dtype(f"<u{size}")


def to_bits(values: ArrayLike, element_type: Attribute) -> np.ndarray:
    """The bit patterns of `values` in `element_type`. Floats round to nearest even."""
    if isinstance(element_type, BFloat16Type):
        return _bfloat16_bits(np.asarray(values))
    if element_type == FLOAT8:
        return _float8_bits(np.asarray(values))
    with np.errstate(over="ignore"):
        array = np.asarray(values).astype(numpy_dtype(element_type), copy=False)
    if array.dtype == np.bool_:
        return np.where(array, np.uint8(0xFF), np.uint8(0))  # xDSL stores true as -1
    return array.view(storage_dtype(element_type))


def from_bits(bits: np.ndarray, element_type: Attribute) -> np.ndarray:
    """The values that bit patterns stand for: the inverse of `to_bits`."""
    if isinstance(element_type, BFloat16Type):
        return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)
    if element_type == FLOAT8:
        sizes = np.append(_FLOAT8_SIZES[:-1], np.nan).astype(np.float32)
        return np.asarray(np.concatenate([sizes, -sizes])[bits])
    dtype = numpy_dtype(element_type)
    return bits.astype(dtype) if dtype == np.bool_ else bits.view(dtype)


def _float8_bits(values: np.ndarray) -> np.ndarray:
    sizes = np.abs(values if values.dtype.kind == "f" else values.astype(np.float64))
    with np.errstate(all="ignore"):
        exponents = np.frexp(np.maximum(sizes, _FLOAT8_SIZES[8].astype(sizes.dtype)))[1]
        # A mantissa that rounds up carries into the exponent. What is too large becomes NaN.
        codes = np.fmin(np.rint(np.ldexp(sizes, 4 - exponents)) + 8 * (exponents + 5).astype(np.int16), 127)
    return np.asarray(codes.astype(np.uint8) | np.signbit(values).astype(np.uint8) << 7)


def _bfloat16_bits(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        single = values.astype(np.float32)
        bits = single.view(np.uint32).astype(np.int64)
        # Where float32 has already rounded onto a tie, the original value breaks it.
        round_up = np.where(values == single, bits >> 16 & 1, np.abs(values) > np.abs(single))
    quiet_bit = np.where(bits & 0x7F0000, 0, 0x40)  # a NaN must keep some of its fraction
    rounded = np.where(np.isnan(single), bits >> 16 | quiet_bit, (bits + 0x7FFF + round_up) >> 16)
    return rounded.astype(np.uint16)


def dense_from_bits(bits: np.ndarray, tensor_type: TensorType[Any]) -> DenseIntOrFPElementsAttr:
    """An attribute from the bits of every element, or of one. Equal elements are stored once."""
    flat = bits.reshape(-1)
    if 0 in tensor_type.get_shape():
        flat = flat[:0]
    elif (flat == flat[0]).all():
        flat = flat[:1]
    return DenseIntOrFPElementsAttr(tensor_type, BytesAttr(flat.tobytes()))


def dense_attribute(array: ArrayLike, element_type: Attribute) -> DenseIntOrFPElementsAttr:
    """`array` as a `dense<...>` attribute. A splat given as a broadcast view is not expanded."""
    array = np.asarray(array)
    distinct = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    bits = to_bits(distinct, element_type)
    if bits.size and (bits != bits.flat[0]).any():
        bits = np.broadcast_to(bits, array.shape)
    return dense_from_bits(bits, TensorType(element_type, array.shape))


def stored_bits(attribute: DenseIntOrFPElementsAttr | DenseResourceAttr) -> np.ndarray:
    """The bits that an attribute stores, flat: those of every element, or of one for a splat."""
    tensor_type = attribute.type
    if not isinstance(tensor_type, TensorType):
        raise VerifyException(f"a constant must be a tensor, not {tensor_type}")
    dtype = storage_dtype(tensor_type.element_type)
    if isinstance(attribute, DenseIntOrFPElementsAttr):
        return np.frombuffer(attribute.data.data, dtype)
    resource = attribute.resource_handle.data
    if not isinstance(resource, Resource) or resource.blob is None:
        raise VerifyException(f"the file holds no data for resource '{resource}'")
    held, needed = len(resource.blob) - 4, math.prod(tensor_type.get_shape()) * dtype.itemsize
    if held != needed:
        raise VerifyException(f"resource '{resource}' has {held} bytes, but {tensor_type} takes {needed}")
    return np.frombuffer(resource.blob, dtype, offset=4)


def attribute_array(attribute: Attribute) -> np.ndarray:
    """The value of a dense, resource, integer or float attribute. A splat is a zero-stride view."""
    if isinstance(attribute, IntegerAttr | FloatAttr):
        return np.asarray(attribute.value.data).astype(numpy_dtype(attribute.type))
    if not isinstance(attribute, DenseIntOrFPElementsAttr | DenseResourceAttr):
        raise VerifyException(f"{attribute} is not a constant")
    bits = stored_bits(attribute)
    assert isinstance(attribute.type, TensorType)
    values, shape = from_bits(bits, attribute.type.element_type), attribute.type.get_shape()
    return np.broadcast_to(values.reshape(() if values.size == 1 else shape), shape)


def constant_array(op: object) -> np.ndarray | None:
    """The value of a `tosa.const`, `tosa.const_shape` or `arith.constant`; None for anything else."""
    if not isinstance(op, Operation) or op.name not in _VALUE_PROPERTIES:
        return None
    return attribute_array(op.properties[_VALUE_PROPERTIES[op.name]])
