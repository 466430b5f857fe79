// Stands in for HIP's runtime and for clang's AMD builtins.
//
// The places of matrix elements are AMD's, and are stated as its documents do: from an element to its lane and
// register. The emitted source goes the other way, and shares no formula with this file.
//   CDNA and RDNA 3: AMD's Matrix Instruction Calculator, github.com/ROCm/amd_matrix_instruction_calculator
//     (the classes for gfx9 and gfx11 in matrix_calculator.py).
//   RDNA 4: the WMMA layouts in AMD's FlyDSL, github.com/ROCm/FlyDSL (WmmaLayout.h, which gfx120x shares).
#pragma once

#include <stdlib.h>

#include <utility>

#include "../waves.h"

// The attributes of a kernel and of LDS
#define amdgpu_flat_work_group_size(least, most) noinline
#define shared section("lds")

using hipStream_t = void*;
struct hipError_t {
  const char* text;
  explicit operator bool() const { return text; }
  bool operator==(hipError_t other) const { return text == other.text; }
};
constexpr hipError_t hipSuccess = {};
enum { hipMemcpyHostToDevice, hipMemcpyDeviceToHost };
static hipError_t hipMalloc(void** address, size_t bytes) { return *address = malloc(bytes), hipSuccess; }
static hipError_t hipMemcpy(void* to, const void* from, size_t bytes, int) {
  return memcpy(to, from, bytes), hipSuccess;
}
static const char* hipGetErrorString(hipError_t error) { return error.text; }
static hipError_t hipGetSymbolAddress(void** address, const void* symbol) {
  return *address = (void*)symbol, hipSuccess;
}
template <class... Parameters, size_t... N>
static hipError_t launch_typed(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** places,
                               std::index_sequence<N...>) {
  emulator::run_grid(grid.x, block.x, [&] { kernel(*(Parameters*)places[N]...); });
  return {emulator::failure};
}
// The real function knows a kernel's parameters from its address. This takes them from the caller's names.
#define hipLaunchKernel(address, grid, block, places, ...) \
  launch_typed(kernel, grid, block, places, std::index_sequence_for<Parameters...>())

#define __hip_atomic_fetch_add(address, x, order, scope) __atomic_fetch_add(address, x, order)
#define __hip_atomic_compare_exchange_strong(address, old, x, order, failed, scope) \
  __atomic_compare_exchange_n(address, old, x, false, order, failed)

static unsigned __builtin_amdgcn_workitem_id_x() { return emulator::thread.x; }
static unsigned __builtin_amdgcn_workgroup_id_x() { return emulator::program.x; }
static void __builtin_amdgcn_fence(int, const char*) {}
static void __builtin_amdgcn_s_barrier() { emulator::meet(emulator::BARRIER); }
static unsigned __builtin_amdgcn_readfirstlane(unsigned x) { return x; }
static float __builtin_amdgcn_exp2f(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }
static float __builtin_amdgcn_rcpf(float x) { return 1 / x; }

static unsigned __builtin_amdgcn_ds_bpermute(unsigned byte, unsigned x) {
  return emulator::of_all_lanes("ds_bpermute", x)[byte / 4 % WAVE_LANES];
}

// Each lane reads the other row of 16 lanes, at the place that its four bits of the selectors give.
static unsigned __builtin_amdgcn_permlanex16(unsigned, unsigned x, unsigned low, unsigned high, bool, bool) {
  unsigned lane = emulator::lane(), selector = (lane % 16 < 8 ? low : high) >> lane % 8 * 4 & 15;
  return emulator::of_all_lanes("v_permlanex16", x)[(lane & 16 ^ 16) + selector];
}

namespace emulator {

struct Slot { int lane, item; };

// Of A[i][k] or B[k][j], where `outer` is i or j; and of C[i][j] or D[i][j]. M and N are 16.
#if defined(__GFX9__)
static Slot input_slot(int outer, int k, int depth) {
  int per_lane = depth / (64 / 16);
  return {k / per_lane * 16 + outer, k % per_lane};
}
static Slot output_slot(int i, int j) { return {i / 4 * 16 + j, i % 4}; }
#elif defined(__GFX11__)
static Slot input_slot(int outer, int k, int) { return {outer, k}; }  // and again in lane `outer` + 16
static Slot output_slot(int i, int j) { return {16 * i % 32 + j, 16 * i / 32}; }
#elif defined(__GFX12__)
static Slot input_slot(int outer, int k, int) { return {k / 8 * 16 + outer, k % 8}; }
static Slot output_slot(int i, int j) { return {i / 8 * 16 + j, i % 8}; }
#endif

template <class T, int N> using Vector = T __attribute__((ext_vector_type(N)));
static float number(short bits) { return from_bf16(bits); }
#ifdef __gfx90a__
static float number(_Float16 x) { return __builtin_fabsf(x) < 0x1p-14f ? 0.f : float(x); }  // it flushes denormals
#else
static float number(_Float16 x) { return x; }
#endif
static float number(float x) { return x; }

// D = A x B + C
template <int DEPTH, class T, int N, int SUMS>
static Vector<float, SUMS> multiply(Vector<T, N> a, Vector<T, N> b, Vector<float, SUMS> c) {
  struct Operands { float a[N], b[N]; } own;
  for (int n = 0; n < N; ++n) own.a[n] = number(a[n]), own.b[n] = number(b[n]);
  const Operands* lanes = of_all_lanes("a matrix instruction", own);
#ifdef __GFX11__
  if (memcmp(&lanes[lane()], &lanes[lane() ^ 16], sizeof(own))) fail("the halves of a wave differ in an operand");
#endif
  for (int i = 0; i < 16; ++i) for (int j = 0; j < 16; ++j) {
    Slot d = output_slot(i, j);
    for (int k = 0; k < DEPTH && d.lane == lane(); ++k) {
      Slot x = input_slot(i, k, DEPTH), y = input_slot(j, k, DEPTH);
      c[d.item] += lanes[x.lane].a[x.item] * lanes[y.lane].b[y.item];
    }
  }
  return c;
}

}  // namespace emulator

#define MATRIX_INSTRUCTION(name, T, N, SUMS, ...)                                                       \
  static auto __builtin_amdgcn_##name(emulator::Vector<T, N> a, emulator::Vector<T, N> b,               \
                                      emulator::Vector<float, SUMS> c, ##__VA_ARGS__) {                 \
    return emulator::multiply<16, T, N, SUMS>(a, b, c);                                                 \
  }

#if defined(__GFX9__)
MATRIX_INSTRUCTION(mfma_f32_16x16x16f16, _Float16, 4, 4, int, int, int)
MATRIX_INSTRUCTION(mfma_f32_16x16x16bf16_1k, short, 4, 4, int, int, int)
static auto __builtin_amdgcn_mfma_f32_16x16x4f32(float a, float b, emulator::Vector<float, 4> c, int, int, int) {
  return emulator::multiply<4, float, 1, 4>(a, b, c);
}
#elif defined(__GFX11__)
MATRIX_INSTRUCTION(wmma_f32_16x16x16_f16_w32, _Float16, 16, 8)
MATRIX_INSTRUCTION(wmma_f32_16x16x16_bf16_w32, short, 16, 8)
#elif defined(__GFX12__)
MATRIX_INSTRUCTION(wmma_f32_16x16x16_f16_w32_gfx12, _Float16, 8, 8)
MATRIX_INSTRUCTION(wmma_f32_16x16x16_bf16_w32_gfx12, short, 8, 8)
#endif
