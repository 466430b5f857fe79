"""The record of a `score_mod` and a `mask_mod` as expressions, with PyTorch's meaning of each step."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import f32, i1, i64
from xdsl.ir import SSAValue

from ..analysis.algebra import apply, convert, equal, maximum, minimum, narrow, select
from ..analysis.elementwise import power
from ..analysis.expr import FALSE, ONE, TRUE, ZERO, Expr, Kind, const
from ..analysis.integers import greatest
from ..analysis.layout import clamped
from ..analysis.tracer import Tracer
from .mods import BATCH, KEY, RUN_TIME_INTEGERS, SCORE

_TYPES = {Kind.BOOL: i1, Kind.INT: i64, Kind.F32: f32}


@dataclass(frozen=True)
class _Table:
    """A captured tensor, with the indices that it has been given so far."""

    value: SSAValue
    index: tuple[Expr, ...] = ()


def _promoted(*operands: Expr, least: Kind = Kind.BOOL) -> list[Expr]:
    kinds = {least, *(Kind.F32 if x.kind.is_float else x.kind for x in operands)}
    return [narrow(x, _TYPES[max(kinds, key=[*_TYPES].index)]) for x in operands]


def _on(least: Kind, name: str) -> Callable[..., Expr]:
    return lambda a, b: apply(name, *_promoted(a, b, least=least))


def _on_float(name: str) -> Callable[..., Expr]:
    return lambda x: apply(name, narrow(x, f32))


def _floor_divide(a: Expr, b: Expr) -> Expr:
    a, b = _promoted(a, b, least=Kind.INT)
    if a.kind.is_float:
        return apply("floor", a / b)
    return select(b > 0, a // maximum(b, 1), -a // maximum(-b, 1))


def _remainder(a: Expr, b: Expr) -> Expr:
    a, b = _promoted(a, b, least=Kind.INT)
    return a % b if a.kind is Kind.INT and b.lo > 0 else a - _floor_divide(a, b) * b


def _power(base: Expr, exponent: Expr) -> Expr | None:
    if base.kind is exponent.kind is Kind.INT and exponent.is_const and 0 <= exponent.data <= 4:
        return functools.reduce(Expr.__mul__, [base] * exponent.data, ONE)
    return power(narrow(base, f32), narrow(exponent, f32))


def _sign(x: Expr) -> Expr:
    x, zero, one = _promoted(x, ZERO, ONE)
    return select(x > zero, one, select(x < zero, -one, zero))


def _bitwise(name: str) -> Callable[..., Expr | None]:
    return lambda a, b: None if a.kind.is_float or b.kind.is_float else apply(name, *_promoted(a, b))


def _shift(combine: Callable[[Expr, int], Expr]) -> Callable[..., Expr | None]:
    def shift(x: Expr, bits: Expr) -> Expr | None:
        fits = x.kind is bits.kind is Kind.INT and bits.is_const and 0 <= bits.data < 63
        return combine(x, 2**bits.data) if fits else None

    return shift


def _extremum(name: str, on_booleans: str) -> Callable[..., Expr]:
    return lambda a, b: apply(on_booleans if a.kind is b.kind is Kind.BOOL else name, *_promoted(a, b))


_STEPS: dict[str, Callable[..., Expr | None]] = {
    **{name: _on(Kind.INT, name) for name in ("sub", "lt", "le", "eq")},
    **{
        name: _on_float(name)
        for name in ["exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "tanh", "erf"]
    },
    **{name: _bitwise(f"bit{name}") for name in ("and", "or", "xor")},
    "add": _extremum("add", "or"),
    "mul": _extremum("mul", "and"),
    "maximum": _extremum("max", "or"),
    "minimum": _extremum("min", "and"),
    "div": _on(Kind.F32, "div"),
    "floordiv": _floor_divide,
    "mod": _remainder,
    "pow": _power,
    "lshift": _shift(Expr.__mul__),
    "rshift": _shift(Expr.__floordiv__),
    "square": lambda x: _power(x, const(2)),
    "gt": lambda a, b: _STEPS["lt"](b, a),
    "ge": lambda a, b: _STEPS["le"](b, a),
    "ne": lambda a, b: ~equal(*_promoted(a, b)),
    "neg": lambda x: -_promoted(x, least=Kind.INT)[0],
    "abs": lambda x: apply("abs", *_promoted(x, least=Kind.INT)),
    "invert": lambda x: ~x if x.kind is Kind.BOOL else None if x.kind.is_float else -1 - x,
    "floor": lambda x: apply("floor", x) if x.kind.is_float else x,
    "ceil": lambda x: apply("ceil", x) if x.kind.is_float else x,
    "sign": _sign,
    "relu": lambda x: maximum(*_promoted(x, ZERO)),
    "reciprocal": lambda x: 1 / narrow(x, f32),
    "sigmoid": lambda x: 1 / (apply("exp", -narrow(x, f32)) + 1),
    "log1p": lambda x: apply("log", narrow(x, f32) + 1),
    "logical_and": lambda a, b: narrow(a, i1) & narrow(b, i1),
    "logical_or": lambda a, b: narrow(a, i1) | narrow(b, i1),
    "logical_xor": lambda a, b: ~equal(narrow(a, i1), narrow(b, i1)),
    "logical_not": lambda x: ~narrow(x, i1),
    "where": lambda condition, a, b: select(narrow(condition, i1), *_promoted(a, b)),
    "masked_fill": lambda x, condition, fill: select(narrow(condition, i1), *_promoted(fill, x)),
    "bool": lambda x: narrow(x, i1),
    "int": lambda x: convert(x, i64),
    "float": lambda x: narrow(x, f32),
    "score_mod": lambda x: narrow(x, f32),
    "mask_mod": lambda x: x if x.kind is Kind.BOOL else None,
}


class Mods:
    """`bounds` lists what must hold of the captured tensors' extents, each with its error message."""

    def __init__(
        self,
        record: str,
        arguments: Sequence[Expr],
        tracer: Tracer,
        tensors: Iterator[SSAValue],
        integers: Iterator[SSAValue],
    ):
        self.tracer, self.plain = tracer, arguments[BATCH : KEY + 1]
        self.score, self.visible = arguments[SCORE], TRUE
        self.bounds: list[tuple[Expr, str]] = []
        values: list[Expr | _Table] = [*arguments]
        for name, *numbers in map(str.split, record.splitlines()):
            operands = [values[int(number)] for number in numbers]
            if name == "tensor":
                values.append(_Table(next(tensors)))
            elif name == "integer":
                number = tracer.shapes.scalar(next(integers))
                values.append(minimum(maximum(number, -RUN_TIME_INTEGERS), RUN_TIME_INTEGERS))
            elif name == "getitem":
                values.append(self._indexed(operands[0], [*map(self._scalar, operands[1:])]))
            elif not operands:
                values.append(_literal(name))
            else:
                values.append(result := _step(name, [*map(self._scalar, operands)]))
                self.score = result if name == "score_mod" else self.score
                self.visible = result if name == "mask_mod" else self.visible

    def _indexed(self, table: Expr | _Table, index: list[Expr]) -> _Table:
        extents = () if isinstance(table, Expr) else self.tracer.shapes.of(table.value)[len(table.index) :]
        if isinstance(table, Expr) or len(index) > len(extents):
            raise ValueError("a score_mod or mask_mod gives a tensor too many indices")
        if any(x.kind is not Kind.INT for x in index):
            raise ValueError("a score_mod or mask_mod must index tensors with integers")
        return _Table(table.value, (*table.index, *map(self._inside, index, extents)))

    def _inside(self, position: Expr, extent: Expr) -> Expr:
        """A plain index must fit, so that rows load whole. A computed one is clamped: it may be masked."""
        if position in self.plain and position is not ZERO:
            name = ("b", "h", "q_idx", "kv_idx")[self.plain.index(position)]
            self.bounds.append(
                (greatest(position) < extent, f"a tensor that is indexed by {name} is too short")
            )
            return position
        return clamped(select(position < 0, position + extent, position), extent)

    def _scalar(self, x: Expr | _Table) -> Expr:
        if isinstance(x, Expr):
            return x
        extents = self.tracer.shapes.of(x.value)[len(x.index) :]
        for extent in extents:
            self.bounds.append((equal(extent, 1), "a captured tensor needs an index for each axis"))
        return self.tracer.element(x.value, (*x.index, *[ZERO] * len(extents)))


def _literal(text: str) -> Expr:
    kind, _, number = text.partition(":")
    if kind == "int" and not -(2**63) <= int(number) < 2**63:
        raise ValueError(f"{number} does not fit in 64 bits")
    if kind in ("true", "false"):
        return TRUE if kind == "true" else FALSE
    return const(int(number)) if kind == "int" else const(float(number), Kind.F32)


def _step(name: str, operands: list[Expr]) -> Expr:
    if name not in _STEPS:
        raise ValueError(f"{name} is not supported in a score_mod or mask_mod")
    fits = len(operands) == len(inspect.signature(_STEPS[name]).parameters)
    if (result := _STEPS[name](*operands) if fits else None) is None:
        kinds = " and ".join(x.kind.value for x in operands)
        if name == "mask_mod":
            raise ValueError(f"a mask_mod must give a bool, not {kinds}")
        raise ValueError(f"{name} of {kinds} is not supported in a score_mod or mask_mod")
    return result
