"""Launches a kernel through the CUDA driver, with parameters that were packed once.

How Triton lays out a kernel's parameters changes between its releases. So its launch is captured, not run,
and the driver says what it was given.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

_RELAXED_CAPTURE, _NON_BLOCKING = 2, 1
_MAY_OVERLAP = 6
"""CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION"""
_BUFFER, _BUFFER_SIZE = 1, 2
"""CU_LAUNCH_PARAM_BUFFER_POINTER and CU_LAUNCH_PARAM_BUFFER_SIZE"""
_TENSOR_MAP_BYTES = 128
_capturing = threading.Lock()


class DriverError(Exception):
    pass


class _KernelNode(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("dimensions", c_uint * 7),  # the grid, the block and the shared memory
        ("parameters", ctypes.POINTER(c_void_p)),
        ("unused", c_void_p * 3),
    )


class _Attribute(ctypes.Structure):
    _fields_ = (("id", c_uint64), ("value", c_int * 16))


class _Configuration(ctypes.Structure):
    _fields_ = (
        ("dimensions", c_uint * 7),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("attribute_count", c_uint),
    )


@functools.cache
def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    if not hasattr(_driver(), name) or getattr(_driver(), name)(*arguments) != 0:
        raise DriverError(name)


@functools.cache
def _private_stream(device: int) -> c_void_p:
    _call("cuStreamCreate", byref(stream := c_void_p()), _NON_BLOCKING)
    return stream


def placeholder(number: int) -> int:
    """An address that no tensor has, by which a pointer is found again among the parameters."""
    return 0x7A7A_0000_0000_0000 + 256 * number


class PackedLaunch:
    """`launch(*arguments)` gives 0 if it succeeds. Its device must be current.

    Whoever holds `lock` may first set `configuration.stream`, and put other addresses into `words`.
    """

    def __init__(self, triton_launch: Callable[[int], None], device: int, binary: Any):
        graph, node, kernel = c_void_p(), c_void_p(), _KernelNode()
        with _capturing:
            stream = _private_stream(device)
            _call("cuStreamBeginCapture_v2", stream, _RELAXED_CAPTURE)
            try:
                triton_launch(stream.value or 0)
            finally:
                _call("cuStreamEndCapture", stream, byref(graph))
        try:
            _call("cuGraphGetNodes", graph, byref(node), byref(c_size_t(1)))
            _call("cuGraphKernelNodeGetParams_v2", node, byref(kernel))
            function = c_void_p(kernel.function)
            self._extents = [_extent(function, n) for n in range(_parameter_count(binary))]
            size = sum(self._extents[-1])
            self._memory = ctypes.create_string_buffer(-(-size // 8) * 8)
            for n, (offset, length) in enumerate(self._extents):
                ctypes.memmove(byref(self._memory, offset), kernel.parameters[n], length)
        finally:
            _call("cuGraphDestroy", graph)
        overlap = ctypes.pointer(_Attribute(_MAY_OVERLAP, (1,)))
        self.configuration = _Configuration(kernel.dimensions, None, overlap, binary.metadata.launch_pdl)
        self._size = c_size_t(size)
        as_one_buffer = (c_void_p * 5)(
            _BUFFER, ctypes.addressof(self._memory), _BUFFER_SIZE, ctypes.addressof(self._size), None
        )
        self.launch = _driver().cuLaunchKernelEx
        self.arguments = byref(self.configuration), function, None, as_one_buffer
        self.words, self.lock = memoryview(self._memory).cast("B").cast("Q"), threading.Lock()

    def find(self, pointers: Sequence[int], described: Sequence[int]) -> list[int]:
        """Where these addresses are in `words`. A tensor map begins with that of its tensor."""
        starts = {
            size: [offset // 8 for offset, length in self._extents if length == size]
            for size in (8, _TENSOR_MAP_BYTES)
        }
        places = {self.words[place]: place for place in starts[8]}
        maps = starts[_TENSOR_MAP_BYTES]
        if not places.keys() >= {*pointers} or [self.words[place] for place in maps] != [*described]:
            raise DriverError("an address is not among the parameters")
        return [*map(places.__getitem__, pointers), *maps]


def _parameter_count(binary: Any) -> int:
    """The driver tells it only by refusing one more, which compute-sanitizer reports as an error."""
    signature = binary.asm["ptx"].partition(".entry ")[2].partition(")")[0]
    return signature.count(".param ")


def _extent(function: c_void_p, number: int) -> tuple[int, int]:
    """A parameter's offset and size."""
    offset, size = c_size_t(), c_size_t()
    _call("cuFuncGetParamInfo", function, c_size_t(number), byref(offset), byref(size))
    return offset.value, size.value
