"""Paged, ragged and 8-bit caches, and the decode step. Every slot that is not in use holds NaN."""

import itertools
import math
from dataclasses import dataclass

import attnc
import pytest
import torch
from attnc.dialects.rock_schedule import Schedule
from attnc.frontends import attention_op
from attnc.runtime import scheduler
from support.attention import named
from support.calls import attention, one_sequence, tensors
from support.targets import nvidia_capability

FLOAT8 = torch.float8_e4m3fn
CROSSED = named(
    {
        "alone": {"kv_heads": 4},
        "crossed": {
            "causal": True,
            "window_size": (20, 0),
            "softcap": 2.0,
            "sinks": torch.linspace(-1, 2, 4),
        },
    }
)


@dataclass
class Batch:
    """Sequence b has `counts[b]` queries and `lengths[b]` keys, of the tensors' [batch, position]."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    counts: list
    lengths: list
    options: dict

    @staticmethod
    def draw(device, counts, lengths, options, room=0):
        options = {name: x.to(device) if isinstance(x, torch.Tensor) else x for name, x in options.items()}
        sizes = {name: options.pop(name) for name in ("kv_heads", "depth", "dtype") if name in options}
        drawn = tensors(device, len(counts), max(counts), max(lengths) + room, **sizes)
        return Batch(*drawn, counts, lengths, options)

    def integers(self, values):
        return torch.tensor(values, dtype=torch.int32, device=self.q.device)

    def starts(self, sizes, first=0):
        return self.integers([*itertools.accumulate(sizes, initial=first)])

    def packed(self, x, sizes, before=0, after=0):
        padding = [x.new_full((n, *x.shape[2:]), math.nan) for n in (before, after)]
        return torch.cat([padding[0], *(x[b, :n] for b, n in enumerate(sizes)), padding[1]])

    def in_use(self):
        """[batch, position]. Nothing before the first query's window is."""
        left = self.options.get("window_size", (10**6,))[0]
        ends, counts = (self.integers(x)[:, None] for x in (self.lengths, self.counts))
        keys = torch.arange(self.k.shape[1], device=self.q.device)
        return (keys < ends) & (keys >= ends - counts - left)

    def poisoned(self, x):
        return x.masked_fill(~self.in_use()[(..., *[None] * (x.ndim - 2))], math.nan)

    def paged(self, size, *caches, freed=-7):
        """Shuffled pages, and their table. A page that is not in use is freed."""

        def cut(x, fill):
            padding = x.new_full((len(x), -x.shape[1] % size, *x.shape[2:]), fill)
            return torch.cat([x, padding], 1).unflatten(1, (-1, size))

        used = cut(self.in_use(), False).any(2)
        order = torch.randperm(used.numel(), generator=torch.Generator().manual_seed(0)).to(used.device)
        table = order.argsort().view(used.shape).masked_fill(~used, freed).int()
        return *(cut(x, math.nan).flatten(0, 1)[order] for x in caches), table

    def check(self, results, first=0, slack=1):
        out, lse = results
        if out.ndim == 4:
            out, lse = out.flatten(0, 1), lse.transpose(0, 1).flatten(1)
        ends = self.starts(self.counts, first).tolist()
        for b, (start, end) in enumerate(itertools.pairwise(ends)):
            k, v = self.k[b, : self.lengths[b]], self.v[b, : self.lengths[b]]
            expected = one_sequence(self.q[b, : end - start], k, v, b, **self.options)
            expected.check(out[start:end].transpose(0, 1), lse[:, start:end, None], slack)
        for outside in (slice(first), slice(ends[-1], None)):
            assert not out[outside].any() and (lse[:, outside] == -math.inf).all()

    def call(self, q, k, v, **more):
        return attention(q, k, v, return_lse=True, **self.options, **more)


@pytest.mark.parametrize("options", CROSSED)
@pytest.mark.parametrize(("page", "queries"), [(1, 1), (16, 1), (5, 40), (256, 3)])
def test_pages(page, queries, options, place):
    batch = Batch.draw(place, [queries] * 3, [700, 0, 41], options)
    k, v, table = batch.paged(page, batch.poisoned(batch.k), batch.poisoned(batch.v))
    batch.check(batch.call(batch.q, k, v, page_table=table, cache_seqlens=batch.integers(batch.lengths)))


def test_a_bad_page_is_the_nearest_one(place):
    q, k, v = tensors(place, batch=3, queries=1, keys=4)
    table = torch.tensor([[-1, 2**62], [3, -(2**40)], [1, 1]], device=place)
    bad, good = (attention(q, k, v, page_table=x, cache_seqlens=8) for x in (table, table.clamp(0, 2)))
    assert torch.equal(bad, good)


def test_pages_that_require_a_gradient_are_refused():
    q, k, v = tensors("cpu")
    with pytest.raises(ValueError, match=r"requires a gradient, but a paged cache.* is for inference only"):
        attnc.attention(q, k.requires_grad_(), v, page_table=torch.zeros(2, 1).int(), cache_seqlens=8)


@pytest.mark.parametrize("options", CROSSED)
@pytest.mark.parametrize(
    ("counts", "lengths"), [([1, 0, 70, 1, 3, 0], [600, 9, 90, 0, 2, 0]), ([1, 1], [700, 30]), ([1], [5])]
)
@pytest.mark.parametrize("cache", ["packed", "paged"])
def test_ragged_batches(cache, counts, lengths, options, place):
    batch, padding = Batch.draw(place, counts, lengths, options), (2, 37) if len(counts) > 2 else (0, 0)
    k, v = batch.poisoned(batch.k), batch.poisoned(batch.v)
    if cache == "paged":
        k, v, table = batch.paged(16, k, v)
        more = {"page_table": table, "cache_seqlens": batch.integers(lengths)}
    else:
        k, v = (batch.packed(x, lengths, 0, 3) for x in (k, v))
        more = {"cu_seqlens_k": batch.starts(lengths)}
    q, starts = batch.packed(batch.q, counts, *padding), batch.starts(counts, padding[0])
    batch.check(batch.call(q, k, v, cu_seqlens_q=starts, **more), padding[0])


@pytest.mark.gpu_only
@pytest.mark.parametrize("options", CROSSED)
@pytest.mark.parametrize(
    ("counts", "page", "depth"),
    [
        ([900, 1, 0, 333, 1, 1400], None, 128),
        ([900, 1, 0, 333, 1, 1400], 16, 80),
        ([*[1] * 90, 700, 0, *[1] * 60], None, 128),
        ([n * 37 % 300 for n in range(131)], 1, 64),
        ([1100] * 5, 5, 256),
        ([1100] * 5, 16, 128),
    ],
)
def test_prompts_that_fill_the_gpu(counts, page, depth, options, device):
    lengths = [count + n * 701 % 1500 for n, count in enumerate(counts)]
    batch = Batch.draw(device, counts, lengths, options | {"depth": depth})
    batch.options |= {"window_size": (700, 0)} if "window_size" in options else {}
    q, k, v, first, more = batch.q, batch.poisoned(batch.k), batch.poisoned(batch.v), 0, {}
    if page:
        k, v, more["page_table"] = batch.paged(page, k, v)
        more["cache_seqlens"] = batch.integers(lengths)
    else:
        k, v = (batch.packed(x, lengths, 5, 3) for x in (k, v))
        more["cu_seqlens_k"] = batch.starts(lengths, 5)
    if len({*counts}) > 1:
        q, more["cu_seqlens_q"] = batch.packed(q, counts, first := 70, 200), batch.starts(counts, 70)
    results = batch.call(q, k, v, **more)
    batch.check(results, first)
    for _ in range(100):
        assert all(map(torch.equal, batch.call(q, k, v, **more), results))


@pytest.mark.gpu_only
@pytest.mark.parametrize("descriptors", [0, 1])
@pytest.mark.parametrize(
    ("programs", "consumers", "depth"), [(1, 2, 64), (7, 1, 64), (7, 3, 64), (7, 2, 256), (500, 2, 64)]
)
def test_programs_that_draw_their_tiles(programs, consumers, depth, descriptors, device, monkeypatch):
    """Either queue may be short or empty, and a producer may be several one-step tiles ahead."""
    if nvidia_capability() != (9, 0):
        pytest.skip("the warp-specialised schedule is for Hopper")
    stages = 4 if depth == 64 else 2  # wide heads also leave room for only one tile of Q
    schedule = Schedule(
        64 * consumers, 64, stages=stages, wave=programs, descriptors=descriptors, consumers=consumers
    )
    monkeypatch.setattr(scheduler, "choose_schedule", lambda *_: schedule)
    monkeypatch.setattr(attention_op, "_graphs", {})
    monkeypatch.setattr(attention_op, "_graph", attention_op._graph.__wrapped__)
    for counts, cached in (([1, 1], 900), ([1] * 40, 3), ([2, 700], 0), ([1, 0, 300, 40, 1, 65, 0], 500)):
        lengths = [count + cached * (n % 3 + 1) // 3 for n, count in enumerate(counts)]
        batch = Batch.draw(device, counts, lengths, {"causal": True, "depth": depth})
        k, v = (batch.packed(x, lengths, 0, 3) for x in (batch.k, batch.v))
        starts = {"cu_seqlens_q": batch.starts(counts), "cu_seqlens_k": batch.starts(lengths)}
        for _ in range(2):  # the second call may get the first one's counters
            batch.check(batch.call(batch.packed(batch.q, counts), k, v, **starts))


@pytest.mark.gpu_only
@pytest.mark.parametrize("depth", [128, 512])
def test_one_long_sequence_among_many_short_ones(depth, device):
    """Its splits start over several waves, and any of them may be the last, which merges."""
    lengths = [200, 9000, *range(0, 900, 30), 5000]
    batch = Batch(*tensors(device, 33, 1, 9000, 16, 1, depth), [1] * 33, lengths, {})
    batch.k, batch.v = (x.to(FLOAT8).half() for x in (batch.k, batch.v))
    k, v, cached = *(batch.poisoned(x).to(FLOAT8) for x in (batch.k, batch.v)), batch.integers(lengths)
    batch.check(results := batch.call(batch.q, k, v, cache_seqlens=cached))
    for _ in range(100):
        assert all(map(torch.equal, batch.call(batch.q, k, v, cache_seqlens=cached), results))


@pytest.mark.gpu_only
def test_empty_sequences_with_more_heads_than_a_tile_has_rows(device):
    counts, lengths = [1, 0, 3, 0] * 16, [900, 30, 70, 0] * 16
    batch = Batch(*tensors(device, 64, 3, 900, 71, 1, 64), counts, lengths, {"causal": True})
    k, v, table = batch.paged(16, batch.poisoned(batch.k), batch.poisoned(batch.v))
    more = {"page_table": table, "cache_seqlens": batch.integers(lengths)}
    batch.check(batch.call(batch.packed(batch.q, counts), k, v, cu_seqlens_q=batch.starts(counts), **more))


@pytest.mark.gpu_only
def test_a_pool_whose_rows_are_not_dense_is_not_copied(device):
    batch = Batch.draw(device, [1100] * 2, [1500, 1100], {"causal": True, "depth": 64, "kv_heads": 4})
    *pools, table = batch.paged(16, batch.k, batch.v)
    k, v = (torch.cat([x] * 100).transpose(1, 3).contiguous().transpose(1, 3) for x in pools)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = batch.call(batch.q, k, v, page_table=table, cache_seqlens=batch.integers(batch.lengths))
    assert torch.cuda.max_memory_allocated() - before < k.nbytes
    batch.check(results)


@pytest.mark.parametrize("place", ["interpreter"], indirect=True)
def test_a_page_table_with_room_for_too_many_keys_is_refused(place):
    q, k, v = tensors(place, queries=1, keys=16)
    table = torch.zeros(1, 1, dtype=torch.int32).expand(2, 2**26 + 1)
    with pytest.raises(ValueError, match="a sequence has room for more than 1073741824 keys"):
        attention(q, k, v, page_table=table, cache_seqlens=8)


@pytest.mark.parametrize("keys", [0, 4])
def test_only_tokens_of_a_sequence_have_sinks(keys, place):
    q, k, v = (x[0] for x in tensors(place, queries=4, keys=keys))
    starts, sinks = torch.tensor([1, 3], device=place), torch.ones(4, device=place)
    _, lse = attnc.attention(
        q, k, v, cu_seqlens_q=starts, cu_seqlens_k=starts * 0, sinks=sinks, return_lse=True
    )
    torch.testing.assert_close(lse.cpu(), torch.tensor([[-math.inf, 1, 1, -math.inf]] * 4))


def test_more_sequences_than_one_step_of_the_search_takes(place):
    counts = [n % 3 for n in range(150)]
    batch = Batch.draw(place, counts, counts, {"causal": True, "kv_heads": 1})
    q, k, v = (batch.packed(x, counts) for x in (batch.q, batch.k, batch.v))
    batch.check(batch.call(q, k, v, cu_seqlens_q=batch.starts(counts), cu_seqlens_k=batch.starts(counts)))


def test_starts_that_make_no_sense_touch_nothing_out_of_bounds(place):
    q, k, v = (x[0] for x in tensors(place, queries=9000 if place == "cuda" else 37))
    starts = torch.tensor([5, -9, 2**40, 30, 1], device=place)
    assert attention(q, k, v, cu_seqlens_q=starts, cu_seqlens_k=starts).shape == q.shape


def quantise(x, dtype, scale):
    x = x.float() / scale
    return (
        x.clamp(-448, 448).to(dtype)
        if dtype == FLOAT8
        else x.round().clamp(-128, 127).nan_to_num(99).to(dtype)
    )


@pytest.mark.parametrize("options", CROSSED)
@pytest.mark.parametrize("dtype", [FLOAT8, torch.int8])
@pytest.mark.parametrize(("scaled_by", "queries"), [("head", 1), ("slot", 1), ("slot", 40)])
def test_8_bit_caches(scaled_by, queries, dtype, options, place):
    batch, stored, scales = (
        Batch.draw(place, [queries] * 2, [300, 41], options | {"dtype": torch.bfloat16}),
        [],
        [],
    )
    for name in "kv":
        x = getattr(batch, name)
        scale = (x.abs().amax(-1) if scaled_by == "slot" else x.abs().amax((0, 1, 3))).float() / 120
        setattr(batch, name, quantise(x, dtype, scale[..., None]).float() * scale[..., None])
        stored.append(batch.poisoned(getattr(batch, name)) / scale[..., None])
        scales.append(batch.paged(16, batch.poisoned(scale))[0] if scaled_by == "slot" else scale)
    k, v, table = batch.paged(16, *stored)
    more = {"k_scale": scales[0], "v_scale": scales[1], "cache_seqlens": batch.integers(batch.lengths)}
    batch.check(
        batch.call(batch.q, quantise(k, dtype, 1), quantise(v, dtype, 1), page_table=table, **more), slack=1.5
    )


STORAGE = {
    "dense": lambda x: x,
    "odd-address": lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x),
    "odd-strides": lambda x: torch.cat([x, x[..., :1]], -1)[..., :-1],
    "transposed": lambda x: x.transpose(1, 3).contiguous().transpose(1, 3),
}


@pytest.mark.gpu_only
@pytest.mark.parametrize(
    ("storage", "depth"), [*zip(STORAGE, (96, 128, 64, 32), strict=True), ("dense", 128)]
)
def test_decoding_from_f8_however_it_is_stored(storage, depth, device):
    batch = Batch.draw(device, [2, 2], [3000, 41], {"causal": True, "depth": depth, "dtype": torch.bfloat16})
    batch.k, batch.v = (x.to(FLOAT8).bfloat16() for x in (batch.k, batch.v))
    k, v = (STORAGE[storage](batch.poisoned(x).to(FLOAT8).view(torch.uint8)) for x in (batch.k, batch.v))
    cached = batch.integers(batch.lengths) - 2
    for _ in range(3):  # the last is a replay
        batch.check(batch.call(batch.q, k.view(FLOAT8), v.view(FLOAT8), cache_seqlens=cached + 2))
    for b, start in enumerate(cached.tolist()):
        k[b, start:] = v[b, start:] = 0x7F
    new = {
        f"{name}_new": torch.stack([x[b, end - 2 : end] for b, end in enumerate(batch.lengths)])
        for name, x in (("k", batch.k), ("v", batch.v))
    }
    batch.check(batch.call(batch.q, k.view(FLOAT8), v.view(FLOAT8), cache_seqlens=cached, **new))


def rotated(x, positions, angles, interleaved):
    """As a product of complex numbers."""
    width, turned = 2 * angles.shape[1], x.double()
    pairs = turned[..., :width].unflatten(-1, (-1, 2) if interleaved else (2, -1))
    pairs = (
        torch.complex(*pairs.unbind(-1 if interleaved else -2)) * (1j * angles[positions][:, :, None]).exp()
    )
    turned[..., :width] = torch.stack([pairs.real, pairs.imag], -1 if interleaved else -2).flatten(-2)
    return turned.to(x.dtype)


@pytest.mark.parametrize("options", CROSSED)
@pytest.mark.parametrize(
    ("counts", "pairs", "interleaved", "page", "dtype"),
    [
        ([1, 1, 1], 12, False, None, None),
        ([1, 1, 1], 4, True, 16, FLOAT8),
        ([40, 40, 40], 5, False, 5, torch.int8),
        ([1, 0, 40], 12, True, 16, None),
        ([2, 2, 2], 0, False, None, None),
        ([150, 0, 70], 12, False, 16, None),
    ],
)
def test_a_whole_step(counts, pairs, interleaved, page, dtype, options, place, depth=24):
    cached, is_ragged = [600, 0, 17], len({*counts}) > 1
    lengths = [a + b for a, b in zip(cached, counts, strict=True)]
    batch = Batch.draw(place, counts, lengths, options | {"causal": True, "depth": depth}, room=3)
    q, k_new, v_new = (
        batch.q,
        *tensors(place, 3, 1, max(counts), kv_heads=batch.k.shape[2], depth=depth, seed=1)[1:],
    )
    more, turned = {"cache_seqlens": batch.integers(cached)}, k_new
    if pairs:
        angles = (
            torch.rand(
                max(lengths) + 100, pairs, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
            ).to(place)
            * 6
        )
        positions = more["cache_seqlens"][:, None] + torch.arange(max(counts), device=place)
        batch.q, turned = (rotated(x, positions, angles, interleaved) for x in (q, k_new))
        more |= {
            "rotary_cos": angles.cos().float(),
            "rotary_sin": angles.sin().float(),
            "rotary_interleaved": interleaved,
        }
    before = [batch.poisoned(x) for x in (batch.k, batch.v)]
    for b, (start, end) in enumerate(zip(cached, lengths, strict=True)):
        batch.k[b, start:end], batch.v[b, start:end] = turned[b, : end - start], v_new[b, : end - start]
        before[0][b, start:end] = before[1][b, start:end] = math.nan
    caches = [*before, batch.poisoned(batch.k), batch.poisoned(batch.v)]
    if page:
        *caches, more["page_table"] = batch.paged(page, *caches)
    if dtype:
        more["k_scale"] = more["v_scale"] = torch.tensor(2**-5, device=place)
        caches = [quantise(x, dtype, 2**-5) for x in caches]
        batch.k, batch.v = (quantise(x, dtype, 2**-5).float() / 32 for x in (batch.k, batch.v))
    if is_ragged:
        q, k_new, v_new = (batch.packed(x, counts) for x in (q, k_new, v_new))
        more["cu_seqlens_q"] = batch.starts(counts)

    batch.check(batch.call(q, *caches[:2], k_new=k_new, v_new=v_new, **more), slack=2)
    for written, wanted in zip(caches[:2], caches[2:], strict=True):
        torch.testing.assert_close(written.float(), wanted.float(), rtol=1e-3, atol=1e-6, equal_nan=True)


@pytest.mark.gpu_only
@pytest.mark.parametrize("page", [None, 16])
@pytest.mark.parametrize("counts", [[1300] * 3, [2100, 1, 700]])
def test_prompts_that_are_appended(counts, page, device):
    test_a_whole_step(counts, 12, False, page, None, {"sinks": torch.linspace(-1, 2, 4)}, device, depth=64)


def test_a_key_with_no_room_is_written_nowhere(place):
    q, k, v = tensors(place, batch=3, queries=1, keys=4)
    before, new = k.clone(), torch.full_like(k[:, :1], 9)
    table, cached = torch.tensor([[-1], [3], [1]], device=place), torch.tensor([0, 1, 4], device=place)
    attention(q, k, v, page_table=table, cache_seqlens=cached, k_new=new, v_new=new)
    assert torch.equal(k, before)


def test_a_rotary_table_must_cover_the_cache():
    q, k, v = tensors("cpu", queries=1, keys=9)
    angles = dict.fromkeys(("rotary_cos", "rotary_sin"), torch.ones(8, 4))
    with pytest.raises(ValueError, match="a row for each position of the cache, 9 in all, but has 8"):
        attnc.attention(q, k, v, cache_seqlens=8, k_new=k[:, :1], v_new=v[:, :1], **angles)


def test_sequences_cannot_append_to_one_shared_cache(place):
    q, k, v = tensors(place, queries=1)
    shared = [x[:1].expand(2, -1, -1, -1) for x in (k, v)]
    with pytest.raises(ValueError, match="written to cannot be an expanded tensor"):
        attnc.attention(q, *shared, cache_seqlens=3, k_new=k[:, :1] + 1, v_new=v[:, :1] + 1)


@pytest.mark.gpu_only
@pytest.mark.parametrize("options", CROSSED)
@pytest.mark.parametrize("feature", ["paged", "ragged", "float8", "step"])
def test_one_cuda_graph_serves_changing_lengths(feature, options, device):
    batch = Batch.draw(device, [3, 3, 3], [3000] * 3, options | {"causal": True, "depth": 64})
    batch.k, batch.v = (x.to(FLOAT8).half() for x in (batch.k, batch.v))
    q, (k, v, table) = batch.q.clone(), batch.paged(16, batch.k, batch.v)
    more = {"page_table": table, "cache_seqlens": batch.integers(batch.lengths)}
    if feature == "ragged":
        q, more["cu_seqlens_q"] = q.flatten(0, 1), batch.starts(batch.counts)
    if feature == "step":
        more |= {"k_new": batch.k[:, :3].clone(), "v_new": batch.v[:, :3].clone()}
    k, v = (x.to(FLOAT8) if feature == "float8" else x for x in (k, v))
    attnc.attention(q, k, v, return_lse=True, **batch.options, **more)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = attnc.attention(q, k, v, return_lse=True, **batch.options, **more)
    for batch.lengths, counts in (
        ([3000, 3, 129], [1, 0, 3]),
        ([17, 2500, 1024], [2, 3, 1]),
        ([3, 3, 3], [0] * 3),
    ):
        caches = [batch.poisoned(x) for x in (batch.k, batch.v)]
        more["cache_seqlens"].copy_(batch.integers(batch.lengths) - 3 * (feature == "step"))
        for b, end in enumerate(batch.lengths if feature == "step" else ()):
            for name, cache in zip(("k_new", "v_new"), caches, strict=True):
                more[name][b], cache[b, end - 3 : end] = cache[b, end - 3 : end], math.nan
        for old, new in zip((k, v, table), batch.paged(16, *caches), strict=True):
            old.copy_(new)
        if feature == "ragged":
            batch.counts = counts
            q.copy_(batch.packed(batch.q, counts, 0, 9 - sum(counts)))
            more["cu_seqlens_q"].copy_(batch.starts(counts))
        graph.replay()
        batch.check(results)
        batch.counts = [3] * 3
