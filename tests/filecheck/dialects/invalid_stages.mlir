// RUN: actc-opt %s --split-input-file --verify-diagnostics
// The verifiers of stages name the fault, at its line.

func.func @f(%x: !arr.array<f32[n]>) attributes {act.level = #act.word<stages>} {
  // expected-error @+1 {{must hold n elements}}
  %y = stage.map domain(n) : !arr.array<f32[4]> {
    %0 = stage.read %x at(i0) : f32
    act.yield %0
  }
  func.return
}

// -----

func.func @f(%x: !arr.array<f32[n]>) attributes {act.level = #act.word<stages>} {
  // expected-error @+1 {{an axis that the stage lacks}}
  %y = stage.map domain(n) : !arr.array<f32[n]> {
    %0 = stage.read %x at(i1) : f32
    act.yield %0
  }
  func.return
}

// -----

func.func @f(%x: f32) attributes {act.level = #act.word<stages>} {
  // expected-error @+1 {{only through stage.read}}
  %y = stage.map domain(4) : !arr.array<f32[4]> {
    %0 = act.exp %x : f32
    act.yield %0
  }
  func.return
}

// -----

func.func @f(%x: !arr.array<f32[4]>) attributes {act.level = #act.word<stages>} {
  // expected-error @+1 {{(batch, m, n, k...)}}
  %y = stage.product domain(4, 1, 1) : !arr.array<f32[4]> {
    %0 = stage.read %x at(i0) : f32
    act.yield %0, %0
  }
  func.return
}
