"""Functions of positions and of bits."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from actc.frontend.numpy.checks import require
from actc.frontend.numpy.table import (
    Array,
    Arrays,
    Indices,
    Operand,
    Sizes,
    composite,
    numpy,
    plain_type,
    rule,
)
from actc.frontend.tracing.operands import as_array, as_axis, as_shape
from actc.frontend.tracing.trace import located
from actc.frontend.tracing.traced import Traced


def sizes_of(shape: Any) -> list[Any]:
    return [Traced.of_size(size) for size in as_shape(shape)]


@composite(np.unravel_index)
def _unravel_index(indices: Indices, shape: Sizes, order: Any = "C") -> Any:
    sizes, way = sizes_of(shape), 1 if order in ("F", "f") else -1
    rest, found = indices.astype(np.int64), list[Any]()
    require((rest >= 0) & (rest < math.prod(sizes)), "an index is out of bounds for an array of this size")
    for size in sizes[::way]:
        rest, position = numpy.divmod(rest, size)
        found.append(position)
    return tuple(found[::way])


def brought_inside(
    positions: Any, size: Any, mode: Any, message: str, kind: type[Exception] = ValueError
) -> Any:
    positions = positions.astype(np.int64)
    if mode in ("wrap", "clip"):
        return positions % size if mode == "wrap" else numpy.clip(positions, 0, size - 1)
    require((positions >= 0) & (positions < size), message, kind)
    return positions


@composite(np.ravel_multi_index, is_rehearsed=False)
def _ravel_multi_index(multi_index: Arrays, dims: Sizes, mode: Any = "raise", order: Any = "C") -> Any:
    sizes = sizes_of(dims)
    miniatures = [np.zeros((), x.dtype) for x in multi_index]
    np.ravel_multi_index(miniatures, [1] * len(sizes), mode, order)  # NumPy's checks.
    modes, flat = [mode] * len(sizes) if type(mode) is str else mode, np.int64(0)
    for positions, size, own in list(zip(numpy.broadcast_arrays(*multi_index), sizes, modes, strict=True))[
        :: -1 if order in ("F", "f") else 1
    ]:
        flat = flat * size + brought_inside(positions, size, own, "invalid entry in coordinates array")
    return flat


@composite(np.ix_)
def _ix(*args: Operand) -> Any:
    given = [as_array(numpy.zeros(0, int) if type(x) in (list, tuple) and not x else x) for x in args]
    lines = [numpy.flatnonzero(x) if x.dtype == bool else x for x in given]
    return tuple(x[(*[None] * at, slice(None), *[None] * (len(args) - 1 - at))] for at, x in enumerate(lines))


@composite(np.diag_indices_from)
def _diag_indices_from(arr: Array) -> Any:
    return numpy.diag_indices(operator.index(arr.shape[0]), arr.ndim)


def _triangle_indices(name: str, arr: Array, k: int = 0) -> Any:
    return getattr(numpy, name)(operator.index(arr.shape[0]), k, operator.index(arr.shape[1]))


composite(np.tril_indices_from)(partial(_triangle_indices, "tril_indices"))
composite(np.triu_indices_from)(partial(_triangle_indices, "triu_indices"))


def _shifts(bitorder: str) -> Any:
    return numpy.arange(8, dtype=np.uint8)[:: 1 if bitorder.startswith("l") else -1]


def _lines(a: Any, axis: Any) -> tuple[Any, int]:
    a = a.ravel() if axis is None or not a.dims else a
    return numpy.moveaxis(a, at := as_axis(axis or 0, a.ndim), -1), at


@composite(np.packbits)
def _packbits(a: Array, axis: Any = None, *, bitorder: str = "big") -> Any:
    lines, at = _lines(a != 0, axis)
    count = (lines.shape[-1] + 7) // 8
    padded = numpy.pad(lines, [*[(0, 0)] * (lines.ndim - 1), (0, 8 * count - lines.shape[-1])])
    bits = padded.reshape((*lines.shape[:-1], count, 8)).astype(np.uint8)
    return numpy.moveaxis(numpy.sum(bits << _shifts(bitorder), -1, np.uint8), -1, at)


@composite(np.unpackbits, is_rehearsed=False)
def _unpackbits(a: Array, axis: Any = None, count: Any = None, bitorder: Any = "big") -> Any:
    np.unpackbits(
        np.ones((1,) * a.ndim, a.dtype), axis, count and operator.index(count) * 0, bitorder
    )  # NumPy's checks.
    lines, at = _lines(a, axis)
    bits = (lines[..., None] >> _shifts(bitorder) & 1).reshape((*lines.shape[:-1], 8 * lines.shape[-1]))
    if count is not None and -count > bits.shape[-1]:
        raise ValueError(located("-count larger than number of elements"))
    missing = 0 if count is None else max(count - bits.shape[-1], 0)
    return numpy.moveaxis(numpy.pad(bits[..., :count], [*[(0, 0)] * (lines.ndim - 1), (0, missing)]), -1, at)


@rule(np.can_cast, is_rehearsed=False)
def _can_cast(from_: Array, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(from_.dtype, plain_type(to), casting)
