// RUN: actc-opt %s --pass-pipeline='stabilize' | filecheck %s
// A root cancels against its square, and the other factors stay where they were written.

// CHECK-LABEL: func.func @f
// CHECK-NEXT:  %[[SQUARE:.*]] = act.sqrt_squared %x
// CHECK-NEXT:  %[[RESULT:.*]] = act.divide %[[SQUARE]], %l
// CHECK-NEXT:  func.return %[[RESULT]]
func.func @f(%x: f32, %l: f32) -> f32 {
  %r = act.sqrt %x : f32
  %q = act.divide %r, %l : f32
  %y = act.multiply %q, %r : f32
  func.return %y : f32
}
