// RUN: actc-opt %s --pass-pipeline='stabilize' | filecheck %s
// log(1 + exp(x)) becomes softplus, unless its ops are marked exact.

// CHECK-LABEL: func.func @f
// CHECK:       act.softplus %x
// CHECK:       act.log {{.*}} exact
func.func @f(%x: f32) -> (f32, f32) {
  %one = act.constant value(1.0) : f32
  %e = act.exp %x : f32
  %sum = act.add %e, %one : f32
  %y = act.log %sum : f32
  %kept = act.log %sum exact : f32
  func.return %y, %kept : f32, f32
}
