"""Hyperbolic functions and their inverses."""

from __future__ import annotations

from actc.primitives.arithmetic import bits, copysign, fma, select, smaller, sqrt
from actc.primitives.exponential import expm1, headroom, lift, reduce, shifted_exp
from actc.primitives.floats import bias, by_width, power_of_two
from actc.primitives.logarithm import log1p, shifted_log1p
from actc.primitives.record import function
from actc.primitives.term import Term, apply

_HUGE = 2.0**30
"""Above this, 1 is nothing beside x^2."""


def _one_minus_squared(tail: Term) -> Term:
    """(lift - tail)^2, rounded about once."""
    return fma(tail, tail + -2 * lift(tail), lift(tail) ** 2)


def _double_decay(x: Term) -> tuple[Term, Term]:
    """`lift * (1 - e)` and `lift * -e`, for e = exp(-2 |x|), from one polynomial."""
    # The extra shift carries into the sign bit, which negates 2^k at no cost.
    reduced = reduce(smaller(by_width(x, 55, 380), abs(x)), headroom(x) + 2 * bias(x) + 2, -2)
    power, slope = power_of_two(reduced.rounded), reduced.series(first=1)
    step = power * reduced.rest
    return fma(step, slope, power + lift(x)), fma(step, slope, power)


@function(derivative_max_ulp=6, cost=22)
def tanh(x: Term) -> Term:
    """The hyperbolic tangent"""
    gap, _ = _double_decay(x)
    return (bits(gap / (2 * lift(x) - gap)) ^ (bits(x) ^ bits(abs(x)))).bitcast(x.element)


@tanh.slope(lambda x, slope: -2 * slope * tanh(x))
def tanh_slope(x: Term) -> Term:
    # Unlike 1 - tanh(x)^2, this does not cancel.
    _, tail = _double_decay(x)
    return tail * (-4 * lift(x)) / _one_minus_squared(tail)


@function(lambda x, y: apply("cosh", x), cost=50)
def sinh(x: Term) -> Term:
    """The hyperbolic sine"""
    size = abs(x)
    grown = expm1(size)
    small = 0.5 * (grown + grown / (grown + 1))
    return copysign(select(size < 20, small, shifted_exp(size, -1)), x)


@function(lambda x, y: sinh(x))
def cosh(x: Term) -> Term:
    """The hyperbolic cosine"""
    half = shifted_exp(abs(x), -1)
    return half + 0.25 / half


@function(lambda x, y: 1 / apply("hypot", x, 1), cost=60)
def arcsinh(x: Term) -> Term:
    """The inverse hyperbolic sine"""
    size = abs(x)
    argument = fma(size, size / (1 + sqrt(fma(size, size, 1))), size)
    huge = size > _HUGE
    inner = shifted_log1p(select(huge, size - 1, argument), select(huge, x.like(1), 0))
    return copysign(inner, x)


@function(cost=55)
def arccosh(x: Term) -> Term:
    """The inverse hyperbolic cosine"""
    excess = x - 1
    huge = x > _HUGE
    argument = select(huge, excess, excess + sqrt(fma(excess, excess, excess + excess)))
    return select(x < 1, float("nan"), shifted_log1p(argument, select(huge, x.like(1), 0)))


@arccosh.slope(lambda x, slope: -slope / (x - 1) / (1 + 1 / x), cost=25)
def arccosh_slope(x: Term) -> Term:
    return 1 / (sqrt(x - 1) * sqrt(x + 1))


@function(cost=50)
def arctanh(x: Term) -> Term:
    """The inverse hyperbolic tangent"""
    size = abs(x)
    return copysign(0.5 * log1p((size + size) / (1 - size)), x)


def _arctanh_curvature(x: Term, _: Term) -> Term:
    gap = fma(-x, x, 1)
    return (x + x) / gap / gap


@arctanh.slope(_arctanh_curvature, cost=14)
def arctanh_slope(x: Term) -> Term:
    return 1 / (1 - x) / (1 + x)
