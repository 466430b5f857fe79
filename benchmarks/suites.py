"""Which problems are raced, and against whom."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass, replace

import torch

from .cases import Case, Pattern


@dataclass(frozen=True)
class Suite:
    cases: list[Case]
    peers: tuple[str, ...]


def suites(seed: int) -> dict[str, Suite]:
    fastest = ("flex", "fa3", "cudnn", "flashinfer", "xqa")
    return {
        "yardstick": Suite(_YARDSTICK, ("sdpa", *fastest)),
        "window": Suite(_WINDOW, ("fa3", "cudnn")),
        "masks": Suite(_MASKS, ("sdpa", "flex")),
        "sweep": Suite(_random_cases(seed) + _model_cases(), ("fa3", "cudnn")),
        "overhead": Suite(_OVERHEAD, fastest),
    }


def _decode(
    name: str, batch: int, heads: int, kv_heads: int, keys: int, depth: int, window: int | None
) -> Case:
    return Case(f"decode {name}", batch, heads, kv_heads, 1, keys, depth, "cache", window)


def _prefill(
    name: str, batch: int, heads: int, kv_heads: int, keys: int, depth: int, window: int | None
) -> Case:
    return Case(f"prefill {name}", batch, heads, kv_heads, keys, keys, depth, "causal", window)


_GPT_OSS_DECODE = _decode("gpt-oss b32 w128", 32, 64, 8, 4096, 64, 127)
_LLAMA_PREFILL = _prefill("llama 1k causal", 4, 32, 8, 1024, 128, None)

_YARDSTICK = [
    _decode("mistral b1 w4096", 1, 32, 8, 32768, 128, 4095),
    _decode("mistral b8 w4096", 8, 32, 8, 32768, 128, 4095),
    _decode("mistral b64 w4096", 64, 32, 8, 8192, 128, 4095),
    _decode("gemma3 b4 w1024", 4, 32, 16, 8192, 128, 1023),
    _GPT_OSS_DECODE,
    _decode("llama b8 ragged", 8, 32, 8, 32768, 128, None),
    replace(_decode("gemma2 b4 softcap", 4, 16, 8, 8192, 256, 4095), soft_cap=50.0),
    _decode("mqa b8 dim512", 8, 16, 1, 8192, 512, None),
    _prefill("mistral 16k w4096", 1, 32, 8, 16384, 128, 4095),
    _prefill("gemma3 16k w1024", 1, 32, 16, 16384, 128, 1023),
    _prefill("gpt-oss 16k w128", 1, 64, 8, 16384, 64, 127),
    replace(_prefill("gemma2 8k softcap", 1, 16, 8, 8192, 256, 4095), soft_cap=50.0),
    _prefill("llama 8k causal", 2, 32, 8, 8192, 128, None),
    _LLAMA_PREFILL,
    replace(_prefill("dense 4k", 4, 16, 16, 4096, 128, None), pattern="dense"),
]

# The time must not depend on how long the cache is.
_WINDOW = [_decode(f"w128 in a {size}k cache", 16, 64, 8, size * 1024, 64, 127) for size in (2, 32)]

_LONG = _prefill("16k", 1, 32, 8, 16384, 128, None)
_MASKS = [
    replace(_LONG, name="alibi 16k", alibi=True),
    replace(_LONG, name="chunked 16k", pattern="chunked"),
    replace(_LONG, name="document 16k", pattern="document"),
    replace(_LONG, name="prefix-lm 16k", pattern="prefix-lm"),
    replace(_LONG, name="global and window 16k", pattern="global", window=1023),
    replace(_LONG, name="window as a tensor 16k", pattern="tensor", window=1023),
]

_OVERHEAD = [_GPT_OSS_DECODE, _LLAMA_PREFILL, _prefill("tiny", 1, 2, 2, 64, 64, None)]

_TYPE_NAMES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32"}


def _described(case: Case) -> Case:
    words = [
        case.name,
        f"b{case.batch} h{case.heads}/{case.kv_heads} {case.queries}x{case.keys} d{case.depth}",
        "causal" * (case.pattern == "causal"),
        f"w{case.window + 1}" if case.window else "",
        "bias" * case.bias,
        _TYPE_NAMES[case.dtype],
        case.layout,
    ]
    return replace(case, name=" ".join(filter(None, words)))


def _random_cases(seed: int) -> list[Case]:
    """Each head size gets three prefill problems and three decode problems."""
    draw, cases = random.Random(seed), []

    def between(low: int, high: int) -> int:
        return round(math.exp(draw.uniform(math.log(low), math.log(high))))

    for depth in (64, 80, 96, 128, 192, 256) * 3:
        for kind in ("prefill", "decode"):
            group = draw.choice([1, 2, 4, 7, 8, 16])
            kv_heads = draw.choice([n for n in (1, 2, 3, 4, 5, 8, 12, 16, 32) if 8 <= n * group <= 64])
            pattern: Pattern = "cache" if kind == "decode" else draw.choice(["causal", "causal", "dense"])
            keys = between(1000, 20000) if kind == "decode" else between(500, 8000)
            queries = {"cache": 1, "causal": keys, "dense": between(500, 8000)}[pattern]
            most = 2**29 // (keys * kv_heads * depth) if kind == "decode" else 16000 // max(queries, keys)
            batch = between(1, min(max(most, 1), 64))
            window = between(100, keys // 2) if pattern != "dense" and draw.random() < 0.3 else None
            dtype, layout = draw.choice([torch.float16, torch.bfloat16]), draw.choice(["bshd", "bhsd"])
            case = Case(kind, batch, kv_heads * group, kv_heads, queries, keys, depth, pattern, window)
            cases.append(_described(replace(case, dtype=dtype, layout=layout)))
    return sorted(cases, key=lambda case: case.queries > 1)


def _model_cases() -> list[Case]:
    """Shapes of real models, from the list that rocMLIR is tuned on."""

    def model(name: str, heads: int, queries: int, keys: int, depth: int, **changes: object) -> Case:
        plain = Case(name, 1, heads, heads, queries, keys, depth, "dense", dtype=torch.float16, layout="bhsd")
        return _described(replace(plain, **changes))

    return [
        model("bert-base", 12, 384, 384, 64),
        model("bert-base", 12, 384, 384, 64, dtype=torch.float32),
        model("bert-large", 16, 384, 384, 64),
        model("bert-large", 16, 384, 384, 64, bias=True),
        model("sd2-unet", 10, 4096, 4096, 64),
        model("sd2-unet", 10, 4096, 64, 64),
        model("sd2-unet", 20, 1024, 1024, 64),
        model("sd2-unet", 20, 1024, 64, 64),
        model("sd2-vae", 1, 4096, 4096, 512),
        model("qwen1.5", 32, 256, 256, 128, bias=True),
        model("llama3", 32, 256, 256, 128, kv_heads=8, bias=True),
        model("phi3", 32, 256, 256, 96, bias=True),
        model("whisper", 20, 1500, 1500, 64, dtype=torch.float32),
        *(model("text-encoder", heads, 77, 77, 64) for heads in (12, 20, 64)),
        model("llama2", 32, 4096, 4096, 128, pattern="causal"),
        model("llama2", 32, 1, 4096, 128),
        model("mistral", 32, 1, 4097, 128, dtype=torch.float32, bias=True),
        model("model", 32, 4096, 4096, 128, kv_heads=8, dtype=torch.float32, bias=True),
        model("model", 12, 4096, 4096, 128, kv_heads=2, pattern="causal"),
        model("model", 48, 4250, 4250, 64),
        *(model("model", 1, 16384, 16384, 512, dtype=dtype) for dtype in (torch.float16, torch.float32)),
        model("model", 8, 9216, 9216, 40),
        model("model", 8, 9216, 77, 40),
        model("model", 8, 576, 576, 160),
        *(
            model("transposed", 2, 400, 400, 32, value_depth=64, transposed="qv", dtype=dtype)
            for dtype in (torch.float16, torch.float32)
        ),
        model("model", 8, 7, 4096, 16),
        model("model", 8, 4096, 7, 16),
    ]
