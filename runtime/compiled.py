"""`attnc.compile`: a graph as a function of torch tensors."""

from __future__ import annotations

import functools
import importlib.util
import itertools
import os
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from typing import Any

import torch
from xdsl.dialects.builtin import IndexType, ModuleOp

from ..dialects import blockwise, rock
from ..dialects.diagnostics import CompileError, error_at, verify, where
from ..dialects.functions import entry_function
from ..dialects.parser import load, parse
from ..lowering.emit.module import kernel_names, launched_kernels, print_module
from ..lowering.emit.python_scalars import DIVISION_BY_ZERO
from ..lowering.pipeline import fuse, lower
from ..lowering.rock_to_gridwise import assign_schedules
from .cache import load_source
from .replay import Recorder, Replay
from .scheduler import ArgumentError, Overrule, Scheduler, Schedules
from .torch_attention import call_torch_instead
from .triton_start import start_triton, start_triton_if_gpu_is_in_use

_MAX_LAYOUTS = 1024
_RECORDED_CALLS = (2, 16, 256, 4096)
"""A layout is recorded once it comes again, and anew if the recording keeps failing to fit."""


def compile(
    graph: str | os.PathLike[str] | ModuleOp, *, mask_threshold: float | None = None
) -> CompiledGraph:
    """`graph` is a path, MLIR text or a module, at any stage of the pipeline. A module is left as it is.

    `mask_threshold` declares that a fill at or below it means -inf.
    """
    start_triton_if_gpu_is_in_use()
    if isinstance(graph, ModuleOp):
        verify(graph)
        module = graph.clone()
    else:
        module = parse(graph) if isinstance(graph, str) and ("{" in graph or "\n" in graph) else load(graph)
    fuse(module, mask_threshold)
    return CompiledGraph(module)


class CompiledGraph:
    """Takes the graph's arguments on one device, with any strides. Gives a tensor, or a tuple of several.

    Kernels are made at the first call that needs them. `schedules` may overrule the choice for an op.
    With `torch_on_cpu`, CPU tensors go through PyTorch calls and not through Triton's interpreter.
    """

    def __init__(self, module: ModuleOp, schedules: Overrule | None = None, torch_on_cpu: bool = False):
        self.module, self._function = module, entry_function(module)
        self._scheduler, self._torch_on_cpu = Scheduler(module, schedules), torch_on_cpu
        self._is_tensor = [not isinstance(x.type, IndexType) for x in self._function.body.block.args]
        self._arity = len(self._is_tensor)
        self._programs: dict[tuple[torch.device, Schedules], _Program] = {}
        self._layouts: dict[Hashable, _Layout] = {}
        self.replay: Replay = lambda *_: None
        """The thin path of the latest layout. It gives None for a call that it does not fit."""
        fused = [op for op in self._function.body.block.ops if isinstance(op, rock.FusedGemmsOp)]
        self.kernels = len(fused) + len(launched_kernels(module))
        """How many kernels of ours one call launches, besides any that only writes a prompt to its cache."""

    def source(self, device: torch.device | str) -> str:
        """The Python file that runs on this device; for `?` extents, the one for typical sizes."""
        device = torch.device(device)
        return print_module(self._lowered(device, self._scheduler.choose(device)))

    def __call__(self, *arguments: Any) -> Any:
        if len(arguments) == self._arity and (results := self.replay(*arguments)) is not None:
            return results
        device = self._check(arguments)
        try:
            if device.type != "cuda":
                return self._program(device, ()).main(*arguments, *[device] * (not any(self._is_tensor)))
            with torch.cuda.device(device):
                return self._launch(device, arguments)
        except ValueError as error:
            raise self._refusal(str(error)) from None
        except ZeroDivisionError:
            raise self._refusal(DIVISION_BY_ZERO) from None
        except Exception as error:
            if getattr(error, "name", None) != "shared memory":  # Triton's OutOfResources
                raise
            if not self._scheduler.use_less_shared_memory():
                raise error_at(self._function, f"a kernel does not fit this GPU: {error}") from error
        self._layouts.clear()
        return self(*arguments)

    def _separate(self, arguments: Sequence[Any]) -> tuple[Any, Any]:
        tensors = tuple(itertools.compress(arguments, self._is_tensor))
        return tensors, tuple(
            x for x, is_tensor in zip(arguments, self._is_tensor, strict=True) if not is_tensor
        )

    def _launch(self, device: torch.device, arguments: Sequence[Any]) -> Any:
        tensors, integers = self._separate(arguments)
        key = device, integers, *((x.shape, x.stride(), x.data_ptr() % 16 == 0) for x in tensors)
        if (layout := self._layouts.get(key)) is None:
            if len(self._layouts) >= _MAX_LAYOUTS:
                self._layouts.clear()
            layout = self._layouts[key] = _Layout(self._program(device, arguments))
        if layout.replay is None or (results := layout.replay(*tensors)) is None:
            layout.calls += 1
            main, recorder = layout.program.main, layout.program.recorder
            if (
                recorder is None
                or layout.calls not in _RECORDED_CALLS
                or torch.cuda.is_current_stream_capturing()
            ):
                return main(*arguments)
            results, layout.replay = recorder.record(lambda: main(*arguments), tensors)
        if layout.replay is not None:
            self.replay = (
                functools.partial(self._with_integers, layout.replay, integers) if integers else layout.replay
            )
        return results

    def _with_integers(self, replay: Replay, recorded: Sequence[int], *arguments: Any) -> Any:
        tensors, integers = self._separate(arguments)
        return replay(*tensors) if integers == recorded else None

    def _refusal(self, cause: str) -> CompileError:
        return ArgumentError.at(where(self._function), cause)

    def _check(self, arguments: Sequence[Any]) -> torch.device:
        """The emitted file checks shapes and types itself."""
        if len(arguments) != self._arity:
            raise self._refusal(f"expected {self._arity} argument(s), but got {len(arguments)}")
        first = self._is_tensor.index(True) if any(self._is_tensor) else None
        for position, x in enumerate(arguments):
            if first is None or not self._is_tensor[position]:
                if not isinstance(x, int) or not -(2**63) <= x < 2**63:
                    raise self._refusal(
                        f"argument {position} must be an int of 64 bits, not {type(x).__name__}"
                    )
            elif not isinstance(x, torch.Tensor) or x.layout is not torch.strided:
                raise self._refusal(
                    f"argument {position} must be a dense torch tensor, not {type(x).__name__}"
                )
            elif x.device != arguments[first].device:
                places = f"is on {x.device}, but argument {first} is on {arguments[first].device}"
                raise self._refusal(f"argument {position} {places}")
            elif x.requires_grad and torch.is_grad_enabled():
                raise self._refusal(
                    f"argument {position} requires a gradient, but there is no backward pass;"
                    " call under torch.no_grad()"
                )
        return torch.device("cpu") if first is None else arguments[first].device

    def _lowered(self, device: torch.device, schedules: Schedules) -> ModuleOp:
        module, target, remaining = self.module.clone(), self._scheduler.target(device), iter(schedules)
        assign_schedules(module, target, lambda _: next(remaining))
        lower(module, target)
        for op in module.walk() if target.interpreted else ():
            if isinstance(op, blockwise.AwaitInputsOp) or op.name.startswith("hopper."):
                raise error_at(op, "this kernel was lowered for a GPU, and cannot run on the CPU")
        return module

    def _program(self, device: torch.device, arguments: Sequence[Any]) -> _Program:
        through_torch = self._torch_on_cpu and device.type == "cpu"
        if device.type == "cuda" and self.kernels:
            start_triton()
        key = device, () if through_torch else self._scheduler.choose(device, arguments)
        if key not in self._programs:
            self._programs[key] = self._load_torch_calls() if through_torch else self._load(*key)
        return self._programs[key]

    def _load_torch_calls(self) -> _Program:
        functions = call_torch_instead(module := self.module.clone())
        loaded = load_source(print_module(module, functions))
        vars(loaded).update(functions)
        return _Program(loaded.main)

    def _load(self, device: torch.device, schedules: Schedules) -> _Program:
        module = self._lowered(device, schedules)
        names = [name for name, _ in kernel_names(module).values()]
        if names and importlib.util.find_spec("triton") is None:
            raise error_at(self._function, "running a kernel needs Triton: pip install triton")
        loaded = load_source(print_module(module))
        program = _Program(loaded.main)
        if names and device.type == "cpu":
            from .interpreter import InterpretedKernel

            vars(loaded).update({name: InterpretedKernel(vars(loaded)[name]) for name in names})
        elif names:
            wait(start_triton())
            if self._scheduler.target(device).is_nvidia:  # a replay goes through the CUDA driver
                program.recorder = Recorder.install(entry_function(module), vars(loaded), names[0])
        return program


@dataclass
class _Program:
    """An emitted file, loaded for one device."""

    main: Callable[..., Any]
    recorder: Recorder | None = None


@dataclass
class _Layout:
    """What is known about the calls with some shapes, strides and integers."""

    program: _Program
    calls: int = 0
    replay: Replay | None = None
