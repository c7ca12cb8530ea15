"""The smooth activations.

Most are x S(x) for a distribution function S. With u = -|x| that is relu(x) + u S(u), so only the
lower tail is ever computed, and nothing overflows or cancels.
"""

from __future__ import annotations

from fractions import Fraction

from actc.primitives import floats
from actc.primitives.arithmetic import by_sign, fma, larger, negative_abs, scale, select, smaller
from actc.primitives.coefficients import SOFTPLUS, SQRT2, SQRT_PI
from actc.primitives.exponential import (
    Reduced,
    above_underflow,
    decay,
    decay_ratio,
    exp,
    expm1,
    headroom,
    lift,
    lifted_expm1,
    reduce,
    reduce_product,
)
from actc.primitives.floats import by_width
from actc.primitives.gaussian import NORMAL, ndtr_slope
from actc.primitives.hyperbolic import tanh, tanh_slope
from actc.primitives.record import activation, refines
from actc.primitives.term import Operand, Term


def _gated(x: Term, lower_tail: Term) -> Term:
    return larger(-0.0, x) + lower_tail


def _reflected(x: Term, lower_slope: Term) -> Term:
    return by_sign(x, lower_slope, 1 - lower_slope)


def _lower_sigmoid(x: Term) -> Term:
    """sigmoid(-|x|)"""
    _, top, bottom = decay_ratio(x)
    return top / fma(bottom, lift(x), top)


@activation(max_ulp=3.5)
def sigmoid(x: Term) -> Term:
    """1 / (1 + exp(-x))"""
    return _reflected(x, _lower_sigmoid(x))


@sigmoid.slope(lambda x, slope: -slope * tanh(0.5 * x))
def sigmoid_slope(x: Term) -> Term:
    lower = _lower_sigmoid(x)  # It is at most a half, so this does not cancel.
    return fma(-lower, lower, lower)


def _lifted_gate(top: Term, bottom: Term) -> Term:
    """lift e / (1 + e), from lift e as a ratio."""
    return top / fma(top, 1 / lift(top), bottom)


def _gated_by_sigmoid(x: Term, u: Term, top: Term, bottom: Term) -> Term:
    return fma(u * _lifted_gate(top, bottom), 1 / lift(x), larger(-0.0, x))


@activation()
def silu(x: Term) -> Term:
    """x sigmoid(x)"""
    return _gated_by_sigmoid(x, *decay_ratio(x))


def _over_one_plus_cubed(lifted: Term, e: Term) -> Term:
    """lifted / (lift (1 + e)^3), with the cube rounded about once."""
    return lifted / fma(e, fma(e, e + 3, 3), 1) * (1 / lift(e))


@refines(lambda x, _: scale(sigmoid_slope(x), 2 - x * tanh(0.5 * x)), cost=24)
def silu_curvature(x: Term) -> Term:
    u, tail = decay(x)
    e = tail * (1 / lift(x))
    return _over_one_plus_cubed(tail * fma(e, 2 - u, 2 + u), e)


@silu.slope(silu_curvature)
def silu_slope(x: Term) -> Term:
    u, top, bottom = decay_ratio(x)
    gate = _lifted_gate(top, bottom)
    return _reflected(x, gate * fma(u * gate, -1 / lift(x), u + 1) * (1 / lift(x)))


@activation(cost=34)
def gelu(x: Term) -> Term:
    """x ndtr(x)"""
    u = NORMAL.argument(x)
    return _gated(x, u * NORMAL.bell(u) / NORMAL.divisor(u))


@refines(lambda x, _: scale(ndtr_slope(x), fma(-x, x, 2)), cost=20)
def gelu_curvature(x: Term) -> Term:
    u = NORMAL.far_argument(x)
    return NORMAL.bell(u) * fma(-u, u, 2) * (1 / NORMAL.slope / Fraction(lift(x)))


@gelu.slope(gelu_curvature)
def gelu_slope(x: Term) -> Term:
    u = NORMAL.argument(x)
    bell = NORMAL.bell(u)
    density = 1 / NORMAL.slope / Fraction(lift(x))
    return _reflected(x, fma(u * density, bell, bell / NORMAL.divisor(u)))


GELU_LINEAR = 2 * SQRT2 / SQRT_PI
GELU_CUBIC = GELU_LINEAR * Fraction("0.044715")
"""gelu_tanh(x) is x sigmoid(GELU_LINEAR x + GELU_CUBIC x^3)."""


def _cubic_decay(x: Term) -> tuple[Term, Reduced]:
    """u, and lift * exp(GELU_CUBIC u w) in its parts, with w = u^2 + c carried in two parts."""
    u = larger(by_width(x, -11, -21.7), negative_abs(x))
    # The leading part of c is a multiple of w's last place, so c - w is exact.
    high, low = floats.parts(x, GELU_LINEAR / GELU_CUBIC, 2, spare=4)
    w = fma(u, u, high)
    return u, reduce_product(u, w, GELU_CUBIC, fma(u, u, high - w) + low)


@activation(second_derivative_max_ulp=10, cost=28)
def gelu_tanh(x: Term) -> Term:
    """x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2"""
    u, tail = _cubic_decay(x)
    return _gated_by_sigmoid(x, u, *tail.ratio())


def _plain_gelu_tanh_curvature(x: Term, _: Term) -> Term:
    inner = x * fma(x * x, GELU_CUBIC, GELU_LINEAR)
    rate = fma(x * x, 3 * GELU_CUBIC, GELU_LINEAR)
    bend = 2 * rate + x * x * (6 * GELU_CUBIC) - x * rate * rate * tanh(0.5 * inner)
    return scale(sigmoid_slope(inner), bend)


@refines(_plain_gelu_tanh_curvature, cost=36)
def gelu_tanh_curvature(x: Term) -> Term:
    u, reduced = _cubic_decay(x)
    tail = reduced.value()
    e, square = tail * (1 / lift(x)), u * u
    # For the cubic g: (1 + e) (2 g' + u g'') + (1 - e) u g'^2, with g'^2 multiplied out.
    even = fma(square, 12 * GELU_CUBIC, 2 * GELU_LINEAR)
    rate_squared = floats.polynomial(
        square, [GELU_LINEAR**2, 6 * GELU_LINEAR * GELU_CUBIC, 9 * GELU_CUBIC**2]
    )
    bend = fma(e, fma(-u, rate_squared, even), fma(u, rate_squared, even))
    return select(abs(x) > -u, 0, _over_one_plus_cubed(tail * bend, e))


@gelu_tanh.slope(gelu_tanh_curvature)
def gelu_tanh_slope(x: Term) -> Term:
    u, tail = _cubic_decay(x)
    gate, down = _lifted_gate(*tail.ratio()), 1 / Fraction(lift(x))
    rate = fma(u * u, 3 * GELU_CUBIC * down, GELU_LINEAR * down)
    return _reflected(x, gate * fma(fma(u * gate, -down, u), rate, down))


def _log1p_decay(x: Term) -> Term:
    """log(1 + exp(-|x|)), as 2 atanh(e / (2 + e))."""
    _, top, bottom = decay_ratio(x)
    return floats.odd_polynomial(top / fma(bottom, lift(x), 0.5 * top), SOFTPLUS)


@activation(lambda x, y: sigmoid(x), cost=26)
def softplus(x: Term) -> Term:
    """log(1 + exp(x))"""
    return larger(0, x) + _log1p_decay(x)


@activation(cost=26)
def log_sigmoid(x: Term) -> Term:
    """log(sigmoid(x))"""
    return smaller(-0.0, x) - _log1p_decay(x)


@log_sigmoid.slope(lambda x, _: -sigmoid_slope(x))
def log_sigmoid_slope(x: Term) -> Term:
    lower = _lower_sigmoid(x)
    return by_sign(x, 1 - lower, lower)


def _mish_parts(x: Term) -> tuple[Term, Term, Term, Term]:
    """`(u, lift e, e, lift n)` for e = exp(u), where tanh(softplus(u)) = n / (n + 2)."""
    u = smaller(by_width(x, 12, 24), above_underflow(x))
    lifted = reduce(u, headroom(x)).value()
    plain = lifted * (1 / lift(x))
    return u, lifted, plain, fma(lifted, plain, lifted + lifted)


@activation(cost=24)
def mish(x: Term) -> Term:
    """x tanh(softplus(x))"""
    u, _, _, top = _mish_parts(x)
    return select(x > u, x, u * top / (top + 2 * lift(x)))


def _plain_mish_curvature(x: Term, _: Term) -> Term:
    gate, inner = sigmoid(x), softplus(x)
    return scale(tanh_slope(inner) * gate, 2 + x * (sigmoid(-x) - 2 * tanh(inner) * gate))


@refines(_plain_mish_curvature, cost=50)
def mish_curvature(x: Term) -> Term:
    # 4 e (2 x + 4 + e (2 x + 8) + e^2 (6 - 3 x) + e^3 (2 - 2 x)) / (2 + 2 e + e^2)^3, for e = exp(x).
    # Above zero both polynomials are reversed, to be in 1 / e, and the leading factor is 1 / e^2.
    u, tail = decay(x)
    e, bounded = tail * (1 / lift(x)), by_sign(x, u, -u)

    def series(*coefficients: Operand) -> Term:
        pairs = zip(coefficients, reversed(coefficients), strict=True)
        return floats.polynomial(e, [by_sign(x, below, above) for below, above in pairs])

    top = series(fma(bounded, 2, 4), fma(bounded, 2, 8), fma(bounded, -3, 6), fma(bounded, -2, 2))
    bottom = series(8, 24, 36, 32, 18, 6, 1)
    exponent = by_sign(x, x, x + x)
    lowest, leading = decay(exponent)
    return select(abs(exponent) > -lowest, 0, leading * top / bottom * (4 / lift(x)))


@mish.slope(mish_curvature)
def mish_slope(x: Term) -> Term:
    u, lifted, plain, top = _mish_parts(x)
    # e (4 (u + 1) + e (4 u + 6) + 4 e^2 + e^3) / (n + 2)^2, which cancels less than its two terms.
    series = fma(plain, fma(plain, plain + 4, fma(u, 4, 6)), fma(u, 4, 4))
    return select(x > u, 1, lifted * series / fma(top, fma(top, 1 / lift(x), 4), 4 * lift(x)))


@activation(None, lambda x, alpha, y: select(x > 0, 0, expm1(x)), kink="alpha at 0")
def elu(x: Term, alpha: Term) -> Term:
    """x above zero, and alpha (exp(x) - 1) below"""
    below_one, _ = lifted_expm1(above_underflow(x))
    return by_sign(x, below_one * (alpha * (1 / lift(x))), x)


@elu.slope(lambda x, alpha, slope: select(x > 0, 0, slope), lambda x, alpha, _: select(x > 0, 0, exp(x)))
def elu_slope(x: Term, alpha: Term) -> Term:
    _, tail = lifted_expm1(above_underflow(x))
    return select(x > 0, 1, tail * (alpha * (1 / lift(x))))
