"""HIP C++ kernels give the right results: in the emulator for each family of matrix cores, and on the GPU."""

from dataclasses import dataclass, field, fields
from functools import cached_property

import pytest
import torch
from attnc.dialects.functions import entry_function
from attnc.dialects.rock_schedule import Schedule
from attnc.dialects.types import shape_of
from attnc.runtime.drawing import draw_arguments
from attnc.tools.attn_gen import generate
from support import formulas
from support.attention import Attention, named, with_schedule
from support.formulas import band, cache, causal, noise, positions
from support.hip import Build, builds, check_library

FAMILIES = "gfx942", "gfx1100", "gfx1201", "sm_90"
AS_AMD = "cuda-as-gfx942", "cuda-as-gfx1100"


@dataclass(frozen=True, eq=False)
class InHip(Attention):
    hip: Build = field(kw_only=True)

    @cached_property
    def compiled(self):
        library = self.hip(with_schedule(self.module(), self.schedule) if self.schedule else self.module())
        return lambda *tensors: library(*(x.clone(memory_format=torch.contiguous_format) for x in tensors))


def in_hip(problem, hip):
    return InHip(**{x.name: getattr(problem, x.name) for x in fields(problem)}, hip=hip)


@builds(*FAMILIES, *AS_AMD)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_the_matrix_cores_agree_with_their_layouts(dtype, hip):
    problem = InHip(
        70, 150, band(90, offset=80), group=2, depth=32, channels=48, dtype=dtype, lse=True, hip=hip
    )
    problem.check_thoroughly(hip.device, poison_margin=0)


@builds(*FAMILIES, *AS_AMD, "gfx90a", "gfx950", "sm_80", "sm_86", "sm_89")
def test_split_decode(hip):
    last = {"last": positions(1100, 40, -1)}
    problem = InHip(1, 1200, cache, last, batch=3, group=4, depth=128, layout="bshd", lse=True, hip=hip)
    problem.check(problem.random(hip.device), poison_margin=0)


@builds("gfx90a", "gfx942")
def test_many_tiny_weights_beside_a_sink_all_count(hip):
    problem = InHip(1, 4096, None, depth=64, schedule=Schedule(16, 64), hip=hip)
    arguments = {name: torch.zeros_like(x) for name, x in problem.random(hip.device).items()}
    arguments["q"][..., 0], arguments["k"][..., 0, 0] = 8, 10
    arguments["v"] += 1
    problem.check(arguments)


VISIBLE = (noise(1, 1, 40, 400) > 0) & (torch.arange(400) % 256 < 100)
PROBLEMS = {
    "tall tiles": Attention(140, 140, causal, depth=128, dtype=torch.bfloat16),
    "odd sizes": Attention(33, 67, causal, kv_heads=3, depth=7, channels=19),
    "transposed keys": Attention(20, 96, None, depth=32, layout="bhds"),
    "bias": Attention(40, 72, None, {"bias": noise(1, 2, 40, 72)}, formulas.biased, group=2),
    "soft cap and sinks": Attention(
        20, 70, causal, {"sinks": noise(1, 2, 1, 1, dtype=torch.float32)}, formulas.soft_cap(2.0), group=2
    ),
    "mask tensor": Attention(40, 400, formulas.dense, {"visible": VISIBLE}),
    "documents": Attention(70, 300, formulas.same_document, formulas.documents(70, 300, [100, 250])),
    "finite fills": Attention(
        1, 900, formulas.cache_window(500), {"last": positions(-1, 800)}, batch=2, fill=-1e4
    ),
    "splits that meet": Attention(1, 1500, None, group=16, depth=256, schedule=Schedule(16, 16, splits=20)),
    "the widest heads": Attention(3, 40, None, depth=512, dtype=torch.float32),
}


@builds("gfx942", "gfx1100")
@pytest.mark.parametrize("problem", named(PROBLEMS))
def test_problems(problem, hip):
    problem = in_hip(problem, hip)
    problem.check(problem.random(hip.device), slack=2)


GENERATED = {
    "i8 products": "-t i8 -seq_len_q 20 -seq_len_k 70",
    "wide i8 products": "-t i8 -seq_len_q 70 -seq_len_k 40 -head_dim_qk 192 -head_dim_v 320 -transK true",
    "splitKV": "-t f16 -seq_len_k 64 -split_kv 2 -return_lse",
    "a write in the same launch": "-t f16 -seq_len_q 2 -seq_len_k 1024 -page_size 16 -kv_dtype f8 -append",
}


@builds("gfx1201")
@pytest.mark.parametrize("flags", GENERATED.values(), ids=GENERATED)
def test_generated_problems(flags, hip):
    function = entry_function(module := generate(flags.split()))
    arguments = draw_arguments(function, [*map(shape_of, function.args)], 0, hip.device)
    check_library(module, hip(module), arguments)


@builds("gfx942")
def test_functions_that_have_no_instruction(hip):
    """Each is in a head of its own. With one key and Q at 0, the LSE is the function's value."""
    names = "sin", "cos", "erf", "tanh", "log", "rsqrt"

    def score(scores, at):
        for name in names:
            x = at.size if name in ("log", "rsqrt") else at.x
            scores = scores + getattr(at, name) * (
                getattr(x, name)() if isinstance(x, torch.Tensor) else x.apply(name)
            )
        return scores

    x = torch.cat([torch.linspace(-4, 4, 60), torch.tensor([1e-4, -700.5, 3e4, 1e6])]).reshape(1, 1, -1, 1)
    inputs = {name: one.reshape(1, -1, 1, 1) for name, one in zip(names, torch.eye(6), strict=True)}
    inputs |= {"x": x, "size": x.abs()}
    problem = InHip(64, 2, None, inputs, score, kv_heads=6, dtype=torch.float32, lse=True, hip=hip)
    arguments = problem.probe(hip.device)
    torch.testing.assert_close(
        problem.run(arguments)[1].double(), problem.expected(arguments).lse, rtol=1e-6, atol=1e-6
    )
