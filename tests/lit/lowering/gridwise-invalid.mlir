// RUN: attn-opt %s --split-input-file --verify-diagnostics --gridwise-to-blockwise | filecheck %s

// -----

func.func @f(%q: tensor<2x64x64xf16>, %k: tensor<2x64x64xf16>, %v: tensor<2x64x64xf16>) -> tensor<2x64x64xf16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention has no schedule and arch: run rock-to-gridwise first
  %out = rock.gridwise_attention {
    qk = %q * tr %k : tensor<2x64x64xf16>, tensor<2x64x64xf16>
    softmax(qk) * %v : tensor<2x64x64xf16>
  } {enableSoftmax = true} -> tensor<2x64x64xf16>
  return %out : tensor<2x64x64xf16>
}

// -----

func.func @f(%q: tensor<2x64x64xf16>, %k: tensor<2x64x64xf16>, %v: tensor<2x64x64xf16>) -> tensor<2x64x64xf16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: unknown arch 'gfx803': choose from sm_80,
  %out = rock.gridwise_attention {
    qk = %q * tr %k : tensor<2x64x64xf16>, tensor<2x64x64xf16>
    softmax(qk) * %v : tensor<2x64x64xf16>
  } {arch = "gfx803", enableSoftmax = true, schedule = #rock.schedule<rows = 64, keys = 64>} -> tensor<2x64x64xf16>
  return %out : tensor<2x64x64xf16>
}

// -----

func.func @f(%q: tensor<2x1024x64xf16>, %k: tensor<2x1024x64xf16>, %v: tensor<2x1024x64xf16>) -> tensor<2x1024x64xf16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: its kind of schedule cannot serve this problem on sm_80
  %out = rock.gridwise_attention {
    qk = %q * tr %k : tensor<2x1024x64xf16>, tensor<2x1024x64xf16>
    softmax(qk) * %v : tensor<2x1024x64xf16>
  } {arch = "sm_80", enableSoftmax = true, schedule = #rock.schedule<rows = 128, keys = 64, descriptors = 1, consumers = 2>} -> tensor<2x1024x64xf16>
  return %out : tensor<2x1024x64xf16>
}

// -----

// There is no window.
func.func @f(%q: tensor<2x4096x64xf16>, %k: tensor<2x4096x64xf16>, %v: tensor<2x4096x64xf16>) -> tensor<2x4096x64xf16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: its kind of schedule cannot serve this problem on sm_90
  %out = rock.gridwise_attention {
    qk = %q * tr %k : tensor<2x4096x64xf16>, tensor<2x4096x64xf16>
    softmax(qk) * %v : tensor<2x4096x64xf16>
  } {arch = "sm_90", enableSoftmax = true, schedule = #rock.schedule<rows = 64, keys = 16, band = 1>} -> tensor<2x4096x64xf16>
  return %out : tensor<2x4096x64xf16>
}

// -----

// Only the parts of a softmax are merged.
func.func @f(%q: tensor<2x16x64xf16>, %k: tensor<2x1024x64xf16>, %v: tensor<2x1024x64xf16>) -> tensor<2x16x64xf16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: error: rock.gridwise_attention: its kind of schedule cannot serve this problem on sm_90
  %out = rock.gridwise_attention {
    qk = %q * tr %k : tensor<2x16x64xf16>, tensor<2x1024x64xf16>
    qk * %v : tensor<2x1024x64xf16>
  } {arch = "sm_90", enableSoftmax = false, schedule = #rock.schedule<rows = 16, keys = 64, splits = 2>} -> tensor<2x16x64xf16>
  return %out : tensor<2x16x64xf16>
}
