"""Logarithms. With x = 2^k (1 + f) and s = f / (2 + f), log(1 + f) = 2 atanh(s)."""

from __future__ import annotations

import math
from fractions import Fraction

from actc.dialects.types import F32
from actc.primitives import floats
from actc.primitives.arithmetic import flip_sign, fma, scale, select, smaller
from actc.primitives.coefficients import LN2, LN10, LOG, LOG_TAIL, SHORT_LOG2
from actc.primitives.exponential import exp, reduce
from actc.primitives.floats import Pair, pair_product, pair_sum, polynomial, two_product, two_sum, wide
from actc.primitives.piecewise import maximum
from actc.primitives.record import function, primitive, refines
from actc.primitives.term import Operand, Term, apply, rarely
from actc.primitives.unbounded import Unbounded

_LEAST = math.sqrt(0.5)


def _log1p_minus_argument(f: Term) -> Term:
    """log(1 + f) - f. Written around f^2 / 2, so that the division's error hardly counts."""
    s, half_square = f / (2 + f), 0.5 * f * f
    square = s * s
    return fma(s, fma(square, polynomial(square, LOG), half_square), -half_square)


def _special(x: Term, usual: Term) -> Term:
    return select((x > 0) & (x < math.inf), usual, select(x.equals(0), -math.inf, select(x < 0, math.nan, x)))


def corrected_log(x: Term, correction: Operand = -0.0, doublings: Operand = -0.0) -> Term:
    """log(x * 2^doublings) + correction"""
    fraction, k = floats.decompose(x, _LEAST)
    f, k = fraction - 1, k + doublings
    high, low = floats.parts(x, LN2, 2)
    return _special(x, fma(k, high, f + (fma(k, low, _log1p_minus_argument(f)) + correction)))


def pair_log(x: Term) -> Pair:
    """The logarithm of a positive finite float64, to about 64 bits."""
    fraction, k = floats.decompose(x, _LEAST)
    f = fraction - 1
    total, total_low = floats.ordered_two_sum(2, f)
    inverse = 1 / total
    s = f * inverse
    s_low = fma(-s, total_low, fma(-s, total, f)) * inverse

    square, square_low = two_product(s, s)
    cube, cube_low = floats.pair_times((square, square_low), s)
    third, third_low = floats.parts(x, Fraction(2, 3), 2)
    series, series_low = floats.ordered_fma(square, polynomial(square, LOG_TAIL), third)
    head, head_low = floats.ordered_fma(cube, series, s + s)
    slope = polynomial(square, [2, 2, 2])  # Of 2 atanh(s), which is 2 / (1 - s^2).
    rest = fma(s_low, slope, fma(cube_low, series, fma(cube, series_low + third_low, head_low)))

    high, low = floats.parts(x, LN2, 2, spare=11)
    whole, whole_low = floats.ordered_two_sum(k * high, head)
    return floats.ordered_two_sum(whole, whole_low + fma(k, low, rest))


def short_log2(x: Term) -> Term:
    """The logarithm in base 2 of a positive finite float32, held in a float64, to about 37 bits."""
    fraction, k = floats.decompose_normal(x, _LEAST)
    s = (fraction - 1) / (fraction + 1)
    return fma(s, polynomial(s * s, SHORT_LOG2), k)


@function(lambda x, y: 1 / x, max_ulp=1.5, cost=30)
def log(x: Term) -> Term:
    """The natural logarithm"""
    return corrected_log(x)


def _log_in_base(x: Term, log_of_base: Fraction) -> Term:
    fraction, k = floats.decompose(x, _LEAST)
    f = fraction - 1
    inverse, inverse_low = floats.parts(x, 1 / log_of_base, 2)
    octave, octave_low = floats.parts(x, LN2 / log_of_base, 2)
    small = fma(_log1p_minus_argument(f), inverse, fma(f, inverse_low, k * octave_low))
    return _special(x, fma(k, octave, fma(f, inverse, small)))


@function(lambda x, y: (1 / LN2) / x, cost=32)
def log2(x: Term) -> Term:
    """The logarithm in base 2"""
    return _log_in_base(x, LN2)


@function(lambda x, y: (1 / LN10) / x, cost=32)
def log10(x: Term) -> Term:
    """The logarithm in base 10"""
    return _log_in_base(x, LN10)


def shifted_log1p(x: Term, doublings: Operand = -0.0) -> Term:
    total, lost = two_sum(x, 1)
    return select(abs(x) < 2.0**-60, x, corrected_log(total, lost / total, doublings))


@function(lambda x, y: 1 / (1 + x), cost=40)
def log1p(x: Term) -> Term:
    """log(1 + x)"""
    return shifted_log1p(x)


@function(cost=50)
def logit(p: Term) -> Term:
    """log(p / (1 - p))"""
    near = smaller(1 - p, p)
    # Near 1/2 the ratio is near 1, so its distance from 1 is computed instead.
    central = near > 0.25
    ratio = select(central, fma(near, 2, -1), near) / (1 - near)
    total, lost = two_sum(ratio, select(central, p.like(1), 0))
    return flip_sign(corrected_log(total, lost / total), 0.5 - p) + 0.0


def _logit_curvature(p: Term, _: Term) -> Term:
    variance = fma(-p, p, p)
    return fma(p, 2, -1) / variance / variance


@logit.slope(_logit_curvature, cost=13)
def logit_slope(p: Term) -> Term:
    return 1 / p / (1 - p)


@refines(lambda x, y, slope: scale(slope, -1 / y), cost=40)
def xlogy_curvature(x: Term, y: Term) -> Term:
    """-x / y^2"""
    return (Unbounded.of(-x) / (Unbounded.of(y) * Unbounded.of(y))).rounded(x.element)


@primitive(lambda x, y, _: 1 / y, xlogy_curvature, cost=10)
def xlogy_slope(x: Term, y: Term) -> Term:
    """x / y, and 0 where x is 0"""
    return scale(x, 1 / y)


@function(lambda x, y, _: log(y), lambda x, y, _: xlogy_slope(x, y), cost=36)
def xlogy(x: Term, y: Term) -> Term:
    """x log(y), and 0 where x is 0"""
    return select(x.equals(0) & y.equals(y), 0, x * log(y))


def _share(a: Term, b: Term, total: Term) -> Term:
    """exp(a) / (exp(a) + exp(b)). The term after the sigmoid restores what a - b rounded off."""
    gap, lost = two_sum(a, -b)
    share = apply("sigmoid", gap) + scale(select(abs(gap) < 1000, lost, 0), apply("sigmoid_slope", gap))
    return select(a.equals(b) & abs(a).equals(math.inf), 0.5, share)


@function(_share, lambda a, b, y: _share(b, a, y), cost=90)
def logaddexp(a: Term, b: Term) -> Term:
    """log(exp(a) + exp(b))"""
    if a.element is F32:
        return _logaddexp(wide(a), wide(b)).cast(F32)
    # The two terms cancel when the result is near zero, so there it is computed more precisely.
    usual = _logaddexp(a, b)
    top = maximum(a, b)
    cancels = (top < 0) & (top > -2) & (abs(usual) < -2 * top)
    return rarely(cancels, [usual], _precise_logaddexp, top, smaller(a, b))[0]


def _logaddexp(a: Term, b: Term) -> Term:
    top = maximum(a, b)
    gap, lost = two_sum(smaller(a, b), -top)
    tail = exp(gap)
    tail = select(gap > -1000, fma(tail, lost, tail), select(a.equals(b), a.like(1), tail))
    return top + log1p(tail)


def _precise_logaddexp(top: Term, other: Term) -> list[Term]:
    """log1p(expm1(top) + exp(other)), with both terms to about 100 bits."""
    top_power, top_small = _pair_exp(top)
    power, small = _pair_exp(other)
    first = pair_sum((top_small[0] * top_power, top_small[1] * top_power), (top_power - 1, 0))
    high, low = pair_sum(small, (1, 0))
    return [log1p(pair_sum(first, (high * power, low * power))[0])]


def _pair_exp(x: Term) -> tuple[Term, Pair]:
    """`(2^k, expm1(r))` with x = k ln 2 + r, by Taylor's series in pairs."""
    x = maximum(x, -760)
    rounded = reduce(x, 96).rounded
    k = rounded - (floats.rounder(x) + 1023 + 96)
    first, second, third = floats.parts(x, -LN2, 3)
    rest = pair_sum(two_product(k, second), (fma(k, first, x), k * third))
    series = polynomial(rest[0], [Fraction(1, math.factorial(n)) for n in range(13, 24)]), x.like(0)
    for n in range(12, 0, -1):
        high, low = floats.parts(x, Fraction(1, math.factorial(n)), 2)
        series = pair_sum(pair_product(series, rest), (high, low))
    return floats.power_of_two(rounded) * 2.0**-96, pair_product(series, rest)
