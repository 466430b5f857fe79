"""Small models of transformers through the backend."""

import pytest
import torch
import transformers
from compiling import Rewritten

LAYERS, WINDOW = 2, 5
COMMON = {"vocab_size": 97, "hidden_size": 32, "num_hidden_layers": LAYERS, "num_attention_heads": 4}
COMMON |= {"initializer_range": 0.2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
DECODER = {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 8}
CONFIGS = {
    "mistral": {**DECODER, "sliding_window": WINDOW},
    "llama": DECODER,
    "gemma2": {**DECODER, "sliding_window": WINDOW, "attn_logit_softcapping": 1.0},
    "gpt_oss": {**DECODER, "sliding_window": WINDOW, "num_local_experts": 2, "num_experts_per_tok": 2},
    "gpt2": {},
    "bert": {"intermediate_size": 32},
}


def build(name, implementation, device):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **COMMON, **CONFIGS[name])
    kind = transformers.AutoModelForMaskedLM if name == "bert" else transformers.AutoModelForCausalLM
    # The default, a grouped matmul, depends on the device and the release of PyTorch.
    experts = {"experts_implementation": "batched_mm"} if name == "gpt_oss" else {}
    return kind.from_config(config, attn_implementation=implementation, **experts).to(device).eval()


def left_padded(device):
    mask = (torch.arange(12) >= torch.tensor([[3], [0]])).to(device, torch.int64)
    return {"input_ids": torch.randint(2, 97, mask.shape, device=device) * mask, "attention_mask": mask}


@pytest.mark.parametrize(
    ("name", "implementation", "expected"),
    [
        ("mistral", "eager", "j <= i"),
        ("mistral", "sdpa", f"causal window: query i sees keys i-{WINDOW - 1}..i"),
        ("llama", "sdpa", "causal: query i sees keys 0..i"),
        ("gemma2", "eager", "tanh"),
        ("gpt_oss", "eager", "sink ="),
        ("gpt2", "eager", "j <= i"),
        ("bert", "sdpa", "keeps keys where"),
    ],
)
def test_every_layer_is_fused(device, name, implementation, expected):
    model = build(name, implementation, device)
    run = Rewritten(lambda **inputs: model(**inputs).logits, fullgraph=True).check(**left_padded(device))
    assert len(run.kernels) == LAYERS and expected in run.report
    assert not any("12x12x" in kernel.partition("->")[0] for kernel in run.kernels), "a mask is loaded"


@pytest.mark.parametrize(
    ("name", "implementation", "cache"), [("mistral", "sdpa", "dynamic"), ("gpt_oss", "eager", "static")]
)
def test_generate(device, name, implementation, cache):
    model, inputs = build(name, implementation, device), left_padded(device)
    options = {"max_new_tokens": 4, "do_sample": False, "cache_implementation": cache}
    options |= {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    expected = model.generate(**inputs, **options)
    run = Rewritten(model.forward, fullgraph=True)
    model.forward = run.compiled
    actual = model.generate(**inputs, **options)
    torch.testing.assert_close(actual.logits, expected.logits, atol=2e-4, rtol=2e-4)
    assert len(run.kernels) == LAYERS * len(run.backend.graphs) > LAYERS
