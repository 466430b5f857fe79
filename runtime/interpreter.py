"""Runs emitted kernels on the CPU, in a process that may compile others for a GPU.

Triton's own switch, TRITON_INTERPRET, works only before its import and then holds for good.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

# Gluon copies names from the language at its import, which must not happen while they are patched.
import triton.experimental.gluon.language  # noqa: F401
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

_lock = threading.Lock()


class InterpretedKernel:
    """Stands in for a kernel in an emitted module."""

    def __init__(self, kernel: Any):
        self._kernel = interpreter.InterpretedFunction(kernel.fn)

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        def launch(*arguments: Any, **options: Any) -> None:
            with _interpreting():
                self._kernel[grid](*arguments, **options)

        return launch


@functools.cache
def _rewritten(function: Callable[..., Any]) -> Callable[..., Any]:
    return interpreter.InterpretedFunction(function).rewrite()


@contextmanager
def _interpreting() -> Iterator[None]:
    """Lets a kernel call functions, such as `tl.sum`, that were decorated to be compiled."""
    with _lock, np.errstate(all="ignore"):
        compiled_call = JITFunction.__call__
        patches = interpreter._patch_lang(tl.sum.fn)
        JITFunction.__call__ = lambda self, *args, **kwargs: _rewritten(self.fn)(*args, **kwargs)
        try:
            yield
        finally:
            JITFunction.__call__ = compiled_call
            patches.restore()
