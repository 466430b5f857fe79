"""`attnc.explain`."""

import inspect

import attnc
import pytest
import torch
import torch.nn.functional as F
from attnc import explain
from attnc.lowering import explain as report
from attnc.lowering.targets import TARGETS
from compiling import qkv


def two_attentions(q, k, v, *, causal):
    first = F.scaled_dot_product_attention(q, k, v, is_causal=causal)
    second = (q @ k.mT).cumsum(-1).softmax(-1) @ v
    return first, second, q.softmax(-1).topk(2)


def test_the_report_names_the_users_lines(device):
    start = inspect.getsourcelines(two_attentions)[1]
    fused, blocked, other = explain(two_attentions, *qkv(device), causal=True).reports
    assert fused.startswith(f"{__file__}:{start + 1}: softmax fused") and "causal: query i sees" in fused
    assert blocked.startswith(f"{__file__}:{start + 2}: softmax not fused") and "aten.cumsum" in blocked
    assert f"blocked by aten.topk at {__file__}:{start + 3}" in other


def test_the_mlir_reads_back_and_runs():
    arguments = qkv("cpu")
    explanation = explain(two_attentions, *arguments, causal=True)
    assert report.explain(attnc.parse(explanation.mlir), TARGETS["sm_90"]).count("fused") == 2
    torch.testing.assert_close(
        attnc.compile(explanation.mlir)(*arguments),
        two_attentions(*arguments, causal=True)[0],
        atol=2e-4,
        rtol=2e-4,
    )


def test_gradients_are_given_as_the_reason():
    explanation = explain(two_attentions, *(x.requires_grad_() for x in qkv("cpu")), causal=False)
    assert explanation.fused == 0 and all("gradients are needed" in x for x in explanation.reports)


def test_the_function_runs_once_and_leaves_nothing_compiled():
    def step(q, cache, steps):
        keys = cache[:, :, :5]
        cache[:, :, 4] += 1  # after the view was taken
        steps += 1
        return F.scaled_dot_product_attention(q, keys, keys)

    q, cache, _ = qkv("cpu")
    before, steps = cache.clone(), torch.zeros(())
    assert explain(step, q, cache, steps).fused == 1
    before[:, :, 4] += 1
    assert steps == 1 and torch.equal(cache, before)
    assert not torch._dynamo.eval_frame._debug_get_cache_entry_list(step.__code__)


def test_calls_of_attention_are_reported(device):
    def step(q, k, v):
        out = attnc.attention(q, k, v, qkv_layout="bhsd", causal=True, mask_mod=lambda b, h, i, j: j != 3)
        new = {"k_new": out, "v_new": out, "cache_seqlens": 0}
        return attnc.attention(q, k, v, qkv_layout="bhsd", **new)

    explanation, start = explain(step, *qkv(device)), inspect.getsourcelines(step)[1]
    first, second = explanation.reports
    assert first.startswith(f"{__file__}:{start + 1}: attnc.attention") and "schedule:" in first
    assert second.startswith(f"{__file__}:{start + 3}: attnc.attention") and explanation.fused == 2
    assert "rock.attention" in attnc.to_text(attnc.parse(explanation.mlir))


def test_a_file_is_not_a_function():
    with pytest.raises(TypeError, match="attn-opt --explain"):
        explain("examples/sliding_window.mlir")
