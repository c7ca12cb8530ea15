// RUN: not actc-opt %s --pass-pipeline=form-stages,outline-kernels,choose-schedule,bufferize 2>&1 | filecheck %s
// Without insert-copies, bufferize refuses to overwrite the caller's array.

// CHECK: error: an array here needs memory of its own; run insert-copies
func.func @f(%x: !arr.array<f32[100]>, %part: !arr.array<f32[10]>) -> !arr.array<f32[100]> {
  %y = arr.scatter %x, %part kind(set) map([i0]) : !arr.array<f32[100]>
  func.return %y : !arr.array<f32[100]>
}
