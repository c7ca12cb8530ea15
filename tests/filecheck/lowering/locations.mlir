// RUN: actc-opt %s --pass-pipeline=compile | filecheck %s
// RUN: actc-opt %s --pass-pipeline=compile | actc-opt - -t c | filecheck %s --check-prefix=C
// The user's lines survive every pass, into the derivative and the expansions, and reach the C by base name.

// CHECK-DAG: act.fma {{.*}} loc("model.py":7:0)
// CHECK-DAG: act.sqrt {{.*}} loc("model.py":8:0)
// CHECK-DAG: func.call {{.*}} loc(fused["model.py":7:0, "model.py":8:0])
// C-NOT: home
// C-DAG: /* model.py:7 */
// C-DAG: /* model.py:8 */
func.func @f(%x: !arr.array<f32[n]>, %dy: !arr.array<f32[n]>) -> !arr.array<f32[n]> {
  %y, %tape = ad.forward %x : !arr.array<f32[n]>, !ad.tape {
  ^bb0(%a: !arr.array<f32[n]>):
    %b = act.exp %a : !arr.array<f32[n]> loc("/home/model.py":7:0)
    %c = act.sqrt %b : !arr.array<f32[n]> loc("/home/model.py":8:0)
    act.yield %c
  }
  %dx = ad.reverse %tape, %dy : !arr.array<f32[n]>
  func.return %dx : !arr.array<f32[n]>
}
