// rocMLIR's regions work on whole tensors, and its window may stand in the attribute dictionary.
// RUN: attn-opt %s | filecheck %s
// RUN: attn-opt %s --mlir-print-op-generic | attn-opt | filecheck %s
// RUN: attn-opt %s --rock-to-gridwise | filecheck %s
// RUN: attn-run %s --verify --device cpu | filecheck %s --check-prefix=RESULT

// CHECK:      qk = %q * tr %k : tensor<6x1x32xf16>, tensor<3x200x32xf16>
// CHECK-NEXT: currentSeqLen = (%position : tensor<6xi32>)
// CHECK-NEXT: slidingWindowSize = 31
// CHECK-NEXT: qk = elementwise otherIns(%scale : tensor<6x1x200xf16>) {
// CHECK-NEXT: ^bb0(%scores: tensor<6x1x200xf16>, %factors: tensor<6x1x200xf16>):
// CHECK:      numHeadsKV = 3 : i32, numHeadsQ = 6 : i32,{{.*}} softmaxType = f32, splitKV = 1 : i32, perf_config = "attn:v1"}

// RESULT: kernels: 1
// RESULT: verify: PASSED
func.func @decode(%q: tensor<6x1x32xf16>, %k: tensor<3x200x32xf16>, %v: tensor<3x200x32xf16>, %position: tensor<6xi32>, %scale: tensor<6x1x200xf16>) -> (tensor<6x1x32xf16>, tensor<6x1xf32>) attributes {rock.kernel} {
  %out, %lse = rock.attention {
    qk = %q * tr %k : tensor<6x1x32xf16>, tensor<3x200x32xf16>
    currentSeqLen = (%position : tensor<6xi32>)
    qk = elementwise otherIns(%scale : tensor<6x1x200xf16>) {
    ^bb0(%scores: tensor<6x1x200xf16>, %factors: tensor<6x1x200xf16>):
      %scaled = arith.mulf %scores, %factors : tensor<6x1x200xf16>
      rock.yield %scaled : tensor<6x1x200xf16>
    }
    softmax(qk) * %v : tensor<3x200x32xf16>
  } {numHeadsQ = 6 : i32, numHeadsKV = 3 : i32, splitKV = 1 : i32, slidingWindowSize = 31 : i32, softmaxType = f32, perf_config = "attn:v1"} -> tensor<6x1x32xf16>, tensor<6x1xf32>
  return %out, %lse : tensor<6x1x32xf16>, tensor<6x1xf32>
}
