// RUN: attn-opt %s --split-input-file --verify-diagnostics -t triton | filecheck %s

// -----

func.func @f(%q: tensor<2x64x1024xf16>, %k: tensor<2x64x1024xf16>, %v: tensor<2x64x1024xf16>) -> tensor<2x64x1024xf16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: head sizes must be static and at most 512
  %out = rock.attention {
    qk = %q * tr %k : tensor<2x64x1024xf16>, tensor<2x64x1024xf16>
    softmax(qk) * %v : tensor<2x64x1024xf16>
  } -> tensor<2x64x1024xf16>
  return %out : tensor<2x64x1024xf16>
}

// -----

func.func @f(%q: tensor<2x64x?xf16>, %k: tensor<2x64x?xf16>, %v: tensor<2x64x?xf16>) -> tensor<2x64x?xf16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: head sizes must be static
  %out = rock.attention {
    qk = %q * tr %k : tensor<2x64x?xf16>, tensor<2x64x?xf16>
    softmax(qk) * %v : tensor<2x64x?xf16>
  } -> tensor<2x64x?xf16>
  return %out : tensor<2x64x?xf16>
}

// -----

func.func @f(%q: tensor<2x64x64xf16>, %k: tensor<2x0x64xf16>, %v: tensor<2x0x64xf16>) -> tensor<2x64x64xf16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.attention: its operands are empty
  %out = rock.attention {
    qk = %q * tr %k : tensor<2x64x64xf16>, tensor<2x0x64xf16>
    softmax(qk) * %v : tensor<2x0x64xf16>
  } -> tensor<2x64x64xf16>
  return %out : tensor<2x64x64xf16>
}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: argument 0 must be a tensor or an index, not i32
func.func @f(%x: i32) -> i32 {
  return %x : i32
}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: a result must be a tensor, not index
func.func @f() -> index {
  %one = arith.constant 1 : index
  return %one : index
}

// -----

func.func @f() -> tensor<16xi32> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: blockwise.range cannot be run: there is no PyTorch call for it
  %0 = blockwise.range : tensor<16xi32>
  return %0 : tensor<16xi32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%in: memref<16xf32>, %out: memref<16xf32>):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: tensor.empty cannot be emitted in a Triton kernel
  %0 = tensor.empty() : tensor<16xf32>
}
func.func @f(%x: tensor<16xf32>) -> tensor<16xf32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<16xf32>
  %filled = blockwise.launch @k programs(%one) ins(%x : tensor<16xf32>) outs(%empty : tensor<16xf32>) -> tensor<16xf32>
  return %filled : tensor<16xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%in: memref<16xf32>, %out: memref<16xf32>):
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: hopper.await_tiles cannot be emitted in a Triton kernel
  "hopper.await_tiles"() : () -> ()
}
func.func @f(%x: tensor<16xf32>) -> tensor<16xf32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<16xf32>
  %filled = blockwise.launch @k programs(%one) ins(%x : tensor<16xf32>) outs(%empty : tensor<16xf32>) -> tensor<16xf32>
  return %filled : tensor<16xf32>
}

// -----

blockwise.kernel @k attributes {warps = 4 : i32, stages = 1 : i32} {
^bb0(%in: memref<16xf32>, %out: memref<16xf32>):
  %first = blockwise.program_id
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: scf.while: its first region may only compute the condition
  %last = scf.while (%i = %first) : (i32) -> i32 {
    %more = arith.cmpi slt, %i, %first : i32
    scf.condition(%more) %first : i32
  } do {
  ^bb1(%j: i32):
    scf.yield %j : i32
  }
}
func.func @f(%x: tensor<16xf32>) -> tensor<16xf32> {
  %one = arith.constant 1 : index
  %empty = tensor.empty() : tensor<16xf32>
  %filled = blockwise.launch @k programs(%one) ins(%x : tensor<16xf32>) outs(%empty : tensor<16xf32>) -> tensor<16xf32>
  return %filled : tensor<16xf32>
}
