"""The reference against results that PyTorch, LLVM and a separate reading of the text have recorded."""

import numpy as np
import pytest
from attnc import reference
from attnc.dialects import context
from attnc.dialects.functions import entry_function
from attnc.dialects.parser import load
from attnc.dialects.types import shape_of
from attnc.passes.migraphx_to_tosa import MigraphxToTosa
from attnc.reference.fused import FusedEvaluator
from attnc.reference.interpreter import Evaluator, body_and_results, execute
from attnc.reference.parts import extents, volume, within
from attnc.reference.sampling import BUDGET, Graph, placeholder
from attnc.reference.verification import tolerances, verify
from attnc.runtime.arrays import to_numpy
from attnc.runtime.drawing import draw_arguments
from support.corpus import SHARED, corpus_files, needs_corpus

RECORDED = [
    case for case in corpus_files() if not case.values[0] or case.values[0].with_suffix(".npz").exists()
]


def load_as_tosa(path):
    module = load(path)
    MigraphxToTosa().apply(context(), module)
    return module


@pytest.mark.parametrize("path", RECORDED)
def test_recorded_results(path, request):
    if path.stem in ("mixr-attention-lse", "mixr-attention-gqa-scale-bias"):
        reason = "the record aligns a multibroadcast as NumPy would, not by the result's zero strides"
        request.applymarker(pytest.mark.xfail(reason=reason))
    module = load_as_tosa(path)
    function = entry_function(module)
    body, values = body_and_results(function)
    with np.load(path.with_suffix(".npz")) as arrays:
        arguments = [arrays[f"arg{index}"] for index in range(len(function.args))]
        recorded = {index: arrays[f"out{index}"] for index in range(len(values))}

    results = reference.run(module, arguments)
    for result, expected, tolerance in zip(results, recorded.values(), tolerances(function), strict=True):
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        scale = np.abs(expected[np.isfinite(expected)]).max()
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance * scale)

    # What a kernel would compute must pass, against the reference and against the record.
    known = dict(zip(function.args, arguments, strict=True))
    fused = execute(body, known, FusedEvaluator(function).evaluate, values)
    verdict = verify(module, arguments, fused, recorded)
    assert verdict.ok, str(verdict)


@pytest.mark.parametrize("path", corpus_files())
def test_samples_agree_with_the_whole(path):
    module = load_as_tosa(path)
    function = entry_function(module)
    drawn = draw_arguments(function, [shape_of(argument) for argument in function.args], seed=0)
    arguments = [to_numpy(tensor) for tensor in drawn]
    results, graph = reference.run(module, arguments), Graph(function, arguments)
    assert all(np.isfinite(result).mean() > 0.5 for result in results), "the drawn inputs hide everything"
    for (index,), sample in graph.samples(budget=1):
        ((_, box),), ((part,),) = sample.boxes, sample.evaluate(Evaluator())
        np.testing.assert_allclose(
            part, results[index][within(box)], rtol=tolerances(function)[index], atol=1e-6
        )


@needs_corpus
def test_benchmark_graphs_are_sampled_widely_and_cheaply():
    paths = sorted(SHARED.glob("bench/graphs/*.mlir"))
    assert paths
    for path in paths:
        function = entry_function(load(path))
        graph = Graph(function, [placeholder(shape_of(argument), argument) for argument in function.args])
        samples = [sample for _, sample in graph.samples()]
        assert sum(sample.cost for sample in samples) < 3 * BUDGET, path
        assert max(sample.largest for sample in samples) < 2**26, path
        boxes, shape = [sample.boxes[0][1] for sample in samples], shape_of(graph.results[0])
        assert all(extents(box)[-1] == shape[-1] and volume(box) for box in boxes), path
        for axis, extent in enumerate(shape):
            seen = {index for box in boxes for index in box[axis]}
            assert {0, extent - 1} <= seen and len(seen) >= min(extent, 8), (path, axis)
