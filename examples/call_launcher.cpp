// Calls the launcher of sliding_window.mlir from a program that has no Python:
//
//   attn-opt examples/sliding_window.mlir -t hip --arch gfx942 -o decode.hip
//   hipcc -std=c++17 --offload-arch=gfx942 decode.hip examples/call_launcher.cpp -o decode && ./decode
//
// For NVIDIA, emit with --arch sm_90 and build with: nvcc -x cu -arch=sm_90

#include <cstdio>
#include <cstdlib>
#include <vector>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#define GPU(name) cuda##name
#else
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
using __half = _Float16;
#endif

extern "C" const char* attnc_decode_sizes(long long* workspace_bytes, long long* extents);
extern "C" const char* attnc_decode(const void* q, const void* k, const void* v, const void* position, void* out,
                                    void* workspace, void* stream);

constexpr int SEQUENCES = 2, HEADS = 4, KEYS = 1024, DEPTH = 64;

void check(const char* error) {
  if (!error) return;
  std::fprintf(stderr, "%s\n", error);
  std::exit(1);
}
void check(GPU(Error_t) error) { check(error == GPU(Success) ? nullptr : GPU(GetErrorString)(error)); }

template <class T> void* upload(const std::vector<T>& values) {
  void* buffer;
  check(GPU(Malloc)(&buffer, values.size() * sizeof(T)));
  check(GPU(Memcpy)(buffer, values.data(), values.size() * sizeof(T), GPU(MemcpyHostToDevice)));
  return buffer;
}

int main() {
  // All scores are equal and each value is its key's number, so a result is the middle of its window.
  std::vector<__half> q(SEQUENCES * HEADS * DEPTH, 1.0f), k(SEQUENCES * KEYS * DEPTH, 1.0f), v(k), out(q);
  for (size_t n = 0; n < v.size(); ++n) v[n] = float(n / DEPTH % KEYS);
  std::vector<int> position = {40, 900};

  long long workspace_bytes;
  check(attnc_decode_sizes(&workspace_bytes, nullptr));
  void *workspace = nullptr, *result = upload(out), *default_stream = nullptr;
  if (workspace_bytes) check(GPU(Malloc)(&workspace, workspace_bytes));
  check(attnc_decode(upload(q), upload(k), upload(v), upload(position), result, workspace, default_stream));
  check(GPU(Memcpy)(out.data(), result, out.size() * sizeof(__half), GPU(MemcpyDeviceToHost)));

  for (int b = 0; b < SEQUENCES; ++b) {
    std::printf("sequence %d attends around key %.1f\n", b, float(out[b * HEADS * DEPTH]));
  }
}
