"""Timers give microseconds per call. Each use of one is a single sample."""

from __future__ import annotations

import random
import statistics
import time
from collections.abc import Callable

import torch

from .peers import Calls

Timer = Callable[[], float]

_SLOW_CALL = 2500
"""From this many microseconds on, neither launch gaps nor the L2 cache matter, and one call is enough."""
_FEWEST_CALLS = 4
_REST, _LONGEST_REST = 6, 0.1
"""A GPU under steady load lowers its clocks. So it rests six times as long as it worked, up to 0.1 s."""
_EAGER_CALLS = 50
"""So few never fill the launch queue, which would make the host wait."""


def _elapsed(work: Callable[[], object]) -> float:
    """The first run keeps the GPU busy while the second, which counts, is queued."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    work()
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e3


class DeviceTimer:
    """Replays a CUDA graph of one call on each set of inputs."""

    def __init__(self, calls: Calls):
        for call in calls:
            call()
        slow = min(_elapsed(calls[0]), _elapsed(calls[0])) > _SLOW_CALL
        # The graph does not own what the calls read, so they are kept. With the results kept too, each call
        # writes memory of its own, whether the entrant allocates it or was given it.
        self._calls = calls[:1] if slow else calls * -(-_FEWEST_CALLS // len(calls))
        self._graph = torch.cuda.CUDAGraph()
        # Unlike torch.cuda.graph, this skips a garbage collection, and restores the stream after a failure.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            self._graph.capture_begin()
            try:
                self.results = [call() for call in self._calls]
            finally:
                self._graph.capture_end()

    def replay_afresh(self) -> torch.Tensor:
        """The first set's result, as the timed graph computes it."""
        self.results[0].fill_(torch.nan)
        self._graph.replay()
        return self.results[0]

    def __call__(self) -> float:
        elapsed = _elapsed(self._graph.replay)
        time.sleep(min(elapsed / 1e6 * _REST, _LONGEST_REST))
        return elapsed / len(self._calls)


def host_timer(calls: Calls) -> Timer:
    """How long the host takes to queue an eager call."""

    def sample() -> float:
        call = calls[0]
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(_EAGER_CALLS):
            call()
        return (time.perf_counter() - start) / _EAGER_CALLS * 1e6

    return sample


def in_turns(timers: dict[str, Timer], rounds: int) -> dict[str, float]:
    """Medians. Taking turns, in a new order each round, gives all the same clocks and temperature."""
    draw = random.Random(0)
    orders = (draw.sample([*timers], len(timers)) for _ in range(rounds))
    samples = [{name: timers[name]() for name in order} for order in orders]
    return {name: statistics.median(sample[name] for sample in samples) for name in timers}


def ceilings() -> tuple[float, float]:
    """Operations per microsecond of a large bf16 product, and bytes per microsecond of a large copy."""
    size = 8192
    matrix = torch.randn(size, size, dtype=torch.bfloat16, device="cuda")
    source, destination = torch.randn(2, 2**28, device="cuda")
    product = min(_elapsed(lambda: matrix @ matrix.T) for _ in range(3))
    copy = min(_elapsed(lambda: destination.copy_(source)) for _ in range(3))
    return 2 * size**3 / product, 2 * source.nbytes / copy
