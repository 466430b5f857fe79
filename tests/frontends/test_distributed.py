"""`attnc.attention` on DTensors, in two gloo processes, against one process's result.

Both processes run this file as a script, and write what became of each case.
"""

import json
import os
import sys
import traceback
from datetime import timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import attnc
import pytest
import torch
import torch.distributed as dist
from attnc.frontends.attention import attend_locally
from attnc.frontends.distributed import _for_some_keys
from attnc.frontends.signature import Options, Tensors
from support.calls import tensors
from support.processes import output_of, start_python
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode

BATCH, QUERIES, KEYS, HEADS = 3, 5, 21, 4
LENGTHS = torch.tensor([21, 13, 3])
close = partial(torch.testing.assert_close, atol=2e-5, rtol=2e-5)


def qkv(**sizes):
    return tensors(
        "cpu", **{"batch": BATCH, "queries": QUERIES, "keys": KEYS, "dtype": torch.float32} | sizes
    )


def sharded(mesh, x, axis):
    placement = Replicate() if axis is None else Shard(axis)
    return distribute_tensor(x.clone(), mesh, [placement], src_data_rank=None)


def compare(mesh, axes, inputs=None, collectives=0, attention=attnc.attention, **options):
    """`axes` names the arguments that are DTensors, each with its sharded axis."""
    arguments = dict(zip("qkv", inputs or qkv(), strict=False)) | options | {"return_lse": True}
    distributed = arguments | {name: sharded(mesh, arguments[name], axis) for name, axis in axes.items()}
    with CommDebugMode() as communication:
        actual = attention(**distributed)
    close([x.full_tensor() for x in actual], [*attnc.attention(**arguments)])
    assert communication.get_total_counts() == collectives
    return actual, distributed, arguments


def everything():
    torch.manual_seed(0)
    table, limits = torch.randn(BATCH, HEADS, KEYS), torch.tensor([20, 9, 15, 2])
    return {
        **{"causal": True, "window_size": (6, 0), "softcap": 3.0, "cache_seqlens": LENGTHS},
        **{"sinks": torch.randn(HEADS), "alibi_slopes": torch.rand(BATCH, HEADS)},
        **{"bias": torch.randn(HEADS, QUERIES, KEYS), "mask": torch.rand(BATCH, 1, 1, KEYS) < 0.8},
        "score_mod": lambda score, b, h, i, j: score * 0.5 + table[b, h, j] * i,
        "mask_mod": lambda b, h, i, j: j + b != limits[h],
    }


def by(axis):
    return dict.fromkeys("qkv", axis)


def by_batch(mesh):
    (out, lse), *_ = compare(mesh, by(0) | {"cache_seqlens": 0, "mask": 0, "sinks": None}, **everything())
    assert out.placements == lse.placements == (Shard(0),)
    compare(mesh, by(0), qkv(batch=1), cache_seqlens=7)


def by_head(mesh):
    (out, lse), *_ = compare(mesh, by(2) | {"sinks": 0, "alibi_slopes": 1, "bias": 0}, **everything())
    assert (*out.placements, *lse.placements) == (Shard(2), Shard(1))
    alone = attnc.attention(*[sharded(mesh, x, 2) for x in qkv()])
    close(alone.full_tensor(), attnc.attention(*qkv()))


def by_head_with_a_replicated_cache(mesh):
    for kv_heads in (1, 2):
        compare(mesh, {"q": 2, "k": None}, qkv(kv_heads=kv_heads))


def other_layouts(mesh):
    q, k, v = qkv()
    compare(mesh, {"q": 2, "k": 1, "v": 1}, (q, k.transpose(1, 2), v.transpose(1, 2)), qkv_layout="bshd_bhsd")
    compare(mesh, {"q": 2, "k": 3}, (q, torch.stack([k, v], 2)))
    compare(mesh, {"k": 0, "v": 0}, [x.transpose(0, 1) for x in (q, k, v)], 2, qkv_layout="sbhd", causal=True)


def shardings_that_disagree(mesh):
    compare(mesh, {"q": 1, "k": 2, "v": 2, "mask": 0}, collectives=2, **everything())


def serving_by_head(mesh):
    (q, k, v), (_, k_new, v_new) = qkv(), qkv(keys=QUERIES, seed=1)
    _, ours, plain = compare(mesh, by(2), k_new=k_new, v_new=v_new, cache_seqlens=LENGTHS // 2, causal=True)
    close(ours["k"].full_tensor(), plain["k"])
    compare(mesh, by(2), page_table=torch.tensor([[2], [0], [1]]), cache_seqlens=LENGTHS)
    starts = {"cu_seqlens_q": torch.tensor([0, 2, 5]), "cu_seqlens_k": torch.tensor([0, 9, 21])}
    compare(mesh, by(1), (q[0], k[0], v[0]), causal=True, **starts)


POSITIONS = {"q": None, "k": 1, "v": 1}


def by_position(mesh):
    (out, _), *_ = compare(mesh, POSITIONS, collectives=2)
    assert out.placements == (Replicate(),)
    compare(mesh, POSITIONS | {"bias": 2}, collectives=2, **everything())
    compare(mesh, POSITIONS, collectives=2, window_size=(8, 2), alibi_slopes=torch.arange(4.0) / 4)
    compare(mesh, POSITIONS, collectives=2, causal=True, cache_seqlens=torch.tensor([99, 0, -4]))
    compare(mesh, POSITIONS, qkv(keys=1), 2, causal=True, sinks=torch.arange(4.0))


def keys_outside_the_window_are_not_read(mesh):
    for lengths in (None, LENGTHS):
        q, k, v = qkv(queries=1)
        ends = torch.full((BATCH, 1), KEYS) if lengths is None else lengths[:, None]
        hidden = (torch.arange(KEYS) >= ends) | (torch.arange(KEYS) < ends - 4)
        k[hidden] = v[hidden] = torch.nan
        compare(mesh, POSITIONS, (q, k, v), 2, window_size=(3, 0), cache_seqlens=lengths)


def two_dimensions(_):
    for shape in ((1, 2), (2, 1)):
        mesh, options = init_device_mesh("cpu", shape), everything()
        for first, second in ((2, 1), (1, 1), (0, 2)):
            q, k, v = qkv()
            k, v = (distribute_tensor(x, mesh, [Shard(first), Shard(second)]) for x in (k, v))
            close(attnc.attention(q, k, v, **options).full_tensor(), attnc.attention(*qkv(), **options))


def compiled(mesh):
    attention = torch.compile(attnc.attention, fullgraph=True, backend="aot_eager")
    options = {"causal": True, "cache_seqlens": LENGTHS, "sinks": torch.arange(4.0)}
    for axes in (by(2), POSITIONS):
        actual = attention(
            *[sharded(mesh, x, axes[name]) for name, x in zip("qkv", qkv(), strict=True)], **options
        )
        close(actual.full_tensor(), attnc.attention(*qkv(), **options))
    attention = partial(torch.compile(attnc.attention, backend="aot_eager"), **everything())
    actual = attention(*[sharded(mesh, x, 2) for x in qkv()])
    close(actual.full_tensor(), attnc.attention(*qkv(), **everything()))


def refusals(mesh):
    new = dict(zip(("k_new", "v_new"), qkv(keys=QUERIES)[1:], strict=True), cache_seqlens=LENGTHS // 2)
    table = sharded(mesh, torch.zeros(HEADS), 0)
    for message, axes, options in [
        ("only by batch, head or position", by(3), {}),
        ("pages only by head", by(0), {"page_table": torch.zeros(3, 1).int(), "cache_seqlens": LENGTHS}),
        ("v must be placed", by(2) | {"v": 1}, {}),
        ("cannot be shared evenly", by(2), {"inputs": qkv(heads=6, kv_heads=3)}),
        ("k must be placed", by(2), {"inputs": qkv(kv_heads=1)}),
        ("k_new cannot go", POSITIONS, new),
        ("replicas", {"q": 2}, new),
        ("only if q or k is one", {"sinks": 0}, {"sinks": torch.zeros(HEADS)}),
        ("a mod cannot capture", by(2), {"score_mod": lambda score, b, h, i, j: score + table[h]}),
    ]:
        with pytest.raises(ValueError, match=message):
            compare(mesh, axes, **options)
    q, k, _ = qkv()
    k = DTensor.from_local(
        k[:, : (4, 17)[dist.get_rank()]], mesh, [Shard(1)], shape=k.shape, stride=k.stride()
    )
    with pytest.raises(ValueError, match=r"sizes of torch\.chunk"):
        attnc.attention(q, k, k)


def the_example_in_the_manual(mesh):
    page, names = Path(__file__).parents[2] / "docs/distributed.md", {"attnc": attnc}
    exec(page.read_text("utf-8").split("```python")[-1].split("```")[0], names)
    out = names["attend_to_a_sharded_cache"](mesh, *qkv(), LENGTHS)
    close(out.full_tensor(), attnc.attention(*qkv(), causal=True, cache_seqlens=LENGTHS))


CASES = [by_batch, by_head, by_head_with_a_replicated_cache, other_layouts, shardings_that_disagree]
CASES += [
    serving_by_head,
    by_position,
    keys_outside_the_window_are_not_read,
    two_dimensions,
    compiled,
    refusals,
    the_example_in_the_manual,
]


def run_cases(rank, folder):
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=60))
    mesh, outcomes = init_device_mesh("cpu", (2,)), {}
    for case in CASES:
        try:
            case(mesh)
            outcomes[case.__name__] = "passed"
        except (Exception, pytest.fail.Exception):
            outcomes[case.__name__] = traceback.format_exc()
    (folder / f"{rank}.json").write_text(json.dumps(outcomes))
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    code = f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')"
    environment = {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    for process in [start_python(code, rank, folder, **environment) for rank in range(2)]:
        output_of(process)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("case", [case.__name__ for case in CASES])
def test_two_ranks(outcomes, case):
    for outcome in outcomes:
        assert outcome[case] == "passed", outcome[case]


@pytest.mark.parametrize("lengths", [None, [300, 170, 3]])
@pytest.mark.parametrize("queries", [1, 70])
def test_the_kernel_of_a_rank_keeps_to_the_window(place, queries, lengths):
    """Without processes, so that it runs on one GPU too. The shards are keys 0 to 149 and 150 to 299."""
    q, k, v = tensors(place, BATCH, queries, 300, dtype=torch.float32)
    ends = torch.tensor(lengths or [300] * BATCH, device=place)
    slopes, key = torch.arange(4.0, device=place) / 8, torch.arange(300, device=place)
    whole = attnc.attention(q, k, v, window_size=(40, 0), alibi_slopes=slopes, cache_seqlens=ends)
    hidden = (key >= ends[:, None]) | (key < ends[:, None] - queries - 40)
    k[hidden] = v[hidden] = torch.nan
    options, parts = Options("bshd_bshd_bshd", None, True, 40, -1, 0.0, False, False, ""), []
    for first in (0, 150):
        share = SimpleNamespace(sizes={"k": 300, "q": queries}, axes={"q": "bqhd"}, has_first_keys=not first)
        share.start = {"k": first}.get
        local = dict.fromkeys(Tensors._fields) | {"alibi_slopes": slopes, "cache_seqlens": lengths and ends}
        local = Tensors(**local | {"q": q, "k": k[:, first : first + 150], "v": v[:, first : first + 150]})
        parts.append(attend_locally(*_for_some_keys(share, local, options, None, None)))
    close(attnc.merge(*zip(*parts, strict=True))[0], whole)


if __name__ == "__main__":
    run_cases(int(sys.argv[1]), Path(sys.argv[2]))
