// RUN: actc-opt %s --pass-pipeline=check-coverage --verify-diagnostics
// A product is refused where it stands.

func.func @f(%a: !arr.array<f32[1, 8, 8]>) -> !arr.array<f32[1, 8, 8]> {
  // expected-error @+1 {{cannot compile a matrix product}}
  %c = arr.contract %a, %a : !arr.array<f32[1, 8, 8]>
  func.return %c : !arr.array<f32[1, 8, 8]>
}
