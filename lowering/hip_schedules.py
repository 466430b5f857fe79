"""The schedules of HIP C++ kernels: streaming and split, with tiles that suit `placement.py`.

NVIDIA's were timed on an H100. AMD's were chosen not to spill, and none has been timed.
"""

from __future__ import annotations

from dataclasses import replace

from ..analysis.expr import TRUE
from ..dialects.rock_schedule import Schedule
from ..dialects.types import shape_of
from .costs import Workload
from .placement import BLOCK, EXCHANGE_BYTES, buffers_for, is_worth_lds, lds_tile_bytes
from .problem import Problem, bytes_of
from .schedules import FEW_ROWS, ranked_with_tiles, shrunk_until
from .targets import Target
from .tile_sizes import padded, padded_head_sizes


def choose_hip_schedule(problem: Problem, target: Target) -> Schedule:
    work = Workload.of(problem)
    tiling = _fitted(_largest_tiles(work, target), problem, target)
    # The tiles are known to fit, whatever Triton would allocate for them.
    ranked = ranked_with_tiles(tiling, work, replace(target, shared_memory=2**30))
    # The estimates are for Triton, where half the multiprocessors can use up the memory's bandwidth.
    if 2 * work.groups * -(-work.rows // tiling.rows) <= target.multiprocessors:
        ranked.sort(key=lambda schedule: schedule.splits == 1)
    return replace(ranked[0], warps=tiling.warps)


def _operand_bytes(problem: Problem) -> tuple[int, int]:
    """Of an element of K and of V, as the matrix cores take them."""
    return max(bytes_of(problem.op.keys), 2), bytes_of(problem.op.values)


def _is_simple(problem: Problem) -> bool:
    """Whether a step needs few registers beside its scores and sums."""
    has_tests = problem.exact.keys.rest is not TRUE or problem.likely is not problem.exact
    has_lookups = problem.is_paged or not problem.is_plain or bool(problem.extra_loads)
    return not has_tests and not has_lookups and bytes_of(problem.v.value) == 2


def _largest_tiles(work: Workload, target: Target) -> Schedule:
    problem, element = work.problem, max(_operand_bytes(work.problem))
    size, is_simple = max(padded_head_sizes(problem)) * element, _is_simple(problem)
    is_tall = is_simple and size <= (256 if target.is_amd else 512)
    rows = min(padded(work.rows), 128 if is_tall else 64)
    if not target.is_amd:
        keys = 64 if size <= 256 or rows == 128 else 32 if size <= 1024 else BLOCK
        return Schedule(rows, keys, stages=3 if work.rows <= FEW_ROWS else 2)
    keys = 64 if size <= 128 else 32 if size <= 512 else BLOCK
    if target.matrix_instruction == "v_wmma" and element == 4:
        keys = BLOCK  # WMMA takes no f32, and plain products make long code
    return Schedule(rows, keys if is_simple or target.operand_copies == 1 else max(keys // 2, BLOCK))


def _with_waves(tiling: Schedule, problem: Problem, target: Target) -> Schedule:
    """Four, unless a thread's sums would take too many registers.

    On NVIDIA that leaves a wave 32 rows of a tall tile, so that what it reads from LDS serves two products.
    """
    on_amd, on_nvidia = 64 if target.lanes == 64 else 32, 128 if tiling.rows > FEW_ROWS else 64
    sums = tiling.rows * padded_head_sizes(problem)[1] // (4 * target.lanes)
    return replace(tiling, warps=8 if sums > (on_amd if target.is_amd else on_nvidia) else 4)


def _fitted(tiling: Schedule, problem: Problem, target: Target) -> Schedule:
    width = problem.likely.keys.width
    keys = min(tiling.keys, padded(width))
    tiling = replace(tiling, keys=keys, stages=min(tiling.stages, max(-(-width // keys), 1) + 1))

    def fits(tiles: Schedule) -> bool:
        return _lds_bytes(_with_waves(tiles, problem, target), problem, target) <= target.shared_memory

    return _with_waves(shrunk_until(fits, tiling), problem, target)


def _lds_bytes(tiling: Schedule, problem: Problem, target: Target) -> int:
    """At most, with two stages or more. K and V lie there once more if they are converted or scaled."""
    sizes, elements, total = padded_head_sizes(problem), _operand_bytes(problem), EXCHANGE_BYTES
    for size, element, access, scale in zip(
        sizes, elements, (problem.k, problem.v), problem.scales, strict=True
    ):
        stored = bytes_of(access.value)
        inner = [x for x, n in zip(access.index, shape_of(access.value), strict=True) if n != 1][-1:]
        may_be_turned = any(x.uses(problem.key) for x in inner)
        shapes = [(tiling.keys, size), *[(size, tiling.keys)] * may_be_turned]
        total += buffers_for(tiling.stages, target) * max(lds_tile_bytes(*x, stored) for x in shapes)
        total += lds_tile_bytes(tiling.keys, size, element) if stored != element or scale is not None else 0
    queries = tiling.rows, sizes[0], elements[0]
    return total + (lds_tile_bytes(*queries) if is_worth_lds(*queries, tiling.warps, target) else 0)
