"""Compiles a module's kernels for a GPU that need not be there.

The emitted host code runs on tensors that have no memory, and each launch only compiles.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp
from xdsl.dialects.func import FuncOp

from ..dialects.types import element_of, shape_of
from ..lowering.emit.module import kernel_names, print_module
from ..lowering.targets import Target
from .arrays import torch_type
from .cache import load_source


@dataclass(frozen=True)
class Launch:
    kernel: Any
    """Triton's `CompiledKernel`."""
    programs: int
    arguments: Sequence[Any]
    """What the host code passed."""


def placeholders(function: FuncOp, extent: int = 1) -> list[torch.Tensor]:
    """Dense arguments, in which `extent` stands for each `?`."""
    return [
        torch.empty(
            [extent if n == DYNAMIC_INDEX else n for n in shape_of(x)],
            dtype=torch_type(element_of(x)),
            device="meta",
        )
        for x in function.args
    ]


def compile_launches(
    module: ModuleOp, target: Target, arguments: Sequence[Any], real_constants: bool = False
) -> list[Launch]:
    """What a call of a lowered module would launch. No other thread may use Triton meanwhile.

    `real_constants` puts the graph's constants on the CPU. No PyTorch call may then mix them with arguments.
    """
    names, launches = vars(load_source(print_module(module))), []
    names |= {name: _OnlyCompiled(names[name], launches) for name, _ in kernel_names(module).values()}
    if real_constants and (constants := names.get("constants")) is not None:
        names["constants"] = lambda _: constants(torch.device("cpu"))
    with _as_if_on(target):
        names["main"](*arguments)
    return launches


@dataclass(frozen=True)
class _OnlyCompiled:
    """Stands in for a kernel in an emitted module."""

    kernel: Any
    launches: list[Launch]

    def __getitem__(self, grid: tuple[int]) -> Callable[..., None]:
        def launch(*arguments: Any, **options: Any) -> None:
            compiled = self.kernel.warmup(*arguments, grid=grid, **options)
            self.launches.append(Launch(compiled, grid[0], arguments))

        return launch


@contextmanager
def _as_if_on(target: Target) -> Iterator[None]:
    backend, arch = ("hip", target.name) if target.is_amd else ("cuda", target.capability)
    absent: Any = SimpleNamespace(
        get_current_target=lambda: GPUTarget(backend, arch, target.lanes),
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
    )
    # Asking for `driver.active` would look for a GPU.
    before, driver._active = driver._active, absent
    try:
        yield
    finally:
        driver._active = before
