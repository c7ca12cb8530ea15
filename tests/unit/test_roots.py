"""A root's power has the derivatives of the smooth function that it is, at 0 too."""

import numpy as np
import pytest
from numpy.linalg import norm

import actc

pytestmark = pytest.mark.usefixtures("unoptimised")
DTYPES = [np.float32, np.float64]

# Each is a formula, and the polynomial that it equals, lowest power first.
POWERS = [
    (lambda x: np.sqrt(x) ** 2, [0, 1]),
    (lambda x: np.sqrt(x) * np.sqrt(x), [0, 1]),
    (lambda x: np.square(np.sqrt(x)), [0, 1]),
    (lambda x: (x**0.5) ** 2.0, [0, 1]),
    (lambda x: -0.5 * np.sqrt(x) * np.sqrt(x), [0, -0.5]),
    (lambda x: (-np.sqrt(x) / 4) ** 2, [0, 1 / 16]),
    (lambda x: np.sqrt(x) * (x + 3) * np.sqrt(x), [0, 3, 1]),
    (lambda x: np.sqrt(x) ** 4, [0, 0, 1]),
    (lambda x: np.sqrt(x) ** 3 * np.sqrt(x), [0, 0, 1]),
    (lambda x: np.sqrt(x) ** 6, [0, 0, 0, 1]),
    (lambda x: np.sqrt(np.sqrt(x)) ** 4, [0, 1]),
    (lambda x: np.sqrt(x * x) ** 2, [0, 0, 1]),
    (lambda x: np.cbrt(x) ** 3, [0, 1]),
    (lambda x: 2 * np.cbrt(x) * np.cbrt(x) * np.cbrt(x), [0, 2]),
    (lambda x: np.cbrt(x) ** 2 * np.cbrt(x), [0, 1]),
    (lambda x: np.cbrt(x) ** 6, [0, 0, 1]),
    (lambda x: abs(x) ** 2, [0, 0, 1]),
    (lambda x: 3 * abs(x) * abs(x), [0, 0, 3]),
    (lambda x: np.hypot(x, 2 * x) ** 2, [0, 0, 5]),
    (lambda x: (np.hypot(x, x) / 2) ** 4, [0, 0, 0, 0, 0.25]),
    (lambda x: (np.hypot(x, x) * np.sqrt(x + 1)) ** 2, [0, 0, 2, 2]),
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_powers_of_roots(dtype):
    x = np.array([0, 1e-12, 0.3, 7], dtype)
    function = actc.elementwise(lambda x: [formula(x) for formula, _ in POWERS])
    for order in range(3):
        for at, (got, (_, coefficients)) in enumerate(zip(function(x), POWERS, strict=True)):
            exact = np.polynomial.Polynomial(coefficients).deriv(order)(x.astype(float))
            rtol, atol = 8 * np.finfo(dtype).eps, np.finfo(dtype).tiny
            np.testing.assert_allclose(got, exact, rtol, atol, err_msg=f"formula {at}, order {order}")
        function = actc.derivative(function)


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_keep_numpys_meaning(dtype):
    def formulas(a, b):
        root, length = np.sqrt(a), np.hypot(a, b)
        squares = [root**2, 1 / (root * root), (root / b) ** 2, root**4, np.cbrt(a) ** 3, abs(a) ** 2]
        return [*squares, length**2, (length / a) ** 2, length * b * length, (abs(a) / b) ** 2]

    huge = np.finfo(dtype).max ** 0.75
    numbers = np.array([0, -0.0, -1, 2, huge, 1 / huge, np.inf, -np.inf, np.nan], dtype)
    a, b = np.meshgrid(numbers, numbers)
    with np.errstate(all="ignore"):
        for got, exact in zip(actc.jit(formulas)(a, b), formulas(a, b), strict=True):
            assert got.dtype == dtype
            np.testing.assert_allclose(got, exact, rtol=8 * np.finfo(dtype).eps)


def test_the_derivative_is_nan_where_the_value_is():
    assert np.isnan(actc.derivative(lambda x: np.sqrt(x) ** 2)(np.array([-1, np.nan]))).all()


def test_a_float32_norm_keeps_its_range():
    x = np.array([[3e30, 4e30], [3e-30, 4e-30]], np.float32)
    got = actc.jit(lambda x: (norm(x, axis=1) / x[:, 0]) ** 2)(x)
    np.testing.assert_allclose(got, 25 / 9, rtol=1e-6)


def test_different_elements_of_one_root_do_not_cancel():
    def formulas(x, ids):
        r = np.sqrt(x)
        return [r[:, None] * r, r * r[::-1], r[ids] * r, r[ids] * r[ids[::-1]], np.pad(r, (1, 0))[:3] * r]

    x, ids = np.array([1.0, 4, 9]), np.array([2, 0, 1])
    for got, exact in zip(actc.jit(formulas)(x, ids), formulas(x, ids), strict=True):
        np.testing.assert_array_equal(got, exact)


def squares(x):
    return np.sum(x * x, axis=1)


def twice(r, between):
    return r * between * r


# Each is a formula on a 2 x 3 array, and the same without a root.
NORMS = [
    (lambda x: norm(x) ** 2, lambda x: squares(x).sum()),
    (lambda x: np.square(norm(x, axis=1)), squares),
    (lambda x: twice(norm(x, axis=1, keepdims=True), np.ones(3, x.dtype)), lambda x: 3 * squares(x)),
    (lambda x: twice(norm(x), np.ones(3, x.dtype)), lambda x: 3 * squares(x)),
    (lambda x: (norm(x, axis=1)[::-1, None] / np.float64(2)) ** 2, lambda x: squares(x) / 4),
    (lambda x: (norm(x, axis=1) / 2)[np.array([1, 1, 0])] ** 2, lambda x: squares(x) * [0.25, 0.5]),
    (lambda x: norm(x, axis=1) @ norm(x, axis=1), squares),
    (lambda x: np.std(x) ** 2, np.var),
    (lambda x: np.std(x, 0, ddof=1, keepdims=True).T ** 2, lambda x: np.var(x, 0, ddof=1)),
    (actc.vmap(lambda row: norm(row) ** 2), squares),
    (lambda x: actc.vmap(norm)(x) ** 2, squares),
    (lambda x: actc.vmap(actc.vmap(abs))(x) ** 2, squares),
    (lambda x: actc.elementwise(lambda r: r * r)(norm(x, axis=1)), squares),
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_norms_and_deviations_at_zero(dtype, rng):
    def products_with_hessians(x, direction):
        gradients = [actc.grad(lambda x, f=formula: np.sum(f(x))) for formula, _ in NORMS]
        return [actc.jvp(gradient, (x,), (direction,)) for gradient in gradients]

    direction, units = rng.standard_normal((2, 3)).astype(dtype), np.eye(6).reshape(6, 2, 3)
    found = actc.jit(products_with_hessians)(np.zeros((2, 3), dtype), direction)
    for at, ((gradient, product), (_, plain)) in enumerate(zip(found, NORMS, strict=True)):
        # For a quadratic form, a central difference is exact.
        exact = [np.sum(plain(direction + unit) - plain(direction - unit)) / 2 for unit in units]
        assert not gradient.any()
        np.testing.assert_allclose(product.ravel(), exact, atol=1e-5, err_msg=f"formula {at}")


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_mixed_derivative_of_a_gaussian_kernel(dtype):
    kernel = lambda a, b: np.exp(-(norm(a - b) ** 2))
    point = np.array([0.5, -1], dtype)
    mixed = actc.grad(lambda a, b: actc.grad(kernel)(a, b)[0], 1)
    np.testing.assert_array_equal(mixed(point, point), [2, 0])


def test_stabilize_false_keeps_the_root():
    assert actc.jit(lambda x: np.sqrt(x) ** 2, stabilize=False)(np.array(2.0)) == np.sqrt(2.0) ** 2
