"""attn-run, called in process, since every new process would import PyTorch again."""

import io
import sys

import attnc
import numpy as np
import pytest
from attnc.dialects.printer import to_text
from attnc.tools import attn_run
from attnc.tools.attn_gen import generate

DECODE = "-t f16 -g 2 -num_heads_q 2 -seq_len_q 1 -seq_len_k 40 -head_dim_qk 16 -current_seq_len 9,39"
DOUBLE = """func.func @f(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %y = tosa.add %x, %x : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}"""
FIRST_ELEMENTS = """func.func @f(%n: index, %x: tensor<?xf32>) -> tensor<?xf32> {
  %y = rock.view %x by affine_map<(d0) -> (d0)> sizes(%n) : tensor<?xf32> to tensor<?xf32>
  return %y : tensor<?xf32>
}"""
MOVED_FLOAT8 = """!f8 = tensor<1x2x2xf8E4M3FN>
func.func @f(%x: tensor<1x2x2xf32>, %rows: tensor<1x2xi32>) -> !f8 {
  %0 = tosa.cast %x : (tensor<1x2x2xf32>) -> !f8
  %1 = tosa.gather %0, %rows : (!f8, tensor<1x2xi32>) -> !f8
  %2 = tosa.reverse %1 {axis = 2 : i32} : (!f8) -> !f8
  %3 = tosa.scatter %0, %rows, %2 : (!f8, tensor<1x2xi32>, !f8) -> !f8
  return %3 : !f8
}"""
MIGRAPHX = """func.func @f(%x: !migraphx.shaped<2x3xf32, 1x2>) -> !migraphx.shaped<2x3xf32, 3x1> {
  %y = migraphx.exp %x : <2x3xf32, 1x2> -> <2x3xf32, 3x1>
  return %y : !migraphx.shaped<2x3xf32, 3x1>
}"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the tool in an empty folder with `graph` on stdin; gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(graph, flags):
        monkeypatch.setattr(sys, "argv", ["attn-run", *flags.split()])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(graph.encode())))
        with pytest.raises(SystemExit) as exit:
            attn_run.main()
        return exit.value.code, "".join(capsys.readouterr())

    return run


def test_a_generated_window_runs_at_the_positions_it_was_given(run):
    v = np.broadcast_to(np.arange(1, 41)[:, None], (2, 40, 16))
    np.savez("in.npz", arg0=np.zeros((4, 1, 16)), arg1=np.ones((2, 16, 40)), arg2=v)
    graph = to_text(generate(f"{DECODE} -sliding_window_size 3".split()))
    status, printed = run(graph, "- --inputs in.npz --output out.npz --verify")
    assert status == 0, printed
    assert "kernels: 1\nout0: [4, 1, 16] float16\nverify: PASSED" in printed
    assert np.load("out.npz")["out0"][:, 0, 0].tolist() == [8.5, 8.5, 38.5, 38.5]


@pytest.mark.parametrize(
    "flags",
    [
        "-t f16 -seq_len_q 1 -page_size 16 -current_seq_len 3,50,89 -sliding_window_size 20",
        "-t f16 -seq_len_q 5 -page_size 1 -kv_dtype f8 -softcap 2",
        "-t bf16 -seq_len_q 5 -kv_dtype i8 -transV",
        "-t bf16 -seq_len_q 24 -row_starts 2,3,3,21 -transQ -transO -with-attn-bias -causal",
        "-t i8 -seq_len_q 24 -row_starts 0,20,23,24 -page_size 7",
        "-t f32 -seq_len_q 2 -append -current_seq_len 0,50,90",
        "-t bf16 -seq_len_q 2 -append -kv_dtype f8 -transK -transV",
        "-t f16 -seq_len_q 24 -row_starts 2,3,3,21 -append -page_size 5 -kv_dtype i8 -prefix_offset 89,0,72",
    ],
)
def test_generated_caches_verify(run, flags):
    sizes = "-g 3 -num_heads_q 4 -num_heads_kv 2 -seq_len_k 90 -head_dim_qk 16 -head_dim_v 24 -return_lse"
    status, printed = run(to_text(generate(f"{sizes} {flags}".split())), "- --verify")
    assert status == 0 and "kernels: 1" in printed, printed
    assert printed.count("matches the reference's cache") == 2 * ("-append" in flags)


def test_a_kernel_that_appends_at_the_wrong_place_fails(run, monkeypatch):
    one_key_early = attnc.compile(generate(f"{DECODE} -append -current_seq_len 8,39".split()))
    monkeypatch.setattr(attnc, "compile", lambda module: one_key_early)
    status, printed = run(to_text(generate(f"{DECODE} -append".split())), "- --verify")
    assert status == 1 and "arg1 differs from the reference's cache in 32 of" in printed


def test_an_index_is_drawn_like_a_size_or_read_from_the_file(run):
    np.savez("in.npz", arg0=3, arg1=np.arange(9.0))
    for flags, count in (("", 77), ("--size arg0=5", 5), ("--inputs in.npz", 3)):
        status, printed = run(FIRST_ELEMENTS, f"- --verify {flags}")
        assert status == 0 and f"out0: [{count}] float32\nverify: PASSED" in printed
    for index, message in ((3.5, "in.npz: error: arg0 holds float64"), (-3, "one of its sizes is -3")):
        np.savez("in.npz", arg0=index, arg1=np.arange(9.0))
        status, printed = run(FIRST_ELEMENTS, "- --inputs in.npz")
        assert status == 1 and message in printed


def test_f8_outside_a_kernel_saturates_and_moves(run):
    np.savez("in.npz", arg0=np.float32([[[1e4, 17], [-np.inf, 0.3]]]), arg1=[[1, 0]])
    status, printed = run(MOVED_FLOAT8, "- --inputs in.npz --output out.npz --verify")
    assert status == 0, printed
    assert np.load("out.npz")["out0"].tolist() == [[[16, 448], [0.3125, -448]]]


def test_a_wrong_kernel_fails(run, monkeypatch):
    one_key_more = attnc.compile(generate(f"{DECODE} -sliding_window_size 4".split()))
    monkeypatch.setattr(attnc, "compile", lambda module: one_key_more)
    status, printed = run(to_text(generate(f"{DECODE} -sliding_window_size 3".split())), "- --verify")
    assert status == 1 and "verify: FAILED\n  out0 differs from the reference" in printed


def test_recorded_results_are_compared(run):
    for recorded, status in ((2, 0), (2.01, 1)):
        np.savez("in.npz", arg0=np.ones((2, 3), np.float32), out0=np.full((2, 3), recorded, np.float32))
        outcome = run(DOUBLE, "- --inputs in.npz --verify")
        assert outcome[0] == status and "the recorded result" in outcome[1]


def test_seeds_and_sizes(run):
    def result(flags):
        assert run(DOUBLE, f"- --verify --output out.npz {flags}")[0] == 0
        return np.load("out.npz")["out0"]

    assert np.array_equal(result(""), result("--seed 0")) and not np.array_equal(
        result(""), result("--seed 1")
    )
    assert [result(flags).shape for flags in ("", "--size 5", "--size arg0=2,0")] == [
        (77, 77),
        (5, 5),
        (2, 0),
    ]


def test_migraphx_arguments_have_their_logical_shapes(run):
    status, printed = run(MIGRAPHX, "- --verify")
    assert status == 0 and "out0: [2, 3] float32\nverify: PASSED" in printed


def test_times_on_the_cpu_are_labelled(run):
    status, printed = run(DOUBLE, "- --benchmark --device cpu")
    assert status == 0 and "ms in the interpreter" in printed


@pytest.mark.parametrize(
    ("graph", "flags", "message"),
    [
        ("", "absent.mlir", "absent.mlir: error: cannot read the file"),
        (DOUBLE[:90], "-", "<stdin>:2:"),
        (DOUBLE, "- --inputs absent.npz", "absent.npz: error: cannot read the file"),
        (DOUBLE, "- --output absent/out.npz", "absent/out.npz: error: cannot write the file"),
        (DOUBLE, "- --inputs in.npz --seed 1", "cannot be combined with --inputs"),
        (DOUBLE, "- --size arg1=3", "there is no arg1"),
        (DOUBLE, "- --size arg0=3", "arg0 takes 2 size(s), not 1"),
        (DOUBLE, "- --seed -1", "expected an integer"),
        (
            FIRST_ELEMENTS,
            "- --size arg1=4",
            "<stdin>:2:3: error: rock.view cannot be evaluated: the view reads",
        ),
    ],
    ids=range(9),
)
def test_errors(run, graph, flags, message):
    status, printed = run(graph, flags)
    assert status == 1 and message in printed and printed.count("error:") == 1
