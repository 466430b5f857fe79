// With run-time sizes, the band divides by a reciprocal, prefetches, and copies Q by blocks.
// RUN: attn-opt %s --rock-to-gridwise --gridwise-to-blockwise | attn-opt | filecheck %s
// RUN: attn-opt %s -t triton | filecheck %s --check-prefix=TRITON
// RUN: attn-opt %s --explain | filecheck %s --check-prefix=EXPLAIN

// CHECK: blockwise.fraction
// CHECK-COUNT-3: blockwise.prefetch
// CHECK: %q_tile = blockwise.load_block %q_blocks
// TRITON: out, inner_fixed(out.stride(), 1),
// EXPLAIN: one-shot band
func.func @f(%x: tensor<64x?x64xf16>) -> tensor<64x?x64xf16> {
  %out = rock.attention {
    qk = %x * tr %x : tensor<64x?x64xf16>, tensor<64x?x64xf16>
    localWindow = [63, 0]
    softmax(qk) * %x : tensor<64x?x64xf16>
  } -> tensor<64x?x64xf16>
  return %out : tensor<64x?x64xf16>
}
