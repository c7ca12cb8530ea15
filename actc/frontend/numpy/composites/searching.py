"""Searches in sorted arrays, and interpolation."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from actc.dialects.index_map import IndexMap, in_bounds
from actc.dialects.symbolic import operand
from actc.frontend.numpy.checks import require
from actc.frontend.numpy.table import Array, Indices, Operand, composite, numpy
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import as_array, is_surely_below, is_surely_empty, lift
from actc.frontend.tracing.trace import current, located
from actc.frontend.tracing.traced import Traced
from actc.primitives import arrays

_MOST_HALVINGS = 48
_FEW = 16
"""Comparing with each of so many is quicker than looking any up."""


def looked_up(table: Any, positions: Any) -> Any:
    """`table[positions]` of a vector, but zero where they are outside it, so that it needs no check."""
    place, index = IndexMap((operand(0),), in_bounds(operand(0), table.dims[0])), lift(positions)
    return table.like(arrays.gather(table.term, index.dims, place, [index.term]))


def _precedes(a: Any, b: Any) -> Any:
    """As in a sort, where NaN comes last."""
    return (a < b) | (numpy.isnan(b) & ~numpy.isnan(a))


@composite(np.searchsorted, is_rehearsed=False)
def searchsorted(a: Array, v: Array, side: str = "left", sorter: Indices | None = None) -> Any:
    """A binary search with no branches, whose steps are the same for every element."""
    np.searchsorted(np.ones((1,) * a.ndim), 1, side)  # NumPy's checks.  # pyright: ignore
    if sorter is not None and (sorter.dtype.kind not in "iu" or sorter.shape != a.shape):
        raise (TypeError if sorter.dtype.kind not in "iu" else ValueError)(
            located("sorter must be a's positions")
        )
    if sorter is not None:
        require((sorter >= 0) & (sorter < a.shape[0]), "Sorter index out of range.")
    common = dtypes.promote(a.dtype, v.dtype)
    table, wanted, length = (a if sorter is None else a[sorter]).astype(common), v.astype(common), a.dims[0]

    def is_passed(entry: Any) -> Any:
        return _precedes(entry, wanted) if side == "left" else ~_precedes(wanted, entry)

    position = numpy.zeros(v.shape, np.int64)
    if length.is_constant and length.offset <= _FEW:
        return reduce(np.add, map(is_passed, table), position)[()]
    halvings = next(
        (k for k in range(_MOST_HALVINGS) if current().decide((1 << k) - 1 - length)), _MOST_HALVINGS
    )
    for step in (1 << k for k in reversed(range(halvings))):
        probe = position + (step - 1)
        position = numpy.where(
            (probe < Traced.of_size(length)) & is_passed(looked_up(table, probe)), probe + 1, position
        )
    return position[()]


@composite(np.digitize)
def _digitize(x: Array, bins: Array, right: bool = False) -> Any:
    ends, side = bins.astype(float), "left" if right else "right"
    rises, falls = numpy.all(~(ends[1:] < ends[:-1])), numpy.all(~(ends[1:] > ends[:-1]))
    require(rises | falls, "bins must be monotonically increasing or decreasing")
    position = searchsorted(numpy.where(rises, bins, bins[::-1]), x, side)
    return numpy.where(rises, position, bins.shape[0] - position)[()]


def _interpolated(x: Any, knots: Any, values: Any, left: Any, right: Any) -> Any:
    first, last = values[0] if left is None else left, values[-1] if right is None else right
    inside = values[-1]
    if not is_surely_below(knots.dims[0], 2):
        at = searchsorted(knots[1:-1], x, "right")
        slope = looked_up((values[1:] - values[:-1]) / (knots[1:] - knots[:-1]), at)
        start, before = looked_up(knots, at), looked_up(values, at)
        line = slope * (x - start) + before
        if values.known is None or knots.known is None or not np.isfinite([values.known, knots.known]).all():
            after = looked_up(
                values, at + 1
            )  # As NumPy does, try the other end where an infinity spoils this one.
            other = numpy.where(before == after, before, slope * (x - looked_up(knots, at + 1)) + after)
            line = numpy.where(numpy.isnan(line), numpy.where(x == start, before, other), line)
        inside = numpy.where(numpy.isnan(x), np.nan, numpy.where(x == knots[-1], inside, line))
    return numpy.where(x < knots[0], first, numpy.where(x > knots[-1], last, inside)).astype(values.dtype)[()]


@composite(np.interp)
def _interp(
    x: Array, xp: Array, fp: Array, left: Operand = None, right: Operand = None, period: Any = None
) -> Any:
    values = fp.astype(complex if fp.dtype.kind == "c" else float)
    points, knots = x.astype(float), xp.astype(float)
    if not current().agree(knots.dims[0], values.dims[0]):
        raise ValueError(located("fp and xp are not of the same length."))
    if is_surely_empty(x):
        return points.astype(values.dtype)
    if period is None:
        return _interpolated(points, knots, values, left, right)
    points, knots = points % abs(period), knots % abs(period)
    order = numpy.argsort(knots)
    knots, values = knots[order], values[order]
    knots = numpy.concatenate([knots[-1:] - abs(period), knots, knots[:1] + abs(period)])
    return _interpolated(
        as_array(points), knots, numpy.concatenate([values[-1:], values, values[:1]]), None, None
    )


@composite(np.lexsort)
def _lexsort(keys: Operand, axis: int = -1) -> Any:
    """Stable sorts, from the least key to the main one."""
    # Stacking a sequence of keys would give them one type.
    keys = [as_array(key) for key in (keys if type(keys) in (tuple, list) else as_array(keys))]
    if not keys[0].ndim:
        return np.int64(0)
    order = numpy.argsort(keys[0], axis)
    for key in keys[1:]:
        order = numpy.take_along_axis(
            order, numpy.argsort(numpy.take_along_axis(key, order, axis), axis), axis
        )
    return order


@composite(np.sort_complex)
def _sort_complex(a: Array) -> Any:
    if a.dtype.kind != "c":
        return numpy.sort(a).astype(np.complex64 if a.dtype.char in "bhBH" else complex)
    return numpy.take_along_axis(a, numpy.lexsort([a.imag, a.real, numpy.isnan(a).astype(a.real.dtype)]), -1)
