// RUN: actc-opt %s --split-input-file --pass-pipeline=form-contractions,form-stages,insert-copies,fuse-stages | filecheck %s

// Stages that stay within a row are one group, which yields only what others need.
// CHECK-LABEL: @softmax
// CHECK:       stage.group : !arr.array<f32[n, 1024]> {
// CHECK:       stage.map
// CHECK:       stage.reduction
// CHECK:       stage.map
// CHECK-NOT:   stage.group
func.func @softmax(%x: !arr.array<f32[n, 1024]>) -> !arr.array<f32[n, 1024]> {
  %e = act.exp %x : !arr.array<f32[n, 1024]>
  %sum = arr.reduce %e kind(add) axes(1) : !arr.array<f32[n]>
  %spread = arr.gather %sum map([i0]) : !arr.array<f32[n, 1024]>
  %y = act.divide %e, %spread : !arr.array<f32[n, 1024]>
  func.return %y : !arr.array<f32[n, 1024]>
}

// -----

// A stage that reads other rows than its own waits for the whole array.
// CHECK-LABEL: @across_rows
// CHECK:       stage.group
// CHECK-NEXT:  stage.reduction
// CHECK:       stage.group
// CHECK-NEXT:  stage.map
func.func @across_rows(%x: !arr.array<f32[100, 100]>) -> !arr.array<f32[100, 100]> {
  %sum = arr.reduce %x kind(add) axes(1) : !arr.array<f32[100]>
  %spread = arr.gather %sum map([i1]) : !arr.array<f32[100, 100]>
  %y = act.divide %x, %spread : !arr.array<f32[100, 100]>
  func.return %y : !arr.array<f32[100, 100]>
}

// -----

// A product's epilogue is in its group.
// CHECK-LABEL: @epilogue
// CHECK:       stage.group
// CHECK-NEXT:  stage.product
// CHECK-NOT:   stage.group
// CHECK:       act.tanh
func.func @epilogue(%a: !arr.array<f32[1, m, 64]>, %b: !arr.array<f32[1, 64, 32]>) -> !arr.array<f32[1, m, 32]> {
  %c = arr.contract %a, %b : !arr.array<f32[1, m, 32]>
  %y = act.tanh %c : !arr.array<f32[1, m, 32]>
  func.return %y : !arr.array<f32[1, m, 32]>
}

// -----

// A product follows another through a tile of rows if it takes the result as its left factor.
// CHECK-LABEL: @left_chain
// CHECK:       stage.group
// CHECK-NOT:   stage.group
func.func @left_chain(%a: !arr.array<f32[1, 64, 64]>, %b: !arr.array<f32[1, 64, 64]>) -> !arr.array<f32[1, 64, 64]> {
  %c = arr.contract %a, %b : !arr.array<f32[1, 64, 64]>
  %d = arr.contract %c, %b : !arr.array<f32[1, 64, 64]>
  func.return %d : !arr.array<f32[1, 64, 64]>
}

// -----

// A right factor must be whole before its product starts.
// CHECK-LABEL:   @right_chain
// CHECK-COUNT-2: stage.group
func.func @right_chain(%a: !arr.array<f32[1, 64, 64]>, %b: !arr.array<f32[1, 64, 64]>) -> !arr.array<f32[1, 64, 64]> {
  %c = arr.contract %a, %b : !arr.array<f32[1, 64, 64]>
  %d = arr.contract %a, %c : !arr.array<f32[1, 64, 64]>
  func.return %d : !arr.array<f32[1, 64, 64]>
}
