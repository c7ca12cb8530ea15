"""Every second derivative as calculus gives it, in mpmath, with the inputs that try it.

test_second_derivatives.py checks these formulas against difference quotients of the functions.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import mpmath
import numpy as np
from references import FUNCTIONS, SELU, SELU_ALPHA
from scipy import special

import actc
from actc import nn

mp = mpmath.mp.clone()
mp.prec = 200


@dataclass
class Curvature:
    primitive: str
    function: Callable
    exact: dict[tuple[int, int], Callable]
    """For each pair of arguments, the derivative in both."""
    domain: Callable = lambda *x: True
    least: Callable = lambda pair, *x: 0
    """Near a root, the size at which the spacing is taken."""
    is_exempt: Callable = lambda info, *x: False


def exp(x):
    return mp.exp(min(max(x, -1e5), 1e5))


def sigmoid(x):
    return 1 / (1 + exp(-x))


def bell(x):
    return sigmoid(x) * sigmoid(-x)


def tanh(x):
    return mp.tanh(min(max(x, -1e3), 1e3))


def gelu_tanh(x):
    rate, weight = mp.sqrt(8 / mp.pi), mp.mpf("0.044715")
    inner, slope, bend = rate * (x + weight * x**3), rate * (1 + 3 * weight * x**2), rate * 6 * weight * x
    return bell(inner) * (2 * slope + x * bend - x * slope**2 * tanh(inner / 2))


def mish(x):
    inner, gate = mp.log1p(exp(x)), sigmoid(x)
    return 4 * bell(2 * inner) * gate * (2 + x * (sigmoid(-x) - 2 * tanh(inner) * gate))


def normal(x):
    return exp(-x * x / 2) / mp.sqrt(2 * mp.pi)


def power(x, y, lowered=0):
    """x^(y - lowered), for a positive x or a whole y."""
    sign = -1 if x < 0 and (int(y) - lowered) % 2 else 1
    return sign * exp((y - lowered) * mp.log(abs(x)))


def zero(*x):
    return mp.zero


def one(*x):
    return mp.one


# fmt: off
_UNARY = {
    **dict.fromkeys(("identity", "relu", "relu6", "leaky_relu", "hard_sigmoid", "hard_tanh"), zero),
    "hard_swish": lambda x: mp.one / 3 if abs(x) < 3 else mp.zero,
    "sigmoid": lambda x: -bell(x) * tanh(x / 2),
    "silu": lambda x: bell(x) * (2 - x * tanh(x / 2)),
    "tanh": lambda x: -8 * bell(2 * x) * tanh(x),
    "gelu": lambda x: normal(x) * (2 - x * x),
    "gelu_tanh": gelu_tanh,
    "softplus": bell,
    "log_sigmoid": lambda x: -bell(x),
    "mish": mish,
    **dict.fromkeys(("elu", "celu"), lambda x: exp(x) * (x <= 0)),
    "selu": lambda x: mp.mpf(SELU) * mp.mpf(SELU_ALPHA) * exp(x) * (x <= 0),
    "softsign": lambda x: -2 * mp.sign(x) / (1 + abs(x)) ** 3,
    "exp": exp,
    "exp2": lambda x: exp(x * mp.ln2) * mp.ln2**2,
    "expm1": exp,
    "log": lambda x: -1 / x**2,
    "log2": lambda x: -1 / x**2 / mp.ln2,
    "log10": lambda x: -1 / x**2 / mp.ln10,
    "log1p": lambda x: -1 / (1 + x) ** 2,
    "sqrt": lambda x: -1 / (4 * x * mp.sqrt(x)),
    "rsqrt": lambda x: 3 / (4 * x * x * mp.sqrt(x)),
    "cbrt": lambda x: -2 / (9 * x * mp.cbrt(x * x)),
    "sin": lambda x: -mp.sin(x),
    "cos": lambda x: -mp.cos(x),
    "tan": lambda x: 2 * mp.sin(x) / mp.cos(x) ** 3,
    "arcsin": lambda x: x / mp.sqrt(1 - x * x) ** 3,
    "arccos": lambda x: -x / mp.sqrt(1 - x * x) ** 3,
    "arctan": lambda x: -2 * x / (1 + x * x) ** 2,
    "sinh": lambda x: mp.sinh(min(max(x, -1e3), 1e3)),
    "cosh": lambda x: mp.cosh(min(abs(x), 1e3)),
    "arcsinh": lambda x: -x / mp.sqrt(1 + x * x) ** 3,
    "arccosh": lambda x: -x / mp.sqrt(x * x - 1) ** 3,
    "arctanh": lambda x: 2 * x / (1 - x * x) ** 2,
    "erf": lambda x: -4 * x * exp(-x * x) / mp.sqrt(mp.pi),
    "erfc": lambda x: 4 * x * exp(-x * x) / mp.sqrt(mp.pi),
    "ndtr": lambda x: -x * normal(x),
    "logit": lambda x: (2 * x - 1) / (x * (1 - x)) ** 2,
}
# fmt: on
_DOMAINS = {
    **dict.fromkeys(("log", "log2", "log10", "sqrt", "rsqrt"), lambda x: x > 0),
    **dict.fromkeys(("arcsin", "arccos", "arctanh"), lambda x: abs(x) < 1),
    "log1p": lambda x: x > -1,
    "arccosh": lambda x: x > 1,
    "logit": lambda x: 0 < x < 1,
    "cbrt": lambda x: x != 0,
}
UNARY = {
    name: Curvature(function.primitive, function.kernel, {(0, 0): _UNARY[name]})
    for name, function in FUNCTIONS.items()
}
for _name, _domain in _DOMAINS.items():
    UNARY[_name].domain = _domain
for _name in ("silu", "gelu_tanh", "mish"):
    UNARY[_name].least = lambda pair, x: 1 / 8 if 1 < abs(x) < 3 else 0


def _constant_power(y):
    return Curvature(
        "power",
        lambda x: x**y,
        {(0, 0): lambda x: mp.mpf(y) * (y - 1) * power(x, mp.mpf(y), 2)},
        lambda x: x > 0 or (x < 0 and y == int(y)),
    )


CONSTANT_POWERS = {f"x ** {y}": _constant_power(y) for y in (-3, -2, -1, 2, 3, 4, 5, 40, -0.5, 1.5, 2.0**-10)}


def _binary(primitive, function, first, mixed, second, **fields):
    return Curvature(primitive, function, {(0, 0): first, (0, 1): mixed, (1, 1): second}, **fields)


def _near_the_root_of_power(pair, x, y):
    return power(x, y, 1) / 8 if pair == (0, 1) else 0


BINARY = {
    "multiply": _binary("multiply", np.multiply, zero, one, zero),
    "divide": _binary(
        "divide",
        np.divide,
        zero,
        lambda a, b: -1 / b**2,
        lambda a, b: 2 * a / b**3,
        domain=lambda a, b: b != 0,
        is_exempt=lambda info, a, b: 0 < abs(a) < abs(a / b) < float(info.tiny),
    ),
    "power": _binary(
        "power",
        np.power,
        lambda x, y: y * (y - 1) * power(x, y, 2),
        lambda x, y: power(x, y, 1) * (1 + y * mp.log(x)),
        lambda x, y: power(x, y) * mp.log(x) ** 2,
        domain=lambda x, y: x > 0,
        least=_near_the_root_of_power,
    ),
    "power of a negative base": Curvature(
        "power",
        lambda x, y: x ** np.rint(y),
        {(0, 0): lambda x, y: (n := mp.nint(y)) * (n - 1) * power(x, n, 2)},
        lambda x, y: x < 0,
    ),
    "hypot": _binary(
        "hypot",
        np.hypot,
        lambda a, b: b * b / mp.hypot(a, b) ** 3,
        lambda a, b: -a * b / mp.hypot(a, b) ** 3,
        lambda a, b: a * a / mp.hypot(a, b) ** 3,
        domain=lambda a, b: a or b,
    ),
    "arctan2": _binary(
        "arctan2",
        np.arctan2,
        lambda y, x: -2 * x * y / (x * x + y * y) ** 2,
        lambda y, x: (y * y - x * x) / (x * x + y * y) ** 2,
        lambda y, x: 2 * x * y / (x * x + y * y) ** 2,
        domain=lambda a, b: a or b,
    ),
    "logaddexp": _binary(
        "logaddexp",
        np.logaddexp,
        lambda a, b: bell(a - b),
        lambda a, b: -bell(a - b),
        lambda a, b: bell(a - b),
    ),
    "xlogy": _binary(
        "xlogy", special.xlogy, zero, lambda x, y: 1 / y, lambda x, y: -x / y**2, domain=lambda x, y: y > 0
    ),
    "elu with alpha": _binary(
        "elu",
        nn.elu,
        lambda x, alpha: alpha * exp(x) * (x <= 0),
        lambda x, alpha: exp(x) * (x <= 0),
        zero,
        is_exempt=lambda info, x, alpha: not 1e-20 < abs(alpha) < 100,
    ),
    "prelu": _binary(
        "leaky_relu", nn.prelu, zero, lambda x, slope: mp.one * (x < 0), zero, domain=lambda x, slope: x != 0
    ),
    "fma": _binary("fma", lambda a, b: actc.math.fma(a, b, a), zero, one, zero),
}

_STRAIGHT = {
    **{name: getattr(np, name) for name in "add subtract maximum minimum copysign fmod remainder".split()},
    **{
        name: lambda a, b, name=name: getattr(np, name)(a)
        for name in "abs negative sign rint floor ceil trunc".split()
    },
    "floor_divide": np.floor_divide,
    "round_half_away": lambda a, b: actc.math.round_half_away(a),
    "clip": lambda a, b: np.clip(a, b, 3) + np.clip(a, -3, b),
    "clip_abs": actc.math.clip_abs,
    "bump": actc.math.bump,
    "sqrt_squared": lambda a, b: np.sqrt(a) ** 2,
}
STRAIGHT = {name: _binary(name, function, zero, zero, zero) for name, function in _STRAIGHT.items()}
"""The operators that are made of straight pieces."""


def numbers(rng, dtype, count):
    """Over the whole range, where functions bend, near the ends of domains, and in the tails."""
    info = np.finfo(dtype)
    lowest, highest = np.log(float(info.smallest_subnormal)), np.log(float(info.max))
    small = 2 ** rng.uniform(-info.nmant, 0, count) * rng.choice([-1, 1], count)
    # Each tail is exp(-t), for a t near where that underflows or overflows.
    t = rng.choice([-lowest, highest], count) + rng.uniform(-20, 12, count)
    tails = [t, t / 2, t / np.log(2), t**0.5, (2 * t) ** 0.5, np.cbrt(14 * t) - 7.4 / np.cbrt(14 * t)]
    edges = [np.exp(-t / power) for power in (1, 1.5, 2, 2.5, 3, 4, -1.5, -2, -2.5, -3, -4)]
    sizes = [
        np.exp(rng.uniform(lowest, highest, count)),
        2 ** rng.uniform(-30, 10, count),
        rng.uniform(0, 1, count),
        rng.uniform(0, 12, count),
        rng.choice([0.5, 1, 1, np.sqrt(2), np.pi / 2], count) * (1 + small),
        *(rng.choice(np.ravel(group), count) for group in (tails, tails, edges)),
    ]
    mixed = np.concatenate(sizes) * rng.choice([-1, 1], len(sizes) * count)
    return np.concatenate([mixed, special_numbers(dtype)]).astype(dtype)


def special_numbers(dtype):
    info = np.finfo(dtype)
    sizes = [info.smallest_subnormal, info.tiny, 1e-10, 0.5, 1, 2, info.maxexp + 0.75, info.max]
    return np.array([0, *sizes, *(-size for size in sizes)], dtype)


def pairs(rng, dtype, count):
    """Independent pairs, pairs that almost cancel, and bases whose powers reach the range's ends."""
    a, b = numbers(rng, dtype, count), rng.permutation(numbers(rng, dtype, count))
    near = a.astype(float) * (1 - 2 ** rng.uniform(-np.finfo(dtype).nmant, 0, len(a)))
    with np.errstate(all="ignore"):
        exponents = (b / np.log(abs(a))).clip(-1e30, 1e30)
    grid = np.array(list(itertools.product(special_numbers(dtype), repeat=2))).T
    found = [[a, b], [a, near * rng.choice([-1, 1], len(a))], [a, np.nan_to_num(exponents)], grid]
    return np.concatenate(found, axis=1).astype(dtype)


def error(got, exact, least):
    """In ULP. An infinity counts as the first number past the range."""
    info = np.finfo(got.dtype)
    if np.isnan(got):
        return np.inf
    limit = mp.ldexp(1, info.maxexp)
    ours, exact = (min(max(x, -limit), limit) for x in (mp.mpf(float(got)), exact))
    _, exponent = mp.frexp(min(max(abs(exact), least, float(info.tiny)), float(info.max)))
    return float(mp.ldexp(abs(ours - exact), info.nmant + 1 - exponent))


def orders(curvature):
    """Each pair of arguments, a mixed one in both orders."""
    return [order for pair in curvature.exact for order in dict.fromkeys([pair, pair[::-1]])]


def second_derivatives(curvatures, arguments):
    """For each name and order, the derivative at the arguments, all from one kernel."""

    def everything(*x):
        return {
            name: [actc.derivative(actc.derivative(c.function, i), j)(*x) for i, j in orders(c)]
            for name, c in curvatures.items()
        }

    return actc.jit(everything)(*arguments)


def worst(curvature, results, arguments):
    """The largest error, and where it is."""
    found = []
    for at, point in enumerate(zip(*arguments, strict=True)):
        x = [mp.mpf(float(number)) for number in point]
        if curvature.domain(*x) and not curvature.is_exempt(np.finfo(point[0].dtype), *x):
            exact = {pair: formula(*x) for pair, formula in curvature.exact.items()}
            for order, got in zip(orders(curvature), results, strict=True):
                pair = min(order), max(order)
                found.append((error(got[at], exact[pair], curvature.least(pair, *x)), order, point))
    return max(found)
