"""The ops that combine many elements into one. Sums accumulate in f64 or i64; the caller rounds."""

import numpy as np
from xdsl.ir import Operation

from .elementwise import Semantics
from .numerics import accumulator, wide_matmul
from .properties import axis_of, ignores_nan, integers


def _accumulating(combine: np.ufunc) -> Semantics:
    return lambda op, x: combine.reduce(x, axis_of(op), accumulator(x), keepdims=True)


def _exact(combine: np.ufunc, ignoring_nan: np.ufunc | None = None) -> Semantics:
    def reduce(op: Operation, x: np.ndarray) -> np.ndarray:
        chosen = ignoring_nan if ignoring_nan and ignores_nan(op) else combine
        return chosen.reduce(x, axis_of(op), keepdims=True)

    return reduce


def _argmax(op: Operation, x: np.ndarray) -> np.ndarray:
    if ignores_nan(op) and x.dtype.kind == "f":
        x = np.where(np.isnan(x), -np.inf, x)
    return np.asarray(np.argmax(x, axis_of(op)))


def _centered(x: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
    if not zero_point.any():
        return x
    return x.astype(np.int16 if x.itemsize == 1 else accumulator(x)) - zero_point.item()


def _matmul(
    _op: Operation, a: np.ndarray, b: np.ndarray, a_zero: np.ndarray, b_zero: np.ndarray
) -> np.ndarray:
    return wide_matmul(_centered(a, a_zero), _centered(b, b_zero))


def _conv2d(
    op: Operation,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    x_zero: np.ndarray,
    weight_zero: np.ndarray,
) -> np.ndarray:
    """`x` is [N, H, W, C] and `weight` is [out channels, height, width, C]."""
    top, bottom, left, right = integers(op, "pad")
    (stride_y, stride_x), (step_y, step_x) = integers(op, "stride"), integers(op, "dilation")
    channels, height, width, _ = weight.shape
    padded = np.pad(_centered(x, x_zero), ((0, 0), (top, bottom), (left, right), (0, 0)))
    span = ((height - 1) * step_y + 1, (width - 1) * step_x + 1)
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, axis=(1, 2))  # pyright: ignore
    patches = windows[:, ::stride_y, ::stride_x, :, ::step_y, ::step_x].transpose(0, 1, 2, 4, 5, 3)
    filters = _centered(weight, weight_zero).reshape(channels, -1).T
    return wide_matmul(patches.reshape(*patches.shape[:3], len(filters)), filters) + bias


REDUCTIONS: dict[str, Semantics] = {
    "tosa.reduce_sum": _accumulating(np.add),
    "tosa.reduce_product": _accumulating(np.multiply),
    "tosa.reduce_max": _exact(np.maximum, np.fmax),
    "tosa.reduce_min": _exact(np.minimum, np.fmin),
    "tosa.reduce_all": _exact(np.logical_and),
    "tosa.reduce_any": _exact(np.logical_or),
    "tosa.argmax": _argmax,
    "tosa.matmul": _matmul,
    "tosa.conv2d": _conv2d,
}
