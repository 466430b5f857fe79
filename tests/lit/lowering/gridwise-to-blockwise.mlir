// RUN: attn-opt %s --split-input-file --gridwise-to-blockwise -o %t.custom
// RUN: filecheck %s < %t.custom

// The kernels read back from the custom and the generic form, and their text is enough to emit them.
// RUN: attn-opt %t.custom --split-input-file --mlir-print-op-generic -o %t.generic
// RUN: attn-opt %t.custom --split-input-file -o %t.again
// RUN: attn-opt %t.generic --split-input-file | diff %t.again -
// RUN: filecheck %s < %t.again
// RUN: attn-opt %t.generic --split-input-file -t triton | filecheck %s --check-prefix=TRITON

// CHECK: blockwise.kernel @attention attributes {warps = 4 : i32, stages = 3 : i32
// CHECK-NOT: blockwise.await_inputs
// CHECK: blockwise.program_id
// CHECK: scf.for
// CHECK: blockwise.dot
// CHECK: blockwise.reduce "max"
// CHECK: math.exp2
// CHECK: blockwise.dot
// CHECK: blockwise.store
// CHECK-LABEL: func.func @streaming
// CHECK-NOT: rock.gridwise_attention
// CHECK: %[[OUT:.*]] = blockwise.launch @attention programs({{.*}}) ins(%q, %k, %v :
// CHECK: return %[[OUT]]
// TRITON: @triton.jit
// TRITON: def attention(
// TRITON: tl.dot(
// TRITON: tl.store(
// TRITON-LABEL: def main(q, k, v):
// TRITON: num_warps=4, num_stages=3
func.func @streaming(%q: tensor<8x256x64xf16>, %k: tensor<8x256x64xf16>, %v: tensor<8x256x64xf16>) -> tensor<8x256x64xf16> {
  %out = rock.gridwise_attention {
    qk = %q * tr %k : tensor<8x256x64xf16>, tensor<8x256x64xf16>
    causal
    softmax(qk) * %v : tensor<8x256x64xf16>
  } {arch = "sm_80", enableSoftmax = true, schedule = #rock.schedule<rows = 64, keys = 64, stages = 3>} -> tensor<8x256x64xf16>
  return %out : tensor<8x256x64xf16>
}

// -----

// CHECK: blockwise.kernel
// CHECK: blockwise.await_inputs
// CHECK: scf.for
// CHECK: blockwise.load_block
// CHECK-LABEL: func.func @copy_engine
// CHECK: blockwise.describe
// CHECK: blockwise.describe
// CHECK: blockwise.launch
// TRITON: import TensorDescriptor
// TRITON: gdc_wait()
// TRITON-LABEL: def main(q, k, v):
// TRITON: describe(k,
// TRITON: launch_pdl=True
func.func @copy_engine(%q: tensor<8x256x64xf16>, %k: tensor<8x256x64xf16>, %v: tensor<8x256x64xf16>) -> tensor<8x256x64xf16> {
  %out = rock.gridwise_attention {
    qk = %q * tr %k : tensor<8x256x64xf16>, tensor<8x256x64xf16>
    softmax(qk) * %v : tensor<8x256x64xf16>
  } {arch = "sm_90", enableSoftmax = true, schedule = #rock.schedule<rows = 64, keys = 64, descriptors = 1>} -> tensor<8x256x64xf16>
  return %out : tensor<8x256x64xf16>
}

// -----

// The last program to arrive merges the parts, so there is one launch.
// CHECK: blockwise.kernel
// CHECK: blockwise.dot
// CHECK: blockwise.store
// CHECK: blockwise.arrive
// CHECK: scf.if
// CHECK: blockwise.load {{.*}}coherent
// CHECK: blockwise.store
// CHECK-LABEL: func.func @split
// CHECK: blockwise.launch
// CHECK-NOT: blockwise.launch
// CHECK: return
// TRITON: def attention(
// TRITON: arrive(
// TRITON-LABEL: def main(q, k, v):
func.func @split(%q: tensor<8x1x64xf16>, %k: tensor<8x4096x64xf16>, %v: tensor<8x4096x64xf16>) -> tensor<8x1x64xf16> {
  %out = rock.gridwise_attention {
    qk = %q * tr %k : tensor<8x1x64xf16>, tensor<8x4096x64xf16>
    softmax(qk) * %v : tensor<8x4096x64xf16>
  } {arch = "sm_90", enableSoftmax = true, schedule = #rock.schedule<rows = 16, keys = 64, splits = 4, wave = 132>} -> tensor<8x1x64xf16>
  return %out : tensor<8x1x64xf16>
}

// -----

// With more to merge, the splits meet, and each merges a share in a loop. Or else the last merges it all.
// CHECK: blockwise.kernel
// CHECK: blockwise.check_in
// CHECK: blockwise.dot
// CHECK: blockwise.meet
// CHECK: scf.while
// CHECK: blockwise.load %partial_sums{{.*}}coherent{{.*}} tensor<16x64xf32>
// CHECK: blockwise.load %partial_sums{{.*}}coherent{{.*}} tensor<16x512xf32>
// CHECK-LABEL: func.func @shared_merge
// TRITON: check_in(arrivals
// TRITON: meet(arrivals
// TRITON-LABEL: def main(q, k, v):
func.func @shared_merge(%q: tensor<1x16x512xf16>, %k: tensor<1x4096x512xf16>, %v: tensor<1x4096x512xf16>) -> tensor<1x16x512xf16> {
  %out = rock.gridwise_attention {
    qk = %q * tr %k : tensor<1x16x512xf16>, tensor<1x4096x512xf16>
    softmax(qk) * %v : tensor<1x4096x512xf16>
  } {arch = "sm_90", enableSoftmax = true, schedule = #rock.schedule<rows = 16, keys = 32, splits = 16, wave = 132>} -> tensor<1x16x512xf16>
  return %out : tensor<1x16x512xf16>
}

// -----

// Over several waves no split waits, however large the merge.
// CHECK: blockwise.kernel
// CHECK-NOT: blockwise.meet
// CHECK: blockwise.arrive
// CHECK-NOT: blockwise.meet
// CHECK-LABEL: func.func @several_waves
// TRITON-LABEL: def main(q, k, v, last):
func.func @several_waves(%q: tensor<8x16x512xf16>, %k: tensor<8x4096x512xf16>, %v: tensor<8x4096x512xf16>, %last: tensor<8xi32>) -> tensor<8x16x512xf16> {
  %out = rock.gridwise_attention {
    qk = %q * tr %k : tensor<8x16x512xf16>, tensor<8x4096x512xf16>
    currentSeqLen = (%last : tensor<8xi32>)
    softmax(qk) * %v : tensor<8x4096x512xf16>
  } {arch = "sm_90", enableSoftmax = true, schedule = #rock.schedule<rows = 16, keys = 32, splits = 16, wave = 1056, balanced = 1>} -> tensor<8x16x512xf16>
  return %out : tensor<8x16x512xf16>
}

// -----

// CHECK: blockwise.kernel
// CHECK: blockwise.cumulative_sum
// CHECK: blockwise.dot
// CHECK: blockwise.arrive
// CHECK-LABEL: func.func @balanced
// CHECK: blockwise.launch {{.*}}%last
// TRITON: tl.cumsum(
// TRITON-LABEL: def main(q, k, v, last):
func.func @balanced(%q: tensor<8x1x64xf16>, %k: tensor<8x4096x64xf16>, %v: tensor<8x4096x64xf16>, %last: tensor<8xi32>) -> tensor<8x1x64xf16> {
  %out = rock.gridwise_attention {
    qk = %q * tr %k : tensor<8x1x64xf16>, tensor<8x4096x64xf16>
    currentSeqLen = (%last : tensor<8xi32>)
    softmax(qk) * %v : tensor<8x4096x64xf16>
  } {arch = "sm_90", enableSoftmax = true, schedule = #rock.schedule<rows = 16, keys = 64, splits = 16, wave = 132, balanced = 1>} -> tensor<8x1x64xf16>
  return %out : tensor<8x1x64xf16>
}

// -----

// The only loop is over tiles of rows.
// CHECK: blockwise.kernel
// CHECK: scf.for
// CHECK-NOT: scf.for
// CHECK: blockwise.dot
// CHECK-NOT: scf.for
// CHECK: blockwise.store
// CHECK-LABEL: func.func @band
// TRITON: def attention(
// TRITON: tl.dot(
// TRITON-LABEL: def main(q, k, v):
func.func @band(%q: tensor<8x1024x64xf16>, %k: tensor<8x1024x64xf16>, %v: tensor<8x1024x64xf16>) -> tensor<8x1024x64xf16> {
  %out = rock.gridwise_attention {
    qk = %q * tr %k : tensor<8x1024x64xf16>, tensor<8x1024x64xf16>
    localWindow = [63, 0]
    softmax(qk) * %v : tensor<8x1024x64xf16>
  } {arch = "sm_90", enableSoftmax = true, schedule = #rock.schedule<rows = 64, keys = 16, band = 1>} -> tensor<8x1024x64xf16>
  return %out : tensor<8x1024x64xf16>
}

// -----

// CHECK: blockwise.kernel
// CHECK: hopper.ring
// CHECK: hopper.specialize
// CHECK: hopper.await_full
// CHECK: hopper.unpack
// CHECK: hopper.start_dot
// CHECK: hopper.await_dots
// CHECK: hopper.release
// CHECK: hopper.share
// CHECK: hopper.raise_peak
// CHECK: hopper.pack
// CHECK: hopper.join_totals
// CHECK: blockwise.store
// CHECK: hopper.claim
// CHECK: hopper.fetch_block
// CHECK-LABEL: func.func @warp_specialised
// CHECK: blockwise.describe
// CHECK: blockwise.launch
// TRITON: @gluon.jit
// TRITON: gl.warp_specialize(
// TRITON-LABEL: def main(q, k, v):
// TRITON: describe_swizzled(k,
func.func @warp_specialised(%q: tensor<8x1024x64xf16>, %k: tensor<8x1024x64xf16>, %v: tensor<8x1024x64xf16>) -> tensor<8x1024x64xf16> {
  %out = rock.gridwise_attention {
    qk = %q * tr %k : tensor<8x1024x64xf16>, tensor<8x1024x64xf16>
    causal
    softmax(qk) * %v : tensor<8x1024x64xf16>
  } {arch = "sm_90", enableSoftmax = true, schedule = #rock.schedule<rows = 128, keys = 128, wave = 132, descriptors = 1, consumers = 2>} -> tensor<8x1024x64xf16>
  return %out : tensor<8x1024x64xf16>
}

// -----

// CHECK: blockwise.kernel @gemm_gemm
// CHECK-NOT: math.exp
// CHECK-LABEL: func.func @no_softmax
// CHECK: blockwise.launch @gemm_gemm
// TRITON: def gemm_gemm(
// TRITON-NOT: exp2
// TRITON-LABEL: def main(q, k, v):
func.func @no_softmax(%q: tensor<8x128x64xf16>, %k: tensor<8x128x64xf16>, %v: tensor<8x128x64xf16>) -> tensor<8x128x64xf16> {
  %out = rock.gridwise_attention {
    qk = %q * tr %k : tensor<8x128x64xf16>, tensor<8x128x64xf16>
    qk * %v : tensor<8x128x64xf16>
  } {arch = "sm_90", enableSoftmax = false, schedule = #rock.schedule<rows = 64, keys = 64>} -> tensor<8x128x64xf16>
  return %out : tensor<8x128x64xf16>
}
