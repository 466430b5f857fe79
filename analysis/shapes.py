"""The extents of every tensor in a function, as expressions in the run-time extents of its arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects import arith, cf, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ..dialects import rock
from ..dialects.constants import constant_array
from ..dialects.diagnostics import error_at
from ..dialects.types import shape_of
from ..reference.properties import axis_of, integers, kept_axes, with_dynamic
from . import algebra, elementwise
from .affine import apply_affine_map
from .algebra import equal, product
from .expr import FALSE, ONE, TRUE, ZERO, Expr, Index, Kind, const, leaf, range_of, variable
from .integers import greatest, least
from .limits import MAX_EXTENT_BITS, MAX_INDEX_SIZE

MAX_EXTENT = 2**29
"""The largest `?` extent. Sums of a few positions then fit in 32 bits."""


@dataclass(frozen=True)
class Requirement:
    """Something about run-time extents that `op` needs, and that the analysis goes on to rely on."""

    op: Operation
    condition: Expr
    message: str


def _are_simple(extents: Index) -> bool:
    return all(x.size <= MAX_INDEX_SIZE and max(x.hi, -x.lo).bit_length() <= MAX_EXTENT_BITS for x in extents)


def _asserted_ranges(block: Block) -> dict[SSAValue, tuple[int, int]]:
    """What the block asserts of its integers before it makes any tensor: `x >= c` and `x <= c`."""
    ranges: dict[SSAValue, tuple[int, int]] = {}
    for op in block.ops:
        if any(isinstance(type, TensorType) for type in op.result_types):
            break
        test = op.arg.owner if isinstance(op, cf.AssertOp) else None
        if isinstance(test, arith.CmpiOp) and (bound := constant_array(test.rhs.owner)) is not None:
            lo, hi = ranges.get(test.lhs, range_of(test.lhs.type))
            predicate = arith.CMPI_COMPARISON_OPERATIONS[test.predicate.value.data]
            lo = max(lo, int(bound)) if predicate == "sge" else lo
            hi = min(hi, int(bound)) if predicate == "sle" else hi
            if lo <= hi:
                ranges[test.lhs] = lo, hi
    return ranges


class Shapes:
    """A `symbol` leaf stands for one `?`; its data is (tensor, axis), or (scalar, None)."""

    def __init__(self, function: FuncOp):
        self.requirements: list[Requirement] = []
        self._known: dict[SSAValue, Index] = {}
        self._equals: dict[Expr, Expr] = {}
        self._asserted: set[Expr] = set()
        self._ranges = _asserted_ranges(function.body.block)
        for argument in function.body.block.args:
            self.of(argument)
        for op in function.body.block.ops:
            self._visit(op)

    def of(self, value: SSAValue) -> Index:
        """The extents of a tensor, the entries of a `!tosa.shape`, or a scalar as a 1-tuple."""
        if value not in self._known:
            if isinstance(value.type, TensorType):
                self._known[value] = tuple(
                    leaf("symbol", Kind.INT, (value, axis), 1, MAX_EXTENT) if n == DYNAMIC_INDEX else const(n)
                    for axis, n in enumerate(shape_of(value))
                )
            elif (array := constant_array(value.owner)) is not None:
                kind = Kind.INT if array.ndim else Kind.of(value.type)
                self._known[value] = tuple(const(entry, kind) for entry in array.flat)
            else:
                bounds = self._ranges.get(value) or range_of(value.type)
                self._known[value] = (leaf("symbol", Kind.of(value.type), (value, None), *bounds),)
        return tuple(map(self._resolve, self._known[value]))

    def declare(self, value: SSAValue, extents: Index) -> None:
        """For a tensor that was made after the analysis."""
        self._known[value] = extents

    def scalar(self, value: SSAValue) -> Expr:
        return self.of(value)[0]

    def mixed(self, static: DenseArrayBase[Any], dynamic: Sequence[SSAValue]) -> Index:
        """A list that is written as numbers with holes, and the operands that fill the holes."""
        return self._fill([int(entry) for entry in static.get_values()], dynamic)

    def matrices(self, op: rock.FusedGemmsOp) -> list[Index]:
        """The extents of Q, K and V with rank 3 and no transposes."""
        extents = [((ONE, *self.of(value))[-3:], flipped) for value, flipped in op.matrices[:3]]
        return [(g, b, a) if flipped else (g, a, b) for (g, a, b), flipped in extents]

    def _fill(self, static: Sequence[int], dynamic: Sequence[SSAValue]) -> Index:
        entries = with_dynamic(static, [self.scalar(value) for value in dynamic])
        return tuple(entry if isinstance(entry, Expr) else const(entry) for entry in entries)

    def _resolve(self, x: Expr) -> Expr:
        while any(symbol in self._equals for symbol in x.leaves):
            x = algebra.substitute(x, self._equals)
        return x

    def _require(self, op: Operation, condition: Expr, message: str) -> None:
        condition = self._resolve(condition)
        if condition is FALSE:
            raise error_at(op, f"{op.name}: {message}")
        if condition is not TRUE and condition not in self._asserted:
            self.requirements.append(Requirement(op, condition, f"{op.name}: {message}"))
            self._learn(condition)

    def _learn(self, condition: Expr) -> None:
        self._asserted.add(condition)
        if condition.op == "eq":
            # What replaces a symbol must be defined wherever that was: earlier, or by the arguments alone.
            latest = max(condition.leaves, key=lambda symbol: symbol.serial)
            of_arguments = all(isinstance(symbol.data[0].owner, Block) for symbol in condition.leaves)
            for side, other in (condition.args[::-1], condition.args):
                if (side is latest or (of_arguments and side.op == "symbol")) and not other.uses(side):
                    self._equals[side] = other
                    break

    def _same(self, op: Operation, first: Expr, *others: Expr) -> Expr:
        for other in others:
            self._require(op, equal(first, other), "the run-time extents of its operands differ")
        return first

    def _visit(self, op: Operation) -> None:
        if isinstance(op, cf.AssertOp):
            self._learn(self.scalar(op.arg))
        elif isinstance(op, rock.FusedGemmsOp):
            for result, extents in zip(op.results, self._attention_results(op), strict=False):
                self._define(op, result, extents)
        elif len(op.results) == 1 and constant_array(op) is None:
            result = op.results[0]
            values = (*op.operands, result)
            if not isinstance(result.type, TensorType):
                if (entries := self._entries(op)) is not None and _are_simple(entries):
                    self._known[result] = entries
            elif any(DYNAMIC_INDEX in shape_of(value) for value in values):
                extents = self._extents(op)
                if extents is not None and _are_simple(extents):
                    self._define(op, result, extents)
            if isinstance(op, rock.ViewOp):
                self._check_view(op)
            elif isinstance(op, tensor.ExtractSliceOp):
                self._check_slice(op)

    def _define(self, op: Operation, result: SSAValue, extents: Index) -> None:
        self._known[result] = tuple(
            extent if n == DYNAMIC_INDEX else self._same(op, const(n), extent)
            for n, extent in zip(shape_of(result), extents, strict=True)
        )
        for extent in self._known[result]:
            if not extent.is_const:
                self._require(op, extent > 0, "its result would be empty")

    def _entries(self, op: Operation) -> Index | None:
        if op.name == "tosa.dim":
            return (self.of(op.operands[0])[axis_of(op)],)
        if op.name == "tosa.concat_shape":
            return tuple(entry for operand in op.operands for entry in self.of(operand))
        if isinstance(op, tensor.DimOp):
            axis, extents = self.scalar(op.index), self.of(op.source)
            if not axis.is_const or not 0 <= axis.data < len(extents):
                raise error_at(op, "tensor.dim: the axis must be a constant below the rank")
            return (extents[axis.data],)
        if elementwise.is_elementwise(op):
            value = elementwise.meaning(op, [self.scalar(operand) for operand in op.operands])
            return None if value is None else (value,)
        return None

    def _extents(self, op: Operation) -> Index | None:
        shapes = [self.of(operand) for operand in op.operands]
        result = shape_of(op.results[0])
        match op.name:
            case "tosa.reshape":
                return self._reshaped(op, shapes[0], shapes[1])
            case "tensor.expand_shape":
                assert isinstance(op, tensor.ExpandShapeOp)
                return self._reshaped(op, shapes[0], self.mixed(op.static_output_shape, op.operands[1:]))
            case "tensor.collapse_shape":
                assert isinstance(op, tensor.CollapseShapeOp)
                return tuple(product([shapes[0][a.value.data] for a in group]) for group in op.reassociation)
            case "tensor.extract_slice":
                assert isinstance(op, tensor.ExtractSliceOp)
                sizes = self.mixed(op.static_sizes, op.sizes)
                return tuple(sizes[axis] for axis in kept_axes(op))
            case "tosa.transpose":
                return tuple(shapes[0][axis] for axis in integers(op, "perms"))
            case "tosa.tile":
                return tuple(map(Expr.__mul__, *shapes))
            case "tosa.slice":
                sizes = [
                    n - start if size is const(-1) else size for n, start, size in zip(*shapes, strict=True)
                ]
                for extent, start, size in zip(*shapes[:2], sizes, strict=True):
                    self._require(op, start + size <= extent, "the slice ends past its operand")
                return tuple(sizes)
            case "tosa.pad":
                return tuple(n + shapes[1][2 * a] + shapes[1][2 * a + 1] for a, n in enumerate(shapes[0]))
            case "tosa.concat":
                columns = enumerate(zip(*shapes, strict=True))
                return tuple(sum(c, ZERO) if a == axis_of(op) else self._same(op, *c) for a, c in columns)
            case "tosa.matmul":
                self._same(op, shapes[0][2], shapes[1][1])
                return self._same(op, shapes[0][0], shapes[1][0]), shapes[0][1], shapes[1][2]
            case "tosa.gather":
                return self._same(op, shapes[0][0], shapes[1][0]), shapes[1][1], shapes[0][2]
            case "tosa.scatter" | "tosa.identity" | "tosa.reverse" | "tensor.cast":
                return shapes[0]
            case "rock.view":
                assert isinstance(op, rock.ViewOp)
                return self._fill(result, op.sizes)
            case "rock.iota" | "tensor.empty":
                return self._fill(result, op.operands)
            case "tensor.splat":
                return self._fill(result, op.operands[1:])
            case "tosa.argmax":
                return tuple(n for axis, n in enumerate(shapes[0]) if axis != axis_of(op))
            case name if name.startswith("tosa.reduce_"):
                return tuple(ONE if axis == axis_of(op) else n for axis, n in enumerate(shapes[0]))
            case _ if elementwise.is_elementwise(op):
                columns = zip(*(shape for shape in shapes if len(shape) == len(result)), strict=True)
                return tuple(self._same(op, *([n for n in c if n is not ONE] or [ONE])) for c in columns)
            case _:
                return None

    def _reshaped(self, op: Operation, old: Index, new: Index) -> Index:
        if (inferred := const(-1)) in new:
            rest = product(old) // product([n for n in new if n is not inferred])
            new = tuple(rest if n is inferred else n for n in new)
        self._require(op, equal(product(old), product(new)), "the number of elements would change")
        return new

    def _attention_results(self, op: rock.FusedGemmsOp) -> list[Index]:
        q, k, v = self.matrices(op)
        self._same(op, q[0], self._same(op, k[0], v[0]) * op.heads_per_kv)
        self._same(op, q[2], k[1])
        scores = q[0], q[1], self._same(op, k[2], v[1])
        self._require(
            op, equal(k[2] % op.splitKV.value.data, 0), "the key length is not divisible by splitKV"
        )
        for value in (*op.score_inputs, *op.mask_inputs):
            for extents in zip(scores, (ONE, *self.of(value))[-3:], strict=True):
                self._same(op, *extents)
        for value in (op.current_seq_len, op.prefix_offset, op.sinks):
            if value is not None and shape_of(value) != (1,):
                for extents in zip(scores, self.of(value), strict=False):
                    self._same(op, *extents)
        groups = q[0] * op.splitKV.value.data
        if op.row_starts is not None:
            groups = const(op.numHeadsQ.value.data)
            self._same(op, q[0], (self.of(op.row_starts)[0] - 1) * groups)
        if op.new_keys is not None and op.new_values is not None:
            for extents in zip(self.of(op.new_keys), (k[0], self.of(op.new_values)[1], k[1]), strict=True):
                self._same(op, *extents)
            self._same(op, k[0], self.of(op.new_values)[0])
        result = (groups, v[2], q[1]) if op.oTransposed else (groups, q[1], v[2])
        return [result[-len(shape_of(op.result)) :], (groups, q[1])]

    def _check_slice(self, op: tensor.ExtractSliceOp) -> None:
        lists = (op.static_offsets, op.offsets), (op.static_sizes, op.sizes), (op.static_strides, op.strides)
        for extent, start, size, step in zip(
            self.of(op.source), *(self.mixed(*x) for x in lists), strict=True
        ):
            inside = (start >= 0) & (step > 0) & (start + (size - 1) * step < extent)
            self._require(op, inside | equal(size, 0), "the slice lies outside its operand")

    def _check_view(self, op: rock.ViewOp) -> None:
        extents = self.of(op.result)
        if ZERO in extents:
            return
        variables = tuple(map(variable, extents))
        index = apply_affine_map(op.map.data, variables, [self.scalar(symbol) for symbol in op.symbols])
        if index is None:
            raise error_at(op, "rock.view: the map divides by a number that is not positive")
        for position, extent in zip(index, self.of(op.source), strict=True):
            lo, hi = least(position), greatest(position)
            used = [v for v in variables if position.uses(v)]
            # Ranges overestimate where an index is both divided and taken modulo, so then try every value.
            static = all(v.data.is_const for v in used) and position.leaves <= set(used)
            if static and ((lo >= 0) & (hi < extent)) is FALSE and math.prod(v.hi + 1 for v in used) < 2**24:
                grid = np.ix_(*(np.arange(v.hi + 1) for v in used))
                values = algebra.evaluate(position, dict(zip(used, grid, strict=True)))
                lo, hi = const(np.min(values)), const(np.max(values))
            self._require(op, (lo >= 0) & (hi < extent), "the map reads outside its source")
