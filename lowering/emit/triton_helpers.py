"""The small functions that emitted code calls. A file gets only those that it uses."""

from .python_text import by_name

_SOURCES = '''
@triton.jit
def address(buffer, strides, index):
    """Offsets are 64-bit, so a buffer may be of any size."""
    for axis in tl.static_range(len(index)):
        buffer = buffer + tl.cast(index[axis], tl.int64) * strides[axis]
    return buffer


@triton.jit
def unsigned(x):
    x = tl.cast(0, tl.int32) + x  # a plain number has no type
    return (x.to(tl.uint32) if x.dtype == tl.int32 else x).to(tl.int64)


@triton.jit
def strided_address(buffer, strides, index):
    """For run-time strides. Unsigned, a product is one instruction. A negative index is masked anyway.

    What the rows of a tile have in common is added first: scalars, and then the inner axes.
    """
    for is_tile in tl.static_range(2):
        for axis in tl.static_range(len(index) - 1, -1, -1):
            if (len(unsigned(index[axis]).shape) > 0) == is_tile:
                buffer = buffer + unsigned(index[axis]) * unsigned(strides[axis])
    return buffer


def inner_fixed(strides, *varying_axes):
    """The strides that no varying extent has a part in become constants, which spares registers."""
    limit = min([strides[axis] for axis in varying_axes if strides[axis]], default=0)
    return tuple([tl.constexpr(n) if n <= limit else n for n in strides])


def hidden(strides):
    """Triton compiles anew for each member of a tuple that is 1 or a multiple of 16."""
    return tuple(2 * n + 1 for n in strides)


@triton.jit
def revealed(strides):
    return [n >> 1 for n in strides]


@triton.constexpr_function
def common_stride(strides):
    return math.gcd(*strides[:-1]) or 1


@triton.jit
def pool_address(buffer, strides: tl.constexpr, index):
    """Counts whole rows in 32 bits, where that reaches 2**38 elements. It takes half the instructions."""
    unit: tl.constexpr = common_stride(strides)
    last: tl.constexpr = len(index) - 1
    if unit < 64:
        return address(buffer, strides, index)
    else:
        row = tl.cast(0, tl.uint32)
        for axis in tl.static_range(last - 1, -1, -1):
            row = row + tl.cast(index[axis], tl.uint32) * (strides[axis] // unit)
        return buffer + tl.cast(index[last], tl.int64) * strides[last] + row.to(tl.int64) * unit


def paired(x):
    """If its neighbours cannot be read as one, `load_pairs` gets the first of each."""
    *outer, inner = x.stride()
    is_even = all(n % 2 == 0 for n in (*outer, x.storage_offset()))
    return x.view(torch.int16) if inner == 1 and is_even and x.data_ptr() % 16 == 0 else x[..., ::2]


@triton.jit
def load_pairs(pointers, strides, mask):
    if pointers.dtype.element_ty == tl.int16:
        return tl.load(pointers, mask, 0)
    else:
        first = pointers.to(tl.pointer_type(tl.uint8))
        second = first + strides[len(strides) - 1] // 2
        return tl.load(first, mask, 0).to(tl.int16) | tl.load(second, mask, 0).to(tl.int16) << 8


@triton.jit
def unpair(pairs, odd: tl.constexpr):
    split: tl.constexpr = "{ .reg .b32 t; .reg .b16 even, odd; prmt.b32 t, $1, 0, 0x3120;"
    widen: tl.constexpr = " mov.b32 {even, odd}, t; cvt.rn.f16x2.e4m3x2 $0, "
    code: tl.constexpr = split + widen + ("odd; }" if odd else "even; }")
    return tl.inline_asm_elementwise(code, "=r,r", [pairs], tl.float16, True, 2)


@triton.jit
def prefetch(pointers):
    tl.inline_asm_elementwise("prefetch.global.L2 [$1];", "=r,l", [pointers], tl.int32, False, 1)


@triton.jit
def floor_divide(a, b):
    """For a positive b. Triton's own division rounds towards zero."""
    return a // b - tl.where(a % b < 0, 1, 0)


@triton.jit
def tanh(x):
    square = x * x
    near_zero = x + x * square * (-1 / 3 + square * (2 / 15 + square * (-17 / 315 + square * (62 / 2835))))
    return tl.where(square < 0.0625, near_zero, 1 - 2 / (tl.exp(2 * x) + 1))


@triton.jit
def fast_tanh(x):
    return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def widen_bf16(x):
    return (x.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)


@triton.jit
def round_to_bf16(x):
    x = tl.cast(x, tl.float32)  # a plain number has no type
    bits = x.to(tl.uint32, bitcast=True).to(tl.int64)
    nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return tl.where(x != x, 0x7FC0, nearest_even).to(tl.uint16).to(tl.bfloat16, bitcast=True)


@triton.jit
def widen_f8(x):
    bits = x.to(tl.uint8, bitcast=True).to(tl.uint32)
    scaled = ((bits & 0x80) << 24 | (bits & 0x7F) << 20).to(tl.float32, bitcast=True)
    return tl.where(bits & 0x7F == 0x7F, float("nan"), scaled * 2.0**120)


@triton.jit
def round_to_f8(x):
    """For NaN, and numbers up to the type's largest."""
    bits = (x * 2.0**-120).to(tl.uint32, bitcast=True).to(tl.int64)
    nearest_even = (bits + 0x7FFFF + (bits >> 20 & 1)) >> 20 & 0x7F | bits >> 24 & 0x80
    return tl.where(x != x, 0x7F, nearest_even).to(tl.uint8).to(tl.float8e4nv, bitcast=True)


@triton.jit
def open_counter(counter, found, bits: tl.constexpr = 10):
    """Starts a count in fresh memory, so that launches share no state and need no memset.

    Above the `bits` of its count, an open counter has a tag: signalling NaNs, which no computation leaves.
    """
    TAG: tl.constexpr = 0x7FA5C3E1_FFB69C00 >> bits
    unopened = tl.where(found >> bits == TAG, 0, found)
    tl.atomic_cas(counter, unopened, tl.cast(TAG << bits, tl.int64), sem="relaxed")


@triton.jit
def arrive(counter, count):
    """True in the last program to arrive. That one takes the tag off again."""
    tl.debug_barrier()
    is_last = (tl.atomic_add(counter, 1, sem="acq_rel") & 1023) == count - 1
    tl.store(counter, 0, mask=is_last)
    return is_last


@triton.jit
def check_in(counter, found):
    """Three bytes count the programs that have arrived, that have started, and that may not have waited."""
    open_counter(counter, found, 24)
    tl.atomic_add(counter, 1 << 8, sem="relaxed")


@triton.jit
def meet(counter, count):
    """Gives 0, 1 or 2, for nothing, a share or the whole. A program that has not started may never do so."""
    may_leave = (tl.load(counter, volatile=True) >> 8 & 255) != count
    tl.debug_barrier()
    seen = tl.atomic_add(counter, tl.where(may_leave, (1 << 16) + 1, 1), sem="acq_rel")
    duty = tl.where((seen >> 8 & 255) == count, 1, 0)
    if (seen & 255) == count - 1:
        tl.atomic_xchg(counter, 0, sem="relaxed")
        duty = tl.where((seen >> 16 & 255) == 0, 1, 2)
    elif duty == 1:
        while (seen != 0) & ((seen & 255) != count):
            seen = tl.atomic_add(counter, 0, sem="acquire")
    return duty


def aligned(x, multiple):
    """Asynchronous copies need rows that are dense and aligned. A rare tensor that lacks that is copied."""
    *outer, inner = x.stride()
    if inner == 1 and x.data_ptr() % 16 == 0 and all(n > 0 and n % multiple == 0 for n in outer):
        return x
    return torch.empty_like(x, memory_format=torch.contiguous_format).copy_(x)


def describe(x, block):
    x = aligned(x, 16 // x.itemsize)
    return TensorDescriptor(x, x.shape, x.stride(), block)


def check_writable(x):
    if torch._debug_has_internal_overlap(x) == 1:
        raise ValueError("a cache that is written to cannot be an expanded tensor")


def check_argument(name, x, shape, dtype):
    """An entry of `shape` is a number or a range."""
    fits = x.shape == shape or (
        x.ndim == len(shape)
        and all(n in want if isinstance(want, range) else n == want for n, want in zip(x.shape, shape))
    )
    if not fits or x.dtype != dtype:
        wanted = ", ".join(f"{n[0]}..{n[-1]}" if isinstance(n, range) else str(n) for n in shape)
        raise ValueError(
            f"{name} must be {dtype} of shape [{wanted}], but is {x.dtype} of shape {list(x.shape)}"
        )
'''

HELPERS = by_name(_SOURCES)
