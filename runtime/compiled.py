"""`attnc.compile`: a graph as a function of torch tensors."""

from __future__ import annotations

import functools
import importlib.util
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from xdsl.dialects.builtin import ModuleOp

from ..dialects import blockwise, rock
from ..dialects.diagnostics import CompileError, error_at, verify, where
from ..dialects.functions import entry_function
from ..dialects.parser import load, parse
from ..dialects.rock_schedule import Schedule
from ..lowering.emit.module import kernel_names, launched_kernels, print_module
from ..lowering.pipeline import fuse, lower
from ..lowering.problem import Problem
from ..lowering.rock_to_gridwise import assign_schedules
from ..lowering.targets import TARGETS, Target
from .cache import load_source
from .tuning import stored_schedule, tuning_folder

if TYPE_CHECKING:
    from .replay import Recorder, Replay


class ArgumentError(CompileError, ValueError):
    """The tensors of a call do not fit the graph."""


def compile(
    graph: str | os.PathLike[str] | ModuleOp, *, mask_threshold: float | None = None
) -> CompiledGraph:
    """`graph` is a path, MLIR text or a module, at any stage of the pipeline. A module is left as it is.

    `mask_threshold` declares that a fill at or below it means -inf.
    """
    if isinstance(graph, ModuleOp):
        verify(graph)
        module = graph.clone()
    else:
        module = parse(graph) if isinstance(graph, str) and ("{" in graph or "\n" in graph) else load(graph)
    fuse(module, mask_threshold)
    return CompiledGraph(module)


class CompiledGraph:
    """Takes the graph's arguments on one device, with any strides. Gives a tensor, or a tuple of several.

    Kernels are made for a device at the first call on it. `schedules` may overrule the choice for an op.
    """

    def __init__(self, module: ModuleOp, schedules: Callable[[Problem], Schedule | None] | None = None):
        self.module, self._function, self._schedules = module, entry_function(module), schedules
        self._arity = len(self._function.body.block.args)
        self._programs: dict[torch.device, _Program] = {}
        self._replay: Replay | None = None
        self._shared_fraction = 1.0
        fused = [op for op in self._function.body.block.ops if isinstance(op, rock.FusedGemmsOp)]
        self.kernels = len(fused) + len(launched_kernels(module))
        """How many kernels of ours one call launches."""

    def source(self, device: torch.device | str) -> str:
        """The Python file that runs on this device."""
        return print_module(self._lowered(torch.device(device)))

    def __call__(self, *arguments: torch.Tensor) -> Any:
        replay = self._replay
        if replay is not None and len(arguments) == self._arity and replay.fits(*arguments):
            results = replay(arguments)
            if results is not None:
                return results
        device = self._check(arguments)
        program = self._programs.get(device) or self._load(device)
        try:
            if device.type != "cuda":
                return program.main(*arguments or [device])
            with torch.cuda.device(device):
                results, self._replay = program.run(arguments)
            return results
        except ValueError as error:
            raise self._refusal(str(error)) from None
        except Exception as error:
            if getattr(error, "name", None) != "shared memory":  # Triton's OutOfResources
                raise
            if self._schedules is not None or self._shared_fraction < 0.3:
                raise error_at(self._function, f"a kernel does not fit this GPU: {error}") from error
        # What Triton allocates differs between its releases, so an estimate can fall short.
        self._shared_fraction *= 0.75
        self._programs.pop(device, None)
        return self(*arguments)

    def _refusal(self, cause: str) -> CompileError:
        return ArgumentError.at(where(self._function), cause)

    def _check(self, arguments: tuple[torch.Tensor, ...]) -> torch.device:
        """The emitted file checks shapes and types itself."""
        if len(arguments) != self._arity:
            raise self._refusal(f"expected {self._arity} argument(s), but got {len(arguments)}")
        for position, x in enumerate(arguments):
            if not isinstance(x, torch.Tensor) or x.layout is not torch.strided:
                raise self._refusal(
                    f"argument {position} must be a dense torch tensor, not {type(x).__name__}"
                )
            if x.device != arguments[0].device:
                raise self._refusal(
                    f"argument {position} is on {x.device}, but argument 0 is on {arguments[0].device}"
                )
            if x.requires_grad and torch.is_grad_enabled():
                raise self._refusal(
                    f"argument {position} requires a gradient, but there is no backward pass;"
                    " call under torch.no_grad()"
                )
        return arguments[0].device if arguments else torch.device("cpu")

    def _lowered(self, device: torch.device) -> ModuleOp:
        module, target, schedules = self.module.clone(), self.target(device), self._schedules
        if schedules is None and device.type == "cuda" and tuning_folder().is_dir():
            schedules = functools.partial(
                stored_schedule, gpu=torch.cuda.get_device_name(device), target=target
            )
        assign_schedules(module, target, schedules or (lambda _: None))
        lower(module, target)
        for op in module.walk() if target.interpreted else ():
            if isinstance(op, blockwise.AwaitInputsOp) or op.name.startswith("hopper."):
                raise error_at(op, "this kernel was lowered for a GPU, and cannot run on the CPU")
        return module

    def target(self, device: torch.device) -> Target:
        if device.type == "cpu":
            return TARGETS["cpu"]
        if device.type != "cuda" or torch.version.hip:
            raise self._refusal(f"kernels run on NVIDIA GPUs and on the CPU, not on {device}")
        gpu = torch.cuda.get_device_properties(device)
        # An architecture that we have no entry for gets the newest one that asks no more of it.
        fitting = [
            target
            for target in TARGETS.values()
            if 0 < target.capability <= gpu.major * 10 + gpu.minor
            and target.shared_memory <= gpu.shared_memory_per_block_optin
        ]
        if not fitting:
            raise self._refusal(f"{gpu.name} is too old: kernels need compute capability 8.0")
        shared = int(fitting[-1].shared_memory * self._shared_fraction)
        return replace(fitting[-1], multiprocessors=gpu.multi_processor_count, shared_memory=shared)

    def _load(self, device: torch.device) -> _Program:
        with ThreadPoolExecutor() as background:
            if device.type == "cuda" and self.kernels:
                _start_triton(background)
            module = self._lowered(device)
        names = [name for name, _ in kernel_names(module).values()]
        if names and importlib.util.find_spec("triton") is None:
            raise error_at(self._function, "running a kernel needs Triton: pip install triton")
        loaded = load_source(print_module(module))
        program = _Program(loaded.main)
        if names and device.type == "cpu":
            from .interpreter import InterpretedKernel

            vars(loaded).update({name: InterpretedKernel(vars(loaded)[name]) for name in names})
        elif names:
            from .replay import Recorder

            program.recorder = Recorder.install(entry_function(module), vars(loaded), names[0])
        return self._programs.setdefault(device, program)


def _start_triton(background: ThreadPoolExecutor) -> None:
    """Before its first kernel Triton hashes itself and builds its driver. Neither holds the interpreter."""
    if importlib.util.find_spec("triton") is not None:
        from triton.runtime import cache, driver

        background.submit(cache.triton_key)
        background.submit(lambda: driver.active.utils)  # pyright: ignore[reportAttributeAccessIssue]


@dataclass
class _Program:
    """An emitted file, loaded for one device."""

    main: Callable[..., Any]
    recorder: Recorder | None = None

    def run(self, arguments: tuple[torch.Tensor, ...]) -> tuple[Any, Replay | None]:
        return (
            (self.main(*arguments), None)
            if self.recorder is None
            else self.recorder.run(self.main, arguments)
        )
