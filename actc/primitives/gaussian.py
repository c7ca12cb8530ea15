"""The error function and the normal distribution.

A tail is exp(-c a^2) / (b + a V(a)). The rational part of V is a small correction, so its rounding
errors hardly reach the result, and a^2 is never rounded.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from actc.primitives import coefficients
from actc.primitives.arithmetic import by_sign, copysign, flip_sign, fma, larger, negative_abs, scale, select
from actc.primitives.coefficients import SQRT2, SQRT_PI
from actc.primitives.exponential import lift, reduce_product
from actc.primitives.floats import by_width, leading, mantissa_bits, polynomial
from actc.primitives.record import function, refines
from actc.primitives.term import Term


@dataclass
class Tail:
    exponent: Fraction
    start: int
    slope: Fraction
    numerator: Mapping[int, Sequence[float]]
    denominator: Mapping[int, Sequence[float]]
    ends: tuple[float, float]
    """Where the tail and all that is made of it have rounded to zero, for each width."""

    def argument(self, x: Term) -> Term:
        """u = -|x|, within the fit."""
        return larger(-by_width(x, *self.ends), negative_abs(x))

    def far_argument(self, x: Term) -> Term:
        """u = -|x|, raised to where even u^2 times the bell has rounded to zero."""
        return larger(-by_width(x, *self.ends) - 0.25, negative_abs(x))

    def bell(self, u: Term) -> Term:
        """lift * exp(exponent * u^2)"""
        return reduce_product(u, u, self.exponent).value()

    def divisor(self, u: Term) -> Term:
        """What `bell` is divided by to give the tail."""
        width, up = u.element.bits, lift(u)
        top, bottom = self.numerator[width], self.denominator[width]
        # Both polynomials are in a = -u; their common sign keeps the denominator monic.
        sign = (-1) ** (len(bottom) - 1)
        ratio = polynomial(u, [c * sign * (-1) ** k * up for k, c in enumerate(top)]) / polynomial(
            u, [c * sign * (-1) ** k for k, c in enumerate(bottom)]
        )
        return fma(u, -leading(self.slope, mantissa_bits(u) + 1) * up, fma(u, ratio, self.start * up))


ERFC = Tail(Fraction(-1), 1, SQRT_PI, coefficients.ERFC, coefficients.ERFC_DENOMINATOR, (10.3, 27.4))
NORMAL = Tail(
    Fraction(-1, 2), 2, SQRT2 * SQRT_PI, coefficients.NORMAL, coefficients.NORMAL_DENOMINATOR, (14.6, 38.9)
)


def _tail(kind: Tail, x: Term) -> Term:
    u = kind.argument(x)
    return kind.bell(u) / kind.divisor(u)


@function(cost=42)
def erf(x: Term) -> Term:
    """The error function"""
    small = fma(x, polynomial(x * x, coefficients.ERF), x)
    return select(abs(x) < 1, small, copysign(1 - _tail(ERFC, x), x))


@refines(lambda x, slope: scale(-2 * x, slope), cost=20)
def erf_curvature(x: Term) -> Term:
    u = ERFC.far_argument(x)
    return flip_sign(ERFC.bell(u) * (u * (4 / SQRT_PI)) * (1 / lift(x)), x)


@erf.slope(erf_curvature, cost=18)
def erf_slope(x: Term) -> Term:
    return ERFC.bell(ERFC.argument(x)) * (2 / SQRT_PI / Fraction(lift(x)))


@function(lambda x, y: -erf_slope(x), cost=34)
def erfc(x: Term) -> Term:
    """1 - erf(x)"""
    tail = _tail(ERFC, x)
    return by_sign(x, 2 - tail, tail)


@function(cost=34)
def ndtr(x: Term) -> Term:
    """The standard normal distribution function"""
    tail = _tail(NORMAL, x)
    return by_sign(x, tail, 1 - tail)


@refines(lambda x, slope: scale(-x, slope), cost=20)
def ndtr_curvature(x: Term) -> Term:
    u = NORMAL.far_argument(x)
    return flip_sign(NORMAL.bell(u) * u * (1 / NORMAL.slope / Fraction(lift(x))), x)


@ndtr.slope(ndtr_curvature, cost=18)
def ndtr_slope(x: Term) -> Term:
    return NORMAL.bell(NORMAL.argument(x)) * (1 / NORMAL.slope / Fraction(lift(x)))
