"""`attnc.attention`: its options against the oracle, its layouts, and its refusals."""

import math

import attnc
import numpy
import pytest
import torch
from support.attention import named
from support.calls import attention, check, tensors


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


LENGTHS = torch.tensor([20, 53], dtype=torch.int32)
OPTIONS = named(
    {
        "plain": {},
        "causal": {"causal": True, "softmax_scale": 0.3},
        "window": {"causal": True, "window_size": (5, 0)},
        "two-sided": {"window_size": (4, 9)},
        "left-only": {"window_size": (7, -1), "cache_seqlens": LENGTHS},
        "own-key-only": {"window_size": (0, 0)},
        "cache": {"causal": True, "cache_seqlens": torch.tensor([0, 2**40])},
        "everything": {
            **{"causal": True, "window_size": (11, -1), "softcap": 2.0, "cache_seqlens": LENGTHS},
            **{"alibi_slopes": noise(2, 4).abs() / 8, "sinks": noise(4), "bias": noise(4, 1, 53).half()},
        },
        "alibi": {"alibi_slopes": noise(4).abs() / 8},
        "padding": {"mask": noise(2, 1, 1, 53) > -0.5},
    }
)


def on(device, options):
    return {name: x.to(device) if isinstance(x, torch.Tensor) else x for name, x in options.items()}


@pytest.mark.parametrize("queries", [1, 37])
@pytest.mark.parametrize("options", OPTIONS)
def test_options(options, queries, place):
    check(*tensors(place, queries=queries), **on(place, options))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_other_types_and_head_sizes(dtype, place):
    q, k, v = tensors(place, queries=70, keys=40, heads=7, kv_heads=1, depth=24, dtype=dtype)
    check(q, k, v[..., :9], causal=True, mask=noise(70, 40).to(place) > -1)


def test_the_last_query_lines_up_with_the_last_valid_key(place):
    q, v = torch.zeros(1, 2, 1, 16, device=place), torch.arange(1.0, 9, device=place).view(1, 8, 1, 1)
    k, v = torch.full((1, 8, 1, 16), math.nan, device=place), v.where(v < 6, math.nan)
    k[:, :5] = 0
    assert attention(q, k, v, causal=True, cache_seqlens=5).flatten().tolist() == [2.5, 3]
    assert attention(q, k, v, window_size=(1, 0), cache_seqlens=5).flatten().tolist() == [3.5, 4.5]


def test_a_float_mask_is_added(place):
    q, k, v = tensors(place)
    bias = noise(37, 53).to(place).masked_fill(noise(37, 53).to(place) > 1, -math.inf)
    assert torch.equal(attention(q, k, v, mask=bias), check(q, k, v, bias=bias))


@pytest.mark.parametrize(
    ("layout", "axis"),
    [(None, 2), ("bs3hd", 2), ("bsh3d", 3), ("sb3hd", 2), ("sbh3d", 3), ("sbhd", 2), ("3bhsd", 0)],
)
def test_packed_qkv_gives_the_bits_of_separate(layout, axis, place):
    order = ["bshd".index(x) for x in (layout or "bshd").replace("3", "")]
    parts = tensors(place, keys=37, kv_heads=4)
    packed = torch.stack([x.permute(order) for x in parts], axis)
    out = attention(packed, causal=True, qkv_layout=layout)
    assert out.is_contiguous() and torch.equal(out, check(*parts, causal=True).permute(order))
    assert torch.equal(attention(*packed.unbind(axis), causal=True, qkv_layout=layout), out)


@pytest.mark.parametrize(("layout", "axis"), [(None, 2), ("bshd_bs2hd", 2), ("bshd_bsh2d", 3)])
def test_packed_kv_gives_the_bits_of_separate(layout, axis, place):
    q, k, v = tensors(place)
    assert torch.equal(attention(q, torch.stack([k, v], axis), qkv_layout=layout), check(q, k, v))


def test_heads_first(place):
    q, k, v = tensors(place)
    first = [x.transpose(1, 2).contiguous() for x in (q, k, v)]
    assert torch.equal(attention(*first, qkv_layout="bhsd").transpose(1, 2), out := check(q, k, v))
    assert torch.equal(attention(q, *first[1:], qkv_layout="bshd_bhsd_bhsd"), out)


@pytest.mark.parametrize("sizes", [{"batch": 0}, {"queries": 0}, {"keys": 0}])
def test_empty_tensors(sizes):
    q, k, v = tensors("cpu", **sizes)
    out, lse = attnc.attention(q, k, v, return_lse=True)
    assert out.shape == q.shape and not out.any() and (lse == -math.inf).all()


def test_a_ragged_batch_of_no_sequences():
    q, k, v, starts = *(x[0] for x in tensors("cpu")), torch.tensor([0])
    assert torch.equal(attnc.attention(q, k, v, cu_seqlens_q=starts, cu_seqlens_k=starts), q * 0)


def test_options_may_be_scalars_of_numpy_or_torch_and_are_read_at_each_call():
    given, left, causal = tensors("cpu"), torch.tensor(3), torch.tensor(True)
    for _ in range(2):
        out = attnc.attention(*given, window_size=[left, -1], causal=causal, cache_seqlens=numpy.int64(40))
        plain = {"window_size": (int(left), -1), "causal": bool(causal)}
        assert torch.equal(out, check(*given, cache_seqlens=torch.tensor([40, 40]), **plain))
        left += 5
        causal.logical_not_()


@pytest.mark.parametrize("name", ["q", "k", "mask", "cache_seqlens", "k_scale", "mask_mod"])
def test_an_argument_of_another_type_is_named(name):
    with pytest.raises(TypeError, match=f"attention: .*{name} must be a .*, not list"):
        attnc.attention(**dict(zip("qkv", tensors("cpu"), strict=True)) | {name: [1, 2]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda q, k, v: {"k": k[:1]},
            r"k must be \[batch = 2, keys, K/V heads, head size = 16\], but is \[1, ",
        ),
        (lambda q, k, v: {"v": v[:, :9]}, r"v must be \[batch = 2, keys = 53, "),
        (lambda q, k, v: {"q": q[0]}, r"q must be \[batch, queries, heads, head size\]"),
        (lambda q, k, v: {"q": q[:, :, :3]}, "the K/V heads must divide"),
        (lambda q, k, v: {"k": k.float()}, "k must be torch.float16 or .*, not torch.float32"),
        (lambda q, k, v: {"q": q.double()}, "q must be .* not torch.float64"),
        (lambda q, k, v: {"k": k.to("meta")}, "k is on meta, but q is on cpu"),
        (lambda q, k, v: {"k": None}, "v is given without k"),
        (lambda q, k, v: {"v": None}, "k holds 2 tensors, so it must be bs2hd"),
        (lambda q, k, v: {"k": None, "v": None, "qkv_layout": "bhsd"}, "its layout needs a 3"),
        (lambda q, k, v: {"qkv_layout": "bsd"}, "unknown qkv_layout 'bsd'"),
        (lambda q, k, v: {"qkv_layout": "thd"}, "q is thd if and only if cu_seqlens_q"),
        (lambda q, k, v: {"mask": noise(2, 53) > 0}, "mask must broadcast to"),
        (lambda q, k, v: {"mask": noise(53).long()}, "mask must be torch.bool or"),
        (lambda q, k, v: {"window_size": 128}, r"window_size must be \(left, right\)"),
        (lambda q, k, v: {"window_size": (-2, 0)}, "at least 0, or -1"),
        (lambda q, k, v: {"window_size": (4.5, 0)}, "two integers"),
        (lambda q, k, v: {"causal": noise(3, 3) > 0}, "must each be one bool"),
        (lambda q, k, v: {"softmax_scale": noise(4)}, "must each be one number"),
        (lambda q, k, v: {"qkv_layout": ["bhsd"]}, "unknown qkv_layout"),
        (lambda q, k, v: {"qkv_layout": "thd", "cache_seqlens": 3}, "q is thd if and only if"),
        (lambda q, k, v: {"q": q[0], "cu_seqlens_q": LENGTHS[:0]}, "cu_seqlens_q is empty"),
        (lambda q, k, v: {"q": torch.nested.as_nested_tensor(q, layout=torch.jagged)}, "q is nested"),
        (lambda q, k, v: {"k": k.to_sparse()}, "k must be dense"),
        (lambda q, k, v: {"softcap": -1.0}, "softcap must be positive"),
        (lambda q, k, v: {"cache_seqlens": noise(2)}, "cache_seqlens must be torch.int32 or"),
        (lambda q, k, v: {"k_scale": 0.5}, "k_scale is for a k of 8 bits"),
        (lambda q, k, v: {"k_new": k}, "k_new needs v_new"),
    ],
)
def test_mistakes_are_named(change, message):
    q, k, v = tensors("cpu")
    attnc.attention(q, k, v)
    with pytest.raises(ValueError, match=f"attention: .*{message}"):
        attnc.attention(**{"q": q, "k": k, "v": v} | change(q, k, v))
