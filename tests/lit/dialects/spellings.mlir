// RUN: attn-opt %s | attn-opt | filecheck %s
// RUN: attn-opt %s --print-op-generic | filecheck %s --check-prefix=GENERIC

!vector = tensor<2xf32>

// CHECK-LABEL: @nan_mode
func.func @nan_mode(%x: !vector) {
  // CHECK-NEXT: tosa.maximum %x, %x {nan_mode = IGNORE}
  // CHECK-NEXT: tosa.maximum %x, %x {nan_mode = IGNORE}
  // CHECK-NEXT: tosa.maximum %x, %x {nan_mode = PROPAGATE}
  // CHECK-NEXT: tosa.maximum %x, %x {nan_mode = IGNORE}
  // GENERIC: "tosa.maximum"(%x, %x) <{nan_mode = #tosa.nan_mode<IGNORE>}>
  %0 = tosa.maximum %x, %x {nan_mode = IGNORE} : (!vector, !vector) -> !vector
  %1 = tosa.maximum %x, %x {nan_mode = "IGNORE"} : (!vector, !vector) -> !vector
  %2 = "tosa.maximum"(%x, %x) <{nan_mode = #tosa.nan_mode<PROPAGATE>}> : (!vector, !vector) -> !vector
  %3 = "tosa.maximum"(%x, %x) {nan_mode = "IGNORE"} : (!vector, !vector) -> !vector
  return
}

// CHECK-LABEL: @vendor_attributes
// CHECK-SAME: attributes {target = #vendor.chip<"x1", [1, 2]>}
func.func @vendor_attributes(%x: !vector) attributes {target = #vendor.chip<"x1", [1, 2]>} {
  // CHECK-NEXT: tosa.exp %x {fast, tuning = "v2"}
  // GENERIC: "tosa.exp"(%x) {tuning = "v2", fast}
  %0 = "tosa.exp"(%x) <{tuning = "v2"}> {fast} : (!vector) -> !vector
  return
}

// CHECK-LABEL: @constants
func.func @constants() {
  // CHECK-NEXT: dense<0xFC00> : tensor<2xf16>
  // CHECK-NEXT: dense<[0.000000e+00, -0.000000e+00, 0x7FC00001]> : tensor<3xf32>
  // CHECK-NEXT: dense<[true, false, true]> : tensor<3xi1>
  // CHECK-NEXT: dense<0.000000e+00> : tensor<64x16384x16384xf32>
  // CHECK-NEXT: dense_resource<weights> : tensor<2xbf16>
  %0 = "tosa.const"() <{values = dense<0xFC00> : tensor<2xf16>}> : () -> tensor<2xf16>
  %1 = arith.constant dense<[0.0, -0.0, 0x7FC00001]> : tensor<3xf32>
  %2 = arith.constant dense<"0x05"> : tensor<3xi1>
  %3 = arith.constant dense<0.0> : tensor<64x16384x16384xf32>
  %4 = arith.constant dense_resource<weights> : tensor<2xbf16>
  return
}

// CHECK-LABEL: @semi_affine
// CHECK-SAME: (d0)[s0] -> ((d0 * s0), (d0 floordiv s0), (d0 mod (s0 * 4)), (d0 + ((d0 * s0) * -1)))
func.func private @semi_affine() attributes {
  map = affine_map<(d0)[s0] -> (d0 * s0, d0 floordiv s0, d0 mod (s0 * 4), d0 - d0 * s0)>
}

// CHECK: weights: "0x02000000803F80FF"
// CHECK-NOT: unused
{-#
  dialect_resources: {builtin: {weights: "0x02000000803F80FF", unused: "0x01000000"}},
  external_resources: {mlir_reproducer: {pipeline: "builtin.module(cse)", verify_each: true}}
#-}
