// RUN: actc-opt %s --pass-pipeline='hoist-from-scans' | filecheck %s
// A product that does not wait for the carry is computed for all steps, before the loop.

// CHECK:     arr.reduce {{.*}} axes(1) : !arr.array<f32[n]>
// CHECK:     arr.scan
// CHECK-NOT: act.product
func.func @f(%h: f32, %xs: !arr.array<f32[n, 8]>, %w: !arr.array<f32[8]>) -> f32 {
  %last = arr.scan %h, %xs length(n) carries(1) : f32 {
  ^bb0(%carry: f32, %x: !arr.array<f32[8]>):
    %terms = act.product %x, %w : !arr.array<f32[8]>
    %dot = arr.reduce %terms kind(add) axes(0) : f32
    %next = act.multiply %carry, %dot : f32
    act.yield %next
  }
  func.return %last : f32
}
