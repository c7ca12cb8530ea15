// RUN: actc-opt %s --split-input-file --pass-pipeline=form-stages | filecheck %s

// A chain of elementwise ops is one stage, and a view is only the address of a read.
// CHECK-LABEL: @chain
// CHECK:       stage.map domain(8, n)
// CHECK-NEXT:  stage.read %x at(i0 + 8 * i1)
// CHECK-NEXT:  act.exp
// CHECK-NEXT:  act.tanh
// CHECK-NOT:   stage.map
func.func @chain(%x: !arr.array<f32[n, 8]>) -> !arr.array<f32[8, n]> {
  %turned = arr.gather %x map([i1, i0]) : !arr.array<f32[8, n]>
  %e = act.exp %turned : !arr.array<f32[8, n]>
  %y = act.tanh %e : !arr.array<f32[8, n]>
  func.return %y : !arr.array<f32[8, n]>
}

// -----

// A cheap value that is used twice is computed twice.
// CHECK-LABEL: @cheap
// CHECK:       stage.map
// CHECK:       act.add
// CHECK:       act.exp
// CHECK:       stage.map
// CHECK:       act.add
// CHECK:       act.tanh
// CHECK-NOT:   stage.map
func.func @cheap(%x: !arr.array<f32[n]>) -> (!arr.array<f32[n]>, !arr.array<f32[n]>) {
  %twice = act.add %x, %x : !arr.array<f32[n]>
  %a = act.exp %twice : !arr.array<f32[n]>
  %b = act.tanh %twice : !arr.array<f32[n]>
  func.return %a, %b : !arr.array<f32[n]>, !arr.array<f32[n]>
}

// -----

// A dear value that is used twice is stored.
// CHECK-LABEL:   @dear
// CHECK:         %[[STORED:.*]] = stage.map
// CHECK:         act.exp
// CHECK-NOT:     act.exp
// CHECK-COUNT-2: stage.read %[[STORED]]
func.func @dear(%x: !arr.array<f32[n]>) -> (!arr.array<f32[n]>, !arr.array<f32[n]>) {
  %e = act.exp %x : !arr.array<f32[n]>
  %a = act.add %e, %x : !arr.array<f32[n]>
  %b = act.subtract %e, %x : !arr.array<f32[n]>
  func.return %a, %b : !arr.array<f32[n]>, !arr.array<f32[n]>
}

// -----

// A scatter updates its base. Where data chooses the address, two points may share one.
// CHECK-LABEL: @scatter
// CHECK:       stage.update %base domain(m) kind(add) at(v0)
// CHECK-NOT:   unique
// CHECK-SAME:  key(v0, n)
func.func @scatter(%base: !arr.array<f32[n]>, %values: !arr.array<f32[m]>, %where: !arr.array<i64[m]>) -> !arr.array<f32[n]> {
  %y = arr.scatter %base, %values, %where kind(add) map([v0] if v0 >= 0 and n >= v0 + 1) : !arr.array<f32[n]>
  func.return %y : !arr.array<f32[n]>
}

// -----

// A last axis that merges two is split again, so that no lane divides.
// CHECK-LABEL: @merged_heads
// CHECK:       stage.map domain(64, 4, 32)
// CHECK-NEXT:  stage.read %x at(32 * i0 + 2048 * i1 + i2)
func.func @merged_heads(%x: !arr.array<f32[4, 64, 32]>) -> !arr.array<f32[64, 128]> {
  %y = arr.gather %x map([floordiv(i1, 32), i0, i1 - 32 * floordiv(i1, 32)]) : !arr.array<f32[64, 128]>
  func.return %y : !arr.array<f32[64, 128]>
}
