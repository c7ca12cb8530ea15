// RUN: actc-opt %s --split-input-file --pass-pipeline=form-stages,insert-copies,fuse-stages,outline-kernels,choose-schedule,bufferize | filecheck %s

// What only a kernel's next loops read is kept for a tile, and the result is written where the caller wants it.
// CHECK-COUNT-2: stage.alloc scope(tile)
// CHECK:         func.func @softmax(%x: {{.*}}, %[[RESULT:.*]]: !stage.buffer<f32[1024 * n]>)
// CHECK-NEXT:    func.call @kernel0(%x, %[[RESULT]])
func.func @softmax(%x: !arr.array<f32[n, 1024]>) -> !arr.array<f32[n, 1024]> {
  %e = act.exp %x : !arr.array<f32[n, 1024]>
  %sum = arr.reduce %e kind(add) axes(1) : !arr.array<f32[n]>
  %spread = arr.gather %sum map([i0]) : !arr.array<f32[n, 1024]>
  %y = act.divide %e, %spread : !arr.array<f32[n, 1024]>
  func.return %y : !arr.array<f32[n, 1024]>
}

// -----

// What only the same loops read needs no memory.
// CHECK: stage.alloc scope(registers)
// CHECK: func.func @joined
func.func @joined(%x: !arr.array<f32[n]>) -> (!arr.array<f32[n]>, !arr.array<f32[n]>) {
  %e = act.exp %x : !arr.array<f32[n]>
  %a = act.add %e, %x : !arr.array<f32[n]>
  %b = act.subtract %e, %x : !arr.array<f32[n]>
  func.return %a, %b : !arr.array<f32[n]>, !arr.array<f32[n]>
}

// -----

// An update shares its base's buffer, which here is the result's.
// CHECK:      func.func @update({{.*}}, %[[RESULT:[^:]*]]: !stage.buffer<f32[100]>) attributes
// CHECK-NEXT: func.call @kernel0(%x, %[[RESULT]])
// CHECK-NEXT: func.call @kernel1(%part, %[[RESULT]])
func.func @update(%x: !arr.array<f32[100]>, %part: !arr.array<f32[10]>) -> !arr.array<f32[100]> {
  %e = act.exp %x : !arr.array<f32[100]>
  %y = arr.scatter %e, %part kind(set) map([i0]) : !arr.array<f32[100]>
  func.return %y : !arr.array<f32[100]>
}

// -----

// A carry that each step reads across alternates between the halves of one buffer.
// CHECK-LABEL:   func.func @carry
// CHECK:         %[[BOTH:.*]] = stage.alloc : !stage.buffer<f32[32]>
// CHECK:         stage.repeat
// CHECK-COUNT-2: stage.part %[[BOTH]] at({{.*}}step0
func.func @carry(%start: !arr.array<f32[16]>) -> !arr.array<f32[16]> {
  %last = arr.scan %start carries(1) length(10) : !arr.array<f32[16]> {
  ^bb0(%carry: !arr.array<f32[16]>):
    %flipped = arr.gather %carry map([15 - i0]) : !arr.array<f32[16]>
    %next = act.add %carry, %flipped : !arr.array<f32[16]>
    act.yield %next
  }
  func.return %last : !arr.array<f32[16]>
}

// -----

// Both sides of a branch write the one result.
// CHECK:      func.func @branch({{.*}}, %[[RESULT:[^:]*]]: !stage.buffer<f32[n]>) attributes
// CHECK:      scf.if
// CHECK-NEXT: func.call @kernel0(%x, %[[RESULT]])
// CHECK:      else
// CHECK-NEXT: func.call @kernel1(%x, %[[RESULT]])
func.func @branch(%test: i1, %x: !arr.array<f32[n]>) -> !arr.array<f32[n]> {
  %y = scf.if %test -> (!arr.array<f32[n]>) {
    %a = act.exp %x : !arr.array<f32[n]>
    scf.yield %a : !arr.array<f32[n]>
  } else {
    %b = act.tanh %x : !arr.array<f32[n]>
    scf.yield %b : !arr.array<f32[n]>
  }
  func.return %y : !arr.array<f32[n]>
}
