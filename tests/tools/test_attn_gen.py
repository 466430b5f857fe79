"""attn-gen's errors, in process. What it prints is checked under tests/lit/attn-gen."""

import pytest
from attnc.tools.attn_gen import generate
from xdsl.utils.exceptions import DiagnosticException


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-num_heads_q 0", "numHeadsQ must be positive"),
        ("-num_heads_q 3 -num_heads_kv 2", "numHeadsQ is not divisible by numHeadsKV"),
        ("-split_kv -1", "splitKV must be positive"),
        ("-split_kv 2", "splitKV needs an LSE result"),
        ("-local_window 3", "localWindow must be [left, right]"),
        ("-local_window -2,0", "localWindow must be [left, right]"),
        ("-g 3 -current_seq_len 1,2", "-current_seq_len has 2 values, but -g is 3"),
        ("-prefix_offset 1,", "expected an integer"),
        ("-current_seq_len 2147483648", "expected an integer"),
        ("-causal=maybe", "expected true or false"),
        ("-softcap nan", "expected a positive number"),
        ("-transBias", "-transBias needs -with-attn-bias"),
        ("-g 2 -row_starts 0,5", "-row_starts needs 3 values, since -g is 2"),
        ("-row_starts 5,4", "-row_starts must ascend"),
        ("-row_starts 0,129", "at most -seq_len_q, 128"),
        ("-row_starts 0,4 -split_kv 2 -return_lse", "rowStarts cannot be combined with splitKV"),
        ("-page_size 0", "expected an integer from 1"),
        ("-t i8 -kv_dtype f8", "-kv_dtype needs a float type for -t"),
        ("-t i8 -append", "the appended keys must hold f16, bf16 or f32"),
        ("-t f8", "invalid choice"),
        ("-seq_len_k", "expected one argument"),
        ("-local 1,2", "unknown flag -local"),
    ],
)
def test_bad_flags(flags, message):
    with pytest.raises(DiagnosticException) as error:
        generate(flags.split())
    assert message in str(error.value) and "\n" not in str(error.value)
