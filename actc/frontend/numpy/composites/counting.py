"""Histograms and covariances."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from actc.dialects.index_map import IndexMap, in_bounds
from actc.dialects.symbolic import operand
from actc.frontend.numpy.checks import require
from actc.frontend.numpy.composites.searching import looked_up, searchsorted
from actc.frontend.numpy.table import Array, DType, Operand, composite, numpy
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import as_array, common_dtype, is_surely_empty, lift, same_shape
from actc.frontend.tracing.trace import current, located, refuse
from actc.primitives import arrays
from actc.primitives.term import NotForComplex


def _is_count(bins: Any) -> bool:
    if type(bins) is str:
        raise refuse(
            f"A histogram cannot be compiled with bins={bins!r}.", "Give their number, or their edges."
        )
    return not lift(bins).dims


def _extremes(x: Any) -> tuple[Any, Any]:
    if all(current().decide(size - 1) for size in x.dims):
        return x.min(), x.max()
    # The data may leave no elements, and then the range is from 0 to 1.
    first = looked_up(x.ravel(), 0)
    last = numpy.where(x.size + numpy.zeros((), int) == 0, 1, first)
    return numpy.append(x, first).min(), numpy.append(x, last).max()


def _ends(x: Any, given: Any) -> tuple[Any, Any]:
    low, high = given if given is not None else (0, 1) if is_surely_empty(x) else _extremes(x)
    require(numpy.isfinite(low) & numpy.isfinite(high), "the range of a histogram is not finite")
    require(low <= high, "max must be larger than min in range parameter.")
    return numpy.where(low == high, low - 0.5, low)[()], numpy.where(low == high, high + 0.5, high)[()]


def _edges(x: Any, bins: Any, given: Any, dtype: Any = None) -> Any:
    if x.dtype.kind == "c":
        raise NotForComplex("histogram")
    if not _is_count(bins):
        edges = as_array(bins)
        if edges.ndim != 1:
            raise ValueError(located("`bins` must be 1d, when an array"))
        require(~(edges[:-1] > edges[1:]), "`bins` must increase monotonically, when an array")
        return edges
    if operator.index(bins) < 1:
        raise ValueError(located("`bins` must be positive, when an integer"))
    return numpy.linspace(*_ends(x, given), operator.index(bins) + 1, dtype=dtype)


@composite(np.histogram_bin_edges, is_rehearsed=False)
def _bin_edges(a: Array, bins: Operand = 10, range: Operand = None, weights: Array | None = None) -> Any:
    if weights is not None and not same_shape(weights.dims, a.dims):
        raise ValueError(located("weights should have the same shape as a."))
    dtype = common_dtype([a, *map(lift, () if range is None else range)])[0]
    edges = _edges(a, bins, range, dtype if dtypes.is_float(dtype) else float)
    if _is_count(bins):
        require(edges[:-1] < edges[1:], "Too many bins for data range.")
    return edges


def _bin_of(x: Any, edges: Any, are_even: bool) -> Any:
    """Each element's bin, of which the last includes its end, and -1 outside them all."""
    last = edges.shape[0] - 2
    if last < 0:
        return numpy.full(x.shape, -1)
    # The end of a constant would give way to a narrower type.
    x = x.astype(dtypes.promote(x.dtype, edges.dtype))
    if are_even:  # A guess by division is off by at most one.
        guess = numpy.clip((x - edges[0]) / (edges[-1] - edges[0]) * (last + 1), 0, last).astype(np.int64)
        found = guess - (x < looked_up(edges, guess)) + ((x >= looked_up(edges, guess + 1)) & (guess < last))
    else:
        found = searchsorted(edges[1:-1], x, "right")
    return numpy.where((x >= edges[0]) & (x <= edges[-1]), found, -1)


def _totals(bins: Any, count: Any, weights: Any) -> Any:
    totals = numpy.zeros(count, weights.dtype)
    place = IndexMap((operand(0),), in_bounds(operand(0), totals.dims[0]))
    updates = arrays.broadcast_to(weights.term, bins.dims)
    return totals.like(
        arrays.scatter(
            totals.term, updates, place, [bins.term], "maximum" if weights.dtype == bool else "add"
        )
    )


@composite(np.histogram, is_rehearsed=False)
def _histogram(
    a: Array, bins: Operand = 10, range: Operand = None, density: Any = None, weights: Array | None = None
) -> Any:
    x = a.astype(np.uint8) if a.dtype == bool else a
    edges = _bin_edges(x, bins, range, weights)
    found = _bin_of(x.ravel(), edges, _is_count(bins))
    if weights is None:
        counts = _totals(found, max(edges.shape[0] - 1, 0), as_array(1))
    else:  # NumPy adds in double precision.
        wide = weights.ravel().astype(np.result_type(dtypes.for_numpy(weights.dtype), float))
        counts = _totals(found, max(edges.shape[0] - 1, 0), wide).astype(weights.dtype)
    return counts / numpy.diff(edges).astype(float) / counts.sum() if density else counts, edges


def _in_several(
    columns: list[Any], bins: Any, ranges: Any, density: Any, weights: Any
) -> tuple[Any, list[Any]]:
    each = list(bins) if type(bins) in (tuple, list) or lift(bins).dims else [bins] * len(columns)
    ranges = [None] * len(columns) if ranges is None else list(ranges)
    if not len(each) == len(ranges) == len(columns):
        raise ValueError(located("bins and range must have one entry for each dimension of the sample"))
    if weights is not None and not same_shape(weights.dims, columns[0].dims):
        raise ValueError(located("The weights and list don't have the same length."))
    edges, flat = [_edges(*given) for given in zip(columns, each, ranges, strict=True)], 0
    shape = [x.shape[0] - 1 for x in edges]
    for column, own, size in zip(columns, edges, shape, strict=True):
        found = _bin_of(column, own, False)
        flat = numpy.where((found < 0) | (flat < 0), -1, flat * size + found)
    totals = _totals(flat, math.prod(shape), as_array(1.0 if weights is None else weights.astype(float)))
    totals = totals.reshape(shape)
    if density:
        totals = totals / totals.sum()
        for at, own in enumerate(edges):
            totals = totals / numpy.diff(own)[(..., *[None] * (len(edges) - 1 - at))]
    return totals, edges


@composite(np.histogramdd, is_rehearsed=False)
def _histogramdd(
    sample: Operand,
    bins: Operand = 10,
    range: Operand = None,
    density: Any = None,
    weights: Array | None = None,
) -> Any:
    is_table = type(sample) not in (tuple, list) and lift(sample).ndim == 2
    table = lift(sample).T if is_table else numpy.atleast_2d(lift(sample))
    if table.ndim != 2:
        raise ValueError(located("the sample must have at most two axes"))
    return _in_several(list(table), bins, range, density, weights)


@composite(np.histogram2d, is_rehearsed=False)
def _histogram2d(
    x: Array,
    y: Array,
    bins: Operand = 10,
    range: Operand = None,
    density: Any = None,
    weights: Array | None = None,
) -> Any:
    if len(x) != len(y) or x.ndim != 1 or y.ndim != 1:
        raise ValueError(located("x and y must be vectors of the same length."))
    are_shared = (type(bins) in (tuple, list) or lift(bins).dims) and len(bins) not in (1, 2)
    totals, edges = _in_several(
        list(numpy.stack([x, y])), [bins, bins] if are_shared else bins, range, density, weights
    )
    return totals, *edges


def _variables(x: Any, rowvar: bool, dtype: Any) -> Any:
    """With a row for each."""
    table = numpy.atleast_2d(x).astype(dtype)
    return table if rowvar else table.T


def _weights_of(fweights: Any, aweights: Any) -> Any:
    if fweights is not None:
        require(fweights == numpy.rint(fweights.astype(float)), "fweights must be integer", TypeError)
    factors = [w.astype(float) for w in (fweights, aweights) if w is not None]
    for factor in factors:
        require(~(factor < 0), "weights cannot be negative")
    return reduce(operator.mul, factors) if factors else None


@composite(np.cov)
def _cov(
    m: Array,
    y: Array | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Array | None = None,
    aweights: Array | None = None,
    *,
    dtype: DType = None,
) -> Any:
    given = [x for x in (m, y) if x is not None]
    dtype = dtypes.promote(*(x.dtype for x in given), dtypes.FLOAT64) if dtype is None else dtype
    x = _variables(m, rowvar or m.ndim == 1, dtype)
    if x.shape[0] == 0:
        return numpy.zeros((0, 0))
    if y is not None:
        x = numpy.concatenate([x, _variables(y, rowvar or y.ndim < 2 or y.shape[0] == 1, dtype)])
    lost, weights = int(not bias) if ddof is None else ddof, _weights_of(fweights, aweights)
    centred = (x - numpy.average(x, 1, weights)[:, None]).astype(dtype)
    if weights is None:
        freedom, weighted = x.shape[1] - lost, centred
    else:
        share = 1 if aweights is None or not lost else (weights * aweights).sum() / weights.sum()
        freedom, weighted = weights.sum() - lost * share, centred * weights
    return numpy.squeeze(centred @ weighted.T.conj() * (1 / numpy.maximum(freedom * 1.0, 0.0))).copy()


@composite(np.corrcoef)
def _corrcoef(x: Array, y: Array | None = None, rowvar: bool = True, *, dtype: DType = None) -> Any:
    table = _cov(x, y, rowvar, dtype=dtype)
    if not table.ndim:
        return table / table
    spreads = numpy.sqrt(numpy.diagonal(table).real)
    table = table / spreads[:, None] / spreads
    return table.like(table.term.by_parts(lambda part: numpy.clip(table.real.like(part), -1, 1).term))
