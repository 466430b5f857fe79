"""Runs functions as the `attnc` backend rewrites them, but without Inductor's code generation."""

import torch
from attnc.frontends.explain import ExplainingBackend
from attnc.frontends.run_op import RUN


class Rewritten:
    def __init__(self, function, **options):
        torch.compiler.reset()
        self.function, self.backend = function, ExplainingBackend()
        self.compiled = torch.compile(function, backend=self.backend, **options)

    def check(self, *arguments, tolerance=2e-4, **keywords):
        with torch.no_grad():
            actual, expected = (f(*arguments, **keywords) for f in (self.compiled, self.function))
        torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)
        return self

    @property
    def report(self):
        return str(self.backend.explanation)

    @property
    def calls(self):
        return [x for graph in self.backend.graphs for x in graph.graph.nodes if x.op == "call_function"]

    @property
    def kernels(self):
        """The text of each fused attention."""
        return [call.args[0] for call in self.calls if call.target is RUN]

    @property
    def others(self):
        """The names of the ops that are left to PyTorch."""
        ops = [call.target for call in self.calls if isinstance(call.target, torch._ops.OpOverload)]
        return {op.overloadpacket.__name__ for op in ops if op is not RUN}


def qkv(device, batch=2, queries=7, keys=19, heads=4, kv_heads=None, size=16, dtype=torch.float32):
    """The scores are small and the values are not, so each key has a visible share in the result."""
    generator = torch.Generator().manual_seed(batch + queries + keys)
    shapes = [(batch, heads, queries, size), *[(batch, kv_heads or heads, keys, size)] * 2]
    return [
        (torch.randn(shape, generator=generator) * spread).to(device, dtype)
        for shape, spread in zip(shapes, (0.5, 1, 4), strict=True)
    ]


def positions(q, k, dtype=torch.int64):
    i, j = (torch.arange(x.size(-2), device=q.device, dtype=dtype) for x in (q, k))
    return i[:, None], j
