"""Graphs whose batch and lengths are known only at run time."""

import attnc
import numpy as np
import pytest
import torch
from matching import check, fused, ops

SCORES, ROWS = "tensor<?x?x?xf32>", "tensor<?x?x1xf32>"
ZERO_POINTS = "tensor<1xf32>, tensor<1xf32>"
PLAIN = "%q: tensor<?x?x8xf32>, %kt: tensor<?x8x?xf32>, %v: tensor<?x?x8xf32>"
SIZES = [(1, 1, 1), (2, 5, 37), (3, 20, 9), (1, 1, 300)]


def shape(name, *sizes):
    values = f"dense<{list(sizes)}> : tensor<{len(sizes)}xindex>"
    return f"{name} = tosa.const_shape {{values = {values}}} : () -> !tosa.shape<{len(sizes)}>"


def reshape(name, source, source_type, sizes, result_type):
    types = f"({source_type}, !tosa.shape<{len(sizes)}>) -> {result_type}"
    return f"{shape(f'{name}_shape', *sizes)}\n{name} = tosa.reshape {source}, {name}_shape : {types}"


def graph(arguments=PLAIN, before="", visible=None):
    """`before` may define %q, %kt and %v. `visible` defines %visible from %i, %j, %sq and %sk."""
    masking = f"""
        %sq = tensor.dim %q, %c1 : tensor<?x?x8xf32>
        %sk = tensor.dim %v, %c1 : tensor<?x?x8xf32>
        %rows = rock.iota %sq : tensor<?xi32>
        %columns = rock.iota %sk : tensor<?xi32>
        {reshape("%i", "%rows", "tensor<?xi32>", (1, -1, 1), "tensor<1x?x1xi32>")}
        %j = tensor.expand_shape %columns [[0, 1, 2]] output_shape [1, 1, %sk]
            : tensor<?xi32> into tensor<1x1x?xi32>
        {visible}
        %fill = "tosa.const"() <{{values = dense<0xFF800000> : tensor<1x1x1xf32>}}> : () -> tensor<1x1x1xf32>
        %masked = tosa.select %visible, %s, %fill
            : (tensor<1x?x?xi1>, {SCORES}, tensor<1x1x1xf32>) -> {SCORES}"""
    x = "%masked" if visible else "%s"
    return attnc.parse(f"""
      func.func @main({arguments}) -> (tensor<?x?x8xf32>, {ROWS}) {{
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %zero = "tosa.const"() <{{values = dense<0.0> : tensor<1xf32>}}> : () -> tensor<1xf32>
        %shift = "tosa.const"() <{{values = dense<0> : tensor<1xi8>}}> : () -> tensor<1xi8>
        {before}
        %s = tosa.matmul %q, %kt, %zero, %zero
            : (tensor<?x?x8xf32>, tensor<?x8x?xf32>, {ZERO_POINTS}) -> {SCORES}
        {masking if visible else ""}
        %peak = tosa.reduce_max {x} {{axis = 2 : i32}} : ({SCORES}) -> {ROWS}
        %shifted = tosa.sub {x}, %peak : ({SCORES}, {ROWS}) -> {SCORES}
        %e = tosa.exp %shifted : ({SCORES}) -> {SCORES}
        %total = tosa.reduce_sum %e {{axis = 2 : i32}} : ({SCORES}) -> {ROWS}
        %r = tosa.reciprocal %total : ({ROWS}) -> {ROWS}
        %p = tosa.mul %e, %r, %shift : ({SCORES}, {ROWS}, tensor<1xi8>) -> {SCORES}
        %o = tosa.matmul %p, %v, %zero, %zero
            : ({SCORES}, tensor<?x?x8xf32>, {ZERO_POINTS}) -> tensor<?x?x8xf32>
        %log = tosa.log %total : ({ROWS}) -> {ROWS}
        %lse = tosa.add %log, %peak : ({ROWS}, {ROWS}) -> {ROWS}
        return %o, %lse : tensor<?x?x8xf32>, {ROWS}
      }}""")


def plain_shapes(groups, queries, keys):
    return [(groups, queries, 8), (groups, 8, keys), (groups, keys, 8)]


def check_sizes(source, shapes=plain_shapes):
    """Gives the one fused op."""
    module = fused(source)
    assert not ops(module, "tosa.matmul")
    for sizes in SIZES:
        assert not check(source, module, shapes=shapes(*sizes)).kept_nans
    (op,) = ops(module)
    return op


def test_no_mask():
    assert check_sizes(graph()).lse is not None


def diagonal(spread):
    return f"""
        %past = arith.subi %sk, %sq : index
        %narrow = arith.index_cast %past : index to i32
        %offset = {spread} : tensor<1x1x1xi32>
        %last = tosa.add %i, %offset : (tensor<1x?x1xi32>, tensor<1x1x1xi32>) -> tensor<1x?x1xi32>
        %causal = tosa.greater_equal %last, %j : (tensor<1x?x1xi32>, tensor<1x1x?xi32>) -> tensor<1x?x?xi1>"""


@pytest.mark.parametrize("spread", ["tensor.splat %narrow", "tensor.from_elements %narrow"])
def test_window_aligned_to_the_last_key(spread):
    window = """
        %width = "tosa.const"() <{values = dense<4> : tensor<1x1x1xi32>}> : () -> tensor<1x1x1xi32>
        %before = tosa.sub %last, %width : (tensor<1x?x1xi32>, tensor<1x1x1xi32>) -> tensor<1x?x1xi32>
        %recent = tosa.greater %j, %before : (tensor<1x1x?xi32>, tensor<1x?x1xi32>) -> tensor<1x?x?xi1>
        %visible = tosa.logical_and %causal, %recent
            : (tensor<1x?x?xi1>, tensor<1x?x?xi1>) -> tensor<1x?x?xi1>"""
    op = check_sizes(graph(visible=diagonal(spread) + window))
    assert op.causal and op.prefix_offset and op.localWindow.get_values() == (3, 0)
    assert not op.mask_body.blocks


def test_a_length_inside_the_mask_region():
    first_key = """
        %one = "tosa.const"() <{values = dense<1> : tensor<1x1x1xi32>}> : () -> tensor<1x1x1xi32>
        %early = tosa.greater %one, %j : (tensor<1x1x1xi32>, tensor<1x1x?xi32>) -> tensor<1x1x?xi1>
        %visible = tosa.logical_or %causal, %early
            : (tensor<1x?x?xi1>, tensor<1x1x?xi1>) -> tensor<1x?x?xi1>"""
    assert check_sizes(graph(visible=diagonal("tensor.splat %narrow") + first_key)).mask_body.blocks


def merged_heads(name, spelling, repeats):
    """[batch, position, head, 8] as [batch x head, position, 8], with each head repeated."""
    heads = 6 // repeats
    single, wide = (f"tensor<?x{heads}x{count}x?x8xf32>" for count in (1, repeats))
    text = f"""
        %{name}_t = tosa.transpose %{name}_in {{perms = array<i32: 0, 2, 1, 3>}}
            : (tensor<?x?x{heads}x8xf32>) -> tensor<?x{heads}x?x8xf32>
        %{name}_b = tensor.dim %{name}_in, %c0 : tensor<?x?x{heads}x8xf32>
        %{name}_s = tensor.dim %{name}_in, %c1 : tensor<?x?x{heads}x8xf32>
        %{name}_1 = tensor.expand_shape %{name}_t [[0], [1, 2], [3], [4]]
            output_shape [%{name}_b, {heads}, 1, %{name}_s, 8] : tensor<?x{heads}x?x8xf32> into {single}
        {shape(f"%{name}_times", 1, 1, repeats, 1, 1)}
        %{name}_r = tosa.tile %{name}_1, %{name}_times : ({single}, !tosa.shape<5>) -> {wide}
        """
    if spelling == "collapse":
        return f"""{text}%{name} = tensor.collapse_shape %{name}_r [[0, 1, 2], [3], [4]]
            : {wide} into tensor<?x?x8xf32>"""
    return f"""{text}{shape(f"%{name}_rest", -1)}
        {shape(f"%{name}_depth", 8)}
        %{name}_length = tosa.dim %{name}_r {{axis = 3 : i32}} : ({wide}) -> !tosa.shape<1>
        %{name}_shape = tosa.concat_shape %{name}_rest, %{name}_length, %{name}_depth
            : (!tosa.shape<1>, !tosa.shape<1>, !tosa.shape<1>) -> !tosa.shape<3>
        %{name} = tosa.reshape %{name}_r, %{name}_shape : ({wide}, !tosa.shape<3>) -> tensor<?x?x8xf32>"""


@pytest.mark.parametrize("spelling", ["collapse", "reshape"])
def test_grouped_heads_are_views(spelling):
    arguments = "%q_in: tensor<?x?x6x8xf32>, %k_in: tensor<?x?x2x8xf32>, %v_in: tensor<?x?x2x8xf32>"
    before = [merged_heads(name, spelling, repeats) for name, repeats in (("q", 1), ("k", 3), ("v", 3))]
    before.append(
        "%kt = tosa.transpose %k {perms = array<i32: 0, 2, 1>} : (tensor<?x?x8xf32>) -> tensor<?x8x?xf32>"
    )
    source = graph(
        arguments, "\n".join(before), diagonal("tensor.splat %narrow").replace("%causal", "%visible")
    )
    op = check_sizes(
        source, lambda batch, queries, keys: [(batch, queries, 6, 8), *[(batch, keys, 2, 8)] * 2]
    )
    assert op.heads_per_kv == 3 and op.causal
    assert not ops(op.parent_op(), "tosa.tile")


def test_a_flat_buffer_whose_length_is_inferred():
    arguments = "%flat: tensor<?xf32>, %kt: tensor<?x8x?xf32>, %v: tensor<?x?x8xf32>"
    source = graph(arguments, reshape("%q", "%flat", "tensor<?xf32>", (2, -1, 8), "tensor<?x?x8xf32>"))
    check_sizes(source, lambda _, queries, keys: [(16 * queries,), (2, 8, keys), (2, keys, 8)])
    with pytest.raises(ValueError, match="the number of elements would change"):
        attnc.compile(source)(torch.zeros(17), torch.zeros(2, 8, 3), torch.zeros(2, 3, 8))


def test_a_cache_that_grows():
    arguments = "%q: tensor<?x?x8xf32>, %kt: tensor<?x8x?xf32>, %old: tensor<?x?x8xf32>"
    grow = """%v = tosa.concat %old, %q {axis = 1 : i32}
        : (tensor<?x?x8xf32>, tensor<?x?x8xf32>) -> tensor<?x?x8xf32>"""
    source = graph(arguments, grow, diagonal("tensor.splat %narrow").replace("%causal", "%visible"))
    op = check_sizes(source, lambda g, queries, past: [(g, queries, 8), (g, 8, past + queries), (g, past, 8)])
    assert op.causal


def test_extents_are_checked_before_any_kernel():
    module = fused(graph())
    names = [op.name for op in module.walk()]
    assert "cf.assert" not in names[names.index("rock.attention") :]
    with pytest.raises(ValueError, match="run-time extents of its operands differ"):
        attnc.compile(module)(torch.zeros(2, 3, 8), torch.zeros(2, 8, 5), torch.zeros(2, 6, 8))


def test_splat_and_from_elements_outside_kernels():
    source = attnc.parse("""
      func.func @main(%x: tensor<?xf32>) -> (tensor<2x?xi32>, tensor<2x1xi32>) {
        %c0 = arith.constant 0 : index
        %seven = arith.constant 7 : i32
        %n = tensor.dim %x, %c0 : tensor<?xf32>
        %m = arith.index_cast %n : index to i32
        %splat = tensor.splat %m[%n] : tensor<2x?xi32>
        %pair = tensor.from_elements %seven, %m : tensor<2x1xi32>
        return %splat, %pair : tensor<2x?xi32>, tensor<2x1xi32>
      }""")
    expected = [[[3] * 3] * 2, [[7], [3]]]
    assert [x.tolist() for x in attnc.compile(source)(torch.zeros(3))] == expected
    assert [x.tolist() for x in attnc.reference.run(source, [np.zeros(3)])] == expected
