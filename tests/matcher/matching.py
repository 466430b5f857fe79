"""Helpers that fuse a graph, and check the compiled one against the source."""

import attnc
import numpy as np
from attnc.dialects.functions import entry_function
from attnc.dialects.types import element_of, shape_of
from attnc.reference.numerics import round_to
from attnc.reference.verification import verify
from attnc.runtime.arrays import to_numpy, to_torch
from xdsl.dialects.builtin import f32


def fused(module, *further_passes):
    """A copy after `tosa-to-rock`, by way of its text, so that what is printed is known to parse."""
    module = module.clone()
    for step in (attnc.passes.TosaToRock(), *further_passes):
        step.apply(attnc.context(), module)
    return attnc.parse(attnc.to_text(module))


def ops(module, name="rock.attention"):
    return [op for op in module.walk() if op.name == name]


def check(source, compiled=None, *given, shapes=None):
    """`given` are the last arguments. The others are drawn, in `shapes` if the graph has `?` extents."""
    arguments, rng = entry_function(source).args, np.random.default_rng(0)
    shapes = shapes or [shape_of(argument) for argument in arguments[: len(arguments) - len(given)]]
    types = [element_of(argument) for argument in arguments]
    arrays = list(map(round_to, [*map(rng.standard_normal, shapes), *given], types))
    results = attnc.compile(compiled or source)(*map(to_torch, arrays, types))
    verdict = verify(
        source, arrays, [to_numpy(x) for x in (results if isinstance(results, tuple) else [results])]
    )
    assert verdict.ok, str(verdict)
    return verdict


def operands(graph, groups=2, queries=5, keys=7, element=f32):
    """Q, K transposed, and V."""
    shapes = (groups, queries, 4), (groups, 4, keys), (groups, keys, 3)
    return [graph.argument(shape, element) for shape in shapes]


def softmax_parts(scores):
    """The exponentials, their sum and the LSE."""
    peak = scores.reduce("max")
    weights = (scores - peak).apply("exp")
    total = weights.reduce("sum")
    return weights, total, total.apply("log") + peak
