"""Arrays whose sizes depend on the data."""

import copy

import numpy as np
import pytest
from compare import check_as_python, check_gradients, on_copies

import actc

pytestmark = pytest.mark.usefixtures("unoptimised")


def centre_selected(x, y):
    kept = x[x > 0]
    kept -= np.sum(np.sort(kept)[:1])
    kept[::2] = 7
    return kept


def change_a_copy(x, y):
    kept = x[x > 0]
    other = copy.copy(kept)
    other += 1
    return kept, other


def fill_from_another(x, y):
    x[x > 0] = np.cumsum(y[x > 0])
    return x


def add_in_a_loop(x, y):
    kept = x[x > 0]
    for _ in range(40):
        kept += 1
    return kept


def loop_over_selected(x, y):
    total = 0.0
    for value in x[y > 0]:
        total = 0.5 * total + value
    return total, len(x[y > 0])


def select_in_each_step(x, y):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = np.cumsum(y[x < x[i]]).sum()
    return out


SELECTING = [
    lambda x, y: x[x > 0],
    lambda x, y: (x[y > 0] * y[y > 0], x, np.exp(y[y > 0]).astype(np.float32)),
    lambda x, y: np.outer(x, y)[x > 0],
    lambda x, y: np.outer(x, y)[:, y > 0],
    lambda x, y: np.outer(x, y)[x > 0].sum(axis=0),
    lambda x, y: np.outer(x, y)[x > 0][:, y > 0] @ y[y > 0],
    lambda x, y: np.nonzero(np.outer(x, y) > 0.3),
    lambda x, y: np.argwhere(np.outer(x, y).reshape(5, 8, -1) > 0.3),
    lambda x, y: (np.where(x > 0), np.flatnonzero(y.astype(int)), (x > y).nonzero()),
    lambda x, y: (np.compress(x > 0, y), np.extract(x > 0, y)),
    lambda x, y: np.concatenate([x[x > 0], y[y < 0]]),
    lambda x, y: x[x > 0] + np.arange(np.count_nonzero(x > 0)),
    lambda x, y: (x[x > 0].size, x[x > 0].shape, x[x > 0].T[::-1]),
    lambda x, y: np.unique(np.round(x)),
    lambda x, y: np.unique((3 * np.outer(x, y)).astype(np.int32), True, True, True),
    lambda x, y: np.unique(np.where(x > 1, np.nan, np.round(y)), return_counts=True),
    lambda x, y: np.unique(np.round(x[x > 0]), return_counts=True),
    lambda x, y: {"head": x[: np.argmax(y)], "count": np.argmax(y)},
    centre_selected,
    change_a_copy,
    fill_from_another,
    add_in_a_loop,
    loop_over_selected,
    select_in_each_step,
]


@pytest.mark.parametrize("function", SELECTING)
def test_one_kernel_gives_numpys_answer_at_every_size(function, rng):
    kernel, (x, y) = actc.jit(function), rng.standard_normal((2, 40))
    for shift in (0, 9, -9):
        check_as_python(function, x + shift, y + shift, kernel=kernel, tolerance=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: np.sum(np.cumsum(np.log(x[x > 0])) * y[x > 0]),
        lambda x, y: np.unique(x).sum() * np.sort(y[x > 0])[1],
        fill_from_another,
        select_in_each_step,
    ],
)
def test_derivatives(function, rng):
    check_gradients(function, *rng.standard_normal((2, 40)), oracle=on_copies(function), tolerance=1e-6)


def test_a_list_that_a_while_fills_is_returned_as_an_array():
    def halve(x):
        seen = []
        while x.sum() > 1:
            x = x / 2
            seen.append(x)
        return np.array(seen)

    kernel = actc.jit(halve)
    for start in (3.0, 1e200):
        check_as_python(halve, np.full(3, start), kernel=kernel)


def test_each_row_of_a_vmap_has_its_own_size(rng):
    x = rng.standard_normal((9, 20))
    second_smallest = lambda row: np.sort(row[row > 0])[1]  # noqa: E731
    np.testing.assert_array_equal(actc.vmap(second_smallest)(x), [second_smallest(row) for row in x])
    with pytest.raises(actc.TraceError, match="size that depends on the data"):
        actc.vmap(lambda row: row[row > 0])(x)


def test_large_constants_keep_plain_sizes():
    def upper(x):
        rows, columns = np.nonzero(np.array([[j >= i for j in range(60)] for i in range(60)]))
        return x[rows, columns]

    assert actc.vmap(upper)(np.ones((2, 60, 60))).shape == (2, 1830)


def test_sizes_that_differ_are_an_error(rng):
    with pytest.raises(ValueError, match="shapes of two arrays differ(.|\n)*test_data_sizes.py"):
        actc.jit(lambda x: x[x > 0] + x[x > 1])(np.arange(5.0))


def test_a_view_of_a_selection_is_not_read_after_a_write():
    def stale(x):
        kept = x[x > 0]
        first = kept[:2]
        kept += 1
        return first

    with pytest.raises(actc.TraceError, match="after a write"):
        actc.jit(stale)(np.arange(5.0))


def test_export_refuses_such_a_result(tmp_path):
    with pytest.raises(actc.TraceError, match="exported C must know it beforehand"):
        actc.jit(lambda x: x[x > 0]).lower(np.ones(3)).export(tmp_path, "positive")


def test_the_memory_of_results_is_freed(python):
    grown = python("""
        import resource
        positive, x = actc.jit(lambda x: x[x > 0]), np.ones(1 << 20)
        peaks = []
        for _ in range(60):
            positive(x)
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        print(peaks[-1] - peaks[9])
    """)
    assert int(grown.stdout) < 50_000
