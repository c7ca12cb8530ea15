// RUN: actc-opt %s --pass-pipeline=prune-loops | filecheck %s

// A carry that nothing reads goes, and one that never changes is read from outside.
// CHECK-LABEL: func.func @carries
// CHECK:       flow.loop %x step(t) length(100) : f64
// CHECK-NOT:   act.exp
// CHECK:       act.multiply {{%.*}}, %rate
// CHECK-NOT:   act.exp
func.func @carries(%x: f64, %rate: f64) -> f64 {
  %a, %b, %c = flow.loop %x, %rate, %x step(t) length(100) : f64, f64, f64 {
  ^bb0(%y: f64, %same: f64, %unused: f64):
    %next = act.multiply %y, %same : f64
    %grown = act.exp %unused : f64
    act.yield %next, %same, %grown
  }
  func.return %a : f64
}

// A loop whose results are unused stays if it can raise.
// CHECK-LABEL: func.func @checks
// CHECK:       flow.loop
// CHECK:       arr.check
func.func @checks(%x: f64, %limit: f64) -> f64 {
  %a = flow.loop %x step(t) length(100) : f64 {
  ^bb0(%y: f64):
    %next = act.exp %y : f64
    %ok = act.less %next, %limit : i1
    arr.check %ok code(1)
    act.yield %next
  }
  func.return %x : f64
}
