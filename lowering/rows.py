"""A tile of query rows. The heads that share a K/V head are packed into it, so K and V are read once."""

from __future__ import annotations

from ..analysis.algebra import maximum, minimum, substitute
from ..analysis.expr import ZERO, Expr
from ..analysis.integers import never_falls
from ..dialects.hopper import Layout
from .problem import Problem
from .tiles import ROWS, Axis, TileBuilder


class Rows:
    """Row n of a group is head `n % members` at position `n // members`.

    Lanes past the last row repeat its position. So what their masks and scores load needs no mask.
    """

    def __init__(
        self,
        b: TileBuilder,
        problem: Problem,
        group: Expr,
        first: Expr,
        count: int,
        layout: Layout | None = None,
        is_packed: bool = False,
    ):
        """If `is_packed`, the rows of a ragged batch are counted over all its sequences."""
        self.b, self.problem, self.group, self.first = b, problem, group, first
        self.axis = Axis(ROWS, count, layout)
        self.lanes = b.lanes(self.axis, "rows")
        self.total = existing = problem.rows
        if problem.ragged is not None and not is_packed:
            queries = substitute(problem.own_rows, {problem.group: group}) // problem.members
            queries = b.let("own_queries", queries)
            # An empty sequence has no valid row, but its lanes still need a position.
            self.total, existing = maximum(queries, 1) * problem.members, queries * problem.members
        self.number = first + self.lanes
        self.valid = self.number < existing
        self.last = minimum(first + count - 1, self.total - 1)
        query = b.let("queries", self.number // problem.members)
        self.unclamped = self.bindings_at(self.number) | {problem.query: query}
        """For Q and the results, which are masked by `valid`. These addresses take fewer registers."""
        self.unclamped[problem.member] = b.let("heads", self.unclamped[problem.member])
        last_query = self.total // problem.members - 1
        self.bindings = self.unclamped | {problem.query: b.let("clamped_queries", minimum(query, last_query))}
        if problem.ragged is not None:
            before = ZERO if is_packed else problem.ragged.start_of(group // problem.ragged.kv_heads)
            self.unclamped[problem.token] = before + query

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
                self.bindings_at(minimum(self.first, self.total - 1) if kind == "min" else self.last),
            )
        return self.b.reduce(kind, self.at(expr), self.axis)
