"""Rounding, and the ops that have no PyTorch call to be compared with, against values worked out by hand."""

import math
import operator
import weakref

import numpy as np
import pytest
from attnc import reference
from attnc.dialects import tosa
from attnc.dialects.diagnostics import CompileError
from attnc.dialects.functions import entry_function
from attnc.dialects.parser import parse
from attnc.reference.interpreter import execute
from attnc.reference.numerics import round_to
from xdsl.dialects.builtin import TensorType, bf16, f16, f32

NAN, INF = math.nan, math.inf


def run(signature, body, result, *arguments):
    text = f"func.func @f({signature}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"
    return reference.run(parse(text), [np.array(argument) for argument in arguments])[0]


def test_ties_round_to_even():
    assert round_to(np.float32([257, 259, 257.001, 3.4e38]), bf16).tolist() == [256, 260, 258, INF]
    assert round_to(np.float32([2049, 2051, 65520]), f16).tolist() == [2048, 2052, INF]


@pytest.mark.parametrize(("element", "large"), [("bf16", 256), ("f16", 2048)])
def test_each_op_rounds_but_a_sum_accumulates_wide(element, large):
    one, many = f"tensor<1x{element}>", f"tensor<5x{element}>"
    twice = "\n".join(f"%{to} = tosa.add %{a}, %b : ({one}, {one}) -> {one}" for a, to in ("at", "tr"))
    assert run(f"%a: {one}, %b: {one}", twice, one, [large], [1]) == [large]
    total = f"%r = tosa.reduce_sum %a {{axis = 0 : i32}} : ({many}) -> {one}"
    assert run(f"%a: {many}", total, one, [large, 1, 1, 1, 1]) == [large + 4]


def test_casts_to_integers():
    source, result, values = "tensor<6xf32>", "tensor<6xi8>", [0.5, 1.5, -2.7, 300, -INF, NAN]
    nearest = run(f"%a: {source}", f"%r = tosa.cast %a : ({source}) -> {result}", result, values)
    assert nearest.tolist() == [0, 2, -3, 127, -128, 0]
    truncated = run(f"%a: {source}", f"%r = rock.convert %a : {source} to {result}", result, values)
    assert truncated.tolist() == [0, 1, -2, 127, -128, 0]


@pytest.mark.parametrize(
    ("op", "source", "target", "value", "expected"),
    [
        ("arith.extsi", "i1", "i32", True, -1),
        ("arith.extui", "i8", "i32", -1, 255),
        ("arith.trunci", "i32", "i1", 2, False),
        ("arith.trunci", "i32", "i8", 200, -56),
        ("arith.uitofp", "i8", "f32", -1, 255),
        ("arith.fptoui", "f32", "i8", 200.9, -56),
        ("arith.truncf", "f32", "bf16", 257, 256),
        ("arith.bitcast", "bf16", "i16", 1, 0x3F80),
        ("arith.bitcast", "i16", "bf16", 0x3F80, 1),
        ("arith.bitcast", "f16", "i16", 1, 0x3C00),
        ("rock.convert", "i32", "i1", 2, True),
        ("rock.convert", "i1", "f32", True, 1),
        ("rock.convert", "ui8", "i32", 200, 200),
    ],
)
def test_scalar_conversions(op, source, target, value, expected):
    assert run(f"%a: {source}", f"%r = {op} %a : {source} to {target}", target, value) == expected


@pytest.mark.parametrize(
    ("op", "element", "a", "b", "expected"),
    [
        ("divui", "i8", -2, 2, 127),
        ("remui", "i8", -1, 10, 5),
        ("ceildivui", "i8", -1, 10, 26),
        ("maxui", "i8", -1, 1, -1),
        ("shrui", "i8", -128, 7, 1),
        ("shrsi", "i8", -128, 7, -1),
        ("addi", "i32", 2**31 - 1, 1, -(2**31)),
        ("addi", "i1", True, True, False),
        ("maximumf", "f32", NAN, 1, NAN),
        ("maxnumf", "f32", NAN, 1, 1),
        ("divf", "f16", 1, 3, 0.333251953125),
    ],
)
def test_scalar_arithmetic(op, element, a, b, expected):
    result = run(f"%a: {element}, %b: {element}", f"%r = arith.{op} %a, %b : {element}", element, a, b)
    np.testing.assert_equal(result.item(), expected)


@pytest.mark.parametrize("relation", ["eq", "gt", "ge", "lt", "le", "ne"])
def test_float_comparisons(relation):
    for order, with_nan in (("o", False), ("u", True)):
        compare = "%a: f32, %b: f32", f"%r = arith.cmpf {order}{relation}, %a, %b : f32", "i1"
        assert run(*compare, NAN, 2) == with_nan
        for value in (1, 2, 3):
            assert run(*compare, value, 2) == getattr(operator, relation)(value, 2)


def test_a_view_reads_through_its_map_and_never_out_of_bounds():
    body = "%r = rock.view %a by affine_map<(d0, d1)[s0] -> (d0 floordiv 2 + s0)> symbols(%n) sizes(%n)"
    body += " : tensor<4xi32> to tensor<4x?xi32>"
    view = "%a: tensor<4xi32>, %n: index", body, "tensor<4x?xi32>", [10, 11, 12, 13]
    assert run(*view, 2).tolist() == [[12, 12], [12, 12], [13, 13], [13, 13]]
    with pytest.raises(CompileError, match=r"reads 3\.\.4 of an axis of length 4"):
        run(*view, 3)


def test_a_splat_stays_a_splat():
    shape = (2**20, 2**20)
    splat = tosa.constant(np.broadcast_to(2, shape), f32)
    (value,) = reference.evaluate(splat, [])
    (total,) = reference.evaluate(tosa.create("add", [splat, splat], TensorType(f32, shape)), [value, value])
    assert (total.shape, total.strides, total[5, 7]) == (shape, (0, 0), 4)


def test_errors_name_the_cause():
    checked = 'cf.assert %a, "the lengths differ"\n%r = arith.andi %a, %a : i1'
    assert run("%a: i1", checked, "i1", True)
    with pytest.raises(CompileError, match="the lengths differ"):
        run("%a: i1", checked, "i1", False)
    vector = "tensor<?xf32>"
    add = f"%a: {vector}, %b: {vector}", f"%r = tosa.add %a, %b : ({vector}, {vector}) -> {vector}", vector
    with pytest.raises(CompileError, match=r"tosa\.add cannot be evaluated"):
        run(*add, [1, 2], [1, 2, 3])
    with pytest.raises(CompileError, match=r"argument 1 has shape \[1, 1\]"):
        run(*add, [1], [[1]])
    with pytest.raises(CompileError, match=r"cannot evaluate math\.atan"):
        run("%a: f32", "%r = math.atan %a : f32", "f32", 1)


def test_a_long_chain_needs_no_recursion_and_keeps_one_value():
    lines = [f"%v{index + 1} = arith.addi %v{index}, %v0 : i32" for index in range(1500)]
    module = parse("\n".join(["func.func @f(%v0: i32) -> i32 {", *lines, "return %v1500 : i32 }"]))
    function, made = entry_function(module), []
    *body, terminator = function.body.block.ops

    def step(op, operands):
        assert all(earlier() is None for earlier in made[-3:-1])
        results = reference.evaluate(op, operands)
        made.append(weakref.ref(results[0]))
        return results

    assert execute(body, {function.args[0]: np.array(1, np.int32)}, step, terminator.operands) == [1501]
    assert all(map(reference.can_evaluate, body)) and not reference.can_evaluate(terminator)
