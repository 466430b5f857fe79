// The primitives on NVIDIA GPUs. amd.h says what each is for.

namespace attnc {

constexpr int LANES = 32;

ATTNC_DEVICE ui32 thread() { return threadIdx.x; }
ATTNC_DEVICE ui32 lane() { return threadIdx.x % LANES; }
ATTNC_DEVICE i32 program_id() { return blockIdx.x; }
template <int BYTES> ATTNC_DEVICE char* claim_lds() { return ptx::shared_memory(); }
ATTNC_DEVICE void barrier() { __syncthreads(); }
ATTNC_DEVICE ui32 exchange(ui32 x, int flipped) { return __shfl_xor_sync(~0u, x, flipped); }
ATTNC_DEVICE ui32 uniform(ui32 x) { return x; }
ATTNC_DEVICE void await_inputs() { ptx::await_earlier_grids(); }

ATTNC_DEVICE void start_copy(void* to, const void* from, bool wanted) { ptx::copy_async(to, from, wanted); }
ATTNC_DEVICE void close_copies() { ptx::commit_group(); }
template <int PENDING> ATTNC_DEVICE void await_copies() { ptx::wait_group<PENDING>(); }

// One thread's release and acquire cover all that a barrier has ordered with it.
ATTNC_DEVICE void release_stores() {}
ATTNC_DEVICE void acquire_stores() {}
ATTNC_DEVICE ui64 add_in_order(ui64* counter, ui64 x) { return ptx::add_acq_rel(counter, x); }
ATTNC_DEVICE ui64 add_relaxed(ui64* counter, ui64 x) { return atomicAdd(counter, x); }
ATTNC_DEVICE void swap_if(ui64* counter, ui64 old, ui64 wanted) { atomicCAS(counter, old, wanted); }

ATTNC_DEVICE f32 widen(f16 x) { return ptx::widen_f16(x.bits); }
template <class T> ATTNC_DEVICE T round_to(f32 x) { return {ui16(ptx::round_pair<T>(x, 0))}; }
ATTNC_DEVICE f32 exp2(f32 x) { return ptx::ex2(x); }
ATTNC_DEVICE f32 log2(f32 x) { return ::log2f(x); }
ATTNC_DEVICE f32 reciprocal(f32 x) { return ptx::rcp(x); }
ATTNC_DEVICE f32 fast_tanh(f32 x) { return ptx::tanh(x); }
template <class T> ATTNC_DEVICE T abs(T x) { return ::fabs(x); }
template <class T> ATTNC_DEVICE T floor(T x) { return ::floor(x); }
template <class T> ATTNC_DEVICE T sqrt(T x) { return ::sqrt(x); }
template <class T> ATTNC_DEVICE T maxnum(T a, T b) { return ::fmax(a, b); }

namespace matrix {

constexpr int ROWS = 2, COLUMNS = 4, RUN = 2, ROW_LANES = 4, ROW_LANE_STEP = 1;
ATTNC_DEVICE int row(int r) { return lane() / 4 + 8 * r; }
ATTNC_DEVICE int column(int c) { return lane() % 4 * 2 + (c % 2 + c / 2 * 8); }
template <class T> struct Block { T x[ROWS][COLUMNS]; };

template <class T, class From> ATTNC_DEVICE auto left(const Block<From>& a) {
  if constexpr (SAME<T, f32>) {
    return a;
  } else {
    Run<ui32, 4> packed;
    ATTNC_UNROLLED(n, 4) {
      From low = a.x[n % 2][n / 2 * 2], high = a.x[n % 2][n / 2 * 2 + 1];
      if constexpr (SAME<From, f32>) packed.x[n] = ptx::round_pair<T>(low, high);
      else packed.x[n] = low.bits | ui32(high.bits) << 16;
    }
    return packed;
  }
}

template <bool TRANSPOSED, int PITCH, class T> ATTNC_DEVICE auto read_right(const T* block) {
  if constexpr (SAME<T, f32>) {
    Block<f32> b;
    ATTNC_UNROLLED(r, ROWS) ATTNC_UNROLLED(c, COLUMNS) {
      b.x[r][c] = block[TRANSPOSED ? row(r) * PITCH + column(c) : column(c) * PITCH + row(r)];
    }
    return b;
  } else if constexpr (TRANSPOSED) {
    return ptx::ldmatrix<false>(block + (lane() % 8 + lane() / 16 * 8) * PITCH + lane() / 8 % 2 * 8);
  } else {
    return ptx::ldmatrix<true>(block + lane() % 16 * PITCH + lane() / 16 * 8);
  }
}

template <int PITCH, class T> ATTNC_DEVICE auto read_left(const T* block) {
  if constexpr (SAME<T, f32>) return read_right<true, PITCH>(block);
  else return ptx::ldmatrix<false>(block + lane() % 16 * PITCH + lane() / 16 * 8);
}

template <class T> ATTNC_DEVICE void multiply(Run<ui32, 4> a, Run<ui32, 4> b, Block<f32>& sum) {
  ATTNC_UNROLLED(n, 2) {
    f32 *top = sum.x[0] + 2 * n, *bottom = sum.x[1] + 2 * n;
    ptx::mma<T>(a, b.x[2 * n], b.x[2 * n + 1], top[0], top[1], bottom[0], bottom[1]);
  }
}

// Three TF32 products of the upper and the lower bits have the accuracy of f32.
template <class T> ATTNC_DEVICE void multiply(const Block<f32>& a, const Block<f32>& b, Block<f32>& sum) {
  auto part = [](f32 x, bool is_lower) {
    ui32 upper = bit_cast<ui32>(x) & 0xFFFFE000;
    return is_lower ? bit_cast<ui32>(x - bit_cast<f32>(upper)) : upper;
  };
  ATTNC_UNROLLED(n, 2) {
    f32 d[4] = {};
    auto add = [&](bool lower_a, bool lower_b) {
      ATTNC_UNROLLED(k, 2) {
        Run<ui32, 4> left;
        ATTNC_UNROLLED(e, 4) left.x[e] = part(a.x[e % 2][2 * k + e / 2], lower_a);
        ptx::mma<f32>(left, part(b.x[n][2 * k], lower_b), part(b.x[n][2 * k + 1], lower_b), d[0], d[1], d[2], d[3]);
      }
    };
    add(true, false);
    add(false, true);
    ATTNC_UNROLLED(e, 4) d[e] = d[e] == d[e] ? d[e] : 0;  // the lower bits of an infinity are NaN
    add(false, false);
    ATTNC_UNROLLED(e, 4) sum.x[e / 2][2 * n + e % 2] += d[e];  // the matrix units would round towards 0
  }
}

}  // namespace matrix

// With `early`, the kernel may start while the one before it ends.
template <class... Parameters, class... Arguments>
const char* launch(void (*kernel)(Parameters...), i64 programs, int waves, int lds_bytes, bool early,
                   void* stream, Arguments... arguments) {
  if (programs >= i64(1) << 31) return "a launch must have fewer than 2^31 programs";
  cudaLaunchAttribute overlap = {};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t shape = {dim3(programs), dim3(waves * LANES), size_t(lds_bytes), cudaStream_t(stream),
                              &overlap, early};
  cudaError_t error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, lds_bytes);
  if (!error) error = cudaLaunchKernelEx(&shape, kernel, Parameters(arguments)...);
  return error ? cudaGetErrorString(error) : nullptr;
}

template <class T> const char* find_on_device(void** address, T& constant) {
  cudaError_t error = cudaGetSymbolAddress(address, constant);
  return error ? cudaGetErrorString(error) : nullptr;
}

}  // namespace attnc
