"""The functions that an emitted Gluon kernel calls: one for each `hopper` op of the same name."""

from .python_text import by_name

IMPORTS = """from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor as SwizzledDescriptor

# Triton renamed these after 3.6.
start_copy = getattr(hopper.tma, "async_load", None) or hopper.tma.async_copy_global_to_shared
start_load = (
    getattr(hopper.async_copy, "async_load", None) or hopper.async_copy.async_copy_global_to_shared
)"""

_SOURCES = '''
@gluon.jit
def ring(slots: gl.constexpr, writers: gl.constexpr):
    """Per slot, a barrier in shared memory says that it is full, and a named one that it is free.

    Triton would make the warps of a warpgroup wait for each other before they arrive at the first kind.
    """
    full = gl.allocate_shared_memory(gl.int64, [slots, 1], hopper.mbarrier.MBarrierLayout())
    for n in gl.static_range(slots):
        hopper.mbarrier.init(full.index(n), count=writers)
    hopper.fence_async_shared()
    return full


@gluon.jit
def named_barrier(action: gl.constexpr, barrier, threads: gl.constexpr):
    code: gl.constexpr = "bar." + action + " $1, $2;"
    gl.inline_asm_elementwise(code, "=r,r,n", [barrier, threads], gl.int32, False, 1)


@gluon.jit
def block_buffers(descriptor, slots: gl.constexpr):
    return gl.allocate_shared_memory(
        descriptor.dtype, [slots] + descriptor.block_type.shape, descriptor.layout
    )


@gluon.jit
def claim(ring, step, size: gl.constexpr, first_barrier: gl.constexpr, threads: gl.constexpr):
    named_barrier("sync", first_barrier + step % ring.shape[0], threads)
    hopper.mbarrier.expect(ring.index(step % ring.shape[0]), size)


@gluon.jit
def fetch_block(ring, step, buffers, descriptor, index):
    start_copy(descriptor, index, ring.index(step % ring.shape[0]), buffers.index(step % ring.shape[0]))


@gluon.jit
def hand_on(ring, step):
    hopper.async_copy.mbarrier_arrive(ring.index(step % ring.shape[0]), increment_count=False)


@gluon.jit
def await_full(ring, step):
    hopper.mbarrier.wait(ring.index(step % ring.shape[0]), step // ring.shape[0])


@gluon.jit
def release(ring, step, first_barrier: gl.constexpr, threads: gl.constexpr):
    named_barrier("arrive", first_barrier + step % ring.shape[0], threads)


@gluon.jit
def slot(buffers, step):
    last: gl.constexpr = buffers.rank - 1
    return buffers.index(step % buffers.shape[0]).reshape([buffers.shape[last - 1], buffers.shape[last]])


@gluon.jit
def await_turn(consumer):
    """Named barriers from 5 up are ours. These join the warpgroup that waits and the one that gives."""
    named_barrier("sync", 5 + consumer, 256)


@gluon.jit
def give_turn(consumer):
    named_barrier("arrive", 5 + consumer, 256)


@gluon.jit
def take_ticket(counters, index, count):
    counter = counters + index
    open_counter(counter, gl.load(counter, volatile=True), 24)
    ticket = gl.atomic_add(counter, 1, sem="relaxed").to(gl.int32) & 0xFFFFFF
    gl.store(counter, 0, mask=ticket == count - 1)
    return ticket


@gluon.jit
def tile_buffers(shape: gl.constexpr, dtype: gl.constexpr):
    layout: gl.constexpr = gl.NVMMASharedLayout.get_default_for([shape[1], shape[2]], dtype)
    return gl.allocate_shared_memory(dtype, shape, layout)


@gluon.constexpr_function
def rescale_assembly(count):
    """Registers 0 and 2 of a thread are in its two rows."""
    test = f"setp.eq.f32 idle, ${2 * count}, 1.0; setp.eq.and.f32 idle, ${2 * count + 2}, 1.0, idle;"
    products = " ".join(f"mul.f32 ${n}, ${n}, ${2 * count + n};" for n in range(count))
    skip = "vote.sync.all.pred idle, idle, 0xffffffff; @idle bra.uni DONE;"
    constraints = ["=f"] * count + [str(n) for n in range(count)] + ["f"] * count
    return f"{{ .reg .pred idle; {test} {skip} {products} DONE: }}", ",".join(constraints)


@gluon.jit
def rescale(product, factors):
    count: gl.constexpr = product.shape[1] // 2
    assembly: gl.constexpr = rescale_assembly(count)
    return gl.inline_asm_elementwise(assembly[0], assembly[1], [product, factors], gl.float32, False, count)


@gluon.jit
def own(mine, other):
    return mine


@gluon.jit
def share(product, reduce: gl.constexpr):
    """A thread holds two columns in every eight."""
    by_thread = reduce(reduce(product.reshape([64, product.shape[1] // 8, 4, 2]), 3), 1)
    return gl.convert_layout(gl.reduce(by_thread, 1, own), gl.SliceLayout(1, product.type.layout), True)


@gluon.jit
def join_totals(shares):
    code: gl.constexpr = """{ .reg .f32 pair, other; shfl.sync.bfly.b32 other, $1, 1, 31, -1;
        add.f32 pair, $1, other; shfl.sync.bfly.b32 other, pair, 2, 31, -1; add.f32 $0, pair, other; }"""
    return gl.inline_asm_elementwise(code, "=f,f", [shares], gl.float32, False, 1)


@gluon.constexpr_function
def raise_assembly():
    test = "setp.gt.f32 p0, $2, $6; setp.gt.or.f32 p0, $3, $7, p0; vote.sync.any.pred p0, p0, -1;"
    rows = " ".join(
        f"shfl.sync.bfly.b32 other, ${n + 2}, 1, 31, -1; max.f32 m{n}, ${n + 2}, other;"
        f" shfl.sync.bfly.b32 other, m{n}, 2, 31, -1; max.f32 m{n}, m{n}, other;"
        f" setp.gt.f32 p{n}, m{n}, ${n + 6};"
        for n in range(2)
    )
    write = "@p0 mov.f32 $0, m0; @p1 mov.f32 $1, m1;"
    return f"{{ .reg .pred p0, p1; .reg .f32 m0, m1, other; {test} @!p0 bra.uni DONE; {rows} {write} DONE: }}"


@gluon.jit
def raise_peak(shares, peaks, limits):
    code: gl.constexpr = raise_assembly()
    constraints: gl.constexpr = "=&f,=&f,f,f,0,1,f,f"  # without &, equal peaks and limits share a register
    return gl.inline_asm_elementwise(code, constraints, [shares, peaks, limits], gl.float32, False, 2)


@gluon.jit
def pack(x, name: gl.constexpr):
    code: gl.constexpr = "cvt.rn." + name + "x2.f32 $0, $3, $2;"
    return gl.inline_asm_elementwise(code, "=r,=r,f,f", [x], gl.int32, False, 2)


@gluon.jit
def unpack(packed, dtype: gl.constexpr):
    return gl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r,r", [packed], dtype.value, True, 2)


@gluon.jit
def fetch_tile(destination, pointers, mask=None):
    tl.debug_barrier()  # every warp is done with what was there
    start_load(destination, pointers, mask)
    hopper.async_copy.commit_group()


@gluon.jit
def await_tiles():
    hopper.async_copy.wait_group(0)
    hopper.fence_async_shared()
    tl.debug_barrier()


@gluon.jit
def compute_first(totals):
    """The assembler moves nothing across a loop. This one never repeats, as no total is negative."""
    loop: gl.constexpr = """{ .reg .pred never; .reg .f32 sum; add.f32 sum, $2, $3;
        AGAIN: setp.lt.f32 never, sum, 0.0; @never nanosleep.u32 1; @never bra AGAIN; }"""
    gl.inline_asm_elementwise(loop, "=f,=f,f,f", [totals], gl.float32, False, 2)


def describe_swizzled(x, block):
    x = aligned(x, 16 // x.itemsize)
    layout = gl.NVMMASharedLayout(min(128, block[-1] * x.itemsize), 8 * x.itemsize, len(block))
    return SwizzledDescriptor(x, x.shape, x.stride(), block, layout)
'''

HELPERS = by_name(_SOURCES)
