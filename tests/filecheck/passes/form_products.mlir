// RUN: actc-opt %s --pass-pipeline='form-products{width=16}' | filecheck %s
// A sum of products of two broadcasts is a matrix product, with one side packed in padded panels.

// CHECK: arr.gather %b map([i2, 16 * i1 + i3] if 19 - 16 * i1 - i3 >= 0) : !arr.array<f32[1, 2, k, 16]>
// CHECK: arr.matmul {{.*}} : !arr.array<f32[1, m, 20]>
func.func @f(%a: !arr.array<f32[m, k]>, %b: !arr.array<f32[k, 20]>) -> !arr.array<f32[m, 20]> {
  %left = arr.gather %a map([i0, i2]) : !arr.array<f32[m, 20, k]>
  %right = arr.gather %b map([i2, i1]) : !arr.array<f32[m, 20, k]>
  %terms = act.product %left, %right : !arr.array<f32[m, 20, k]>
  %c = arr.reduce %terms kind(add) axes(2) : !arr.array<f32[m, 20]>
  func.return %c : !arr.array<f32[m, 20]>
}
