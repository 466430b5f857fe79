// Every op must print back as it is written here, also by way of the generic form.
// RUN: sed -n 's/^  %%/CHECK: %%/p' %s > %t
// RUN: attn-opt %s | filecheck %t
// RUN: attn-opt %s --mlir-print-op-generic | attn-opt | filecheck %t

func.func @syntax(%x: !migraphx.shaped<2x3xf16, 1x2>, %y: !migraphx.shaped<3x2xf16, 0x1>,
                  %scalar: !migraphx.shaped<f32>, %q: !migraphx.shaped<2x3xsi8, 3x1>) {
  %0 = migraphx.literal(dense<0xFC00> : tensor<1xf16>) {note} : <1xf16, 0>
  %1 = migraphx.multibroadcast %0 {out_dyn_dims = [], out_lens = [2 : i64, 3 : i64]} : <1xf16, 0> -> <2x3xf16, 0x0>
  %2 = migraphx.where %q, %1, %x : <2x3xsi8, 3x1>, <2x3xf16, 0x0>, <2x3xf16, 1x2> -> <2x3xf16, 3x1>
  %3 = migraphx.dot %x, %y {perf_config = "v1"} : <2x3xf16, 1x2>, <3x2xf16, 0x1> -> <2x2xf16, 2x1>
  %4 = migraphx.convert %x {target_type = 2 : i64} : <2x3xf16, 1x2> to <2x3xf32, 1x2>
  %5 = migraphx.exp %scalar : <f32> -> <f32>
  %6 = migraphx.dequantizelinear %q, %x : <2x3xsi8, 3x1>, <2x3xf16, 1x2> -> <2x3xf16, 3x1>
  %7 = migraphx.quantizelinear %x, %x, %q : <2x3xf16, 1x2>, <2x3xf16, 1x2>, <2x3xsi8, 3x1> -> <2x3xsi8, 3x1>
  return
}
