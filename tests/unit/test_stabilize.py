"""Textbook formulas meet the bounds of the operations that they become."""

import math

import numpy as np
import pytest
from references import FUNCTIONS, bell, sigmoid
from scipy import special

import actc
from actc.sweep import ulp_error

pytestmark = pytest.mark.usefixtures("unoptimised")


def logistic(x):
    return 1.0 / (np.exp(-x) + 1)


FORMULAS = [
    ("sigmoid", logistic),
    ("sigmoid", lambda x: np.exp(x) / (1 + np.exp(x))),
    ("sigmoid", lambda x: 0.5 + np.tanh(x / 2) / 2),
    ("sigmoid", lambda x: 1 - logistic(-x)),
    ("sigmoid", lambda x: 1 / (1 + np.e**-x)),
    ("sigmoid", lambda x: 1 / (1 + 1 / np.exp(x))),
    ("tanh", lambda x: (np.exp(x) - np.exp(-x)) / (np.exp(x) + np.exp(-x))),
    ("softplus", lambda x: math.log(math.exp(x) + 1)),
    ("softplus", lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))),
    ("log_sigmoid", lambda x: np.log(logistic(x))),
    ("expm1", lambda x: np.exp(x) - 1),
    ("log1p", lambda x: np.log(x + 1)),
    ("silu", lambda x: x / (1 + np.exp(-x))),
    ("silu", lambda x: logistic(x) * x),
    ("mish", lambda x: x * np.tanh(np.log(1 + np.exp(x)))),
    ("gelu", lambda x: 0.5 * x * (1 + math.erf(x / math.sqrt(2)))),
    ("gelu", lambda x: (special.erf(0.707107 * x) + 1) * x / 2),
    ("gelu_tanh", lambda x: 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))),
    ("gelu_tanh", lambda x: x * (np.tanh(0.797885 * x * (1 + 0.044715 * x * x)) + 1) * 0.5),
]


@pytest.mark.parametrize("name, formula", FORMULAS)
def test_formula(name, formula):
    function = FUNCTIONS[name]
    slope = actc.derivative(formula)
    slope.root_interval = actc.derivative(function.kernel).root_interval
    assert actc.accuracy(formula, function.value, stride=65521).max_ulp <= function.bounds[0]
    assert actc.accuracy(slope, function.slope, stride=65521).max_ulp <= function.bounds[1]


@pytest.mark.parametrize(
    "formula, exact",
    [
        (lambda x: 1 - np.tanh(x) ** 2, lambda x: 4 * bell(2 * x)),
        (lambda x: 2 / (1 + np.exp(-2 * x)) - 1, np.tanh),
        (lambda x: 1 + np.tanh(x), lambda x: 2 * sigmoid(2 * x)),
        (lambda x: 1 + special.erf(x), lambda x: special.erfc(-x)),
        (lambda x: np.log(np.exp(x) + np.exp(2 * x)), lambda x: np.logaddexp(x, 2 * x)),
    ],
)
def test_tails(formula, exact):
    x = np.linspace(-100, 100, 2001, dtype=np.float32)
    assert ulp_error(actc.elementwise(formula)(x), exact(x.astype(float))).max() <= 6


def test_softmax_without_its_maximum():
    x = np.array([[1000, 999, -np.inf], [-1000, -1001, -1002]], np.float32)
    softmax = lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    np.testing.assert_allclose(actc.jit(softmax)(x), special.softmax(x, -1), rtol=1e-6)
    np.testing.assert_allclose(
        actc.jit(lambda x: np.log(softmax(x)))(x), special.log_softmax(x, -1), rtol=1e-6
    )
    np.testing.assert_allclose(
        actc.jit(lambda x: np.log(np.sum(np.exp(x), 1)))(x), special.logsumexp(x, 1), rtol=1e-6
    )


def test_it_can_be_turned_off_for_one_kernel():
    raw, x = actc.elementwise(lambda x: np.log(1 + np.exp(x)), stabilize=False), np.float32(100)
    assert raw(x) == np.inf
    assert actc.jit(lambda x: (raw(x), np.log(1 + np.exp(x))))(x) == (np.inf, 100)


def test_other_arithmetic_keeps_its_order(rng):
    formula = lambda x: (x * 0.1 + 3) / 7 * x - x / 3 + np.sqrt(abs(x))
    x = rng.standard_normal(1000).astype(np.float32)
    np.testing.assert_array_equal(actc.elementwise(formula)(x), formula(x))


def test_a_constant_that_is_not_near_is_left_alone():
    np.testing.assert_allclose(actc.elementwise(lambda x: np.exp(x) - 1.001)(0.0), -0.001)


@pytest.mark.parametrize("unit", [4e-21, 1e20])
@pytest.mark.parametrize(
    "formula",
    [
        lambda e, t: (e / t) ** 3 / (np.exp(e / t) + 1),
        lambda e, t: -((e / t) ** 2) * (e / t / (1 + np.exp(-e / t))) / 2,
        lambda e, t: e / (t * (1 + np.exp(-e / t))) * 3,
    ],
)
def test_the_other_factors_stay_in_range(formula, unit):
    e, t = np.float32([0.5, 1, 2]) * np.float32(unit), np.float32([unit] * 3)
    np.testing.assert_allclose(actc.jit(formula)(e, t), formula(e.astype(float), t.astype(float)), rtol=1e-6)
