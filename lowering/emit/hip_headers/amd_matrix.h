// Products of 16 x 16 blocks on AMD's matrix cores: MFMA on CDNA, and WMMA on RDNA.
//
// They compute the transpose, right' x left'. A lane then holds part of one row of the sum, and that is
// also the part that it supplies when the sum becomes the left operand of the next product.

namespace attnc::matrix {

// A lane holds ROWS x COLUMNS elements of a block, in runs of RUN neighbours. A row lies in ROW_LANES lanes,
// which are ROW_LANE_STEP apart. Of an operand, a lane supplies DEPTH neighbours along the summed axis.
constexpr int ROWS = 1, ROW_LANES = LANES / 16, ROW_LANE_STEP = 16, COLUMNS = 16 / ROW_LANES;
ATTNC_DEVICE int row(int) { return lane() % 16; }
#ifdef __GFX11__
constexpr int RUN = 1, DEPTH = 16;
ATTNC_DEVICE int column(int c) { return lane() / 16 + 2 * c; }
#else
constexpr int RUN = COLUMNS, DEPTH = COLUMNS;
ATTNC_DEVICE int column(int c) { return lane() / 16 * COLUMNS + c; }
#endif
template <class T> struct Block { T x[ROWS][COLUMNS]; };
template <class T, int N> using Vector = T __attribute__((ext_vector_type(N)));
using Halves = Vector<_Float16, DEPTH>;
using Shorts = Vector<i16, DEPTH>;

template <class T, class From> ATTNC_DEVICE auto left(const Block<From>& a) {
  Run<T, COLUMNS> own;
  ATTNC_UNROLLED(c, COLUMNS) {
    if constexpr (SAME<T, From>) own.x[c] = a.x[0][c];
    else own.x[c] = round_to<T>(a.x[0][c]);
  }
#ifdef __GFX11__  // both halves of the wave supply the whole row
  auto words = bit_cast<Run<ui32, sizeof(own) / 4>>(own);
  ATTNC_UNROLLED(n, int(sizeof(own) / 4)) {
    words.x[n] = __builtin_amdgcn_permlanex16(words.x[n], words.x[n], 0x76543210, 0xFEDCBA98, false, false);
  }
  auto other = bit_cast<Run<T, COLUMNS>>(words);
  Run<T, DEPTH> whole;
  ATTNC_UNROLLED(k, DEPTH) whole.x[k] = where(k % 2 == lane() / 16, own.x[k / 2], other.x[k / 2]);
  return whole;
#else
  return own;
#endif
}

template <int PITCH, class T> ATTNC_DEVICE Run<T, DEPTH> read_left(const T* block) {
  Run<T, DEPTH> a;
  const T* first = block + row(0) * PITCH + lane() / 16 * DEPTH % 16;
  __builtin_memcpy(&a, __builtin_assume_aligned(first, alignof(Run<T, DEPTH>)), sizeof(a));
  return a;
}

// WMMA takes no f32, so plain multiply-adds read such a block where it lies.
template <bool TRANSPOSED, int PITCH> struct InPlace { const f32* block; };

// A `TRANSPOSED` block lies with the summed axis along its rows.
template <bool TRANSPOSED, int PITCH, class T> ATTNC_DEVICE auto read_right(const T* block) {
  if constexpr (LANES == 32 && SAME<T, f32>) {
    return InPlace<TRANSPOSED, PITCH>{block};
  } else if constexpr (TRANSPOSED) {
    return read_left<PITCH>(block);
  } else {
    Run<T, DEPTH> b;
    ATTNC_UNROLLED(k, DEPTH) b.x[k] = block[(lane() / 16 * DEPTH % 16 + k) * PITCH + row(0)];
    return b;
  }
}

template <class T> ATTNC_DEVICE void multiply(Run<T, DEPTH> a, Run<T, DEPTH> b, Block<f32>& sum) {
  auto d = bit_cast<Vector<f32, COLUMNS>>(sum);
#if ATTNC_AMD_LANES == 64
  if constexpr (SAME<T, f16>) {
    d = __builtin_amdgcn_mfma_f32_16x16x16f16(bit_cast<Halves>(b), bit_cast<Halves>(a), d, 0, 0, 0);
  } else if constexpr (SAME<T, bf16>) {
    d = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(bit_cast<Shorts>(b), bit_cast<Shorts>(a), d, 0, 0, 0);
  } else {
    ATTNC_UNROLLED(k, DEPTH) d = __builtin_amdgcn_mfma_f32_16x16x4f32(b.x[k], a.x[k], d, 0, 0, 0);
  }
#elif defined(__GFX11__)
  if constexpr (SAME<T, f16>) {
    d = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(bit_cast<Halves>(b), bit_cast<Halves>(a), d);
  } else {
    d = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(bit_cast<Shorts>(b), bit_cast<Shorts>(a), d);
  }
#elif defined(__GFX12__)
  if constexpr (SAME<T, f16>) {
    d = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(bit_cast<Halves>(b), bit_cast<Halves>(a), d);
  } else {
    d = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(bit_cast<Shorts>(b), bit_cast<Shorts>(a), d);
  }
#elif defined(__HIP_DEVICE_COMPILE__)
#error "this GPU has no matrix cores that attnc knows"
#endif
  sum = bit_cast<Block<f32>>(d);
#if defined(__GFX11__) && defined(__HIP_DEVICE_COMPILE__)
  __builtin_amdgcn_sched_barrier(0);  // operands are twice as large here, and too many would be read ahead
#endif
}

// Keeps the compiler from reading LDS so far ahead that it runs out of registers.
ATTNC_DEVICE void finish_first(Block<f32>& sum) {
#ifdef __HIP_DEVICE_COMPILE__
  ATTNC_UNROLLED(c, COLUMNS) asm volatile("" : "+v"(sum.x[0][c]) : : "memory");
#endif
}

template <class T, bool TRANSPOSED, int PITCH>
ATTNC_DEVICE void multiply(Run<f32, DEPTH> a, InPlace<TRANSPOSED, PITCH> b, Block<f32>& sum) {
  ATTNC_UNROLLED(half, 16 / DEPTH) ATTNC_UNROLLED(e, DEPTH) {
    f32 factor = half ? bit_cast<f32>(exchange(bit_cast<ui32>(a.x[e]), 16)) : a.x[e];
    int k = (lane() / 16 + half) * DEPTH % 16 + e;
    ATTNC_UNROLLED(c, COLUMNS) {
      sum.x[0][c] += factor * b.block[TRANSPOSED ? column(c) * PITCH + k : k * PITCH + column(c)];
    }
    if (e % 4 == 3) finish_first(sum);
  }
}

}  // namespace attnc::matrix
