"""The op that stands for a fused attention in a PyTorch graph.

It carries the module's text, so a graph from Inductor's caches needs nothing else to run.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from xdsl.dialects.builtin import ModuleOp

from ..analysis.algebra import evaluate
from ..analysis.shapes import Shapes
from ..dialects.functions import entry_function
from ..dialects.parser import parse
from ..dialects.printer import to_text
from ..dialects.types import element_of
from ..runtime.arrays import torch_type
from ..runtime.compiled import CompiledGraph

_library = torch.library.Library("attnc", "FRAGMENT")
# Kernels take any strides, so Inductor need not copy an input into the layout that eager gives it.
_library.define(
    "run(str mlir, Tensor[] tensors, SymInt[] integers) -> Tensor", tags=[torch.Tag.flexible_layout]
)
RUN: Any = torch.ops.attnc.run.default
"""Calls the module's function with the tensors and then the integers. The result is contiguous."""


def one_line(module: ModuleOp) -> str:
    """Inductor quotes arguments in the comments of the code that it writes."""
    return " ".join(to_text(module).split())


@functools.cache
def compiled(mlir: str) -> CompiledGraph:
    return CompiledGraph(parse(mlir), torch_on_cpu=True)


def _result(mlir: str, tensors: Sequence[torch.Tensor], integers: Sequence[int]) -> torch.Tensor:
    return compiled(mlir)(*tensors, *integers)


def _fake_result(mlir: str, tensors: Sequence[torch.Tensor], integers: Sequence[int]) -> torch.Tensor:
    function = entry_function(compiled(mlir).module)
    returned = function.get_return_op()
    assert returned is not None
    result, arguments = returned.operands[0], [*tensors, *integers]

    def actual(value: Any, axis: int | None) -> int:
        argument: Any = arguments[value.index]
        return argument if axis is None else argument.size(axis)

    shape = [
        evaluate(extent, {symbol: actual(*symbol.data) for symbol in extent.leaves})
        for extent in Shapes(function).of(result)
    ]
    dtype = torch_type(element_of(result))
    return tensors[0].new_empty(shape, dtype=dtype)


_library.impl("run", _result, "CompositeExplicitAutograd")
torch.library.register_fake("attnc::run", _fake_result, lib=_library)
