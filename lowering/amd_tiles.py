"""Tiles for AMD GPUs, and the LDS that they take.

They are the largest that Triton compiles without spills, with room to spare. None has been timed.
"""

from __future__ import annotations

from dataclasses import replace

from ..analysis.tracer import access_of
from ..dialects.rock_schedule import Schedule
from .problem import Problem, bytes_of
from .targets import Target
from .tile_sizes import padded, padded_head_sizes

# By the lanes of a wave, and then by the most bytes that a row of Q or V takes in registers.
# A wave of 64 lanes has 512 registers in each. One of 32 has 256, which leaves none for a second stage.
_MANY_ROWS = {
    64: {128: Schedule(128, 64), 256: Schedule(128, 32), 512: Schedule(64, 32), 1024: Schedule(16, 16)},
    32: {256: Schedule(128, 32, 8, 1), 512: Schedule(32, 16, 8, 1), 1024: Schedule(16, 16, 16, 1)},
}
_FEW_ROWS = {
    64: {256: Schedule(16, 64), 512: Schedule(16, 32), 1024: Schedule(16, 16)},
    32: {256: Schedule(16, 64, 4, 1), 512: Schedule(16, 32, 8, 1), 1024: Schedule(16, 16, 16, 1)},
}


def amd_tilings(problem: Problem, rows: int, target: Target) -> list[Schedule]:
    """For a problem with so many rows to each K/V head."""
    row_bytes = max(padded_head_sizes(problem)) * _element_bytes(problem) * target.operand_copies
    table = (_FEW_ROWS if rows <= 16 else _MANY_ROWS)[target.lanes]
    largest = table[min((most for most in table if most >= row_bytes), default=max(table))]
    if target.matrix_instruction == "v_wmma" and _element_bytes(problem) == 4:
        largest = table[max(table)]  # WMMA takes no f32, and plain products keep whole rows in each lane
    if target.loads_into_lds and 1 in _bytes_per_pair(problem):
        largest = replace(largest, stages=1)  # Triton 3.9 fails to pipeline K beside a tile of bytes
    keys = min(largest.keys, padded(problem.likely.keys.width))
    heights = dict.fromkeys(min(largest.rows, padded(rows), most) for most in (128, 64))
    return [replace(largest, rows=height, keys=keys) for height in heights]


def warps_to_merge(tiling: Schedule, target: Target) -> int:
    """On RDNA, merging the splits of a tall tile takes the registers of more waves."""
    return 16 if target.is_amd and target.lanes == 32 and tiling.rows > 16 else tiling.warps


def lds_bytes(schedule: Schedule, problem: Problem, keys: int, target: Target) -> int:
    """Q passes through LDS before the loop. With one stage, K and V take turns in it."""
    element, sizes = _element_bytes(problem), padded_head_sizes(problem)
    copies = schedule.stages - (not target.loads_into_lds)
    tiles = keys * element * (max(sizes) if schedule.stages == 1 else sum(sizes) * copies)
    padding = tiles // 16 * target.loads_into_lds
    pairs = schedule.rows * keys * (element + sum(_bytes_per_pair(problem)))
    return max(schedule.rows * sizes[0] * element, tiles + padding + pairs)


def _bytes_per_pair(problem: Problem) -> list[int]:
    """Of each mask or bias that has an element for each row and key."""
    return [bytes_of(access_of(x).value) for x in problem.loads_per_pair(*problem.extra_loads)]


def _element_bytes(problem: Problem) -> int:
    return max(bytes_of(problem.op.keys), bytes_of(problem.op.values))
