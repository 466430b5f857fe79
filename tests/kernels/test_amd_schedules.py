"""The kernels that AMD targets get give the right results in Triton's interpreter."""

from dataclasses import dataclass
from functools import cached_property

import attnc
import pytest
import torch
from attnc.lowering.fit_interpreter import FitInterpreter
from attnc.lowering.pipeline import lower
from attnc.lowering.targets import TARGETS
from support.attention import Attention
from support.formulas import band, cache, causal, positions
from support.targets import AMD


@dataclass(frozen=True, eq=False)
class OnAmd(Attention):
    arch: str = ""

    @cached_property
    def compiled(self):
        lower(module := self.module(), TARGETS[self.arch])
        FitInterpreter().apply(attnc.context(), module)
        return attnc.compile(module)


@pytest.mark.parametrize("arch", AMD)
def test_split_decode(arch):
    problem = OnAmd(1, 1024, cache, {"last": positions(900)}, group=16, depth=512, lse=True, arch=arch)
    assert "arrive(" in problem.compiled.source("cpu")
    problem.check(problem.random("cpu"), poison_margin=0)


@pytest.mark.parametrize("arch", AMD)
def test_causal_prefill(arch):
    problem = OnAmd(70, 70, causal, group=2, depth=128, dtype=torch.bfloat16, arch=arch)
    problem.check(problem.random("cpu"))


@pytest.mark.parametrize("arch", AMD)
def test_window(arch):
    OnAmd(150, 300, band(37, offset=150), depth=64, arch=arch).check_thoroughly("cpu", poison_margin=0)
