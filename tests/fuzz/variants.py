"""What an attention computes, apart from how it is spelled, and a strategy that draws one."""

import math
from dataclasses import dataclass

from hypothesis import strategies as st
from xdsl.dialects.builtin import bf16, f16, f32, i32, i64

MASKS = (
    *("causal", "aligned_causal", "prefix", "cache", "clipped_cache", "window", "local", "two_sided"),
    *("prefix_window", "chunked", "document", "prefix_lm", "global_window", "tensor", "padding"),
)
FLAWS = (
    *("softmax_over_queries", "foreign_sum", "foreign_maximum", "mask_after_softmax", "scaled_probabilities"),
    *("mask_before_cap", "hole", "crooked_iota", "other_position", "tiled_heads", "narrow_positions"),
)
LOWEST = "lowest"


@dataclass(frozen=True)
class Variant:
    batch: int
    kv_heads: int
    ratio: int
    queries: int
    keys: int
    depth: int
    channels: int
    element: object
    layout: str
    masks: tuple[str, ...]
    width: int
    """Of windows and chunks."""
    position_type: object
    fill: float | str
    scale: float
    bias: bool
    alibi: bool
    cap: float | None
    sinks: bool
    lse: bool
    probabilities: bool
    flaw: str | None
    """A small change that a careless matcher would overlook."""
    seed: int
    """For the arguments and the spellings."""

    @property
    def heads(self):
        return self.kv_heads * self.ratio


@st.composite
def variants(draw):
    # Hypothesis favours the smallest of everything, at which few masks hide a key. This draws evenly.
    random = draw(st.randoms(use_true_random=True))
    pick = random.choice

    def sometimes(share):
        return random.random() < share

    # Past 256 keys the lowering starts to skip tiles and to split the keys.
    long = sometimes(0.15)
    keys = pick([257, 300, 520] if long else [1, 2, 5, 8, 13, 16, 33, 70])
    queries = pick([1, 1, 1, 3, 3, 40, 140] if long else [1, 2, 7, 19, keys, keys])
    return Variant(
        batch=pick([1, 1, 2]),
        kv_heads=1 if long else pick([1, 1, 2]),
        ratio=1 if long and queries > 3 else pick([1, 1, 2, 3]),
        queries=queries,
        keys=keys,
        depth=pick([1, 3, 8, 16]),
        channels=pick([1, 5, 8, 16]),
        element=pick([f32, f32, f16, bf16]),
        layout=pick(["heads_first", "heads_last", "channels_first", "sliced", "flat"]),
        masks=tuple(random.sample(MASKS, pick([0, 1, 1, 1, 2, 2, 3]))),
        width=pick([1, 2, 3, 6, 50, 130] if long else [1, 2, 3, 6]),
        position_type=pick([i32, i64]),
        fill=pick([LOWEST, LOWEST, -1e9, -1e4]) if sometimes(0.5 if long else 0.2) else -math.inf,
        scale=pick([1.0, 0.25, 0.3]),
        bias=sometimes(0.2),
        alibi=sometimes(0.15),
        cap=pick([2.0, 30.0]) if sometimes(0.15) else None,
        sinks=sometimes(0.15),
        lse=sometimes(0.2),
        probabilities=sometimes(0.1),
        flaw=pick(FLAWS) if sometimes(0.25) else None,
        seed=random.getrandbits(32),
    )
