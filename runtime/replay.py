"""The thin launch path, for a graph that is one kernel and nothing else.

The first calls with some layout of arguments run the emitted host code. If the layout comes again, its
launch is recorded, and later calls only allocate, put in the new addresses and launch.
"""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import torch
from torch._C._dynamo.guards import TensorGuards, _empty_strided_cuda  # pyright: ignore
from xdsl.dialects import func

from .driver import DriverError, PackedLaunch, placeholder
from .wiring import Wiring

_SCRATCH_ALIGNMENT = 256


class Recorder:
    """Stands in for the kernel in an emitted module."""

    def __init__(self, kernel: Any, wiring: Wiring):
        self._kernel, self._wiring, self._local = kernel, wiring, threading.local()

    @staticmethod
    def install(function: func.FuncOp, namespace: dict[str, Any], name: str) -> Recorder | None:
        if (wiring := Wiring.of(function)) is None:
            return None
        namespace[name] = Recorder(namespace[name], wiring)
        return namespace[name]

    def __getitem__(self, grid: tuple[int]) -> Callable[..., None]:
        def launch(*arguments: Any, **options: Any) -> None:
            binary = self._kernel[grid](*arguments, **options)
            if (launches := vars(self._local).get("launches")) is not None:
                launches.append((binary, grid[0], arguments))

        return launch

    def record(self, call: Callable[[], Any], tensors: Sequence[torch.Tensor]) -> tuple[Any, Replay | None]:
        """The results of a call of the emitted code on these tensors, and its replay if it can have one."""
        self._local.launches = launches = []
        try:
            results = call()
        finally:
            del self._local.launches
        try:
            return results, _replay(self._wiring, tensors, *launches[0])
        except DriverError:  # A driver before CUDA 12.4 does not tell a kernel's parameters.
            return results, None


Replay = Callable[..., Any]
"""Takes the graph's tensors. Gives None, with nothing launched, if they differ in more than addresses."""


def _replay(
    wiring: Wiring, tensors: Sequence[torch.Tensor], binary: Any, programs: int, passed: Sequence[Any]
) -> Replay:
    """A function without loops, since Python takes as long as the launch itself. It holds no tensor."""
    device, plain = tensors[0].device.index, [n for n in wiring.inputs if isinstance(passed[n], torch.Tensor)]
    described = [place for place in wiring.inputs if place not in plain]
    pointers = {place: placeholder(n) for n, place in enumerate((*wiring.results, *wiring.scratch, *plain))}
    arguments = [pointers.get(place, x) for place, x in enumerate(passed)]

    def launch(stream: int) -> None:
        binary.run(programs, 1, 1, stream, binary.function, binary.packed_metadata, *[None] * 3, *arguments)

    packed = PackedLaunch(launch, device, binary)
    words = packed.find([*pointers.values()], [passed[place].base.data_ptr() for place in described])
    sizes: Any = [list(x.shape) for x in tensors]
    strides: Any = [list(x.stride()) for x in tensors]
    names = {
        "fits": TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check,
        **{"current_device": torch._C._cuda_getDevice, "stream": torch._C._cuda_getCurrentRawStream},
        **{"wants_gradient": torch.is_grad_enabled, "empty": _empty_strided_cuda},
        **{name: getattr(packed, name) for name in ("lock", "words", "configuration", "launch", "arguments")},
        "packed": packed,  # it owns the memory that those point into
        "binary": binary,  # Triton may unload a kernel that nothing holds
    }
    parameters, results = (
        ", ".join(f"{x}{n}" for n in range(len(y))) for x, y in (("x", tensors), ("out", wiring.results))
    )
    refusals = [f"not fits({parameters})", f"current_device() != {device}"]
    refusals += ["wants_gradient()"] * any(x.requires_grad for x in tensors)
    lines, addresses = [f"if {' or '.join(refusals)}: return None"], []
    for n, result in enumerate(map(passed.__getitem__, wiring.results)):
        names |= {f"shape{n}": tuple(result.shape), f"strides{n}": result.stride(), f"dtype{n}": result.dtype}
        lines.append(f"out{n} = empty(shape{n}, strides{n}, dtype{n})")
        addresses.append(f"out{n}.data_ptr()")
    if wiring.scratch:
        ends = itertools.accumulate(-(-passed[n].nbytes // _SCRATCH_ALIGNMENT) for n in wiring.scratch)
        *starts, size = 0, *(end * _SCRATCH_ALIGNMENT for end in ends)
        names |= {"scratch_shape": (size,), "byte": torch.uint8} | {
            f"start{n}": x for n, x in enumerate(starts)
        }
        lines.append("scratch = empty(scratch_shape, (1,), byte); base = scratch.data_ptr()")
        addresses += [f"base + start{n}" for n in range(len(starts))]
    aligned = ["0"]
    for place in (*plain, *described):
        view, source = passed[place] if place in plain else passed[place].base, tensors[wiring.inputs[place]]
        if view.untyped_storage().data_ptr() != source.untyped_storage().data_ptr():
            raise DriverError("the host code makes an aligned copy")
        names[f"offset{place}"] = offset = view.data_ptr() - source.data_ptr()
        lines.append(f"at{place} = x{wiring.inputs[place]}.data_ptr()" + f" + offset{place}" * (offset != 0))
        addresses.append(f"at{place}")
        aligned += [f"at{place}"] * (view.data_ptr() % 16 == 0)
    lines += [f"if ({' | '.join(aligned)}) & 15: return None", "with lock:"]
    lines += [f" words[{word}] = {address}" for word, address in zip(words, addresses, strict=True)]
    lines += [f" configuration.stream = stream({device})", " if launch(*arguments): return None"]
    exec(_compiled("\n ".join([f"def replay({parameters}):", *lines, f"return {results}"])), names)
    return names["replay"]


@functools.cache
def _compiled(source: str) -> CodeType:
    return compile(source, "<replay>", "exec")
