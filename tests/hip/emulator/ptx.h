// Takes the place of hip_headers/ptx.h in an emitted file. Fragments are laid out as in NVIDIA's PTX ISA.

namespace attnc::ptx {

static char* shared_memory() {
  static __attribute__((section("lds"), aligned(128))) char bytes[227 << 10];
  return bytes;
}

// A copy spoils its destination at once, and is done only when it is awaited.
struct Copy { void* to; const void* from; int group; };
static struct { Copy copies[256]; int count, groups; } queues[emulator::MOST_THREADS];

static void copy_async(void* to, const void* from, bool wanted) {
  auto& queue = queues[threadIdx.x];
  if (ui64(to) % 16 || (wanted && ui64(from) % 16)) emulator::fail("a copy is not aligned");
  if (queue.count == 256) emulator::fail("too many copies are in flight");
  memset(to, 0xFF, 16);
  queue.copies[queue.count++] = {to, wanted ? from : nullptr, queue.groups};
}
static void commit_group() { ++queues[threadIdx.x].groups; }
template <int PENDING> static void wait_group() {
  auto& queue = queues[threadIdx.x];
  int left = 0;
  for (int n = 0; n < queue.count; ++n) {
    Copy copy = queue.copies[n];
    if (copy.group >= queue.groups - PENDING) queue.copies[left++] = copy;
    else copy.from ? memcpy(copy.to, copy.from, 16) : memset(copy.to, 0, 16);
  }
  queue.count = left;
}

// Lanes 8m to 8m + 7 give the rows of matrix m. Four lanes get a row, or if TRANSPOSED a column.
template <bool TRANSPOSED> static Run<ui32, 4> ldmatrix(const void* row) {
  const Run<ui16, 8>* rows = emulator::of_all_lanes("ldmatrix", *(const Run<ui16, 8>*)row);
  Run<ui32, 4> result = {};
  for (int m = 0; m < 4; ++m) for (int half = 0; half < 2; ++half) {
    int i = emulator::lane() / 4, j = emulator::lane() % 4 * 2 + half;
    result.x[m] |= ui32(TRANSPOSED ? rows[8 * m + j].x[i] : rows[8 * m + i].x[j]) << 16 * half;
  }
  return result;
}

static f32 widen_f16(ui16 bits) { return bit_cast<_Float16>(bits); }

template <class T> static void mma(Run<ui32, 4> a, ui32 b0, ui32 b1, f32& c0, f32& c1, f32& c2, f32& c3) {
  constexpr int PER_REGISTER = 4 / sizeof(T), HALF = 4 * PER_REGISTER;
  struct Operands { f32 x[6][PER_REGISTER]; } own;
  ui32 registers[] = {a.x[0], a.x[1], a.x[2], a.x[3], b0, b1};
  for (int r = 0; r < 6; ++r) for (int n = 0; n < PER_REGISTER; ++n) {
    ui16 bits = registers[r] >> 16 * n;
    f32 narrow = SAME<T, f16> ? widen_f16(bits) : emulator::from_bf16(bits);
    own.x[r][n] = SAME<T, f32> ? bit_cast<f32>(registers[r] & 0xFFFFE000) : narrow;
  }
  const Operands* lanes = emulator::of_all_lanes("mma", own);
  f32* c[] = {&c0, &c1, &c2, &c3};
  for (int e = 0; e < 4; ++e) for (int k = 0; k < 2 * HALF; ++k) {
    int i = emulator::lane() / 4 + e / 2 * 8, j = emulator::lane() % 4 * 2 + e % 2, member = k % HALF / PER_REGISTER;
    *c[e] += lanes[i % 8 * 4 + member].x[i / 8 + k / HALF * 2][k % PER_REGISTER] *
             lanes[j * 4 + member].x[4 + k / HALF][k % PER_REGISTER];
  }
}

template <class T> static ui32 round_pair(f32 low, f32 high) {
  auto round = [](f32 x) -> ui32 {
    ui32 bits = bit_cast<ui32>(x);
    return SAME<T, f16> ? bit_cast<ui16>(_Float16(x)) : x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}
static f32 ex2(f32 x) { return x < -126 ? 0 : exp2f(x); }
static f32 rcp(f32 x) { return 1 / x; }
static f32 tanh(f32 x) { return tanhf(x); }
static ui64 add_acq_rel(ui64* counter, ui64 x) { return atomicAdd(counter, x); }
static void await_earlier_grids() {}

}  // namespace attnc::ptx
