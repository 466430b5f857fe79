"""The ops that stay outside kernels, as PyTorch source text.

An expression never waits for the device and never writes to an operand, but its result may be a view of
one. A `!tosa.shape` is a tuple, and a scalar is a Python number.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Operation, SSAValue

from ...dialects.constants import FLOAT8, FLOAT8_MAX, constant_array, numpy_dtype
from ...dialects.tosa import ShapeType
from ...dialects.types import element_of, shape_of
from ...reference.numerics import unbroadcast
from ...reference.properties import (
    axis_groups,
    axis_of,
    ignores_nan,
    integers,
    kept_axes,
    number,
    slice_bounds,
    with_dynamic,
)
from .python_scalars import scalar_expression
from .torch_constants import literal, torch_constant, torch_dtype
from .torch_helpers import HELPERS

__all__ = ["HELPERS", "torch_call", "torch_constant", "torch_dtype"]


def torch_call(op: Operation, name_of: Callable[[SSAValue], str]) -> str | None:
    """One expression for the op's result, or None if there is no rule for the op.

    It may use `torch`, `device` and the functions in `HELPERS`.
    """
    if op.name in ("tosa.gather", "tosa.scatter", "tosa.reverse") and element_of(op.results[0]) == FLOAT8:
        # PyTorch has these for bytes, but not for f8.
        call = _Call(op, lambda x: name_of(x) + ".view(torch.uint8)" * (element_of(x) == FLOAT8))
        return f"{(_VIEWS | _COMPUTATIONS)[op.name](call)}.view({call.result_dtype})"
    call = _Call(op, name_of)
    if op.name in _VIEWS:
        return _VIEWS[op.name](call)
    if op.name in _COMPUTATIONS:
        text = _COMPUTATIONS[op.name](call)
        return f"({text}).to({call.result_dtype})" if _is_held_signed(op.results[0]) else text
    return scalar_expression(op, name_of)


def _dtype(value: SSAValue) -> np.dtype:
    return numpy_dtype(element_of(value))


def _is_held_signed(value: SSAValue) -> bool:
    """PyTorch stores unsigned integers of over 8 bits, but computes on them only as int64."""
    return _dtype(value).kind == "u" and _dtype(value).itemsize > 1


def _tuple(entries: Sequence[object]) -> str:
    return f"({', '.join(map(str, entries))}{',' * (len(entries) == 1)})"


@dataclass(frozen=True)
class _Call:
    """An op's operands as text, by position."""

    op: Operation
    name_of: Callable[[SSAValue], str]

    def name(self, position: int) -> str:
        return self.name_of(self.op.operands[position])

    def names(self, start: int = 0) -> list[str]:
        return [self.name_of(operand) for operand in self.op.operands[start:]]

    def __getitem__(self, position: int) -> str:
        """A tensor in a dtype that PyTorch can compute on."""
        return self.name(position) + (".long()" if _is_held_signed(self.op.operands[position]) else "")

    def ordered(self, text: str) -> str:
        """Flips the top bit of a ui64 held in int64, so that it sorts as it should; or flips it back."""
        return f"({text} ^ -(2**63))" if self.dtype == np.uint64 else text

    def constant(self, position: int) -> np.ndarray | None:
        return constant_array(self.op.operands[position].owner)

    def parameter(self, position: int) -> str:
        """A shift, zero point or fill: a literal if it is constant, else a tensor of rank 0."""
        constant = self.constant(position)
        if constant is None:
            return f"{self[position]}[0]" if self.dtype.kind == "f" else f"{self.name(position)}[0].long()"
        return literal((constant.astype(np.int64) if constant.dtype == np.uint64 else constant).item())

    def is_zero(self, position: int) -> bool:
        """A shift or zero point of floats must be 0."""
        return self.dtype.kind == "f" or self.parameter(position) == "0"

    def sizes(self, position: int) -> list[int | str]:
        """The entries of a `!tosa.shape`."""
        shape, constant = self.op.operands[position].type, self.constant(position)
        assert isinstance(shape, ShapeType)
        if constant is not None:
            return constant.tolist()[: shape.rank.data]
        return [f"{self.name(position)}[{index}]" for index in range(shape.rank.data)]

    def shape(self, position: int) -> str:
        return self.name(position) if self.constant(position) is None else _tuple(self.sizes(position))

    @property
    def dtype(self) -> np.dtype:
        return _dtype(self.op.operands[0])

    @property
    def result_dtype(self) -> str:
        return torch_dtype(element_of(self.op.results[0]))

    @property
    def axis(self) -> int:
        return axis_of(self.op)

    @property
    def ignores_nan(self) -> bool:
        return self.dtype.kind == "f" and ignores_nan(self.op)

    def narrowed(self, text: str) -> str:
        return f"{text}.to({self.result_dtype})"


Rule = Callable[[_Call], str]


def _template(text: str) -> Rule:
    return lambda call: text.format(*(call[position] for position in range(len(call.op.operands))))


def _comparison(symbol: str) -> Rule:
    return lambda call: f"{call.ordered(call[0])} {symbol} {call.ordered(call[1])}"


def _extremum(kind: str) -> Rule:
    def rule(call: _Call) -> str:
        function = f"f{kind}" if call.ignores_nan else f"{kind}imum"
        return call.ordered(f"torch.{function}({call.ordered(call[0])}, {call.ordered(call[1])})")

    return rule


def _clamp(call: _Call) -> str:
    bias = 2**63 if call.dtype == np.uint64 else 0
    low, high = (literal(number(call.op, name) - bias) for name in ("min_val", "max_val"))
    x = f"{call[0]}.masked_fill({call[0]}.isnan(), {low})" if call.ignores_nan else call.ordered(call[0])
    return call.ordered(f"{x}.clamp({low}, {high})")


def _cast(call: _Call) -> str:
    target = _dtype(call.op.results[0])
    if target == np.bool_:
        return f"{call[0]} != 0"
    if call.dtype.kind == "f" and target.kind != "f":
        return f"saturating_cast({call.name(0)}, {call.result_dtype})"
    if element_of(call.op.results[0]) == FLOAT8:  # only some releases of PyTorch saturate
        return call.narrowed(f"{call.name(0)}.float().clamp(-{FLOAT8_MAX}, {FLOAT8_MAX})")
    return call.narrowed(call.name(0))


def _multiply(call: _Call) -> str:
    if not call.is_zero(2):
        shift = call.parameter(2)
        return call.narrowed(f"(({call[0]}.long() * {call[1]}.long() + (1 << {shift} >> 1)) >> {shift})")
    if call.dtype != _dtype(call.op.results[0]):
        return call.narrowed(f"({call[0]}.long() * {call[1]}.long())")
    return f"{call[0]} * {call[1]}"


def _negate(call: _Call) -> str:
    if call.dtype.kind == "f" or call.dtype.itemsize == 8:
        return f"-{call[0]}"
    zero = "" if call.is_zero(1) and call.is_zero(2) else f"{call.parameter(1)} + {call.parameter(2)} "
    limits = np.iinfo(call.dtype)
    return call.narrowed(f"({zero}-{call.name(0)}.long()).clamp({limits.min}, {limits.max})")


def _divide(call: _Call) -> str:
    if call.dtype == np.uint64:
        return f"divide_uint64({call[0]}, {call[1]})"
    if (divisor := call.constant(1)) is not None and (unbroadcast(divisor) > 0).all():
        return f'torch.div({call[0]}, {call[1]}, rounding_mode="trunc")'
    return f"divide_signed({call[0]}, {call[1]})"


def _shift_right(call: _Call) -> str:
    logical = call.op.name == "tosa.logical_right_shift"
    if call.dtype == np.uint64 or (logical and call.dtype.kind == "i"):
        text = f"shift_in_zeros({call[0]}, {call[1]})"
    else:
        text = f"{call[0]} >> {call[1]}"
    if logical or not number(call.op, "round"):
        return text
    return f"({text}) + ({call[0]} >> ({call[1]} - 1) & ({call[1]} > 0))"


def _leading_zeros(call: _Call) -> str:
    return call.narrowed(f"sum({call[0]} >> places == 0 for places in range({8 * call.dtype.itemsize}))")


def _sum(call: _Call) -> str:
    text = f"{call[0]}.sum({call.axis}, keepdim=True)"
    return text if call.dtype.kind == "f" else call.narrowed(text)


def _product(call: _Call) -> str:
    wide = f"{call[0]}.double()" if call.dtype.kind == "f" else call[0]
    return call.narrowed(f"{wide}.prod({call.axis}, keepdim=True)")


def _reduce_extremum(kind: str) -> Rule:
    def rule(call: _Call) -> str:
        if call.ignores_nan:
            return f"extreme_ignoring_nan({call[0]}, {call.axis}, largest={kind == 'max'})"
        return call.ordered(f"{call.ordered(call[0])}.a{kind}({call.axis}, keepdim=True)")

    return rule


def _argmax(call: _Call) -> str:
    x = f"{call[0]}.masked_fill({call[0]}.isnan(), -torch.inf)" if call.ignores_nan else call.ordered(call[0])
    return call.narrowed(f"{x}{'.byte()' if call.dtype == np.bool_ else ''}.argmax({call.axis})")


def _factor(call: _Call, position: int, zero_point: int) -> str:
    """A factor of a matmul or convolution. Integers of up to 16 bits multiply exactly, and fast, in f64."""
    if call.dtype.kind == "f":
        return call[position]
    wide = f"{call.name(position)}.{'double' if call.dtype.itemsize <= 2 else 'long'}()"
    return wide if call.is_zero(zero_point) else f"{wide} - {call.parameter(zero_point)}"


def _matmul(call: _Call) -> str:
    if call.dtype.kind == "f" and element_of(call.op.operands[0]) == element_of(call.op.results[0]):
        return f"{call[0]} @ {call[1]}"
    return f"wide_matmul({_factor(call, 0, 2)}, {_factor(call, 1, 3)}, {call.result_dtype})"


def _conv2d(call: _Call) -> str:
    geometry = ", ".join(f"{name}={integers(call.op, name)}" for name in ("pad", "stride", "dilation"))
    return f"conv2d_nhwc({_factor(call, 0, 3)}, {_factor(call, 1, 4)}, {call[2]}, {geometry})"


def _concat(call: _Call) -> str:
    return f"torch.cat([{', '.join(call[part] for part in range(len(call.op.operands)))}], {call.axis})"


def _tile(call: _Call) -> str:
    pairs = list(zip(shape_of(call.op.operands[0]), call.sizes(1), strict=True))
    if all(1 in pair for pair in pairs):
        return f"{call[0]}.expand({_tuple([-1 if multiple == 1 else multiple for _, multiple in pairs])})"
    return f"{call[0]}.repeat({call.shape(1)})"


def _pad(call: _Call) -> str:
    sizes, fill = call.sizes(1), call.constant(2)
    # PyTorch's own pad takes the fill as a double, and lists the axes from the last.
    if fill is None or not sizes or (fill.dtype.kind != "f" and abs(fill.item()) > 2**53):
        return f"pad_with({call[0]}, {call.shape(1)}, {call.parameter(2)})"
    padding = [size for before in range(len(sizes) - 2, -1, -2) for size in sizes[before : before + 2]]
    return f"torch.nn.functional.pad({call[0]}, {_tuple(padding)}, value={call.parameter(2)})"


def _gather(call: _Call) -> str:
    # An index out of range would end the CUDA context.
    rows = f"{call.name(1)}.long().clamp(0, {call.name(0)}.shape[1] - 1)"
    return f"{call[0]}.take_along_dim({rows}[..., None], 1)"


def _plus(a: int | str, b: int | str) -> int | str:
    return a + b if isinstance(a, int) and isinstance(b, int) else b if a == 0 else f"{a} + {b}"


def _sliced(call: _Call, bounds: Sequence[tuple[int | str, int | str, int | str]]) -> str:
    """The first operand, cut by a start, a size and a step per axis."""
    parts, reversed_axes = [], []
    for axis, (extent, (start, size, step)) in enumerate(
        zip(shape_of(call.op.operands[0]), bounds, strict=True)
    ):
        if isinstance(step, int) and step < 0:  # PyTorch slices only forward.
            reversed_axes.append(axis)
            start, step = f"{call.name(0)}.shape[{axis}] - 1 - {start}", -step
        span = size * step if isinstance(size, int) and isinstance(step, int) else f"{size} * {step}"
        stop = _plus(start, size if step == 1 else span)
        parts.append(f"{start or ''}:{'' if stop == extent else stop}" + ("" if step == 1 else f":{step}"))
    while parts and parts[-1] == ":":
        parts.pop()
    text = call.name(0)
    if reversed_axes:
        text = call.narrowed(f"{call[0]}.flip({reversed_axes})")
    return f"{text}[{', '.join(parts)}]" if parts else text


def _slice(call: _Call) -> str:
    return _sliced(call, [(start, size, 1) for start, size in zip(call.sizes(1), call.sizes(2), strict=True)])


def _extract_slice(call: _Call) -> str:
    bounds = slice_bounds(call.op, call.names(1))
    dropped = sorted(set(range(len(bounds))) - set(kept_axes(call.op)))
    return _sliced(call, bounds) + (f".squeeze({_tuple(dropped)})" if dropped else "")


def _collapse(call: _Call) -> str:
    x, sizes = call.name(0), []
    for group, extent in zip(axis_groups(call.op), shape_of(call.op.results[0]), strict=True):
        sizes.append(
            " * ".join(f"{x}.shape[{axis}]" for axis in group) if extent == DYNAMIC_INDEX else extent
        )
    return f"{x}.reshape({_tuple(sizes)})"


def _expand(call: _Call) -> str:
    sizes = with_dynamic(integers(call.op, "static_output_shape"), call.names(1))
    return f"{call.name(0)}.reshape({_tuple(sizes)})"


def _full(call: _Call, element: str, sizes: Sequence[str]) -> str:
    shape = _tuple(with_dynamic(shape_of(call.op.results[0]), sizes))
    return f"torch.full({shape}, {element}, dtype={call.result_dtype}, device=device)"


def _from_elements(call: _Call) -> str:
    # `torch.tensor` would copy from the host, which waits for the device.
    elements = [f"torch.full((), {x}, dtype={call.result_dtype}, device=device)" for x in call.names()]
    return f"torch.stack([{', '.join(elements)}]).reshape({shape_of(call.op.results[0])})"


_VIEWS: dict[str, Rule] = {
    "tosa.identity": lambda call: call.name(0),
    "tosa.reshape": lambda call: f"{call.name(0)}.reshape({call.shape(1)})",
    "tosa.transpose": lambda call: f"{call.name(0)}.permute({integers(call.op, 'perms')})",
    "tosa.slice": _slice,
    "tosa.dim": lambda call: f"({call.name(0)}.shape[{call.axis}],)",
    "tosa.concat_shape": lambda call: _tuple(
        [size for part in range(len(call.op.operands)) for size in call.sizes(part)]
    ),
    "tensor.cast": lambda call: call.name(0),
    "tensor.collapse_shape": _collapse,
    "tensor.expand_shape": _expand,
    "tensor.extract_slice": _extract_slice,
    "tensor.dim": lambda call: f"{call.name(0)}.shape[{call.name(1)}]",
    "tensor.empty": lambda call: _full(call, "0", call.names()),
    "tensor.splat": lambda call: _full(call, call.name(0), call.names(1)),
    "tensor.from_elements": _from_elements,
    "rock.iota": lambda call: f"torch.arange({call.name(0)}, dtype={call.result_dtype}, device=device)",
}
"""The ops that read no elements, and so work on any dtype."""

_SAME_NAME = ("ceil", "cos", "erf", "exp", "floor", "log", "reciprocal", "rsqrt", "sigmoid", "sin", "tanh")
_OPERATORS = {
    "add": "+",
    "sub": "-",
    "pow": "**",
    "logical_left_shift": "<<",
    **{
        f"{kind}_{name}": symbol
        for kind in ("logical", "bitwise")
        for name, symbol in (("and", "&"), ("or", "|"), ("xor", "^"))
    },
}

_COMPUTATIONS: dict[str, Rule] = {
    **{f"tosa.{name}": _template(f"torch.{name}({{}})") for name in _SAME_NAME},
    **{f"tosa.{name}": _template(f"{{}} {symbol} {{}}") for name, symbol in _OPERATORS.items()},
    "tosa.logical_not": _template("~{}"),
    "tosa.bitwise_not": _template("~{}"),
    "tosa.select": _template("torch.where({}, {}, {})"),
    "tosa.abs": lambda call: call[0] if call.dtype.kind == "u" else f"torch.abs({call[0]})",
    "tosa.equal": _template("{} == {}"),
    "tosa.greater": _comparison(">"),
    "tosa.greater_equal": _comparison(">="),
    "tosa.maximum": _extremum("max"),
    "tosa.minimum": _extremum("min"),
    "tosa.clamp": _clamp,
    "tosa.cast": _cast,
    "tosa.mul": _multiply,
    "tosa.negate": _negate,
    "tosa.intdiv": _divide,
    "tosa.logical_right_shift": _shift_right,
    "tosa.arithmetic_right_shift": _shift_right,
    "tosa.clz": _leading_zeros,
    "tosa.reduce_sum": _sum,
    "tosa.reduce_product": _product,
    "tosa.reduce_max": _reduce_extremum("max"),
    "tosa.reduce_min": _reduce_extremum("min"),
    "tosa.reduce_all": lambda call: f"{call[0]}.all({call.axis}, keepdim=True)",
    "tosa.reduce_any": lambda call: f"{call[0]}.any({call.axis}, keepdim=True)",
    "tosa.argmax": _argmax,
    "tosa.matmul": _matmul,
    "tosa.conv2d": _conv2d,
    "tosa.concat": _concat,
    "tosa.reverse": lambda call: f"{call[0]}.flip({call.axis})",
    "tosa.tile": _tile,
    "tosa.pad": _pad,
    "tosa.gather": _gather,
    "tosa.scatter": _template("scatter_rows({}, {}, {})"),
}
