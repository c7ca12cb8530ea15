// RUN: actc-opt %s | actc-opt - | filecheck %s
// Loops, sizes and stacks print as they are read.

// CHECK-LABEL: func.func @halvings
// CHECK:       flow.stack : !flow.stack<f64>
// CHECK:       flow.loop {{.*}} step(t) exits
// CHECK:       flow.push
// CHECK:       flow.size {{.*}} defines(k)
// CHECK:       flow.pop {{.*}} : !flow.stack<f64>, !arr.array<f64[k]>
func.func @halvings(%x: f64, %count: i64) -> f64 {
  %empty = flow.stack : !flow.stack<f64>
  %half = act.constant value(0.5) : f64
  %last, %all = flow.loop %x, %empty step(t) exits : f64, !flow.stack<f64> {
  ^bb0(%y: f64, %seen: !flow.stack<f64>):
    %next = act.multiply %y, %half : f64
    %more = flow.push %seen, %next : !flow.stack<f64>
    %done = act.less %next, %half : i1
    act.yield %next, %more, %done
  }
  flow.size %count defines(k)
  %rest, %top = flow.pop %all : !flow.stack<f64>, !arr.array<f64[k]>
  %sum = arr.reduce %top kind(add) axes(0) : f64
  func.return %sum : f64
}
