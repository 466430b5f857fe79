// RUN: attn-opt %s --tosa-to-rock | filecheck %s
// What is fused besides masks.

!q = tensor<2x4x3xf32>
!kt = tensor<2x3x8xf32>
!v = tensor<2x8x3xf32>
!scores = tensor<2x4x8xf32>
!rows = tensor<2x4x1xf32>
!zero = tensor<1xf32>
!shift = tensor<1xi8>
!one = tensor<1x1x1xf32>

// CHECK-LABEL: func.func @grouped_heads(
// CHECK-NEXT: rock.attention
// CHECK: qk = %q * %kt
// CHECK-NEXT: softmax(qk) * %v
// CHECK-NEXT: numHeadsKV = 1 : i32, numHeadsQ = 2 : i32
func.func @grouped_heads(%q: !q, %kt: tensor<1x3x8xf32>, %v: tensor<1x8x3xf32>) -> !q {
  %keys_times = tosa.const_shape {values = dense<[2, 1, 1]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %keys = tosa.tile %kt, %keys_times : (tensor<1x3x8xf32>, !tosa.shape<3>) -> !kt
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %keys, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %values_times = tosa.const_shape {values = dense<[2, 1, 1]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %values = tosa.tile %v, %values_times : (tensor<1x8x3xf32>, !tosa.shape<3>) -> !v
  %e = tosa.exp %qk : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %values, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// A scale on Q moves to the scores.
// CHECK-LABEL: func.func @scale_and_bias(
// CHECK: qk = %q * %kt
// CHECK-NEXT: qk = elementwise otherIns(%bias :
// CHECK: arith.constant 5.000000e-01
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: arith.addf
// CHECK-NOT: tosa.
func.func @scale_and_bias(%q: !q, %kt: !kt, %v: !v, %bias: !scores) -> !q {
  %half = "tosa.const"() <{values = dense<0.5> : !one}> : () -> !one
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %scaled = tosa.mul %q, %half, %shift : (!q, !one, !shift) -> !q
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %scaled, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %biased = tosa.add %qk, %bias : (!scores, !scores) -> !scores
  %peak = tosa.reduce_max %biased {axis = 2 : i32} : (!scores) -> !rows
  %shifted = tosa.sub %biased, %peak : (!scores, !rows) -> !scores
  %e = tosa.exp %shifted : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK-LABEL: func.func @lse(
// CHECK: %[[OUT:.*]], %[[LSE:.*]] = rock.attention
// CHECK: %[[ROWS:.*]] = tosa.reshape %[[LSE]],
// CHECK-NEXT: return %[[OUT]], %[[ROWS]]
func.func @lse(%q: !q, %kt: !kt, %v: !v) -> (!q, !rows) {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %peak = tosa.reduce_max %qk {axis = 2 : i32} : (!scores) -> !rows
  %shifted = tosa.sub %qk, %peak : (!scores, !rows) -> !scores
  %e = tosa.exp %shifted : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  %log = tosa.log %sum : (!rows) -> !rows
  %lse = tosa.add %log, %peak : (!rows, !rows) -> !rows
  return %out, %lse : !q, !rows
}

// CHECK-LABEL: func.func @sinks(
// CHECK: %[[SINKS:.*]] = rock.view %sink
// CHECK: qk = %q * %kt
// CHECK-NEXT: sinks = (%[[SINKS]] :
func.func @sinks(%q: !q, %kt: !kt, %v: !v, %sink: tensor<2x1x1xf32>) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %e = tosa.exp %qk : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %extra = tosa.exp %sink : (tensor<2x1x1xf32>) -> tensor<2x1x1xf32>
  %total = tosa.add %sum, %extra : (!rows, tensor<2x1x1xf32>) -> !rows
  %inverse = tosa.reciprocal %total : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK-LABEL: func.func @late_division(
// CHECK-NEXT: %[[OUT:.*]] = rock.attention
// CHECK-NOT: tosa.
// CHECK: return %[[OUT]]
func.func @late_division(%q: !q, %kt: !kt, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %e = tosa.exp %qk : (!scores) -> !scores
  %out = tosa.matmul %e, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %out, %inverse, %shift : (!q, !rows, !shift) -> !q
  return %p : !q
}

// CHECK-LABEL: func.func @no_softmax(
// CHECK-NEXT: rock.gemm_elementwise_gemm
// CHECK: arith.mulf
// CHECK-NOT: tosa.
func.func @no_softmax(%q: !q, %kt: !kt, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %half = "tosa.const"() <{values = dense<0.5> : !one}> : () -> !one
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %scaled = tosa.mul %qk, %half, %shift : (!scores, !one, !shift) -> !scores
  %out = tosa.matmul %scaled, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// That K and V are equally long is checked at run time.
// CHECK-LABEL: func.func @dynamic_lengths(
// CHECK: arith.cmpi eq
// CHECK-NEXT: cf.assert
// CHECK: rock.attention
// CHECK: -> tensor<2x?x3xf32>
// CHECK-NOT: tosa.
func.func @dynamic_lengths(%q: tensor<2x?x3xf32>, %kt: tensor<2x3x?xf32>, %v: tensor<2x?x3xf32>) -> tensor<2x?x3xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (tensor<2x?x3xf32>, tensor<2x3x?xf32>, !zero, !zero) -> tensor<2x?x?xf32>
  %e = tosa.exp %qk : (tensor<2x?x?xf32>) -> tensor<2x?x?xf32>
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (tensor<2x?x?xf32>) -> tensor<2x?x1xf32>
  %inverse = tosa.reciprocal %sum : (tensor<2x?x1xf32>) -> tensor<2x?x1xf32>
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (tensor<2x?x?xf32>, tensor<2x?x1xf32>, !shift) -> tensor<2x?x?xf32>
  %out = tosa.matmul %p, %v, %zero, %zero : (tensor<2x?x?xf32>, tensor<2x?x3xf32>, !zero, !zero) -> tensor<2x?x3xf32>
  return %out : tensor<2x?x3xf32>
}
