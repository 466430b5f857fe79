"""Builds a kernel's IR from expressions whose leaves are tiles.

A tile has named axes. Operands are broadcast by name, so `rows + keys` is a matrix.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import (
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    IntegerAttr,
    MemRefType,
    NoneAttr,
    StringAttr,
    TensorType,
    UnitAttr,
    f32,
    i1,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, BlockArgument, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ..analysis.algebra import all_of, select
from ..analysis.expr import FALSE, TRUE, Expr, Index, Kind, const, leaf, loads_in, range_of
from ..analysis.layout import Access
from ..analysis.tracer import access_of
from ..dialects import blockwise
from ..dialects.constants import dense_attribute
from ..dialects.hopper import Layout, LayoutAttr, RelayoutOp
from ..dialects.types import element_of, shape_of
from ..passes.materialize import Materializer, wrapped

SPLITS, ROWS, KEY_TILES, KEYS, HEAD = range(5)
"""The places of the axes that tiles have."""


@dataclass(frozen=True, order=True)
class Axis:
    place: int
    """Axes of one tile are sorted by this."""
    size: int
    layout: Layout | None = None
    """In a Hopper kernel: that of a matrix with this as its last axis, or for rows, of their scores."""


Axes = tuple[Axis, ...]
State = dict[str, Expr]
"""The named values that a loop or a branch hands on."""


def axes_of(*exprs: Expr) -> Axes:
    return tuple(sorted({axis for expr in exprs for x in expr.leaves if x.op == "tile" for axis in x.data}))


def tile_type(element: Attribute, axes: Axes) -> Attribute:
    if not axes:
        return element
    shape, layout = [axis.size for axis in axes], axes[-1].layout
    if layout is None:
        return TensorType(element, shape)
    return TensorType(
        element, shape, LayoutAttr(layout.without(int(axes[0].place < KEYS)) if len(axes) == 1 else layout)
    )


def _holding(element: Attribute, like: SSAValue) -> Attribute:
    return (
        TensorType(element, like.type.shape, like.type.encoding)
        if isinstance(like.type, TensorType)
        else element
    )


def _over(axes: Axes) -> Expr:
    """Stands for a shape."""
    return leaf("tile", Kind.INT, axes)


class TileBuilder(Materializer):
    def __init__(self) -> None:
        self.block = Block()
        super().__init__(InsertPoint.at_end(self.block))
        self.arguments: dict[SSAValue | Expr, BlockArgument] = {}
        """The kernel's argument for each tensor, descriptor or run-time extent of the host."""
        self.guards: dict[Expr, Expr] = {}
        """A load whose index uses one of these leaves happens only where its guard holds."""

    # Values

    def argument(self, source: SSAValue | Expr, name: str, is_pool: bool = False) -> BlockArgument:
        if source not in self.arguments:
            if isinstance(source, Expr):
                type = self.type_for(source)
            elif isinstance(source.type, TensorType):
                type = MemRefType(
                    element_of(source),
                    shape_of(source),
                    memory_space=blockwise.POOL if is_pool else NoneAttr(),
                )
            else:
                type = source.type
            self.arguments[source] = self.block.insert_arg(type, len(self.block.args))
            self.arguments[source].name_hint = name
        return self.arguments[source]

    def bind(
        self, value: SSAValue, axes: Axes, name: str | None = None, bounds: tuple[int, int] | None = None
    ) -> Expr:
        """A leaf for an SSA value. An integer has the range of its type unless `bounds` are known."""
        value.name_hint = value.name_hint or name
        lo, hi = bounds or range_of(element_of(value))
        result = leaf("tile", Kind.of(element_of(value)), axes, lo, hi)
        self.values[result] = value
        return result

    def let(self, name: str, expr: Expr, lo: int | None = None, hi: int | None = None) -> Expr:
        """Computes `expr` here, under a name. `lo` and `hi` are bounds that its range does not show."""
        if not expr.args and (lo is None or lo <= expr.lo) and (hi is None or expr.hi <= hi):
            if expr.op == "tile":
                self.values[expr].name_hint = self.values[expr].name_hint or name
            return expr
        known = _ranged(
            expr.lo if lo is None else max(lo, expr.lo), expr.hi if hi is None else min(hi, expr.hi)
        )
        if expr.is_const or (expr.kind is Kind.INT and known.lo == known.hi):
            return expr if expr.is_const else const(known.lo)
        type = self.type_for(known if expr.kind is Kind.INT else expr)
        return self.bind(self.value(expr, type), axes_of(expr), name, (known.lo, known.hi))

    def reuse(self, expr: Expr, known: Expr) -> None:
        """From here to the end of the block, `expr` is not computed, since it equals the leaf `known`."""
        if axes_of(expr) == axes_of(known):
            self.values[expr] = self.value(known)

    def start_loads(self, *exprs: Expr) -> None:
        """Issues here what they load, so that it is under way before anything waits for it."""
        for load in loads_in(*exprs):
            self.value(load)

    def fill(self, expr: Expr, axes: Axes) -> Expr:
        """`expr` broadcast to at least these axes."""
        axes = axes_of(expr, _over(axes))
        return (
            expr
            if axes == axes_of(expr)
            else self.bind(self.value(expr, like=_over(axes)), axes, bounds=(expr.lo, expr.hi))
        )

    def lanes(self, axis: Axis, name: str | None = None) -> Expr:
        value = self.insert(blockwise.RangeOp.create(result_types=[tile_type(i32, (axis,))]))
        return self.bind(value, (axis,), name, (0, axis.size - 1))

    def program_id(self, programs: Expr) -> Expr:
        value = self.insert(blockwise.ProgramIdOp.create(result_types=[i32]))
        return self.bind(value, (), "program", (0, min(programs.hi, 2**31) - 1))

    # Tile ops

    def dot(
        self, a: Expr, b: Expr, type: Attribute, addend: Expr | None = None, split_tf32: bool = False
    ) -> Expr:
        """Sums over the last axis of `a`, with operands of this element type."""
        (rows, shared), other = axes_of(a), axes_of(b)
        axes = rows, other[other[0] == shared]
        left, right = self.value(a, type), self.value(b, type)
        if other[0] != shared:
            flipped = tile_type(type, other[::-1])
            right = self.insert(blockwise.TransposeOp.create(operands=[right], result_types=[flipped]))
        product = blockwise.DotOp.build(
            operands=[left, right, None if addend is None else self.value(addend)],
            properties={"split_tf32": UnitAttr() if split_tf32 and type == f32 else None},
            result_types=[tile_type(f32 if Kind.of(type).is_float else i32, axes)],
        )
        return self.bind(self.insert(product), axes)

    def reduce(self, kind: str, expr: Expr, axis: Axis) -> Expr:
        """`sum`, `min` or `max`. On booleans the last two are "all" and "any"."""
        axes = axes_of(expr)
        if axis not in axes:
            assert kind != "sum"
            return expr
        if expr.kind is Kind.BOOL:
            return self.reduce(kind, select(expr, 1, 0), axis) > 0
        kept = tuple(other for other in axes if other != axis)
        whole = expr * axis.size if kind == "sum" and expr.kind is Kind.INT else expr
        type = self.type_for(whole)
        reduction = blockwise.ReduceOp.create(
            operands=[self.value(expr, type)],
            properties={"kind": StringAttr(kind), "axis": IntegerAttr(axes.index(axis), i64)},
            result_types=[tile_type(type, kept)],
        )
        return self.bind(self.insert(reduction), kept, bounds=(whole.lo, whole.hi))

    def cumulative_sum(self, expr: Expr) -> Expr:
        value = self.value(expr)
        return self.bind(
            self.insert(blockwise.CumulativeSumOp.create(operands=[value], result_types=[value.type])),
            axes_of(expr),
        )

    def relayout(self, expr: Expr, type: Attribute, axes: Axes, name: str | None = None) -> Expr:
        """The same tile in this element type, on axes of the same sizes but another layout."""
        if axes == axes_of(expr):
            return self.bind(self.value(expr, type), axes, name)
        moved = RelayoutOp.create(operands=[self.value(expr, type)], result_types=[tile_type(type, axes)])
        return self.bind(self.insert(moved), axes, name)

    def load(self, access: Access, name: str, axes: Axes, mask: Expr = TRUE, coherent: bool = False) -> Expr:
        return self.bind(self._load(access, axes, mask, coherent), axes, name)

    def store(self, expr: Expr, access: Access, axes: Axes, mask: Expr) -> None:
        value = self.value(expr, element_of(access.value), _over(axes))
        self.builder.insert(blockwise.StoreOp.build(operands=[value, *self.address(access, axes, mask)]))

    def prefetch(self, access: Access, axes: Axes) -> None:
        self.builder.insert(blockwise.PrefetchOp.build(operands=self.address(access, axes, TRUE)[:2]))

    def load_block(self, descriptor: SSAValue, index: Index, name: str, axes: Axes) -> Expr:
        assert isinstance(descriptor.type, blockwise.DescriptorType)
        block = blockwise.LoadBlockOp.build(
            operands=[self.arguments[descriptor], [self.value(position, i32) for position in index]],
            result_types=[tile_type(descriptor.type.block.element_type, axes)],
        )
        return self.bind(self.insert(block), axes, name)

    def _load(self, access: Access, axes: Axes, mask: Expr, coherent: bool = False) -> SSAValue:
        load = blockwise.LoadOp.build(
            operands=self.address(access, axes, mask),
            properties={"coherent": UnitAttr() if coherent else None},
            result_types=[tile_type(element_of(access.value), axes)],
        )
        return self.insert(load)

    def address(self, access: Access, axes: Axes, mask: Expr) -> list[SSAValue | list[SSAValue] | None]:
        whole = _over(axes)
        indices = [self.value(x, like=whole if axes_of(x) else x) for x in access.index]
        buffer = self.argument(access.value, access.value.name_hint or "input")
        return [buffer, indices, None if mask is TRUE else self.value(mask, like=whole)]

    # Control flow

    def loop(
        self,
        name: str,
        start: Expr,
        end: Expr,
        step: int,
        state: State,
        body: Callable[[Expr, State], State],
        hint: str | None = None,
    ) -> State:
        """`hint` is `blockwise.PREFETCH` or `blockwise.UNROLL`."""
        last = end.hi - 1
        if start.is_const:
            last -= (last - start.data) % step
        type = self.type_for(start, end + step)
        bounds = [self.value(x, type) for x in (start, end, const(step))]
        initial = [self.value(x, self._carried(x)) for x in state.values()]
        block = Block(arg_types=[type, *(value.type for value in initial)])

        def build() -> State:
            counter = self.bind(block.args[0], (), name, (start.lo, max(last, start.lo)))
            return body(counter, self._rebind(block.args[1:], state))

        self._fill_block(block, build, state)
        loop = self.builder.insert(scf.ForOp(bounds[0], bounds[1], bounds[2], initial, block))
        if hint is not None:
            loop.attributes[hint] = UnitAttr()
        return self._rebind(loop.results, state)

    def loop_while(
        self, state: State, condition: Callable[[State], Expr], body: Callable[[State], State]
    ) -> State:
        initial = [self.value(x, self._carried(x)) for x in state.values()]
        types = [value.type for value in initial]
        before, after = Block(arg_types=types), Block(arg_types=types)
        with self.inside(before):
            test = self.value(condition(self._rebind(before.args, state)))
            self.builder.insert(scf.ConditionOp(test, *before.args))
        self._fill_block(after, lambda: body(self._rebind(after.args, state)), state)
        loop = scf.WhileOp(initial, types, Region(before), Region(after))
        return self._rebind(self.builder.insert(loop).results, state)

    def branch(
        self,
        condition: Expr,
        then: Callable[[], State],
        otherwise: Callable[[], State] = dict,
        like: State | None = None,
    ) -> State:
        """Both sides give values with the names, shapes and ranges of `like`."""
        if condition.is_const:
            return otherwise() if condition is FALSE else then()
        test, blocks, like = self.value(condition), (Block(), Block()), like or {}
        for block, build in zip(blocks, (then, otherwise), strict=True):
            self._fill_block(block, build, like)
        types = [tile_type(self._carried(x), axes_of(x)) for x in like.values()]
        return self._rebind(
            self.builder.insert(scf.IfOp(test, types, Region(blocks[0]), Region(blocks[1]))).results, like
        )

    def _fill_block(self, block: Block, build: Callable[[], State], like: State) -> None:
        with self.inside(block):
            state = build()
            self.builder.insert(
                scf.YieldOp(*(self.value(state[name], self._carried(x), x) for name, x in like.items()))
            )

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer = self.builder.insertion_point, self.values
        self.builder.insertion_point, self.values = InsertPoint.at_end(block), self.values.new_child()
        yield
        self.builder.insertion_point, self.values = outer

    def _carried(self, expr: Expr) -> Attribute:
        """A tile of narrow floats is handed on as it is."""
        return (
            element_of(self.values[expr]) if expr.op == "tile" and expr.kind.is_float else self.type_for(expr)
        )

    def _rebind(self, values: Sequence[SSAValue], state: State) -> State:
        pairs = zip(values, state.items(), strict=True)
        return {name: self.bind(value, axes_of(x), name) for value, (name, x) in pairs}

    # What the materializer needs

    def inputs_of(self, expr: Expr) -> Sequence[Expr]:
        return expr.args[1:] if expr.op == "load" else expr.args

    def unknown(self, expr: Expr) -> SSAValue:
        if expr.op == "symbol":
            return self.argument(expr, "extent")
        guards = (guard for lanes, guard in self.guards.items() if expr.uses(lanes))
        return self._load(access_of(expr), axes_of(expr), all_of(*guards))

    def constant(self, number: float, type: Attribute, like: Expr) -> SSAValue:
        if not (axes := axes_of(like)):
            return super().constant(number, type, like)
        splat = np.broadcast_to(
            number if Kind.of(type).is_float else wrapped(number), [axis.size for axis in axes]
        )
        return self.insert(
            arith.ConstantOp(
                DenseIntOrFPElementsAttr(
                    cast(TensorType[Any], tile_type(type, axes)), dense_attribute(splat, type).data
                )
            )
        )

    def spread(self, value: SSAValue, expr: Expr, like: Expr) -> SSAValue:
        old, new = axes_of(expr), axes_of(like)
        if old == new:
            return value
        if old and old[0].layout != new[-1].layout:
            row = replace(old[0], layout=new[-1].layout)
            value = self.insert(
                RelayoutOp.create(operands=[value], result_types=[tile_type(element_of(value), (row,))])
            )
        broadcast = blockwise.BroadcastOp.create(
            operands=[value],
            properties={"axes": DenseArrayBase.from_list(i64, [new.index(axis) for axis in old])},
            result_types=[tile_type(element_of(value), new)],
        )
        return self.insert(broadcast)

    def convert(self, value: SSAValue, type: Attribute) -> SSAValue:
        return super().convert(value, _holding(type, value))

    def compare(self, op: str, a: SSAValue, b: SSAValue) -> SSAValue:
        if not shape_of(a):
            return super().compare(op, a, b)
        type, properties = _holding(i1, a), {"predicate": StringAttr(op)}
        return self.insert(
            blockwise.CompareOp.create(operands=[a, b], properties=properties, result_types=[type])
        )

    def select(self, condition: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
        if not shape_of(a):
            return super().select(condition, a, b)
        return self.insert(blockwise.SelectOp.create(operands=[condition, a, b], result_types=[a.type]))


def _ranged(lo: int, hi: int) -> Expr:
    return leaf("range", Kind.INT, None, lo, hi)
