"""Rolls, paddings and stencils, whose rows have a middle that needs no tests."""

import numpy as np
import pytest
from compare import check_gradients, floats, same_bits

import actc


def blurred(x):
    padded = np.pad(x, ((1, 1), (2, 0)), constant_values=0.5)
    return sum(padded[i : i + len(x), j : j + x.shape[1]] for i in range(3) for j in range(3))


PROGRAMS = {
    "rolls": lambda x: np.roll(x, 1, 0) + np.roll(x, -2, 1) * np.roll(x, 7, 1),
    "padding": blurred,
    "zeros": lambda x: np.pad(x, 1)[2:, :-2] * np.pad(x, 1)[1:-1, 2:],
    "differences": lambda x: np.concatenate([x[:, :1], x[:, :-1]], 1) - x,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_nothing_is_copied_and_any_width_is_right(name, rng):
    function, x = PROGRAMS[name], floats(rng, 9, 70)
    assert actc.jit(function).lower(x).cost.temporary_bytes == 0
    same_bits(actc.jit(function)(x), function(x))
    check_gradients(function, x)
    named = actc.jit(function).lower(actc.Spec(("m", "n"), "float32")).compile()
    for width in (8, 9, 49):
        same_bits(named(x[:, :width]), function(x[:, :width]))


def test_threads_may_cut_a_row_anywhere(rng, monkeypatch):
    monkeypatch.setenv("ACTC_MACHINE", "thread_cost=1")
    x, before = floats(rng, 400_001), actc.get_num_threads()
    kernel = actc.jit(lambda x: np.roll(x, 3) - np.roll(x, -1))
    actc.set_num_threads(3)
    try:
        for _ in range(3):
            same_bits(kernel(x), np.roll(x, 3) - np.roll(x, -1))
    finally:
        actc.set_num_threads(before)
