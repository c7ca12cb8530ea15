// RUN: actc-opt %s --pass-pipeline='differentiate' | filecheck %s
// Through a call: a value used twice gets a sum of cotangents, and an unused one a zero.

func.func private @wave(%a: f32) -> f32 {
  %b = act.sin %a : f32
  %c = act.add %a, %b : f32
  func.return %c : f32
}
// CHECK-LABEL: func.func @f
// CHECK:       ad.primitive_forward %x primitive(sin)
// CHECK:       ad.primitive_reverse {{.*}} wrt(0, 1)
// CHECK:       ad.primitive_reverse {{.*}} wrt(0)
// CHECK-NEXT:  act.add
// CHECK-NEXT:  act.constant value(0.0)
func.func @f(%x: f32, %unused: f32, %dy: f32) -> (f32, f32) {
  %y, %tape = ad.forward %x, %unused : f32, !ad.tape {
  ^bb0(%a: f32, %b: f32):
    %c = func.call @wave(%a) : (f32) -> f32
    act.yield %c
  }
  %dx, %du = ad.reverse %tape, %dy : f32, f32
  func.return %dx, %du : f32, f32
}
