"""Sorts, partitions and running totals, against NumPy's."""

import numpy as np
import pytest
from compare import check_gradients, floats, same_bits

import actc
from actc.lowering.machine import choose_target

LENGTHS = [0, 1, 2, 3, 7, 8, 9, 16, 17, 31, 33, 64, 65, 127, 128, 129, 1000, 20011]
TARGETS = sorted({choose_target().name, "scalar"})


def for_any_length(function, dtype, target=None):
    return actc.jit(function).lower(actc.Spec(("rows", "n"), dtype), target=target).compile()


def patterns(rng, length, dtype):
    """Rows that are random, sorted, reversed, constant, of few values, and of special ones."""
    if np.dtype(dtype).kind == "f":
        random, special = 100 * rng.standard_normal(length), [0.0, -0.0, np.nan, np.inf, -np.inf, 1, -1]
    else:
        limits = np.iinfo(dtype)
        random, special = rng.integers(limits.min, limits.max, length, dtype), [limits.min, limits.max, 0, 1]
    few, special = rng.integers(0, 3, length), rng.choice(np.array(special, dtype), length)
    rows = random, np.sort(random), np.sort(random)[::-1], np.ones(length), few, special
    return np.stack([row.astype(dtype) for row in rows])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint64"])
def test_sorting_is_stable_with_nan_last(dtype, target, rng):
    kernel = for_any_length(lambda x: (np.sort(x), np.argsort(x)), dtype, target)
    for length in LENGTHS:
        x = patterns(rng, length, dtype)
        values, positions = kernel(x)
        same_bits(values, np.sort(x, kind="stable"))
        same_bits(positions, np.argsort(x, kind="stable"))


@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint32", "float16"])
def test_other_types_and_axes(dtype, rng):
    x = rng.integers(-99, 99, (5, 40, 3)).astype(dtype)
    got = actc.jit(lambda x: (np.sort(x, 1), np.argsort(x, 0), np.sort(x, None)))(x)
    for a, b in zip(got, (np.sort(x, 1), np.argsort(x, 0, "stable"), np.sort(x, None)), strict=True):
        same_bits(a, b)


def assert_partitioned(found, x, kth):
    wanted = np.sort(x)
    np.testing.assert_array_equal(found[:, kth], wanted[:, kth])
    np.testing.assert_array_equal(np.sort(found[:, :kth]), wanted[:, :kth])
    np.testing.assert_array_equal(np.sort(found[:, kth:]), wanted[:, kth:])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_partitions_are_the_same_on_every_target(dtype, rng):
    def program(x):
        return np.partition(x, -10), np.argpartition(x, x.shape[1] // 2)

    kernels = [for_any_length(program, dtype, target) for target in TARGETS]
    for length in (10, 100, 129, 5000):
        x = patterns(rng, length, dtype)
        values, positions = kernels[0](x)
        assert_partitioned(values, x, -10)
        assert_partitioned(np.take_along_axis(x, positions, 1), x, length // 2)
        assert (np.sort(positions) == np.arange(length)).all()
        for a, b in zip(kernels[-1](x), (values, positions), strict=True):
            same_bits(a, b)
    assert (np.diff(values[0]) < 0).any(), "a partition should not pay for a whole sort"


@pytest.mark.usefixtures("quick_compiles")
def test_several_positions_and_the_methods(rng):
    def program(x):
        y = x.copy()
        y.partition([3, 200])
        return y, x.argpartition((3, 200))

    x = floats(rng, 2, 300)
    values, positions = actc.jit(program)(x)
    for kth in (3, 200):
        assert_partitioned(values, x, kth)
        assert_partitioned(np.take_along_axis(x, positions, 1), x, kth)


@pytest.mark.parametrize(
    ("kth", "options", "error"),
    [(5, {}, ValueError), (-6, {}, ValueError), (1.5, {}, TypeError), (1, {"axis": 1}, np.exceptions.AxisError), (1, {"kind": "heap"}, ValueError)],
)  # fmt: skip
def test_a_bad_partition_raises_as_in_numpy(kth, options, error):
    for function in (np.partition, np.argpartition):
        for run in (lambda f: f, actc.jit):
            with pytest.raises(error):
                run(lambda x: function(x, kth, **options))(np.ones(5))  # noqa: B023


@pytest.mark.usefixtures("quick_compiles")
def test_derivatives_and_vmap(rng):
    x = floats(rng, 3, 300, dtype=float)
    check_gradients(lambda x: np.sort(np.partition(x, -10)[:, -10:]), x)
    same_bits(actc.vmap(np.sort)(x), np.sort(x))
    # Each element's cotangent is the one at the place to which it moved.
    moved, (gradient,) = actc.jit(
        lambda x: ((y := actc.vjp(lambda x: np.partition(x, 9), x))[0], y[1](y[0]))
    )(x)
    assert_partitioned(moved, x, 9)
    same_bits(gradient, x)


@pytest.mark.parametrize("shape", [(1000,), (7, 33), (9, 1, 40, 5), (2, 0, 3)])
def test_running_totals_have_numpys_bits(shape, rng):
    def program(x):
        along = range(x.ndim)
        return (
            [np.cumsum(x * 3, at) for at in along],
            [np.maximum.accumulate(x, at) for at in along],
            [np.cumprod(x.T, 0), np.cumsum(x > 0, -1)],
        )

    x = floats(rng, *shape)
    for found, wanted in zip(actc.jit(program)(x), program(x), strict=True):
        for a, b in zip(found, wanted, strict=True):
            same_bits(a, b)


def test_a_running_sum_and_its_gradient_are_no_loops_of_the_driver(rng):
    def program(x):
        return np.sin(np.cumsum(x, 1))

    x = floats(rng, 6, 50, dtype=float)
    check_gradients(program, x)
    assert "stage.repeat" not in actc.grad(lambda x: program(x).sum()).lower(x).mlir("form-stages")


@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize("length", [2, 4, 5, 9, 31])
def test_every_short_row_is_sorted(length, rng):
    kernel = actc.jit(np.sort).lower(actc.Spec(("rows", length), "float32")).compile()
    for rows in (0, 1, 7, 8, 9, 5003):
        x = rng.standard_normal((rows, length), "float32")
        same_bits(kernel(x), np.sort(x))


def test_threads_share_one_long_sort(rng):
    x, kernel, before = patterns(rng, 300_000, "float32"), actc.jit(np.sort), actc.get_num_threads()
    actc.set_num_threads(3)
    try:
        for row in x:
            same_bits(kernel(row), np.sort(row, kind="stable"))
    finally:
        actc.set_num_threads(before)


@pytest.mark.parametrize("function", [np.argmax, np.argmin])
def test_a_long_row_is_searched_by_blocks(function, rng):
    named = for_any_length(lambda x: function(x, 1), "float32")
    for length in (1, 1024, 1025, 5000):
        x = patterns(rng, length, "float32")
        same_bits(named(x), function(x, 1))
    same_bits(actc.jit(function)(x[:3]), function(x[:3]))


@pytest.mark.parametrize("function", [np.partition, np.argpartition])
def test_an_empty_array_is_partitioned_at_any_position(function):
    x = np.zeros((0, 1), np.float32)
    assert actc.jit(lambda x: function(x, 1))(x).shape == function(x, 1).shape
