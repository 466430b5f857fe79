"""Any box of a result, computed from boxes of the operands, is that box of the whole result."""

import itertools

import numpy as np
import pytest
from attnc import reference
from attnc.dialects.diagnostics import CompileError
from attnc.dialects.functions import entry_function
from attnc.dialects.parser import parse
from attnc.reference.interpreter import Evaluator
from attnc.reference.parts import whole, within
from attnc.reference.sampling import Graph, Sample, placeholder

X = "tensor<?x1x6xf32>"


def with_shape(name, sizes, result):
    shape = f"!tosa.shape<{len(sizes)}>"
    return f"""%s = tosa.const_shape {{values = dense<{sizes}> : tensor<{len(sizes)}xindex>}} : () -> {shape}
        %r = tosa.{name} %x, %s : ({X}, {shape}) -> tensor<{result}>"""


def along_axis(name, axis, result, count=1):
    operands, types = ", ".join(["%x"] * count), ", ".join([X] * count)
    return f"%r = tosa.{name} {operands} {{axis = {axis} : i32}} : ({types}) -> tensor<{result}>"


BODIES = [
    with_shape("reshape", [-1], "?xf32"),
    with_shape("reshape", [3, 8], "3x8xf32"),
    with_shape("reshape", [1, 2, 2, 3, 2, 1], "1x2x2x3x2x1xf32"),
    with_shape("reshape", [8, 3], "8x3xf32"),
    with_shape("tile", [2, 3, 1], "?x3x6xf32"),
    along_axis("reverse", 0, "?x1x6xf32"),
    along_axis("reduce_max", 2, "?x1x1xf32"),
    along_axis("argmax", 0, "1x6xi32"),
    along_axis("concat", 0, "?x1x6xf32", count=2),
    f"%r = tosa.transpose %x {{perms = array<i32: 2, 0, 1>}} : ({X}) -> tensor<6x?x1xf32>",
    f"%r = tensor.extract_slice %x[1, 0, 5] [2, 1, 3] [2, 1, -2] : {X} to tensor<2x3xf32>",
    f"%r = rock.view %x by affine_map<(d0, d1) -> (d0 mod 4, 0, d0)> : {X} to tensor<6x2xf32>",
]


@pytest.mark.parametrize("body", BODIES)
def test_every_box(body):
    result = "tensor" + body.rpartition("tensor")[2]
    module = parse(f"func.func @f(%x: {X}) -> {result} {{\n{body}\nreturn %r : {result}\n}}")
    arguments = [np.random.default_rng(0).permutation(24).reshape(4, 1, 6)]
    (expected,), graph = reference.run(module, arguments), Graph(entry_function(module), arguments)
    assert graph.outline[graph.results[0]].shape == expected.shape
    ranges = [itertools.starmap(range, itertools.combinations(range(size + 1), 2)) for size in expected.shape]
    for box in list(itertools.product(*ranges))[::3]:
        ((part,),) = Sample(graph, [(graph.results[0], box)]).evaluate(Evaluator())
        np.testing.assert_array_equal(part, expected[within(box)], strict=True)


def test_what_cannot_be_sampled_is_refused_before_it_fills_the_memory():
    large, total = "tensor<4000000000xf32>", "tensor<1xf32>"
    body = f"%r = tosa.reduce_sum %x {{axis = 0 : i32}} : ({large}) -> {total}"
    function = entry_function(parse(f"func.func @f(%x: {large}) -> {total} {{ {body} return %r : {total} }}"))
    graph = Graph(function, [placeholder([4_000_000_000], function.args[0])])
    with pytest.raises(CompileError, match="too large to verify"):
        Sample(graph, [(graph.results[0], whole([1]))]).evaluate(Evaluator())
