"""Every unary function with two independent answers: NumPy in float64, and MPFR.

The float64 formulas are written not to cancel. test_accuracy.py checks them against MPFR, whose
formulas are the textbook's and whose derivatives are difference quotients, at 4,000 bits.
"""

from dataclasses import dataclass
from typing import Any

import gmpy2 as mp
import numpy as np
from scipy import special

import actc
from actc import nn
from actc.primitives.record import PRIMITIVES

SELU, SELU_ALPHA = "1.0507009873554804934193349852946", "1.6732632423543772848170429916717"


@dataclass
class Function:
    kernel: Any
    value: Any
    slope: Any
    precise: Any
    primitive: str

    @property
    def bounds(self):
        record = PRIMITIVES[self.primitive]
        return record.max_ulp, record.derivative_max_ulp


def finite(x):
    """Far enough out that every activation is at its limit."""
    return np.clip(x, -800, 800)


def step(x, *pieces):
    return np.where(np.isnan(x), np.nan, np.select(pieces[:-1:2], pieces[1::2], pieces[-1]))


def sigmoid(x):
    tail = np.exp(-np.minimum(abs(x), 700))
    return np.where(x < 0, tail, 1) / (1 + tail)


def bell(x):
    tail = np.exp(-np.minimum(abs(x), 700))
    return tail / (1 + tail) ** 2


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-np.minimum(abs(x), 700)))


def gated(gate):
    return lambda x: np.maximum(x, -800) * gate(finite(x))


def cubic(x):
    return np.sqrt(8 / np.pi) * x * (1 + 0.044715 * x * x)


def normal(x):
    return np.exp(-0.5 * np.minimum(x * x, 1400)) / np.sqrt(2 * np.pi)


def at_finite(function):
    return lambda x: function(finite(x))


def mish_slope(x):
    inner = softplus(x)
    return np.tanh(inner) + x * 4 * bell(2 * inner) * sigmoid(x)


def gelu_tanh_slope(x):
    inner = cubic(x)
    return sigmoid(inner) + x * bell(inner) * np.sqrt(8 / np.pi) * (1 + 3 * 0.044715 * x * x)


def exp_below(x):
    return np.exp(np.clip(x, -700, 0))


def mp_sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def mp_softplus(x):
    return x if x > 1e4 else mp.log1p(mp.exp(x))


def mp_ndtr(x):
    return mp.erfc(-x / mp.sqrt(2)) / 2 if abs(x) < 45 else mp.mpfr(x > 0)


def mp_clip(x, low, high):
    return mp.mpfr(min(max(x, low), high))


def mp_gelu_tanh(x):
    return x / 2 * (1 + mp.tanh(mp.sqrt(2 / mp.const_pi()) * (x + mp.mpfr("0.044715") * x**3)))


_ELU = (
    lambda x: np.where(x > 0, x, np.expm1(np.clip(x, -700, 0))),
    lambda x: np.where(x > 0, 1, exp_below(x)),
    lambda x: x if x > 0 else mp.expm1(x),
)
_LEAKY = (
    lambda x: np.where(x > 0, x, 0.01 * x),
    lambda x: step(x, x > 0, 1, 0.01),
    lambda x: x if x > 0 else x / 100,
)

# fmt: off
_ACTIVATIONS = {
    "identity": (lambda x: x, lambda x: step(x, x > 0, 1, 1), lambda x: x),
    "relu": (lambda x: np.maximum(x, 0), lambda x: step(x, x > 0, 1, 0), lambda x: mp_clip(x, 0, mp.inf())),
    "relu6": (lambda x: np.clip(x, 0, 6), lambda x: step(x, (x > 0) & (x < 6), 1, 0), lambda x: mp_clip(x, 0, 6)),
    "leaky_relu": _LEAKY,
    "sigmoid": (sigmoid, bell, mp_sigmoid),
    "silu": (gated(sigmoid), at_finite(lambda x: sigmoid(x) + x * bell(x)), lambda x: x * mp_sigmoid(x)),
    "tanh": (np.tanh, lambda x: 4 * bell(2 * x), mp.tanh),
    "hard_sigmoid": (lambda x: np.clip(x + 3, 0, 6) / 6, lambda x: step(x, abs(x) < 3, 1 / 6, 0), lambda x: mp_clip(x + 3, 0, 6) / 6),
    "hard_swish": (gated(lambda x: np.clip(x + 3, 0, 6) / 6), lambda x: step(x, x <= -3, 0, x >= 3, 1, (2 * x + 3) / 6), lambda x: x * mp_clip(x + 3, 0, 6) / 6),
    "gelu": (gated(special.ndtr), at_finite(lambda x: special.ndtr(x) + x * normal(x)), lambda x: x * mp_ndtr(x)),
    "gelu_tanh": (gated(lambda x: sigmoid(cubic(x))), at_finite(gelu_tanh_slope), mp_gelu_tanh),
    "softplus": (softplus, sigmoid, mp_softplus),
    "log_sigmoid": (lambda x: -softplus(-x), lambda x: sigmoid(-x), lambda x: -mp_softplus(-x)),
    "mish": (gated(lambda x: np.tanh(softplus(x))), at_finite(mish_slope), lambda x: x * mp.tanh(mp_softplus(x))),
    "elu": _ELU,
    "celu": _ELU,
    "selu": (lambda x: float(SELU) * np.where(x > 0, 1, float(SELU_ALPHA)) * _ELU[0](x),
             lambda x: float(SELU) * np.where(x > 0, 1, float(SELU_ALPHA) * exp_below(x)),
             lambda x: mp.mpfr(SELU) * (x if x > 0 else mp.mpfr(SELU_ALPHA) * mp.expm1(x))),
    "softsign": (lambda x: (y := np.clip(x, -1e300, 1e300)) / (1 + abs(y)), lambda x: 1 / (1 + abs(x)) ** 2, lambda x: x / (1 + abs(x))),
    "hard_tanh": (lambda x: np.clip(x, -1, 1), lambda x: step(x, abs(x) < 1, 1, 0), lambda x: mp_clip(x, -1, 1)),
}
_UFUNCS = {
    "exp": (np.exp, np.exp, mp.exp),
    "exp2": (np.exp2, lambda x: np.exp2(x) * np.log(2), mp.exp2),
    "expm1": (np.expm1, np.exp, mp.expm1),
    "log": (np.log, lambda x: 1 / x, mp.log),
    "log2": (np.log2, lambda x: 1 / (x * np.log(2)), mp.log2),
    "log10": (np.log10, lambda x: 1 / (x * np.log(10)), mp.log10),
    "log1p": (np.log1p, lambda x: 1 / (1 + x), mp.log1p),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x), mp.sqrt),
    "cbrt": (np.cbrt, lambda x: 1 / (3 * np.cbrt(x) ** 2), mp.cbrt),
    "sin": (np.sin, np.cos, mp.sin),
    "cos": (np.cos, lambda x: -np.sin(x), mp.cos),
    "tan": (np.tan, lambda x: 1 + np.tan(x) ** 2, mp.tan),
    "arcsin": (np.arcsin, lambda x: 1 / np.sqrt((1 - x) * (1 + x)), mp.asin),
    "arccos": (np.arccos, lambda x: -1 / np.sqrt((1 - x) * (1 + x)), mp.acos),
    "arctan": (np.arctan, lambda x: 1 / (1 + x * x), mp.atan),
    "sinh": (np.sinh, np.cosh, mp.sinh),
    "cosh": (np.cosh, np.sinh, mp.cosh),
    "arcsinh": (np.arcsinh, lambda x: 1 / np.sqrt(1 + x * x), mp.asinh),
    "arccosh": (np.arccosh, lambda x: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)), mp.acosh),
    "arctanh": (np.arctanh, lambda x: 1 / ((1 - x) * (1 + x)), mp.atanh),
    "erf": (special.erf, lambda x: np.exp(-np.minimum(x * x, 700)) * 2 / np.sqrt(np.pi), mp.erf),
    "erfc": (special.erfc, lambda x: np.exp(-np.minimum(x * x, 700)) * -2 / np.sqrt(np.pi), lambda x: mp.erfc(mp_clip(x, -30, 30))),
    "ndtr": (special.ndtr, normal, mp_ndtr),
    "logit": (special.logit, lambda x: 1 / (x * (1 - x)), lambda x: mp.log(x / (1 - x))),
}
# fmt: on

ACTIVATIONS = {
    name: Function(getattr(nn, name), *answers, {"celu": "elu", "selu": "elu"}.get(name, name))
    for name, answers in _ACTIVATIONS.items()
}
FUNCTIONS = ACTIVATIONS | {
    name: Function(actc.elementwise(answers[0]), *answers, name) for name, answers in _UFUNCS.items()
}
FUNCTIONS["rsqrt"] = Function(
    actc.math.rsqrt, lambda x: 1 / np.sqrt(x), lambda x: -0.5 / np.sqrt(x) / x, mp.rec_sqrt, "rsqrt"
)


def precise_value(function, x):
    with mp.context(precision=4000):
        return function.precise(mp.mpfr(x))


def precise_slope(function, x):
    with mp.context(precision=4000):
        x = mp.mpfr(x)
        h = min(abs(x), 1) * mp.mpfr(2) ** -200
        return (function.precise(x + h) - function.precise(x - h)) / (2 * h)


def ulps(got, exact, bits=53, least=2.0**-1022):
    """The error of a number against an MPFR one, in units of a mantissa of `bits` bits."""
    with mp.context(precision=200):
        if not np.isfinite(got) or not np.isfinite(float(exact)):
            return 0 if got == float(exact) or (np.isnan(got) and mp.is_nan(exact)) else np.inf
        exponent = mp.get_exp(max(abs(mp.mpfr(exact)), mp.mpfr(least)))
        return float(abs(mp.mpfr(float(got)) - exact) / mp.mpfr(2) ** (exponent - bits))
