// RUN: attn-opt %s --tosa-to-rock | filecheck %s
// RUN: attn-opt %s --tosa-to-rock="mask-threshold=-20000" | filecheck %s
// RUN: attn-opt %s --tosa-to-rock="mask-threshold=-10000" | filecheck %s --check-prefix=DECLARED
// RUN: not attn-opt %s --tosa-to-rock="mask-threshold=0" 2>&1 | filecheck %s --check-prefix=POSITIVE

!q = tensor<2x4x3xf32>
!kt = tensor<2x3x8xf32>
!v = tensor<2x8x3xf32>
!scores = tensor<2x4x8xf32>
!rows = tensor<2x4x1xf32>
!zero = tensor<1xf32>
!shift = tensor<1xi8>
!one = tensor<1x1x1xf32>
!i = tensor<1x4x1xi32>
!j = tensor<1x1x8xi32>

// A finite fill is arithmetic, unless the user declares it to be -inf.
// CHECK: qk = %q * %kt
// CHECK-NEXT: qk = elementwise
// CHECK: arith.constant -1.000000e+04
// DECLARED: qk = %q * %kt
// DECLARED-NEXT: causal
// DECLARED-NEXT: softmax(qk)
// POSITIVE: error: tosa-to-rock: mask-threshold must be negative
func.func @finite_fill(%q: !q, %kt: !kt, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %i = "tosa.const"() <{values = dense<[[[0], [1], [2], [3]]]> : !i}> : () -> !i
  %j = "tosa.const"() <{values = dense<[[[0, 1, 2, 3, 4, 5, 6, 7]]]> : !j}> : () -> !j
  %visible = tosa.greater_equal %i, %j : (!i, !j) -> tensor<1x4x8xi1>
  %nothing = "tosa.const"() <{values = dense<0.0> : !one}> : () -> !one
  %fill = "tosa.const"() <{values = dense<-10000.0> : !one}> : () -> !one
  %bias = tosa.select %visible, %nothing, %fill : (tensor<1x4x8xi1>, !one, !one) -> tensor<1x4x8xf32>
  %masked = tosa.add %qk, %bias : (!scores, tensor<1x4x8xf32>) -> !scores
  %peak = tosa.reduce_max %masked {axis = 2 : i32} : (!scores) -> !rows
  %shifted = tosa.sub %masked, %peak : (!scores, !rows) -> !scores
  %e = tosa.exp %shifted : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}
