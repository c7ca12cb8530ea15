"""Reductions and running totals."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from actc.dialects.symbolic import product
from actc.frontend import dtypes
from actc.frontend.dtypes import BOOLEAN, FLOAT64, INT64
from actc.frontend.operands import as_axes, as_axis, as_size, converted, lift
from actc.frontend.rules.creation import indices
from actc.frontend.rules.dispatch import RULES, rule
from actc.frontend.rules.elementwise import astype, strong_size
from actc.frontend.rules.elementwise import where as select
from actc.frontend.rules.views import diagonal, expand_dims, ravel
from actc.frontend.selection import Selection
from actc.frontend.trace import current, located, refuse
from actc.frontend.traced import Traced
from actc.primitives import arrays


def _total_type(a: Traced, dtype: Any) -> np.dtype:
    if dtype is not None:
        return dtypes.as_dtype(dtype)
    return a.dtype if dtypes.is_float(a.dtype) else np.dtype(np.uint64) if a.dtype.kind == "u" else INT64


def _reduced_axes(axis: Any, a: Traced) -> tuple[int, ...]:
    """NumPy's reductions let a scalar have the axis 0 or -1."""
    return () if not a.ndim and type(axis) is int and axis in (0, -1) else as_axes(axis, a.ndim)


def _reduce(
    kind: str, a: Any, axis: Any, dtype: np.dtype, keepdims: bool, initial: Any = None, where: Any = True
) -> Traced:
    a, element = lift(a), dtypes.computed(dtype)
    kind = {"add": "maximum", "multiply": "minimum"}.get(kind, kind) if dtype == BOOLEAN else kind
    reduced, term = _reduced_axes(axis, a), converted(a, dtype)
    if where is not True:
        term = select(
            where, Traced(term, dtype), Traced(term.like(arrays.neutral(kind, element)), dtype)
        ).term
    result = Traced(arrays.reduce(term, kind, reduced), dtype, weak=a.weak and not a.dims)
    if initial is not None:
        result = RULES[kind](result, astype(initial, dtype))
    return astype(expand_dims(result, reduced), dtype) if keepdims else result


def _unselect(a: Any, axis: Any, where: Any) -> tuple[Any, Any]:
    if type(a) is not Selection:
        return a, where
    if axis is not None:
        raise refuse(
            "An array indexed by a traced mask can only be reduced whole.", "Pass the mask as where= instead."
        )
    return a.whole, a.spread_mask()


def _total(
    kind: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if (
        type(a) in (tuple, list)
        and all(type(x) is int or getattr(x, "size_expr", None) for x in a)
        and axis is None
    ):
        return strong_size(as_size(math.prod(a) if kind == "multiply" else sum(a)))
    a, where = _unselect(a, axis, where)
    return _reduce(kind, a, axis, _total_type(lift(a), dtype), keepdims, initial, where)


def _extreme(
    kind: str, a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Traced:
    message = located(f"zero-size array to reduction operation {kind} which has no identity")
    if type(a) is Selection and initial is None:
        current().check(np.any(a.mask).term, ValueError, message)  # pyright: ignore[reportAttributeAccessIssue]
    a, where = _unselect(a, axis, where)
    a = lift(a)
    if initial is None and not all(current().holds(a.dims[at] - 1) for at in _reduced_axes(axis, a)):
        raise ValueError(message)
    return _reduce(kind, a, axis, a.dtype, keepdims, initial, where)


def _logical(kind: str, a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Traced:
    a, where = _unselect(a, axis, where)
    return _reduce(kind, a, axis, BOOLEAN, keepdims, None, where)


def _count(a: Traced, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return Traced.of_size(product(a.dims[at] for at in as_axes(axis, a.ndim)))
    count = _total("add", np.broadcast_to(lift(where), a.shape), axis, keepdims=keepdims)
    count.weak = True
    return count


@rule(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    a, where = _unselect(a, axis, where)
    a = lift(a)
    dtype = dtypes.as_dtype(dtype or (a.dtype if dtypes.is_float(a.dtype) else FLOAT64))
    return astype(
        _reduce("add", a, axis, dtype, keepdims, None, where) / _count(a, axis, keepdims, where), dtype
    )


@rule(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = 0,
) -> Any:
    a, where = _unselect(a, axis, where)
    a = lift(a)
    centred = a - mean(a, axis, dtype, keepdims=True, where=where)
    count = np.maximum(_count(a, axis, keepdims, where) - ddof - correction, 0)
    squares = _total("add", centred * centred, axis, dtype, keepdims=keepdims, where=where)
    return squares / (count.item() if type(count) is np.int64 else count)


def _arg_extreme(kind: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    whole = lift(a)
    axis = axis if whole.ndim or _reduced_axes(axis, whole) else None
    a = ravel(whole) if axis is None else whole
    at = as_axis(axis or 0, a.ndim)
    hit = (a == _extreme(kind, a, at, keepdims=True)) | np.isnan(a)
    first = _reduce(
        "minimum", select(hit, indices(a.dims, at), a.shape[at]), at, INT64, keepdims and axis is not None
    )
    return first.reshape((1,) * whole.ndim) if keepdims and axis is None else first


def _running(kind: str, a: Any, axis: Any = None, dtype: Any = None) -> Traced:
    a = ravel(a) if axis is None or not lift(a).dims else lift(a)
    dtype = _total_type(a, dtype) if kind in ("add", "multiply") else a.dtype
    return Traced(arrays.accumulate(converted(a, dtype), kind, as_axis(axis or 0, a.ndim)), dtype)


@rule(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = lift(x)
    x = x if dtypes.is_float(x.dtype) else astype(x, float)
    count = len(as_axes(axis, x.ndim))
    if ord is None or (ord == "fro" and count == 2) or (count == 1 and ord == 2):
        wide = astype(x, float)  # So that a float32 square neither overflows nor underflows.
        return astype(np.sqrt(np.sum(wide * wide, axis, keepdims=keepdims)), x.dtype)
    if count != 1 or type(ord) is str:
        raise refuse(
            f"np.linalg.norm of a matrix cannot be compiled with ord={ord!r}.", "Only the Frobenius norm can."
        )
    if abs(ord := float(ord)) == math.inf:
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if ord in (0, 1):
        return np.sum(abs(x) if ord else astype(x != 0, x.dtype), axis, keepdims=keepdims)
    return np.sum(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


@rule(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = lift(a), lift(weights)
    if weights.ndim != a.ndim:
        weights = expand_dims(weights, [at for at in range(a.ndim) if at not in as_axes(axis, a.ndim)])
    return np.sum(a * weights, axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)


for _kind, _functions, _reduction in (
    ("add", (np.sum,), _total),
    ("multiply", (np.prod,), _total),
    ("maximum", (np.max, np.amax), _extreme),
    ("minimum", (np.min, np.amin), _extreme),
):
    rule(*_functions)(partial(_reduction, _kind))
    rule((_kind, "reduce"))(
        lambda a, axis=0, *, how=_reduction, kind=_kind, **options: how(kind, a, axis, **options)
    )
    rule((_kind, "accumulate"))(lambda a, axis=0, *, kind=_kind: _running(kind, a, axis))
RULES.update(
    {
        np.any: partial(_logical, "maximum"),
        np.all: partial(_logical, "minimum"),
        np.argmax: partial(_arg_extreme, "maximum"),
        np.argmin: partial(_arg_extreme, "minimum"),
        np.cumsum: partial(_running, "add"),
        np.cumprod: partial(_running, "multiply"),
        np.std: lambda a, axis=None, dtype=None, **options: np.sqrt(var(a, axis, dtype, **options)),
        np.ptp: lambda a, axis=None, keepdims=False: (
            np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)
        ),
        np.count_nonzero: lambda a, axis=None, keepdims=False: np.sum(a != 0, axis, keepdims=keepdims),
        np.trace: lambda a, offset=0, axis1=0, axis2=1: np.sum(diagonal(a, offset, axis1, axis2), -1),
    }
)
