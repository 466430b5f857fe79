"""The meaning of the rock ops. A probe has Q = 0 and V[j] = j + 1, so a row is the mean over its keys."""

import numpy as np
import pytest
from attnc import reference
from attnc.dialects.functions import entry_function
from attnc.dialects.parser import parse
from attnc.dialects.types import shape_of
from attnc.reference.interpreter import Evaluator
from attnc.reference.parts import within
from attnc.reference.sampling import Graph
from attnc.tools.attn_gen import generate


def random_arguments(module):
    generator = np.random.default_rng(0)
    return [generator.normal(size=shape_of(argument)) for argument in entry_function(module).args]


def probe(queries, keys, flags, spoil=None):
    module = generate(f"-seq_len_q {queries} -seq_len_k {keys} -head_dim_qk 1 -return_lse {flags}".split())
    q, k, v = random_arguments(module)
    q, v = q * 0, v * 0 + np.arange(1, keys + 1)[:, None]
    if spoil:
        spoil(k[0, 0], v[0, :, 0])
    out, lse = reference.run(module, [q, k, v])
    return out.ravel().tolist(), np.exp(lse).round().ravel().tolist()


@pytest.mark.parametrize(
    ("queries", "keys", "flags", "means", "counts"),
    [
        (2, 5, "", [3, 3], [5, 5]),
        (2, 5, "-causal", [1, 1.5], [1, 2]),
        (2, 5, "-prefix_offset 3", [2.5, 3], [4, 5]),
        (4, 2, "-prefix_offset -2", [0, 0, 1, 1.5], [0, 0, 1, 2]),
        (1, 16, "-current_seq_len 9 -sliding_window_size 3", [8.5], [4]),
        (1, 16, "-g 3 -current_seq_len -1,1,17 -sliding_window_size 3", [0, 1.5, 15.5], [0, 2, 2]),
        (1, 4, f"-current_seq_len {-(2**31)} -sliding_window_size 3", [0], [0]),
        (2, 4, f"-prefix_offset {2**31 - 1}", [2.5, 2.5], [4, 4]),
        (1, 8, "-g 2 -num_heads_q 2 -current_seq_len 0,2", [1, 1, 2, 2], [1, 1, 3, 3]),
        (3, 8, "-local_window 1,2", [2, 2.5, 3.5], [3, 4, 4]),
        (3, 4, "-local_window 0,-1", [2.5, 3, 3.5], [4, 3, 2]),
        (2, 8, "-local_window 1,-1 -prefix_offset 4", [4.5, 5.5], [2, 2]),
        (1, 8, "-split_kv 4 -current_seq_len 4", [1.5, 3.5, 5, 0], [2, 2, 1, 0]),
    ],
)
def test_named_masks(queries, keys, flags, means, counts):
    assert probe(queries, keys, flags) == (means, counts)


@pytest.mark.parametrize("operand", [0, 1], ids=["key", "value"])
@pytest.mark.parametrize(("slot", "expected"), [(0, 4.5), (3, np.nan), (7, 4.5)])
def test_only_a_visible_nan_reaches_the_output(operand, slot, expected):
    def spoil(*operands):
        operands[operand][slot] = np.nan

    np.testing.assert_equal(probe(1, 8, "-current_seq_len 4 -sliding_window_size 1", spoil)[0], [expected])


def test_heads_transposes_and_scores():
    flags = "-g 2 -num_heads_q 6 -num_heads_kv 2 -seq_len_q 3 -seq_len_k 5 -head_dim_qk 4 -head_dim_v 7"
    flags += " -transQ -transK -transV -transO -with-attn-scale -with-attn-bias -transBias -softcap 2"
    module = generate(flags.split())
    q, k, v, scale, bias = arguments = random_arguments(module)
    weights = np.exp(2 * np.tanh((q.mT @ k.repeat(3, 0).mT * scale + bias.mT) / 2))
    expected = weights / weights.sum(-1, keepdims=True) @ v.repeat(3, 0).mT
    np.testing.assert_allclose(reference.run(module, arguments)[0], expected.mT, atol=1e-5)


MASK_REGION_AND_SINKS = """
func.func @f(%q: tensor<2x6x3xf32>, %k: tensor<2x3x6xf32>, %v: tensor<2x6x4xf32>, %sinks: tensor<2x6xf32>)
    -> tensor<2x6x4xf32> {
  %out = rock.attention {
    qk = %q * %k : tensor<2x6x3xf32>, tensor<2x3x6xf32>
    sinks = (%sinks : tensor<2x6xf32>)
    mask = elementwise {
      %group = rock.index 0
      %row = rock.index 1
      %key = rock.index 2
      %hidden = arith.addi %group, %row : i32
      %visible = arith.cmpi ne, %key, %hidden : i32
      rock.yield %visible : i1
    }
    softmax(qk) * %v : tensor<2x6x4xf32>
  } -> tensor<2x6x4xf32>
  return %out : tensor<2x6x4xf32>
}"""

TENSOR_REGION_WITHOUT_SOFTMAX = """
func.func @f(%a: tensor<2x3xf32>, %b: tensor<3x2xf32>, %c: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %out = rock.gemm_elementwise_gemm {
    ab = %a * %b : tensor<2x3xf32>, tensor<3x2xf32>
    ab = elementwise {
    ^bb0(%product: tensor<2x2xf32>):
      %factors = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
      %scaled = arith.mulf %product, %factors : tensor<2x2xf32>
      rock.yield %scaled : tensor<2x2xf32>
    }
    ab * %c : tensor<2x4xf32>
  } -> tensor<2x4xf32>
  return %out : tensor<2x4xf32>
}"""


def test_mask_region_and_sinks():
    module = parse(MASK_REGION_AND_SINKS)
    q, k, v, sinks = arguments = random_arguments(module)
    group, row, key = np.indices((2, 6, 6))
    weights = np.exp(q @ k) * (key != group + row)
    expected = weights @ v / (weights.sum(-1) + np.exp(sinks))[..., None]
    np.testing.assert_allclose(reference.run(module, arguments)[0], expected, atol=1e-5)


def test_tensor_region_without_softmax():
    module = parse(TENSOR_REGION_WITHOUT_SOFTMAX)
    a, b, c = arguments = random_arguments(module)
    np.testing.assert_allclose(reference.run(module, arguments)[0], a @ b * [[1, 2], [3, 4]] @ c, atol=1e-5)


SIZES = "-g 2 -num_heads_q 6 -num_heads_kv 2 -seq_len_q 9 -seq_len_k 12 -head_dim_qk 3"


@pytest.mark.parametrize("budget", [1, 40_000])
@pytest.mark.parametrize(
    "source",
    [
        f"{SIZES} -prefix_offset 1,3 -local_window 4,-1 -with-attn-bias -transBias -transO -transQ",
        f"{SIZES} -current_seq_len 5,10 -sliding_window_size 6 -split_kv 3 -return_lse -transK -t i8",
        MASK_REGION_AND_SINKS,
        TENSOR_REGION_WITHOUT_SOFTMAX,
    ],
    ids=["prefill", "split", "mask-region", "no-softmax"],
)
def test_samples_agree_with_the_whole(source, budget):
    module = generate(source.split()) if source.startswith("-") else parse(source)
    arguments = random_arguments(module)
    results = reference.run(module, arguments)
    for indices, sample in Graph(entry_function(module), arguments).samples(budget):
        for index, (_, box), part in zip(indices, sample.boxes, *sample.evaluate(Evaluator()), strict=True):
            np.testing.assert_allclose(part, results[index][within(box)], rtol=1e-6, strict=True)
