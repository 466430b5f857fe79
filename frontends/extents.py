"""PyTorch's symbolic sizes as the analysis's expressions in the arguments of one function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from ..analysis import algebra
from ..analysis.expr import Expr, const

Size = int | torch.SymInt

_FUNCTIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "Add": Expr.__add__,
    "Mul": Expr.__mul__,
    "Max": algebra.maximum,
    "Min": algebra.minimum,
}
_DIVISIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "FloorDiv": Expr.__floordiv__,
    "CleanDiv": Expr.__floordiv__,
    "Mod": Expr.__mod__,
    "PythonMod": Expr.__mod__,
}


class Untranslatable(Exception):
    """TOSA cannot say exactly what this node does, so PyTorch must compute it."""


def formula_of(number: Any) -> Any:
    """A Python number or a symbolic one, in SymPy."""
    return number.node.expr if isinstance(number, torch.SymInt | torch.SymFloat) else sympy.sympify(number)


def settled(size: Size) -> Size:
    """A `?` neither broadcasts nor is empty, so a size that is now 0 or 1 is pinned by a guard."""
    return int(size) if formula_of(size).is_number or size <= 1 else size


def has_known_sizes(value: Any) -> bool:
    """False if a size depends on data. No guard can be put on such a size."""
    return not free_unbacked_symbols(value)


def solve_sizes(sizes: Sequence[Any]) -> dict[sympy.Symbol, tuple[int, Any]]:
    """Each symbol that can be read off a size: that size's position, and what to subtract from it.

    A cache of `past + new` keys then has a plain `?` as its length, which indices simplify best with.
    """
    solved: dict[sympy.Symbol, tuple[int, Any]] = {}
    for position, size in sorted(enumerate(sizes), key=lambda item: len(item[1].free_symbols)):
        if len(unknown := size.free_symbols - solved.keys()) == 1:
            (symbol,) = unknown
            if not (size - symbol).has(symbol):
                solved[symbol] = position, size - symbol
    return solved


def symbols_in(formulas: Iterable[Any]) -> list[sympy.Symbol]:
    """In order of appearance, which is the same for all layers."""
    return list(dict.fromkeys(x for formula in formulas for x in sorted(formula.free_symbols, key=str)))


def to_expr(formula: Any, symbols: dict[sympy.Symbol, Expr]) -> Expr:
    if formula.is_Integer:
        return const(int(formula))
    if formula in symbols:
        return symbols[formula]
    name, args = type(formula).__name__, [to_expr(arg, symbols) for arg in formula.args]
    if name in _FUNCTIONS:
        return functools.reduce(_FUNCTIONS[name], args)
    if name in _DIVISIONS and args[1].lo > 0:
        return _DIVISIONS[name](*args)
    if name == "Pow" and args[1].is_const and args[1].data > 0:
        return algebra.product([args[0]] * args[1].data)
    raise Untranslatable
