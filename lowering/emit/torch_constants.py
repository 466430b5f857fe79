"""Element types and constants as PyTorch source text."""

import base64
import math

import numpy as np
from xdsl.dialects.builtin import TensorType, bf16
from xdsl.ir import Attribute, Operation

from ...dialects.constants import FLOAT8, numpy_dtype, to_bits
from ...dialects.types import element_of
from ...reference import evaluate
from ...reference.numerics import unbroadcast

_LONGEST_LIST = 32


def torch_dtype(element_type: Attribute) -> str:
    name = {bf16: "bfloat16", FLOAT8: "float8_e4m3fn"}.get(element_type) or numpy_dtype(element_type).name
    return f"torch.{name}"


def literal(value: object) -> str:
    """A number, or nested lists or a tuple of numbers, exactly."""
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value).replace("inf", "torch.inf").replace("nan", "torch.nan")
    return repr(value)


def torch_constant(op: Operation) -> str:
    """An expression for a constant op: a tensor on `device`, a tuple for a shape, or a Python scalar."""
    (array,), result = evaluate(op, []), op.results[0]
    if not isinstance(result.type, TensorType):
        return literal(tuple(array.tolist()) if array.ndim else array.item())
    element, distinct = element_of(result), unbroadcast(array)
    dtype, shape = torch_dtype(element), array.shape
    if array.size == 0:
        return f"torch.empty({shape}, dtype={dtype}, device=device)"
    if array.dtype.kind == "u" and array.itemsize > 1:  # PyTorch can make these only from bytes.
        return f"{_from_bytes(distinct, element)}.expand({shape})"
    if distinct.size == 1:
        return f"torch.full((), {literal(distinct.item())}, dtype={dtype}, device=device).expand({shape})"
    if counted := _as_range(array):
        bounds = [counted.start, counted.stop, counted.step][: 2 + (counted.step != 1)]
        arguments = ", ".join(map(str, bounds[1:] if bounds == [0, counted.stop] else bounds))
        # Counting in int64 is exact, which counting in a narrow float is not.
        text = f"torch.arange({arguments}, device=device)" + (
            "" if array.dtype == np.int64 else f".to({dtype})"
        )
        return text if array.ndim == 1 else f"{text}.reshape({shape})"
    if array.size <= _LONGEST_LIST:
        return f"torch.tensor({literal(array.tolist())}, dtype={dtype}, device=device)"
    return _from_bytes(array, element)


def _as_range(array: np.ndarray) -> range | None:
    flat = array.ravel()
    if flat.size < 3 or flat.dtype == np.bool_ or not (np.abs(flat.astype(np.float64)) < 2**31).all():
        return None
    first, step = int(flat[0]), int(flat[1]) - int(flat[0])
    # Comparing the bytes tells -0.0 from 0.0.
    if step == 0 or (first + step * np.arange(flat.size)).astype(flat.dtype).tobytes() != flat.tobytes():
        return None
    return range(first, first + step * flat.size, step)


def _from_bytes(array: np.ndarray, element: Attribute) -> str:
    data = array if array.dtype == np.bool_ else to_bits(array, element)
    decoded = f'bytearray(base64.b64decode("{base64.b64encode(data.tobytes()).decode()}"))'
    return f"torch.frombuffer({decoded}, dtype={torch_dtype(element)}).reshape({array.shape}).to(device)"
