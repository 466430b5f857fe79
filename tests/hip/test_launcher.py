"""The `extern "C"` functions of an emitted file, and the example that calls them."""

import re
import subprocess

import attnc
import pytest
import torch
from attnc.dialects.parser import parse
from attnc.dialects.tosa_builder import Graph
from attnc.lowering.pipeline import emit_hip
from attnc.lowering.targets import TARGETS
from attnc.runtime.hip_library import build_library, vendor_compiler
from attnc.tools.attn_gen import generate
from support.examples import EXAMPLES, SLIDING_WINDOW, sliding_window_arguments
from support.formulas import noise
from support.hip import CLANG, builds, emulated, emulator_flags, needs_clang, require_compiler
from support.oracle import attend
from support.targets import arch_of
from xdsl.dialects.builtin import f32

SAYS = "sequence 0 attends around key 20.0\nsequence 1 attends around key 836.5\n"


def run_example(compiler, arch, folder):
    (source := folder / "decode.hip").write_text(emit_hip(attnc.load(SLIDING_WINDOW), TARGETS[arch]))
    program = folder / "decode"
    subprocess.run(
        [*compiler, "-std=c++17", source, EXAMPLES / "call_launcher.cpp", "-o", program], check=True
    )
    return subprocess.check_output([program], text=True)


@needs_clang
def test_the_example_in_the_emulator(tmp_path):
    assert run_example([CLANG, *emulator_flags("gfx942")], "gfx942", tmp_path) == SAYS


@pytest.mark.parametrize(
    ("arch", "built_for"), [("sm_80", "sm_80"), ("sm_86", "sm_86"), ("sm_89", "sm_89"), ("gfx942", "sm_90")]
)
def test_nvcc_builds_it_without_a_warning(arch, built_for):
    source = emit_hip(generate(["-t", "bf16", "-seq_len_q", "1", "-seq_len_k", "4096"]), TARGETS[arch])
    compiler = require_compiler(vendor_compiler(TARGETS[built_for]))
    assert b"attnc_attention_sizes" in build_library(source, [*compiler, "-Werror=all-warnings"]).read_bytes()


@pytest.mark.gpu_only
def test_the_example(device, tmp_path):
    arch = arch_of(device)
    assert run_example(require_compiler(vendor_compiler(TARGETS[arch])), arch, tmp_path) == SAYS


@builds("gfx1201")
def test_one_library_serves_any_length(hip):
    library = hip(attnc.load(EXAMPLES / "dynamic_length.mlir"))
    for length in (1, 200):
        q, k, v = noise(3, 4, length, 64).to(hip.device)
        ahead = torch.arange(length, device=hip.device) - torch.arange(length, device=hip.device)[:, None]
        scores = (q.double() @ k.double().mT / 8).masked_fill((ahead > 0) | (ahead < -127), -torch.inf)
        attend(scores, v.double()).check(library(q, k, v))
    with pytest.raises(ValueError, match=r"tosa\.matmul"):
        library(q, k, v[:, :7].contiguous())
    with pytest.raises(ValueError, match="arg0_dim1 must be 1 to 536870912"):
        library(q[:, :0], k, v)


@builds("gfx942")
def test_two_kernels_and_a_constant(hip):
    graph, bias = Graph(), noise(1, 20, 20, dtype=torch.float32)
    x = graph.argument([2, 20, 16], f32)
    first = (x @ x.transpose(0, 2, 1) + graph.constant(bias.numpy(), f32)).softmax() @ x
    second = (first @ x.transpose(0, 2, 1)).softmax() @ x
    x = noise(2, 20, 16, dtype=torch.float32).to(hip.device) / 2
    expected = ((x @ x.mT + bias.to(x.device)).softmax(-1) @ x @ x.mT).softmax(-1) @ x
    torch.testing.assert_close(hip(graph.module(second))(x), expected, rtol=1e-4, atol=1e-5)


def test_a_launch_with_too_many_threads_is_refused():
    graph = Graph()
    x = graph.argument([2**26, 1, 2], f32)
    x = (x @ x.transpose(0, 2, 1)).softmax() @ x
    with pytest.raises(ValueError, match=r"fewer than 2\^32 threads"):
        emulated(graph.module(x), "gfx942")(torch.empty(2**26, 1, 2))


def test_a_misaligned_buffer_is_refused():
    q, *rest = sliding_window_arguments()
    shifted = torch.cat([q.new_zeros(1), q.flatten()])[1:].view(q.shape)
    with pytest.raises(ValueError, match="arg0 must be a 16-byte aligned address"):
        emulated(attnc.load(SLIDING_WINDOW), "gfx942")(shifted, *rest)


ODD_NAMES = r"""
func.func @"int main() {} // \\"(%class: tensor<1x?x16xf32>, %errno: tensor<1x16x16xf32>, %lds: index)
    -> tensor<1x?x16xf32> {
  %one = arith.constant 1 : index
  %EOF = arith.cmpi sle, %lds, %one : index
  cf.assert %EOF, "\22); abort(); // ??/ {0} \\ \0A\C3\A9"
  %stream = rock.attention {
    qk = %class * %errno : tensor<1x?x16xf32>, tensor<1x16x16xf32>
    softmax(qk) * %errno : tensor<1x16x16xf32>
  } -> tensor<1x?x16xf32>
  return %stream : tensor<1x?x16xf32>
}
"""


@builds("gfx942")
def test_names_and_messages_stay_text(hip):
    library, x = hip(parse(ODD_NAMES)), noise(1, 16, 16, dtype=torch.float32).to(hip.device)
    torch.testing.assert_close(library(x, x, 1), (x @ x).softmax(-1) @ x, rtol=1e-4, atol=1e-5)
    with pytest.raises(ValueError, match=re.escape('"); abort(); // ??/ {0} \\ \n\u00e9')):
        library(x, x, 2)


@pytest.mark.parametrize("division", ["divsi", "remsi", "floordivsi", "ceildivsi"])
def test_a_division_by_zero_is_refused_as_in_python(division):
    text = ODD_NAMES.replace("%EOF = arith.cmpi sle, %lds,", "%EOF = arith.cmpi sle, %part,").replace(
        "  %EOF =", f"  %part = arith.{division} %one, %lds : index\n  %EOF ="
    )
    x = noise(1, 16, 16, dtype=torch.float32)
    for graph in (emulated(parse(text), "gfx942"), attnc.compile(text)):
        with pytest.raises(ValueError, match="the graph divides a size by 0"):
            graph(x, x, 0)
