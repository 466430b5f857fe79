"""Small functions that the emitted PyTorch calls rely on. None of them calls another."""

HELPERS: dict[str, str] = {
    "saturating_cast": '''
def saturating_cast(x, dtype):
    """Floats as integers: rounded to nearest even and clipped, with NaN as 0."""
    limits = torch.iinfo(dtype)
    whole = x.double().round().nan_to_num().clamp(min=limits.min)
    too_large = whole >= float(limits.max + 1)
    fitting = whole.masked_fill(too_large, 0).to(dtype).long()
    return fitting.masked_fill(too_large, -1 if dtype == torch.uint64 else limits.max).to(dtype)
''',
    "wide_matmul": '''
def wide_matmul(a, b, dtype):
    """A batched product whose sums keep the precision of `dtype`."""
    if not a.is_floating_point():  # CUDA has no integer matmul.
        return (a.long()[:, :, :, None] * b.long()[:, None]).sum(2).to(dtype)
    if not dtype.is_floating_point:  # Narrow integers, which f64 sums exactly.
        return (a @ b).long().to(dtype)
    if a.is_cuda and a.itemsize == 2 and dtype == torch.float32:
        return torch.bmm(a, b, out_dtype=dtype)
    common = torch.promote_types(a.dtype, dtype)
    return (a.to(common) @ b.to(common)).to(dtype)
''',
    "conv2d_nhwc": '''
def conv2d_nhwc(x, weight, bias, pad, stride, dilation):
    """A convolution as a matmul over patches, since cuDNN would use TF32 and has no integers."""
    top, bottom, left, right = pad
    wide = torch.promote_types(x.dtype, torch.float32) if bias.is_floating_point() else torch.float64
    patches = torch.nn.functional.pad(x.to(wide), (0, 0, left, right, top, bottom))
    for axis in (0, 1):
        span = (weight.shape[1 + axis] - 1) * dilation[axis] + 1
        patches = patches.unfold(1 + axis, span, stride[axis])[..., :: dilation[axis]]
    total = patches.permute(0, 1, 2, 4, 5, 3).flatten(3) @ weight.to(wide).flatten(1).T + bias
    return (total if bias.is_floating_point() else total.long()).to(bias.dtype)
''',
    "scatter_rows": '''
def scatter_rows(values, indices, updates):
    """A copy of `values` with rows replaced. An index out of range writes to a spare row."""
    batch, rows, columns = values.shape
    indices = indices.long()
    indices = torch.where((indices >= 0) & (indices < rows), indices, rows)
    padded = torch.cat([values, values.new_empty(batch, 1, columns)], 1)
    return padded.scatter_(1, indices[..., None].expand_as(updates), updates)[:, :rows]
''',
    "pad_with": '''
def pad_with(x, padding, fill):
    """`padding` holds the counts before and after each axis. `fill` may be a tensor."""
    before, after = padding[::2], padding[1::2]
    padded = x.new_empty([sum(parts) for parts in zip(before, x.shape, after)]).fill_(fill)
    padded[tuple(slice(start, start + size) for start, size in zip(before, x.shape))] = x
    return padded
''',
    "extreme_ignoring_nan": '''
def extreme_ignoring_nan(x, axis, largest):
    """The maximum or minimum of the numbers along an axis; NaN only where there are none."""
    nans = x.isnan()
    numbers = x.masked_fill(nans, -torch.inf if largest else torch.inf)
    extreme = numbers.amax(axis, keepdim=True) if largest else numbers.amin(axis, keepdim=True)
    return extreme.masked_fill(nans.all(axis, keepdim=True), torch.nan)
''',
    "divide_signed": '''
def divide_signed(a, b):
    """Rounds toward zero. Division by 0 gives 0, and no division traps."""
    trivial = (b == 0) | (b + 1 == 0) & b.dtype.is_signed
    return torch.where(trivial, a * b, torch.div(a, b.masked_fill(trivial, 1), rounding_mode="trunc"))
''',
    "divide_uint64": '''
def divide_uint64(a, b):
    """The quotient of unsigned 64-bit integers that are held in int64. Division by 0 gives 0."""
    sign = -(2**63)
    estimate = torch.where(b > 0, (((a >> 1) & ~sign) // b.clamp(min=1)) << 1, 0)
    return torch.where(b == 0, 0, estimate + ((a - estimate * b) ^ sign >= b ^ sign))
''',
    "shift_in_zeros": '''
def shift_in_zeros(x, places):
    """A logical right shift of signed integers."""
    sign = torch.full_like(places, torch.iinfo(x.dtype).min)
    return (x >> places) & ~((sign >> places) << 1)
''',
    "truncating_divide": """
def truncating_divide(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
""",
}
HELPERS = {name: source.lstrip() for name, source in HELPERS.items()}
