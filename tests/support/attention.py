"""An attention problem: its unfused TOSA graph, its arguments, and its right result."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace

import attnc
import pytest
import torch
from attnc.dialects.rock import GridwiseAttentionOp
from attnc.dialects.rock_schedule import Schedule, ScheduleAttr
from attnc.dialects.tosa_builder import Graph
from attnc.lowering.rock_to_gridwise import RockToGridwise
from xdsl.dialects.builtin import f32

from .formulas import ELEMENTS
from .memory import call_guarded
from .oracle import attend


@dataclass(frozen=True, eq=False)
class Attention:
    """Arguments and results are given as [batch, head, position, dim], whatever the graph's `layout` is."""

    queries: int
    keys: int
    mask: Callable | None = None
    """See formulas.py, as for `score`."""
    inputs: dict = field(default_factory=dict)
    """Further arguments, which broadcast to the scores. One called `sinks` holds the sinks' scores."""
    score: Callable | None = None
    batch: int = 1
    kv_heads: int = 1
    group: int = 1
    """Query heads for each K/V head."""
    depth: int = 16
    channels: int | None = None
    dtype: torch.dtype = torch.float16
    layout: str = "bhsd"
    fill: float = -math.inf
    adds_fill: bool = False
    lse: bool = False
    schedule: Schedule | None = None
    """Replaces the compiler's own choice."""

    @cached_property
    def shapes(self):
        return {
            "q": (self.batch, self.kv_heads * self.group, self.queries, self.depth),
            "k": (self.batch, self.kv_heads, self.keys, self.depth),
            "v": (self.batch, self.kv_heads, self.keys, self.channels or self.depth),
        }

    @property
    def _order(self):
        """From the graph's layout to ours, and back."""
        return tuple(map("bhsd".index, self.layout))

    def module(self):
        graph, element = Graph(), ELEMENTS[self.dtype]
        q, k, v = (
            graph.argument([shape[axis] for axis in self._order], element).transpose(*self._order)
            for shape in self.shapes.values()
        )
        at = SimpleNamespace(
            **{n: graph.argument(x.shape, ELEMENTS[x.dtype]) for n, x in self.inputs.items()}
        )
        at.i, at.j = (
            graph.arange(self.queries).reshape(1, 1, -1, 1),
            graph.arange(self.keys).reshape(1, 1, 1, -1),
        )
        if self.group > 1:
            k, v = k.repeat(self.group, 1), v.repeat(self.group, 1)
        scores = q.matmul(k.transpose(0, 1, 3, 2), f32) * self.depth**-0.5
        if self.score:
            scores = self.score(scores, at)
        if self.mask and self.adds_fill:
            scores += self.mask(at).apply("select", 0, graph.constant(self.fill, f32))
        elif self.mask:
            scores = self.mask(at).apply("select", scores, self.fill)
        if "sinks" in self.inputs:
            scores = scores.concat(at.sinks.tile(self.batch, 1, self.queries, 1), 3)
        peak = scores.reduce("max")
        weights = (scores - peak).apply("exp")
        total = weights.reduce("sum")
        weights = weights * total.apply("reciprocal")
        if "sinks" in self.inputs:
            weights = weights.slice([0] * 4, [*scores.shape[:3], self.keys])
        out = weights.cast(element).matmul(v, f32).cast(element).transpose(*self._order)
        return graph.module(out, total.apply("log") + peak) if self.lse else graph.module(out)

    @cached_property
    def compiled(self):
        module = self.module()
        compiled = attnc.compile(with_schedule(module, self.schedule) if self.schedule else module)
        assert compiled.kernels == 1, "the attention was not fused"
        return compiled

    def random(self, device, seed=0, **changed):
        """Arguments by name. `changed` replaces some of the further inputs."""
        generator, arguments = torch.Generator().manual_seed(seed), {}
        for name, shape in self.shapes.items():
            stored = torch.randn([shape[axis] for axis in self._order], generator=generator)
            arguments[name] = stored.to(device, self.dtype).permute(self._order)
        return arguments | {name: x.to(device) for name, x in (self.inputs | changed).items()}

    def probe(self, device, **changed):
        """Q is 0 and V's row j is j + 1, so that an output is the mean of j + 1 over the visible keys."""
        arguments = self.random(device, **changed)
        arguments["q"].zero_()
        arguments["v"].copy_(torch.arange(1, self.keys + 1)[:, None])
        return arguments

    def census(self, device, **changed):
        """A probe for long rows: channel c counts the visible keys j with j % channels == c."""
        arguments = self.probe(device, **changed)
        channels = arguments["v"].shape[-1]
        arguments["v"].copy_(torch.arange(self.keys)[:, None] % channels == torch.arange(channels))
        return arguments

    def operands(self, arguments):
        """As the compiled graph takes them."""
        return [x.permute(self._order) if name in self.shapes else x for name, x in arguments.items()]

    def results(self, returned):
        """The output and, if there is one, the LSE."""
        out, *lse = returned if self.lse else [returned]
        return out.permute(self._order), *lse

    def run(self, arguments):
        return self.results(call_guarded(self.compiled, *self.operands(arguments)))

    def _widened(self, arguments):
        at = SimpleNamespace(
            **{
                name: x if x.dtype == torch.bool else x.double() if x.is_floating_point() else x.long()
                for name, x in arguments.items()
            }
        )
        at.i = torch.arange(self.queries, device=at.q.device).reshape(1, 1, -1, 1)
        at.j = torch.arange(self.keys, device=at.q.device).reshape(1, 1, 1, -1)
        return at

    def expected(self, arguments):
        at = self._widened(arguments)
        k, v = (x.repeat_interleave(self.group, 1) for x in (at.k, at.v))
        scores = at.q @ k.mT * self.depth**-0.5
        if self.score:
            scores = self.score(scores, at)
        if self.mask:
            scores = scores.where(self.mask(at), scores + self.fill if self.adds_fill else self.fill)
        return attend(scores, v, getattr(at, "sinks", None))

    def poisoned(self, arguments, margin=0):
        """With NaN in K and V at the keys that are more than `margin` away from any that some row sees."""
        seen = self.mask(self._widened(arguments)).any(2).any(1, keepdim=True)
        near = torch.nn.functional.max_pool1d(seen.float(), 2 * margin + 1, 1, margin)
        unseen = (near == 0)[..., None]
        return arguments | {name: arguments[name].clone().masked_fill_(unseen, math.nan) for name in "kv"}

    def check(self, arguments, poison_margin=None, slack=1):
        """Runs the kernel, compares it with the oracle, and gives the output."""
        results = self.run(arguments if poison_margin is None else self.poisoned(arguments, poison_margin))
        self.expected(arguments).check(*results, slack=slack)
        return results[0]

    def check_thoroughly(self, device, poison_margin=None, slack=1, **changed):
        """Random values show wrong arithmetic, and the census shows one key too many or too few."""
        for draw in (self.random, self.census) if self.mask else (self.random,):
            self.check(draw(device, **changed), poison_margin, slack)

    def means(self, device, **changed):
        """The probe's output for each row of the first head."""
        return self.check(self.probe(device, **changed))[0, 0, :, 0].tolist()


def with_schedule(module, schedule):
    for step in (attnc.passes.TosaToRock(), RockToGridwise()):
        step.apply(attnc.context(), module)
    (op,) = (op for op in module.walk() if isinstance(op, GridwiseAttentionOp))
    op.properties["schedule"] = ScheduleAttr(schedule)
    return module


def named(cases):
    """A dictionary as the parameters of a test."""
    return [pytest.param(case, id=name) for name, case in cases.items()]
