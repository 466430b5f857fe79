// The primitives on AMD GPUs, but for the matrix cores.

namespace attnc {

constexpr int LANES = ATTNC_AMD_LANES;
#if defined(__HIP_DEVICE_COMPILE__) && defined(__GFX9__) != (ATTNC_AMD_LANES == 64)
#error "this file was emitted for waves of another size: give attn-opt this GPU's --arch"
#endif

ATTNC_DEVICE ui32 thread() { return __builtin_amdgcn_workitem_id_x(); }
ATTNC_DEVICE ui32 lane() { return thread() % LANES; }
ATTNC_DEVICE i32 program_id() { return __builtin_amdgcn_workgroup_id_x(); }
template <int BYTES> ATTNC_DEVICE char* claim_lds() {
  static __attribute__((shared, aligned(128))) char bytes[BYTES];
  return bytes;
}
ATTNC_DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
// The x of the lane whose number differs in the bits `flipped`.
ATTNC_DEVICE ui32 exchange(ui32 x, int flipped) { return __builtin_amdgcn_ds_bpermute((lane() ^ flipped) * 4, x); }
// Tells the compiler that all lanes of the wave have the same x.
ATTNC_DEVICE ui32 uniform(ui32 x) { return __builtin_amdgcn_readfirstlane(x); }
ATTNC_DEVICE void await_inputs() {}

// Copies of 16 bytes to LDS, or of zeros, in groups that can be awaited. Here each is done at once.
ATTNC_DEVICE void start_copy(void* to, const void* from, bool wanted) {
  Run<ui32, 4> bytes = {};
  if (wanted) __builtin_memcpy(&bytes, __builtin_assume_aligned(from, 16), 16);
  __builtin_memcpy(__builtin_assume_aligned(to, 16), &bytes, 16);
}
ATTNC_DEVICE void close_copies() {}
template <int PENDING> ATTNC_DEVICE void await_copies() {}

// Between programs. The waves of one program may go through different caches, so each does its own.
ATTNC_DEVICE void release_stores() { __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent"); }
ATTNC_DEVICE void acquire_stores() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent"); }
ATTNC_DEVICE ui64 add_in_order(ui64* counter, ui64 x) {
  return __hip_atomic_fetch_add(counter, x, __ATOMIC_ACQ_REL, __HIP_MEMORY_SCOPE_AGENT);
}
ATTNC_DEVICE ui64 add_relaxed(ui64* counter, ui64 x) {
  return __hip_atomic_fetch_add(counter, x, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
ATTNC_DEVICE void swap_if(ui64* counter, ui64 old, ui64 wanted) {
  __hip_atomic_compare_exchange_strong(counter, &old, wanted, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                       __HIP_MEMORY_SCOPE_AGENT);
}

ATTNC_DEVICE f32 widen(f16 x) { return bit_cast<_Float16>(x); }
template <class T> ATTNC_DEVICE T round_to(f32 x) {
  if constexpr (SAME<T, f16>) return bit_cast<f16>(_Float16(x));
  ui32 bits = bit_cast<ui32>(x);
  return {ui16(x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
}
ATTNC_DEVICE f32 exp2(f32 x) { return __builtin_amdgcn_exp2f(x); }
ATTNC_DEVICE f32 log2(f32 x) { return __builtin_log2f(x); }
ATTNC_DEVICE f32 reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }
// Within 2^-11 of the true value, which is as much as 16-bit scores have.
ATTNC_DEVICE f32 fast_tanh(f32 x) { return 1 - 2 * reciprocal(exp2(x * 2.88539008f) + 1); }
template <class T> ATTNC_DEVICE T abs(T x) { return __builtin_elementwise_abs(x); }
template <class T> ATTNC_DEVICE T floor(T x) { return __builtin_elementwise_floor(x); }
template <class T> ATTNC_DEVICE T sqrt(T x) { return __builtin_elementwise_sqrt(x); }
ATTNC_DEVICE f32 maxnum(f32 a, f32 b) { return __builtin_fmaxf(a, b); }
ATTNC_DEVICE f64 maxnum(f64 a, f64 b) { return __builtin_fmax(a, b); }

#ifndef __HIP_DEVICE_COMPILE__
// Static, since files for both sizes of waves may meet in one program.
template <class... Parameters, class... Arguments>
static const char* launch(void (*kernel)(Parameters...), i64 programs, int waves, int, bool, void* stream,
                          Arguments... arguments) {
  if (programs >= (i64(1) << 32) / (waves * LANES)) return "a launch must have fewer than 2^32 threads";
  hipError_t error = [&](Parameters... parameters) {
    void* places[] = {(void*)&parameters...};
    return hipLaunchKernel((const void*)kernel, dim3(programs), dim3(waves * LANES), places, 0, hipStream_t(stream));
  }(Parameters(arguments)...);
  return error ? hipGetErrorString(error) : nullptr;
}

template <class T> const char* find_on_device(void** address, T& constant) {
  hipError_t error = hipGetSymbolAddress(address, (const void*)&constant);
  return error ? hipGetErrorString(error) : nullptr;
}
#endif

}  // namespace attnc
