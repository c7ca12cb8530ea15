// RUN: actc-opt %s --split-input-file --pass-pipeline=choose-schedule --verify-diagnostics

// A word must be one of the schedule's.
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<>} {
  // expected-error @+1 {{`loop` is not one of rows, tile, for, vector, unroll}}
  %y = stage.map domain(64, 64) schedule(rows [i0], loop [i0], vector [i1]) : !arr.array<f32[64, 64]> {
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

// The loops must visit each point once.
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<>} {
  // expected-error @+1 {{must together name each of [i0, i1] once}}
  %y = stage.map domain(64, 64) schedule(rows [i0], vector [i0]) : !arr.array<f32[64, 64]> {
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

// A tile has at least one row.
// expected-error @+1 {{must be at least 1}}
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<tile 0>} {
  %y = stage.map domain(64, 64) schedule(rows [i0], for [i0], vector [i1]) : !arr.array<f32[64, 64]> {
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

// A sum's terms keep their order.
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<>} {
  // expected-error @+1 {{must have the last loops to themselves}}
  %y = stage.reduction domain(64, 64) kind(add) reduced(1) schedule(rows [i0], for [i1], vector [i0]) : !arr.array<f32[64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0
  }
  func.return %y : !arr.array<f32[64]>
}
func.func @f(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64]> attributes {act.level = #act.word<kernels>} {
  %y = func.call @kernel(%x) : (!arr.array<f32[64, 64]>) -> !arr.array<f32[64]>
  func.return %y : !arr.array<f32[64]>
}

// -----

// Threads cannot share the terms of one sum.
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<threads 1>} {
  // expected-error @+1 {{a reduced axis cannot be among the rows}}
  %y = stage.reduction domain(64, 64) kind(add) reduced(1) schedule(rows [i1], for [i0], vector [i1]) : !arr.array<f32[64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0
  }
  func.return %y : !arr.array<f32[64]>
}
func.func @f(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64]> attributes {act.level = #act.word<kernels>} {
  %y = func.call @kernel(%x) : (!arr.array<f32[64, 64]>) -> !arr.array<f32[64]>
  func.return %y : !arr.array<f32[64]>
}

// -----

// A stage cannot join loops that have yet to write what it reads.
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<>} {
  %a = stage.map domain(64, 64) schedule(rows [i0], for [i0], vector [i1]) : !arr.array<f32[64, 64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0
  }
  // expected-error @+1 {{it reads elements that those loops have not written yet}}
  %y = stage.map domain(64, 64) schedule(joined) : !arr.array<f32[64, 64]> {
    %0 = stage.read %a at(64 * i1 + i0) : f32
    act.yield %0
  }
  func.return %y : !arr.array<f32[64, 64]>
}
func.func @f(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.level = #act.word<kernels>} {
  %y = func.call @kernel(%x) : (!arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]>
  func.return %y : !arr.array<f32[64, 64]>
}

// -----

// Rows cannot go in tiles if a later stage reads other rows.
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<tile 8>} {
  %a = stage.map domain(64, 64) schedule(rows [i0], for [i0], vector [i1]) : !arr.array<f32[64, 64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0
  }
  // expected-error @+1 {{shares an array with an earlier stage across rows}}
  %y = stage.map domain(64, 64) schedule(rows [i0], for [i0], vector [i1]) : !arr.array<f32[64, 64]> {
    %0 = stage.read %a at(64 * i1 + i0) : f32
    act.yield %0
  }
  func.return %y : !arr.array<f32[64, 64]>
}
func.func @f(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.level = #act.word<kernels>} {
  %y = func.call @kernel(%x) : (!arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]>
  func.return %y : !arr.array<f32[64, 64]>
}

// -----

// Threads cannot share rows that update one element.
func.func private @kernel(%x: !arr.array<f32[64, 64]>, %base: !arr.array<f32[64]>) -> !arr.array<f32[64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<threads 1>} {
  // expected-error @+1 {{two rows may update one element}}
  %y = stage.update %base domain(64, 64) kind(add) at(i1) schedule(rows [i0], for [i0], vector [i1]) : !arr.array<f32[64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0
  }
  func.return %y : !arr.array<f32[64]>
}
func.func @f(%x: !arr.array<f32[64, 64]>, %base: !arr.array<f32[64]>) -> !arr.array<f32[64]> attributes {act.level = #act.word<kernels>} {
  %y = func.call @kernel(%x, %base) : (!arr.array<f32[64, 64]>, !arr.array<f32[64]>) -> !arr.array<f32[64]>
  func.return %y : !arr.array<f32[64]>
}

// -----

// No tile may cut the lines of a sweep.
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<>} {
  // expected-error @+1 {{before the one that it goes along}}
  %y = stage.sweep domain(64, 64) kind(add) along(0) schedule(rows [i0], vector [i0, i1]) : !arr.array<f32[64, 64]> {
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

// A cycle is short.
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<>} {
  // expected-error @+1 {{names a few last points}}
  %y = stage.map domain(64, 64) schedule(rows [i0], vector [i0, i1], cycle [i1]) : !arr.array<f32[64, 64]> {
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

// The lanes of dots show in their bits.
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<>} {
  // expected-error @+1 {{would change how the sums round}}
  %y = stage.product domain(1, 64, 64, 64) in_lanes schedule(rows [i0, i1], vector [i3] 8, unroll [i1] 4) : !arr.array<f32[64, 64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0, %0
  }
  func.return %y : !arr.array<f32[64, 64]>
}
func.func @f(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.level = #act.word<kernels>} {
  %y = func.call @kernel(%x) : (!arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]>
  func.return %y : !arr.array<f32[64, 64]>
}

// -----

// The sums of a product across the rows wait in the scratch memory, so nothing else can.
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<>} {
  // expected-error @+1 {{takes only}}
  %y = stage.product domain(1, 64, 64, 64) across schedule(rows [i0, i3], tile [i2] 16, vector [i2] 16, unroll [i1] 4) : !arr.array<f32[64, 64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0, %0
  }
  func.return %y : !arr.array<f32[64, 64]>
}
func.func @f(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.level = #act.word<kernels>} {
  %y = func.call @kernel(%x) : (!arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]>
  func.return %y : !arr.array<f32[64, 64]>
}

// -----

// Threads can share only whole blocks of terms.
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<>} {
  // expected-error @+1 {{in whole blocks of 256}}
  %y = stage.product domain(1, 64, 64, 64) schedule(rows [i0, i1], vector [i2] 16, unroll [i1] 4, threads [i3]) : !arr.array<f32[64, 64]> {
    %0 = stage.read %x at(64 * i1 + i3) : f32
    act.yield %0, %0
  }
  func.return %y : !arr.array<f32[64, 64]>
}
func.func @f(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.level = #act.word<kernels>} {
  %y = func.call @kernel(%x) : (!arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]>
  func.return %y : !arr.array<f32[64, 64]>
}

// -----

// Threads cannot share a nest's rows inside their share of the kernel's.
func.func private @kernel(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.role = #act.word<kernel>, act.level = #act.word<kernels>, act.schedule = #act.schedule<threads 1>} {
  // expected-error @+1 {{a kernel's rows or one nest's}}
  %y = stage.map domain(64, 64) schedule(rows [i0], for [i0], vector [i1], threads) : !arr.array<f32[64, 64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0
  }
  func.return %y : !arr.array<f32[64, 64]>
}
func.func @f(%x: !arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]> attributes {act.level = #act.word<kernels>} {
  %y = func.call @kernel(%x) : (!arr.array<f32[64, 64]>) -> !arr.array<f32[64, 64]>
  func.return %y : !arr.array<f32[64, 64]>
}
