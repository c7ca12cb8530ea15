// RUN: actc-opt %s --pass-pipeline='vectorize{lanes=8}' | filecheck %s
// The main loop is interleaved, the tail is masked, and what is the same in every lane stays scalar.

// CHECK: vec.load %x, {{.*}} at(0) : f32
// CHECK: vec.load %x, {{.*}} stride(2) : vector<32xf32>
// CHECK: vec.first_lanes {{.*}} : vector<8xi1>
// CHECK: vec.load %x, {{.*}} stride(2) : vector<8xf32>
func.func @f(%x: memref<?xf32>, %y: memref<?xf32>, %n: i64) {
  %zero = act.constant value(0) : i64
  %all = act.constant value(true) : i1
  vec.loop %zero, %n {
  ^bb0(%i: i64):
    %first = vec.load %x, %all at(0) : f32
    %even = vec.load %x, %all, %i at(2 * v0) : f32
    %sum = act.add %first, %even : f32
    vec.store %sum, %y, %all, %i at(v0)
    act.yield
  }
  func.return
}
