"""Verification accepts what a right kernel computes, and nothing that a wrong one does."""

import numpy as np
import pytest
from attnc.dialects.functions import entry_function
from attnc.dialects.parser import parse
from attnc.dialects.printer import to_text
from attnc.reference.numerics import round_to
from attnc.reference.verification import TOLERANCES, tolerances, verify
from attnc.tools.attn_gen import generate
from xdsl.dialects.builtin import bf16, f16, f32

HEADS, ROWS, KEYS, DEPTH = 4, 48, 256, 32
SAMPLED = 300_000
"""A budget under which these graphs are too large to check whole."""


def source(element, masking="select"):
    """Attention with an LSE, spelled out in `element` throughout, under a mask that is an argument."""
    shapes = {"q": (ROWS, DEPTH), "k": (DEPTH, KEYS), "v": (KEYS, DEPTH), "s": (ROWS, KEYS), "r": (ROWS, 1)}
    q, k, v, s, r = (f"tensor<{HEADS}x{rows}x{columns}x{element}>" for rows, columns in shapes.values())
    mask, one, cell = s.replace(str(element), "i1"), f"tensor<1x{element}>", f"tensor<1x1x1x{element}>"
    infinity = {f32: "0xFF800000", f16: "0xFC00", bf16: "0xFF80"}[element]
    masked = {
        "select": f"%masked = tosa.select %mask, %scores, %fill : ({mask}, {s}, {cell}) -> {s}",
        "add": f"""%bias = tosa.select %mask, %nothing, %fill : ({mask}, {cell}, {cell}) -> {s}
                   %masked = tosa.add %scores, %bias : ({s}, {s}) -> {s}""",
    }[masking]
    return parse(f"""
    func.func @f(%q: {q}, %k: {k}, %v: {v}, %mask: {mask}) -> ({q}, {r}) {{
      %zero = arith.constant dense<0.0> : {one}
      %shift = arith.constant dense<0> : tensor<1xi8>
      %nothing = arith.constant dense<0.0> : {cell}
      %fill = arith.constant dense<{infinity}> : {cell}
      %scores = tosa.matmul %q, %k, %zero, %zero : ({q}, {k}, {one}, {one}) -> {s}
      {masked}
      %peak = tosa.reduce_max %masked {{axis = 2 : i32}} : ({s}) -> {r}
      %shifted = tosa.sub %masked, %peak : ({s}, {r}) -> {s}
      %weights = tosa.exp %shifted : ({s}) -> {s}
      %total = tosa.reduce_sum %weights {{axis = 2 : i32}} : ({s}) -> {r}
      %inverse = tosa.reciprocal %total : ({r}) -> {r}
      %shares = tosa.mul %weights, %inverse, %shift : ({s}, {r}, tensor<1xi8>) -> {s}
      %out = tosa.matmul %shares, %v, %zero, %zero : ({s}, {v}, {one}, {one}) -> {q}
      %log = tosa.log %total : ({r}) -> {r}
      %lse = tosa.add %log, %peak : ({r}, {r}) -> {r}
      return %out, %lse : {q}, {r}
    }}""")


def window(width=128, last=200):
    row, key = np.indices((ROWS, KEYS))
    newest = last - (ROWS - 1) + row
    return np.tile((key <= newest) & (key > newest - width), (HEADS, 1, 1))


def inputs(element, score_size=1.0):
    generator = np.random.default_rng(0)
    q, k, v = (
        generator.normal(size=(HEADS, *shape)) for shape in ((ROWS, DEPTH), (DEPTH, KEYS), (KEYS, DEPTH))
    )
    return [round_to(array, element) for array in (q * score_size / DEPTH**0.5, k, v)] + [window()]


def kernel(element, q, k, v, mask):
    """As a kernel computes: in f32, but for the weights, which enter the second product in V's type."""
    with np.errstate(all="ignore"):
        scores = np.where(mask, q.astype(np.float32) @ k.astype(np.float32), -np.inf)
        peak = np.maximum(scores.max(-1, keepdims=True), -1e30)
        weights = np.exp(scores - peak)
        total = weights.sum(-1, keepdims=True)
        v = np.where(mask.any(1)[..., None], v, 0).astype(np.float32)
        out = round_to(weights, element).astype(np.float32) @ v / np.where(total == 0, 1, total)
        return [round_to(out, element), round_to(np.log(total) + peak, element)]


each_type = pytest.mark.parametrize("element", [f32, f16, bf16], ids=str)
whole_and_sampled = pytest.mark.parametrize("options", [{}, {"budget": SAMPLED}], ids=["whole", "sampled"])


@each_type
@whole_and_sampled
@pytest.mark.parametrize("score_size", [1, 12])
def test_a_right_kernel_passes(element, options, score_size):
    arguments = inputs(element, score_size)
    verdict = verify(source(element), arguments, kernel(element, *arguments), **options)
    assert verdict.ok, str(verdict)
    assert ("sampled" in str(verdict)) == bool(options)
    assert verdict.comparisons[0].tolerance_used < 0.5


@each_type
@whole_and_sampled
@pytest.mark.parametrize("width", [127, 129])
def test_one_wrong_key_fails(element, options, width):
    arguments = inputs(element)
    assert not verify(
        source(element), arguments, kernel(element, *arguments[:3], window(width)), **options
    ).ok


@each_type
@whole_and_sampled
@pytest.mark.parametrize("head", range(HEADS))
def test_one_wrong_head_fails(element, options, head):
    q, k, v, mask = arguments = inputs(element)
    v = v.copy()
    v[head] = v[head - 1]
    verdict = verify(source(element), arguments, kernel(element, q, k, v, mask), **options)
    assert not verdict.ok and f"at [{head}, " in str(verdict)


def test_tf32_fails():
    arguments = inputs(f32)
    coarse = [round_to(array, f16) for array in arguments[:3]]  # f16 has TF32's ten bits.
    assert not verify(source(f32), arguments, kernel(f32, *coarse, arguments[3])).ok


@whole_and_sampled
@pytest.mark.parametrize("wrong", [np.nan, np.inf])
@pytest.mark.parametrize("corner", [0, -1])
def test_a_nan_in_the_first_or_last_row_fails(options, wrong, corner):
    arguments = inputs(f16)
    results = kernel(f16, *arguments)
    results[0][corner, corner, corner] = wrong
    assert not verify(source(f16), arguments, results, **options).ok


@pytest.mark.parametrize("masking", ["select", "add"])
def test_empty_rows_and_hidden_garbage_give_numbers(masking):
    _, k, v, mask = arguments = inputs(f16)
    mask[:, 5] = False
    k[:, :, 201:], v[:, 201:], k[:, :, :10], v[:, :10] = np.nan, np.nan, np.inf, -np.inf
    module, (out, lse) = source(f16, masking), kernel(f16, *arguments)
    assert (out[:, 5] == 0).all() and (lse[:, 5] == -np.inf).all()
    verdict = verify(module, arguments, [out, lse])
    assert verdict.ok and verdict.kept_nans == 0, str(verdict)

    out[0, 5, 0] = np.nan  # As in the source, so it is right where the graph is not fused.
    verdict = verify(module, arguments, [out, lse])
    assert verdict.ok and verdict.kept_nans == 1
    out[0, 5, 0] = 0.01
    assert not verify(module, arguments, [out, lse]).ok


@pytest.mark.parametrize("masking", ["select", "add"])
@pytest.mark.parametrize("operand", [0, 1, 2], ids=["query", "key", "value"])
def test_a_visible_nan_must_stay(masking, operand):
    arguments = inputs(f16, score_size=40)  # Most weights underflow, which does not make their keys hidden.
    arguments[operand][[(0, 3, 0), (0, 0, 100), (0, 100, 0)][operand]] = np.nan
    module, results = source(f16, masking), kernel(f16, *arguments)
    assert verify(module, arguments, results).ok
    assert not verify(module, arguments, kernel(f16, *map(np.nan_to_num, arguments))).ok


def test_recorded_results_and_shapes_are_checked():
    module, arguments = source(f32), inputs(f32)
    out, lse = results = kernel(f32, *arguments)
    assert verify(module, arguments, results, {0: out, 1: lse}).ok
    assert "out1 differs from the recorded result" in str(verify(module, arguments, results, {1: lse + 0.01}))
    for wrong, message in (([out], "1 result(s), not 2"), ([out, lse[1:]], "out1 has shape [3, 48, 1]")):
        verdict = verify(module, arguments, wrong)
        assert not verdict.ok and message in str(verdict)


def test_the_tolerance_follows_the_narrowest_type_on_the_way():
    function = entry_function(
        parse("""
        func.func @f(%x: f32) -> (f32, f32, i1) {
          %narrow = arith.truncf %x : f32 to bf16
          %wide = arith.extf %narrow : bf16 to f32
          %less = arith.cmpf olt, %wide, %x : f32
          %chosen = arith.select %less, %x, %x : f32
          return %wide, %chosen, %less : f32, f32, i1
        }""")
    )
    assert tolerances(function) == [TOLERANCES[bf16], TOLERANCES[f32], 0]


def test_the_tolerance_grows_with_matmuls_in_a_row():
    matrix, one = "tensor<1x2x2xf32>", "tensor<1xf32>"
    types = f"({matrix}, {matrix}, {one}, {one}) -> {matrix}"
    body = "\n".join(f"%x{step + 1} = tosa.matmul %x{step}, %x0, %zero, %zero : {types}" for step in range(5))
    results = f"{matrix}, {matrix}"
    text = (
        f"func.func @f(%x0: {matrix}, %zero: {one}) -> ({results}) {{ {body} return %x2, %x5 : {results} }}"
    )
    assert tolerances(entry_function(parse(text))) == [TOLERANCES[f32], 2 * TOLERANCES[f32]]


@whole_and_sampled
def test_lengths_known_only_at_run_time(options):
    module = parse(to_text(source(f16)).replace(f"x{ROWS}x", "x?x").replace(f"x{KEYS}x", "x?x"))
    arguments = inputs(f16)
    assert verify(module, arguments, kernel(f16, *arguments), **options).ok
    assert not verify(module, arguments, kernel(f16, *arguments[:3], window(127)), **options).ok


def test_a_large_rock_attention_is_sampled():
    groups, length = 64, 2**15
    flags = f"-num_heads_q {groups} -seq_len_q {length} -seq_len_k {length} -head_dim_qk 2 -causal"
    module, rows = generate(flags.split()), np.arange(length, dtype=np.float32)[:, None]
    q, k, v = (
        np.broadcast_to(np.float32(0), (groups, length, 2)),
        np.ones((1, 2, length)),
        rows[None] + [0, 0],
    )
    for shift, is_right in ((0, True), (1, False)):
        means = np.broadcast_to((rows + shift) / 2, q.shape)
        assert verify(module, [q, k, v], [means], budget=2**24).ok == is_right
