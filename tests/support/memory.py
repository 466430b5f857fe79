"""Shows a kernel that reads memory which nothing wrote, or writes outside its buffers."""

import torch
from attnc.runtime import replay
from torch.overrides import TorchFunctionMode

_MARGIN = 4096
_POISON = 0xFF
"""Bytes of it make a NaN in every float type."""


class GuardedMemory(TorchFunctionMode):
    """While it is active, new tensors are full of NaN, and lie between margins that must stay so."""

    def __init__(self):
        super().__init__()
        self.buffers = []

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **(keywords or {}))
        if function not in (torch.empty, torch.empty_like, torch.empty_strided) or not result.numel():
            return result
        size = result.untyped_storage().nbytes() + 2 * _MARGIN
        self.buffers.append(torch.full((size,), _POISON, dtype=torch.uint8, device=result.device))
        return self.buffers[-1][_MARGIN:-_MARGIN].view(result.dtype).as_strided(result.shape, result.stride())

    def check_margins(self):
        assert self.buffers, "the call allocated its results in a way that is not guarded"
        for buffer in self.buffers:
            margins = torch.cat([buffer[:_MARGIN], buffer[-_MARGIN:]])
            assert (margins == _POISON).all(), "a kernel wrote outside its buffer"


def _allocate_for_replay(shape, strides, dtype, directly=replay._empty_strided_cuda):
    if torch._C._len_torch_function_stack():
        return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")
    return directly(shape, strides, dtype)


# A replay allocates past PyTorch's dispatcher, where no mode can see it, and it outlives a test.
replay._empty_strided_cuda = _allocate_for_replay


def call_guarded(function, *arguments):
    with GuardedMemory() as memory:
        results = function(*arguments)
    memory.check_margins()
    return results
