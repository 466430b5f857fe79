"""Small models of transformers with attn_implementation="attnc", against their eager attention."""

import copy
import sys

import attnc
import pytest
import torch
import transformers
from attnc.frontends import attention_op, transformers_attention
from attnc.frontends.transformers_masks import make_mask
from test_backend_models import CONFIGS, LAYERS, WINDOW, build, left_padded
from transformers import masking_utils as masks

DECODERS = [name for name in CONFIGS if name != "bert"]
GREEDY = {"max_new_tokens": 5, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}


@pytest.fixture(autouse=True)
def inference():
    attnc.register_transformers()
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def calls(monkeypatch):
    """The tensors and options of each call that reaches attnc, compiled or not."""
    made, run = [], attention_op._run

    def recording(tensors, captured, integers, options):
        outlines = [x if x is None else x.to("meta") for x in tensors]  # a CUDA graph owns their memory
        made.append((attention_op.Tensors(*outlines), attention_op.Options(*options)))
        return run(tensors, captured, integers, options)

    monkeypatch.setattr(attention_op, "_run", recording)
    return made


def pair(name, device):
    return build(name, "attnc", device), build(name, "eager", device)


def close(actual, expected, tolerance=3e-4):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def has_no_dense_mask(calls):
    return all(tensors.mask is None or tensors.mask.shape[1:3] == (1, 1) for tensors, _ in calls)


@pytest.mark.parametrize("name", CONFIGS)
def test_forward(device, calls, name):
    (ours, eager), inputs = pair(name, device), left_padded(device)
    real = inputs["attention_mask"].bool()
    close(ours(**inputs).logits[real], eager(**inputs).logits[real])
    close(ours(inputs["input_ids"]).logits, eager(inputs["input_ids"]).logits)
    assert [tensors.mask is None for tensors, _ in calls] == [False] * LAYERS + [True] * LAYERS
    assert has_no_dense_mask(calls)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", DECODERS)
def test_generate(device, calls, name, cache):
    """The short prompt fills the window step by step."""
    for length in (12, WINDOW - 2):
        inputs = {key: x[:, 2 : 2 + length] for key, x in left_padded(device).items()}
        options = {**inputs, **GREEDY, "cache_implementation": cache, "disable_compile": True}
        close(*(model.generate(**options).logits for model in pair(name, device)))
    assert len(calls) == 2 * LAYERS * GREEDY["max_new_tokens"] and has_no_dense_mask(calls)


@pytest.mark.parametrize("name", ["mistral", "gpt_oss"])
def test_generate_compiles_its_steps(device, calls, name):
    (ours, eager), inputs = pair(name, device), left_padded(device)
    config = transformers.CompileConfig(fullgraph=True)
    if device == "cpu":
        config = transformers.CompileConfig(fullgraph=True, backend="aot_eager", mode=None)
        config._compile_all_devices = True
    actual = ours.generate(**inputs, **GREEDY, cache_implementation="static", compile_config=config)
    close(actual.logits, eager.generate(**inputs, **GREEDY).logits)
    assert hasattr(ours, "_compiled_call") and has_no_dense_mask(calls)


def steps(model, tokens, cache, sizes):
    return torch.cat([model(x, past_key_values=cache).logits.clone() for x in tokens.split(sizes, 1)], 1)


def test_unfilled_slots_may_hold_garbage(device):
    (ours, eager), tokens = pair("gemma2", device), left_padded(device)["input_ids"]
    cache = transformers.StaticCache(ours.config, 20)
    cache.early_initialization(2, 2, 8, torch.float32, torch.device(device))
    for layer in cache.layers:
        layer.keys.fill_(torch.nan), layer.values.fill_(torch.nan)
    close(steps(ours, tokens, cache, [2, 1, 4, 1, 3, 1]), eager(tokens).logits)


def test_compiled_forward_with_a_growing_cache(device, calls):
    (ours, eager), tokens = pair("gemma2", device), left_padded(device)["input_ids"]
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager", dynamic=True)
    cache = transformers.DynamicCache(config=ours.config)
    close(steps(compiled, tokens, cache, [8, 1, 1, 1, 1]), eager(tokens).logits)
    assert len(calls) == 5 * LAYERS and has_no_dense_mask(calls)


def test_kernels_do_not_multiply_with_length(monkeypatch):
    signatures, graph = set(), attention_op._graph
    monkeypatch.setattr(attention_op, "_graphs", {})
    monkeypatch.setattr(attention_op, "_graph", lambda x: signatures.add(x) or graph(x))
    model = build("mistral", "attnc", "cpu")
    for length in (2, 7, 30):
        model.generate(torch.full((2, length), 3), **GREEDY)
    assert len(signatures) == 2


@pytest.mark.parametrize("is_compiled", [False, True])
def test_packed_sequences(device, calls, is_compiled):
    (ours, eager), tokens = pair("gemma2", device), left_padded(device)["input_ids"]
    positions = torch.tensor([[*range(8), *range(4)], [*range(3), *range(9)]], device=device)
    ours = torch.compile(ours, fullgraph=True, backend="aot_eager") if is_compiled else ours
    close(*(model(tokens, position_ids=positions, use_cache=False).logits for model in (ours, eager)))
    assert len(calls) == LAYERS and all(x.mask is None and options.causal for x, options in calls)


def test_a_mask_of_the_user(device):
    (ours, eager), tokens = pair("llama", device), left_padded(device)["input_ids"]
    keeps = (torch.rand(2, 1, 12, 12, device=device) < 0.5) | torch.eye(12, device=device).bool()
    additive = torch.where(keeps, 0, torch.finfo(torch.float32).min)
    for mask in (keeps, additive):
        close(ours(tokens, attention_mask=mask).logits, eager(tokens, attention_mask=additive).logits)


def mask_functions(device):
    start, blocks = torch.tensor([2, 0], device=device), torch.arange(-1, 12, device=device).repeat(2, 1) // 3
    return {
        "chunked": (masks.chunked_causal_mask_function(4, start), False),
        "band": (masks.sliding_window_bidirectional_mask_function(2), False),
        "blocks": (masks.or_masks(masks.causal_mask_function, masks.blockwise_overlay(blocks)), True),
        "strided": (masks.and_masks(masks.causal_mask_function, lambda b, h, i, j: (i - j) % 2 == 0), True),
    }


@pytest.mark.parametrize("name", mask_functions("cpu"))
@pytest.mark.parametrize(("queries", "q_offset", "kv_offset"), [(9, 0, 0), (1, 10, 2), (3, 4, 0)])
def test_mask_functions(device, name, queries, q_offset, kv_offset):
    function, is_dense = mask_functions(device)[name]
    padding = (torch.arange(11, device=device) != 3).repeat(2, 1)
    arguments = 2, queries, 9, q_offset, kv_offset, function, padding
    bounds = make_mask(*arguments, device=device)
    visible = masks.sdpa_mask(*arguments, allow_is_causal_skip=False, device=device)
    q, k, v = (torch.randn(2, 2, n, 16, device=device) for n in (queries, 9, 9))
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, visible).transpose(1, 2)
    close(transformers_attention.attend(None, q, k, v, bounds)[0], expected)
    assert torch.equal(bounds == 0, visible)
    assert is_dense or queries != 9 or bounds.keeps.shape == (2, 1, 1, 9)


@pytest.mark.parametrize(
    ("name", "kind", "sizes", "layers"),
    [
        ("t5", "AutoModelForSeq2SeqLM", {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1}, None),
        ("bart", "AutoModelForSeq2SeqLM", {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1}, 3),
        ("bloom", "AutoModelForCausalLM", {"hidden_size": 32, "n_layer": 1}, 0),
    ],
)
def test_cross_attention_biases_and_models_with_their_own_attention(device, calls, name, kind, sizes, layers):
    inputs, logits = left_padded(device), []
    if name != "bloom":
        inputs["decoder_input_ids"] = inputs["input_ids"][:, 5:]
    for implementation in ("attnc", "eager"):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(name, vocab_size=97, init_std=0.2, **sizes)
        model = getattr(transformers, kind).from_config(config, attn_implementation=implementation)
        logits.append(model.to(device).eval()(**inputs).logits)
    close(*logits)
    assert layers in (None, len(calls))


@pytest.mark.parametrize("keys", [3, 5, 8])
def test_a_causal_layer_without_a_mask(device, keys):
    q, k, v = (torch.randn(2, 2, n, 16, device=device) for n in (5, keys, keys))
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)
    close(transformers_attention.attend(None, q, k, v, None, is_causal=True)[0], expected)


def test_loading_and_switching(tmp_path, calls):
    eager, tokens = build("llama", "eager", "cpu"), left_padded("cpu")["input_ids"]
    eager.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="attnc")
    switched = copy.deepcopy(eager)
    switched.set_attn_implementation("attnc")
    for model in (loaded, switched):
        close(model(tokens).logits, eager(tokens).logits)
    assert len(calls) == 2 * LAYERS


def test_autocast(device, calls):
    (ours, eager), tokens = pair("llama", device), left_padded(device)["input_ids"]
    with torch.autocast(device, torch.float16):
        close(ours(tokens).logits, eager(tokens).logits, 3e-2)
    assert [tensors.q.dtype for tensors, _ in calls] == [torch.float16] * LAYERS


@pytest.mark.parametrize("name", ["gemma2", "gpt_oss", "gpt2"])
def test_pytorch_serves_training_weights_and_f64(calls, name):
    tokens, results = left_padded("cpu")["input_ids"], []
    for model in pair(name, "cpu"):
        weights = model(tokens, output_attentions=True).attentions
        with torch.enable_grad():
            torch.manual_seed(0)
            model.train()(tokens, labels=tokens).loss.backward()
        gradients = [x.grad.clone() for x in model.parameters()]
        results.append((weights, gradients, model.double().eval()(tokens).logits))
    close(*results)
    assert len(results[0][0]) == LAYERS and not calls


@pytest.mark.gpu_only
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_a_step_does_not_wait_for_the_gpu(device, cache):
    model, inputs = build("llama", "attnc", device), left_padded(device)
    tokens, mask = inputs["input_ids"], inputs["attention_mask"]
    cache = transformers.StaticCache(model.config, 20) if cache == "static" else transformers.DynamicCache()
    for start, end in ((0, 10), (10, 11)):
        model(tokens[:, start:end], attention_mask=mask[:, :end], past_key_values=cache)
    torch.cuda.set_sync_debug_mode("error")
    try:
        logits = model(tokens[:, 11:], attention_mask=mask, past_key_values=cache).logits
    finally:
        torch.cuda.set_sync_debug_mode("default")
    close(logits, build("llama", "eager", device)(**inputs).logits[:, 11:])


def test_what_is_refused(monkeypatch):
    q = torch.zeros(1, 1, 4, 8)
    with pytest.raises(NotImplementedError, match="block_indices"):
        transformers_attention.attend(None, q, q, q, None, block_indices=q)
    with pytest.raises(ValueError, match="4 queries and 4 keys"):
        transformers_attention.attend(None, q, q, q, make_mask(1, 3, 3))
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r"attnc\[transformers\]"):
        attnc.register_transformers()
