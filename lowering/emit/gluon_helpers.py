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
def ring(slots: gl.constexpr, readers: gl.constexpr):
    """Per slot, one barrier that says it is full, and one that says it is free."""
    full = gl.allocate_shared_memory(gl.int64, [slots, 1], hopper.mbarrier.MBarrierLayout())
    free = gl.allocate_shared_memory(gl.int64, [slots, 1], hopper.mbarrier.MBarrierLayout())
    for n in gl.static_range(slots):
        hopper.mbarrier.init(full.index(n), count=1)
        hopper.mbarrier.init(free.index(n), count=readers)
    hopper.fence_async_shared()
    return full, free


@gluon.jit
def block_buffers(descriptor, slots: gl.constexpr):
    return gl.allocate_shared_memory(
        descriptor.dtype, [slots] + descriptor.block_type.shape, descriptor.layout
    )


@gluon.jit
def claim(ring, step, size: gl.constexpr):
    slots: gl.constexpr = ring[0].shape[0]
    hopper.mbarrier.wait(ring[1].index(step % slots), 1 - step // slots)
    hopper.mbarrier.expect(ring[0].index(step % slots), size)


@gluon.jit
def fetch_block(ring, step, buffers, descriptor, index):
    slots: gl.constexpr = ring[0].shape[0]
    start_copy(descriptor, index, ring[0].index(step % slots), buffers.index(step % slots))


@gluon.jit
def await_full(ring, step):
    slots: gl.constexpr = ring[0].shape[0]
    hopper.mbarrier.wait(ring[0].index(step % slots), step // slots)


@gluon.jit
def release(ring, step):
    hopper.mbarrier.arrive(ring[1].index(step % ring[1].shape[0]))


@gluon.jit
def slot(buffers, step):
    last: gl.constexpr = buffers.rank - 1
    return buffers.index(step % buffers.shape[0]).reshape([buffers.shape[last - 1], buffers.shape[last]])


@gluon.jit
def await_turn(consumer):
    """Named barriers from 8 up are ours. Each joins the warpgroup that waits and the one that gives."""
    gl.inline_asm_elementwise("bar.sync $1, 256;", "=r,r", [8 + consumer], gl.int32, False, 1)


@gluon.jit
def give_turn(consumer):
    gl.inline_asm_elementwise("bar.arrive $1, 256;", "=r,r", [8 + consumer], gl.int32, False, 1)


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
