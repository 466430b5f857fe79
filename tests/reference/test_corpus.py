"""The reference against results that PyTorch, LLVM and a separate reading of the text have recorded."""

import numpy as np
import pytest
from attnc import reference
from attnc.dialects.functions import entry_function
from attnc.dialects.parser import load
from attnc.reference.fused import FusedEvaluator
from attnc.reference.interpreter import body_and_results, execute
from attnc.reference.verification import tolerance_of, verify
from support.corpus import corpus_files

RECORDED = [
    case
    for case in corpus_files("rocmlir-tosa", "torch-mlir", "traps")
    if not case.values[0] or case.values[0].with_suffix(".npz").exists()
]


@pytest.mark.parametrize("path", RECORDED)
def test_recorded_results(path):
    module = load(path)
    function = entry_function(module)
    body, values = body_and_results(function)
    with np.load(path.with_suffix(".npz")) as arrays:
        arguments = [arrays[f"arg{index}"] for index in range(len(function.args))]
        recorded = {index: arrays[f"out{index}"] for index in range(len(values))}

    results = reference.run(module, arguments)
    for index, (result, value) in enumerate(zip(results, values, strict=True)):
        expected, tolerance = recorded[index], tolerance_of(value)
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        scale = np.abs(expected[np.isfinite(expected)]).max()
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance * scale)

    # What a kernel would compute must pass, against the reference and against the record.
    known = dict(zip(function.args, arguments, strict=True))
    fused = execute(body, known, FusedEvaluator(function).evaluate, values)
    verdict = verify(module, arguments, fused, recorded)
    assert verdict.ok, str(verdict)
