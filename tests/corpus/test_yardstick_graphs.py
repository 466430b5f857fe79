"""The exported graphs of the benchmark, at full size: one kernel each, and no large temporary."""

import attnc
import pytest
import torch
from attnc.dialects.functions import entry_function
from attnc.dialects.types import shape_of
from attnc.reference.verification import verify
from attnc.runtime.arrays import HostView
from attnc.runtime.drawing import draw_arguments
from support.corpus import yardstick_files
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile


@pytest.mark.gpu_only
@pytest.mark.parametrize("path", yardstick_files())
def test_one_kernel_and_no_copy(path, device):
    module = attnc.load(path)
    function = entry_function(module)
    arguments = draw_arguments(function, [shape_of(argument) for argument in function.args], 0, device)
    compiled = attnc.compile(module)
    verdict = verify(module, [*map(HostView, arguments)], [HostView(compiled(*arguments))])
    assert verdict.ok and not verdict.kept_nans, str(verdict)

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    out = compiled(*arguments)
    assert torch.cuda.max_memory_allocated() - before - out.nbytes < arguments[1].nbytes / 4

    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        compiled(*arguments)
        torch.cuda.synchronize()
    launched = [event.name for event in trace.events() if event.device_type == DeviceType.CUDA]
    assert len(launched) == 1, launched
    del arguments, out
    torch.cuda.empty_cache()  # Other test processes share the GPU.
