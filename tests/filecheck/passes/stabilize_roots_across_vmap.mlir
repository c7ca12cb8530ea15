// RUN: actc-opt %s --pass-pipeline='stabilize' | filecheck %s
// A vmap that yields a root becomes whole-array ops, so that the square outside it cancels the root.

// CHECK-LABEL: func.func @f
// CHECK-NEXT:  %[[SQUARE:.*]] = act.sqrt_squared %x : !arr.array<f32[4]>
// CHECK-NEXT:  func.return %[[SQUARE]]
func.func @f(%x: !arr.array<f32[4]>) -> !arr.array<f32[4]> {
  %roots = arr.vmap %x length(4) : !arr.array<f32[4]> {
  ^bb0(%element: f32):
    %r = act.sqrt %element : f32
    act.yield %r
  }
  %y = act.multiply %roots, %roots : !arr.array<f32[4]>
  func.return %y : !arr.array<f32[4]>
}
