"""Before its first kernel Triton hashes itself and builds its driver. That can run beside our own start."""

from __future__ import annotations

import functools
import importlib.util
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch


def start_triton_if_gpu_is_in_use() -> None:
    if torch.cuda.is_initialized() and not torch.compiler.is_compiling():
        start_triton()


@functools.cache
def start_triton() -> list[Future[Any]]:
    """Neither job holds the interpreter."""
    if importlib.util.find_spec("triton") is None:
        return []
    from triton.runtime import cache, driver

    background = ThreadPoolExecutor()
    jobs = [background.submit(job) for job in (cache.triton_key, lambda: driver.active.utils)]  # pyright: ignore
    background.shutdown(wait=False)
    return jobs
