"""The thin launch path, for a graph that is one kernel and nothing else.

The first call with some layout of arguments runs the emitted host code, and its launch is recorded.
Later calls with that layout only allocate, put in the new addresses and launch.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._C._dynamo.guards import TensorGuards, _empty_strided_cuda  # pyright: ignore
from xdsl.dialects import func, tensor
from xdsl.dialects.builtin import TensorType
from xdsl.ir import BlockArgument

from ..dialects import blockwise, rock
from ..dialects.constants import constant_array

_MAX_LAYOUTS = 1024
_SCRATCH_ALIGNMENT = 256
_ONLY_DESCRIBE = (rock.ViewOp, blockwise.DescribeOp, blockwise.AlignOp)


@dataclass(frozen=True)
class Wiring:
    """Where a launch's arguments come from, by their places in its Python argument list."""

    inputs: dict[int, int]
    """The argument of the graph that each reads."""
    results: list[int]
    scratch: list[int]

    @staticmethod
    def of(function: func.FuncOp) -> Wiring | None:
        *ops, returned = function.body.block.ops
        launches = [op for op in ops if isinstance(op, blockwise.LaunchOp)]
        tensors = [op for op in ops if any(isinstance(result.type, TensorType) for result in op.results)]
        trivial = (*_ONLY_DESCRIBE, tensor.EmptyOp, blockwise.LaunchOp)
        if len(launches) != 1 or not all(
            isinstance(op, trivial) or constant_array(op) is not None for op in tensors
        ):
            return None
        launch, inputs, outputs, place = launches[0], {}, {}, 0
        for operand in (*launch.inputs, *launch.outputs):
            source = operand
            while isinstance(source.owner, _ONLY_DESCRIBE):
                source = source.owner.operands[0]
            if isinstance(source, BlockArgument):
                inputs[place] = source.index
            elif operand in launch.outputs:
                outputs[launch.filled[launch.outputs.index(operand)]] = place
            place += 2 if isinstance(operand.type, TensorType) else 1  # a tensor is followed by its strides
        results = [outputs.pop(value, None) for value in returned.operands]
        return None if None in results or not results else Wiring(inputs, results, list(outputs.values()))


class Recorder:
    """Stands in for the kernel in an emitted module."""

    def __init__(self, kernel: Any, wiring: Wiring):
        self._kernel, self._wiring, self._local = kernel, wiring, threading.local()
        self._replays: dict[object, Replay] = {}

    @staticmethod
    def install(function: func.FuncOp, namespace: dict[str, Any], name: str) -> Recorder | None:
        if (wiring := Wiring.of(function)) is None:
            return None
        namespace[name] = Recorder(namespace[name], wiring)
        return namespace[name]

    def __getitem__(self, grid: tuple[int]) -> Callable[..., None]:
        def launch(*arguments: Any, **options: Any) -> None:
            self._local.launch = self._kernel[grid](*arguments, **options), grid[0], arguments

        return launch

    def run(self, main: Callable[..., Any], arguments: Sequence[torch.Tensor]) -> tuple[Any, Replay | None]:
        """The results, and the replay that the next call should try first."""
        layout = tuple((x.shape, x.stride()) for x in arguments)
        replay = self._replays.get(layout)
        if replay is not None and replay.fits(*arguments) and (results := replay(arguments)) is not None:
            return results, replay
        results = main(*arguments)
        binary, programs, passed = vars(self._local).pop("launch")
        # A replay would skip the check that no gradient is wanted.
        if binary is None or any(x.requires_grad for x in arguments):
            return results, None
        replay = Replay(self._wiring, arguments, binary, programs, passed)
        if not replay.is_usable:
            return results, None
        if len(self._replays) >= _MAX_LAYOUTS:
            self._replays.clear()
        self._replays[layout] = replay
        return results, replay


class _Address:
    """All that a launch asks of a descriptor's tensor."""

    def __init__(self, address: int, dtype: torch.dtype):
        self.address, self.dtype = address, dtype

    def data_ptr(self) -> int:
        return self.address


class Replay:
    """Holds no tensor of the caller's."""

    def __init__(
        self,
        wiring: Wiring,
        graph_arguments: Sequence[torch.Tensor],
        binary: Any,
        programs: int,
        arguments: Sequence[Any],
    ):
        sizes: Any = [list(x.shape) for x in graph_arguments]
        strides: Any = [list(x.stride()) for x in graph_arguments]
        self.fits = TensorGuards(
            *graph_arguments, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides
        ).check
        """Whether other tensors have the same types, device, shapes and strides."""
        self._device = graph_arguments[0].device.index
        self._stream = torch._C._cuda_getCurrentRawStream
        self._run = binary.run
        head = [programs, 1, 1, None, binary.function, binary.packed_metadata, None, None, None]
        self._template, start = [*head, *arguments], len(head)
        self._pointers: list[tuple[int, int, int, int]] = []
        """The place, the graph's argument, the offset from its address, and the bits that must be 0."""
        self._descriptors: list[tuple[int, Any]] = []
        self.is_usable = True
        for place, index in wiring.inputs.items():
            passed, source = arguments[place], graph_arguments[index]
            view = passed if isinstance(passed, torch.Tensor) else passed.base
            # If the host code had to make an aligned copy, so must it the next time.
            self.is_usable &= view.untyped_storage().data_ptr() == source.untyped_storage().data_ptr()
            self._pointers.append(
                (start + place, index, view.data_ptr() - source.data_ptr(), 15 * (view.data_ptr() % 16 == 0))
            )
            self._template[start + place] = None
            if view is not passed:
                self._descriptors.append((start + place, _moved(passed, 0)))
        self._results = [
            (start + n, (tuple(x.shape), x.stride(), x.dtype)) for n in wiring.results for x in [arguments[n]]
        ]
        self._scratch: list[tuple[int, int]] = []
        self._scratch_size = 0
        for place in wiring.scratch:
            self._scratch.append((start + place, self._scratch_size))
            self._scratch_size += -(-arguments[place].nbytes // _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        for place in (*wiring.results, *wiring.scratch):
            self._template[start + place] = None

    def __call__(self, arguments: Sequence[torch.Tensor]) -> Any:
        """None, with nothing launched, if an address is less aligned than the kernel assumes."""
        if torch._C._cuda_getDevice() != self._device:
            return None
        launch = self._template.copy()
        for place, index, offset, low_bits in self._pointers:
            launch[place] = address = arguments[index].data_ptr() + offset
            if address & low_bits:
                return None
        for place, descriptor in self._descriptors:
            launch[place] = _moved(descriptor, launch[place])
        results = []
        for place, layout in self._results:
            results.append(result := _empty_strided_cuda(*layout))
            launch[place] = result.data_ptr()
        if self._scratch_size:
            scratch = _empty_strided_cuda((self._scratch_size,), (1,), torch.uint8)
            base = scratch.data_ptr()
            for place, offset in self._scratch:
                launch[place] = base + offset
        launch[3] = self._stream(self._device)
        self._run(*launch)
        return results[0] if len(results) == 1 else tuple(results)


def _moved(descriptor: Any, address: int) -> Any:
    moved = object.__new__(type(descriptor))
    moved.__dict__.update(descriptor.__dict__, base=_Address(address, descriptor.base.dtype))
    return moved
