"""A convolution that works with the channels last, for weights that are packed once.

Pixels are the rows of its product, and filters the columns. So small images waste no lanes, and a stride costs
nothing. Each call would have to transpose the weights, which is why `conv2d` does not work like this.
"""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from actc.dialects.index_map import IndexMap
from actc.dialects.kernel import SHORT_AXIS
from actc.dialects.ranges import Ranges
from actc.dialects.stage import PRODUCT_BLOCK
from actc.dialects.symbolic import Expr, Shape, axes, expr
from actc.frontend.tracing.traced import Traced
from actc.nn.windows import MOST_DEPTHWISE_TAPS, Windows
from actc.primitives import arrays
from actc.primitives.arithmetic import channels_last, stored
from actc.primitives.term import Term, splat

_LEAST_FILTERS = 16


def _pixels(x: Traced, windows: Windows) -> Term:
    """The padded image, with the axes (batch, row, column, channel)."""
    pixels = arrays.transpose(x.term, (0, 2, 3, 1))
    if any((*windows.before, *windows.after)):
        (batch, channels, *plane), (n, row, column, channel) = x.dims, axes(4)
        padded = (size + windows.before[at] + windows.after[at] for at, size in enumerate(plane))
        inside = IndexMap((n, row + windows.before[0], column + windows.before[1], channel))
        pixels = arrays.scatter(splat(pixels.like(0), (batch, *padded, channels)), pixels, inside, (), "set")
    return pixels if windows.size == (1, 1) else stored(pixels)


def _under_tap(pixels: Term, windows: Windows, domain: Shape, i: Any, j: Any, channel: Expr) -> Term:
    """A view whose first axes are those of the result's pixels."""
    n, row, column = axes(3)
    row = row * windows.stride[0] + i * windows.dilation[0]
    column = column * windows.stride[1] + j * windows.dilation[1]
    return arrays.gather(pixels, domain, IndexMap((n, row, column, channel)))


def _depthwise(x: Traced, w: Traced, windows: Windows) -> Any:
    pixels, domain = _pixels(x, windows), (x.dims[0], *windows.counts(x), x.dims[1])
    weights: Any = w.like(stored(arrays.transpose(w.term, (1, 2, 3, 0))))
    taps = (
        x.like(_under_tap(pixels, windows, domain, i, j, axes(4)[3])) * weights[0, i, j]
        for i, j in np.ndindex(windows.size)
    )
    return reduce(operator.add, taps)


def _by_products(x: Traced, w: Any, windows: Windows, groups: int) -> Any:
    """The terms come in contiguous runs: the rows of a window if those are short, or else its pixels."""
    (filters, channels, height, width), group, run, term = w.shape, *axes(6)[3:]
    has_whole_rows = groups == 1 and windows.dilation[1] == 1 and width * channels <= PRODUCT_BLOCK
    runs = (height, width * channels) if has_whole_rows else (height * width, channels)
    domain = (x.dims[0], *windows.counts(x), *map(expr, (groups, *runs)))
    i, j, channel = Ranges.of(domain).delinearize(
        run * runs[1] + term, [*map(expr, (height, width, channels))]
    )
    view = x.like(_under_tap(_pixels(x, windows), windows, domain, i, j, group * channels + channel))
    y = np.einsum(
        "nhwgrt,gfrt->nhwgf", view, w.transpose(0, 2, 3, 1).reshape(groups, filters // groups, *runs)
    )
    return y.reshape(*y.shape[:3], filters)


def _is_depthwise(w: Traced, groups: int) -> bool:
    return w.shape[:2] == (groups, 1) and w.shape[2] * w.shape[3] <= MOST_DEPTHWISE_TAPS


def fills_lanes(w: Traced, groups: int) -> bool:
    """Whether there are enough filters, or depthwise channels, to be the lanes."""
    return groups >= SHORT_AXIS if _is_depthwise(w, groups) else w.shape[0] // groups >= _LEAST_FILTERS


def correlate_by_pixels(x: Traced, w: Traced, windows: Windows, groups: int) -> Traced:
    """As `conv2d`, in NCHW, for operands of one type. What is made from the result keeps its layout."""
    y = _depthwise(x, w, windows) if _is_depthwise(w, groups) else _by_products(x, w, windows, groups)
    return y.like(channels_last(arrays.transpose(y.term, (0, 3, 1, 2))))
