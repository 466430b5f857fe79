"""A lowered module as one Python file."""

from __future__ import annotations

import re
from collections.abc import Collection

from xdsl.dialects.builtin import ModuleOp

from ...dialects import blockwise
from ...dialects.functions import entry_function
from . import gluon_helpers, torch_helpers, triton_helpers
from .gluon_kernel import layout_constants, print_gluon_kernel, specialization_of
from .host import Kernels, print_host
from .python_text import Names
from .triton_kernel import print_kernel

_HELPERS = triton_helpers.HELPERS | gluon_helpers.HELPERS | torch_helpers.HELPERS
_RESERVED = [
    *_HELPERS,
    "main",
    "constants",
    "TensorDescriptor",
    "SwizzledDescriptor",
    "start_copy",
    "start_load",
]
_IMPORTS = {
    "base64.": "import base64",
    "functools.": "import functools",
    "math.": "import math",
    "torch.": "import torch",
    "triton.": "import triton\nimport triton.language as tl",
    "@gluon.jit": gluon_helpers.IMPORTS,
    "return TensorDescriptor(": "from triton.tools.tensor_descriptor import TensorDescriptor",
}


def launched_kernels(module: ModuleOp) -> list[blockwise.LaunchOp]:
    return [op for op in entry_function(module).body.block.ops if isinstance(op, blockwise.LaunchOp)]


def kernel_names(module: ModuleOp) -> Kernels:
    wanted = {launch.kernel.root_reference.data for launch in launched_kernels(module)}
    names = Names(_RESERVED)
    return {
        op.sym_name.data: (names.fresh(op.sym_name.data), op)
        for op in module.walk()
        if isinstance(op, blockwise.KernelOp) and op.sym_name.data in wanted
    }


def _calls(source: str) -> set[str]:
    """The helpers that are called, or handed to a call as its last argument."""
    return set(re.findall(r"(?<![\w.])(\w+)[()]", source)) & _HELPERS.keys()


def print_module(module: ModuleOp, provided: Collection[str] = ()) -> str:
    """The module may call the `provided` functions, which whoever loads the file then puts in."""
    kernels = kernel_names(module)
    reserved = [*_RESERVED, *(name for name, _ in kernels.values())]
    parts = [
        (print_kernel if specialization_of(kernel) is None else print_gluon_kernel)(kernel, name, reserved)
        for name, kernel in kernels.values()
    ]
    parts.append(print_host(entry_function(module), kernels, provided, reserved))
    called = _calls("\n".join(parts))
    while more := _calls("\n".join(_HELPERS[name] for name in called)) - called:
        called |= more
    if constants := layout_constants(kernel for _, kernel in kernels.values()):
        parts.insert(0, constants)
    body = "\n\n".join([*(source for name, source in _HELPERS.items() if name in called), *parts])
    imports = "\n".join(line for use, line in _IMPORTS.items() if use in body)
    return f'"""Made by attnc. Call `main` with torch tensors."""\n\n{imports}\n\n\n{body}'
