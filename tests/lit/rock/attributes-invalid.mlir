// RUN: attn-opt %s --split-input-file --verify-diagnostics | filecheck %s
// Attributes that are out of range, or do not go together.

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: slidingWindowSize must be positive
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    currentSeqLen = (%p : tensor<4xi32>)
    slidingWindowSize = 0
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: slidingWindowSize must be positive
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    currentSeqLen = (%p : tensor<4xi32>)
    slidingWindowSize = -1
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: slidingWindowSize must be positive
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    currentSeqLen = (%p : tensor<4xi32>)
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, slidingWindowSize = 0 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: slidingWindowSize requires currentSeqLen to be set
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    slidingWindowSize = 3
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: prefixOffset requires causal to be enabled
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    prefixOffset = (%p : tensor<4xi32>)
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: slidingWindowSize must be positive
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    currentSeqLen = (%p : tensor<4xi32>)
    slidingWindowSize = 0
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: slidingWindowSize must be positive
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    currentSeqLen = (%p : tensor<4xi32>)
    slidingWindowSize = -1
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: slidingWindowSize must be positive
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    currentSeqLen = (%p : tensor<4xi32>)
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, slidingWindowSize = 0 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: slidingWindowSize requires currentSeqLen to be set
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    slidingWindowSize = 3
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: prefixOffset requires causal to be enabled
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    prefixOffset = (%p : tensor<4xi32>)
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: localWindow must be [left, right], each at least 0, or -1 for no limit
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    localWindow = [-2, 0]
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: localWindow must be [left, right], each at least 0, or -1 for no limit
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    localWindow = [3]
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: slidingWindowSize only works for attention
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    currentSeqLen = (%p : tensor<4xi32>)
    slidingWindowSize = 3
    qk * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, enableSoftmax = false} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: currentSeqLen only works for attention
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    currentSeqLen = (%p : tensor<4xi32>)
    qk * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, enableSoftmax = false} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: prefixOffset only works for attention
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    prefixOffset = (%p : tensor<4xi32>)
    causal
    qk * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, enableSoftmax = false} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: causal only works for attention
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    causal
    qk * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, enableSoftmax = false} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: localWindow only works for attention
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    localWindow = [1, 0]
    qk * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, enableSoftmax = false} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %seen: tensor<4x8x32xi1>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: mask only works for attention
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    mask = elementwise otherIns(%seen : tensor<4x8x32xi1>) {
    ^bb0(%x: i1):
      rock.yield %x : i1
    }
    qk * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, enableSoftmax = false} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %sinks: tensor<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: sinks only works for attention
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    sinks = (%sinks : tensor<4x8xf32>)
    qk * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, enableSoftmax = false} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: softmaxType only works for attention
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    qk * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, enableSoftmax = false, softmaxType = f32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: LSE only works for attention
  %0:2 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    qk * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, enableSoftmax = false} -> tensor<4x8x16xf16>, tensor<4x8xf32>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: splitKV only works for attention
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    qk * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, enableSoftmax = false, splitKV = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gemm_elementwise_gemm: causal only works for attention
  %0 = rock.gemm_elementwise_gemm {
    ab = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    causal
    ab * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: numHeadsQ must be positive
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 0 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: numHeadsKV must be positive
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = -1 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: numHeadsQ is not divisible by numHeadsKV
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 3 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: splitKV must be positive
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, splitKV = 0 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: splitKV needs an LSE result
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, splitKV = 2 : i32} -> tensor<8x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %sinks: tensor<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: sinks cannot be combined with splitKV
  %0:2 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    sinks = (%sinks : tensor<4x8xf32>)
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, splitKV = 2 : i32} -> tensor<8x8x16xf16>, tensor<8x8xf32>
  return
}
