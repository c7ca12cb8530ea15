"""Trigonometric functions and their inverses.

Arguments are reduced by Cody and Waite's method, and large ones by Payne and Hanek's, done here in
floating point.
"""

from __future__ import annotations

import math
from fractions import Fraction

from actc.dialects.types import F32, F64, I64
from actc.primitives import coefficients, floats
from actc.primitives.arithmetic import (
    bits,
    by_sign,
    copysign,
    fma,
    larger,
    rint,
    rsqrt,
    select,
    smaller,
    sqrt,
)
from actc.primitives.coefficients import PI
from actc.primitives.floats import by_width, odd_polynomial, polynomial, rounder, two_sum, wide
from actc.primitives.length import balanced, over_length
from actc.primitives.piecewise import clip
from actc.primitives.record import function, primitive, refines
from actc.primitives.term import Term, apply, lookup, rarely
from actc.primitives.unbounded import Unbounded


def _reduce_large(x: Term) -> list[Term]:
    element, x = x.element, wide(x)
    # x = whole * 2^(32 row), and only 2^(32 row) * 2 / pi modulo 4 matters to the angle.
    exponent = (bits(abs(x)) >> 52).bitcast(I64)
    row = (bits(larger(exponent - 1075, 0)) >> 5).bitcast(I64)
    whole = x * (1023 - (row << 5) << 52).bitcast(F64)
    table = coefficients.QUARTER_TURNS[: 16 if element is F32 else None]
    row = smaller(row, len(table) // 4 - 1)
    total = middle = least = x.like(0)
    for column in range(4):
        for piece in floats.two_product(whole, lookup(row, table[column::4], F64)):
            total, lost = two_sum(total, fma(rint(0.25 * piece), -4, piece))
            middle, lost = two_sum(middle, lost)
            least = least + lost
    turns = rint(total)
    high, low = two_sum(total - turns, middle)
    first, second = floats.parts(x, PI / 2, 2)
    high, low = two_sum(*floats.pair_product((high, low + least), (first, second)))
    rest = high.cast(element)
    return [rest, (high - wide(rest) + low).cast(element), turns.cast(element) + rounder(rest)]


def _reduce(x: Term) -> list[Term]:
    """`[r, r_low, rounded]` with x = k pi / 2 + r + r_low. `rounded` has k in its low bits."""
    rounded = fma(x, 2 / PI, rounder(x))
    k = rounded - rounder(x)
    first, second, third = floats.parts(x, -PI / 2, 3)
    high, low = floats.two_product(k, second)
    high, lost = two_sum(fma(k, first, x), high)
    usual = [*floats.ordered_two_sum(high, fma(k, third, low + lost)), rounded]
    return rarely(abs(x) > by_width(x, 2.0**15, 2.0**30), usual, _reduce_large, x)


def _bit_as_sign(rounded: Term, bit: int) -> Term:
    return (bits(rounded) << rounded.element.bits - 1 - bit).bitcast(rounded.element)


def _sine(x: Term, quarter_turns: int) -> Term:
    rest, low, rounded = _reduce(x)
    rounded = rounded + quarter_turns if quarter_turns else rounded
    square = rest * rest
    sine = rest + fma(rest * square, polynomial(square, coefficients.SIN), low)
    cosine = fma(square, polynomial(square, coefficients.COS), 1)
    value = by_sign(_bit_as_sign(rounded, 0), cosine, sine)
    return by_sign(_bit_as_sign(rounded, 1), -value, value)


@function(lambda x, y: apply("cos", x), cost=40)
def sin(x: Term) -> Term:
    """The sine"""
    return select(x.equals(0), x, _sine(x, 0))


@function(lambda x, y: -sin(x), cost=40)
def cos(x: Term) -> Term:
    """The cosine"""
    return _sine(x, 1)


@function(lambda x, y: fma(y, y, 1), cost=45)
def tan(x: Term) -> Term:
    """The tangent"""
    rest, low, rounded = _reduce(x)
    square = rest * rest
    value = rest + fma(rest * square, polynomial(square, coefficients.TAN), fma(low, square, low))
    return select(x.equals(0), x, by_sign(_bit_as_sign(rounded, 0), -1 / value, value))


def _from(angle: Fraction, value: Term) -> Term:
    """angle - value, with the angle to more than working precision."""
    high, low = floats.parts(value, angle, 2)
    return high - (value - low)


def _half_range_arcsin(x: Term) -> tuple[Term, Term]:
    """`(small, a)`: a is arcsin|x| where |x| is small, and else arccos|x| / 2."""
    size = abs(x)
    small = size <= 0.5
    square = select(small, size * size, fma(size, -0.5, 0.5))
    root = select(small, size, sqrt(square))
    return small, fma(root * square, polynomial(square, coefficients.ASIN), root)


@function(lambda x, y: rsqrt(fma(-x, x, 1)), cost=30)
def arcsin(x: Term) -> Term:
    """The inverse sine"""
    small, angle = _half_range_arcsin(x)
    return copysign(select(small, angle, _from(PI / 2, angle + angle)), x)


@function(lambda x, y: -rsqrt(fma(-x, x, 1)), cost=32)
def arccos(x: Term) -> Term:
    """The inverse cosine"""
    small, angle = _half_range_arcsin(x)
    outer = by_sign(x, _from(PI, angle + angle), angle + angle)
    return select(small, _from(PI / 2, copysign(angle, x)), outer)


def _first_quadrant(rise: Term, run: Term) -> Term:
    steep = rise > run
    ratio = select(steep, run, rise) / select(steep, rise, run)
    ratio = select(rise.equals(run), select(rise.equals(0), 0, rise.like(1)), ratio)
    angle = odd_polynomial(ratio, coefficients.ATAN)
    return select(steep, _from(PI / 2, angle), angle)


@function(lambda x, y: apply("arctan2_slope", x, 1), cost=28)
def arctan(x: Term) -> Term:
    """The inverse tangent"""
    return copysign(_first_quadrant(abs(x), x.like(1)), x)


@function(
    lambda y, x, _: apply("arctan2_slope", y, x), lambda y, x, _: -apply("arctan2_slope", x, y), cost=34
)
def arctan2(y: Term, x: Term) -> Term:
    """The angle of the point (x, y)"""
    angle = _first_quadrant(abs(y), abs(x))
    return copysign(by_sign(x, _from(PI, angle), angle), y)


@refines(lambda y, x, slope: -2 * slope * apply("arctan2_slope", x, y), cost=60)
def arctan2_curvature(y: Term, x: Term) -> Term:
    """-2 x y / (x^2 + y^2)^2"""
    return over_length(Unbounded.of(x.like(-2)) * Unbounded.of(x) * Unbounded.of(y), x, y, 4)


def _plain_mixed_curvature(y: Term, x: Term, slope: Term) -> Term:
    other = apply("arctan2_slope", x, y)
    return (other - slope) * (other + slope)


@refines(_plain_mixed_curvature, cost=60)
def arctan2_mixed_curvature(y: Term, x: Term) -> Term:
    """(y^2 - x^2) / (x^2 + y^2)^2"""
    # Where the sum or the difference overflows, the result has long since underflowed.
    rise, run = (clip(wide(side), -(2.0**1000), 2.0**1000) for side in (y, x))
    return over_length(Unbounded.of(rise - run, x.element) * Unbounded.of(rise + run, x.element), x, y, 4)


@primitive(arctan2_curvature, arctan2_mixed_curvature, cost=25)
def arctan2_slope(y: Term, x: Term) -> Term:
    """x / (x^2 + y^2), and 0 at the origin"""
    run, rise, factor = balanced(x, y)
    total = fma(run, run, rise * rise)
    vanishes = total.equals(0) | total.equals(math.inf)
    return select(vanishes, 0, run / total * factor).cast(x.element)
