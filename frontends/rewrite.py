"""Replaces each attention in an ATen graph with one call of its kernel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from xdsl.dialects.builtin import ModuleOp

from ..dialects.diagnostics import CompileError
from ..passes import TosaToRock
from ..runtime.scheduler import Scheduler
from .aten_rules import MATMULS, aten, kind_of, prims
from .extents import formula_of
from .fusion import Attempt, fuse_around
from .python_floats import make_constant
from .regions import is_translatable, operands_of, softmaxes_of, value_of
from .run_op import RUN, one_line
from .sdpa import NEEDS_GRADIENTS, SDPA


@dataclass
class Finding:
    """What became of one softmax."""

    softmax: Node
    """Its `exp`, or the SDPA that holds it."""
    attempt: Attempt | None = None
    """None if the matcher was not asked."""
    obstacle: str | None = None
    """What keeps it in PyTorch, whatever the matcher says."""
    is_fused: bool = False
    stays: bool = True
    """Whether the graph still computes the probabilities."""


def rewrite(graph: Graph, matcher: TosaToRock, has_backward: bool, floats: dict[int, str]) -> list[Finding]:
    """The graph must be functional and decomposed, as Inductor gets it. `floats` is from `float_inputs`."""
    integers = {
        formula_of(value_of(node)): node
        for node in graph.find_nodes(op="placeholder")
        if isinstance(value_of(node), torch.SymInt) and isinstance(formula_of(value_of(node)), sympy.Symbol)
    }
    softmaxes = softmaxes_of(graph)
    obstacle = NEEDS_GRADIENTS if has_backward else None
    findings = {x: Finding(x, obstacle=obstacle) for x in graph.nodes if softmaxes.get(x) is x}
    findings |= {x: Finding(x) for x in graph.find_nodes(op="call_function", target=SDPA)}
    order, erased = list(graph.nodes), set[Node]()
    for node in order:
        if node.target is SDPA:
            finding = findings[node]
        elif kind_of(node) in MATMULS and (read := [x for x in operands_of(node)[-2:] if x in softmaxes]):
            finding = findings[max(softmaxes[x] for x in read)]
        else:
            continue
        if finding.obstacle is not None or finding.softmax in erased or not is_translatable(node):
            continue
        attempt = fuse_around(node, softmaxes, integers, matcher)
        if attempt.fused is None:
            finding.attempt = finding.attempt or attempt
            continue
        finding.attempt, finding.obstacle = attempt, _unsupported(attempt.fused, value_of(node).device)
        if finding.obstacle is None:
            erased |= _replace(graph, attempt, one_line(attempt.fused))
            finding.is_fused, finding.stays = True, finding.softmax not in erased
    attempts = [finding.attempt for finding in findings.values() if finding.attempt]
    make_constant([node for attempt in attempts for node in attempt.arguments], floats)
    return [findings[node] for node in order if node in findings]


def _unsupported(module: ModuleOp, device: torch.device) -> str | None:
    try:
        Scheduler(module, None).target(device)
    except CompileError as error:
        return str(error).partition("error: ")[2]
    return None


def _replace(graph: Graph, attempt: Attempt, mlir: str) -> set[Node]:
    """Gives the nodes that were erased."""
    old = attempt.region.nodes[-1]
    example = value_of(old)

    def call(op: Any, *args: Any, **options: Any) -> Node:
        node = graph.call_function(op, args, options)
        with example.fake_mode, enable_python_dispatcher():
            value = op(*map_arg(args, value_of), **options)
        node.meta = {key: x for key, x in old.meta.items() if key != "tensor_meta"} | {"val": value}
        return node

    def on_device(node: Node) -> Node:
        """PyTorch lets a float or a CPU tensor of rank 0 meet tensors on any device."""
        if isinstance(value_of(node), torch.SymFloat):
            return call(aten.scalar_tensor.default, node, dtype=torch.float64, device=example.device)
        if value_of(node).device != example.device:
            return call(prims.device_put.default, node, example.device)
        return node

    integers = [x for x in attempt.arguments if isinstance(value_of(x), torch.SymInt)]
    with graph.inserting_before(old):
        tensors = [on_device(x) for x in attempt.arguments if x not in integers]
        old.replace_all_uses_with(call(RUN, mlir, tensors, integers))
    return _erase_unused(graph, old)


def _erase_unused(graph: Graph, start: Node) -> set[Node]:
    erased, pending = set[Node](), [start]
    while pending:
        node = pending.pop()
        if node.op == "call_function" and not (node in erased or node.users or node.is_impure()):
            pending += node.all_input_nodes
            graph.erase_node(node)
            erased.add(node)
    return erased
