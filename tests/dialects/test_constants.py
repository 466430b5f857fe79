"""Constants keep every bit, from text to arrays and back."""

import tracemalloc

import numpy as np
import pytest
import torch
from attnc.dialects import tosa
from attnc.dialects.constants import FLOAT8, constant_array, from_bits, storage_dtype, to_bits
from attnc.dialects.parser import parse
from attnc.dialects.printer import to_text
from xdsl.dialects.builtin import IntegerType, ModuleOp, Signedness, bf16, f16, f32, f64, i1, i8, i64


def value_of(module: ModuleOp) -> np.ndarray:
    array = constant_array(module.ops.first)
    assert array is not None
    return array


def assert_same_bits(actual: np.ndarray, expected: np.ndarray) -> None:
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("attribute", "expected"),
    [
        ("dense<0xFF800000> : tensor<2xf32>", np.float32([-np.inf, -np.inf])),
        ("dense<[0xFC00, 0xFBFF, -0.0]> : tensor<3xf16>", np.float16([-np.inf, -65504, -0.0])),
        ("dense<0xFFF0000000000000> : tensor<f64>", np.float64(-np.inf)),
        ("dense<[0xFF80, 0.1]> : tensor<2xbf16>", np.float32([-np.inf, 0.10009765625])),
        ("dense<[0.0, -0.0]> : tensor<2xf32>", np.float32([0.0, -0.0])),
        ("dense<0x7FC00001> : tensor<1xf32>", np.uint32([0x7FC00001]).view(np.float32)),
        ('dense<"0x0000803F000000C0"> : tensor<2x1xf32>', np.float32([[1], [-2]])),
        ("dense<[[1, 2], // first row\n [3, 4]]> : tensor<2x2xi32>", np.int32([[1, 2], [3, 4]])),
        ("dense<[255, -128, 0x7F]> : tensor<3xi8>", np.int8([-1, -128, 127])),
        ("dense<18446744073709551615> : tensor<1xui64>", np.uint64([2**64 - 1])),
        ('dense<"0x0502"> : tensor<10xi1>', np.bool_([1, 0, 1, 0, 0, 0, 0, 0, 0, 1])),
        ('dense<"0xFF"> : tensor<20xi1>', np.ones(20, bool)),
        ('dense<"0x010001"> : tensor<3xi1>', np.bool_([1, 0, 1])),
        ("dense<> : tensor<0x3xf32>", np.zeros((0, 3), np.float32)),
        ("0xFF800000 : f32", np.float32(-np.inf)),
        ("-0.0 : bf16", np.float32(-0.0)),
        ("-3 : index", np.int64(-3)),
        ("true", np.bool_(True)),
    ],
)
def test_literal(attribute, expected):
    module = parse(f"%0 = arith.constant {attribute}")
    assert_same_bits(value_of(module), expected)
    assert_same_bits(value_of(parse(to_text(module))), expected)


@pytest.mark.parametrize("count", [100, 1001], ids=["list", "hex"])
@pytest.mark.parametrize(
    "elements", [f16, bf16, f32, f64, i1, i8, i64, IntegerType(32, Signedness.UNSIGNED)], ids=str
)
def test_random_bits_survive_printing(elements, count):
    dtype = storage_dtype(elements)
    bits = np.frombuffer(np.random.default_rng(0).bytes(count * dtype.itemsize), dtype)
    array = from_bits(bits & 1 if elements == i1 else bits, elements)
    assert_same_bits(value_of(parse(to_text(ModuleOp([tosa.constant(array, elements)])))), array)


def test_bfloat16_rounds_once_to_nearest_even():
    tie, step = 1 + 2.0**-8, 2.0**-7
    values = [tie, tie + step, tie + 2.0**-40, tie + step - 2.0**-40, -1e39]
    expected = np.float32([1, 1 + 2 * step, 1 + step, 1 + step, -np.inf])
    assert_same_bits(value_of(ModuleOp([tosa.constant(values, bf16)])), expected)


def test_splat_is_never_expanded():
    shape = (64, 16384, 16384)
    tracemalloc.start()
    try:
        built = ModuleOp([tosa.constant(np.broadcast_to(-np.inf, shape), bf16)])
        array = value_of(parse(to_text(built)))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (array.shape, array.strides, array[1, 2, 3]) == (shape, (0, 0, 0), -np.inf)
    assert peak < 20 << 20


def test_partly_broadcast_array():
    array = np.broadcast_to(np.int64([[1], [2]]), (2, 3))
    assert_same_bits(value_of(ModuleOp([tosa.constant(array, i64)])), array)


def test_resources_belong_to_their_module():
    def with_blob(data: str) -> ModuleOp:
        return parse(
            "%0 = arith.constant dense_resource<w> : tensor<2xi8>\n"
            f'{{-# dialect_resources: {{builtin: {{w: "0x04000000{data}"}}}} #-}}'
        )

    first, other, again = with_blob("0102"), with_blob("0304"), with_blob("0102")
    assert to_text(first) == to_text(again) == to_text(first.clone())
    assert [value_of(module).tolist() for module in (first, other)] == [[1, 2], [3, 4]]

    merged = parse(to_text(ModuleOp([op.clone() for module in (first, other) for op in module.ops])))
    assert np.array_equal([constant_array(op) for op in merged.ops], [[1, 2], [3, 4]])


def test_only_constants_have_a_value():
    shape = tosa.constant_shape([2, -1])
    assert_same_bits(value_of(ModuleOp([shape])), np.int64([2, -1]))
    assert constant_array(tosa.create("concat_shape", [shape], tosa.ShapeType(2))) is None


def test_f8_rounds_as_pytorch_does():
    """Every f16 in its range, which includes each tie. What is beyond has no code but NaN's."""
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    inside = np.abs(values) <= 464
    expected = torch.from_numpy(values[inside]).to(torch.float8_e4m3fn)
    for dtype in (np.float16, np.float32, np.float64):
        assert_same_bits(to_bits(values[inside].astype(dtype), FLOAT8), expected.view(torch.uint8).numpy())
    assert_same_bits(from_bits(expected.view(torch.uint8).numpy(), FLOAT8), expected.float().numpy())
    assert np.isnan(from_bits(to_bits(values[~inside], FLOAT8), FLOAT8)).all()
