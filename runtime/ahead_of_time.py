"""A graph as one GPU binary, with a description of its launch for programs that have no Python."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
import triton
from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ..dialects import blockwise
from ..dialects.diagnostics import error_at
from ..dialects.functions import entry_function
from ..dialects.rock_schedule import Schedule, ScheduleAttr
from ..dialects.types import element_of, shape_of
from ..lowering.emit.module import launched_kernels
from ..lowering.pipeline import fuse, lower
from ..lowering.problem import Problem
from ..lowering.rock_to_gridwise import assign_schedules
from ..lowering.schedules import candidates
from ..lowering.targets import Target
from .offline import Launch, compile_launches, placeholders
from .scheduler import SHARES_OF_MEMORY
from .wiring import Wiring, torch_ops

FORMAT = 1
_TRITONS_OWN = ("global_scratch", "profile_scratch")
"""Triton ends every kernel's parameters with these."""


@dataclass(frozen=True)
class Build:
    binary: bytes
    description: dict[str, Any]


def build(source: ModuleOp, target: Target) -> Build:
    """For dense arguments. The module is left as it is."""
    fuse(source := source.clone())
    _require_static(entry_function(source))
    for launch in launched_kernels(source):
        raise error_at(launch, "a kernel does not record its target: build from before gridwise-to-blockwise")
    for share in SHARES_OF_MEMORY:
        module = _lowered(source, replace(target, shared_memory=int(target.shared_memory * share)))
        function = entry_function(module)
        wiring, arguments = _wiring(module), placeholders(function)
        try:
            (launch,) = compile_launches(module, target, arguments, real_constants=True)
        except ValueError as error:  # the host code's own checks
            raise error_at(function, str(error)) from None
        if launch.kernel.metadata.shared <= target.shared_memory:
            return _described(function, target, launch, [*_parameters(module, wiring, launch, arguments)])
    raise error_at(entry_function(source), f"the kernel does not fit the shared memory of {target.name}")


def _require_static(function: FuncOp) -> None:
    for x in function.args:
        if not isinstance(x.type, TensorType) or DYNAMIC_INDEX in shape_of(x):
            raise error_at(
                function, f"a launch description needs static tensors, but argument {x.index} is {x.type}"
            )


def _lowered(source: ModuleOp, target: Target) -> ModuleOp:
    def one_plain_launch(problem: Problem) -> Schedule:
        return replace(
            next(x for x in candidates(problem, target) if not x.consumers), descriptors=0, writes_first=0
        )

    for op in (module := source.clone()).walk():
        given = op.properties.get("schedule")
        if isinstance(given, ScheduleAttr) and (given.data.consumers or given.data.writes_first):
            del op.properties["schedule"]
    assign_schedules(module, target, one_plain_launch)
    lower(module, target)
    return module


def _wiring(module: ModuleOp) -> Wiring:
    function, launches = entry_function(module), launched_kernels(module)
    if len(launches) != 1:
        raise error_at(
            function, f"a launch description is for one kernel, but this graph has {len(launches)}"
        )
    for op in torch_ops(function):
        raise error_at(op, f"{op.name} runs in PyTorch, which a launch description cannot state")
    if not all(
        isinstance(x.type, TensorType) and DYNAMIC_INDEX not in shape_of(x) for x in launches[0].inputs
    ):
        described = any(isinstance(x.type, blockwise.DescriptorType) for x in launches[0].inputs)
        needs = "TMA descriptors" if described else "run-time sizes"
        raise error_at(launches[0], f"this kernel takes {needs}, which a launch description cannot state")
    if (wiring := Wiring.of(function)) is None:
        raise error_at(
            function, "a launch description needs each result to be a tensor that the kernel fills"
        )
    return wiring


def _described(function: FuncOp, target: Target, launch: Launch, parameters: list[dict[str, Any]]) -> Build:
    binary, metadata = launch.kernel.asm[target.binary_format], launch.kernel.metadata
    if any(getattr(metadata, f"{name}_size", 0) for name in _TRITONS_OWN):
        raise error_at(function, "Triton wants scratch memory, which a launch description cannot state")
    returned = function.get_return_op()
    assert returned is not None
    description = {
        "format": FORMAT,
        "arch": target.name,
        "triton": triton.__version__,
        "sha256": hashlib.sha256(binary).hexdigest(),
        "kernel": metadata.name,
        "grid": [launch.programs, 1, 1],
        "block": [metadata.num_warps * target.lanes, 1, 1],
        "shared_bytes": metadata.shared,
        "arguments": [*map(_tensor, function.args)],
        "results": [*map(_tensor, returned.operands)],
        "parameters": parameters + [{"kind": "null"}] * len(_TRITONS_OWN),
    }
    return Build(binary, description)


def _tensor(value: SSAValue) -> dict[str, Any]:
    return {"type": str(element_of(value)), "shape": list(shape_of(value))}


def _parameters(
    module: ModuleOp, wiring: Wiring, launch: Launch, arguments: list[torch.Tensor]
) -> Iterator[dict[str, Any]]:
    """Each tensor is passed with its strides, but those are compiled in."""
    for place in range(0, len(launch.arguments), 2):
        tensor = launch.arguments[place]
        storage, offset = tensor.untyped_storage(), tensor.storage_offset() * tensor.itemsize
        if place in wiring.results:
            yield {"kind": "result", "index": wiring.results.index(place)}
        elif place in wiring.scratch:
            yield {"kind": "scratch", "bytes": tensor.nbytes}
        elif not tensor.is_meta:
            data = torch.empty(0, dtype=torch.uint8).set_(storage).numpy().tobytes()
            yield {"kind": "constant", "offset": offset, "base64": base64.b64encode(data).decode()}
        elif place in wiring.inputs and storage is arguments[wiring.inputs[place]].untyped_storage():
            yield {"kind": "argument", "index": wiring.inputs[place], "offset": offset}
        else:
            raise error_at(
                launched_kernels(module)[0],
                "PyTorch first copies an input of this kernel, which a launch description cannot state",
            )
