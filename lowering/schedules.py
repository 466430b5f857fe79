"""Picks a schedule by rules over the problem and the target, so that the first call is fast."""

from __future__ import annotations

from dataclasses import replace

from ..analysis.expr import TRUE, ZERO, Expr
from ..analysis.integers import divisors, static_factor
from ..analysis.tracer import access_of
from ..dialects.rock_schedule import Schedule
from .band import band_of
from .descriptors import key_value_views
from .problem import SHORT, Problem, bytes_of
from .split_keys import can_balance
from .targets import Target
from .tile_sizes import padded, padded_head_sizes, pieces
from .warp_specialized import fits_hopper

_MIN_KEYS_PER_SPLIT = 256
_FEW_ROWS = 64


def choose_schedule(problem: Problem, target: Target) -> Schedule:
    few_rows = problem.rows.hi <= _FEW_ROWS
    schedule = None if few_rows else _band(problem, target) or _hopper(problem, target)
    if schedule is None:
        schedule = _decode_tiles(problem) if few_rows else _prefill_tiles(problem, target)
        schedule = replace(schedule, keys=min(schedule.keys, padded(problem.length.hi)))
        schedule = _with_splits(_shrunk_to_fit(schedule, problem, target), problem, target)
    return replace(schedule, interleave=_interleave(problem, target, few_rows))


def _key_bytes(problem: Problem) -> int:
    """One key and its value, as they lie in shared memory."""
    depth, channels = padded_head_sizes(problem)
    return depth * bytes_of(problem.k.value) + channels * bytes_of(problem.v.value)


def _least(extent: Expr) -> int:
    return max(extent.lo, 1)


def _uses_descriptors(problem: Problem, target: Target) -> int:
    return int(target.has_copy_engine and key_value_views(problem) is not None)


def _band(problem: Problem, target: Target) -> Schedule | None:
    band = band_of(problem, 64)
    if band is None or band[1] > 160 or _key_bytes(problem) > 512 or problem.length.hi <= SHORT:
        return None
    return Schedule(64, 16, band=8, descriptors=_uses_descriptors(problem, target))


def _hopper(problem: Problem, target: Target) -> Schedule | None:
    if (
        not fits_hopper(problem, target)
        or problem.likely is not problem.exact
        or problem.exact.keys.rest is not TRUE
    ):
        return None
    if problem.groups.hi * problem.rows.hi < 128 * target.multiprocessors // 2:
        return None
    width = sum(size for n in (problem.head_size, problem.value_size) for _, size in pieces(n))
    return Schedule(128, 128 if width <= 320 else 64, wave=target.multiprocessors, descriptors=1, consumers=2)


def _decode_tiles(problem: Problem) -> Schedule:
    """Bound by memory: keep about 128 KiB of keys in flight."""
    keys = min(
        128, max(16, padded(65536 // _key_bytes(problem) + 1) // 2), padded(problem.likely.keys.width // 2)
    )
    rows = padded(problem.rows.hi)
    wide = rows * padded(problem.value_size) >= 8192
    return Schedule(rows, keys, warps=8 if wide else 4, stages=3)


def _prefill_tiles(problem: Problem, target: Target) -> Schedule:
    """Bound by the matrix units: the largest tile whose accumulator fits in registers."""
    width, descriptors = max(padded_head_sizes(problem)), _uses_descriptors(problem, target)
    if bytes_of(problem.v.value) == 4 and not target.interpreted:
        return Schedule(64 if width <= 128 else 32, 32 if width > 64 else 64, warps=4 if width <= 128 else 8)
    if width > 256:
        return Schedule(64, 32, warps=8, descriptors=descriptors)
    schedule = Schedule(128, 64, warps=8 if width > 128 else 4, descriptors=descriptors)
    if _least(problem.groups) * -(-problem.rows.hi // 128) < target.multiprocessors:
        schedule = replace(schedule, rows=64, warps=4)
    return schedule


def shared_memory(schedule: Schedule, problem: Problem) -> int:
    """An upper estimate of what Triton allocates."""
    depth, channels = padded_head_sizes(problem)
    element = max(bytes_of(problem.k.value), bytes_of(problem.v.value))
    queries = schedule.rows * depth * bytes_of(problem.q.value)
    tiles = schedule.keys * _key_bytes(problem)
    pairs = schedule.rows * schedule.keys
    extras = sum(
        bytes_of(access_of(load).value)
        * (pairs if load.uses(problem.query, problem.member) else schedule.keys)
        for load in problem.extra_loads
    )
    # wgmma reads its operands from shared memory, so the tile in use counts as well as those in flight.
    copies = schedule.stages if schedule.rows >= 64 else max(schedule.stages - 1, 1)
    total = queries + copies * (tiles + extras) + pairs * max(element, 4 * bool(extras))
    if element == 4:  # each f32 operand is split in two
        total += queries + 2 * tiles
    return max(total, schedule.rows * channels * 4) + 1024


def _shrunk_to_fit(schedule: Schedule, problem: Problem, target: Target) -> Schedule:
    floors = (("stages", 2), ("keys", 32), ("rows", 64), ("keys", 16), ("rows", 16), ("stages", 1))
    for name, floor in floors:
        while getattr(schedule, name) > floor and shared_memory(schedule, problem) > target.shared_memory:
            size = getattr(schedule, name)
            schedule = replace(schedule, **{name: size - 1 if name == "stages" else size // 2})
    return schedule


def _with_splits(schedule: Schedule, problem: Problem, target: Target) -> Schedule:
    """Too few row tiles leave multiprocessors idle, so several programs then share a tile's keys."""
    keys = problem.likely.keys
    tiles = _least(problem.groups) * -(-_least(problem.rows) // schedule.rows)
    # Sequences of unknown lengths balance only over several waves of programs. A window makes them alike.
    ragged = keys.start is ZERO and keys.end.uses(problem.group) and tiles * 4 > target.multiprocessors
    wave = target.multiprocessors * (8 if ragged and problem.rows.hi <= _FEW_ROWS else 1)
    splits = min(wave // tiles, keys.width // _MIN_KEYS_PER_SPLIT, 64)
    if splits < 2 or not problem.op.has_softmax:
        return schedule
    return replace(schedule, splits=splits, wave=wave)


def _interleave(problem: Problem, target: Target, few_rows: bool) -> int:
    """Long tiles of many heads go first, for balance, but only of as many heads as share the cache."""
    keys = min(problem.likely.keys.width, 2**13 if not problem.length.is_const else problem.length.hi)
    fitting = target.cache // 3 // max(keys * _key_bytes(problem), 1)
    return max(n for n in divisors(static_factor(problem.groups)) if few_rows or n <= max(fitting, 1))
