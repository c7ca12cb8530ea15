"""Loops that read the last items of a list that they append to."""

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
