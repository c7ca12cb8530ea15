"""Exponentials, and the range reduction that every function built on them shares.

exp(x) = 2^k exp(r), with k the integer nearest x / ln 2, and r found by Cody and Waite's two-part
subtraction.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from actc.primitives import floats
from actc.primitives.arithmetic import bits, fma, larger, negative_abs, select
from actc.primitives.coefficients import COTH, EXP, LN2, SHORT_EXP2
from actc.primitives.floats import Pair, bias, by_width, polynomial, power_of_two, rounder
from actc.primitives.piecewise import clip
from actc.primitives.record import function
from actc.primitives.term import Term
from actc.primitives.unbounded import Unbounded


def headroom(x: Term) -> int:
    return by_width(x, 40, 96)


def lift(x: Term) -> float:
    """Tails are computed times this power of two, so they stay normal until the last operation."""
    return 2.0 ** headroom(x)


@dataclass
class Reduced:
    """exp(unit * rest) * 2^k. The low bits of `rounded` hold k + bias + a chosen shift."""

    rest: Term
    rounded: Term
    unit: Fraction = Fraction(1)

    def series(self, first: int = 0) -> Term:
        """exp(unit * rest); with `first=1`, that minus 1, over `rest`."""
        plain = (1, 1, *EXP[self.rest.element.bits])
        return polynomial(self.rest, [Fraction(c) * self.unit**k for k, c in enumerate(plain)][first:])

    def series_minus_one(self) -> Term:
        """expm1(rest), for a unit of 1."""
        return fma(self.rest * self.rest, polynomial(self.rest, EXP), self.rest)

    def value(self) -> Term:
        """The exponential times 2^shift, which must be a normal number."""
        return self.series() * power_of_two(self.rounded)

    def even_part(self) -> Term:
        """c, such that exp(unit * rest) = (c + rest) / (c - rest). That is rest coth(unit * rest / 2)."""
        plain = (2, *COTH[self.rest.element.bits])
        return polynomial(
            self.rest * self.rest, [Fraction(c) * self.unit ** (2 * k - 1) for k, c in enumerate(plain)]
        )

    def ratio(self) -> Pair:
        """`value` as a numerator and a denominator. It takes half the products, for what divides anyway."""
        even = self.even_part()
        return (even + self.rest) * power_of_two(self.rounded), even - self.rest

    def full_range(self, series: Term) -> Term:
        """series * 2^k, for a shift of `bias`: in two steps, so it overflows and underflows right."""
        width, element = floats.mantissa_bits(series), series.element
        half = bits(self.rounded) >> 1
        other = bits(self.rounded) - half
        return series * (half << width).bitcast(element) * (other << width).bitcast(element)


def reduce(x: Term, shift: int, unit: int = 1) -> Reduced:
    """Reduce `unit * x`, for a unit that is a power of two or its negative."""
    origin = rounder(x) + bias(x) + shift
    rounded = fma(x, unit / LN2, origin)
    k = rounded - origin
    high, low = floats.parts(x, -LN2 / unit, 2)
    return Reduced(fma(k, low, fma(k, high, x)), rounded, Fraction(unit))


def reduce_product(a: Term, b: Term, unit: Fraction, b_low: Term | None = None) -> Reduced:
    """Reduce `unit * a * (b + b_low)`, lifted, without ever rounding the product."""
    origin = rounder(a) + bias(a) + headroom(a)
    rounded = fma(a * b, unit / LN2, origin)
    k = rounded - origin
    high, low = floats.parts(a, -LN2 / unit, 2, spare=by_width(a, 8, 11))
    rest = fma(a, b, k * high)
    if b_low is not None:
        rest = fma(a, b_low, rest)
    return Reduced(fma(k, low, rest), rounded, unit)


def above_underflow(x: Term) -> Term:
    """x, raised to where even x exp(x) has rounded to zero."""
    return larger(by_width(x, -110, -760), x)


def decay(x: Term) -> tuple[Term, Term]:
    """`(u, lift * exp(u))` for u = -|x|, raised as by `above_underflow`. It cannot overflow."""
    u = above_underflow(negative_abs(x))
    return u, reduce(u, headroom(x)).value()


def decay_ratio(x: Term) -> tuple[Term, Term, Term]:
    """As `decay`, with the exponential as a numerator and a denominator."""
    u = above_underflow(negative_abs(x))
    return u, *reduce(u, headroom(x)).ratio()


def lifted_expm1(u: Term) -> tuple[Term, Term]:
    """`lift * expm1(u)` and `lift * exp(u)` from one polynomial, for u at most a few."""
    reduced = reduce(u, headroom(u))
    small, power = reduced.series_minus_one(), power_of_two(reduced.rounded)
    return fma(power, small, power - lift(u)), fma(power, small, power)


def within_range(x: Term) -> Term:
    return clip(x, *by_width(x, (-110, 95), (-760, 715)))


def shifted_exp(x: Term, shift: int = 0, low: Term | None = None) -> Term:
    """exp(x + low) * 2^shift, for any x."""
    reduced = reduce(within_range(x), bias(x) + shift)
    if low is not None:
        reduced.rest = reduced.rest + select(abs(x) < 1000, low, 0)
    return reduced.full_range(reduced.series())


def unbounded_exp(x: Term, low: Term) -> Unbounded:
    """exp(x + low), for a float64, far past where that overflows or underflows."""
    reduced = reduce(clip(x, -3000, 3000), 0)
    reduced.rest = reduced.rest + select(abs(x) < 3000, low, 0)
    fraction = select(x < -3000, 0, reduced.series())
    return Unbounded(fraction, reduced.rounded - (rounder(x) + bias(x)))


def short_exp2(x: Term) -> Term:
    """2^x in float64, to about 28 bits. It stops at 2^±1000, which no float32 factor brings back into range."""
    x, origin = clip(x, -1000, 1000), rounder(x) + bias(x)
    rounded = x + origin
    return polynomial(x - (rounded - origin), (1, *SHORT_EXP2[64])) * power_of_two(rounded)


@function(lambda x, y: y, max_ulp=1.5, cost=18)
def exp(x: Term) -> Term:
    """e^x"""
    return shifted_exp(x)


def _exp2(x: Term, factor: Fraction) -> Term:
    x = clip(x, *by_width(x, (-160, 135), (-1090, 1030)))
    origin = rounder(x) + 2 * bias(x)
    rounded = x + origin
    reduced = Reduced(x - (rounded - origin), rounded, LN2)
    return reduced.full_range(reduced.series() * factor)


@function(cost=17)
def exp2(x: Term) -> Term:
    """2^x"""
    return _exp2(x, Fraction(1))


@exp2.slope(None)
def exp2_slope(x: Term) -> Term:
    return _exp2(x, LN2)


@exp2_slope.slope(lambda x, curvature: curvature * LN2)
def exp2_curvature(x: Term) -> Term:
    # The slope overflows a little before this does.
    return _exp2(x, LN2 * LN2)


@function(lambda x, y: exp(x), cost=22)
def expm1(x: Term) -> Term:
    """e^x - 1"""
    # Half the result, since 2^k alone overflows a little before the result does.
    reduced = reduce(clip(x, *by_width(x, (-20, 89), (-40, 710))), -1)
    power = power_of_two(reduced.rounded)
    half = fma(power, reduced.series_minus_one(), power - 0.5)
    return select(abs(x) < 2.0**-60, x, half + half)
