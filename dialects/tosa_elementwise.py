"""TOSA's elementwise ops. Operands have one rank, and axes of size 1 broadcast."""

from typing import ClassVar

from xdsl.dialects.builtin import BoolAttr, FloatAttr, IntegerAttr, TensorType, i8
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, result_def
from xdsl.utils.exceptions import VerifyException

from .constants import numpy_dtype
from .graph_op import ANY, BOOLEAN, FLOAT, INTEGER, NUMBER, check_class, check_same_elements
from .shapes import broadcast, shape_of
from .tosa_base import NanModeAttr, TosaOp, check_quantization
from .types import element_of


class UnaryOp(TosaOp):
    ELEMENTS: ClassVar = FLOAT
    input1 = operand_def(TensorType)
    output = result_def(TensorType)

    def verify_(self) -> None:
        self.check_result(shape_of(self.input1), like=self.input1)


class BinaryOp(TosaOp):
    ELEMENTS: ClassVar = NUMBER
    input1 = operand_def(TensorType)
    input2 = operand_def(TensorType)
    output = result_def(TensorType)

    def verify_(self) -> None:
        check_class("the operands", self.input1, self.ELEMENTS)
        check_same_elements(self.input1, self.input2)
        self.check_result(broadcast([shape_of(self.input1), shape_of(self.input2)]))
        self.check_result_elements()

    def check_result_elements(self) -> None:
        check_same_elements(self.input1, self.output)


class ComparisonOp(BinaryOp):
    ELEMENTS: ClassVar = ANY

    def check_result_elements(self) -> None:
        check_class("the result", self.output, BOOLEAN)


class ExtremumOp(BinaryOp):
    ELEMENTS: ClassVar = ANY
    nan_mode = opt_prop_def(NanModeAttr)


@irdl_op_definition
class CeilOp(UnaryOp):
    name = "tosa.ceil"


@irdl_op_definition
class CosOp(UnaryOp):
    name = "tosa.cos"


@irdl_op_definition
class ErfOp(UnaryOp):
    name = "tosa.erf"


@irdl_op_definition
class ExpOp(UnaryOp):
    name = "tosa.exp"


@irdl_op_definition
class FloorOp(UnaryOp):
    name = "tosa.floor"


@irdl_op_definition
class LogOp(UnaryOp):
    name = "tosa.log"


@irdl_op_definition
class ReciprocalOp(UnaryOp):
    name = "tosa.reciprocal"


@irdl_op_definition
class RsqrtOp(UnaryOp):
    name = "tosa.rsqrt"


@irdl_op_definition
class SigmoidOp(UnaryOp):
    name = "tosa.sigmoid"


@irdl_op_definition
class SinOp(UnaryOp):
    name = "tosa.sin"


@irdl_op_definition
class TanhOp(UnaryOp):
    name = "tosa.tanh"


@irdl_op_definition
class AbsOp(UnaryOp):
    name = "tosa.abs"
    ELEMENTS: ClassVar = NUMBER


@irdl_op_definition
class BitwiseNotOp(UnaryOp):
    name = "tosa.bitwise_not"
    ELEMENTS: ClassVar = INTEGER + BOOLEAN


@irdl_op_definition
class ClzOp(UnaryOp):
    name = "tosa.clz"
    ELEMENTS: ClassVar = INTEGER


@irdl_op_definition
class LogicalNotOp(UnaryOp):
    name = "tosa.logical_not"
    ELEMENTS: ClassVar = BOOLEAN


@irdl_op_definition
class NegateOp(TosaOp):
    name = "tosa.negate"
    ELEMENTS: ClassVar = NUMBER
    input1 = operand_def(TensorType)
    input1_zp = operand_def(TensorType)
    output_zp = operand_def(TensorType)
    output = result_def(TensorType)

    def verify_(self) -> None:
        self.check_result(shape_of(self.input1), like=self.input1)
        for zero_point in (self.input1_zp, self.output_zp):
            check_same_elements(self.input1, zero_point)
            check_quantization("a zero point", zero_point, self.input1)


@irdl_op_definition
class ClampOp(UnaryOp):
    name = "tosa.clamp"
    ELEMENTS: ClassVar = NUMBER
    min_val = prop_def(IntegerAttr | FloatAttr)
    max_val = prop_def(IntegerAttr | FloatAttr)
    nan_mode = opt_prop_def(NanModeAttr)

    def verify_(self) -> None:
        super().verify_()
        elements = element_of(self.input1)
        if self.min_val.type != elements or self.max_val.type != elements:
            raise VerifyException(f"min_val and max_val must have the input's type, {elements}")
        low, high = self.min_val.value.data, self.max_val.value.data
        if not low <= high:
            raise VerifyException(f"min_val {low} must not be above max_val {high}")


@irdl_op_definition
class CastOp(UnaryOp):
    """From a float to an integer, rounds to nearest even and saturates. To i1, compares with 0."""

    name = "tosa.cast"

    def verify_(self) -> None:
        check_class("the input", self.input1, ANY)
        check_class("the result", self.output, ANY)
        self.check_result(shape_of(self.input1))


@irdl_op_definition
class AddOp(BinaryOp):
    name = "tosa.add"


@irdl_op_definition
class SubOp(BinaryOp):
    name = "tosa.sub"


@irdl_op_definition
class PowOp(BinaryOp):
    name = "tosa.pow"
    ELEMENTS: ClassVar = FLOAT


@irdl_op_definition
class IntDivOp(BinaryOp):
    name = "tosa.intdiv"
    ELEMENTS: ClassVar = INTEGER


@irdl_op_definition
class LogicalLeftShiftOp(BinaryOp):
    name = "tosa.logical_left_shift"
    ELEMENTS: ClassVar = INTEGER


@irdl_op_definition
class LogicalRightShiftOp(BinaryOp):
    name = "tosa.logical_right_shift"
    ELEMENTS: ClassVar = INTEGER


@irdl_op_definition
class BitwiseAndOp(BinaryOp):
    name = "tosa.bitwise_and"
    ELEMENTS: ClassVar = INTEGER + BOOLEAN


@irdl_op_definition
class BitwiseOrOp(BinaryOp):
    name = "tosa.bitwise_or"
    ELEMENTS: ClassVar = INTEGER + BOOLEAN


@irdl_op_definition
class BitwiseXorOp(BinaryOp):
    name = "tosa.bitwise_xor"
    ELEMENTS: ClassVar = INTEGER + BOOLEAN


@irdl_op_definition
class LogicalAndOp(BinaryOp):
    name = "tosa.logical_and"
    ELEMENTS: ClassVar = BOOLEAN


@irdl_op_definition
class LogicalOrOp(BinaryOp):
    name = "tosa.logical_or"
    ELEMENTS: ClassVar = BOOLEAN


@irdl_op_definition
class LogicalXorOp(BinaryOp):
    name = "tosa.logical_xor"
    ELEMENTS: ClassVar = BOOLEAN


@irdl_op_definition
class MaximumOp(ExtremumOp):
    name = "tosa.maximum"


@irdl_op_definition
class MinimumOp(ExtremumOp):
    name = "tosa.minimum"


@irdl_op_definition
class EqualOp(ComparisonOp):
    name = "tosa.equal"


@irdl_op_definition
class GreaterOp(ComparisonOp):
    name = "tosa.greater"


@irdl_op_definition
class GreaterEqualOp(ComparisonOp):
    name = "tosa.greater_equal"


@irdl_op_definition
class ArithmeticRightShiftOp(BinaryOp):
    name = "tosa.arithmetic_right_shift"
    ELEMENTS: ClassVar = INTEGER
    round = prop_def(BoolAttr)


@irdl_op_definition
class MulOp(TosaOp):
    """The product of integers may be wider than they are."""

    name = "tosa.mul"
    input1 = operand_def(TensorType)
    input2 = operand_def(TensorType)
    shift = operand_def(TensorType.constr(i8))
    output = result_def(TensorType)

    def verify_(self) -> None:
        check_same_elements(self.input1, self.input2)
        check_quantization("the shift", self.shift, self.input1)
        self.check_result(broadcast([shape_of(self.input1), shape_of(self.input2)]))
        factor, product = numpy_dtype(element_of(self.input1)), numpy_dtype(element_of(self.output))
        if not (factor.kind in INTEGER and product.kind in INTEGER and product.itemsize > factor.itemsize):
            check_same_elements(self.input1, self.output)


@irdl_op_definition
class SelectOp(TosaOp):
    name = "tosa.select"
    condition = operand_def(TensorType)
    on_true = operand_def(TensorType)
    on_false = operand_def(TensorType)
    output = result_def(TensorType)

    def verify_(self) -> None:
        check_class("the condition", self.condition, BOOLEAN)
        check_same_elements(self.on_true, self.on_false)
        self.check_result(broadcast([shape_of(operand) for operand in self.operands]), like=self.on_true)
