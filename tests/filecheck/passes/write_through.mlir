// RUN: actc-opt %s --pass-pipeline=write-through | filecheck %s

// Only the row that is written is narrowed, and only what is read is widened.
// CHECK-LABEL: func.func @narrow
// CHECK-NEXT:  [[ROW:%.*]] = act.cast %row : !arr.array<f16[8]>
// CHECK-NEXT:  [[NEW:%.*]] = arr.scatter %cache, [[ROW]] map([3, i0]) kind(set)
// CHECK-NEXT:  [[READ:%.*]] = arr.gather [[NEW]] map([4, i0]) : !arr.array<f16[8]>
// CHECK-NEXT:  [[WIDE:%.*]] = act.cast [[READ]]
// CHECK-NEXT:  func.return [[WIDE]], [[NEW]]
func.func @narrow(%cache: !arr.array<f16[100, 8]>, %row: !arr.array<f32[8]>) -> (!arr.array<f32[8]>, !arr.array<f16[100, 8]>) attributes {act.writes = #act.integers<0>} {
  %wide = act.cast %cache : !arr.array<f32[100, 8]>
  %new = arr.scatter %wide, %row map([3, i0]) kind(set) : !arr.array<f32[100, 8]>
  %read = arr.gather %new map([4, i0]) : !arr.array<f32[8]>
  %stored = act.cast %new : !arr.array<f16[100, 8]>
  func.return %read, %stored : !arr.array<f32[8]>, !arr.array<f16[100, 8]>
}

// A loop carries the memory of a strided array, and not a copy of its elements.
// CHECK-LABEL: func.func @strided
// CHECK-NEXT:  [[NEW:%.*]] = flow.loop %memory step(t) length(10) : !arr.array<f32[199]>
// CHECK:       arr.scatter {{.*}} map([2 * t])
// CHECK:       func.return [[NEW]]
func.func @strided(%memory: !arr.array<f32[199]>, %x: f32) -> !arr.array<f32[199]> attributes {act.writes = #act.integers<0>} {
  %view = arr.gather %memory map([2 * i0]) : !arr.array<f32[100]>
  %last = flow.loop %view step(t) length(10) : !arr.array<f32[100]> {
  ^bb0(%y: !arr.array<f32[100]>):
    %next = arr.scatter %y, %x map([t]) kind(add) : !arr.array<f32[100]>
    act.yield %next
  }
  %stored = arr.scatter %memory, %last map([2 * i0]) kind(set) : !arr.array<f32[199]>
  func.return %stored : !arr.array<f32[199]>
}
