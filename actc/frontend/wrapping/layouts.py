"""Passes a strided array to a `jit` kernel in place: as its memory, and a gather from that.

The strides become sizes of the program, so like any size they are symbolic once they have changed.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from actc.dialects.index_map import IndexMap
from actc.dialects.symbolic import ZERO, axis
from actc.frontend.functions.regions import inline
from actc.frontend.kernel import Kernel
from actc.primitives import arrays

_LEAST_VIEW = 4096
"""Fewer elements are copied, which is quicker than describing them and compiles nothing."""


class _View(NamedTuple):
    memory: Any
    axes: tuple[Any, ...]
    """For each axis, an empty array of the shape (0, size, stride)."""


def as_view(array: np.ndarray) -> Any:
    """What to pass to a `viewing` kernel, or the array itself if that is as good."""
    if (
        array.flags.c_contiguous
        or array.size < _LEAST_VIEW
        or not array.flags.aligned
        or min(array.strides) < 0
    ):
        return array
    pairs = [
        (size, step // array.itemsize * (size > 1))
        for size, step in zip(array.shape, array.strides, strict=True)
    ]
    span = 1 + sum((size - 1) * step for size, step in pairs)
    # By way of plain integers, since as_strided does not know bfloat16.
    memory = as_strided(array.view(f"u{array.itemsize}"), (span,), (array.itemsize,)).view(array.dtype)
    return _View(memory, tuple(np.empty((0, *pair), np.uint8) for pair in pairs))


def _gathered(view: _View) -> Any:
    position = sum((axis(at) * part.dims[2] for at, part in enumerate(view.axes)), ZERO)
    shape = tuple(part.dims[1] for part in view.axes)
    return view.memory.like(arrays.gather(view.memory.term, shape, IndexMap((position,))))


def viewing(kernel: Kernel) -> Kernel:
    """The kernel, for positional arguments that may come from `as_view`."""

    def on_views(*args: Any) -> Any:
        return inline(kernel, [_gathered(x) if type(x) is _View else x for x in args])

    return Kernel(on_views, kernel._static, named_like=kernel)
