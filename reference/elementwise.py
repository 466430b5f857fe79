"""The elementwise ops of tosa, arith, math and rock. Floats arrive in f32 or wider; the caller rounds."""

import math
from collections.abc import Callable

import numpy as np
from xdsl.ir import Operation

from ..dialects.constants import numpy_dtype
from ..dialects.types import element_of
from .numerics import as_signed, as_unsigned, round_to, saturate
from .properties import ignores_nan, number

Function = Callable[..., np.ndarray]
"""Takes the operands."""
Semantics = Callable[..., np.ndarray]
"""Takes the op, then its operands."""


def without_op(function: Function) -> Semantics:
    return lambda _op, *operands: function(*operands)


def _erf(x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(math.erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def _rsqrt(x: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(x)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x.astype(np.float64)))


def _divide_toward_zero(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b


def _divide_up(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a // b + (a % b != 0)


def _leading_zeros(x: np.ndarray) -> np.ndarray:
    bits = as_unsigned(x)
    return sum(((bits >> shift) == 0).astype(x.dtype) for shift in range(8 * x.itemsize)) + np.zeros_like(x)


def _signed(function: Function) -> Function:
    return lambda *operands: function(*map(as_signed, operands))


def _unsigned(function: Function) -> Function:
    return lambda *operands: function(*map(as_unsigned, operands))


def _same(x: np.ndarray) -> np.ndarray:
    return x


_FUNCTIONS: dict[str, Function] = {
    "tosa.abs math.absf math.absi": np.abs,
    "tosa.ceil math.ceil": np.ceil,
    "tosa.floor math.floor": np.floor,
    "math.trunc": np.trunc,
    "math.roundeven": np.rint,
    "tosa.cos math.cos": np.cos,
    "tosa.sin math.sin": np.sin,
    "tosa.tanh math.tanh": np.tanh,
    "tosa.erf math.erf": _erf,
    "tosa.exp math.exp": np.exp,
    "math.exp2": np.exp2,
    "math.expm1": np.expm1,
    "tosa.log math.log": np.log,
    "math.log2": np.log2,
    "math.log1p": np.log1p,
    "math.sqrt": np.sqrt,
    "tosa.rsqrt math.rsqrt": _rsqrt,
    "tosa.sigmoid": _sigmoid,
    "tosa.reciprocal": np.reciprocal,
    "tosa.pow math.powf": np.power,
    "math.fma": lambda a, b, c: a.astype(np.float64) * b + c,
    "tosa.add arith.addf": np.add,
    "tosa.sub arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.negf": np.negative,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.addi": _signed(np.add),
    "arith.subi": _signed(np.subtract),
    "arith.muli": _signed(np.multiply),
    "tosa.intdiv arith.divsi": _divide_toward_zero,
    "arith.floordivsi": np.floor_divide,
    "arith.ceildivsi": _divide_up,
    "arith.remsi arith.remf": np.fmod,
    "arith.maxsi": _signed(np.maximum),
    "arith.minsi": _signed(np.minimum),
    "arith.divui": _unsigned(np.floor_divide),
    "arith.ceildivui": _unsigned(_divide_up),
    "arith.remui": _unsigned(np.remainder),
    "arith.maxui": _unsigned(np.maximum),
    "arith.minui": _unsigned(np.minimum),
    "tosa.logical_and tosa.bitwise_and arith.andi": np.bitwise_and,
    "tosa.logical_or tosa.bitwise_or arith.ori": np.bitwise_or,
    "tosa.logical_xor tosa.bitwise_xor arith.xori": np.bitwise_xor,
    "tosa.logical_not tosa.bitwise_not": np.invert,
    "tosa.logical_left_shift arith.shli": np.left_shift,
    "tosa.logical_right_shift arith.shrui": _unsigned(np.right_shift),
    "arith.shrsi": np.right_shift,
    "tosa.clz math.ctlz": _leading_zeros,
    "tosa.equal": np.equal,
    "tosa.greater": np.greater,
    "tosa.greater_equal": np.greater_equal,
    "tosa.select arith.select": np.where,
    "tosa.identity arith.extf arith.truncf arith.trunci arith.index_cast": _same,
    "arith.extsi arith.sitofp": as_signed,
    "arith.extui arith.uitofp": as_unsigned,
}


def _maximum(op: Operation, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.fmax(a, b) if ignores_nan(op) else np.maximum(a, b)


def _minimum(op: Operation, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.fmin(a, b) if ignores_nan(op) else np.minimum(a, b)


def _clamp(op: Operation, x: np.ndarray) -> np.ndarray:
    low, high = (np.asarray(number(op, name)).astype(x.dtype) for name in ("min_val", "max_val"))
    return _minimum(op, _maximum(op, x, low), high)


def _multiply(_op: Operation, a: np.ndarray, b: np.ndarray, shift: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "f":
        return a * b
    # The result's type may be wider than the operands'.
    product, places = a.astype(np.int64) * b.astype(np.int64), shift.item()
    return (product + ((1 << places) >> 1)) >> places


def _negate(_op: Operation, x: np.ndarray, input_zero: np.ndarray, output_zero: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "f" or x.itemsize == 8:
        return -x
    limits = np.iinfo(x.dtype)
    return np.clip(input_zero.item() + output_zero.item() - x.astype(np.int64), limits.min, limits.max)


def _arithmetic_right_shift(op: Operation, x: np.ndarray, places: np.ndarray) -> np.ndarray:
    shifted = x >> places
    if not number(op, "round"):
        return shifted
    return shifted + ((places > 0) & ((x >> (places - 1)) & 1 == 1))


def _conversion(to_whole: Function) -> Semantics:
    def convert(op: Operation, x: np.ndarray) -> np.ndarray:
        target = numpy_dtype(element_of(op.results[0]))
        if target == np.bool_:
            return x != 0
        return saturate(to_whole(x), target) if x.dtype.kind == "f" and target.kind != "f" else x

    return convert


def _to_unsigned(op: Operation, x: np.ndarray) -> np.ndarray:
    return saturate(np.trunc(x), np.dtype(f"u{numpy_dtype(element_of(op.results[0])).itemsize}"))


def _bitcast(op: Operation, x: np.ndarray) -> np.ndarray:
    source, target = element_of(op.operands[0]), element_of(op.results[0])
    x, dtype = round_to(x, source), numpy_dtype(target)
    if x.itemsize > dtype.itemsize:  # From bf16, the upper half of an f32.
        x = np.asarray(as_unsigned(x) >> 16, np.uint16)
    elif x.itemsize < dtype.itemsize:
        x = np.asarray(as_unsigned(x).astype(np.uint32) << 16)
    return x.view(dtype)


_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)
_INTEGER_PREDICATES = (np.equal, np.not_equal, *map(_signed, _ORDERINGS), *map(_unsigned, _ORDERINGS))
_FLOAT_RELATIONS = (np.equal, np.greater, np.greater_equal, np.less, np.less_equal, np.not_equal)


def _compare_integers(op: Operation, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _INTEGER_PREDICATES[number(op, "predicate")](a, b)


def _compare_floats(op: Operation, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The predicates run: false, six ordered relations, ordered, the six unordered, unordered, true."""
    predicate, unordered = number(op, "predicate"), np.isnan(a) | np.isnan(b)
    if 1 <= predicate <= 6:
        return _FLOAT_RELATIONS[predicate - 1](a, b) & ~unordered
    if 8 <= predicate <= 13:
        return _FLOAT_RELATIONS[predicate - 8](a, b) | unordered
    return {0: unordered & False, 7: ~unordered, 14: unordered, 15: unordered | True}[predicate]


ELEMENTWISE: dict[str, Semantics] = {
    **{name: without_op(function) for names, function in _FUNCTIONS.items() for name in names.split()},
    "tosa.maximum": _maximum,
    "tosa.minimum": _minimum,
    "tosa.clamp": _clamp,
    "tosa.mul": _multiply,
    "tosa.negate": _negate,
    "tosa.arithmetic_right_shift": _arithmetic_right_shift,
    "tosa.cast": _conversion(np.rint),
    "rock.convert": _conversion(np.trunc),
    "arith.fptosi": _conversion(np.trunc),
    "arith.fptoui": _to_unsigned,
    "arith.bitcast": _bitcast,
    "arith.cmpi": _compare_integers,
    "arith.cmpf": _compare_floats,
}

_DATA_OPERANDS = {"tosa.mul": 2, "tosa.negate": 1}


def broadcast_shape(op: Operation, operands: list[np.ndarray]) -> tuple[int, ...]:
    """The shape of an elementwise op's result, in which shifts and zero points have no say."""
    return np.broadcast_shapes(*(operand.shape for operand in operands[: _DATA_OPERANDS.get(op.name)]))
