// RUN: actc-opt %s --pass-pipeline='make-loops{target=cuda}' | filecheck %s
// A team's threads add their own runs, exchange totals within each warp, and then meet in shared memory.

// CHECK:         scf.for
// CHECK:         grid.load {{.*}} : f32, f32, f32, f32
// CHECK-COUNT-5: grid.exchange
// CHECK:         grid.shared count(4)
// CHECK:         grid.barrier of(block)
// CHECK-COUNT-4: vec.load
// CHECK:         vec.store
func.func @f(%x: !arr.array<f32[n, 1024]>) -> !arr.array<f32[n]> {
  %y = arr.reduce %x kind(add) axes(1) : !arr.array<f32[n]>
  func.return %y : !arr.array<f32[n]>
}
