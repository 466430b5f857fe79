// RUN: attn-opt %s | filecheck %s
// RUN: attn-opt %s --mlir-print-op-generic | attn-opt | filecheck %s

func.func @f(%x: tensor<4xf32>) {
  // CHECK: dense<[3.125000e-01, -4.480000e+02, 1.953125e-03, 0x7F]> : tensor<4xf8E4M3FN>
  %list = arith.constant dense<[0.3, -448.0, 0x01, 0x7F]> : tensor<4xf8E4M3FN>
  // CHECK: dense<[1.000000e+00, -2.000000e+00]> : tensor<2xf8E4M3FN>
  %bytes = "tosa.const"() <{values = dense<"0x38C0"> : tensor<2xf8E4M3FN>}> : () -> tensor<2xf8E4M3FN>
  // CHECK: tosa.cast %x : (tensor<4xf32>) -> tensor<4xf8E4M3FN>
  %narrow = tosa.cast %x : (tensor<4xf32>) -> tensor<4xf8E4M3FN>
  // CHECK: tosa.cast %narrow : (tensor<4xf8E4M3FN>) -> tensor<4xbf16>
  %wide = tosa.cast %narrow : (tensor<4xf8E4M3FN>) -> tensor<4xbf16>
  return
}
