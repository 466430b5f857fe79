"""Compiles an emitted file for a GPU that is not there."""

import re
import subprocess
import tempfile
from dataclasses import dataclass, replace
from unittest import mock

import attnc
import torch
import triton
from attnc.dialects.functions import entry_function
from attnc.dialects.types import element_of, shape_of
from attnc.lowering.emit.module import kernel_names, print_module
from attnc.lowering.emit.torch_calls import torch_dtype
from attnc.lowering.pipeline import lower
from attnc.lowering.rock_to_gridwise import assign_schedules
from attnc.lowering.schedules import choose_schedule
from attnc.lowering.targets import TARGETS
from attnc.runtime.cache import load_source
from attnc.runtime.compiled import CompiledGraph
from attnc.runtime.scheduler import Scheduler
from triton.backends.compiler import GPUTarget


@dataclass
class Binary:
    shared: int
    registers: int
    spilled_bytes: int
    sass: str
    ptx: str


def compile_offline(module, capability, extent=4096, arguments=None):
    """The binaries of a lowered module. Without `arguments`, `extent` stands for each `?`."""
    loaded, compiled = load_source(print_module(module)), []

    class Recorder:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, grid):
            return lambda *args, **options: compiled.append(self.kernel.warmup(*args, grid=grid, **options))

    for name, _ in kernel_names(module).values():
        setattr(loaded, name, Recorder(getattr(loaded, name)))
    arguments = arguments or [_placeholder(x, extent) for x in entry_function(module).body.block.args]
    driver = mock.Mock()
    driver.get_current_target.return_value = GPUTarget("cuda", capability, 32)
    driver.get_current_device.return_value = driver.get_current_stream.return_value = 0
    with mock.patch.object(triton.runtime.driver, "_active", driver):
        loaded.main(*arguments)
    return [_inspect(kernel) for kernel in compiled]


def compile_call(capability, *arguments, changes=None, **options):
    """The binary that a call of `attnc.attention` would get on that GPU, and its schedule."""
    found, target = [], TARGETS[f"sm_{capability}"]

    def compile_instead(graph, *given):
        scheduler, module = Scheduler(graph.module), graph.module.clone()
        schedule = choose_schedule(scheduler.problems[0], target, scheduler.size_classes(given)[0])
        schedule = replace(schedule, **changes or {})
        assign_schedules(module, target, lambda _: schedule)
        lower(module, target)
        found.append((*compile_offline(module, capability, arguments=given), schedule))

    with mock.patch.object(CompiledGraph, "__call__", compile_instead):
        attnc.attention(*arguments, **options)
    return found[0]


def _placeholder(value, extent):
    dtype = getattr(torch, torch_dtype(element_of(value)).removeprefix("torch."))
    return torch.empty([n if n >= 0 else extent for n in shape_of(value)], dtype=dtype, device="meta")


def _inspect(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
        sass = subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, "-c", file.name], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return Binary(kernel.metadata.shared, registers, stack, sass, kernel.asm["ptx"])
