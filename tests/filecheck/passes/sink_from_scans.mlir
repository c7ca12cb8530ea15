// RUN: actc-opt %s --pass-pipeline='sink-from-scans' | filecheck %s
// An output that is only summed is computed after the loop, and an unused carry is dropped.

// CHECK:      arr.scan %h length(n) carries(1)
// CHECK:      act.yield
// CHECK:      act.multiply {{.*}}, %xs : !arr.array<f32[n]>
// CHECK-NEXT: arr.reduce
func.func @f(%h: f32, %xs: !arr.array<f32[n]>) -> f32 {
  %last, %idle, %ys = arr.scan %h, %h, %xs length(n) carries(2) : f32, f32, !arr.array<f32[n]> {
  ^bb0(%carry: f32, %other: f32, %x: f32):
    %next = act.sin %carry : f32
    %y = act.multiply %next, %x : f32
    act.yield %next, %other, %y
  }
  %sum = arr.reduce %ys kind(add) axes(0) : f32
  func.return %sum : f32
}
