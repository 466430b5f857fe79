"builtin.module"() ({
  "func.func"() <{sym_name = "plain", function_type = (tensor<8x16xf32>, tensor<16x32xf32>, tensor<32x24xf32>) -> tensor<8x24xf32>}> ({
  ^bb0(%q: tensor<8x16xf32>, %k: tensor<16x32xf32>, %v: tensor<32x24xf32>):
    %out = "rock.attention"(%q, %k, %v) <{numHeadsQ = 1 : i32, splitKV = 1 : i32, numHeadsKV = 1 : i32, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0>}> ({
    }, {
    }) : (tensor<8x16xf32>, tensor<16x32xf32>, tensor<32x24xf32>) -> tensor<8x24xf32>
    "func.return"(%out) : (tensor<8x24xf32>) -> ()
  }) : () -> ()
  "func.func"() <{sym_name = "every_clause", function_type = (tensor<4x16x8xf16>, tensor<2x32x16xf16>, tensor<2x24x32xf16>, tensor<4xi32>, tensor<1xi32>, tensor<4x8xf32>, tensor<4x8x32xi1>, tensor<4x8x32xf16>) -> ()}> ({
  ^bb0(%q: tensor<4x16x8xf16>, %k: tensor<2x32x16xf16>, %v: tensor<2x24x32xf16>, %last: tensor<4xi32>, %offset: tensor<1xi32>, %sinks: tensor<4x8xf32>, %seen: tensor<4x8x32xi1>, %bias: tensor<4x8x32xf16>):
    %out, %lse = "rock.attention"(%q, %k, %v, %bias, %seen, %last, %offset, %sinks) <{qTransposed, kTransposed, slidingWindowSize = 3 : i32, causal, localWindow = array<i32: 5, -1>, vTransposed, splitKV = 1 : i32, numHeadsQ = 4 : i32, softmaxType = f32, oTransposed, numHeadsKV = 2 : i32, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 1, 1>}> ({
    ^bb0(%score: f32, %narrow: f16):
      %wide = "rock.convert"(%narrow) : (f16) -> f32
      %sum = "arith.addf"(%score, %wide) <{fastmath = #arith.fastmath<none>}> : (f32, f32) -> f32
      "rock.yield"(%sum) : (f32) -> ()
    }, {
    ^bb0(%is_seen: i1):
      %row = "rock.index"() <{axis = 1 : i64}> : () -> i32
      %key = "rock.index"() <{axis = 2 : i64}> : () -> i32
      %is_own = "arith.cmpi"(%row, %key) <{predicate = 0 : i64}> : (i32, i32) -> i1
      %visible = "arith.ori"(%is_seen, %is_own) : (i1, i1) -> i1
      "rock.yield"(%visible) : (i1) -> ()
    }) {vendor.note = "kept"} : (tensor<4x16x8xf16>, tensor<2x32x16xf16>, tensor<2x24x32xf16>, tensor<4x8x32xf16>, tensor<4x8x32xi1>, tensor<4xi32>, tensor<1xi32>, tensor<4x8xf32>) -> (tensor<4x24x8xf16>, tensor<4x8xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{sym_name = "wide_window", function_type = (tensor<?x1x16xbf16>, tensor<?x16x32xbf16>, tensor<?x32x16xbf16>, tensor<?xi32>) -> ()}> ({
  ^bb0(%q: tensor<?x1x16xbf16>, %k: tensor<?x16x32xbf16>, %v: tensor<?x32x16xbf16>, %last: tensor<?xi32>):
    %out = "rock.attention"(%q, %k, %v, %last) <{slidingWindowSize = 2147483647 : i32, numHeadsQ = 1 : i32, splitKV = 1 : i32, numHeadsKV = 1 : i32, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 1, 0, 0>}> ({
    }, {
    }) : (tensor<?x1x16xbf16>, tensor<?x16x32xbf16>, tensor<?x32x16xbf16>, tensor<?xi32>) -> tensor<?x1x16xbf16>
    %chunks, %lse = "rock.gridwise_attention"(%q, %k, %v, %last) <{slidingWindowSize = 33 : i32, splitKV = 4 : i32, numHeadsQ = 1 : i32, schedule = #rock.schedule<rows = 16, keys = 32, stages = 3, splits = 2>, arch = "sm_90", enableSoftmax = true, numHeadsKV = 1 : i32, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 1, 0, 0>}> ({
    }, {
    }) : (tensor<?x1x16xbf16>, tensor<?x16x32xbf16>, tensor<?x32x16xbf16>, tensor<?xi32>) -> (tensor<?x1x16xbf16>, tensor<?x1xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{sym_name = "no_softmax", function_type = (tensor<8x16xf16>, tensor<16x32xf16>, tensor<32x24xf16>) -> ()}> ({
  ^bb0(%a: tensor<8x16xf16>, %b: tensor<16x32xf16>, %c: tensor<32x24xf16>):
    %out = "rock.gemm_elementwise_gemm"(%a, %b, %c) <{numHeadsQ = 1 : i32, splitKV = 1 : i32, numHeadsKV = 1 : i32, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0>}> ({
    ^bb0(%product: f32):
      %squashed = "math.tanh"(%product) <{fastmath = #arith.fastmath<none>}> : (f32) -> f32
      "rock.yield"(%squashed) : (f32) -> ()
    }, {
    }) : (tensor<8x16xf16>, tensor<16x32xf16>, tensor<32x24xf16>) -> tensor<8x24xf16>
    %tiled = "rock.gridwise_attention"(%a, %b, %c) <{numHeadsQ = 1 : i32, enableSoftmax = false, splitKV = 1 : i32, numHeadsKV = 1 : i32, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0>}> ({
    }, {
    }) : (tensor<8x16xf16>, tensor<16x32xf16>, tensor<32x24xf16>) -> tensor<8x24xf16>
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{sym_name = "views", function_type = (tensor<?x8xf32>, index) -> ()}> ({
  ^bb0(%x: tensor<?x8xf32>, %n: index):
    %repeated = "rock.view"(%x) <{map = affine_map<(d0, d1) -> ((d0 floordiv 2), d1)>, operandSegmentSizes = array<i32: 1, 0, 0>}> : (tensor<?x8xf32>) -> tensor<4x8xf32>
    %shifted = "rock.view"(%x, %n, %n) <{map = affine_map<(d0)[s0] -> ((d0 + s0), 3)>, operandSegmentSizes = array<i32: 1, 1, 1>}> : (tensor<?x8xf32>, index, index) -> tensor<?xf32>
    %positions = "rock.iota"(%n) : (index) -> tensor<?xi64>
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()
