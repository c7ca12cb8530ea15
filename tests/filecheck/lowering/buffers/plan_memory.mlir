// RUN: actc-opt %s --split-input-file --pass-pipeline=form-stages,outline-kernels,choose-schedule,pack-operands,choose-schedule,bufferize,plan-memory | filecheck %s

// Each temporary of a chain is free once the next is made, so three of them take the room of two.
// CHECK: func.func @chain{{.*}} act.memory = #act.exprs<8192, 0>
// CHECK: stage.alloc offset(0)
// CHECK: stage.alloc offset(4096)
// CHECK: stage.alloc offset(0)
func.func @chain(%x: !arr.array<f32[1024]>) -> !arr.array<f32[1024]> {
  %a = act.exp %x : !arr.array<f32[1024]>
  %flipped_a = arr.gather %a map([1023 - i0]) : !arr.array<f32[1024]>
  %sum_a = act.add %a, %flipped_a : !arr.array<f32[1024]>
  %b = act.exp %sum_a : !arr.array<f32[1024]>
  %flipped_b = arr.gather %b map([1023 - i0]) : !arr.array<f32[1024]>
  %sum_b = act.add %b, %flipped_b : !arr.array<f32[1024]>
  %c = act.exp %sum_b : !arr.array<f32[1024]>
  %flipped_c = arr.gather %c map([1023 - i0]) : !arr.array<f32[1024]>
  %y = act.add %c, %flipped_c : !arr.array<f32[1024]>
  func.return %y : !arr.array<f32[1024]>
}

// -----

// A named size gives a size in bytes that is an expression, rounded up to a cache line.
// CHECK: func.func @named{{.*}} act.memory = #act.exprs<64 * floordiv(4 * n + 63, 64), 0>
func.func @named(%x: !arr.array<f32[n]>) -> !arr.array<f32[n]> {
  %a = act.exp %x : !arr.array<f32[n]>
  %flipped = arr.gather %a map([n - 1 - i0]) : !arr.array<f32[n]>
  %y = act.add %a, %flipped : !arr.array<f32[n]>
  func.return %y : !arr.array<f32[n]>
}

// -----

// Beside a large product, a kernel on a few numbers is minor. The product's is not.
// CHECK:     func.func private @kernel0{{.*}} act.minor
// CHECK-NOT: act.minor
func.func @minor(%a: !arr.array<f32[1, 1024, 1024]>, %x: !arr.array<f32[100]>) -> (!arr.array<f32[100]>, !arr.array<f32[1, 1024, 1024]>) {
  %roots = act.sqrt %x : !arr.array<f32[100]>
  %c = arr.contract %a, %a : !arr.array<f32[1, 1024, 1024]>
  func.return %roots, %c : !arr.array<f32[100]>, !arr.array<f32[1, 1024, 1024]>
}
