"""A compiled graph is a good citizen of the GPU: in CUDA graphs, on streams, and from run to run."""

import pytest
import torch
from attnc.dialects.rock_schedule import Schedule
from attnc.runtime import scheduler
from support.attention import Attention, named
from support.formulas import cache, cache_window, causal, positions

pytestmark = pytest.mark.gpu_only

PROBLEMS = named(
    {
        "decode": Attention(
            1, 8192, cache_window(4095), {"last": positions(8000)}, kv_heads=2, group=4, depth=128
        ),
        "decode with a shared merge": Attention(
            1, 8192, cache, {"last": positions(8000, 5000, 900, 7000)}, batch=4, group=16, depth=512
        ),
        "prefill": Attention(1100, 1100, causal, batch=2, kv_heads=2, group=4, depth=128, layout="bshd"),
    }
)


def captured(problem, arguments, calls=1):
    """A CUDA graph, and the results that its replay fills."""
    operands, graph = problem.operands(arguments), torch.cuda.CUDAGraph()
    problem.compiled(*operands)
    with torch.cuda.graph(graph):
        results = [problem.compiled(*operands) for _ in range(calls)]
    return graph, results


@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_hundred_runs_give_the_same_bits(problem, device):
    arguments = problem.random(device)
    first = problem.check(arguments)
    runs = [problem.compiled(*problem.operands(arguments)) for _ in range(100)]
    assert all(torch.equal(problem.results(run)[0], first) for run in runs)


def test_a_kernel_that_overflows_shared_memory_is_scheduled_again(device, monkeypatch):
    too_deep, choose = [Schedule(16, 128, stages=7)], scheduler.choose_schedule
    monkeypatch.setattr(scheduler, "choose_schedule", lambda *x: too_deep.pop() if too_deep else choose(*x))
    problem = Attention(1, 2048, depth=128)
    problem.check(problem.random(device))
    assert not too_deep


def test_a_replay_reads_the_length_anew(device):
    problem = Attention(1, 4096, cache, {"last": positions(2)})
    arguments = problem.probe(device)
    graph, (out,) = captured(problem, arguments)
    for last, mean in ((999, 500.5), (2, 2), (-1, 0), (2046, 1024)):
        arguments["last"].fill_(last)
        graph.replay()
        assert out.unique().tolist() == [mean]


@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_call_never_waits_for_the_gpu(problem, device):
    first, second = problem.random(device), problem.random(device, seed=1)
    problem.check(first)
    torch.cuda.set_sync_debug_mode("error")
    try:
        returned = problem.compiled(*problem.operands(second))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    problem.expected(second).check(*problem.results(returned))


@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_call_waits_for_the_one_that_makes_its_queries(problem, device):
    q, *others = problem.operands(problem.random(device))

    def chain(pause):
        x = q
        for _ in range(20):
            x = problem.compiled(x, *others)
            pause()
        return x

    expected = chain(torch.cuda.synchronize)
    hold_back([torch.cuda.current_stream()])
    assert torch.equal(chain(lambda: None), expected)


def hold_back(streams):
    """Keeps the streams busy for a moment, so that what is queued next runs together, not as it is queued."""
    torch.cuda.synchronize()
    for stream in streams:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_calls_on_several_streams_at_once(problem, device):
    requests = {torch.cuda.Stream(): problem.random(device, seed) for seed in range(4)}
    alone = {stream: problem.check(arguments) for stream, arguments in requests.items()}
    hold_back(requests)
    returned = []
    for stream in [*requests] * 25:
        with torch.cuda.stream(stream):
            returned.append((stream, problem.compiled(*problem.operands(requests[stream]))))
    torch.cuda.synchronize()
    assert all(torch.equal(problem.results(out)[0], alone[stream]) for stream, out in returned)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_graphs_that_are_replayed_at_once(problem, device):
    requests = {torch.cuda.Stream(): problem.random(device, seed) for seed in range(4)}
    alone = {stream: problem.check(arguments) for stream, arguments in requests.items()}
    graphs = {stream: captured(problem, arguments, calls=10) for stream, arguments in requests.items()}
    hold_back(graphs)
    for stream in [*graphs] * 5:
        with torch.cuda.stream(stream):
            graphs[stream][0].replay()
    torch.cuda.synchronize()
    for stream, (_, results) in graphs.items():
        assert all(torch.equal(problem.results(out)[0], alone[stream]) for out in results)
