// RUN: attn-opt %s --split-input-file --verify-diagnostics -t hip --arch gfx942 | filecheck %s

// -----

func.func @f(%q: tensor<1x16x16xf16>) -> tensor<1x16x16xf16> {
  %out = rock.attention {
    qk = %q * %q : tensor<1x16x16xf16>, tensor<1x16x16xf16>
    softmax(qk) * %q : tensor<1x16x16xf16>
  } -> tensor<1x16x16xf16>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: tosa.abs is outside attention, and HIP C++ is emitted only for attention; the graph also has tosa.exp
  %size = tosa.abs %out : (tensor<1x16x16xf16>) -> tensor<1x16x16xf16>
  %power = tosa.exp %size : (tensor<1x16x16xf16>) -> tensor<1x16x16xf16>
  return %power : tensor<1x16x16xf16>
}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: there is no attention to emit as HIP C++
func.func @f(%q: tensor<1x16x16xf16>) -> tensor<1x16x16xf16> {
  return %q : tensor<1x16x16xf16>
}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: argument 1 must be a tensor or an index, not i32
func.func @f(%q: tensor<1x16x16xf16>, %n: i32) -> tensor<1x16x16xf16> {
  %out = rock.attention {
    qk = %q * %q : tensor<1x16x16xf16>, tensor<1x16x16xf16>
    softmax(qk) * %q : tensor<1x16x16xf16>
  } -> tensor<1x16x16xf16>
  return %out : tensor<1x16x16xf16>
}

// -----

func.func @f(%q: tensor<1x16x16xf16>) -> (tensor<1x16x16xf16>, tensor<1x16x16xf16>) {
  %out = rock.attention {
    qk = %q * %q : tensor<1x16x16xf16>, tensor<1x16x16xf16>
    softmax(qk) * %q : tensor<1x16x16xf16>
  } -> tensor<1x16x16xf16>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: in HIP C++ result 1 must be filled by a kernel, and be returned once
  return %out, %q : tensor<1x16x16xf16>, tensor<1x16x16xf16>
}

// -----

func.func @f(%q: tensor<1x16x16xf16>, %n: index) -> tensor<1x16x16xf16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: arith.cmpi cannot be emitted in a HIP C++ launcher
  %fits = arith.cmpi ule, %n, %n : index
  cf.assert %fits, "never"
  %out = rock.attention {
    qk = %q * %q : tensor<1x16x16xf16>, tensor<1x16x16xf16>
    softmax(qk) * %q : tensor<1x16x16xf16>
  } -> tensor<1x16x16xf16>
  return %out : tensor<1x16x16xf16>
}

// -----

func.func @f(%q: tensor<1x16x16xf16>, %x: tensor<?x?x4xf16>) -> (tensor<1x16x16xf16>, tensor<?x?xf16>) {
  %out = rock.attention {
    qk = %q * %q : tensor<1x16x16xf16>, tensor<1x16x16xf16>
    softmax(qk) * %q : tensor<1x16x16xf16>
  } -> tensor<1x16x16xf16>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: tensor.collapse_shape to several `?` extents cannot be emitted in a HIP C++ launcher
  %flat = tensor.collapse_shape %x [[0], [1, 2]] : tensor<?x?x4xf16> into tensor<?x?xf16>
  return %out, %flat : tensor<1x16x16xf16>, tensor<?x?xf16>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 2 : i32} {
^bb0(%out: memref<1xf64>):
  %zero = arith.constant 0 : i32
  %one = arith.constant 1.0 : f64
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: math.exp on f64 cannot be emitted in a HIP C++ kernel
  %x = math.exp %one : f64
  blockwise.store %x to %out[%zero] in memref<1xf64>[i32] from f64
}
func.func @f() -> tensor<1xf64> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<1xf64>
  %out = blockwise.launch @k programs(%one) ins( : ) outs(%empty : tensor<1xf64>) -> tensor<1xf64>
  return %out : tensor<1xf64>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 2 : i32} {
^bb0(%out: memref<1xi32>):
  %zero = arith.constant 0 : i32
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: arith.constant: HIP C++ has no type for i4
  %odd = arith.constant 1 : i4
  %x = rock.convert %odd : i4 to i32
  blockwise.store %x to %out[%zero] in memref<1xi32>[i32] from i32
}
func.func @f() -> tensor<1xi32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<1xi32>
  %out = blockwise.launch @k programs(%one) ins( : ) outs(%empty : tensor<1xi32>) -> tensor<1xi32>
  return %out : tensor<1xi32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 2 : i32} {
^bb0(%out: memref<1xi32>):
  %zero = arith.constant 0 : i32
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: blockwise.range: HIP C++ has tiles of one or two axes, in powers of two
  %v = blockwise.range : tensor<24xi32>
  %x = blockwise.reduce "sum" %v axis 0 : tensor<24xi32> to i32
  blockwise.store %x to %out[%zero] in memref<1xi32>[i32] from i32
}
func.func @f() -> tensor<1xi32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<1xi32>
  %out = blockwise.launch @k programs(%one) ins( : ) outs(%empty : tensor<1xi32>) -> tensor<1xi32>
  return %out : tensor<1xi32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 2 : i32} {
^bb0(%out: memref<1xf32>):
  %zero = arith.constant 0 : i32
  %m = arith.constant dense<1.0> : tensor<16x16xf32>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: blockwise.reduce: HIP C++ reduces only along the last axis
  %v = blockwise.reduce "sum" %m axis 0 : tensor<16x16xf32> to tensor<16xf32>
  %x = blockwise.reduce "sum" %v axis 0 : tensor<16xf32> to f32
  blockwise.store %x to %out[%zero] in memref<1xf32>[i32] from f32
}
func.func @f() -> tensor<1xf32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<1xf32>
  %out = blockwise.launch @k programs(%one) ins( : ) outs(%empty : tensor<1xf32>) -> tensor<1xf32>
  return %out : tensor<1xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 2 : i32} {
^bb0(%out: memref<1xf32>):
  %zero = arith.constant 0 : i32
  %m = arith.constant dense<1.0> : tensor<16x16xf32>
  %v = blockwise.reduce "sum" %m axis 1 : tensor<16x16xf32> to tensor<16xf32>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: blockwise.broadcast: HIP C++ cannot move a tile's rows to its columns
  %wide = blockwise.broadcast %v [1] : tensor<16xf32> to tensor<16x16xf32>
  %w = blockwise.reduce "sum" %wide axis 1 : tensor<16x16xf32> to tensor<16xf32>
  %x = blockwise.reduce "sum" %w axis 0 : tensor<16xf32> to f32
  blockwise.store %x to %out[%zero] in memref<1xf32>[i32] from f32
}
func.func @f() -> tensor<1xf32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<1xf32>
  %out = blockwise.launch @k programs(%one) ins( : ) outs(%empty : tensor<1xf32>) -> tensor<1xf32>
  return %out : tensor<1xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 2 : i32} {
^bb0(%out: memref<1xf32>):
  %zero = arith.constant 0 : i32
  %m = arith.constant dense<1.0> : tensor<16x16xf32>
  %v = blockwise.reduce "sum" %m axis 1 : tensor<16x16xf32> to tensor<16xf32>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: blockwise.cumulative_sum: in HIP C++ its vector may not meet a matrix
  %sums = blockwise.cumulative_sum %v : (tensor<16xf32>) -> tensor<16xf32>
  %x = blockwise.reduce "sum" %sums axis 0 : tensor<16xf32> to f32
  blockwise.store %x to %out[%zero] in memref<1xf32>[i32] from f32
}
func.func @f() -> tensor<1xf32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<1xf32>
  %out = blockwise.launch @k programs(%one) ins( : ) outs(%empty : tensor<1xf32>) -> tensor<1xf32>
  return %out : tensor<1xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 2 : i32} {
^bb0(%out: memref<1xf32>):
  %zero = arith.constant 0 : i32
  %m = arith.constant dense<1.0> : tensor<16x16xf32>
  %square = blockwise.dot %m, %m : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: blockwise.dot: in HIP C++ its right operand must be loaded, or be elementwise
  %cube = blockwise.dot %m, %square : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  %w = blockwise.reduce "sum" %cube axis 1 : tensor<16x16xf32> to tensor<16xf32>
  %x = blockwise.reduce "sum" %w axis 0 : tensor<16xf32> to f32
  blockwise.store %x to %out[%zero] in memref<1xf32>[i32] from f32
}
func.func @f() -> tensor<1xf32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<1xf32>
  %out = blockwise.launch @k programs(%one) ins( : ) outs(%empty : tensor<1xf32>) -> tensor<1xf32>
  return %out : tensor<1xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 2 : i32} {
^bb0(%out: memref<1xf32>):
  %zero = arith.constant 0 : i32
  %m = arith.constant dense<1.0> : tensor<8x8xf32>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: blockwise.dot: the matrix cores need extents of at least 16
  %square = blockwise.dot %m, %m : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %w = blockwise.reduce "sum" %square axis 1 : tensor<8x8xf32> to tensor<8xf32>
  %x = blockwise.reduce "sum" %w axis 0 : tensor<8xf32> to f32
  blockwise.store %x to %out[%zero] in memref<1xf32>[i32] from f32
}
func.func @f() -> tensor<1xf32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<1xf32>
  %out = blockwise.launch @k programs(%one) ins( : ) outs(%empty : tensor<1xf32>) -> tensor<1xf32>
  return %out : tensor<1xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 2 : i32} {
^bb0(%out: memref<1xi32>):
  %zero = arith.constant 0 : i32
  %m = arith.constant dense<1> : tensor<16x16xi16>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: blockwise.dot of these types cannot be emitted in a HIP C++ kernel
  %square = blockwise.dot %m, %m : (tensor<16x16xi16>, tensor<16x16xi16>) -> tensor<16x16xi32>
  %w = blockwise.reduce "sum" %square axis 1 : tensor<16x16xi32> to tensor<16xi32>
  %x = blockwise.reduce "sum" %w axis 0 : tensor<16xi32> to i32
  blockwise.store %x to %out[%zero] in memref<1xi32>[i32] from i32
}
func.func @f() -> tensor<1xi32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<1xi32>
  %out = blockwise.launch @k programs(%one) ins( : ) outs(%empty : tensor<1xi32>) -> tensor<1xi32>
  return %out : tensor<1xi32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 2 : i32} {
^bb0(%out: memref<1xi32>):
  %zero = arith.constant 0 : i32
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: scf.while: its first region may only compute the condition
  %x = scf.while (%n = %zero) : (i32) -> i32 {
    %more = arith.cmpi slt, %n, %zero : i32
    scf.condition(%more) %zero : i32
  } do {
  ^bb0(%m: i32):
    scf.yield %m : i32
  }
  blockwise.store %x to %out[%zero] in memref<1xi32>[i32] from i32
}
func.func @f() -> tensor<1xi32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<1xi32>
  %out = blockwise.launch @k programs(%one) ins( : ) outs(%empty : tensor<1xi32>) -> tensor<1xi32>
  return %out : tensor<1xi32>
}
