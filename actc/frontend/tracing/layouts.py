"""Reads a transposed or sliced array in place: as the memory that it spans, and a gather from that."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import as_strided

from actc.dialects.index_map import IndexMap
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ONE, ZERO, Shape, axes, expr
from actc.primitives import arrays
from actc.primitives.term import Term

_LEAST_VIEW = 4096
"""Fewer elements are copied, which compiles nothing."""
_LEAST_KEPT = 4096


def steps_of(array: np.ndarray) -> tuple[int, ...]:
    """Its strides in elements, or nothing if it is row-major, or is to be copied so that it is."""
    is_plain = array.dtype.isnative and array.dtype.kind != "c"
    if array.flags.c_contiguous or array.size < _LEAST_VIEW or not is_plain:
        return ()
    strides = [stride * (size > 1) for size, stride in zip(array.shape, array.strides, strict=True)]
    if any(stride < 0 or stride % array.itemsize for stride in strides):
        return ()
    return tuple(stride // array.itemsize for stride in strides)


def is_worth_keeping(array: np.ndarray) -> bool:
    """Whether its packed copy would be kept if it were frozen. That is packed from where the array lies."""
    return (
        array.ndim > 1 and array.size >= _LEAST_KEPT and (array.flags.c_contiguous or bool(steps_of(array)))
    )


def has_gaps(array: np.ndarray) -> bool:
    """Whether it is read in place, and spans memory that is not its own."""
    return bool(steps_of(array)) and as_memory(array).size > array.size


def memory_shape(shape: Shape, steps: Shape) -> Shape:
    """It mentions every size, since a function learns its sizes from its arguments' types."""
    if not steps:
        return shape
    pairs = list(zip(shape, steps, strict=True))
    span = sum(((size - 1) * step for size, step in pairs), ONE)
    return (span, *(SIZES.minimum(size, 1) for size in shape if not size.symbols <= span.symbols))


def _map_into_memory(memory: Term, shape: Shape, steps: Shape) -> IndexMap:
    position = sum((index * step for index, step in zip(axes(len(shape)), steps, strict=True)), ZERO)
    return IndexMap((position, *[ZERO] * (len(memory.shape) - 1)))


def into_memory(memory: Term, elements: Term, steps: Shape) -> Term:
    """The memory, after the array that lies in it has been given these elements."""
    if not steps:
        return arrays.interleaved(elements)
    return arrays.scatter(memory, elements, _map_into_memory(memory, elements.shape, steps), (), "set")


def from_memory(memory: Term, shape: Shape, steps: Shape) -> Term:
    return arrays.gather(memory, shape, _map_into_memory(memory, shape, steps)) if steps else memory


def as_memory(array: np.ndarray) -> np.ndarray:
    """The memory that an array with steps spans."""
    steps = steps_of(array)
    (span,) = memory_shape(tuple(map(expr, array.shape)), tuple(map(expr, steps)))
    # By way of plain integers, since as_strided does not know bfloat16.
    return as_strided(array.view(f"u{array.itemsize}"), (span.offset,), (array.itemsize,)).view(array.dtype)
