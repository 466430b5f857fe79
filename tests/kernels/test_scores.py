"""What may happen to the scores before the softmax, and what may be returned beside the output."""

import pytest
import torch
from support.attention import Attention, named
from support.formulas import alibi, biased, cache, cache_window, causal, noise, positions, slopes, soft_cap

FEATURES = named(
    {
        "soft-cap": lambda queries, keys: ({"score": soft_cap(2.0)}, {}),
        "alibi": lambda queries, keys: ({"score": alibi}, {"slopes": slopes(4)}),
        "bias": lambda queries, keys: ({"score": biased}, {"bias": noise(2, 4, queries, keys)}),
        "bias-by-key": lambda queries, keys: ({"score": biased}, {"bias": noise(2, 1, 1, keys)}),
        "negative-scale": lambda queries, keys: ({"score": lambda scores, at: scores * -1.5}, {}),
        "sinks": lambda queries, keys: ({}, {"sinks": noise(1, 4, 1, 1, dtype=torch.float32) * 3}),
        "lse": lambda queries, keys: ({"lse": True}, {}),
    }
)
HEADS = {"batch": 2, "kv_heads": 2, "group": 2, "depth": 32}


@pytest.mark.parametrize("feature", FEATURES)
def test_in_prefill(feature, device):
    options, inputs = feature(100, 100)
    problem = Attention(100, 100, causal, inputs, **HEADS, **options)
    problem.check(problem.random(device), slack=2)


@pytest.mark.parametrize("feature", FEATURES)
def test_in_decode(feature, device):
    options, inputs = feature(1, 900)
    problem = Attention(1, 900, cache_window(600), inputs | {"last": positions(850, -1)}, **HEADS, **options)
    problem.check(problem.random(device), poison_margin=0, slack=2)


def test_a_soft_cap_keeps_the_accuracy_of_f32(device):
    Attention(70, 70, causal, score=soft_cap(30.0), dtype=torch.float32).check_thoroughly(device)


def test_a_bias_may_hide_keys_or_hold_a_nan(device):
    bias = noise(1, 2, 20, 300)
    bias[0, 0, 3] = bias[0, 1, :, :200] = -torch.inf
    bias[0, 1, 5, 250] = torch.nan
    problem = Attention(20, 300, None, {"bias": bias}, biased, kv_heads=2)
    out = problem.check(problem.random(device))
    assert not out[0, 0, 3].any() and out[0, 1, 5].isnan().all()


@pytest.mark.parametrize(("queries", "keys"), [(1, 100), (1, 2000), (600, 600)])
def test_a_sink_of_minus_infinity_beside_a_row_without_keys(queries, keys, device):
    inputs = {"last": positions(-1, keys - 1), "sinks": torch.full((1, 4, 1, 1), -torch.inf)}
    problem = Attention(queries, keys, cache, inputs, **HEADS)
    assert not problem.check(problem.random(device))[0].any()
