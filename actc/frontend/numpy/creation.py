"""Functions that make arrays."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from actc.dialects.index_map import IndexMap
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import Shape, axis
from actc.frontend.numpy.constants import call_on_constants
from actc.frontend.numpy.elementwise import astype, where
from actc.frontend.numpy.layout import new_order
from actc.frontend.numpy.table import Array, DType, Operand, Sizes, rule
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.dtypes import FLOAT64, INT64
from actc.frontend.tracing.operands import (
    as_array,
    as_shape,
    as_size,
    at_least_zero,
    broadcast_shapes,
    common_dtype,
    fitted,
    is_small,
    is_traced,
    lift,
    stored_as,
)
from actc.frontend.tracing.selection import Selection
from actc.frontend.tracing.trace import current, located
from actc.frontend.tracing.traced import Order, Traced
from actc.primitives import arrays


def indices(shape: Shape, at: int, weak: bool = False) -> Any:
    return Traced(arrays.iota(current().builder, shape, axis(at)), INT64, weak=weak)


@rule(np.full, runs_on_constants=True)
def full(shape: Sizes, fill_value: Operand, dtype: DType = None, order: Any = "C") -> Traced:
    value = lift(fill_value)
    dtype = as_array(value).dtype if dtype is None else dtypes.as_dtype(dtype)
    made = fitted(stored_as(value if value.weak else as_array(value), dtype), as_shape(shape))
    return made.as_array(new_order(order or "C", made))


@rule(np.full_like, runs_on_constants=True)
def full_like(
    a: Array, fill_value: Operand, dtype: DType = None, order: Any = "K", *, shape: Sizes = None
) -> Traced:
    made = full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)
    layout = new_order(order, a)
    return made.as_array(layout if shape is None or layout is Order.C else Order.UNKNOWN)


def _filled(value: int, shape: Sizes, dtype: DType = None, order: Any = "C") -> Traced:
    return full(shape, value, FLOAT64 if dtype is None else dtype, order)


def _filled_like(
    value: int, a: Array, dtype: DType = None, order: Any = "K", *, shape: Sizes = None
) -> Traced:
    return full_like(a, value, dtype, order, shape=shape)


rule(np.zeros, np.empty, runs_on_constants=True)(partial(_filled, 0))
rule(np.ones, runs_on_constants=True)(partial(_filled, 1))
rule(np.zeros_like, np.empty_like, runs_on_constants=True)(partial(_filled_like, 0))
rule(np.ones_like, runs_on_constants=True)(partial(_filled_like, 1))


@rule(np.ndarray, runs_on_constants=True)
def _ndarray(shape: Sizes, dtype: DType = None) -> Traced:
    return _filled(0, shape, dtype)


def _is_index(value: Any) -> bool:
    is_integer = not np.ndim(value) and lift(value).dtype.kind == "i"
    return is_integer and (type(value) is Traced or abs(value) < 1 << 40)


def _between_data(start: Any, stop: Any, step: int) -> Traced:
    """Either end may be negative, so only the count becomes a size."""
    first, end = astype(start, INT64), astype(stop, INT64)
    count = current().size_from(lift(-((first - end) // step)).term)
    return indices((count,), 0) * step + first


@rule(np.arange, runs_on_constants=True, is_rehearsed=False)
def arange(start: Operand = None, stop: Operand = None, step: Any = 1, dtype: DType = None) -> Traced:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    step = 1 if step is None else step
    if stop is not None and all(map(_is_index, (start, stop, step))) and step and dtype != np.bool_:
        if any(type(x) is Traced and x.size_expr is None and not x.can_be_concrete for x in (start, stop)):
            return astype(_between_data(start, stop, int(step)), dtype or INT64)
        first, step = as_size(start), int(step)
        count = SIZES.ceildiv((as_size(stop) - first) * (1 if step > 0 else -1), abs(step))
        count = at_least_zero(count)
        if not (is_small((count,)) and first.is_constant):
            return astype(indices((count,), 0) * step + Traced.of_size(first), dtype or INT64)
    advice = "Write start + step * np.arange(count), with a Python int for the count."
    ends = [x.concrete("an end of np.arange", advice) if type(x) is Traced else x for x in (start, stop)]
    return call_on_constants(np.arange, (*ends, step), {"dtype": dtype})


def _diagonals(rows: Any, columns: Any) -> Any:
    shape = as_shape((rows, rows if columns is None else columns))
    return indices(shape, 1) - indices(shape, 0)


@rule(np.eye, runs_on_constants=True)
def _eye(N: Sizes, M: Sizes = None, k: Operand = 0, dtype: DType = None, order: Any = "C") -> Traced:
    dtype = FLOAT64 if dtype is None else dtype
    if is_small(as_shape((N, N if M is None else M))) and not is_traced((N, M, k)):
        return Traced.of_constant(np.eye(N, M, k, dtype, order))
    return astype(_diagonals(N, M) == k, dtype, order)


@rule(np.identity, runs_on_constants=True)
def _identity(n: Sizes, dtype: DType = None) -> Traced:
    return _eye(n, dtype=dtype)


@rule(np.tri, runs_on_constants=True)
def tri(N: Sizes, M: Sizes = None, k: Operand = 0, dtype: DType = None) -> Traced:
    rows, columns = (arange(size).shape[0] for size in (N, N if M is None else M))
    if is_small(as_shape((rows, columns))) and not is_traced((N, M, k)):
        return Traced.of_constant(np.tri(N, M, k, FLOAT64 if dtype is None else dtype))
    return astype(_diagonals(rows, columns) <= k, FLOAT64 if dtype is None else dtype)


def _triangle(is_lower: bool, m: Array, k: Operand = 0) -> Any:
    diagonals = _diagonals(m.shape[-2:][0], m.shape[-1])
    return where(diagonals <= k if is_lower else diagonals >= k, m, np.zeros((), m.dtype))


rule(np.tril)(partial(_triangle, True))
rule(np.triu)(partial(_triangle, False))


@rule(np.diag)
def _diag(v: Array, k: int = 0) -> Any:
    if v.ndim == 2:
        return np.diagonal(v, k)
    k = operator.index(k)
    side = v.shape[0] + abs(k)
    places = IndexMap((axis(0) + max(-k, 0), axis(0) + max(k, 0)))
    return v.like(arrays.scatter(full((side, side), 0, v.dtype).term, v.term, places, (), "set"))


@rule(np.linspace)
def _linspace(
    start: Operand,
    stop: Operand,
    num: Sizes = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType = None,
    axis: int = 0,
) -> Any:
    """In NumPy's own steps, since with an integer type the last bit decides the result."""
    ends = [lift(start), lift(stop)]
    common = common_dtype(ends)[0]
    common = common if dtypes.is_inexact(common) else FLOAT64
    first, last = (astype(end, common) for end in ends)
    count = Traced.of_size(as_size(num))
    gaps, span = count - 1 if endpoint else count, last - first
    position = arange(count)[(..., *[None] * len(broadcast_shapes(first.dims, last.dims)))]
    if gaps > 0:
        step, counted = span / gaps, astype(position, common)
        points = where(np.any(step == 0), counted / gaps * span, counted * step) + first
        points = where(position == gaps, last, points) if endpoint else points
    else:
        step, points = np.nan, astype(position, common) * span + first
    points = np.floor(points) if dtype is not None and dtype.kind in "iu" else points
    points = np.moveaxis(astype(points, common if dtype is None else dtype), 0, axis)
    return (points, step) if retstep else points


def _as_array_of(value: Any, dtype: Any, order: Any, copy: Any) -> Any:
    value = value.copy() if copy and type(value) is Selection else value
    is_view = type(value) is Traced and not value.is_scalar or (type(value) is np.ndarray and not copy)
    if copy is False and not is_view:
        raise ValueError(located("Unable to avoid copy while creating an array as requested."))
    if not is_view and not is_traced(value):
        return call_on_constants(np.array, (value, dtype), {"order": order})
    if not is_view:
        made = as_array(value) if dtype is None else stored_as(value, dtype)
        return made.as_array(new_order(order, made))
    x = lift(value)
    made = astype(x, x.dtype if dtype is None else dtype, "K" if order is None else order, copy=bool(copy))
    if copy is False and made is not x and not x.weak:
        raise ValueError(located("Unable to avoid copy while creating an array as requested."))
    return made


@rule(np.asarray, np.asanyarray, runs_on_constants=True, is_rehearsed=False)
def asarray(a: Operand, dtype: DType = None, order: Any = None, *, copy: Any = None) -> Any:
    return _as_array_of(a, dtype, order, copy)


@rule(np.array, runs_on_constants=True, is_rehearsed=False)
def _array(
    object: Operand, dtype: DType = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0
) -> Any:
    a = _as_array_of(object, dtype, order, copy)
    return a[(None,) * (ndmin - a.ndim) + (...,)] if ndmin > a.ndim else a


@rule(np.copy)
def _copy(a: Array, order: Any = "K") -> Traced:
    return a.snapshot().as_array(new_order(order, a))


def _contiguous(order: str, a: Operand, dtype: DType = None) -> Any:
    made = _as_array_of(a, dtype, order, None)
    return made if made.ndim else made[None]


rule(np.ascontiguousarray, runs_on_constants=True, is_rehearsed=False)(partial(_contiguous, "C"))
rule(np.asfortranarray, runs_on_constants=True, is_rehearsed=False)(partial(_contiguous, "F"))


@rule(np.meshgrid)
def _meshgrid(*xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    places = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = [
        x.reshape([-1 if at == place else 1 for at in range(len(xi))])
        for x, place in zip(xi, places, strict=True)
    ]
    grids = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(grid.copy() if copy else grid for grid in grids)
