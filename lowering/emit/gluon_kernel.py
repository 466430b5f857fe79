"""A kernel with `hopper` ops as Gluon, which is Triton with explicit layouts and shared memory."""

from __future__ import annotations

import re
from collections.abc import Iterable

from xdsl.dialects import arith
from xdsl.ir import Block, Operation, SSAValue
from xdsl.transforms.canonicalization_patterns.utils import const_evaluate_operand

from ...dialects import blockwise, hopper
from ...dialects.diagnostics import error_at
from ...dialects.types import element_of
from .python_text import Lines
from .triton_expressions import Binds, Text, full, layout_name, layout_of, triton_type, whole
from .triton_kernel import KernelPrinter

_CALLS = (
    *(hopper.BlockBuffersOp, hopper.SlotOp, hopper.ClaimOp, hopper.HandOnOp, hopper.AwaitFullOp),
    *(hopper.ReleaseOp, hopper.AwaitTurnOp, hopper.GiveTurnOp, hopper.AwaitTilesOp, hopper.ComputeFirstOp),
    hopper.TakeTicketOp,
)
"""These are calls of the helper of the same name, on their operands."""
_FIRST_RING_BARRIER = 8


def specialization_of(kernel: blockwise.KernelOp) -> hopper.SpecializeOp | None:
    return next((op for op in kernel.body.block.ops if isinstance(op, hopper.SpecializeOp)), None)


def _producer_warps(op: hopper.SpecializeOp) -> int:
    return 4 if any(isinstance(inner, hopper.FetchTileOp) for inner in op.producer.walk()) else 1


def register_budget(op: hopper.SpecializeOp) -> tuple[int, int, int]:
    """Registers per thread: at the launch, for a consumer, and for the producer."""
    if _producer_warps(op) > 1 and op.consumers.value.data == 2:
        return 168, 232, 40
    return {1: (160, 248, 72), 2: (168, 240, 24), 3: (128, 160, 32)}[op.consumers.value.data]


def print_gluon_kernel(kernel: blockwise.KernelOp, name: str, reserved: Iterable[str]) -> str:
    printer = _GluonPrinter(reserved, name)
    entry = printer.print(kernel, name)
    return re.sub(r"\btl\.(?!extra|PropagateNan)", "gl.", "\n\n".join([*printer.roles, entry]))


def layout_constants(kernels: Iterable[blockwise.KernelOp]) -> str:
    types = [result.type for kernel in kernels for op in kernel.walk() for result in op.results]
    layouts = {layout_name(type): layout for type in types if (layout := layout_of(type)) is not None}
    return "".join(
        f"{name} = gl.constexpr({_layout_text(layouts[name])})\n" for name in sorted(layouts, key=str)
    )


def _layout_text(layout: hopper.Layout) -> str:
    product = f"gl.NVMMADistributedLayout([3, 0], [4, 1], [16, {layout.columns}, 16])"
    across = min(layout.columns // 8, 32)
    text = {
        "product": product,
        "factor": f"gl.DotOperandLayout(0, {product}, 2)",
        "runs": f"gl.DotOperandLayout(0, {product}, {min(layout.columns // 4, 8)})",
        "lines": f"gl.BlockedLayout([1, 8], [{32 // across}, {across}], [4, 1], [1, 0])",
    }[layout.kind]
    return text if layout.sliced is None else f"gl.SliceLayout({layout.sliced}, {text})"


class _GluonPrinter(KernelPrinter):
    DECORATOR = "@gluon.jit"

    def __init__(self, reserved: Iterable[str], name: str):
        super().__init__(reserved)
        self.kernel_name = name
        self.roles: list[str] = []
        """The function of each kind of warp."""
        self.rings: dict[SSAValue, tuple[int, str]] = {}
        """The slots of each, and its first named barrier with the number of threads that meet there."""

    def _expression(self, op: Operation) -> Text:
        result, args = op.results[0], [self.texts[operand] for operand in op.operands]
        layout = layout_name(result.type)
        if isinstance(op, _CALLS):
            return Text(self._call(op))
        if isinstance(op, hopper.RingOp):
            return Text(self._ring(op))
        if isinstance(op, hopper.ShareOp):
            return whole(f"share({full(args[0], op.product).code}, gl.{op.kind.data})", result)
        if isinstance(op, hopper.JoinTotalsOp | hopper.RaisePeakOp):
            vectors = ", ".join(full(x, result).code for x in args)
            return whole(f"{op.name.removeprefix('hopper.')}({vectors})", result)
        if isinstance(op, hopper.TileBuffersOp):
            contents = op.result.type.contents
            return Text(f"tile_buffers({list(contents.get_shape())}, {triton_type(contents.element_type)})")
        if isinstance(op, hopper.RescaleOp):
            return whole(f"rescale({full(args[0], op.product).code}, {args[1].code})", result)
        if isinstance(op, hopper.PackOp):
            return whole(f'pack({full(args[0], op.input).code}, "{op.element}")', result)
        if isinstance(op, hopper.UnpackOp):
            return whole(f"unpack({full(args[0], op.input).code}, {triton_type(element_of(result))})", result)
        if isinstance(op, hopper.ReadOp):
            return whole(f"{args[0].code}.load({layout})", result)
        if isinstance(op, hopper.RelayoutOp):
            return whole(f"gl.convert_layout({full(args[0], op.input).code}, {layout})", result)
        if isinstance(op, hopper.StartDotOp):
            rhs = args[1].within(Binds.ATOM) + ".permute((1, 0))" * (op.transposed is not None)
            if op.addend is None:
                addend = (
                    f"gl.zeros({list(op.result.type.tile.get_shape())}, gl.float32, {layout}), use_acc=False"
                )
            else:
                addend = full(args[2], op.addend).code
            return Text(f"hopper.warpgroup_mma({full(args[0], op.lhs).code}, {rhs}, {addend}, is_async=True)")
        return super()._expression(op)

    def _ring(self, op: hopper.RingOp) -> str:
        slots, readers = (const_evaluate_operand(x) for x in op.operands)
        if not (slots and readers) or slots > hopper.MAX_SLOTS or len(self.rings) == hopper.MAX_RINGS:
            limits = f"{hopper.MAX_RINGS} rings, of a constant number of up to {hopper.MAX_SLOTS} slots"
            raise error_at(op, f"{op.name}: a kernel can have {limits}")
        first_barrier = _FIRST_RING_BARRIER + hopper.MAX_SLOTS * len(self.rings)
        self.rings[op.result] = slots, f"{first_barrier}, {128 * readers + (128 if op.by_threads else 32)}"
        return f"ring({slots}, {129 if op.by_threads else 1})"  # the claim arrives too

    def _call(self, op: Operation) -> str:
        codes = [self.texts[x].code for x in op.operands]
        if isinstance(op, hopper.ClaimOp | hopper.ReleaseOp):
            codes.append(self.rings[op.ring][1])
        return f"{op.name.removeprefix('hopper.')}({', '.join(codes)})"

    def _statement(self, op: Operation) -> None:
        codes = [self.texts[operand].code for operand in op.operands]
        if isinstance(op, _CALLS):
            self.lines.add(self._call(op))
        elif isinstance(op, hopper.FetchBlockOp):
            self.lines.call("fetch_block", [*codes[:4], f"[{', '.join(codes[4:])}]"])
        elif isinstance(op, hopper.FetchTileOp):
            function = "start_load" if op.claimed else "fetch_tile"
            self.lines.call(function, [codes[0], self._pointers(op), *codes[2 + len(op.indices) :]])
        elif isinstance(op, hopper.AwaitDotsOp):
            names = ", ".join(self._name(tile) for tile in op.tiles)
            self.lines.add(
                f"{names} = hopper.warpgroup_mma_wait({op.running.value.data}, deps=[{', '.join(codes)}])"
            )
        elif isinstance(op, hopper.SpecializeOp):
            self._specialize(op)
        else:
            super()._statement(op)

    def _specialize(self, op: hopper.SpecializeOp) -> None:
        count, (_, consumer_registers, producer_registers) = op.consumers.value.data, register_budget(op)
        consume, consumer_inputs = self._role("consumer", op.consumer.block, op)
        produce, producer_inputs = self._role("producer", op.producer.block, op)
        roles = [f"({consume}, ({consumer_inputs}, gl.to_tensor({number})))" for number in range(count)]
        with self.lines.under("gl.warp_specialize("):
            with self.lines.under("["):
                for role in (*roles, f"({produce}, ({producer_inputs}))"):
                    self.lines.add(f"{role},")
            self.lines.add("],")
            self.lines.add(f"worker_num_warps={[4] * (count - 1) + [_producer_warps(op)]},")
            self.lines.add(f"worker_num_regs={[consumer_registers] * (count - 1) + [producer_registers]},")
        self.lines.add(")")

    def _role(self, role: str, block: Block, parent: Operation) -> tuple[str, str]:
        """Prints a region as a function of the values that it takes in. Gives its name and those."""
        used = dict.fromkeys(x for op in block.walk() for x in op.operands)
        outside = [
            x for x in used if not parent.is_ancestor(x.owner) and not isinstance(x.owner, arith.ConstantOp)
        ]
        parameters = [self.parameters.get(x, self.texts[x].code) for x in outside]
        parameters = [re.sub(r": tl\.int\d+", "", parameter) for parameter in parameters]
        name, outer_lines, self.lines = self.names.fresh(f"{self.kernel_name}_{role}"), self.lines, Lines()
        with self.names.scope():
            self.lines.add(self.DECORATOR)
            self.lines.call(f"def {name}", [*parameters, *map(self._name, block.args)], ":")
            with self.lines.under(self.lines.lines.pop()):
                for ring in filter(self.rings.__contains__, outside if role == "consumer" else ()):
                    for slot in range(self.rings[ring][0]):  # all are free at first
                        self.lines.add(f"release({self.texts[ring].code}, {slot}, {self.rings[ring][1]})")
                self._block(block)
        self.roles.append(str(self.lines))
        self.lines = outer_lines
        return name, ", ".join(parameters).replace(": tl.constexpr", "")
