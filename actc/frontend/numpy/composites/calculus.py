"""Differences, integrals, convolutions and grids, and the products of vectors."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from actc.frontend.numpy.checks import require
from actc.frontend.numpy.composites.searching import looked_up
from actc.frontend.numpy.table import Array, DType, Operand, Sizes, composite, numpy
from actc.frontend.numpy.ufuncs import pointwise
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import as_array, as_axes, floating, lift
from actc.frontend.tracing.trace import current, located, refuse
from actc.primitives import cardinal
from actc.primitives.term import apply


def _even_slopes(f: Any, step: Any, edge_order: int) -> list[Any]:
    inside = (f[..., 2:] - f[..., :-2]) / (2.0 * step)
    if edge_order == 1:
        return [(f[..., 1:2] - f[..., :1]) / step, inside, (f[..., -1:] - f[..., -2:-1]) / step]
    first = -1.5 / step * f[..., :1] + 2.0 / step * f[..., 1:2] - 0.5 / step * f[..., 2:3]
    return [first, inside, 0.5 / step * f[..., -3:-2] - 2.0 / step * f[..., -2:-1] + 1.5 / step * f[..., -1:]]


def _end_slope(f: Any, near: Any, far: Any) -> Any:
    """That of the parabola through the first three points, at the first."""
    first = -(2.0 * near + far) / (near * (near + far)) * f[..., :1]
    return first + (near + far) / (near * far) * f[..., 1:2] - near / (far * (near + far)) * f[..., 2:3]


def _uneven_slopes(f: Any, steps: Any, edge_order: int) -> list[Any]:
    before, after = steps[:-1], steps[1:]
    # Where all steps are equal NumPy leaves the centre out, so it does not spread a NaN.
    centre = numpy.where(numpy.all(steps == steps[0]) & ~numpy.isfinite(f[..., 1:-1]), 0, f[..., 1:-1])
    inside = -after / (before * (before + after)) * f[..., :-2] + (after - before) / (before * after) * centre
    inside = inside + before / (after * (before + after)) * f[..., 2:]
    if edge_order == 1:
        return [(f[..., 1:2] - f[..., :1]) / steps[0], inside, (f[..., -1:] - f[..., -2:-1]) / steps[-1]]
    return [_end_slope(f, steps[0], steps[1]), inside, _end_slope(f[..., ::-1], -steps[-1], -steps[-2])]


@composite(np.gradient, is_rehearsed=False)
def _gradient(f: Array, *varargs: Operand, axis: Any = None, edge_order: int = 1) -> Any:
    axes, spacings = as_axes(axis, f.ndim), [lift(x) for x in varargs or [1.0]]
    spacings = spacings * len(axes) if len(spacings) == 1 and not spacings[0].dims else spacings
    if len(spacings) != len(axes):
        raise TypeError(located("np.gradient takes one spacing for each axis"))
    need = "np.gradient needs an edge_order of at most 2, and one element more than that"
    if edge_order > 2 or not all(current().expects(f.dims[at] - edge_order - 1, need) for at in axes):
        raise ValueError(located(need))
    vectors = [(at, x) for at, x in zip(axes, spacings, strict=True) if x.dims]
    if any(x.ndim != 1 or not current().agree(x.dims[0], f.dims[at]) for at, x in vectors):
        raise ValueError(located("distances must be scalars, or vectors as long as their axes"))
    values, slopes = f.astype(float) if f.dtype.kind in "iu" else f, list[Any]()
    for at, spacing in zip(axes, spacings, strict=True):
        rows = numpy.moveaxis(values, at, -1)

        if spacing.dims:
            pieces = _uneven_slopes(
                rows, numpy.diff(spacing.astype(float) if spacing.dtype.kind in "iu" else spacing), edge_order
            )
        else:
            pieces = _even_slopes(rows, spacing, edge_order)
        slopes.append(numpy.concatenate([numpy.moveaxis(x.astype(values.dtype), -1, at) for x in pieces], at))
    return slopes[0] if len(axes) == 1 else tuple(slopes)


@composite(np.trapezoid, is_rehearsed=False)
def _trapezoid(y: Array, x: Array | None = None, dx: Operand = 1.0, axis: int = -1) -> Any:
    if x is not None and not x.dims:
        raise ValueError(located("x must have at least one axis"))
    if not -y.ndim <= operator.index(axis) < y.ndim:
        raise IndexError(located(f"axis {axis} is out of bounds for array of dimension {y.ndim}"))
    before = (slice(None),) * (axis % y.ndim)
    if x is not None:
        dx = (
            numpy.diff(x)[(..., *[None] * (y.ndim - 1 - len(before)))]
            if x.ndim == 1
            else numpy.diff(x, axis=axis)
        )
    return numpy.sum(dx * (y[(*before, slice(1, None))] + y[(*before, slice(-1))]) / 2.0, axis)


@composite(np.ediff1d)
def _ediff1d(ary: Array, to_end: Array | None = None, to_begin: Array | None = None) -> Any:
    flat = ary.ravel()
    pieces = (to_begin, flat[1:] - flat[:-1], to_end)
    return numpy.concatenate([x.ravel().astype(ary.dtype) for x in pieces if x is not None])


@composite(np.unwrap)
def _unwrap(p: Array, discont: Operand = None, axis: int = -1, *, period: Operand = 2 * math.pi) -> Any:
    rows = numpy.moveaxis(p, axis, -1)
    steps = numpy.diff(rows)
    dtype = numpy.result_type(steps, period)
    if not dtypes.is_float(dtype):
        raise refuse("np.unwrap cannot be compiled for a period that is an integer.", "Pass it as a float.")
    wrapped = (steps + period / 2) % period - period / 2
    wrapped = numpy.where((wrapped == -period / 2) & (steps > 0), period / 2, wrapped)
    turns = numpy.where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    pieces = [rows[..., :1], rows[..., 1:] + numpy.cumsum(turns, -1)]
    return numpy.moveaxis(numpy.concatenate([x.astype(dtype) for x in pieces], -1), -1, axis)


def _overhanging(a: Any, taps: Any, starts: Any) -> Any:
    """The sums of the windows that start at these places, and leave the array. No tap meets a padded zero."""
    places = starts[:, None] + numpy.arange(taps.shape[0])
    products = numpy.where((places >= 0) & (places < a.shape[0]), looked_up(a, places) * taps, False)
    return numpy.sum(products, -1, a.dtype)


def _slid(a: Any, taps: Any, mode: Any) -> Any:
    """The sums of the products of the taps with each window of an array that is no shorter."""
    a, taps = (x.astype(dtypes.promote(a.dtype, taps.dtype)) for x in (a, taps))
    count = taps.shape[0]
    inside = numpy.lib.stride_tricks.sliding_window_view(a, count) @ taps
    if mode in ("valid", 0):
        return inside
    before, after = (count - 1, count - 1) if mode in ("full", 2) else (count // 2, (count - 1) // 2)
    head = _overhanging(a, taps, numpy.arange(before) - before)
    return numpy.concatenate([head, inside, _overhanging(a, taps, numpy.arange(after) + inside.shape[0])])


@composite(np.convolve)
def _convolve(a: Array, v: Array, mode: Any = "full") -> Any:
    a, v = numpy.atleast_1d(a, v)
    return _slid(v, a[::-1], mode) if v.shape[0] > a.shape[0] else _slid(a, v[::-1], mode)


@composite(np.correlate)
def _correlate(a: Array, v: Array, mode: Any = "valid") -> Any:
    return _slid(v.conj(), a, mode)[::-1].copy() if v.shape[0] > a.shape[0] else _slid(a, v.conj(), mode)


@composite(np.cross, is_rehearsed=False)
def _cross(a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    if not a.dims or not b.dims:
        raise ValueError(located("At least one array has zero dimension"))
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    dtype = dtypes.promote(a.dtype, b.dtype)
    u, v = (
        list(numpy.moveaxis(x, operator.index(at), 0).astype(dtype)) for x, at in ((a, axisa), (b, axisb))
    )
    if dtype.kind == "b":
        raise TypeError(located("booleans cannot be subtracted"))
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError(located("incompatible dimensions for cross product (dimension must be 2 or 3)"))

    def component(i: int, j: int) -> Any:
        has_first, has_second = i < len(u) and j < len(v), j < len(u) and i < len(v)
        return (
            u[i] * v[j] - u[j] * v[i]
            if has_first and has_second
            else u[i] * v[j]
            if has_first
            else -(u[j] * v[i])
        )

    if len(u) == len(v) == 2:
        return numpy.asarray(component(0, 1))
    parts = numpy.broadcast_arrays(component(1, 2), component(2, 0), component(0, 1))
    return numpy.moveaxis(numpy.stack(parts, -1), -1, axisc)


@composite(np.kron)
def _kron(a: Array, b: Array) -> Any:
    rank = max(a.ndim, b.ndim)
    if not a.dims or not b.dims:
        return a * b
    left, right = (x[(None,) * (rank - x.ndim)] for x in (a, b))
    products = left[(slice(None), None) * rank] * right[(None, slice(None)) * rank]
    return products.reshape([m * n for m, n in zip(left.shape, right.shape, strict=True)]).copy()


@composite(np.logspace)
def _logspace(
    start: Operand,
    stop: Operand,
    num: Sizes = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: DType = None,
    axis: int = 0,
) -> Any:
    if lift(base).dims:
        raise refuse(
            "np.logspace cannot be compiled with an array as its base.", "Write base ** np.linspace(...)."
        )
    points = numpy.power(base, numpy.linspace(start, stop, num, endpoint, axis=axis))
    return points if dtype is None else points.astype(dtype)


@composite(np.geomspace)
def _geomspace(
    start: Array, stop: Array, num: Sizes = 50, endpoint: bool = True, dtype: DType = None, axis: int = 0
) -> Any:
    require((start != 0) & (stop != 0), "Geometric sequence cannot include zero")
    common = dtypes.promote(start.dtype, stop.dtype, dtypes.FLOAT64, *[dtype] * (dtype is not None))
    sign = numpy.sign(start.astype(common))
    first, last = (as_array(end.astype(common) / sign) for end in (start, stop))
    points = numpy.logspace(numpy.log10(first), numpy.log10(last), num, endpoint, dtype=common)
    points[-1:] = last if endpoint else points[-1:]
    points[:1] = first
    return numpy.moveaxis(points * sign, 0, axis).astype(common if dtype is None else dtype)


@composite(np.sinc)
def _sinc(x: Array) -> Any:
    if x.dtype.kind == "c":
        return numpy.where(x == 0, 1, numpy.sin(math.pi * x) / (math.pi * x))[()]
    return pointwise(cardinal.sinc, [x if dtypes.is_float(x.dtype) else x.astype(float)])


@composite(np.i0)
def _i0(x: Array) -> Any:
    return pointwise(partial(apply, "i0"), [x if dtypes.is_float(x.dtype) else x.astype(float)])


def _is_infinite(infinity: float, x: Array) -> Any:
    return x.astype(floating(x.dtype)) == infinity


composite(np.isposinf)(partial(_is_infinite, math.inf))
composite(np.isneginf)(partial(_is_infinite, -math.inf))
