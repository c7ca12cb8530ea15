// RUN: actc-opt %s --split-input-file --pass-pipeline='form-stages,insert-copies,fuse-stages,outline-kernels,choose-schedule{target=avx2}' | filecheck %s

// Contiguous axes are one vector loop, and a kernel that is over quickly stays on one thread.
// CHECK: act.schedule = #act.schedule<>
// CHECK: stage.map domain(30, 20) schedule(rows [i0, i1], vector [i0, i1])
func.func @small(%x: !arr.array<f32[30, 20]>) -> !arr.array<f32[30, 20]> {
  %y = act.exp %x : !arr.array<f32[30, 20]>
  func.return %y : !arr.array<f32[30, 20]>
}

// -----

// A sum joins the loops that compute its terms. The division must wait for it, in loops of its own.
// CHECK: stage.map domain(n, 1024) schedule(rows [i0], for [i0], vector [i1])
// CHECK: stage.reduction {{.*}} schedule(joined)
// CHECK: stage.map domain(n, 1024) schedule(rows [i0], for [i0], vector [i1])
func.func @softmax(%x: !arr.array<f32[n, 1024]>) -> !arr.array<f32[n, 1024]> {
  %e = act.exp %x : !arr.array<f32[n, 1024]>
  %sum = arr.reduce %e kind(add) axes(1) : !arr.array<f32[n]>
  %spread = arr.gather %sum map([i0]) : !arr.array<f32[n, 1024]>
  %y = act.divide %e, %spread : !arr.array<f32[n, 1024]>
  func.return %y : !arr.array<f32[n, 1024]>
}

// -----

// A transpose goes in blocks, so that each cache line is used up once it is fetched.
// CHECK: stage.map domain(512, 512) schedule(rows [i0], tile [i0] 16, vector [i1] 8, unroll [i0] 4)
func.func @transpose(%x: !arr.array<f32[512, 512]>) -> !arr.array<f32[512, 512]> {
  %y = arr.gather %x map([i1, i0]) : !arr.array<f32[512, 512]>
  func.return %y : !arr.array<f32[512, 512]>
}

// -----

// Each lane takes a whole point, since three coordinates would not fill a vector.
// CHECK: stage.map domain(n, 3) schedule(rows [i0], vector [i0], unroll [i1] 3)
func.func @points(%p: !arr.array<f32[n, 3]>, %s: !arr.array<f32[n]>) -> !arr.array<f32[n, 3]> {
  %spread = arr.gather %s map([i0]) : !arr.array<f32[n, 3]>
  %y = act.multiply %p, %spread : !arr.array<f32[n, 3]>
  func.return %y : !arr.array<f32[n, 3]>
}

// -----

// Where only the scale differs by coordinate, the points stay interleaved.
// CHECK: stage.map domain(n, 3) schedule(rows [i0], vector [i0, i1], cycle [i1])
func.func @channels(%p: !arr.array<f32[n, 3]>, %s: !arr.array<f32[3]>) -> !arr.array<f32[n, 3]> {
  %spread = arr.gather %s map([i1]) : !arr.array<f32[n, 3]>
  %y = act.multiply %p, %spread : !arr.array<f32[n, 3]>
  func.return %y : !arr.array<f32[n, 3]>
}

// -----

// Rows that data scatters may collide, so each thread owns a range of the result.
// CHECK: act.schedule = #act.schedule<owners, prefetch 131072>
func.func @scatter(%base: !arr.array<f32[n, 64]>, %values: !arr.array<f32[m, 64]>, %where: !arr.array<i64[m]>) -> !arr.array<f32[n, 64]> {
  %rows = arr.gather %where map([i0]) : !arr.array<i64[m, 64]>
  %y = arr.scatter %base, %values, %rows kind(add) map([v0, i1] if v0 >= 0 and n >= v0 + 1) : !arr.array<f32[n, 64]>
  func.return %y : !arr.array<f32[n, 64]>
}
