"""The public kernels, each at its best: masks, plans and page tables are made before the timed calls.

Each function is an entrant, as entrants.py describes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from .cases import Case, four_axes, permutation
from .inputs import Inputs

Calls = list[Callable[[], Tensor]]


def require(condition: object, reason: str) -> None:
    if not condition:
        raise NotImplementedError(reason)


def _require_common_problem(case: Case, bias: bool = False) -> None:
    """What the hand-written libraries have in common."""
    require(case.pattern in ("dense", "causal", "cache") and not case.alibi, "no such mask or score")
    require(bias or not case.bias, "no bias")
    require(case.dtype != torch.float32, "no f32")
    require(case.depth <= 256, "head sizes up to 256")


def _heads_first(inputs: Inputs) -> list[list[Tensor]]:
    return [[x.transpose(1, 2) for x in tensors] for tensors in inputs.sets]


def sdpa(case: Case, inputs: Inputs) -> Calls:
    """PyTorch's SDPA. Where it needs a mask it also gets repeated K/V heads, as in most models' code."""
    require(not case.soft_cap and not case.alibi, "no soft cap or ALiBi")
    attend = torch.nn.functional.scaled_dot_product_attention
    causal = case.pattern == "causal" and case.window is None
    mask = inputs.extras.get("bias")
    if case.pattern != "dense" and not causal:
        mask = case.mask(inputs.extras, torch.arange(case.queries, device=inputs.sets[0][0].device))
    group = case.heads // case.kv_heads

    def call(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if mask is None:
            return attend(q, k, v, is_causal=causal, enable_gqa=group > 1).transpose(1, 2)
        if group > 1:
            k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
        return attend(q, k, v, mask).transpose(1, 2)

    return [partial(call, *tensors) for tensors in _heads_first(inputs)]


def flex(case: Case, inputs: Inputs) -> Calls:
    """FlexAttention. Making its block mask is not counted."""
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    require(case.pattern != "tensor", "a mask that is data would need a new block mask at every call")
    require(not case.bias, "the bias is not wired up")

    def capped(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return torch.tanh(score / cap) * cap

    def sloped(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return score + slopes[h] * (j - i)

    cap, blocks, slopes = case.soft_cap or 0.0, None, inputs.extras.get("slopes", torch.empty(0)).flatten()
    if case.pattern != "dense":
        batch = case.batch if case.pattern in ("cache", "prefix-lm") else None
        blocks = create_block_mask(
            case.mask_mod(inputs.extras), batch, None, case.queries, case.keys, inputs.sets[0][0].device
        )
    score_mod = capped if cap else sloped if case.alibi else None
    torch.compiler.reset()  # Or the earlier cases would use up the limit on recompiling, and slow the guards.
    compiled = torch.compile(flex_attention, dynamic=False, fullgraph=True)

    def call(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return compiled(q, k, v, score_mod=score_mod, block_mask=blocks, enable_gqa=True).transpose(1, 2)

    return [partial(call, *tensors) for tensors in _heads_first(inputs)]


def fa3(case: Case, inputs: Inputs) -> Calls:
    """FlashAttention-3. The fa3-fwd build lacks f16, so it is given bf16 copies, which cost the same."""
    import fa3_fwd_interface as library

    _require_common_problem(case)
    options: dict[str, object] = {"softcap": case.soft_cap or 0.0}
    if case.pattern == "cache":
        function, last = library.flash_attn_with_kvcache, inputs.extras["last"]
        options["cache_seqlens"] = last + 1
        if case.window:  # Padding on the left hides the same keys.
            options["cache_leftpad"] = (last - case.window).clamp(min=0)
    else:
        require(case.window is None, "this build has no sliding window")
        function = library.flash_attn_func
        options |= {"causal": case.pattern == "causal", "num_splits": 0 if case.queries < 64 else 1}
    return [partial(function, *tensors, **options) for tensors in inputs.converted(torch.bfloat16)]


def cudnn(case: Case, inputs: Inputs) -> Calls:
    """cuDNN's fused attention, through its own front end."""
    import cudnn as library

    _require_common_problem(case, bias=True)
    require(not case.soft_cap, "the soft cap is not wired up")
    require(not case.transposed, "the head dimension must be contiguous")
    types, handle, sets = library.data_type, library.create_handle(), _heads_first(inputs)
    graph = library.pygraph(
        handle=handle,
        io_data_type=types.HALF if case.dtype == torch.float16 else types.BFLOAT16,
        intermediate_data_type=types.FLOAT,
        compute_data_type=types.FLOAT,
    )
    operands = [graph.tensor_like(x) for x in sets[0]]

    side_inputs = {"bias": inputs.extras["bias"]} if case.bias else {}
    options: dict[str, object] = {}
    if case.pattern == "cache":
        lengths = four_axes(inputs.extras["last"] + 1)
        side_inputs |= {"seq_len_kv": lengths, "seq_len_q": torch.ones_like(lengths)}
        options["use_padding_mask"] = True
    if case.pattern == "causal" or case.window:
        corners = library.diagonal_alignment
        options["diagonal_alignment"] = corners.TOP_LEFT if case.pattern == "causal" else corners.BOTTOM_RIGHT
        options["diagonal_band_right_bound"] = 0
    if case.window:
        options["diagonal_band_left_bound"] = case.window + 1
    side_operands = {name: graph.tensor_like(x) for name, x in side_inputs.items()}
    result, _ = graph.sdpa(*operands, attn_scale=case.scale, generate_stats=False, **side_operands, **options)

    order = permutation(case.layout, "bhsd")
    outs = [q.new_empty(case.stored_shape("out")).permute(order) for q, _, _ in sets]
    result.set_output(True).set_dim(outs[0].shape).set_stride(outs[0].stride())
    try:
        graph.build([library.heur_mode.A, library.heur_mode.FALLBACK])
    except library.cudnnGraphNotSupportedError as refusal:
        raise NotImplementedError(str(refusal)) from None
    workspace = outs[0].new_empty(graph.get_workspace_size() + 1, dtype=torch.uint8)
    shared = {side_operands[name]: x for name, x in side_inputs.items()}

    def call(buffers: dict[object, Tensor], out: Tensor) -> Tensor:
        library.set_stream(handle=handle, stream=torch.cuda.current_stream().cuda_stream)
        graph.execute(buffers, workspace, handle=handle)
        return out

    return [
        partial(call, dict(zip(operands, tensors, strict=True)) | shared | {result: out}, out.transpose(1, 2))
        for tensors, out in zip(sets, outs, strict=True)
    ]


def _workspace() -> Tensor:
    return torch.zeros(2**28, dtype=torch.uint8, device="cuda")


def _paged(case: Case, inputs: Inputs, page: int) -> list[tuple[Tensor, tuple[Tensor, ...]]]:
    """For each set, the one query of each sequence, and the cache cut into pages."""
    require(case.layout == "bshd" and case.keys % page == 0, "the cache cannot be viewed as pages")
    shape = -1, page, case.kv_heads, case.depth
    return [(q[:, 0], (k.view(shape), v.view(shape))) for q, k, v in inputs.sets]


def flashinfer(case: Case, inputs: Inputs) -> Calls:
    import flashinfer as library

    _require_common_problem(case)
    require(case.depth in (64, 128, 256), "head sizes 64, 128 and 256")
    sizes = case.heads, case.kv_heads, case.depth
    options = {
        "q_data_type": case.dtype,
        "kv_data_type": case.dtype,
        "window_left": case.window or -1,
        "logits_soft_cap": case.soft_cap,
    }
    if case.pattern != "cache":
        require(case.layout == "bshd", "sequences must lie end to end")
        prefill = library.BatchPrefillWithRaggedKVCacheWrapper(_workspace(), "NHD", backend="fa3")
        steps = torch.arange(case.batch + 1, dtype=torch.int32)
        prefill.plan(
            steps * case.queries, steps * case.keys, *sizes, causal=case.pattern == "causal", **options
        )
        return [partial(prefill.run, *(x.flatten(0, 1) for x in tensors)) for tensors in inputs.sets]

    # The table lists only the pages that hold visible keys.
    page = 16
    sets, last = _paged(case, inputs, page), inputs.extras["last"].cpu()
    first = (last - (case.window or case.keys)).clamp(min=0)
    pages = torch.arange(case.keys // page)
    listed = (pages >= first[:, None] // page) & (pages <= last[:, None] // page)
    starts = torch.nn.functional.pad(listed.sum(1).cumsum(0), (1, 0)).int()
    table = listed.flatten().nonzero().flatten().int().cuda()
    decode = library.BatchDecodeWithPagedKVCacheWrapper(
        _workspace(), "NHD", use_tensor_cores=True, backend="fa2"
    )
    decode.plan(starts, table, last % page + 1, *sizes, page, **options)
    return [partial(decode.run, q, cache) for q, cache in sets]


def xqa(case: Case, inputs: Inputs) -> Calls:
    """The decode kernel of TensorRT-LLM, which comes with FlashInfer."""
    from flashinfer.decode import xqa_batch_decode_with_kv_cache

    _require_common_problem(case)
    require(case.pattern == "cache" and not case.soft_cap, "only decode without a soft cap")
    page = 64
    table = torch.arange(case.batch * (case.keys // page), dtype=torch.int32, device="cuda")
    decode = partial(
        xqa_batch_decode_with_kv_cache,
        workspace_buffer=_workspace(),
        block_tables=table.view(case.batch, -1),
        seq_lens=inputs.extras["last"] + 1,
        max_seq_len=case.keys,
        bmm1_scale=case.scale,
        window_left=case.window or -1,
    )
    return [partial(decode, q, cache) for q, cache in _paged(case, inputs, page)]


PEERS = {peer.__name__: peer for peer in (sdpa, flex, fa3, cudnn, flashinfer, xqa)}
