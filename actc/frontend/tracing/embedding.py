"""Puts a constant array into the IR, in the cheapest form that gives its elements."""

from __future__ import annotations

import numpy as np

from actc.dialects.symbolic import Shape, axes, linearize
from actc.dialects.types import I64
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.trace import (
    current,
)
from actc.primitives import arrays
from actc.primitives.term import Term, lookup

SMALL = 1024
"""Constant arrays up to this size are computed by NumPy while tracing, and embedded as tables."""
_LARGEST_IOTA = 1 << 24


def embedded(elements: np.ndarray, dtype: np.dtype, dims: Shape) -> Term:
    trace, element = current(), dtypes.computed(dtype)
    builder, flat = trace.builder, elements.astype(element.dtype).reshape(-1)
    if flat.tobytes() == flat[:1].tobytes() * flat.size:
        return arrays.full(builder, dims, flat[0].item() if flat.size else 0, element)
    position = linearize(axes(len(dims)), dims)
    is_small_integer = element is I64 and max(int(flat.max()), -int(flat.min())) < _LARGEST_IOTA
    if is_small_integer and (np.diff(flat) == flat[1] - flat[0]).all():
        return arrays.iota(builder, dims, position * int(flat[1] - flat[0]) + int(flat[0]))
    if flat.size > SMALL:
        return trace.capture(np.ascontiguousarray(elements))
    return lookup(arrays.iota(builder, dims, position), flat.tolist(), element)
