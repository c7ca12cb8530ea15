"""Whole scientific programs, and what tests/fuzz/test_rules.py cannot see of the composite functions."""

import importlib.util

import numpy as np
import pytest
import scipy.linalg
from compare import check_all_derivatives, check_as_python, check_gradients, check_mapped, close, flattened
from science_samples import SAMPLES, bode, summary
from scipy import special

import actc
from actc.frontend.tracing import trees

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.mark.parametrize("function", SAMPLES)
def test_values_and_derivatives(function, rng, quick_compiles):
    args = SAMPLES[function](rng)
    check_as_python(function, *args)
    check_gradients(flattened(function), *args, tolerance=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("function", SAMPLES)
def test_second_derivatives(function, rng, quick_compiles):
    check_all_derivatives(function, *SAMPLES[function](rng), tolerance=1e-5)


@pytest.mark.parametrize("function", [bode, summary])
def test_mapped_and_in_loops(function, rng, quick_compiles):
    check_mapped(function, *SAMPLES[function](rng))


def on_long_arrays(x, table):
    edges = np.sort(table)
    found = np.searchsorted(edges, x), np.interp(x, edges, table), np.digitize(x, edges), np.isin(x, x[::3])
    return found, np.histogram(x, 50), np.quantile(x, 0.9), np.median(table), np.correlate(x, table, "full")


def test_long_arrays_of_changing_sizes(rng):
    kernel = actc.jit(on_long_arrays)
    for length, entries in ((3000, 100), (4000, 129), (5000, 64)):
        check_as_python(
            on_long_arrays, rng.standard_normal(length), rng.standard_normal(entries), kernel=kernel
        )


def test_an_infinite_tap_spoils_only_the_sums_that_it_is_in():
    x, taps = np.arange(1.0, 9), np.array([1, np.inf, 2])
    np.testing.assert_array_equal(actc.jit(np.convolve)(x, taps), np.convolve(x, taps))


def clipped(x, t):
    for _ in range(2):
        x = x[abs(x - np.median(x)) < 1]
    return x.mean()


@pytest.mark.parametrize(
    "function",
    [
        clipped,
        lambda x, t: np.linalg.lstsq(np.vander(t, 2), x),
        lambda x, t: np.linalg.pinv(np.vander(t, 3)) @ x,
        lambda x, t: (np.quantile(x, 0.3), np.nanpercentile(x, [10, 50], method="lower")),
        lambda x, t: (np.polyfit(t, x, 1), np.gradient(x), np.gradient(x, t)),
        lambda x, t: (np.interp(np.arange(12.0), t, x), np.histogram(x, 4)),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_selections_by_a_mask(function, rng, quick_compiles):
    selected = lambda x, t, least: function(x[x > least], t[x > least])
    kernel, x = actc.jit(selected), rng.standard_normal(12)
    for least in (-1.0, np.sort(x)[-3]):
        check_as_python(selected, x, np.arange(12.0), least, kernel=kernel, tolerance=1e-9)


@pytest.mark.filterwarnings("ignore")
def test_empty_selections(quick_compiles):
    check_as_python(
        lambda x: (np.median(x[x < 0]), np.nanquantile(x[x < 0], 0.3), np.histogram(x[x < 0], 2)), np.ones(5)
    )
    for function in (lambda x: np.quantile(x[x < 0], 0.3), lambda x: np.quantile(x[:0], 0.3)):
        with pytest.raises(IndexError):
            actc.jit(function)(np.ones(5))


def test_r_and_c(quick_compiles):
    check_as_python(
        lambda x: (np.r_[0, x, 1.5], np.r_[x, 2:5, -1:1:3j], np.c_[x, np.ones((3, 2))], np.r_[1, 2] + x[:2]),
        np.ones(3, "f"),
    )


def test_unique_values_are_sorted():
    close(actc.jit(np.unique_values)(np.array([3, 1, 3, 2])), np.array([1, 2, 3]))


def test_large_constants_are_still_computed_while_tracing():
    def function(x):
        middle = int(np.median(np.linspace(0, 4, 5000))) + int(np.linalg.det(np.eye(2)))
        return [x, 2 * x, 3 * x, 4 * x][middle]

    check_as_python(function, np.ones(2))


def test_a_softmax_that_subtracts_an_infinite_maximum_is_all_nan():
    def softmax(x):
        powers = np.exp(x - x.max())
        return powers / powers.sum()

    assert np.isnan(actc.jit(softmax)(np.array([0.5, np.inf]))).all()


@pytest.mark.parametrize(
    "name", ["gaussian_process", pytest.param("spectral_solver", marks=pytest.mark.long)]
)
def test_the_examples_fit_and_plot(name, tmp_path, pytestconfig):
    spec = importlib.util.spec_from_file_location(name, pytestconfig.rootpath / "examples" / f"{name}.py")
    example = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    np.testing.assert_allclose(example.main(tmp_path / "fit.png"), example.TRUTH, rtol=example.PRECISION)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


STAMPS = 1_700_000_000_000_000_000 + np.array([3, 1, 2, 0])
NARROW = np.float32([0.05, 0.15, 0.3])
CORNERS = {
    "histogram with constant edges": (lambda x: np.histogram(x, [0, 0.1, 0.2, 0.3]), NARROW),
    "histogram in a wider range": (lambda x, y: np.histogram(x, 2, (y[0], y[1])), NARROW, np.array([0, 0.3])),
    "lexsort of two types": (lambda p, t: np.lexsort((p, t)), np.arange(4.0), STAMPS),
    "digitize of large integers": (np.digitize, STAMPS, np.sort(STAMPS)[1:3]),
    "r_ with a count": (lambda n: np.r_[0 : 1 : n * 1j], 3),
    "gradient beside a NaN": (np.gradient, np.array([1, 2, np.nan, 4, 5]), np.arange(5.0)),
    "solve of small integers": (
        lambda a, b: scipy.linalg.solve(a, b),
        np.int8([[3, 1], [1, 2]]),
        np.int8([1, 2]),
    ),
    "lstsq with no cutoff": (lambda a, b: np.linalg.lstsq(a, b, 0)[0], np.diag([1, 1e-18]), np.ones(2)),
    "float32 quantiles": (
        lambda x, q: np.quantile(x, q, method="higher"),
        np.arange(11.0),
        np.float32([0.1, 0.3]),
    ),
    "quantiles of no rows": (lambda x: np.quantile(x, 0.5, axis=1), np.zeros((0, 3))),
    "nanmax from NaN": (lambda x: np.nanmax(x, 1, initial=np.nan), np.array([[1, np.nan], [np.nan, np.nan]])),
    "geomspace to a float32": (lambda x: np.geomspace(1.0, x.max(), 4), np.float32([1234.5])),
    "logsumexp with a list": (lambda x: special.logsumexp(x, b=[0.5, 0.5]), np.arange(2.0)),
    "ix_ of an empty list": (lambda x, i: x[np.ix_([], i)], np.eye(2), np.arange(2)),
}


@pytest.mark.parametrize("case", CORNERS)
def test_corners(case, quick_compiles):
    function, *args = CORNERS[case]
    found, expected = (trees.flatten(f(*args))[0] for f in (actc.jit(function), function))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, strict=True)


def test_two_middle_values_that_tie_share_the_medians_gradient():
    assert actc.grad(np.median)(np.array([1.0, 2, 2, 5])).tolist() == [0, 0.5, 0.5, 0]


def test_a_weight_of_zero_in_logsumexp_has_a_gradient():
    gradient = actc.grad(lambda b, a: special.logsumexp(a, b=b))
    close(gradient(np.array([0.0, 1, 0]), np.array([1.0, 2, 1e4]))[:2], np.array([np.exp(-1), 1]), 1e-14)
