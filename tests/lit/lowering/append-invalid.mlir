// RUN: attn-opt %s --split-input-file --verify-diagnostics --rock-to-gridwise | filecheck %s

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %a: tensor<4x8x16xf16>, %b: tensor<4x8x16xf16>, %p: tensor<1xi32>) -> (tensor<4x8x16xf16>) {
  %computed = tosa.exp %k : (tensor<4x32x16xf16>) -> tensor<4x32x16xf16>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: append cannot write through tosa.exp: keys and values must be the function's arguments, behind only views, page gathers, and casts and scales of f8 or i8
  %out = rock.attention {
    qk = %q * tr %computed : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    append = (%a, %b : tensor<4x8x16xf16>, tensor<4x8x16xf16>)
    currentSeqLen = (%p : tensor<1xi32>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return %out : tensor<4x8x16xf16>
}

// -----

func.func @f(%q: tensor<4x8x16xf16>, %k: tensor<4x32x16xf16>, %v: tensor<4x32x16xf16>, %a: tensor<4x8x16xf16>, %b: tensor<4x8x16xf16>, %p: tensor<1xi32>) -> (tensor<4x8x16xf16>, tensor<4x32x16xf16>) {
  %other = tosa.exp %k : (tensor<4x32x16xf16>) -> tensor<4x32x16xf16>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: nothing else may read a cache that append writes to
  %out = rock.attention {
    qk = %q * tr %k : tensor<4x8x16xf16>, tensor<4x32x16xf16>
    append = (%a, %b : tensor<4x8x16xf16>, tensor<4x8x16xf16>)
    currentSeqLen = (%p : tensor<1xi32>)
    softmax(qk) * %v : tensor<4x32x16xf16>
  } {numHeadsQ = 2 : i32, numHeadsKV = 2 : i32} -> tensor<4x8x16xf16>
  return %out, %other : tensor<4x8x16xf16>, tensor<4x32x16xf16>
}
