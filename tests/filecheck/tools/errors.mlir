// RUN: not actc-opt %s --pass-pipeline=polish 2>&1 | filecheck %s --check-prefix=PASS
// RUN: not actc-opt %s --pass-pipeline='compile{target=vax}' 2>&1 | filecheck %s --check-prefix=TARGET
// RUN: not actc-opt %s -t c 2>&1 | filecheck %s --check-prefix=STAGE
// RUN: actc-opt %s --pass-pipeline=cse,dce --print-between-passes 2>&1 | filecheck %s --check-prefix=BETWEEN
// RUN: actc-opt --help | filecheck %s --check-prefix=HELP
// Errors have a place and a cause; the IR can be shown between passes; the help lists them.

// PASS: errors.mlir:1:1: error: there is no pass 'polish'
// TARGET: errors.mlir:{{[0-9]+}}:1: error: there is no target 'vax'
// STAGE: error: only loops can be printed as C
// BETWEEN: IR Dump After cse
// BETWEEN: IR Dump After dce
// HELP: fuse-gather-scatter
func.func @gelu_vjp(%x: !arr.array<f32[n]>, %dy: !arr.array<f32[n]>) -> !arr.array<f32[n]> {
  %y, %tape = ad.forward %x : !arr.array<f32[n]>, !ad.tape {
  ^bb0(%a: !arr.array<f32[n]>):
    %b = act.gelu %a : !arr.array<f32[n]>
    act.yield %b
  }
  %dx = ad.reverse %tape, %dy : !arr.array<f32[n]>
  func.return %dx : !arr.array<f32[n]>
}
