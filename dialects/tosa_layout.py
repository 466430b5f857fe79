"""TOSA's shape values, and the ops that move elements without computing on them."""

from xdsl.dialects.builtin import (
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    IndexType,
    IntegerAttr,
    TensorType,
    i32,
)
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from . import shapes
from .constants import attribute_array
from .graph_op import INTEGER, check_class, check_same_elements
from .shapes import Size, check_axis, check_shape, common, ranked, shape_of
from .tosa_base import ShapeType, TosaOp


def _length(shape: SSAValue) -> int:
    assert isinstance(shape.type, ShapeType)
    return shape.type.rank.data


def shape_sizes(shape: SSAValue) -> list[Size]:
    """The sizes in a `!tosa.shape` value, with None for each that only the run knows."""
    sizes: list[Size] = []
    pending = [shape]
    while pending:
        part = pending.pop()
        match part.owner:
            case ConstShapeOp() as op:
                sizes += attribute_array(op.values).tolist()[: _length(part)]
            case DimOp() as op:
                sizes.append(shape_of(op.input1)[op.axis.value.data])
            case ConcatShapeOp() as op:
                pending += filter(_length, reversed(op.inputs))
            case _:
                sizes += [None] * _length(part)
    return sizes


def _sizes(what: str, shape: SSAValue, count: int) -> list[Size]:
    if _length(shape) != count:
        raise VerifyException(f"{what} must have {count} entries, not {_length(shape)}")
    return shape_sizes(shape)


def _counts(what: str, shape: SSAValue, count: int) -> list[Size]:
    sizes = _sizes(what, shape, count)
    if any(size is not None and size < 0 for size in sizes):
        raise VerifyException(f"{what} must not be negative: {shapes.show(sizes)}")
    return sizes


@irdl_op_definition
class ConstShapeOp(TosaOp):
    name = "tosa.const_shape"
    values = prop_def(DenseIntOrFPElementsAttr)
    output = result_def(ShapeType)

    def verify_(self) -> None:
        length = _length(self.output)
        # MLIR spells the empty shape with one ignored element, too.
        allowed = [(length,), (1,)] if length == 0 else [(length,)]
        if (
            not isinstance(self.values.get_element_type(), IndexType)
            or self.values.get_shape() not in allowed
        ):
            raise VerifyException(f"values must be a tensor<{length}xindex>, not {self.values.type}")


@irdl_op_definition
class DimOp(TosaOp):
    """The size of one axis at run time."""

    name = "tosa.dim"
    input1 = operand_def(TensorType)
    axis = prop_def(IntegerAttr)
    output = result_def(ShapeType(1))

    def verify_(self) -> None:
        check_axis(self.axis.value.data, shape_of(self.input1))


@irdl_op_definition
class ConcatShapeOp(TosaOp):
    name = "tosa.concat_shape"
    inputs = var_operand_def(ShapeType)
    output = result_def(ShapeType)

    def verify_(self) -> None:
        common(
            "the lengths of the inputs and the result", sum(map(_length, self.inputs)), _length(self.output)
        )


class MovementOp(TosaOp):
    """The result holds elements of the first operand."""

    output = result_def(TensorType)

    def result_shape(self, source: list[Size]) -> list[Size]:
        """Check the op's parameters against the first operand's shape, and give the result's."""
        return source

    def verify_(self) -> None:
        if not self.operands:
            raise VerifyException("needs at least one input")
        self.check_result(self.result_shape(shape_of(self.operands[0])), like=self.operands[0])


@irdl_op_definition
class IdentityOp(MovementOp):
    name = "tosa.identity"
    input1 = operand_def(TensorType)


@irdl_op_definition
class ReshapeOp(MovementOp):
    name = "tosa.reshape"
    input1 = operand_def(TensorType)
    shape = operand_def(ShapeType)

    def result_shape(self, source: list[Size]) -> list[Size]:
        result = shape_of(self.output)
        shapes.check_reshape(source, shape_sizes(self.shape), result)
        return result


@irdl_op_definition
class TransposeOp(MovementOp):
    name = "tosa.transpose"
    input1 = operand_def(TensorType)
    perms = prop_def(DenseArrayBase.constr(i32))

    def result_shape(self, source: list[Size]) -> list[Size]:
        return shapes.permuted(source, self.perms.get_values())


@irdl_op_definition
class ReverseOp(MovementOp):
    name = "tosa.reverse"
    input1 = operand_def(TensorType)
    axis = prop_def(IntegerAttr)

    def result_shape(self, source: list[Size]) -> list[Size]:
        check_axis(self.axis.value.data, source)
        return source


@irdl_op_definition
class SliceOp(MovementOp):
    name = "tosa.slice"
    input1 = operand_def(TensorType)
    start = operand_def(ShapeType)
    size = operand_def(ShapeType)

    def result_shape(self, source: list[Size]) -> list[Size]:
        sizes = _sizes("size", self.size, len(source))
        shapes.check_slice(source, _sizes("start", self.start, len(source)), sizes, [1] * len(source))
        return sizes


@irdl_op_definition
class TileOp(MovementOp):
    name = "tosa.tile"
    input1 = operand_def(TensorType)
    multiples = operand_def(ShapeType)

    def result_shape(self, source: list[Size]) -> list[Size]:
        multiples = _counts("multiples", self.multiples, len(source))
        return [shapes.product(pair) for pair in zip(source, multiples, strict=True)]


@irdl_op_definition
class PadOp(MovementOp):
    """`padding` holds the counts before and after each axis in turn."""

    name = "tosa.pad"
    input1 = operand_def(TensorType)
    padding = operand_def(ShapeType)
    pad_const = operand_def(TensorType)

    def result_shape(self, source: list[Size]) -> list[Size]:
        check_same_elements(self.input1, self.pad_const)
        check_shape("the padding value", shape_of(self.pad_const), [1])
        padding = _counts("padding", self.padding, 2 * len(source))
        return [shapes.total(parts) for parts in zip(padding[::2], source, padding[1::2], strict=True)]


@irdl_op_definition
class ConcatOp(MovementOp):
    name = "tosa.concat"
    inputs = var_operand_def(TensorType)
    axis = prop_def(IntegerAttr)

    def result_shape(self, source: list[Size]) -> list[Size]:
        check_axis(self.axis.value.data, source)
        check_same_elements(*self.inputs)
        parts = [ranked("every input", part, len(source)) for part in self.inputs]
        return [
            shapes.total(sizes) if axis == self.axis.value.data else common(f"sizes on axis {axis}", *sizes)
            for axis, sizes in enumerate(zip(*parts, strict=True))
        ]


def _selected_rows(values: SSAValue, indices: SSAValue) -> list[Size]:
    """The shape [N, W, C] of the rows that indices [N, W] select from values [N, K, C]."""
    check_class("the indices", indices, INTEGER)
    batch, _, channels = ranked("the values", values, 3)
    index_batch, rows = ranked("the indices", indices, 2)
    return [common("batch sizes", batch, index_batch), rows, channels]


@irdl_op_definition
class GatherOp(MovementOp):
    name = "tosa.gather"
    values = operand_def(TensorType)
    indices = operand_def(TensorType)

    def result_shape(self, source: list[Size]) -> list[Size]:
        return _selected_rows(self.values, self.indices)


@irdl_op_definition
class ScatterOp(MovementOp):
    name = "tosa.scatter"
    values_in = operand_def(TensorType)
    indices = operand_def(TensorType)
    input = operand_def(TensorType)

    def result_shape(self, source: list[Size]) -> list[Size]:
        check_same_elements(self.values_in, self.input)
        check_shape("the update", shape_of(self.input), _selected_rows(self.values_in, self.indices))
        return source
