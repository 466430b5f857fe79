"""The warp-specialised Hopper schedule.

Each multiprocessor runs one program, which works through many tiles of rows. A producer feeds K and V
(`feeds.py`). Warpgroups of 64 rows take turns on the matrix units: while one starts `Q x K` for a tile
of keys and `weights x V` for the tile before, the other computes a softmax. That overlap carries on from one
tile of rows to the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from xdsl.dialects.builtin import IntegerAttr, TensorType, UnitAttr, f32, i32
from xdsl.ir import Block, Region, SSAValue

from ..analysis.algebra import equal, select
from ..analysis.expr import FALSE, ONE, ZERO, Expr
from ..analysis.integers import never_falls
from ..dialects import hopper
from ..dialects.hopper import WARPGROUP_ROWS, Layout
from ..dialects.rock_schedule import Schedule
from ..dialects.types import element_of
from .descriptors import key_value_views, row_alignment
from .feeds import Feed, ThreadFeed, aligned
from .hopper_ops import HopperOps, shared_type
from .kernel import K, Kernel, V
from .problem import Problem, bytes_of
from .ragged_work_list import RaggedWorkList
from .row_shares import RowShares
from .rows import Rows
from .score_tiles import ScoreTiles
from .softmax import empty_statistics, softmax_step, zeros
from .targets import Target
from .tile_sizes import pieces_width
from .tiles import HEAD, KEYS, ROWS, Axis, State, axes_of, tile_type
from .work_list import EvenWorkList, Work

MAX_HEAD_SIZE = 256


def fits_hopper(problem: Problem, target: Target) -> bool:
    """The producer must get a tile's key range without looking at each row."""
    bounds = problem.exact.keys.start, problem.exact.keys.end
    return (
        target.capability == 90
        and problem.op.has_softmax
        and bytes_of(problem.k.value) == bytes_of(problem.v.value) == 2
        and max(problem.head_size, problem.value_size) <= MAX_HEAD_SIZE
        and all(not bound.uses(problem.member) and never_falls(bound, problem.query) for bound in bounds)
        and _queries_are_aligned(problem)
        and (key_value_views(problem) is not None or _threads_can_copy(problem))
    )


def _queries_are_aligned(problem: Problem) -> bool:
    if problem.appended is not None:  # the launch that writes the new keys hands on a dense Q
        return problem.head_size % 16 == 0
    return row_alignment(problem, problem.q, problem.depth) is not None


def _threads_can_copy(problem: Problem) -> bool:
    pairs = (problem.k, problem.depth), (problem.v, problem.channel)
    return all(row_alignment(problem, *pair) is not None for pair in pairs)


def consumer_registers(problem: Problem, schedule: Schedule) -> int:
    """What a thread needs for its sums, scores and weights."""
    return pieces_width(problem.value_size) // 2 + schedule.keys * 3 // 4


def overlaps_own_dot(problem: Problem, schedule: Schedule) -> bool:
    """That keeps two tiles of weights alive at once, for which three consumers lack the registers."""
    return schedule.consumers < 3


def hopper_shared_memory(problem: Problem, schedule: Schedule, q_slots: int = 1) -> int:
    depth, channels = pieces_width(problem.head_size), pieces_width(problem.value_size)
    tiles = q_slots * schedule.rows * depth + schedule.stages * schedule.keys * (depth + channels)
    return (
        2 * tiles + 4096 * schedule.consumers + 1024
    )  # the rest is for barriers and for arranging the output


class WarpSpecializedKernel(Kernel):
    def __init__(self, problem: Problem, schedule: Schedule, target: Target):
        schedule = replace(schedule, stages=min(schedule.stages, hopper.MAX_SLOTS))
        super().__init__(problem, replace(schedule, descriptors=1), target)
        b, self.ops = self.b, HopperOps(self.b)
        self.keys = Axis(KEYS, schedule.keys, Layout("product", schedule.keys))
        self.rows = Axis(ROWS, WARPGROUP_ROWS, self.keys.layout)
        self.q_slots = 1 if hopper_shared_memory(problem, schedule, 2) > target.shared_memory else 2

        self.q = aligned(self, "q", problem.q, problem.depth)
        self.feed = (
            ThreadFeed(self, bool(schedule.descriptors)) if self.views is None else Feed(self, self.views)
        )
        self.rings, self.buffers, self.pieces = self.feed.rings, self.feed.buffers, self.feed.pieces

        self.await_inputs()
        self.work_list = (
            EvenWorkList(self) if problem.ragged is None else RaggedWorkList(self, problem.ragged)
        )
        self.programs = self.work_list.launched

        producer, consumer = Block(), Block(arg_types=[i32])
        with b.inside(producer):
            self._produce()
        with b.inside(consumer):
            self._consume(b.bind(consumer.args[0], (), "consumer", bounds=(0, schedule.consumers - 1)))
        properties = {"consumers": IntegerAttr(schedule.consumers, i32)}
        b.builder.insert(
            hopper.SpecializeOp.create(properties=properties, regions=[Region(consumer), Region(producer)])
        )

    # The producer

    def _produce(self) -> None:
        """A step holds a tile of keys, and the values of the tile before. The first has no values."""

        def block(work: Work, start: Expr, state: State) -> State:
            following = self._next(state["step"])
            self.feed.fetch((state["step"], following), work, start)
            return {"step": following}

        self.feed.skip(V, ZERO)
        self.work_list.produce({"step": ZERO}, block)

    # The consumers

    def _consume(self, consumer: Expr) -> None:
        b, self.consumer = self.b, consumer
        self.q_buffers = [
            self.ops.make(
                hopper.TileBuffersOp, shared_type(self.q, self.q_slots, WARPGROUP_ROWS, width), "q_buffers"
            )
            for _, width in self.pieces[K]
        ]
        if self.schedule.consumers > 1:
            b.branch(equal(consumer, self.schedule.consumers - 1), self._give_turn)
        place = self.work_list.first_place()
        self._fetch_queries(ZERO, place)
        # The first turn multiplies these with nothing in particular, and drops the result. A turn of
        # its own would be a third copy of the softmax, and take a third longer to compile.
        state = empty_statistics(b, self.rows) | self._empty_sums() | {"step": ZERO}
        state["weights"] = b.fill(ZERO, (self.rows, self.keys))
        for name, value in place.items():
            state |= {f"next_{name}": value, f"last_{name}": ZERO}
        state = self.work_list.consume(state, self._tile_of_rows)
        self._finish_last(state, self._await_sums(*self._start_sums(state), state))

    def _empty_sums(self) -> State:
        widths = zip(("acc", "acc_rest"), self.pieces[V], strict=False)
        return {
            name: zeros(self.b, self.rows, Axis(HEAD, n, Layout("product", n))) for name, (_, n) in widths
        }

    def _place(self, state: State, when: str) -> State:
        return self.work_list.bounded({name: state[f"{when}_{name}"] for name in ("group", "tile")})

    def _finish_last(self, state: State, sums: State) -> State:
        rows = self._rows(self._place(state, "last"), self.keys.layout)
        offsets = [offset for offset, _ in self.pieces[V]]
        self.finish(rows, self.shares.joined(state), list(zip(offsets, sums.values(), strict=True)))
        return {}

    def _tile_of_rows(self, turn: Expr, state: State) -> State:
        """`state` is that of the tile before, whose last weights have yet to meet their values."""
        b, place = self.b, self._place(state, "next")
        work, q = self.work_list.at(place), self._queries(turn)
        tiles = ScoreTiles(self._rows(place, self.keys.layout), self.problem.exact, self.target, work.clear)
        self.shares = RowShares(b, tiles.exponent)
        self.ops.do(hopper.AwaitTilesOp)
        weights, _, statistics, sums = self._overlapped(q, tiles, work.top, state, None)
        early = self.work_list.following(turn, work)
        b.branch(turn > 0, lambda: self._finish_last(state, sums))

        def fetch_if(is_due: bool, place: State) -> None:
            is_real = self.work_list.is_real(turn + 1, place) if is_due else FALSE
            b.branch(is_real, lambda: self._fetch_queries(turn + 1, self.work_list.bounded(place)))

        def step(back: Expr, state: State) -> State:
            weights, fade, statistics, sums = self._overlapped(
                q, tiles, self.work_list.tile_start(work, back), state, state
            )
            faded = {name: self._rescale(acc, fade) for name, acc in sums.items()}
            return statistics | faded | {"weights": weights, "step": self._next(state["step"])}

        has_room = self.q_slots > 1
        fetch_if(has_room, early)
        count, second = self._sit_out_if_idle(tiles.rows, work.count, self._next(state["step"]))
        first = statistics | self._empty_sums() | {"weights": weights, "step": second}
        state = b.loop("back", ONE, count, 1, first, step)
        following = self.work_list.settled(turn, early, partial(fetch_if, has_room))
        fetch_if(not has_room, following)
        places = {"next": following, "last": place}
        return state | {f"{when}_{name}": x for when in places for name, x in places[when].items()}

    def _sit_out_if_idle(self, rows: Rows, count: Expr, step: Expr) -> tuple[Expr, Expr]:
        """A decode request leaves a consumer without rows. Gives the count and the step that remain."""
        if self.problem.ragged is None or self.schedule.consumers == 1:
            return count, step

        def hand_back(_: Expr, state: State) -> State:
            self._await_turn()
            self._give_turn()
            for ring in self.rings:
                self.ops.do(hopper.AwaitFullOp, ring, state["step"])
                self.ops.do(hopper.ReleaseOp, ring, state["step"])
            return {"step": self._next(state["step"])}

        is_idle = self.b.let("is_idle", rows.first >= rows.total)
        state = self.b.loop("skipped", ONE, select(is_idle, count, 1), 1, {"step": step}, hand_back)
        return select(is_idle, 1, count), state["step"]

    def _rescale(self, acc: Expr, fade: Expr) -> Expr:
        b = self.b
        return b.bind(
            self.ops.make(hopper.RescaleOp, b.value(acc).type, None, b.value(acc), b.value(fade, like=acc)),
            axes_of(acc),
        )

    def _overlapped(
        self, q: list[SSAValue], tiles: ScoreTiles, start: Expr, state: State, statistics: State | None
    ) -> tuple[Expr, Expr, State, State]:
        """One step: the softmax of the keys at `start` runs beside the product of the last weights with V."""
        step = state["step"]
        self._await_turn()
        scores = self._start_scores(q, step)
        sums, spent = self._start_sums(state)
        self._give_turn()
        weights, fade, new_statistics = self._softmax(tiles, start, scores, len(sums), step, statistics)
        if statistics is None and overlaps_own_dot(self.problem, self.schedule):
            # Only this step, which also stores results, is too long to hide behind the other consumer's.
            # The old total is added since the assembler knows that a sum of powers is not negative.
            self.ops.do(hopper.ComputeFirstOp, self.b.value(new_statistics["total"] + state["total"]))
        finished = self._await_sums(sums, spent, state)
        return self._packed(weights), fade, new_statistics, finished

    def _rows(self, place: State, layout: Layout | None) -> Rows:
        first = place["tile"] * self.schedule.rows + self.consumer * WARPGROUP_ROWS
        return Rows(self.b, self.problem, place["group"], first, WARPGROUP_ROWS, layout)

    def _fetch_queries(self, turn: Expr, place: State) -> State:
        b, problem = self.b, self.problem
        rows = self._rows(place, Layout("lines", self.pieces[K][0][1]))
        for (offset, width), buffer in zip(self.pieces[K], self._queries(turn), strict=True):
            axis = Axis(HEAD, width, Layout("lines", width))
            lanes = b.lanes(axis) + offset
            source = b.address(
                self.q.at(rows.unclamped | {problem.depth: lanes}),
                (rows.axis, axis),
                rows.valid & (lanes < problem.head_size),
            )
            b.builder.insert(hopper.FetchTileOp.build(operands=[buffer, *source]))
        return {}

    def _queries(self, turn: Expr) -> list[SSAValue]:
        return [self.ops.slot(buffers, turn) for buffers in self.q_buffers]

    def _start_scores(self, q: list[SSAValue], step: Expr) -> SSAValue:
        self.ops.do(hopper.AwaitFullOp, self.rings[K], step)
        pending = None
        for factor, buffers in zip(q, self.buffers[K], strict=True):
            pending = self._start_dot(factor, self.ops.slot(buffers, step), pending, self.keys, "pending_qk")
        assert pending is not None
        return pending

    def _start_sums(self, state: State) -> tuple[list[SSAValue], SSAValue]:
        """The pending sums, and the weights, which must stay in their registers until those are done."""
        b, type, pending = self.b, element_of(self.problem.v.value), []
        axes = self.rows, self.keys
        weights = b.bind(
            self.ops.make(hopper.UnpackOp, tile_type(type, axes), None, b.value(state["weights"], i32)), axes
        )
        self.ops.do(hopper.AwaitFullOp, self.rings[V], state["step"])
        for name, buffers in zip(_sum_names(state), self.buffers[V], strict=True):
            channels = axes_of(state[name])[1]
            axes = self.rows, Axis(KEYS, self.keys.size, Layout("factor", channels.size))
            weights = b.relayout(weights, type, axes, "narrow_weights")
            slot = self.ops.slot(buffers, state["step"])
            pending.append(
                self._start_dot(b.values[weights], slot, b.value(state[name]), channels, f"pending_{name}")
            )
        return pending, b.values[weights]

    def _softmax(
        self,
        tiles: ScoreTiles,
        start: Expr,
        pending: SSAValue,
        running: int,
        step: Expr,
        statistics: State | None,
    ) -> tuple[Expr, Expr, State]:
        b = self.b
        raw = b.bind(self._await(running, [pending])[0], (self.rows, self.keys), "qk")
        self.ops.do(hopper.ReleaseOp, self.rings[K], step)
        scores = tiles.masked(raw, start, tiles.keys(start, self.keys), tiles.on_edge(start, self.keys))
        (weights,), fade, statistics = softmax_step(self.shares, statistics, [scores], tiles.exponent)
        return weights, fade, statistics | {"total": b.let("new_total", statistics["total"])}

    def _await_sums(self, pending: list[SSAValue], weights: SSAValue, state: State) -> State:
        *sums, spent = self._await(0, [*pending, weights])
        spent.name_hint = "spent_weights"
        self.ops.do(hopper.ReleaseOp, self.rings[V], state["step"])
        return {
            name: self.b.bind(x, axes_of(state[name]), f"new_{name}")
            for name, x in zip(_sum_names(state), sums, strict=True)
        }

    def _packed(self, weights: Expr) -> Expr:
        b, axes = self.b, axes_of(weights)
        pack = hopper.PackOp.create(
            operands=[b.value(weights)],
            properties={"element": element_of(self.problem.v.value)},
            result_types=[tile_type(i32, axes)],
        )
        return b.bind(b.insert(pack), axes, "packed_weights")

    def arrange_output(self, out: Expr) -> Expr:
        width = axes_of(out)[1].size
        channels = Axis(HEAD, width, Layout("runs", width))
        return self.b.relayout(out, element_of(self.out.value), (axes_of(out)[0], channels))

    def _await_turn(self) -> None:
        if self.schedule.consumers > 1:
            self.ops.do(hopper.AwaitTurnOp, self.consumer)

    def _give_turn(self) -> State:
        if self.schedule.consumers > 1:
            self.ops.do(hopper.GiveTurnOp, (self.consumer + 1) % self.schedule.consumers)
        return {}

    # Ops

    def _next(self, step: Expr) -> Expr:
        """Steps count round two laps of a ring: the lap tells a barrier's phases apart."""
        laps = 2 * self.schedule.stages
        return self.b.let("next_step", (self.b.let("step", step, lo=0, hi=laps - 1) + 1) % laps)

    def _start_dot(
        self, lhs: SSAValue, rhs: SSAValue, addend: SSAValue | None, columns: Axis, name: str
    ) -> SSAValue:
        dot = hopper.StartDotOp.build(
            operands=[lhs, rhs, addend],
            properties={"transposed": UnitAttr() if columns is self.keys else None},
            result_types=[hopper.PendingType(cast(TensorType, tile_type(f32, (self.rows, columns))))],
        )
        dot.result.name_hint = name
        return self.b.insert(dot)

    def _await(self, running: int, values: list[SSAValue]) -> Sequence[SSAValue]:
        types = [x.type.tile if isinstance(x.type, hopper.PendingType) else x.type for x in values]
        wait = hopper.AwaitDotsOp.create(
            operands=values, properties={"running": IntegerAttr(running, i32)}, result_types=types
        )
        return self.b.builder.insert(wait).results


def _sum_names(state: State) -> list[str]:
    return [name for name in state if name.startswith("acc")]
