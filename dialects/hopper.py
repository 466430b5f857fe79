"""The `hopper` dialect: what a kernel needs beyond tiles to drive sm_90 by hand.

That is register layouts, shared memory, barriers, asynchronous matmuls and warps with different jobs.
A kernel with these ops is emitted as Gluon.
"""

from dataclasses import dataclass, replace

from xdsl.dialects.builtin import (
    AnyFloat,
    IntegerAttr,
    MemRefType,
    StringAttr,
    TensorType,
    UnitAttr,
    bf16,
    container_of,
    f16,
    f32,
    i1,
    i32,
    i64,
)
from xdsl.ir import Attribute, Data, Dialect, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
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
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator, Pure

from .blockwise import DescriptorType
from .types import element_of, require, shape_of

WARPGROUP_ROWS = 64
MAX_RINGS, MAX_SLOTS = 2, 4
"""Each slot takes one of the 16 barriers that a program has."""
MOST_TICKETS = 2**24


@dataclass(frozen=True, order=True)
class Layout:
    """How a tile of 64 rows is dealt to the 128 threads of a warpgroup.

    - `product`: as a matmul of `columns` columns leaves its result.
    - `factor`: as that matmul wants its left operand.
    - `runs`: each warp keeps the rows that it has in a product, in runs of 16 bytes per thread.
    - `lines`: whole rows in runs of 16 bytes, for a copy.

    A vector has the layout of such a tile less its axis `sliced`.
    """

    kind: str
    columns: int
    sliced: int | None = None

    def without(self, axis: int) -> "Layout":
        return replace(self, sliced=axis)


@irdl_attr_definition
class LayoutAttr(Data[Layout]):
    name = "hopper.layout"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Layout:
        with parser.in_angle_brackets():
            kind = parser.parse_identifier()
            if kind not in ("product", "factor", "runs", "lines"):
                parser.raise_error("a layout is one of product, factor, runs and lines")
            columns = parser.parse_integer(allow_negative=False)
            return Layout(
                kind, columns, parser.parse_integer() if parser.parse_optional_keyword("without") else None
            )

    def print_parameter(self, printer: Printer) -> None:
        layout = self.data
        printer.print_string(
            f"<{layout.kind} {layout.columns}{f' without {layout.sliced}' * (layout.sliced is not None)}>"
        )


@irdl_attr_definition
class SharedType(ParametrizedAttribute, TypeAttribute):
    """A tensor in shared memory."""

    name = "hopper.shared"

    contents: TensorType


@irdl_attr_definition
class PendingType(ParametrizedAttribute, TypeAttribute):
    """A tile that the matrix units are still working on."""

    name = "hopper.pending"

    tile: TensorType


@irdl_attr_definition
class RingType(ParametrizedAttribute, TypeAttribute):
    name = "hopper.ring"


@irdl_op_definition
class SpecializeOp(IRDLOperation):
    """Runs `consumer` on each of `consumers` warpgroups, given its number, and `producer` on one warp.

    A producer that fetches tiles is a warpgroup too.
    """

    name = "hopper.specialize"

    consumers = prop_def(IntegerAttr.constr(i32))
    consumer = region_def("single_block")
    producer = region_def("single_block")

    traits = traits_def(NoTerminator())

    def verify_(self) -> None:
        require(1 <= self.consumers.value.data <= 3, "there can be 1 to 3 consumers")
        require(self.consumer.block.arg_types == (i32,), "the consumer takes its number")


@irdl_op_definition
class RingOp(IRDLOperation):
    """The barriers by which a producer hands slots to `readers`. Step n uses slot n % `slots`.

    The copy engine fills them. `by_threads` lets the threads of a warpgroup do so too.
    """

    name = "hopper.ring"

    slots = operand_def(i32)
    readers = operand_def(i32)
    by_threads = opt_prop_def(UnitAttr)
    result = result_def(RingType)


@irdl_op_definition
class BlockBuffersOp(IRDLOperation):
    """Room for `slots` blocks of a descriptor."""

    name = "hopper.block_buffers"

    descriptor = operand_def(DescriptorType)
    slots = operand_def(i32)
    result = result_def(SharedType)


@irdl_op_definition
class ClaimOp(IRDLOperation):
    """Waits until every reader has released the step's slot. It is full again once `size` bytes have come."""

    name = "hopper.claim"

    ring = operand_def(RingType)
    step = operand_def(i32)
    size = operand_def(i32)


@irdl_op_definition
class FetchBlockOp(IRDLOperation):
    """Starts to copy a block into a claimed slot."""

    name = "hopper.fetch_block"

    ring = operand_def(RingType)
    step = operand_def(i32)
    buffers = operand_def(SharedType)
    descriptor = operand_def(DescriptorType)
    indices = var_operand_def(i32)


@irdl_op_definition
class HandOnOp(IRDLOperation):
    """In a ring `by_threads`: the claimed slot is not full until their `fetch_tile`s so far have ended."""

    name = "hopper.hand_on"

    ring = operand_def(RingType)
    step = operand_def(i32)


@irdl_op_definition
class AwaitFullOp(IRDLOperation):
    name = "hopper.await_full"

    ring = operand_def(RingType)
    step = operand_def(i32)


@irdl_op_definition
class ReleaseOp(IRDLOperation):
    name = "hopper.release"

    ring = operand_def(RingType)
    step = operand_def(i32)


@irdl_op_definition
class SlotOp(IRDLOperation):
    """The step's block as a matrix."""

    name = "hopper.slot"

    buffers = operand_def(SharedType)
    step = operand_def(i32)
    result = result_def(SharedType)

    traits = traits_def(Pure())


@irdl_op_definition
class AwaitTurnOp(IRDLOperation):
    """Consumers take turns to start their matmuls, so that one computes while another multiplies."""

    name = "hopper.await_turn"

    consumer = operand_def(i32)


@irdl_op_definition
class GiveTurnOp(IRDLOperation):
    name = "hopper.give_turn"

    consumer = operand_def(i32)


@irdl_op_definition
class TakeTicketOp(IRDLOperation):
    """Gives 0, 1, 2 and so on, over all programs. The i64 may be uninitialised, if just `count` are taken."""

    name = "hopper.take_ticket"

    counters = operand_def(MemRefType.constr(i64))
    index = operand_def(i32)
    count = operand_def(i32)
    ticket = result_def(i32)


@irdl_op_definition
class TileBuffersOp(IRDLOperation):
    """Room for some tiles, one to a slot."""

    name = "hopper.tile_buffers"

    result = result_def(SharedType)


@irdl_op_definition
class FetchTileOp(IRDLOperation):
    """Starts a `blockwise.load` into shared memory. Rows must be aligned to 16 bytes.

    Unless the destination is a `claimed` slot, it first waits until the whole warpgroup is done with it.
    """

    name = "hopper.fetch_tile"

    destination = operand_def(SharedType)
    buffer = operand_def(MemRefType)
    indices = var_operand_def()
    mask = opt_operand_def(container_of(i1))
    claimed = opt_prop_def(UnitAttr)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)


@irdl_op_definition
class AwaitTilesOp(IRDLOperation):
    """Waits for this warpgroup's `fetch_tile`s."""

    name = "hopper.await_tiles"


@irdl_op_definition
class ReadOp(IRDLOperation):
    name = "hopper.read"

    source = operand_def(SharedType)
    result = result_def(TensorType)


@irdl_op_definition
class RelayoutOp(IRDLOperation):
    name = "hopper.relayout"

    input = operand_def(TensorType)
    result = result_def(TensorType)

    traits = traits_def(Pure())

    def verify_(self) -> None:
        require(shape_of(self.input) == shape_of(self.result), "a change of layout keeps the shape")


def _verify_packed(input: SSAValue, result: SSAValue, element: Attribute) -> None:
    require(element in (f16, bf16), "a packed tile holds f16 or bf16")
    require(shape_of(input) == shape_of(result), "packing keeps the shape")


@irdl_op_definition
class PackOp(IRDLOperation):
    """Rounds a product of f32 to a 16-bit `element`. Each even column then holds itself and the next.

    A loop hands on a tile in this form, since LLVM may split 16-bit pairs and join them again in each step.
    """

    name = "hopper.pack"

    input = operand_def(TensorType)
    element = prop_def(AnyFloat)
    result = result_def(TensorType.constr(i32))

    def verify_(self) -> None:
        require(element_of(self.input) == f32, "only f32 is packed")
        _verify_packed(self.input, self.result, self.element)


@irdl_op_definition
class UnpackOp(IRDLOperation):
    name = "hopper.unpack"

    input = operand_def(TensorType.constr(i32))
    result = result_def(TensorType)

    traits = traits_def(Pure())

    def verify_(self) -> None:
        _verify_packed(self.input, self.result, element_of(self.result))


@irdl_op_definition
class RescaleOp(IRDLOperation):
    """A product times a factor per row. A warp whose factors are all 1 skips the work."""

    name = "hopper.rescale"

    product = operand_def(TensorType)
    factors = operand_def(TensorType)
    result = result_def(TensorType)

    traits = traits_def(Pure())


@irdl_op_definition
class ShareOp(IRDLOperation):
    """The `max` or `sum` of each row of a product, but only over what a thread holds: a quarter."""

    name = "hopper.share"

    product = operand_def(TensorType)
    kind = prop_def(StringAttr)
    result = result_def(TensorType)

    traits = traits_def(Pure())

    def verify_(self) -> None:
        require(self.kind.data in ("max", "sum"), "a share is a max or a sum")


@irdl_op_definition
class JoinTotalsOp(IRDLOperation):
    """The sum of each row's four shares."""

    name = "hopper.join_totals"

    shares = operand_def(TensorType)
    result = result_def(TensorType)


@irdl_op_definition
class RaisePeakOp(IRDLOperation):
    """The largest of a row's four shares if that tops its limit, and otherwise its peak."""

    name = "hopper.raise_peak"

    shares = operand_def(TensorType)
    peaks = operand_def(TensorType)
    limits = operand_def(TensorType)
    result = result_def(TensorType)


@irdl_op_definition
class ComputeFirstOp(IRDLOperation):
    """Keeps the assembler from moving the next wait ahead of the sums of the weights."""

    name = "hopper.compute_first"

    totals = operand_def(TensorType)


@irdl_op_definition
class StartDotOp(IRDLOperation):
    """Starts `lhs x rhs + addend`, or with `rhs` `transposed`. The operands must stay until it has ended."""

    name = "hopper.start_dot"

    lhs = operand_def()
    rhs = operand_def(SharedType)
    addend = opt_operand_def()
    transposed = opt_prop_def(UnitAttr)
    result = result_def(PendingType)


@irdl_op_definition
class AwaitDotsOp(IRDLOperation):
    """Waits until only the last `running` dots are left. Gives its operands back, as tiles."""

    name = "hopper.await_dots"

    running = prop_def(IntegerAttr.constr(i32))
    values = var_operand_def()
    tiles = var_result_def(TensorType)


Hopper = Dialect(
    "hopper",
    [
        *(SpecializeOp, RingOp, BlockBuffersOp, ClaimOp, FetchBlockOp, AwaitFullOp, ReleaseOp, SlotOp),
        *(AwaitTurnOp, GiveTurnOp, TileBuffersOp, RescaleOp, FetchTileOp, AwaitTilesOp, ReadOp, RelayoutOp),
        *(HandOnOp, TakeTicketOp),
        *(PackOp, UnpackOp, ShareOp, JoinTotalsOp, RaisePeakOp, ComputeFirstOp, StartDotOp, AwaitDotsOp),
    ],
    [LayoutAttr, SharedType, PendingType, RingType],
)
