"""Shows the matcher one region of an FX graph, and shrinks the region until one launch computes it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import sympy
from torch.fx import Node
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import BlockArgument, Operation

from ..analysis.expr import Expr, loads_in, walk
from ..analysis.softmax import DynamicHeadSize
from ..analysis.tracer import Tracer, access_of
from ..dialects import rock
from ..dialects.diagnostics import CompileError
from ..lowering.problem import Problem
from ..passes import TosaToRock
from .extents import formula_of
from .regions import Region, region_around
from .translation import NoRule, Translation


@dataclass
class Attempt:
    region: Region
    source: ModuleOp | None = None
    """The region in TOSA, if the matcher had the last word on it."""
    fused: ModuleOp | None = None
    arguments: list[Node] = field(default_factory=list)
    """Those of the fused module's function: tensors, then integers."""


def fuse_around(
    product: Node, weights: Collection[Node], integers: Mapping[sympy.Symbol, Node], matcher: TosaToRock
) -> Attempt:
    """Each round that does not end the search leaves a node to PyTorch, or makes a size static."""
    opaque: set[Node] = set()
    while True:
        region = region_around(product, weights, opaque)
        if product in opaque:
            return Attempt(region)
        try:
            translation = Translation(region, integers)
            source = translation.module.clone()
            outcome = matcher.fuse(translation.module)
        except NoRule as refusal:
            opaque.add(refusal.node)
            continue
        except CompileError:  # the extents do not fit together without what PyTorch's guards say
            return Attempt(region)
        op = next(iter(outcome.fused), None)
        if not isinstance(op, rock.AttentionOp):
            dynamic = [x for x in outcome.refused.values() if isinstance(x, DynamicHeadSize)]
            if _specialize((extent for refusal in dynamic for extent in refusal.extents), translation):
                continue
            return Attempt(region, source)
        problem = Problem(op, Tracer(translation.function))
        if _specialize(_head_counts(problem), translation):
            continue
        if not (outside := _host_ops(problem)):
            return Attempt(region, source, translation.module, translation.drop_unused_arguments())
        opaque |= {translation.origins.get(op, product) for op in outside}


def _host_ops(problem: Problem) -> list[Operation]:
    """The ops whose results the kernel loads, and those that go on from what it stores."""
    parts = [
        x for x in (problem.exact.function, problem.visible, problem.sink, *problem.scales) if x is not None
    ]
    parts += [*problem.k.index, *problem.v.index]
    loads = problem.q, problem.k, problem.v, *map(access_of, loads_in(*parts))
    ops = [*(x.value.owner for x in loads), *(use.operation for use in problem.out.value.uses)]
    return [op for op in ops if isinstance(op, Operation) and not isinstance(op, ReturnOp)]


def _head_counts(problem: Problem) -> list[Expr]:
    """What the kernel divides by to find a head. Lengths are not among them."""
    lengths = problem.queries.leaves | problem.length.leaves
    parts = walk(*(position for x in (problem.q, problem.k, problem.v) for position in x.index))
    divisors = [x.args[1] for x in parts if x.op in ("floordiv", "mod") and x.uses(problem.group)]
    return [symbol for divisor in divisors for symbol in divisor.leaves - lengths]


def _specialize(extents: Iterable[Expr], translation: Translation) -> bool:
    """Puts guards on the sizes in these extents, which makes them numbers. False if there are none."""
    symbols = [symbol.data for extent in extents for symbol in extent.leaves]
    sizes = [translation.size_of(*symbol) for symbol in symbols if isinstance(symbol[0], BlockArgument)]
    sizes = [size for size in sizes if not formula_of(size).is_number]
    for size in sizes:
        int(size)
    return any(formula_of(size).is_number for size in sizes)
