"""Lists that loops append to: their last items, their types, and the arrays that they hold."""

import types

import numpy as np
import pytest
from compare import check_as_python, check_gradients

import actc

pytestmark = pytest.mark.usefixtures("quick_compiles")


def continued_by_a_second_loop(x):
    y = [x[0]]
    for value in x:
        y.append(0.5 * y[-1] + value)
    for _ in x:
        y.append(0.9 * y[-1])
    return np.array(y)


def autoregressive(x):
    y = [0.0, 0.0]
    for value in x:
        y.append(0.5 * y[-1] - 0.2 * y[-2] + value)
    return np.array(y)


def delayed_by_the_data(x):
    y = [x[0], x[1], x[2], x[3], x[4]]
    for value in x:
        if value > 0:
            y.append(np.sin(y[-5]) + value)
    for value in x:
        y.append(y[-3] * np.cos(value))
    return np.array(y)[-len(x) :]


def leapfrog(x):
    states = [x[:4], x[4:8]]
    for _ in x:
        states.append(2 * states[-1] - states[-2] - 0.1 * np.sin(states[-1]))
    for _ in x:
        states.append((states[-1] + states[-2]) / 2)
    return np.array(states)


def waits_until_it_is_long_enough(x):
    y = []
    for value in x:
        y.append(value + 0.5 * y[-3] if len(y) >= 3 else value)
    return np.array(y)


def started_anew_in_each_step(x):
    total = list(x[:2])
    for value in x:
        y = [value] * 2 + [1.0]
        for other in x:
            y.append(0.5 * y[-3] + other)
        total.append(y[-1] + 0.1 * total[-2])
    return np.array(total)


PROGRAMS = [
    started_anew_in_each_step,
    continued_by_a_second_loop,
    autoregressive,
    delayed_by_the_data,
    leapfrog,
    waits_until_it_is_long_enough,
]


@pytest.mark.parametrize("function", PROGRAMS)
def test_the_last_items_are_read_in_a_compiled_loop(function, rng):
    x = rng.standard_normal(200)
    assert actc.jit(function).lower(x).mlir().count("\n") < 500
    check_as_python(function, x)
    check_gradients(function, x)


def test_the_delay_may_be_an_argument(rng):
    def delayed(x, lag):
        y = [0.0] * lag
        for value in x:
            y.append(0.5 * y[-lag] + value)
        return np.array(y)

    kernel, x = actc.jit(delayed), rng.standard_normal(200)
    for lag in (2, 7, 9):
        assert kernel.lower(x, lag).mlir().count("\n") < 500
        np.testing.assert_allclose(kernel(x, lag), delayed(x, lag))


def test_an_item_that_is_not_there_yet_is_an_index_error():
    def early(x):
        y = [1.0]
        for value in x:
            y.append(value)
            if value > 0:
                y.append(y[-3])
        return np.array(y)

    check_as_python(early, np.arange(100.0))
    with pytest.raises(IndexError, match="list index out of range"):
        actc.jit(early)(np.ones(100))


def test_a_write_to_an_earlier_item_reaches_the_list(rng):
    def damped(x):
        states = [x[:2] + 1, x[:2] + 2]
        for value in x:
            states.append(states[-1] + value)
            older = states[-3]
            older *= 0.5
        return np.array(states)

    check_as_python(damped, rng.standard_normal(40))


def writes_to_the_last_item(x):
    y = []
    for value in x:
        y.append(np.zeros(2))
        y[-1][0] = value
    return np.array(y)


def fills_a_row_that_is_an_item_already(x):
    rows = []
    for factor in (1.0, 2.0):
        row = []
        rows.append(row)
        for value in x:
            row.append(factor * value)
    return np.array(rows)


def goes_on_with_a_row_that_is_an_item(x):
    rows, row = [], []
    for value in x:
        row.append(value)
    rows.append(row)
    for value in x:
        row.append(-value)
    return np.array(rows)


def writes_to_a_first_item_in_the_loop(x):
    u = x[:2].copy()
    y = [u]
    for value in x:
        u += value
        y.append(u.copy())
    return np.array(y)


def writes_to_a_first_item_afterwards(x):
    u = x[:2].copy()
    y = [u, u * 2]
    for value in x:
        y.append(y[-1] + value)
    u[:] = -1
    return np.array(y)


def writes_to_an_item_appended_afterwards(x):
    u, y = x[:2].copy(), []
    for value in x:
        y.append(u * value)
    y.append(u)
    u *= -1
    return np.array(y)


def writes_to_the_item_of_an_earlier_step(x):
    u, y = x[:2].copy(), []
    for value in x:
        previous, u = u, u + value
        y.append(u)
    previous -= u
    return np.array(y)


def writes_to_an_item_two_steps_later(x):
    u, previous, y = x[:2].copy(), x[:2].copy(), []
    for value in x:
        previous *= 0.5
        previous, u = u, u + value
        y.append(u)
    return np.array(y)


def repeats_the_list(x, count):
    y = []
    for value in x:
        y.append(value)
    return np.array(y * count)


def starts_with_a_wider_number(x):
    small, narrow = [0], [0.1]
    for value in x.astype(np.uint8):
        small.append(value)
    for value in x.astype(np.float32):
        narrow.append(value)
    return np.array(small) * 10, np.array(narrow), narrow[-1] * 2


def has_integers_after_a_float(x):
    y = [0.5, int(x[6])]
    for _ in x:
        y.append((y[-1] * 1103515245 + 12345) % 2**31)
    return np.array(y)


def gives_python_numbers_back(x):
    flags, times = [], []
    for i, value in enumerate(x):
        flags.append(int(value) > 0)
        times.append(0.25 * i)
    return np.array(flags[0] + flags[1]), x.astype(np.float32) * times[3]


def looks_at_the_whole_list(x):
    state, count = types.SimpleNamespace(seen=[]), 0
    for value in x:
        state.seen.append(100 * value if state.seen == [] else value)
    y = []
    for value in x:
        y.append(value)
        count += np.array(y).size
    return np.array(state.seen), np.array(count)


def makes_a_block(x):
    y = []
    for value in x:
        y.append(x[:2] * value)
    return np.block(y)


def has_an_inner_loop_that_needs_no_list(x):
    y, total = [], 0.0
    while total < 100:
        y.append(total)
        total += x[0]
        if total > 130:
            for value in x:
                total += value
            return np.float64(total)
    return np.array(y).sum()


def has_two_names_beside_a_raise(x):
    if x[0] < 0:
        raise ValueError("negative")
    else:
        first = [x[0] * 2, x[1]]
        second = first
    second[0] = x[6]
    return first[0]


def is_read_only_by_a_default(x):
    scale = 1.0
    if x[0] > 0:
        scale = 2.0

    def scaled(a, scale=scale):
        return a * scale

    return scaled(x)


@pytest.mark.parametrize(
    "function",
    [
        writes_to_the_last_item,
        fills_a_row_that_is_an_item_already,
        goes_on_with_a_row_that_is_an_item,
        writes_to_a_first_item_in_the_loop,
        writes_to_a_first_item_afterwards,
        writes_to_an_item_appended_afterwards,
        writes_to_the_item_of_an_earlier_step,
        writes_to_an_item_two_steps_later,
        starts_with_a_wider_number,
        has_integers_after_a_float,
        gives_python_numbers_back,
        looks_at_the_whole_list,
        makes_a_block,
        has_an_inner_loop_that_needs_no_list,
        has_two_names_beside_a_raise,
        is_read_only_by_a_default,
    ],
)
def test_it_means_what_it_does_in_python(function):
    check_as_python(function, np.arange(1.0, 41))


def test_an_integer_argument_repeats_a_list():
    check_as_python(repeats_the_list, np.arange(40.0), 2)


def test_a_python_integer_from_a_list_does_not_wrap_around():
    def squared(x):
        y = []
        for value in x:
            y.append(int(value) * 10**9)
        return y[-1] * y[-1]

    with pytest.raises(OverflowError, match="64 bits"):
        actc.jit(squared)(np.arange(40.0))


def leaves_out_a_wider_start(x):
    losses = [np.inf]
    for value in x.astype(np.float32):
        losses.append(value * 2)
    return np.array(losses[1:]), np.mean(losses[-10:]), np.array(losses[0])


def starts_from_an_integer(x):
    levels = [int(x[50])]
    while levels[-1] > 1:
        levels.append(levels[-1] * 0.9 - x[0])
    return np.array(levels)


def writes_to_the_start_of_another_list(x):
    start = x[:3].copy()
    first, second = [start], []
    while first[-1].sum() > 0.01:
        first.append(first[-1] * 0.9)
        second.append(first[-1] * 2)
    kept = np.array(first)
    start[:] = 0
    return kept, np.array(second)


@pytest.mark.parametrize(
    "function", [leaves_out_a_wider_start, starts_from_an_integer, writes_to_the_start_of_another_list]
)
def test_it_stays_a_loop(function):
    x = np.arange(1.0, 201)
    assert actc.jit(function).lower(x).mlir().count("\n") < 150
    check_as_python(function, x)


@pytest.mark.parametrize("stop", [0, -200])
def test_a_slice_that_ends_before_a_first_item_does_not_have_it(stop):
    def first_of_none(x):
        y = [0.0]
        for value in x:
            y.append(value * 2)
        return y[:stop][0] + x

    with pytest.raises(IndexError):
        actc.jit(first_of_none)(np.ones(100, np.float32))
