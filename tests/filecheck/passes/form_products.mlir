// RUN: actc-opt %s --pass-pipeline='form-products{width=32}' | filecheck %s
// RUN: actc-opt %s --pass-pipeline='form-products{width=32},form-stages,fuse-stages,outline-kernels,choose-schedule' | filecheck %s --check-prefix=SCHEDULE
// The released name forms contractions, and its width becomes that of the product's panels.

// CHECK: arr.contract {{.*}} : !arr.array<f32[1, m, 100]>
// SCHEDULE: stage.product {{.*}} vector [i2] 32
func.func @f(%a: !arr.array<f32[m, k]>, %b: !arr.array<f32[k, 100]>) -> !arr.array<f32[m, 100]> {
  %left = arr.gather %a map([i0, i2]) : !arr.array<f32[m, 100, k]>
  %right = arr.gather %b map([i2, i1]) : !arr.array<f32[m, 100, k]>
  %terms = act.product %left, %right : !arr.array<f32[m, 100, k]>
  %c = arr.reduce %terms kind(add) axes(2) : !arr.array<f32[m, 100]>
  func.return %c : !arr.array<f32[m, 100]>
}
