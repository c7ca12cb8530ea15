"""Regenerates actc/primitives/coefficients.py: `python scripts/coefficients.py [--check]`.

Each approximation is a weighted minimax fit in 300-bit arithmetic, by Lawson's iteration, with
Sanathanan and Koerner's linearisation for rational functions. Coefficients are rounded one at a
time and the rest refitted, so that later ones absorb the rounding of earlier ones.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gmpy2
import numpy as np
from gmpy2 import asin, atan, atanh, cos, coth, erf, erfc, exp, expm1, mpfr, sin, sqrt, tan

gmpy2.get_context().precision = 300
PI = gmpy2.const_pi()
OUTPUT = Path(__file__).parent.parent / "actc" / "primitives" / "coefficients.py"
ROUND = {32: lambda value: float(np.float32(float(value))), 64: float}


@dataclass
class Fit:
    name: str
    formula: str
    function: Callable
    weight: Callable
    """What an absolute error in the fit is multiplied by, to be the result's relative error."""
    interval: tuple[float, float]
    degrees: dict[int, tuple[int, int]]
    """For each width, the degrees of the numerator and of the monic denominator."""


def odd(name, text, function, end, degrees, linear=1):
    """Fit P in function(x) = linear * x + x^3 P(x^2), for |x| up to `end`."""
    return Fit(
        name,
        f"{text} = {linear} x + x^3 P(x^2)",
        lambda z: (function(sqrt(z)) / sqrt(z) - linear) / z,
        lambda z: z * sqrt(z) / function(sqrt(z)),
        (0, end * end),
        {bits: (degree, 0) for bits, degree in degrees.items()},
    )


def gauss_tail(name, text, ratio, slope, bits, end, degrees):
    """Fit N / D in 1 / ratio(a) = 1 / ratio(0) + a (slope - N(a) / D(a))."""
    start, slope = 1 / ratio(mpfr(0)), ROUND[bits](slope)
    return Fit(
        name,
        f"{text} + a (slope - N(a) / D(a))",
        lambda a: slope - (1 / ratio(a) - start) / a,
        lambda a: a * ratio(a),
        (0, end),
        {bits: degrees},
    )


def scaled_erfc(a):
    return exp(a * a) * erfc(a)


def scaled_normal(a):
    return scaled_erfc(a / sqrt(mpfr(2))) / 2


ERFC = ("ERFC", "exp(-a^2) / erfc(a) = 1", scaled_erfc, sqrt(PI))
NORMAL = ("NORMAL", "exp(-a^2 / 2) / ndtr(-a) = 2", scaled_normal, sqrt(2 * PI))
FITS = [
    Fit(
        "EXP",
        "exp(r) = 1 + r + r^2 P(r)",
        lambda r: (expm1(r) - r) / (r * r),
        lambda r: r * r / abs(expm1(r)),
        (-0.3468, 0.3467),
        {32: (4, 0), 64: (10, 0)},
    ),
    Fit(
        "COTH",
        "r coth(r / 2) = 2 + r^2 P(r^2)",
        lambda z: (sqrt(z) * coth(sqrt(z) / 2) - 2) / z,
        lambda z: z * sqrt(z) / 2,
        (0, 0.3468**2),
        {32: (1, 0), 64: (4, 0)},
    ),
    odd("LOG", "2 atanh(x)", lambda x: 2 * atanh(x), 0.1716, {32: 2, 64: 6}, linear=2),
    Fit(
        "LOG_TAIL",
        "2 atanh(x) = 2 x + 2 x^3 / 3 + x^5 P(x^2)",
        lambda z: (2 * atanh(sqrt(z)) / sqrt(z) - 2 - 2 * z / 3) / (z * z),
        lambda z: z * z / 2,
        (0, 0.1716**2),
        {64: (7, 0)},
    ),
    Fit(
        "SHORT_LOG2",
        "2 atanh(x) / log(2) = x P(x^2), for float32's powers",
        lambda z: 2 * atanh(sqrt(z)) / sqrt(z) / gmpy2.log(2),
        lambda z: gmpy2.log(2) / 2,
        (0, 0.1716**2),
        {64: (4, 0)},
    ),
    Fit(
        "SHORT_EXP2",
        "2^r = 1 + r P(r), for float32's powers",
        lambda r: (gmpy2.exp2(r) - 1) / r,
        lambda r: abs(r) / gmpy2.exp2(r),
        (-0.5001, 0.5),
        {64: (5, 0)},
    ),
    odd("SOFTPLUS", "2 atanh(x / 2)", lambda x: 2 * atanh(x / 2), 0.6667, {32: 3, 64: 9}),
    odd("SIN", "sin(x)", sin, 0.793, {32: 2, 64: 5}),
    Fit(
        "COS",
        "cos(x) = 1 + x^2 P(x^2)",
        lambda z: (cos(sqrt(z)) - 1) / z,
        lambda z: z / cos(sqrt(z)),
        (0, 0.793**2),
        {32: (3, 0), 64: (6, 0)},
    ),
    odd("TAN", "tan(x)", tan, 0.793, {32: 6, 64: 14}),
    odd("ASIN", "asin(x)", asin, 0.5, {32: 4, 64: 11}),
    odd("ATAN", "atan(x)", atan, 1, {32: 7, 64: 19}),
    Fit(
        "ERF",
        "erf(x) = x + x P(x^2)",
        lambda z: erf(sqrt(z)) / sqrt(z) - 1,
        lambda z: sqrt(z) / erf(sqrt(z)),
        (0, 1),
        {32: (6, 0), 64: (11, 0)},
    ),
    Fit("CBRT", "cbrt(x) = P(x)", gmpy2.cbrt, lambda x: 1 / gmpy2.cbrt(x), (1, 8), {32: (3, 0), 64: (3, 0)}),
    gauss_tail(*ERFC, 32, 10.3, (3, 4)),
    gauss_tail(*ERFC, 64, 27.4, (9, 10)),
    gauss_tail(*NORMAL, 32, 14.6, (3, 4)),
    gauss_tail(*NORMAL, 64, 38.9, (9, 10)),
]


def solve(matrix, right):
    """Gaussian elimination; the matrix is positive definite, so it needs no pivoting."""
    rows = np.column_stack([matrix, right])
    for at in range(len(rows)):
        rows[at] = rows[at] / rows[at, at]
        for other in range(len(rows)):
            if other != at:
                rows[other] = rows[other] - rows[other, at] * rows[at]
    return rows[:, -1]


def minimax(fit, bits):
    """The rounded numerator and denominator, lowest power first, and their worst error."""
    top, bottom = fit.degrees[bits]
    low, high = map(mpfr, fit.interval)
    count = 12 * (top + bottom + 2)
    nodes = np.array([(1 - cos(PI * (k + mpfr(0.5)) / count)) / 2 for k in range(count)])
    points = low + (high - low) * (nodes * nodes if bottom else nodes)
    values = np.array([fit.function(x) for x in points])
    weights = np.array([fit.weight(x) for x in points])
    powers = np.column_stack([points**k for k in range(max(top, bottom) + 1)])
    columns = np.column_stack([powers[:, : top + 1], -powers[:, :bottom] * values[:, None]])
    wanted = values * powers[:, bottom]
    emphasis = np.array([mpfr(1)] * count)
    denominator = (1 + points) ** bottom
    rounded, errors = [], emphasis
    for done in range(columns.shape[1]):
        fixed = np.array([mpfr(value) for value in rounded], dtype=object)
        free, right = columns[:, done:], wanted - columns[:, :done].dot(fixed)
        for _ in range(40 if done == 0 else 6):
            weighted = free.T * (emphasis * (weights / denominator) ** 2)
            found = np.concatenate([fixed, solve(weighted.dot(free), weighted.dot(right))])
            denominator = powers[:, bottom] + powers[:, :bottom].dot(found[top + 1 :])
            errors = abs(weights * (columns.dot(found) - wanted) / denominator)
            emphasis = emphasis * errors / max(errors) + mpfr(2) ** -40
        rounded.append(ROUND[bits](found[done]))
    errors = abs(weights * (columns.dot(np.array(rounded)) - wanted) / denominator)
    return rounded[: top + 1], [*rounded[top + 1 :], 1.0] if bottom else [], max(errors)


def rows(numbers, indent):
    groups = [numbers[at : at + 3] for at in range(0, len(numbers), 3)]
    return [" " * indent + " ".join(f"{number!r}," for number in group) for group in groups]


def turns():
    """For each j, 2^(32 j) * 2 / pi modulo 4, as a sum of four doubles."""
    with gmpy2.context(precision=1500):
        for row in range(32):
            rest = gmpy2.fmod(mpfr(2) ** (32 * row + 1) / gmpy2.const_pi(), 4)
            for _ in range(4):
                yield float(rest)
                rest -= float(rest)


def generate():
    lines = [
        '"""Constants and minimax coefficients, lowest power first, for each width in bits.',
        "",
        "Generated by scripts/coefficients.py. Errors are relative to the approximated function.",
        '"""',
        "",
        "from fractions import Fraction",
        "",
        "# fmt: off",
    ]
    constants = {
        "LN2": gmpy2.log(2),
        "LN10": gmpy2.log(10),
        "PI": PI,
        "SQRT2": sqrt(mpfr(2)),
        "SQRT_PI": sqrt(PI),
    }
    lines += [f'{name} = Fraction("{value:.60f}")' for name, value in constants.items()]
    tables = {}
    for fit in FITS:
        for bits in fit.degrees:
            numerator, denominator, error = minimax(fit, bits)
            low, high = fit.interval
            note = f"    # On [{low:g}, {high:g}], within 2^{float(gmpy2.log2(error)):.1f}."
            for suffix, numbers in (("", numerator), ("_DENOMINATOR", denominator)):
                if numbers:
                    name = fit.name + suffix
                    table = tables.setdefault(name, ["", f"# {fit.formula}", f"{name} = {{"])
                    table += [note, f"    {bits}: (", *rows(numbers, 8), "    ),"]
    for table in tables.values():
        lines += [*table, "}"]
    lines += ["", f"# {turns.__doc__}", "QUARTER_TURNS = (", *rows(list(turns()), 4), ")"]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    if "--check" in sys.argv:
        sys.exit(0 if OUTPUT.read_text() == generate() else f"{OUTPUT.name} is out of date")
    OUTPUT.write_text(generate())
