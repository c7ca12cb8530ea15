// RUN: actc-opt %s --split-input-file --pass-pipeline=form-stages,recompute-scores | filecheck %s
// RUN: actc-opt %s --split-input-file --pass-pipeline=form-stages,recompute-scores,fuse-stages | filecheck %s --check-prefix=FUSED

// What needs the weights after their first product is over gets its own. The rows' sums are kept.
// CHECK-LABEL: @again
// CHECK:       stage.product domain(1, n, n, 16)
// CHECK:       act.exp
// CHECK:       stage.reduction
// CHECK:       stage.product domain(1, n, 16, n) :
// CHECK:       stage.product domain(1, n, n, 16)
// CHECK:       act.exp
// CHECK-NOT:   stage.reduction
// CHECK:       stage.product domain(1, n, 16, n) across
// FUSED-LABEL: @again
// FUSED-NOT:   stage.group {{.*}}n, n]
// FUSED:       func.return
func.func @again(%q: !arr.array<f32[1, n, 16]>, %k: !arr.array<f32[1, 16, n]>) -> !arr.array<f32[1, n, 16]> {
  %scores = arr.contract %q, %k : !arr.array<f32[1, n, n]>
  %e = act.exp %scores : !arr.array<f32[1, n, n]>
  %sum = arr.reduce %e kind(add) axes(2) : !arr.array<f32[1, n]>
  %spread = arr.gather %sum map([0, i1]) : !arr.array<f32[1, n, n]>
  %weights = act.divide %e, %spread : !arr.array<f32[1, n, n]>
  %mixed = arr.contract %weights, %q : !arr.array<f32[1, n, 16]>
  %turned = arr.gather %weights map([0, i2, i1]) : !arr.array<f32[1, n, n]>
  %back = arr.contract %turned, %mixed : !arr.array<f32[1, n, 16]>
  func.return %back : !arr.array<f32[1, n, 16]>
}

// -----

// Scores that are returned must be whole, so they are computed once.
// CHECK-LABEL: @returned
// CHECK:       stage.product domain(1, n, n, 16)
// CHECK-NOT:   across
// CHECK-NOT:   stage.product domain(1, n, n, 16)
// FUSED-LABEL: @returned
func.func @returned(%q: !arr.array<f32[1, n, 16]>, %k: !arr.array<f32[1, 16, n]>) -> (!arr.array<f32[1, n, n]>, !arr.array<f32[1, n]>, !arr.array<f32[1, n, 16]>) {
  %scores = arr.contract %q, %k : !arr.array<f32[1, n, n]>
  %sum = arr.reduce %scores kind(add) axes(2) : !arr.array<f32[1, n]>
  %turned = arr.gather %scores map([0, i2, i1]) : !arr.array<f32[1, n, n]>
  %back = arr.contract %turned, %q : !arr.array<f32[1, n, 16]>
  func.return %scores, %sum, %back : !arr.array<f32[1, n, n]>, !arr.array<f32[1, n]>, !arr.array<f32[1, n, 16]>
}
