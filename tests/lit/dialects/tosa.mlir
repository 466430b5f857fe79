// Every op must print back as it is written here, also by way of the generic form.
// RUN: sed -n 's/^  %%/CHECK: %%/p' %s > %t
// RUN: attn-opt %s | filecheck %t
// RUN: attn-opt %s --mlir-print-op-generic | attn-opt | filecheck %t

func.func @every_op(
    %x: tensor<2x3xf32>, %row: tensor<1x3xf32>, %i: tensor<2x3xi32>, %b: tensor<2x3xi1>,
    %u: tensor<2x3xui8>, %h: tensor<1x2x2xf16>, %hz: tensor<1xf16>, %z: tensor<1xf32>,
    %shift: tensor<1xi8>, %d: tensor<?x3xf32>, %rows: tensor<1x2xi32>, %image: tensor<1x8x8x3xf32>,
    %kernel: tensor<4x2x2x3xf32>, %bias: tensor<4xf32>) {
  %0 = tosa.abs %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %1 = tosa.ceil %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %2 = tosa.cos %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %3 = tosa.erf %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %4 = tosa.exp %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %5 = tosa.floor %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %6 = tosa.identity %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %7 = tosa.log %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %8 = tosa.reciprocal %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %9 = tosa.rsqrt %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %10 = tosa.sigmoid %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %11 = tosa.sin %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %12 = tosa.tanh %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %13 = tosa.add %x, %row : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %14 = tosa.sub %x, %row : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %15 = tosa.pow %x, %row : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %16 = tosa.maximum %x, %row : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %17 = tosa.minimum %x, %row {nan_mode = IGNORE} : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %18 = tosa.mul %x, %row, %shift : (tensor<2x3xf32>, tensor<1x3xf32>, tensor<1xi8>) -> tensor<2x3xf32>
  %19 = tosa.negate %x, %z, %z : (tensor<2x3xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x3xf32>
  %20 = tosa.clamp %x {max_val = 6.000000e+00 : f32, min_val = 0xff800000 : f32} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %21 = tosa.bitwise_not %i : (tensor<2x3xi32>) -> tensor<2x3xi32>
  %22 = tosa.clz %i : (tensor<2x3xi32>) -> tensor<2x3xi32>
  %23 = tosa.intdiv %i, %i : (tensor<2x3xi32>, tensor<2x3xi32>) -> tensor<2x3xi32>
  %24 = tosa.bitwise_and %i, %i : (tensor<2x3xi32>, tensor<2x3xi32>) -> tensor<2x3xi32>
  %25 = tosa.bitwise_or %i, %i : (tensor<2x3xi32>, tensor<2x3xi32>) -> tensor<2x3xi32>
  %26 = tosa.bitwise_xor %i, %i : (tensor<2x3xi32>, tensor<2x3xi32>) -> tensor<2x3xi32>
  %27 = tosa.logical_left_shift %i, %i : (tensor<2x3xi32>, tensor<2x3xi32>) -> tensor<2x3xi32>
  %28 = tosa.logical_right_shift %i, %i : (tensor<2x3xi32>, tensor<2x3xi32>) -> tensor<2x3xi32>
  %29 = tosa.arithmetic_right_shift %i, %i {round = false} : (tensor<2x3xi32>, tensor<2x3xi32>) -> tensor<2x3xi32>
  %30 = tosa.logical_not %b : (tensor<2x3xi1>) -> tensor<2x3xi1>
  %31 = tosa.logical_and %b, %b : (tensor<2x3xi1>, tensor<2x3xi1>) -> tensor<2x3xi1>
  %32 = tosa.logical_or %b, %b : (tensor<2x3xi1>, tensor<2x3xi1>) -> tensor<2x3xi1>
  %33 = tosa.logical_xor %b, %b : (tensor<2x3xi1>, tensor<2x3xi1>) -> tensor<2x3xi1>
  %34 = tosa.equal %x, %row : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xi1>
  %35 = tosa.greater %u, %u : (tensor<2x3xui8>, tensor<2x3xui8>) -> tensor<2x3xi1>
  %36 = tosa.greater_equal %i, %i : (tensor<2x3xi32>, tensor<2x3xi32>) -> tensor<2x3xi1>
  %37 = tosa.select %b, %x, %row : (tensor<2x3xi1>, tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %38 = tosa.cast %x : (tensor<2x3xf32>) -> tensor<2x3xf64>
  %39 = tosa.reduce_sum %x {axis = 1 : i32} : (tensor<2x3xf32>) -> tensor<2x1xf32>
  %40 = tosa.reduce_product %x {axis = 1 : i32} : (tensor<2x3xf32>) -> tensor<2x1xf32>
  %41 = tosa.reduce_max %x {axis = 1 : i32} : (tensor<2x3xf32>) -> tensor<2x1xf32>
  %42 = tosa.reduce_min %x {axis = 1 : i32} : (tensor<2x3xf32>) -> tensor<2x1xf32>
  %43 = tosa.reduce_all %b {axis = 0 : i32} : (tensor<2x3xi1>) -> tensor<1x3xi1>
  %44 = tosa.reduce_any %b {axis = 0 : i32} : (tensor<2x3xi1>) -> tensor<1x3xi1>
  %45 = tosa.argmax %x {axis = 1 : i32} : (tensor<2x3xf32>) -> tensor<2xi32>
  %46 = tosa.concat %x, %row {axis = 0 : i32} : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<3x3xf32>
  %47 = tosa.reverse %x {axis = 1 : i32} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %48 = tosa.transpose %x {perms = array<i32: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %rest = tosa.const_shape {values = dense<-1> : tensor<1xindex>} : () -> !tosa.shape<1>
  %start = tosa.const_shape {values = dense<[0, 1]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %size = tosa.const_shape {values = dense<2> : tensor<2xindex>} : () -> !tosa.shape<2>
  %padding = tosa.const_shape {values = dense<[0, 0, 1, 2]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %49 = tosa.reshape %x, %rest : (tensor<2x3xf32>, !tosa.shape<1>) -> tensor<6xf32>
  %50 = tosa.slice %x, %start, %size : (tensor<2x3xf32>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<2x2xf32>
  %51 = tosa.tile %x, %size : (tensor<2x3xf32>, !tosa.shape<2>) -> tensor<4x6xf32>
  %52 = tosa.pad %x, %padding, %z : (tensor<2x3xf32>, !tosa.shape<4>, tensor<1xf32>) -> tensor<2x6xf32>
  %53 = tosa.gather %h, %rows : (tensor<1x2x2xf16>, tensor<1x2xi32>) -> tensor<1x2x2xf16>
  %54 = tosa.scatter %h, %rows, %h : (tensor<1x2x2xf16>, tensor<1x2xi32>, tensor<1x2x2xf16>) -> tensor<1x2x2xf16>
  %55 = tosa.matmul %h, %h, %hz, %hz : (tensor<1x2x2xf16>, tensor<1x2x2xf16>, tensor<1xf16>, tensor<1xf16>) -> tensor<1x2x2xf32>
  %56 = tosa.matmul %h, %h, %hz, %hz {acc_type = f32, perf_config = "v1"} : (tensor<1x2x2xf16>, tensor<1x2x2xf16>, tensor<1xf16>, tensor<1xf16>) -> tensor<1x2x2xf16>
  %57 = tosa.conv2d %image, %kernel, %bias, %z, %z {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>} : (tensor<1x8x8x3xf32>, tensor<4x2x2x3xf32>, tensor<4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x4x4xf32>
  %58 = tosa.add %d, %row : (tensor<?x3xf32>, tensor<1x3xf32>) -> tensor<?x3xf32>
  %length = tosa.dim %d {axis = 0 : i32} : (tensor<?x3xf32>) -> !tosa.shape<1>
  %dynamic = tosa.concat_shape %length, %rest : (!tosa.shape<1>, !tosa.shape<1>) -> !tosa.shape<2>
  %59 = tosa.reshape %d, %dynamic : (tensor<?x3xf32>, !tosa.shape<2>) -> tensor<?x?xf32>
  return
}
