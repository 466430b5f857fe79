"""Problems that fill a GPU, and so get its fastest schedules. The interpreter would take too long."""

from dataclasses import replace

import pytest
import torch
from support.attention import Attention, named
from support.formulas import (
    alibi,
    band,
    biased,
    cache,
    cache_window,
    causal,
    chunked,
    dense,
    documents,
    global_and_window,
    noise,
    positions,
    prefix_causal,
    prefix_lm,
    same_document,
    shifted,
    slopes,
    soft_cap,
)

pytestmark = pytest.mark.gpu_only

BF16 = {"dtype": torch.bfloat16}
BSHD = {"layout": "bshd"}

SHAPES = {
    "d64-causal": Attention(3000, 3000, causal, kv_heads=4, depth=64),
    "d64-short-window": Attention(2049, 2049, band(127), group=16, depth=64, **BF16, **BSHD),
    "d64-cross": Attention(2500, 77, batch=2, kv_heads=5, depth=64, **BSHD),
    "d64-diagonal": Attention(1500, 1500, band(0), kv_heads=3, group=4, depth=64),
    "d80-causal": Attention(1001, 1001, causal, batch=3, kv_heads=2, group=4, depth=80, **BSHD),
    "d80-dense": Attention(700, 1333, kv_heads=4, group=7, depth=80, **BF16),
    "d96-window": Attention(1777, 1777, band(300), kv_heads=2, group=7, depth=96, **BSHD),
    "d96-two-sided": Attention(1200, 1200, band(100, 211), batch=2, kv_heads=8, depth=96, **BF16),
    "d128-aligned": Attention(1024, 1024, causal, batch=2, kv_heads=4, group=4, depth=128, **BF16, **BSHD),
    "d128-dense": Attention(1024, 2048, batch=2, kv_heads=9, depth=128, **BSHD),
    "d128-bottom-right": Attention(300, 2900, shifted(2600), batch=2, kv_heads=2, group=16, depth=128),
    "d128-top-left": Attention(901, 1500, causal, kv_heads=3, group=7, depth=128, **BF16, **BSHD),
    "d128-empty-rows": Attention(1300, 500, shifted(-800), kv_heads=4, group=4, depth=128, lse=True),
    "d128-one-head": Attention(2999, 2999, band(1023), depth=128),
    "d128-many-tiles": Attention(385, 385, causal, batch=11, kv_heads=13, depth=128, **BSHD),
    "d192-v128": Attention(1111, 1111, causal, kv_heads=16, depth=192, channels=128, **BF16, **BSHD),
    "d192-window": Attention(1025, 1025, band(511), kv_heads=5, group=4, depth=192),
    "d256-causal": Attention(1500, 1500, causal, kv_heads=3, group=4, depth=256, **BSHD),
    "d256-dense": Attention(639, 1023, kv_heads=2, group=16, depth=256, **BF16),
    "d512-dense": Attention(1100, 1100, kv_heads=8, depth=512),
    "f32-causal": Attention(1100, 1100, causal, kv_heads=4, group=4, depth=128, dtype=torch.float32),
}

BASE = Attention(1100, 1100, causal, batch=2, kv_heads=2, group=4, depth=128, layout="bshd")
FEATURES = {
    "soft-cap": {"score": soft_cap(20.0)},
    "soft-cap-d256": {"score": soft_cap(50.0), "mask": band(500), "depth": 256, **BF16},
    "alibi": {"score": alibi, "inputs": {"slopes": slopes(8)}},
    "bias": {"score": biased, "inputs": {"bias": noise(1, 8, 1100, 1100)}},
    "bias-by-key": {"score": biased, "inputs": {"bias": noise(2, 1, 1, 1100)}, "mask": None},
    "sinks": {"inputs": {"sinks": noise(1, 8, 1, 1).float() * 3}},
    "sinks-short-window": {"inputs": {"sinks": noise(1, 8, 1, 1).float()}, "mask": band(127), "depth": 64},
    "lse": {"lse": True, **BF16},
    "fills": {"mask": shifted(-3), "fill": -1e4},
    "added-fills": {"mask": shifted(-3), "fill": torch.finfo(torch.float32).min, "adds_fill": True},
    "chunked": {"mask": chunked(300)},
    "document": {"mask": same_document, "inputs": documents(1100, 1100, [1, 130, 640, 1024])},
    "prefix-lm": {"mask": prefix_lm, "inputs": {"prefix": positions(333, 0)}},
    "global-and-window": {"mask": global_and_window(4, 200)},
    "tensor": {"mask": dense, "inputs": {"visible": (noise(2, 1, 1100, 1100) > -2).tril().triu(-400)}},
}

LAST = positions(2999, 1500, 699, 2047, 100, -1)
CACHE = Attention(700, 3000, prefix_causal, {"last": LAST, "offset": LAST - 699}, batch=6, group=4, depth=128)
DECODE = replace(CACHE, queries=1, mask=cache, inputs={"last": LAST}, kv_heads=8, layout="bshd")
CACHES = {
    "prefix": CACHE,
    "prefix-d64": replace(CACHE, depth=64, **BF16, **BSHD),
    "padded": replace(CACHE, mask=cache, inputs={"last": LAST}),
    "window": replace(CACHE, mask=cache_window(555), inputs={"last": LAST}),
    "decode": DECODE,
    "decode-window": replace(DECODE, mask=cache_window(1023), group=7, lse=True, **BF16),
    "decode-d512": replace(DECODE, kv_heads=1, group=16, depth=512),
    "speculative": replace(CACHE, queries=5, inputs={"last": LAST, "offset": LAST - 4}, kv_heads=2, group=8),
}


@pytest.mark.parametrize("problem", named(SHAPES))
def test_shapes(problem, device):
    problem.check_thoroughly(device)


@pytest.mark.parametrize("changes", named(FEATURES))
def test_features(changes, device):
    # The GPU's own tanh is as coarse as f16, and a cap multiplies its error.
    replace(BASE, **changes).check_thoroughly(device, slack=3 if "score" in changes else 1)


@pytest.mark.parametrize("problem", named(CACHES))
def test_caches_with_nan_in_unused_slots(problem, device):
    problem.check_thoroughly(device, poison_margin=0)


def test_a_nan_stays_in_its_own_head(device):
    """The tiles at the end of one head reach into the next one's memory."""
    problem = SHAPES["d128-bottom-right"]
    arguments = problem.random(device)
    arguments["k"][0, 1] = arguments["v"][0, 1] = arguments["q"][0, 16:] = torch.nan
    assert problem.check(arguments)[0, :16].isfinite().all()
