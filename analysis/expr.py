"""Scalar expressions: the one language of the matcher and the lowering.

Expressions are interned, so `is` compares them by structure. They are built through `algebra`, which
simplifies as it goes. Integers are exact and know their range; floats are f32 or f64. A narrower type
shows only as a `wrap` or `round` node.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from enum import Enum
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from xdsl.dialects.builtin import IndexType, IntegerType, Signedness, f64, i1
from xdsl.ir import Attribute


class Kind(Enum):
    BOOL = "bool"
    INT = "int"
    F32 = "f32"
    F64 = "f64"

    @property
    def is_float(self) -> bool:
        return self in (Kind.F32, Kind.F64)

    @staticmethod
    def of(type: Attribute) -> Kind:
        if isinstance(type, IntegerType | IndexType):
            return Kind.BOOL if type == i1 else Kind.INT
        return Kind.F64 if type == f64 else Kind.F32


def range_of(type: Attribute) -> tuple[int, int]:
    """The least and greatest value of an integer type."""
    if not isinstance(type, IntegerType):
        return -(2**63), 2**63 - 1
    if type.signedness.data == Signedness.UNSIGNED:
        return 0, 2**type.bitwidth - 1
    return -(2 ** (type.bitwidth - 1)), 2 ** (type.bitwidth - 1) - 1


_serials = itertools.count(1)


class Expr:
    """`op(*args)`. `data` is what else the op needs; `lo` and `hi` bound an integer."""

    __slots__ = (
        *("op", "kind", "args", "data", "lo", "hi"),
        *("serial", "leaves", "size", "depth", "derived", "__weakref__"),
    )

    def __init__(
        self, op: str, kind: Kind, args: tuple[Expr, ...] = (), data: Any = None, lo: int = 0, hi: int = 0
    ):
        self.op, self.kind, self.args, self.data, self.lo, self.hi = op, kind, args, data, lo, hi
        # Creation order sorts the operands of commutative ops, so equal input prints equal output.
        self.serial = 0 if op == "const" else next(_serials)
        self.leaves: frozenset[Expr] = frozenset().union(*(arg.leaves for arg in args))
        # As a tree, in which a load is a leaf. These bound the work of any recursion over the expression.
        inner = () if op == "load" else args
        self.size: int = 1 + sum(arg.size for arg in inner)
        self.depth: int = 1 + max((arg.depth for arg in inner), default=0)
        self.derived: dict[Hashable, Expr] = {}

    @property
    def is_const(self) -> bool:
        return self.op == "const"

    def uses(self, *leaves: Expr) -> bool:
        return not self.leaves.isdisjoint(leaves)

    def within(self, lo: int, hi: int) -> bool:
        return lo <= self.lo and self.hi <= hi

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value: compare it with TRUE")

    def __repr__(self) -> str:
        if not self.args:
            return str(self.data)
        return f"{self.op}{'' if self.data is None else [self.data]}({', '.join(map(repr, self.args))})"

    def __add__(self, other: Operand) -> Expr:
        return algebra.apply("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return algebra.apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return algebra.apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return algebra.apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return algebra.apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return algebra.apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return algebra.apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return algebra.apply("div", other, self)

    def __floordiv__(self, other: Operand) -> Expr:
        return algebra.apply("floordiv", self, other)

    def __rfloordiv__(self, other: Operand) -> Expr:
        return algebra.apply("floordiv", other, self)

    def __mod__(self, other: Operand) -> Expr:
        return algebra.apply("mod", self, other)

    def __neg__(self) -> Expr:
        return algebra.apply("neg", self)

    def __le__(self, other: Operand) -> Expr:
        return algebra.apply("le", self, other)

    def __lt__(self, other: Operand) -> Expr:
        return algebra.apply("lt", self, other)

    def __ge__(self, other: Operand) -> Expr:
        return algebra.apply("le", other, self)

    def __gt__(self, other: Operand) -> Expr:
        return algebra.apply("lt", other, self)

    def __and__(self, other: Expr) -> Expr:
        return algebra.apply("and", self, other)

    def __or__(self, other: Expr) -> Expr:
        return algebra.apply("or", self, other)

    def __invert__(self) -> Expr:
        return algebra.apply("not", self)


Operand = Expr | int | float
Index = tuple[Expr, ...]

_constants: WeakValueDictionary[tuple[Kind, str], Expr] = WeakValueDictionary()


def const(value: Any, kind: Kind = Kind.INT) -> Expr:
    if kind is Kind.F32:
        with np.errstate(over="ignore"):
            value = np.float32(value)
    value = {Kind.BOOL: bool, Kind.INT: int}.get(kind, float)(value)
    bound = int(value) if kind is Kind.INT else 0
    return _constants.setdefault((kind, repr(value)), Expr("const", kind, (), value, bound, bound))


TRUE, FALSE = const(True, Kind.BOOL), const(False, Kind.BOOL)
ZERO, ONE = const(0), const(1)
MINUS_INFINITY = const(-math.inf, Kind.F32)


def node(op: str, kind: Kind, args: Sequence[Expr], data: Hashable = None, lo: int = 0, hi: int = 0) -> Expr:
    """The one node of this structure. Its newest operand holds it, so no table outlives a compilation."""
    args = tuple(args)
    derived = max(args, key=lambda arg: arg.serial).derived
    key = (op, kind, args, data)
    if key not in derived:
        derived[key] = Expr(op, kind, args, data, lo, hi)
    return derived[key]


def leaf(op: str, kind: Kind, data: Any, lo: int = 0, hi: int = 0) -> Expr:
    """A new unknown, equal to no other."""
    result = Expr(op, kind, (), data, lo, hi)
    result.leaves = frozenset([result])
    return result


def variable(extent: Expr) -> Expr:
    """A new index in 0 .. extent - 1. Along an axis of one element that is just 0."""
    return ZERO if extent is ONE else leaf("variable", Kind.INT, extent, 0, extent.hi - 1)


def load(tensor: Expr, index: Sequence[Expr], type: Attribute) -> Expr:
    """An element of a `tensor` leaf, whose data is the SSA value."""
    return node("load", Kind.of(type), (tensor, *index), type, *range_of(type))


def walk(*roots: Expr, into_loads: bool = True) -> Iterator[Expr]:
    """Every node once, operands first."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        expr, operands_done = stack.pop()
        if operands_done:
            yield expr
        elif expr not in seen:
            seen.add(expr)
            args = expr.args if into_loads or expr.op != "load" else ()
            stack += [(expr, True), *((arg, False) for arg in reversed(args))]


def loads_in(*roots: Expr) -> list[Expr]:
    return [expr for expr in walk(*roots) if expr.op == "load"]


from . import algebra  # noqa: E402  (the operators above call it, and it builds on this module)
