"""Attention in float64 PyTorch, and how close a kernel must come. It shares no code with attnc."""

from dataclasses import dataclass

import torch

ROUNDOFF = {torch.float16: 2**-11, torch.bfloat16: 2**-8, torch.float32: 1e-5}
"""In f32 the order of the sums matters more than one rounding. TF32 is still fifty times coarser."""


@dataclass(frozen=True)
class Expected:
    out: torch.Tensor
    lse: torch.Tensor
    noise: torch.Tensor
    """How far `out` typically moves if each weight is off by a random factor of the order of 1."""

    def check(self, out, lse=None, slack=1):
        allowed = 1.5 * self.out.abs() + 4 * self.noise + self.noise.nanmean(-1, keepdim=True) / 2
        roundoff = slack * ROUNDOFF[out.dtype]
        assert_within(out, self.out, roundoff * allowed + 2**-24)
        if lse is not None:
            assert_within(lse, self.lse, roundoff * (1 + self.lse.abs()))


def attend(scores, v, sinks=None):
    """`softmax(scores) @ v`, where a row of -inf gives 0. A sink is one more key, whose value is 0."""
    lse = scores.logsumexp(-1, keepdim=True)
    peak = scores.amax(-1, keepdim=True).nan_to_num(neginf=0)
    weights = (scores - peak).exp()
    total = weights.sum(-1, keepdim=True) + (0 if sinks is None else (sinks - peak).exp())
    weights /= total.masked_fill(total == 0, 1)
    return Expected(weights @ v, lse, (weights.square() @ v.square()).sqrt())


def assert_within(actual, expected, allowed):
    """NaNs and infinities must be in the same places."""
    assert actual.shape == expected.shape
    actual = actual.double()
    near = ((actual - expected).abs() <= allowed) & expected.isfinite()
    wrong = ~(near | (actual == expected) | (actual.isnan() & expected.isnan()))
    if wrong.any():
        first, last = (tuple(index) for index in wrong.nonzero()[[0, -1]].tolist())
        raise AssertionError(
            f"{int(wrong.sum())} of {wrong.numel()} elements are wrong, from {first} to {last}; "
            f"the first is {actual[first]:.7g}, not {expected[first]:.7g}"
        )
