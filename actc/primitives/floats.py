"""What expansions need of floating point: its layout, polynomials and exact error terms.

The error-free sums and products are Knuth's and Dekker's.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import TypeVar

from actc.dialects.types import F32, F64
from actc.primitives.arithmetic import bits, fma, select
from actc.primitives.term import Operand, Term

T = TypeVar("T")
Pair = tuple[Term, Term]
"""A number as an unevaluated sum, for twice the precision."""


def by_width(x: Term, single: T, double: T) -> T:
    return single if x.element is F32 else double


def mantissa_bits(x: Term) -> int:
    return by_width(x, 23, 52)


def bias(x: Term) -> int:
    return by_width(x, 127, 1023)


def smallest_normal(x: Term) -> float:
    return 2.0 ** (1 - bias(x))


def rounder(x: Term) -> float:
    """Adding this to a small number rounds it to an integer, which lands in the low bits."""
    return 1.5 * 2.0 ** mantissa_bits(x)


def wide(x: Term) -> Term:
    return x.cast(F64)


def leading(value: Fraction, digits: int) -> float:
    """`value` rounded to this many significant bits."""
    unit = Fraction(2) ** (math.frexp(value)[1] - digits)
    return float(round(value / unit) * unit)


def parts(x: Term, value: Fraction, count: int, spare: int = 0) -> list[float]:
    """Floats of x's type that sum to `value`. The first leaves `spare` low bits zero."""
    found = [leading(value, mantissa_bits(x) + 1 - spare)]
    return found + parts(x, value - Fraction(found[0]), count - 1) if count > 1 else found


def polynomial(x: Term, coefficients: Sequence[Operand] | Mapping[int, Sequence[float]]) -> Term:
    """Horner's rule. A mapping holds coefficients for each width."""
    if isinstance(coefficients, Mapping):
        coefficients = coefficients[x.element.bits]
    *rest, top = coefficients
    total = x + rest.pop() if top == 1 else x.like(top)
    for coefficient in reversed(rest):
        total = fma(total, x, coefficient)
    return total


def odd_polynomial(x: Term, coefficients: Mapping[int, Sequence[float]]) -> Term:
    """x + x^3 P(x^2)"""
    square = x * x
    return fma(x * square, polynomial(square, coefficients), x)


def power_of_two(rounded: Term) -> Term:
    """2^(n - bias), from `n + rounder`."""
    return (bits(rounded) << mantissa_bits(rounded)).bitcast(rounded.element)


def decompose(x: Term, least: float) -> Pair:
    """`(m, k)` with x = m 2^k and `least <= m < 2 least`, for positive finite x."""
    subnormal, width = x < smallest_normal(x), mantissa_bits(x)
    return decompose_normal(select(subnormal, x * 2.0**width, x), least, subnormal)


def decompose_normal(x: Term, least: float, is_raised: Term | None = None) -> Pair:
    """As `decompose`, for a normal x. Where it `is_raised`, it stands for x / 2^mantissa_bits."""
    element, width = x.element, mantissa_bits(x)
    start = int((2 * least - 1) * 2**width) if least < 1 else 1 << width
    shifted = bits(x) + ((1 << width) - start)
    fraction = (shifted & (1 << width) - 1) + ((bias(x) - 1 << width) + start)
    field = (shifted >> width | bias(x) + width << width).bitcast(element)
    origin = 2.0**width + bias(x)
    offset = origin if is_raised is None else select(is_raised, x.like(origin + width), origin)
    return fraction.bitcast(element), field - offset


def two_sum(a: Term, b: Operand) -> Pair:
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def ordered_two_sum(large: Operand, small: Term) -> Pair:
    total = large + small
    return total, (large - total) + small


def two_product(a: Term, b: Operand) -> Pair:
    high = a * b
    return high, fma(a, b, -high)


def ordered_fma(a: Term, b: Term, large: Operand) -> Pair:
    """a b + large, where the product is under half of that."""
    total = fma(a, b, large)
    return total, fma(a, b, large - total)


def pair_times(a: Pair, b: Term) -> Pair:
    high, low = two_product(a[0], b)
    return high, fma(a[1], b, low)


def pair_product(a: Pair, b: tuple[Operand, Operand]) -> Pair:
    high, low = two_product(a[0], b[0])
    return high, fma(a[1], b[0], fma(a[0], b[1], low))


def pair_sum(a: Pair, b: tuple[Operand, Operand]) -> Pair:
    high, low = two_sum(a[0], b[0])
    return two_sum(high, low + (a[1] + b[1]))
