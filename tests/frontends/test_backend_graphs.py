"""What the backend makes of attention in its many spellings, and what it leaves to PyTorch."""

import math

import pytest
import torch
import torch.nn.functional as F
from attnc import CompileError
from attnc.runtime.scheduler import Scheduler
from compiling import Rewritten, positions, qkv

sdpa = F.scaled_dot_product_attention


def attend(q, k, v, change):
    return change(q @ k.mT / math.sqrt(q.size(-1)), *positions(q, k)).softmax(-1) @ v


def hide(scores, visible):
    return scores.masked_fill(~visible, -math.inf)


def windowed_decode(q, k, v, last):
    k, v = (x.repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
    p, j = last.clamp(0, k.size(2) - 1).view(-1, 1, 1, 1), torch.arange(k.size(2), device=q.device)
    scores = hide(q @ k.mT * q.size(-1) ** -0.5, (j <= p) & (j >= p - 3))
    return (scores.float().softmax(-1).to(v.dtype) @ v).transpose(1, 2).contiguous()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.bfloat16, 0.06)])
def test_decode_is_one_kernel_and_nothing_else(device, dtype, tolerance):
    last = torch.tensor([9, 50], dtype=torch.int32, device=device)
    arguments = qkv(device, queries=1, kv_heads=2, dtype=dtype)
    run = Rewritten(windowed_decode).check(*arguments, last, tolerance=tolerance)
    (kernel,) = run.kernels
    assert "slidingWindowSize = 3" in kernel and "numHeadsKV = 2" in kernel
    assert not run.others


@pytest.mark.parametrize("indices", [torch.int32, torch.int64])
def test_a_window_behind_an_i32_position_that_could_wrap(device, indices):
    def function(q, k, v, last):
        p, j = last.view(-1, 1, 1, 1), torch.arange(k.size(2), device=q.device, dtype=indices)
        visible = (j <= p) & (j >= p - 3 if indices == torch.int64 else p - j < 4)
        return hide(q @ k.mT, visible).softmax(-1) @ v

    last = torch.tensor([1, 9, 20], dtype=torch.int32, device=device)
    run = Rewritten(function).check(*(arguments := qkv(device, batch=3, queries=1)), last)
    assert "slidingWindowSize = 3" in run.kernels[0]
    assert not run.compiled(*arguments, last.new_tensor([-(2**31), 2 - 2**31, 2**31 - 1])).any()


def test_a_start_that_wraps_is_kept_where_no_end_hides_it(device):
    def function(q, k, v, first):
        return (
            hide(q @ k.mT, torch.arange(k.size(2), device=q.device) >= first.view(-1, 1, 1, 1) + 3).softmax(
                -1
            )
            @ v
        )

    first = torch.tensor([2**31 - 2, 5], dtype=torch.int32, device=device)
    Rewritten(function).check(*qkv(device, queries=1), first)


def test_scales_on_narrow_matrices(device):
    def function(q, k, v):
        return ((q * 0.7) @ (k / 3).mT).softmax(-1) @ (v * 0.3)

    run = Rewritten(function).check(*qkv(device, dtype=torch.float16), tolerance=3e-3)
    assert "score = s * 0.233333" in run.report and run.others == {"mul"}


SCORE_FUNCTIONS = {
    "triangle": (lambda s, i, j: hide(s, torch.ones_like(s, dtype=torch.bool).tril(2)), "causal"),
    "added triangle": (lambda s, i, j: s + s.new_full(s.shape[-2:], -math.inf).triu(1), "causal"),
    "band": (lambda s, i, j: torch.where((i - j).abs() < 3, s, -math.inf), "localWindow = [2, 2]"),
    "window": (lambda s, i, j: hide(s, (j <= i) * (i - j < 3)), "localWindow = [2, 0]"),
    "chunks": (lambda s, i, j: hide(s, (i - 5) // 4 == (j - 5) // 4), "mask"),
    "truncated": (lambda s, i, j: hide(s, torch.div(i - j, 3, rounding_mode="trunc") == 0), "mask"),
    "remainders": (lambda s, i, j: hide(s, ((i - j) % 3 == 1) | ((i - j).fmod(4) == -1)), "mask"),
    "wrapping": (lambda s, i, j: hide(s, (j.int() + (2**31 - 5) > 0) ^ (i.to(torch.uint8) - 3 > 9)), "mask"),
    "rounded positions": (lambda s, i, j: hide(s, (j + 250).bfloat16() <= (i + 257).bfloat16()), "mask"),
    "soft cap": (lambda s, i, j: torch.tanh(s / 0.7) * 0.7, "tanh"),
    "distance": (lambda s, i, j: torch.sub(s, (i - j).abs().clamp(max=6) / 3, alpha=0.5), "elementwise"),
    "finite fill": (lambda s, i, j: s.masked_fill(j >= i - 2, torch.finfo(s.dtype).min), "elementwise"),
    "sliced": (lambda s, i, j: hide(s, (j[:, None] >= j)[-s.size(-2) :]), "prefixOffset"),
    "repeated": (lambda s, i, j: s + j[:4].repeat(5)[1:].float().sqrt(), "elementwise"),
}


@pytest.mark.parametrize("name", SCORE_FUNCTIONS)
def test_masks_and_biases_are_computed_in_the_kernel(device, name):
    change, expected = SCORE_FUNCTIONS[name]
    run = Rewritten(lambda q, k, v: attend(q, k, v, change)).check(*qkv(device))
    (kernel,) = run.kernels
    assert expected in kernel and not run.others


@pytest.mark.parametrize(
    ("visible", "op"),
    [
        (lambda i, j: (j % 5 == 0).cumsum(0) <= i + 1, "cumsum"),
        (lambda i, j: (j / 7).floor() <= i, "floor"),
    ],
)
def test_what_a_kernel_cannot_compute_exactly_is_loaded(device, visible, op):
    run = Rewritten(lambda q, k, v: attend(q, k, v, lambda s, i, j: hide(s, visible(i, j))))
    assert len(run.check(*qkv(device)).kernels) == 1 and op in run.others


def test_other_spellings_of_the_products(device):
    def late_division(q, k, v):
        scores = torch.einsum("bhid,bhjd->bhij", q * 0.25, k)
        weights = (scores - scores.max(-1, keepdim=True).values).exp()
        return weights @ v / weights.sum(-1, keepdim=True)

    def with_bias(q, k, v):
        q, k, v = (x.flatten(0, 1) for x in (q, k, v))
        return torch.bmm(torch.baddbmm(k[:, None, :, 0], q, k.mT, beta=0.5, alpha=0.3).softmax(-1), v)

    def matrices(q, k, v):
        return (q[0, 0] @ k[0, 0].T).softmax(-1) @ v[0, 0]

    for function in (late_division, with_bias, matrices):
        run = Rewritten(function).check(*qkv(device))
        assert len(run.kernels) == 1 and not run.others & {"mm", "bmm", "baddbmm", "exp"}, run.report


def test_probabilities_that_are_returned_stay(device):
    def function(q, k, v):
        weights = (q @ k.mT).softmax(-1)
        return weights @ v, weights

    run = Rewritten(function).check(*qkv(device))
    assert len(run.kernels) == 1 and "the softmax also stays" in run.report


def test_layers_share_one_text(device):
    def layers(q, k, v):
        i, j = positions(q, k)
        for _ in range(3):
            q = sdpa(q, k, v, j <= i + 12).sin()
        return q

    kernels = Rewritten(layers).check(*qkv(device)).kernels
    assert len(kernels) == 3 and len(set(kernels)) == 1


def row_two_hidden(q, k):
    i, j = positions(q, k)
    return (i != 2) & ((i + j) % 3 != 0)


SDPA_CALLS = {
    "top-left causal": lambda q, k, v: sdpa(q, k, v, is_causal=True, scale=0.4),
    "grouped heads": lambda q, k, v: sdpa(q, k[:, :2], v[:, :2], enable_gqa=True),
    "broadcast heads": lambda q, k, v: sdpa(q, k[:, :1], v[:1, :1, :, :8]),
    "rank 3": lambda q, k, v: sdpa(q[0], k[0], v[0], k[0, :, None, :, 0]),
    "empty row": lambda q, k, v: sdpa(q, k, v, row_two_hidden(q, k)),
    "loaded empty row": lambda q, k, v: sdpa(q, k, v, row_two_hidden(q, k).float().log().flip(0)),
    "viewed result": lambda q, k, v: sdpa(
        *(x.transpose(1, 2).contiguous().transpose(1, 2) for x in (q, k, v))
    ),
}


@pytest.mark.parametrize("name", SDPA_CALLS)
def test_sdpa(device, name):
    function, arguments = SDPA_CALLS[name], qkv(device)
    run = Rewritten(function).check(*arguments)
    assert len(run.kernels) == 1 and "sdpa" not in run.others
    with torch.no_grad():
        assert run.compiled(*arguments).stride() == function(*arguments).stride()


def test_autocast(device):
    def function(q, k, v):
        with torch.autocast(device, torch.bfloat16):
            return sdpa(q, k, v, is_causal=True), attend(q, k, v, lambda s, i, j: hide(s, j <= i))

    run = Rewritten(function).check(*qkv(device), tolerance=0.06)
    assert len(run.kernels) == 2


def test_dynamic_sizes_need_one_graph(device):
    def step(q, k, v, old_k, old_v, scale):
        k, v = torch.cat([old_k, k], 2), torch.cat([old_v, v], 2)
        i, j = positions(q, k)
        i = i + old_k.size(2)
        k, v = (x.repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
        return hide(q @ k.mT * scale / q.size(-1) ** 0.5, (j <= i) & (j > i - 4)).softmax(-1) @ v

    run = Rewritten(step, dynamic=True)
    for batch, new, past in [(3, 5, 9), (5, 2, 300), (2, 70, 3)]:
        run.check(*qkv(device, batch, new, new, 6, 2), *qkv(device, batch, 1, past, 6, 2)[1:], 0.7)
    (kernel,) = run.kernels
    assert "localWindow = [3, 0]" in kernel and "numHeadsKV = 2" in kernel and "f64" not in kernel
    assert run.others == {"cat"}


def test_numbers_that_change_become_arguments(device):
    def step(q, k, v, position, temperature):
        return attend(q, k, v, lambda s, i, j: hide(s / temperature, j <= i + max(position - 2, 0)))

    run = Rewritten(step)
    for position in (3, 5, 11, 1000):
        run.check(*qkv(device), position, 1 + position / 7)
    assert len(run.kernels) == 2 and "index" in run.kernels[1] and "prefixOffset" in run.kernels[1]


def test_a_scale_that_depends_on_the_length(device):
    run = Rewritten(lambda q, k, v: (q @ k.mT / math.sqrt(k.size(2))).softmax(-1) @ v, dynamic=True)
    for keys in (19, 40):
        run.check(*qkv(device, 3, 7, keys))
    assert len(run.kernels) == 1


def test_a_marked_length(device):
    run = Rewritten(lambda q, k, v: sdpa(q, k[:, :, 2:], v[:, :, 2:]))
    for keys in (19, 40, 3):
        q, k, v = qkv(device, keys=keys)
        for x in (k, v) if keys > 3 else ():
            torch._dynamo.mark_dynamic(x, 2)
        run.check(q, k, v)
    assert len(run.kernels) == len(run.backend.graphs) == 2


def eager(q, k, v):
    return attend(q, k, v, lambda s, i, j: hide(s, j <= i))


@pytest.mark.parametrize("function", [eager, sdpa])
@pytest.mark.parametrize(
    ("sizes", "reason"), [({"dtype": torch.float64}, "f16, bf16"), ({"size": 520}, "head size must be")]
)
def test_what_no_kernel_takes_is_left(device, function, sizes, reason):
    run = Rewritten(lambda *xs: function(*xs)).check(*qkv(device, **sizes))
    assert not run.kernels and "sdpa" not in run.others
    assert run.report.count("not fused") == 1 and reason in run.report


@pytest.mark.parametrize("function", [eager, sdpa])
def test_empty_tensors_are_left(device, function):
    assert not Rewritten(lambda *xs: function(*xs)).check(*qkv(device, queries=0)).kernels


def test_a_softmax_over_the_queries_is_left(device):
    run = Rewritten(lambda q, k, v: (q @ k.mT).softmax(-2) @ v).check(*qkv(device))
    assert not run.kernels and "not over the keys" in run.report


@pytest.mark.parametrize(
    "function",
    [lambda q, k, v: sdpa(q, k, v, dropout_p=0.5), lambda q, k, v: F.dropout((q @ k.mT).softmax(-1)) @ v],
)
def test_dropout_is_left(device, function):
    run, arguments = Rewritten(function), qkv(device)
    assert not torch.equal(run.compiled(*arguments), run.compiled(*arguments))
    assert not run.kernels and run.report.count("not fused") == 1 and "dropout" in run.report


def test_on_a_device_without_kernels_sdpa_is_still_pytorchs(monkeypatch):
    def refuse(*_):
        raise CompileError.at("here", "this GPU is too old")

    monkeypatch.setattr(Scheduler, "target", refuse)
    run = Rewritten(lambda *xs: (sdpa(*xs, is_causal=True), eager(*xs))).check(*qkv("cpu"))
    assert not run.kernels and "sdpa" in run.others and run.report.count("too old") == 2


def test_derivatives_by_transform_are_left():
    def function(q, k, v):
        return torch.func.grad(lambda q: sdpa(q, k, v).sum() + eager(q, k, v).sum())(q)

    Rewritten(function).check(*qkv("cpu"))
