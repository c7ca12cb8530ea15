// RUN: actc-opt %s --pass-pipeline=form-stages,insert-copies,outline-kernels,choose-schedule,pack-operands,choose-schedule,bufferize,merge-kernels | filecheck %s
// Two products that differ only in how their right factors lie have two packings, and then one kernel.

// CHECK:         stage.product
// CHECK-NOT:     stage.product
// CHECK:         func.func @f
// CHECK-COUNT-2: func.call @{{.*}}(%w
// CHECK:         stage.repeat
// CHECK:         func.call @[[PRODUCT:kernel[0-9]+]](
// CHECK:         func.call @[[PRODUCT]](
func.func @f(%x: !arr.array<f32[1, 8, 32]>, %w: !arr.array<f32[1, 32, 32]>) -> !arr.array<f32[1, 8, 32]> {
  %turned = arr.gather %w map([0, i2, i1]) : !arr.array<f32[1, 32, 32]>
  %last = arr.scan %x carries(1) length(10) : !arr.array<f32[1, 8, 32]> {
  ^bb0(%state: !arr.array<f32[1, 8, 32]>):
    %a = arr.contract %state, %w : !arr.array<f32[1, 8, 32]>
    %b = arr.contract %a, %turned : !arr.array<f32[1, 8, 32]>
    act.yield %b
  }
  func.return %last : !arr.array<f32[1, 8, 32]>
}
