// RUN: attn-opt %s --split-input-file --verify-diagnostics | filecheck %s
// Schedules, blockwise ops and hopper ops that are malformed.

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}a schedule needs rows and keys, and may have warps
func.func private @f() attributes {schedule = #rock.schedule<rows = 64>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}a schedule needs rows and keys
func.func private @f() attributes {schedule = #rock.schedule<rows = 64, keys = 64, tiles = 2>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}rows and keys must be one of
func.func private @f() attributes {schedule = #rock.schedule<rows = 48, keys = 64>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}rows and keys must be one of
func.func private @f() attributes {schedule = #rock.schedule<rows = 64, keys = 8>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}there can be 1 to 3 consumers, with 64 rows each
func.func private @f() attributes {schedule = #rock.schedule<rows = 64, keys = 64, consumers = 2>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}there can be 1 to 3 consumers, with 64 rows each
func.func private @f() attributes {schedule = #rock.schedule<rows = 256, keys = 64, consumers = 4>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}splits, band and consumers exclude each other
func.func private @f() attributes {schedule = #rock.schedule<rows = 64, keys = 64, splits = 2, band = 1>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}warps must be a power of two up to 16
func.func private @f() attributes {schedule = #rock.schedule<rows = 64, keys = 64, warps = 3>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}splits must be 1 to 256
func.func private @f() attributes {schedule = #rock.schedule<rows = 64, keys = 64, splits = 0>}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}stages, wave and interleave must be positive
func.func private @f() attributes {schedule = #rock.schedule<rows = 64, keys = 64, stages = 0>}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%in: memref<16xf32>, %out: memref<16xf32>):
  %program = blockwise.program_id
}
func.func @f(%x: tensor<16xf32>) -> tensor<16xf32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<16xf32>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}@f is not a kernel
  %filled = blockwise.launch @f programs(%one) ins(%x : tensor<16xf32>) outs(%empty : tensor<16xf32>) -> tensor<16xf32>
  return %filled : tensor<16xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%in: memref<16xf32>, %out: memref<16xf32>):
  %program = blockwise.program_id
}
func.func @f(%x: tensor<16xf32>) -> tensor<16xf32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<16xf32>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}the kernel takes 2 arguments
  %filled = blockwise.launch @k programs(%one) ins(%x, %x : tensor<16xf32>, tensor<16xf32>) outs(%empty : tensor<16xf32>) -> tensor<16xf32>
  return %filled : tensor<16xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%in: memref<16xf32>, %out: memref<16xf32>):
  %program = blockwise.program_id
}
func.func @f(%x: tensor<16xf16>) -> tensor<16xf32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<16xf32>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}argument 0 of the kernel is memref<16xf32>
  %filled = blockwise.launch @k programs(%one) ins(%x : tensor<16xf16>) outs(%empty : tensor<16xf32>) -> tensor<16xf32>
  return %filled : tensor<16xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%in: memref<16xf32>, %out: memref<16xf32>):
  %program = blockwise.program_id
}
func.func @f(%x: tensor<16xf32>) -> tensor<8xf32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<16xf32>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}the results must have the types of the outputs
  %filled = blockwise.launch @k programs(%one) ins(%x : tensor<16xf32>) outs(%empty : tensor<16xf32>) -> tensor<8xf32>
  return %filled : tensor<8xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%x: tensor<16xf32>):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}the kept axes must have the input's shape
  %0 = blockwise.broadcast %x [1] : tensor<16xf32> to tensor<16x32xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%x: tensor<16xf32>):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}the predicate must be le, lt or eq
  %0 = blockwise.compare "gt" %x, %x : (tensor<16xf32>, tensor<16xf32>) -> tensor<16xi1>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%x: tensor<16x32xf32>):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}the shapes do not fit a matmul
  %0 = blockwise.dot %x, %x : (tensor<16x32xf32>, tensor<16x32xf32>) -> tensor<16x32xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%x: tensor<16x32xf32>):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}the kind must be sum, min or max
  %0 = blockwise.reduce "mean" %x axis 1 : tensor<16x32xf32> to tensor<16xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%buffer: memref<4x4xf32>, %i: i32):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}it needs one index per axis of the buffer
  %0 = blockwise.load %buffer[%i] in memref<4x4xf32>[i32] -> f32
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%buffer: memref<64xf32>, %i: tensor<32xi32>):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}an index must be a scalar or a whole tile
  %0 = blockwise.load %buffer[%i] in memref<64xf32>[tensor<32xi32>] -> tensor<16xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%buffer: memref<4xf32>, %i: i32):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}the tile and the buffer differ in element type
  blockwise.store %i to %buffer[%i] in memref<4xf32>[i32] from i32
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}there can be 1 to 3 consumers
  "hopper.specialize"() <{consumers = 4 : i32}> ({
  ^bb1(%consumer: i32):
    %0 = blockwise.program_id
  }, {
    %1 = blockwise.program_id
  }) : () -> ()
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}the consumer takes its number
  "hopper.specialize"() <{consumers = 2 : i32}> ({
  ^bb1(%consumer: f32):
    %0 = blockwise.program_id
  }, {
    %1 = blockwise.program_id
  }) : () -> ()
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%x: tensor<16xf32>):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}a change of layout keeps the shape
  %0 = "hopper.relayout"(%x) : (tensor<16xf32>) -> tensor<16x32xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: {{.*}}a layout is one of product, factor, runs and lines
  %0 = blockwise.range : tensor<64xi32, #hopper.layout<diagonal 64>>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%x: tensor<64x64xf16>):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: hopper.pack: only f32 is packed
  %0 = "hopper.pack"(%x) <{element = f16}> : (tensor<64x64xf16>) -> tensor<64x64xi32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%x: tensor<64x64xf32>):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: hopper.pack: a packed tile holds f16 or bf16
  %0 = "hopper.pack"(%x) <{element = f32}> : (tensor<64x64xf32>) -> tensor<64x64xi32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%x: tensor<64x64xi32>):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: hopper.unpack: packing keeps the shape
  %0 = "hopper.unpack"(%x) : (tensor<64x64xi32>) -> tensor<64x128xbf16>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%x: tensor<64x64xf32>):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: hopper.share: a share is a max or a sum
  %0 = "hopper.share"(%x) <{kind = "min"}> : (tensor<64x64xf32>) -> tensor<64xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%x: memref<8x8xf16>, %i: i32):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: blockwise.prefetch: it takes an index for each axis
  blockwise.prefetch %x[%i] : memref<8x8xf16>[i32]
}

// -----

func.func @f(%x: tensor<8x16xf8E4M3FN>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: blockwise.pair: the last axes must be in the ratio 1 to 2
  %0 = blockwise.pair %x : (tensor<8x16xf8E4M3FN>) -> tensor<8x16xi16>
  return
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%x: tensor<16x32xf32>):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: blockwise.interleave: the last axes must be in the ratio 1 to 2
  %0 = blockwise.interleave %x, %x : (tensor<16x32xf32>, tensor<16x32xf32>) -> tensor<32x32xf32>
}
