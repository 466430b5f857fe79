"""Turns one element of any tensor in a function into a scalar expression."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from xdsl.dialects.builtin import AnyFloat, i32, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, Region, SSAValue

from ..dialects import rock
from ..dialects.constants import FLOAT8, constant_array
from ..dialects.diagnostics import error_at
from ..dialects.types import element_of
from . import elementwise, limits
from .affine import is_affine
from .expr import TRUE, Expr, Index, Kind, const, leaf, load, loads_in, walk
from .floats import APPROXIMATED
from .flow import computed_from
from .layout import RESHAPES, Access, broadcast_index, clamped, linearize, step_back, trace_back
from .literals import Literals
from .shapes import Shapes


def access_of(element: Expr) -> Access:
    """What a `load` reads."""
    return Access(element.args[0].data, element.args[1:])


def producer_of(element: Expr) -> Operation | None:
    """The op whose result a `load` reads."""
    owner = element.args[0].data.owner if element.op == "load" else None
    return owner if isinstance(owner, Operation) else None


def _float_width(value: SSAValue) -> int:
    type = element_of(value)
    return type.bitwidth if isinstance(type, AnyFloat) else 0


class Tracer:
    """Looks through layout ops, elementwise ops and constants. Any other tensor becomes a `load`."""

    def __init__(self, function: FuncOp):
        self.shapes = Shapes(function)
        self.literals = Literals(function)
        self._tensors: dict[SSAValue, Expr] = {}
        self._elements: dict[Access, Expr] = {}
        self._scores = computed_from("tosa.matmul", function.body.block)
        self._expansions = Counter[bool]()
        """On scores, and beside them. A huge mask must not use up what the scores need."""

    def element(self, value: SSAValue, index: Sequence[Expr]) -> Expr:
        self._expansions.clear()
        return self._element(Access(value, tuple(index)), 0)

    def is_score(self, value: SSAValue) -> bool:
        """Whether the tensor is computed from a matmul's result, as scores and their statistics are."""
        return value in self._scores

    def load(self, access: Access) -> Expr:
        if access.value not in self._tensors:
            self._tensors[access.value] = leaf("tensor", Kind.INT, access.value)
        return load(self._tensors[access.value], access.index, element_of(access.value))

    def _element(self, access: Access, depth: int) -> Expr:
        if access not in self._elements:
            self._elements[access] = self._expand(access, depth)
        return self._elements[access]

    def _expand(self, access: Access, depth: int) -> Expr:
        while True:
            op = access.value.owner
            # A literal may show its pattern only in the shape that it is given next.
            source = op.operands[0] if isinstance(op, Operation) and op.name in RESHAPES else None
            literal = source is not None and constant_array(source.owner) is not None
            if literal and (pattern := self.literals.pattern(access.value)):
                return pattern(access.index)
            if (earlier := step_back(access, self.shapes)) is None:
                break
            access = earlier
        computed = self._compute_within_limits(access, depth)
        # A constant mask may be regular although the literals that it is made from are not.
        if computed is not None and not (
            computed.kind is Kind.BOOL and self._reads_literals(access, computed)
        ):
            return computed
        if pattern := self.literals.pattern(access.value):
            return pattern(access.index)
        return self.load(access) if computed is None else computed

    def _reads_literals(self, access: Access, element: Expr) -> bool:
        return self.literals.is_constant(access.value) and bool(loads_in(element))

    def _compute_within_limits(self, access: Access, depth: int) -> Expr | None:
        op, is_score = access.value.owner, self.is_score(access.value)
        self._expansions[is_score] += 1
        exhausted = depth >= limits.MAX_CHAIN or self._expansions[is_score] > limits.MAX_EXPANSIONS
        if exhausted or not isinstance(op, Operation):
            return None
        element = self._compute(op, access.index, depth + 1)
        size = limits.MAX_SCORE_SIZE if is_score else limits.MAX_SIDE_SIZE
        depth = limits.MAX_SCORE_DEPTH if is_score else limits.MAX_SIDE_DEPTH
        return None if element is None or element.size > size or element.depth > depth else element

    def _compute(self, op: Operation, index: Index, depth: int) -> Expr | None:
        if isinstance(op, rock.IotaOp):
            return index[0]
        if op.name == "tensor.splat":
            return self._scalar(op.operands[0])
        if op.name == "tensor.from_elements":
            position = linearize(index, self.shapes.of(op.results[0]))
            return self._scalar(op.operands[position.data]) if position.is_const else None
        if (original := self._before_round_trip(op, index)) is not None:
            return self._element(original, depth)
        if op.name == "tosa.gather":
            row = self._element(Access(op.operands[1], index[:2]), depth)
            if is_affine(row) and ((row >= 0) & (row < self.shapes.of(op.operands[0])[1])) is TRUE:
                return self._element(Access(op.operands[0], (index[0], row, index[2])), depth)
        elif elementwise.is_elementwise(op) and element_of(op.results[0]) != FLOAT8:
            operands = [Access(value, broadcast_index(index, self.shapes.of(value))) for value in op.operands]
            args = [self._element(operand, depth) for operand in operands]
            # A mask such as `3 ** j == 243` must hide exactly what the source hides.
            decides = elementwise.is_discontinuous(op) and not self.is_score(op.results[0])
            if not (decides and any(x.op in APPROXIMATED and x.kind.is_float for x in walk(*args))):
                return elementwise.meaning(op, args)
        return None

    def _before_round_trip(self, op: Operation, index: Index) -> Access | None:
        """torch-mlir widens each i32 sum and narrows it again. Ranges alone cannot tell that it fits."""
        if op.name != "tosa.cast" or (element_of(op.operands[0]), element_of(op.results[0])) != (i64, i32):
            return None
        wide = trace_back(Access(op.operands[0], index), self.shapes)
        cast = wide.value.owner
        if isinstance(cast, Operation) and cast.name == "tosa.cast" and element_of(cast.operands[0]) == i32:
            return Access(cast.operands[0], wide.index)
        return None

    def _scalar(self, value: SSAValue) -> Expr | None:
        """Kernels take run-time integers as arguments. Any other scalar reaches them in its tensor."""
        scalar = self.shapes.scalar(value)
        return scalar if all(symbol.kind is Kind.INT for symbol in scalar.leaves) else None

    def stored(self, access: Access, scaled: bool = False, widened: bool = False) -> tuple[Access, float]:
        """The tensor that holds an element, and a factor to apply to it.

        Besides layout ops this passes broadcasts that are spelled as `x * 1` or `x + 0`; if `scaled`,
        products with any constant; if `widened`, casts to a wider float.
        """
        factor = 1.0
        while True:
            access = trace_back(access, self.shapes)
            op = access.value.owner
            if not isinstance(op, Operation) or op.name not in ("tosa.mul", "tosa.add", "tosa.cast"):
                return access, factor
            operands = [Access(x, broadcast_index(access.index, self.shapes.of(x))) for x in op.operands]
            if op.name == "tosa.cast":
                old, new = op.operands[0], op.results[0]
                if old.type != new.type and not (widened and 0 < _float_width(old) < _float_width(new)):
                    return access, factor
                access = operands[0]
                continue
            data, other, *shift = (
                sorted(operands[:2], key=lambda x: self.literals.is_constant(x.value)) + operands[2:]
            )
            if not all(self.literals.is_constant(x.value) for x in (other, *shift)):
                return access, factor
            number, *shifts = (self.element(x.value, x.index) for x in (other, *shift))
            if not number.is_const or any(x is not const(0) for x in shifts):
                return access, factor
            if op.name == "tosa.mul" and scaled and number.kind.is_float and 1e-9 < abs(number.data) < 1e9:
                factor *= number.data
            elif number.data != (op.name == "tosa.mul"):
                return access, factor
            access = data


def read_region(region: Region, arguments: Sequence[Expr], index: Index, tracer: Tracer) -> Expr:
    """What a region of an attention op yields for these arguments, at (group, query, key) = `index`."""
    values: dict[SSAValue, Expr] = dict(zip(region.block.args, arguments, strict=True))
    *ops, terminator = region.block.ops
    for op in ops:
        literal = constant_array(op)
        if isinstance(op, rock.IndexOp):
            value = index[op.axis.value.data]
        elif isinstance(op, rock.LookupOp):
            positions = [values[operand] for operand in op.indices]
            value = tracer.element(op.table, [*map(clamped, positions, tracer.shapes.of(op.table))])
        elif literal is not None and literal.size and not any(literal.strides):
            value = const(literal.flat[0], Kind.of(element_of(op.results[0])))
        elif elementwise.is_elementwise(op) and element_of(op.results[0]) != FLOAT8:
            value = elementwise.meaning(op, [values[operand] for operand in op.operands])
        else:
            value = None
        if value is None:
            raise error_at(op, f"{op.name} with these operands is not supported in an attention region")
        values[op.results[0]] = value
        if value.depth > limits.MAX_REGION_DEPTH or value.size > limits.MAX_REGION_SIZE:
            raise error_at(op, "the expression in this attention region is too deep or too large")
    return values[terminator.operands[0]]
