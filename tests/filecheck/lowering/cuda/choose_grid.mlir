// RUN: actc-opt %s --split-input-file --pass-pipeline='form-stages{partials=false},fuse-stages,outline-kernels,choose-grid' | filecheck %s

// An elementwise kernel is flat, and each thread takes 16 bytes.
// CHECK: #act.schedule<team 1, tile 256, flat>, act.grid = #act.exprs<floordiv(n + 1023, 1024), 256>
// CHECK: vector [i0] 4
func.func @flat(%x: !arr.array<f32[n]>) -> !arr.array<f32[n]> {
  %y = act.exp %x : !arr.array<f32[n]>
  func.return %y : !arr.array<f32[n]>
}

// -----

// A long row has a block to itself, and what its nests pass on stays in shared memory.
// CHECK: #act.schedule<team 128, tile 1, shared 4096>, act.grid = #act.exprs<n, 128>
func.func @long_rows(%x: !arr.array<f32[n, 1024]>) -> !arr.array<f32[n, 1024]> {
  %e = act.exp %x : !arr.array<f32[n, 1024]>
  %total = arr.reduce %e kind(add) axes(1) : !arr.array<f32[n]>
  %spread = arr.gather %total map([i0]) : !arr.array<f32[n, 1024]>
  %y = act.divide %e, %spread : !arr.array<f32[n, 1024]>
  func.return %y : !arr.array<f32[n, 1024]>
}

// -----

// Several short rows share a warp.
// CHECK: #act.schedule<team 8, tile 16>
func.func @short_rows(%x: !arr.array<f32[n, 64]>) -> !arr.array<f32[n]> {
  %y = arr.reduce %x kind(add) axes(1) : !arr.array<f32[n]>
  func.return %y : !arr.array<f32[n]>
}

// -----

// In a transpose, a warp takes four runs from each of eight rows.
// CHECK: act.grid = #act.exprs<8, 256>
// CHECK: vector [i0, i1] 4, patch [i0] 8
func.func @transpose(%x: !arr.array<f32[128, 60]>) -> !arr.array<f32[60, 128]> {
  %y = arr.gather %x map([i1, i0]) : !arr.array<f32[60, 128]>
  func.return %y : !arr.array<f32[60, 128]>
}
