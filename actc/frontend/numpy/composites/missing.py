"""The reductions that leave out NaNs."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from actc.frontend.numpy.checks import require
from actc.frontend.numpy.table import Array, DType, Operand, composite, numpy
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import lift


def _filled(a: Any, value: float) -> Any:
    return numpy.where(numpy.isnan(a), value, a) if dtypes.is_inexact(a.dtype) else a


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _total(
    name: str,
    a: Array,
    axis: Any = None,
    dtype: DType = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Operand = True,
) -> Any:
    filled = _filled(a, name == "prod")
    return getattr(numpy, name)(
        filled, axis, dtype, keepdims=keepdims, where=where, **_given(initial=initial)
    )


def _running(name: str, a: Array, axis: Any = None, dtype: DType = None) -> Any:
    return getattr(numpy, name)(_filled(a, name == "cumprod"), axis, dtype)


def _counted(a: Any, where: Any) -> Any:
    return numpy.logical_and(~numpy.isnan(a), where)


def _extreme(
    name: str,
    a: Array,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Operand = True,
) -> Any:
    neutral = -math.inf if name == "max" else math.inf
    if initial is not None and dtypes.is_float(a.dtype) and lift(initial).dtype.kind == "f":
        found = getattr(numpy, name)(
            _filled(a, neutral), axis, keepdims=keepdims, where=where, initial=neutral
        )
        has_numbers = numpy.any(~numpy.isnan(a), axis, keepdims=keepdims, where=where)
        return getattr(numpy, f"f{name}")(
            numpy.where(has_numbers, found, math.nan), lift(initial).astype(a.dtype)
        )[()]
    filled = _filled(a, neutral)
    found = getattr(numpy, name)(filled, axis, keepdims=keepdims, where=where, **_given(initial=initial))
    if initial is not None or not dtypes.is_float(a.dtype):
        return found
    return numpy.where(numpy.all(numpy.isnan(a), axis, keepdims=keepdims), math.nan, found)[()]


def _position(name: str, a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    if a.size != 0:
        require(numpy.any(~numpy.isnan(a), axis), "All-NaN slice encountered")
    return getattr(numpy, name)(
        _filled(a, -math.inf if name == "argmax" else math.inf), axis, keepdims=keepdims
    )


@composite(np.nanmean)
def _nanmean(
    a: Array, axis: Any = None, dtype: DType = None, *, keepdims: bool = False, where: Operand = True
) -> Any:
    return numpy.mean(_filled(a, 0), axis, dtype, keepdims=keepdims, where=_counted(a, where))


def _spread(
    name: str,
    a: Array,
    axis: Any = None,
    dtype: DType = None,
    *,
    ddof: Operand = 0,
    keepdims: bool = False,
    where: Operand = True,
    correction: Operand = None,
) -> Any:
    counted, lost = _counted(a, where), ddof if correction is None else correction
    found = getattr(numpy, name)(_filled(a, 0), axis, dtype, ddof=lost, keepdims=keepdims, where=counted)
    has_freedom = numpy.count_nonzero(counted, axis, keepdims=keepdims) > lost
    return numpy.where(has_freedom, found, math.nan)[()] if dtypes.is_inexact(a.dtype) else found


for _rule, _names in (
    (_total, "sum prod"),
    (_running, "cumsum cumprod"),
    (_extreme, "max min"),
    (_position, "argmax argmin"),
    (_spread, "var std"),
):
    for _name in _names.split():
        composite(getattr(np, f"nan{_name}"))(partial(_rule, _name))
