"""PyTorch's own attention layers through the backend."""

import pytest
import torch
from compiling import Rewritten
from torch import nn

BATCH, LENGTH, WIDTH, HEADS = 3, 6, 32, 4


@pytest.fixture
def x(device):
    torch.manual_seed(0)
    return torch.randn(BATCH, LENGTH, WIDTH, device=device)


def hidden_keys(mask_type, device):
    """True hides a key. Every row keeps its first."""
    shape = {0: (LENGTH, LENGTH), 1: (BATCH, LENGTH), 2: (BATCH, HEADS, LENGTH, LENGTH)}[mask_type]
    return (torch.rand(shape, device=device) < 0.5) & (torch.arange(LENGTH, device=device) > 0)


def randomised(module, device):
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.2)
    return module.to(device).eval()


@pytest.mark.parametrize(
    ("mask_type", "need_weights", "average"),
    [(None, False, True), (0, True, True), (1, True, False), (2, False, False)],
)
def test_the_native_op(device, x, mask_type, need_weights, average):
    layer = randomised(nn.MultiheadAttention(WIDTH, HEADS), device)
    mask = None if mask_type is None else hidden_keys(mask_type, device)
    memory = x if need_weights else x.flip(1)

    def function(x, memory):
        parameters = layer.in_proj_weight, layer.in_proj_bias, layer.out_proj.weight, layer.out_proj.bias
        return torch._native_multi_head_attention(
            x, memory, memory, WIDTH, HEADS, *parameters, mask, need_weights, average, mask_type
        )

    run = Rewritten(function, fullgraph=True).check(x, memory)
    assert len(run.kernels) == 1 and ("exp" in run.others) == need_weights


@pytest.mark.parametrize(("batch_first", "need_weights"), [(True, False), (False, True)])
def test_multihead_attention(device, x, batch_first, need_weights):
    layer = randomised(nn.MultiheadAttention(WIDTH, HEADS, dropout=0.1, batch_first=batch_first), device)
    masks = {"key_padding_mask": hidden_keys(1, device), "attn_mask": hidden_keys(0, device)}
    x = x if batch_first else x.transpose(0, 1)
    run = Rewritten(layer).check(x, x, x, need_weights=need_weights, **masks)
    assert len(run.kernels) == 1 and ("exp" in run.others) == need_weights


@pytest.mark.parametrize(("norm_first", "activation"), [(False, "relu"), (True, "gelu")])
def test_encoder_layer(device, x, norm_first, activation):
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 48, 0.1, activation, 1e-3, True, norm_first)
    run = Rewritten(randomised(layer, device)).check(x, hidden_keys(0, device), hidden_keys(1, device))
    assert len(run.kernels) == 1


@pytest.mark.parametrize("padded", [False, True])
def test_encoder(device, x, padded):
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 48, batch_first=True)
    encoder = randomised(nn.TransformerEncoder(layer, 2, enable_nested_tensor=not padded), device)
    run = Rewritten(encoder).check(x, src_key_padding_mask=hidden_keys(1, device) if padded else None)
    assert len(run.kernels) == 2 and len(set(run.kernels)) == 1


def test_an_f64_layer_is_left(device, x):
    layer = randomised(nn.TransformerEncoderLayer(WIDTH, HEADS, 48, batch_first=True), device).double()
    run = Rewritten(layer).check(x.double())
    assert not run.kernels and "f16, bf16 or f32" in run.report
