// RUN: attn-opt %s --tosa-to-rock --rock-detect-flash-decoding | filecheck %s

!q = tensor<2x4x3xf32>
!kt = tensor<2x3x8xf32>
!v = tensor<2x8x3xf32>
!scores = tensor<2x4x8xf32>
!rows = tensor<2x4x1xf32>
!zero = tensor<1xf32>
!shift = tensor<1xi8>
!one = tensor<1x1x1xf32>
!int = tensor<1x1x1xi32>

// CHECK-LABEL: func.func @two_chunks(
// CHECK: qk = %q * tr %{{.*}} : tensor<1x4x3xf32>, tensor<1x16x3xf32>
// CHECK: splitKV = 2 : i32} -> tensor<2x4x3xf32>, tensor<2x4xf32>
func.func @two_chunks(%q: tensor<1x4x3xf32>, %k: tensor<16x3xf32>, %v: tensor<16x3xf32>) -> (!q, !rows) {
  %queries_times = tosa.const_shape {values = dense<[2, 1, 1]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %queries = tosa.tile %q, %queries_times : (tensor<1x4x3xf32>, !tosa.shape<3>) -> !q
  %keys_shape = tosa.const_shape {values = dense<[2, 8, 3]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %keys = tosa.reshape %k, %keys_shape : (tensor<16x3xf32>, !tosa.shape<3>) -> !v
  %kt = tosa.transpose %keys {perms = array<i32: 0, 2, 1>} : (!v) -> !kt
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %queries, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %values_shape = tosa.const_shape {values = dense<[2, 8, 3]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %values = tosa.reshape %v, %values_shape : (tensor<16x3xf32>, !tosa.shape<3>) -> !v
  %peak = tosa.reduce_max %qk {axis = 2 : i32} : (!scores) -> !rows
  %shifted = tosa.sub %qk, %peak : (!scores, !rows) -> !scores
  %e = tosa.exp %shifted : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %values, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  %log = tosa.log %sum : (!rows) -> !rows
  %lse = tosa.add %log, %peak : (!rows, !rows) -> !rows
  return %out, %lse : !q, !rows
}

// A mask on the index among all keys gets its name back.
// CHECK-LABEL: func.func @window(
// CHECK: currentSeqLen = (
// CHECK-NEXT: slidingWindowSize = 5
// CHECK-NEXT: softmax(qk)
// CHECK: splitKV = 2
func.func @window(%q: tensor<1x4x3xf32>, %k: tensor<16x3xf32>, %last: !int, %v: tensor<16x3xf32>) -> (!q, !rows) {
  %queries_times = tosa.const_shape {values = dense<[2, 1, 1]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %queries = tosa.tile %q, %queries_times : (tensor<1x4x3xf32>, !tosa.shape<3>) -> !q
  %keys_shape = tosa.const_shape {values = dense<[2, 8, 3]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %keys = tosa.reshape %k, %keys_shape : (tensor<16x3xf32>, !tosa.shape<3>) -> !v
  %kt = tosa.transpose %keys {perms = array<i32: 0, 2, 1>} : (!v) -> !kt
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %queries, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %j = "tosa.const"() <{values = dense<[[[0, 1, 2, 3, 4, 5, 6, 7]], [[8, 9, 10, 11, 12, 13, 14, 15]]]> : tensor<2x1x8xi32>}> : () -> tensor<2x1x8xi32>
  %distance = tosa.sub %j, %last : (tensor<2x1x8xi32>, !int) -> tensor<2x1x8xi32>
  %first = "tosa.const"() <{values = dense<-5> : !int}> : () -> !int
  %recent = tosa.greater_equal %distance, %first : (tensor<2x1x8xi32>, !int) -> tensor<2x1x8xi1>
  %final = "tosa.const"() <{values = dense<0> : !int}> : () -> !int
  %past = tosa.greater_equal %final, %distance : (!int, tensor<2x1x8xi32>) -> tensor<2x1x8xi1>
  %visible = tosa.logical_and %recent, %past : (tensor<2x1x8xi1>, tensor<2x1x8xi1>) -> tensor<2x1x8xi1>
  %fill = "tosa.const"() <{values = dense<0xFF800000> : !one}> : () -> !one
  %masked = tosa.select %visible, %qk, %fill : (tensor<2x1x8xi1>, !scores, !one) -> !scores
  %values_shape = tosa.const_shape {values = dense<[2, 8, 3]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %values = tosa.reshape %v, %values_shape : (tensor<16x3xf32>, !tosa.shape<3>) -> !v
  %peak = tosa.reduce_max %masked {axis = 2 : i32} : (!scores) -> !rows
  %shifted = tosa.sub %masked, %peak : (!scores, !rows) -> !scores
  %e = tosa.exp %shifted : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %values, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  %log = tosa.log %sum : (!rows) -> !rows
  %lse = tosa.add %log, %peak : (!rows, !rows) -> !rows
  return %out, %lse : !q, !rows
}

// Even and odd keys are no chunks.
// CHECK-LABEL: func.func @interleaved(
// CHECK: splitKV = 1
func.func @interleaved(%q: tensor<1x4x3xf32>, %k: tensor<16x3xf32>, %v: tensor<16x3xf32>) -> (!q, !rows) {
  %queries_times = tosa.const_shape {values = dense<[2, 1, 1]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %queries = tosa.tile %q, %queries_times : (tensor<1x4x3xf32>, !tosa.shape<3>) -> !q
  %keys_pairs_shape = tosa.const_shape {values = dense<[8, 2, 3]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %keys_pairs = tosa.reshape %k, %keys_pairs_shape : (tensor<16x3xf32>, !tosa.shape<3>) -> tensor<8x2x3xf32>
  %keys = tosa.transpose %keys_pairs {perms = array<i32: 1, 0, 2>} : (tensor<8x2x3xf32>) -> !v
  %kt = tosa.transpose %keys {perms = array<i32: 0, 2, 1>} : (!v) -> !kt
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %queries, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %values_pairs_shape = tosa.const_shape {values = dense<[8, 2, 3]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %values_pairs = tosa.reshape %v, %values_pairs_shape : (tensor<16x3xf32>, !tosa.shape<3>) -> tensor<8x2x3xf32>
  %values = tosa.transpose %values_pairs {perms = array<i32: 1, 0, 2>} : (tensor<8x2x3xf32>) -> !v
  %peak = tosa.reduce_max %qk {axis = 2 : i32} : (!scores) -> !rows
  %shifted = tosa.sub %qk, %peak : (!scores, !rows) -> !scores
  %e = tosa.exp %shifted : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %values, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  %log = tosa.log %sum : (!rows) -> !rows
  %lse = tosa.add %log, %peak : (!rows, !rows) -> !rows
  return %out, %lse : !q, !rows
}

// Without an LSE, nothing could merge the chunks.
// CHECK-LABEL: func.func @no_lse(
// CHECK: splitKV = 1
func.func @no_lse(%q: tensor<1x4x3xf32>, %k: tensor<16x3xf32>, %v: tensor<16x3xf32>) -> !q {
  %queries_times = tosa.const_shape {values = dense<[2, 1, 1]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %queries = tosa.tile %q, %queries_times : (tensor<1x4x3xf32>, !tosa.shape<3>) -> !q
  %keys_shape = tosa.const_shape {values = dense<[2, 8, 3]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %keys = tosa.reshape %k, %keys_shape : (tensor<16x3xf32>, !tosa.shape<3>) -> !v
  %kt = tosa.transpose %keys {perms = array<i32: 0, 2, 1>} : (!v) -> !kt
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %queries, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %values_shape = tosa.const_shape {values = dense<[2, 8, 3]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %values = tosa.reshape %v, %values_shape : (tensor<16x3xf32>, !tosa.shape<3>) -> !v
  %peak = tosa.reduce_max %qk {axis = 2 : i32} : (!scores) -> !rows
  %shifted = tosa.sub %qk, %peak : (!scores, !rows) -> !scores
  %e = tosa.exp %shifted : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %values, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}
