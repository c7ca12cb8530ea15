// RUN: actc-opt %s --pass-pipeline=hoist-from-scans,differentiate,inline-suffix-passes,prune-loops | filecheck %s

// The reverse of a linear loop reads no forward value, so it has no tape, and no forward loop.
// CHECK-LABEL: func.func @linear
// CHECK-NOT:   = flow.stack
// CHECK:       flow.loop %seed step(t_back) length(100)
// CHECK-NOT:   flow.loop
func.func @linear(%x: f64, %rate: f64, %seed: f64) -> f64 {
  %value, %tape = ad.forward %x : f64, !ad.tape {
  ^bb0(%start: f64):
    %last = flow.loop %start step(t) length(100) : f64 {
    ^bb0(%y: f64):
      %next = act.multiply %y, %rate : f64
      act.yield %next
    }
    act.yield %last
  }
  %slope = ad.reverse %tape, %seed : f64
  func.return %slope : f64
}

// A loop with an exit counts its steps, and pushes only what the derivative of sin reads.
// CHECK-LABEL: func.func @with_exit
// CHECK:       = flow.stack
// CHECK-NOT:   = flow.stack
// CHECK:       flow.loop {{.*}} step(t) exits
// CHECK:       flow.push
// CHECK:       flow.size {{.*}} defines([[COUNT:.*]])
// CHECK:       flow.loop {{.*}} step(t_back) length([[COUNT]])
// CHECK:       flow.pop
// CHECK:       act.cos
func.func @with_exit(%x: f64, %limit: f64, %seed: f64) -> f64 {
  %value, %tape = ad.forward %x : f64, !ad.tape {
  ^bb0(%start: f64):
    %last = flow.loop %start step(t) exits : f64 {
    ^bb0(%y: f64):
      %next = act.sin %y : f64
      %done = act.less %next, %limit : i1
      act.yield %next, %done
    }
    act.yield %last
  }
  %slope = ad.reverse %tape, %seed : f64
  func.return %slope : f64
}

// A scan that writes one element of its carry puts one element on the tape.
// CHECK-LABEL: func.func @in_place
// CHECK-NOT:   arr.scan
// CHECK:       flow.pop {{.*}} : !flow.stack<f64>, f64
func.func @in_place(%x: !arr.array<f64[100]>, %seed: !arr.array<f64[100]>) -> !arr.array<f64[100]> {
  %value, %tape = ad.forward %x : !arr.array<f64[100]>, !ad.tape {
  ^bb0(%start: !arr.array<f64[100]>):
    %last = arr.scan %start length(50) carries(1) : !arr.array<f64[100]> {
    ^bb0(%y: !arr.array<f64[100]>):
      %old = arr.gather %y map([3]) : f64
      %new = act.sin %old : f64
      %next = arr.scatter %y, %new map([3]) kind(set) : !arr.array<f64[100]>
      act.yield %next
    }
    act.yield %last
  }
  %slope = ad.reverse %tape, %seed : !arr.array<f64[100]>
  func.return %slope : !arr.array<f64[100]>
}
