"""How the Hopper schedule's producer brings tiles of K and V into the slots of their rings."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from xdsl.dialects.builtin import IntegerAttr, UnitAttr
from xdsl.ir import SSAValue

from ..analysis.algebra import all_of, substitute
from ..analysis.expr import Expr
from ..analysis.layout import Access
from ..dialects import blockwise, hopper
from ..dialects.hopper import Layout
from .descriptors import StridedView, row_alignment, run_view
from .hopper_ops import HopperOps, shared_type
from .kernel import Descriptor, K, Kernel, V
from .problem import is_pool
from .tile_sizes import pieces
from .tiles import HEAD, ROWS, Axis, State, axes_of
from .work_list import Work


def aligned(kernel: Kernel, name: str, access: Access, inner: Expr) -> Access:
    """The same elements, in rows that can be copied 16 bytes at a time."""
    multiple = IntegerAttr(row_alignment(kernel.problem, access, inner) or 0, 64)
    align = blockwise.AlignOp.create(
        operands=[access.value], properties={"multiple": multiple}, result_types=[access.value.type]
    )
    kernel.b.argument(value := kernel.host.insert(align), f"{name}_aligned", is_pool(access))
    return Access(value, access.index)


class Feed:
    """For K and for V, a ring, and its `buffers` for each of the `pieces` of the head.

    One warp gives whole tiles to the copy engine.
    """

    by_threads: UnitAttr | None = None

    def __init__(self, kernel: Kernel, views: Sequence[StridedView] | None):
        self.kernel, self.b, self.problem, self.ops = kernel, kernel.b, kernel.problem, HopperOps(kernel.b)
        self.views, self.size, self.slots = views, kernel.schedule.keys, kernel.schedule.stages
        self.pieces = pieces(self.problem.head_size), pieces(self.problem.value_size)
        sizes = self.slots, kernel.schedule.consumers
        self.rings = [
            self.ops.make(hopper.RingOp, hopper.RingType(), f"{x}_ring", *sizes, by_threads=self.by_threads)
            for x in "kv"
        ]
        self.buffers = [[self._buffers(which, width) for _, width in self.pieces[which]] for which in (K, V)]

    def _descriptor(self, which: int, width: int) -> Descriptor:
        assert self.views is not None
        return self.kernel.describe("kv"[which], self.views[which], self.size, width)

    def _buffers(self, which: int, width: int) -> SSAValue:
        type = shared_type((self.problem.k, self.problem.v)[which], self.slots, self.size, width)
        name = f"{'kv'[which]}_buffers"
        if self.views is None:
            return self.ops.make(hopper.TileBuffersOp, type, name)
        descriptor = self.b.arguments[self._descriptor(which, width).value]
        return self.ops.make(hopper.BlockBuffersOp, type, name, descriptor, self.slots)

    def skip(self, which: int, step: Expr) -> None:
        """Hands a slot on as it is."""
        self.ops.do(hopper.ClaimOp, self.rings[which], step, 0)

    def fetch(self, steps: Sequence[Expr], work: Work, start: Expr) -> State:
        """The keys from `start` on. K and V each go into the slot of their step."""
        for which in (K, V):
            self._fetch_block(which, steps[which], work, start)
        return {}

    def _fetch_block(self, which: int, step: Expr, work: Work, row: Expr) -> None:
        ring = self.rings[which]
        self.ops.do(hopper.ClaimOp, ring, step, 2 * self.size * sum(width for _, width in self.pieces[which]))
        for (offset, width), buffers in zip(self.pieces[which], self.buffers[which], strict=True):
            descriptor = self._descriptor(which, width)
            outer = [substitute(x, {self.problem.group: work.group}) for x in descriptor.coordinates]
            source = self.b.arguments[descriptor.value]
            self.ops.do(hopper.FetchBlockOp, ring, step, buffers, source, *outer, row, offset)


class ThreadFeed(Feed):
    """A warpgroup copies key by key, so each may lie anywhere, and those past the range become zeros.

    If it `uses_engine`, that gets the tiles which are one unbroken run of live keys.
    """

    by_threads = UnitAttr()

    def __init__(self, kernel: Kernel, uses_engine: bool):
        problem = kernel.problem
        self.inner = problem.depth, problem.channel
        caches = [*zip("kv", (problem.k, problem.v), self.inner, strict=True)]
        runs = [run_view(problem, *cache[1:]) for cache in caches]
        self.runs = [run for run in runs if run is not None] if uses_engine and all(runs) else None
        super().__init__(kernel, [view for view, _ in self.runs] if self.runs else None)
        self.sources = [aligned(kernel, *cache) for cache in caches]

    def skip(self, which: int, step: Expr) -> None:
        super().skip(which, step)
        self.ops.do(hopper.HandOnOp, self.rings[which], step)

    def fetch(self, steps: Sequence[Expr], work: Work, start: Expr) -> State:
        if self.runs is None:
            return self._copy(steps, work, start)
        firsts, lasts = (
            [substitute(row, {self.problem.group: work.group, self.problem.key: key}) for _, row in self.runs]
            for key in (start, start + self.size - 1)
        )

        def fetch_blocks() -> State:
            for which in (K, V):
                self._fetch_block(which, steps[which], work, firsts[which])
                self.ops.do(hopper.HandOnOp, self.rings[which], steps[which])
            return {}

        unbroken = (last - first >= self.size - 1 for first, last in zip(firsts, lasts, strict=True))
        is_whole = self.b.let("is_whole", all_of(start + self.size <= work.end, *unbroken))
        return self.b.branch(is_whole, fetch_blocks, lambda: self._copy(steps, work, start))

    def _copy(self, steps: Sequence[Expr], work: Work, start: Expr) -> State:
        b, problem = self.b, self.problem

        @functools.cache
        def keys_in(layout: Layout) -> Expr:
            """K and V get the same leaf, and so share what is looked up for it."""
            keys = b.let("keys", start + b.lanes(Axis(ROWS, self.size, layout)))
            b.guards[keys] = keys < work.end
            return keys

        for which, (source, inner, step) in enumerate(zip(self.sources, self.inner, steps, strict=True)):
            copies = []
            for offset, width in self.pieces[which]:
                # With eight threads to a row, each has few rows, whose addresses fit in its few registers.
                layout = Layout("lines", min(width, 64))
                keys, lanes = keys_in(layout), b.lanes(Axis(HEAD, width, layout)) + offset
                access = source.at({problem.group: work.group, problem.key: keys, inner: lanes})
                b.start_loads(*access.index)  # they arrive while the slot is still in use
                copies.append((access, axes_of(keys, lanes), (keys < work.end) & (lanes < inner.data)))
            self.ops.do(hopper.ClaimOp, self.rings[which], step, 0)
            for copy, buffers in zip(copies, self.buffers[which], strict=True):
                operands = [self.ops.slot(buffers, step), *b.address(*copy)]
                b.builder.insert(
                    hopper.FetchTileOp.build(operands=operands, properties={"claimed": UnitAttr()})
                )
            self.ops.do(hopper.HandOnOp, self.rings[which], step)
        return {}
