// RUN: attn-opt %s --rock-to-gridwise --gridwise-to-blockwise | filecheck %s
// RUN: attn-opt %s --mlir-print-op-generic | attn-opt -t triton | filecheck %s --check-prefix=TRITON
// RUN: attn-run %s --verify --device cpu --size arg4=3

// A table is loaded at a clamped index, and an index argument reaches the host as a Python int.
// CHECK: blockwise.kernel
// CHECK: arith.minsi
// CHECK: blockwise.load %{{.*}} in memref<9xf32>
// CHECK-LABEL: func.func @f({{.*}}%shift: index)
// TRITON: def main(q, k, v, table, shift):
// TRITON-NOT: check_argument("shift"
func.func @f(%q: tensor<8x16xf16>, %k: tensor<16x32xf16>, %v: tensor<32x16xf16>, %table: tensor<9xf32>, %shift: index) -> tensor<8x16xf16> {
  %narrow = arith.index_cast %shift : index to i32
  %shifts = tensor.splat %narrow : tensor<8x32xi32>
  %out = rock.attention {
    qk = %q * %k : tensor<8x16xf16>, tensor<16x32xf16>
    tables = (%table : tensor<9xf32>)
    qk = elementwise otherIns(%shifts : tensor<8x32xi32>) {
    ^bb0(%score: f32, %by: i32):
      %key = rock.index 2
      %place = arith.subi %key, %by : i32
      %bias = rock.lookup 0[%place] : (i32) -> f32
      %sum = arith.addf %score, %bias : f32
      rock.yield %sum : f32
    }
    softmax(qk) * %v : tensor<32x16xf16>
  } -> tensor<8x16xf16>
  return %out : tensor<8x16xf16>
}
