// RUN: actc-opt %s | actc-opt - | filecheck %s
// RUN: actc-opt %s --print-op-generic | actc-opt - | filecheck %s
// Elementwise ops mix arrays and scalars, and constants keep every bit through text.

func.func @f(%x: !arr.array<f32[n, 2 * m + 1]>) -> (!arr.array<f32[n, 2 * m + 1]>, f32, f32) {
  // CHECK: act.constant value(-0.0) : f32
  %zero = act.constant value(-0.0) : f32
  // CHECK: act.constant value(-inf) : f32
  %low = act.constant value(-inf) : f32
  // CHECK: act.less %x, %zero : !arr.array<i1[n, 2 * m + 1]>
  %below = act.less %x, %zero : !arr.array<i1[n, 2 * m + 1]>
  // CHECK: act.gelu %x exact
  %smooth = act.gelu %x exact : !arr.array<f32[n, 2 * m + 1]>
  %y = act.select %below, %smooth, %x : !arr.array<f32[n, 2 * m + 1]>
  %i = act.constant value(2) : i64
  // CHECK: act.lookup %i table(12582912.0, nan, 1.0e-45)
  %entry = act.lookup %i table(12582912.0, nan, 1.0e-45) : f32
  func.return %y, %low, %entry : !arr.array<f32[n, 2 * m + 1]>, f32, f32
}
