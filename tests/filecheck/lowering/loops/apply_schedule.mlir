// RUN: actc-opt %s --split-input-file --pass-pipeline=bufferize,plan-memory,apply-schedule | filecheck %s

// The loops come in the schedule's order, so any axis may be the lanes.
// CHECK:      scf.for %[[COLUMN:[^ ]*]] =
// CHECK:      vec.loop
// CHECK-NEXT: ^bb0(%[[ROW:.*]]: i64)
// CHECK:      vec.load {{.*}}, %[[COLUMN]], %[[ROW]] at(v0 + 64 * v1)
// CHECK:      func.func @f
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<>} {
  %y = stage.map domain(64, 64) schedule(rows [i0], for [i1], vector [i0]) : !arr.array<f32[64, 64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0
  }
  func.return %y : !arr.array<f32[64, 64]>
}
func.func @f(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.level = #act.word<kernels>} {
  %y = func.call @kernel(%x) : (!arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]>
  func.return %y : !arr.array<f32[64, 64]>
}

// -----

// Any axis may be tiled.
// CHECK-DAG: %[[EIGHT:.*]] = act.constant value(8)
// CHECK-DAG: %[[SIXTEEN:.*]] = act.constant value(16)
// CHECK:     scf.for {{.*}} step %[[EIGHT]]
// CHECK:     scf.for {{.*}} step %[[SIXTEEN]]
// CHECK:     scf.for {{.*}} to %[[EIGHT]]
// CHECK:     vec.loop {{.*}}, %[[SIXTEEN]]
// CHECK:     func.func @f
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<>} {
  %y = stage.map domain(64, 64) schedule(rows [i0], tile [i0] 8, tile [i1] 16, for [i0], vector [i1]) : !arr.array<f32[64, 64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0
  }
  func.return %y : !arr.array<f32[64, 64]>
}
func.func @f(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.level = #act.word<kernels>} {
  %y = func.call @kernel(%x) : (!arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]>
  func.return %y : !arr.array<f32[64, 64]>
}

// -----

// With `threads`, the rows are a parallel loop, and they may be any axis.
// CHECK:      vec.parallel {{.*}} grain(16)
// CHECK-NEXT: ^bb0(%[[BEGIN:[^:]*]]: i64
// CHECK:      vec.load {{.*}}%[[BEGIN]]{{.*}} at(v0 + 64 * v1 + v2)
// CHECK:      func.func @f
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<threads 16>} {
  %y = stage.map domain(64, 64) schedule(rows [i1], for [i0], vector [i1]) : !arr.array<f32[64, 64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0
  }
  func.return %y : !arr.array<f32[64, 64]>
}
func.func @f(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.level = #act.word<kernels>} {
  %y = func.call @kernel(%x) : (!arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]>
  func.return %y : !arr.array<f32[64, 64]>
}

// -----

// `unroll` puts several rows into one body.
// CHECK:         vec.loop
// CHECK-COUNT-2: vec.store
// CHECK-NOT:     vec.store
// CHECK:         func.func @f
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<>} {
  %y = stage.map domain(64, 64) schedule(rows [i0], vector [i1], unroll [i0] 2) : !arr.array<f32[64, 64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0
  }
  func.return %y : !arr.array<f32[64, 64]>
}
func.func @f(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.level = #act.word<kernels>} {
  %y = func.call @kernel(%x) : (!arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]>
  func.return %y : !arr.array<f32[64, 64]>
}

// -----

// A joined stage takes its operand from a register.
// CHECK:      %[[VALUE:.*]] = vec.load
// CHECK-NEXT: vec.store %[[VALUE]]
// CHECK-NOT:  vec.load
// CHECK:      func.func @f
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<>} {
  %a = stage.map domain(64, 64) schedule(rows [i0], for [i0], vector [i1]) : !arr.array<f32[64, 64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0
  }
  %y = stage.map domain(64, 64) schedule(joined) : !arr.array<f32[64, 64]> {
    %0 = stage.read %a at(64 * i0 + i1) : f32
    act.yield %0
  }
  func.return %y : !arr.array<f32[64, 64]>
}
func.func @f(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.level = #act.word<kernels>} {
  %y = func.call @kernel(%x) : (!arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]>
  func.return %y : !arr.array<f32[64, 64]>
}
