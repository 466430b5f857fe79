"""The order in which the programs of a persistent kernel take tiles of rows, and the keys of each.

The producer and the consumers each work it out for themselves.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from ..analysis.algebra import ceildiv, equal, maximum, minimum, select, substitute
from ..analysis.expr import TRUE, ZERO, Expr, const
from ..analysis.layout import Access, delinearize
from ..dialects import hopper
from ..dialects.hopper import Layout
from .kernel import Kernel, V
from .problem import SHORT
from .rows import Rows
from .score_tiles import ScoreTiles
from .tile_sizes import padded
from .tile_tests import leaves_one_run, survey
from .tiles import KEY_TILES, KEYS, Axis, State


@dataclass(frozen=True)
class Work:
    """A tile of rows, and its `count` tiles of keys. They are taken from `top` downwards."""

    group: Expr
    first_row: Expr
    top: Expr
    count: Expr
    clear: tuple[Expr, Expr] | None
    """After a survey: the stretch of keys that needs no mask."""


class WorkList:
    def __init__(self, kernel: Kernel):
        assert kernel.views is not None
        self.kernel, self.b, self.problem, self.schedule = kernel, kernel.b, kernel.problem, kernel.schedule
        self.tiles = self.problem.groups * kernel.row_tiles
        self.programs = minimum(self.tiles, self.schedule.wave)
        self.all_keys_in_use = kernel.views[V].is_all_in_use
        tested = self.problem.length.hi > SHORT and leaves_one_run(self.problem)
        self.ranges = self._survey() if tested else None

    def turns(self) -> Expr:
        self.program = self.b.program_id(self.programs)
        whole = self.tiles // self.programs
        return self.b.let("turns", whole + select(self._seat(whole) < self.tiles % self.programs, 1, 0), lo=1)

    def _seat(self, turn: Expr) -> Expr:
        """Tiles are dealt back and forth, which evens out a steady fall or rise in their cost."""
        return select(equal(turn % 2, 0), self.program, self.programs - 1 - self.program)

    def _place(self, turn: Expr) -> tuple[Expr, Expr, Expr]:
        """The number of this turn's tile, its group and its first row."""
        b, problem = self.b, self.problem
        number = b.let("number", turn * self.programs + self._seat(turn), lo=0, hi=self.tiles.hi - 1)
        sections = problem.groups // self.kernel.together
        section, place, neighbour = delinearize(
            number, (sections, self.kernel.row_tiles, self.kernel.together)
        )
        group = b.let("group", section * self.kernel.together + neighbour, hi=problem.groups.hi - 1)
        # Sections alternate in direction, so the cost never jumps. The last one ends with its cheapest tiles.
        tile = select(equal((sections - 1 - section) % 2, 0), self.kernel.row_tiles - 1 - place, place)
        return number, group, b.let("tile", tile, lo=0, hi=self.kernel.row_tiles.hi - 1) * self.schedule.rows

    def _survey(self) -> SSAValue:
        """A single warp is too slow to test a mask's tiles. So the program first tests all of its own."""
        b, layout = self.b, Layout("lines", self.schedule.keys)
        ranges = self.kernel.allocate("key_ranges", i32, (self.tiles, const(4)))

        def tile(turn: Expr, _: State) -> State:
            number, group, first_row = self._place(turn)
            rows = Rows(b, self.problem, group, first_row, padded(self.schedule.rows), layout)
            scores = ScoreTiles(rows, self.problem.exact, self.kernel.target)
            found = survey(scores, Axis(KEY_TILES, 64, layout), Axis(KEYS, self.schedule.keys, layout))
            for column, key in enumerate(found):
                b.store(key, Access(ranges, (number, const(column))), (), TRUE)
            return {}

        b.loop("turn", ZERO, self.turns(), 1, {}, tile)
        b.builder.insert(
            hopper.AwaitTilesOp.create()
        )  # also a barrier, after which every warp sees the stores
        return ranges

    def at(self, turn: Expr) -> Work:
        b, problem, size = self.b, self.problem, self.schedule.keys
        number, group, first_row = self._place(turn)
        last_row, clear = minimum(first_row + self.schedule.rows, problem.rows) - 1, None
        if self.ranges is None:
            ends = (
                ("tile_first", problem.exact.keys.start, first_row),
                ("tile_last", problem.exact.keys.end, last_row),
            )
            first, last = (
                b.let(name, substitute(bound, {problem.group: group, problem.query: row // problem.members}))
                for name, bound, row in ends
            )
        else:
            first, last, clear_start, clear_end = (
                b.let(
                    name,
                    b.load(Access(self.ranges, (number, const(column))), name, ()),
                    0,
                    problem.length.hi + size,
                )
                for column, name in enumerate(("tile_first", "tile_last", "clear_start", "clear_end"))
            )
            clear = clear_start, clear_end
        count = b.let("key_tiles", maximum(ceildiv(maximum(last - first, 0), size), 1))
        # Where there may be garbage past the last key, the tiles end exactly there.
        top = first + (count - 1) * size if self.all_keys_in_use else last - size
        return Work(group, first_row, b.let("top", top), count, clear)

    def tile_start(self, work: Work, back: Expr) -> Expr:
        lowest = 0 if self.all_keys_in_use else -self.schedule.keys
        return self.b.let("tile_start", work.top - back * self.schedule.keys, lo=lowest)
