// RUN: actc-opt %s --split-input-file --pass-pipeline='form-stages,fuse-stages,outline-kernels,choose-schedule{target=avx2}' | filecheck %s

// A small right factor is read where it lies, by six rows of two registers.
// CHECK: schedule(rows [i0, i1], vector [i2] 16, unroll [i1] 6) :
func.func @small(%a: !arr.array<f32[1, 40, 64]>, %b: !arr.array<f32[1, 64, 32]>) -> !arr.array<f32[1, 40, 32]> {
  %c = arr.contract %a, %b : !arr.array<f32[1, 40, 32]>
  func.return %c : !arr.array<f32[1, 40, 32]>
}

// -----

// A large one is packed in blocks that fill half of L2.
// CHECK: schedule(rows [i0, i1], tile [i2] 256, for [i1], vector [i2] 16, unroll [i1] 6, pack [i2])
func.func @large(%a: !arr.array<f32[1, 1000, 1000]>, %b: !arr.array<f32[1, 1000, 1000]>) -> !arr.array<f32[1, 1000, 1000]> {
  %c = arr.contract %a, %b : !arr.array<f32[1, 1000, 1000]>
  func.return %c : !arr.array<f32[1, 1000, 1000]>
}

// -----

// A few rows would not pay for a copy. They read eight rows of it side by side, and threads share the columns.
// CHECK: schedule(rows [i0, i1], tile [i2] 1024, tile [i3] 8, vector [i2] 16, unroll [i1] 4, threads [i2])
func.func @few_rows(%a: !arr.array<f32[1, 4, 1000]>, %b: !arr.array<f32[1, 1000, 4096]>) -> !arr.array<f32[1, 4, 4096]> {
  %c = arr.contract %a, %b : !arr.array<f32[1, 4, 4096]>
  func.return %c : !arr.array<f32[1, 4, 4096]>
}

// -----

// An epilogue makes the tiles short, so a factor that fits in L2 is packed once for them all.
// CHECK: act.schedule = #act.schedule<tile 48
// CHECK: stage.product {{.*}}, pack) :
func.func @epilogue(%a: !arr.array<f32[1, m, 64]>, %b: !arr.array<f32[1, 64, 40]>) -> !arr.array<f32[1, m, 40]> {
  %c = arr.contract %a, %b : !arr.array<f32[1, m, 40]>
  %d = act.exp %c : !arr.array<f32[1, m, 40]>
  func.return %d : !arr.array<f32[1, m, 40]>
}

// -----

// This left factor is transposed, and many panels use it. It is copied in strips.
// CHECK: stage.product {{.*}}, pack [i2], pack [i1])
func.func @colliding(%a: !arr.array<f32[1, 500, 1024]>, %b: !arr.array<f32[1, 500, 256]>) -> !arr.array<f32[1, 1024, 256]> {
  %t = arr.gather %a map([i0, i2, i1]) : !arr.array<f32[1, 1024, 500]>
  %c = arr.contract %t, %b : !arr.array<f32[1, 1024, 256]>
  func.return %c : !arr.array<f32[1, 1024, 256]>
}

// -----

// One row meets a long factor with short rows, so each block of its terms is read as one run.
// CHECK: stage.product {{.*}}, threads [i3])
func.func @streamed(%a: !arr.array<f32[1, 1, 16384]>, %b: !arr.array<f32[1, 16384, 512]>) -> !arr.array<f32[1, 1, 512]> {
  %c = arr.contract %a, %b : !arr.array<f32[1, 1, 512]>
  func.return %c : !arr.array<f32[1, 1, 512]>
}

// -----

// Threads share this product's columns, and then the rows of what follows it.
// CHECK: stage.product {{.*}}, threads [i2])
// CHECK: stage.map {{.*}}, threads)
func.func @epilogue(%a: !arr.array<f32[1, 64, 512]>, %b: !arr.array<f32[1, 512, 2048]>) -> !arr.array<f32[1, 64, 2048]> {
  %c = arr.contract %a, %b : !arr.array<f32[1, 64, 2048]>
  %y = act.tanh %c : !arr.array<f32[1, 64, 2048]>
  func.return %y : !arr.array<f32[1, 64, 2048]>
}
