"""Exports tiny random transformers models to TOSA, with PyTorch's results, as NAME.mlir and NAME.npz.

    python export_models.py FOLDER [NAME ...]

It needs torch-mlir, transformers and ml_dtypes, but not attnc. To check an export:

    attn-run NAME.mlir --inputs NAME.npz --verify
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import transformers
from torch_mlir import fx

BATCH, LENGTH, WIDTH = 2, 20, 32
COMMON = {
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 8,
    "vocab_size": 8,
    "max_position_embeddings": 32,
    "initializer_range": 0.2,  # The usual 0.02 makes every softmax flat, which would hide a wrong score.
    "pad_token_id": 0,
    "use_cache": False,
}
GQA = {"num_key_value_heads": 2, "head_dim": 8}
WINDOW = {**GQA, "sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
T5 = {"d_kv": 8, "d_ff": 8, "initializer_factor": 1.0}
WHISPER = {"encoder_ffn_dim": 8, "num_mel_bins": 4, "max_source_positions": LENGTH, "init_std": 0.2}
WHISPER |= {"decoder_attention_heads": 4, "decoder_layers": 1}


@dataclass
class Export:
    model: str
    attention: str
    dtype: torch.dtype = torch.float32
    padded: bool = False
    config: dict = field(default_factory=dict)


EXPORTS = {
    "qwen2_sdpa_f16": Export("Qwen2Model", "sdpa", torch.float16, True, GQA),
    "qwen3_eager_bf16": Export("Qwen3Model", "eager", torch.bfloat16, False, GQA),
    "gemma2_eager": Export("Gemma2Model", "eager", padded=True, config=WINDOW),
    "gemma3_sdpa_bf16": Export("Gemma3TextModel", "sdpa", torch.bfloat16, False, WINDOW),
    "phi_eager_f16": Export("PhiModel", "eager", torch.float16),
    "phi3_sdpa": Export("Phi3Model", "sdpa", config={"num_key_value_heads": 1, "sliding_window": 5}),
    "gpt_neox_sdpa": Export("GPTNeoXModel", "sdpa", padded=True),
    "gptj_eager_f16": Export("GPTJModel", "eager", torch.float16, True, {"rotary_dim": 4, "n_inner": 8}),
    "gpt_neo_eager": Export(
        "GPTNeoModel", "eager", config={"attention_types": [[["global", "local"], 1]], "window_size": 6}
    ),
    "opt_eager_f16": Export("OPTModel", "eager", torch.float16, True, {"ffn_dim": 8, "init_std": 0.2}),
    "falcon_sdpa": Export("FalconModel", "sdpa", config={"ffn_hidden_size": 8}),
    "bloom_eager_f16": Export("BloomModel", "eager", torch.float16, True),
    "mpt_eager_bf16": Export("MptModel", "eager", torch.bfloat16, True, {"max_seq_len": 32}),
    "t5_encoder_eager": Export("T5EncoderModel", "eager", padded=True, config=T5),
    "vit_sdpa_f16": Export("ViTModel", "sdpa", torch.float16, config={"image_size": 8, "patch_size": 2}),
    "whisper_encoder_eager": Export("WhisperModel", "eager", config=WHISPER),
    "gpt_oss_eager": Export(
        "GptOssModel", "eager", config={**WINDOW, "num_local_experts": 2, "num_experts_per_tok": 2}
    ),
    "modernbert_sdpa": Export("ModernBertModel", "sdpa", padded=True, config={"local_attention": 8}),
    "distilbert_eager_bf16": Export("DistilBertModel", "eager", torch.bfloat16, True, {"hidden_dim": 8}),
}


class LastHiddenState(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def build(export):
    kind = getattr(transformers, export.model)
    config = kind.config_class(**COMMON | export.config, attn_implementation=export.attention)
    model, inputs = kind(config), {"inputs_embeds": torch.randn(BATCH, LENGTH, WIDTH)}
    if export.model == "ViTModel":
        inputs = {"pixel_values": torch.randn(BATCH, 3, 8, 8)}
    elif export.model == "WhisperModel":
        model, inputs = model.encoder, {"input_features": torch.randn(BATCH, 4, 2 * LENGTH)}
    elif export.model == "GptOssModel":  # TOSA has no top-k for the router, so the experts are left out.
        for layer in model.layers:
            layer.mlp.forward = lambda x: (x, None)
    inputs = {name: x.to(export.dtype) for name, x in inputs.items()}
    if export.padded:
        inputs["attention_mask"] = (torch.arange(LENGTH) >= torch.tensor([[0], [3]])).long()
    for module in model.modules():
        module._non_persistent_buffers_set.clear()  # torch-mlir cannot import those
    return LastHiddenState(model.to(export.dtype).eval(), list(inputs)), list(inputs.values())


def save(name, folder):
    torch.manual_seed(0)
    model, inputs = build(EXPORTS[name])
    with torch.no_grad():
        tensors = {f"arg{n}": x for n, x in enumerate(inputs)} | {"out0": model(*inputs)}
        text = str(fx.export_and_import(model, *inputs, output_type="tosa"))
    (folder / f"{name}.mlir").write_text(text)
    arrays = {key: (x.float() if x.dtype == torch.bfloat16 else x).numpy() for key, x in tensors.items()}
    np.savez_compressed(folder / f"{name}.npz", **arrays)


if __name__ == "__main__":
    for name in sys.argv[2:] or EXPORTS:
        try:
            save(name, Path(sys.argv[1]))
            print(f"{name}: exported", flush=True)
        except Exception as error:  # One model that torch-mlir refuses should not stop the others.
            print(f"{name}: not exported: {str(error)[:400]}", flush=True)
