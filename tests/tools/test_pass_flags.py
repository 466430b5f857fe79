"""Pass flags and their options, as attn-opt reads them."""

from dataclasses import dataclass

import pytest
from attnc.tools import pass_flags
from attnc.tools.attn_opt import AttnOpt
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException


@dataclass(frozen=True)
class Fuse(ModulePass):
    name = "tosa-to-rock"
    mask_threshold: float | None = None
    arch: str = "cpu"

    def apply(self, ctx, op):
        raise AssertionError("these tests only read flags")


@pytest.fixture(autouse=True)
def one_pass(monkeypatch):
    monkeypatch.setattr(pass_flags, "all_passes", lambda: {Fuse.name: Fuse})


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--tosa-to-rock"], [Fuse(None, "sm_90")]),
        (["-tosa-to-rock=mask-threshold=-10000"], [Fuse(-1e4, "sm_90")]),
        (["--tosa-to-rock=mask-threshold=-1e4 arch=sm_80"], [Fuse(-1e4, "sm_80")]),
        (["--tosa-to-rock={mask-threshold=-inf}"], [Fuse(float("-inf"), "sm_90")]),
        (
            ["-p", "tosa-to-rock{arch=a},tosa-to-rock{arch=b}", "--tosa-to-rock=arch=c"],
            [Fuse(None, a) for a in "abc"],
        ),
        (["--explain", "--tosa-to-rock"], []),
    ],
)
def test_passes(flags, expected):
    tool = AttnOpt([*flags, "a.mlir"])
    assert (list(tool.pipeline.passes), tool.args.input_file) == (expected, "a.mlir")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tosa-to-rok"], "did you mean 'tosa-to-rock'"),
        (["--tosa-to-rock=limit=1"], r"unknown option 'limit' \(it has: mask-threshold, arch\)"),
        (["--tosa-to-rock=mask-threshold=low"], "tosa-to-rock: could not convert"),
        (["-p", "tosa-to-rock{"], "bad pipeline"),
        (["-t", "ptx"], "invalid choice: 'ptx'"),
        (["-t", "{"], "invalid choice: '{'"),
        (["-t", "triton", "--explain"], "cannot be used with -t"),
        (["a.mlir", "b.mlir"], "unrecognized arguments: b.mlir"),
    ],
)
def test_bad_flags(flags, message):
    with pytest.raises(DiagnosticException, match=message):
        AttnOpt(flags)
