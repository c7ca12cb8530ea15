"""The functions of `scipy.special` that are not ufuncs. `ufuncs.py` has the others."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from actc.frontend.numpy.checks import require
from actc.frontend.numpy.table import Array, Operand, numpy, unrehearsed
from actc.frontend.numpy.ufuncs import apply_ufunc, pointwise
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import as_array, as_axes, lift
from actc.frontend.tracing.trace import located, refuse
from actc.primitives import activations, gamma
from actc.primitives.arithmetic import stop_gradient
from actc.primitives.term import NotForComplex


def _floats(x: Any) -> Any:
    if x.dtype.kind == "c":
        raise NotForComplex("special")
    return x if dtypes.is_float(x.dtype) else x.astype(float)


def _largest(x: Any, axis: Any) -> Any:
    """What to subtract from exponents. It cancels, so it needs no derivative."""
    most = numpy.max(x.like(stop_gradient(x.term)), axis, keepdims=True, initial=-math.inf)
    return numpy.where(numpy.isfinite(most), most, 0)


def _log_of_total(shifted: Any, axis: Any) -> Any:
    """log(sum(exp(shifted))). Each largest term's 1 is kept apart, so that small ones are not lost beside it."""
    is_largest = shifted == 0
    ones = numpy.sum(is_largest, axis, shifted.dtype, keepdims=True)
    rest = numpy.sum(numpy.exp(shifted) - is_largest, axis, keepdims=True)
    return numpy.where(ones > 0, numpy.log1p(rest + (ones - 1)), numpy.log(rest))


@unrehearsed("scipy.special.logsumexp")
def _logsumexp(
    a: Array, axis: Any = None, b: Operand = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    b = lift(b) if isinstance(b, list | tuple) else b
    x = numpy.atleast_1d(_floats(a if b is None else a.astype(numpy.result_type(a, b))))
    if b is None:
        most = _largest(x, axis)
        found = _log_of_total(x - most, axis) + most
        sign = numpy.where(found == -math.inf, 0, numpy.sign(abs(found) + 1))
    else:
        is_left_out = as_array(b) == 0
        most = _largest(numpy.where(is_left_out, -math.inf, x), axis)
        # A weight of zero has a derivative, unless its power would overflow.
        is_harmless = x - most < math.log(np.finfo(dtypes.computed(x.dtype).dtype).max) - 1
        x = numpy.where(is_left_out & ~is_harmless, -math.inf, x)
        total = numpy.sum(b * numpy.exp(x - most), axis, keepdims=True)
        found, sign = numpy.log(abs(total) if return_sign else total) + most, numpy.sign(total)
    found, sign = (
        each if keepdims else numpy.squeeze(each, as_axes(axis, x.ndim)).copy()[()] for each in (found, sign)
    )
    return (found, sign) if return_sign else found


@unrehearsed("scipy.special.softmax")
def _softmax(x: Array, axis: Any = None) -> Any:
    powers = numpy.exp(_floats(x) - numpy.max(_floats(x), axis, keepdims=True))
    return powers / numpy.sum(powers, axis, keepdims=True)


@unrehearsed("scipy.special.log_softmax")
def _log_softmax(x: Array, axis: Any = None) -> Any:
    numpy.max(x, axis)  # It raises for an empty axis, as SciPy's does.
    shifted = _floats(x) - _largest(_floats(x), axis)
    return shifted - _log_of_total(shifted, axis)


@unrehearsed("scipy.special.softplus")
def _softplus(x: Array) -> Any:
    return pointwise(activations.softplus, [x])


@unrehearsed("scipy.special.polygamma")
def _polygamma(n: Any, x: Array) -> Any:
    if np.ndim(n) or n not in range(gamma.HIGHEST_POLYGAMMA + 1):
        raise refuse(f"polygamma can be compiled for one order, from 0 to {gamma.HIGHEST_POLYGAMMA}.")
    return pointwise(partial(gamma.polygamma, int(n)) if n else gamma.digamma, [_floats(x).astype(float)])


@unrehearsed("scipy.special.multigammaln")
def _multigammaln(a: Array, d: int) -> Any:
    if np.ndim(d) or d != int(d):
        raise ValueError(located("d should be a positive integer (dimension)"))
    require(~(a <= 0.5 * (d - 1)), "condition a > 0.5 * (d-1) not met")
    return d * (d - 1) / 4 * math.log(math.pi) + sum(
        apply_ufunc("gammaln", _floats(a).astype(float) - k / 2) for k in range(int(d))
    )
