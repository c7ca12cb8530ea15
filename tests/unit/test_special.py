"""`scipy.special`: each record's bounds against mpmath, and SciPy's answers at the edges."""

import os

import mpmath as mp
import numpy as np
import pytest
from compare import check_all_derivatives, check_as_python, check_mapped
from scipy import special
from special_references import SPECIAL_FUNCTIONS, error, worst_errors

import actc
from actc.primitives.record import PRIMITIVES

pytestmark = pytest.mark.usefixtures("unoptimised")
COUNT = int(os.environ.get("ACTC_SPECIAL_SAMPLES", 12))
"""In each of a function's ranges."""
EDGES = np.array(
    [0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 4, 5, 1e-300, 171.5, -170.5, 800, np.inf, -np.inf, np.nan]
)


@pytest.mark.parametrize("name", SPECIAL_FUNCTIONS)
def test_bounds(name):
    record = PRIMITIVES[name]
    bounds = record.max_ulp, record.derivative_max_ulp, record.second_derivative_max_ulp
    for (dtype, order), (worst, point) in worst_errors(name, COUNT).items():
        assert worst <= bounds[order], (dtype, order, point)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*SPECIAL_FUNCTIONS, "rgamma", "gammasgn", "loggamma", "entr"])
def test_edges(name, quick_compiles):
    function = getattr(special, name)
    x = EDGES[np.isfinite(EDGES) | (name not in ("i0", "i1"))]  # SciPy's own give NaN at infinity.
    np.testing.assert_allclose(actc.jit(function)(x), function(x), rtol=1e-12, atol=1e-16 * (name == "sinc"))


@pytest.mark.parametrize(
    ("function", "exact", "bound"),
    [
        (special.betaln, lambda a, b: mp.log(mp.beta(a, b)), 16),
        (special.beta, mp.beta, 16),
        (lambda a, b: special.rgamma(a - b), lambda a, b: mp.rgamma(float(a - b)), 12),
        (lambda a, b: special.polygamma(3, a), lambda a, b: mp.polygamma(3, a), 16),
    ],
)
def test_functions_made_from_gamma(function, exact, bound, rng):
    a, b = 10 ** rng.uniform(-3, 1.9, (2, 100))
    b[:30] *= 1e9 if function is special.betaln else 1
    with mp.workdps(60):
        for x, y, got in zip(a, b, actc.jit(function)(a, b), strict=True):
            assert error(got, exact(mp.mpf(x), mp.mpf(y)), 4 * (function is special.betaln)) <= bound, (x, y)


def made_from_others(a, b):
    return [
        *(
            special.beta(a, b),
            special.betaln(a, 9 * b),
            special.betaln(30 * a, 40 * b),
            special.rgamma(a - 3 * b),
        ),
        *(
            special.polygamma(2, a - 3),
            special.multigammaln(a + 1, 3),
            special.xlog1py(a, b),
            special.entr(a),
        ),
        *(special.logsumexp(a), special.logsumexp(a, b=b), special.softmax(a * b), special.log_softmax(b)),
    ]


def test_the_composites(rng, quick_compiles):
    check_as_python(made_from_others, *rng.uniform(0.3, 2, (2, 5)))


@pytest.mark.long
def test_derivatives_of_the_composites(rng, quick_compiles):
    a, b = rng.uniform(0.3, 2, (2, 5))
    check_all_derivatives(made_from_others, a, b, tolerance=1e-5)
    check_mapped(made_from_others, a, b)


def test_rgamma_has_its_slope_at_the_poles():
    np.testing.assert_allclose(actc.derivative(special.rgamma)(np.array([0.0, -1, -2, -3])), [1, -1, 2, -6])


def test_logsumexp_keeps_a_small_term_beside_the_largest():
    assert actc.jit(special.logsumexp)(np.array([0.0, -50])) == pytest.approx(np.exp(-50), rel=1e-14, abs=0)


def test_a_fourth_derivative_is_refused():
    third = actc.derivative(actc.derivative(actc.derivative(special.j0)))
    assert third(1.5) == pytest.approx(float(mp.besselj(0, 1.5, 3)), rel=1e-13)
    with pytest.raises(actc.CompileError, match="three derivatives"):
        actc.derivative(third)(1.5)
