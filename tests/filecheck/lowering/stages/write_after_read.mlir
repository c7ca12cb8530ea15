// RUN: actc-opt %s --split-input-file --pass-pipeline=fuse-stages | filecheck %s

// An update may share a group with an earlier reader of its array if both stay within a row.
// CHECK-LABEL: @same_row
// CHECK:       stage.group
// CHECK-NOT:   stage.group
func.func @same_row(%x: !arr.array<f32[64, 64]>) -> (!arr.array<f32[64]>, !arr.array<f32[64, 64]>) attributes {act.level = #act.word<stages>} {
  %a = stage.map domain(64, 64) : !arr.array<f32[64, 64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0
  }
  %sums = stage.reduction domain(64, 64) kind(add) reduced(1) : !arr.array<f32[64]> {
    %0 = stage.read %a at(64 * i0 + i1) : f32
    act.yield %0
  }
  %b = stage.update %a domain(64) kind(set) at(64 * i0) unique : !arr.array<f32[64, 64]> {
    %0 = act.constant value(0.0) : f32
    act.yield %0
  }
  func.return %sums, %b : !arr.array<f32[64]>, !arr.array<f32[64, 64]>
}

// -----

// Here every row reads the first row, so the update waits until all have, though it needs none of their results.
// CHECK-LABEL: @other_rows
// CHECK:       stage.group
// CHECK:       stage.reduction
// CHECK:       stage.group
// CHECK-NEXT:  stage.update
func.func @other_rows(%x: !arr.array<f32[64, 64]>) -> (!arr.array<f32[64]>, !arr.array<f32[64, 64]>) attributes {act.level = #act.word<stages>} {
  %a = stage.map domain(64, 64) : !arr.array<f32[64, 64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0
  }
  %sums = stage.reduction domain(64, 64) kind(add) reduced(1) : !arr.array<f32[64]> {
    %0 = stage.read %a at(i1) : f32
    act.yield %0
  }
  %b = stage.update %a domain(64) kind(set) at(64 * i0) unique : !arr.array<f32[64, 64]> {
    %0 = act.constant value(0.0) : f32
    act.yield %0
  }
  func.return %sums, %b : !arr.array<f32[64]>, !arr.array<f32[64, 64]>
}
