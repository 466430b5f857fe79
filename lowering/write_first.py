"""A launch that writes the new keys and works out Q, ahead of one that only attends.

In a single launch each tile of rows writes all the new keys that it reads, which is too often for a prompt.
"""

from __future__ import annotations

import copy

from xdsl.ir import SSAValue

from ..analysis.expr import TRUE, ZERO, const
from ..analysis.layout import Access
from ..dialects.rock_schedule import Schedule
from ..dialects.types import element_of
from .append import write_new_keys
from .problem import Problem
from .streaming import TileKernel
from .targets import Target
from .tiles import State

_ROWS = 64


class WritingKernel(TileKernel):
    def __init__(self, problem: Problem, target: Target):
        super().__init__(problem, Schedule(_ROWS, _ROWS, stages=1), target)
        self.programs = self.tiles
        rows, has_rows = self.rows_of(self.b.program_id(self.programs))

        def write() -> State:
            lanes = self.b.lanes(self.depth)
            place, inside = rows.unclamped | {problem.depth: lanes}, rows.valid & (lanes < problem.head_size)
            q = self.rounded_queries(rows, self.raw_queries(rows))
            self.b.store(q, self.queries.at(place), (rows.axis, self.depth), inside)
            write_new_keys(self, rows, ZERO, ZERO, TRUE)
            return {}

        self.b.branch(has_rows, write)

    def allocate_results(self) -> None:
        problem = self.problem
        heads = problem.groups if problem.ragged is None else const(problem.ragged.kv_heads)
        head = problem.group if problem.ragged is None else problem.group % heads
        self.extents = heads, problem.queries, const(problem.members), const(problem.head_size)
        buffer = self.allocate("queries", element_of(problem.op.queries), self.extents)
        self.queries = Access(buffer, (head, problem.token, problem.member, problem.depth))

    def what_is_left(self, queries: SSAValue) -> Problem:
        """The problem after the launch, whose result is `queries`."""
        self.problem.tracer.shapes.declare(queries, self.extents)
        left = copy.copy(self.problem)
        left.q, left.appended, left.computed_q = Access(queries, self.queries.index), None, None
        return left
