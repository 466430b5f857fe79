"""The streaming schedule: a program takes one tile of rows, and loops over the keys that they can see."""

from __future__ import annotations

from ..analysis.expr import FALSE, TRUE, Expr
from ..analysis.layout import delinearize
from ..dialects.rock_schedule import Schedule
from .append import write_new_keys
from .kernel import Kernel
from .problem import Problem
from .ragged import RaggedTiles
from .rows import Rows
from .score_tiles import ScoreTiles
from .sweep import Sweep
from .targets import Target
from .tiles import State


class TileKernel(Kernel):
    """Its programs have numbers that stand for tiles of rows."""

    def __init__(self, problem: Problem, schedule: Schedule, target: Target):
        super().__init__(problem, schedule, target)
        self.ragged = None if problem.ragged is None else RaggedTiles(self, problem.ragged)
        self.tiles = self.tiles if self.ragged is None else self.ragged.count
        self.await_inputs()

    def rows_of(self, number: Expr) -> tuple[Rows, Expr]:
        """The rows of a tile by its number in the launch order, and whether there are any."""
        if self.ragged is not None:
            return self.ragged.rows_of(number)
        b, groups = self.b, self.problem.groups
        section, turn, neighbour = delinearize(
            number, (groups // self.together, self.row_tiles, self.together)
        )
        group = b.let("group", section * self.together + neighbour, hi=groups.hi - 1)
        # Under a causal mask the last rows have the most keys, so they start first.
        tile = b.let("tile", self.row_tiles - 1 - turn, lo=0)
        return Rows(b, self.problem, group, tile * self.schedule.rows, self.schedule.rows), TRUE


class StreamingKernel(TileKernel):
    def __init__(self, problem: Problem, schedule: Schedule, target: Target):
        super().__init__(problem, schedule, target)
        self.sweep = Sweep(self)
        self.build()
        if self.ragged is not None:
            self.ragged.clear_unused(self.b.program_id(self.programs), schedule.rows, self.channels)

    def build(self) -> None:
        self.programs = self.tiles
        rows, has_rows = self.rows_of(self.b.program_id(self.programs))

        def attend() -> State:
            q, tiles = self.sweep.load_queries(rows), ScoreTiles(rows, self.problem.likely, self.target)
            start = self.sweep.origin(tiles.first)
            write_new_keys(self, rows, start, tiles.last, TRUE)
            return self.finish_checked(rows, q, self.sweep(tiles, q, start, tiles.last))

        self.b.branch(has_rows, attend)

    def fills_count(self, rows: Rows, state: State) -> Expr:
        """Whether some row's scores are so low that the finite fills, which were skipped, matter."""
        if self.problem.likely is self.problem.exact:
            return FALSE
        is_low = state["peak"] <= self.problem.fill_ceiling
        return self.b.let("fills_count", self.b.reduce("max", is_low, rows.axis))

    def finish_checked(self, rows: Rows, q: Expr, state: State) -> State:
        """Sweeps all keys first, if the fills count."""

        def again() -> State:
            tiles = ScoreTiles(rows, self.problem.exact, self.target)
            return self.sweep(tiles, q, self.sweep.origin(tiles.first), tiles.last)

        self.finish(rows, self.b.branch(self.fills_count(rows, state), again, lambda: state, state))
        return {}
