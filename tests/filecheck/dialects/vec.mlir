// RUN: actc-opt %s | actc-opt - | filecheck %s
// RUN: actc-opt %s --print-op-generic | actc-opt - | filecheck %s
// Vector loads and stores take a mask and an address expression.

func.func @f(%x: memref<?xf32>, %n: i64) {
  %mask = vec.first_lanes %n : vector<8xi1>
  // CHECK: vec.load %x, %mask, %n at(v0 + 1) stride(2) : vector<8xf32>
  %v = vec.load %x, %mask, %n at(v0 + 1) stride(2) : vector<8xf32>
  // CHECK: vec.store %v, %x, %mask at(0) kind(add)
  vec.store %v, %x, %mask at(0) kind(add)
  // CHECK: vec.reduce %v kind(maximum) : f32
  %top = vec.reduce %v kind(maximum) : f32
  func.return
}
