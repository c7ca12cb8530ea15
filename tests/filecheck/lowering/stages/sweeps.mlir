// RUN: actc-opt %s --split-input-file --pass-pipeline=form-stages | filecheck %s
// RUN: actc-opt %s --split-input-file --pass-pipeline=make-loops | filecheck %s --check-prefix=LOOPS

// What is sorted is computed straight into the array that it is sorted in.
// CHECK-LABEL: @top
// CHECK-NEXT:  stage.sweep domain(m, n) kind(sort) along(1) only(n - 10)
// CHECK:       act.abs
// CHECK-NOT:   stage.map
// LOOPS:       vec.store
// LOOPS:       scf.for
// LOOPS:       vec.sort
// LOOPS-LABEL: @top
func.func @top(%x: !arr.array<f32[m, n]>) -> !arr.array<f32[m, n]> {
  %sizes = act.abs %x : !arr.array<f32[m, n]>
  %y = arr.sort %sizes only(n - 10) : !arr.array<f32[m, n]>
  func.return %y : !arr.array<f32[m, n]>
}

// -----

// A scan that only adds up is a sweep, along the axis that its source has for the steps.
// CHECK-LABEL: @cumsum
// CHECK-NEXT:  stage.sweep domain(m, n) kind(add) along(1)
// CHECK-NEXT:  stage.read %x at(i0 * n + i1)
// CHECK-NOT:   stage.map
// LOOPS-LABEL: @cumsum
// LOOPS-NOT:   scf.for
func.func @cumsum(%x: !arr.array<f32[m, n]>) -> !arr.array<f32[m, n]> {
  %zero = act.constant value(-0.0) : f32
  %start = arr.gather %zero map([]) : !arr.array<f32[m]>
  %steps = arr.gather %x map([i1, i0]) : !arr.array<f32[n, m]>
  %last, %totals = arr.scan %start, %steps length(n) carries(1) : !arr.array<f32[m]>, !arr.array<f32[n, m]> {
  ^bb0(%total: !arr.array<f32[m]>, %column: !arr.array<f32[m]>):
    %next = act.add %total, %column : !arr.array<f32[m]>
    act.yield %next, %next
  }
  %y = arr.gather %totals map([i1, i0]) : !arr.array<f32[m, n]>
  func.return %y : !arr.array<f32[m, n]>
}

// -----

// Short lines are sorted eight apart, so that no load overlaps the store before it.
// CHECK-LABEL: @short
// CHECK-NEXT:  stage.sweep domain(m, 6) kind(sort) along(1)
// LOOPS:       %[[APART:.*]] = act.constant value(8)
// LOOPS:       scf.for {{.*}} to %[[APART]] step
// LOOPS:       scf.for {{.*}} step %[[APART]]
// LOOPS:       vec.sort
// LOOPS-LABEL: @short
func.func @short(%x: !arr.array<f32[m, 6]>) -> !arr.array<f32[m, 6]> {
  %y = arr.sort %x : !arr.array<f32[m, 6]>
  func.return %y : !arr.array<f32[m, 6]>
}
