"""What is in the binaries that are compiled for a GPU that is not there."""

import re
import subprocess
import tempfile
from dataclasses import dataclass, replace
from unittest import mock

import attnc
import triton
from attnc.dialects.functions import entry_function
from attnc.lowering.pipeline import lower
from attnc.lowering.rock_to_gridwise import assign_schedules
from attnc.lowering.schedules import choose_schedule
from attnc.lowering.targets import TARGETS
from attnc.runtime.compiled import CompiledGraph
from attnc.runtime.offline import compile_launches, placeholders
from attnc.runtime.scheduler import Scheduler


@dataclass
class Binary:
    shared: int
    registers: int
    spilled_bytes: int
    assembly: str
    ptx: str = ""


def compile_offline(module, target, extent=4096, arguments=None):
    """The binaries of a lowered module. Without `arguments`, `extent` stands for each `?`."""
    launches = compile_launches(module, target, arguments or placeholders(entry_function(module), extent))
    return [
        inspect_amd(x.kernel.asm["amdgcn"], x.kernel.metadata.shared)
        if target.is_amd
        else _inspect_nvidia(x.kernel)
        for x in launches
    ]


def compile_call(arch, *arguments, changes=None, **options):
    """The binary that a call of `attnc.attention` would get on that GPU, and its schedule."""
    found, target = [], TARGETS[arch]

    def compile_instead(graph, *given):
        scheduler, module = Scheduler(graph.module), graph.module.clone()
        schedule = choose_schedule(scheduler.problems[0], target, scheduler.size_classes(given)[0])
        schedule = replace(schedule, **changes or {})
        assign_schedules(module, target, lambda _: schedule)
        lower(module, target)
        found.append((*compile_offline(module, target, arguments=given), schedule))

    with mock.patch.object(CompiledGraph, "__call__", compile_instead):
        attnc.attention(*arguments, **options)
    return found[0]


def inspect_amd(text, dynamic_lds=0):
    """A thread's scratch memory is what it spills. Of several kernels, the largest figures count."""
    lds, registers, spilled = (
        max(map(int, re.findall(rf"\.{key}: +(\d+)", text)))
        for key in ("group_segment_fixed_size", "vgpr_count", "private_segment_fixed_size")
    )
    return Binary(dynamic_lds + lds, registers, spilled, text)


def _inspect_nvidia(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
        sass = subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, "-c", file.name], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return Binary(kernel.metadata.shared, registers, stack, sass, kernel.asm["ptx"])
