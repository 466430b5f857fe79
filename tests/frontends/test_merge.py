"""`attnc.merge`."""

from itertools import pairwise

import attnc
import pytest
import torch
from support.calls import expected, tensors


def parts(q, k, v, edges, sinks=None):
    spans = [slice(*x) for x in pairwise(edges)]
    results = [
        attnc.attention(q, k[:, x], v[:, x], sinks=None if n else sinks, return_lse=True)
        for n, x in enumerate(spans)
    ]
    return [out for out, _ in results], [lse for _, lse in results]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("edges", [(0, 53), (0, 20, 53), (0, 0, 1, 30, 30, 53)])
def test_parts_give_the_whole(device, dtype, edges):
    (q, k, v), sinks = tensors(device, dtype=dtype), torch.arange(4.0, device=device)
    out, lse = attnc.merge(*parts(q, k, v, edges, sinks))
    assert out.dtype == dtype and lse.dtype == torch.float32 and out.is_contiguous() and lse.is_contiguous()
    expected(q, k, v, sinks=sinks).check(out.transpose(1, 2), lse[..., None], 2)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_empty_parts_may_hold_anything(device, is_compiled):
    inf, nan = torch.inf, torch.nan
    outs = torch.tensor([[nan, 2, inf, 1, nan], [3, -inf, nan, 5, 1]], device=device).view(2, 5, 1, 1)
    lses = torch.tensor([[-inf, -1e30, -inf, 900, 0], [7, -inf, -inf, 900, 0]], device=device).view(2, 1, 5)
    backend = "inductor" if device == "cuda" else "aot_eager"
    merge = torch.compile(attnc.merge, fullgraph=True, backend=backend) if is_compiled else attnc.merge
    out, lse = merge([*outs], [*lses])
    assert out.flatten().tolist() == pytest.approx([3, 2, 0, 3, nan], nan_ok=True)
    assert lse.flatten().tolist() == pytest.approx([7, -1e30, -inf, 900.693147, 0.693147])


def test_sums_are_in_f32(device):
    outs = [torch.full((1, 1, 1), x, dtype=torch.bfloat16, device=device) for x in (768, 1, -768)]
    out, _ = attnc.merge(outs, [torch.zeros(1, 1, device=device)] * 3)
    assert out.item() == pytest.approx(1 / 3, rel=4e-3)


@pytest.mark.parametrize(
    ("layout", "order"), [("bhsd", (0, 2, 1, 3)), ("sbh3d", (1, 0, 2, 3)), ("bshd_bhsd_bhsd", (0, 1, 2, 3))]
)
def test_layouts(layout, order):
    outs, lses = [*torch.randn(2, 3, 3, 3, 8)], [*torch.randn(2, 3, 3, 3)]
    out, lse = attnc.merge(outs, lses)
    actual = attnc.merge([x.permute(order) for x in outs], lses, qkv_layout=layout)
    torch.testing.assert_close(actual, (out.permute(order), lse))


@pytest.mark.gpu_only
def test_in_a_cuda_graph(device):
    outs, lses = torch.randn(3, 9, 4, 16, device=device), torch.randn(3, 4, 9, device=device)
    attnc.merge([*outs], [*lses])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = attnc.merge([*outs], [*lses])
    lses[1:] = -torch.inf
    graph.replay()
    torch.testing.assert_close(results, (outs[0], lses[0]))


OUT, LSE = torch.zeros(2, 5, 4, 8), torch.zeros(2, 4, 5)


@pytest.mark.parametrize(
    ("outs", "lses", "message"),
    [
        ([], [], "outs must be a list of one or more"),
        ([OUT], LSE, "lses must be a list"),
        ([OUT, OUT], [LSE], "2 outs, but 1 lses"),
        ([OUT, OUT[:1]], [LSE, LSE], "outs must be alike"),
        ([OUT, OUT.half()], [LSE, LSE], "outs must be alike"),
        ([OUT.long()], [LSE], "outs must be floats"),
        ([OUT[0, 0]], [LSE], "outs must be bshd"),
        ([OUT], [LSE.mT], r"lses must be \[2, 4, 5\]"),
        ([OUT], [LSE.to("meta")], "lses are on meta"),
    ],
)
def test_mistakes(outs, lses, message):
    with pytest.raises(ValueError, match=message):
        attnc.merge(outs, lses)


def test_an_unknown_layout():
    with pytest.raises(ValueError, match="merge: unknown qkv_layout 'xyz'"):
        attnc.merge([OUT], [LSE], qkv_layout="xyz")
