"""A region of an FX graph as a TOSA function."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import sympy
import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node
from torch.fx.node import map_arg
from xdsl.dialects import arith, cf
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    IndexType,
    IntegerAttr,
    ModuleOp,
    NameLoc,
    NoneAttr,
    StringAttr,
    TensorType,
)
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.ir import Region as Body

from ..analysis.algebra import equal
from ..analysis.expr import TRUE, Expr, Index
from ..analysis.shapes import MAX_EXTENT
from ..runtime.arrays import ELEMENT_TYPES
from .aten_rules import Call, arguments_of, rule_for, scale_matrix
from .extents import Size, Untranslatable, formula_of, settled, solve_sizes, symbols_in, to_expr
from .regions import Region, is_literal, value_of
from .tosa_writer import Tensor, Writer

_NOT_THE_USERS = str(Path(torch.__file__).parent), str(Path(__file__).parent)


class NoRule(Exception):
    def __init__(self, node: Node):
        self.node = node


def place_of(meta: Mapping[str, Any]) -> str:
    """The `file:line` of a node's innermost frame outside PyTorch and attnc, or else its module's class."""
    frames = re.findall(r'File "(.*?)", line (\d+)', meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(_NOT_THE_USERS)]
    modules = [
        (getattr(kind, "__name__", str(kind)),) for _, kind in meta.get("nn_module_stack", {}).values()
    ]
    return ":".join((own or modules or frames or [("<unknown>",)])[-1])


class Translation:
    """The function takes the region's inputs, and then the integers that are not among their sizes.

    `integers` has the graph's node for each symbol. Raises NoRule for a node that must stay in PyTorch.
    """

    def __init__(self, region: Region, integers: Mapping[sympy.Symbol, Node]):
        self._arguments: dict[SSAValue, Node] = {}
        self.origins: dict[Operation, Node] = {}
        """The node that each op was written for."""
        self._sizes: dict[tuple[SSAValue, int], Size] = {}
        self._symbols: dict[sympy.Symbol, Expr] = {}
        self._tensors: dict[Node, Tensor] = {}
        self._range_checks: dict[SSAValue, list[Operation]] = {}
        self._return = returned = ReturnOp()
        self._block = Block([returned])
        self.function = FuncOp("main", ((), ()), Body(self._block))
        self.module = ModuleOp([self.function])
        self._declare(region, integers)
        for node in region.nodes:
            written = returned.prev_op
            try:
                self._tensors[node] = self._translate(node, node in region.factors)
            except Untranslatable:
                raise NoRule(node) from None
            location, op = NameLoc(StringAttr(place_of(node.meta)), NoneAttr()), returned.prev_op
            while op is not None and op is not written:
                op.location, self.origins[op], op = location, node, op.prev_op
        returned.operands = [self._tensors[region.nodes[-1]].value]
        self.function.update_function_type()

    def size_of(self, argument: SSAValue, axis: int | None) -> Size:
        """What a `?` of a tensor argument stands for, or an integer argument."""
        return value_of(self._arguments[argument]) if axis is None else self._sizes[argument, axis]

    def drop_unused_arguments(self) -> list[Node]:
        """Gives the others. An integer that cancels out must not make every call look like a new one."""
        for argument in reversed(self._block.args):
            checks = self._range_checks.get(argument, [])
            if all(use.operation in checks for use in argument.uses):
                for op in reversed(checks):
                    self._block.erase_op(op)
                self._block.erase_arg(argument)
        self.function.update_function_type()
        return [self._arguments[argument] for argument in self._block.args]

    def _declare(self, region: Region, integers: Mapping[sympy.Symbol, Node]) -> None:
        tensors = {node: self._add_tensor(node) for node in region.inputs}
        formulas = [formula_of(size) for size in self._sizes.values()]
        solved = solve_sizes(formulas)
        scalars = {
            symbol: self._add_integer(integers[symbol])
            for symbol in symbols_in([*formulas, *_integers_in(region)])
            if symbol in integers and symbol not in solved
        }
        self._writer = writer = Writer(self.function)
        extents = [writer.shapes.of(value)[axis] for value, axis in self._sizes]
        self._symbols = {symbol: writer.shapes.scalar(value) for symbol, value in scalars.items()}
        try:
            for symbol, (position, rest) in solved.items():
                self._symbols[symbol] = extents[position] - to_expr(rest, self._symbols)
            for extent, formula in zip(extents, formulas, strict=True):
                if (same := equal(extent, to_expr(formula, self._symbols))) is not TRUE:
                    check = cf.AssertOp(writer.builder.sizes.value(same), "the extents do not fit together")
                    writer.builder.sizes.builder.insert(check)
        except Untranslatable:
            raise NoRule(region.nodes[-1]) from None
        for node, value in tensors.items():
            sizes, dtype = _signature(node)
            self._tensors[node] = writer.tensor(value, self._shape(sizes), dtype)

    def _add_argument(self, node: Node, type: Any) -> BlockArgument:
        argument = self._block.insert_arg(type, len(self._block.args))
        self._arguments[argument] = node
        return argument

    def _add_tensor(self, node: Node) -> BlockArgument:
        sizes, dtype = _signature(node)
        shape = [size if isinstance(size, int) else DYNAMIC_INDEX for size in sizes]
        argument = self._add_argument(node, TensorType(ELEMENT_TYPES[dtype], shape))
        self._sizes |= {(argument, axis): n for axis, n in enumerate(sizes) if not isinstance(n, int)}
        return argument

    def _add_integer(self, node: Node) -> BlockArgument:
        """The bounds that it keeps to become guards in PyTorch, and assertions that the analysis reads."""
        argument, number = self._add_argument(node, IndexType()), value_of(node)
        known = number.node.shape_env.bound_sympy(formula_of(number))
        lo, hi = int(max(known.lower, 0)), int(min(known.upper, MAX_EXTENT))
        checks = self._range_checks[argument] = list[Operation]()
        for predicate, bound, holds in (("sge", lo, operator.ge), ("sle", hi, operator.le)):
            if holds(number, bound):
                limit = arith.ConstantOp(IntegerAttr(bound, IndexType()))
                test = arith.CmpiOp(argument, limit, predicate)
                checks += [limit, test, cf.AssertOp(test, "an integer is out of range")]
        self._block.insert_ops_before(checks, self._return)
        return argument

    def _expr(self, size: Size) -> Expr:
        return to_expr(formula_of(size), self._symbols)

    def _shape(self, sizes: Any) -> Index:
        return tuple(self._expr(settled(size)) for size in sizes)

    def _translate(self, node: Node, is_factor: bool) -> Tensor:
        result = value_of(node)
        if is_literal(node):
            with unset_fake_temporarily():
                number = operator.attrgetter(str(node.target))(node.graph.owning_module).item()
            return self._writer.scalar(number, result.dtype, result.ndim)
        rule = scale_matrix if is_factor else rule_for(node)
        assert rule is not None
        call = Call(node, self._writer, self._shape(result.shape), result.dtype, self._expr)
        args, options = map_arg((arguments_of(node), node.kwargs), self._operand)
        return rule(call, *args, **options)

    def _operand(self, node: Node) -> Any:
        if node in self._tensors:
            return self._tensors[node]
        value = value_of(node)
        if isinstance(value, torch.SymFloat | float):
            return float(formula_of(value))
        if not isinstance(value, torch.SymInt | int):
            raise Untranslatable
        return int(value) if formula_of(value).is_Integer else value


def _signature(node: Node) -> tuple[list[Size], torch.dtype]:
    value = value_of(node)
    if isinstance(value, torch.SymFloat):
        return [], torch.float64
    return [settled(size) for size in value.shape], value.dtype


def _integers_in(region: Region) -> list[Any]:
    values = [value_of(x) for node in region.nodes for x in node.all_input_nodes]
    values += [size for node in region.nodes for size in value_of(node).shape]
    return [formula_of(value) for value in values if isinstance(value, torch.SymInt)]
