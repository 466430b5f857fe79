"""Chooses the part of an FX graph that the matcher is shown for one softmax.

Only the flow of data counts here. Whether the part is attention is for the matcher to say.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from ..runtime.arrays import ELEMENT_TYPES
from .aten_rules import MATMULS, MOVES, REARRANGEMENTS, RESHAPES, arguments_of, aten, kind_of, rule_for
from .extents import has_known_sizes, settled
from .sdpa import KERNEL_FLOATS, SDPA

_MAX_NODES = 1000
"""Keeps the work for one layer bounded where masks or scores are handed from layer to layer."""


@dataclass(frozen=True)
class Region:
    nodes: list[Node]
    """Each after those that it reads. The last is the result."""
    inputs: list[Node]
    """The tensors that they read and do not compute. A symbolic float counts as a tensor."""
    factors: set[Node]
    """The nodes that only scale Q, K or V by a number."""


def value_of(node: Any) -> Any:
    return node.meta.get("val") if isinstance(node, Node) else node


def operands_of(node: Node) -> list[Node]:
    """Without integers and constant floats, which are known by their formulas."""
    nodes: list[Node] = []
    map_arg((arguments_of(node), node.kwargs), nodes.append)
    return [x for x in nodes if isinstance(value_of(x), torch.Tensor) or is_symbolic_float(value_of(x))]


def is_symbolic_float(value: Any) -> bool:
    return isinstance(value, torch.SymFloat) and not value.node.expr.is_number


def is_literal(node: Node) -> bool:
    """One number, as from `torch.tensor(0.0)`. Nothing can change it, unlike a parameter or a buffer."""
    return (
        node.op == "get_attr"
        and all(kind_of(user) is aten.lift_fresh_copy for user in node.users)
        and isinstance(value_of(node), torch.Tensor)
        and value_of(node).numel() == 1
    )


def softmaxes_of(graph: Graph) -> dict[Node, Node]:
    """The probabilities and statistics of every softmax, each with the `exp` that stands for it."""
    softmaxes: dict[Node, Node] = {}
    for node in graph.nodes:
        if (softmax := softmax_of(node, softmaxes)) is not None:
            softmaxes[node] = softmax
    return softmaxes


def softmax_of(node: Node, softmaxes: dict[Node, Node]) -> Node | None:
    """The `exp` of the softmax that this node is computed from, given those of the nodes before it."""
    if kind_of(node) is aten.exp and _is_summed(node):
        return node
    if rule_for(node) is None or kind_of(node) in MATMULS or node.target is SDPA:
        return None
    if kind_of(node) is aten.sum and kind_of(_before_moves(operands_of(node)[0])) is not aten.exp:
        return None  # a weighted sum, as of a router's experts
    return max((softmaxes[x] for x in operands_of(node) if x in softmaxes), default=None)


def _before_moves(node: Node) -> Node:
    while kind_of(node) in MOVES:
        node = operands_of(node)[0]
    return node


def _is_summed(node: Node) -> bool:
    return any(kind_of(x) is aten.sum or (kind_of(x) in MOVES and _is_summed(x)) for x in node.users)


def region_around(product: Node, weights: Collection[Node], opaque: Collection[Node]) -> Region:
    """`product` is an SDPA, or a matmul that reads one of `weights`. `opaque` nodes are left to PyTorch."""
    tail = _tail(product, weights, opaque)
    chosen = {product, *tail}

    def choose(starts: list[Node], accepts: Callable[[Node], bool]) -> list[Node]:
        """Goes back from `starts`, nearest first. Gives the matmuls that it ends at."""
        reached, matmuls = list(starts), list[Node]()
        for node in reached:
            if node in chosen or node in opaque or len(chosen) >= _MAX_NODES:
                continue
            if accepts(node) and is_translatable(node):
                chosen.add(node)
                if kind_of(node) in MATMULS:
                    matmuls.append(node)
                    reached += operands_of(node)[:-2]
                else:
                    reached += operands_of(node)
        return matmuls

    operands = operands_of(product)
    if product.target is SDPA:
        matrices = operands[:3]
        choose(operands[3:], lambda node: node.target is not SDPA and kind_of(node) not in MATMULS)
    else:
        starts = [x for node in (product, *tail) for x in operands_of(node) if x in weights]
        firsts = choose(starts, lambda node: node.target is not SDPA)
        matrices = [x for node in (product, *firsts) for x in operands_of(node)[-2:]]
    others = chosen.copy()
    choose(matrices, _is_read_through)
    return Region(*_in_order([product, *tail][-1], chosen), set(filter(_is_factor, chosen - others)))


def is_translatable(node: Node) -> bool:
    values = [value_of(x) for x in (node, *operands_of(node))]
    return (
        (rule_for(node) is not None or is_literal(node))
        and isinstance(values[0], torch.Tensor)
        and all(has_known_sizes(value_of(x)) for x in (node, *node.all_input_nodes))
        and all(_is_plain(value) for value in values if isinstance(value, torch.Tensor))
    )


def _is_plain(x: torch.Tensor) -> bool:
    is_computed_in = x.dtype in ELEMENT_TYPES and x.dtype != torch.float8_e4m3fn
    return is_computed_in and x.layout == torch.strided and all(settled(n) != 0 for n in x.shape)


def _is_read_through(node: Node) -> bool:
    """Whether a kernel may take Q, K or V from before this node.

    A projection is taken once it has been split into heads: that view is free, and has plain strides.
    """
    source = node
    while kind_of(source) in (*RESHAPES, aten.slice, aten.select):
        source = operands_of(source)[0]
    return kind_of(source) in MOVES or _is_factor(source)


def _is_factor(node: Node) -> bool:
    scales = kind_of(node) in (aten.mul, aten.div) and not node.kwargs
    return scales and operands_of(node) == [node.args[0]] and value_of(node).is_floating_point()


def _tail(product: Node, weights: Collection[Node], opaque: Collection[Node]) -> list[Node]:
    """The sole users that rearrange the product or divide it by the sum, up to the last dense one."""
    tail, node = list[Node](), product
    while len(node.users) == 1:
        node = next(iter(node.users))
        divides = kind_of(node) in (aten.div, aten.mul) and any(x in weights for x in operands_of(node))
        if not (divides or kind_of(node) in REARRANGEMENTS) or node in opaque:
            break
        if not is_translatable(node) or value_of(node).dtype not in KERNEL_FLOATS:
            break
        tail.append(node)
    while tail and not value_of(tail[-1]).is_contiguous():
        tail.pop()
    return tail


def _in_order(result: Node, chosen: set[Node]) -> tuple[list[Node], list[Node]]:
    """The nodes and their inputs. The order depends only on what reads what, so layers get equal text."""
    nodes, inputs, seen, stack = list[Node](), list[Node](), set[Node](), [(result, False)]
    while stack:
        node, operands_done = stack.pop()
        if operands_done:
            nodes.append(node)
        elif node not in seen:
            seen.add(node)
            if node in chosen:
                stack += [(node, True), *((x, False) for x in reversed(operands_of(node)))]
            else:
                inputs.append(node)
    return nodes, inputs
