"""A graph with `?` extents gets a schedule for each class of sizes. Any schedule is right at any size.

The class depends on the sizes alone, so that the same call always gives the same bits.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType

from ..analysis.algebra import evaluate
from ..analysis.expr import Expr
from .problem import Problem
from .tile_sizes import padded

Sizes = Mapping[Expr, int]
"""A number for each of some run-time extents."""
NO_SIZES: Sizes = MappingProxyType({})

SMALL = 512
"""Up to this length a kernel takes microseconds and compiling it takes seconds, so classes are few."""
_TYPICAL_LENGTH, _TYPICAL_BATCH = 4096, 4


def typical_sizes(problem: Problem) -> dict[Expr, int]:
    sizes = dict.fromkeys(problem.groups.leaves, _TYPICAL_BATCH)
    return sizes | dict.fromkeys(problem.queries.leaves | problem.length.leaves, _TYPICAL_LENGTH)


def size_class(problem: Problem, actual: Sizes) -> Sizes:
    """The sizes that the schedule is chosen for: mostly the next powers of two."""
    sizes = {symbol: padded(actual[symbol], 1) for symbol in typical_sizes(problem) if symbol in actual}
    lengths = [evaluate(x, actual) for x in (problem.queries, problem.length)]
    if None in lengths or max(lengths) > SMALL:
        return sizes

    def coarse(symbol: Expr, size: int) -> int:
        if problem.queries.uses(symbol):
            return next((n for n in (64 // problem.members, 128) if size <= n), SMALL)
        return SMALL if problem.length.uses(symbol) else 2 if size <= 4 else 16

    sizes = {symbol: coarse(symbol, actual[symbol]) for symbol in sizes}
    for symbol in filter(problem.length.uses, sizes):  # it may count pages, not keys
        while sizes[symbol] > actual[symbol] and (evaluate(problem.length, sizes) or 0) > SMALL:
            sizes[symbol] = max(sizes[symbol] // 2, actual[symbol])
    return sizes
