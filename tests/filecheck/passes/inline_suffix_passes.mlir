// RUN: actc-opt %s --pass-pipeline='builtin.module(differentiate,func.func(inline-suffix-passes,cse,dce))' | filecheck %s
// The gradient of GELU is its slope times the cotangent, with no tape left.

// CHECK-LABEL: func.func @gelu_vjp
// CHECK-NEXT:  [[SLOPE:%.*]] = act.gelu_slope %x
// CHECK-NEXT:  act.scale %dy, [[SLOPE]]
// CHECK-NEXT:  func.return
func.func @gelu_vjp(%x: !arr.array<f32[n]>, %dy: !arr.array<f32[n]>) -> !arr.array<f32[n]> {
  %y, %tape = ad.forward %x : !arr.array<f32[n]>, !ad.tape {
  ^bb0(%a: !arr.array<f32[n]>):
    %b = act.gelu %a : !arr.array<f32[n]>
    act.yield %b
  }
  %dx = ad.reverse %tape, %dy : !arr.array<f32[n]>
  func.return %dx : !arr.array<f32[n]>
}
