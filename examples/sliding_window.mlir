// One step of decoding with a sliding window, as a framework would export it: plain tensor ops, no attention op.
// There are 2 sequences, each with 4 query heads that share one cache of 1024 keys and values of size 64.
// %position is the index P of each sequence's last valid key. A query sees the keys P - 127 .. P.
func.func @decode(%q: tensor<2x4x64xf16>, %k: tensor<2x1024x64xf16>, %v: tensor<2x1024x64xf16>, %position: tensor<2xi32>) -> tensor<2x4x64xf16> {
  // TOSA's matmul takes zero points, and its mul a shift. For floats they are 0.
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf16>}> : () -> tensor<1xf16>
  %no_shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>

  // scores = Q K^T / sqrt(64)
  %scale = "tosa.const"() <{values = dense<0.125> : tensor<1x1x1xf32>}> : () -> tensor<1x1x1xf32>
  %k_transposed = tosa.transpose %k {perms = array<i32: 0, 2, 1>} : (tensor<2x1024x64xf16>) -> tensor<2x64x1024xf16>
  %products = tosa.matmul %q, %k_transposed, %zero, %zero : (tensor<2x4x64xf16>, tensor<2x64x1024xf16>, tensor<1xf16>, tensor<1xf16>) -> tensor<2x4x1024xf32>
  %scores = tosa.mul %products, %scale, %no_shift : (tensor<2x4x1024xf32>, tensor<1x1x1xf32>, tensor<1xi8>) -> tensor<2x4x1024xf32>

  // last = clip(position, 0, 1023), so that it stays inside the cache.
  %first_slot = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %last_slot = "tosa.const"() <{values = dense<1023> : tensor<1xi32>}> : () -> tensor<1xi32>
  %not_negative = tosa.maximum %position, %first_slot : (tensor<2xi32>, tensor<1xi32>) -> tensor<2xi32>
  %clipped = tosa.minimum %not_negative, %last_slot : (tensor<2xi32>, tensor<1xi32>) -> tensor<2xi32>
  %by_sequence = tosa.const_shape {values = dense<[2, 1, 1]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %last = tosa.reshape %clipped, %by_sequence : (tensor<2xi32>, !tosa.shape<3>) -> tensor<2x1x1xi32>

  // key = 0, 1, ..., 1023. An exporter writes all of them out; this sum of two short lists is the same.
  %coarse = "tosa.const"() <{values = dense<[[0], [32], [64], [96], [128], [160], [192], [224], [256], [288], [320], [352], [384], [416], [448], [480], [512], [544], [576], [608], [640], [672], [704], [736], [768], [800], [832], [864], [896], [928], [960], [992]]> : tensor<32x1xi32>}> : () -> tensor<32x1xi32>
  %fine = "tosa.const"() <{values = dense<[[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31]]> : tensor<1x32xi32>}> : () -> tensor<1x32xi32>
  %grid = tosa.add %coarse, %fine : (tensor<32x1xi32>, tensor<1x32xi32>) -> tensor<32x32xi32>
  %by_key = tosa.const_shape {values = dense<[1, 1, 1024]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %key = tosa.reshape %grid, %by_key : (tensor<32x32xi32>, !tosa.shape<3>) -> tensor<1x1x1024xi32>

  // The window hides the keys before last - 127.
  %minus_infinity = "tosa.const"() <{values = dense<0xFF800000> : tensor<1x1x1xf32>}> : () -> tensor<1x1x1xf32>
  %minus_window = "tosa.const"() <{values = dense<-127> : tensor<1x1x1xi32>}> : () -> tensor<1x1x1xi32>
  %oldest = tosa.add %last, %minus_window : (tensor<2x1x1xi32>, tensor<1x1x1xi32>) -> tensor<2x1x1xi32>
  %too_old = tosa.greater %oldest, %key : (tensor<2x1x1xi32>, tensor<1x1x1024xi32>) -> tensor<2x1x1024xi1>
  %windowed = tosa.select %too_old, %minus_infinity, %scores : (tensor<2x1x1024xi1>, tensor<1x1x1xf32>, tensor<2x4x1024xf32>) -> tensor<2x4x1024xf32>

  // The slots after the last hold no keys yet.
  %unwritten = tosa.greater %key, %last : (tensor<1x1x1024xi32>, tensor<2x1x1xi32>) -> tensor<2x1x1024xi1>
  %masked = tosa.select %unwritten, %minus_infinity, %windowed : (tensor<2x1x1024xi1>, tensor<1x1x1xf32>, tensor<2x4x1024xf32>) -> tensor<2x4x1024xf32>

  // out = softmax(masked) V
  %peak = tosa.reduce_max %masked {axis = 2 : i32} : (tensor<2x4x1024xf32>) -> tensor<2x4x1xf32>
  %lowered = tosa.sub %masked, %peak : (tensor<2x4x1024xf32>, tensor<2x4x1xf32>) -> tensor<2x4x1024xf32>
  %weights = tosa.exp %lowered : (tensor<2x4x1024xf32>) -> tensor<2x4x1024xf32>
  %total = tosa.reduce_sum %weights {axis = 2 : i32} : (tensor<2x4x1024xf32>) -> tensor<2x4x1xf32>
  %norm = tosa.reciprocal %total : (tensor<2x4x1xf32>) -> tensor<2x4x1xf32>
  %probabilities = tosa.mul %weights, %norm, %no_shift : (tensor<2x4x1024xf32>, tensor<2x4x1xf32>, tensor<1xi8>) -> tensor<2x4x1024xf32>
  %narrowed = tosa.cast %probabilities : (tensor<2x4x1024xf32>) -> tensor<2x4x1024xf16>
  %out = tosa.matmul %narrowed, %v, %zero, %zero : (tensor<2x4x1024xf16>, tensor<2x1024x64xf16>, tensor<1xf16>, tensor<1xf16>) -> tensor<2x4x64xf16>
  return %out : tensor<2x4x64xf16>
}
