// RUN: attn-opt %s --split-input-file --rock-to-gridwise | filecheck %s
// RUN: attn-opt %s --split-input-file --rock-to-gridwise --arch sm_80 | filecheck %s --check-prefix=AMPERE

// Only sm_90 has the copy engine, and warps with different jobs.
// AMPERE-LABEL: @every_clause
// AMPERE-NOT: {{descriptors|consumers}}
// AMPERE: arch = "sm_80"
// AMPERE-NOT: {{descriptors|consumers}}
// AMPERE-LABEL: @scheduled_by_hand

// CHECK-LABEL: @every_clause
// CHECK-NEXT: %out, %lse = rock.gridwise_attention {
// CHECK-NEXT: qk = tr %q * tr %k
// CHECK-NEXT: currentSeqLen = (%last : tensor<4xi32>)
// CHECK-NEXT: slidingWindowSize = 3
// CHECK-NEXT: prefixOffset = (%offset : tensor<1xi32>)
// CHECK-NEXT: causal
// CHECK-NEXT: localWindow = [5, -1]
// CHECK-NEXT: sinks = (%sinks : tensor<4x8xf32>)
// CHECK-NEXT: mask = elementwise otherIns(%seen
// CHECK: arith.ori
// CHECK: qk = elementwise otherIns(%bias
// CHECK: arith.addf
// CHECK: softmax(qk) * tr %v
// CHECK-NEXT: {arch = "sm_90", enableSoftmax = true, numHeadsKV = 2 : i32, numHeadsQ = 4 : i32, oTransposed, schedule = #rock.schedule<{{.*}}>, softmaxType = f32, splitKV = 1 : i32, vendor.note = "kept"} -> tensor<4x24x8xf16>, tensor<4x8xf32>
func.func @every_clause(%q: tensor<4x16x8xf16>, %k: tensor<2x32x16xf16>, %v: tensor<2x24x32xf16>, %last: tensor<4xi32>, %offset: tensor<1xi32>, %sinks: tensor<4x8xf32>, %seen: tensor<4x8x32xi1>, %bias: tensor<4x8x32xf16>) {
  %out, %lse = rock.attention {
    qk = tr %q * tr %k : tensor<4x16x8xf16>, tensor<2x32x16xf16>
    currentSeqLen = (%last : tensor<4xi32>)
    slidingWindowSize = 3
    prefixOffset = (%offset : tensor<1xi32>)
    causal
    localWindow = [5, -1]
    sinks = (%sinks : tensor<4x8xf32>)
    mask = elementwise otherIns(%seen : tensor<4x8x32xi1>) {
    ^bb0(%is_seen: i1):
      %row = rock.index 1
      %key = rock.index 2
      %is_own = arith.cmpi eq, %row, %key : i32
      %visible = arith.ori %is_seen, %is_own : i1
      rock.yield %visible : i1
    }
    qk = elementwise otherIns(%bias : tensor<4x8x32xf16>) {
    ^bb0(%score: f32, %narrow: f16):
      %wide = rock.convert %narrow : f16 to f32
      %sum = arith.addf %score, %wide : f32
      rock.yield %sum : f32
    }
    softmax(qk) * tr %v : tensor<2x24x32xf16>
  } {numHeadsKV = 2 : i32, numHeadsQ = 4 : i32, oTransposed, softmaxType = f32, splitKV = 1 : i32, vendor.note = "kept"} -> tensor<4x24x8xf16>, tensor<4x8xf32>
  func.return
}

// -----

// CHECK-LABEL: @no_softmax
// CHECK: rock.gridwise_attention
// CHECK: math.tanh
// CHECK: enableSoftmax = false
func.func @no_softmax(%a: tensor<8x16xf16>, %b: tensor<16x32xf16>, %c: tensor<32x24xf16>) {
  %out = rock.gemm_elementwise_gemm {
    ab = %a * %b : tensor<8x16xf16>, tensor<16x32xf16>
    ab = elementwise {
    ^bb0(%product: f32):
      %squashed = math.tanh %product : f32
      rock.yield %squashed : f32
    }
    ab * %c : tensor<32x24xf16>
  } {numHeadsKV = 1 : i32, numHeadsQ = 1 : i32, splitKV = 1 : i32} -> tensor<8x24xf16>
  func.return
}

// -----

// CHECK-LABEL: @decode
// CHECK: schedule = #rock.schedule<{{.*}}splits = {{[0-9]+}}
// CHECK-NOT: balanced
func.func @decode(%q: tensor<8x1x64xf16>, %k: tensor<8x8192x64xf16>, %v: tensor<8x8192x64xf16>) -> tensor<8x1x64xf16> {
  %out = rock.attention {
    qk = %q * tr %k : tensor<8x1x64xf16>, tensor<8x8192x64xf16>
    softmax(qk) * %v : tensor<8x8192x64xf16>
  } -> tensor<8x1x64xf16>
  return %out : tensor<8x1x64xf16>
}

// -----

// Sequences of different lengths get programs in proportion.
// CHECK-LABEL: @ragged_decode
// CHECK: schedule = #rock.schedule<{{.*}}splits = {{.*}}balanced = 1
func.func @ragged_decode(%q: tensor<8x1x64xf16>, %k: tensor<8x8192x64xf16>, %v: tensor<8x8192x64xf16>, %last: tensor<8xi32>) -> tensor<8x1x64xf16> {
  %out = rock.attention {
    qk = %q * tr %k : tensor<8x1x64xf16>, tensor<8x8192x64xf16>
    currentSeqLen = (%last : tensor<8xi32>)
    softmax(qk) * %v : tensor<8x8192x64xf16>
  } -> tensor<8x1x64xf16>
  return %out : tensor<8x1x64xf16>
}

// -----

// CHECK-LABEL: @short_decode
// CHECK-NOT: {{splits|band|consumers}} =
// CHECK: schedule = #rock.schedule<
// CHECK-NOT: {{splits|band|consumers}} =
func.func @short_decode(%q: tensor<8x1x64xf16>, %k: tensor<8x64x64xf16>, %v: tensor<8x64x64xf16>) -> tensor<8x1x64xf16> {
  %out = rock.attention {
    qk = %q * tr %k : tensor<8x1x64xf16>, tensor<8x64x64xf16>
    softmax(qk) * %v : tensor<8x64x64xf16>
  } -> tensor<8x1x64xf16>
  return %out : tensor<8x1x64xf16>
}

// -----

// CHECK-LABEL: @narrow_window
// CHECK: schedule = #rock.schedule<{{.*}}band = {{[1-9]}}
func.func @narrow_window(%q: tensor<32x8192x64xf16>, %k: tensor<32x8192x64xf16>, %v: tensor<32x8192x64xf16>) -> tensor<32x8192x64xf16> {
  %out = rock.attention {
    qk = %q * tr %k : tensor<32x8192x64xf16>, tensor<32x8192x64xf16>
    localWindow = [63, 0]
    softmax(qk) * %v : tensor<32x8192x64xf16>
  } -> tensor<32x8192x64xf16>
  return %out : tensor<32x8192x64xf16>
}

// -----

// CHECK-LABEL: @long_prefill
// CHECK: schedule = #rock.schedule<{{.*}}descriptors = 1, consumers = {{[1-3]}}>
func.func @long_prefill(%q: tensor<32x4096x128xf16>, %k: tensor<32x4096x128xf16>, %v: tensor<32x4096x128xf16>) -> tensor<32x4096x128xf16> {
  %out = rock.attention {
    qk = %q * tr %k : tensor<32x4096x128xf16>, tensor<32x4096x128xf16>
    causal
    softmax(qk) * %v : tensor<32x4096x128xf16>
  } -> tensor<32x4096x128xf16>
  return %out : tensor<32x4096x128xf16>
}

// -----

// CHECK-LABEL: @f32_prefill
// CHECK: schedule = #rock.schedule<
// CHECK-NOT: {{splits|band|consumers}} =
func.func @f32_prefill(%q: tensor<32x4096x64xf32>, %k: tensor<32x4096x64xf32>, %v: tensor<32x4096x64xf32>) -> tensor<32x4096x64xf32> {
  %out = rock.attention {
    qk = %q * tr %k : tensor<32x4096x64xf32>, tensor<32x4096x64xf32>
    softmax(qk) * %v : tensor<32x4096x64xf32>
  } -> tensor<32x4096x64xf32>
  return %out : tensor<32x4096x64xf32>
}

// -----

// CHECK-LABEL: @scheduled_by_hand
// CHECK: schedule = #rock.schedule<rows = 32, keys = 16, warps = 2, splits = 3>
func.func @scheduled_by_hand(%q: tensor<8x128x64xf16>, %k: tensor<8x128x64xf16>, %v: tensor<8x128x64xf16>) -> tensor<8x128x64xf16> {
  %out = rock.gridwise_attention {
    qk = %q * tr %k : tensor<8x128x64xf16>, tensor<8x128x64xf16>
    softmax(qk) * %v : tensor<8x128x64xf16>
  } {arch = "sm_90", enableSoftmax = true, schedule = #rock.schedule<rows = 32, keys = 16, warps = 2, splits = 3>} -> tensor<8x128x64xf16>
  return %out : tensor<8x128x64xf16>
}
