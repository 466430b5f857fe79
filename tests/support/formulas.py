"""Masks and score functions. Each works on a graph's tensors, and on PyTorch's for the oracle.

`at` holds the query's position `i`, the key's position `j`, and the problem's further inputs by name.
"""

import torch
from xdsl.dialects.builtin import IntegerType, Signedness, bf16, f16, f32, i1, i32, i64

ELEMENTS = {
    torch.float16: f16,
    torch.bfloat16: bf16,
    torch.float32: f32,
    torch.bool: i1,
    torch.int32: i32,
    torch.int64: i64,
    torch.uint8: IntegerType(8, Signedness.UNSIGNED),
    torch.uint32: IntegerType(32, Signedness.UNSIGNED),
}


def cast(x, dtype):
    """The oracle rounds as the graph does, and then goes on in 64 bits."""
    if not isinstance(x, torch.Tensor):
        return x.cast(ELEMENTS[dtype])
    return x.to(dtype).to(torch.float64 if dtype.is_floating_point else torch.int64)


def equal(a, b):
    return a == b if isinstance(a, torch.Tensor) else a.apply("equal", b)


def tanh(x):
    return x.tanh() if isinstance(x, torch.Tensor) else x.apply("tanh")


def clip(x, low, high):
    if isinstance(x, torch.Tensor):
        return x.clamp(low, high)
    return x.apply("maximum", low).apply("minimum", high)


def causal(at):
    return at.j <= at.i


def shifted(offset):
    return lambda at: at.j <= at.i + offset


def band(left, right=0, offset=0):
    return lambda at: (at.j >= at.i + (offset - left)) & (at.j <= at.i + (offset + right))


def cache(at):
    return at.j <= at.last


def cache_window(width):
    return lambda at: (at.j <= at.last) & (at.j >= at.last - width)


def prefix_causal(at):
    return (at.j <= at.i + at.offset) & (at.j <= at.last)


def chunked(size, offset=0):
    return lambda at: equal((at.i + offset) // size, at.j // size) & (at.j <= at.i + offset)


def same_document(at):
    return equal(at.query_document, at.key_document)


def prefix_lm(at):
    return (at.j < at.prefix) | (at.j <= at.i)


def global_and_window(leading, width, offset=0):
    return lambda at: ((at.j < leading) | (at.j >= at.i + (offset - width))) & (at.j <= at.i + offset)


def dense(at):
    return at.visible


def soft_cap(cap):
    return lambda scores, at: tanh(scores * (1 / cap)) * cap


def alibi(scores, at):
    return scores + at.slopes * cast(at.j - at.i, torch.float32)


def biased(scores, at):
    return scores + cast(at.bias, torch.float32)


def positions(*values):
    """One for each sequence."""
    return torch.tensor(values, dtype=torch.int32).reshape(-1, 1, 1, 1)


def slopes(heads):
    return (2 ** torch.linspace(-3, -9, heads)).reshape(1, heads, 1, 1)


def noise(*shape, dtype=torch.float16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def documents(queries, keys, starts):
    """The inputs of `same_document`. The queries are the last of the keys."""
    ids = torch.bucketize(torch.arange(keys), torch.tensor(starts), right=True).int()
    return {"query_document": ids[-queries:].reshape(1, 1, -1, 1), "key_document": ids.reshape(1, 1, 1, -1)}
