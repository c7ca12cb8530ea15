// RUN: actc-opt %s --split-input-file --verify-diagnostics
// An op that can leave its array is rejected, with an example. Its guarded twin is not.

func.func @constant(%x: !arr.array<f32[4]>) {
  %fine = arr.gather %x map([i0 + 100000000] if 3 >= i0 + 100000000) : !arr.array<f32[4]>
  // expected-error @+1 {{arr.gather goes out of bounds on axis 0, of size 4}}
  %y = arr.gather %x map([i0 + 100000000]) : !arr.array<f32[4]>
  func.return
}

// -----

func.func @scatter(%x: !arr.array<f32[n]>) {
  %fine = arr.scatter %x, %x map([i0 - 1] if i0 >= 1) : !arr.array<f32[n]>
  // expected-error @+1 {{unless its map has `if i0 - 1 >= 0` (at n = 1, i0 = 0)}}
  %y = arr.scatter %x, %x map([i0 - 1]) : !arr.array<f32[n]>
  func.return
}

// -----

func.func @operand(%x: !arr.array<f32[4]>, %ids: !arr.array<i64[9]>) {
  %zero = act.constant value(0) : i64
  %three = act.constant value(3) : i64
  %above = act.maximum %ids, %zero : !arr.array<i64[9]>
  %within = act.minimum %above, %three : !arr.array<i64[9]>
  %fine = arr.gather %x, %within map([v0]) : !arr.array<f32[9]>
  // expected-error @+1 {{v0 = 4}}
  %y = arr.gather %x, %ids map([v0] if v0 >= 0) : !arr.array<f32[9]>
  func.return
}

// -----

func.func @computed_operand(%x: !arr.array<f32[4]>) {
  %ids = act.cast %x : !arr.array<i64[4]>
  // expected-error @+1 {{out of bounds}}
  %y = arr.gather %x, %ids map([v0]) : !arr.array<f32[4]>
  func.return
}

// -----

func.func @bytes(%full: !arr.array<f32[256]>, %short: !arr.array<f32[255]>, %byte: ui8) {
  %id = act.cast %byte : i64
  %fine = arr.gather %full, %id map([v0]) : f32
  // expected-error @+1 {{out of bounds}}
  %y = arr.gather %short, %id map([v0]) : f32
  func.return
}

// -----

func.func @requires(%x: !arr.array<f32[1000]>, %like: !arr.array<f32[n]>, %other: !arr.array<f32[m]>)
    attributes {act.requires = #act.exprs<m - n, 1000 - m>} {
  %fine = arr.gather %x map([i0]) : !arr.array<f32[n]>
  // expected-error @+1 {{m = 1000, n = 1000, i0 = 999}}
  %y = arr.gather %x map([i0 + 1]) : !arr.array<f32[n]>
  func.return
}

// -----

func.func @maybe_empty(%x: !arr.array<f32[n]>) {
  %fine = arr.vmap %x length(n) : !arr.array<f32[n]> {
  ^bb0(%item: f32):
    %first = arr.gather %x map([0]) : f32
    act.yield %first
  }
  // expected-error @+1 {{at n = 0}}
  %y = arr.gather %x map([0]) : f32
  func.return
}

// -----

func.func @negative_size(%x: !arr.array<f32[n]>) {
  // expected-error @+1 {{has a negative size, n - 5}}
  %y = arr.gather %x map([i0]) : !arr.array<f32[n - 5]>
  func.return
}

// -----

func.func @lookup() {
  %positions = arr.iota value(i0) : !arr.array<i64[3]>
  %fine = act.lookup %positions table(1.0, 2.0, 4.0) : !arr.array<f32[3]>
  // expected-error @+1 {{its table of 2 entries (at i0 = 2)}}
  %y = act.lookup %positions table(1.0, 2.0) : !arr.array<f32[3]>
  func.return
}

// -----

func.func @lookup_by_data(%position: i64) {
  // expected-error @+1 {{out of bounds of its table}}
  %y = act.lookup %position table(1.0, 2.0) : f32
  func.return
}
