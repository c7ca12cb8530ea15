// RUN: actc-opt %s --pass-pipeline='inline,cse,dce' | filecheck %s
// Calls are inlined, equal ops shared and unused ones dropped, but a check stays.

func.func private @grow(%a: f32) -> f32 {
  %b = act.exp %a : f32
  func.return %b : f32
}
// CHECK-LABEL: func.func @f
// CHECK-NEXT:  [[E:%.*]] = act.exp %x
// CHECK-NEXT:  arr.check %ok code(1)
// CHECK-NEXT:  func.return [[E]], [[E]]
func.func @f(%x: f32, %ok: i1) -> (f32, f32) {
  %a = func.call @grow(%x) : (f32) -> f32
  %b = act.exp %x : f32
  %unused = act.log %x : f32
  arr.check %ok code(1)
  func.return %a, %b : f32, f32
}
