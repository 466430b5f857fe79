// RUN: attn-opt %s --explain | filecheck %s
// Each reason for which a softmax stays as it is.

!q = tensor<2x4x3xf32>
!kt = tensor<2x3x8xf32>
!v = tensor<2x8x3xf32>
!scores = tensor<2x4x8xf32>
!rows = tensor<2x4x1xf32>
!zero = tensor<1xf32>
!shift = tensor<1xi8>
!one = tensor<1x1x1xf32>

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.reduce_sum at {{.*}}: the softmax is not over the keys
func.func @over_the_queries(%q: !q, %kt: !kt, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %e = tosa.exp %qk : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 1 : i32} : (!scores) -> tensor<2x1x8xf32>
  %inverse = tosa.reciprocal %sum : (tensor<2x1x8xf32>) -> tensor<2x1x8xf32>
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, tensor<2x1x8xf32>, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.reduce_sum at {{.*}}: the probabilities are changed between the softmax and the matmul
func.func @dropout(%q: !q, %kt: !kt, %v: !v, %keep: !scores) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %e = tosa.exp %qk : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %kept = tosa.mul %p, %keep, %shift : (!scores, !scores, !shift) -> !scores
  %out = tosa.matmul %kept, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.matmul at {{.*}}: some probabilities are zeroed after the softmax
func.func @mask_after_softmax(%q: !q, %kt: !kt, %v: !v, %keep: tensor<2x4x8xi1>) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %e = tosa.exp %qk : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %fill = "tosa.const"() <{values = dense<0.0> : !one}> : () -> !one
  %masked = tosa.select %keep, %p, %fill : (tensor<2x4x8xi1>, !scores, !one) -> !scores
  %out = tosa.matmul %masked, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.reduce_sum at {{.*}}: the sum is not over the exponentials that it divides
func.func @foreign_sum(%q: !q, %kt: !kt, %v: !v, %other: !scores) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %e = tosa.exp %qk : (!scores) -> !scores
  %foreign = tosa.exp %other : (!scores) -> !scores
  %sum = tosa.reduce_sum %foreign {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.reduce_sum at {{.*}}: the exponentials are divided by something other than their sum
func.func @root_of_the_sum(%q: !q, %kt: !kt, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %e = tosa.exp %qk : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %root = tosa.rsqrt %sum : (!rows) -> !rows
  %inverse = tosa.reciprocal %root : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.reduce_sum at {{.*}}: the exponentials are not divided by their sum
func.func @sum_subtracted(%q: !q, %kt: !kt, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %e = tosa.exp %qk : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %shifted = tosa.sub %qk, %sum : (!scores, !rows) -> !scores
  %p = tosa.exp %shifted : (!scores) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.reduce_sum at {{.*}}: something other than one sink is added to the sum
func.func @epsilon(%q: !q, %kt: !kt, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %peak = tosa.reduce_max %qk {axis = 2 : i32} : (!scores) -> !rows
  %shifted = tosa.sub %qk, %peak : (!scores, !rows) -> !scores
  %e = tosa.exp %shifted : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %epsilon = "tosa.const"() <{values = dense<0.125> : !one}> : () -> !one
  %total = tosa.add %sum, %epsilon : (!rows, !one) -> !rows
  %inverse = tosa.reciprocal %total : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.matmul at {{.*}}: the sink is computed by
func.func @intricate_sink(%q: !q, %kt: !kt, %v: !v, %angle: tensor<2x1x1xf32>) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %e = tosa.exp %qk : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %sink = tosa.sin %angle : (tensor<2x1x1xf32>) -> tensor<2x1x1xf32>
  %extra = tosa.exp %sink : (tensor<2x1x1xf32>) -> tensor<2x1x1xf32>
  %total = tosa.add %sum, %extra : (!rows, tensor<2x1x1xf32>) -> !rows
  %inverse = tosa.reciprocal %total : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.matmul at {{.*}}: the scores do not come from a matmul
func.func @given_scores(%v: !v, %scores: !scores) -> !q {
  %e = tosa.exp %scores : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.matmul at {{.*}}: its rows and columns are mixed
func.func @mixed_axes(%q: !v, %kt: tensor<2x3x4xf32>, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!v, tensor<2x3x4xf32>, !zero, !zero) -> tensor<2x8x4xf32>
  %mixed_shape = tosa.const_shape {values = dense<[2, 4, 8]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %mixed = tosa.reshape %qk, %mixed_shape : (tensor<2x8x4xf32>, !tosa.shape<3>) -> !scores
  %e = tosa.exp %mixed : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.concat at {{.*}}: the scores come from this op
func.func @joined_scores(%q: !q, %kt: tensor<2x3x4xf32>, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, tensor<2x3x4xf32>, !zero, !zero) -> tensor<2x4x4xf32>
  %joined = tosa.concat %qk, %qk {axis = 2 : i32} : (tensor<2x4x4xf32>, tensor<2x4x4xf32>) -> !scores
  %e = tosa.exp %joined : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.cast at {{.*}}: the ops on the scores are too many, or this one cannot run
func.func @scores_as_integers(%q: !q, %kt: !kt, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %rounded = tosa.cast %qk : (!scores) -> tensor<2x4x8xi32>
  %whole = tosa.cast %rounded : (tensor<2x4x8xi32>) -> !scores
  %e = tosa.exp %whole : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.reduce_max at {{.*}}: the scores are compared with this
func.func @best_keys_only(%q: !q, %kt: !kt, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %peak = tosa.reduce_max %qk {axis = 2 : i32} : (!scores) -> !rows
  %best = tosa.greater_equal %qk, %peak : (!scores, !rows) -> tensor<2x4x8xi1>
  %fill = "tosa.const"() <{values = dense<0xFF800000> : !one}> : () -> !one
  %masked = tosa.select %best, %qk, %fill : (tensor<2x4x8xi1>, !scores, !one) -> !scores
  %e = tosa.exp %masked : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.matmul at {{.*}}: the matmul has zero points
func.func @zero_points(%q: tensor<2x4x3xi8>, %kt: tensor<2x3x8xi8>, %v: !v) -> !q {
  %zero_i8 = "tosa.const"() <{values = dense<5> : !shift}> : () -> !shift
  %qk = tosa.matmul %q, %kt, %zero_i8, %zero_i8 : (tensor<2x4x3xi8>, tensor<2x3x8xi8>, !shift, !shift) -> tensor<2x4x8xi32>
  %scores = tosa.cast %qk : (tensor<2x4x8xi32>) -> !scores
  %e = tosa.exp %scores : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.matmul at {{.*}}: the head size must be static and 1 to 512
func.func @wide_heads(%q: tensor<2x4x513xf32>, %kt: tensor<2x513x8xf32>, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (tensor<2x4x513xf32>, tensor<2x513x8xf32>, !zero, !zero) -> !scores
  %e = tosa.exp %qk : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.matmul at {{.*}}: Q and K must both be f16, bf16, f32 or i8
func.func @f64_queries(%q: tensor<2x4x3xf64>, %kt: tensor<2x3x8xf64>, %v: !v) -> !q {
  %zero_f64 = "tosa.const"() <{values = dense<0.0> : tensor<1xf64>}> : () -> tensor<1xf64>
  %qk = tosa.matmul %q, %kt, %zero_f64, %zero_f64 : (tensor<2x4x3xf64>, tensor<2x3x8xf64>, tensor<1xf64>, tensor<1xf64>) -> tensor<2x4x8xf64>
  %scores = tosa.cast %qk : (tensor<2x4x8xf64>) -> !scores
  %e = tosa.exp %scores : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by tosa.matmul at {{.*}}: V must be f16, bf16 or f32
func.func @f64_values(%q: !q, %kt: !kt, %v: tensor<2x8x3xf64>) -> tensor<2x4x3xf64> {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %e = tosa.exp %qk : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %wide = tosa.cast %p : (!scores) -> tensor<2x4x8xf64>
  %zero_f64 = "tosa.const"() <{values = dense<0.0> : tensor<1xf64>}> : () -> tensor<1xf64>
  %out = tosa.matmul %wide, %v, %zero_f64, %zero_f64 : (tensor<2x4x8xf64>, tensor<2x8x3xf64>, tensor<1xf64>, tensor<1xf64>) -> tensor<2x4x3xf64>
  return %out : tensor<2x4x3xf64>
}

// CHECK: softmax not fused
// CHECK-NEXT: blocked by func.return at {{.*}}: the probabilities go here
func.func @no_values(%q: !q, %kt: !kt) -> !scores {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %e = tosa.exp %qk : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  return %p : !scores
}
