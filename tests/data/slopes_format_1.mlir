builtin.module {
  func.func @slopes(%x: !arr.array<f32[n, 4]>, %ids: !arr.array<i64[3]>) -> !arr.array<f32[n, 4]> attributes {act.format = #act.integer<1>, act.arguments = #act.words<x, ids>, act.target = #act.word<scalar>} {
    %0 = act.constant value(2.0) : f32
    %1 = arr.iota value(n) : i64
    %2 = act.constant value(0) : i64
    %3 = act.less %ids, %2 : !arr.array<i1[3]>
    %4 = act.add %ids, %1 : !arr.array<i64[3]>
    %5 = act.select %3, %4, %ids : !arr.array<i64[3]>
    %6 = act.less_equal %2, %5 : !arr.array<i1[3]>
    %7 = act.less %5, %1 : !arr.array<i1[3]>
    %8 = act.and %6, %7 : !arr.array<i1[3]>
    %9 = arr.reduce %8 kind(minimum) axes(0) : i1
    %10 = arr.gather %5 map([i0]) : !arr.array<i64[3, 4]>
    %11, %12 = ad.forward %x : f32, !ad.tape {
    ^bb0(%13: !arr.array<f32[n, 4]>):
      %14 = arr.gather %13 map([2 * i0, i1]) : !arr.array<f32[floordiv(n + 1, 2), 4]>
      %15 = act.tanh %14 : !arr.array<f32[floordiv(n + 1, 2), 4]>
      %16 = act.power %15, %0 : !arr.array<f32[floordiv(n + 1, 2), 4]>
      %17 = arr.reduce %16 kind(add) axes(0, 1) : f32
      arr.check %9 code(1)
      %18 = arr.gather %13, %10 map([v0, i1] if v0 >= 0 and n - v0 - 1 >= 0) : !arr.array<f32[3, 4]>
      %19 = arr.reduce %18 kind(add) axes(0, 1) : f32
      %20 = act.add %17, %19 : f32
      act.yield %20
    }
    %21 = act.constant value(1.0) : f32
    %22 = ad.reverse %12, %21 : !arr.array<f32[n, 4]>
    func.return %22 : !arr.array<f32[n, 4]>
  }
}
