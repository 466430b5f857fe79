"""The reference on `rowStarts`, `append` and 8-bit caches, and what `verify` makes of them."""

import attnc
import numpy as np
import pytest
import torch
from attnc import reference
from attnc.dialects.functions import entry_function
from attnc.dialects.types import shape_of
from attnc.frontends import attention_op
from attnc.frontends.attention_graph import attention_module
from attnc.reference.append import after, writes_of
from attnc.reference.interpreter import Evaluator
from attnc.reference.parts import within
from attnc.reference.sampling import Graph
from attnc.reference.verification import TOLERANCES, tolerances, verify
from attnc.runtime.arrays import to_numpy
from attnc.runtime.drawing import draw_arguments
from attnc.tools.attn_gen import generate
from xdsl.dialects.builtin import f16


def problem(flags):
    module = generate(flags.split())
    function = entry_function(module)
    return module, [to_numpy(x) for x in draw_arguments(function, [*map(shape_of, function.args)], 0)]


def left_by(module, arguments):
    graph = Graph(entry_function(module), arguments)
    return after(writes_of(graph), graph)


def test_rows_are_packed_and_the_others_are_zero():
    module, (q, k, _) = problem(
        "-g 3 -seq_len_q 6 -seq_len_k 3 -head_dim_qk 1 -row_starts 1,3,3,5 -prefix_offset 0,0,1 -return_lse"
    )
    out, lse = reference.run(module, [q * 0, k, np.arange(1, 10).reshape(3, 3, 1)])
    assert out.ravel().tolist() == [0, 1, 1.5, 7.5, 8, 0]
    assert np.exp(lse).round().ravel().tolist() == [0, 1, 2, 2, 3, 0]


def test_new_keys_end_at_the_last_position_and_stay_inside_the_cache():
    module, (q, k, v, k_new, _) = problem(
        "-g 3 -seq_len_q 2 -seq_len_k 3 -head_dim_qk 1 -append -current_seq_len 0,2,3"
    )
    arguments = [q * 0, k, v * 0, k_new, np.arange(3, 21, 3).reshape(3, 2, 1)]
    assert left_by(module, arguments)[2][..., 0].tolist() == [[6, 0, 0], [0, 9, 12], [0, 0, 15]]
    assert reference.run(module, arguments)[0][:, 0, 0].tolist() == [6, 7, 5]
    assert not arguments[2].any()


def test_a_page_that_does_not_exist_is_not_written():
    module, (q, k, v, _, k_new, v_new) = problem(
        "-seq_len_q 5 -seq_len_k 6 -head_dim_qk 1 -append -page_size 2"
    )
    v_new[0, :, 0] = [1, 2, 3, 4, 5]
    left = left_by(module, [q, k, v * 0, np.array([[2, 3, 0]]), k_new, v_new])
    assert left[2].reshape(3, 2).tolist() == [[4, 5], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    ("type", "stored"), [("i8", [2, 4, 17, 127, -128]), ("f8", [2.5, 3.5, 16, 448, -448])]
)
def test_8_bits_round_to_even_and_saturate(type, stored):
    module, (q, k, v, scale, _, k_new, v_new) = problem(
        f"-seq_len_q 1 -seq_len_k 1 -head_dim_qk 5 -append -kv_dtype {type}"
    )
    v_new[:] = [5, 7, 34, 1e4, -1e4]
    (out,) = reference.run(module, [q, k, v, scale, [2], k_new, v_new])
    assert out.ravel().tolist() == [2 * x for x in stored]


def test_a_cache_of_f8_does_not_loosen_the_tolerance():
    module = generate(["-t", "f16", "-kv_dtype", "f8", "-page_size", "4"])
    assert tolerances(entry_function(module)) == [TOLERANCES[f16]]


@pytest.mark.parametrize("fault", ["not written", "written elsewhere too"])
def test_a_wrong_cache_fails_although_the_results_fit_it(fault):
    sizes = "-seq_len_q 1 -seq_len_k 8 -head_dim_qk 4 -current_seq_len 3"
    module, arguments = problem(f"{sizes} -append")
    left = left_by(module, arguments)
    assert verify(module, arguments, reference.run(module, arguments), left=left).ok
    left[2][0, 3 if fault == "not written" else 4] = arguments[2][0, 3]
    verdict = verify(module, arguments, reference.run(generate(sizes.split()), left[:3]), left=left)
    assert [x.name for x in verdict.comparisons if x.wrong] == ["arg2"]


def test_caches_are_checked_where_nothing_may_be_written():
    module, arguments = problem("-seq_len_q 1 -seq_len_k 8 -head_dim_qk 4 -current_seq_len 8 -append")
    left = [x.copy() for x in arguments]
    left[1][0, 0] += 1
    verdict = verify(module, arguments, reference.run(module, left), left=left)
    assert [(x.name, bool(x.wrong)) for x in verdict.comparisons[1:]] == [("arg1", True), ("arg2", False)]


def test_samples_of_a_ragged_batch_are_parts_of_the_whole():
    module, arguments = problem(
        "-g 3 -num_heads_q 4 -num_heads_kv 2 -seq_len_q 24 -seq_len_k 40 -head_dim_qk 4 -row_starts 5,6,6,19"
        " -page_size 3 -kv_dtype i8 -append -prefix_offset 39,0,27 -with-attn-bias -transO -return_lse"
    )
    results = reference.run(module, arguments)
    samples = list(Graph(entry_function(module), left_by(module, arguments)).samples(budget=20_000))
    assert len(samples) > 4
    for (index,), sample in samples:
        ((_, box),), ((part,),) = sample.boxes, sample.evaluate(Evaluator())
        np.testing.assert_allclose(part, results[index][within(box)], atol=1e-6)


def test_the_graph_of_a_whole_decode_step_verifies(monkeypatch):
    """It has run-time sizes and starts, a rotation, and scales that are paged too."""
    verdicts = []

    def verified(signature):
        module = attention_module(signature)

        def call(*arguments):
            before = [to_numpy(x).copy() for x in arguments]
            results = attnc.compile(module)(*arguments)
            verdicts.append(
                verify(module, before, [*map(to_numpy, results)], left=[*map(to_numpy, arguments)])
            )
            return results

        return call

    monkeypatch.setattr(attention_op, "_graphs", {})
    monkeypatch.setattr(attention_op, "_graph", verified)
    torch.manual_seed(0)
    q, k_new, v_new = (torch.randn(7, heads, 16).half() for heads in (4, 2, 2))
    k, v = (torch.randn(6, 4, 2, 16).to(torch.float8_e4m3fn) for _ in "kv")
    angles = torch.rand(12, 8) * 6
    attnc.attention(
        *(q, k, v),
        qkv_layout="thd_bshd_bshd",
        causal=True,
        return_lse=True,
        page_table=torch.tensor([[4, 0, 2], [5, 3, 1]]),
        cache_seqlens=torch.tensor([9, 2]),
        cu_seqlens_q=torch.tensor([0, 1, 6]),
        k_scale=torch.rand(6, 4, 2) + 0.5,
        v_scale=torch.rand(2) + 0.5,
        k_new=k_new,
        v_new=v_new,
        rotary_cos=angles.cos(),
        rotary_sin=angles.sin(),
    )
    (verdict,) = verdicts
    assert verdict.ok and len(verdict.comparisons) == 4, str(verdict)
