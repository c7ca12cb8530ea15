// RUN: actc-opt %s --pass-pipeline=make-loops | filecheck %s

// Scalar code is the driver's own, with its carry in a variable. A loop with no bound polls.
// CHECK-LABEL: func.func @scalars
// CHECK:       vec.local
// CHECK:       vec.repeat
// CHECK-NOT:   func.call
// CHECK:       act.sqrt
// CHECK:       vec.poll
func.func @scalars(%x: f64, %limit: f64) -> f64 {
  %last = flow.loop %x step(t) exits : f64 {
  ^bb0(%y: f64):
    %root = act.sqrt %y : f64
    %done = act.less %root, %limit : i1
    act.yield %root, %done
  }
  func.return %last : f64
}

// A written argument is updated where it lies: one load, one store and no copy.
// CHECK-LABEL: func.func @in_place
// CHECK-NOT:   func.call
// CHECK:       vec.load %x
// CHECK:       vec.store {{%.*}}, %x
// CHECK-NOT:   func.call
// CHECK:       func.return
func.func @in_place(%x: !arr.array<f64[100]>) -> !arr.array<f64[100]> attributes {act.writes = #act.integers<0>} {
  %r = flow.loop %x step(t) length(99) : !arr.array<f64[100]> {
  ^bb0(%y: !arr.array<f64[100]>):
    %old = arr.gather %y map([t]) : f64
    %next = arr.scatter %y, %old map([t + 1]) kind(add) : !arr.array<f64[100]>
    act.yield %next
  }
  func.return %r : !arr.array<f64[100]>
}

// Threads share independent steps, which call kernels.
// CHECK-LABEL: func.func @shared
// CHECK:       vec.parallel {{.*}} drives
// CHECK:       scf.for
// CHECK:       func.call
func.func @shared(%x: !arr.array<f64[n, 500]>) -> !arr.array<f64[n, 500]> attributes {act.writes = #act.integers<0>} {
  %r = flow.loop %x step(t) length(n) independent : !arr.array<f64[n, 500]> {
  ^bb0(%y: !arr.array<f64[n, 500]>):
    %old = arr.gather %y map([t, i0]) : !arr.array<f64[500]>
    %new = act.exp %old : !arr.array<f64[500]>
    %next = arr.scatter %y, %new map([t, i0]) kind(set) : !arr.array<f64[n, 500]>
    act.yield %next
  }
  func.return %r : !arr.array<f64[n, 500]>
}

// An array whose size the data decide is on the heap, and a stack can be given to the caller.
// CHECK-LABEL: func.func @from_data
// CHECK:       vec.reserve
// CHECK:       vec.push
// CHECK:       flow.release
func.func @from_data(%count: i64) -> i64 {
  flow.size %count defines(k)
  %numbers = arr.iota value(i0) : !arr.array<i64[k]>
  %empty = flow.stack : !flow.stack<i64>
  %full = flow.push %empty, %numbers : !flow.stack<i64>
  %address = flow.release %full : i64
  func.return %address : i64
}
