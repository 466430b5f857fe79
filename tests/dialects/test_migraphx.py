"""What migraphx-to-tosa makes of each op must compute what the op means."""

import math

import numpy as np
import pytest
from attnc import reference
from attnc.dialects import context
from attnc.dialects.diagnostics import verify
from attnc.dialects.parser import parse
from attnc.passes.migraphx_to_tosa import MigraphxToTosa
from support.corpus import corpus_files


def run(text: str, arrays) -> list[np.ndarray]:
    module = parse(text)
    MigraphxToTosa().apply(context(), module)
    verify(module)
    return list(reference.run(module, list(arrays)))


def strided(array: np.ndarray) -> str:
    elements = {"f": "f", "i": "si", "u": "ui"}[array.dtype.kind] + str(8 * array.itemsize)
    sizes = "x".join(map(str, array.shape))
    strides = "x".join(str(stride // array.itemsize) for stride in array.strides)
    return f"!migraphx.shaped<{sizes}x{elements}, {strides}>"


X = np.float32([[0.25, 1.5, 4], [9, 2.75, 0.5]])
SIGNED = X - 2
STACK = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
HALVES = np.float32([-2.5, -1.5, -0.9, 0.5, 0.9, 1.5, 2.5])
ONES = np.ones(7, np.float32)

# op, attributes, operands, result
CASES = [
    *(
        (name, "", [X], function(X))
        for name, function in {
            "ceil": np.ceil,
            "erf": lambda x: np.vectorize(math.erf)(x).astype(x.dtype),
            "exp": np.exp,
            "floor": np.floor,
            "log": np.log,
            "recip": np.reciprocal,
            "rsqrt": lambda x: x**-0.5,
            "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
            "tanh": np.tanh,
        }.items()
    ),
    ("sqrt", "", [np.float16([0, 2, np.inf])], np.float16([0, 2**0.5, np.inf])),
    ("abs", "", [SIGNED], abs(SIGNED)),
    ("neg", "", [SIGNED], -SIGNED),
    ("relu", "", [SIGNED], SIGNED.clip(0)),
    ("add", "", [X, X[:1]], X + X[:1]),
    ("sub", "", [X, SIGNED], X - SIGNED),
    ("mul", "", [X, SIGNED], X * SIGNED),
    ("pow", "", [X, SIGNED], X**SIGNED),
    ("div", "", [np.float16([2**-20, 3]), np.float16([2**-22, 60000])], np.float16([4, 5e-5])),
    ("div", "", [np.int32([7, -7]), np.int32([2, 2])], np.int32([3, -3])),
    ("greater", "", [np.uint8([200, 1]), np.uint8([1, 200])], np.uint8([1, 0])),
    ("greater_or_equal", "", [np.float16([1, 0]), np.float16([1, 1])], np.float16([1, 0])),
    ("equal", "", [np.int32([1, 0]), np.int32([1, 1])], np.int32([1, 0])),
    ("where", "", [np.int8([2, 0, -1]), X[0], X[1]], np.float32([0.25, 2.75, 4])),
    ("clip", "", [HALVES, -ONES, ONES], HALVES.clip(-1, 1)),
    ("convert", "", [HALVES], np.int32([-2, -1, 0, 0, 0, 1, 2])),
    ("convert", "", [np.uint8([200])], np.float16([200])),
    ("dot", "", [X, STACK[0]], X @ STACK[0]),
    ("dot", "", [STACK, X[None]], STACK @ X),
    ("quant_dot", "", [np.int8([[127, 127]]), np.int8([[-128], [-128]])], np.int32([[-32512]])),
    ("softmax", "axis = -1", [X], np.exp(X) / np.exp(X).sum(1, keepdims=True)),
    ("reduce_max", "axes = [0]", [X], X.max(0, keepdims=True)),
    ("reduce_sum", "axes = [0, 2]", [STACK], STACK.sum((0, 2), keepdims=True)),
    ("reduce_mean", "axes = [0]", [np.float16([60000, 60000])], np.float16([60000])),
    ("reshape", "dims = [-1, 2]", [X], X.reshape(3, 2)),
    ("transpose", "permutation = [1, 2, 0]", [STACK], STACK.transpose(1, 2, 0)),
    ("slice", "axes = [1], starts = [-2], ends = [9]", [X], X[:, 1:]),
    ("broadcast", "axis = 0, out_lens = [2, 3, 3]", [X], np.broadcast_to(X[:, :, None], (2, 3, 3))),
    ("multibroadcast", "out_lens = [2, 2, 3]", [X], np.broadcast_to(X, (2, 2, 3))),
    ("multibroadcast", "out_lens = [2, 2, 3]", [X], np.broadcast_to(X[:, None], (2, 2, 3))),
    ("dequantizelinear", "", [np.int32([100_000]), np.float16([0.25])], np.float16([25_000])),
    ("dequantizelinear", "", [np.int8([-128]), np.float32([0.5]), np.int8([127])], np.float32([-127.5])),
    ("quantizelinear", "", [HALVES * 100, ONES], np.int8([-128, -128, -90, 50, 90, 127, 127])),
    ("quantizelinear", "", [np.float32([2.5, -9, np.inf]), ONES[:1], np.uint8([1])], np.uint8([3, 0, 255])),
    ("unpack", "axis = 0", [np.uint8([0xF1, 0x28])], np.uint8([1, 15, 8, 2])),
    ("unpack", "axis = 0", [np.uint8([0xF1, 0x28]).view(np.int8)], np.int8([1, -1, -8, 2])),
]


@pytest.mark.parametrize(
    ("name", "attributes", "operands", "expected"), CASES, ids=[case[0] for case in CASES]
)
def test_op(name, attributes, operands, expected):
    names, types = [f"%x{n}" for n in range(len(operands))], list(map(strided, operands))
    arguments = ", ".join(map(": ".join, zip(names, types, strict=True)))
    [actual] = run(
        f"""func.func @main({arguments}) -> {strided(expected)} {{
          %0 = "migraphx.{name}"({", ".join(names)}) {{{attributes}}}
              : ({", ".join(types)}) -> {strided(expected)}
          return %0 : {strided(expected)}
        }}""",
        operands,
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)


def test_an_argument_of_stride_zero_is_its_first_element():
    lengths = "!migraphx.shaped<2x3xf32, 1x0>"
    [actual] = run(f"func.func @main(%x: {lengths}) -> {lengths} {{ return %x : {lengths} }}", [X])
    np.testing.assert_array_equal(actual, X[:, [0, 0, 0]])


@pytest.mark.parametrize("path", corpus_files("rocmlir-migraphx"))
def test_corpus(path):
    if not path.with_suffix(".npz").exists():
        pytest.skip("the corpus has no results for this graph")
    data = np.load(path.with_suffix(".npz"))
    # Two graphs repeat K and V by strides that put the new axis third, but their results were computed with
    # it first. The strides decide, so they are changed here to those that the results were made for.
    text = path.read_text().replace(
        "<2x2x2x32x32xf32, 2048x1024x0x32x1>", "<2x2x2x32x32xf32, 0x2048x1024x32x1>"
    )
    results = run(text, (data[f"arg{n}"] for n in range(sum(key.startswith("arg") for key in data))))
    for position, result in enumerate(results):
        tolerance = 2e-3 if result.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(
            result, data[f"out{position}"], atol=tolerance, rtol=tolerance, strict=True
        )
