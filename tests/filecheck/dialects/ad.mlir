// RUN: actc-opt %s | actc-opt - | filecheck %s
// RUN: actc-opt %s --print-op-generic | actc-opt - | filecheck %s
// A reverse pass names its forward pass by the tape.

// CHECK: %y, %tape = ad.forward %x : !arr.array<f32[n]>, !ad.tape {
// CHECK: ad.reverse %tape, %dy
func.func @gelu_vjp(%x: !arr.array<f32[n]>, %dy: !arr.array<f32[n]>) -> !arr.array<f32[n]> {
  %y, %tape = ad.forward %x : !arr.array<f32[n]>, !ad.tape {
  ^bb0(%a: !arr.array<f32[n]>):
    %b = act.gelu %a : !arr.array<f32[n]>
    act.yield %b
  }
  %dx = ad.reverse %tape, %dy : !arr.array<f32[n]>
  func.return %dx : !arr.array<f32[n]>
}
