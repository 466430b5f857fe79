"""`attnc.explain`: what the `torch.compile` backend makes of each softmax in a function, and why."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import torch
from torch._C._dynamo.eval_frame import _debug_get_cache_entry_list, reset_code
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._guards import TracingContext
from torch.fx import GraphModule, Node, map_arg
from xdsl.dialects.builtin import ModuleOp, StringAttr

from ..dialects.functions import entry_function
from ..dialects.printer import to_text
from ..lowering import explain as report
from ..lowering.targets import TARGETS, Target
from ..passes import TosaToRock
from ..runtime.scheduler import Scheduler
from .aten_rules import MATMULS, kind_of, rule_for
from .attention_op import module_of
from .backend import tracing
from .python_floats import float_inputs
from .regions import softmax_of, value_of
from .rewrite import Finding, rewrite
from .sdpa import HAS_DROPOUT, Refusals
from .translation import place_of

_NO_LIMIT = 2**20


@dataclass
class Explanation:
    """Its `str()` is the report."""

    reports: list[str] = field(default_factory=list, repr=False)
    """One for each softmax."""
    modules: list[ModuleOp] = field(default_factory=list, repr=False)
    fused: int = 0
    """How many attentions became a kernel."""

    def __str__(self) -> str:
        return report.joined(self.reports)

    @property
    def mlir(self) -> str:
        """A function for each softmax that the matcher saw: fused, or else the TOSA that it refused."""
        functions = [entry_function(module).clone() for module in self.modules]
        for number, function in enumerate(functions[1:], 1):
            function.sym_name = StringAttr(f"main_{number}")
        return to_text(ModuleOp(functions))


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Calls `fn` once, with its attention fused and without Inductor."""
    if not callable(fn):
        raise TypeError(
            f"explain takes a function, not {type(fn).__name__}; for a file, run attn-opt --explain"
        )
    backend = ExplainingBackend()
    limits = {"recompile_limit": _NO_LIMIT, "accumulated_recompile_limit": _NO_LIMIT}
    try:
        with torch._dynamo.config.patch(limits):
            torch.compile(getattr(fn, "_orig_mod", fn), backend=backend, dynamic=False)(*args, **kwargs)
    finally:
        # What is compiled here would count against the caller's own limit of recompilations.
        for code in backend.first_compiled:
            reset_code(code)
    return backend.explanation


class ExplainingBackend:
    """Rewrites graphs as the `attnc` backend does, but then runs them op by op."""

    def __init__(self) -> None:
        self.explanation = Explanation()
        self.graphs: list[GraphModule] = []
        self.first_compiled: list[CodeType] = []
        """The code for which Dynamo held nothing before."""

    def __call__(self, module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        if not _debug_get_cache_entry_list(code := TracingContext.get().traced_code[0]):
            self.first_compiled.append(code)
        refusals, floats = Refusals(), float_inputs(module)

        def rewritten(has_backward: bool, traced: GraphModule, _: Any) -> Any:
            findings: list[Finding] = []
            for part in (x for x in traced.modules() if isinstance(x, GraphModule)):
                findings += rewrite(part.graph, TosaToRock(), has_backward, floats)
                part.recompile()
                for node in part.graph.nodes:
                    self._record_call(node)
            self._record(refusals, findings)
            self.graphs.append(traced)
            return make_boxed_func(traced)

        with tracing(module, refusals) as decompositions:
            return aot_autograd(
                inference_compiler=functools.partial(rewritten, False),
                fw_compiler=functools.partial(rewritten, True),
                bw_compiler=lambda backward, _: make_boxed_func(backward),
                decompositions=decompositions,
                keep_inference_input_mutations=True,
            )(module, example_inputs)

    def _record_call(self, node: Node) -> None:
        """A call of `attnc.attention` has no softmax in the graph. One that writes is inside another op."""
        title = f"{place_of(node.meta)}: attnc.attention is one rock.attention"
        if node.target is torch.ops.attnc.attention.default:
            module = module_of(*map_arg(node.args, value_of))
            details = report.explain(module.clone(), _target(module, node.all_input_nodes[0]))
            self.explanation.modules.append(module)
            self.explanation.reports.append("\n".join([title, *details.splitlines()[1:]]))
        elif node.args and node.args[0] is torch.ops.attnc.append_and_attend.default:
            self.explanation.reports.append(f"{title}, which also writes the cache")
        else:
            return
        self.explanation.fused += 1

    def _record(self, refusals: Refusals, findings: Sequence[Finding]) -> None:
        explanation, left = self.explanation, [(place_of(meta), reason) for meta, reason in refusals.entries]
        explanation.reports += [report.not_fused(place, "the call itself", reason) for place, reason in left]
        for finding in findings:
            # PyTorch may spell an SDPA that was left to it as a softmax, which is reported already.
            if finding.is_fused or place_of(finding.softmax.meta) not in dict(left):
                explanation.reports.append(_report(finding))
                explanation.fused += finding.is_fused
                if finding.attempt and (shown := finding.attempt.fused or finding.attempt.source):
                    explanation.modules.append(shown)


def _report(finding: Finding) -> str:
    place, attempt = place_of(finding.softmax.meta), finding.attempt
    if finding.obstacle is not None:
        return report.not_fused(place, "the call itself", finding.obstacle)
    if attempt is None or attempt.source is None:
        end = _destination(finding.softmax)
        is_product = end is finding.softmax or kind_of(end) in MATMULS
        reason = "no kernel takes it with these types, sizes and operands" if is_product else report.NO_VALUES
        return report.not_fused(place, _named(end), reason)
    if not finding.is_fused and (noise := next(filter(_is_random, attempt.region.inputs), None)):
        return report.not_fused(place, _named(noise), HAS_DROPOUT)
    if not any(op.name == "tosa.reduce_sum" for op in attempt.source.walk()):
        return report.not_fused(place, _named(attempt.region.nodes[-1]), "the sum does not divide it next")
    lines = [report.explain(attempt.source.clone(), _target(attempt.source, finding.softmax))]
    if finding.is_fused and finding.stays:
        lines.append(report.SOFTMAX_STAYS)
    elif not finding.is_fused:
        opaque = [x for x in attempt.region.inputs if x.op == "call_function" and _reads_a_product(x)]
        lines += [f"{_named(node)} is computed by PyTorch" for node in opaque]
    return "\n  ".join(lines)


def _target(module: ModuleOp, node: Node) -> Target:
    device = value_of(node).device
    return Scheduler(module).target(device) if device.type == "cuda" else TARGETS["sm_90"]


def _named(node: Node) -> str:
    if node.op == "output":
        return "the function's result"
    return f"{kind_of(node) or node.name} at {place_of(node.meta)}"


def _destination(node: Node) -> Node:
    """Where the probabilities end, on the way from a softmax through the last users."""
    softmaxes = {node: node}
    while node in softmaxes and node.users:
        node = max(node.users)
        if softmax_of(node, softmaxes) is not None:
            softmaxes[node] = node
    return node


def _is_random(node: Node) -> bool:
    return any(word in str(kind_of(node)) for word in ("rand", "bernoulli", "dropout"))


def _reads_a_product(node: Node) -> bool:
    """Whether this is an op without a rule on the result of a batched matmul, as scores are."""
    reached = [] if kind_of(node) in MATMULS else node.all_input_nodes[:1]
    while reached and rule_for(reached[0]) is not None and kind_of(reached[0]) not in MATMULS:
        reached = reached[0].all_input_nodes[:1]
    return rule_for(node) is None and any(kind_of(x) is torch.ops.aten.bmm for x in reached)
