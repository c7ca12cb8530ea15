"""The length of a pair of numbers, computed so that their squares stay in range."""

from __future__ import annotations

import math

from actc.dialects.types import F32
from actc.primitives.arithmetic import copysign, fma, select, sqrt
from actc.primitives.floats import wide
from actc.primitives.piecewise import maximum
from actc.primitives.record import chained, function, primitive, refines
from actc.primitives.term import Term, apply
from actc.primitives.unbounded import Unbounded


def _balance(a: Term, b: Term) -> Term:
    """A power of two that brings float64's a^2 + b^2 well inside the normal range."""
    size = maximum(abs(a), abs(b))
    return select(size > 2.0**300, 2.0**-600, select(size < 2.0**-300, a.like(2.0**600), 1))


def balanced(a: Term, b: Term) -> tuple[Term, Term, Term]:
    """The pair in float64, each times a factor that keeps their squares in range, and that factor."""
    factor = wide(a).like(1) if a.element is F32 else _balance(a, b)
    return wide(a) * factor, wide(b) * factor, factor


@function(
    cost=30,
    pullbacks=[
        chained(lambda a, b, y: apply("cosine", a, b)),
        chained(lambda a, b, y: apply("cosine", b, a)),
    ],
)
def hypot(a: Term, b: Term) -> Term:
    """sqrt(a^2 + b^2)"""
    first, second, factor = balanced(a, b)
    length = (sqrt(fma(first, first, second * second)) / factor).cast(a.element)
    return select(abs(a).equals(math.inf) | abs(b).equals(math.inf), math.inf, length)


def over_length(numerator: Unbounded, a: Term, b: Term, count: int) -> Term:
    """numerator / hypot(a, b)^count, for a count of 3 or 4. It is 0 at the origin and at infinity."""
    first, second, factor = balanced(a, b)
    total = fma(first, first, second * second)
    unit = Unbounded.of(1 / factor, a.element)
    square = Unbounded.of(total, a.element) * unit * unit
    rest = square if count == 4 else Unbounded.of(sqrt(total), a.element) * unit
    return select(
        total.equals(0) | total.equals(math.inf), 0, (numerator / (square * rest)).rounded(a.element)
    )


@refines(lambda a, b, _: apply("cosine", b, a) * apply("cosine", b, a) / hypot(a, b), cost=70)
def hypot_curvature(a: Term, b: Term) -> Term:
    """b^2 / hypot(a, b)^3"""
    return over_length(Unbounded.of(b) * Unbounded.of(b), a, b, 3)


@refines(lambda a, b, value: -value * apply("cosine", b, a) / hypot(a, b), cost=70)
def hypot_mixed_curvature(a: Term, b: Term) -> Term:
    """-a b / hypot(a, b)^3"""
    return over_length(Unbounded.of(-a) * Unbounded.of(b), a, b, 3)


@primitive(hypot_curvature, hypot_mixed_curvature, cost=36)
def cosine(a: Term, b: Term) -> Term:
    """a / hypot(a, b), and 0 at the origin"""
    first, second, _ = balanced(a, b)
    ratio = (first / sqrt(fma(first, first, second * second))).cast(a.element)
    ratio = select(abs(a).equals(math.inf) & (abs(b) < math.inf), copysign(a.like(1), a), ratio)
    return select(a.equals(0) & b.equals(0), 0, ratio)
