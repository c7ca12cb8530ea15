"""Convolution and pooling, in one, two or three dimensions."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from actc import nn
from actc.frontend.numpy.table import numpy
from actc.nn.pixels import correlate_by_pixels, fills_lanes
from actc.nn.windows import Windows, as_pair
from actc.primitives.arithmetic import stored
from actc.torch.backend.aten.table import Out, Rule, Table, cotangents, wide

rules = Table()


def _for_each_axis(option: list[Any], rank: int) -> tuple[int, ...]:
    return tuple(map(operator.index, option * rank if len(option) == 1 else option))


def _correlate(x: Any, w: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Any:
    if x.ndim < 5:
        return (nn.conv1d if x.ndim == 3 else nn.conv2d)(x, w, None, stride, padding, dilation, groups)
    # The planes under a window become channels, and the windows' depths part of the batch.
    padded = numpy.pad(x, ((0, 0), (0, 0), (padding[0],) * 2, (0, 0), (0, 0)))
    planes = _windows(padded, (2,), w.shape[2:3], stride, dilation).transpose(0, 2, 1, 5, 3, 4)
    (batch, depth, channels, taps, *area), filters = planes.shape, w.shape[0]
    images = planes.reshape(batch * depth, channels * taps, *area)
    flat = w.reshape(filters, w.shape[1] * taps, *w.shape[3:])
    y = nn.conv2d(images, flat, None, stride[1:], padding[1:], dilation[1:], groups)
    return y.reshape(batch, depth, *y.shape[1:]).swapaxes(1, 2)


def _convolve(x: Any, w: Any, shape: Any, options: Any) -> Any:
    """`shape` is the result's, which a transposed convolution's options do not settle alone."""
    stride, padding, dilation, is_transposed, _, groups = options
    stride, padding, dilation = (_for_each_axis(option, x.ndim - 2) for option in (stride, padding, dilation))
    steps = stride, padding, dilation
    if not is_transposed:
        return _correlate(x, w, *steps, groups)
    inside = tuple(map(slice, x.shape))
    return cotangents(lambda y: _correlate(y, w, *steps, groups)[inside], x, numpy.zeros(shape, x.dtype))[0]


def _convolve_frozen(x: Any, w: Any, shape: Any, options: Any) -> Any:
    *steps, _, _, groups = options
    if not fills_lanes(w, groups):
        return _convolve(x.like(stored(x.term)), w, shape, options)  # Its lines need the channels first.
    stride, padding, dilation = (as_pair(_for_each_axis(option, 2), "an option", 0) for option in steps)
    windows = Windows(as_pair(w.shape[2:], "the window", 1), stride, padding, padding, dilation)
    return correlate_by_pixels(x, w, windows, groups)


@rules("convolution")
def convolution(out: Out, x: Any, w: Any, bias: Any, *options: Any) -> Any:
    out.require_one_type()
    is_transposed = options[3]
    convolve = _convolve_frozen if out.freezes and x.ndim == 4 and not is_transposed else _convolve
    y = convolve(out.widened(x), out.widened(w), out.shape, options)
    return y if bias is None else y + out.widened(bias).reshape(-1, *[1] * (x.ndim - 2))


@rules("convolution_backward")
def convolution_backward(out: Out, dy: Any, x: Any, w: Any, bias_shape: Any, *options: Any) -> Any:
    found = cotangents(lambda x, w: _convolve(x, w, dy.shape, options[:-1]), dy, x, w)
    return *found, np.sum(dy, (0, *range(2, dy.ndim)), found[0].dtype)


def _windows(x: Any, axes: Any, size: Any, stride: Any, dilation: Any) -> Any:
    """A view with an axis of taps at the end for each of the axes."""
    reach = [(taps - 1) * step + 1 for taps, step in zip(size, dilation, strict=False)]
    view = numpy.lib.stride_tricks.sliding_window_view(x, reach, tuple(axes))
    places = [slice(None)] * x.ndim + [slice(None, None, step) for step in dilation[: len(axes)]]
    for axis, step in zip(axes, stride, strict=False):
        places[axis] = slice(None, None, step)
    return view[tuple(places)]


def _pools(x: Any, counts: Any, size: Any, stride: Any, padding: Any, dilation: Any, filler: Any) -> Any:
    """So many windows along the last axes, each flat. With `ceil_mode` the last may overhang the padding."""
    rank = len(counts)
    sides = zip(x.shape[-rank:], counts, size, stride, padding, dilation, strict=True)
    widths = [(p, max((n - 1) * s + (k - 1) * d + 1 - p - length, 0)) for length, n, k, s, p, d in sides]
    padded = numpy.pad(x, [(0, 0)] * (x.ndim - rank) + widths, constant_values=filler)
    view = _windows(padded, range(x.ndim - rank, x.ndim), size, stride, dilation)
    view = view[(..., *map(slice, counts), *[slice(None)] * rank)]
    return view.reshape(*view.shape[: x.ndim], math.prod(size))


def _max_pool(rank: int) -> Rule:
    def rule(out: Out, x: Any, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Any:
        size, stride, padding, dilation = (
            _for_each_axis(option, rank) for option in (size, stride or size, padding, dilation)
        )
        options = size, stride, padding, dilation
        counts, area = out.shape[-rank:], x.shape[-rank:]
        least = -math.inf if x.dtype.kind in "fV" else np.iinfo(x.dtype).min
        values = _pools(x, counts, *options, least)
        places = _pools(numpy.arange(math.prod(area)).reshape(area), counts, *options, -1)
        # The first of equals wins, and the last NaN, and never the padding.
        is_nan = values != values
        is_best = (values == values.max(-1, keepdims=True)) & (places >= 0)
        first = np.where(is_best, places, math.prod(area)).min(-1)
        chosen = np.where(is_nan.any(-1), np.where(is_nan, places, -1).max(-1), first)
        if rank == 2 and not ceil_mode and options[3] == (1, 1):
            return nn.max_pool2d(x, *options[:3]), chosen
        return np.take_along_axis(values, np.argmax(values, -1, keepdims=True), -1)[..., 0], chosen

    return rule


def _mean_pool(x: Any, counts: Any, size: Any, stride: Any, padding: Any, *options: Any) -> Any:
    rank, (_, counts_padding, divisor) = len(counts), options
    size, stride, padding = (_for_each_axis(option, rank) for option in (size, stride or size, padding))
    steps = size, stride, padding
    if rank == 2:
        return nn.avg_pool2d(x, *steps, *options)
    totals, ones = _pools(x, counts, *steps, (1,) * rank, 0).sum(-1), numpy.ones(x.shape[-rank:], x.dtype)
    if counts_padding:
        ones, steps = (
            numpy.pad(ones, [(p, p) for p in padding], constant_values=1),
            (size, stride, (0,) * rank),
        )
    return totals / (divisor or _pools(ones, counts, *steps, (1,) * rank, 0).sum(-1))


def _adaptive_mean(x: Any, counts: Any) -> Any:
    """One axis at a time, since a window's ends along one do not depend on the others."""
    for axis, count in zip(range(x.ndim - len(counts), x.ndim), counts, strict=True):
        length, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
        if count == 1 or length % count == 0:
            x = x.reshape(*before, count, length // count, *after).mean(axis + 1)
            continue
        length, steps = operator.index(length), np.arange(operator.index(count))
        starts, ends = steps * length // len(steps), -(-(steps + 1) * length // len(steps))
        spread = (slice(None), *[None] * len(after))
        taps = (
            np.where((starts + tap < ends)[spread], np.take(x, np.minimum(starts + tap, length - 1), axis), 0)
            for tap in range((ends - starts).max())
        )
        x = reduce(operator.add, taps) / (ends - starts).astype(x.dtype)[spread]
    return x


def _interpolate(x: Any, counts: Any, aligns_corners: bool, scales: Any) -> Any:
    """Linear along each of the last axes in turn."""
    for axis, count, scale in zip(range(2, x.ndim), counts, scales, strict=True):
        length, steps = x.shape[axis], numpy.arange(count).astype(x.dtype)
        if aligns_corners:
            places = steps * ((length - 1) / (count - 1) if count > 1 else 0.0)
        else:
            places = np.maximum((steps + 0.5) * (1 / scale if scale else length / count) - 0.5, 0)
        below = np.floor(places)
        share = (places - below).reshape(count, *[1] * (x.ndim - 1 - axis))
        low, high = (numpy.take(x, below.astype(int) + step, axis, mode="clip") for step in (0, 1))
        x = x if count == length else low * (1 - share) + high * share
    return x


@rules("upsample_trilinear3d.default")
def interpolate(out: Out, x: Any, counts: Any, aligns_corners: bool, *scales: Any) -> Any:
    return _interpolate(out.widened(x), counts, aligns_corners, scales)


@rules("upsample_linear1d_backward upsample_trilinear3d_backward")
def interpolate_backward(
    out: Out, dy: Any, counts: Any, shape: Any, aligns_corners: bool, *scales: Any
) -> Any:
    zeros = numpy.zeros(out.shape, dy.dtype)
    return cotangents(lambda x: _interpolate(x, counts, aligns_corners, scales), dy, zeros)[0]


def _add_poolings(rank: int) -> None:
    rules[f"max_pool{rank}d_with_indices"] = _max_pool(rank)

    @rules(f"adaptive_max_pool{rank}d_backward")
    def adaptive_max_backward(out: Out, dy: Any, x: Any, chosen: Any) -> Any:
        channels = math.prod(x.shape[:-rank])
        found = numpy.zeros((channels, math.prod(x.shape[-rank:])), wide(out.dtype))
        places = chosen.reshape(channels, math.prod(chosen.shape[-rank:]))
        np.add.at(found, (numpy.arange(channels)[:, None], places), out.widened(dy).reshape(places.shape))
        return found.reshape(out.shape)

    @rules(f"avg_pool{rank}d")
    def mean(out: Out, x: Any, *options: Any) -> Any:
        return _mean_pool(out.widened(x), out.shape[-rank:], *options)

    @rules(f"avg_pool{rank}d_backward")
    def mean_backward(out: Out, dy: Any, x: Any, *options: Any) -> Any:
        return cotangents(lambda x: _mean_pool(x, dy.shape[-rank:], *options), dy, x)[0]

    @rules(f"_adaptive_avg_pool{rank}d")
    def adaptive(out: Out, x: Any, counts: Any) -> Any:
        return _adaptive_mean(out.widened(x), out.shape[-rank:])

    @rules(f"_adaptive_avg_pool{rank}d_backward")
    def adaptive_backward(out: Out, dy: Any, x: Any) -> Any:
        return cotangents(lambda x: _adaptive_mean(x, dy.shape[-rank:]), dy, x)[0]


_add_poolings(2)
_add_poolings(3)
