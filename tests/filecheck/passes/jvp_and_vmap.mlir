// RUN: actc-opt %s --pass-pipeline='differentiate,inline-suffix-passes' | filecheck %s
// Forward mode under vmap ends as whole-array arithmetic.

// CHECK-LABEL: func.func @f
// CHECK-NOT:   arr.vmap
// CHECK:       act.cos %x : !arr.array<f32[n]>
// CHECK-NOT:   ad.
func.func @f(%x: !arr.array<f32[n]>, %dx: f32) -> !arr.array<f32[n]> {
  %all = arr.vmap %x length(n) : !arr.array<f32[n]> {
  ^bb0(%one: f32):
    %y, %dy = ad.jvp %one, %dx : f32, f32 {
    ^bb1(%a: f32):
      %b = act.sin %a : f32
      act.yield %b
    }
    act.yield %dy
  }
  func.return %all : !arr.array<f32[n]>
}
