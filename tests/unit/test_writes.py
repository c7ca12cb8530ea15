"""Writes to arguments and to captured arrays."""

import numpy as np
import pytest
from compare import check_as_python, close

import actc


def double_first(a):
    a[0] *= 2
    return a


VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "sliced": lambda a: a[1::2, 2:],
    "reversed": lambda a: a[::-1],
    "column": lambda a: a[:, 3],
}


@pytest.mark.parametrize("size", [6, 200])
@pytest.mark.parametrize("view", VIEWS)
def test_a_write_reaches_the_callers_array_through_any_view(view, size, rng):
    kernel, ours = actc.jit(double_first), rng.random((size, size))
    theirs = ours.copy()
    for _ in range(3):
        given = VIEWS[view](ours)
        assert kernel(given) is given
        double_first(VIEWS[view](theirs))
    np.testing.assert_array_equal(ours, theirs)


def test_a_write_costs_what_is_written():
    lowered = actc.jit(double_first).lower(actc.Spec((1_000_000, 8), float))
    assert lowered.cost.operations < 1000 and lowered.cost.temporary_bytes < 1000


def append_and_attend(cache, row, position):
    cache[position] = row
    for i in range(position):
        if cache[i, 0] > 4:
            cache[i, 1] += 1
    cache[np.array([1, 5]) + position, 2] = 0
    return cache[: position + 1].max(axis=0)


CACHES = {
    "float16": lambda a: a.astype(np.float16),
    "transposed": lambda a: a.T,
    "sliced": lambda a: a[::2, :200],
    "sliced float16": lambda a: a.astype(np.float16)[:, 3:300],
}


@pytest.mark.parametrize("kind", CACHES)
def test_so_does_one_to_a_strided_or_narrow_array(kind, rng):
    kernel, numbers = actc.jit(append_and_attend), rng.integers(0, 9, (600, 600)).astype(np.float32)
    ours, theirs = CACHES[kind](numbers.copy()), CACHES[kind](numbers.copy())
    for position in (40, 41, 7):
        row = theirs[-position].copy()
        np.testing.assert_array_equal(kernel(ours, row, position), append_and_attend(theirs, row, position))
    np.testing.assert_array_equal(ours, theirs)
    assert sum(row.bytes for row in kernel.profile(ours, row, 7).rows) < ours.nbytes / 4


def test_captured_arrays_and_those_in_containers():
    seen, state = np.zeros(3), {"moment": np.ones(3)}

    @actc.jit
    def update(state, x):
        state["moment"] *= x
        seen[1:] += 1

    for _ in range(3):
        update(state, 2.0)
    assert seen.tolist() == [0, 3, 3] and state["moment"].tolist() == [8, 8, 8]


def test_a_value_read_before_a_write_keeps_its_elements(rng):
    def rotate(a, b):
        before = a.copy()
        a[:] = b
        b[:] = before[::-1]
        a[1:] += a[:-1]
        return before

    check_as_python(rotate, *rng.random((2, 50)))


def one_side_in_place(a, b):
    if b[0] > 0:
        for value in b:
            a[1] = value
    else:
        for value in b:
            a += value


def both_sides_use_it_up(a, b):
    if b[0] > 0:
        a[0] = 3
        total = a @ a
    else:
        a[1] = 5
        total = a.sum()
    a[:] = np.sin(b) + total


@pytest.mark.parametrize("function", [one_side_in_place, both_sides_use_it_up])
def test_writes_on_both_sides_of_a_branch(function, rng):
    kernel, (a, b) = actc.jit(function), rng.random((2, 5000))
    for sign in (1, -1):
        check_as_python(function, a, sign * b, kernel=kernel)


def test_a_read_only_array():
    kernel, a = actc.jit(double_first), np.ones(3)
    kernel(a)
    a.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        kernel(a)


def test_overlapping_arguments_are_refused_and_interleaved_ones_are_not():
    @actc.jit
    def add(a, b):
        a += b

    x = np.arange(8.0)
    add(x[:4], x[4:])
    with pytest.raises(ValueError, match="overlaps"):
        add(x[:4], x[1:5])
    add(x[::2], x[1::2])
    assert x.tolist() == [10, 6, 18, 10, 9, 5, 13, 7]


def test_derivatives_and_profiles_leave_the_callers_arrays_alone():
    x, loss = np.array([1.0, 2]), lambda a: (double_first(a) ** 2).sum()
    close(actc.grad(loss)(x), np.array([8.0, 4]))
    close(actc.vjp(loss, x)[1](1.0), (np.array([8.0, 4]),))
    close(actc.jvp(loss, (x,), (np.ones(2),)), (8.0, 12.0))
    actc.jit(double_first).profile(x)
    assert x.tolist() == [1, 2]


def test_a_write_that_may_or_may_not_reach_an_argument_is_refused():
    def either(a, b):
        while a.sum() < 100:
            a += 1
            if a @ b > 9:
                a = a * 2

    with pytest.raises(actc.TraceError, match="may or may not be a:"):
        actc.jit(either)(np.ones(3), np.ones(3))


def test_vmap_refuses_a_write():
    with pytest.raises(actc.TraceError, match="writes to an array that is an argument of a vmap"):
        actc.vmap(double_first)(np.ones((2, 3)))


def swap_heads(x, v):
    a, b = x.copy(), v.copy()
    x[:3], v[:3] = b[:3], a[:3]
    return x


@pytest.mark.parametrize("way", ["passed", "captured", "lowered"])
def test_interleaved_arrays_keep_each_others_writes(way, rng):
    state = rng.random((5000, 2))
    expected, (x, v) = state.copy(), state.T
    kernel = actc.jit((lambda _, v: swap_heads(x, v)) if way == "captured" else swap_heads)
    first = None if way == "captured" else x
    kernel = kernel.lower(x, v).compile() if way == "lowered" else kernel
    for _ in range(3):
        swap_heads(*expected.T)
        assert np.array_equal(kernel(first, v), expected[:, 0]) and np.array_equal(state, expected)


def test_a_write_to_what_converts_to_a_copy_is_refused():
    class Lazy:
        def __array__(self, dtype=None, copy=None):
            return np.ones(3)

    with pytest.raises(TypeError, match="which is a Lazy"):
        actc.jit(double_first)(Lazy())
    view = memoryview(np.ones(3))
    actc.jit(double_first)(view)
    assert view[0] == 2
