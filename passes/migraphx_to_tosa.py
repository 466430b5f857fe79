"""migraphx-to-tosa: every strided value becomes a tensor of its logical shape."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects.builtin import (
    FunctionType,
    IntegerType,
    LocationAttr,
    ModuleOp,
    Signedness,
    TensorType,
    f32,
    i1,
    i8,
    i64,
)
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects import tosa
from ..dialects.constants import attribute_array, numpy_dtype
from ..dialects.migraphx_base import MigraphxOp, StridedType
from ..dialects.shapes import static_shape
from ..dialects.types import element_of
from .dead_ops import erase_dead_ops


@dataclass(frozen=True)
class MigraphxToTosa(ModulePass):
    name = "migraphx-to-tosa"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ops: list[Any] = list(op.walk())
        # Read while the operands still have their strides.
        aligned = {each: each.aligned_shape() for each in ops if each.name in _BROADCASTS}
        blocks = dict.fromkeys(each.parent for each in ops if isinstance(each, MigraphxOp))
        for each in ops:
            if isinstance(each, MigraphxOp):
                build = _TosaBuilder(InsertPoint.before(each), each.location)
                if each in aligned:
                    result = build.stretch(each.operands[0], aligned[each], static_shape(each.output))
                else:
                    result = _lower(build, each)
                Rewriter.replace_op(each, [], [result])
            else:
                _retype(each)
        # A `where` that takes a comparison directly leaves the casts between them unused.
        for block in filter(None, blocks):
            erase_dead_ops(block)


def _signless(elements: Attribute) -> Attribute:
    """TOSA's signless integers are signed."""
    if isinstance(elements, IntegerType) and elements.signedness.data == Signedness.SIGNED:
        return IntegerType(elements.bitwidth)
    return elements


def _logical(value_type: Attribute) -> Attribute:
    if isinstance(value_type, StridedType):
        return TensorType(_signless(value_type.element_type), value_type.get_shape())
    return value_type


def _retype(op: Operation) -> None:
    """Give tensors to an op that only passes values on, such as a function or a call."""
    signature = op.properties.get("function_type")
    if isinstance(signature, FunctionType):
        inputs, outputs = (list(map(_logical, types)) for types in (signature.inputs, signature.outputs))
        op.properties["function_type"] = FunctionType.from_lists(inputs, outputs)
    arguments = [argument for region in op.regions for block in region.blocks for argument in block.args]
    for value in (*op.results, *arguments):
        if isinstance(strided := value.type, StridedType):
            tensor = Rewriter.replace_value_with_new_type(value, _logical(strided))
            if isinstance(tensor, BlockArgument):
                _repeat_first(tensor, strided.get_strides(), op.location)


def _repeat_first(argument: BlockArgument, strides: Sequence[int], location: LocationAttr) -> None:
    """An axis of stride 0 holds one element. Spelling that out shows, say, one length for all heads."""
    shape = static_shape(argument)
    stored = [size if stride else min(size, 1) for size, stride in zip(shape, strides, strict=True)]
    if stored != shape:
        uses = list(argument.uses)
        build = _TosaBuilder(InsertPoint.at_start(argument.block), location)
        repeated = build.stretch(build.slice(argument, [range(size) for size in stored]), stored, shape)
        for use in uses:
            use.operation.operands[use.index] = repeated


def _is_float(value: SSAValue) -> bool:
    return numpy_dtype(element_of(value)).kind == "f"


class _TosaBuilder:
    """Inserts TOSA ops, and works out their types."""

    def __init__(self, point: InsertPoint, location: LocationAttr) -> None:
        self._builder, self._location = Builder(point), location

    def insert(self, op: Operation) -> SSAValue:
        op.location = self._location
        return self._builder.insert(op).results[0]

    def op(
        self,
        name: str,
        operands: Sequence[SSAValue],
        shape: Sequence[int],
        elements: Attribute | None = None,
        **properties: Any,
    ) -> SSAValue:
        result_type = TensorType(elements or element_of(operands[0]), shape)
        return self.insert(tosa.create(name, operands, result_type, **properties))

    def sizes(self, sizes: Sequence[int]) -> SSAValue:
        return self.insert(tosa.constant_shape(sizes))

    def number(self, value: float, like: SSAValue) -> SSAValue:
        return self.insert(tosa.constant(np.full([1] * len(static_shape(like)), value), element_of(like)))

    def zero(self, elements: Attribute) -> SSAValue:
        """A zero point, or a shift."""
        return self.insert(tosa.constant([0], elements))

    def elementwise(self, name: str, *operands: SSAValue, **properties: Any) -> SSAValue:
        shape = [0 if 0 in sizes else max(sizes) for sizes in zip(*map(static_shape, operands), strict=True)]
        elements = i1 if name in _COMPARISONS.values() else element_of(operands[-1])
        if name == "mul":
            operands += (self.zero(i8),)
        elif name == "negate":
            operands += (self.zero(elements),) * 2
        return self.op(name, operands, shape, elements, **properties)

    def cast(self, value: SSAValue, elements: Attribute) -> SSAValue:
        if element_of(value) == elements:
            return value
        producer = value.owner
        if isinstance(producer, Operation) and _is_cast_boolean(producer):  # 0 and 1 survive any cast
            return self.cast(producer.operands[0], elements)
        return self.op("cast", [value], static_shape(value), elements)

    def widened(self, value: SSAValue) -> SSAValue:
        """One MIGraphX op rounds once, so the steps of its expansion run in at least f32."""
        return value if numpy_dtype(element_of(value)) == np.float64 else self.cast(value, f32)

    def divide(self, dividend: SSAValue, divisor: SSAValue) -> SSAValue:
        if not _is_float(dividend):
            return self.elementwise("intdiv", dividend, divisor)
        dividend = self.widened(dividend)
        inverse = self.elementwise("reciprocal", self.cast(divisor, element_of(dividend)))
        return self.elementwise("mul", dividend, inverse)

    def clip(self, value: SSAValue, low: SSAValue, high: SSAValue) -> SSAValue:
        return self.elementwise("minimum", self.elementwise("maximum", value, low), high)

    def reduce(self, name: str, value: SSAValue, axes: Sequence[int]) -> SSAValue:
        for axis in axes:
            shape = static_shape(value)
            shape[axis] = 1
            value = self.op(name, [value], shape, axis=axis)
        return value

    def reshape(self, value: SSAValue, shape: list[int]) -> SSAValue:
        return (
            value if static_shape(value) == shape else self.op("reshape", [value, self.sizes(shape)], shape)
        )

    def slice(self, value: SSAValue, ranges: Sequence[range]) -> SSAValue:
        starts, shape = [kept.start for kept in ranges], [len(kept) for kept in ranges]
        return self.op("slice", [value, self.sizes(starts), self.sizes(shape)], shape)

    def stretch(self, value: SSAValue, aligned: list[int], shape: list[int]) -> SSAValue:
        """Reshape to `aligned`, and repeat its axes of size 1 up to `shape`."""
        value = self.reshape(value, aligned)
        if aligned == shape:
            return value
        multiples = [wanted if size == 1 else 1 for size, wanted in zip(aligned, shape, strict=True)]
        return self.op("tile", [value, self.sizes(multiples)], shape)


def _is_cast_boolean(op: Operation) -> bool:
    return op.name == "tosa.cast" and element_of(op.operands[0]) == i1


def _result_elements(op: MigraphxOp) -> Attribute:
    return _signless(element_of(op.output))


def _lower(build: _TosaBuilder, op: MigraphxOp) -> SSAValue:
    name = op.name.removeprefix("migraphx.")
    if name in _EXPANSIONS:
        result = _EXPANSIONS[name](build, op, *op.operands)
    else:
        result = build.elementwise(_RENAMED.get(name, name), *op.operands)
    return build.cast(result, _result_elements(op))


def _literal(build: _TosaBuilder, op: Any) -> SSAValue:
    array, shape = attribute_array(op.value), static_shape(op.output)
    if list(array.shape) != shape:  # a splat
        array = np.broadcast_to(array.flat[0], shape)
    return build.insert(tosa.constant(array, _result_elements(op)))


def _convert(build: _TosaBuilder, op: MigraphxOp, value: SSAValue) -> SSAValue:
    """`tosa.cast` rounds to nearest, so a float is truncated first."""
    if not _is_float(value) or numpy_dtype(_result_elements(op)).kind not in "iu" or _holds_booleans(value):
        return value
    is_positive = build.elementwise("greater", value, build.number(0, value))
    return build.elementwise(
        "select", is_positive, build.elementwise("floor", value), build.elementwise("ceil", value)
    )


def _holds_booleans(value: SSAValue) -> bool:
    """Whether a value is a comparison's result, however it has been laid out since."""
    producer = value.owner
    while isinstance(producer, Operation) and producer.name in _LAYOUT_OPS:
        producer = producer.operands[0].owner
    return isinstance(producer, Operation) and _is_cast_boolean(producer)


def _dot(build: _TosaBuilder, op: MigraphxOp, *factors: SSAValue) -> SSAValue:
    shape = static_shape(op.output)
    *batch, rows, columns = shape
    matrices: list[SSAValue] = []
    for factor in factors:
        own = static_shape(factor)
        if math.prod(own[:-2]) != math.prod(batch):
            factor = build.stretch(factor, [1] * (len(shape) - len(own)) + own, batch + own[-2:])
        matrices.append(build.reshape(factor, [math.prod(batch), *own[-2:]]))
    zero = build.zero(element_of(factors[0]))
    product = build.op(
        "matmul", [*matrices, zero, zero], [math.prod(batch), rows, columns], _result_elements(op)
    )
    return build.reshape(product, shape)


def _softmax(build: _TosaBuilder, op: Any, scores: SSAValue) -> SSAValue:
    scores, axes = build.widened(scores), [op.normalized(op.axis.value.data)]
    weights = build.elementwise(
        "exp", build.elementwise("sub", scores, build.reduce("reduce_max", scores, axes))
    )
    return build.divide(weights, build.reduce("reduce_sum", weights, axes))


def _mean(build: _TosaBuilder, op: Any, value: SSAValue) -> SSAValue:
    axes = op.reduced_axes()
    count = math.prod(static_shape(value)[axis] for axis in axes)
    total = build.reduce(
        "reduce_sum", build.widened(value) if _is_float(value) else build.cast(value, i64), axes
    )
    return build.divide(total, build.number(count, total))


def _dequantize(
    build: _TosaBuilder, _op: MigraphxOp, value: SSAValue, scale: SSAValue, bias: SSAValue | None = None
) -> SSAValue:
    scale = build.widened(scale)
    value = build.cast(value, element_of(scale))
    if bias is not None:
        value = build.elementwise("sub", value, build.cast(bias, element_of(scale)))
    return build.elementwise("mul", value, scale)


def _quantize(
    build: _TosaBuilder, op: MigraphxOp, value: SSAValue, scale: SSAValue, bias: SSAValue | None = None
) -> SSAValue:
    quotient = build.divide(build.widened(value), scale)
    if bias is None:
        return quotient  # the final cast rounds and saturates
    # Bounded first, so that adding the bias cannot wrap around.
    bounded = build.clip(quotient, build.number(-(2**62), quotient), build.number(2**62, quotient))
    total = build.elementwise("add", build.cast(bounded, i64), build.cast(bias, i64))
    limits = np.iinfo(numpy_dtype(_result_elements(op)))
    return build.clip(total, build.number(limits.min, total), build.number(min(limits.max, 2**63 - 1), total))


def _unpack(build: _TosaBuilder, op: Any, packed: SSAValue) -> SSAValue:
    pair_axis = op.normalized(op.axis.value.data) + 1
    shape = static_shape(packed)
    packed = build.reshape(packed, [*shape[:pair_axis], 1, *shape[pair_axis:]])
    four = build.number(4, packed)

    def high_half(value: SSAValue) -> SSAValue:
        if numpy_dtype(element_of(value)).kind == "u":
            return build.elementwise("logical_right_shift", value, four)
        return build.elementwise("arithmetic_right_shift", value, four, round=False)

    halves = [high_half(build.elementwise("logical_left_shift", packed, four)), high_half(packed)]
    pairs = build.op("concat", halves, [*shape[:pair_axis], 2, *shape[pair_axis:]], axis=pair_axis)
    return build.reshape(pairs, static_shape(op.output))


def _transpose(build: _TosaBuilder, op: Any, value: SSAValue) -> SSAValue:
    permutation = [axis.value.data for axis in op.permutation]
    return build.op("transpose", [value], static_shape(op.output), perms=permutation)


_BROADCASTS = ("migraphx.broadcast", "migraphx.multibroadcast")
_LAYOUT_OPS = ("tosa.reshape", "tosa.slice", "tosa.tile", "tosa.transpose")
_COMPARISONS = {"equal": "equal", "greater": "greater", "greater_or_equal": "greater_equal"}

# An op that is in neither table has a TOSA op of its own name. Every result is then cast to the op's type.
_RENAMED = {"neg": "negate", "recip": "reciprocal", **_COMPARISONS}
_EXPANSIONS: dict[str, Callable[..., SSAValue]] = {
    "clip": lambda build, _, *operands: build.clip(*operands),
    "convert": _convert,
    "dequantizelinear": _dequantize,
    "div": lambda build, _, *operands: build.divide(*operands),
    "dot": _dot,
    "literal": _literal,
    "quant_dot": _dot,
    "quantizelinear": _quantize,
    "reduce_max": lambda build, op, value: build.reduce("reduce_max", value, op.reduced_axes()),
    "reduce_mean": _mean,
    "reduce_sum": lambda build, op, value: build.reduce("reduce_sum", value, op.reduced_axes()),
    "relu": lambda build, _, value: build.elementwise("maximum", value, build.number(0, value)),
    "reshape": lambda build, op, value: build.reshape(value, static_shape(op.output)),
    "slice": lambda build, op, value: build.slice(value, op.ranges()),
    "softmax": _softmax,
    "sqrt": lambda build, _, value: build.elementwise(
        "reciprocal", build.elementwise("rsqrt", build.widened(value))
    ),
    "transpose": _transpose,
    "unpack": _unpack,
    "where": lambda build, _, condition, *arms: build.elementwise("select", build.cast(condition, i1), *arms),
}
