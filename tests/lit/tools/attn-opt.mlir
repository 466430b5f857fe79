// A pass's flag leaves the file name after it alone, and passes run in the order given.
// RUN: attn-opt --cse %s -p canonicalize -dce --time-passes 2> %t.log | filecheck %s
// RUN: filecheck %s --check-prefix=ORDER < %t.log
// ORDER: // cse:
// ORDER-NEXT: // canonicalize:
// ORDER-NEXT: // dce:

// Any file name will do, and a failed run leaves the output as it was.
// RUN: attn-opt - --cse -o %t.txt < %s
// RUN: echo "tosa.nothing" | not attn-opt -o %t.txt 2>&1 | filecheck %s --check-prefix=STDIN
// RUN: attn-opt %t.txt | filecheck %s
// STDIN: <stdin>:1:1: error: unknown operation 'tosa.nothing'
// STDIN-NOT: {{.}}

// RUN: not attn-opt %s --cs 2>&1 | filecheck %s --check-prefix=PASS
// PASS: attn-opt: error: unknown pass or option 'cs'; did you mean 'cse'?

// RUN: not attn-opt %t.missing 2>&1 | filecheck %s --check-prefix=MISSING
// MISSING: .missing: error: cannot read the file: No such file or directory

// The clean-up passes tell 0 from -0, and keep -inf.
// CHECK: %zero = arith.constant dense<0.000000e+00>
// CHECK-NEXT: %minus_zero = arith.constant dense<-0.000000e+00>
// CHECK-NEXT: %fill = "tosa.const"() <{values = dense<0xFF800000> : tensor<65536x65536xf32>}>
// CHECK-NEXT: return %zero, %minus_zero, %fill, %fill
!small = tensor<2xf32>
!huge = tensor<65536x65536xf32>
func.func @constants() -> (!small, !small, !huge, !huge) {
  %zero = arith.constant dense<0.0> : !small
  %minus_zero = arith.constant dense<-0.0> : !small
  %fill = "tosa.const"() <{values = dense<0xFF800000> : !huge}> : () -> !huge
  %again = "tosa.const"() <{values = dense<"0x000080FF"> : !huge}> : () -> !huge
  %dead = tosa.exp %fill : (!huge) -> !huge
  return %zero, %minus_zero, %fill, %again : !small, !small, !huge, !huge
}
