"""A lowered module as one C++ file, for hipcc or nvcc."""

from __future__ import annotations

import re
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ...dialects.diagnostics import error_at
from ...dialects.functions import entry_function
from ..targets import Target
from .hip_kernel import print_kernel
from .hip_launcher import Launcher, refuse_other_ops
from .hip_text import CppNames
from .module import kernel_names


def header(name: str) -> str:
    return (Path(__file__).parent / "hip_headers" / f"{name}.h").read_text("utf-8")


def launcher_name(module: ModuleOp) -> str:
    return "_".join(["attnc", *re.findall("[A-Za-z0-9]+", entry_function(module).sym_name.data)]).ljust(
        6, "_"
    )


def print_hip_module(module: ModuleOp, target: Target) -> str:
    """The primitives of both vendors are in it. Only the sizes of its tiles depend on the target."""
    function, name, names = entry_function(module), launcher_name(module), CppNames()
    kernels = {
        symbol: print_kernel(op, names.fresh(f"{symbol}_kernel"), target)
        for symbol, (_, op) in kernel_names(module).items()
    }
    refuse_other_ops(function)
    if not kernels:
        raise error_at(function, "there is no attention to emit as HIP C++")
    launcher, namespace = Launcher(function, name, kernels), f"attnc::of_{name}"
    definitions = [str(launcher.constants)] * bool(launcher.constants.lines)
    parts = [
        f"// Made by attnc for {target.name}. It is C++17 for hipcc or nvcc, and ends with {name}.\n",
        header("basics"),
        f"#ifdef __HIP__\n#define ATTNC_AMD_LANES {target.lanes}\n",
        *map(header, ("amd", "amd_matrix")),
        "#else\n",
        *map(header, ("ptx", "nvidia")),
        "#endif\n",
        *map(header, ("numbers", "tiles", "memory", "dot")),
        f"namespace {namespace} {{\n",
        *definitions,
        *(kernel.source for kernel in kernels.values()),
        f"}}  // namespace {namespace}\n",
        f"#ifndef __HIP_DEVICE_COMPILE__\n{launcher.print(namespace)}#endif\n",
    ]
    return "\n".join(parts)
