// RUN: actc-opt %s --split-input-file --pass-pipeline=form-stages,outline-kernels | filecheck %s

// Two layers of the same shape share one kernel, whichever lines they come from.
// CHECK:      func.func private @[[KERNEL:.*]](
// CHECK-NOT:  func.func private
// CHECK:      func.func @equal
// CHECK-NEXT: func.call @[[KERNEL]](%x, %v) {{.*}} loc("model.py":1:0)
// CHECK-NEXT: func.call @[[KERNEL]]({{.*}}, %w) {{.*}} loc("model.py":2:0)
func.func @equal(%x: !arr.array<f32[1, n, 64]>, %v: !arr.array<f32[1, 64, 64]>, %w: !arr.array<f32[1, 64, 64]>) -> !arr.array<f32[1, n, 64]> {
  %a = arr.contract %x, %v : !arr.array<f32[1, n, 64]> loc("model.py":1:0)
  %b = arr.contract %a, %w : !arr.array<f32[1, n, 64]> loc("model.py":2:0)
  func.return %b : !arr.array<f32[1, n, 64]>
}

// -----

// Kernels that differ only in the sign of a zero are two.
// CHECK-COUNT-2: func.func private
// CHECK:         func.func @unequal
func.func @unequal(%x: !arr.array<f32[n]>) -> (!arr.array<f32[n]>, !arr.array<f32[n]>) {
  %plus = act.constant value(0.0) : f32
  %minus = act.constant value(-0.0) : f32
  %a = act.multiply %x, %plus : !arr.array<f32[n]>
  %b = act.multiply %x, %minus : !arr.array<f32[n]>
  func.return %a, %b : !arr.array<f32[n]>, !arr.array<f32[n]>
}

// -----

// A kernel's name is none that the module has.
// CHECK: func.func private @kernel1
// CHECK: func.func @kernel0
func.func @kernel0(%x: !arr.array<f32[n]>) -> !arr.array<f32[n]> {
  %y = act.exp %x : !arr.array<f32[n]>
  func.return %y : !arr.array<f32[n]>
}
