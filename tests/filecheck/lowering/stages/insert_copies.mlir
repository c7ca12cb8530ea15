// RUN: actc-opt %s --split-input-file --pass-pipeline=form-stages,insert-copies | filecheck %s

// An argument belongs to the caller, so an update gets a copy of it.
// CHECK-LABEL: @argument
// CHECK:       %[[COPY:.*]] = stage.map
// CHECK-NEXT:  stage.read %x
// CHECK:       stage.update %[[COPY]]
func.func @argument(%x: !arr.array<f32[100]>, %part: !arr.array<f32[10]>) -> !arr.array<f32[100]> {
  %y = arr.scatter %x, %part kind(set) map([i0]) : !arr.array<f32[100]>
  func.return %y : !arr.array<f32[100]>
}

// -----

// An array that nothing reads afterwards is updated where it is.
// CHECK-LABEL: @last_use
// CHECK:       %[[BASE:.*]] = stage.map
// CHECK-NOT:   stage.map
// CHECK:       stage.update %[[BASE]]
func.func @last_use(%x: !arr.array<f32[100]>, %part: !arr.array<f32[10]>) -> !arr.array<f32[100]> {
  %e = act.exp %x : !arr.array<f32[100]>
  %y = arr.scatter %e, %part kind(set) map([i0]) : !arr.array<f32[100]>
  func.return %y : !arr.array<f32[100]>
}

// -----

// An array that is still needed is not.
// CHECK-LABEL: @still_needed
// CHECK:       %[[BASE:.*]] = stage.map
// CHECK:       %[[COPY:.*]] = stage.map
// CHECK-NEXT:  stage.read %[[BASE]]
// CHECK:       %[[UPDATED:.*]] = stage.update %[[COPY]]
// CHECK:       func.return %[[BASE]], %[[UPDATED]]
func.func @still_needed(%x: !arr.array<f32[100]>, %part: !arr.array<f32[10]>) -> (!arr.array<f32[100]>, !arr.array<f32[100]>) {
  %e = act.exp %x : !arr.array<f32[100]>
  %y = arr.scatter %e, %part kind(set) map([i0]) : !arr.array<f32[100]>
  func.return %e, %y : !arr.array<f32[100]>, !arr.array<f32[100]>
}

// -----

// Each result has memory of its own.
// CHECK-LABEL: @returned_twice
// CHECK:       %[[FIRST:.*]] = stage.map
// CHECK:       %[[SECOND:.*]] = stage.map
// CHECK:       func.return %[[FIRST]], %[[SECOND]]
func.func @returned_twice(%x: !arr.array<f32[100]>) -> (!arr.array<f32[100]>, !arr.array<f32[100]>) {
  %e = act.exp %x : !arr.array<f32[100]>
  func.return %e, %e : !arr.array<f32[100]>, !arr.array<f32[100]>
}
