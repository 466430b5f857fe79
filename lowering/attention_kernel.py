"""The kernel of one attention op: which rows and keys a program takes, and where its result goes.

Streaming: a program sweeps all the keys of its tile of rows. Split: several programs share those keys
and store their states, and the last one to finish merges them.
"""

from __future__ import annotations

import math

from xdsl.dialects import tensor
from xdsl.dialects.builtin import TensorType, f32, i1, i32, i64
from xdsl.ir import Attribute, SSAValue

from ..analysis.algebra import ceildiv, maximum, minimum, select
from ..analysis.expr import ONE, ZERO, Expr, Index, const, loads_in
from ..analysis.integers import static_factor
from ..analysis.layout import Access, delinearize
from ..analysis.tracer import access_of
from ..dialects import blockwise
from ..dialects.rock_schedule import Schedule
from ..dialects.types import element_of
from ..passes.tensors import TensorBuilder, static_shape
from .descriptors import key_value_views
from .key_sweep import Descriptor, KeySweep
from .problem import Problem, Scores
from .rows import HEAD, SPLITS, Rows
from .schedules import MERGE_TILE, padded, padded_head_sizes
from .softmax import LOWEST, merge, normalize
from .targets import Target
from .tiles import Axis, State, TileBuilder, axes_of


class AttentionKernel:
    def __init__(self, problem: Problem, schedule: Schedule, target: Target):
        self.problem, self.schedule, self.target = problem, schedule, target
        self.b = TileBuilder()
        self.host = TensorBuilder(problem.op, problem.tracer.shapes)
        self.outputs: list[SSAValue] = []
        """New tensors that the kernel fills: the result, the LSE if any, then scratch."""
        self.depth, self.channels = (Axis(HEAD, size) for size in padded_head_sizes(problem))

        self.row_tiles = ceildiv(problem.rows, schedule.rows)
        self.tiles = problem.groups * self.row_tiles
        self.splits = ONE
        if problem.op.has_softmax:
            # A schedule that does not say when to stop splitting always splits.
            wanted = schedule.wave // self.tiles if schedule.wave > 1 else const(schedule.splits)
            self.splits = maximum(minimum(wanted, schedule.splits), 1)
        self.programs = self.tiles * self.splits

        self.descriptors = self._declare_inputs()
        self.out = self._allocate_like("out", problem.out)
        self.lse = None if problem.lse is None else self._allocate_like("lse", problem.lse)
        self._build()

    def _declare_inputs(self) -> list[Descriptor]:
        b, problem = self.b, self.problem
        b.argument(problem.q.value, "q")
        views = key_value_views(problem) if self.schedule.descriptors else None
        descriptors: list[Descriptor] = []
        for n, (name, access) in enumerate((("k", problem.k), ("v", problem.v))):
            if views is None:
                b.argument(access.value, name)
                continue
            view, head = views[n], (self.depth, self.channels)[n]
            block = TensorType(
                element_of(access.value), [1] * len(view.coordinates) + [self.schedule.keys, head.size]
            )
            source = self.host.view(view.access, view.variables, view.extents)
            describe = blockwise.DescribeOp.create(
                operands=[source], result_types=[blockwise.DescriptorType(block)]
            )
            descriptors.append((self.host.insert(describe), view.coordinates))
            b.argument(describe.result, name)
        keys = problem.exact.keys
        roles = {"positions": (keys.start, keys.end), "mask": (keys.rest,), "bias": (problem.exact.function,)}
        for name, exprs in (roles | {"sinks": (ZERO if problem.sink is None else problem.sink,)}).items():
            for load in loads_in(*exprs):
                b.argument(access_of(load).value, name)
        return descriptors

    def _allocate(self, name: str, element: Attribute, extents: Index) -> SSAValue:
        type = TensorType(element, static_shape(extents))
        self.outputs.append(self.host.insert(tensor.EmptyOp(self.host.dynamic_sizes(extents), type)))
        self.outputs[-1].name_hint = name
        self.b.argument(self.outputs[-1], name)
        return self.outputs[-1]

    def _allocate_like(self, name: str, access: Access) -> Access:
        extents = self.problem.tracer.shapes.of(access.value)
        return Access(self._allocate(name, element_of(access.value), extents), access.index)

    def _build(self) -> None:
        b, problem, schedule = self.b, self.problem, self.schedule
        if self.target.has_dependent_launch:
            b.builder.insert(blockwise.AwaitInputsOp.create())
        together = const(math.gcd(schedule.interleave, static_factor(problem.groups)))
        order = problem.groups // together, self.row_tiles, self.splits, together
        section, turn, split, neighbour = delinearize(b.program_id(self.programs), order)
        group = b.let("group", section * together + neighbour, hi=problem.groups.hi - 1)
        # Under a causal mask the last rows have the most keys, so they start first.
        tile = b.let("tile", self.row_tiles - 1 - turn, lo=0)
        rows = Rows(b, problem, group, tile * schedule.rows, schedule.rows)

        sweep = self._sweep(rows, problem.likely)
        q = self._load_queries(rows)
        if self.splits is not ONE:
            self._split(rows, sweep, q, b.let("split", split), b.let("slot", group * self.row_tiles + tile))
            return
        state = sweep.run(q, sweep.origin, sweep.last)
        if problem.likely is not problem.exact:
            state = b.branch(
                self._fills_count(rows, state["peak"]), lambda: self._exactly(rows, q), lambda: state, state
            )
        self._finish(rows, state)

    def _sweep(self, rows: Rows, scores: Scores) -> KeySweep:
        return KeySweep(rows, scores, self.schedule, self.target, self.descriptors)

    def _load_queries(self, rows: Rows) -> Expr:
        lanes = self.b.lanes(self.depth)
        access = self.problem.q.at(rows.bindings | {self.problem.depth: lanes})
        return self.b.load(access, "q_tile", (rows.axis, self.depth), lanes < self.problem.head_size)

    def _fills_count(self, rows: Rows, peak: Expr) -> Expr:
        """Whether some row's scores are so low that the keys with a finite fill matter after all."""
        return self.b.let("fills_count", self.b.reduce("max", peak <= self.problem.fill_ceiling, rows.axis))

    def _exactly(self, rows: Rows, q: Expr) -> State:
        sweep = self._sweep(rows, self.problem.exact)
        return sweep.run(q, sweep.origin, sweep.last)

    def _finish(self, rows: Rows, state: State) -> None:
        b, problem = self.b, self.problem
        out, lse = state["acc"], ZERO
        if problem.op.has_softmax:
            out, lse = normalize(b, state, None if problem.sink is None else rows.at(problem.sink))
        lanes = b.lanes(self.channels)
        access = self.out.at(rows.bindings | {problem.channel: lanes})
        b.store(out, access, (rows.axis, self.channels), rows.valid & (lanes < problem.value_size))
        if self.lse is not None:
            b.store(lse, self.lse.at(rows.bindings), (rows.axis,), rows.valid)

    def _split(self, rows: Rows, sweep: KeySweep, q: Expr, split: Expr, slot: Expr) -> None:
        b, problem, size = self.b, self.problem, self.schedule.keys
        kept = min(self.schedule.rows, problem.rows.hi)
        extents = self.tiles, self.splits, const(kept)
        sums = self._allocate("partial_sums", f32, (*extents, const(self.channels.size)))
        statistics = self._allocate("partial_weights", f32, (*extents, const(2)))
        counters = b.arguments[self._allocate("arrivals", i64, (self.tiles,))]
        b.builder.insert(blockwise.OpenCounterOp.create(operands=[counters, b.value(slot)]))

        def places(split: Expr, row: Expr) -> dict[str, Access]:
            """Where each part of a split's state is kept."""
            index = slot, split, row
            last = {
                "peak": (statistics, ZERO),
                "total": (statistics, ONE),
                "acc": (sums, b.lanes(self.channels)),
            }
            return {name: Access(buffer, (*index, x)) for name, (buffer, x) in last.items()}

        # The splits divide the live keys, not the cache.
        origin = b.let("origin", sweep.origin)
        live = b.let("live_keys", maximum(sweep.last - origin, 1))
        share = b.let(
            "keys_per_split", ceildiv(live, self.splits * size) * size, lo=size, hi=problem.length.hi + size
        )
        busy = b.let("busy_splits", ceildiv(live, share), hi=self.splits.hi)
        start = b.let("split_start", origin + minimum(split, busy) * share, hi=2 * problem.length.hi + size)
        state = sweep.run(q, start, b.let("split_end", minimum(start + share, sweep.last)))
        for name, access in places(split, rows.lanes).items():
            b.store(state[name], access, axes_of(*access.index), (rows.lanes < kept) & (split < busy))

        def merge_all() -> State:
            along = Axis(SPLITS, padded(self.splits.hi, 2))
            parts = b.lanes(along, "splits")
            piece = min(padded(kept, 1), max(MERGE_TILE // (along.size * self.channels.size), 1))

            def stored(some: Rows, *names: str) -> State:
                accesses = places(parts, some.index - rows.first)
                loaded = {
                    name: b.load(
                        accesses[name],
                        f"{name}s",
                        axes_of(some.lanes, *accesses[name].index),
                        parts < busy,
                        True,
                    )
                    for name in names
                }
                return loaded | {"peak": select(parts < busy, loaded["peak"], LOWEST)}

            def merge_piece(first: Expr, _: State) -> State:
                some = Rows(b, problem, rows.group, rows.first + first, piece)
                self._finish(some, merge(b, stored(some, "peak", "total", "acc"), along))
                return {}

            def merge_pieces() -> State:
                return (
                    merge_piece(ZERO, {})
                    if piece >= kept
                    else b.loop("piece", ZERO, const(kept), piece, {}, merge_piece)
                )

            def redo() -> State:
                self._finish(rows, self._exactly(rows, q))
                return {}

            if problem.likely is problem.exact:
                return merge_pieces()
            return b.branch(
                self._fills_count(rows, b.reduce("max", stored(rows, "peak")["peak"], along)),
                redo,
                merge_pieces,
            )

        arrive = blockwise.ArriveOp.create(
            operands=[counters, b.value(slot), b.value(self.splits, i32)], result_types=[i1]
        )
        b.branch(b.bind(b.insert(arrive), ()), merge_all)
