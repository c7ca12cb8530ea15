// RUN: not actc-opt %s --pass-pipeline=fuse-stages 2>&1 | filecheck %s --check-prefix=FUSE
// RUN: not actc-opt %s --pass-pipeline=form-stages,outline-kernels,bufferize 2>&1 | filecheck %s --check-prefix=BUFFERIZE
// No pass runs another. One that comes too early says which is missing.

// FUSE:      error: fuse-stages needs form-stages to run first
// BUFFERIZE: error: the kernel has no act.schedule; run choose-schedule first
func.func @f(%x: !arr.array<f32[n]>) -> !arr.array<f32[n]> {
  %y = act.exp %x : !arr.array<f32[n]>
  func.return %y : !arr.array<f32[n]>
}
