// RUN: actc-opt %s --split-input-file --pass-pipeline=form-stages | filecheck %s

// A long last axis is reduced in lanes.
// CHECK-LABEL: @along_rows
// CHECK:       stage.reduction domain(n, 100) kind(add) reduced(1)
func.func @along_rows(%x: !arr.array<f32[n, 100]>) -> !arr.array<f32[n]> {
  %y = arr.reduce %x kind(add) axes(1) : !arr.array<f32[n]>
  func.return %y : !arr.array<f32[n]>
}

// -----

// A short one is written out, so that the lanes can go to the results.
// CHECK-LABEL:   @tree
// CHECK:         stage.map domain(n)
// CHECK-COUNT-3: stage.read
func.func @tree(%x: !arr.array<f32[n, 3]>) -> !arr.array<f32[n]> {
  %y = arr.reduce %x kind(add) axes(1) : !arr.array<f32[n]>
  func.return %y : !arr.array<f32[n]>
}

// -----

// Down a few rows, each lane keeps a total of its own.
// CHECK-LABEL: @down_columns
// CHECK:       stage.fold domain(100) over(20) kind(add)
func.func @down_columns(%x: !arr.array<f32[20, 100]>) -> !arr.array<f32[100]> {
  %y = arr.reduce %x kind(add) axes(0) : !arr.array<f32[100]>
  func.return %y : !arr.array<f32[100]>
}

// -----

// Many rows are cut into chunks, whose number depends on the shape alone. A second stage combines them.
// CHECK-LABEL: @across_rows
// CHECK:       %[[PARTIALS:.*]] = stage.partials domain(4096, 128) {{.*}} chunks(4) {{.*}} : !arr.array<f64[4, 128]>
// CHECK:       stage.fold domain(128) over(4)
// CHECK-NEXT:  stage.read %[[PARTIALS]]
func.func @across_rows(%x: !arr.array<f32[4096, 128]>) -> !arr.array<f32[128]> {
  %y = arr.reduce %x kind(add) axes(0) : !arr.array<f32[128]>
  func.return %y : !arr.array<f32[128]>
}
