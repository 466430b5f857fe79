"""The tiles of a ragged batch, for the programs of a persistent kernel."""

from __future__ import annotations

from xdsl.dialects.builtin import i32

from ..analysis.algebra import ceildiv, equal, select
from ..analysis.expr import ZERO, Expr
from ..analysis.layout import Access
from ..analysis.serving import Ragged
from ..dialects import hopper
from ..dialects.hopper import WARPGROUP_ROWS, Layout
from .kernel import Kernel
from .problem import narrowed
from .ragged import SORTED_AT_ONCE, RaggedTiles
from .tiles import HEAD, Axis, State, axes_of
from .work_list import WorkList


class _ScalarTiles(RaggedTiles):
    """Warps that have different jobs cannot search together. The sequences are sorted before they part."""

    search_axis = None

    def sort(self) -> None:
        """Every program stores the same order."""
        b, sequences = self.b, self.ragged.sequences
        self.order = self.kernel.allocate("longest_first", i32, (sequences,))

        def store(first: Expr, _: State) -> State:
            sequence, rank = self.ranked(first, Layout("lines", SORTED_AT_ONCE))
            b.store(sequence, Access(self.order, (rank,)), axes_of(rank), sequence < sequences)
            return {}

        b.loop("first_sorted", ZERO, sequences, SORTED_AT_ONCE, {}, store)
        b.builder.insert(hopper.AwaitTilesOp.create())  # a barrier, after which every warp sees the stores

    def _longest(self, rank: Expr) -> Expr:
        return self.b.load(Access(self.order, (rank,)), "longest", ())


class RaggedWorkList(WorkList):
    def __init__(self, kernel: Kernel, ragged: Ragged):
        self.ragged, self.heads = _ScalarTiles(kernel, ragged), ragged.kv_heads
        super().__init__(kernel, self.ragged.count)
        self.limits["tile"] += 1
        self.ragged.sort()
        self._clear_unused()

    def _clear_unused(self) -> None:
        b, width = self.b, self.kernel.channels.size
        program = b.program_id(self.programs)
        pieces = narrowed(ceildiv(self.problem.rows, WARPGROUP_ROWS) * self.heads)
        rounds = self.kernel.from_host("clearing_rounds", ceildiv(pieces, self.launched))

        def clear(turn: Expr, _: State) -> State:
            number = b.let("number", turn * self.programs, hi=pieces.hi) + program
            return self.ragged.clear_unused(number, WARPGROUP_ROWS, Axis(HEAD, width, Layout("runs", width)))

        b.loop("round", ZERO, rounds, 1, {}, clear)

    def place(self, turn: Expr) -> State:
        """A number that stands for no tile gets the one past its sequence's rows.

        Decode requests wait for memory, and prompts for the matrix units. They overlap because half the
        programs take their turns backwards. A sequence's heads stay together, as they lie in memory.
        """
        is_forward = equal(self.program // self.heads % 2, 0)
        turn = select(is_forward, turn, self.own_turns - 1 - turn)
        group, own, count = self.ragged.find(self.number(turn))
        tile = select((own >= 0) & (own < count), count - 1 - own, count)
        return self.bounded({"group": group, "tile": tile})
