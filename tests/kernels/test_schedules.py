"""The schedule changes the speed, never the result. Scratch memory is full of NaN at every call."""

import re
from dataclasses import replace

import pytest
import torch
from attnc.dialects.rock_schedule import Schedule
from attnc.lowering.emit import module
from attnc.lowering.pipeline import emit_triton
from attnc.lowering.targets import TARGETS
from attnc.runtime.interpreter import InterpretedKernel
from support.attention import Attention, named, with_schedule
from support.formulas import (
    band,
    biased,
    cache,
    cache_window,
    causal,
    chunked,
    noise,
    positions,
    prefix_causal,
    shifted,
)
from support.targets import nvidia_capability

PROBLEMS = named(
    {
        "band": Attention(50, 90, band(37, offset=40), group=2, lse=True),
        "window": Attention(3, 300, cache_window(100), {"last": positions(299, 7, -1)}, batch=3, group=3),
        "chunked": Attention(40, 300, chunked(70, 260)),
        "fills": Attention(20, 270, shifted(-1), {"sinks": noise(1, 1, 1, 1).float() - 1e4}, fill=-1e4),
    }
)
SCHEDULES = named(
    {
        "small": Schedule(16, 16, warps=1, stages=1),
        "tall-split": Schedule(64, 32, splits=3),
        "long-split": Schedule(16, 128, warps=8, stages=3, splits=2),
    }
)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("problem", PROBLEMS)
def test_forced_tiles(problem, schedule, device):
    problem = replace(problem, schedule=schedule)
    problem.check(problem.random(device), slack=4 if problem.fill == -1e4 else 1)


@pytest.mark.parametrize("splits", [1, 2, 7, 8, 64])
def test_splits_that_get_no_keys(splits, device):
    problem = Attention(1, 4096, cache, {"last": positions(2)}, schedule=Schedule(16, 128, splits=splits))
    assert problem.check(problem.probe(device), poison_margin=0).unique().tolist() == [2]
    problem.check(problem.random(device, last=positions(2500)), poison_margin=0)


def test_splits_that_shrink_over_many_waves(device):
    batch, schedule = 5 if device == "cpu" else 70, Schedule(16, 32, warps=8, splits=7, wave=2000)
    last = positions(*[1499, 1100, 3, 700, 1290] * (batch // 5))
    problem = Attention(1, 1500, cache, {"last": last}, batch=batch, depth=512, lse=True, schedule=schedule)
    assert "splits_to_go" in problem.compiled.source(device)
    problem.check_thoroughly(device)


LARGE_MERGES = named(
    {
        "wide": Attention(
            3, 600, group=7, depth=32, channels=512, lse=True, schedule=Schedule(32, 32, splits=8)
        ),
        "fewer splits than shares": Attention(
            4,
            700,
            cache,
            {"last": positions(699, 150, 40)},
            batch=3,
            group=16,
            channels=200,
            schedule=Schedule(64, 32, splits=20),
        ),
        "more splits than are unrolled": Attention(
            1, 700, group=16, channels=128, schedule=Schedule(16, 16, splits=44)
        ),
        "fills": Attention(
            1,
            600,
            cache_window(500),
            {"last": positions(599, 400), "bias": positions(0, -100).float()},
            biased,
            batch=2,
            group=16,
            channels=512,
            fill=-100.0,
            schedule=Schedule(16, 32, splits=5),
        ),
    }
)


@pytest.mark.parametrize("problem", LARGE_MERGES)
def test_large_merges(problem, device):
    """The interpreter runs one program after another, so there the last merges everything."""
    assert "meet(" in problem.compiled.source(device)
    problem.check_thoroughly(device)


@pytest.mark.parametrize(("group", "depth"), [(4, 128), (7, 64), (8, 128), (4, 256), (16, 512)])
def test_a_kernel_unrolls_only_one_long_merge(group, depth):
    """With two, Triton takes 20 seconds to compile it."""
    graph = Attention(1, 8192, group=group, depth=depth).module()
    source = emit_triton(with_schedule(graph, Schedule(16, 32, splits=64)), TARGETS["sm_90"])
    loops = re.findall(r"for part\w* in tl.static_range\(0, (\d+)\)", source)
    assert len(loops) in (2, 4) and sum(map(int, loops)) <= 2 * (32 + 8)


@pytest.mark.parametrize("problem", LARGE_MERGES)
def test_splits_that_each_merge_a_share(problem, monkeypatch):
    """In a second launch all states are there, as if the splits had waited for each other."""
    once = InterpretedKernel.__getitem__

    def twice(kernel, grid):
        return lambda *arguments, **options: [once(kernel, grid)(*arguments, **options) for _ in range(2)]

    monkeypatch.setattr(InterpretedKernel, "__getitem__", twice)
    monkeypatch.setitem(
        module._HELPERS, "meet", "@triton.jit\ndef meet(counter, count):\n    return tl.cast(1, tl.int32)\n"
    )
    replace(problem).check_thoroughly("cpu")


@pytest.mark.gpu_only
@pytest.mark.parametrize("problem", LARGE_MERGES)
def test_the_bits_do_not_show_whether_the_splits_waited(problem, device, monkeypatch):
    problem = replace(
        problem, lse=True, inputs=problem.inputs | {"sinks": noise(1, problem.group, 1, 1).float()}
    )
    arguments = problem.random(device)
    waited = problem.run(arguments)
    never = module._HELPERS["meet"].replace(">> 8 & 255)", ">> 8 & 255 | 256)")
    assert never != module._HELPERS["meet"]
    monkeypatch.setitem(module._HELPERS, "meet", never)
    assert all(map(torch.equal, replace(problem).run(arguments), waited))


@pytest.mark.parametrize("interleave", [2, 6])
def test_heads_that_are_worked_on_side_by_side(interleave, device):
    problem = Attention(40, 40, causal, batch=2, kv_heads=3, schedule=Schedule(32, 32, interleave=interleave))
    problem.check(problem.random(device))


@pytest.mark.parametrize(("layout", "depth", "splits"), [("bhsd", 64, 1), ("bshd", 80, 1), ("bshd", 64, 2)])
def test_loads_through_descriptors(layout, depth, splits, device):
    if device == "cuda" and nvidia_capability() < (9, 0):
        pytest.skip("this GPU has no tensor copy engine")
    schedule = Schedule(64, 64, splits=splits, descriptors=1)
    problem = Attention(
        150, 150, band(70), batch=2, kv_heads=2, depth=depth, layout=layout, schedule=schedule
    )
    assert "TensorDescriptor" in problem.compiled.source(device)
    problem.check(problem.random(device))


@pytest.mark.parametrize(("rows", "tiles"), [(16, 1), (64, 3)])
@pytest.mark.parametrize(
    "problem",
    named(
        {
            "gqa-7": Attention(101, 101, band(30), kv_heads=2, group=7, lse=True),
            "two-sided": Attention(150, 90, band(17, 40), {"sinks": noise(1, 1, 1, 1).float()}),
            "cache": Attention(
                70,
                300,
                lambda at: prefix_causal(at) & (at.j >= at.i + at.offset - 20),
                {"last": positions(299, 130, 40), "offset": positions(230, 100, -30)},
                batch=3,
            ),
        }
    ),
)
def test_a_band_in_one_step(problem, rows, tiles, device):
    replace(problem, schedule=Schedule(rows, 16, band=tiles)).check_thoroughly(device, poison_margin=0)


@pytest.mark.parametrize("programs", [12, 40])
def test_programs_that_are_dealt_by_length(programs, device):
    schedule = Schedule(16, 32, splits=8, wave=programs, balanced=1)
    problem = Attention(1, 900, cache, {"last": positions(*[0] * 5)}, batch=5, kv_heads=2, group=3, lse=True)
    problem = replace(problem, schedule=schedule)
    for last in ((899, 0, -1, 450, 31), (899,) * 5, (-1,) * 5, (0, 0, 0, 0, 5000)):
        problem.check_thoroughly(device, poison_margin=0, last=positions(*last))


@pytest.mark.gpu_only
@pytest.mark.parametrize("programs", [1, 5])
@pytest.mark.parametrize("consumers", [1, 2, 3])
def test_warpgroups_that_take_many_tiles_in_turn(consumers, programs, device):
    """The first tiles of rows have no keys, and those after them have odd and even numbers of key tiles."""
    if nvidia_capability() != (9, 0):
        pytest.skip("the warp-specialised schedule is for Hopper")
    schedule = Schedule(64 * consumers, 64, wave=programs, descriptors=1, consumers=consumers)
    problem = Attention(700, 450, shifted(-250), kv_heads=2, group=2, depth=64, lse=True, schedule=schedule)
    problem.check_thoroughly(device)
