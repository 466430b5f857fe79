"""`dynamic=True` makes every Python float an input of the graph. A scale should be a kernel's constant."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch.fx import GraphModule, Node


def float_inputs(module: GraphModule) -> dict[int, str]:
    """The name of each such input of Dynamo's graph, by its position.

    Without `dynamic=True` a float is an input only once it has been seen to change, and so it stays one.
    """
    if torch._dynamo.config.assume_static_by_default:
        return {}
    inputs = (node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder"))
    numbers = enumerate(getattr(x, "item_memo", None) for x in inputs)
    return {n: str(x.node._expr) for n, x in numbers if isinstance(x, torch.SymFloat) and x.node.has_hint()}


def make_constant(arguments: Iterable[Node], floats: dict[int, str]) -> None:
    """If one of these ATen nodes is such an input, Dynamo starts again, as it does for ops that need it."""
    positions = (getattr(node.meta.get("desc"), "idx", None) for node in arguments)
    names = [floats[n] for n in positions if n in floats and not TensorifyState.should_specialize(floats[n])]
    for name in names:
        TensorifyState.specialize(name)
    if names:
        raise TensorifyScalarRestartAnalysis
