"""Kernels compile for each AMD target, fit there, and use its matrix units. No GPU is needed."""

import re

import pytest
import torch
from attnc.lowering.pipeline import lower
from attnc.lowering.targets import TARGETS
from offline import compile_call, compile_offline
from support.targets import AMD
from test_attention_calls import STEP, empty, paged, prompt
from test_offline import generated


def check(binary, arch, uses_matrix_cores=True):
    assert 0 < binary.shared <= TARGETS[arch].shared_memory
    assert TARGETS[arch].matrix_instruction in binary.assembly or not uses_matrix_cores
    assert f".wavefront_size: {TARGETS[arch].lanes}" in binary.assembly
    assert binary.spilled_bytes == 0
    return binary.assembly


def build(module, arch, uses_matrix_cores=True):
    lower(module, TARGETS[arch])
    return check(*compile_offline(module, TARGETS[arch]), arch, uses_matrix_cores)


HANDOVERS = {
    "gfx90a": r"s_barrier .*global_atomic_add_x2 .*buffer_wbinvl1\w* .*s_barrier",
    "gfx942": r"s_barrier .*buffer_wbl2 sc1 .*global_atomic_add_x2 .*buffer_inv sc1 .*s_barrier",
    "gfx1100": r"s_barrier .*global_atomic_add_u64 .*buffer_gl1_inv .*s_barrier buffer_gl0_inv",
    "gfx1201": r"s_barrier_wait .*global_atomic_add_u64 .*inv scope:SCOPE_DEV .*s_barrier_wait global_inv",
}
HANDOVERS["gfx950"] = HANDOVERS["gfx942"]


@pytest.mark.parametrize("arch", AMD)
def test_split_decode_hands_its_sums_past_the_caches(arch):
    assembly = build(generated(1, 1024, heads=4, kv_heads=1), arch)
    steps = re.findall(
        r"^\t(s_barrier\w*|global_atomic_add\w+|(?:buffer|global)_\w*(?:inv|wb).*)", assembly, re.M
    )
    assert re.search(HANDOVERS[arch], " ".join(map(str.strip, steps)))


@pytest.mark.parametrize("arch", AMD)
def test_prefill_with_a_soft_cap(arch):
    build(generated(2048, 2048, "-causal -softcap 30"), arch)


@pytest.mark.parametrize("arch", AMD)
def test_a_window_at_run_time_sizes(arch):
    check(compile_call(arch, causal=True, window_size=(127, 0), **prompt(4096, 64))[0], arch)


@pytest.mark.parametrize("arch", AMD)
def test_a_step_on_a_paged_cache(arch):
    check(compile_call(arch, causal=True, changes={"splits": 2}, **paged(torch.int8), **STEP)[0], arch)


@pytest.mark.parametrize("keys", [2048, 8192])
def test_the_widest_heads_where_operands_are_held_twice(keys):
    build(generated(1, keys, heads=16, kv_heads=1, depth=512), "gfx1100")


def test_a_mask_of_bytes_where_tiles_are_loaded_into_lds():
    mask = empty(4, 1, 256, 256, dtype=torch.bool)
    check(compile_call("gfx950", mask=mask, **prompt(256, 64))[0], "gfx950")


def test_f32_runs_on_the_matrix_units_at_full_precision():
    assert re.search(
        r"v_mfma_f32_\d+x\d+x\d+_f32", build(generated(256, 256, element="f32", depth=32), "gfx942")
    )
