"""Python's loops and branches in kernels."""

import collections
import functools
import itertools
import math
import operator
import re
import subprocess
import types

import numpy as np
import pytest
from compare import check_as_python, check_gradients, close, on_copies, same_bits
from loop_samples import SAMPLES, newton_in_each_step

import actc

pytestmark = pytest.mark.usefixtures("unoptimised")


def traced_text(function, *args):
    return actc.jit(function).lower(*args).mlir()


@pytest.mark.parametrize("name", SAMPLES)
def test_values_and_writes(name, rng):
    function, make = SAMPLES[name]
    check_as_python(function, *make(rng))
    assert "flow.loop" in traced_text(function, *make(rng))


@pytest.mark.parametrize("name", SAMPLES)
def test_reverse_and_forward_derivatives(name, rng):
    function, make = SAMPLES[name]
    check_gradients(function, *make(rng), oracle=on_copies(function), tolerance=1e-5)


def loss_of(name, rng):
    function, make = SAMPLES[name]
    x, *others = make(rng)
    return (lambda x: np.sum(np.sin(on_copies(function)(x, *others)))), x


@pytest.mark.parametrize(
    "name",
    [
        "newton_in_each_step",
        "break_continue_and_else",
        "iterate_to_a_fixed_point",
        "list_of_states",
        "cholesky_in_place",
    ],
)
def test_second_derivatives(name, rng):
    loss, x = loss_of(name, rng)
    direction, step = rng.standard_normal(x.shape), 1e-4
    expected = (loss(x + step * direction) - 2 * loss(x) + loss(x - step * direction)) / step**2
    over_reverse = actc.jvp(actc.grad(loss), (x,), (direction,))[1]
    twice_reverse = actc.grad(lambda x: np.sum(actc.grad(loss)(x) * direction))(x)
    for product in (over_reverse, twice_reverse):
        assert np.sum(product * direction) == pytest.approx(expected, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("name", SAMPLES)
def test_under_vmap(name, rng):
    loss, x = loss_of(name, rng)
    batch = np.stack([x * scale for scale in (1, 0.9, 0.7)])
    close(actc.vmap(loss)(batch), np.array([loss(row) for row in batch]), 1e-10)


@pytest.mark.parametrize("name", ["newton_in_each_step", "iterate_to_a_fixed_point", "insertion_sort"])
def test_vmap_and_grad_in_either_order(name, rng):
    loss, x = loss_of(name, rng)
    batch = np.stack([x * scale for scale in (1, 0.9, 0.7)])
    direction = rng.standard_normal(x.shape)
    expected = [(loss(row + 1e-7 * direction) - loss(row - 1e-7 * direction)) / 2e-7 for row in batch]
    for gradients in (
        actc.vmap(actc.grad(loss))(batch),
        actc.grad(lambda b: actc.vmap(loss)(b).sum())(batch),
    ):
        np.testing.assert_allclose([np.sum(g * direction) for g in gradients], expected, rtol=1e-5, atol=1e-6)


def until_small(x):
    while True:
        x = x * 0.9
        if x.sum() < 1:
            return x


def count_until_small(x):
    for steps in itertools.count(1):
        x = x * 0.9
        if x.sum() < 1:
            return steps


def previous_greater(x):
    stack, found, top = np.zeros(len(x), int), np.full(len(x), -1), 0
    for i in range(len(x)):
        while top and x[stack[top - 1]] <= x[i]:
            top -= 1
        if top and i not in (3, 5):
            found[i] = stack[top - 1]
        stack[top], top = i, top + 1
    return found


def history_of_tuples(x):
    history = []
    for i, value in enumerate(x):
        history.append((i, value, 2 * value))
    return np.array(history)


def list_of_lists(x):
    rows = []
    for a in x:
        row = []
        for b in x:
            row.append(a - b)
        rows.append(row)
    return np.array(rows)


def over_index_tuples(x):
    table, total = x.reshape(20, -1), 0.0
    for i, j in np.ndindex(table.shape):
        total = 0.5 * total + table[i, j] * j
    for j, i in itertools.product(range(10), range(3, 20)):
        total = 0.5 * total + table[i, j] * i
    for value in table.T.flat:
        total = 0.5 * total + value
    return total


IDIOMS = [
    until_small,
    count_until_small,
    previous_greater,
    history_of_tuples,
    list_of_lists,
    over_index_tuples,
    lambda x: np.array([[a * b for b in x] for a in x if a > 0.5]),
    lambda x: sum(x[i] * x[j] for i in range(len(x)) for j in range(i)),
    lambda x: sum(x.reshape(100, 2)),
]


@pytest.mark.parametrize("function", IDIOMS)
def test_idioms_stay_loops(function, rng):
    x = rng.random(200)
    check_as_python(function, x)
    assert len(traced_text(function, x).splitlines()) < 200


def taylor_series(x):
    total, factorial = 0 * x, 1
    for k in range(1, 30):
        factorial *= k
        total = total + x**k / factorial
    return total


def catches_an_index_error(x):
    total = 0.0
    for i in range(len(x)):
        try:
            total += x[i + 1] * (1 / (i % 5))
        except (IndexError, ZeroDivisionError):
            total -= 1
    return total


def asks_which_object(x):
    first = current = x.copy()
    other, is_large = 2 * x, False
    for _ in range(50):
        other[:] = 0.9 * current
        current, other = other, current
    if x[0] > 0:
        is_large = True
    match is_large:
        case True:
            current += 1
    return current * (1 if current is first else -1) + (is_large is True)


def looks_up_the_text_of_a_float(x):
    rate = 1.0
    for _ in range(40):
        x, rate = x * rate, rate / 2
    return x + {"9.09e-13": 1}.get(f"{rate:.3g}", 0)


def indexes_with_a_lists_integer(x):
    items = [3]
    for value in x:
        items.append(value)
    return x[items[0]]


def keeps_a_python_integer_wide(x):
    level = 100 if x[0] > 0 else x[1].astype(np.int8)
    return np.float64(level * 3)


def rounds_to_an_index(x):
    counts = np.zeros(5)
    for value in x:
        counts[math.floor(4 * value)] += 1
    return counts


def changes_its_type_in_a_while(x):
    total = x[0].astype(np.float32)
    while total < 100:
        total = total + x[1]
    return total


def appends_by_data_and_after_the_loop(x):
    runs, length = [], 0
    for value in x:
        length += 1
        if value > 0.5:
            runs.append(length)
            length = 0
    if length:
        runs.append(length)
    return np.array(runs)


AS_PYTHON = [
    taylor_series,
    catches_an_index_error,
    asks_which_object,
    looks_up_the_text_of_a_float,
    indexes_with_a_lists_integer,
    keeps_a_python_integer_wide,
    rounds_to_an_index,
    changes_its_type_in_a_while,
    appends_by_data_and_after_the_loop,
]


@pytest.mark.parametrize("function", AS_PYTHON)
def test_pythons_numbers_and_objects_keep_their_meaning(function, rng):
    for size in (40, 5):
        kernel = actc.jit(function)
        for _ in range(2):
            check_as_python(function, rng.random(size), kernel=kernel)


def test_the_forward_derivative_of_a_list_that_starts_with_a_constant():
    def powers(rate):
        found = [1.0]
        for _ in range(100):
            found.append(found[-1] * rate)
        return np.array(found)

    close(actc.jvp(powers, (1.01,), (1.0,))[1], np.arange(101) * 1.01 ** np.arange(-1, 100), 1e-12)


def test_a_list_under_vmap_keeps_its_order(rng):
    def path(start):
        points = [np.zeros(2)]
        for i in range(50):
            points.append(start * i)
        return np.array(points)

    starts = rng.random((3, 2))
    close(actc.vmap(path)(starts), np.array([path(start) for start in starts]), 1e-15)


def test_a_list_that_changes_after_it_has_become_an_item(rng):
    def late(x):
        rows = []
        for a in x:
            row = [a]
            rows.append(row)
            row.append(2 * a)
        return np.array(rows)

    check_as_python(late, rng.random(40))


def test_a_sum_of_the_users_own_is_called(rng):
    def sum(items):
        return max(items)

    check_as_python(lambda x: sum(2 * a for a in x), rng.random(40))


def decay(x, steps):
    for _ in range(steps):
        x = np.sin(x)
    return x


def test_code_does_not_depend_on_the_trip_count():
    assert len({actc.jit(decay).lower(np.ones(3), steps).c_source for steps in (100, 10**9)}) == 1


def test_a_new_trip_count_is_not_traced_again():
    traces = []

    @actc.jit
    def counted(x, steps):
        traces.append(1)
        return decay(x, steps)

    for steps in (100, 7, 1000, 2, 33):
        close(counted(np.ones(3), steps), decay(np.ones(3), steps), 1e-12)
    assert len(traces) == 1


def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@pytest.mark.parametrize("count", [1, 31, 3000])
def test_a_while_in_an_elementwise_function(count, three_threads):
    starts = np.arange(1, 2 * count + 1)
    for view in (starts, starts[::2]):
        np.testing.assert_array_equal(actc.elementwise(collatz)(view), [collatz(n) for n in view])


def test_the_derivative_of_a_while_in_an_elementwise_function():
    def root(x):
        guess = x
        while abs(guess * guess - x) > 1e-15 * x:
            guess = 0.5 * (guess + x / guess)
        return guess

    x = np.geomspace(1e-3, 1e6, 99)
    np.testing.assert_allclose(actc.derivative(root)(x), 0.5 / np.sqrt(x), rtol=1e-9)


def test_independent_steps_give_the_same_bits_on_threads(rng, three_threads):
    def norms(x, ends):
        out = np.zeros(len(ends) - 1)
        for i in range(len(out)):
            out[i] = np.sort(np.exp(x[ends[i] : ends[i + 1]]))[::2].sum()
        return out

    x, ends = rng.random(2_000_000), np.arange(0, 2_000_001, 100) // 7 * 7
    for function, args in ((norms, (x, ends)), (newton_in_each_step, (x[:300_000],))):
        kernel = actc.jit(function)
        assert "vec.parallel" in kernel.lower(*args).mlir(after="apply-schedule").split("func.func")[-1]
        actc.set_num_threads(3)
        shared = [kernel(*args) for _ in range(3)]
        actc.set_num_threads(1)
        for result in shared:
            same_bits(result, kernel(*args))
    close(actc.jit(norms)(x, ends), norms(x, ends), 1e-12)


def test_threads_report_the_first_bad_index(three_threads):
    @actc.jit
    def chase(table, starts):
        out = np.zeros(len(starts))
        for i in range(len(starts)):
            out[i] = np.exp(table[starts[i] :][:300]).sum() + table[starts[i]]
        return out

    starts = np.zeros(100_000, int)
    starts[[40_000, -1]] = 1001, 1002
    for _ in range(5):
        with pytest.raises(IndexError, match="index 1001 is"):
            chase(np.ones(1000), starts)


def test_an_index_out_of_range_names_its_line():
    def shifted(x):
        for i in range(len(x)):
            x[i] = 2 * x[i + 1]

    with pytest.raises(IndexError, match=r"index 50 is out of bounds(.|\n)*x\[i\] = 2 \* x\[i \+ 1\]"):
        actc.jit(shifted)(np.ones(50))


def test_a_counter_is_checked_as_an_index_and_a_product_for_overflow():
    @actc.jit
    def keep(x, out):
        count, product = 0, 1
        for value in x:
            if value > 0:
                out[count] = int(value)
                count, product = count + 1, product * int(value)
        return product

    assert keep(np.full(50, 2.0), np.zeros(50)) == 2**50
    for value, room, error in ((2, 49, IndexError), (3, 50, OverflowError), (1e19, 50, OverflowError)):
        with pytest.raises(error):
            keep(np.full(50, float(value)), np.zeros(room))


def test_a_side_that_is_not_taken_does_not_run():
    @actc.jit
    def guarded(x):
        if x[0] > 0:
            while x[0] > 0:
                x[1] += 1
        return x[1]

    assert guarded(np.array([-1.0, 5])) == 5


def test_any_number_of_branches_may_follow_one_another(rng):
    def tally(x):
        total = 0.0
        for level in [0.1 * k for k in range(40)]:
            if x > level:
                total += level
        return total

    check_as_python(tally, np.array(2.05))


def test_raising_inside_a_loop():
    @actc.jit
    def checked(x):
        for value in x:
            if value < 0:
                raise ValueError("negative")
        return x.sum()

    assert checked(np.ones(50)) == 50
    with pytest.raises(ValueError, match="negative"):
        checked(np.arange(49.0, -2, -1))


class Counter:
    count = 0

    def step(self):
        self.count += 1
        return self.count


EFFECTS = {
    "an object's counter": lambda: Counter().step,
    "an iterator": lambda: (lambda numbers: lambda: next(numbers))(itertools.count(1)),
    "an iterator in a list": lambda: (lambda held: lambda: sum(itertools.islice(held[0], 1)))(
        [itertools.count()]
    ),
    "an iterator in an attribute": lambda: (lambda held: lambda: np.fromiter(held.it, float, 1)[0])(
        types.SimpleNamespace(it=itertools.count())
    ),
    "a method that map calls": lambda: (lambda seen: lambda: len(list(map(seen.append, [0])) and seen))([]),
    "an operator in place": lambda: (lambda seen: lambda: len(functools.reduce(operator.iadd, [[1]], seen)))(
        []
    ),
    "a defaultdict": lambda: (lambda seen: lambda: seen[len(seen)] + len(seen))(collections.defaultdict(int)),
    "a list that shrinks": lambda: list(range(50)).pop,
    "a dict that grows": lambda: (lambda seen: lambda: seen.setdefault(len(seen), len(seen)))({}),
}


@pytest.mark.parametrize("effect", EFFECTS)
def test_a_loop_with_an_effect_in_python_is_unrolled(effect):
    def weighted(x):
        take, total = EFFECTS[effect](), 0.0
        for i in range(len(x)):
            total += take() * x[i]
        return total

    check_as_python(weighted, np.arange(40.0))


def test_a_while_with_an_effect_in_python_is_refused():
    def counting(x):
        counter = Counter()
        while x > 1:
            x = x / (1 + counter.step())
        return x

    with pytest.raises(actc.TraceError, match=r"sets `.count`(.|\n)*self.count \+= 1"):
        actc.jit(counting)(np.array(100.0))


class Spring:
    def __init__(self, stiffness):
        self.stiffness, self.state = stiffness, np.array([1.0, 0])

    def force(self):
        return -self.stiffness * self.state[0]

    def run(self, steps):
        for _ in range(steps):
            self.state[1] += 1e-3 * self.force()
            self.state[0] += 1e-3 * self.state[1]


def test_a_method_keeps_its_loop():
    ours, theirs = Spring(3.0), Spring(3.0)
    actc.jit(ours.run)(60_000)
    theirs.run(60_000)
    close(ours.state, theirs.state, 1e-12)


def test_a_loop_over_a_list_of_layers_is_unrolled(rng):
    layers = list(rng.random((40, 3, 3)) / 2)

    def network(x):
        for i in range(len(layers)):
            x = np.tanh(layers[i] @ x)
        return x

    check_as_python(network, rng.random(3))


def test_while_loop_fori_loop_and_cond():
    def explicit(x, count):
        x = actc.fori_loop(1, count, lambda i, y: y + np.sin(x * i), x)
        steps, x = actc.while_loop(lambda s: s[1].sum() > 1, lambda s: (s[0] + 1, s[1] * 0.7), (0, abs(x)))
        return actc.cond(steps > 2, lambda a, b: a * b, lambda a, b: a - b, x, x[::-1])

    def plain(x, count):
        x, steps = abs(x + sum(np.sin(x * i) for i in range(1, count))), 0
        while x.sum() > 1:
            steps, x = steps + 1, x * 0.7
        return x * x[::-1] if steps > 2 else x - x[::-1]

    for x in (np.array([0.3, 1.1, 2.0]), np.array([1e-4, 2e-4, 0])):
        close((explicit(x, 50), actc.jit(explicit)(x, 50)), (plain(x, 50),) * 2, 1e-12)
    check_gradients(explicit, np.array([0.3, 1.1, 2.0]), 50, oracle=plain, tolerance=1e-5)


def test_explicit_loops_need_no_source():
    names = {"actc": actc, "np": np}
    exec("def f(x, n): return actc.fori_loop(0, n, lambda i, y: np.sin(y), x)", names)
    assert "flow.loop" in traced_text(names["f"], np.ones(3), 1000)
    close(actc.jit(names["f"])(np.ones(3), 1000), decay(np.ones(3), 1000), 1e-12)


HALVE = """
def halve(x):
    while x > 1:
        x = x / 2
    return x
"""


def test_in_python_dash_c(python):
    assert python(HALVE + "print(actc.jit(lambda x: halve(x) if x > 0 else -x)(96.0))").stdout == "0.75\n"


def test_in_a_notebook(python):
    cell = "import actc" + HALVE + "print(actc.jit(halve)(96.0))"
    done = python(
        f"from IPython import InteractiveShell\nInteractiveShell().run_cell({cell!r}).raise_error()"
    )
    assert done.stdout == "0.75\n"


ENDLESS = {
    "scalars": "actc.jit(spin)(1.0)",
    "arrays": "actc.jit(lambda x: actc.while_loop(lambda x: x[0] > 0, np.sqrt, x))(np.ones(10_000))",
    "a gradient": "actc.grad(spin)(1.0)",
    "a worker's lanes": "actc.elementwise(spin)(np.arange(-1e6, 2))",
    "strided lanes": "actc.elementwise(spin)(np.arange(-2e6, 2)[::-2])",
}


@pytest.mark.parametrize("call", ENDLESS)
def test_ctrl_c_ends_an_endless_loop(call, python):
    """Another thread sends the signal, which it can only if the kernel has released the GIL."""
    done = python(
        f"""
        import os, signal, sys, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
        def spin(x):
            while x > 0:
                x = np.sqrt(np.sqrt(np.sqrt(x)))
            return x
        def interrupt(main=threading.get_ident()):
            last, still = None, 0
            while still < 20:
                time.sleep(0.01)
                frame = sys._current_frames()[main]
                place = frame.f_code.co_name, frame.f_lasti
                last, still = place, (still + 1) * (place == last and place[0] == "run")
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt, daemon=True).start()
        try:
            {ENDLESS[call]}
        except KeyboardInterrupt:
            print(actc.jit(spin)(-2.0))
        """,
        ACTC_NUM_THREADS=2,
    )
    assert done.stdout == "-2.0\n"


def test_loops_export_as_c(tmp_path):
    def bisect(x):
        for i in range(len(x)):
            low, high = 0.0, x[i] + 1
            while high - low > 1e-9:
                middle = (low + high) / 2
                low, high = (middle, high) if middle * middle < x[i] else (low, middle)
            x[i] = low

    actc.jit(bisect).lower(actc.Spec("n", float)).export(tmp_path, "bisect")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include <stdlib.h>
        #include "bisect.h"
        int main(void) {
            double x[3] = {4, 9, 2};
            void *workspace = malloc(bisect_workspace_size(3));
            if (bisect(x, 3, workspace)) return 1;
            printf("%.4f %.4f %.4f", x[0], x[1], x[2]);
        }
    """)
    flags = ["-O1", "-march=native", "-ffp-contract=off", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *flags, "main.c", "bisect.c", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out", text=True) == "2.0000 3.0000 1.4142"


def test_a_linear_stencil_needs_no_tape():
    def smooth(u, steps):
        for _ in range(steps):
            u[1:-1] = 0.5 * (u[2:] + u[:-2])
        return u[5]

    assert "flow.push" not in actc.grad(smooth).lower(np.ones(50), 100).mlir(after="fuse-gather-scatter")


def test_a_factorisation_saves_what_it_overwrites_and_not_the_rows_that_it_reads(rng):
    function, make = SAMPLES["cholesky_in_place"]
    text = actc.grad(lambda a: function(a).sum()).lower(*make(rng)).mlir(after="fuse-gather-scatter")
    popped = re.findall(r"flow.pop .*>, (\S+)", text)
    assert popped and set(popped) == {"f64"}


def test_a_scan_writes_to_its_carry_in_place(rng):
    def fill(x):
        def step(table, i):
            table[i] = np.sin(table[i - 1] + x[i])
            return table, None

        return actc.scan(step, np.zeros(len(x)), np.arange(len(x)))[0].sum()

    def plain(x):
        return sum(itertools.accumulate(x, lambda last, y: np.sin(last + y), initial=0.0))

    check_gradients(fill, rng.random(50), oracle=plain, tolerance=1e-6)
    cost = actc.grad(fill).lower(np.ones(10_000)).cost
    assert cost.temporary_bytes < 100 * 10_000 and cost.operations < 1000 * 10_000
