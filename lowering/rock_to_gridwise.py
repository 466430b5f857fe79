"""`rock-to-gridwise`: gives each fused op a target and a schedule."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import BoolAttr, ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..analysis.expr import loads_in
from ..analysis.tracer import Tracer, access_of
from ..dialects import rock
from ..dialects.constants import FLOAT8
from ..dialects.diagnostics import error_at
from ..dialects.functions import defined_functions
from ..dialects.rock_schedule import Schedule, ScheduleAttr
from ..dialects.types import element_of
from .problem import Problem
from .schedules import choose_schedule
from .targets import TARGETS, Target, target_named


def fused_ops(module: ModuleOp) -> Iterator[tuple[FuncOp, Tracer, list[rock.FusedGemmsOp]]]:
    """The functions that have fused ops, each with its analysis and those ops."""
    for function in defined_functions(module):
        ops = [op for op in function.body.blocks[0].ops if isinstance(op, rock.FusedGemmsOp)]
        if ops and len(function.body.blocks) == 1:
            yield function, Tracer(function), ops


@dataclass(frozen=True)
class RockToGridwise(ModulePass):
    """A gridwise op that has a schedule keeps it."""

    name = "rock-to-gridwise"

    arch: str = "sm_90"
    multiprocessors: int | None = None
    """Where the GPU has another number than the usual one of its architecture."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_named(self.arch, op)
        target = replace(target, multiprocessors=max(self.multiprocessors or target.multiprocessors, 1))
        assign_schedules(op, target)


def assign_schedules(
    module: ModuleOp, target: Target, preferred: Callable[[Problem], Schedule | None] = lambda _: None
) -> None:
    """`preferred` is asked about each op that has no schedule yet, in their order."""

    def schedule_for(problem: Problem) -> ScheduleAttr:
        return ScheduleAttr(preferred(problem) or choose_schedule(problem, target))

    for _, tracer, ops in fused_ops(module):
        for op in () if target.has_float8 else ops:
            _refuse_float8(Problem(op, tracer), target)
        schedules = [op.properties.get("schedule") or schedule_for(Problem(op, tracer)) for op in ops]
        for old, schedule in zip(ops, schedules, strict=True):
            softmax, arch = BoolAttr.from_bool(old.has_softmax), StringAttr(target.name)
            new = rock.GridwiseAttentionOp.rebuilt_from(
                old, enableSoftmax=softmax, arch=arch, schedule=schedule
            )
            Rewriter.replace_op(old, new)


def _refuse_float8(problem: Problem, target: Target) -> None:
    new = problem.appended.elements if problem.appended else []
    read = problem.exact.function, problem.visible, problem.sink, problem.computed_q, *problem.scales, *new
    loads = loads_in(*(x for x in read if x is not None))
    if any(element_of(x.value) == FLOAT8 for x in (problem.k, problem.v, *map(access_of, loads))):
        able = " or ".join(x.name for x in TARGETS.values() if x.is_amd and x.has_float8)
        needs = f"{able if target.is_amd else 'sm_89 or later'}, not {target.name}"
        flavour = f", whose f8 is {target.float8}" if target.float8 else ""
        cause = f"reading {FLOAT8} needs {needs}{flavour}; i8 works on every GPU"
        raise error_at(problem.op, f"{problem.op.name}: {cause}")
