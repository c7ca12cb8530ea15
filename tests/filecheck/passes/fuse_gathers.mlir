// RUN: actc-opt %s --pass-pipeline='fuse-gather-scatter' | filecheck %s
// Two gathers become one, which keeps the middle array's bounds unless they are proved.

// CHECK-LABEL: func.func @bounds_stay
// CHECK-NEXT:  arr.gather %x map([2 * i0 + 2] if 2 - i0 >= 0)
// CHECK-NEXT:  func.return
func.func @bounds_stay(%x: !arr.array<f32[99]>) -> !arr.array<f32[5]> {
  %a = arr.gather %x map([2 * i0] if 98 >= 2 * i0) : !arr.array<f32[4]>
  %b = arr.gather %a map([i0 + 1] if i0 + 1 >= 0 and 3 >= i0 + 1) : !arr.array<f32[5]>
  func.return %b : !arr.array<f32[5]>
}
// CHECK-LABEL: func.func @reshapes_cancel
// CHECK-NEXT:  func.return %x
func.func @reshapes_cancel(%x: !arr.array<f32[n, m]>) -> !arr.array<f32[n, m]> {
  %a = arr.gather %x map([floordiv(i0, m), i0 - m * floordiv(i0, m)]) : !arr.array<f32[n * m]>
  %b = arr.gather %a map([i0 * m + i1]) : !arr.array<f32[n, m]>
  func.return %b : !arr.array<f32[n, m]>
}
