// RUN: actc-opt %s --pass-pipeline='fuse-gather-scatter' | filecheck %s
// Two scatters become one, and an axis that a scatter ignores becomes a sum.

// CHECK-LABEL: func.func @two
// CHECK:       arr.scatter {{.*}}, %x map([floordiv(i0, 4)])
// CHECK-NOT:   arr.scatter
func.func @two(%x: !arr.array<f32[8]>) -> !arr.array<f32[2]> {
  %zero = act.constant value(0.0) : f32
  %four = arr.gather %zero map([]) : !arr.array<f32[4]>
  %two = arr.gather %zero map([]) : !arr.array<f32[2]>
  %a = arr.scatter %four, %x map([floordiv(i0, 2)]) : !arr.array<f32[4]>
  %b = arr.scatter %two, %a map([floordiv(i0, 2)]) : !arr.array<f32[2]>
  func.return %b : !arr.array<f32[2]>
}
// CHECK-LABEL: func.func @ignored
// CHECK-NEXT:  arr.reduce %x kind(add) axes(1)
// CHECK-NEXT:  func.return
func.func @ignored(%x: !arr.array<f32[n, 8]>) -> !arr.array<f32[n]> {
  %zero = act.constant value(0.0) : f32
  %base = arr.gather %zero map([]) : !arr.array<f32[n]>
  %a = arr.scatter %base, %x map([i0]) : !arr.array<f32[n]>
  func.return %a : !arr.array<f32[n]>
}
// A sum of negated numbers negates once. It subtracts from 0.0, so that a sum of zeros keeps its sign.
// CHECK-LABEL: func.func @negated
// CHECK:       [[SUM:%[0-9]+]] = arr.reduce %x kind(add) axes(0)
// CHECK:       act.subtract {{.*}}, [[SUM]]
func.func @negated(%x: !arr.array<f32[n, 8]>) -> !arr.array<f32[8]> {
  %a = act.negative %x : !arr.array<f32[n, 8]>
  %b = arr.reduce %a kind(add) axes(0) : !arr.array<f32[8]>
  func.return %b : !arr.array<f32[8]>
}
