"""The TOSA 1.0 dialect, as far as transformers export to it, and builders for its ops.

Constants, reductions and contractions are declared here; the rest in `tosa_elementwise` and `tosa_layout`.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects.builtin import (
    AnyFloat,
    BoolAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    DenseResourceAttr,
    FloatAttr,
    IndexType,
    IntegerAttr,
    LocationAttr,
    StringAttr,
    TensorType,
    i32,
    i64,
)
from xdsl.ir import Attribute, Dialect, Operation, SSAValue, TypeAttribute
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, result_def
from xdsl.utils.exceptions import VerifyException

from . import shapes, tosa_elementwise, tosa_layout
from .constants import dense_attribute, numpy_dtype, stored_bits
from .graph_op import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    NUMBER,
    check_class,
    check_same_elements,
    declared_ops,
)
from .shapes import Size, common, ranked, shape_of
from .tosa_base import NanMode, NanModeAttr, ShapeType, TosaOp, check_quantization
from .tosa_layout import ConstShapeOp, shape_sizes
from .types import element_of

__all__ = [
    "NanMode",
    "NanModeAttr",
    "ShapeType",
    "Tosa",
    "constant",
    "constant_shape",
    "create",
    "shape_sizes",
]


@irdl_op_definition
class ConstOp(TosaOp):
    name = "tosa.const"
    values = prop_def(DenseIntOrFPElementsAttr | DenseResourceAttr)
    output = result_def(TensorType)

    # MLIR has only the generic form of this op, and xDSL prints that where `print` is not overridden.
    print = Operation.print

    def verify_(self) -> None:
        stored_bits(self.values)
        assert isinstance(self.values.type, TensorType)
        if self.values.type.element_type != element_of(self.output):
            raise VerifyException(
                f"values have type {self.values.type}, but the result has {self.output.type}"
            )
        self.check_result(self.values.type.get_shape())


class ReductionOp(TosaOp):
    """Keeps the reduced axis, with size 1."""

    input = operand_def(TensorType)
    axis = prop_def(IntegerAttr)
    output = result_def(TensorType)

    def verify_(self) -> None:
        self.check_result(shapes.reduced(shape_of(self.input), self.axis.value.data), like=self.input)


@irdl_op_definition
class ReduceAllOp(ReductionOp):
    name = "tosa.reduce_all"
    ELEMENTS: ClassVar = BOOLEAN


@irdl_op_definition
class ReduceAnyOp(ReductionOp):
    name = "tosa.reduce_any"
    ELEMENTS: ClassVar = BOOLEAN


@irdl_op_definition
class ReduceSumOp(ReductionOp):
    name = "tosa.reduce_sum"
    ELEMENTS: ClassVar = NUMBER


@irdl_op_definition
class ReduceProductOp(ReductionOp):
    name = "tosa.reduce_product"
    ELEMENTS: ClassVar = NUMBER


@irdl_op_definition
class ReduceMaxOp(ReductionOp):
    name = "tosa.reduce_max"
    nan_mode = opt_prop_def(NanModeAttr)


@irdl_op_definition
class ReduceMinOp(ReductionOp):
    name = "tosa.reduce_min"
    nan_mode = opt_prop_def(NanModeAttr)


@irdl_op_definition
class ArgMaxOp(ReductionOp):
    """Drops the reduced axis."""

    name = "tosa.argmax"
    nan_mode = opt_prop_def(NanModeAttr)

    def verify_(self) -> None:
        check_class("the result", self.output, INTEGER)
        shape = shapes.reduced(shape_of(self.input), self.axis.value.data)
        del shape[self.axis.value.data]
        self.check_result(shape)


def _check_contraction(
    factors: Sequence[SSAValue], zero_points: Sequence[SSAValue], result: SSAValue
) -> None:
    check_class("the operands", factors[0], NUMBER)
    check_same_elements(*factors)
    check_class("the result", result, FLOAT if numpy_dtype(element_of(factors[0])).kind == FLOAT else INTEGER)
    for factor, zero_point in zip(factors, zero_points, strict=True):
        check_same_elements(factor, zero_point)
        check_quantization("a zero point", zero_point, factor)


@irdl_op_definition
class MatMulOp(TosaOp):
    """[N, H, C] times [N, C, W] gives [N, H, W]. rocMLIR's `acc_type` is kept as an attribute."""

    name = "tosa.matmul"
    a = operand_def(TensorType)
    b = operand_def(TensorType)
    a_zp = operand_def(TensorType)
    b_zp = operand_def(TensorType)
    output = result_def(TensorType)

    def verify_(self) -> None:
        _check_contraction([self.a, self.b], [self.a_zp, self.b_zp], self.output)
        a_batch, rows, a_inner = ranked("the left operand", self.a, 3)
        b_batch, b_inner, columns = ranked("the right operand", self.b, 3)
        common("inner sizes", a_inner, b_inner)
        self.check_result([common("batch sizes", a_batch, b_batch), rows, columns])


@irdl_op_definition
class Conv2DOp(TosaOp):
    """The input is [N, H, W, C], the weight [O, KH, KW, C], and `pad` top, bottom, left, right."""

    name = "tosa.conv2d"
    input = operand_def(TensorType)
    weight = operand_def(TensorType)
    bias = operand_def(TensorType)
    input_zp = operand_def(TensorType)
    weight_zp = operand_def(TensorType)
    pad = prop_def(DenseArrayBase.constr(i64))
    stride = prop_def(DenseArrayBase.constr(i64))
    dilation = prop_def(DenseArrayBase.constr(i64))
    acc_type = prop_def(TypeAttribute)
    local_bound = opt_prop_def(BoolAttr)
    output = result_def(TensorType)

    def verify_(self) -> None:
        _check_contraction([self.input, self.weight], [self.input_zp, self.weight_zp], self.output)
        check_same_elements(self.bias, self.output)
        for key, length, least in (("pad", 4, 0), ("stride", 2, 1), ("dilation", 2, 1)):
            values = getattr(self, key).get_values()
            if len(values) != length or min(values) < least:
                raise VerifyException(f"{key} must have {length} entries of at least {least}")
        batch, height, width, channels = ranked("the input", self.input, 4)
        filters, kernel_height, kernel_width, weight_channels = ranked("the weight", self.weight, 4)
        common("channel counts", channels, weight_channels)
        if ranked("the bias", self.bias, 1) != [1]:
            shapes.check_shape("the bias", shape_of(self.bias), [filters])
        self.check_result(
            [batch, self._steps(0, height, kernel_height), self._steps(1, width, kernel_width), filters]
        )

    def _steps(self, axis: int, size: Size, kernel: Size) -> Size:
        if size is None or kernel is None:
            return None
        padded = size + sum(self.pad.get_values()[2 * axis : 2 * axis + 2])
        reach = (kernel - 1) * self.dilation.get_values()[axis] + 1
        return (padded - reach) // self.stride.get_values()[axis] + 1


_OPS = {op.name: op for op in declared_ops(vars(tosa_elementwise), vars(tosa_layout), globals())}

Tosa = Dialect("tosa", list(_OPS.values()), [ShapeType, NanModeAttr])


def create(
    name: str,
    operands: Sequence[SSAValue | Operation],
    result_type: Attribute,
    *,
    location: LocationAttr | None = None,
    **properties: Any,
) -> Operation:
    """The op `tosa.<name>`. A property is an attribute, or a plain value such as `axis=1`, `perms=[1, 0]`."""
    return _OPS[f"tosa.{name}"].create(
        operands=[SSAValue.get(operand) for operand in operands],
        result_types=[result_type],
        properties={key: _property(key, value, result_type) for key, value in properties.items()},
        location=location,
    )


def _property(key: str, value: Any, result_type: Any) -> Attribute:
    if isinstance(value, Attribute):
        return value
    if key in ("min_val", "max_val"):
        elements = result_type.element_type
        return (
            FloatAttr(float(value), elements)
            if isinstance(elements, AnyFloat)
            else IntegerAttr(int(value), elements)
        )
    if isinstance(value, str):
        return StringAttr(value)
    if isinstance(value, bool):
        return BoolAttr.from_bool(value)
    if isinstance(value, int | np.integer):
        return IntegerAttr(int(value), i32)
    return DenseArrayBase.from_list(i32 if key == "perms" else i64, [int(entry) for entry in value])


def constant(array: ArrayLike, element_type: Attribute) -> Operation:
    """A `tosa.const` of the array's shape. Give a large splat as a `np.broadcast_to` view."""
    values = dense_attribute(array, element_type)
    return ConstOp.create(result_types=[values.type], properties={"values": values})


def constant_shape(sizes: Sequence[int]) -> Operation:
    values = dense_attribute(np.array(sizes, np.int64), IndexType())
    return ConstShapeOp.create(result_types=[ShapeType(len(sizes))], properties={"values": values})
