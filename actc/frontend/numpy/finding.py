"""The functions whose results have a size that depends on the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from actc.dialects.index_map import IndexMap, in_bounds
from actc.dialects.symbolic import axis as axis_symbol
from actc.dialects.symbolic import operand
from actc.dialects.types import BOOL, I64
from actc.frontend.numpy.table import Array, numpy, rule
from actc.frontend.numpy.views import ravel
from actc.frontend.tracing.dtypes import INT64
from actc.frontend.tracing.operands import lift
from actc.frontend.tracing.trace import current, refuse
from actc.frontend.tracing.traced import Order, Traced
from actc.primitives import arrays
from actc.primitives.arithmetic import select


@rule(np.flatnonzero, folds_large_constants=True)
def flatnonzero(a: Array) -> Traced:
    """Each position goes to its rank among those that are kept."""
    trace, is_kept = current(), ravel(a).term.cast(BOOL)
    ones = Traced(is_kept.cast(I64), INT64)
    count = trace.size_from(lift(numpy.sum(ones)).term, ones.dims[0])
    ranks = select(is_kept, lift(numpy.cumsum(ones)).term - 1, -1)
    positions = arrays.iota(trace.builder, ones.dims, axis_symbol(0))
    to_rank = IndexMap((operand(0),), tuple(in_bounds(operand(0), count)))
    found = arrays.scatter(arrays.full(trace.builder, (count,), 0, I64), positions, to_rank, [ranks], "set")
    return Traced(found, INT64)


@rule(np.nonzero, folds_large_constants=True)
def nonzero(a: Array) -> tuple[Traced, ...]:
    rest, later = flatnonzero(a), list[Traced]()
    for size in reversed(a.shape[1:]):
        rest, position = numpy.divmod(rest, size)
        later.insert(0, position)
    return rest, *later


@rule(np.argwhere, folds_large_constants=True)
def _argwhere(a: Array) -> Traced:
    if not a.dims:
        return flatnonzero(a)[:, None][:, :0].copy()
    return numpy.stack(nonzero(a), axis=1).as_array(Order.UNKNOWN)


@rule(np.compress, folds_large_constants=True, is_rehearsed=False)
def _compress(condition: Array, a: Array, axis: Any = None, out: Any = None) -> Traced:
    if out is not None:
        raise refuse(
            "np.compress cannot be compiled with `out`.", "Assign its result instead: out[...] = result."
        )
    np.compress(np.zeros((0,) * condition.ndim, bool), np.ones((1,) * a.ndim), axis)  # NumPy's checks.
    return numpy.take(a, flatnonzero(condition), axis)


@rule(np.extract, folds_large_constants=True, is_rehearsed=False)
def _extract(condition: Array, arr: Array) -> Traced:
    return ravel(arr)[flatnonzero(condition)]


@rule(np.unique, folds_large_constants=True)
def _unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
) -> Any:
    flat = ravel(ar)
    order = numpy.argsort(flat) if return_index or return_inverse else None
    ordered = numpy.sort(flat) if order is None else flat[order]
    differs = ordered[1:] != ordered[:-1]
    differs = differs & (ordered[:-1] == ordered[:-1]) if equal_nan else differs  # NaNs come last.
    is_first = numpy.ones_like(ordered, bool)
    is_first[1:] = differs
    starts = flatnonzero(is_first)
    results = [ordered[starts]]
    if order is not None and return_index:
        results.append(order[starts])
    if order is not None and return_inverse:
        inverse = numpy.empty_like(order)
        inverse[order] = numpy.cumsum(is_first) - 1
        results.append(inverse.reshape(ar.shape))
    if return_counts:
        ends = numpy.concatenate([starts, numpy.full_like(starts, flat.size, shape=1)])
        results.append(ends[1:] - starts)
    return results[0] if len(results) == 1 else tuple(results)
