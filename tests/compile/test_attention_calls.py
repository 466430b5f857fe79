"""The kernels behind `attnc.attention`, whose sizes are known only at run time, compile for real GPUs."""

import collections
import re

import pytest
import torch
from attnc.lowering.targets import TARGETS
from offline import compile_call
from test_offline import kind_of


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype)


def integers(*shape):
    return empty(*shape, dtype=torch.int32)


def paged(dtype=torch.bfloat16, depth=128):
    pool = empty(64, 16, 2, depth, dtype=dtype)
    return {"k": pool, "v": pool, "page_table": integers(2, 512), "cache_seqlens": integers(2)}


def prompt(length, depth):
    return {
        "q": empty(4, length, 16, depth),
        "k": empty(4, length, 2, depth),
        "v": empty(4, length, 2, depth),
    }


NEW, ANGLES = empty(2, 1, 2, 128), empty(8192, 64)
STEP = {"q": empty(2, 1, 8, 128), "k_new": NEW, "v_new": NEW, "rotary_cos": ANGLES, "rotary_sin": ANGLES}
RAGGED = {"q": empty(4000, 8, 128), "cu_seqlens_q": integers(3)}
CALLS = {
    "step": ("sm_90", "split", paged(torch.float8_e4m3fn) | STEP),
    "step-sm_80": ("sm_80", "split", paged(torch.int8) | STEP),
    "ragged": ("sm_90", "warp-specialised", paged() | RAGGED),
    "ragged-sm_80": ("sm_80", "streaming", paged() | RAGGED),
    "band": ("sm_90", "band", prompt(4096, 64) | {"window_size": (127, 0)}),
    "window": ("sm_90", "warp-specialised", prompt(4096, 128) | {"window_size": (1023, 0)}),
    "window-sm_80": ("sm_80", "streaming", prompt(4096, 64) | {"window_size": (1023, 0)}),
}


@pytest.mark.parametrize(("arch", "kind", "arguments"), CALLS.values(), ids=CALLS)
def test_calls_fit_and_use_the_matrix_units(arch, kind, arguments):
    binary, schedule = compile_call(arch, causal=True, **arguments)
    assert kind_of(schedule) in (kind, "balanced" if kind == "split" else kind)
    assert 0 < binary.shared <= TARGETS[arch].shared_memory
    assert re.search(r"\bHG?MMA\b", binary.assembly) and binary.spilled_bytes <= 512


def test_wide_heads_from_an_f8_cache_spill_nothing():
    cache = empty(8, 8192, 1, 512, dtype=torch.float8_e4m3fn)
    binary, _ = compile_call("sm_90", empty(8, 1, 16, 512), cache, cache, cache_seqlens=integers(8))
    assert binary.spilled_bytes == 0


def narrow(depth, channels, dtype=torch.bfloat16):
    q, k, v = (empty(2, 70, *x, dtype=dtype) for x in ((7, depth), (1, depth), (1, channels)))
    return {"q": q, "k": k, "v": v}


SCALES = dict.fromkeys(("k_scale", "v_scale"), empty(64, 16, 2, dtype=torch.float32))
UNPIPELINED = {
    "unaligned": narrow(24, 9),
    "f32": narrow(9, 9, torch.float32),
    "scaled": paged(torch.int8, 16) | SCALES | {"q": empty(2, 40, 4, 16)},
}


@pytest.mark.parametrize("arguments", UNPIPELINED.values(), ids=UNPIPELINED)
def test_tiles_that_lie_differently_have_different_addresses(arguments):
    """Else ptxas 12.8 derives one matrix descriptor from the other, through a register that it never set."""
    ptx = compile_call("sm_90", **arguments)[0].ptx
    descriptors = set(re.findall(r"%rd\d+", " ".join(re.findall(r"wgmma\.mma_async.*", ptx))))
    layouts = collections.defaultdict(set)
    for name, address, bits in re.findall(r"add\.s64\s+(%rd\d+), (%rd\d+), (-?\d+);", ptx):
        if name in descriptors:
            layouts[address].add(int(bits) >> 32)
    assert descriptors and all(len(x) == 1 for x in layouts.values())
