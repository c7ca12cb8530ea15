"""Floor division and remainders. Integers divided by zero give zero, as in NumPy."""

from __future__ import annotations

import math

from actc.primitives import floats
from actc.primitives.arithmetic import bits, copysign, floor, fma, larger, rint, select, trunc
from actc.primitives.floats import bias, by_width, mantissa_bits
from actc.primitives.record import primitive
from actc.primitives.term import Term, rarely, repeat


def _long_division(size: Term, divisor: Term) -> list[Term]:
    """Shrink `size` by exact steps, each of nearly a mantissa's worth of the quotient's bits."""
    width = mantissa_bits(size)
    fraction = floats.decompose(divisor, 1)[0] * 2.0 ** (3 - width)

    def step(rest: Term) -> list[Term]:
        binade = (bits(rest) & 2 * bias(rest) + 1 << width).bitcast(rest.element)
        multiple = larger(fraction * binade, divisor)
        return [fma(-rint(rest / multiple), multiple, rest)]

    return repeat(by_width(size, 15, 44), [size], step)


@primitive(
    lambda a, b, y: a.like(1),
    lambda a, b, y: -rint((a - y) / b),
    signature="number",
    cost=20,
    max_ulp=0.0,
    second_derivative_max_ulp=0.0,
)
def fmod(a: Term, b: Term) -> Term:
    """The remainder with the sign of a"""
    if a.element.is_integer:
        rest = remainder(a, b)
        return select(rest.differs(0) & ((a < 0) ^ (b < 0)), rest - b, rest)
    size, divisor = abs(a), abs(b)
    quotient = trunc(size / divisor)
    long = (quotient > 2.0 ** (mantissa_bits(a) - 2)) & (divisor > 0) & (size < math.inf)
    (rest,) = rarely(long, [fma(-quotient, divisor, size)], _long_division, size, divisor)
    rest = select(size < divisor, size, select(rest < 0, rest + divisor, rest))
    return copysign(rest, a)


def _wraps(rest: Term, b: Term) -> Term:
    return (rest < 0) & (b > 0) | (rest > 0) & (b < 0)


@primitive(
    lambda a, b, y: a.like(1),
    lambda a, b, y: -floor_divide(a, b),
    signature="number",
    cost=26,
    max_ulp=0.5,
    second_derivative_max_ulp=0.0,
)
def remainder(a: Term, b: Term) -> Term:
    """a % b, with the sign of b"""
    if a.element.is_integer:
        return select(b.equals(0), 0, a - floor_divide(a, b) * b)
    rest = fmod(a, b)
    return copysign(select(_wraps(rest, b), rest + b, rest), b)


@primitive(signature="number", cost=36, max_ulp=3.5, second_derivative_max_ulp=0.0)
def floor_divide(a: Term, b: Term) -> Term | None:
    """a // b"""
    if a.element.is_integer:
        divisor = b.constant or 0
        return a >> divisor.bit_length() - 1 if divisor > 0 and divisor.bit_count() == 1 else None
    rest, ratio = fmod(a, b), a / b
    near = (a - rest) / b - select(_wraps(rest, b), a.like(1), 0)
    whole = floor(near)
    whole = select(near - whole > 0.5, whole + 1, whole)
    return select(b.equals(0), ratio, select(near.equals(0), copysign(a.like(0), ratio), whole))
