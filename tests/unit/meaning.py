"""What a formula's text and what its IR mean, both by mpmath, so that no rounding hides a change."""

import operator
from functools import reduce
from types import SimpleNamespace

import mpmath
import numpy as np

from actc.dialects import act, arr
from actc.dialects.types import shape_of

mp = mpmath.mp.clone()
mp.prec = 400
"""Enough that 1 + tanh(x) keeps its digits as far out as the tests go."""


def real(function):
    """mpmath goes on into the complex plane, and raises at poles. Both are NaN here."""

    def result(*numbers):
        try:
            value = function(*numbers)
        except ZeroDivisionError:
            return mp.nan
        return mp.nan if isinstance(value, mp.mpc) else value

    return result


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


_SCALARS = {
    **{name: getattr(mp, name) for name in "exp expm1 log log1p sinh tanh erf erfc sqrt hypot".split()},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negative": operator.neg,
    "less": operator.lt,
    "not_equal": operator.ne,
    "select": lambda condition, a, b: a if condition else b,
    "stop_gradient": lambda x: x,
    "abs": abs,
    "maximum": max,
    "minimum": min,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "sqrt_squared": lambda x: mp.sqrt(x) ** 2,
    "logaddexp": lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    "ndtr": mp.ncdf,
    "sigmoid": sigmoid,
    "softplus": softplus,
    "log_sigmoid": lambda x: -softplus(-x),
    "sigmoid_slope": lambda x: sigmoid(x) * sigmoid(-x),
    "tanh_slope": lambda x: mp.sech(x) ** 2,
    "silu": lambda x: x * sigmoid(x),
    "mish": lambda x: x * mp.tanh(softplus(x)),
    "gelu": lambda x: x * mp.ncdf(x),
    "gelu_tanh": lambda x: x * sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf(0.044715) * x**3)),
}


def _on_arrays(function):
    return lambda *operands: np.frompyfunc(real(function), len(operands), 1)(*operands)


PRECISE = SimpleNamespace(**{name: _on_arrays(function) for name, function in _SCALARS.items()})
"""Each primitive by its textbook definition, on arrays of mpmath's numbers."""


def precise(x):
    return np.frompyfunc(mp.mpf, 1, 1)(x)


def _gather(op, source):
    assert len(op.operands) == 1 and not op.map.conditions
    result = np.empty([size.offset for size in shape_of(op.result.type)], object)
    for index in np.ndindex(result.shape):
        axes = {f"i{at}": position for at, position in enumerate(index)}
        result[index] = np.asarray(source, object)[tuple(part.evaluate(axes) for part in op.map.results)]
    return result


def interpret(function, *arguments):
    """The results of a `func.func` of elementwise ops, views and reductions."""
    values = dict(zip(function.body.block.args, arguments, strict=True))
    *ops, end = function.body.block.ops
    for op in ops:
        operands = [values[value] for value in op.operands]
        if isinstance(op, act.ConstantOp):
            values[op.result] = mp.mpf(act.constant_of(op.result))
        elif isinstance(op, arr.GatherOp):
            values[op.result] = _gather(op, *operands)
        elif isinstance(op, arr.ReduceOp):
            assert op.axes == (0,)
            values[op.result] = reduce(getattr(PRECISE, op.kind), operands[0])
        else:
            values[op.result] = getattr(PRECISE, op.primitive)(*operands)
    return [values[value] for value in end.operands]
