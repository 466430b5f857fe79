"""A finite fill is not -inf: a row that has nothing else gives the mean of all its values."""

import pytest
import torch
from support.attention import Attention, named
from support.formulas import biased, cache_window, dense, positions, shifted

LOWEST = torch.finfo(torch.float32).min
FILLS = named(
    {
        "select-1e4": {"fill": -1e4},
        "select-lowest": {"fill": LOWEST, "dtype": torch.float32},
        "add-1e4": {"fill": -1e4, "adds_fill": True},
        "add-lowest": {"fill": LOWEST, "adds_fill": True},
    }
)


@pytest.mark.parametrize("fill", FILLS)
def test_a_row_of_nothing_but_fills(fill, device):
    visible = torch.tensor([[True, True, False, False], [False] * 4]).reshape(1, 1, 2, 4)
    assert Attention(2, 4, dense, {"visible": visible}, **fill).means(device) == [1.5, 2.5]


@pytest.mark.parametrize("fill", FILLS)
def test_skipped_tiles_are_visited_after_all_for_such_a_row(fill, device):
    problem = Attention(140, 600, shifted(-2), **fill)
    assert problem.means(device)[:4] == pytest.approx([300.5, 300.5, 1, 1.5])
    problem.check(problem.random(device), slack=4)


@pytest.mark.parametrize("fill", FILLS)
def test_split_keys_are_visited_after_all_for_such_a_row(fill, device):
    problem = Attention(1, 1500, cache_window(700), {"last": positions(-1, 1000, 3)}, batch=3, **fill)
    assert problem.check(problem.probe(device))[:, 0, 0, 0].tolist() == pytest.approx([750.5, 651, 2.5])
    problem.check(problem.random(device), slack=4)


@pytest.mark.parametrize("queries", [1, 70])
def test_fills_count_when_the_visible_scores_are_as_low(queries, device):
    inputs = {"bias": torch.tensor([0.0, -95.0, -200.0]).reshape(3, 1, 1, 1)}
    problem = Attention(queries, 1100, shifted(40), inputs, biased, batch=3, fill=-100.0)
    problem.check_thoroughly(device)


@pytest.mark.parametrize("fill", [FILLS[0], FILLS[3]])
def test_tiles_of_fills_are_skipped_when_they_cannot_count(fill, device):
    problem = Attention(70, 900, shifted(5), **fill)
    problem.check(problem.random(device), poison_margin=256)


def test_an_added_mask_tensor_with_padding_on_the_left(device):
    visible = torch.ones(400, 400, dtype=torch.bool).tril() & (torch.arange(400) >= 150)
    inputs = {"bias": torch.where(visible, 0, LOWEST).reshape(1, 1, 400, 400)}
    problem = Attention(400, 400, None, inputs, biased, group=2)
    assert problem.means(device)[148:152] == [200.5, 200.5, 151, 151.5]
    problem.check(problem.random(device))
