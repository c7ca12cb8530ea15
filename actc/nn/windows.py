"""Convolution and pooling in NCHW, as index programs."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from actc.frontend.elementwise import Elementwise
from actc.frontend.kernel import Kernel, jit
from actc.frontend.tracing.operands import lift
from actc.frontend.tracing.trace import located


def _pair(value: Any, name: str, least: int) -> tuple[int, int]:
    items = [operator.index(item) for item in (value if np.ndim(value) else (value, value))]
    if len(items) != 2 or min(items) < least:
        raise ValueError(located(f"{name} must be one or two integers, at least {least}, not {items}"))
    return items[0], items[1]


def _windows(x: Any, size: Any, stride: Any, padding: Any, dilation: Any, mode: Any) -> Any:
    """A view with the axes (batch, channel, row, column, window row, window column)."""
    if x.ndim != 4:
        raise ValueError(
            located(f"the input must have the shape (batch, channels, height, width), not {x.shape}")
        )
    stride, padding, dilation = (
        _pair(stride, "stride", 1),
        _pair(padding, "padding", 0),
        _pair(dilation, "dilation", 1),
    )
    if any(padding):
        x = np.pad(x, ((0, 0), (0, 0), *((p, p) for p in padding)), mode)
    span = tuple((k - 1) * d + 1 for k, d in zip(size, dilation, strict=True))
    return sliding_window_view(x, span, (2, 3))[
        :, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]
    ]


@jit
def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    activation: Callable[[Any], Any] | None = None,
) -> Any:
    """Cross-correlate x with w, of shape (filters, channels / groups, height, width)."""
    x, w, groups = lift(x), lift(w), operator.index(groups)
    if (
        x.ndim != 4
        or w.ndim != 4
        or groups < 1
        or x.shape[1] != w.shape[1] * groups
        or w.shape[0] % groups != 0
    ):
        raise ValueError(
            located(
                f"an input of shape {x.shape} and weights of shape {w.shape} do not fit, in {groups} groups"
            )
        )
    windows = _windows(x, w.shape[2:], stride, padding, dilation, "constant")
    batch, filters, plane = x.shape[0], w.shape[0], windows.shape[2:4]
    windows = windows.reshape(batch, groups, w.shape[1], *windows.shape[2:])
    y = np.einsum("ngchwij,gfcij->ngfhw", windows, w.reshape(groups, filters // groups, *w.shape[1:]))
    y = y.reshape(batch, filters, *plane)
    if bias is not None:
        y = y + lift(bias).reshape(filters, 1, 1)
    if activation is not None and not callable(activation):
        raise TypeError(located(f"activation must be a function, such as actc.nn.relu, not {activation!r}"))
    if activation is None:
        return y
    return (activation if isinstance(activation, Kernel) else Elementwise(activation))(y)


@jit
def max_pool2d(x: Any, size: Any, stride: Any = None, padding: Any = 0) -> Any:
    """The maximum of each window, or NaN if it has one. The gradient goes to the first of equals."""
    x, size = lift(x), _pair(size, "size", 1)
    if any(2 * p > k for p, k in zip(_pair(padding, "padding", 0), size, strict=True)):
        raise ValueError(located("padding must be at most half of the window's size"))
    # A repeated edge never wins over the element that it repeats, so padding takes no gradient.
    windows = _windows(x, size, size if stride is None else stride, padding, 1, "edge")
    if size[0] * size[1] > 16:
        flat = windows.reshape(*windows.shape[:4], size[0] * size[1])
        return np.take_along_axis(flat, np.argmax(flat, -1, keepdims=True), -1)[..., 0]
    best, *others = (windows[..., i, j] for i in range(size[0]) for j in range(size[1]))
    for other in others:
        best = np.where((other > best) | np.isnan(other), other, best)
    return best
