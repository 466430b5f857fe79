// Stands in for CUDA's runtime.
#pragma once

#include <math.h>

#include "waves.h"

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define threadIdx emulator::thread
#define blockIdx emulator::program

static void __syncthreads() { emulator::meet(emulator::BARRIER); }
static unsigned __shfl_xor_sync(unsigned, unsigned x, int flipped) {
  return emulator::of_all_lanes("shfl", x)[emulator::lane() ^ flipped];
}
template <class T> static T atomicAdd(T* address, T x) { return (*address += x) - x; }
template <class T> static void atomicCAS(T* address, T old, T x) { *address = *address == old ? x : *address; }

using cudaError_t = const char*;
using cudaStream_t = void*;
enum { cudaLaunchAttributeProgrammaticStreamSerialization, cudaFuncAttributeMaxDynamicSharedMemorySize };
struct cudaLaunchAttribute { int id; struct { int programmaticStreamSerializationAllowed; } val; };
struct cudaLaunchConfig_t {
  dim3 grid, block;
  size_t bytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attributes;
  unsigned count;
};
static const char* cudaGetErrorString(cudaError_t error) { return error; }
template <class Kernel> static cudaError_t cudaFuncSetAttribute(Kernel, int, int) { return nullptr; }
template <class T> static cudaError_t cudaGetSymbolAddress(void** address, T& symbol) {
  return *address = &symbol, nullptr;
}
template <class Kernel, class... Arguments>
static cudaError_t cudaLaunchKernelEx(cudaLaunchConfig_t* shape, Kernel kernel, Arguments... arguments) {
  emulator::run_grid(shape->grid.x, shape->block.x, [&] { kernel(arguments...); });
  return emulator::failure;
}
