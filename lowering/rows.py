"""A tile of query rows. The heads that share a K/V head are packed into it, so K and V are read once."""

from __future__ import annotations

from ..analysis.algebra import minimum, substitute
from ..analysis.expr import Expr
from ..analysis.integers import never_falls
from ..dialects.hopper import Layout
from .problem import Problem
from .tiles import ROWS, Axis, TileBuilder


class Rows:
    """Row n of a group is head `n % members` at position `n // members`.

    Lanes past the last row repeat it. So they need no mask, but for the final stores.
    """

    def __init__(
        self,
        b: TileBuilder,
        problem: Problem,
        group: Expr,
        first: Expr,
        count: int,
        layout: Layout | None = None,
    ):
        self.b, self.problem, self.group, self.first = b, problem, group, first
        self.axis = Axis(ROWS, count, layout)
        self.lanes = b.lanes(self.axis, "rows")
        self.valid = first + self.lanes < problem.rows
        self.index = minimum(first + self.lanes, problem.rows - 1)
        self.last = minimum(first + count - 1, problem.rows - 1)
        self.bindings = self.bindings_at(self.index)
        self.bindings[problem.query] = b.let("queries", self.bindings[problem.query])
        self.bindings[problem.member] = b.let("heads", self.bindings[problem.member])

    def bindings_at(self, row: Expr) -> dict[Expr, Expr]:
        problem = self.problem
        return {
            problem.group: self.group,
            problem.query: row // problem.members,
            problem.member: row % problem.members,
        }

    def at(self, expr: Expr, more: dict[Expr, Expr] | None = None) -> Expr:
        """An expression of the problem, for these rows."""
        return substitute(expr, self.bindings | (more or {}))

    def extreme(self, kind: str, expr: Expr) -> Expr:
        """The `min` or `max` over these rows of an expression of the problem."""
        if not expr.uses(self.problem.member) and never_falls(expr, self.problem.query):
            return substitute(
                expr,
                self.bindings_at(minimum(self.first, self.problem.rows - 1) if kind == "min" else self.last),
            )
        return self.b.reduce(kind, self.at(expr), self.axis)
