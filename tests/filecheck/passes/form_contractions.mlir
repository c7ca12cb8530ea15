// RUN: actc-opt %s --split-input-file --pass-pipeline=form-contractions | filecheck %s

// A sum of products of two matrices is a contraction, and nothing is packed yet.
// CHECK-LABEL: @matrices
// CHECK:       %[[LEFT:.*]] = arr.gather %a map([i1, i2]) : !arr.array<f32[1, m, k]>
// CHECK:       %[[RIGHT:.*]] = arr.gather %b map([i1, i2]) : !arr.array<f32[1, k, 100]>
// CHECK:       arr.contract %[[LEFT]], %[[RIGHT]] : !arr.array<f32[1, m, 100]>
// CHECK-NOT:   arr.reduce
func.func @matrices(%a: !arr.array<f32[m, k]>, %b: !arr.array<f32[k, 100]>) -> !arr.array<f32[m, 100]> {
  %left = arr.gather %a map([i0, i2]) : !arr.array<f32[m, 100, k]>
  %right = arr.gather %b map([i2, i1]) : !arr.array<f32[m, 100, k]>
  %terms = act.product %left, %right : !arr.array<f32[m, 100, k]>
  %c = arr.reduce %terms kind(add) axes(2) : !arr.array<f32[m, 100]>
  func.return %c : !arr.array<f32[m, 100]>
}

// -----

// An axis along which both factors vary, and which is kept, is the batch.
// CHECK-LABEL: @batched
// CHECK:       arr.contract {{.*}} : !arr.array<f32[5, 20, 30]>
func.func @batched(%a: !arr.array<f32[5, 20, 40]>, %b: !arr.array<f32[5, 40, 30]>) -> !arr.array<f32[5, 20, 30]> {
  %left = arr.gather %a map([i0, i1, i3]) : !arr.array<f32[5, 20, 30, 40]>
  %right = arr.gather %b map([i0, i3, i2]) : !arr.array<f32[5, 20, 30, 40]>
  %terms = act.product %left, %right : !arr.array<f32[5, 20, 30, 40]>
  %c = arr.reduce %terms kind(add) axes(3) : !arr.array<f32[5, 20, 30]>
  func.return %c : !arr.array<f32[5, 20, 30]>
}

// -----

// Dot products of rows use each element once, so they stay a reduction.
// CHECK-LABEL: @row_by_row
// CHECK-NOT:   arr.contract
// CHECK:       arr.reduce
func.func @row_by_row(%a: !arr.array<f32[50, 40]>, %b: !arr.array<f32[50, 40]>) -> !arr.array<f32[50]> {
  %terms = act.product %a, %b : !arr.array<f32[50, 40]>
  %c = arr.reduce %terms kind(add) axes(1) : !arr.array<f32[50]>
  func.return %c : !arr.array<f32[50]>
}

// -----

// The cotangent of an array that two products read is one sum of both. Each gets its own contraction.
// CHECK-LABEL:   @two_addends
// CHECK-COUNT-2: arr.contract
// CHECK:         act.add
func.func @two_addends(%a: !arr.array<f32[20, 40]>, %b: !arr.array<f32[40, 30]>, %c: !arr.array<f32[20, 40]>, %d: !arr.array<f32[40, 30]>) -> !arr.array<f32[20, 30]> {
  %0 = arr.gather %a map([i0, i2]) : !arr.array<f32[20, 30, 40]>
  %1 = arr.gather %b map([i2, i1]) : !arr.array<f32[20, 30, 40]>
  %2 = arr.gather %c map([i0, i2]) : !arr.array<f32[20, 30, 40]>
  %3 = arr.gather %d map([i2, i1]) : !arr.array<f32[20, 30, 40]>
  %first = act.product %0, %1 : !arr.array<f32[20, 30, 40]>
  %second = act.product %2, %3 : !arr.array<f32[20, 30, 40]>
  %terms = act.add %first, %second : !arr.array<f32[20, 30, 40]>
  %sum = arr.reduce %terms kind(add) axes(2) : !arr.array<f32[20, 30]>
  func.return %sum : !arr.array<f32[20, 30]>
}
