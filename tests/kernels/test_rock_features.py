"""What only rock.attention can say, on the ops that attn-gen makes."""

import attnc
import pytest
import torch
from attnc.tools.attn_gen import generate
from support.formulas import noise
from support.memory import call_guarded
from support.oracle import attend

SIZES = "-g 2 -num_heads_q 2 -num_heads_kv 1 -seq_len_q 37 -seq_len_k 96 -head_dim_qk 32 -head_dim_v 24"


def run(flags, *arguments):
    return call_guarded(attnc.compile(generate(f"{SIZES} {flags}".split())), *arguments)


@pytest.fixture
def qkv(device):
    return noise(4, 37, 32).to(device) / 4, noise(2, 32, 96).to(device), noise(2, 96, 24).to(device)


def scores_and_values(q, k, v):
    k, v = (x.double().repeat_interleave(2, 0) for x in (k, v))
    return q.double() @ k, v


@pytest.mark.parametrize("transposed", ["Q", "K", "V", "O", "QKVO"])
def test_transposed_operands(transposed, qkv):
    stored = [x.mT.contiguous() if name in transposed else x for name, x in zip("QKV", qkv, strict=True)]
    out = run(" ".join(["-t f16", *(f"-trans{name}" for name in transposed)]), *stored)
    attend(*scores_and_values(*qkv)).check(out.mT if "O" in transposed else out)


@pytest.mark.parametrize("chunks", [2, 3])
def test_each_chunk_of_split_kv_has_its_own_result(chunks, qkv, device):
    out, lse = run(
        f"-t f16 -split_kv {chunks} -return_lse -current_seq_len 20,80 -sliding_window_size 40", *qkv
    )
    scores, v = scores_and_values(*qkv)
    behind = torch.tensor([20, 20, 80, 80], device=device)[:, None, None] - torch.arange(96, device=device)
    scores = scores.masked_fill((behind < 0) | (behind > 40), -torch.inf)
    by_chunk = scores.unflatten(2, (chunks, -1)).transpose(1, 2).flatten(0, 1)
    attend(by_chunk, v.unflatten(1, (chunks, -1)).flatten(0, 1)).check(out, lse[..., None])


def test_a_scale_and_a_transposed_bias(qkv, device):
    scale, bias = noise(4, 37, 96).to(device), noise(4, 96, 37).to(device)
    out = run("-t f16 -with-attn-scale -with-attn-bias -transBias", *qkv, scale, bias)
    scores, v = scores_and_values(*qkv)
    attend(scores * scale + bias.mT, v).check(out)


@pytest.mark.parametrize("flags", ["", "-transK"])
def test_queries_and_keys_in_i8(flags, qkv, device):
    q, k = ((x * spread).clamp(-128, 127).to(torch.int8) for x, spread in zip(qkv, (200, 50), strict=False))
    zero = torch.tensor([3], dtype=torch.int8, device=device)
    scale = torch.tensor([2**-13], dtype=torch.float16, device=device)
    out = run(f"-t i8 {flags}", q, k.mT.contiguous() if flags else k, qkv[2], zero, scale)
    scores, v = scores_and_values(q, k, qkv[2])
    attend((scores - 3) * 2**-13, v).check(out)
