"""Launches a kernel through the CUDA driver, with parameters that were packed once.

How Triton lays out a kernel's parameters changes between its releases. So its launch is captured, not run,
and the driver says what it was given.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import threading
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

_RELAXED_CAPTURE, _NON_BLOCKING = 2, 1
_MAY_OVERLAP = 6
"""CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION"""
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
    """`launch(stream)` is given `placeholder(n)` for each of its `pointers`. Its device must be current."""

    def __init__(self, launch: Callable[[int], None], device: int, pointers: int, may_overlap: bool):
        graph, node, kernel = c_void_p(), c_void_p(), _KernelNode()
        with _capturing:
            stream = _private_stream(device)
            _call("cuStreamBeginCapture_v2", stream, _RELAXED_CAPTURE)
            try:
                launch(stream.value or 0)
            finally:
                _call("cuStreamEndCapture", stream, byref(graph))
        try:
            _call("cuGraphGetNodes", graph, byref(node), byref(c_size_t(1)))
            _call("cuGraphKernelNodeGetParams_v2", node, byref(kernel))
            self._function = c_void_p(kernel.function)
            values = [ctypes.string_at(kernel.parameters[n], size) for n, size in enumerate(self._sizes())]
        finally:
            _call("cuGraphDestroy", graph)
        overlap = ctypes.pointer(_Attribute(_MAY_OVERLAP, (1,)))
        self._configuration = _Configuration(kernel.dimensions, None, overlap, may_overlap)
        self._arguments = byref(self._configuration), self._function, self._pack(values, pointers), None
        self._launch, self._readdress = _driver().cuLaunchKernelEx, _driver().cuTensorMapReplaceAddress
        self._lock = threading.Lock()

    def _sizes(self) -> list[int]:
        sizes, offset, size = [], c_size_t(), c_size_t()
        _call("cuFuncGetParamInfo", self._function, c_size_t(0), byref(offset), byref(size))
        while not _driver().cuFuncGetParamInfo(
            self._function, c_size_t(len(sizes)), byref(offset), byref(size)
        ):
            sizes.append(size.value)
        return sizes

    def _pack(self, values: list[bytes], pointers: int) -> Any:
        """The addresses of a call lie side by side in `_addresses`, so that one write sets them all."""
        self._memory = ctypes.create_string_buffer(_TENSOR_MAP_BYTES * (len(values) + 1))
        first = -(-ctypes.addressof(self._memory) // _TENSOR_MAP_BYTES) * _TENSOR_MAP_BYTES
        places = [first + _TENSOR_MAP_BYTES * n for n in range(len(values))]  # aligned for a tensor map
        for place, value in zip(places, values, strict=True):
            ctypes.memmove(place, value, len(value))
        maps = [
            c_void_p(place) for place, x in zip(places, values, strict=True) if len(x) == _TENSOR_MAP_BYTES
        ]
        self._addresses = (c_void_p * (pointers + len(maps)))()
        self._write = struct.Struct(f"{len(self._addresses)}Q").pack_into
        for n in range(pointers):
            if (wanted := bytes(c_uint64(placeholder(n)))) not in values:
                raise DriverError("a pointer is not among the parameters")
            places[values.index(wanted)] = ctypes.addressof(self._addresses) + 8 * n
        self.tensor_maps = [
            (x, c_void_p.from_buffer(self._addresses, 8 * n)) for n, x in enumerate(maps, pointers)
        ]
        return (c_void_p * len(places))(*places)

    def launch(self, stream: int, *addresses: int) -> bool:
        """`addresses` are those of the pointers, then of the tensor maps. False if nothing was launched."""
        with self._lock:
            self._write(self._addresses, 0, *addresses)
            for map_and_address in self.tensor_maps:
                if self._readdress(*map_and_address):
                    return False
            self._configuration.stream = stream
            return not self._launch(*self._arguments)
