// RUN: attn-opt %s --tosa-to-rock | filecheck %s
// Each mask, and the one name that it gets.

!q = tensor<2x4x3xf32>
!kt = tensor<2x3x8xf32>
!v = tensor<2x8x3xf32>
!scores = tensor<2x4x8xf32>
!rows = tensor<2x4x1xf32>
!zero = tensor<1xf32>
!shift = tensor<1xi8>
!one = tensor<1x1x1xf32>
!int = tensor<1x1x1xi32>
!i = tensor<1x4x1xi32>
!j = tensor<1x1x8xi32>
!position = tensor<2x1x1xi32>

// CHECK-LABEL: func.func @causal(
// CHECK: qk = %q * %kt
// CHECK-NEXT: causal
// CHECK-NEXT: softmax(qk) * %v
func.func @causal(%q: !q, %kt: !kt, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %i = "tosa.const"() <{values = dense<[[[0], [1], [2], [3]]]> : !i}> : () -> !i
  %j = "tosa.const"() <{values = dense<[[[0, 1, 2, 3, 4, 5, 6, 7]]]> : !j}> : () -> !j
  %visible = tosa.greater_equal %i, %j : (!i, !j) -> tensor<1x4x8xi1>
  %fill = "tosa.const"() <{values = dense<0xFF800000> : !one}> : () -> !one
  %masked = tosa.select %visible, %qk, %fill : (tensor<1x4x8xi1>, !scores, !one) -> !scores
  %e = tosa.exp %masked : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK-LABEL: func.func @prefix(
// CHECK: %[[F:.*]] = rock.view %offset
// CHECK: qk = %q * %kt
// CHECK-NEXT: prefixOffset = (%[[F]] :
// CHECK-NEXT: causal
// CHECK-NEXT: softmax(qk) * %v
func.func @prefix(%q: !q, %kt: !kt, %v: !v, %offset: !position) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %i = "tosa.const"() <{values = dense<[[[0], [1], [2], [3]]]> : !i}> : () -> !i
  %diagonal = tosa.add %i, %offset : (!i, !position) -> tensor<2x4x1xi32>
  %j = "tosa.const"() <{values = dense<[[[0, 1, 2, 3, 4, 5, 6, 7]]]> : !j}> : () -> !j
  %visible = tosa.greater_equal %diagonal, %j : (tensor<2x4x1xi32>, !j) -> tensor<2x4x8xi1>
  %fill = "tosa.const"() <{values = dense<0xFF800000> : !one}> : () -> !one
  %masked = tosa.select %visible, %qk, %fill : (tensor<2x4x8xi1>, !scores, !one) -> !scores
  %e = tosa.exp %masked : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// A length becomes the index of the last key.
// CHECK-LABEL: func.func @cache(
// CHECK: %[[P:.*]] = tosa.sub
// CHECK: qk = %q * %kt
// CHECK-NEXT: currentSeqLen = (%[[P]] :
// CHECK-NEXT: softmax(qk) * %v
func.func @cache(%q: !q, %kt: !kt, %v: !v, %length: !position) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %j = "tosa.const"() <{values = dense<[[[0, 1, 2, 3, 4, 5, 6, 7]]]> : !j}> : () -> !j
  %visible = tosa.greater %length, %j : (!position, !j) -> tensor<2x1x8xi1>
  %fill = "tosa.const"() <{values = dense<0xFF800000> : !one}> : () -> !one
  %masked = tosa.select %visible, %qk, %fill : (tensor<2x1x8xi1>, !scores, !one) -> !scores
  %e = tosa.exp %masked : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// The clip is rebuilt in front of the op.
// CHECK-LABEL: func.func @clipped_window(
// CHECK: %[[RAW:.*]] = rock.view %last
// CHECK: dense<1>
// CHECK: %[[LOW:.*]] = tosa.maximum %[[RAW]],
// CHECK: dense<6>
// CHECK: %[[P:.*]] = tosa.minimum %[[LOW]],
// CHECK: qk = %q * %kt
// CHECK-NEXT: currentSeqLen = (%[[P]] :
// CHECK-NEXT: slidingWindowSize = 3
// CHECK-NEXT: softmax(qk) * %v
func.func @clipped_window(%q: !q, %kt: !kt, %v: !v, %last: !position) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %lo = "tosa.const"() <{values = dense<1> : !int}> : () -> !int
  %raised = tosa.maximum %last, %lo : (!position, !int) -> !position
  %hi = "tosa.const"() <{values = dense<6> : !int}> : () -> !int
  %clipped = tosa.minimum %raised, %hi : (!position, !int) -> !position
  %j = "tosa.const"() <{values = dense<[[[0, 1, 2, 3, 4, 5, 6, 7]]]> : !j}> : () -> !j
  %distance = tosa.sub %j, %clipped : (!j, !position) -> tensor<2x1x8xi32>
  %first = "tosa.const"() <{values = dense<-3> : !int}> : () -> !int
  %recent = tosa.greater_equal %distance, %first : (tensor<2x1x8xi32>, !int) -> tensor<2x1x8xi1>
  %final = "tosa.const"() <{values = dense<0> : !int}> : () -> !int
  %past = tosa.greater_equal %final, %distance : (!int, tensor<2x1x8xi32>) -> tensor<2x1x8xi1>
  %visible = tosa.logical_and %recent, %past : (tensor<2x1x8xi1>, tensor<2x1x8xi1>) -> tensor<2x1x8xi1>
  %fill = "tosa.const"() <{values = dense<0xFF800000> : !one}> : () -> !one
  %masked = tosa.select %visible, %qk, %fill : (tensor<2x1x8xi1>, !scores, !one) -> !scores
  %e = tosa.exp %masked : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// A window behind another position is no sliding window.
// CHECK-LABEL: func.func @two_positions(
// CHECK: %[[P:.*]] = rock.view %last
// CHECK: %[[OTHER:.*]] = rock.view %other
// CHECK: qk = %q * %kt
// CHECK-NEXT: currentSeqLen = (%[[P]] :
// CHECK-NEXT: mask = elementwise otherIns(%[[OTHER]] :
func.func @two_positions(%q: !q, %kt: !kt, %v: !v, %last: !position, %other: !position) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %j = "tosa.const"() <{values = dense<[[[0, 1, 2, 3, 4, 5, 6, 7]]]> : !j}> : () -> !j
  %used = tosa.greater_equal %last, %j : (!position, !j) -> tensor<2x1x8xi1>
  %width = "tosa.const"() <{values = dense<3> : !int}> : () -> !int
  %start = tosa.sub %other, %width : (!position, !int) -> !position
  %recent = tosa.greater_equal %j, %start : (!j, !position) -> tensor<2x1x8xi1>
  %visible = tosa.logical_and %used, %recent : (tensor<2x1x8xi1>, tensor<2x1x8xi1>) -> tensor<2x1x8xi1>
  %fill = "tosa.const"() <{values = dense<0xFF800000> : !one}> : () -> !one
  %masked = tosa.select %visible, %qk, %fill : (tensor<2x1x8xi1>, !scores, !one) -> !scores
  %e = tosa.exp %masked : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK-LABEL: func.func @causal_window(
// CHECK: qk = %q * %kt
// CHECK-NEXT: causal
// CHECK-NEXT: localWindow = [2, 0]
// CHECK-NEXT: softmax(qk) * %v
func.func @causal_window(%q: !q, %kt: !kt, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %j = "tosa.const"() <{values = dense<[[[0, 1, 2, 3, 4, 5, 6, 7]]]> : !j}> : () -> !j
  %i = "tosa.const"() <{values = dense<[[[0], [1], [2], [3]]]> : !i}> : () -> !i
  %distance = tosa.sub %j, %i : (!j, !i) -> tensor<1x4x8xi32>
  %first = "tosa.const"() <{values = dense<-2> : !int}> : () -> !int
  %recent = tosa.greater_equal %distance, %first : (tensor<1x4x8xi32>, !int) -> tensor<1x4x8xi1>
  %final = "tosa.const"() <{values = dense<0> : !int}> : () -> !int
  %past = tosa.greater_equal %final, %distance : (!int, tensor<1x4x8xi32>) -> tensor<1x4x8xi1>
  %visible = tosa.logical_and %recent, %past : (tensor<1x4x8xi1>, tensor<1x4x8xi1>) -> tensor<1x4x8xi1>
  %fill = "tosa.const"() <{values = dense<0xFF800000> : !one}> : () -> !one
  %masked = tosa.select %visible, %qk, %fill : (tensor<1x4x8xi1>, !scores, !one) -> !scores
  %e = tosa.exp %masked : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK-LABEL: func.func @two_sided_window(
// CHECK: qk = %q * %kt
// CHECK-NEXT: localWindow = [2, 1]
// CHECK-NEXT: softmax(qk) * %v
func.func @two_sided_window(%q: !q, %kt: !kt, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %j = "tosa.const"() <{values = dense<[[[0, 1, 2, 3, 4, 5, 6, 7]]]> : !j}> : () -> !j
  %i = "tosa.const"() <{values = dense<[[[0], [1], [2], [3]]]> : !i}> : () -> !i
  %distance = tosa.sub %j, %i : (!j, !i) -> tensor<1x4x8xi32>
  %first = "tosa.const"() <{values = dense<-2> : !int}> : () -> !int
  %recent = tosa.greater_equal %distance, %first : (tensor<1x4x8xi32>, !int) -> tensor<1x4x8xi1>
  %final = "tosa.const"() <{values = dense<1> : !int}> : () -> !int
  %past = tosa.greater_equal %final, %distance : (!int, tensor<1x4x8xi32>) -> tensor<1x4x8xi1>
  %visible = tosa.logical_and %recent, %past : (tensor<1x4x8xi1>, tensor<1x4x8xi1>) -> tensor<1x4x8xi1>
  %fill = "tosa.const"() <{values = dense<0xFF800000> : !one}> : () -> !one
  %masked = tosa.select %visible, %qk, %fill : (tensor<1x4x8xi1>, !scores, !one) -> !scores
  %e = tosa.exp %masked : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// CHECK-LABEL: func.func @literal_band(
// CHECK: qk = %q * %kt
// CHECK-NEXT: causal
// CHECK-NEXT: localWindow = [1, 0]
// CHECK-NEXT: softmax(qk) * %v
func.func @literal_band(%q: !q, %kt: !kt, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %band = "tosa.const"() <{values = dense<[[[1, 0, 0, 0, 0, 0, 0, 0], [1, 1, 0, 0, 0, 0, 0, 0], [0, 1, 1, 0, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0, 0, 0]]]> : tensor<1x4x8xi8>}> : () -> tensor<1x4x8xi8>
  %visible = tosa.cast %band : (tensor<1x4x8xi8>) -> tensor<1x4x8xi1>
  %fill = "tosa.const"() <{values = dense<0xFF800000> : !one}> : () -> !one
  %masked = tosa.select %visible, %qk, %fill : (tensor<1x4x8xi1>, !scores, !one) -> !scores
  %e = tosa.exp %masked : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// Every entry of a literal counts.
// CHECK-LABEL: func.func @literal_with_a_hole(
// CHECK: qk = %q * %kt
// CHECK-NEXT: mask = elementwise otherIns(
func.func @literal_with_a_hole(%q: !q, %kt: !kt, %v: !v) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %band = "tosa.const"() <{values = dense<[[[1, 0, 0, 0, 0, 0, 0, 0], [1, 1, 0, 0, 0, 0, 0, 0], [0, 1, 1, 0, 0, 0, 0, 0], [0, 0, 0, 1, 0, 0, 0, 0]]]> : tensor<1x4x8xi8>}> : () -> tensor<1x4x8xi8>
  %visible = tosa.cast %band : (tensor<1x4x8xi8>) -> tensor<1x4x8xi1>
  %fill = "tosa.const"() <{values = dense<0xFF800000> : !one}> : () -> !one
  %masked = tosa.select %visible, %qk, %fill : (tensor<1x4x8xi1>, !scores, !one) -> !scores
  %e = tosa.exp %masked : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}

// An unknown mask does not block a known one.
// CHECK-LABEL: func.func @causal_and_unknown(
// CHECK: qk = %q * %kt
// CHECK-NEXT: causal
// CHECK-NEXT: mask = elementwise otherIns(%allowed :
func.func @causal_and_unknown(%q: !q, %kt: !kt, %v: !v, %allowed: tensor<2x4x8xi1>) -> !q {
  %zero = "tosa.const"() <{values = dense<0.0> : !zero}> : () -> !zero
  %qk = tosa.matmul %q, %kt, %zero, %zero : (!q, !kt, !zero, !zero) -> !scores
  %i = "tosa.const"() <{values = dense<[[[0], [1], [2], [3]]]> : !i}> : () -> !i
  %j = "tosa.const"() <{values = dense<[[[0, 1, 2, 3, 4, 5, 6, 7]]]> : !j}> : () -> !j
  %causal = tosa.greater_equal %i, %j : (!i, !j) -> tensor<1x4x8xi1>
  %visible = tosa.logical_and %allowed, %causal : (tensor<2x4x8xi1>, tensor<1x4x8xi1>) -> tensor<2x4x8xi1>
  %fill = "tosa.const"() <{values = dense<0xFF800000> : !one}> : () -> !one
  %masked = tosa.select %visible, %qk, %fill : (tensor<2x4x8xi1>, !scores, !one) -> !scores
  %e = tosa.exp %masked : (!scores) -> !scores
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (!scores) -> !rows
  %inverse = tosa.reciprocal %sum : (!rows) -> !rows
  %shift = "tosa.const"() <{values = dense<0> : !shift}> : () -> !shift
  %p = tosa.mul %e, %inverse, %shift : (!scores, !rows, !shift) -> !scores
  %out = tosa.matmul %p, %v, %zero, %zero : (!scores, !v, !zero, !zero) -> !q
  return %out : !q
}
