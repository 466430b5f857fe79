"""The `rock` dialect: fused attention, and the small ops around it and inside its regions."""

from collections.abc import Sequence

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AffineMapAttr,
    AnyFloat,
    IndexType,
    IntegerAttr,
    IntegerType,
    TensorType,
    container_of,
    i32,
    i64,
)
from xdsl.ir import Attribute, Dialect, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.irdl import (
    AnyOf,
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure

from .rock_attention import (
    AttentionOp,
    FusedGemmsOp,
    GemmElementwiseGemmOp,
    GridwiseAttentionOp,
    YieldOp,
)
from .rock_schedule import ScheduleAttr
from .types import element_of, require, shape_of


@irdl_op_definition
class ViewOp(IRDLOperation):
    """A tensor whose element at `index` is `source[map(index)[symbols]]`. Nothing is copied.

    `sizes` gives the result's `?` extents, in order.
    """

    name = "rock.view"

    source = operand_def(TensorType)
    symbols = var_operand_def(IndexType)
    sizes = var_operand_def(IndexType)
    map = prop_def(AffineMapAttr)
    result = result_def(TensorType)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(Pure())
    assembly_format = (
        "$source `by` $map (`symbols` `(` $symbols^ `)`)? (`sizes` `(` $sizes^ `)`)? attr-dict"
        " `:` type($source) `to` type($result)"
    )

    def __init__(
        self,
        source: SSAValue,
        map: AffineMap,
        shape: Sequence[int],
        symbols: Sequence[SSAValue] = (),
        sizes: Sequence[SSAValue] = (),
    ):
        super().__init__(
            operands=[source, symbols, sizes],
            properties={"map": AffineMapAttr(map)},
            result_types=[TensorType(element_of(source), shape)],
        )

    def verify_(self) -> None:
        map, shape = self.map.data, shape_of(self.result)
        require(map.num_dims == len(shape), "the map needs one dimension per axis of the result")
        require(len(map.results) == len(shape_of(self.source)), "the map needs one result per source axis")
        require(map.num_symbols == len(self.symbols), "the map needs one operand per symbol")
        require(len(self.sizes) == shape.count(DYNAMIC_INDEX), "the result needs one size per `?`")
        require(element_of(self.source) == element_of(self.result), "a view keeps the element type")


@irdl_op_definition
class IotaOp(IRDLOperation):
    """The integers 0 .. size - 1, for a length that is known only at run time."""

    name = "rock.iota"

    size = operand_def(IndexType)
    result = result_def(TensorType)

    traits = traits_def(Pure())
    assembly_format = "$size attr-dict `:` type($result)"

    def verify_(self) -> None:
        require(shape_of(self.result) == (DYNAMIC_INDEX,), "the result must have the shape `?`")
        require(element_of(self.result) in (i32, i64), "the result must hold i32 or i64")


@irdl_op_definition
class IndexOp(IRDLOperation):
    """Inside a region of an attention op: the query group (0), query row (1) or key (2) of this score."""

    name = "rock.index"

    axis = prop_def(IntegerAttr.constr(i64))
    result = result_def(i32)

    traits = traits_def(Pure())
    assembly_format = "$axis attr-dict"

    def __init__(self, axis: int):
        super().__init__(properties={"axis": IntegerAttr(axis, i64)}, result_types=[i32])

    def verify_(self) -> None:
        require(isinstance(self.parent_op(), FusedGemmsOp), "rock.index belongs in an attention op's region")
        require(0 <= self.axis.value.data <= 2, "the axis must be 0 (group), 1 (query) or 2 (key)")


@irdl_op_definition
class LookupOp(IRDLOperation):
    """In a region of an attention op: an element of one of its `tables`. An index is clamped to its axis."""

    name = "rock.lookup"

    number = prop_def(IntegerAttr.constr(i64))
    indices = var_operand_def(AnyOf.get(i32, i64))
    result = result_def()

    traits = traits_def(Pure())
    assembly_format = "$number `[` $indices `]` attr-dict `:` functional-type(operands, results)"

    @property
    def table(self) -> SSAValue:
        parent = self.parent_op()
        assert isinstance(parent, FusedGemmsOp)
        return parent.tables[self.number.value.data]

    def verify_(self) -> None:
        parent = self.parent_op()
        require(isinstance(parent, FusedGemmsOp), "rock.lookup belongs in an attention op's region")
        assert isinstance(parent, FusedGemmsOp)
        require(0 <= self.number.value.data < len(parent.tables), "the attention op has no such table")
        require(len(self.indices) == len(shape_of(self.table)), "it needs one index per axis of the table")
        require(0 not in shape_of(self.table), "the table is empty")
        require(self.result.type == element_of(self.table), "the result must have the table's element type")


@irdl_op_definition
class ConvertOp(IRDLOperation):
    """Converts scalars or tiles between element types; arith's casts take neither tiles nor unsigned types.

    Signless integers are signed, but for i1, which is 0 or 1 (and `!= 0` as a target). Integers wrap,
    floats round to nearest even, and a float becomes an integer by truncation.
    """

    name = "rock.convert"

    input = operand_def(container_of(IntegerType | IndexType | AnyFloat))
    result = result_def(container_of(IntegerType | IndexType | AnyFloat))

    traits = traits_def(Pure())
    assembly_format = "$input attr-dict `:` type($input) `to` type($result)"

    def __init__(self, input: SSAValue, result_type: Attribute):
        super().__init__(operands=[input], result_types=[result_type])

    def verify_(self) -> None:
        require(shape_of(self.input) == shape_of(self.result), "a conversion keeps the shape")


Rock = Dialect(
    "rock",
    [
        AttentionOp,
        GemmElementwiseGemmOp,
        GridwiseAttentionOp,
        YieldOp,
        ViewOp,
        IotaOp,
        IndexOp,
        LookupOp,
        ConvertOp,
    ],
    [ScheduleAttr],
)
