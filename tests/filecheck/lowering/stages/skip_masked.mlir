// RUN: actc-opt %s --split-input-file --pass-pipeline=form-stages,fuse-stages,skip-masked | filecheck %s

// Queries and keys must be moderate and values finite, or else all n further columns count.
// CHECK-LABEL: @causal
// CHECK:       stage.read %q
// CHECK:       act.constant value(1024.0)
// CHECK:       stage.read %k
// CHECK:       act.constant value(1024.0)
// CHECK:       stage.read %v
// CHECK:       act.constant value(inf)
// CHECK:       %[[FURTHER:[0-9]+]] = stage.map domain() : i64
// CHECK:       stage.position value(n)
// CHECK:       stage.product domain(1, n, n, 16) skips(i2, n, 1)
// CHECK:       stage.read %[[FURTHER]]
// CHECK:       stage.map domain(n, n) skips(i1, n, 1)
// CHECK:       stage.reduction domain(n, n) skips(i1, n, 1)
// CHECK:       stage.product domain(1, n, 16, n) skips(i3, n, 1)
func.func @causal(%q: !arr.array<f32[1, n, 16]>, %k: !arr.array<f32[1, 16, n]>, %v: !arr.array<f32[1, n, 16]>) -> (!arr.array<f32[1, n]>, !arr.array<f32[1, n, 16]>) {
  %scores = arr.contract %q, %k : !arr.array<f32[1, n, n]>
  %ahead = arr.iota value(i2 - i1) : !arr.array<i64[1, n, n]>
  %zero = act.constant value(0) : i64
  %shown = act.less_equal %ahead, %zero : !arr.array<i1[1, n, n]>
  %fill = act.constant value(-inf) : f32
  %masked = act.select %shown, %scores, %fill : !arr.array<f32[1, n, n]>
  %e = act.exp %masked : !arr.array<f32[1, n, n]>
  %sum = arr.reduce %e kind(add) axes(2) : !arr.array<f32[1, n]>
  %mixed = arr.contract %e, %v : !arr.array<f32[1, n, 16]>
  func.return %sum, %mixed : !arr.array<f32[1, n]>, !arr.array<f32[1, n, 16]>
}

// -----

// exp(-5) is not 0.
// CHECK-LABEL: @soft
// CHECK-NOT:   skips
func.func @soft(%q: !arr.array<f32[1, n, 16]>, %k: !arr.array<f32[1, 16, n]>, %v: !arr.array<f32[1, n, 16]>) -> (!arr.array<f32[1, n]>, !arr.array<f32[1, n, 16]>) {
  %scores = arr.contract %q, %k : !arr.array<f32[1, n, n]>
  %ahead = arr.iota value(i2 - i1) : !arr.array<i64[1, n, n]>
  %zero = act.constant value(0) : i64
  %shown = act.less_equal %ahead, %zero : !arr.array<i1[1, n, n]>
  %fill = act.constant value(-5.0) : f32
  %masked = act.select %shown, %scores, %fill : !arr.array<f32[1, n, n]>
  %e = act.exp %masked : !arr.array<f32[1, n, n]>
  %sum = arr.reduce %e kind(add) axes(2) : !arr.array<f32[1, n]>
  %mixed = arr.contract %e, %v : !arr.array<f32[1, n, 16]>
  func.return %sum, %mixed : !arr.array<f32[1, n]>, !arr.array<f32[1, n, 16]>
}
