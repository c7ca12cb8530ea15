"""Medians, quantiles and percentiles, with or without the NaNs."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from actc.frontend.numpy.checks import require
from actc.frontend.numpy.table import Array, Operand, composite, numpy
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import as_axes, is_surely_below, is_surely_empty, lift
from actc.frontend.tracing.trace import current, located, refuse
from actc.primitives.arithmetic import stop_gradient

_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
"""Hyndman and Fan's alpha and beta."""
_CHOICES = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}
_METHODS = ("linear", "midpoint", "inverted_cdf", *_CHOICES, *_PLOTTING_POSITIONS)


def _as_rows(a: Any, axis: Any) -> tuple[Any, tuple[int, ...]]:
    """The array with the reduced axes as one last axis, and those axes."""
    reduced = as_axes(axis, a.ndim)
    moved, kept = numpy.moveaxis(a, reduced, tuple(range(-len(reduced), 0))), a.ndim - len(reduced)
    return moved.reshape((*moved.shape[:kept], math.prod(moved.shape[kept:]))), reduced


def _neighbours(rows: Any, rank: int) -> list[Any]:
    """The elements of one rank and of the next, from a partition, which is quicker than a sort."""
    parted = numpy.partition(rows.like(stop_gradient(rows.term)), rank)
    found = [parted[..., rank], numpy.min(parted[..., min(rank + 1, rows.shape[-1] - 1) :], axis=-1)]
    if not current().differentiations or not dtypes.is_float(rows.dtype):
        return found
    # Finding each again is much quicker than reversing the partition.
    is_first, is_second = (rows == value[..., None] for value in found)
    first = numpy.argmax(is_first, axis=-1, keepdims=True)
    is_another = is_second & (numpy.arange(rows.shape[-1]) != first)  # If the two tie, each has its share.
    second = numpy.argmax(is_second.astype(np.int32) + is_another, axis=-1, keepdims=True)
    return [numpy.take_along_axis(rows, place, -1)[..., 0] for place in (first, second)]


def _around(rows: Any, position: Any, count: Any, may_be_empty: bool) -> list[Any]:
    """The sorted elements before and after each position, whose leading axes are the quantiles'.

    Rows that the data have left empty give NaN if they may be, and otherwise an `IndexError`."""
    if not lift(position).dims and lift(position).known is not None:
        return _neighbours(rows, int(position))
    before, ordered = numpy.floor(position).astype(np.int64), numpy.sort(rows)
    if may_be_empty and current().decide(rows.dims[-1] - 1) is None:
        ordered = numpy.concatenate([ordered, numpy.full((*rows.shape[:-1], 1), np.nan, rows.dtype)], -1)
    ordered = ordered[(None,) * (before.ndim + 1 - rows.ndim)]
    places = (numpy.clip(place, 0, numpy.maximum(count - 1, 0))[..., None] for place in (before, before + 1))
    return [
        numpy.take_along_axis(ordered, place[(None,) * (ordered.ndim - place.ndim)], -1)[..., 0]
        for place in places
    ]


def _position(q: Any, count: Any, method: str) -> Any:
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return count * q + (alpha + q * (1 - alpha - beta)) - 1
    if method == "midpoint":
        return (numpy.floor((count - 1) * q) + numpy.ceil((count - 1) * q)) / 2
    if method == "inverted_cdf":
        return numpy.ceil(count * q - 1)
    return _CHOICES.get(method, np.positive)((count - 1) * q)


def _blend(before: Any, after: Any, share: Any) -> Any:
    """From the nearer end, as NumPy does."""
    gap = after - before
    return numpy.where(share >= 0.5, after - gap * (1 - share), before + gap * share)


def _finished(found: Any, rows: Any, reduced: tuple[int, ...], skips_nan: bool, keepdims: bool) -> Any:
    found = lift(found)
    if dtypes.is_float(rows.dtype) and not skips_nan:
        found = numpy.where(numpy.isnan(rows).any(-1), np.nan, found)
    leading = found.ndim + 1 - rows.ndim
    return numpy.expand_dims(found, [leading + at for at in reduced]).copy() if keepdims else found.copy()[()]


def _count(rows: Any, skips_nan: bool) -> Any:
    return numpy.count_nonzero(~numpy.isnan(rows), axis=-1) if skips_nan else rows.shape[-1]


def _quantile(
    skips_nan: bool,
    whole: int,
    a: Array,
    q: Operand,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    if method not in _METHODS:
        raise refuse(
            f"A quantile cannot be compiled with method {method!r}.", f"Use one of {', '.join(_METHODS)}."
        )
    given, (rows, reduced) = lift(q), _as_rows(a, axis)
    if is_surely_empty(a) and skips_nan:
        return numpy.nanmean(a, axis, keepdims=keepdims)
    if is_surely_below(rows.dims[-1], 1):
        raise IndexError(located("an empty array has no quantiles"))
    fraction = given if whole == 1 else given / whole
    require(
        (fraction >= 0) & (fraction <= 1),
        f"{'Quantiles' if whole == 1 else 'Percentiles'} must be in the range [0, {whole}]",
    )
    count = _count(rows, skips_nan)
    fraction = fraction[(..., *[None] * (rows.ndim - 1))] if lift(fraction).dims else fraction
    exact = lift(fraction) if lift(fraction).dtype == np.float32 else lift(fraction).astype(float)
    position = numpy.clip(lift(_position(exact, count, method)).astype(float), 0, numpy.maximum(count - 1, 0))
    before, after = _around(rows, position, count, skips_nan and dtypes.is_float(a.dtype))
    is_whole_number = method == "linear" and whole == 1 and given.dtype.kind != "f"
    if method in (*_CHOICES, "inverted_cdf") or is_whole_number:
        return _finished(before, rows, reduced, skips_nan, keepdims)
    is_weak = given.weak and dtypes.is_float(a.dtype)
    dtype = a.dtype if is_weak else dtypes.promote(a.dtype, lift(fraction).dtype)
    share = lift(position - numpy.floor(position)).astype(dtype)
    return _finished(
        _blend(before.astype(dtype), after.astype(dtype), share), rows, reduced, skips_nan, keepdims
    )


def _median(
    skips_nan: bool, a: Array, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    if is_surely_empty(a):
        return numpy.mean(a, axis, keepdims=keepdims)
    rows, reduced = _as_rows(a if dtypes.is_inexact(a.dtype) else a.astype(float), axis)
    count = _count(rows, skips_nan)
    before, after = _around(rows, (count - 1) // 2, count, may_be_empty=True)
    is_odd = numpy.asarray(count) % 2 == 1  # As a size, its parity would be fixed for the program.
    return _finished(numpy.where(is_odd, before, (before + after) / 2), rows, reduced, skips_nan, keepdims)


for _prefix in ("", "nan"):
    composite(getattr(np, f"{_prefix}median"))(partial(_median, bool(_prefix)))
    composite(getattr(np, f"{_prefix}quantile"))(partial(_quantile, bool(_prefix), 1))
    composite(getattr(np, f"{_prefix}percentile"))(partial(_quantile, bool(_prefix), 100))
