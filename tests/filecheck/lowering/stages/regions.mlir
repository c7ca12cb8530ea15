// RUN: actc-opt %s --split-input-file --pass-pipeline=form-stages | filecheck %s

// Nothing leaves a branch, not even what does not depend on it.
// CHECK-LABEL: @branch
// CHECK-NOT:   act.exp
// CHECK:       scf.if
// CHECK:       act.exp
// CHECK:       } else {
// CHECK:       act.tanh
func.func @branch(%test: i1, %x: !arr.array<f32[n]>) -> !arr.array<f32[n]> {
  %y = scf.if %test -> (!arr.array<f32[n]>) {
    %a = act.exp %x : !arr.array<f32[n]>
    scf.yield %a : !arr.array<f32[n]>
  } else {
    %b = act.tanh %x : !arr.array<f32[n]>
    scf.yield %b : !arr.array<f32[n]>
  }
  func.return %y : !arr.array<f32[n]>
}

// -----

// A scan is a loop, whose step is a size in the address of each slice.
// CHECK-LABEL: @scan
// CHECK:       stage.repeat %start length(t) step(step0)
// CHECK:       stage.read %xs at(i0 + 16 * step0)
func.func @scan(%start: !arr.array<f32[16]>, %xs: !arr.array<f32[t, 16]>) -> !arr.array<f32[16]> {
  %last = arr.scan %start, %xs carries(1) length(t) : !arr.array<f32[16]> {
  ^bb0(%carry: !arr.array<f32[16]>, %x: !arr.array<f32[16]>):
    %next = act.add %carry, %x : !arr.array<f32[16]>
    act.yield %next
  }
  func.return %last : !arr.array<f32[16]>
}
