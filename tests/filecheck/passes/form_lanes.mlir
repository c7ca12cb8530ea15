// RUN: actc-opt %s --pass-pipeline=form-lanes | filecheck %s

// Independent steps over scalars become work on arrays.
// CHECK-LABEL: func.func @each
// CHECK-NOT:   flow.loop
// CHECK:       act.exp {{.*}} : !arr.array<f64[100]>
// CHECK-NOT:   flow.loop
func.func @each(%x: !arr.array<f64[100]>) -> !arr.array<f64[100]> {
  %r = flow.loop %x step(t) length(100) : !arr.array<f64[100]> {
  ^bb0(%y: !arr.array<f64[100]>):
    %old = arr.gather %y map([t]) : f64
    %new = act.exp %old : f64
    %next = arr.scatter %y, %new map([t]) kind(set) : !arr.array<f64[100]>
    act.yield %next
  }
  func.return %r : !arr.array<f64[100]>
}

// A step that reads what the last one wrote stays in order.
// CHECK-LABEL: func.func @recurrence
// CHECK:       flow.loop %x step(t) length(99) : !arr.array<f64[100]>
// CHECK:       act.exp {{.*}} : f64
func.func @recurrence(%x: !arr.array<f64[100]>) -> !arr.array<f64[100]> {
  %r = flow.loop %x step(t) length(99) : !arr.array<f64[100]> {
  ^bb0(%y: !arr.array<f64[100]>):
    %old = arr.gather %y map([t]) : f64
    %new = act.exp %old : f64
    %next = arr.scatter %y, %new map([t + 1]) kind(set) : !arr.array<f64[100]>
    act.yield %next
  }
  func.return %r : !arr.array<f64[100]>
}

// An inner loop with an exit runs on a tile of lanes, under a mask, until no lane is left.
// CHECK-LABEL: func.func @masked
// CHECK:       flow.loop {{.*}} length(4) independent
// CHECK:       flow.loop {{.*}} exits : !arr.array<f64[32]>, !arr.array<i1[32]>
// CHECK:       act.select
// CHECK:       arr.reduce {{.*}} kind(maximum) axes(0) : i1
func.func @masked(%x: !arr.array<f64[128]>, %limit: f64) -> !arr.array<f64[128]> {
  %r = flow.loop %x step(t) length(128) : !arr.array<f64[128]> {
  ^bb0(%y: !arr.array<f64[128]>):
    %old = arr.gather %y map([t]) : f64
    %new = flow.loop %old step(u) exits : f64 {
    ^bb0(%z: f64):
      %root = act.sqrt %z : f64
      %done = act.less %root, %limit : i1
      act.yield %root, %done
    }
    %next = arr.scatter %y, %new map([t]) kind(set) : !arr.array<f64[128]>
    act.yield %next
  }
  func.return %r : !arr.array<f64[128]>
}

// Steps that work on arrays already are only marked, for threads.
// CHECK-LABEL: func.func @rows
// CHECK:       flow.loop %x step(t) length(100) independent
func.func @rows(%x: !arr.array<f64[100, 50]>) -> !arr.array<f64[100, 50]> {
  %r = flow.loop %x step(t) length(100) : !arr.array<f64[100, 50]> {
  ^bb0(%y: !arr.array<f64[100, 50]>):
    %old = arr.gather %y map([t, i0]) : !arr.array<f64[50]>
    %new = act.exp %old : !arr.array<f64[50]>
    %next = arr.scatter %y, %new map([t, i0]) kind(set) : !arr.array<f64[100, 50]>
    act.yield %next
  }
  func.return %r : !arr.array<f64[100, 50]>
}

// Where an element needs the ones above it and to its left, 16 rows go along a slanted line.
// CHECK-LABEL: func.func @wavefront
// CHECK:       flow.loop %x step(r) length(4)
// CHECK:       flow.loop {{.*}} step(c) length(79)
// CHECK:       act.log {{.*}} : !arr.array<f64[16]>
func.func @wavefront(%x: !arr.array<f64[65, 65]>) -> !arr.array<f64[65, 65]> {
  %r = flow.loop %x step(r) length(64) : !arr.array<f64[65, 65]> {
  ^bb0(%y: !arr.array<f64[65, 65]>):
    %row = flow.loop %y step(c) length(64) : !arr.array<f64[65, 65]> {
    ^bb0(%z: !arr.array<f64[65, 65]>):
      %above = arr.gather %z map([r, c + 1]) : f64
      %left = arr.gather %z map([r + 1, c]) : f64
      %a = act.exp %above : f64
      %b = act.exp %left : f64
      %sum = act.add %a, %b : f64
      %new = act.log %sum : f64
      %next = arr.scatter %z, %new map([r + 1, c + 1]) kind(set) : !arr.array<f64[65, 65]>
      act.yield %next
    }
    act.yield %row
  }
  func.return %r : !arr.array<f64[65, 65]>
}
