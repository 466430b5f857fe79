// RUN: attn-opt %s --arch cpu --rock-to-gridwise --gridwise-to-blockwise --fit-interpreter -o %t
// RUN: filecheck %s < %t
// RUN: attn-opt %t --arch cpu -t triton | filecheck %s --check-prefix=TRITON

// Loops become `while`, matmuls take f32, and bf16 is rounded in software.
// CHECK-NOT: scf.for
// CHECK: scf.while
// CHECK: scf.condition
// CHECK: %[[Q:.*]] = rock.convert {{.*}} {blockwise.in_software} : tensor<{{.*}}xbf16> to tensor<{{.*}}xf32>
// CHECK: blockwise.dot %[[Q]], {{.*}} : (tensor<{{[0-9x]+}}f32>, tensor<{{[0-9x]+}}f32>)
// CHECK: rock.convert {{.*}} {blockwise.in_software} : tensor<{{.*}}xf32> to tensor<{{.*}}xbf16>
// CHECK-NOT: scf.for
// CHECK: blockwise.launch
// TRITON: def attention(
// TRITON-NOT: in range(
// TRITON: while 
// TRITON: def main(
func.func @f(%q: tensor<2x256x64xbf16>, %k: tensor<2x512x64xbf16>, %v: tensor<2x512x64xbf16>) -> tensor<2x256x64xbf16> {
  %out = rock.attention {
    qk = %q * tr %k : tensor<2x256x64xbf16>, tensor<2x512x64xbf16>
    causal
    softmax(qk) * %v : tensor<2x512x64xbf16>
  } -> tensor<2x256x64xbf16>
  return %out : tensor<2x256x64xbf16>
}
