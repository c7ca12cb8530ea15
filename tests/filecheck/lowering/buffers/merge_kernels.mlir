// RUN: actc-opt %s --pass-pipeline=form-stages,outline-kernels,choose-schedule,pack-operands,choose-schedule,bufferize,merge-kernels | filecheck %s
// Two products that differ only in how their right factors lie have two packings, and then one kernel.

// CHECK:         stage.product
// CHECK-NOT:     stage.product
// CHECK:         func.func @f
// CHECK:         func.call @kernel2(%w
// CHECK:         func.call @kernel0(%x
// CHECK:         func.call @kernel3(%w
// CHECK:         func.call @kernel0(
func.func @f(%x: !arr.array<f32[1, 8, 32]>, %w: !arr.array<f32[1, 32, 32]>) -> !arr.array<f32[1, 8, 32]> {
  %a = arr.contract %x, %w : !arr.array<f32[1, 8, 32]>
  %turned = arr.gather %w map([0, i2, i1]) : !arr.array<f32[1, 32, 32]>
  %b = arr.contract %a, %turned : !arr.array<f32[1, 8, 32]>
  func.return %b : !arr.array<f32[1, 8, 32]>
}
