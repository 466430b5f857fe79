"""Builds the HIP C++ of a graph into a shared library, and calls its launcher on torch tensors.

It is how that source is tested and timed. `attnc.compile` does not use it.
"""

from __future__ import annotations

import ctypes
import hashlib
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp, TensorType

from ..dialects.diagnostics import CompileError
from ..dialects.functions import entry_function
from ..dialects.types import element_of, shape_of
from ..lowering.emit.hip_module import launcher_name
from ..lowering.pipeline import emit_hip
from ..lowering.targets import Target
from ..reference.interpreter import body_and_results, check_arguments
from ..reference.properties import with_dynamic
from .arrays import torch_type
from .cache import cache_folder, store


def vendor_compiler(target: Target) -> list[str]:
    if target.is_amd:
        return ["hipcc", "-x", "hip", f"--offload-arch={target.name}", "-fPIC", "-O3"]
    return ["nvcc", "-x", "cu", f"-arch={target.name}", "-Xcompiler", "-fPIC", "-O3"]


def build_library(source: str, compiler: Sequence[str]) -> Path:
    """It is kept in the cache, under a name made from the source and the command."""
    digest = hashlib.sha256(repr((source, *compiler)).encode()).hexdigest()[:32]
    if not (library := cache_folder() / f"hip_{digest}.so").is_file():
        store(path := library.with_suffix(".hip"), source.encode())
        with tempfile.TemporaryDirectory() as folder:
            command = [*compiler, "-std=c++17", "-shared", path, "-o", built := Path(folder, "built.so")]
            if (run := subprocess.run(command, capture_output=True, text=True)).returncode:
                raise CompileError(f"{path}: error: {compiler[0]} failed\n{run.stderr}")
            store(library, built.read_bytes())
    return library


def compile_hip(module: ModuleOp, target: Target, compiler: Sequence[str] = ()) -> HipLibrary:
    """The module is left as it is."""
    source = emit_hip(module.clone(), target)
    return HipLibrary(module, build_library(source, compiler or vendor_compiler(target)))


class HipLibrary:
    def __init__(self, module: ModuleOp, path: Path):
        library, name = ctypes.CDLL(str(path)), launcher_name(module)
        self.function, self._launch, self._sizes = (
            entry_function(module),
            library[name],
            library[f"{name}_sizes"],
        )
        self._launch.restype = self._sizes.restype = ctypes.c_char_p
        self._results = body_and_results(self.function)[1]

    def __call__(self, *arguments: torch.Tensor | int) -> torch.Tensor | tuple[torch.Tensor, ...]:
        """As a compiled graph, but tensors must be dense."""
        check_arguments(self.function, [x.shape if isinstance(x, torch.Tensor) else () for x in arguments])
        tensors, sizes = [], []
        for value, x in zip(self.function.args, arguments, strict=True):
            if not isinstance(x, torch.Tensor):
                sizes.append(ctypes.c_longlong(x))
                continue
            if not (
                isinstance(value.type, TensorType)
                and x.is_contiguous()
                and x.dtype == torch_type(element_of(value))
            ):
                raise ValueError(f"argument {value.index} must be a dense {value.type}")
            tensors.append(x)
            sizes += [
                ctypes.c_longlong(x.shape[axis])
                for axis, n in enumerate(shape_of(value))
                if n == DYNAMIC_INDEX
            ]
        device, shapes = tensors[0].device, [*map(shape_of, self._results)]
        workspace_bytes, extents = ctypes.c_longlong(), (ctypes.c_longlong * sum(map(len, shapes)))()
        _check(self._sizes(*sizes, ctypes.byref(workspace_bytes), extents))
        free = iter(extents)
        results = [
            torch.empty(
                with_dynamic(shape, [next(free) for _ in range(shape.count(DYNAMIC_INDEX))]),
                dtype=torch_type(element_of(value)),
                device=device,
            )
            for value, shape in zip(self._results, shapes, strict=True)
        ]
        workspace = torch.empty(workspace_bytes.value, dtype=torch.uint8, device=device)
        stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None
        addresses = [ctypes.c_void_p(x.data_ptr()) for x in (*tensors, *results, workspace)]
        _check(self._launch(*addresses[:-1], *sizes, addresses[-1], ctypes.c_void_p(stream)))
        return results[0] if len(results) == 1 else tuple(results)


def _check(error: bytes | None) -> None:
    if error is not None:
        raise ValueError(error.decode(errors="replace"))
