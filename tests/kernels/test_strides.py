"""Arguments may lie in memory in any way."""

import pytest
import torch
from support.attention import Attention, named
from support.formulas import biased, causal, dense, noise


def packed(q, k, v):
    """Slices of one projection's result."""
    buffer = torch.stack([x.transpose(1, 2) for x in (q, k, v)], 2)
    return [x.transpose(1, 2) for x in buffer.unbind(2)]


def off_by_one(x):
    return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)


def padded_rows(x):
    return torch.nn.functional.pad(x, (0, 3), value=torch.nan)[..., :-3]


LAYOUTS = named(
    {
        "packed": packed,
        "v-position-major": lambda q, k, v: (q, k, v.transpose(1, 2).contiguous().transpose(1, 2)),
        "channel-major": lambda *all: [x.mT.contiguous().mT for x in all],
        "unaligned-base": lambda *all: map(off_by_one, all),
        "unaligned-rows": lambda *all: map(padded_rows, all),
        "shared-heads": lambda q, k, v: (q, k[:, :1].expand_as(k), v[:1].expand_as(v)),
    }
)
# Each is shared by all layouts, so that what an earlier call has bound must not leak into a later one.
PROBLEMS = named(
    {
        "short": Attention(62, 62, causal, batch=2, kv_heads=2),
        "long": Attention(270, 270, causal, batch=2, kv_heads=2, depth=64),
    }
)


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_between_contiguous_calls(layout, problem, device):
    arguments = problem.random(device)
    first = problem.check(arguments)
    problem.check(dict(zip("qkv", layout(*arguments.values()), strict=True)))
    assert torch.equal(problem.run(arguments)[0], first)


def test_heads_and_a_mask_that_are_expanded(device):
    visible = (noise(1, 1, 1, 33) > 0).expand(1, 8, 33, 33)
    problem = Attention(33, 33, dense, {"visible": visible}, kv_heads=8)
    arguments = problem.random(device)
    for name in "kv":
        arguments[name] = arguments[name][:, :1].expand(-1, 8, -1, -1)
    arguments["visible"] = arguments["visible"][:, :1, :1].expand(visible.shape)
    problem.check(arguments)


def test_an_unaligned_bias(device):
    problem = Attention(43, 43, None, {"bias": noise(1, 2, 43, 43)}, biased, kv_heads=2)
    arguments = problem.random(device)
    problem.check(arguments)
    problem.check(arguments | {name: off_by_one(arguments[name]) for name in ("q", "bias")})


@pytest.mark.parametrize("queries", [1, 70])
def test_offsets_past_two_to_the_31(queries, device):
    problem = Attention(queries, 2050, depth=64)
    arguments = problem.random(device)
    rows = torch.empty(2050, 2**20, dtype=problem.dtype, device=device)
    for name, columns in (("k", slice(64)), ("v", slice(64, 128))):
        arguments[name] = rows[None, None, :, columns].copy_(arguments[name])
    problem.check(arguments)


@pytest.mark.gpu_only
def test_a_mask_of_more_than_two_to_the_31_elements(device):
    length, tail = 47000, 200
    visible = torch.ones(length, length, dtype=torch.bool, device=device).tril_().triu_(-100)[None, None]
    problem = Attention(length, length, dense, {"visible": visible})
    arguments = problem.random(device)
    last_rows = arguments | {name: arguments[name][:, :, -tail:] for name in ("q", "visible")}
    Attention(tail, length, dense).expected(last_rows).check(problem.run(arguments)[0][:, :, -tail:])
