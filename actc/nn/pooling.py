"""Pooling in NCHW."""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from actc.frontend.kernel import jit
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import lift
from actc.frontend.tracing.trace import located
from actc.nn.rows import type_for_sums
from actc.nn.windows import Windows, as_pair, check_image

_MOST_TAPS = 16
"""A window with no more elements is written out."""


def _windows(x: Any, size: Any, stride: Any, padding: Any) -> Windows:
    check_image(x)
    size, padding = as_pair(size, "size", 1), as_pair(padding, "padding", 0)
    if any(2 * p > k for p, k in zip(padding, size, strict=True)):
        raise ValueError(located("padding must be at most half of the window's size"))
    return Windows(size, size if stride is None else as_pair(stride, "stride", 1), padding, padding)


@jit
def max_pool2d(x: Any, size: Any, stride: Any = None, padding: Any = 0) -> Any:
    """The maximum of each window, or NaN if it has one. The gradient goes to the first of equals."""
    x = lift(x)
    if x.ndim == 3:
        return max_pool2d(x[None], size, stride, padding)[0]
    windows = _windows(x, size, stride, padding)
    if any(windows.before):  # A repeated edge never wins over its original, so it takes no gradient.
        x = np.pad(x, ((0, 0), (0, 0), *((p, p) for p in windows.before)), "edge")
    view: Any = Windows(windows.size, windows.stride).of(x)
    count = windows.size[0] * windows.size[1]
    if count > _MOST_TAPS:
        flat = view.reshape(*view.shape[:4], count)
        return np.take_along_axis(flat, np.argmax(flat, -1, keepdims=True), -1)[..., 0]
    best, *others = (view[..., i, j] for i, j in np.ndindex(windows.size))
    for other in others:
        best = np.where((other > best) | np.isnan(other), other, best)
    return best


def _overhang(length: Any, size: int, stride: int, padding: int) -> int:
    """With `ceil_mode`, how far a last window that starts before the far padding passes beyond it."""
    missing = -(operator.index(length) + 2 * padding - size) % stride
    return missing if size - missing > padding else 0


def _sizes_inside(length: Any, count: Any, windows: Windows, at: int, padding: int) -> Any:
    """How much of each window along an axis is in the image, or in so much padding."""
    length, starts = operator.index(length), np.arange(operator.index(count))
    starts = starts * windows.stride[at] - windows.before[at]
    return np.minimum(starts + windows.size[at], length + padding) - np.maximum(starts, -padding)


@jit
def avg_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
    divisor_override: Any = None,
) -> Any:
    """The mean of each window."""
    x = lift(x)
    if x.ndim == 3:
        return avg_pool2d(
            x[None], kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
        )[0]
    windows, x = _windows(x, kernel_size, stride, padding), x.astype(type_for_sums(x.dtype), copy=False)
    if ceil_mode:
        sides = zip(x.shape[2:], windows.size, windows.stride, windows.before, strict=True)
        rows, columns = (side[-1] + _overhang(*side) for side in sides)
        windows = replace(windows, after=(rows, columns))
    view: Any = windows.of(x)
    count = windows.size[0] * windows.size[1]
    if count > _MOST_TAPS:
        total = view.sum((-2, -1))
    else:
        total = reduce(operator.add, (view[..., i, j] for i, j in np.ndindex(windows.size)))
    if divisor_override is not None and operator.index(divisor_override) == 0:
        raise ValueError(located("divisor_override must not be zero"))
    if divisor_override is not None or (windows.after == windows.before and count_include_pad):
        return total / (count if divisor_override is None else divisor_override)
    rows, columns = (
        _sizes_inside(
            x.shape[2 + at], total.shape[2 + at], windows, at, windows.before[at] if count_include_pad else 0
        )
        for at in (0, 1)
    )
    computed = dtypes.computed(x.dtype).dtype
    return (total / (rows.astype(computed)[:, None] * columns.astype(computed))).astype(x.dtype, copy=False)
