// RUN: attn-opt %s --split-input-file --verify-diagnostics | filecheck %s
// Faults in rowStarts, append and tables.

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %starts: tensor<3xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: with rowStarts the result has one group per head
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    rowStarts = (%starts : tensor<3xi32>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %starts: tensor<2xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: rowStarts must hold one i32 per sequence, and one more
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    rowStarts = (%starts : tensor<2xi32>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<2x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %starts: tensor<3xi64>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: rowStarts must hold one i32 per sequence, and one more
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    rowStarts = (%starts : tensor<3xi64>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<2x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %starts: tensor<1x3xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: rowStarts must hold one i32 per sequence, and one more
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    rowStarts = (%starts : tensor<1x3xi32>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<2x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %starts: tensor<5xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: rowStarts cannot be combined with splitKV
  %out, %lse = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    rowStarts = (%starts : tensor<5xi32>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {splitKV = 2 : i32} -> tensor<8x8x16xf16>, tensor<8x8xf32>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %starts: tensor<3xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gemm_elementwise_gemm: rowStarts only works for attention
  %out = rock.gemm_elementwise_gemm {
    ab = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    rowStarts = (%starts : tensor<3xi32>)
    ab * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<2x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %starts: tensor<3xi32>) {
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: the rowStarts clause takes 1 operand(s)
    rowStarts = (%starts, %starts : tensor<3xi32>, tensor<3xi32>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>) {
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: the append clause takes 2 operand(s)
    append = (%q : tensor<4x8x16xf16>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %a: tensor<4x8x16xf16>, %b: tensor<4x8x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: append requires currentSeqLen to be set
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    append = (%a, %b : tensor<4x8x16xf16>, tensor<4x8x16xf16>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %a: tensor<4x8x16xf16>, %b: tensor<4x8x16xf16>, %p: tensor<1xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: append cannot be combined with splitKV
  %out, %lse = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    append = (%a, %b : tensor<4x8x16xf16>, tensor<4x8x16xf16>)
    currentSeqLen = (%p : tensor<1xi32>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {splitKV = 2 : i32} -> tensor<8x8x16xf16>, tensor<8x8xf32>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %a: tensor<4x8x16xf16>, %b: tensor<4x8x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gemm_elementwise_gemm: append only works for attention
  %out = rock.gemm_elementwise_gemm {
    ab = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    append = (%a, %b : tensor<4x8x16xf16>, tensor<4x8x16xf16>)
    ab * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %a: tensor<4x8x16xf8E4M3FN>, %b: tensor<4x8x16xf16>, %p: tensor<1xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: the appended keys must hold f16, bf16 or f32
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    append = (%a, %b : tensor<4x8x16xf8E4M3FN>, tensor<4x8x16xf16>)
    currentSeqLen = (%p : tensor<1xi32>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %a: tensor<4x8x16xf16>, %b: tensor<4x8x16xi8>, %p: tensor<1xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: the appended values must hold f16, bf16 or f32
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    append = (%a, %b : tensor<4x8x16xf16>, tensor<4x8x16xi8>)
    currentSeqLen = (%p : tensor<1xi32>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %a: tensor<4x8x16xf16>, %b: tensor<4x7x16xf16>, %p: tensor<1xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: append takes keys and values of the shape [K/V groups, new keys, head size]
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    append = (%a, %b : tensor<4x8x16xf16>, tensor<4x7x16xf16>)
    currentSeqLen = (%p : tensor<1xi32>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %a: tensor<4x8x32xf16>, %b: tensor<4x8x16xf16>, %p: tensor<1xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: append takes keys and values of the shape [K/V groups, new keys, head size]
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    append = (%a, %b : tensor<4x8x32xf16>, tensor<4x8x16xf16>)
    currentSeqLen = (%p : tensor<1xi32>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %a: tensor<16xf16>, %b: tensor<4x8x16xf16>, %p: tensor<1xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: append takes keys and values of the shape [K/V groups, new keys, head size]
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    append = (%a, %b : tensor<16xf16>, tensor<4x8x16xf16>)
    currentSeqLen = (%p : tensor<1xi32>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: append needs both keys and values
  %out = "rock.attention"(%q, %k, %k, %q) <{kTransposed, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0>}> ({}, {})
      : (tensor<4x8x16xf16>, tensor<4x32x16xf16>, tensor<4x32x16xf16>, tensor<4x8x16xf16>) -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %table: tensor<9xf32>) {
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    tables = (%table : tensor<9xf32>)
    qk = elementwise {
    ^bb0(%score: f32):
      %key = rock.index 2
    // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.lookup: the attention op has no such table
      %found = rock.lookup 1[%key] : (i32) -> f32
      rock.yield %score : f32
    }
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %table: tensor<9x9xf32>) {
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    tables = (%table : tensor<9x9xf32>)
    qk = elementwise {
    ^bb0(%score: f32):
      %key = rock.index 2
    // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.lookup: it needs one index per axis of the table
      %found = rock.lookup 0[%key] : (i32) -> f32
      rock.yield %score : f32
    }
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %table: tensor<0xf32>) {
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    tables = (%table : tensor<0xf32>)
    qk = elementwise {
    ^bb0(%score: f32):
      %key = rock.index 2
    // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.lookup: the table is empty
      %found = rock.lookup 0[%key] : (i32) -> f32
      rock.yield %score : f32
    }
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %table: tensor<9xf16>) {
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    tables = (%table : tensor<9xf16>)
    qk = elementwise {
    ^bb0(%score: f32):
      %key = rock.index 2
    // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.lookup: the result must have the table's element type
      %found = rock.lookup 0[%key] : (i32) -> f32
      rock.yield %score : f32
    }
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%key: i32) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.lookup belongs in an attention op's region
  %found = rock.lookup 0[%key] : (i32) -> f32
  return
}
