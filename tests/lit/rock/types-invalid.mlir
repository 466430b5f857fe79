// RUN: attn-opt %s --split-input-file --verify-diagnostics | filecheck %s
// Shapes, element types and regions that do not fit.

// -----

func.func @f(%q: tensor<4x8x16xf64>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: queries must hold f16, bf16, f32 or i8
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf64>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xbf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: queries and keys differ in element type
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xbf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xi8>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: values must hold f16, bf16 or f32
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xi8>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: the result must hold f16, bf16 or f32
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xi32>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: LSE must hold f16, bf16 or f32
  %0:2 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>, tensor<4x8xf64>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %sinks: tensor<4x8xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: sinks must hold f16, bf16 or f32
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    sinks = (%sinks : tensor<4x8xi32>)
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<1x4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: Q, K, V and the result must have rank 2 or 3
  %0 = rock.attention {
    qk = %q * %k : tensor<1x4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<4x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: batch dimensions do not match: Q needs 2 group(s) for each group of K and V
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x24x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: reduction dimensions of first gemm do not match
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x24x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: reduction dimensions of first gemm do not match
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, kTransposed} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x31x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gemm_elementwise_gemm: reduction dimensions of second gemm do not match
  %0 = rock.gemm_elementwise_gemm {
    ab = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    ab * %v : tensor<2x31x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: batch dimensions do not match (Q and result)
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<2x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: sequence lengths do not match (Q and result)
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x9x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: head dimensions do not match (V and result)
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x32xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: the key length is not divisible by splitKV
  %0:2 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32, splitKV = 3 : i32} -> tensor<12x8x16xf16>, tensor<12x8xf32>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xi64>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: currentSeqLen must hold i32
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    currentSeqLen = (%p : tensor<4xi64>)
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<2xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: currentSeqLen must have one entry per query group, or a single one
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    currentSeqLen = (%p : tensor<2xi32>)
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: prefixOffset must hold i32
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    prefixOffset = (%p : tensor<4xf32>)
    causal
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %p: tensor<4x1xi32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: prefixOffset must have one entry per query group, or a single one
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    prefixOffset = (%p : tensor<4x1xi32>)
    causal
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: LSE must have one entry per group and query row
  %0:2 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>, tensor<4x8x1xf32>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %sinks: tensor<4xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: sinks must have one entry per group and query row
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    sinks = (%sinks : tensor<4xf32>)
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %bias: tensor<4x8x32xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: the score inputs need a region that reads them
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    qk = elementwise otherIns(%bias : tensor<4x8x32xf16>) {}
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %seen: tensor<4x8x32xi1>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: the mask inputs need a region that reads them
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    mask = elementwise otherIns(%seen : tensor<4x8x32xi1>) {}
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: the score region must have one block
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    qk = elementwise {
    ^bb0(%s: f32):
      rock.yield %s : f32
    ^bb1(%t: f32):
      rock.yield %t : f32
    }
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %bias: tensor<4x8x32xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: the score region must have 2 argument(s)
  %0 = rock.gridwise_attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    qk = elementwise otherIns(%bias : tensor<4x8x32xf16>) {
    ^bb0(%s: f32):
      rock.yield %s : f32
    }
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %bias: tensor<4x8x32xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: argument 1 of the score region must be f16
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    qk = elementwise otherIns(%bias : tensor<4x8x32xf16>) {
    ^bb0(%s: f32, %b: f32):
      rock.yield %s : f32
    }
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xi8>, %k: tensor<2x16x32xi8>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: argument 0 of the score region must be i32
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xi8>, tensor<2x16x32xi8>
    qk = elementwise {
    ^bb0(%s: f32):
      rock.yield %s : f32
    }
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>, %bias: tensor<4x1x32xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: the score inputs must have the shape of the scores: [groups, queries, keys]
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    qk = elementwise otherIns(%bias : tensor<4x1x32xf16>) {
    ^bb0(%s: f32, %b: f16):
      rock.yield %s : f32
    }
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: the score region must yield one value of type f16 or bf16 or f32
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    qk = elementwise {
    ^bb0(%s: f32):
      rock.yield %s, %s : f32, f32
    }
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: the mask region must yield one value of type i1
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    mask = elementwise {
      %key = rock.index 2
      rock.yield %key : i32
    }
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<2x16x32xf16>, %v: tensor<2x32x16xf16>) {
  // CHECK: :[[# @LINE + 5]]:{{[0-9]+}}: error: rock.index: the axis must be 0 (group), 1 (query) or 2 (key)
  %0 = rock.attention {
    qk = %q * %k : tensor<4x8x16xf16>, tensor<2x16x32xf16>
    qk = elementwise {
    ^bb0(%s: f32):
      %axis = rock.index 3
      rock.yield %s : f32
    }
    softmax(qk) * %v : tensor<2x32x16xf16>
  } {numHeadsQ = 2 : i32} -> tensor<4x8x16xf16>
  return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.index belongs in an attention op's region
  %0 = rock.index 1
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.view: the map needs one dimension per axis of the result
  %0 = rock.view %x by affine_map<(d0) -> (d0, d0)> : tensor<4x8xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.view: the map needs one result per source axis
  %0 = rock.view %x by affine_map<(d0) -> (d0)> : tensor<4x8xf32> to tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.view: the map needs one operand per symbol
  %0 = rock.view %x by affine_map<(d0)[s0] -> (s0, d0)> : tensor<4x8xf32> to tensor<8xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.view: the result needs one size per `?`
  %0 = rock.view %x by affine_map<(d0) -> (0, d0)> : tensor<4x8xf32> to tensor<?xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.view: a view keeps the element type
  %0 = rock.view %x by affine_map<(d0) -> (0, d0)> : tensor<4x8xf32> to tensor<8xf16>
  return
}

// -----

func.func @f(%n: index) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.iota: the result must have the shape `?`
  %0 = rock.iota %n : tensor<8xi32>
  return
}

// -----

func.func @f(%n: index) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.iota: the result must hold i32 or i64
  %0 = rock.iota %n : tensor<?xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.convert: a conversion keeps the shape
  %0 = rock.convert %x : tensor<4x8xf32> to tensor<32xf16>
  return
}
