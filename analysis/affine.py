"""Conversion between index expressions and the affine maps of `rock.view`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)

from . import algebra
from .expr import ONE, Expr, Index, const, walk
from .integers import terms_of

_KINDS = {
    "product": AffineBinaryOpKind.Mul,
    "floordiv": AffineBinaryOpKind.FloorDiv,
    "mod": AffineBinaryOpKind.Mod,
}
_MEANINGS = {
    AffineBinaryOpKind.Add: Expr.__add__,
    AffineBinaryOpKind.Mul: Expr.__mul__,
    AffineBinaryOpKind.FloorDiv: Expr.__floordiv__,
    AffineBinaryOpKind.CeilDiv: algebra.ceildiv,
    AffineBinaryOpKind.Mod: Expr.__mod__,
}


def is_affine(x: Expr) -> bool:
    return all(expr.op in ("const", "variable", "symbol", "sum", *_KINDS) for expr in walk(x))


def to_affine_map(index: Index, variables: Index) -> tuple[AffineMap, list[Expr]]:
    """The map from `variables` to `index`, and the run-time values that are its symbols."""
    symbols: list[Expr] = []

    def convert(x: Expr) -> AffineExpr:
        if x.is_const:
            return AffineConstantExpr(x.data)
        if not x.uses(*variables):
            if x not in symbols:
                symbols.append(x)
            return AffineSymExpr(symbols.index(x))
        if x.op == "variable":
            return AffineDimExpr(variables.index(x))
        if x.op == "sum":
            return fold(AffineBinaryOpKind.Add, [scaled(term, count) for term, count in terms_of(x).items()])
        return fold(_KINDS[x.op], [convert(arg) for arg in x.args])

    def scaled(term: Expr, count: int) -> AffineExpr:
        if term is ONE:
            return AffineConstantExpr(count)
        return fold(AffineBinaryOpKind.Mul, [convert(term), *[AffineConstantExpr(count)] * (count != 1)])

    def fold(kind: AffineBinaryOpKind, operands: list[AffineExpr]) -> AffineExpr:
        return functools.reduce(lambda a, b: AffineBinaryOpExpr(kind, a, b), operands)

    results = tuple(map(convert, index))
    return AffineMap(len(variables), len(symbols), results), symbols


def apply_affine_map(map: AffineMap, index: Index, symbols: Sequence[Expr]) -> Index | None:
    """None if the map divides by something that may not be positive."""

    def convert(x: AffineExpr) -> Expr:
        if isinstance(x, AffineDimExpr | AffineSymExpr):
            return (index if isinstance(x, AffineDimExpr) else symbols)[x.position]
        if isinstance(x, AffineConstantExpr):
            return const(x.value)
        assert isinstance(x, AffineBinaryOpExpr)
        lhs, rhs = convert(x.lhs), convert(x.rhs)
        if x.kind not in (AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul) and rhs.hi <= 0:
            raise ZeroDivisionError
        return _MEANINGS[x.kind](lhs, rhs)

    try:
        return tuple(convert(result) for result in map.results)
    except ZeroDivisionError:
        return None
