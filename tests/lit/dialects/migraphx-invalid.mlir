// RUN: attn-opt %s --split-input-file --verify-diagnostics | filecheck %s
// One broken rule of the migraphx dialect in each part.

// -----

// CHECK: :[[# @LINE + 1]]:22: error: 2 sizes need as many strides, not 1
func.func private @f(!migraphx.shaped<2x3xf32, 1>)

// -----

// CHECK: :[[# @LINE + 1]]:22: error: sizes and strides of a MIGraphX type must be static
func.func private @f(!migraphx.shaped<?xf32, 1>)

// -----

// CHECK: :[[# @LINE + 1]]:1: error: migraphx.literal: a tensor<2xsi32> is not a value of !migraphx.shaped<2xf32, 1>
%0 = migraphx.literal(dense<1> : tensor<2xsi32>) : <2xf32, 1>

// -----

// CHECK: :[[# @LINE + 1]]:1: error: migraphx.literal: the result has shape [3], but must have [2]
%0 = migraphx.literal(dense<[1, 2]> : tensor<2xsi32>) : <3xsi32, 1>

// -----

func.func @f(%a: !migraphx.shaped<2xf32, 1>, %b: !migraphx.shaped<3xf32, 1>) {
  // CHECK: :[[# @LINE + 1]]:3: error: migraphx.add: operand shapes [2] and [3] do not broadcast
  %r = migraphx.add %a, %b : <2xf32, 1>, <3xf32, 1> -> <3xf32, 1>
  return
}

// -----

func.func @f(%a: !migraphx.shaped<2xf32, 1>, %b: !migraphx.shaped<2xf32, 1>) {
  // CHECK: :[[# @LINE + 1]]:3: error: migraphx.greater: element types differ: f32 and si8
  %r = migraphx.greater %a, %b : <2xf32, 1>, <2xf32, 1> -> <2xsi8, 1>
  return
}

// -----

func.func @f(%a: !migraphx.shaped<2xf32, 1>, %b: !migraphx.shaped<2xf32, 1>, %c: !migraphx.shaped<2xf32, 1>) {
  // CHECK: :[[# @LINE + 1]]:3: error: migraphx.where: the condition must have integer elements, not f32
  %r = migraphx.where %a, %b, %c : <2xf32, 1>, <2xf32, 1>, <2xf32, 1> -> <2xf32, 1>
  return
}

// -----

func.func @f(%a: !migraphx.shaped<3xf32, 1>, %b: !migraphx.shaped<3xf32, 1>) {
  // CHECK: :[[# @LINE + 1]]:3: error: migraphx.dot: the operands must have rank 2 or more
  %r = migraphx.dot %a, %b : <3xf32, 1>, <3xf32, 1> -> <1xf32, 1>
  return
}

// -----

func.func @f(%a: !migraphx.shaped<2x3xf32, 3x1>, %b: !migraphx.shaped<4x5xf32, 5x1>) {
  // CHECK: :[[# @LINE + 1]]:3: error: migraphx.dot: inner sizes differ: 3 and 4
  %r = migraphx.dot %a, %b : <2x3xf32, 3x1>, <4x5xf32, 5x1> -> <2x5xf32, 5x1>
  return
}

// -----

func.func @f(%a: !migraphx.shaped<2x2xf32, 2x1>, %b: !migraphx.shaped<2x2xf32, 2x1>) {
  // CHECK: :[[# @LINE + 1]]:3: error: migraphx.quant_dot: the operands must have integer elements, not f32
  %r = migraphx.quant_dot %a, %b : <2x2xf32, 2x1>, <2x2xf32, 2x1> -> <2x2xf32, 2x1>
  return
}

// -----

func.func @f(%a: !migraphx.shaped<2xf32, 1>) {
  // CHECK: :[[# @LINE + 1]]:3: error: migraphx.softmax: axis 1 is out of range for rank 1
  %r = migraphx.softmax %a {axis = 1 : i64} : <2xf32, 1> -> <2xf32, 1>
  return
}

// -----

func.func @f(%a: !migraphx.shaped<2xf32, 1>) {
  // CHECK: :[[# @LINE + 1]]:3: error: migraphx.reduce_sum: there is nothing to reduce
  %r = migraphx.reduce_sum %a {axes = []} : <2xf32, 1> -> <2xf32, 1>
  return
}

// -----

func.func @f(%a: !migraphx.shaped<6xf32, 1>) {
  // CHECK: :[[# @LINE + 1]]:3: error: migraphx.reshape: cannot reshape [6] to [2, 4]: element counts differ
  %r = migraphx.reshape %a {dims = [2, 4]} : <6xf32, 1> -> <2x4xf32, 4x1>
  return
}

// -----

func.func @f(%a: !migraphx.shaped<6xf32, 1>) {
  // CHECK: :[[# @LINE + 1]]:3: error: migraphx.slice: axes must be distinct, with one start and one end each
  %r = migraphx.slice %a {axes = [0], starts = [0], ends = []} : <6xf32, 1> -> <2xf32, 1>
  return
}

// -----

func.func @f(%a: !migraphx.shaped<3xf32, 1>) {
  // CHECK: :[[# @LINE + 1]]:3: error: migraphx.broadcast: cannot broadcast [3] to [2, 3]
  %r = migraphx.broadcast %a {axis = 0 : i64, out_lens = [2, 3]} : <3xf32, 1> -> <2x3xf32, 0x1>
  return
}

// -----

func.func @f(%a: !migraphx.shaped<3xf32, 1>) {
  // CHECK: :[[# @LINE + 1]]:3: error: migraphx.multibroadcast: cannot broadcast [3] to [3, 2]
  %r = migraphx.multibroadcast %a {out_lens = [3, 2]} : <3xf32, 1> -> <3x2xf32, 2x1>
  return
}

// -----

func.func @f(%a: !migraphx.shaped<2xsi32, 1>) {
  // CHECK: :[[# @LINE + 1]]:3: error: migraphx.unpack: the input must have 8-bit elements
  %r = migraphx.unpack %a {axis = 0 : i64} : <2xsi32, 1> -> <4xsi32, 1>
  return
}

// -----

func.func @f(%a: !migraphx.shaped<2xsi8, 1>, %b: !migraphx.shaped<2xsi8, 1>) {
  // CHECK: :[[# @LINE + 1]]:3: error: migraphx.dequantizelinear: the scale must have float elements, not si8
  %r = migraphx.dequantizelinear %a, %b : <2xsi8, 1>, <2xsi8, 1> -> <2xf32, 1>
  return
}
