"""`attnc.attention` as a PyTorch operator: under torch.compile, autograd and opcheck."""

import attnc
import pytest
import torch
from attnc.frontends.attention_graph import attention_module
from attnc.frontends.signature import Options, Tensors, signature_of
from attnc.lowering.schedules import choose_schedule
from attnc.lowering.targets import TARGETS
from attnc.runtime.scheduler import Scheduler
from support.calls import tensors
from test_attention_mods import mods
from torch.utils._python_dispatch import TorchDispatchMode


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def everything(q, kv, lengths, sinks):
    return attnc.attention(
        q,
        kv,
        causal=True,
        window_size=(9, 0),
        softcap=3.0,
        sinks=sinks,
        cache_seqlens=lengths,
        return_lse=True,
    )


def arguments(device, **sizes):
    q, k, v = tensors(device, **sizes)
    return q, torch.stack([k, v], 2), torch.arange(len(q), device=device) + 20, torch.ones(4, device=device)


@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", False), ("aot_eager", True)])
def test_compiled_gives_the_bits_of_eager(backend, dynamic, device):
    compiled = torch.compile(everything, backend=backend, fullgraph=True, dynamic=dynamic)
    for sizes in ({}, {"batch": 3, "queries": 5, "keys": 99})[: 1 + dynamic]:
        given = arguments(device, **sizes)
        assert all(map(torch.equal, compiled(*given), everything(*given)))


@pytest.mark.parametrize("name", mods("cpu"))
def test_mods_compile_as_one_graph(name, device):
    options, given = mods(device)[name], tensors(device)
    compiled = torch.compile(lambda *x: attnc.attention(*x, **options), backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(*given), attnc.attention(*given, **options))


def test_a_mod_may_use_symbolic_numbers(device):
    def attend(q, k, v, scale):
        offset = k.shape[1] - q.shape[1]
        mask_mod, score_mod = lambda b, h, i, j: j <= i + offset, lambda s, *_: s * scale
        return attnc.attention(q, k, v, softmax_scale=scale, mask_mod=mask_mod, score_mod=score_mod)

    compiled = torch.compile(attend, backend="aot_eager", fullgraph=True, dynamic=True)
    for keys in range(40, 52):
        given, scale = tensors(device, keys=keys), 0.5 if keys < 50 else 0.25
        wanted = attnc.attention(*given, causal=True, softmax_scale=scale**2)
        torch.testing.assert_close(compiled(*given, scale), wanted)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen.append((op, args))
        return op(*args, **(kwargs or {}))


def test_opcheck_passes_and_nothing_is_copied(device):
    given, options = arguments(device), mods(device)["relative"]
    step = {
        "cache_seqlens": given[2],
        "k_new": given[1][:, :1, 0].clone(),
        "v_new": given[1][:, :1, 1].clone(),
    }
    one, k, v = tensors(device, queries=1)
    with Calls() as calls:
        everything(*given)
        attnc.attention(*given[:2], **options)
        attnc.attention(one, k, v, **step)
    ours = [call for call in calls.seen if call[0] is not torch.ops.aten.unbind.int]
    assert [op.namespace for op, _ in ours] == ["attnc"] * 3
    for op, args in ours:
        assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize("trained", range(4))
def test_only_the_backward_pass_is_refused(trained, backend):
    def attend(q, k, v, slopes):
        return attnc.attention(q, k, v, score_mod=lambda s, b, h, i, j: s + slopes[h] * j)

    given = [*tensors("cpu"), torch.rand(4)]
    wanted = attend(*given)
    given[trained].requires_grad_()
    out = (torch.compile(attend, backend=backend, fullgraph=True) if backend else attend)(*given)
    assert torch.equal(out, wanted)
    with pytest.raises(NotImplementedError, match=r"attnc\.attention has no backward pass"):
        out.sum().backward()


@pytest.mark.parametrize(
    "transform",
    [
        lambda f, q: torch.func.jvp(f, (q,), (q,)),
        lambda f, q: torch.func.vjp(f, q),
        lambda f, q: torch.vmap(f)(q[None]),
    ],
)
def test_function_transforms_are_refused(transform):
    q, k, v = tensors("cpu")
    with pytest.raises(NotImplementedError, match=r"attnc\.attention has no"):
        transform(lambda q: attnc.attention(q, k, v), q)


def test_an_exported_program_takes_other_sizes():
    class Layer(torch.nn.Module):
        def forward(self, q, k, v):
            return attnc.attention(q, k, v, mask_mod=lambda b, h, i, j: j <= i + k.shape[1] - q.shape[1])

    sizes = [{1: torch.export.Dim.DYNAMIC}] * 3
    exported = torch.export.export(Layer(), tuple(tensors("cpu")), dynamic_shapes=sizes).module()
    given = tensors("cpu", queries=9, keys=70)
    torch.testing.assert_close(exported(*given), attnc.attention(*given, causal=True))


@pytest.mark.parametrize(
    ("heads", "kv_heads", "depth"), [(8, 8, 64), (32, 8, 128), (64, 8, 64), (14, 2, 256)]
)
@pytest.mark.parametrize("window", [-1, 127])
def test_many_small_shapes_need_few_kernels(heads, kv_heads, depth, window):
    schedulers, kernels = {}, set()
    options = Options("bshd_bshd_bshd", None, True, window, -1, 0.0, False, False, "")
    for batch in range(1, 21):
        for length in (*range(1, 20), *range(20, 301, 7)):
            q, k = (torch.empty(batch, length, n, depth, device="meta").half() for n in (heads, kv_heads))
            signature = signature_of(Tensors(q, k, k, *[None] * 14), [], 0, options)
            if signature not in schedulers:
                schedulers[signature] = Scheduler(attention_module(signature))
            kernels.add((signature, *schedulers[signature].size_classes([q, k, k])[0].items()))
    schedules = {
        (signature, choose_schedule(schedulers[signature].problems[0], TARGETS["sm_90"], dict(sizes)))
        for signature, *sizes in kernels
    }
    assert len(schedules) <= 8
