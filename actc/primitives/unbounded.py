"""Float64 numbers with an exponent of their own, for products whose steps would leave the range.

A float32 needs none, since float64 has room for any product of six of them. Its exponent is then
the constant 0, and all the work on it folds away.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from actc.dialects.types import F32, Element
from actc.primitives import floats
from actc.primitives.arithmetic import copysign, floor, scale, select
from actc.primitives.piecewise import clip
from actc.primitives.term import Term


@dataclass(frozen=True)
class Unbounded:
    """fraction * 2^exponent"""

    fraction: Term
    exponent: Term

    @staticmethod
    def of(x: Term, source: Element | None = None) -> Unbounded:
        """`source` is the type of the operands that x was computed from, if not its own."""
        if (source or x.element) is F32:
            return Unbounded(floats.wide(x), floats.wide(x).like(0))
        fraction, exponent = floats.decompose(abs(x), 1)
        ordinary = (abs(x) > 0) & (abs(x) < math.inf)
        return Unbounded(select(ordinary, copysign(fraction, x), x), select(ordinary, exponent, 0))

    def __mul__(self, other: Unbounded) -> Unbounded:
        """Zero if either is, as in the chain rule."""
        return Unbounded(scale(self.fraction, other.fraction), self.exponent + other.exponent)

    def __truediv__(self, other: Unbounded) -> Unbounded:
        fraction = select(self.fraction.equals(0), 0, self.fraction / other.fraction)
        return Unbounded(fraction, self.exponent - other.exponent)

    def rounded(self, element: Element) -> Term:
        """The number in this type. The power of two is applied in halves, which are both normal."""
        if self.exponent.constant == 0:
            return self.fraction.cast(element)
        exponent = clip(self.exponent, -2000, 2000)
        half, origin = floor(0.5 * exponent), floats.rounder(exponent) + floats.bias(exponent)
        first, second = (floats.power_of_two(part + origin) for part in (half, exponent - half))
        return (self.fraction * first * second).cast(element)
