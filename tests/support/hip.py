"""The HIP C++ of a graph, built for a GPU or for the emulator in tests/hip/emulator."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from attnc.lowering.emit.hip_module import header
from attnc.lowering.pipeline import emit_hip
from attnc.lowering.targets import TARGETS
from attnc.reference.verification import verify
from attnc.runtime.arrays import HostView
from attnc.runtime.hip_library import HipLibrary, build_library, compile_hip, vendor_compiler

from .memory import call_guarded
from .targets import arch_of

CLANG = shutil.which("clang++-22")
needs_clang = pytest.mark.skipif(CLANG is None, reason="clang++-22 is not installed")

_EMULATOR = Path(__file__).resolve().parents[1] / "hip" / "emulator"
_FAMILIES = {"gfx90a": 9, "gfx942": 9, "gfx950": 9, "gfx1100": 11, "gfx1201": 12}


def emulator_flags(arch):
    flags = ["-x", "c++", "-O1", "-w", "-fPIC", "-D_Pragma(text)=", "-U_FORTIFY_SOURCE", f"-I{_EMULATOR}"]
    flags += ["-fsanitize=alignment", "-fsanitize-minimal-runtime", "-fno-sanitize-link-runtime"]
    vendor = ["-D__HIP__", f"-D__GFX{_FAMILIES[arch]}__", f"-D__{arch}__"] if TARGETS[arch].is_amd else []
    return [*flags, f"-DWAVE_LANES={TARGETS[arch].lanes}", *vendor]


def emulated(module, arch):
    if CLANG is None:
        pytest.skip(needs_clang.kwargs["reason"])
    source = emit_hip(module.clone(), TARGETS[arch])
    if TARGETS[arch].is_nvidia:
        source = '#include "cuda.h"\n' + source.replace(header("ptx"), '#include "ptx.h"\n')
    return HipLibrary(module, build_library(source, [CLANG, *emulator_flags(arch)]))


def require_compiler(command):
    if shutil.which(command[0]) is None:
        pytest.skip(f"{command[0]} is not installed")
    return command


def on_gpu(module, arch=None):
    """With `arch`, it is the source for that target that is built for this GPU."""
    own = arch_of("cuda")
    return compile_hip(module, TARGETS[arch or own], require_compiler(vendor_compiler(TARGETS[own])))


@dataclass(frozen=True)
class Build:
    """The source for `arch` in the emulator, or on the GPU. There `arch` None is the GPU's own."""

    device: str
    arch: str | None

    @staticmethod
    def named(name):
        if not name.startswith("cuda"):
            return Build("cpu", name)
        if not torch.cuda.is_available():
            pytest.skip("PyTorch finds no GPU")
        arch = name.removeprefix("cuda").removeprefix("-as-")
        if arch and torch.version.hip:
            pytest.skip("hipcc builds only the source for the GPU's own size of waves")
        return Build("cuda", arch or None)

    def __call__(self, module):
        return (emulated if self.device == "cpu" else on_gpu)(module, self.arch)


def builds(*archs):
    """Runs a test that takes `hip` in the emulator for these targets, and on the GPU, if any."""
    return pytest.mark.parametrize("hip", [*archs, "cuda"], indirect=True)


def check_library(module, library, arguments):
    """Against the reference, with the caches that it appends to."""
    appends = any(getattr(op, "new_keys", None) is not None for op in module.walk())
    before = [HostView(x.clone() if appends else x) for x in arguments]
    results = call_guarded(library, *arguments)
    results = results if isinstance(results, tuple) else [results]
    verdict = verify(module, before, [*map(HostView, results)], left=[*map(HostView, arguments)])
    assert verdict.ok and not verdict.kept_nans, str(verdict)


def amd_assembly(source, arch):
    """For the device alone, with none of ROCm's headers or libraries."""
    flags = [
        "-std=c++17",
        "-x",
        "hip",
        "--cuda-device-only",
        "-nogpuinc",
        "-nogpulib",
        "-O3",
        "-Wall",
        "-Werror",
    ]
    command = [CLANG, *flags, f"--offload-arch={arch}", "-S", "-", "-o", "-"]
    run = subprocess.run(command, input=source, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout
