"""Minima, maxima, and the activations that are made of straight and simple pieces.

Derivatives at kinks follow PyTorch.
"""

from __future__ import annotations

from actc.dialects.types import BOOL
from actc.primitives.arithmetic import fma, keep_nan, larger, scale, select, sign, smaller
from actc.primitives.record import EXACT, Primitive, activation, primitive
from actc.primitives.term import Operand, Term


def _share(cotangent: Term, loses: Term, ties: Term) -> Term:
    return select(loses, 0, select(ties, 0.5 * cotangent, cotangent))


def _extreme(pick: Primitive, a: Term, b: Term) -> Term:
    """`pick` returns its second operand if either is NaN, so only the first needs a test."""
    if b.constant is not None and b.constant == b.constant:
        a, b = b, a
    if not a.element.is_float or (a.constant is not None and a.constant == a.constant):
        return pick(a, b)
    return select(a.differs(a), a, pick(a, b))


@primitive(
    pullbacks=[
        lambda ct, a, b, y: _share(ct, a < b, a.equals(b)),
        lambda ct, a, b, y: _share(ct, b < a, a.equals(b)),
    ],
    signature="any",
    cost=3,
    kink="ties share evenly",
    **EXACT,
)
def maximum(a: Term, b: Term) -> Term:
    """The larger, or NaN if either is"""
    return a | b if a.element is BOOL else _extreme(larger, a, b)


@primitive(
    pullbacks=[
        lambda ct, a, b, y: _share(ct, a > b, a.equals(b)),
        lambda ct, a, b, y: _share(ct, b > a, a.equals(b)),
    ],
    signature="any",
    cost=3,
    kink="ties share evenly",
    **EXACT,
)
def minimum(a: Term, b: Term) -> Term:
    """The smaller, or NaN if either is"""
    return a & b if a.element is BOOL else _extreme(smaller, a, b)


@primitive(
    pullbacks=[
        lambda ct, x, low, high, y: select((x < low) | (x > high), 0, ct),
        lambda ct, x, low, high, y: select((x < low) & (low <= high), ct, 0),
        lambda ct, x, low, high, y: select((x > high) | (low > high), ct, 0),
    ],
    signature="number",
    cost=2,
    kink="1 at both bounds",
    **EXACT,
)
def clip(x: Term, low: Term, high: Term) -> Term:
    """x, limited to [low, high]"""
    return minimum(high, maximum(low, x))


def _step(x: Term, above: Operand, below: Operand) -> Term:
    return keep_nan(x, select(x > 0, x.like(above), below))


def _between(x: Term, low: float, high: float, inside: float) -> Term:
    return keep_nan(x, select((x > low) & (x < high), x.like(inside), 0))


@activation(lambda x, y: keep_nan(x, x.like(1)), cost=0)
def identity(x: Term) -> Term:
    """x"""
    return x


@activation(lambda x, y: _step(x, 1, 0), cost=1, kink="0 at 0")
def relu(x: Term) -> Term:
    """max(x, 0)"""
    return larger(0, x)


@activation(lambda x, y: _between(x, 0, 6, 1), cost=2, kink="0 at 0 and 6")
def relu6(x: Term) -> Term:
    """x, limited to [0, 6]"""
    return clip(x, 0, 6)


@activation(lambda x, y: _between(x, -1, 1, 1), cost=2, kink="0 at -1 and 1")
def hard_tanh(x: Term) -> Term:
    """x, limited to [-1, 1]"""
    return clip(x, -1, 1)


@activation(
    lambda x, slope, y: _step(x, 1, slope),
    lambda x, slope, y: smaller(0, x),
    cost=3,
    kink="the slope at 0",
)
def leaky_relu(x: Term, slope: Term) -> Term:
    """x above zero, and slope * x below"""
    return select(x < 0, scale(x, slope), x)


@activation(lambda x, y: _between(x, -3, 3, 1 / 6), cost=4, kink="0 at -3 and 3")
def hard_sigmoid(x: Term) -> Term:
    """relu6(x + 3) / 6"""
    return relu6(x + 3) * (1 / 6)


@activation(
    lambda x, y: select(x <= -3, 0, select(x >= 3, 1, fma(x, 1 / 3, 0.5))),
    cost=6,
    kink="0 at -3, 1 at 3",
)
def hard_swish(x: Term) -> Term:
    """x * hard_sigmoid(x)"""
    return larger(-3, x) * hard_sigmoid(x)


@activation(cost=10)
def softsign(x: Term) -> Term:
    """x / (1 + |x|)"""
    bounded = clip(x, -(2.0**60), 2.0**60)
    return bounded / (1 + abs(bounded))


@softsign.slope(lambda x, slope: -2 * sign(x) * slope / (1 + abs(x)))
def softsign_slope(x: Term) -> Term:
    total = 1 + abs(x)
    return 1 / total / total


@primitive(cost=3, **EXACT)
def bump(x: Term, limit: Term) -> Term:
    """0 where |x| >= limit, and else 1"""
    return select(abs(x) >= limit, 0, x.like(1))


@primitive(
    lambda x, limit, y: bump(x, limit),
    lambda x, limit, y: (1 - bump(x, limit)) * sign(x),
    cost=4,
    kink="0 at both bounds",
    **EXACT,
)
def clip_abs(x: Term, limit: Term) -> Term:
    """x, limited to [-limit, limit]"""
    return clip(x, -limit, limit)
