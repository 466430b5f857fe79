"""The masks that `rock.attention` has names for: from a predicate to the names, and back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import i32

from ..dialects.rock_attention import UNBOUNDED
from .algebra import all_of, maximum, minimum
from .expr import FALSE, ONE, TRUE, ZERO, Expr, const, range_of, walk
from .integers import saturate, terms_of
from .key_bounds import Bound, solve
from .logic import connect

MAX_WINDOW = 2**30
_REBUILDABLE = (
    *("const", "variable", "symbol", "load", "wrap", "round", "float"),
    *("sum", "product", "add", "sub", "mul", "min", "max"),
    *("abs", "exp", "log", "tanh"),
)


@dataclass
class NamedMasks:
    """The op's properties of the same meaning. `last` is P and `offset` is F, for one query group."""

    last: Expr | None = None
    window: int | None = None
    causal: bool = False
    offset: Expr | None = None
    local: tuple[int, int] | None = None
    rest: Expr = TRUE

    def predicate(self, query: Expr, key: Expr) -> Expr:
        diagonal = query if self.offset is None else query + self.offset
        left, right = self.local or (UNBOUNDED, UNBOUNDED)
        parts = [self.rest]
        if self.last is not None:
            parts.append(key <= self.last)
            if self.window is not None:
                parts.append(key >= self.last - self.window)
        if self.causal:
            parts.append(key <= diagonal)
        if left != UNBOUNDED:
            parts.append(key >= diagonal - left)
        if right != UNBOUNDED:
            parts.append(key <= diagonal + right)
        return all_of(*parts)


def name_masks(visible: Expr, query: Expr, key: Expr) -> NamedMasks:
    """The one canonical form of a predicate. What has no name stays in `rest`."""
    bounds: list[Bound] = []
    rest: list[Expr] = []
    for part in solve(visible, key):
        if isinstance(part, Bound):
            bounds += _separate(part, query, key)
        else:
            rest.append(part)
    if all_of(*(bound.condition(key) for bound in bounds)) is FALSE:
        return NamedMasks(rest=FALSE)
    bounds = [b for n, b in enumerate(bounds) if not any(_implies(o, b, m < n) for m, o in enumerate(bounds))]
    bounds.sort(key=_precedence)
    rest = [condition for condition in rest if not _follows_from(bounds, condition, key)]

    def take(base: Expr, keeps_row: bool) -> tuple[Expr | None, int | None]:
        """Removes an upper bound at base + X, and a lower one a fixed distance below it. Gives X and that."""
        own = [b for b in bounds if not (b.limit - base).uses(query) and b.limit.uses(query) == keeps_row]
        uppers = [bound for bound in own if bound.upper and is_rebuildable(bound.limit - base)]
        for upper in uppers:
            for lower in (bound for bound in own if not bound.upper):
                width = upper.limit - lower.limit
                if width.is_const and (0 if keeps_row else 1) <= width.data <= MAX_WINDOW:
                    bounds[:] = [bound for bound in bounds if bound not in (upper, lower)]
                    return upper.limit - base, width.data
        if uppers:
            bounds.remove(uppers[0])
        return uppers[0].limit - base if uppers else None, None

    masks = NamedMasks()
    last, masks.window = take(ZERO, keeps_row=False)
    masks.last = None if last is None else _as_i32(last)
    offset, left = take(query, keeps_row=True)
    if offset is None:
        for bound in bounds:
            behind = query - bound.limit
            if (
                not bound.upper
                and bound.limit.uses(query)
                and behind.is_const
                and behind.within(0, MAX_WINDOW)
            ):
                masks.local = behind.data, UNBOUNDED
                bounds.remove(bound)
                break
    elif (
        left is not None
        and offset.is_const
        and 0 < offset.data <= left
        and offset is not key.data - query.data
    ):
        masks.local = left - offset.data, offset.data
    else:
        masks.causal, masks.offset = True, None if offset is ZERO else _as_i32(offset)
        masks.local = None if left is None else (left, 0)
    masks.rest = connect("and", *rest, *(_safe(bound, key).condition(key) for bound in bounds))
    return masks


def _separate(bound: Bound, query: Expr, key: Expr) -> Iterator[Bound]:
    """`j <= min(i, P)` is two masks, and `j >= max(0, P - W)` is a window. `j <= min(P, 60)` is a clip."""
    if bound.condition(key) is TRUE:
        return
    terms = [(term, count) for term, count in terms_of(bound.limit).items() if term is not ONE]
    if len(terms) == 1 and terms[0][1] == 1 and terms[0][0].op == ("min" if bound.upper else "max"):
        term = terms[0][0]
        parts = [Bound(bound.upper, bound.limit - term + arg) for arg in term.args]
        floor_is_idle = not bound.upper and bound.limit is term and parts[1].limit is ZERO
        if term.uses(query) or floor_is_idle:
            for part in parts:
                yield from _separate(part, query, key)
            return
    yield bound


def _implies(bound: Bound, other: Bound, wins_tie: bool) -> bool:
    margin = other.limit - bound.limit if bound.upper else bound.limit - other.limit
    return bound.upper == other.upper and margin.is_const and margin.data >= (not wins_tie)


def _follows_from(bounds: list[Bound], condition: Expr, key: Expr) -> bool:
    """`j <= i` leaves nothing for `j <= i or j < 5` to hide."""

    def follows(part: Bound | Expr) -> bool:
        return isinstance(part, Bound) and any(_implies(bound, part, True) for bound in bounds)

    return condition.op == "or" and any(all(map(follows, solve(option, key))) for option in condition.args)


def _precedence(bound: Bound) -> tuple[bool, list[int], int]:
    """Which of two bounds gets a name must not depend on their order in the graph."""
    values = [leaf.data for leaf in bound.limit.leaves if leaf.op == "tensor"]
    return not values, sorted(value.index for value in values), bound.limit.size


def is_rebuildable(x: Expr) -> bool:
    """Whether x is plain arithmetic on loaded values, which can be rebuilt in front of the op."""
    return all(
        expr.op in _REBUILDABLE or (expr.op in ("floordiv", "mod") and expr.args[0].lo >= 0)
        for expr in walk(x, into_loads=False)
    )


def _as_i32(position: Expr) -> Expr:
    """Clipped before it is narrowed. No mask can tell the ends of i32 from what lies beyond them."""
    lo, hi = range_of(i32)
    return position if position.within(lo, hi) else minimum(maximum(saturate(position, lo, hi), lo), hi)


def unsaturated(position: Expr | None) -> Expr | None:
    """Undoes a clip to the ends of i32, which changes no mask."""
    lo, hi = range_of(i32)
    for op, end in (("min", hi), ("max", lo)):
        if position is not None and position.op == op and position.args[1] is const(end):
            position = position.args[0]
    return position


def _safe(bound: Bound, key: Expr) -> Bound:
    return Bound(bound.upper, saturate(bound.limit, -1, key.hi + 1))
