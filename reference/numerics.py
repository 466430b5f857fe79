"""How the element types behave: rounding, conversion and wide accumulation."""

import numpy as np
from xdsl.dialects.builtin import AnyFloat, BFloat16Type
from xdsl.ir import Attribute

from ..dialects.constants import FLOAT8, FLOAT8_MAX, from_bits, numpy_dtype, to_bits


def is_float(element_type: Attribute) -> bool:
    return isinstance(element_type, AnyFloat)


def round_to(array: np.ndarray, element_type: Attribute) -> np.ndarray:
    """The nearest values that the type holds. Ties go to even, integers wrap, and f8 saturates."""
    array, dtype = np.asarray(array), numpy_dtype(element_type)
    if dtype == np.bool_ and array.dtype != np.bool_:
        array = array & 1
    with np.errstate(all="ignore"):
        array = array.astype(dtype, copy=False)
    if element_type == FLOAT8:
        return from_bits(to_bits(array.clip(-FLOAT8_MAX, FLOAT8_MAX), FLOAT8), FLOAT8)
    if isinstance(element_type, BFloat16Type) and (array.view(np.uint32) & 0xFFFF).any():
        return from_bits(to_bits(array, element_type), element_type)
    return array


def widened(array: np.ndarray) -> np.ndarray:
    """f16 as f32, in which its arithmetic is done. Any other array as it is."""
    return array.astype(np.float32) if array.dtype == np.float16 else array


def accumulator(array: np.ndarray) -> type[np.float64] | type[np.int64]:
    return np.float64 if array.dtype.kind == "f" else np.int64


def wide_matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A product in f64 or i64, which the order of summation hardly affects."""
    if left.dtype.kind != "f" and max(left.itemsize, right.itemsize) <= 2:
        # NumPy has no fast integer product, and f64 holds these sums exactly.
        return (left.astype(np.float64) @ right.astype(np.float64)).astype(np.int64)
    return left.astype(accumulator(left), copy=False) @ right.astype(accumulator(left), copy=False)


def visible_matmul(weights: np.ndarray, values: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """`weights @ values` over the visible weights. The others are 0, and silence even a NaN."""
    finite = np.isfinite(values)
    if finite.all():
        return wide_matmul(weights, values)
    total = wide_matmul(weights, np.where(finite, values, 0))
    specials = {np.nan: np.isnan(values), np.inf: values == np.inf, -np.inf: values == -np.inf}
    for special, places in specials.items():
        total += np.where(visible.astype(np.float32) @ places.astype(np.float32) > 0, special, 0)
    return total


def saturate(whole: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Whole-numbered floats as integers of `dtype`: clipped to its range, with NaN as 0."""
    limits, whole = np.iinfo(dtype), np.nan_to_num(whole.astype(np.float64))
    # The largest 64-bit integer is no float, so it cannot serve as the bound of a clip.
    too_large = whole >= float(limits.max + 1)
    fitting = np.where(too_large, 0, np.maximum(whole, limits.min)).astype(dtype)
    return np.where(too_large, dtype.type(limits.max), fitting)


def as_signed(array: np.ndarray) -> np.ndarray:
    """The same bits read as two's complement, in which a true i1 is -1."""
    return -array.astype(np.int8) if array.dtype == np.bool_ else array.view(f"i{array.itemsize}")


def as_unsigned(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.itemsize}")


def unbroadcast(array: np.ndarray) -> np.ndarray:
    """The array with each axis that only repeats one element cut to length 1."""
    return array[(..., *(slice(None if stride else 1) for stride in array.strides))]
