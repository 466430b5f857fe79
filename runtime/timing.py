"""Times a call. Every figure is a median, in seconds per call."""

import statistics
import time
from collections.abc import Callable

import torch

_ROUNDS = 9


def wall_time(call: Callable[[], object], rounds: int = 3) -> float:
    def once() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(rounds))


def host_time(call: Callable[[], object], calls: int = 20) -> float:
    """How long the host takes to queue a call on the GPU. So few calls never fill the queue."""

    def once() -> float:
        torch.cuda.synchronize()
        return wall_time(call, calls)

    return statistics.median(once() for _ in range(_ROUNDS))


def device_time(call: Callable[[], object], calls: int = 20) -> float:
    """How long the GPU takes, with the host out of the way: the calls are replayed from a CUDA graph."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call()  # Whatever a first call on a stream sets up must not be captured.
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(calls):
            call()

    def once() -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / calls

    once()
    return statistics.median(once() for _ in range(_ROUNDS))
