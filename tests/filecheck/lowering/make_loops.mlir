// RUN: actc-opt %s --pass-pipeline='make-loops' | filecheck %s
// A softmax is one group of loops, which keeps only a row of its exponentials.

// CHECK:     act.memory = #act.exprs<0, 4160>
// CHECK:     vec.parallel
// CHECK:     kinds(add)
// CHECK-NOT: vec.parallel
func.func @f(%x: !arr.array<f32[n, 1024]>) -> !arr.array<f32[n, 1024]> {
  %e = act.exp %x : !arr.array<f32[n, 1024]>
  %sum = arr.reduce %e kind(add) axes(1) : !arr.array<f32[n]>
  %spread = arr.gather %sum map([i0]) : !arr.array<f32[n, 1024]>
  %y = act.divide %e, %spread : !arr.array<f32[n, 1024]>
  func.return %y : !arr.array<f32[n, 1024]>
}
