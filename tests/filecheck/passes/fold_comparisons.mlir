// RUN: actc-opt %s --pass-pipeline=fold-comparisons | filecheck %s

// The middle of two carries stays between their starts, so its check goes.
// CHECK-LABEL: func.func @search
// CHECK-NOT:   arr.check
// CHECK:       func.return
func.func @search(%is_left: i1) -> i64 {
  %zero = act.constant value(0) : i64
  %one = act.constant value(1) : i64
  %last = act.constant value(99) : i64
  %a, %b = flow.loop %zero, %last step(t) length(100) : i64, i64 {
  ^bb0(%low: i64, %high: i64):
    %sum = act.add %low, %high : i64
    %middle = act.shift_right %sum, %one : i64
    %ok = act.less_equal %middle, %last : i1
    arr.check %ok code(1)
    %next_low = act.select %is_left, %low, %middle : i64
    %next_high = act.select %is_left, %middle, %high : i64
    act.yield %next_low, %next_high
  }
  func.return %a : i64
}

// A counter cannot overflow, but it can pass any small limit. A carry that doubles can do both.
// CHECK-LABEL: func.func @growing
// CHECK-NOT:   code(1)
// CHECK:       arr.check {{.*}} code(2)
// CHECK:       arr.check {{.*}} code(3)
func.func @growing() -> i64 {
  %one = act.constant value(1) : i64
  %limit = act.constant value(50) : i64
  %most = act.constant value(9223372036854775806) : i64
  %a, %b = flow.loop %one, %one step(t) length(100) : i64, i64 {
  ^bb0(%count: i64, %power: i64):
    %fits = act.less_equal %count, %most : i1
    arr.check %fits code(1)
    %is_small = act.less %count, %limit : i1
    arr.check %is_small code(2)
    %is_positive = act.less_equal %one, %power : i1
    arr.check %is_positive code(3)
    %more = act.add %count, %one : i64
    %twice = act.add %power, %power : i64
    act.yield %more, %twice
  }
  func.return %b : i64
}
