"""Real graphs through attn-run: the right result, from as many kernels as the graph has attention."""

import os
from pathlib import Path

import attnc
import pytest
from attnc.tools import attn_run
from support.corpus import corpus_files

KERNELS = {
    "self-attention-scale-and-bias": 0,  # Its softmax is over the queries.
    "softmax_over_queries": 0,
    "shared_mask": 2,
}
"""The other graphs have one."""

MISLEADING_RECORDS = ("mixr-attention-lse", "mixr-attention-gqa-scale-bias")
"""They align a multibroadcast as NumPy would, which contradicts the strides of its result."""

EXTRA_GRAPHS = [
    pytest.param(path, id=f"{path.parent.name}/{path.stem}")
    for folder in filter(None, os.environ.get("ATTNC_EXTRA_GRAPHS", "").split(os.pathsep))
    for path in sorted(Path(folder).rglob("*.mlir"))
] or [pytest.param(None, marks=pytest.mark.skip(reason="ATTNC_EXTRA_GRAPHS names no folder of graphs"))]


def check_run(path, kernels, device, capsys):
    record = path.with_suffix(".npz")
    inputs = ["--inputs", str(record)] if record.exists() and path.stem not in MISLEADING_RECORDS else []
    status = attn_run.run([str(path), "--device", device, "--verify", *inputs])
    report = capsys.readouterr().out
    assert status == 0 and "verify: PASSED" in report, report
    assert f"kernels: {kernels}\n" in report
    assert "are kept" not in report


@pytest.mark.parametrize("path", corpus_files())
def test_corpus(path, device, capsys):
    check_run(path, KERNELS.get(path.stem, 1), device, capsys)


@pytest.mark.parametrize("path", EXTRA_GRAPHS)
def test_further_graphs(path, device, capsys):
    """Each softmax in them is taken to be attention."""
    module = attnc.load(path)
    attnc.passes.MigraphxToTosa().apply(attnc.context(), module)
    sums = [op for op in module.walk() if op.name == "tosa.reduce_sum"]
    softmaxes = sum(getattr(op.operands[0].owner, "name", "") == "tosa.exp" for op in sums)
    check_run(path, softmaxes, device, capsys)
