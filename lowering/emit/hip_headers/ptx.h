// NVIDIA's instructions that C++ has no word for, from sm_80 on.

namespace attnc::ptx {

ATTNC_DEVICE char* shared_memory() {
  extern __shared__ __align__(128) char bytes[];
  return bytes;
}
ATTNC_DEVICE ui32 shared_address(const void* p) { return ui32(__cvta_generic_to_shared(p)); }

ATTNC_DEVICE void copy_async(void* to, const void* from, bool wanted) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(wanted ? 16 : 0) : "memory");
}
ATTNC_DEVICE void commit_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> ATTNC_DEVICE void wait_group() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

template <bool TRANSPOSED> ATTNC_DEVICE Run<ui32, 4> ldmatrix(const void* row) {
  Run<ui32, 4> r;
#define ATTNC_LDMATRIX(form)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];"  \
               : "=r"(r.x[0]), "=r"(r.x[1]), "=r"(r.x[2]), "=r"(r.x[3]) : "r"(shared_address(row)) : "memory")
  if constexpr (TRANSPOSED) ATTNC_LDMATRIX(".trans");
  else ATTNC_LDMATRIX("");
  return r;
}

// m16n8k16, or for f32 m16n8k8 in TF32.
template <class T> ATTNC_DEVICE void mma(Run<ui32, 4> a, ui32 b0, ui32 b1, f32& c0, f32& c1, f32& c2, f32& c3) {
#define ATTNC_MMA(shape, type)                                                                    \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                             \
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) \
      : "r"(a.x[0]), "r"(a.x[1]), "r"(a.x[2]), "r"(a.x[3]), "r"(b0), "r"(b1))
  if constexpr (SAME<T, f16>) ATTNC_MMA("m16n8k16", "f16");
  else if constexpr (SAME<T, bf16>) ATTNC_MMA("m16n8k16", "bf16");
  else ATTNC_MMA("m16n8k8", "tf32");
}

template <class T> ATTNC_DEVICE ui32 round_pair(f32 low, f32 high) {
  ui32 pair;
  if constexpr (SAME<T, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
ATTNC_DEVICE f32 widen_f16(ui16 bits) {
  f32 y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(bits));
  return y;
}

#define ATTNC_APPROXIMATE(name, instruction)            \
  ATTNC_DEVICE f32 name(f32 x) {                        \
    asm(instruction ".f32 %0, %0;" : "+f"(x));          \
    return x;                                           \
  }
ATTNC_APPROXIMATE(ex2, "ex2.approx.ftz")
ATTNC_APPROXIMATE(rcp, "rcp.approx.ftz")
ATTNC_APPROXIMATE(tanh, "tanh.approx")

ATTNC_DEVICE ui64 add_acq_rel(ui64* counter, ui64 x) {
  ui64 old;
  asm volatile("atom.acq_rel.gpu.add.u64 %0, [%1], %2;" : "=l"(old) : "l"(counter), "l"(x) : "memory");
  return old;
}

ATTNC_DEVICE void await_earlier_grids() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace attnc::ptx
