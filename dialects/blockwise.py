"""The `blockwise` dialect: GPU kernels as programs on tiles, and their launches.

A tile is a small static tensor. Elementwise work on it is `arith` and `math`, and control flow is `scf`.
Nothing here is about attention.
"""

from enum import IntEnum

from xdsl.dialects import arith
from xdsl.dialects.builtin import (
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    MemRefType,
    StringAttr,
    SymbolNameConstraint,
    SymbolRefAttr,
    TensorType,
    UnitAttr,
    container_of,
    f16,
    i1,
    i16,
    i32,
    i64,
)
from xdsl.ir import Dialect, Operation, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    ParsePropInAttrDict,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsolatedFromAbove, NoMemoryEffect, NoTerminator, Pure, SymbolOpInterface, SymbolTable

from .types import element_of, require, shape_of

PREFETCH = "blockwise.prefetch"
"""On an `scf.for`: its loads should be issued some iterations ahead."""
UNROLL = "blockwise.unroll"
"""On an `scf.for` with constant bounds."""
IN_SOFTWARE = "blockwise.in_software"
"""On a `rock.convert` between f32 and bf16 or f8: it is to be done by integer arithmetic."""
POOL = StringAttr("pool")
"""The memory space of a buffer of pages. Only their number varies, so its strides are worth compiling in."""


def is_pool(buffer: SSAValue) -> bool:
    return isinstance(buffer.type, MemRefType) and buffer.type.memory_space == POOL


def is_written(buffer: SSAValue) -> bool:
    return any(isinstance(use.operation, StoreOp) and use.index == 1 for use in buffer.uses)


def predicate_of(op: Operation) -> str:
    """Of a signed or ordered comparison, of tiles or of scalars: `le`, `lt`, `eq` and so on."""
    if isinstance(op, arith.CmpiOp):
        return arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data].removeprefix("s")
    if isinstance(op, arith.CmpfOp):
        return arith.CMPF_COMPARISON_OPERATIONS[op.predicate.value.data].removeprefix("o")
    return op.predicate.data if isinstance(op, CompareOp) else ""


_TYPED = "operands attr-dict `:` functional-type(operands, results)"
_ACCESS = (
    "$buffer `[` $indices `]` (`if` $mask^ `:` type($mask))? attr-dict"
    " `in` type($buffer) `[` type($indices) `]`"
)


@irdl_attr_definition
class DescriptorType(ParametrizedAttribute, TypeAttribute):
    """A tensor that the copy engine reads in blocks of one shape."""

    name = "blockwise.descriptor"

    block: TensorType


@irdl_op_definition
class KernelOp(IRDLOperation):
    """Its arguments are buffers of any strides, descriptors and integers."""

    name = "blockwise.kernel"

    sym_name = prop_def(SymbolNameConstraint())
    warps = prop_def(IntegerAttr.constr(i32))
    stages = prop_def(IntegerAttr.constr(i32))
    """How many iterations of a loop have their loads in flight."""
    summary = opt_prop_def(StringAttr)
    body = region_def("single_block")

    irdl_options = (ParsePropInAttrDict(),)
    traits = traits_def(IsolatedFromAbove(), NoTerminator(), SymbolOpInterface())
    assembly_format = "$sym_name attr-dict-with-keyword $body"


@irdl_op_definition
class LaunchOp(IRDLOperation):
    """Runs `programs` instances of a kernel on `inputs`, then `outputs`. Gives the filled outputs."""

    name = "blockwise.launch"

    kernel = prop_def(SymbolRefAttr)
    programs = operand_def(IndexType)
    inputs = var_operand_def()
    outputs = var_operand_def(TensorType)
    filled = var_result_def(TensorType)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(NoMemoryEffect())
    assembly_format = (
        "$kernel `programs` `(` $programs `)` `ins` `(` $inputs `:` type($inputs) `)`"
        " `outs` `(` $outputs `:` type($outputs) `)` attr-dict `->` type($filled)"
    )

    def verify_(self) -> None:
        kernel = SymbolTable.lookup_symbol(self, self.kernel)
        require(isinstance(kernel, KernelOp), f"{self.kernel} is not a kernel")
        assert isinstance(kernel, KernelOp)
        operands, arguments = (*self.inputs, *self.outputs), kernel.body.block.args
        require(len(operands) == len(arguments), f"the kernel takes {len(arguments)} arguments")
        for operand, argument in zip(operands, arguments, strict=True):
            if isinstance(argument.type, MemRefType):
                same = shape_of(operand) == shape_of(argument) and element_of(operand) == element_of(argument)
                require(same, f"argument {argument.index} of the kernel is {argument.type}")
        require(self.outputs.types == self.filled.types, "the results must have the types of the outputs")


@irdl_op_definition
class DescribeOp(IRDLOperation):
    name = "blockwise.describe"

    source = operand_def(TensorType)
    result = result_def(DescriptorType)

    traits = traits_def(Pure())
    assembly_format = _TYPED


@irdl_op_definition
class AlignOp(IRDLOperation):
    """The same elements, with a last stride of 1 and other strides that `multiple` divides."""

    name = "blockwise.align"

    source = operand_def(TensorType)
    multiple = prop_def(IntegerAttr.constr(i64))
    result = result_def(TensorType)

    traits = traits_def(Pure())
    assembly_format = "$source `to` $multiple attr-dict `:` functional-type(operands, results)"


@irdl_op_definition
class PairOp(IRDLOperation):
    """Each two neighbours along the last axis of an 8-bit tensor, as one i16. Nothing is copied."""

    name = "blockwise.pair"

    source = operand_def(TensorType)
    result = result_def(TensorType.constr(i16))

    traits = traits_def(Pure())
    assembly_format = _TYPED

    def verify_(self) -> None:
        _verify_halves(self.result, self.source)


@irdl_op_definition
class UnpairOp(IRDLOperation):
    """The first f8 of each pair, or the `odd` one, widened."""

    name = "blockwise.unpair"

    pairs = operand_def(TensorType.constr(i16))
    odd = opt_prop_def(UnitAttr)
    result = result_def(TensorType.constr(f16))

    irdl_options = (ParsePropInAttrDict(),)
    traits = traits_def(Pure())
    assembly_format = _TYPED


@irdl_op_definition
class InterleaveOp(IRDLOperation):
    """Takes the columns of two tiles in turn."""

    name = "blockwise.interleave"

    even = operand_def(TensorType)
    odd = operand_def(TensorType)
    result = result_def(TensorType)

    traits = traits_def(Pure())
    assembly_format = _TYPED

    def verify_(self) -> None:
        for half in self.operands:
            _verify_halves(half, self.result)


def _verify_halves(half: SSAValue, whole: SSAValue) -> None:
    doubled = (*shape_of(half)[:-1], *(2 * n for n in shape_of(half)[-1:]))
    require(
        doubled == shape_of(whole) != (), "the last axes must be in the ratio 1 to 2, and the others equal"
    )


@irdl_op_definition
class ProgramIdOp(IRDLOperation):
    name = "blockwise.program_id"

    result = result_def(i32)

    traits = traits_def(Pure())
    assembly_format = "attr-dict"


@irdl_op_definition
class RangeOp(IRDLOperation):
    """The tile 0, 1, 2, ..."""

    name = "blockwise.range"

    result = result_def(TensorType.constr(i32))

    traits = traits_def(Pure())
    assembly_format = "attr-dict `:` type($result)"


@irdl_op_definition
class BroadcastOp(IRDLOperation):
    """Axis n of the input, which may be a scalar, becomes axis `axes[n]` of the result."""

    name = "blockwise.broadcast"

    input = operand_def()
    axes = prop_def(DenseArrayBase.constr(i64))
    result = result_def(TensorType)

    traits = traits_def(Pure())
    assembly_format = "$input $axes attr-dict `:` type($input) `to` type($result)"

    def verify_(self) -> None:
        kept = [n for axis, n in enumerate(shape_of(self.result)) if axis in self.axes.get_values()]
        require(tuple(kept) == shape_of(self.input), "the kept axes must have the input's shape")


@irdl_op_definition
class TransposeOp(IRDLOperation):
    name = "blockwise.transpose"

    input = operand_def(TensorType)
    result = result_def(TensorType)

    traits = traits_def(Pure())
    assembly_format = _TYPED


@irdl_op_definition
class CompareOp(IRDLOperation):
    """`le`, `lt` or `eq`, signed or ordered. xDSL's `arith.cmpi` and `arith.cmpf` give no tiles."""

    name = "blockwise.compare"

    predicate = prop_def(StringAttr)
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    result = result_def(TensorType.constr(i1))

    traits = traits_def(Pure())
    assembly_format = f"$predicate {_TYPED}"

    def verify_(self) -> None:
        require(self.predicate.data in ("le", "lt", "eq"), "the predicate must be le, lt or eq")


@irdl_op_definition
class SelectOp(IRDLOperation):
    """xDSL's `arith.select` takes no tile as its condition."""

    name = "blockwise.select"

    condition = operand_def(TensorType.constr(i1))
    if_true = operand_def(TensorType)
    if_false = operand_def(TensorType)
    result = result_def(TensorType)

    traits = traits_def(Pure())
    assembly_format = _TYPED


@irdl_op_definition
class DotOp(IRDLOperation):
    """`lhs x rhs + addend`, summed in 32 bits. f32 operands keep f32 accuracy.

    `split_tf32` gets it from three TF32 products on the matrix units.
    """

    name = "blockwise.dot"

    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    addend = opt_operand_def(TensorType)
    split_tf32 = opt_prop_def(UnitAttr)
    result = result_def(TensorType)

    irdl_options = (ParsePropInAttrDict(),)
    traits = traits_def(Pure())
    assembly_format = _TYPED

    def verify_(self) -> None:
        a, b, c = map(shape_of, (self.lhs, self.rhs, self.result))
        require(
            len(a) == len(b) == 2 and a[1] == b[0] and c == (a[0], b[1]), "the shapes do not fit a matmul"
        )


@irdl_op_definition
class ReduceOp(IRDLOperation):
    """`sum`, `min` or `max` along one axis. The last two may skip a NaN."""

    name = "blockwise.reduce"

    kind = prop_def(StringAttr)
    input = operand_def(TensorType)
    axis = prop_def(IntegerAttr.constr(i64))
    result = result_def()

    traits = traits_def(Pure())
    assembly_format = "$kind $input `axis` $axis attr-dict `:` type($input) `to` type($result)"

    def verify_(self) -> None:
        require(self.kind.data in ("sum", "min", "max"), "the kind must be sum, min or max")


@irdl_op_definition
class CumulativeSumOp(IRDLOperation):
    """Each element of a vector plus all before it."""

    name = "blockwise.cumulative_sum"

    input = operand_def(TensorType)
    result = result_def(TensorType)

    traits = traits_def(Pure())
    assembly_format = _TYPED


@irdl_op_definition
class FractionOp(IRDLOperation):
    """`count * numerator // 2**31`, for a count below 2**30. Neither is negative."""

    name = "blockwise.fraction"

    count = operand_def(i32)
    numerator = operand_def(i32)
    result = result_def(i32)

    traits = traits_def(Pure())
    assembly_format = "$count `,` $numerator attr-dict"


def _verify_access(buffer: SSAValue, indices: tuple[SSAValue, ...], tile: SSAValue) -> None:
    require(len(indices) == len(shape_of(buffer)), "it needs one index per axis of the buffer")
    require(
        all(shape_of(x) in ((), shape_of(tile)) for x in indices), "an index must be a scalar or a whole tile"
    )
    require(element_of(buffer) == element_of(tile), "the tile and the buffer differ in element type")


@irdl_op_definition
class LoadOp(IRDLOperation):
    """`buffer[indices]`, and 0 without any access where `mask` is false.

    `coherent` is for what other programs of the same launch wrote. `pairs` is for the result of a `pair`.
    """

    name = "blockwise.load"

    buffer = operand_def(MemRefType)
    indices = var_operand_def()
    mask = opt_operand_def(container_of(i1))
    coherent = opt_prop_def(UnitAttr)
    pairs = opt_prop_def(UnitAttr)
    result = result_def()

    irdl_options = (AttrSizedOperandSegments(as_property=True), ParsePropInAttrDict())
    assembly_format = f"{_ACCESS} `->` type($result)"

    def verify_(self) -> None:
        _verify_access(self.buffer, tuple(self.indices), self.result)


@irdl_op_definition
class StoreOp(IRDLOperation):
    name = "blockwise.store"

    value = operand_def()
    buffer = operand_def(MemRefType)
    indices = var_operand_def()
    mask = opt_operand_def(container_of(i1))

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    assembly_format = f"$value `to` {_ACCESS} `from` type($value)"

    def verify_(self) -> None:
        _verify_access(self.buffer, tuple(self.indices), self.value)


@irdl_op_definition
class PrefetchOp(IRDLOperation):
    """Asks the L2 cache for the lines that hold `buffer[indices]`. An index may be out of bounds."""

    name = "blockwise.prefetch"

    buffer = operand_def(MemRefType)
    indices = var_operand_def()

    assembly_format = "$buffer `[` $indices `]` attr-dict `:` type($buffer) `[` type($indices) `]`"

    def verify_(self) -> None:
        require(len(self.indices) == len(shape_of(self.buffer)) > 0, "it takes an index for each axis")


@irdl_op_definition
class LoadBlockOp(IRDLOperation):
    """The block that starts at `indices`, with its outer axes merged. Past the tensor's end it is 0."""

    name = "blockwise.load_block"

    descriptor = operand_def(DescriptorType)
    indices = var_operand_def(i32)
    result = result_def(TensorType)

    assembly_format = "$descriptor `[` $indices `]` attr-dict `:` type($descriptor) `to` type($result)"


@irdl_op_definition
class BarrierOp(IRDLOperation):
    """After it, a program's loads see its own earlier stores."""

    name = "blockwise.barrier"

    assembly_format = "attr-dict"


@irdl_op_definition
class OpenCounterOp(IRDLOperation):
    """Makes an uninitialised i64 a counter at 0, unless another program has. It precedes `arrive`."""

    name = "blockwise.open_counter"

    counters = operand_def(MemRefType.constr(i64))
    index = operand_def()
    found = operand_def(i64)
    """What an earlier load saw there."""

    assembly_format = "$counters `[` $index `]` `found` $found attr-dict `:` type(operands)"


@irdl_op_definition
class ArriveOp(IRDLOperation):
    """Publishes this program's stores. True in the last of `count` programs, which then sees them all."""

    name = "blockwise.arrive"

    counters = operand_def(MemRefType.constr(i64))
    index = operand_def()
    count = operand_def(i32)
    is_last = result_def(i1)

    assembly_format = "$counters `[` $index `]` `of` $count attr-dict `:` type(operands)"


MOST_TO_MEET = 255


class Duty(IntEnum):
    """What is left for a program to do after a `meet`."""

    NONE, SHARE, WHOLE = range(3)


@irdl_op_definition
class CheckInOp(IRDLOperation):
    """Like `open_counter`, but for `meet`. It also tells the others that this program has started."""

    name = "blockwise.check_in"

    counters = operand_def(MemRefType.constr(i64))
    index = operand_def()
    found = operand_def(i64)

    assembly_format = OpenCounterOp.assembly_format


@irdl_op_definition
class MeetOp(IRDLOperation):
    """Like `arrive`, but it waits for the others if all have checked in. It gives a `Duty`.

    That is then `SHARE`, and else `NONE`. If any may not have waited, the last gets `WHOLE`.
    """

    name = "blockwise.meet"

    counters = operand_def(MemRefType.constr(i64))
    index = operand_def()
    count = operand_def(i32)
    duty = result_def(i32)

    assembly_format = ArriveOp.assembly_format


@irdl_op_definition
class AwaitInputsOp(IRDLOperation):
    """A kernel with this op may start while the one before it ends. It touches no memory until here."""

    name = "blockwise.await_inputs"

    assembly_format = "attr-dict"


Blockwise = Dialect(
    "blockwise",
    [
        *(KernelOp, LaunchOp, DescribeOp, AlignOp, PairOp),
        *(ProgramIdOp, RangeOp, BroadcastOp, TransposeOp, CompareOp, SelectOp, UnpairOp, InterleaveOp),
        *(DotOp, ReduceOp, CumulativeSumOp, FractionOp),
        *(LoadOp, StoreOp, PrefetchOp, LoadBlockOp, BarrierOp, AwaitInputsOp),
        *(OpenCounterOp, ArriveOp, CheckInOp, MeetOp),
    ],
    [DescriptorType],
)
