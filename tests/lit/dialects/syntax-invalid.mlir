// RUN: attn-opt %s --split-input-file --verify-diagnostics | filecheck %s
// Faults of syntax, literals and structure, and those that xDSL misses in its own ops.

// -----

func.func @f(%a: tensor<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:8: error: unknown operation 'tosa.softmax'
  %0 = tosa.softmax %a : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

// CHECK: :[[# @LINE + 1]]:2: error: unknown operation 'vendor.op'
"vendor.op"() : () -> ()

// -----

// CHECK: :[[# @LINE + 1]]:34: error: 'vendor.type' is not registered
func.func private @f(!vendor.type)

// -----

// CHECK: :[[# @LINE + 1]]:22: error: tensors of unknown rank are not supported
func.func private @f(tensor<*xf32>)

// -----

// CHECK: :[[# @LINE + 1]]:1: error: func.func: unsupported element type f8E5M2
func.func private @f(tensor<2xf8E5M2>)

// -----

// CHECK: :[[# @LINE + 1]]:22: error: an integer type must have 1 to 128 bits
func.func private @f(i4096)

// -----

// CHECK: :[[# @LINE + 1]]:22: error: the tensor has more elements than the limit of 72057594037927936
func.func private @f(tensor<4294967296x4294967296xf32>)

// -----

func.func @f(%a: tensor<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:17: error: %1 is not defined before this use
  %0 = tosa.exp %1 : (tensor<2xf32>) -> tensor<2xf32>
  %1 = tosa.exp %0 : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:17: error: %0 is not defined before this use
  %0 = tosa.exp %0 : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:17: error: operand is used with type tensor<3xf32>, but has been previously used or defined with type tensor<2xf32>
  %0 = tosa.exp %a : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: SSA value %a is already defined
  %a = tosa.exp %a : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:3: error: 'func.return' must be the last operation in its parent block
  return
  return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:3: error: Operation arith.constant terminates block in single-block region but is not a terminator
  %0 = arith.constant 1 : i32
}

// -----

// CHECK: :[[# @LINE + 1]]:1: error: func.func: a public function needs a body
func.func @f() {
}

// -----

func.func @f() -> i32 {
  // CHECK: :[[# @LINE + 1]]:3: error: func.return: Expected arguments to have the same types as the function output types: expected [i32], got []
  return
}

// -----

// CHECK: :[[# @LINE + 1]]:27: error: the string has no closing quote, or a bad escape
module attributes {name = "open} {}

// -----

// CHECK: :[[# @LINE + 1]]:8: error: unexpected character ';'
module ; {}

// -----

// CHECK: :[[# @LINE + 1]]:26: error: '256' is out of range for i8
%0 = arith.constant dense<256> : tensor<2xi8>

// -----

// CHECK: :[[# @LINE + 1]]:26: error: '-1' is out of range for ui8
%0 = arith.constant dense<-1> : tensor<2xui8>

// -----

// CHECK: :[[# @LINE + 1]]:26: error: '1.5' is not a value of type i32
%0 = arith.constant dense<1.5> : tensor<2xi32>

// -----

// CHECK: :[[# @LINE + 1]]:26: error: '1.0e6' is out of range for f16
%0 = arith.constant dense<1.0e6> : tensor<2xf16>

// -----

// CHECK: :[[# @LINE + 1]]:26: error: '0x10000' is out of range for f16
%0 = arith.constant dense<0x10000> : tensor<2xf16>

// -----

// CHECK: :[[# @LINE + 1]]:26: error: 'inf' is not a value of type f32
%0 = arith.constant dense<inf> : tensor<2xf32>

// -----

// CHECK: :[[# @LINE + 1]]:26: error: the literal has 3 elements, but tensor<2xi32> has 2
%0 = arith.constant dense<[1, 2, 3]> : tensor<2xi32>

// -----

// CHECK: :[[# @LINE + 1]]:26: error: the literal's brackets and commas do not match the shape of tensor<2x2xi32>
%0 = arith.constant dense<[1, 2, 3, 4]> : tensor<2x2xi32>

// -----

// CHECK: :[[# @LINE + 1]]:26: error: a hex string of 2 bytes does not fit tensor<2xi32>
%0 = arith.constant dense<"0x0100"> : tensor<2xi32>

// -----

// CHECK: :[[# @LINE + 1]]:26: error: expected a string of hex bytes, such as "0x0000803F"
%0 = arith.constant dense<"0x0G"> : tensor<2xi8>

// -----

// CHECK: :[[# @LINE + 1]]:32: error: a constant must be a tensor of static shape, not tensor<?xi32>
%0 = arith.constant dense<0> : tensor<?xi32>

// -----

// CHECK: :[[# @LINE + 1]]:21: error: the number is out of range for f16
%0 = arith.constant 1.0e6 : f16

// -----

// CHECK: :[[# @LINE + 1]]:21: error: Integer value 300 is out of range for type i8 which supports values in the range [-128, 256)
%0 = arith.constant 300 : i8

// -----

// CHECK: :[[# @LINE + 1]]:1: error: arith.constant: the file holds no data for resource '__elided__'
%0 = arith.constant dense_resource<__elided__> : tensor<2xf32>

// -----

// CHECK: :[[# @LINE + 1]]:1: error: arith.constant: resource 'w' has 4 bytes, but tensor<2xf32> takes 8
%0 = arith.constant dense_resource<w> : tensor<2xf32>
{-# dialect_resources: {builtin: {w: "0x040000000000803F"}} #-}

// -----

module {}
// CHECK: :[[# @LINE + 1]]:52: error: resource 'w' is defined twice
{-# dialect_resources: {builtin: {w: "0x04000000", w: "0x04000000"}} #-}

// -----

// CHECK: :[[# @LINE + 1]]:15: error: location alias '#missing' is not defined
module {} loc(#missing)

// -----

// CHECK: :[[# @LINE + 1]]:49: error: the right side of 'mod' must be positive
module attributes {map = affine_map<(d0) -> (d0 mod 0)>} {}

// -----

func.func @f(%a: tensor<2xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tosa.exp: the result has shape [3], but must have [2] (from model.py:12:4)
  %0 = tosa.exp %a : (tensor<2xf32>) -> tensor<3xf32> loc("model.py":12:4)
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tensor.collapse_shape: the collapsed tensor has shape [5], but must have [6]
  %0 = tensor.collapse_shape %a [[0, 1]] : tensor<2x3xf32> into tensor<5xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tensor.collapse_shape: cannot change the element type from f32 to f16
  %0 = tensor.collapse_shape %a [[0, 1]] : tensor<2x3xf32> into tensor<6xf16>
  return
}

// -----

func.func @f(%a: tensor<2x3x4xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tensor.collapse_shape: the groups
  %0 = tensor.collapse_shape %a [[0, 1]] : tensor<2x3x4xf32> into tensor<6xf32>
  return
}

// -----

func.func @f(%a: tensor<6xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tensor.expand_shape: output_shape [3, 2] is not the shape of tensor<2x3xf32>
  %0 = tensor.expand_shape %a [[0, 1]] output_shape [3, 2] : tensor<6xf32> into tensor<2x3xf32>
  return
}

// -----

func.func @f(%a: tensor<6xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tensor.expand_shape: expected dimension 0 of collapsed type to be static value of 8
  %0 = tensor.expand_shape %a [[0, 1]] output_shape [2, 4] : tensor<6xf32> into tensor<2x4xf32>
  return
}

// -----

func.func @f(%a: tensor<8xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tensor.extract_slice: the slice reaches index 8 on axis 0 of [8]
  %0 = tensor.extract_slice %a[2] [4] [2] : tensor<8xf32> to tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<8xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tensor.extract_slice: a slice of sizes [4] is not a tensor<5xf32>
  %0 = tensor.extract_slice %a[0] [4] [1] : tensor<8xf32> to tensor<5xf32>
  return
}

// -----

func.func @f(%a: tensor<8x2xf32>) {
  // CHECK: :[[# @LINE + 1]]:3: error: tensor.extract_slice: the slice needs one start and one size for each of 2 axes
  %0 = tensor.extract_slice %a[0] [4] [1] : tensor<8x2xf32> to tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<?xf32>) {
  %0 = arith.constant 1 : index
  // CHECK: :[[# @LINE + 1]]:3: error: tensor.dim: axis 1 is out of range for rank 1
  %1 = tensor.dim %a, %0 : tensor<?xf32>
  return
}
