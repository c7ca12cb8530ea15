// RUN: actc-opt %s --pass-pipeline='make-loops{target=avx2}' | filecheck %s
// A product keeps the sums of six rows in registers while it adds their terms.

// CHECK:         vec.loop {{.*}} lanes(16)
// CHECK:         scf.for {{.*}} -> (f32, f32, f32, f32, f32, f32)
// CHECK-COUNT-6: act.fma
// CHECK-NEXT:    scf.yield
// CHECK-COUNT-6: vec.store
func.func @f(%a: !arr.array<f32[1, 6, 64]>, %b: !arr.array<f32[1, 64, 32]>) -> !arr.array<f32[1, 6, 32]> {
  %c = arr.contract %a, %b : !arr.array<f32[1, 6, 32]>
  func.return %c : !arr.array<f32[1, 6, 32]>
}
