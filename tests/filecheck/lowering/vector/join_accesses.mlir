// RUN: actc-opt %s --split-input-file --pass-pipeline=join-accesses | filecheck %s

// The two halves of each pair come in one load, and leave in one store.
// CHECK-LABEL: func.func @swap
// CHECK:       %[[A:.*]], %[[B:.*]] = vec.load_adjacent %x, {{.*}} at(2 * v0)
// CHECK-NEXT:  vec.store_adjacent %[[B]], %[[A]], %y, {{.*}} at(2 * v0) count(2)
func.func @swap(%x: memref<?xf32>, %y: memref<?xf32>, %n: i64) {
  %zero = act.constant value(0) : i64
  %all = act.constant value(true) : i1
  vec.loop %zero, %n {
  ^bb0(%i: i64):
    %b = vec.load %x, %all, %i at(2 * v0 + 1) : f32
    %a = vec.load %x, %all, %i at(2 * v0) : f32
    vec.store %b, %y, %all, %i at(2 * v0)
    vec.store %a, %y, %all, %i at(2 * v0 + 1)
    act.yield
  }
  func.return
}

// -----

// No load moves past a store to its buffer, and no store past a load.
// CHECK-LABEL: func.func @in_place
// CHECK-NOT:   adjacent
// CHECK:       func.return
func.func @in_place(%x: memref<?xf32>, %n: i64) {
  %zero = act.constant value(0) : i64
  %all = act.constant value(true) : i1
  vec.loop %zero, %n {
  ^bb0(%i: i64):
    %a = vec.load %x, %all, %i at(2 * v0) : f32
    vec.store %a, %x, %all, %i at(2 * v0 + 1)
    %b = vec.load %x, %all, %i at(2 * v0 + 1) : f32
    vec.store %b, %x, %all, %i at(2 * v0)
    act.yield
  }
  func.return
}

// -----

// Stores that leave a gap stay apart, since whole registers would overwrite it.
// CHECK-LABEL: func.func @gap
// CHECK-NOT:   adjacent
// CHECK:       func.return
func.func @gap(%value: f32, %y: memref<?xf32>, %n: i64) {
  %zero = act.constant value(0) : i64
  %all = act.constant value(true) : i1
  vec.loop %zero, %n {
  ^bb0(%i: i64):
    vec.store %value, %y, %all, %i at(3 * v0)
    vec.store %value, %y, %all, %i at(3 * v0 + 1)
    act.yield
  }
  func.return
}
