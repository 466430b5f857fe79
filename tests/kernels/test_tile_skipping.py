"""Masks without a name skip their hidden tiles too. A tile that is visited lets the NaN in its V through."""

import pytest
import torch
from attnc.dialects.rock_schedule import Schedule
from support.attention import Attention, named
from support.formulas import chunked, dense, documents, global_and_window, positions, prefix_lm, same_document
from support.targets import nvidia_capability

LARGEST_TILE = 256


def islands(queries, keys):
    """Keys at both ends: a solid block, scattered ones, and a lone one for the last row."""
    visible = torch.zeros(1, 1, queries, keys, dtype=torch.bool)
    visible[..., 10:210] = True
    visible[..., -150:-50] = torch.rand(queries, 100, generator=torch.Generator().manual_seed(0)) < 0.3
    visible[..., -1, -1] = True
    return visible


MASKS = named(
    {
        "chunked": lambda queries, keys: (chunked(200, keys - queries), {}),
        "document": lambda queries, keys: (
            same_document,
            documents(queries, keys, [90, keys - 300, keys - 41]),
        ),
        "prefix-lm": lambda queries, keys: (prefix_lm, {"prefix": positions(45)}),
        "global-and-window": lambda queries, keys: (global_and_window(4, 150, keys - queries), {}),
        "tensor": lambda queries, keys: (dense, {"visible": islands(queries, keys)}),
    }
)


@pytest.mark.parametrize(("queries", "keys"), [(140, 1100), (70, 4500), (2, 9000)])
@pytest.mark.parametrize("mask", MASKS)
def test_hidden_tiles_are_not_read(mask, queries, keys, device):
    problem = Attention(queries, keys, *mask(queries, keys), depth=32)
    assert problem.poisoned(problem.random(device), LARGEST_TILE)["v"].isnan().any()
    problem.check_thoroughly(device, poison_margin=LARGEST_TILE)


@pytest.mark.parametrize("mask", MASKS)
def test_as_many_queries_as_keys(mask, device):
    Attention(420, 420, *mask(420, 420), depth=32).check_thoroughly(device)


def test_a_mask_tensor_may_change_between_calls(device):
    problem = Attention(70, 4500, dense, {"visible": islands(70, 4500)}, depth=32)
    keys = torch.arange(4500).expand(1, 1, 70, -1)
    for visible in (keys < 0, keys >= 0, keys // 64 % 2 == 1, keys == 4096, keys != 4095):
        problem.check(problem.census(device, visible=visible))


@pytest.mark.gpu_only
@pytest.mark.parametrize("consumers", [1, 2, 3])
def test_warpgroups_follow_documents_with_gaps_and_without_keys(consumers, device):
    if nvidia_capability() != (9, 0):
        pytest.skip("the warp-specialised schedule is for Hopper")
    queries, keys = 700, 9000
    extras = documents(queries, keys, [90, 4000, keys - 500, keys - 41])
    schedule = Schedule(64 * consumers, 64, wave=3, descriptors=1, consumers=consumers)
    problem = Attention(queries, keys, same_document, extras, group=2, depth=64, schedule=schedule)
    problem.check_thoroughly(device)
    for period in (37, 1000):  # a document that comes back, and some that have no key
        scattered = {name: ids.clone() for name, ids in extras.items()}
        for count, ids in zip((5, 3), scattered.values(), strict=True):
            ids.view(-1).copy_(torch.arange(ids.numel()) // period % count)
        problem.check(problem.census(device, **scattered))
