"""Each kind of kernel compiles for a real GPU, fits there, and uses the matrix units. No GPU is needed."""

import os
import re
import subprocess
import sys

import attnc
import pytest
import torch
import triton
from attnc.dialects.parser import parse
from attnc.dialects.rock import GridwiseAttentionOp
from attnc.dialects.rock_schedule import Schedule
from attnc.dialects.tosa_builder import Graph
from attnc.lowering.pipeline import lower
from attnc.lowering.rock_to_gridwise import RockToGridwise
from attnc.lowering.targets import TARGETS
from attnc.tools.attn_gen import generate
from offline import compile_offline
from support.attention import Attention, with_schedule
from xdsl.dialects.builtin import f16, f32, i32

FEW_SPILLS = 0 if triton.__version__.startswith("3.6.") else 512
"""Bytes. Later versions of Triton need more registers for some kernels."""

DYNAMIC_LENGTHS = """
func.func @f(%q: tensor<32x?x64xbf16>, %k: tensor<32x?x64xbf16>, %v: tensor<32x?x64xbf16>)
    -> tensor<32x?x64xbf16> {
  %out = rock.attention {
    qk = %q * tr %k : tensor<32x?x64xbf16>, tensor<32x?x64xbf16>
    causal
    softmax(qk) * %v : tensor<32x?x64xbf16>
  } -> tensor<32x?x64xbf16>
  return %out : tensor<32x?x64xbf16>
}
"""


def generated(queries, keys, flags="", *, element="f16", depth=128, heads=32, kv_heads=8):
    sizes = f"-seq_len_q {queries} -seq_len_k {keys} -head_dim_qk {depth}"
    return generate(
        f"-t {element} {sizes} -num_heads_q {heads} -num_heads_kv {kv_heads} -transK true {flags}".split()
    )


def kind_of(schedule):
    if schedule.consumers:
        return "warp-specialised"
    if schedule.splits > 1:
        return "balanced" if schedule.balanced else "split"
    return "band" if schedule.band else "streaming"


def build(module, arch, kind, most_spilled=0):
    """The SASS of the module's one kernel, which must have this kind of schedule by default."""
    target = TARGETS[arch]
    for step in (attnc.passes.TosaToRock(), RockToGridwise(arch)):
        step.apply(attnc.context(), module)
    (schedule,) = (op.schedule.data for op in module.walk() if isinstance(op, GridwiseAttentionOp))
    assert kind_of(schedule) == kind
    lower(module, target)
    (binary,) = compile_offline(module, target)
    assert 0 < binary.shared <= target.shared_memory
    assert re.search(r"\bHG?MMA\b", binary.assembly), "no matrix instruction"
    assert binary.spilled_bytes <= most_spilled
    return binary.assembly


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_decode_with_even_splits(arch):
    build(generated(1, 8192), arch, "split")


def test_decode_with_balanced_splits():
    lasts = torch.zeros(8, 1, 1, 1, dtype=torch.int32)
    problem = Attention(1, 8192, lambda at: at.j <= at.last, {"last": lasts}, batch=8, group=4, depth=128)
    build(problem.module(), "sm_90", "balanced")


@pytest.mark.parametrize("arch", ["sm_80", "sm_86"])
def test_streaming_prefill(arch):
    assert "LDGSTS" in build(generated(2048, 2048, "-causal", depth=64), arch, "streaming")


def test_narrow_band():
    module = generated(8192, 8192, "-local_window 63,0", depth=64, kv_heads=32)
    assert "HGMMA" in build(module, "sm_90", "band")


@pytest.mark.parametrize(
    "module",
    [
        pytest.param(lambda: generated(4096, 4096, "-causal"), id="causal"),
        pytest.param(lambda: generated(4096, 4096, depth=96, heads=28, kv_heads=4), id="odd-sizes"),
        pytest.param(lambda: parse(DYNAMIC_LENGTHS), id="dynamic-lengths"),
    ],
)
def test_warp_specialised_prefill(module):
    sass = build(module(), "sm_90", "warp-specialised", FEW_SPILLS)
    for instruction in ("HGMMA", "UTMALDG"):
        assert instruction in sass


@pytest.mark.parametrize(("depth", "most_spilled"), [(64, FEW_SPILLS), (256, 512)])
def test_mask_whose_tiles_are_tested(depth, most_spilled):
    seen = torch.zeros(1, 1, 2048, 2048, dtype=torch.bool)
    problem = Attention(2048, 2048, lambda at: at.seen, {"seen": seen}, kv_heads=32, depth=depth)
    assert "HGMMA" in build(problem.module(), "sm_90", "streaming", most_spilled)


def test_f32_runs_on_the_matrix_units():
    assert "TF32" in build(generated(1024, 1024, element="f32", depth=32), "sm_80", "streaming")


@pytest.mark.parametrize(("arch", "stored"), [("sm_80", "i8"), ("sm_89", "f8")])
def test_the_oldest_gpu_for_each_8_bit_cache(arch, stored):
    build(generated(1, 8192, f"-kv_dtype {stored} -page_size 16 -append"), arch, "split", FEW_SPILLS)


def test_largest_head_size():
    build(generated(1024, 1024, depth=512), "sm_90", "streaming", FEW_SPILLS)


def test_a_single_warpgroup_has_the_registers_for_the_widest_heads():
    schedule = Schedule(64, 64, wave=132, descriptors=1, consumers=1)
    module = Attention(256, 256, lambda at: at.j <= at.i, depth=256).module()
    with_schedule(module, schedule)
    assert "HGMMA" in build(module, "sm_90", "warp-specialised", 512)


def test_an_unrolled_merge_can_be_followed_by_the_loop_for_finite_fills():
    graph = Graph()
    q, k, v = (graph.argument([1, length, 16], f16) for length in (1, 1500, 1500))
    scores = (graph.arange(1500) < graph.argument([1], i32)).apply(
        "select", q.matmul(k.transpose(0, 2, 1), f32), -1e30
    )
    assert "HMMA" in build(graph.module(scores.softmax().cast(f16) @ v), "sm_90", "split", 512)


def test_a_run_on_the_cpu_leaves_the_gpu_compiler_working(tmp_path):
    """The interpreter patches Triton's language, and what is first imported meanwhile keeps the patches."""
    script = """
import attnc, torch
from attnc.tools.attn_gen import generate
small = "-t f32 -seq_len_q 4 -seq_len_k 4 -head_dim_qk 4".split()
attnc.compile(generate(small))(*torch.randn(3, 1, 4, 4))
import test_offline
test_offline.test_a_single_warpgroup_has_the_registers_for_the_widest_heads()
"""
    paths = os.pathsep.join(sys.path)
    environment = os.environ | {"PYTHONPATH": paths, "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
