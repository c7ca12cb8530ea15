// RUN: actc-opt %s --pass-pipeline='expand-math' | filecheck %s
// A value and its slope share one exponential, so 2^k is built once.

// CHECK:     act.shift_left
// CHECK-NOT: act.shift_left
// CHECK-NOT: act.tanh
func.func @f(%x: f32) -> (f32, f32) {
  %y = act.tanh %x : f32
  %slope = act.tanh_slope %x : f32
  func.return %y, %slope : f32, f32
}
