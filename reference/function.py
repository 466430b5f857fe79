"""Evaluates a whole function."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects.constants import numpy_dtype
from ..dialects.functions import entry_function
from ..dialects.rock_attention import FusedGemmsOp
from ..dialects.types import element_of
from .append import after, writes_of
from .interpreter import Evaluator, body_and_results, check_arguments, execute
from .numerics import round_to
from .sampling import Graph


def run(module: ModuleOp, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The results of the module's entry function. Arguments are rounded to the types that it declares.

    `append` writes to copies of the caches.
    """
    function = entry_function(module)
    check_arguments(function, [np.shape(array) for array in arguments])
    arrays = [
        round_to(np.asarray(array, numpy_dtype(element_of(argument))), element_of(argument))
        for argument, array in zip(function.args, arguments, strict=True)
    ]
    body, results = body_and_results(function)
    if any(isinstance(op, FusedGemmsOp) and op.new_keys is not None for op in body):
        graph = Graph(function, arrays)
        arrays = [np.asarray(array) for array in after(writes_of(graph), graph)]
    known: dict[SSAValue, np.ndarray] = dict(zip(function.args, arrays, strict=True))
    return execute(body, known, Evaluator().evaluate, results)
