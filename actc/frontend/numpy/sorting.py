"""Sorting, as an index program: a scan over the steps of Batcher's bitonic network."""

from __future__ import annotations

from typing import Any

import numpy as np

from actc.dialects.index_map import IndexMap, in_bounds
from actc.dialects.symbolic import axes, axis, expr, operand
from actc.dialects.types import I32, I64
from actc.frontend.numpy.positions import take_along_axis
from actc.frontend.numpy.table import Array, rule
from actc.frontend.numpy.views import ravel
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import as_axis
from actc.frontend.tracing.trace import current
from actc.frontend.tracing.traced import Traced
from actc.primitives import arrays
from actc.primitives.arithmetic import select, stop_gradient
from actc.primitives.term import Term, lookup


def _sorted_order(keys: Term) -> Term:
    """The stable order along the first axis, with NaN last."""
    builder, shape = keys.builder, keys.shape
    levels = max(1, (current().hint(shape[0]) - 1).bit_length())
    current().holds((1 << levels) - shape[0])
    # Each step pairs position i with i ^ mask and puts the smaller first, so any length works.
    masks = [
        mask
        for top in range(levels)
        for mask in [(2 << top) - 1, *(1 << bit for bit in reversed(range(top)))]
    ]
    steps = lookup(arrays.iota(builder, (expr(len(masks)),), axis(0)), masks, I64)
    position, length = arrays.iota(builder, shape, axis(0)), arrays.iota(builder, (), shape[0])
    across = IndexMap((operand(0), *axes(len(shape))[1:]), in_bounds(operand(0), shape[0]))

    def step(carries: list[Term], slices: list[Term]) -> list[Term]:
        (key, origin), partner = carries, position ^ slices[0]
        other, other_origin = (arrays.gather(x, shape, across, [partner]) for x in carries)
        is_nan, other_is_nan = key.differs(key), other.differs(other)
        ties = key.equals(other) | is_nan & other_is_nan
        other_is_first = select(ties, other_origin < origin, (other < key) | is_nan)
        swap = (other_is_first ^ (partner < position)) & (partner < length)
        return [select(swap, other, key), select(swap, other_origin, origin)]

    return arrays.scan(builder, steps.shape[0], [keys, position], [steps], step)[1]


@rule(np.argsort)
def argsort(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    """A stable order is a right answer for every `kind`."""
    a = ravel(a) if axis is None or not a.dims else a
    at = as_axis(axis or 0, a.ndim)
    keys = stop_gradient(a.term.cast(I32) if a.dtype == np.dtype(bool) else a.term)
    return Traced(arrays.move_axis(_sorted_order(arrays.move_axis(keys, at, 0)), 0, at), dtypes.INT64)


@rule(np.sort)
def _sort(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    return take_along_axis(a, argsort(a, axis), axis)
