"""Arithmetic, comparisons and bit operations: most are single instructions on every target."""

from __future__ import annotations

import math

import numpy as np

from actc.dialects.types import BOOL, U32, U64, Element
from actc.primitives.record import EXACT, ROUNDED, Rule, chained, define, primitive
from actc.primitives.term import Operand, Term, apply


def _passed(cotangent: Term, *_: Term) -> Term:
    return cotangent


def _is_neutral_addend(x: Term, sign: float = -1) -> bool:
    """Only -0.0 leaves every float as it was, since -0.0 + 0.0 is 0.0."""
    return x.constant == 0 and (not x.element.is_float or math.copysign(1, x.constant) == sign)


def _fold_product(a: Term, b: Term) -> Term | None:
    return b if a.constant == 1 else a if b.constant == 1 else None


def _fold_quotient(a: Term, b: Term) -> Term | None:
    if b.constant and math.frexp(b.constant)[0] in (0.5, -0.5) and 1e-30 < abs(b.constant) < 1e30:
        return a * (1 / b.constant)
    return None


def _fold_scale(a: Term, b: Term) -> Operand | None:
    for factor in (a.constant, b.constant):
        if factor == 0:
            return 0.0
        if factor is not None and 1e-37 < abs(factor) < 1e38:
            return a * b
    return None


def _fold_logic(absorbing: bool) -> Rule:
    def fold(a: Term, b: Term) -> Term | None:
        for known, other in ((a, b), (b, a)):
            if known.element is BOOL and known.constant is not None:
                return known if known.constant == absorbing else other
        return None

    return fold


def _fold_select(condition: Term, a: Term, b: Term) -> Term | None:
    if condition.constant is not None or a.value is b.value:
        return a if condition.constant else b
    if opposite := condition.operands_of("not"):
        return select(opposite[0], b, a)
    return None


def _undo(name: str) -> Rule:
    return lambda x: inner[0] if (inner := x.operands_of(name)) else None


_FACTORS = [chained(lambda a, b, *_: b), chained(lambda a, b, *_: a)]

define(
    "add",
    2,
    "number",
    "a + b",
    pullbacks=[_passed, _passed],
    evaluate=np.add,
    **ROUNDED,
    fold=lambda a, b: b if _is_neutral_addend(a) else a if _is_neutral_addend(b) else None,
)
define(
    "subtract",
    2,
    "number",
    "a - b",
    pullbacks=[_passed, lambda cotangent, *_: -cotangent],
    evaluate=np.subtract,
    fold=lambda a, b: a if _is_neutral_addend(b, 1) else None,
    **ROUNDED,
)
define(
    "multiply", 2, "number", "a * b", pullbacks=_FACTORS, evaluate=np.multiply, fold=_fold_product, **ROUNDED
)
define(
    "divide",
    2,
    "float",
    "a / b",
    evaluate=np.divide,
    fold=_fold_quotient,
    cost=6,
    **ROUNDED,
    pullbacks=[chained(lambda a, b, y: 1 / b), lambda ct, a, b, y: scale(scale(ct, y), -(1 / b))],
)
define(
    "negative",
    1,
    "number",
    "-x",
    pullbacks=[lambda cotangent, *_: -cotangent],
    evaluate=np.negative,
    fold=_undo("negative"),
    **EXACT,
    expand=lambda x: flip_sign(x, x.like(-0.0)) if x.element.is_float else 0 - x,
)
fma = define("fma", 3, "float", "a * b + c, rounded once", pullbacks=[*_FACTORS, _passed], **ROUNDED)
sqrt = define(
    "sqrt",
    1,
    "float",
    "The square root",
    evaluate=np.sqrt,
    cost=8,
    **ROUNDED,
    pullbacks=[chained(lambda x, y: 0.5 / y)],
)
rint = define("rint", 1, "float", "The nearest integer, ties to even", **EXACT)
floor = define("floor", 1, "float", "The integer at or below x", **EXACT)
ceil = define("ceil", 1, "float", "The integer at or above x", **EXACT)
trunc = define("trunc", 1, "float", "The integer next to x towards zero", **EXACT)

define("less", 2, "number?", "a < b", evaluate=np.less)
define("less_equal", 2, "number?", "a <= b", evaluate=np.less_equal)
define("equal", 2, "number?", "a == b", evaluate=np.equal)
define("not_equal", 2, "number?", "a != b", evaluate=np.not_equal)
define("and", 2, "bits", "a & b", evaluate=np.bitwise_and, fold=_fold_logic(False))
define("or", 2, "bits", "a | b", evaluate=np.bitwise_or, fold=_fold_logic(True))
define("xor", 2, "bits", "a ^ b", evaluate=np.bitwise_xor)
define("not", 1, "bits", "~x", evaluate=np.invert, fold=_undo("not"))
define("shift_left", 2, "integer", "a << b", evaluate=np.left_shift)
define("shift_right", 2, "integer", "a >> b", evaluate=np.right_shift)
define("bitcast", 1, "bitcast", "The same bits as another type")
define("dot_pairs", 3, "integer", "c plus the dot product of a and b, each read as two i16")
for _signs, _types in (("ss", "i8 and i8"), ("us", "ui8 and i8"), ("uu", "ui8 and ui8")):
    define(f"dot_{_signs}", 3, "integer", f"c plus the dot product of a and b, read as four {_types}")

larger = define(
    "larger",
    2,
    "number",
    "a if a > b else b, so b if either is NaN",
    pullbacks=[lambda ct, a, b, y: select(a > b, ct, 0), lambda ct, a, b, y: select(a > b, 0, ct)],
)
smaller = define(
    "smaller",
    2,
    "number",
    "a if a < b else b, so b if either is NaN",
    pullbacks=[lambda ct, a, b, y: select(a < b, ct, 0), lambda ct, a, b, y: select(a < b, 0, ct)],
)
by_sign = define(
    "by_sign",
    3,
    "float",
    "a if the sign bit of x is set, else b",
    pullbacks=[None, lambda ct, x, *_: by_sign(x, ct, 0), lambda ct, x, *_: by_sign(x, 0, ct)],
)
_select = define(
    "select",
    3,
    "select",
    "a where the condition holds, else b",
    fold=_fold_select,
    pullbacks=[None, lambda ct, c, *_: select(c, ct, 0), lambda ct, c, *_: select(c, 0, ct)],
    expand=lambda c, a, b: c & a | ~c & b if a.element is BOOL else None,
)


def select(condition: Term, a: Operand, b: Operand) -> Term:
    """At least one of `a` and `b` is a term."""
    return _select(condition, a, b)


@primitive(pullbacks=_FACTORS, fold=_fold_scale, cost=4)
def scale(a: Term, b: Term) -> Term:
    """a * b, but zero when either is, even if the other is NaN or infinite.

    Every chain rule multiplies with it, so that a discarded value adds nothing to a gradient.
    """
    return select(a.differs(0) & b.differs(0), a * b, 0)


@primitive(
    pullbacks=[lambda ct, a, b, y: apply("product", ct, b), lambda ct, a, b, y: apply("product", a, ct)],
    signature="number",
    fold=_fold_product,
)
def product(a: Term, b: Term) -> Term:
    """a * b as one term of a matrix product, whose sum may use fma."""
    return a * b


@primitive(signature="any", cost=0)
def stop_gradient(x: Term) -> Term:
    """x, with a derivative of zero"""
    return x


@primitive(pullbacks=[_passed], signature="any", cost=0)
def stored(x: Term) -> Term:
    """x, as an array in memory. Nothing is fused through it, and nothing made from it is shared with x's."""
    return x


@primitive(pullbacks=[_passed], signature="any", cost=0)
def channels_last(x: Term) -> Term:
    """x, with a hint for `keep-channels-last`: its second axis is the one that is contiguous in memory."""
    return x


def unsigned(x: Term) -> Element:
    return U32 if x.element.bits == 32 else U64


def bits(x: Term) -> Term:
    return x.bitcast(unsigned(x))


def _sign_bit(x: Term) -> int:
    return 1 << x.element.bits - 1


def flip_sign(x: Term, sign: Term) -> Term:
    """x, negated where `sign` is negative."""
    flips = _sign_bit(x) if sign.constant == 0 else bits(sign) & _sign_bit(x)
    return (bits(x) ^ flips).bitcast(x.element)


def negative_abs(x: Term) -> Term:
    return (bits(x) | _sign_bit(x)).bitcast(x.element)


def keep_nan(x: Term, value: Term) -> Term:
    """`value`, but NaN where x is."""
    return select(x.differs(x), math.nan, value)


@primitive(lambda x, y: sign(x), signature="number", name="abs", kink="0 at 0", **EXACT)
def absolute(x: Term) -> Term:
    """|x|"""
    if x.element.is_float:
        return (bits(x) & _sign_bit(x) - 1).bitcast(x.element)
    return larger(x, -x) if x.element.kind == "i" else x


@primitive(signature="number", cost=4, **EXACT)
def sign(x: Term) -> Term:
    """-1, 0 or 1"""
    if x.element.kind == "u":
        return smaller(x, 1)
    return select(x > 0, 1, select(x < 0, -1, abs(x)))


@primitive(lambda a, b, y: sign(a) * apply("copysign", b.like(1), b), cost=3, **EXACT)
def copysign(a: Term, b: Term) -> Term:
    """|a| with the sign of b"""
    return (bits(abs(a)) | bits(b) & _sign_bit(b)).bitcast(a.element)


@primitive(cost=5, **EXACT)
def round_half_away(x: Term) -> Term:
    """The nearest integer, ties away from zero"""
    whole = trunc(x)
    return select(abs(x - whole) >= 0.5, whole + copysign(x.like(1), x), whole)


@primitive(lambda x, y: select(x >= 0, x.like(1), math.nan), cost=3, **EXACT)
def sqrt_squared(x: Term) -> Term:
    """sqrt(x)^2: x, but NaN below zero"""
    return select(x < 0, math.nan, x + 0.0)


@primitive(cost=14, max_ulp=2.0, derivative_max_ulp=8, second_derivative_max_ulp=8)
def rsqrt(x: Term) -> Term:
    """1 / sqrt(x)"""
    return 1 / sqrt(x)


@rsqrt.slope(lambda x, slope: -1.5 * slope / x)
def rsqrt_slope(x: Term) -> Term:
    return -0.5 * apply("rsqrt", x) / x
