// RUN: actc-opt %s --pass-pipeline='stabilize' | filecheck %s
// A constant that is almost 1 is a guard, so log(1.000001 - p) is not log1p(-p).

// CHECK-LABEL: func.func @f
// CHECK-NEXT:  %[[GUARD:.*]] = act.constant value(1.000001)
// CHECK-NEXT:  %[[REST:.*]] = act.subtract %[[GUARD]], %p
// CHECK-NEXT:  act.log %[[REST]]
func.func @f(%p: f64) -> f64 {
  %guard = act.constant value(1.000001) : f64
  %rest = act.subtract %guard, %p : f64
  %y = act.log %rest : f64
  func.return %y : f64
}
