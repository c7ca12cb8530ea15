"""The bound on the second derivatives in each primitive's record, sampled against mpmath."""

import functools
import os

import gmpy2
import numpy as np
import pytest
from curvatures import (
    BINARY,
    CONSTANT_POWERS,
    STRAIGHT,
    UNARY,
    mp,
    numbers,
    orders,
    pairs,
    second_derivatives,
    worst,
)
from references import ACTIVATIONS, FUNCTIONS
from special_references import SPECIAL_FUNCTIONS

import actc
from actc.primitives.record import PRIMITIVES

pytestmark = pytest.mark.usefixtures("unoptimised")
GROUPS = [UNARY | CONSTANT_POWERS, BINARY, STRAIGHT]
CURVATURES = {name: curvature for group in GROUPS for name, curvature in group.items()}
COUNT = int(os.environ.get("ACTC_CURVATURE_SAMPLES", 60))
"""Of each kind of input."""


@functools.cache
def sampled(group, dtype):
    rng = np.random.default_rng(0)
    arguments = pairs(rng, dtype, COUNT // 3) if group else [numbers(rng, dtype, COUNT)]
    return second_derivatives(GROUPS[group], arguments), arguments


def test_every_operator_has_a_bound_that_is_tested():
    operators = {name for name, record in PRIMITIVES.items() if record.max_ulp is not None}
    assert operators == {*(curvature.primitive for curvature in CURVATURES.values()), *SPECIAL_FUNCTIONS}
    assert all(PRIMITIVES[name].second_derivative_max_ulp is not None for name in operators)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", UNARY | CONSTANT_POWERS | BINARY)
def test_bound(name, dtype):
    results, arguments = sampled(int(name in BINARY), dtype)
    error, order, point = worst(CURVATURES[name], results[name], arguments)
    assert error <= PRIMITIVES[CURVATURES[name].primitive].second_derivative_max_ulp, (order, point)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_straight_pieces_do_not_bend(dtype):
    results, _ = sampled(2, dtype)
    assert not [name for name, found in results.items() if np.any(found)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_activations_flatten_out_at_infinity(dtype):
    x = np.resize(np.array([np.inf, -np.inf], dtype), 8)
    results = second_derivatives({name: UNARY[name] for name in ACTIVATIONS}, [x])
    assert not [name for name, found in results.items() if np.any(found)]


def test_arctanh_near_zero():
    curvature = actc.derivative(actc.derivative(np.arctanh))
    assert curvature(np.float32(1e-10)) == 2 * np.float32(1e-10)


def test_third_derivatives():
    """A second derivative that has an expansion of its own can still be differentiated."""
    names = "silu gelu gelu_tanh mish erf ndtr exp2 arctan arctanh arccosh logit cbrt".split()
    cases = [
        (CURVATURES[name], order, last)
        for name in [*names, "power", "hypot", "arctan2", "xlogy"]
        for order in orders(CURVATURES[name])
        for last in range(1 + (name in BINARY))
    ]

    def point(curvature):
        arity = 1 + (len(curvature.exact) > 1)
        return [0.7, 1.9][:arity] if curvature.primitive != "arccosh" else [1.9]

    def everything(zero):
        return [
            functools.reduce(actc.derivative, (*order, last), c.function)(*(zero + x for x in point(c)))
            for c, order, last in cases
        ]

    for got, (curvature, order, last) in zip(actc.jit(everything)(np.zeros(())), cases, strict=True):
        x, formula = point(curvature), curvature.exact[min(order), max(order)]
        exact = mp.diff(formula, x, [int(at == last) for at in range(len(x))])
        assert got == pytest.approx(float(exact), rel=1e-12), (curvature.primitive, order, last)


@pytest.mark.parametrize("name", UNARY)
def test_the_unary_formulas_match_difference_quotients(name):
    points = [x for x in (-7.5, -2.5, -0.3, 0.4, 1.7, 9.5) if UNARY[name].domain(x)]
    with gmpy2.context(precision=1000):
        function, h = FUNCTIONS[name].precise, gmpy2.mpfr(2) ** -100
        for x in map(gmpy2.mpfr, points):
            quotient = (function(x + h) - 2 * function(x) + function(x - h)) / (h * h)
            exact = UNARY[name].exact[0, 0](mp.mpf(float(x)))
            assert float(exact) == pytest.approx(float(quotient), rel=1e-15, abs=1e-200)


@pytest.mark.parametrize(
    "name, function",
    [
        ("divide", lambda a, b: a / b),
        ("power", lambda x, y: x**y),
        ("hypot", mp.hypot),
        ("arctan2", mp.atan2),
        ("logaddexp", lambda a, b: mp.log(mp.exp(a) + mp.exp(b))),
        ("xlogy", lambda x, y: x * mp.log(y)),
    ],
)
def test_the_binary_formulas_match_difference_quotients(name, function):
    x = [mp.mpf(0.7), mp.mpf(1.9)]
    for pair, formula in BINARY[name].exact.items():
        assert abs(formula(*x) - mp.diff(function, x, (pair.count(0), pair.count(1)))) < 1e-30
