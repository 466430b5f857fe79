"""Reads bounds on the key index off a visibility predicate."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass
from typing import TypeGuard

from .algebra import all_of, conjuncts, maximum, minimum, rewrite, select
from .expr import ONE, TRUE, ZERO, Expr
from .integers import saturate, terms_of
from .limits import MAX_BOUND_SIZE
from .logic import slack

_MOST_GAPS = 4


@dataclass(frozen=True)
class Bound:
    """`key <= limit` if `upper`, else `key >= limit`. The limit is exact, and may be of any size."""

    upper: bool
    limit: Expr

    def condition(self, key: Expr) -> Expr:
        return key <= self.limit if self.upper else key >= self.limit


def solve(condition: Expr, key: Expr) -> list[Bound | Expr]:
    """A condition as a conjunction of bounds on `key` and of other conditions."""
    solved = {conjunct: _solve_conjunct(conjunct, key) for conjunct in conjuncts(condition)}
    ends = {x: part.limit for x, parts in solved.items() for part in parts if _is_upper(part)}
    gaps = [limit - key for limit in itertools.islice(ends.values(), _MOST_GAPS)]
    for conjunct in solved if gaps else ():
        if conjunct not in ends and (exact := _without_overflow(conjunct, gaps)) is not conjunct:
            solved[conjunct] = solve(exact, key)
    return [part for parts in solved.values() for part in parts]


def _is_upper(part: Bound | Expr) -> TypeGuard[Bound]:
    return isinstance(part, Bound) and part.upper


def _without_overflow(condition: Expr, gaps: list[Expr]) -> Expr:
    """Where no gap is negative. An i32 `last - 127` wraps only if `key <= last` hides every key anyway."""

    def unwrap(x: Expr, args: list[Expr]) -> Expr | None:
        fits = x.op == "wrap" and args[0].hi <= x.hi and any((args[0] - gap).lo >= x.lo for gap in gaps)
        return args[0] if fits else None

    return condition if condition.size > MAX_BOUND_SIZE else rewrite(condition, unwrap)


def _solve_conjunct(condition: Expr, key: Expr) -> list[Bound | Expr]:
    if not condition.uses(key) or condition.size > MAX_BOUND_SIZE:
        return [condition]
    if condition.op == "eq" and slack(below := condition.args[0] <= condition.args[1]) is not None:
        parts = solve(below & (condition.args[1] <= condition.args[0]), key)
        return parts if all(isinstance(part, Bound) for part in parts) else [condition]
    gap = slack(condition)
    terms = [] if gap is None else [(term, n) for term, n in terms_of(gap).items() if term.uses(key)]
    if gap is None or len(terms) != 1:
        return [condition]
    ((term, count),) = terms
    rest = gap - term * count
    if all(map(_fills_i64, condition.args)) and sum(map(_fills_i64, terms_of(rest))) > 1:
        return [condition]  # moving one side across could overflow
    if term is not key or abs(count) != 1:  # the limit is about to be scaled
        rest = saturate(rest, *sorted((-count * (term.lo - 1), -count * (term.hi + 1))))
    bound = Bound(True, rest // -count) if count < 0 else Bound(False, -(rest // count))
    if term is key:
        return [bound]
    if term.op == "floordiv" and term.args[1].is_const:
        dividend, step = term.args
        inner = Bound(bound.upper, bound.limit * step + (step - 1 if bound.upper else ZERO))
        return solve(inner.condition(dividend), key)
    if term.op == ("max" if bound.upper else "min"):
        return solve(all_of(*map(bound.condition, term.args)), key)
    return [condition]


def _fills_i64(x: Expr) -> bool:
    return not x.within(-(2**61), 2**61)


@dataclass(frozen=True)
class KeyRange:
    """A key is visible exactly if `start <= key < end` and `rest` holds. Both ends are in 0 .. length."""

    start: Expr
    end: Expr
    rest: Expr
    width: int
    """The most keys that one row can see."""


def key_range(visible: Expr, key: Expr, length: Expr) -> KeyRange:
    start, end, rest = ZERO, length, TRUE
    parts = solve(visible, key)
    bounds = [Bound(False, ZERO), Bound(True, length - 1), *(x for x in parts if isinstance(x, Bound))]
    width = min((a.limit - b.limit).hi + 1 for a in bounds for b in bounds if a.upper and not b.upper)
    for part in parts:
        if isinstance(part, Bound):
            limit = saturate(part.limit + ONE if part.upper else part.limit, 0, length.hi)
            start, end = (start, minimum(end, limit)) if part.upper else (maximum(start, limit), end)
        elif not part.uses(key):
            end = select(part, end, 0)
        elif part.op == "or":
            hull = _hull([key_range(option, key, length) for option in part.args], part, length)
            start, end, rest = maximum(start, hull.start), minimum(end, hull.end), rest & hull.rest
        else:
            rest &= part
    return KeyRange(minimum(start, length), maximum(end, 0), rest, max(width, 0))


def _hull(options: list[KeyRange], condition: Expr, length: Expr) -> KeyRange:
    """Ranges that all start at 0, or all reach the end, leave no gap."""
    one_sided = all(o.start is ZERO for o in options) or all(o.end is length for o in options)
    exact = one_sided and all(option.rest is TRUE for option in options)
    start = functools.reduce(minimum, (option.start for option in options))
    end = functools.reduce(maximum, (option.end for option in options))
    return KeyRange(start, end, TRUE if exact else condition, length.hi)
