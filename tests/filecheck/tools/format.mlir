// RUN: actc-opt %s --split-input-file --verify-diagnostics
// A format that this actc does not know is rejected.

// expected-error @+1 {{there is no format -1}}
func.func @f() attributes {act.format = #act.integer<-1>} {
  func.return
}

// -----

// expected-error @+1 {{there is no format 0}}
func.func @f() attributes {act.format = #act.integer<0>} {
  func.return
}

// -----

// expected-error @+1 {{needs a newer actc}}
func.func @f() attributes {act.format = #act.integer<99>} {
  func.return
}
