// RUN: attn-opt %s --tosa-to-rock --split-input-file --verify-diagnostics | filecheck %s
// Errors that only the analysis of extents can see.

// -----

// CHECK: error: tosa.reshape: the number of elements would change
func.func @f(%q: tensor<2x4x3xf32>, %kt: tensor<2x3x8xf32>, %v: tensor<2x8x3xf32>, %x: tensor<3xf32>) -> tensor<2x4x3xf32> {
  %known = tosa.concat %x, %x {axis = 0 : i32} : (tensor<3xf32>, tensor<3xf32>) -> tensor<?xf32>
  %five_shape = tosa.const_shape {values = dense<[5]> : tensor<1xindex>} : () -> !tosa.shape<1>
  %five = tosa.reshape %known, %five_shape : (tensor<?xf32>, !tosa.shape<1>) -> tensor<5xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %qk = tosa.matmul %q, %kt, %zero, %zero : (tensor<2x4x3xf32>, tensor<2x3x8xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x4x8xf32>
  %e = tosa.exp %qk : (tensor<2x4x8xf32>) -> tensor<2x4x8xf32>
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (tensor<2x4x8xf32>) -> tensor<2x4x1xf32>
  %inverse = tosa.reciprocal %sum : (tensor<2x4x1xf32>) -> tensor<2x4x1xf32>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %p = tosa.mul %e, %inverse, %shift : (tensor<2x4x8xf32>, tensor<2x4x1xf32>, tensor<1xi8>) -> tensor<2x4x8xf32>
  %out = tosa.matmul %p, %v, %zero, %zero : (tensor<2x4x8xf32>, tensor<2x8x3xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x4x3xf32>
  return %out : tensor<2x4x3xf32>
}

// -----

// CHECK: error: tosa.add: the run-time extents of its operands differ
func.func @f(%q: tensor<2x4x3xf32>, %kt: tensor<2x3x8xf32>, %v: tensor<2x8x3xf32>, %x: tensor<?xf32>, %y: tensor<1xf32>) -> tensor<2x4x3xf32> {
  %longer = tosa.concat %x, %y {axis = 0 : i32} : (tensor<?xf32>, tensor<1xf32>) -> tensor<?xf32>
  %both = tosa.add %x, %longer : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %qk = tosa.matmul %q, %kt, %zero, %zero : (tensor<2x4x3xf32>, tensor<2x3x8xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x4x8xf32>
  %e = tosa.exp %qk : (tensor<2x4x8xf32>) -> tensor<2x4x8xf32>
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (tensor<2x4x8xf32>) -> tensor<2x4x1xf32>
  %inverse = tosa.reciprocal %sum : (tensor<2x4x1xf32>) -> tensor<2x4x1xf32>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %p = tosa.mul %e, %inverse, %shift : (tensor<2x4x8xf32>, tensor<2x4x1xf32>, tensor<1xi8>) -> tensor<2x4x8xf32>
  %out = tosa.matmul %p, %v, %zero, %zero : (tensor<2x4x8xf32>, tensor<2x8x3xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x4x3xf32>
  return %out : tensor<2x4x3xf32>
}

// -----

// CHECK: error: tensor.dim: the axis must be a constant below the rank
func.func @f(%q: tensor<2x4x3xf32>, %kt: tensor<2x3x8xf32>, %v: tensor<2x8x3xf32>, %axis: index) -> tensor<2x4x3xf32> {
  %size = tensor.dim %q, %axis : tensor<2x4x3xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %qk = tosa.matmul %q, %kt, %zero, %zero : (tensor<2x4x3xf32>, tensor<2x3x8xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x4x8xf32>
  %e = tosa.exp %qk : (tensor<2x4x8xf32>) -> tensor<2x4x8xf32>
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (tensor<2x4x8xf32>) -> tensor<2x4x1xf32>
  %inverse = tosa.reciprocal %sum : (tensor<2x4x1xf32>) -> tensor<2x4x1xf32>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %p = tosa.mul %e, %inverse, %shift : (tensor<2x4x8xf32>, tensor<2x4x1xf32>, tensor<1xi8>) -> tensor<2x4x8xf32>
  %out = tosa.matmul %p, %v, %zero, %zero : (tensor<2x4x8xf32>, tensor<2x8x3xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x4x3xf32>
  return %out : tensor<2x4x3xf32>
}

// -----

// CHECK: error: rock.view: the map reads outside its source
func.func @f(%q: tensor<2x4x3xf32>, %kt: tensor<2x3x8xf32>, %v: tensor<2x8x3xf32>, %x: tensor<3xf32>) -> tensor<2x4x3xf32> {
  %view = rock.view %x by affine_map<(d0) -> (d0 + 1)> : tensor<3xf32> to tensor<3xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %qk = tosa.matmul %q, %kt, %zero, %zero : (tensor<2x4x3xf32>, tensor<2x3x8xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x4x8xf32>
  %e = tosa.exp %qk : (tensor<2x4x8xf32>) -> tensor<2x4x8xf32>
  %sum = tosa.reduce_sum %e {axis = 2 : i32} : (tensor<2x4x8xf32>) -> tensor<2x4x1xf32>
  %inverse = tosa.reciprocal %sum : (tensor<2x4x1xf32>) -> tensor<2x4x1xf32>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %p = tosa.mul %e, %inverse, %shift : (tensor<2x4x8xf32>, tensor<2x4x1xf32>, tensor<1xi8>) -> tensor<2x4x8xf32>
  %out = tosa.matmul %p, %v, %zero, %zero : (tensor<2x4x8xf32>, tensor<2x8x3xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x4x3xf32>
  return %out : tensor<2x4x3xf32>
}
