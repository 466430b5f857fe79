// RUN: attn-opt %s --split-input-file --verify-diagnostics | filecheck %s
// Faults in the clauses, and in the schedule attribute.

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 3]]:{{[0-9]+}}: error: unknown clause 'window'
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    window = 3
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 4]]:{{[0-9]+}}: error: the causal clause is given twice
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    causal
    causal
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi32>) {
  // CHECK: :[[# @LINE + 4]]:{{[0-9]+}}: error: the currentSeqLen clause is given twice
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    currentSeqLen = (%p : tensor<4xi32>)
    currentSeqLen = (%p : tensor<4xi32>)
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 4]]:{{[0-9]+}}: error: the elementwise clause is given twice
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    qk = elementwise {}
    qk = elementwise {}
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 3]]:{{[0-9]+}}: error: expected '='
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    slidingWindowSize 3
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi32>) {
  // CHECK: :[[# @LINE + 4]]:{{[0-9]+}}: error: 2147483648 does not fit in i32
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    currentSeqLen = (%p : tensor<4xi32>)
    slidingWindowSize = 2147483648
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi32>) {
  // CHECK: :[[# @LINE + 3]]:{{[0-9]+}}: error: operand is used with type tensor<8xi32>, but {{.*}} tensor<4xi32>
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    currentSeqLen = (%p : tensor<8xi32>)
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi32>) {
  // CHECK: :[[# @LINE + 5]]:{{[0-9]+}}: error: slidingWindowSize is given twice
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    currentSeqLen = (%p : tensor<4xi32>)
    slidingWindowSize = 3
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, slidingWindowSize = 4 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 5]]:{{[0-9]+}}: error: expected a result type and at most an LSE type
  %0:3 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>, tensor<4x8xf32>, tensor<4x8xf32>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 3]]:{{[0-9]+}}: error: the last clause of rock.attention is `softmax(qk) * %values`
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    qk * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 3]]:{{[0-9]+}}: error: the last clause of rock.gemm_elementwise_gemm is `ab * %values`
  %0 = rock.gemm_elementwise_gemm {
    ab = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(ab) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}a schedule needs rows and keys, and may have warps
func.func private @f() attributes {schedule = #rock.schedule<rows = 16>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}a schedule needs rows and keys, and may have warps
func.func private @f() attributes {schedule = #rock.schedule<rows = 16, keys = 16, colour = 1>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}rows and keys must be one of
func.func private @f() attributes {schedule = #rock.schedule<rows = 48, keys = 16>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}warps must be a power of two up to 16
func.func private @f() attributes {schedule = #rock.schedule<rows = 16, keys = 16, warps = 3>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}splits must be 1 to 256
func.func private @f() attributes {schedule = #rock.schedule<rows = 16, keys = 16, splits = 0>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}stages, wave and interleave must be positive
func.func private @f() attributes {schedule = #rock.schedule<rows = 16, keys = 16, stages = 0>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}there can be 1 to 3 consumers, with 64 rows each
func.func private @f() attributes {schedule = #rock.schedule<rows = 64, keys = 64, consumers = 2>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}splits, band and consumers exclude each other
func.func private @f() attributes {schedule = #rock.schedule<rows = 64, keys = 64, splits = 2, band = 1>}
