"""Powers and roots. Float32 borrows float64's range and precision where its own are too small."""

from __future__ import annotations

import math

from actc.dialects.types import F32
from actc.primitives import floats
from actc.primitives.arithmetic import copysign, flip_sign, floor, fma, rint, scale, select
from actc.primitives.coefficients import CBRT
from actc.primitives.exponential import shifted_exp, short_exp2, unbounded_exp
from actc.primitives.floats import bias, by_width, polynomial, power_of_two, rounder, wide
from actc.primitives.logarithm import log, pair_log, short_log2
from actc.primitives.record import function, primitive, refines
from actc.primitives.term import Term, apply, rarely, repeat
from actc.primitives.unbounded import Unbounded


def whole_exponent(y: Term) -> int | None:
    value = y.constant
    return int(value) if value is not None and abs(value) <= 64 and value == int(value) else None


def by_squaring(x: Term, count: int) -> Term:
    if count < 0:
        return 1 / by_squaring(x, -count)
    if count < 2:
        return x if count else x.like(1)
    half = by_squaring(x, count // 2)
    return half * half * x if count % 2 else half * half


def _integer_power(x: Term, y: Term) -> Term:
    def step(total: Term, base: Term, rest: Term) -> list[Term]:
        return [select((rest & 1).differs(0), total * base, total), base * base, rest >> 1]

    return repeat(y.element.bits, [x.like(1), x, y], step)[0]


def _with_sign(x: Term, y: Term, magnitude: Term) -> Term:
    """The magnitude with the sign of x^y, or NaN where that is not real."""
    whole = rint(y).equals(y)
    odd = whole & rint(0.5 * y).differs(0.5 * y)
    signed = select(odd, flip_sign(magnitude, x), magnitude)
    return select((x < 0) & (x > -math.inf) & ~whole, math.nan, signed)


def _special_power(x: Term, y: Term, magnitude: Term) -> list[Term]:
    """C's rules for signs and limits. The magnitude is |x|^y where both are finite and x is not 0."""
    size, growth = abs(x), y * (abs(x) - 1)
    is_finite = (size > 0) & (size < math.inf) & (abs(y) < math.inf)
    signed = _with_sign(x, y, select(is_finite, magnitude, select(growth < 0, 0, growth * math.inf)))
    return [select(y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf)), 1, signed)]


def _with_special_cases(x: Term, y: Term, magnitude: Term) -> Term:
    is_usual = (x > 0) & (x + abs(y) < math.inf)
    return rarely(~is_usual, [magnitude], _special_power, x, y, magnitude)[0]


def _single_power(x: Term, y: Term) -> Term:
    """x^y to float32's accuracy, in float64."""
    count = whole_exponent(y)
    if count is not None:
        return by_squaring(x, count)
    return _with_special_cases(x, y, short_exp2(y * short_log2(abs(x))))


def _pair_log_of_size(x: Term) -> floats.Pair:
    size = abs(x)
    high, low = pair_log(size)
    ordinary = (size > 0) & (size < math.inf)
    return select(ordinary, high, select(size.equals(0), -math.inf, size)), low


def _double_magnitude(x: Term, y: Term) -> Term:
    exponent = floats.pair_times(pair_log(abs(x)), y)
    return shifted_exp(exponent[0], low=exponent[1])


def _base_partial(x: Term, y: Term, _: Term) -> Term:
    count = whole_exponent(y)
    if count is not None and 0 <= count <= 4:
        return count * power(x, count - 1) if count else x.like(0)
    return power_slope(x, y)


@function(_base_partial, lambda x, y, _: apply("power_log", x, y), signature="number", cost=100)
def power(x: Term, y: Term) -> Term:
    """x^y"""
    count = whole_exponent(y)
    if x.element.is_integer:
        return by_squaring(x, count) if count is not None and count >= 0 else _integer_power(x, y)
    if count is not None and -1 <= count <= 4:
        return by_squaring(x, count)
    if x.element is F32:
        return _single_power(wide(x), wide(y)).cast(F32)
    return _with_special_cases(x, y, _double_magnitude(x, y))


def _unbounded_magnitude(x: Term, y: Term, lowered: int) -> Unbounded:
    """|x|^(y - lowered), with the difference never rounded."""
    if x.element is F32:
        return Unbounded.of(_single_power(abs(wide(x)), wide(y) - lowered), F32)
    logarithm, exponent = _pair_log_of_size(x), floats.two_sum(y, -lowered)
    _, low = floats.pair_product(logarithm, exponent)
    return unbounded_exp(scale(logarithm[0], exponent[0]), select(low.equals(low), low, 0))


@refines(lambda x, y, _: scale(y, apply("power_slope", x, y - 1)), cost=130)
def power_curvature(x: Term, y: Term) -> Term:
    """y (y - 1) x^(y - 2)"""
    factor = Unbounded.of(y) * Unbounded.of(wide(y) - 1, y.element)
    return _with_sign(x, y, (factor * _unbounded_magnitude(x, y, 2)).rounded(x.element))


@refines(lambda x, y, _: scale(power(x, y - 1), 1 + y * log(x)), cost=160)
def power_mixed_curvature(x: Term, y: Term) -> Term:
    """x^(y - 1) (1 + y log(x))"""
    factor = 1 + scale(wide(y), log(wide(x)))
    if x.element is not F32:
        high, low = _pair_log_of_size(x)
        factor = select(abs(factor) < 1, fma(y, low, fma(y, high, 1)), factor)
    return (Unbounded.of(factor, x.element) * _unbounded_magnitude(x, y, 1)).rounded(x.element)


@refines(lambda x, y, value: scale(value, log(x)), cost=160)
def power_log_squared(x: Term, y: Term) -> Term:
    """x^y log(x)^2"""
    logarithm = Unbounded.of(log(wide(x)), x.element)
    return (logarithm * logarithm * _unbounded_magnitude(x, y, 0)).rounded(x.element)


@primitive(power_curvature, power_mixed_curvature, cost=100)
def power_slope(x: Term, y: Term) -> Term:
    """y x^(y - 1)"""
    if x.element is F32:
        return scale(wide(y), _lowered_power(wide(x), wide(y), single=True)).cast(F32)
    return scale(y, _lowered_power(x, y, single=False))


def _lowered_power(x: Term, y: Term, single: bool) -> Term:
    """x^(y - 1), with what y - 1 rounded off put back."""
    lower, lost = floats.two_sum(y, -1)
    value = _single_power(x, lower) if single else power(x, lower)
    if lost.constant == 0:
        return value
    # Where y - 1 rounds, y's own parity decides the sign.
    value = select(abs(y) > 2.0**53, flip_sign(abs(value), x), value)
    value = select((x < 0) & (x > -math.inf) & rint(y).differs(y), math.nan, value)
    correction = lost * log(abs(x))
    return select(abs(correction) < 1e-3, value * (1 + correction), value)


@primitive(power_mixed_curvature, power_log_squared, cost=130)
def power_log(x: Term, y: Term) -> Term:
    """x^y log(x)"""
    if x.element is F32:
        return scale(_single_power(wide(x), wide(y)), log(wide(x))).cast(F32)
    return scale(power(x, y), log(x))


@primitive(lambda x, root, slope: (-2 / 3) * slope / x, cost=7)
def cbrt_slope(x: Term, root: Term) -> Term:
    """1 / (3 root^2), for the cube root of x. It is differentiated in x alone."""
    return (1 / 3) / (root * root)


@function(cbrt_slope, cost=55)
def cbrt(x: Term) -> Term:
    """The cube root"""
    size = abs(x)
    fraction, k = floats.decompose(size, 1)
    third = floor(fma(k, 1 / 3, 1 / 6))
    origin = rounder(x) + bias(x)
    reduced = fraction * power_of_two(fma(third, -3, k) + origin)
    root = polynomial(reduced, CBRT)
    for _ in range(by_width(x, 2, 3)):  # Newton's iteration doubles the correct bits each time.
        square = root * root
        root = root - fma(square, root, -reduced) / (3 * square)
    scaled = copysign(root * power_of_two(third + origin), x)
    return select((size > 0) & (size < math.inf), scaled, x)
