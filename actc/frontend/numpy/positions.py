"""Functions that read or write at given positions. Each is an index or an indexed assignment."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from actc.dialects.index_map import IndexMap, in_bounds
from actc.dialects.symbolic import ONE, operand
from actc.frontend.numpy.creation import arange, full
from actc.frontend.numpy.creation import indices as positions_along
from actc.frontend.numpy.elementwise import astype
from actc.frontend.numpy.elementwise import where as select
from actc.frontend.numpy.indexing import as_mask, locate
from actc.frontend.numpy.reductions import combiner
from actc.frontend.numpy.table import Array, Indices, Operand, Sizes, rule
from actc.frontend.numpy.ufuncs import loop_types
from actc.frontend.numpy.views import ravel
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.dtypes import FLOAT64, INT64
from actc.frontend.tracing.operands import as_array, as_axis, fitted, lift, stored_as
from actc.frontend.tracing.trace import current, located, refuse
from actc.frontend.tracing.traced import Order, Traced
from actc.primitives import arrays


def _combine_at(name: str, a: Operand, indices: Operand, b: Operand) -> None:
    a, b = lift(a), as_array(b)
    if as_mask(a, indices) is not None:
        a[indices] = getattr(np, name)(a[indices], b).astype(a.dtype)
        return
    dtype = loop_types(name, [a, b])[-1]
    wraps_alike = name in ("add", "subtract", "multiply") and {dtype.kind, a.dtype.kind} <= set("iu")
    fits = b.known is not None and bool((b.known.astype(a.dtype) == b.known).all())
    if dtype != a.dtype and not (dtypes.is_inexact(a.dtype) or wraps_alike or (fits and a.dtype != bool)):
        raise refuse(
            f"np.{name}.at cannot be compiled for values of {b.dtype} and an array of {a.dtype}.",
            "Cast the values with .astype first.",
        )
    place, values = locate(a, indices), stored_as(b, a.dtype)
    if values.ndim > len(place.shape):
        raise ValueError(located("array is not broadcastable to correct shape"))
    updates = fitted(values, place.shape).term
    updates = -updates if name == "subtract" else updates
    kind = combiner("add" if name == "subtract" else name, a.dtype)
    a.assign(a.like(arrays.scatter(a.term, updates, place.map, place.operands, kind)))


for _name in ("add", "subtract", "multiply", "maximum", "minimum"):
    rule((_name, "at"), runs_on_constants=True, is_rehearsed=False)(partial(_combine_at, _name))


@rule(np.take)
def _take(a: Array, indices: Indices, axis: Any = None, *, mode: Any = "raise") -> Any:
    if mode not in ("raise", "wrap", "clip", None):
        raise refuse(f"np.take cannot be compiled with mode {mode!r}.", "Use 'raise', 'wrap' or 'clip'.")
    a = ravel(a) if axis is None or not a.dims else a
    at = as_axis(axis or 0, a.ndim)
    if any(size == 0 for size in a.shape[:at]):  # NumPy then looks at no index.
        return full((*a.shape[:at], *indices.shape, *a.shape[at + 1 :]), 0, a.dtype)
    index: Any = indices if indices.known is None else Traced.of_constant(indices.known.astype(INT64))
    index = astype(index, INT64, copy=False)
    if mode in ("wrap", "clip"):
        index = index % a.shape[at] if mode == "wrap" else np.clip(index, 0, a.shape[at] - 1)
    taken = lift(a[(*[slice(None)] * at, index)]).snapshot()
    return taken.as_array(Order.C) if taken.dims else Traced(taken.term, a.dtype)


def _along_axis(a: Traced, index: Traced, axis: int) -> tuple[Any, ...]:
    chosen = as_axis(axis, a.ndim)
    lines = (tuple(size if k == at else ONE for k in range(a.ndim)) for at, size in enumerate(a.dims))
    return tuple(index if at == chosen else positions_along(line, at) for at, line in enumerate(lines))


@rule(np.take_along_axis)
def take_along_axis(arr: Array, indices: Indices, axis: Any = -1) -> Any:
    a = ravel(arr) if axis is None else arr
    return a[_along_axis(a, indices, axis or 0)]


@rule(np.put_along_axis, runs_on_constants=True)
def _put_along_axis(arr: Array, indices: Indices, values: Operand, axis: Any) -> None:
    if axis is None:
        raise refuse(
            "np.put_along_axis cannot be compiled with axis=None.", "Write arr.flat[indices] = values."
        )
    arr[_along_axis(arr, indices, axis)] = values


@rule(np.copyto, runs_on_constants=True)
def _copyto(dst: Operand, src: Operand, casting: str = "same_kind", where: Operand = True) -> None:
    """`casting` only forbids, and the rehearsal has seen to that."""
    dst, src = lift(dst), lift(src)
    values = fitted(stored_as(src if src.weak else as_array(src), dst.dtype), dst.dims)
    dst.assign(values if where is True else select(where, values, dst))


@rule(np.bincount)
def _bincount(x: Indices, weights: Array | None = None, minlength: Sizes = 0) -> Traced:
    if type(minlength) is int and not minlength:
        raise refuse(
            "np.bincount has a result whose size depends on the data.", "Give minlength, above every value."
        )
    x, trace = astype(x, INT64), current()
    trace.check(lift(np.min(x, initial=0) >= 0).term, ValueError, "np.bincount was given a negative value")
    message = "np.bincount was given a value that is not below minlength, and a kernel cannot grow its result"
    trace.check(lift(np.max(x, initial=-1) < minlength).term, ValueError, message)
    if weights is None or x.dims[0] == 0:  # With no values NumPy gives integers, even for weights.
        counts, weights = full(minlength, 0, INT64), None
    else:
        counts = full(minlength, 0, FLOAT64)
        trace.same(x.dims[0], weights.dims[0])
    updates = fitted(stored_as(1 if weights is None else weights, counts.dtype), x.dims).term
    place = IndexMap((operand(0),), in_bounds(operand(0), counts.dims[0]))
    return counts.like(arrays.scatter(counts.term, updates, place, [x.term]))


class Flat:
    """What `a.flat` is: the elements in row-major order. Values that are too few are repeated."""

    def __init__(self, array: Traced) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> Any:
        return self.array.flatten()[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        line, values = self.array.flatten(), ravel(stored_as(value, self.array.dtype))
        shape = np.shape(line[index]) if values.size != 1 else ()
        if values.size != 0:
            line[index] = values[arange(math.prod(shape)) % values.size].reshape(shape)
            self.array[...] = line.reshape(self.array.shape)

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __len__(self) -> int:
        return int(self.array.size)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.array.flatten().__array__(dtype)


for _name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
    setattr(Flat, _name, lambda self, other, name=_name: getattr(self.array.flatten(), name)(other))


@rule(np.fill_diagonal, runs_on_constants=True)
def _fill_diagonal(a: Array, val: Operand, wrap: bool = False) -> None:
    if a.ndim == 2:
        columns = a.shape[1]
        Flat(a)[: None if wrap else columns * columns : columns + 1] = val
    else:
        Flat(a)[:: 1 + sum(math.prod(a.shape[:count]) for count in range(1, a.ndim))] = val
