// RUN: actc-opt %s --pass-pipeline=spread-over-grid | filecheck %s

// A long sum is one for each piece, and one of those.
// CHECK-LABEL: func.func @long_sum
// CHECK:       arr.gather %x map([8192 * i0 + i1] if {{.*}}) : !arr.array<f32[13, 8192]>
// CHECK-NEXT:  arr.reduce {{.*}} axes(1) : !arr.array<f32[13]>
// CHECK-NEXT:  arr.reduce {{.*}} axes(0) : f32
func.func @long_sum(%x: !arr.array<f32[100000]>) -> f32 {
  %y = arr.reduce %x kind(add) axes(0) : f32
  func.return %y : f32
}

// Many rows keep the GPU busy as they are.
// CHECK-LABEL: func.func @many_rows
// CHECK-NEXT:  arr.reduce %x
// CHECK-NEXT:  func.return
func.func @many_rows(%x: !arr.array<f32[4096, 100000]>) -> !arr.array<f32[4096]> {
  %y = arr.reduce %x kind(add) axes(1) : !arr.array<f32[4096]>
  func.return %y : !arr.array<f32[4096]>
}

// Very long rows may be few, if their number is named.
// CHECK-LABEL: func.func @named_rows
// CHECK:       arr.reduce {{.*}} axes(2) : !arr.array<f32[n, 32]>
func.func @named_rows(%x: !arr.array<f32[n, 262144]>) -> !arr.array<f32[n]> {
  %y = arr.reduce %x kind(add) axes(1) : !arr.array<f32[n]>
  func.return %y : !arr.array<f32[n]>
}

// Of updates that collide, the last is found first, and only it is stored.
// CHECK-LABEL: func.func @colliding
// CHECK:       arr.scatter {{.*}} kind(maximum) : !arr.array<i64[4]>
// CHECK:       arr.scatter %base, %x, {{.*}} kind(set)
func.func @colliding(%base: !arr.array<f32[4]>, %x: !arr.array<f32[8]>) -> !arr.array<f32[4]> {
  %y = arr.scatter %base, %x map([floordiv(i0, 2)]) kind(set) : !arr.array<f32[4]>
  func.return %y : !arr.array<f32[4]>
}
