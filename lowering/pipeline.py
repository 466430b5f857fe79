"""The one definition of the pipeline."""

from __future__ import annotations

from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import context
from ..dialects.diagnostics import error_at
from ..passes import MigraphxToTosa, RockDetectFlashDecoding, TosaToRock
from .emit.hip_module import print_hip_module
from .emit.module import print_module
from .fit_interpreter import FitInterpreter
from .gridwise_to_blockwise import GridwiseToBlockwise
from .hip_schedules import choose_hip_schedule
from .integer_dots import widen_integer_dots
from .rock_to_gridwise import RockToGridwise, assign_schedules
from .targets import Target

PASSES: dict[str, type[ModulePass]] = {
    kind.name: kind
    for kind in (
        MigraphxToTosa,
        TosaToRock,
        RockDetectFlashDecoding,
        RockToGridwise,
        GridwiseToBlockwise,
        FitInterpreter,
    )
}


def fuse(module: ModuleOp, mask_threshold: float | None = None) -> None:
    """The part of the pipeline that needs no target: from a tensor graph to rock ops."""
    ctx = context()
    for step in (MigraphxToTosa(), TosaToRock(mask_threshold), RockDetectFlashDecoding()):
        step.apply(ctx, module)


def lower(module: ModuleOp, target: Target) -> None:
    """Takes a module from any stage to kernels and their launches. A pass whose work is done finds none."""
    fuse(module)
    passes = [RockToGridwise(target.name, target.multiprocessors), GridwiseToBlockwise()]
    ctx = context()
    for step in passes + [FitInterpreter()] * target.interpreted:
        step.apply(ctx, module)


def emit_triton(module: ModuleOp, target: Target) -> str:
    """Lowers the module in place, and gives a Python file that needs only torch and Triton."""
    lower(module, target)
    return print_module(module)


def emit_hip(module: ModuleOp, target: Target) -> str:
    """Lowers the module in place, and gives a C++ file for hipcc or nvcc."""
    if target.interpreted:
        raise error_at(module, f"HIP C++ is for GPUs, not for '{target.name}'")
    fuse(module)
    target = replace(target, for_hip=True)
    assign_schedules(module, target, lambda problem: choose_hip_schedule(problem, target))
    GridwiseToBlockwise(for_hip=True).apply(context(), module)
    widen_integer_dots(module)
    return print_hip_module(module, target)
