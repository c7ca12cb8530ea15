// RUN: actc-opt %s | actc-opt - | filecheck %s
// RUN: actc-opt %s --print-op-generic | actc-opt - | filecheck %s
// Index maps print in their canonical form.

func.func @f(%x: !arr.array<f32[n]>, %ids: !arr.array<i64[4]>) -> f32 {
  // CHECK: arr.gather %x, %ids map([v0] if v0 >= 0 and n - v0 - 1 >= 0)
  %read = arr.gather %x, %ids map([v0] if v0 >= 0 and n >= v0 + 1) : !arr.array<f32[4]>
  // CHECK: arr.scatter %read, %read map([floordiv(i0, 2)]) kind(maximum)
  %top = arr.scatter %read, %read map([floordiv(i0, 2)]) kind(maximum) : !arr.array<f32[4]>
  // CHECK: arr.reduce %top kind(add) axes(0) : f32
  %sum = arr.reduce %top kind(add) axes(0) : f32
  // CHECK: arr.scan %sum, %x length(n) carries(1) reverse : f32
  %last = arr.scan %sum, %x length(n) carries(1) reverse : f32 {
  ^bb0(%carry: f32, %item: f32):
    %next = act.add %carry, %item : f32
    act.yield %next
  }
  func.return %last : f32
}
