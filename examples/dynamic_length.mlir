// Prefill at any length: 4 heads of size 64, where each token sees itself and the 127 before it.
// The length is `?`, so the positions come from rock.iota instead of a constant.
func.func @prefill(%q: tensor<4x?x64xf16>, %k: tensor<4x?x64xf16>, %v: tensor<4x?x64xf16>) -> tensor<4x?x64xf16> {
  // TOSA's matmul takes zero points, and its mul a shift. For floats they are 0.
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf16>}> : () -> tensor<1xf16>
  %no_shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>

  // scores = Q K^T / sqrt(64)
  %scale = "tosa.const"() <{values = dense<0.125> : tensor<1x1x1xf32>}> : () -> tensor<1x1x1xf32>
  %k_transposed = tosa.transpose %k {perms = array<i32: 0, 2, 1>} : (tensor<4x?x64xf16>) -> tensor<4x64x?xf16>
  %products = tosa.matmul %q, %k_transposed, %zero, %zero : (tensor<4x?x64xf16>, tensor<4x64x?xf16>, tensor<1xf16>, tensor<1xf16>) -> tensor<4x?x?xf32>
  %scores = tosa.mul %products, %scale, %no_shift : (tensor<4x?x?xf32>, tensor<1x1x1xf32>, tensor<1xi8>) -> tensor<4x?x?xf32>

  // The positions of the queries run down, and those of the keys across.
  %position_axis = arith.constant 1 : index
  %query_count = tensor.dim %q, %position_axis : tensor<4x?x64xf16>
  %key_count = tensor.dim %k, %position_axis : tensor<4x?x64xf16>
  %query_positions = rock.iota %query_count : tensor<?xi32>
  %key_positions = rock.iota %key_count : tensor<?xi32>
  %down = tosa.const_shape {values = dense<[1, -1, 1]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %across = tosa.const_shape {values = dense<[1, 1, -1]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %query = tosa.reshape %query_positions, %down : (tensor<?xi32>, !tosa.shape<3>) -> tensor<1x?x1xi32>
  %key = tosa.reshape %key_positions, %across : (tensor<?xi32>, !tosa.shape<3>) -> tensor<1x1x?xi32>

  // visible = query - 127 <= key <= query
  %window = "tosa.const"() <{values = dense<127> : tensor<1x1x1xi32>}> : () -> tensor<1x1x1xi32>
  %minus_infinity = "tosa.const"() <{values = dense<0xFF800000> : tensor<1x1x1xf32>}> : () -> tensor<1x1x1xf32>
  %oldest = tosa.sub %query, %window : (tensor<1x?x1xi32>, tensor<1x1x1xi32>) -> tensor<1x?x1xi32>
  %is_past = tosa.greater_equal %query, %key : (tensor<1x?x1xi32>, tensor<1x1x?xi32>) -> tensor<1x?x?xi1>
  %is_recent = tosa.greater_equal %key, %oldest : (tensor<1x1x?xi32>, tensor<1x?x1xi32>) -> tensor<1x?x?xi1>
  %visible = tosa.logical_and %is_past, %is_recent : (tensor<1x?x?xi1>, tensor<1x?x?xi1>) -> tensor<1x?x?xi1>
  %masked = tosa.select %visible, %scores, %minus_infinity : (tensor<1x?x?xi1>, tensor<4x?x?xf32>, tensor<1x1x1xf32>) -> tensor<4x?x?xf32>

  // out = softmax(masked) V
  %peak = tosa.reduce_max %masked {axis = 2 : i32} : (tensor<4x?x?xf32>) -> tensor<4x?x1xf32>
  %lowered = tosa.sub %masked, %peak : (tensor<4x?x?xf32>, tensor<4x?x1xf32>) -> tensor<4x?x?xf32>
  %weights = tosa.exp %lowered : (tensor<4x?x?xf32>) -> tensor<4x?x?xf32>
  %total = tosa.reduce_sum %weights {axis = 2 : i32} : (tensor<4x?x?xf32>) -> tensor<4x?x1xf32>
  %norm = tosa.reciprocal %total : (tensor<4x?x1xf32>) -> tensor<4x?x1xf32>
  %probabilities = tosa.mul %weights, %norm, %no_shift : (tensor<4x?x?xf32>, tensor<4x?x1xf32>, tensor<1xi8>) -> tensor<4x?x?xf32>
  %narrowed = tosa.cast %probabilities : (tensor<4x?x?xf32>) -> tensor<4x?x?xf16>
  %out = tosa.matmul %narrowed, %v, %zero, %zero : (tensor<4x?x?xf16>, tensor<4x?x64xf16>, tensor<1xf16>, tensor<1xf16>) -> tensor<4x?x64xf16>
  return %out : tensor<4x?x64xf16>
}
