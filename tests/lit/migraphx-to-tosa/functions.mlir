// RUN: attn-opt %s --migraphx-to-tosa | filecheck %s

// Strides go, signed integers become signless, and unsigned ones stay.
// CHECK-LABEL: @signature(%x: tensor<2x3xi32> {vendor.read}, %u: tensor<4xui8>) -> tensor<4xui8>
// CHECK-SAME: attributes {rock.kernel = "mixr"}
// CHECK-NEXT: return %u : tensor<4xui8>
func.func @signature(%x: !migraphx.shaped<2x3xsi32, 1x2> {vendor.read}, %u: !migraphx.shaped<4xui8, 1>)
    -> !migraphx.shaped<4xui8, 1> attributes {rock.kernel = "mixr"} {
  return %u : !migraphx.shaped<4xui8, 1>
}

// A mask stays a comparison: no truncation, and no trip through its 8-bit form.
// CHECK-LABEL: @mask
// CHECK-NEXT: %[[HIDDEN:.*]] = tosa.greater %x, %y
// CHECK-NEXT: tosa.select %[[HIDDEN]], %x, %y
func.func @mask(%x: !migraphx.shaped<4xf16, 1>, %y: !migraphx.shaped<4xf16, 1>) -> !migraphx.shaped<4xf16, 1> {
  %0 = migraphx.greater %x, %y : <4xf16, 1>, <4xf16, 1> -> <4xf16, 1>
  %1 = migraphx.convert %0 {target_type = 0 : i64} : <4xf16, 1> to <4xsi8, 1>
  %2 = migraphx.where %1, %x, %y : <4xsi8, 1>, <4xf16, 1>, <4xf16, 1> -> <4xf16, 1>
  return %2 : !migraphx.shaped<4xf16, 1>
}

// CHECK-LABEL: @broadcast
// CHECK: tosa.reshape %k, {{.*}} -> tensor<2x2x1x8xf32>
// CHECK: tosa.tile {{.*}} -> tensor<2x2x2x8xf32>
func.func @broadcast(%k: !migraphx.shaped<2x2x8xf32, 16x8x1>) -> !migraphx.shaped<2x2x2x8xf32, 16x8x0x1> {
  %0 = migraphx.multibroadcast %k {out_lens = [2, 2, 2, 8]} : <2x2x8xf32, 16x8x1> -> <2x2x2x8xf32, 16x8x0x1>
  return %0 : !migraphx.shaped<2x2x2x8xf32, 16x8x0x1>
}

// CHECK-LABEL: @no_migraphx
// CHECK-NEXT: %unused = tosa.exp %x
// CHECK-NEXT: return
func.func @no_migraphx(%x: tensor<4xf32>) {
  %unused = tosa.exp %x : (tensor<4xf32>) -> tensor<4xf32>
  return
}
