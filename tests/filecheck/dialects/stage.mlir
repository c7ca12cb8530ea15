// RUN: actc-opt %s | actc-opt - | filecheck %s
// RUN: actc-opt %s --print-op-generic | actc-opt - | filecheck %s
// Stages, their schedules and their lines print as they parse.

func.func @values(%x: !arr.array<f32[n, 8]>) -> !arr.array<f32[n]> attributes {act.level = #act.word<stages>} {
  // CHECK: stage.group : !arr.array<f32[n]> {
  %y = stage.group : !arr.array<f32[n]> {
    // CHECK: stage.map domain(n, 8) schedule(rows [i0], tile [i1] 4, for [i0], vector [i1]) : !arr.array<f32[n, 8]> {
    %shifted = stage.map domain(n, 8) schedule(rows [i0], tile [i1] 4, for [i0], vector [i1]) : !arr.array<f32[n, 8]> {
      // CHECK-NEXT: stage.read %x at(8 * i0 + i1 - 1) when(i1 - 1) : f32 loc("f.py":3:0)
      %0 = stage.read %x at(8 * i0 + i1 - 1) when(i1 - 1) : f32 loc("f.py":3:0)
      act.yield %0
    }
    // CHECK: stage.reduction domain(n, 8) kind(maximum) reduced(1) schedule(joined)
    %top = stage.reduction domain(n, 8) kind(maximum) reduced(1) schedule(joined) : !arr.array<f32[n]> {
      %0 = stage.read %shifted at(8 * i0 + i1) : f32
      act.yield %0
    }
    act.yield %top
  }
  func.return %y : !arr.array<f32[n]>
}
