"""MIGraphX's elementwise ops. Operands have one rank, and axes of size 1 broadcast."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def

from .graph_op import BOOLEAN, FLOAT, INTEGER, NUMBER, check_class, check_same_elements
from .migraphx_base import MigraphxOp, StridedType
from .shapes import broadcast, shape_of


class ElementwiseOp(MigraphxOp):
    ELEMENTS: ClassVar = NUMBER

    def verify_(self) -> None:
        self.check_result(broadcast([shape_of(operand) for operand in self.operands]))
        self.check_elements()

    def check_elements(self) -> None:
        check_class("the operands", self.operands[0], self.ELEMENTS)
        check_same_elements(*self.operands, self.output)


class UnaryOp(ElementwiseOp):
    input = operand_def(StridedType)


class FloatUnaryOp(UnaryOp):
    ELEMENTS: ClassVar = FLOAT


class BinaryOp(ElementwiseOp):
    a = operand_def(StridedType)
    b = operand_def(StridedType)


class ComparisonOp(BinaryOp):
    """Gives 0 or 1 in the operands' type."""


@irdl_op_definition
class AbsOp(UnaryOp):
    name = "migraphx.abs"


@irdl_op_definition
class NegOp(UnaryOp):
    name = "migraphx.neg"


@irdl_op_definition
class ReluOp(UnaryOp):
    name = "migraphx.relu"


@irdl_op_definition
class CeilOp(FloatUnaryOp):
    name = "migraphx.ceil"


@irdl_op_definition
class ErfOp(FloatUnaryOp):
    name = "migraphx.erf"


@irdl_op_definition
class ExpOp(FloatUnaryOp):
    name = "migraphx.exp"


@irdl_op_definition
class FloorOp(FloatUnaryOp):
    name = "migraphx.floor"


@irdl_op_definition
class LogOp(FloatUnaryOp):
    name = "migraphx.log"


@irdl_op_definition
class RecipOp(FloatUnaryOp):
    name = "migraphx.recip"


@irdl_op_definition
class RsqrtOp(FloatUnaryOp):
    name = "migraphx.rsqrt"


@irdl_op_definition
class SigmoidOp(FloatUnaryOp):
    name = "migraphx.sigmoid"


@irdl_op_definition
class SqrtOp(FloatUnaryOp):
    name = "migraphx.sqrt"


@irdl_op_definition
class TanhOp(FloatUnaryOp):
    name = "migraphx.tanh"


@irdl_op_definition
class AddOp(BinaryOp):
    name = "migraphx.add"


@irdl_op_definition
class SubOp(BinaryOp):
    name = "migraphx.sub"


@irdl_op_definition
class MulOp(BinaryOp):
    name = "migraphx.mul"


@irdl_op_definition
class DivOp(BinaryOp):
    name = "migraphx.div"


@irdl_op_definition
class PowOp(BinaryOp):
    name = "migraphx.pow"
    ELEMENTS: ClassVar = FLOAT


@irdl_op_definition
class EqualOp(ComparisonOp):
    name = "migraphx.equal"


@irdl_op_definition
class GreaterOp(ComparisonOp):
    name = "migraphx.greater"


@irdl_op_definition
class GreaterOrEqualOp(ComparisonOp):
    name = "migraphx.greater_or_equal"


@irdl_op_definition
class ClipOp(ElementwiseOp):
    name = "migraphx.clip"
    input = operand_def(StridedType)
    low = operand_def(StridedType)
    high = operand_def(StridedType)


@irdl_op_definition
class WhereOp(ElementwiseOp):
    name = "migraphx.where"
    condition = operand_def(StridedType)
    on_true = operand_def(StridedType)
    on_false = operand_def(StridedType)

    def check_elements(self) -> None:
        check_class("the condition", self.condition, INTEGER + BOOLEAN)
        check_same_elements(self.on_true, self.on_false, self.output)


@irdl_op_definition
class ConvertOp(UnaryOp):
    """From a float to an integer, truncates. The result's type decides, not `target_type`."""

    name = "migraphx.convert"
    ARROW: ClassVar = "to"

    def check_elements(self) -> None:
        """Any type converts to any other."""


class QuantizationOp(ElementwiseOp):
    input = operand_def(StridedType)
    scale = operand_def(StridedType)
    bias = opt_operand_def(StridedType)

    def check_elements(self) -> None:
        check_class("the scale", self.scale, FLOAT)
        check_class("the result", self.output, self.ELEMENTS)


@irdl_op_definition
class DequantizeLinearOp(QuantizationOp):
    """(input - bias) * scale."""

    name = "migraphx.dequantizelinear"
    ELEMENTS: ClassVar = FLOAT


@irdl_op_definition
class QuantizeLinearOp(QuantizationOp):
    """round(input / scale) + bias, saturated."""

    name = "migraphx.quantizelinear"
    ELEMENTS: ClassVar = INTEGER
