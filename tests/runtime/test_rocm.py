"""On a ROCm build of torch, the runtime finds its target from the device's properties."""

from types import SimpleNamespace

import attnc
import pytest
import torch
from attnc.dialects.diagnostics import CompileError
from attnc.runtime import compiled
from attnc.runtime.scheduler import Scheduler
from attnc.tools.attn_gen import generate
from support.targets import AMD

GPU = torch.device("cuda", 0)


@pytest.fixture
def rocm(monkeypatch):
    def install(arch):
        # Read as NVIDIA's, these numbers would mean Hopper.
        gpu = SimpleNamespace(name="A Radeon", gcnArchName=arch, major=9, minor=0, multi_processor_count=60)
        monkeypatch.setattr(torch.version, "hip", "7.0")
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)

    return install


def graph(flags=""):
    return generate(f"-t f16 -seq_len_q 1024 -seq_len_k 1024 -transK true -softcap 30 {flags}".split())


@pytest.mark.parametrize("arch", AMD)
def test_the_target_is_the_devices(arch, rocm):
    rocm(f"{arch}:sramecc+:xnack-")
    target = Scheduler(graph()).target(GPU)
    assert (target.name, target.multiprocessors) == (arch, 60)


@pytest.mark.parametrize("flags", ["-causal", "-local_window 63,0 -g 64", "-t f32", "-seq_len_q 1"])
def test_nothing_of_nvidias_is_emitted(flags, rocm):
    rocm("gfx942")
    source = attnc.compile(graph(flags)).source(GPU)
    for word in ("inline_asm", "Descriptor", "gluon", "extra.cuda", "launch_pdl", "tf32", "maxnreg"):
        assert word not in source


def test_launches_are_not_replayed_through_the_cuda_driver(rocm, monkeypatch):
    rocm("gfx942")
    monkeypatch.setattr(compiled, "start_triton", list)
    assert attnc.compile(graph())._program(GPU, ()).recorder is None


def test_an_unknown_gpu_is_refused(rocm):
    rocm("gfx906:xnack-")
    with pytest.raises(CompileError, match="A Radeon is a gfx906, and kernels need one of gfx90a, "):
        attnc.compile(graph()).source(GPU)
