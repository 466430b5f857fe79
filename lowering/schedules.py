"""The schedules that can serve a problem on a target, and the choice among them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..analysis.expr import TRUE
from ..analysis.integers import divisors, static_factor
from ..dialects.hopper import MOST_TICKETS, WARPGROUP_ROWS
from ..dialects.rock_schedule import Schedule
from .amd_tiles import amd_tilings, warps_to_merge
from .band import band_of
from .costs import Workload, estimate, fits, key_bytes, resident_programs
from .descriptors import key_value_views
from .problem import SHORT, Problem, bytes_of
from .size_classes import NO_SIZES, SMALL, Sizes
from .split_keys import MAX_BALANCED_GROUPS, MIN_KEYS_PER_SPLIT, can_balance
from .targets import Target
from .tile_sizes import padded, padded_head_sizes, pieces_width
from .tile_tests import leaves_one_run
from .warp_specialized import consumer_registers, fits_hopper

FEW_ROWS = 64
_MOSTLY_DECODES = 256
"""A ragged batch with no more rows than this to a group, on average, waits mainly for memory."""
_HIDDEN_PROMPT = 4096
_MAX_SPLITS = 64
_MOST_INTERLEAVED = 1024


def choose_schedule(problem: Problem, target: Target, sizes: Sizes = NO_SIZES) -> Schedule:
    return next(_ranked(Workload.of(problem, sizes), target, wide=False))


def can_serve(schedule: Schedule, problem: Problem, target: Target) -> bool:
    if schedule.descriptors and target.is_amd:
        return False
    if schedule.consumers:
        return fits_hopper(problem, target)
    if schedule.band:
        return band_of(problem, schedule.rows) is not None
    return schedule.splits == 1 or problem.op.has_softmax


def candidates(
    problem: Problem, target: Target, sizes: Sizes = NO_SIZES, wide: bool = False
) -> list[Schedule]:
    """By rising estimate. `wide` adds variants that the estimate cannot tell apart, for a tuner to time."""
    return list(dict.fromkeys(_ranked(Workload.of(problem, sizes), target, wide)))


def _ranked(work: Workload, target: Target, wide: bool) -> Iterator[Schedule]:
    problem = work.problem
    if target.is_amd:
        tilings = amd_tilings(problem, work.rows, target)
    else:
        tilings = [_decode_tiles(work)] if work.rows <= FEW_ROWS else list(_prefill_tiles(problem, target))
    if wide:
        tilings += [variant for tiling in tilings for variant in _variants(tiling)]
    tilings = [shrunk_until(lambda x: fits(x, problem, target), tiling) for tiling in tilings]
    found = [schedule for tiling in tilings for schedule in _splits(tiling, work, target)]
    if work.rows > FEW_ROWS and not target.is_amd:
        special = (*_bands(problem, target), *_hoppers(work, target))
        found += [x for x in special if fits(x, problem, target)]
    return _by_estimate(found, work, target)


def ranked_with_tiles(tiling: Schedule, work: Workload, target: Target) -> list[Schedule]:
    """The streaming and split schedules, for a back end that chooses its own tiles."""
    return [*_by_estimate([*_splits(tiling, work, target)], work, target)]


def _by_estimate(found: list[Schedule], work: Workload, target: Target) -> Iterator[Schedule]:
    if work.problem.appended is not None:
        found = [replace(x, writes_first=int(_has_prompts(work))) for x in found]
    ranked = sorted(dict.fromkeys(found), key=lambda schedule: estimate(schedule, work, target))
    for schedule in (*_for_uneven_lengths(ranked[0], work, target), *ranked):
        if schedule.splits > 1 and not schedule.balanced:
            # Where the number of tiles is known only at run time, so is the number of splits.
            more = schedule.splits * work.groups // work.fewest_groups
            schedule = replace(schedule, splits=min(more, _most_splits(work, 2 * MIN_KEYS_PER_SPLIT)))
        yield replace(schedule, interleave=_interleave(schedule, work, target))


def _has_prompts(work: Workload) -> bool:
    """A ragged batch may hide one among many decode requests."""
    problem = work.problem
    sequences = 0 if problem.ragged is None else work.groups // problem.ragged.kv_heads
    return work.rows > FEW_ROWS or (work.rows - problem.members) * sequences > _HIDDEN_PROMPT


def _decode_tiles(work: Workload) -> Schedule:
    """Bound by memory: keep about 128 KiB of keys in flight."""
    problem = work.problem
    keys = min(
        128, padded(65536 // key_bytes(problem, widened=True) + 1, 32) // 2, padded(problem.likely.keys.width)
    )
    rows = padded(work.rows)
    warps = (
        8
        if (rows * padded(problem.value_size) >= 8192 and rows != 64) or rows * problem.value_size > 16384
        else 4
    )
    stages = 5 if problem.is_paged else 3  # the page table is fetched as far ahead again
    if problem.likely.keys.width <= keys:
        stages = 1 if problem.is_paged else 2
    return Schedule(rows, keys, warps, stages)


def _prefill_tiles(problem: Problem, target: Target) -> Iterator[Schedule]:
    """Bound by the matrix units: the largest tiles whose sums fit in registers."""
    width, longest = max(padded_head_sizes(problem)), padded(problem.length.hi)
    if bytes_of(problem.op.values) == 4 and not target.interpreted:
        yield Schedule(
            64 if width <= 128 else 32, min(32 if width > 64 else 64, longest), 4 if width <= 128 else 8
        )
        return
    descriptors = _uses_descriptors(problem, target)
    if width > 256:
        yield Schedule(64, min(32, longest), warps=8, descriptors=descriptors)
        return
    if target.interpreted or (problem.ragged is None and not problem.is_paged):  # else addresses would spill
        yield Schedule(128, min(64, longest), warps=8 if width > 128 else 4, descriptors=descriptors)
    if not target.interpreted:
        depths = (3, 2) if problem.ragged is None else (3,)  # a decode request among them waits for memory
        yield from (Schedule(64, min(64, longest), stages=n, descriptors=descriptors) for n in depths)


def _variants(tiling: Schedule) -> Iterator[Schedule]:
    yield replace(tiling, warps=4 if tiling.warps == 8 else 8)
    yield replace(tiling, stages=tiling.stages + 1)
    yield replace(tiling, keys=min(tiling.keys * 2, 128), stages=2)
    yield replace(tiling, keys=max(tiling.keys // 2, 16), stages=tiling.stages + 1)


def _uses_descriptors(problem: Problem, target: Target) -> int:
    views = key_value_views(problem) if target.has_copy_engine else None
    return int(views is not None and views[1].is_all_in_use)


def _bands(problem: Problem, target: Target) -> Iterator[Schedule]:
    if problem.length.hi <= SHORT or bytes_of(problem.op.values) == 4:
        return
    for rows, run in itertools.product((128, 64), (4, 1)):
        band = band_of(problem, rows)
        # The scores and then the weights of the whole band must fit in a thread's registers.
        if (
            band is not None
            and rows // 64 * (pieces_width(band.span) + padded(problem.value_size)) // 2 <= 224
        ):
            yield Schedule(rows, 16, band=run, descriptors=_uses_descriptors(problem, target))


def _hoppers(work: Workload, target: Target) -> Iterator[Schedule]:
    problem, keys = work.problem, work.problem.exact.keys
    # It sweeps one range of keys, so masks that leave gaps, and skipped fills, do better elsewhere.
    is_surveyed = problem.ragged is None and leaves_one_run(problem)
    gaps = keys.rest is not TRUE and problem.length.hi > SHORT and not is_surveyed
    if gaps or problem.likely is not problem.exact or not fits_hopper(problem, target):
        return
    if problem.ragged is not None and work.groups * (work.rows // WARPGROUP_ROWS + 3) > MOST_TICKETS:
        return
    # Three consumers leave too few registers for a producer that works out addresses.
    teams = (2, 1) if key_value_views(problem) is None else (2, 3, 1)
    # Memory is read fastest by threads, in many small tiles.
    decodes = problem.ragged is not None and work.rows <= _MOSTLY_DECODES
    for consumers, size in itertools.product(teams, (64,) if decodes else (128, 64)):
        schedule = Schedule(
            WARPGROUP_ROWS * consumers,
            size,
            wave=target.multiprocessors,
            descriptors=int(not decodes),
            consumers=consumers,
        )
        # What a score function loads or computes from positions takes registers too.
        busy = problem.exact.function.uses(problem.key) or keys.rest is not TRUE
        if consumer_registers(problem, schedule) + busy * size // 4 <= (128 if consumers == 3 else 192):
            deeper = replace(schedule, stages=4 if decodes else 3)
            yield deeper if fits(deeper, problem, target, spare=0 if decodes else 32768) else schedule


def shrunk_until(is_small_enough: Callable[[Schedule], bool], schedule: Schedule) -> Schedule:
    floors = (("stages", 2), ("keys", 32), ("rows", 64), ("keys", 16), ("rows", 16), ("stages", 1))
    for name, floor in floors:
        while getattr(schedule, name) > floor and not is_small_enough(schedule):
            size = getattr(schedule, name)
            schedule = replace(schedule, **{name: size - 1 if name == "stages" else size // 2})
    return schedule


def _most_splits(work: Workload, keys_each: int) -> int:
    problem = work.problem
    if not problem.op.has_softmax or (work.length <= SMALL and not problem.length.is_const):
        return 1
    return min(min(problem.likely.keys.width, work.length) // keys_each, _MAX_SPLITS)


def _splits(tiling: Schedule, work: Workload, target: Target) -> Iterator[Schedule]:
    """Too few tiles of rows leave multiprocessors idle, so several programs then share a tile's keys."""
    yield tiling
    problem = work.problem
    most = _most_splits(work, 2 * MIN_KEYS_PER_SPLIT)
    row_tiles = -(-work.rows // tiling.rows)
    for waves in (1, 2, 3, 4, 8):
        wave = waves * target.multiprocessors
        splits = min(wave // (work.groups * row_tiles), most)
        if splits > 1 and fits(replace(tiling, splits=splits), problem, target):
            yield replace(tiling, splits=splits, wave=wave, warps=warps_to_merge(tiling, target))


def _for_uneven_lengths(best: Schedule, work: Workload, target: Target) -> Iterator[Schedule]:
    """Equal numbers of splits even out only over several waves. Else they are dealt by length."""
    problem, processors = work.problem, target.multiprocessors
    most = _most_splits(work, MIN_KEYS_PER_SPLIT)
    if not (work.is_ragged and most >= 8 and problem.rows.hi <= FEW_ROWS and can_balance(problem, best.rows)):
        return
    if work.groups > MAX_BALANCED_GROUPS or not (problem.groups.is_const or work.bounds_groups):
        return
    best = replace(best, warps=warps_to_merge(best, target))
    balanced = replace(best, balanced=1 if problem.groups.is_const else padded(work.groups, 2))
    if work.groups * 8 <= processors:
        # With more splits than this, merging them takes longer than reading one.
        worthwhile = math.isqrt(
            work.length * key_bytes(problem, widened=True) // (work.rows * problem.value_size * 4)
        )
        most = min(most, padded(2 * processors // work.fewest_groups + 1) // 2, max(worthwhile, 8))
        yield replace(balanced, splits=most, wave=processors)
    elif bytes_of(problem.v.value) == 1:
        deeper = replace(balanced, stages=best.stages + 1 + problem.is_paged)
        balanced = deeper if resident_programs(deeper, problem, target) > 1 else balanced
        yield replace(balanced, splits=most, wave=work.groups + 4 * processors)
    elif best.splits < 4 and work.groups > 2 * processors:
        yield replace(balanced, splits=most, wave=work.groups + 4 * processors)
    elif best.splits < 4:
        yield replace(best, splits=min(most // 2, 8 * processors // work.groups), wave=8 * processors)


def _interleave(schedule: Schedule, work: Workload, target: Target) -> int:
    """Heads that lie side by side in memory run side by side, but only as many as share the cache."""
    problem = work.problem
    if schedule.consumers:  # its work list asks the cache itself, at the run-time length
        return _MOST_INTERLEAVED
    in_cache = target.cache / max(min(problem.likely.keys.width, work.length) * key_bytes(problem), 1)
    fitting = max(problem.op.numHeadsKV.value.data, 8) if work.rows <= FEW_ROWS else in_cache / 4
    return max(n for n in divisors(static_factor(problem.groups)) if n <= max(fitting, 1))
