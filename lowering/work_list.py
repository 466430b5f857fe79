"""The order in which the programs of a persistent kernel take tiles of rows, and the keys of each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from ..analysis.algebra import ceildiv, equal, maximum, minimum, select, substitute
from ..analysis.expr import ONE, TRUE, ZERO, Expr, const
from ..analysis.layout import Access
from ..dialects import hopper
from ..dialects.hopper import Layout
from .kernel import Kernel, V
from .problem import SHORT, narrowed
from .rows import Rows
from .score_tiles import ScoreTiles
from .tile_sizes import padded
from .tile_tests import leaves_one_run, survey
from .tiles import KEY_TILES, KEYS, Axis, State

_ROUNDS = 8
"""Tiles of unequal cost even out over a section of so many rounds. A short one can resonate with them."""
_CACHE_SHARE = 0.7
"""How much of the L2 cache the keys and values of the heads that run side by side may take."""


@dataclass(frozen=True)
class Work:
    """A tile of rows, and its `count` tiles of keys. They are taken from `top` downwards."""

    group: Expr
    top: Expr
    count: Expr
    end: Expr
    """No row sees this key or a later one."""
    clear: tuple[Expr, Expr] | None
    """After a survey: the stretch of keys that needs no mask."""


Fetch = Callable[[Work, Expr, State], State]
"""The producer's part in the tile of keys that begins at some key."""
Turn = Callable[[Expr, State], State]


class WorkList:
    """Deals `tiles` to the programs. A place is a `group`, and a `tile` among its rows."""

    ranges: SSAValue | None = None
    """What a survey found, for each tile of rows."""

    def __init__(self, kernel: Kernel, tiles: Expr):
        self.kernel, self.b, self.problem, self.schedule = kernel, kernel.b, kernel.problem, kernel.schedule
        self.all_tiles, self.launched = tiles, minimum(tiles, self.schedule.wave)
        self.may_overshoot = kernel.views is None or kernel.views[V].is_all_in_use
        """Whether a tile may reach past the last key that its rows see."""
        self.tiles, self.programs = (
            kernel.from_host("tiles", tiles),
            kernel.from_host("programs", self.launched),
        )
        self.limits = {"group": narrowed(self.problem.groups), "tile": kernel.row_tiles}

    def produce(self, state: State, fetch: Fetch) -> None:
        """The producer's loops, over its tiles of rows and over their keys."""
        raise NotImplementedError

    def first_place(self) -> State:
        raise NotImplementedError

    def consume(self, state: State, turn: Turn) -> State:
        """A consumer's loop."""
        raise NotImplementedError

    def following(self, turn: Expr, work: Work) -> State:
        """After a turn's first step: the next one's place. It `is_real` if there is one, and it is known."""
        raise NotImplementedError

    def settled(self, turn: Expr, place: State, on_news: Callable[[State], object]) -> State:
        """The same after the last step, when it is always known."""
        return place

    def is_real(self, turn: Expr, place: State) -> Expr:
        raise NotImplementedError

    def bounded(self, place: State) -> State:
        """A loop forgets the ranges of what it hands on."""
        return {name: self.b.let(name, place[name], 0, limit.hi - 1) for name, limit in self.limits.items()}

    def at(self, place: State) -> Work:
        b, problem, size = self.b, self.problem, self.schedule.keys
        group, tile = place["group"], place["tile"]
        first_row, rows = tile * self.schedule.rows, substitute(problem.own_rows, {problem.group: group})
        last_row, clear = minimum(first_row + self.schedule.rows, rows) - 1, None
        if self.ranges is None:
            ends = (
                ("tile_first", problem.exact.keys.start, first_row),
                ("tile_last", problem.exact.keys.end, last_row),
            )
            first, last = (
                b.let(
                    name,
                    substitute(
                        bound, {problem.group: group, problem.query: maximum(row, 0) // problem.members}
                    ),
                )
                for name, bound, row in ends
            )
        else:
            first, last, clear_start, clear_end = (
                b.let(
                    name,
                    b.load(Access(self.ranges, (group, tile, const(column))), name, ()),
                    0,
                    problem.length.hi + size,
                )
                for column, name in enumerate(("tile_first", "tile_last", "clear_start", "clear_end"))
            )
            clear = clear_start, clear_end
        if problem.ragged is not None:
            last = b.let("tile_end", select(first_row < rows, last, 0))
        count = b.let("key_tiles", maximum(ceildiv(maximum(last - first, 0), size), 1))
        # Where there may be garbage past the last key, the tiles end exactly there.
        top = first + (count - 1) * size if self.may_overshoot else last - size
        return Work(group, b.let("top", top), count, last, clear)

    def tile_start(self, work: Work, back: Expr) -> Expr:
        lowest = 0 if self.may_overshoot else -self.schedule.keys
        return self.b.let("tile_start", work.top - back * self.schedule.keys, lo=lowest)


class EvenWorkList(WorkList):
    """All groups have the same number of rows. Producer and consumers each work out one fixed order."""

    def __init__(self, kernel: Kernel):
        super().__init__(kernel, kernel.tiles)
        problem, keys = self.problem, self.problem.exact.keys
        key_bytes = 2 * (problem.head_size + problem.value_size)
        in_cache = int(_CACHE_SHARE * kernel.target.cache / key_bytes) // maximum(
            minimum(problem.length, keys.width), 1
        )
        are_alike = not (keys.start.uses(problem.query) or keys.end.uses(problem.query)) and keys.rest is TRUE
        enough = ONE if are_alike else ceildiv(const(_ROUNDS * self.schedule.wave), kernel.row_tiles)
        most = maximum(minimum(minimum(in_cache, enough), self.schedule.interleave), 1)
        groups = self.limits["group"]
        together = minimum(
            maximum(ceildiv(groups, maximum(ceildiv(groups, most), 1)), 1), self.schedule.interleave
        )
        self.together, sections = together, ceildiv(groups, together)
        self.last_width = minimum(maximum(groups - (sections - 1) * together, 1), self.schedule.interleave)
        self.row_tiles = kernel.from_host("row_tiles", kernel.row_tiles)
        self.sections, self.groups = kernel.from_host("sections", narrowed(sections)), groups
        if problem.length.hi > SHORT and leaves_one_run(problem):
            self.ranges = self._survey()

    def produce(self, state: State, fetch: Fetch) -> None:
        def tile(turn: Expr, state: State) -> State:
            work = self.at(self._place(turn))
            return self.b.loop(
                "back", ZERO, work.count, 1, state, lambda n, x: fetch(work, self.tile_start(work, n), x)
            )

        self.b.loop("turn", ZERO, self._count_turns(), 1, state, tile)

    def first_place(self) -> State:
        self._count_turns()
        return self._place(ZERO)

    def consume(self, state: State, turn: Turn) -> State:
        return self.b.loop("turn", ZERO, self.turns, 1, state, turn)

    def following(self, turn: Expr, work: Work) -> State:
        return self._place(minimum(turn + 1, self.turns - 1))

    def is_real(self, turn: Expr, place: State) -> Expr:
        return turn < self.turns

    def _count_turns(self) -> Expr:
        self.program = self.b.program_id(self.programs)
        whole = self.kernel.from_host("whole_rounds", self.all_tiles // self.launched)
        rest = self.kernel.from_host("last_round", self.all_tiles % self.launched)
        self.turns = self.b.let("turns", whole + select(self._seat(whole) < rest, 1, 0), lo=1)
        return self.turns

    def _seat(self, turn: Expr) -> Expr:
        """Tiles are dealt back and forth, which evens out a steady fall or rise in their cost."""
        return select(equal(turn % 2, 0), self.program, self.programs - 1 - self.program)

    def _number(self, turn: Expr) -> Expr:
        b, most = self.b, self.tiles.hi
        turn = b.let("turn", turn, lo=0, hi=ceildiv(self.tiles, self.programs).hi)
        return b.let("number", b.let("dealt", turn * self.programs, hi=most) + self._seat(turn), 0, most - 1)

    def _place(self, turn: Expr) -> State:
        """A section is some groups side by side."""
        b, kernel = self.b, self.kernel
        section, within = kernel.divide(self._number(turn), narrowed(self.together * kernel.row_tiles))
        to_go = b.let("sections_to_go", self.sections - 1 - section, lo=0)
        place, neighbour = kernel.divide(within, self.together)
        if self.last_width is not self.together:
            pairs = zip(kernel.divide(within, self.last_width), (place, neighbour), strict=True)
            place, neighbour = (select(equal(to_go, 0), *pair) for pair in pairs)
        first = b.let(
            "first_group", section * kernel.from_host("together", self.together), hi=self.groups.hi - 1
        )
        # Sections alternate in direction, so the cost never jumps. The last one ends with its cheapest tiles.
        tile = select(equal(to_go % 2, 0), self.row_tiles - 1 - place, place)
        return self.bounded({"group": first + neighbour, "tile": tile})

    def _survey(self) -> SSAValue:
        """A single warp is too slow to test a mask's tiles. So the program first tests all of its own."""
        b, layout = self.b, Layout("lines", self.schedule.keys)
        ranges = self.kernel.allocate(
            "key_ranges", i32, (self.problem.groups, self.kernel.row_tiles, const(4))
        )

        def test(turn: Expr, _: State) -> State:
            group, tile = self._place(turn).values()
            rows = Rows(b, self.problem, group, tile * self.schedule.rows, padded(self.schedule.rows), layout)
            scores = ScoreTiles(rows, self.problem.exact, self.kernel.target)
            found = survey(scores, Axis(KEY_TILES, 64, layout), Axis(KEYS, self.schedule.keys, layout))
            for column, key in enumerate(found):
                b.store(key, Access(ranges, (group, tile, const(column))), (), TRUE)
            return {}

        b.loop("turn", ZERO, self._count_turns(), 1, {}, test)
        b.builder.insert(
            hopper.AwaitTilesOp.create()
        )  # also a barrier, after which every warp sees the stores
        return ranges
