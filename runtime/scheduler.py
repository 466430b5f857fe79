"""Chooses the target of a device, and the schedules of a module's ops for the sizes of a call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import torch
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument

from ..analysis.expr import Expr
from ..dialects.diagnostics import CompileError, where
from ..dialects.functions import entry_function
from ..dialects.rock_schedule import Schedule
from ..lowering.descriptors import key_value_views
from ..lowering.problem import Problem
from ..lowering.rock_to_gridwise import fused_ops
from ..lowering.schedules import candidates, choose_schedule
from ..lowering.size_classes import Sizes, size_class, typical_sizes
from ..lowering.targets import TARGETS, Target
from .tuning import stored_schedule, tuning_folder

SHARES_OF_MEMORY = (1, 0.75, 0.5, 0.3)
"""To try in turn. What Triton allocates differs between its releases, so an estimate can fall short."""

Schedules = tuple[Schedule, ...]
"""For the ops that have none yet, in their order."""
Overrule = Callable[[Problem], Schedule | None]


class ArgumentError(CompileError, ValueError):
    """The tensors of a call do not fit the graph."""


class Scheduler:
    def __init__(self, module: ModuleOp, overrule: Overrule | None = None):
        self._module, self._function, self._overrule = module, entry_function(module), overrule
        self._chosen: dict[Hashable, Schedules] = {}
        self._shares_left = [*SHARES_OF_MEMORY]

    @functools.cached_property
    def problems(self) -> list[Problem]:
        found = fused_ops(self._module)
        return [
            Problem(op, tracer) for _, tracer, ops in found for op in ops if "schedule" not in op.properties
        ]

    @functools.cached_property
    def _symbols(self) -> list[Expr]:
        """The run-time extents that matter to a schedule, and that the arguments tell."""
        symbols = dict.fromkeys(symbol for problem in self.problems for symbol in typical_sizes(problem))
        return [x for x in symbols if x.data[0].owner is self._function.body.block]

    def size_classes(self, arguments: Sequence[Any]) -> list[Sizes]:
        actual = {}
        for symbol in self._symbols if arguments else ():
            value, axis = symbol.data
            if axis is None or axis < arguments[value.index].ndim:  # the emitted code refuses a wrong rank
                size = arguments[value.index] if axis is None else arguments[value.index].shape[axis]
                actual[symbol] = max(size, 1)
        return [size_class(problem, actual) for problem in self.problems]

    @functools.cached_property
    def _caches(self) -> list[int]:
        """The arguments that may be far larger than what a call reads of them."""
        problems = (problem for problem in self.problems if key_value_views(problem) is None)
        values = (access.value for problem in problems for access in (problem.k, problem.v))
        return [x.index for x in values if isinstance(x, BlockArgument)]

    def choose(self, device: torch.device, arguments: Sequence[Any] = ()) -> Schedules:
        classes = self.size_classes(arguments)
        # The Hopper schedule would copy such a cache whole.
        is_scattered = bool(arguments) and not all(_has_aligned_rows(arguments[n]) for n in self._caches)
        key = device, is_scattered, *(tuple(sizes.values()) for sizes in classes)
        if key not in self._chosen:
            choose = functools.partial(self._schedule, device, is_scattered)
            self._chosen[key] = tuple(map(choose, self.problems, classes))
        return self._chosen[key]

    def _schedule(self, device: torch.device, is_scattered: bool, problem: Problem, sizes: Sizes) -> Schedule:
        target, preferred = self.target(device), None
        if self._overrule is not None:
            preferred = self._overrule(problem)
        elif device.type == "cuda" and tuning_folder().is_dir():
            preferred = stored_schedule(problem, torch.cuda.get_device_name(device), target, sizes)
        schedule = preferred or choose_schedule(problem, target, sizes)
        if schedule.consumers and is_scattered and self._overrule is None:
            return next(x for x in candidates(problem, target, sizes) if not x.consumers)
        return schedule

    def use_less_shared_memory(self) -> bool:
        if self._overrule is not None or len(self._shares_left) == 1:
            return False
        del self._shares_left[0]
        self._chosen.clear()
        return True

    def target(self, device: torch.device) -> Target:
        if device.type == "cpu":
            return TARGETS["cpu"]
        place = where(self._function)
        if device.type != "cuda":  # ROCm builds of torch call their GPUs so too
            raise ArgumentError.at(place, f"kernels run on NVIDIA and AMD GPUs and the CPU, not on {device}")
        gpu = torch.cuda.get_device_properties(device)
        target = (_amd_target if torch.version.hip else _nvidia_target)(gpu, place)
        shared = int(target.shared_memory * self._shares_left[0])
        return replace(target, multiprocessors=gpu.multi_processor_count, shared_memory=shared)


def _has_aligned_rows(x: torch.Tensor) -> bool:
    *outer, inner = x.stride() or (0,)
    return inner == 1 and x.data_ptr() % 16 == 0 and all(n > 0 and n % 16 == 0 for n in outer)


def _nvidia_target(gpu: Any, place: str) -> Target:
    """An architecture that we have no entry for gets the newest one that asks no more of it."""
    fitting = [
        target
        for target in TARGETS.values()
        if 0 < target.capability <= gpu.major * 10 + gpu.minor
        and target.shared_memory <= gpu.shared_memory_per_block_optin
    ]
    if not fitting:
        raise ArgumentError.at(place, f"{gpu.name} is too old: kernels need compute capability 8.0")
    return fitting[-1]


def _amd_target(gpu: Any, place: str) -> Target:
    name = gpu.gcnArchName.partition(":")[0]  # features follow, as in gfx942:sramecc+:xnack-
    if name not in TARGETS:
        known = ", ".join(target.name for target in TARGETS.values() if target.is_amd)
        raise ArgumentError.at(place, f"{gpu.name} is a {name}, and kernels need one of {known}")
    return TARGETS[name]
