"""`score_mod` and `mask_mod`. The oracle calls the same functions on whole tensors."""

import math

import attnc
import pytest
import torch
from support.calls import check, tensors
from torch.nn.attention.flex_attention import and_masks, or_masks


def mods(device):
    generator = torch.Generator().manual_seed(2)
    table, slopes = (torch.randn(*shape, generator=generator).to(device) for shape in ((4, 90), (4,)))
    documents = torch.arange(53, device=device) // torch.tensor([[9], [20]], device=device)
    offset, prefix = torch.tensor(16, device=device), torch.tensor([3, 30], device=device)

    def causal(b, h, i, j):
        return i + offset >= j

    return {
        "relative": {"score_mod": lambda s, b, h, i, j: s + table[h, i - j + 52]},
        "from-the-end": {"score_mod": lambda s, b, h, i, j: s * table[h, -1 - j] + table[0, documents[b][j]]},
        "alibi": {"score_mod": lambda s, b, h, i, j: s - (slopes[h] * (i - j)).abs() / 4},
        "powers": {"score_mod": lambda s, b, h, i, j: s + 2 ** -(h + 1.0) * (j - i).float().clamp(-5, max=9)},
        "cap": {"score_mod": lambda s, b, h, i, j: torch.where(j % 3 == 1, -math.inf, torch.tanh(s / 2) * 2)},
        "casts": {
            "score_mod": lambda s, b, h, i, j: (
                torch.nn.functional.relu(s.clone()) * ((i > j).to(s) + (i > 9).type_as(s))
                + slopes[(j > 20).to((i - b).dtype)] * torch.sign(i - j)
                + torch.where(j > 5, torch.full_like(j, 0.5, dtype=s.dtype), other=0.0)
            ),
            "mask_mod": lambda b, h, i, j: torch.logical_xor((i - j) >> 3 == -1, j << 1 > 70),
        },
        "documents": {"mask_mod": lambda b, h, i, j: (documents[b, i] == documents[b, j]) & (j <= i)},
        "blocks": {"mask_mod": lambda b, h, i, j: ((i - j) // 7 % 2 == 0) ^ ~(j // prefix[b] < 2)},
        "combined": {
            "mask_mod": and_masks(
                or_masks(causal, lambda b, h, i, j: j < prefix[b]), lambda b, h, i, j: j != 5
            ),
            "score_mod": lambda s, b, h, i, j: torch.minimum(s, torch.ones_like(s)) + b,
            "window_size": (30, -1),
        },
    }


@pytest.mark.parametrize("name", mods("cpu"))
def test_mods(name, place):
    check(*tensors(place), **mods(place)[name])


def test_one_query_and_one_head(place):
    check(
        *tensors(place, queries=1, heads=1, kv_heads=1), **mods(place)["relative"], **mods(place)["documents"]
    )


def test_a_call_sees_what_its_mod_captures_now_and_integers_need_no_new_kernel(monkeypatch):
    from attnc.frontends import attention_op

    monkeypatch.setattr(attention_op, "_graphs", graphs := {})
    for width in (3, 4, 50):
        weights = torch.randn(53)
        check(
            *tensors("cpu"),
            mask_mod=lambda b, h, i, j, width=width: j - i < width,
            score_mod=lambda s, b, h, i, j, weights=weights: s + weights[j],
        )
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("mask_mod", "message"),
    [
        (lambda b, h, i, j: i > 3 and j > 3, "cannot branch"),
        (lambda b, h, i, j: i - j, "must give a bool, not int"),
        (lambda b, h, i, j: torch.cumsum(i, 0) > 0, "cumsum is not supported"),
        (lambda b, h, i, j: (i / 3).long() > 0, "int of f32 is not supported"),
        (lambda b, h, i, j: torch.ones(9)[j] > 0, "indexed by kv_idx is too short"),
        (lambda b, h, i, j: torch.ones(2, 53)[b] > 0, "needs an index for each axis"),
        (lambda b, h, i, j: torch.ones(53)[i, j] > 0, "too many indices"),
        (lambda b, h, i, j: torch.ones(53, 2)[j, :] > 0, "not on slice"),
        (lambda b, h, i, j: j.to(torch.uint8) > 0, "cannot cast to torch.uint8"),
        (lambda b, h, i, j: j < [3, 4][b], "not Python numbers"),
        (lambda b, h, i, j: torch.ones(53, device="meta")[j] > 0, "reads a tensor on meta"),
        (lambda b, h, i, j: None, "not on NoneType"),
    ],
)
def test_mistakes_are_named(mask_mod, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attnc.attention(*tensors("cpu"), mask_mod=mask_mod)
