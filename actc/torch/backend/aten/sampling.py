"""`grid_sample`, in two or three dimensions."""

from __future__ import annotations

import itertools
import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from actc.frontend.numpy.table import numpy
from actc.torch.backend.aten.table import Out, Table, cotangents

rules = Table()
_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_KEYS = -0.75
"""The parameter of the cubic kernel (Keys, 1981) that PyTorch uses."""


def _padded(place: Any, length: Any, padding: int, aligns_corners: bool) -> Any:
    """The place in the image that stands for one outside it. At an edge it has no gradient."""
    if padding == _ZEROS:
        return place
    if padding == _REFLECTION:
        low, span = (0, length - 1) if aligns_corners else (-0.5, length)
        turned = abs(place - low) % (2 * span) if span > 0 else place * 0
        place = np.where(turned < span, turned, 2 * span - turned) + low
    return np.where(place <= 0, 0, np.where(place >= length - 1, length - 1, place))


def _cubic(distance: Any, is_near: bool) -> Any:
    if is_near:
        return ((_KEYS + 2) * distance - (_KEYS + 3)) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * _KEYS


def _taps(share: Any, length: Any, mode: int, padding: int, aligns_corners: bool) -> list[tuple[Any, Any]]:
    """Places along one axis, and their weights, for a coordinate from -1 to 1."""
    place = (share + 1) / 2 * (length - 1) if aligns_corners else ((share + 1) * length - 1) / 2
    place = place if mode == _CUBIC else _padded(place, length, padding, aligns_corners)
    if mode == _NEAREST:
        return [(np.rint(place), 1)]
    below = np.floor(place)
    rest = place - below
    if mode == _LINEAR:
        return [(below, 1 - rest), (below + 1, rest)]
    return [
        (_padded(below + step, length, padding, aligns_corners), _cubic(distance, step in (0, 1)))
        for step, distance in zip(range(-1, 3), (1 + rest, rest, 1 - rest, 2 - rest), strict=True)
    ]


def _sample(x: Any, grid: Any, *options: Any) -> Any:
    """A grid's coordinates start from the image's last axis."""
    lengths = x.shape[2:]
    sides = [_taps(grid[..., -1 - at], length, *options) for at, length in enumerate(lengths)]
    examples = numpy.arange(x.shape[0]).reshape(-1, *[1] * len(lengths))
    pixels = np.moveaxis(x, 1, -1)

    def one_corner(*taps: tuple[Any, Any]) -> Any:
        places, weights = zip(*taps, strict=True)
        tests = ((place >= 0) & (place < length) for place, length in zip(places, lengths, strict=True))
        is_inside = reduce(operator.and_, tests)
        found = pixels[(examples, *(np.where(is_inside, place, 0).astype(np.int64) for place in places))]
        return np.where(
            is_inside[..., None], found * numpy.asarray(math.prod(weights), x.dtype)[..., None], 0
        )

    return np.moveaxis(reduce(operator.add, itertools.starmap(one_corner, itertools.product(*sides))), -1, 1)


@rules("grid_sampler_2d grid_sampler_3d")
def sample(out: Out, x: Any, grid: Any, *options: Any) -> Any:
    return _sample(out.widened(x), out.widened(grid), *options)


@rules("grid_sampler_2d_backward grid_sampler_3d_backward")
def sample_backward(out: Out, dy: Any, x: Any, grid: Any, *options: Any) -> Any:
    return cotangents(lambda x, grid: _sample(x, grid, *options[:3]), dy, x, grid)
