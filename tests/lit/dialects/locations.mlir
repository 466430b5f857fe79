// RUN: attn-opt %s --mlir-print-debuginfo | attn-opt --print-debuginfo | filecheck %s

#early = loc("model.py":1:2)

// CHECK: %x: i32 loc("x"("model.py":1:2))
func.func @f(%x: i32 loc(#argument)) {
  // CHECK-NEXT: loc("model.py":1:2)
  %0 = arith.addi %x, %x : i32 loc(#early)
  // CHECK-NEXT: loc(callsite("forward" at "model.py":1:2))
  %1 = arith.addi %x, %x : i32 loc(#late)
  // CHECK-NEXT: loc(fused<"cse">["a.py":3:4, unknown])
  %2 = arith.addi %x, %x : i32 loc(fused<"cse">["a.py":3:4, unknown])
  // CHECK-NEXT: loc(fused["a.py":3:4, "a.py":5:6, "a.py":7:0])
  %3 = arith.addi %x, %x : i32 loc(fused["a.py":3:4 to :9, "a.py":5:6 to 8:1, "a.py":7])
  // CHECK-NEXT: loc("caf\C3\A9.py":1:1)
  %4 = arith.addi %x, %x : i32 loc("caf\C3\A9.py":1:1)
  // An op with no location gets its place in this file.
  // CHECK-NEXT: locations.mlir":[[# @LINE + 1]]:3)
  return
}

#argument = loc("x"(#early))
#late = loc(callsite("forward" at #early))
