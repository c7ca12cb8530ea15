// RUN: actc-opt %s --split-input-file --pass-pipeline='make-loops{target=avx2},expand-math,vectorize,advise-compiler' | filecheck %s

// A product's inner loop is to be unrolled.
// CHECK: act.unroll = #act.integer<4>
// CHECK: func.func @product
func.func @product(%a: !arr.array<f32[1, 6, 64]>, %b: !arr.array<f32[1, 64, 32]>) -> !arr.array<f32[1, 6, 32]> {
  %c = arr.contract %a, %b : !arr.array<f32[1, 6, 32]>
  func.return %c : !arr.array<f32[1, 6, 32]>
}

// -----

// A long loop with two results is short of registers.
// CHECK:     func.func private {{.*}} act.crowded = #act.integer<1>
// CHECK-NOT: act.unroll
func.func @two_results(%x: !arr.array<f32[n]>) -> (!arr.array<f32[n]>, !arr.array<f32[n]>) {
  %a = act.exp %x : !arr.array<f32[n]>
  %b = act.tanh %x : !arr.array<f32[n]>
  func.return %a, %b : !arr.array<f32[n]>, !arr.array<f32[n]>
}

// -----

// A product of integers is marked, since GCC needs an option to keep its sums in registers.
// CHECK: func.func private {{.*}} act.dots = #act.integer<1>
func.func @pairs(%a: !arr.array<i32[1, 6, 64]>, %b: !arr.array<i32[1, 64, 32]>) -> !arr.array<i32[1, 6, 32]> {
  %c = arr.contract %a, %b pairs : !arr.array<i32[1, 6, 32]>
  func.return %c : !arr.array<i32[1, 6, 32]>
}
