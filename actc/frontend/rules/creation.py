"""Functions that make arrays."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import Shape, axis, product
from actc.frontend import dtypes
from actc.frontend.operands import as_shape, as_size, fitted, is_traced, lift, rounded
from actc.frontend.rules.dispatch import RULES, call, rule
from actc.frontend.rules.elementwise import astype
from actc.frontend.trace import current
from actc.frontend.traced import SMALL, Traced
from actc.primitives import arrays


def indices(shape: Shape, at: int, weak: bool = False) -> Any:
    return Traced(arrays.iota(current().builder, shape, axis(at)), dtypes.INT64, weak=weak)


def _is_small(shape: Shape) -> bool:
    return all(size.is_constant for size in shape) and product(shape).offset <= SMALL


@rule(np.full, always=True)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Traced:
    sizes, value = as_shape(shape), lift(fill_value)
    dtype = value.dtype if dtype is None else dtypes.as_dtype(dtype)
    if value.known is not None and _is_small(sizes):
        return Traced.of_constant(np.full([size.offset for size in sizes], value.known, dtype))
    return Traced(fitted(rounded(value, dtype), sizes), dtype)


@rule(np.full_like, always=True)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    a = lift(a)
    made = full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)
    made.reordered = a.reordered
    return made


for _plain, _like, _value in (
    (np.zeros, np.zeros_like, 0),
    (np.ones, np.ones_like, 1),
    (np.empty, np.empty_like, 0),
):
    rule(_plain, always=True)(lambda shape, dtype=None, *, value=_value: full(shape, value, dtype or float))
    rule(_like, always=True)(
        lambda a, dtype=None, *, shape=None, value=_value: full_like(a, value, dtype, shape=shape)
    )


@rule(np.arange, always=True)
def _arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Traced:
    start, stop = (0, start) if stop is None else (start, stop)
    if any(dtypes.is_float(lift(x).dtype) for x in (start, stop, step)):
        return Traced.of_constant(np.arange(float(start), float(stop), float(step), dtype=dtype))
    span, step = as_size(stop) - as_size(start), int(step)
    if step == 0:
        raise ZeroDivisionError("np.arange needs a step other than zero")
    count = SIZES.ceildiv(span * int(math.copysign(1, step)), abs(step))
    count = count if current().holds(count) else count * 0
    if _is_small((count,)) and not is_traced((start, stop)):
        return Traced.of_constant(np.arange(start, stop, step, dtype=dtype))
    return astype(indices((count,), 0) * step + start, dtype or int)


def _diagonals(rows: Any, columns: Any) -> Any:
    shape = as_shape((rows, rows if columns is None else columns))
    return indices(shape, 1) - indices(shape, 0)


@rule(np.eye, always=True)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Traced:
    if _is_small(as_shape((N, N if M is None else M))) and not is_traced((N, M, k)):
        return Traced.of_constant(np.eye(N, M, k, dtypes.as_dtype(dtype)))
    return astype(_diagonals(N, M) == k, dtype)


@rule(np.tri)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Traced:
    return astype(_diagonals(N, M) <= k, dtype)


def _triangle(lower: bool, m: Any, k: Any = 0) -> Any:
    m = lift(m)
    diagonals = _diagonals(m.shape[-2:][0], m.shape[-1])
    return np.where(diagonals <= k if lower else diagonals >= k, m, np.zeros((), m.dtype))


RULES.update({np.tril: partial(_triangle, True), np.triu: partial(_triangle, False)})
rule(np.identity, always=True)(lambda n, dtype=float: _eye(n, dtype=dtype))


@rule(np.linspace)
def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None) -> Any:
    points = call(np.arange, (num,), {}) * ((stop - start) / np.maximum(num - int(endpoint), 1)) + start
    return points if dtype is None else astype(points, dtype)


@rule(np.asarray, np.asanyarray, always=True)
def _asarray(a: Any, dtype: Any = None) -> Any:
    if not is_traced(a) and type(a) is not np.ndarray:
        array = np.asarray(a, getattr(dtype, "stands_for", dtype))
        return Traced.of_constant(array) if dtypes.is_supported(array.dtype) else array
    a = lift(a)
    return (
        a
        if dtype is None and not a.dims
        else np.astype(a, dtype or a.dtype, copy=False)
        if a.known is None
        else _known_as(a, dtype)
    )


def _known_as(a: Traced, dtype: Any) -> Traced:
    return (
        a
        if dtype is None or dtypes.as_dtype(dtype) == a.dtype
        else Traced.of_constant(np.array(a.known, dtypes.as_dtype(dtype)))
    )


@rule(np.copy)
def copy(a: Any, order: str = "K") -> Traced:
    a = lift(a)
    made = a.like(a.term)
    made.reordered = a.reordered and order != "C"
    return made


@rule(np.ascontiguousarray, always=True)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    a = RULES[np.atleast_1d](_asarray(a, dtype))
    return a.like(a.term).maybe_view_of(a) if a.reordered else a


@rule(np.array)
def _array(object: Any, dtype: Any = None, *, copy: bool = True, ndmin: int = 0) -> Any:
    a = _asarray(object, dtype)
    a = a[(None,) * (ndmin - a.ndim)] if ndmin > a.ndim else a
    return a.like(a.term) if copy else a


@rule(np.copyto, always=True)
def _copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    lift(dst)[...] = src if where is True else np.where(where, src, dst)
