// RUN: actc-opt %s --pass-pipeline='form-contractions{dots=alike}' | filecheck %s --check-prefix=ALIKE
// RUN: actc-opt %s --pass-pipeline='form-contractions{dots=mixed}' | filecheck %s --check-prefix=MIXED
// RUN: actc-opt %s --pass-pipeline=form-contractions | filecheck %s --check-prefix=NONE

// ALIKE:     arr.contract {{.*}} quads(ss)
// ALIKE-NOT: arr.reduce
// MIXED:     act.constant value(128)
// MIXED:     arr.contract {{.*}} quads(su)
// MIXED:     arr.reduce
// MIXED:     act.subtract
// NONE:      arr.contract {{.*}} pairs
func.func @f(%a: !arr.array<i8[m, 64]>, %b: !arr.array<i8[64, 100]>) -> !arr.array<i32[m, 100]> {
  %wide_a = act.cast %a : !arr.array<i32[m, 64]>
  %wide_b = act.cast %b : !arr.array<i32[64, 100]>
  %left = arr.gather %wide_a map([i0, i2]) : !arr.array<i32[m, 100, 64]>
  %right = arr.gather %wide_b map([i2, i1]) : !arr.array<i32[m, 100, 64]>
  %terms = act.product %left, %right : !arr.array<i32[m, 100, 64]>
  %y = arr.reduce %terms kind(add) axes(2) : !arr.array<i32[m, 100]>
  func.return %y : !arr.array<i32[m, 100]>
}
