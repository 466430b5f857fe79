"""Exactly which keys a row sees. Under the probe, an output is the mean of j + 1 over those keys."""

import math

import pytest
import torch
from support.attention import Attention
from support.formulas import (
    band,
    cache,
    cache_window,
    cast,
    causal,
    clip,
    dense,
    equal,
    positions,
    prefix_causal,
    shifted,
)

I32_MIN, I32_MAX = -(2**31), 2**31 - 1


def test_the_comparison_gives_the_width_of_a_window(device):
    assert Attention(8, 8, lambda at: causal(at) & (at.i - at.j < 3)).means(device)[7] == 7
    assert Attention(8, 8, lambda at: causal(at) & (at.i - at.j <= 3)).means(device)[7] == 6.5


def test_a_one_sided_window_is_not_causal(device):
    assert Attention(8, 8, lambda at: at.j >= at.i - 2).means(device)[3] == 5
    assert Attention(8, 8, band(2)).means(device)[3] == 3


def test_the_causal_corner_is_the_sources(device):
    assert Attention(2, 5, causal).means(device) == [1, 1.5]
    assert Attention(2, 5, shifted(3)).means(device) == [2.5, 3]


def test_more_queries_than_keys(device):
    assert Attention(5, 2, shifted(-3)).means(device) == [0, 0, 0, 1, 1.5]


def test_the_cache_position_is_an_index(device):
    assert Attention(1, 16, cache_window(3), {"last": positions(9)}).means(device) == [8.5]


def test_the_clip_on_the_position_is_kept(device):
    def mask(at):
        last = clip(at.last, 0, 7)
        return (at.j <= last) & (at.j >= last - 3)

    problem = Attention(1, 16, mask, {"last": positions(0)})
    means = [problem.means(device, last=positions(last))[0] for last in (20, I32_MAX, 5, -4, I32_MIN)]
    assert means == [6.5, 6.5, 4.5, 1, 1]


def test_a_wide_position_is_clipped_before_it_is_narrowed(device):
    def mask(at):
        return at.j <= cast(clip(at.last, 0, 15), torch.int32)

    problem = Attention(1, 16, mask, {"last": positions(2).long() + 2**32})
    assert problem.means(device) == [8.5]


def test_masks_on_two_positions_stay_apart(device):
    inputs = {"a": positions(9), "b": positions(5)}
    assert Attention(1, 16, lambda at: (at.j <= at.a) & (at.j >= at.b - 3), inputs).means(device) == [6.5]


def test_a_constant_mask_that_is_nearly_causal(device):
    visible = torch.ones(1, 1, 8, 8, dtype=torch.bool).tril()
    visible[..., 6, 2] = False

    def mask(at):
        if isinstance(at.j, torch.Tensor):
            return visible.to(device)
        return at.j.graph.constant(visible.numpy(), equal(at.j, 0).element)

    assert Attention(8, 8, mask).means(device)[6] == pytest.approx(25 / 6, rel=1e-3)


def test_a_row_with_no_visible_key_gives_zero(device):
    visible = torch.ones(1, 1, 4, 4, dtype=torch.bool)
    visible[..., 2, :] = False
    problem = Attention(4, 4, dense, {"visible": visible}, lse=True)
    out, lse = problem.run(problem.probe(device))
    assert out[0, 0, :, 0].tolist() == [2.5, 2.5, 0, 2.5]
    assert lse.flatten().tolist() == pytest.approx([math.log(4), math.log(4), -math.inf, math.log(4)])


def test_leading_tiles_that_are_wholly_hidden(device):
    visible = (torch.arange(256) == 200).reshape(1, 1, 1, -1)
    assert Attention(1, 256, dense, {"visible": visible}).means(device) == [201]


@pytest.mark.parametrize("keys", [128, 4096])
def test_unused_cache_slots_may_hold_anything(keys, device):
    problem = Attention(1, keys, cache, {"last": positions(2)})
    for garbage in (math.nan, math.inf):
        arguments = problem.probe(device)
        arguments["k"][:, :, 3:] = arguments["v"][:, :, 3:] = garbage
        assert problem.run(arguments)[0].unique().tolist() == [2]


@pytest.mark.parametrize(("keys", "width"), [(300, 1), (300, 37), (300, 300), (300, 5000), (1500, 700)])
def test_every_position_of_a_window(keys, width, device):
    """Each sequence has its own position, with NaN past it and before its window."""
    inside = [0, 1, width - 1, width, width + 1, 63, 64, 128, keys - 1]
    outside = [-1, -width - 5, I32_MIN, keys, keys + width - 1, keys + width, I32_MAX]
    last = positions(*inside, *outside)
    problem = Attention(
        1, keys, cache_window(width), {"last": last}, batch=len(last), group=2, depth=32, lse=True
    )
    problem.check_thoroughly(device, poison_margin=0)


def test_heads_that_share_keys_may_differ_in_position(device):
    last = positions(3, 90, 40, 0, 99, 65).reshape(1, 6, 1, 1)
    Attention(1, 100, cache_window(20), {"last": last}, kv_heads=2, group=3).check_thoroughly(device)


@pytest.mark.parametrize("queries", [4, 150])
def test_a_prefix_offset_and_a_cache_length_at_run_time(queries, device):
    last = positions(queries - 1, 333, 599, 200, 500)
    offset = torch.cat([last[:3] + 1 - queries, positions(-2, 450)])
    problem = Attention(queries, 600, prefix_causal, {"last": last, "offset": offset}, batch=5, group=2)
    problem.check_thoroughly(device, poison_margin=0)


@pytest.mark.parametrize(("queries", "keys", "group"), [(3, 3, 1), (17, 67, 3), (131, 70, 1), (77, 77, 7)])
def test_the_first_causal_tile_at_odd_shapes(queries, keys, group, device):
    problem = Attention(queries, keys, causal, group=group)
    assert problem.means(device) == [(min(row, keys - 1) + 2) / 2 for row in range(queries)]
    problem.check(problem.random(device))


@pytest.mark.parametrize(("left", "right"), [(0, 0), (1, 0), (45, 19), (400, 0)])
def test_a_band_for_each_row(left, right, device):
    Attention(290, 290, band(left, right), depth=32).check_thoroughly(device)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1100), (100, 100)])
def test_a_nan_in_a_visible_key_reaches_the_output(queries, keys, device):
    problem = Attention(queries, keys, shifted(keys - queries), kv_heads=2)
    arguments = problem.random(device)
    arguments["k"][0, 1, 70, 3] = math.nan
    out = problem.check(arguments)
    assert out[0, 1, -1].isnan().all() and not out[0, 0].isnan().any()


def test_a_nan_in_a_visible_value_reaches_the_output(device):
    problem = Attention(1, 1100, shifted(1099), kv_heads=2)
    arguments = problem.random(device)
    arguments["v"][0, 1, 70, 3] = math.nan
    assert problem.check(arguments).isnan().nonzero().tolist() == [[0, 1, 0, 3]]


def test_positions_that_are_compared_in_f16(device):
    """Past 2048, f16 holds only even numbers: key 2049 rounds down to the position, and so is visible."""
    inputs = {"last": positions(2048).half()}
    problem = Attention(1, 2100, lambda at: cast(at.j, torch.float16) <= at.last, inputs, depth=64)
    counts = problem.check(problem.census(device))[0, 0, 0]
    assert counts[0] == counts[1] > counts[2]


@pytest.mark.parametrize(
    ("dtype", "last"), [(torch.uint8, 200), (torch.uint32, 2**31 + 5)], ids=["ui8", "ui32"]
)
def test_positions_that_are_compared_without_a_sign(dtype, last, device):
    inputs = {"last": torch.tensor([[[[last]]]], dtype=dtype)}
    problem = Attention(1, 250, lambda at: cast(at.j, dtype) <= at.last, inputs)
    assert problem.means(device) == [(min(last, 249) + 2) / 2]
