"""A call's answer is NumPy's, whatever the kernel was called with before."""

import collections

import numpy as np
import pytest
from compare import check_as_python

import actc

pytestmark = pytest.mark.usefixtures("quick_compiles")
X = np.arange(300.0)


class Table(dict):
    pass


class Length(float):
    pass


class Pair(collections.namedtuple("Pair", "w")):
    scale = 1.0


def having(value, **attributes):
    vars(value).update(attributes)
    return value


def in_parts(x, n):
    if n == 0:
        return x.sum()
    return x.reshape(300 // n, -1).sum(0).max()


def element_or_sum(x):
    try:
        return x[55]
    except IndexError:
        return x.sum()


SIZES = [(X[:60],), (X[:50],), (X[:70],)]
CASES = {
    "a narrow size wraps": (lambda x, n: x[:n].sum() / (n * n), [(X, np.uint8(n)) for n in (10, 20, 40)]),
    "a narrow size keeps its type": (lambda x, n: (x[:n].sum(), n * n), [(X, np.int32(n)) for n in (40, 50)]),
    "a float64 made of a size": (lambda x: np.ones(2, np.float32) / np.sqrt(len(x)), SIZES),
    "a float64 beside sizes": (lambda x: np.ones(len(x), np.float32) * np.float64(2), SIZES),
    "a number's attribute": (lambda x, d: x * d.unit, [(X, having(Length(1), unit=u)) for u in (1.0, 9.0)]),
    "a tuple's attribute": (lambda p: p.w * p.scale, [(Pair(X),), (having(Pair(X), scale=5.0),)]),
    "getattr of a size": (lambda x: x * (getattr(len(x), "shape", None) is None), SIZES),
    "a division in another branch": (in_parts, [(X, 3), (X, 0)]),
    "a caught IndexError": (element_or_sum, SIZES),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("case", CASES)
def test_each_call_in_turn(case):
    function, calls = CASES[case]
    kernel = actc.jit(function)
    for args in calls:
        check_as_python(function, *args, kernel=kernel)


def test_static_containers_differ_by_their_attributes():
    kernel = actc.jit(lambda x, table: x * table.scale, static_argnums=1)
    for scale in (1.0, 2.0):
        np.testing.assert_array_equal(kernel(X, having(Table(), scale=scale)), X * scale)


@pytest.mark.parametrize("size", [8, 10_000])
def test_ravel_of_a_strided_vector_is_not_taken_for_a_view(size):
    def changed(x):
        y = x.ravel()
        y[0] = 7
        return y.sum()

    kernel, x = actc.jit(changed), np.zeros(size)
    assert kernel(x[: size // 2]) == x[0] == 7
    x[0] = 0
    with pytest.raises(actc.TraceError, match="may or may not be x"):
        kernel(x[::2])
    assert x[0] == 0
