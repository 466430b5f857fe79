"""HIP C++ compiles for each AMD target without ROCm, fits there, and uses its matrix cores."""

import re
import subprocess
from pathlib import Path
from unittest import mock

import attnc
import pytest
import torch
import triton
from attnc.dialects.tosa_builder import Graph
from attnc.lowering.pipeline import emit_hip
from attnc.lowering.problem import bytes_of
from attnc.lowering.targets import TARGETS
from attnc.runtime.compiled import CompiledGraph
from attnc.runtime.scheduler import Scheduler
from offline import inspect_amd
from support.corpus import corpus_files, yardstick_files
from support.examples import EXAMPLES, SLIDING_WINDOW
from support.formulas import noise
from support.fused_ops import fused_ops_alone
from support.hip import CLANG, amd_assembly, needs_clang
from support.targets import AMD
from test_amd import build, check
from test_attention_calls import STEP, empty, paged, prompt
from test_offline import generated
from xdsl.dialects.builtin import f16

pytestmark = needs_clang


def build_hip(module, arch, uses_matrix_cores=True):
    return check(inspect_amd(amd_assembly(emit_hip(module, TARGETS[arch]), arch)), arch, uses_matrix_cores)


def graph_of_call(**arguments):
    with mock.patch.object(CompiledGraph, "__call__", lambda graph, *_: graphs.append(graph.module.clone())):
        graphs = []
        attnc.attention(**arguments)
    return graphs[0]


GRAPHS = {
    "prefill": lambda: generated(2048, 2048, "-causal -softcap 30", element="bf16"),
    "wide heads": lambda: generated(1, 4096, depth=512, heads=16, kv_heads=1),
    "window": lambda: graph_of_call(causal=True, window_size=(127, 0), **prompt(4096, 64)),
    "mask tensor": lambda: graph_of_call(mask=empty(4, 1, 512, 512, dtype=torch.bool), **prompt(512, 128)),
    "paged step": lambda: graph_of_call(causal=True, **paged(torch.int8), **STEP),
}


@pytest.mark.parametrize("arch", AMD)
@pytest.mark.parametrize("graph", GRAPHS.values(), ids=GRAPHS)
def test_kernels_fit_and_load_wide(graph, arch):
    assembly = build_hip(graph(), arch)
    assert re.search(r"global_load_(dwordx4|b128)", assembly)
    assert re.search(r"ds_(write|store)_b128", assembly)


RELEASES = {"gfx942": "buffer_wbl2 sc1 ", "gfx950": "buffer_wbl2 sc1 "}
ACQUIRES = {"gfx90a": "buffer_wbinvl1", "gfx1100": "buffer_gl1_inv", "gfx1201": "global_inv scope:SCOPE_DEV"}


@pytest.mark.parametrize("arch", AMD)
def test_every_wave_of_a_split_releases_and_acquires(arch):
    assembly = build_hip(generated(1, 1024, heads=4, kv_heads=1), arch)
    steps = re.findall(
        r"^\t(s_barrier\w*|global_atomic_add\w+|(?:buffer|global)_\w*(?:inv|wb).*)", assembly, re.M
    )
    release, acquire = RELEASES.get(arch, ""), ACQUIRES.get(arch, "buffer_inv sc1")
    assert re.search(
        rf"{release}s_barrier.*global_atomic_add.*s_barrier.*{acquire}", " ".join(map(str.strip, steps))
    )


def test_a_constant_is_kept_although_no_kernel_names_it():
    graph = Graph()
    x = graph.argument([2, 20, 16], f16)
    scores = x @ x.transpose(0, 2, 1) + graph.constant(noise(1, 20, 20).numpy(), f16)
    assert re.search(r"^\w*constant_bits\w*:", build_hip(graph.module(scores.softmax() @ x), "gfx942"), re.M)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_the_launcher_and_its_example_compile_against_hips_own_headers(arch, tmp_path):
    """Triton ships them."""
    headers = Path(triton.__file__).parent / "backends" / "amd" / "include"
    if not (headers / "hip" / "hip_runtime.h").is_file():
        pytest.skip("this Triton has no HIP headers")
    (source := tmp_path / "decode.hip").write_text(emit_hip(attnc.load(SLIDING_WINDOW), TARGETS[arch]))
    wrappers = Path(subprocess.check_output([CLANG, "-print-resource-dir"], text=True).strip(), "include")
    flags = [
        "-std=c++17",
        "-x",
        "hip",
        f"--offload-arch={arch}",
        "-nogpuinc",
        "-nogpulib",
        "-Wall",
        "-Werror",
    ]
    flags += ["-isystem", headers, "-isystem", wrappers / "cuda_wrappers", "-D__HIP_PLATFORM_AMD__"]
    flags += ["-include", "__clang_hip_runtime_wrapper.h", "-fsyntax-only"]
    run = subprocess.run(
        [CLANG, *flags, source, EXAMPLES / "call_launcher.cpp"], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


def test_f32_runs_on_the_matrix_cores_of_cdna():
    assert "v_mfma_f32_16x16x4_f32" in build_hip(generated(256, 256, element="f32", depth=64), "gfx942")


@pytest.mark.whole_corpus
@pytest.mark.parametrize("emitter", [build_hip, build], ids=["hip", "triton"])
@pytest.mark.parametrize("arch", AMD)
@pytest.mark.parametrize("path", yardstick_files() + corpus_files())
def test_every_fused_op(path, arch, emitter):
    graphs = [graph for graph, _ in fused_ops_alone(attnc.load(path))]
    if not graphs:
        pytest.skip("the graph has no attention")
    for graph in graphs:
        (problem,) = Scheduler(graph).problems
        is_f32 = bytes_of(problem.op.keys) == bytes_of(problem.op.values) == 4
        emitter(graph, arch, uses_matrix_cores=not is_f32 or TARGETS[arch].matrix_instruction == "v_mfma")
