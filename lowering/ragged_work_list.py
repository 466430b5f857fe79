"""The tiles of a ragged batch, for the programs of a persistent kernel."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects.builtin import i32, i64

from ..analysis.algebra import ceildiv, equal, maximum, minimum, select, substitute
from ..analysis.expr import TRUE, ZERO, Expr, const
from ..analysis.layout import Access
from ..analysis.serving import Ragged
from ..dialects import hopper
from ..dialects.hopper import MOST_TICKETS, WARPGROUP_ROWS, Layout
from .hopper_ops import HopperOps
from .kernel import Kernel
from .problem import narrowed
from .ragged import SORTED_AT_ONCE, RaggedTiles
from .tiles import HEAD, Axis, State, axes_of
from .work_list import Fetch, Turn, Work, WorkList

_QUEUES = 2
_FEW_STEPS = 8
_NONE, _UNKNOWN = -1, -2
"""In place of a tile."""
_LETTERS = 2 * hopper.MAX_SLOTS
"""A producer is never so many turns ahead of its consumers."""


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
    """A producer draws its next tile from a queue that all programs share, and tells its consumers.

    Decode requests wait for memory, and prompts for the matrix units. So that they overlap there are two
    queues: the tiles that go ahead, and the others. Half the programs begin with each.
    """

    def __init__(self, kernel: Kernel, ragged: Ragged):
        self.ragged, self.heads = _ScalarTiles(kernel, ragged), ragged.kv_heads
        super().__init__(kernel, self.ragged.count)
        b, tiles, programs = self.b, self.all_tiles, self.launched
        kernel.require(tiles <= MOST_TICKETS, f"a ragged batch has more than {MOST_TICKETS} tiles of rows")
        self.limits["tile"] += 1
        self.counters = kernel.allocate("tickets", i64, (const(_QUEUES),))
        self.mail = kernel.allocate("next_places", i32, (programs, const(_LETTERS), const(2)))
        self.ragged.sort()
        self.program = b.program_id(self.programs)
        self._clear_unused()

        # A program's first tile needs no ticket.
        ahead = narrowed(self.ragged.ahead * self.heads)
        begun = maximum(minimum(ahead, programs // 2), programs - (tiles - ahead))
        starts = [kernel.from_host("queue_start", x) for x in (begun, ahead + programs - begun)]
        self.queues = list(zip(starts, (kernel.from_host("tiles_ahead", ahead), self.tiles), strict=True))
        is_second = self.program >= starts[0]
        self.home = b.let("home_queue", select(is_second, 1, 0))
        self.first, _ = self._place(self.program + select(is_second, starts[1] - self.programs, 0))

    def _clear_unused(self) -> None:
        b, width = self.b, self.kernel.channels.size
        pieces = narrowed(ceildiv(self.problem.rows, WARPGROUP_ROWS) * self.heads)
        rounds = self.kernel.from_host("clearing_rounds", ceildiv(pieces, self.launched))

        def clear(turn: Expr, _: State) -> State:
            number = b.let("number", turn * self.programs, hi=pieces.hi) + self.program
            return self.ragged.clear_unused(number, WARPGROUP_ROWS, Axis(HEAD, width, Layout("runs", width)))

        first, end = self.ragged.used_rows()
        b.loop("round", ZERO, select((first > 0) | (end < self.problem.rows), rounds, 0), 1, {}, clear)

    def _place(self, number: Expr) -> tuple[State, Expr]:
        """Also whether it has rows. A number that stands for no tile gets the one past its sequence's."""
        group, own, count = self.ragged.find(self.b.let("number", number, 0, self.tiles.hi - 1))
        has_rows = (own >= 0) & (own < count)
        return self.bounded({"group": group, "tile": select(has_rows, count - 1 - own, count)}), has_rows

    def _draw(self, spent: Expr) -> State:
        """The next place with rows, or none. Each program finds each queue `spent` just once."""
        b = self.b

        def draw(state: State) -> State:
            queue = b.let("queue", (self.home + b.let("spent", state["spent"], 0, _QUEUES - 1)) % _QUEUES)
            start, end = (select(queue < 1, *pair) for pair in zip(*self.queues, strict=True))
            size = b.let("queue_size", end - start, 0, MOST_TICKETS)

            def take() -> State:
                operands = b.arguments[self.counters], queue, size + self.programs
                ticket = HopperOps(b).make(hopper.TakeTicketOp, i32, "ticket", *operands)
                return {"ticket": b.bind(ticket, ())}

            ticket = b.branch(size > 0, take, lambda: {"ticket": ZERO}, {"ticket": size})["ticket"]
            ticket = b.let("ticket", ticket, 0, MOST_TICKETS)
            place, has_rows = self._place(minimum(start + ticket, self.tiles - 1))
            place["tile"] = select((ticket < size) & has_rows, place["tile"], _NONE)
            return place | {"spent": state["spent"] + select(ticket < size, 0, 1)}

        nothing = {"group": ZERO, "tile": const(_NONE), "spent": spent}
        return b.loop_while(nothing, lambda x: (x["tile"] < 0) & (x["spent"] < _QUEUES), draw)

    def _letter(self, turn: Expr) -> dict[str, Access]:
        """Where the place after this turn's is kept."""
        return {
            name: Access(self.mail, (self.program, turn % _LETTERS, const(n)))
            for n, name in enumerate(self.limits)
        }

    def _turns(self, state: State, body: Turn, goes_on: str) -> State:
        """Until that entry of the state is negative."""

        def counted(state: State) -> State:
            turn = self.b.let("turn", state.pop("turn"), 0, MOST_TICKETS)
            return body(turn, state) | {"turn": turn + 1}

        return self.b.loop_while(state | {"turn": ZERO}, lambda x: x[goes_on] >= 0, counted)

    def _draws_late(self, work: Work) -> Expr:
        """Drawing early hides the wait for Q. But behind a long request, a tile would wait too long."""
        rows = substitute(self.problem.own_rows, {self.problem.group: work.group})
        return (rows <= self.schedule.rows) & (work.count > _FEW_STEPS)

    def produce(self, state: State, fetch: Fetch) -> None:
        b, own = self.b, self.first | {"spent": ZERO}

        def tile(turn: Expr, state: State) -> State:
            work = self.at(self.bounded(state))

            def announce(spent: Expr) -> State:
                """A consumer that has the next tile of K has this too."""
                drawn = self._draw(spent)
                for name, access in self._letter(turn).items():
                    b.store(drawn[name], access, (), TRUE)
                return drawn

            due = b.let("due", select(self._draws_late(work), work.count - 1, 0))

            def block(back: Expr, state: State) -> State:
                kept = {name: state[name] for name in own}
                drawn = b.branch(equal(back, due), lambda: announce(state["spent"]), lambda: kept, kept)
                return fetch(work, self.tile_start(work, back), state) | drawn

            return b.loop("back", ZERO, work.count, 1, state, block)

        self._turns(state | own, tile, "tile")

    def first_place(self) -> State:
        return self.first

    def consume(self, state: State, turn: Turn) -> State:
        return self._turns(state, turn, "next_tile")

    def _read(self, turn: Expr) -> State:
        return {name: self.b.load(x, name, (), coherent=True) for name, x in self._letter(turn).items()}

    def following(self, turn: Expr, work: Work) -> State:
        place = self._read(turn)
        return place | {"tile": self.b.let("tile", select(self._draws_late(work), _UNKNOWN, place["tile"]))}

    def settled(self, turn: Expr, place: State, on_news: Callable[[State], object]) -> State:
        def read_again() -> State:
            on_news(place := self._read(turn))
            return place

        return self.b.branch(equal(place["tile"], _UNKNOWN), read_again, lambda: place, place)

    def is_real(self, turn: Expr, place: State) -> Expr:
        return place["tile"] >= 0
