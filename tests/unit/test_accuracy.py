"""The error bounds in each primitive's record. scripts/sweep.py covers every float32."""

import itertools

import gmpy2 as mp
import ml_dtypes
import numpy as np
import pytest
from references import ACTIVATIONS, FUNCTIONS, precise_slope, precise_value, ulps
from scipy import special

import actc
from actc import nn
from actc.primitives.record import PRIMITIVES
from actc.sweep import ulp_error

SPECIAL = np.array([0, 1e-45, 1e-38, 1e-25, 0.5, 1, 2, 2.5, 3, 6, 1e25, 3.4e38, np.inf, np.nan], np.float32)
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])


def doubles(rng, count):
    """Across the whole range, and where functions bend."""
    sizes = [
        2 ** rng.uniform(-1070, 1023, count),
        2 ** rng.uniform(-30, 10, count),
        rng.uniform(0, 4, count),
        rng.uniform(0, 1, count),
    ]
    return np.concatenate(sizes) * rng.choice([-1, 1], 4 * count)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_float64_references_match_mpfr(name, rng):
    function = FUNCTIONS[name]
    x = np.concatenate([rng.uniform(-12, 12, 8), rng.uniform(-1, 1, 6), 2 ** rng.uniform(-120, 6, 6)])
    with np.errstate(all="ignore"):
        values, slopes = function.value(x), function.slope(x)
    for point, value, slope in zip(x, values, slopes, strict=True):
        assert ulps(value, precise_value(function, point), 24, 2.0**-126) < 1e-3
        if np.isfinite(value):
            assert ulps(slope, precise_slope(function, point), 24, 2.0**-126) < 1e-3


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float32(name):
    function = FUNCTIONS[name]
    kernels = (function.kernel, actc.derivative(function.kernel))
    for kernel, reference, bound in zip(
        kernels, (function.value, function.slope), function.bounds, strict=True
    ):
        assert actc.accuracy(kernel, reference, stride=4093).max_ulp <= bound
        with np.errstate(all="ignore"):
            exact = np.asarray(reference(SPECIAL.astype(float)), float)
        assert ulp_error(kernel(SPECIAL), exact).max() <= bound


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float64(name, rng):
    function, x = FUNCTIONS[name], doubles(rng, 150)
    x = x[abs(x) < 1e6] if name in ("gelu_tanh",) else x
    worst = max(
        ulps(y, precise_value(function, point)) for point, y in zip(x, function.kernel(x), strict=True)
    )
    assert worst <= function.bounds[0]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats_on_every_input(dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    results = actc.elementwise(lambda x: [f.kernel(x) for f in FUNCTIONS.values()])(x)
    for (name, function), got in zip(FUNCTIONS.items(), results, strict=True):
        with np.errstate(all="ignore"):
            assert got.dtype == dtype and ulp_error(got, function.value(x.astype(float))).max() <= 1, name


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_limits_and_nan(name):
    function, x = FUNCTIONS[name], np.array([np.inf, -np.inf, np.nan], np.float32)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(function.kernel(x), function.value(x.astype(float)).astype("f"))
        np.testing.assert_array_equal(
            actc.derivative(function.kernel)(x), np.asarray(function.slope(x.astype(float)), "f")
        )


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in FUNCTIONS
        if not any(kink in name for kink in ("elu", "hard", "sign")) or "gelu" in name
    ],
)
def test_second_derivatives(name):
    function, points = FUNCTIONS[name], np.array([-2.5, -0.3, 0, 0.4, 1.7])
    got = actc.derivative(actc.derivative(function.kernel))(points)
    checked = 0
    with mp.context(precision=600):
        for x, found in zip(map(mp.mpfr, points), got, strict=True):
            h = mp.mpfr(2) ** -100
            exact = float(
                (function.precise(x + h) - 2 * function.precise(x) + function.precise(x - h)) / (h * h)
            )
            if np.isfinite(exact) and (x or name != "cbrt"):
                assert found == pytest.approx(exact, rel=1e-12, abs=1e-15)
                checked += 1
    assert checked


BINARY = {
    "power": (np.power, lambda a, b: a**b),
    "hypot": (np.hypot, mp.hypot),
    "arctan2": (np.arctan2, mp.atan2),
    "logaddexp": (np.logaddexp, lambda a, b: max(a, b) + mp.log1p(mp.exp(-abs(a - b)))),
    "xlogy": (special.xlogy, lambda a, b: a * mp.log(b)),
    "fmod": (np.fmod, mp.fmod),
    "remainder": (np.remainder, lambda a, b: a % b),
    "floor_divide": (np.floor_divide, lambda a, b: a // b),
    "divide": (np.divide, mp.div),
}


def pairs(rng, count):
    bits = rng.integers(0, 1 << 32, (2, count), dtype=np.uint32).view(np.float32)
    mild = (2 ** rng.uniform(-6, 6, (2, count)) * rng.choice([-1, 1], (2, count))).astype(np.float32)
    return np.concatenate(
        [bits, mild, [bits[0], mild[1]], np.array(list(itertools.product(SPECIAL, SPECIAL))).T], 1
    )


def binary_error(name, a, b):
    function = BINARY[name][0]
    with np.errstate(all="ignore"):
        return ulp_error(actc.elementwise(function)(a, b), function(a.astype(float), b.astype(float))).max()


@pytest.mark.parametrize("name", BINARY)
def test_binary_functions(name, rng):
    bound = PRIMITIVES[name].max_ulp
    assert binary_error(name, *pairs(rng, 100_000)) <= bound + 1e-6
    a, b = doubles(rng, 150), doubles(rng, 150)
    a, b = (
        np.concatenate([a, abs(a), np.log1p(-np.exp(-abs(b[300:])))]),
        np.concatenate([b, b[::-1], -abs(b[300:])]),
    )
    with mp.context(precision=2400):
        exact = [BINARY[name][1](mp.mpfr(x), mp.mpfr(y)) for x, y in zip(a, b, strict=True)]
    least = 2.0**-50 if name == "logaddexp" else 2.0**-1022
    assert (
        max(
            ulps(y, e, least=least)
            for y, e in zip(actc.elementwise(BINARY[name][0])(a, b), exact, strict=True)
        )
        <= bound
    )


@pytest.mark.parametrize(
    "function, partials",
    [
        (np.arctan2, lambda y, x: (x / (x * x + y * y), -y / (x * x + y * y))),
        (np.hypot, lambda a, b: (a / np.hypot(a, b), b / np.hypot(a, b))),
        (np.divide, lambda a, b: (1 / b, -a / b / b)),
        (np.power, lambda x, y: (y * x ** (y - 1), x**y * np.log(x))),
        (np.logaddexp, lambda a, b: (special.expit(a - b), special.expit(b - a))),
    ],
)
def test_no_step_of_a_binary_derivative_leaves_the_range(function, partials, rng):
    a, b = pairs(rng, 50_000)[:, : -(len(SPECIAL) ** 2)]
    a = abs(a) if function is np.power else a
    with np.errstate(all="ignore"):
        for at, exact in enumerate(partials(a.astype(float), b.astype(float))):
            error = ulp_error(actc.derivative(function, at)(a, b), exact)
            assert error[np.isfinite(exact) & np.isfinite(a) & np.isfinite(b)].max() <= 8


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_where_the_logarithms_error_counts_most(dtype, rng):
    x = (2 ** rng.uniform(-0.6, 0.6, 2000)).astype(dtype)
    y = (rng.choice([-0.97, 0.97], 2000) * np.finfo(dtype).maxexp / np.log2(x)).astype(dtype)
    found = actc.elementwise(np.power)(x, y)
    with mp.context(precision=200):
        exact = [mp.mpfr(float(a)) ** mp.mpfr(float(b)) for a, b in zip(x, y, strict=True)]
        errors = [abs(float(a) - e) / float(np.spacing(a)) for a, e in zip(found, exact, strict=True)]
    assert max(errors) <= PRIMITIVES["power"].max_ulp


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_that_are_exact_or_special(dtype):
    bases = [0.0, -0.0, 1, -1, 4, -4, 0.25, 9, 100, np.inf, -np.inf, np.nan]
    exponents = [0.0, -0.0, 1, 2, 3, 0.5, 1.5, 1e30, -1e30, np.inf, -np.inf, np.nan]
    x, y = np.array(list(itertools.product(bases, exponents)), dtype).T
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(actc.elementwise(np.power)(x, y), np.power(x, y))


def test_large_angles():
    x = np.array([6381956970095103 * 2.0**797, 1e22, 2.0**1023, np.pi / 2, 1e9 * np.pi])
    for function, precise in ((np.sin, mp.sin), (np.cos, mp.cos), (np.tan, mp.tan)):
        with mp.context(precision=200):
            assert (
                max(
                    ulps(y, precise(mp.mpfr(p)))
                    for p, y in zip(x, actc.elementwise(function)(x), strict=True)
                )
                <= 3.5
            )


def test_the_report_finds_what_is_wrong(tmp_path):
    report = actc.accuracy(
        actc.elementwise(lambda x: np.log(1 + np.exp(x)), stabilize=False),
        lambda x: np.logaddexp(0, x),
        stride=65537,
    )
    ((low, high),) = report.wrong_ranges
    assert report.max_ulp == np.inf and 88 < low < 90 and high > 3e38
    report.plot(tmp_path / "error.png")
    assert (tmp_path / "error.png").read_bytes().startswith(b"\x89PNG")
    assert "float64" in str(actc.accuracy(nn.silu, stride=65537).derivative)
    off_by_three = actc.accuracy(
        lambda x: x, lambda x: x + 3 * np.spacing(x.astype(np.float16)), dtype="float16"
    )
    assert off_by_three.max_ulp >= 3
