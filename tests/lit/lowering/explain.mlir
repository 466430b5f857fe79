// RUN: attn-opt %s --split-input-file --explain | filecheck %s
// RUN: attn-opt %S/../../../examples/dynamic_length.mlir --explain | filecheck %s --check-prefix=GRAPH

// GRAPH: softmax fused into rock.attention
// GRAPH: causal window: query i sees keys i-127..i
// GRAPH: score = s * 0.125
// GRAPH: tiles visited: depends on the run-time lengths

func.func @causal(%q: tensor<32x4096x64xf16>, %k: tensor<32x4096x64xf16>, %v: tensor<32x4096x64xf16>) -> tensor<32x4096x64xf16> {
  // CHECK: explain.mlir:[[# @LINE + 1]]:{{[0-9]+}}: softmax fused into rock.attention
  %out = rock.attention {
    qk = %q * tr %k : tensor<32x4096x64xf16>, tensor<32x4096x64xf16>
    causal
    softmax(qk) * %v : tensor<32x4096x64xf16>
  } -> tensor<32x4096x64xf16>
  return %out : tensor<32x4096x64xf16>
}
// CHECK-NEXT: 4096 queries x 4096 keys, 32 K/V head(s)
// CHECK-NEXT: causal: query i sees keys 0..i
// CHECK-NEXT: schedule:
// CHECK-NEXT: tiles visited: {{(about )?5[0-9]\.[0-9]}}% of
// CHECK-NEXT: {{#+\.+$}}

// -----

// CHECK: KV cache: keys 0..P
// CHECK-NEXT: P = %last[g]
// CHECK-NEXT: schedule: {{.*}}split keys
// CHECK-NEXT: tiles visited: 100.0% {{.*}} with P at the end of the cache
func.func @decode(%q: tensor<8x1x64xf16>, %k: tensor<8x8192x64xf16>, %v: tensor<8x8192x64xf16>, %last: tensor<8xi32>) -> tensor<8x1x64xf16> {
  %out = rock.attention {
    qk = %q * tr %k : tensor<8x1x64xf16>, tensor<8x8192x64xf16>
    currentSeqLen = (%last : tensor<8xi32>)
    softmax(qk) * %v : tensor<8x8192x64xf16>
  } -> tensor<8x1x64xf16>
  return %out : tensor<8x1x64xf16>
}

// -----

func.func @softmax_alone(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %no_shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %weights = tosa.exp %x : (tensor<4x8xf32>) -> tensor<4x8xf32>
  // CHECK: explain.mlir:[[# @LINE + 2]]:{{[0-9]+}}: softmax not fused; it runs as PyTorch calls
  // CHECK-NEXT: blocked by func.return at {{.*}}: the probabilities go here, and not into a matmul with values
  %total = tosa.reduce_sum %weights {axis = 1 : i32} : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %norm = tosa.reciprocal %total : (tensor<4x1xf32>) -> tensor<4x1xf32>
  %out = tosa.mul %weights, %norm, %no_shift : (tensor<4x8xf32>, tensor<4x1xf32>, tensor<1xi8>) -> tensor<4x8xf32>
  return %out : tensor<4x8xf32>
}

// -----

// CHECK: there is no softmax
func.func @nothing(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
