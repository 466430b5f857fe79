"""A lowered module as one Python file."""

from __future__ import annotations

import re

from xdsl.dialects.builtin import ModuleOp

from ...dialects import blockwise
from ...dialects.functions import entry_function
from . import torch_helpers, triton_helpers
from .host import Kernels, print_host
from .python_text import Names
from .triton_kernel import print_kernel

_HELPERS = triton_helpers.HELPERS | torch_helpers.HELPERS
_RESERVED = [*_HELPERS, "main", "constants", "TensorDescriptor"]
_IMPORTS = {
    "base64.": "import base64",
    "functools.": "import functools",
    "torch.": "import torch",
    "triton.": "import triton\nimport triton.language as tl",
    "TensorDescriptor(": "from triton.tools.tensor_descriptor import TensorDescriptor",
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


def print_module(module: ModuleOp) -> str:
    kernels = kernel_names(module)
    reserved = [*_RESERVED, *(name for name, _ in kernels.values())]
    parts = [print_kernel(kernel, name, reserved) for name, kernel in kernels.values()]
    parts.append(print_host(entry_function(module), kernels, reserved))
    called = set(re.findall(r"(?<![\w.])(\w+)\(", "\n".join(parts)))
    body = "\n\n".join([*(source for name, source in _HELPERS.items() if name in called), *parts])
    imports = "\n".join(line for use, line in _IMPORTS.items() if use in body)
    return f'"""Made by attnc. Call `main` with torch tensors."""\n\n{imports}\n\n\n{body}'
