"""One variant of one model in models.py, and the process that serves it."""

from __future__ import annotations

import gc
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import attnc
import torch

MODELS: dict[str, dict[str, Any]] = {
    "mistral": {
        **{"hidden_size": 4096, "intermediate_size": 14336, "sliding_window": 4096},
        **{"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128},
    },
    "gpt_oss": {
        **{"hidden_size": 2880, "intermediate_size": 2880, "sliding_window": 128},
        **{"num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64},
        **{"num_local_experts": 32, "num_experts_per_tok": 4},
    },
}
"""The layers of Mistral-7B and GPT-OSS-20B."""
_TINY = {"hidden_size": 64, "intermediate_size": 64, "sliding_window": 16}
_TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
_VOCABULARY = 8192
"""Far below the real ones, so that all variants fit on one GPU."""

PHASES = ("decode", "prefill")
"""Prefill is last, since it may need the memory that the other processes hold."""
VARIANTS = {"stock": None, "flex": "flex_attention", "backend": None, "attnc": "attnc"}
"""The `attn_implementation` of each."""
_DECODE_STEPS = 50
_SHARE_WHILE_COMPILING = 0.1


class Job(NamedTuple):
    model: str
    phase: str
    variant: str
    tokens: int
    layers: int
    batch: int
    tiny: bool
    device: str

    @property
    def name(self) -> str:
        return " ".join(self[:3])


def _block_masks(config: Any, job: Job) -> Any:
    """Made once, and not timed. Inside the model's graph, their making takes Inductor minutes to compile."""
    from torch.nn.attention.flex_attention import create_block_mask

    def last(keys: int) -> Any:
        sizes = job.batch, None, job.tokens, job.tokens
        return create_block_mask(lambda b, h, i, j: (j <= i) & (i - j < keys), *sizes, job.device)

    masks = {"sliding_attention": last(config.sliding_window), "full_attention": last(job.tokens)}
    return masks if job.model == "gpt_oss" else masks["sliding_attention"]


class _Steps:
    def __init__(self, job: Job):
        import transformers
        from attnc.frontends.backend import compile_graph

        attnc.register_transformers()
        self.job, self.is_decode, self.is_cuda = job, job.phase == "decode", job.device == "cuda"
        sizes = MODELS[job.model] | (_TINY if job.tiny else {})
        config = transformers.AutoConfig.for_model(
            job.model, **sizes, num_hidden_layers=job.layers, vocab_size=_VOCABULARY, pad_token_id=None
        )
        options: dict[str, Any] = {"attn_implementation": VARIANTS[job.variant], "dtype": torch.bfloat16}
        if "num_local_experts" in sizes:  # as generate() chooses
            options["experts_implementation"] = "batched_mm" if self.is_decode else "grouped_mm"
        with torch.device(job.device):
            self.model = transformers.AutoModelForCausalLM.from_config(config, **options).eval()
        self.compiled = torch.compile(
            self.model,
            backend=compile_graph if job.variant == "backend" else "inductor",
            mode="reduce-overhead" if self.is_decode and self.is_cuda else None,
            dynamic=False,
        )

        shape = job.batch, 1 if self.is_decode else job.tokens
        tokens = torch.randint(_VOCABULARY, shape, generator=torch.Generator().manual_seed(0))
        self.inputs: dict[str, Any] = {"input_ids": tokens.to(job.device), "logits_to_keep": 1}
        if job.variant == "flex" and not self.is_decode:
            self.inputs["attention_mask"] = _block_masks(config, job)
        self.cached, self.cache_layers = max(job.tokens - _DECODE_STEPS, 0), []
        if self.is_decode:
            cache = transformers.StaticCache(config, job.tokens)
            heads = config.num_key_value_heads, config.head_dim
            cache.early_initialization(job.batch, *heads, torch.bfloat16, tokens.to(job.device).device)
            positions = torch.full(shape, self.cached, device=job.device)
            self.inputs |= {"past_key_values": cache, "position_ids": positions}
            self.cache_layers: list[Any] = cache.layers

    @contextmanager
    def _loaded(self) -> Iterator[None]:
        """Every variant draws the same numbers. Between turns only what CUDA graphs point at is kept."""
        try:
            torch.manual_seed(0)
            spread = self.model.config.hidden_size**-0.5
            for name, weight in self.model.named_parameters():
                if not weight.untyped_storage().nbytes():
                    weight.untyped_storage().resize_(weight.nbytes)
                # Experts are weak, or one that rounding swaps for another would look like a wrong result.
                weight.fill_(1) if "norm" in name else weight.normal_(
                    0, spread / (10 if weight.ndim == 3 else 1)
                )
            for layer in self.cache_layers:
                layer.keys.normal_()
                layer.values.normal_()
            yield
        finally:
            for weight in () if self.is_decode else self.model.parameters():
                weight.untyped_storage().resize_(0)
            torch.cuda.empty_cache()

    def _run(self, steps: int) -> torch.Tensor:
        for layer in self.cache_layers:
            layer.cumulative_length.fill_(self.cached)
        for _ in range(steps - 1):
            self._step()
        logits = self._step()
        if self.is_cuda:
            torch.cuda.synchronize()
        return logits

    def _step(self) -> torch.Tensor:
        for layer in self.cache_layers:
            if layer.is_sliding:  # A Python int that changed would be compiled for again.
                layer.cumulative_length_int = self.cached
        torch.compiler.cudagraph_mark_step_begin()
        return self.compiled(**self.inputs).logits

    def warm_up(self) -> None:
        with self._loaded():
            self._run(4 if self.is_decode else 1)

    def check(self) -> tuple[Any, float | None]:
        """The logits, and the GiB that the process reserves at most, with its weights and CUDA graphs."""
        self.warm_up()
        if self.is_cuda:
            torch.cuda.reset_peak_memory_stats()
        with self._loaded():
            logits = self._run(1).float().cpu().numpy()
        return logits, torch.cuda.max_memory_reserved() / 2**30 if self.is_cuda else None

    def time(self) -> float:
        """Milliseconds a step, by the wall clock."""
        steps = min(_DECODE_STEPS, self.job.tokens) if self.is_decode else 1
        with self._loaded():
            self._run(steps)
            start = time.perf_counter()
            self._run(steps)
            return (time.perf_counter() - start) / steps * 1e3


def _is_out_of_memory(error: Exception) -> bool:
    return "out of memory" in str(error) or "ALLOC_FAILED" in str(error)


def _compiled(job: Job) -> _Steps:
    """A variant that needs more than its share of memory is compiled all the same, and runs in its turn."""
    steps = _Steps(job)
    if steps.is_cuda:
        torch.cuda.set_per_process_memory_fraction(_SHARE_WHILE_COMPILING)
    try:
        steps.warm_up()
    except Exception as error:
        if not _is_out_of_memory(error):
            raise
    if steps.is_cuda:
        gc.collect()  # The frames of a failed call hold its tensors.
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(1.0)
    return steps


def serve(job: Job, pipe: Connection) -> None:
    """Says when it is ready, and then answers each name of a method of `_Steps` with its result."""
    try:
        with torch.no_grad():
            start, steps = time.perf_counter(), _compiled(job)
            pipe.send(("ready", time.perf_counter() - start))
            while True:
                pipe.send(("result", getattr(steps, pipe.recv())()))
    except Exception as error:
        traceback.print_exc(-8)
        summary = f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"
        pipe.send(("failure", "out of memory" if _is_out_of_memory(error) else summary))
