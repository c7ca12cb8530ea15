// RUN: actc-opt %s --split-input-file --verify-diagnostics
// Each dialect's verifiers name the fault, at its line.

func.func @f(%x: f32, %y: f64) {
  // expected-error @+1 {{one element type}}
  %z = act.add %x, %y : f32
  func.return
}

// -----

func.func @f(%x: !arr.array<f32[n]>, %y: !arr.array<f32[m]>) {
  // expected-error @+1 {{one shape}}
  %z = act.add %x, %y : !arr.array<f32[n]>
  func.return
}

// -----

func.func @f(%x: i32) {
  // expected-error @+1 {{float type}}
  %z = act.exp %x : i32
  func.return
}

// -----

func.func @f() {
  // expected-error @+1 {{not a constant of type i8}}
  %z = act.constant value(300) : i8
  func.return
}

// -----

func.func @f(%x: !arr.array<f32[3, 4]>) {
  // expected-error @+1 {{gives 1 indices}}
  %z = arr.gather %x map([i0]) : !arr.array<f32[3]>
  func.return
}

// -----

func.func @f(%x: !arr.array<f32[3]>) {
  // expected-error @+1 {{below the rank}}
  %z = arr.reduce %x kind(add) axes(1) : f32
  func.return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{tape of an ad.forward}}
  %z = ad.reverse %x, %x : f32
  func.return
}

// -----

func.func @f(%x: memref<?xf32>, %m: i1) {
  // expected-error @+1 {{unknown operand}}
  %z = vec.load %x, %m at(v0) : f32
  func.return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{not registered}}
  %z = act.sorcery %x : f32
  func.return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{before its definition}}
  %z = "act.exp"(%z) : (f32) -> f32
  func.return
}
