builtin.module {
  func.func @plain(%q: tensor<8x16xf32>, %k: tensor<16x32xf32>, %v: tensor<32x24xf32>) -> tensor<8x24xf32> {
    %out = rock.attention {
      qk = %q * %k : tensor<8x16xf32>, tensor<16x32xf32>
      softmax(qk) * %v : tensor<32x24xf32>
    } {numHeadsKV = 1 : i32, numHeadsQ = 1 : i32, splitKV = 1 : i32} -> tensor<8x24xf32>
    func.return %out : tensor<8x24xf32>
  }
  func.func @every_clause(%q: tensor<4x16x8xf16>, %k: tensor<2x32x16xf16>, %v: tensor<2x24x32xf16>, %last: tensor<4xi32>, %offset: tensor<1xi32>, %sinks: tensor<4x8xf32>, %seen: tensor<4x8x32xi1>, %bias: tensor<4x8x32xf16>) {
    %out, %lse = rock.attention {
      qk = tr %q * tr %k : tensor<4x16x8xf16>, tensor<2x32x16xf16>
      currentSeqLen = (%last : tensor<4xi32>)
      slidingWindowSize = 3
      prefixOffset = (%offset : tensor<1xi32>)
      causal
      localWindow = [5, -1]
      sinks = (%sinks : tensor<4x8xf32>)
      mask = elementwise otherIns(%seen : tensor<4x8x32xi1>) {
      ^bb0(%is_seen: i1):
        %row = rock.index 1
        %key = rock.index 2
        %is_own = arith.cmpi eq, %row, %key : i32
        %visible = arith.ori %is_seen, %is_own : i1
        rock.yield %visible : i1
      }
      qk = elementwise otherIns(%bias : tensor<4x8x32xf16>) {
      ^bb0(%score: f32, %narrow: f16):
        %wide = rock.convert %narrow : f16 to f32
        %sum = arith.addf %score, %wide : f32
        rock.yield %sum : f32
      }
      softmax(qk) * tr %v : tensor<2x24x32xf16>
    } {numHeadsKV = 2 : i32, numHeadsQ = 4 : i32, oTransposed, softmaxType = f32, splitKV = 1 : i32, vendor.note = "kept"} -> tensor<4x24x8xf16>, tensor<4x8xf32>
    func.return
  }
  func.func @wide_window(%q: tensor<?x1x16xbf16>, %k: tensor<?x16x32xbf16>, %v: tensor<?x32x16xbf16>, %last: tensor<?xi32>) {
    %out = rock.attention {
      qk = %q * %k : tensor<?x1x16xbf16>, tensor<?x16x32xbf16>
      currentSeqLen = (%last : tensor<?xi32>)
      slidingWindowSize = 2147483647
      softmax(qk) * %v : tensor<?x32x16xbf16>
    } {numHeadsKV = 1 : i32, numHeadsQ = 1 : i32, splitKV = 1 : i32} -> tensor<?x1x16xbf16>
    %chunks, %lse = rock.gridwise_attention {
      qk = %q * %k : tensor<?x1x16xbf16>, tensor<?x16x32xbf16>
      currentSeqLen = (%last : tensor<?xi32>)
      slidingWindowSize = 33
      softmax(qk) * %v : tensor<?x32x16xbf16>
    } {arch = "sm_90", enableSoftmax = true, numHeadsKV = 1 : i32, numHeadsQ = 1 : i32, schedule = #rock.schedule<rows = 16, keys = 32, stages = 3, splits = 2>, splitKV = 4 : i32} -> tensor<?x1x16xbf16>, tensor<?x1xf32>
    func.return
  }
  func.func @no_softmax(%a: tensor<8x16xf16>, %b: tensor<16x32xf16>, %c: tensor<32x24xf16>) {
    %out = rock.gemm_elementwise_gemm {
      ab = %a * %b : tensor<8x16xf16>, tensor<16x32xf16>
      ab = elementwise {
      ^bb0(%product: f32):
        %squashed = math.tanh %product : f32
        rock.yield %squashed : f32
      }
      ab * %c : tensor<32x24xf16>
    } {numHeadsKV = 1 : i32, numHeadsQ = 1 : i32, splitKV = 1 : i32} -> tensor<8x24xf16>
    %tiled = rock.gridwise_attention {
      qk = %a * %b : tensor<8x16xf16>, tensor<16x32xf16>
      qk * %c : tensor<32x24xf16>
    } {enableSoftmax = false, numHeadsKV = 1 : i32, numHeadsQ = 1 : i32, splitKV = 1 : i32} -> tensor<8x24xf16>
    func.return
  }
  func.func @views(%x: tensor<?x8xf32>, %n: index) {
    %repeated = rock.view %x by affine_map<(d0, d1) -> ((d0 floordiv 2), d1)> : tensor<?x8xf32> to tensor<4x8xf32>
    %shifted = rock.view %x by affine_map<(d0)[s0] -> ((d0 + s0), 3)> symbols(%n) sizes(%n) : tensor<?x8xf32> to tensor<?xf32>
    %positions = rock.iota %n : tensor<?xi64>
    func.return
  }
}
