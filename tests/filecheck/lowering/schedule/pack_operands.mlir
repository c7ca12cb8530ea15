// RUN: actc-opt %s --split-input-file --pass-pipeline='form-stages,insert-copies,fuse-stages,outline-kernels,choose-schedule{target=avx2},pack-operands' | filecheck %s

// The right factor becomes panels as wide as the product's vector, with zeros after the last column.
// CHECK:       stage.product {{.*}} unroll [i2] 4) :
// CHECK:       func.func private @[[PACK:.*]]({{.*}}) -> !arr.array<f32[1, 3, 64, 16]>
// CHECK:       stage.read {{.*}} when(39 - 16 * i1 - i3)
// CHECK:       func.func @panels
// CHECK-NEXT:  %[[PANELS:.*]] = func.call @[[PACK]](%b)
// CHECK-NEXT:  func.call @kernel0(%a, %[[PANELS]])
func.func @panels(%a: !arr.array<f32[1, m, 64]>, %b: !arr.array<f32[1, 64, 40]>) -> !arr.array<f32[1, m, 40]> {
  %c = arr.contract %a, %b : !arr.array<f32[1, m, 40]>
  %d = act.exp %c : !arr.array<f32[1, m, 40]>
  func.return %d : !arr.array<f32[1, m, 40]>
}

// -----

// Two products with one right factor share its panels.
// CHECK-LABEL: func.func @shared
// CHECK-NEXT:  func.call @{{.*}}(%b)
// CHECK-NOT:   (%b)
func.func @shared(%x: !arr.array<f32[1, m, 64]>, %y: !arr.array<f32[1, n, 64]>, %b: !arr.array<f32[1, 64, 32]>) -> (!arr.array<f32[1, m, 32]>, !arr.array<f32[1, n, 32]>) {
  %c = arr.contract %x, %b : !arr.array<f32[1, m, 32]>
  %d = arr.contract %y, %b : !arr.array<f32[1, n, 32]>
  %e = act.exp %c : !arr.array<f32[1, m, 32]>
  %f = act.exp %d : !arr.array<f32[1, n, 32]>
  func.return %e, %f : !arr.array<f32[1, m, 32]>, !arr.array<f32[1, n, 32]>
}

// -----

// Weights that no step changes are packed before the loop.
// CHECK-LABEL: func.func @recurrent
// CHECK:       func.call @{{.*}}(%w)
// CHECK:       stage.repeat
func.func @recurrent(%start: !arr.array<f32[1, 8, 32]>, %w: !arr.array<f32[1, 32, 32]>) -> !arr.array<f32[1, 8, 32]> {
  %last = arr.scan %start carries(1) length(10) : !arr.array<f32[1, 8, 32]> {
  ^bb0(%state: !arr.array<f32[1, 8, 32]>):
    %next = arr.contract %state, %w : !arr.array<f32[1, 8, 32]>
    act.yield %next
  }
  func.return %last : !arr.array<f32[1, 8, 32]>
}
