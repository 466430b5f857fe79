// RUN: attn-opt %s --split-input-file --verify-diagnostics | filecheck %s
// One broken rule of the tosa dialect in each part.

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x4xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.add: operand shapes [2, 3] and [2, 4] do not broadcast
  %r = tosa.add %a, %b : (tensor<2x3xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<3xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.add: operand shapes [2, 3] and [3] do not broadcast
  %r = tosa.add %a, %b : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%a: tensor<2x1xf32>, %b: tensor<1x3xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.add: the result has shape [2, 1], but must have [2, 3]
  %r = tosa.add %a, %b : (tensor<2x1xf32>, tensor<1x3xf32>) -> tensor<2x1xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<2xf16>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.add: element types differ: f32 and f16
  %r = tosa.add %a, %b : (tensor<2xf32>, tensor<2xf16>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.add: Expected 2 operands, but got 1
  %r = tosa.add %a : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xi32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.exp: the input must have float elements, not i32
  %r = tosa.exp %a : (tensor<2xi32>) -> tensor<2xi32>
  return
}

// -----

func.func @f(%a: tensor<2xi8>, %b: tensor<2xi8>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.logical_and: the operands must have i1 elements, not i8
  %r = tosa.logical_and %a, %b : (tensor<2xi8>, tensor<2xi8>) -> tensor<2xi8>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.intdiv: the operands must have integer elements, not f32
  %r = tosa.intdiv %a, %b : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.greater: the result must have i1 elements, not f32
  %r = tosa.greater %a, %b : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xi8>, %b: tensor<2xf32>, %c: tensor<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.select: the condition must have i1 elements, not i8
  %r = tosa.select %a, %b, %c : (tensor<2xi8>, tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.cast: unsupported element type i4
  %r = tosa.cast %a : (tensor<2xf32>) -> tensor<2xi4>
  return
}

// -----

func.func @f(%a: tensor<2xf16>, %b: tensor<2xf16>, %c: tensor<1xi8>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.mul: element types differ: f16 and f32
  %r = tosa.mul %a, %b, %c : (tensor<2xf16>, tensor<2xf16>, tensor<1xi8>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  %c = arith.constant dense<1> : tensor<1xi8>
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.mul: the shift must be 0 for f32
  %r = tosa.mul %a, %b, %c : (tensor<2xf32>, tensor<2xf32>, tensor<1xi8>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<2xf32>, %c: tensor<1xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.negate: a zero point has shape [2], but must have [1]
  %r = tosa.negate %a, %b, %c : (tensor<2xf32>, tensor<2xf32>, tensor<1xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.clamp: min_val and max_val must have the input's type, f32
  %r = tosa.clamp %a {min_val = 0 : i32, max_val = 1 : i32} : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xi32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.clamp: min_val 2 must not be above max_val 1
  %r = tosa.clamp %a {min_val = 2 : i32, max_val = 1 : i32} : (tensor<2xi32>) -> tensor<2xi32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:40: error: Expected `PROPAGATE`, or `IGNORE`.
  %r = tosa.maximum %a, %b {nan_mode = QUIET} : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: property 'axis' expected in operation 'tosa.reduce_sum'
  %r = tosa.reduce_sum %a : (tensor<2x3xf32>) -> tensor<2x1xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.reduce_sum: axis 2 is out of range for rank 2
  %r = tosa.reduce_sum %a {axis = 2 : i32} : (tensor<2x3xf32>) -> tensor<2x1xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // CHECK: :[[# @LINE + 1]]:44: error: attribute 'axis' is given twice
  %r = tosa.reduce_sum %a {axis = 1 : i32, axis = 1 : i32} : (tensor<2x3xf32>) -> tensor<2x1xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.argmax: the result has shape [2, 1], but must have [2]
  %r = tosa.argmax %a {axis = 1 : i32} : (tensor<2x3xf32>) -> tensor<2x1xi32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  %b = tosa.const_shape {values = dense<[7]> : tensor<1xindex>} : () -> !tosa.shape<1>
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.reshape: cannot reshape [2, 3] to [7]: element counts differ
  %r = tosa.reshape %a, %b : (tensor<2x3xf32>, !tosa.shape<1>) -> tensor<7xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  %b = tosa.const_shape {values = dense<[-1, 4]> : tensor<2xindex>} : () -> !tosa.shape<2>
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.reshape: cannot reshape [2, 3] to [?, 4]: element counts differ
  %r = tosa.reshape %a, %b : (tensor<2x3xf32>, !tosa.shape<2>) -> tensor<?x4xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  %b = tosa.const_shape {values = dense<[-1, -1]> : tensor<2xindex>} : () -> !tosa.shape<2>
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.reshape: the new shape [-1, -1] may have one -1, and no other negative size
  %r = tosa.reshape %a, %b : (tensor<2x3xf32>, !tosa.shape<2>) -> tensor<3x2xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  %b = tosa.const_shape {values = dense<[3, 2]> : tensor<2xindex>} : () -> !tosa.shape<2>
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.reshape: the result has shape [2, 3], but must have [3, 2]
  %r = tosa.reshape %a, %b : (tensor<2x3xf32>, !tosa.shape<2>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.transpose: [0, 0] is not a permutation of 2 axes
  %r = tosa.transpose %a {perms = array<i32: 0, 0>} : (tensor<2x3xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%a: tensor<8xf32>) {
  %b = tosa.const_shape {values = dense<[6]> : tensor<1xindex>} : () -> !tosa.shape<1>
  %c = tosa.const_shape {values = dense<[3]> : tensor<1xindex>} : () -> !tosa.shape<1>
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.slice: the slice reaches index 8 on axis 0 of [8]
  %r = tosa.slice %a, %b, %c : (tensor<8xf32>, !tosa.shape<1>, !tosa.shape<1>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%a: tensor<8xf32>) {
  %b = tosa.const_shape {values = dense<[-1]> : tensor<1xindex>} : () -> !tosa.shape<1>
  %c = tosa.const_shape {values = dense<[3]> : tensor<1xindex>} : () -> !tosa.shape<1>
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.slice: the slice has a negative start or size on axis 0
  %r = tosa.slice %a, %b, %c : (tensor<8xf32>, !tosa.shape<1>, !tosa.shape<1>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%a: tensor<8x2xf32>) {
  %b = tosa.const_shape {values = dense<[0]> : tensor<1xindex>} : () -> !tosa.shape<1>
  %c = tosa.const_shape {values = dense<[3]> : tensor<1xindex>} : () -> !tosa.shape<1>
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.slice: size must have 2 entries, not 1
  %r = tosa.slice %a, %b, %c : (tensor<8x2xf32>, !tosa.shape<1>, !tosa.shape<1>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  %b = tosa.const_shape {values = dense<[-2]> : tensor<1xindex>} : () -> !tosa.shape<1>
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.tile: multiples must not be negative: [-2]
  %r = tosa.tile %a, %b : (tensor<2xf32>, !tosa.shape<1>) -> tensor<?xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %c: tensor<1xf32>) {
  %b = tosa.const_shape {values = dense<[1, 1]> : tensor<2xindex>} : () -> !tosa.shape<2>
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.pad: the result has shape [3], but must have [4]
  %r = tosa.pad %a, %b, %c : (tensor<2xf32>, !tosa.shape<2>, tensor<1xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x4xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.concat: sizes on axis 1 differ: 3 and 4
  %r = tosa.concat %a, %b {axis = 0 : i32} : (tensor<2x3xf32>, tensor<2x4xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.concat: needs at least one input
  %r = tosa.concat {axis = 0 : i32} : () -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<1x8x4xf32>, %b: tensor<1x2xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.gather: the indices must have integer elements, not f32
  %r = tosa.gather %a, %b : (tensor<1x8x4xf32>, tensor<1x2xf32>) -> tensor<1x2x4xf32>
  return
}

// -----

func.func @f(%a: tensor<1x8x4xf32>, %b: tensor<1x2xi32>, %c: tensor<1x3x4xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.scatter: the update has shape [1, 3, 4], but must have [1, 2, 4]
  %r = tosa.scatter %a, %b, %c : (tensor<1x8x4xf32>, tensor<1x2xi32>, tensor<1x3x4xf32>) -> tensor<1x8x4xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>, %c: tensor<1xf32>, %d: tensor<1xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.matmul: the left operand must have rank 3, not 2
  %r = tosa.matmul %a, %b, %c, %d : (tensor<2x3xf32>, tensor<3x4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%a: tensor<1x2x3xf32>, %b: tensor<1x4x5xf32>, %c: tensor<1xf32>, %d: tensor<1xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.matmul: inner sizes differ: 3 and 4
  %r = tosa.matmul %a, %b, %c, %d : (tensor<1x2x3xf32>, tensor<1x4x5xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x5xf32>
  return
}

// -----

func.func @f(%a: tensor<2x2x3xf32>, %b: tensor<1x3x5xf32>, %c: tensor<1xf32>, %d: tensor<1xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.matmul: batch sizes differ: 2 and 1
  %r = tosa.matmul %a, %b, %c, %d : (tensor<2x2x3xf32>, tensor<1x3x5xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x2x5xf32>
  return
}

// -----

func.func @f(%a: tensor<1x2x2xf32>, %b: tensor<1x2x2xf32>, %d: tensor<1xf32>) {
  %c = arith.constant dense<1.0> : tensor<1xf32>
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.matmul: a zero point must be 0 for f32
  %r = tosa.matmul %a, %b, %c, %d : (tensor<1x2x2xf32>, tensor<1x2x2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x2xf32>
  return
}

// -----

func.func @f(%a: tensor<1x8x8x3xf32>, %b: tensor<4x2x2x3xf32>, %c: tensor<4xf32>, %d: tensor<1xf32>, %e: tensor<1xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.conv2d: stride must have 2 entries of at least 1
  %r = tosa.conv2d %a, %b, %c, %d, %e {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 0, 2>} : (tensor<1x8x8x3xf32>, tensor<4x2x2x3xf32>, tensor<4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x4x4xf32>
  return
}

// -----

func.func @f(%a: tensor<1x8x8x3xf32>, %b: tensor<4x2x2x3xf32>, %c: tensor<4xf32>, %d: tensor<1xf32>, %e: tensor<1xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.conv2d: the result has shape [1, 8, 8, 4], but must have [1, 4, 4, 4]
  %r = tosa.conv2d %a, %b, %c, %d, %e {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>} : (tensor<1x8x8x3xf32>, tensor<4x2x2x3xf32>, tensor<4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x8x8x4xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.dim: axis 1 is out of range for rank 1
  %r = tosa.dim %a {axis = 1 : i32} : (tensor<2xf32>) -> !tosa.shape<1>
  return
}

// -----

func.func @f(%a: !tosa.shape<1>, %b: !tosa.shape<2>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.concat_shape: the lengths of the inputs and the result differ: 3 and 4
  %r = tosa.concat_shape %a, %b : (!tosa.shape<1>, !tosa.shape<2>) -> !tosa.shape<4>
  return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.const_shape: values must be a tensor<2xindex>, not tensor<3xindex>
  %r = tosa.const_shape {values = dense<1> : tensor<3xindex>} : () -> !tosa.shape<2>
  return
}

// -----

// CHECK: :[[# @LINE + 1]]:1: error: tosa.const: values have type tensor<2xi32>, but the result has tensor<2xi64>
%0 = "tosa.const"() <{values = dense<1> : tensor<2xi32>}> : () -> tensor<2xi64>

// -----

// CHECK: :[[# @LINE + 1]]:22: error: a shape of 65 sizes is above the limit of 64
func.func private @f(!tosa.shape<65>)

// -----

func.func @f(%x: tensor<4xf8E4M3FN>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: tosa.add: the operands must be cast from f8E4M3FN first: nothing computes in that type
  %0 = tosa.add %x, %x : (tensor<4xf8E4M3FN>, tensor<4xf8E4M3FN>) -> tensor<4xf8E4M3FN>
  return
}

// -----

func.func @f(%x: tensor<4xf8E4M3FN>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: '500.0' is out of range for f8E4M3FN
  %0 = arith.constant dense<500.0> : tensor<4xf8E4M3FN>
  return
}

// -----

func.func @f(%x: tensor<4xf8E4M3FN>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: '0x100' is out of range for f8E4M3FN
  %0 = arith.constant dense<0x100> : tensor<4xf8E4M3FN>
  return
}
