"""Writes expressions back as IR."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Sequence

from xdsl.builder import Builder
from xdsl.dialects import arith, math, tensor
from xdsl.dialects.builtin import FloatAttr, IndexType, IntegerAttr, f32, f64, i1, i32, i64
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ..analysis.elementwise import SCALAR_OPS
from ..analysis.expr import ONE, TRUE, ZERO, Expr, Kind, const, range_of
from ..analysis.integers import terms_of
from ..dialects import rock
from ..dialects.types import element_of


class Materializer:
    """Scalar arith and math. An integer gets 32 bits where its range allows, else 64.

    A subclass says how to get at leaves and loads, and may replace any of the primitive ops.
    """

    def __init__(self, point: InsertPoint):
        self.builder = Builder(point)
        self.values: ChainMap[Expr, SSAValue] = ChainMap()

    def value(self, root: Expr, type: Attribute | None = None, like: Expr | None = None) -> SSAValue:
        """`root` with this element type, and with the shape of `like`."""
        type, like = type or self.type_for(root), root if like is None else like
        if root.is_const:
            return self.constant(root.data, type, like)
        stack = [root]
        while stack:
            missing = [x for x in self.inputs_of(stack[-1]) if not x.is_const and x not in self.values]
            if missing and stack[-1] not in self.values:
                stack += reversed(missing)
            elif (expr := stack.pop()) not in self.values:
                self.values[expr] = self._build(expr)
        value = self.values[root]
        return self.spread(value if element_of(value) == type else self.convert(value, type), root, like)

    def type_for(self, *exprs: Expr) -> Attribute:
        if exprs[0].kind is Kind.INT:
            return i32 if all(expr.within(*range_of(i32)) for expr in exprs) else i64
        return {Kind.BOOL: i1, Kind.F32: f32, Kind.F64: f64}[exprs[0].kind]

    def insert(self, op: Operation) -> SSAValue:
        return self.builder.insert(op).results[0]

    def inputs_of(self, expr: Expr) -> Sequence[Expr]:
        return () if expr.op == "load" else expr.args

    def unknown(self, expr: Expr) -> SSAValue:
        """The value of a leaf or a load."""
        raise NotImplementedError(expr.op)

    def constant(self, number: float, type: Attribute, like: Expr) -> SSAValue:
        attribute = FloatAttr(number, type) if Kind.of(type).is_float else IntegerAttr(wrapped(number), type)  # pyright: ignore
        return self.insert(arith.ConstantOp(attribute))

    def spread(self, value: SSAValue, expr: Expr, like: Expr) -> SSAValue:
        return value

    def convert(self, value: SSAValue, type: Attribute) -> SSAValue:
        return self.insert(rock.ConvertOp(value, type))

    def arithmetic(self, op: str, *operands: SSAValue) -> SSAValue:
        if op == "fast_tanh":
            return self.insert(math.TanhOp(operands[0], arith.FastMathFlagsAttr([FastMathFlag.APPROX_FUNC])))
        kind = SCALAR_OPS[op, Kind.of(element_of(operands[0])).is_float]
        return self.insert(kind.create(operands=operands, result_types=[operands[0].type]))

    def compare(self, op: str, a: SSAValue, b: SSAValue) -> SSAValue:
        if Kind.of(element_of(a)).is_float:
            return self.insert(arith.CmpfOp(a, b, f"o{op}"))
        return self.insert(arith.CmpiOp(a, b, op if op == "eq" else f"s{op}"))

    def select(self, condition: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
        return self.insert(arith.SelectOp(condition, a, b))

    def divide(self, op: str, dividend: Expr, a: SSAValue, b: SSAValue) -> SSAValue:
        """`floordiv` or `mod`. The hardware's truncating forms will do for what cannot be negative."""
        if dividend.lo >= 0:
            return self.arithmetic("truncdiv" if op == "floordiv" else "rem", a, b)
        quotient = self.arithmetic("floordiv", a, b)
        return (
            quotient if op == "floordiv" else self.arithmetic("sub", a, self.arithmetic("mul", quotient, b))
        )

    def _build(self, expr: Expr) -> SSAValue:
        op, args = expr.op, expr.args
        if op == "load" or not args:
            return self.unknown(expr)
        if op in ("wrap", "round", "float"):
            return self.convert(self.value(args[0]), expr.data or self.type_for(expr))
        if op == "sum":
            return self._sum(expr)
        if op == "select":
            condition = self.value(args[0], like=expr)
            return self.select(condition, *(self.value(x, self.type_for(expr), expr) for x in args[1:]))
        if op == "not":
            op, args = "bitxor", (args[0], TRUE)
        type = self.type_for(*args, *[expr] * (expr.kind is Kind.INT))
        operands = [self.value(arg, type, expr) for arg in args]
        if op in ("le", "lt", "eq"):
            return self.compare(op, *operands)
        if op in ("floordiv", "mod"):
            return self.divide(op, args[0], *operands)
        if chained := {"and": "bitand", "or": "bitor", "product": "mul"}.get(op):
            return functools.reduce(functools.partial(self.arithmetic, chained), operands)
        return self.arithmetic(op, *operands)

    def _sum(self, expr: Expr) -> SSAValue:
        terms = sorted(terms_of(expr).items(), key=lambda item: item[1] < 0)
        type = self.type_for(expr, *(term * abs(count) for term, count in terms), *expr.args)
        total, so_far = None, ZERO
        for term, count in terms:
            if term is ONE:
                term, count = const(abs(count)), 1 if count > 0 else -1
            so_far += term * count
            if term.is_const or abs(count) == 1:
                part = self.value(term, type, so_far)
            else:
                factors = self.value(term, type), self.constant(abs(count), type, term)
                part = self.spread(self.arithmetic("mul", *factors), term, so_far)
            if total is None and count > 0:
                total = part
            else:
                earlier = so_far - term * count
                left = (
                    self.value(ZERO, type, so_far) if total is None else self.spread(total, earlier, so_far)
                )
                total = self.arithmetic("add" if count > 0 else "sub", left, part)
        assert total is not None
        return total


def wrapped(number: float) -> int:
    """An integer as the nearest thing that 64 bits hold."""
    return (int(number) + 2**63) % 2**64 - 2**63


class SizeMaterializer(Materializer):
    """Arithmetic on run-time extents, in `index`, for the host."""

    def type_for(self, *exprs: Expr) -> Attribute:
        return IndexType() if exprs[0].kind is Kind.INT else super().type_for(*exprs)

    def unknown(self, expr: Expr) -> SSAValue:
        value, axis = expr.data
        return value if axis is None else self.insert(tensor.DimOp(value, self.value(const(axis))))

    def convert(self, value: SSAValue, type: Attribute) -> SSAValue:
        return self.insert(arith.IndexCastOp(value, type))

    def divide(self, op: str, dividend: Expr, a: SSAValue, b: SSAValue) -> SSAValue:
        return super().divide(op, const(-1), a, b)  # Python's own division is the floor
