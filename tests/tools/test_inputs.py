"""Where attn-run's arguments come from: files and drawing."""

import io

import numpy as np
import pytest
import torch
from attnc.dialects.diagnostics import CompileError
from attnc.dialects.functions import entry_function
from attnc.dialects.parser import parse
from attnc.dialects.types import shape_of
from attnc.runtime.arrays import load_inputs, results_file
from attnc.runtime.drawing import draw_arguments
from attnc.tools.attn_gen import generate


def function_of(*types, body=""):
    arguments = ", ".join(f"%arg{index}: tensor<{type}>" for index, type in enumerate(types))
    return entry_function(parse(f"func.func @f({arguments}) {{\n{body}\nreturn\n}}"))


@pytest.fixture
def load(tmp_path):
    def load(type, **arrays):
        np.savez(tmp_path / "in.npz", **arrays)
        return load_inputs(str(tmp_path / "in.npz"), function_of(type))[0][0]

    return load


def test_exact_conversions_are_made(load):
    assert load("2xi32", arg0=[1, -5], note="kept by the user").dtype == torch.int32
    assert load("2xf16", arg0=[0.5, np.nan]).dtype == torch.float16
    assert load("?xf32", arg0=np.array([1, 2], ">f4")).tolist() == [1, 2]
    assert load("i32", arg0=7).shape == ()


def test_bf16_is_stored_as_f32(load):
    tensor = load("1xbf16", arg0=np.float32([257]))
    assert (tensor.dtype, tensor.item()) == (torch.bfloat16, 256)
    assert np.load(io.BytesIO(results_file([tensor])))["out0"].dtype == np.float32


@pytest.mark.parametrize(
    ("type", "arrays", "message"),
    [
        ("1xf32", {"q": [1]}, "there is no array arg0, for tensor<1xf32>; the file holds q"),
        ("1xf32", {"arg0": [1], "arg1": [1]}, "there is an array arg1, but the function has 1 argument"),
        ("1xf32", {"arg0": [1], "out0": [1]}, "there is an array out0"),
        ("1x?xf32", {"arg0": np.zeros((2, 3))}, r"arg0 has shape \[2, 3\]"),
        ("1xf32", {"arg0": [0.1]}, "arg0 holds float64 values"),
        ("1xf64", {"arg0": [2**53 + 1]}, "arg0 holds int64 values"),
        ("1xi32", {"arg0": [2**31]}, "save it as int32"),
        ("1xui64", {"arg0": [-1]}, "save it as uint64"),
        ("1xi1", {"arg0": [2]}, "save it as bool"),
        ("1xf32", {"arg0": ["1"]}, "save it as float32"),
        ("1xf32", {"arg0": np.array([{}])}, "not an .npz file of numeric arrays"),
    ],
)
def test_wrong_arrays(load, type, arrays, message):
    with pytest.raises(CompileError, match=rf"in\.npz: error: .*{message}"):
        load(type, **arrays)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_file_gives_an_error_or_the_right_array(tmp_path, save):
    path, function = tmp_path / "in.npz", function_of("3xi64")
    save(path, arg0=[1, 2, 3])
    data = path.read_bytes()
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]):
            path.write_bytes(damaged)
            try:
                assert load_inputs(str(path), function)[0][0].tolist() == [1, 2, 3]
            except CompileError as error:
                assert str(error).startswith(f"{path}: error: ")


def test_positions_are_spread_over_the_keys():
    positions, keys = "tensor<8x1xi32>", "tensor<1x800xi32>"
    body = f"""%keys = arith.constant dense<{[list(range(800))]}> : {keys}
        %visible = tosa.greater %arg0, %keys : ({positions}, {keys}) -> tensor<8x800xi1>"""
    (drawn,) = draw_arguments(function_of("8x1xi32", body=body), [(8, 1)], seed=0)
    assert (drawn.ravel() // 100).tolist() == list(range(8))


@pytest.mark.parametrize("true_hides", [False, True])
def test_masks_leave_most_keys_visible(true_hides):
    scores, branches = "tensor<999xf32>", "%fill, %arg1" if true_hides else "%arg1, %fill"
    body = f"""%fill = arith.constant dense<0xFF800000> : {scores}
        %masked = tosa.select %arg0, {branches} : (tensor<999xi1>, {scores}, {scores}) -> {scores}"""
    mask, _ = draw_arguments(function_of("999xi1", "999xf32", body=body), [(999,), (999,)], seed=0)
    assert 0.7 < (mask != true_hides).float().mean() < 0.95


def test_the_heads_of_a_large_tensor_differ():
    (drawn,) = draw_arguments(function_of("8x4096x128xbf16"), [(8, 4096, 128)], seed=0)
    assert drawn.dtype == torch.bfloat16 and 0.9 < drawn.float().std() < 1.1
    assert len({tuple(head[0].tolist()) for head in drawn}) == 8


def test_a_drawn_cache_has_shuffled_pages_and_uses_its_8_bits():
    function = entry_function(generate(["-g", "2", "-page_size", "8", "-kv_dtype", "i8"]))
    _, k, _, table, scale, _ = draw_arguments(function, [*map(shape_of, function.args)], seed=0)
    assert table.flatten().tolist() != sorted(table.flatten().tolist()) == [*range(32)]
    assert k.max() > 100 and 0.45 < (k * scale).std() < 1.55
