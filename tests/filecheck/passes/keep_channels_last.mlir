// RUN: actc-opt %s --pass-pipeline=keep-channels-last,fuse-gather-scatter | filecheck %s

// What is made from a marked image is made in its layout, and transposed only at the end.
// CHECK-LABEL: func.func @elementwise
// CHECK-NEXT:  [[E:%.*]] = act.exp %nhwc : !arr.array<f32[2, 5, 6, 8]>
// CHECK-NEXT:  [[SCALE:%.*]] = arr.gather %scale map([i3]) : !arr.array<f32[2, 5, 6, 8]>
// CHECK-NEXT:  [[Y:%.*]] = act.multiply [[E]], [[SCALE]]
// CHECK-NEXT:  arr.gather [[Y]] map([i0, i2, i3, i1]) : !arr.array<f32[2, 8, 5, 6]>
func.func @elementwise(%nhwc: !arr.array<f32[2, 5, 6, 8]>, %scale: !arr.array<f32[8]>) -> !arr.array<f32[2, 8, 5, 6]> {
  %x = arr.gather %nhwc map([i0, i2, i3, i1]) : !arr.array<f32[2, 8, 5, 6]>
  %m = act.channels_last %x : !arr.array<f32[2, 8, 5, 6]>
  %e = act.exp %m : !arr.array<f32[2, 8, 5, 6]>
  %s = arr.gather %scale map([i1]) : !arr.array<f32[2, 8, 5, 6]>
  %y = act.multiply %e, %s : !arr.array<f32[2, 8, 5, 6]>
  func.return %y : !arr.array<f32[2, 8, 5, 6]>
}

// A padding and a sum follow the channels too.
// CHECK-LABEL: func.func @padded_and_summed
// CHECK:       [[P:%.*]] = arr.scatter {{.*}}, %nhwc map([i0, i1 + 1, i2, i3]) kind(set) : !arr.array<f32[2, 7, 6, 8]>
// CHECK-NEXT:  [[E:%.*]] = act.exp [[P]]
// CHECK-NEXT:  arr.reduce [[E]] kind(add) axes(1, 2) : !arr.array<f32[2, 8]>
func.func @padded_and_summed(%nhwc: !arr.array<f32[2, 5, 6, 8]>, %base: !arr.array<f32[2, 8, 7, 6]>) -> !arr.array<f32[2, 8]> {
  %x = arr.gather %nhwc map([i0, i2, i3, i1]) : !arr.array<f32[2, 8, 5, 6]>
  %m = act.channels_last %x : !arr.array<f32[2, 8, 5, 6]>
  %p = arr.scatter %base, %m map([i0, i1, i2 + 1, i3]) kind(set) : !arr.array<f32[2, 8, 7, 6]>
  %e = act.exp %p : !arr.array<f32[2, 8, 7, 6]>
  %y = arr.reduce %e kind(add) axes(2, 3) : !arr.array<f32[2, 8]>
  func.return %y : !arr.array<f32[2, 8]>
}

// Without the mark, a transpose stays where it was written.
// CHECK-LABEL: func.func @unmarked
// CHECK-NEXT:  arr.gather
// CHECK-NEXT:  act.exp {{.*}} : !arr.array<f32[2, 8, 5, 6]>
func.func @unmarked(%nhwc: !arr.array<f32[2, 5, 6, 8]>) -> !arr.array<f32[2, 8, 5, 6]> {
  %x = arr.gather %nhwc map([i0, i2, i3, i1]) : !arr.array<f32[2, 8, 5, 6]>
  %e = act.exp %x : !arr.array<f32[2, 8, 5, 6]>
  func.return %e : !arr.array<f32[2, 8, 5, 6]>
}
