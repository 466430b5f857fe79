"""The PyTorch text of every op and constant, against the reference."""

import base64

import numpy as np
import pytest
import torch
from attnc import reference
from attnc.dialects import tosa
from attnc.dialects.constants import constant_array, numpy_dtype
from attnc.dialects.functions import entry_function
from attnc.dialects.parser import parse
from attnc.dialects.types import element_of, shape_of
from attnc.lowering.emit import torch_calls
from attnc.lowering.emit.torch_calls import HELPERS, torch_call, torch_constant, torch_dtype
from attnc.reference.numerics import round_to
from attnc.reference.verification import TOLERANCES
from attnc.runtime.arrays import to_numpy, to_torch
from xdsl.dialects.builtin import TensorType, i64

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
FLOATS = ["f16", "bf16", "f32", "f64"]
INTEGERS = ["i8", "i16", "i32", "i64", "ui8", "ui16", "ui32", "ui64"]
NUMBERS = FLOATS + INTEGERS
ALL = [*NUMBERS, "i1"]
SPECIAL_FLOATS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, 1.5, -2.5, 300.0, -6e4, 3e9, 1e19, -1e19, 2e19]


def extreme_values(rng, shape, element):
    """Ordinary values, mixed with those at which an op is likeliest to go wrong."""
    dtype = numpy_dtype(element)
    if dtype.kind == "b":
        return rng.random(shape) < 0.7
    if dtype.kind == "f":
        ordinary, special = rng.normal(0, 2, shape), rng.choice(SPECIAL_FLOATS, shape)
    else:
        limits = np.iinfo(dtype)
        edges = np.array([limits.min, limits.max, limits.max // 2 + 1, 0, 1, max(limits.min, -1), 7], dtype)
        ordinary, special = rng.integers(limits.min, limits.max, shape, dtype), rng.choice(edges, shape)
    return round_to(np.where(rng.random(shape) < 0.4, special, ordinary), element)


def small_values(rng, shape, element):
    """Values whose sums are exact in any order, and which are valid shifts."""
    return round_to(rng.integers(0, 8, shape), element)


def run_in_torch(function, arguments, device):
    scope = {"torch": torch, "base64": base64, "device": device}
    exec("\n".join(HELPERS.values()), scope)
    names = {value: f"arg{value.index}" for value in function.args}
    for value, array in zip(function.args, arguments, strict=True):
        # Neither contiguous nor at the start of its storage.
        spaced = to_torch(np.stack([array, array], -1), element_of(value)).to(device)[..., 1]
        scope[names[value]] = spaced if isinstance(value.type, TensorType) else array.item()
    *body, terminator = function.body.block.ops
    for index, op in enumerate(body):
        is_constant = constant_array(op) is not None
        text = torch_constant(op) if is_constant else torch_call(op, names.__getitem__)
        names[op.results[0]] = f"value{index}"
        if device == "cuda" and not is_constant:
            torch.cuda.set_sync_debug_mode("error")
        try:
            exec(f"value{index} = {text}", scope)
        finally:
            if device == "cuda":
                torch.cuda.set_sync_debug_mode("default")
    for value, array in zip(function.args, arguments, strict=True):
        if isinstance(value.type, TensorType):
            np.testing.assert_array_equal(to_numpy(scope[names[value]]), array, "an operand was overwritten")
    return scope[names[terminator.operands[0]]]


def check(signature, body, result_type, values=extreme_values, arguments=None):
    """`body` must define %r. Each `?` of an argument is 5."""
    module = parse(f"func.func @f({signature}) -> {result_type} {{\n{body}\nreturn %r : {result_type}\n}}")
    function, rng = entry_function(module), np.random.default_rng(0)
    arguments = arguments or [
        values(rng, [size if size >= 0 else 5 for size in shape_of(value)], element_of(value))
        for value in function.args
    ]
    (expected,) = reference.run(module, arguments)
    element = element_of(function.body.block.last_op.operands[0])
    for device in DEVICES:
        actual = run_in_torch(function, arguments, device)
        if not isinstance(actual, torch.Tensor):
            assert np.array_equal(actual, expected)
            continue
        assert (str(actual.dtype), actual.shape) == (torch_dtype(element), expected.shape)
        if element in TOLERANCES:
            np.testing.assert_allclose(to_numpy(actual), expected, rtol=TOLERANCES[element] / 2, atol=1e-7)
        else:
            np.testing.assert_array_equal(to_numpy(actual), expected)


def check_op(name, operands, result, attributes="", **options):
    """An operand is the type of an argument, a list for a constant shape, or (value, type) for a constant."""
    signature, lines, types = [], [], []
    for index, operand in enumerate(operands):
        if isinstance(operand, list):
            types.append(f"!tosa.shape<{len(operand)}>")
            values = f"dense<{operand or ''}> : tensor<{len(operand)}xindex>"
            lines.append(f"%x{index} = tosa.const_shape {{values = {values}}} : () -> {types[-1]}")
        elif isinstance(operand, tuple):
            types.append(f"tensor<{operand[1]}>")
            values = f"dense<{operand[0]}> : {types[-1]}"
            lines.append(f'%x{index} = "tosa.const"() <{{values = {values}}}> : () -> {types[-1]}')
        else:
            types.append(f"tensor<{operand}>")
            signature.append(f"%x{index}: {types[-1]}")
    names = ", ".join(f"%x{index}" for index in range(len(operands)))
    lines.append(f"%r = tosa.{name} {names} {{{attributes}}} : ({', '.join(types)}) -> tensor<{result}>")
    check(", ".join(signature), "\n".join(lines), f"tensor<{result}>", **options)


def scalar(value, element):
    return (float(value) if element in FLOATS else value, f"1x{element}")


def cases(*groups):
    return [(name, element) for names, elements in groups for name in names.split() for element in elements]


UNARY = cases(
    ("ceil cos erf exp floor log reciprocal rsqrt sigmoid sin tanh", FLOATS),
    ("abs", NUMBERS),
    ("bitwise_not clz", INTEGERS),
    ("logical_not bitwise_not", ["i1"]),
    ("identity", ["f32", "ui32"]),
)
BINARY = cases(
    ("add sub", NUMBERS),
    ("pow", FLOATS),
    ("intdiv bitwise_and bitwise_or bitwise_xor", INTEGERS),
    ("logical_and logical_or logical_xor", ["i1"]),
    ("maximum minimum equal greater greater_equal", ALL),
)
REDUCTIONS = cases(
    ("reduce_sum reduce_product", NUMBERS), ("reduce_max reduce_min", ALL), ("reduce_all reduce_any", ["i1"])
)


@pytest.mark.parametrize(("name", "element"), UNARY)
def test_unary(name, element):
    check_op(name, [f"8x9x{element}"], f"8x9x{element}")


@pytest.mark.parametrize(("name", "element"), BINARY)
def test_binary(name, element):
    result = "i1" if name in ("equal", "greater", "greater_equal") else element
    check_op(name, [f"30x1x{element}", f"1x40x{element}"], f"30x40x{result}")


@pytest.mark.parametrize(("name", "element"), REDUCTIONS)
def test_reductions(name, element):
    values = (
        small_values if name in ("reduce_sum", "reduce_product") and element in FLOATS else extreme_values
    )
    check_op(name, [f"9x3x4x{element}"], f"9x1x4x{element}", "axis = 1 : i32", values=values)


@pytest.mark.parametrize("source", ALL)
def test_casts(source):
    for target in ALL:
        check_op("cast", [f"200x{source}"], f"200x{target}")


@pytest.mark.parametrize("mode", ["PROPAGATE", "IGNORE"])
def test_nan_mode(mode):
    x = np.array([[np.nan, np.nan], [np.nan, 1], [-np.inf, np.nan], [3, -2]], np.float32)
    nan_mode, pair = f"nan_mode = {mode}", "4x2xf32"
    for name in ("maximum", "minimum"):
        check_op(name, [pair, pair], pair, nan_mode, arguments=[x, x[:, ::-1]])
    for name, result in (("reduce_max", "4x1xf32"), ("reduce_min", "4x1xf32"), ("argmax", "4xi32")):
        check_op(name, [pair], result, f"axis = 1 : i32, {nan_mode}", arguments=[x])
    check_op(
        "clamp", [pair], pair, f"min_val = 0.5 : f32, max_val = 0x7F800000 : f32, {nan_mode}", arguments=[x]
    )


@pytest.mark.parametrize("element", NUMBERS)
def test_arithmetic_with_parameters(element):
    x, zero = f"8x9x{element}", scalar(0, element)
    low, high = scalar(1, element)[0], scalar(100, element)[0]
    check_op("mul", [x, x, (0, "1xi8")], x)
    check_op("negate", [x, zero, zero], x)
    check_op("clamp", [x], x, f"min_val = {low} : {element}, max_val = {high} : {element}")


def test_quantized_arithmetic():
    check_op("mul", ["50xi8", "50xi8", (0, "1xi8")], "50xi32")
    check_op("mul", ["50xi32", "50xi32", (31, "1xi8")], "50xi32")
    check_op("mul", ["50xi32", "50xi32", "1xi8"], "50xi32", values=small_values)
    check_op("negate", ["50xi8", (-3, "1xi8"), (100, "1xi8")], "50xi8")
    check_op("negate", ["50xi8", "1xi8", "1xi8"], "50xi8")
    check_op("intdiv", ["50xi32", (7, "1xi32")], "50xi32")


@pytest.mark.parametrize("element", INTEGERS)
def test_shifts(element):
    operands, result = [f"30x1x{element}", ([[0, 1, 2, 7]], f"1x4x{element}")], f"30x4x{element}"
    check_op("logical_left_shift", operands, result)
    check_op("logical_right_shift", operands, result)
    for rounds in ("true", "false"):
        check_op("arithmetic_right_shift", operands, result, f"round = {rounds}")


PRODUCTS = [
    *[(element, element) for element in FLOATS],
    *[("f16", "f32"), ("bf16", "f32"), ("i8", "i32"), ("ui8", "i32"), ("i16", "i64"), ("i32", "i32")],
]


@pytest.mark.parametrize(("element", "result"), PRODUCTS)
def test_matmul(element, result):
    values = small_values if element in FLOATS else extreme_values
    for zero in {scalar(0, element), scalar(0 if element in FLOATS else 5, element)}:
        check_op(
            "matmul",
            [f"2x3x700x{element}", f"2x700x4x{element}", zero, zero],
            f"2x3x4x{result}",
            values=values,
        )


@pytest.mark.parametrize(("element", "result"), PRODUCTS)
def test_conv2d(element, result):
    zero = scalar(0 if element in FLOATS else 5, element)
    geometry = "pad = array<i64: 1, 2, 0, 1>, stride = array<i64: 2, 1>, dilation = array<i64: 1, 2>"
    operands = [f"2x6x7x3x{element}", f"4x3x2x3x{element}", f"4x{result}", zero, zero]
    check_op("conv2d", operands, f"2x4x6x4x{result}", f"{geometry}, acc_type = {result}", values=small_values)


@pytest.mark.parametrize("element", ALL)
def test_layout(element):
    x = f"2x1x6x{element}"
    check_op("reshape", [x, [-1, 4]], f"3x4x{element}")
    check_op("reshape", [f"1x{element}", []], element)
    check_op("transpose", [x], f"6x2x1x{element}", "perms = array<i32: 2, 0, 1>")
    check_op("reverse", [x], x, "axis = 2 : i32")
    check_op("slice", [x, [1, 0, 2], [1, 1, 3]], f"1x1x3x{element}")
    check_op("tile", [x, [1, 3, 1]], f"2x3x6x{element}")
    check_op("tile", [x, [2, 3, 1]], f"4x3x6x{element}")
    check_op("concat", [x, x], f"2x2x6x{element}", "axis = 1 : i32")
    check_op("select", ["2x3x1xi1", x, x], f"2x3x6x{element}")
    check_op("argmax", [x], "2x1xi32", "axis = 2 : i32")
    for fill in (f"1x{element}", scalar(1, element)):
        check_op("pad", [x, [0, 1, 2, 0, 1, 1], fill], f"3x3x8x{element}")


@pytest.mark.parametrize("element", ALL)
def test_indices_in_and_out_of_range(element):
    rows, indices = f"2x5x3x{element}", ([[4, -1, 0, 2**31 - 1], [5, 1, -(2**31), 3]], "2x4xi32")
    check_op("gather", [rows, indices], f"2x4x3x{element}")
    check_op("scatter", [rows, indices, f"2x4x3x{element}"], rows)


DYNAMIC = {
    "tensor<?x2x3xf32>": """
        %length = tosa.dim %x {axis = 0 : i32} : (tensor<?x6xf32>) -> !tosa.shape<1>
        %rest = tosa.const_shape {values = dense<[2, 3]> : tensor<2xindex>} : () -> !tosa.shape<2>
        %shape = tosa.concat_shape %length, %rest : (!tosa.shape<1>, !tosa.shape<2>) -> !tosa.shape<3>
        %r = tosa.reshape %x, %shape : (tensor<?x6xf32>, !tosa.shape<3>) -> tensor<?x2x3xf32>""",
    "tensor<?xf32>": "%r = tensor.collapse_shape %x [[0, 1]] : tensor<?x6xf32> into tensor<?xf32>",
    "tensor<?x3x2xf32>": "%r = tensor.expand_shape %x [[0], [1, 2]] output_shape [%n, 3, 2]"
    " : tensor<?x6xf32> into tensor<?x3x2xf32>",
    "tensor<?x3xf32>": """
        %r = "tensor.extract_slice"(%x, %n) <{static_offsets = array<i64: 0, 5>,
          static_sizes = array<i64: -9223372036854775808, 3>, static_strides = array<i64: 1, -2>,
          operandSegmentSizes = array<i32: 1, 0, 1, 0>}> : (tensor<?x6xf32>, index) -> tensor<?x3xf32>""",
    "tensor<2xf32>": "%r = tensor.extract_slice %x[3, 1] [1, 2] [1, 3] : tensor<?x6xf32> to tensor<2xf32>",
    "tensor<5x6xf32>": "%r = tensor.cast %x : tensor<?x6xf32> to tensor<5x6xf32>",
    "tensor<2x?xi8>": "%r = tensor.empty(%n) : tensor<2x?xi8>",
    "tensor<?xi32>": "%r = rock.iota %n : tensor<?xi32>",
}


@pytest.mark.parametrize("result", DYNAMIC)
def test_sizes_known_only_at_run_time(result):
    length = "%zero = arith.constant 0 : index\n%n = tensor.dim %x, %zero : tensor<?x6xf32>\n"
    check("%x: tensor<?x6xf32>", length + DYNAMIC[result], result)


@pytest.mark.parametrize("pair", [(7, 2), (-7, 2), (7, -2), (-7, -2), (6, 6)])
def test_scalars(pair):
    def check_scalar(body, result):
        check("%a: index, %b: index", body, result, arguments=[np.array(number) for number in pair])

    for name in ("addi", "subi", "muli", "floordivsi", "ceildivsi", "divsi", "remsi", "minsi", "maxsi"):
        check_scalar(f"%r = arith.{name} %a, %b : index", "index")
    for name in ("andi", "ori", "xori"):
        check_scalar(f"%r = arith.{name} %a, %b : index", "index")
    for predicate in ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"):
        check_scalar(f"%r = arith.cmpi {predicate}, %a, %b : index", "i1")
    check_scalar("%c = arith.cmpi slt, %a, %b : index\n%r = arith.select %c, %a, %b : index", "index")
    check_scalar("%r = arith.index_cast %a : index to i32", "i32")


@pytest.mark.parametrize("element", ALL)
def test_constants_are_exact(element):
    element = element_of(entry_function(parse(f"func.func @f(%x: {element}) {{ return }}")).args[0])
    rng = np.random.default_rng(0)
    arrays = [extreme_values(rng, shape, element) for shape in ((), (0, 2), (3, 4), (30, 4))]
    arrays += [np.broadcast_to(value, (3, 2)) for value in extreme_values(rng, [20], element)]
    arrays += [np.arange(100).reshape(4, 25), np.arange(90, 0, -3), np.array([-0.0, 1, 2])]
    for array in arrays:
        op = tosa.constant(array, element)
        for device in DEVICES:
            tensor = eval(torch_constant(op), {"torch": torch, "base64": base64, "device": device})
            assert (str(tensor.dtype), tensor.device.type) == (torch_dtype(element), device)
            expected = constant_array(op)
            np.testing.assert_array_equal(to_numpy(tensor), expected, strict=True)
            numbers = expected == expected
            assert np.array_equal(np.signbit(to_numpy(tensor))[numbers], np.signbit(expected)[numbers])


def test_regular_constants_are_short():
    element = i64
    assert torch_constant(tosa.constant(np.arange(5000), element)) == "torch.arange(5000, device=device)"
    assert len(torch_constant(tosa.constant(np.broadcast_to(3, (2**20, 2**20)), element))) < 100
    assert torch_constant(tosa.constant_shape([4])) == "(4,)"


def test_every_tosa_op_has_a_rule():
    rules = {*torch_calls._VIEWS, *torch_calls._COMPUTATIONS, "tosa.const", "tosa.const_shape"}
    assert {op.name for op in tosa.Tosa.operations} <= rules


def test_an_unknown_op_has_none():
    function = entry_function(
        parse("func.func @f(%x: tensor<2xi32>) { %r = arith.addi %x, %x : tensor<2xi32> return }")
    )
    assert [torch_call(op, str) for op in function.body.block.ops] == [None, None]
