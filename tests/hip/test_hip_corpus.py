"""The HIP C++ of every fused op in the corpus and the yardstick gives the right results.

On a GPU all are run. The emulator takes them only with --whole-corpus, and leaves out the yardstick.
"""

import attnc
import pytest
import torch
from attnc.dialects.diagnostics import CompileError
from attnc.dialects.functions import entry_function
from attnc.dialects.types import shape_of
from attnc.runtime.drawing import draw_arguments
from support.corpus import corpus_files, yardstick_files
from support.fused_ops import fused_ops_alone
from support.hip import check_library, emulated, on_gpu


def check_file(path, build, device):
    attnc.passes.MigraphxToTosa().apply(attnc.context(), module := attnc.load(path))
    function = entry_function(module)
    arguments = draw_arguments(function, [*map(shape_of, function.args)], 0, device)
    try:
        parts = [(module, build(module), arguments)]
    except CompileError as error:
        if "is outside attention" not in str(error):
            raise
        parts = [(alone, build(alone), inputs) for alone, inputs in fused_ops_alone(module, arguments)]
    if not parts:
        pytest.skip("the graph has no attention")
    for part in parts:
        check_library(*part)


@pytest.mark.gpu_only
@pytest.mark.parametrize("path", yardstick_files() + corpus_files())
def test_on_the_gpu(path, device):
    check_file(path, on_gpu, device)
    torch.cuda.empty_cache()  # Other test processes share the GPU.


@pytest.mark.whole_corpus
@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx1201", "sm_90"])
@pytest.mark.parametrize("path", corpus_files())
def test_in_the_emulator(path, arch):
    check_file(path, lambda module: emulated(module, arch), "cpu")
