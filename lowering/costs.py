"""Estimates of a schedule's time, in microseconds, and of its shared memory.

The constants were fitted on an H100. Only the order of the estimates matters.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..analysis.algebra import evaluate
from ..analysis.expr import loads_in
from ..analysis.integers import static_factor
from ..analysis.tracer import access_of
from ..dialects.constants import FLOAT8
from ..dialects.hopper import WARPGROUP_ROWS
from ..dialects.rock_schedule import Schedule
from ..dialects.types import element_of
from .amd_tiles import lds_bytes
from .band import band_of
from .descriptors import key_value_views, row_alignment
from .problem import SHORT, Problem, bytes_of
from .size_classes import NO_SIZES, SMALL, Sizes, typical_sizes
from .targets import Target
from .tile_sizes import padded_head_sizes, pieces_width
from .warp_specialized import hopper_shared_memory

_MATRIX_OPERATIONS = 6.0e6
"""Per microsecond and multiprocessor, on 16-bit operands."""
_SCORES = 17_800
"""How many scores a multiprocessor turns into weights per microsecond."""
_PAGED, _WIDENED, _WIDENED_IN_PAIRS = 100e3, 30e3, 120e3
"""How many elements of K and V it finds in pages, or widens from 8 bits: f8 fastest, for few rows."""
_BY_THREADS = 1.12
"""How much longer a step of the Hopper schedule takes if threads copy its keys."""
_PROGRAM_BYTES = 48e3
"""What one multiprocessor can read per microsecond."""
_MEMORY_BYTES = 22.7e3
"""Its share of the memory's bandwidth, when all of them read."""
_LAUNCH, _PROGRAM_START, _MERGE = 2.5, 1.5, 1.5


def key_bytes(problem: Problem, widened: bool = False) -> int:
    """One key and its value, as they lie in shared memory, or `widened` as they are multiplied."""
    tensors = (problem.op.keys, problem.op.values) if widened else (problem.k.value, problem.v.value)
    return sum(size * bytes_of(x) for size, x in zip(padded_head_sizes(problem), tensors, strict=True))


def refetches_queries(schedule: Schedule, problem: Problem, target: Target) -> bool:
    """A small tile of Q then comes with each step's keys. Else Triton waits for it before it asks for any."""
    return (
        target.is_nvidia
        and schedule.stages > 1
        and schedule.rows * problem.head_size <= 2048
        and schedule.rows < WARPGROUP_ROWS
        and problem.computed_q is None
        and bytes_of(problem.q.value) == bytes_of(problem.k.value) == 2
        and row_alignment(problem, problem.q, problem.depth) is not None
    )


def shared_memory(schedule: Schedule, problem: Problem, target: Target) -> int:
    """About what Triton allocates. Where it takes too much, the runtime asks again with a lower limit."""
    if schedule.consumers:
        return hopper_shared_memory(problem, schedule)
    depth, channels = padded_head_sizes(problem)
    band = band_of(problem, schedule.rows) if schedule.band else None
    keys = schedule.keys if band is None else pieces_width(band.span)
    if target.is_amd:
        return lds_bytes(schedule, problem, keys, target)
    element = max(bytes_of(problem.op.keys), bytes_of(problem.op.values))
    queries, tiles, pairs = (
        schedule.rows * depth * bytes_of(problem.q.value),
        keys * key_bytes(problem),
        schedule.rows * keys,
    )
    per_pair = problem.loads_per_pair(*problem.extra_loads)
    extras = sum(
        bytes_of(access_of(x).value) * (pairs if x in per_pair else keys) for x in problem.extra_loads
    )
    # wgmma reads its operands from shared memory, so the tile in use counts as well as those in flight.
    copies = schedule.stages if schedule.rows >= 64 else max(schedule.stages - 1, 1)
    if problem.is_paged:  # half the stages wait for the page table
        copies = max(copies - (schedule.stages - 1) // 2, 1)
    if schedule.descriptors and key_bytes(problem) > 512 and problem.loads_per_pair(problem.likely.keys.rest):
        copies *= 2  # masked tiles have a loop of their own, and newer Tritons give it its own buffers
    is_fetched_anew = band is not None or refetches_queries(schedule, problem, target)
    total = (
        queries * (copies if is_fetched_anew else 1) + copies * tiles + max(schedule.stages - 1, 1) * extras
    )
    if per_pair or schedule.rows < 16 * schedule.warps:  # tiles of scores change layout
        total += min(pairs * 4, 16384)
    if element == 4:  # each f32 operand is split in two
        total += queries + 2 * tiles + pairs * 4
    if problem.length.hi > SHORT:  # the tests of tiles, which run while no key is loaded
        tested = problem.loads_per_pair(problem.likely.keys.rest)
        total = max(total, queries + 16384 * (1 + sum(bytes_of(access_of(x).value) for x in tested)))
    merged = schedule.rows * channels * 4 * (3 if schedule.splits > 1 else 1)
    return max(total + 4096, merged + 1024)


def fits(schedule: Schedule, problem: Problem, target: Target, spare: int = 0) -> bool:
    return shared_memory(schedule, problem, target) + spare <= target.shared_memory


def resident_programs(schedule: Schedule, problem: Problem, target: Target) -> int:
    """How many fit on a multiprocessor at once. A thread may take 256 registers."""
    return max(min(target.shared_memory // shared_memory(schedule, problem, target), 8 // schedule.warps), 1)


@dataclass(frozen=True)
class Workload:
    """The problem's sizes, with stand-ins for those that are known only at run time."""

    problem: Problem
    groups: int
    rows: int
    length: int
    known: Sizes
    fewest_groups: int
    """How few groups the schedule should still serve well."""
    bounds_groups: bool
    """Whether the schedule will meet no more than `groups`."""

    @staticmethod
    def of(problem: Problem, sizes: Sizes = NO_SIZES) -> Workload:
        known = typical_sizes(problem) | dict(sizes)
        groups, rows, length = (
            max(int(evaluate(x, known) or 1), 1) for x in (problem.groups, problem.rows, problem.length)
        )
        if problem.ragged is not None:
            rows = -(-rows * problem.ragged.kv_heads // groups)
        fewest = evaluate(problem.groups, {x: n // 2 + 1 for x, n in known.items()}) if sizes else None
        multiple = problem.groups // static_factor(problem.groups)
        bounded = multiple in sizes and length > SMALL
        return Workload(
            problem, groups, rows, length, known, max(int(fewest or problem.groups.lo), 1), bounded
        )

    @property
    def is_ragged(self) -> bool:
        """Whether sequences may differ widely in their number of live keys. A window makes them alike."""
        keys = self.problem.likely.keys
        return keys.width >= self.length and any(x.uses(self.problem.group) for x in loads_in(keys.end))

    def spans(self, rows: int) -> np.ndarray:
        """How many keys some evenly spaced tiles of rows visit."""
        problem, keys = self.problem, self.problem.likely.keys
        count = -(-self.rows // rows)
        first = np.linspace(0, count - 1, min(count, 32)).round().astype(np.int64) * rows
        last = np.minimum(first + rows, self.rows) - 1
        at = {**self.known, problem.group: 0, problem.member: 0}
        start = evaluate(keys.start, at | {problem.query: first // problem.members})
        end = evaluate(keys.end, at | {problem.query: last // problem.members})
        if start is None or end is None:
            return np.minimum(keys.width + (last - first) // problem.members, self.length)
        return np.broadcast_to(np.maximum(end - start, 1), first.shape)


def estimate(schedule: Schedule, work: Workload, target: Target) -> float:
    problem, processors = work.problem, target.multiprocessors
    tiles = work.groups * -(-work.rows // schedule.rows)
    spans, keys = work.spans(schedule.rows), schedule.keys
    width = sum(padded_head_sizes(problem))
    if schedule.band and (band := band_of(problem, schedule.rows)) is not None:
        keys = pieces_width(band.span)
        spans = np.minimum(spans, keys)
    elif schedule.consumers:
        width = pieces_width(problem.head_size) + pieces_width(problem.value_size)
    steps = np.ceil(spans / schedule.splits / keys)
    slowness = (6 if bytes_of(problem.op.values) == 4 else 1) * (1.6 if schedule.rows < 64 else 1)
    matrix = 2 * schedule.rows * keys * width * slowness / _MATRIX_OPERATIONS
    softmax = schedule.rows * keys / _SCORES

    if schedule.consumers:
        # Several warpgroups hide most of the shorter job behind the longer one.
        step = 0.16 + 0.95 * (
            matrix + softmax if schedule.consumers == 1 else (matrix**4 + (0.97 * softmax) ** 4) ** 0.25
        )
        step *= 1 if key_value_views(problem) else _BY_THREADS
        return _LAUNCH + _makespan(steps * step + 0.4 + 0.4 * schedule.consumers, tiles, processors)

    in_pairs = element_of(problem.v.value) == FLOAT8 and schedule.rows < WARPGROUP_ROWS
    widening = (bytes_of(problem.v.value) == 1) / (_WIDENED_IN_PAIRS if in_pairs else _WIDENED)
    softmax += keys * width * max(problem.is_paged / _PAGED, widening)
    programs = tiles * schedule.splits
    resident = min(resident_programs(schedule, problem, target), -(-programs // processors))
    alone = resident < 2
    step = (matrix + softmax) * (1.25 if alone else 0.88) + (0.1 if schedule.stages > 2 or not alone else 0.4)
    start = _PROGRAM_START / min(schedule.band or 1, 4) / max(resident, 1)
    compute = _makespan(steps * step + start, programs, processors)
    if schedule.band:
        compute = max(compute, min(schedule.band, tiles // work.groups) * step)

    # Each key comes from memory once, and a multiprocessor that is left alone at the end reads slowly.
    piece = float(spans.max()) / schedule.splits * key_bytes(problem)
    waves, rest = divmod(programs, processors)
    if work.rows > schedule.rows:
        memory = work.groups * float(spans.max()) * key_bytes(problem) / _MEMORY_BYTES / processors
    elif work.is_ragged:
        memory = (
            max(0.6 * programs / processors * piece / _MEMORY_BYTES, piece / _PROGRAM_BYTES)
            + 0.15 * piece / _PROGRAM_BYTES
        )
    else:
        memory = piece * (
            waves / _MEMORY_BYTES + (rest > 0) * max(rest / processors / _MEMORY_BYTES, 1 / _PROGRAM_BYTES)
        )
    merge = _MERGE + schedule.splits * min(schedule.rows, work.rows) * problem.value_size * 4 / _PROGRAM_BYTES
    return (
        _LAUNCH
        + max(compute, memory + _PROGRAM_START * programs / processors / 2)
        + merge * (schedule.splits > 1)
    )


def _makespan(costs: np.ndarray, jobs: int, workers: int) -> float:
    """Equal jobs take whole rounds. Unequal ones, longest first, nearly even out."""
    if costs.min() > 0.8 * costs.max():
        return math.ceil(jobs / workers) * float(costs.mean())
    return max(float(costs.max()), (jobs / workers + 0.2) * float(costs.mean()))
