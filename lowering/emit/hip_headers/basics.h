// Types and words that all vendors share.

#if defined(__HIP__) && !defined(__HIP_DEVICE_COMPILE__)
#include <hip/hip_runtime.h>
#endif

#define ATTNC_INLINE __attribute__((always_inline))
#ifdef __HIP__
#define ATTNC_DEVICE __attribute__((device)) inline ATTNC_INLINE
#define ATTNC_ANYWHERE __attribute__((host)) ATTNC_DEVICE
#define ATTNC_GLOBAL_DATA __attribute__((device, used))  // even if only the host asks for its address
#define ATTNC_KERNEL(waves) __attribute__((global, amdgpu_flat_work_group_size(1, (waves) * LANES))) void
#else
#define ATTNC_DEVICE __device__ __forceinline__
#define ATTNC_ANYWHERE __host__ ATTNC_DEVICE
#define ATTNC_GLOBAL_DATA __device__
#define ATTNC_KERNEL(waves) __global__ void __launch_bounds__((waves) * LANES, 1)
#endif
#ifdef __clang__  // `&` and `|` join conditions without a branch
#pragma clang diagnostic ignored "-Wbitwise-instead-of-logical"
#endif
// An array stays in registers only if every index into it is a constant.
#define ATTNC_UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

namespace attnc {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using ui8 = unsigned char;
using ui16 = unsigned short;
using ui32 = unsigned;
using ui64 = unsigned long long;
using f32 = float;
using f64 = double;
// These are only stored and converted.
struct f16 { ui16 bits; };
struct bf16 { ui16 bits; };
struct f8 { ui8 bits; };

template <class A, class B> constexpr bool SAME = false;
template <class A> constexpr bool SAME<A, A> = true;

template <class T> ATTNC_ANYWHERE constexpr T least(T a, T b) { return b < a ? b : a; }
template <class T> ATTNC_ANYWHERE constexpr T greatest(T a, T b) { return a < b ? b : a; }
template <class T> ATTNC_ANYWHERE T where(bool condition, T a, T b) { return condition ? a : b; }
template <class T> ATTNC_ANYWHERE T floor_divide(T a, T b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
template <class T> ATTNC_ANYWHERE T ceil_divide(T a, T b) { return -floor_divide(-a, b); }

template <class To, class From> ATTNC_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

// Neighbours in memory, which one instruction moves.
template <class T, int N> struct alignas(least<int>(N * sizeof(T), 16)) Run { T x[N]; };

}  // namespace attnc
