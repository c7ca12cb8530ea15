// RUN: actc-opt %s --pass-pipeline='vectorize{lanes=8}' | filecheck %s
// The main loop multiplies plainly and leaves on a NaN. The tail, which has the guards, goes on from there.

// CHECK:      [[REACHED:%[0-9]+]] = scf.for
// CHECK-NOT:    act.not_equal
// CHECK:        [[PRODUCT:%[0-9]+]] = act.fma
// CHECK-NEXT:   vec.leave [[PRODUCT]]
// CHECK-NEXT:   vec.store [[PRODUCT]]
// CHECK:      scf.for {{.*}} = [[REACHED]] to
// CHECK:        act.not_equal
func.func @f(%x: memref<?xf32>, %y: memref<?xf32>, %n: i64) {
  %zero = act.constant value(0) : i64
  %all = act.constant value(true) : i1
  vec.loop %zero, %n {
  ^bb0(%i: i64):
    %a = vec.load %x, %all, %i at(v0) : f32
    %b = vec.load %x, %all, %i at(v0 + 1) : f32
    %product = act.scale %a, %b : f32
    vec.store %product, %y, %all, %i at(v0)
    act.yield
  }
  func.return
}

// A comparison would hide the NaN, so this product keeps its guards.
// CHECK-LABEL: func.func @compared
// CHECK-NOT:     vec.leave
func.func @compared(%x: memref<?xf32>, %y: memref<?xi1>, %n: i64) {
  %zero = act.constant value(0) : i64
  %all = act.constant value(true) : i1
  vec.loop %zero, %n {
  ^bb0(%i: i64):
    %a = vec.load %x, %all, %i at(v0) : f32
    %product = act.scale %a, %a : f32
    %less = act.less %product, %a : i1
    vec.store %less, %y, %all, %i at(v0)
    act.yield
  }
  func.return
}

// Two values are stored. A NaN in the first is sure to reach the second, so only that is watched.
// CHECK-LABEL: func.func @chained
// CHECK:         [[FIRST:%[0-9]+]] = act.fma
// CHECK:         [[SECOND:%[0-9]+]] = act.subtract [[FIRST]]
// CHECK-NEXT:    vec.leave [[SECOND]]
// CHECK-NOT:     vec.leave
func.func @chained(%x: memref<?xf32>, %y: memref<?xf32>, %z: memref<?xf32>, %n: i64) {
  %zero = act.constant value(0) : i64
  %all = act.constant value(true) : i1
  vec.loop %zero, %n {
  ^bb0(%i: i64):
    %a = vec.load %x, %all, %i at(v0) : f32
    %first = act.scale %a, %a : f32
    %second = act.subtract %first, %a : f32
    vec.store %first, %z, %all, %i at(v0)
    vec.store %second, %y, %all, %i at(v0)
    act.yield
  }
  func.return
}
