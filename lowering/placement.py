"""Where a kernel's tiles live, for a language that has only threads: Triton decides this for itself.

A tile is *held* in registers in some layout, or lies in LDS, or is *computed* from its coordinates wherever
an element is needed. Indices and masks are computed, so no tile ever changes its layout.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Block, Operation, SSAValue

from ..dialects import blockwise
from ..dialects.diagnostics import error_at
from ..dialects.types import shape_of
from .access_widths import WIDEST, access_width, is_elementwise
from .problem import bytes_of
from .targets import Target

BLOCK = 16
"""The matrix cores multiply square blocks of this size."""
EXCHANGE_BYTES = 128
"""The start of LDS is for a number from each wave."""


@dataclass(frozen=True)
class Layout:
    """One of those in `hip_headers/tiles.h`."""

    kind: str
    rows: int
    columns: int
    waves: int
    last: str = ""

    def __str__(self) -> str:
        return f"{self.kind}<{self.rows}, {self.columns}, {self.waves}{self.last and ', '}{self.last}>"


def lds_tile_bytes(rows: int, columns: int, element_bytes: int) -> int:
    return rows * (columns * element_bytes + WIDEST)


def buffers_for(stages: int, target: Target) -> int:
    """NVIDIA copies to LDS in the background. On AMD the tiles of the next step wait in registers."""
    return 1 if target.is_amd else stages


def is_worth_lds(rows: int, columns: int, element_bytes: int, waves: int, target: Target) -> bool:
    """Whether a left operand would take too many registers. CDNA has twice as many, and little LDS."""
    registers = max(rows // waves, BLOCK) * columns * element_bytes // 4 // target.lanes
    return registers > (64 if target.lanes == 64 else 32)


class _Classes:
    def __init__(self) -> None:
        self._leaders: dict[SSAValue, SSAValue] = {}

    def find(self, value: SSAValue) -> SSAValue:
        while value in self._leaders:
            value = self._leaders[value]
        return value

    def join(self, values: Sequence[SSAValue]) -> None:
        for value in values[1:]:
            if (leader := self.find(value)) is not (first := self.find(values[0])):
                self._leaders[leader] = first


class Placement:
    def __init__(self, kernel: blockwise.KernelOp, target: Target):
        self.waves, self.target = kernel.warps.value.data, target
        self.saves_lds = kernel.stages.value.data == 1
        """With one stage nothing is fetched ahead, and a large left operand is read anew in each step."""
        self.in_lds: set[SSAValue] = set()
        self.held: set[SSAValue] = set()
        self.fetched: dict[Operation, list[blockwise.LoadOp]] = {}
        """For each loop, its loads that go to LDS ahead of their step."""
        self._computed: set[SSAValue] = set()
        self._same_rows, self._same_columns = _Classes(), _Classes()
        self._in_matrices: list[SSAValue] = []
        self._on_matrix_cores: list[SSAValue] = []
        self._whole_rows: list[SSAValue] = []
        ops = list(kernel.body.walk())
        for dot in (op for op in ops if isinstance(op, blockwise.DotOp)):
            self._place_right(dot)
            self._place_left(dot)
        for op in ops:
            self._place(op)
        self._fragments = {*map(self._same_rows.find, self._on_matrix_cores)}
        self._unsplit = {*map(self._same_columns.find, self._whole_rows)}
        self._matrices = {*map(self._same_rows.find, self._in_matrices)}

    def layout(self, value: SSAValue, user: Operation | None = None) -> Layout:
        """That of a held tile. A computed one is evaluated in the layout that suits its `user`."""
        like = value if value in self.held or user is None or not user.results else user.results[0]
        rows, columns = (*shape_of(value), 1)[:2]
        family = self._same_rows.find(like)
        if family in self._fragments:
            is_split = columns > 1 and rows < BLOCK * self.waves and like is value
            is_split = is_split and self._same_columns.find(like) not in self._unsplit
            return Layout("Fragments", rows, columns, self.waves, "true" * is_split)
        # A lone vector is whole in each wave, which can then reduce it without a barrier.
        return Layout("Spread", rows, columns, self.waves if family in self._matrices or columns > 1 else 1)

    def chunks(self, value: SSAValue) -> Layout:
        """The layout in which a tile is written to LDS, once it is turned if it `lies_transposed`."""
        rows, columns = shape_of(value)[:: -1 if self.lies_transposed(value) else 1]
        return Layout("Chunks", rows, columns, self.waves, str(min(WIDEST // bytes_of(value), columns)))

    def lies_transposed(self, value: SSAValue) -> bool:
        """A right operand lies in LDS as it does in memory."""
        load = value.owner
        if value not in self._computed or not isinstance(load, blockwise.LoadOp):
            return False
        return access_width(load, 0) > access_width(load, 1)

    def reads_registers(self, op: Operation) -> bool:
        return any(operand in self.held for operand in op.operands)

    def _place_right(self, dot: blockwise.DotOp) -> None:
        operand = untransposed(dot.rhs)[0]
        if not (isinstance(operand.owner, Operation) and is_local(operand.owner)):
            raise error_at(dot, f"{dot.name}: in HIP C++ its right operand must be loaded, or be elementwise")
        self.in_lds.add(operand)
        for op in sources(dot.rhs, dot.parent):
            self._computed.add(op.results[0])
            if isinstance(op, blockwise.LoadOp) and self._can_fetch_ahead(op):
                self.in_lds.add(op.result)
                loads = self.fetched.setdefault(op.parent_op() or op, [])
                loads += [op] * (op not in loads)

    def _can_fetch_ahead(self, load: blockwise.LoadOp) -> bool:
        loop = load.parent_op()
        if self.saves_lds or not isinstance(loop, scf.ForOp) or len(shape_of(load.result)) != 2:
            return False
        ops, (counter, *_) = sources(load.result, load.parent), loop.body.block.args
        known = {counter, *(op.results[0] for op in ops)}
        return (
            max(access_width(load, axis) for axis in (0, 1)) * bytes_of(load.result) == WIDEST
            and all(x in known or not loop.is_ancestor(x.owner) for op in ops for x in op.operands)
            and not any(isinstance(op, blockwise.StoreOp) for op in loop.walk())
        )

    def _place_left(self, dot: blockwise.DotOp) -> None:
        """What a loop multiplies in each step is made once."""
        for value in (dot.lhs, *(x for op in sources(dot.lhs, dot.parent) for x in op.operands)):
            op = value.owner
            if value.type == dot.lhs.type and isinstance(op, Operation) and op.parent is not dot.parent:
                rows, columns = shape_of(value)
                if not (
                    is_local(op) and is_worth_lds(rows, columns, bytes_of(value), self.waves, self.target)
                ):
                    self.held.add(value)
                elif self.saves_lds:
                    self._computed.add(value)
                else:
                    self.in_lds.add(value)

    def _place(self, op: Operation) -> None:
        tiles = [x for x in (*op.operands, *op.results) if isinstance(x.type, TensorType)]
        for tile in tiles:
            if len(shape_of(tile)) > 2 or any(n.bit_count() != 1 for n in shape_of(tile)):
                raise error_at(op, f"{op.name}: HIP C++ has tiles of one or two axes, in powers of two")
        if isinstance(op, scf.ForOp | scf.WhileOp | scf.IfOp):
            for same in carried_values(op):
                if isinstance(same[0].type, TensorType):
                    self._hold(*same)
        elif isinstance(op, scf.YieldOp) and (parent := op.parent_op()) is not None:
            for value, result in zip(op.operands, parent.results, strict=True):
                self._join(result, value)
        elif isinstance(op, blockwise.DotOp):
            self._place_product(op)
        elif isinstance(op, blockwise.ReduceOp | blockwise.CumulativeSumOp):
            self._place_reduction(op)
        elif isinstance(op, blockwise.StoreOp):
            self._join(op.value, *op.operands)
        elif op.results and op.results[0] in tiles:
            self._place_elementwise(op)
        if isinstance(op, scf.ForOp | scf.WhileOp):
            initial = op.iter_args if isinstance(op, scf.ForOp) else op.arguments
            for value, result in zip(initial, op.results, strict=True):
                self._join(result, value)

    def _place_product(self, op: blockwise.DotOp) -> None:
        if min(*shape_of(op.lhs), *shape_of(op.rhs)) < BLOCK:
            raise error_at(op, f"{op.name}: the matrix cores need extents of at least {BLOCK}")
        self._hold(op.result)
        self._on_matrix_cores.append(op.result)
        self._join(op.result, *op.operands[2:])
        if op.lhs in self.held:
            self._same_rows.join([op.result, op.lhs])
            self._whole_rows.append(op.lhs)

    def _place_reduction(self, op: blockwise.ReduceOp | blockwise.CumulativeSumOp) -> None:
        if isinstance(op, blockwise.ReduceOp) and op.axis.value.data != len(shape_of(op.input)) - 1:
            raise error_at(op, f"{op.name}: HIP C++ reduces only along the last axis")
        if shape_of(op.result):
            self._hold(op.result)
            self._whole_rows.append(op.input)
            if op.input in self.held:
                self._same_rows.join([op.result, op.input])
            if len(shape_of(op.input)) == 2:
                self._in_matrices.append(op.result)

    def _place_elementwise(self, op: Operation) -> None:
        result = op.results[0]
        if self.reads_registers(op):
            is_by_rows = isinstance(op, blockwise.BroadcastOp) and op.axes.get_values()[:1] == (0,)
            if not (is_by_rows or is_elementwise(op)):
                raise error_at(op, f"{op.name}: HIP C++ cannot move a tile's rows to its columns")
        elif not (result in self.held or self._is_worth_holding(op)):
            return
        if result not in self.in_lds:
            self._hold(result)
        self._join(result, *op.operands)

    def _is_worth_holding(self, op: Operation) -> bool:
        """A load is, if it can be wide, or if its buffer may have changed by the time it is needed."""
        if not isinstance(op, blockwise.LoadOp) or op.result in self._computed:
            return False
        is_wide = len(shape_of(op.result)) == 2 and access_width(op, 1) > 1
        return is_wide or blockwise.is_written(op.buffer)

    def _hold(self, *same: SSAValue) -> None:
        self.held.update(same)
        self._in_matrices += [x for x in same if len(shape_of(x)) == 2]
        self._join(*same)

    def _join(self, first: SSAValue, *others: SSAValue) -> None:
        held = [first, *(x for x in others if x in self.held)]
        self._same_rows.join(held)
        self._same_columns.join([x for x in held if shape_of(x) == shape_of(first)])


def untransposed(value: SSAValue) -> tuple[SSAValue, bool]:
    """The tile that `value` is, or is the transpose of."""
    if isinstance(value.owner, blockwise.TransposeOp):
        source, is_transposed = untransposed(value.owner.input)
        return source, not is_transposed
    return value, False


def sources(value: SSAValue, block: Block | None) -> list[Operation]:
    """The ops of `block` that compute `value` from coordinates and memory alone, in their order."""
    found, pending = set[Operation](), [value]
    while pending:
        op = pending.pop().owner
        if isinstance(op, Operation) and op.parent is block and op not in found and is_local(op):
            found.add(op)
            pending += op.operands
    return [op for op in block.ops if op in found] if block else []


def is_local(op: Operation) -> bool:
    """Whether a thread can work out any element of its result by itself."""
    on_coordinates = blockwise.RangeOp | blockwise.BroadcastOp | blockwise.TransposeOp
    return is_elementwise(op) or isinstance(op, on_coordinates | blockwise.ProgramIdOp)


def carried_values(op: scf.ForOp | scf.WhileOp | scf.IfOp) -> Iterator[tuple[SSAValue, ...]]:
    """For each result, all the values that one variable holds."""
    arguments = [region.block.args[isinstance(op, scf.ForOp) :] for region in op.regions if region.blocks]
    return zip(op.results, *filter(None, arguments), strict=True)
