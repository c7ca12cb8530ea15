"""Reductions, running totals, sorts, products of matrices and transforms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from actc.frontend.numpy.table import numpy
from actc.torch.backend.aten.table import Lacking, Out, Rule, Table, converted, cotangents, wide
from actc.torch.backend.aten.views import along

rules = Table()


def _axes(x: Any, dims: Any) -> tuple[int, ...]:
    """No dimensions stand for all, and a tensor with none may be reduced along 0."""
    listed = [dims] if type(dims) is int else dims
    return tuple(dim % x.ndim for dim in listed) if listed and x.ndim else tuple(range(x.ndim))


def _reduction(function: Callable[..., Any]) -> Rule:
    def rule(out: Out, x: Any, dims: Any = None, keepdim: bool = False) -> Any:
        x = out.widened(converted(x, out.dtype))
        return np.reshape(function(x, _axes(x, dims)), out.shape)

    return rule


for _names, _function in {
    "sum": np.sum,
    "mean": np.mean,
    "prod": np.prod,
    "amax max": np.max,
    "amin min": np.min,
}.items():
    rules(_names)(_reduction(_function))


@rules("any")
def any_of(out: Out, x: Any, dims: Any = None, keepdim: bool = False) -> Any:
    return np.reshape(np.any(x, () if dims == [] else _axes(x, dims)), out.shape)


@rules("var_mean")
def variance_and_mean(out: Out, x: Any, dims: Any, correction: Any, keepdim: bool) -> Any:
    x, axes = converted(x, wide(x.dtype)), _axes(x, dims)
    mean, count = np.mean(x, axes, keepdims=True), math.prod(x.shape[axis] for axis in axes)
    freedom = count - (1 if correction is None else correction)
    squares = np.sum(np.real((x - mean) * np.conjugate(x - mean)), axes)
    return np.reshape(squares / (freedom if freedom > 0 else 0), out.shape), np.reshape(mean, out.shape)


@rules("var.correction")
def variance(out: Out, *arguments: Any) -> Any:
    return variance_and_mean(out, *arguments)[0]


def _position(function: Callable[..., Any]) -> Rule:
    return lambda out, x, dim, keepdim: np.reshape(function(np.atleast_1d(x), dim), out.shape)


def _with_position(name: str) -> Rule:
    return lambda out, *arguments: (rules[f"a{name}"](out, *arguments), rules[f"arg{name}"](out, *arguments))


def _running(function: Callable[..., Any]) -> Rule:
    def rule(out: Out, x: Any, dim: int) -> Any:
        terms = np.atleast_1d(out.widened(x))
        if out.dtype in (np.float32, np.complex64) and out.first.device.type == "cpu":
            # As PyTorch's own does.
            terms = terms.astype(np.result_type(terms.dtype, float))
        return function(terms, dim).reshape(out.shape)

    return rule


rules.update(argmax=_position(np.argmax), argmin=_position(np.argmin))
rules.update({"max.dim": _with_position("max"), "min.dim": _with_position("min")})
rules.update(cumsum=_running(np.cumsum), cumprod=_running(np.cumprod))


def _order(x: Any, dim: int, descending: bool) -> Any:
    """Equal elements keep their order in either direction."""
    if not descending:
        return np.argsort(x, dim, kind="stable")
    return x.shape[dim] - 1 - np.flip(np.argsort(np.flip(x, dim), dim, kind="stable"), dim)


@rules("sort.default")
def sort(out: Out, x: Any, dim: int, descending: bool) -> Any:
    x = np.atleast_1d(x)
    order = _order(x, dim, descending)
    return np.take_along_axis(x, order, dim).reshape(out.shape), order.reshape(out.shape)


@rules("sort.stable")
def sort_stably(out: Out, x: Any, stable: Any, dim: int, descending: bool) -> Any:
    return sort(out, x, dim, descending)


@rules("topk")
def topk(out: Out, x: Any, count: Any, dim: int, largest: bool, is_sorted: bool) -> Any:
    x = np.atleast_1d(x)
    order = _order(x, dim, largest)[along(x, dim, slice(count))]
    return np.take_along_axis(x, order, dim).reshape(out.shape), order.reshape(out.shape)


@rules("kthvalue")
def kth_value(out: Out, x: Any, count: Any, dim: int, keepdim: bool) -> Any:
    x = np.atleast_1d(x)
    place = _order(x, dim, False)[along(x, dim, slice(count - 1, count))]
    return np.take_along_axis(x, place, dim).reshape(out.shape), place.reshape(out.shape)


@rules("median.dim")
def median(out: Out, x: Any, dim: int, keepdim: bool) -> Any:
    """The lower of two middle elements, or the first NaN."""
    x = np.atleast_1d(x)
    middle = kth_value(out, x, (x.shape[dim] + 1) // 2, dim, keepdim)
    has_nan, first_nan = (function(x != x, dim).reshape(out.shape) for function in (np.any, np.argmax))
    value = np.where(has_nan, math.nan, middle[0]) if x.dtype.kind in "fV" else middle[0]
    return value, np.where(has_nan, first_nan, middle[1])


@rules("median.default")
def median_of_all(out: Out, x: Any) -> Any:
    return median(out, x.ravel(), 0, False)[0] if x.size else np.float32(math.nan)


def _running_best(function: np.ufunc) -> Rule:
    def rule(out: Out, x: Any, dim: int) -> Any:
        """The last of equals wins."""
        x = np.atleast_1d(out.widened(x))
        best, steps = function.accumulate(x, dim), numpy.arange(x.shape[dim])
        is_new = (x == best) | (x != x)
        places = np.maximum.accumulate(
            np.where(is_new, steps.reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim)), 0), dim
        )
        return best.reshape(out.shape), places.reshape(out.shape)

    return rule


rules.update(cummax=_running_best(np.maximum), cummin=_running_best(np.minimum))


@rules("mm bmm")
def product(out: Out, a: Any, b: Any) -> Any:
    out.require_one_type()
    return out.widened(a) @ out.widened(b)


@rules("addmm")
def add_product(out: Out, bias: Any, a: Any, b: Any, beta: Any, alpha: Any) -> Any:
    y = product(out, a, b) if alpha == 1 else product(out, a, b) * out.widened(alpha)
    if beta == 0:  # Even a NaN is ignored.
        return y
    return y + (out.widened(bias) if beta == 1 else out.widened(bias) * out.widened(beta))


@rules("addbmm")
def add_products(out: Out, bias: Any, a: Any, b: Any, beta: Any, alpha: Any) -> Any:
    terms = a.shape[0] * a.shape[2]
    return add_product(
        out, bias, a.swapaxes(0, 1).reshape(a.shape[1], terms), b.reshape(terms, b.shape[2]), beta, alpha
    )


@rules("histc")
def histogram(out: Out, x: Any, bins: int, low: Any, high: Any) -> Any:
    if low >= high:
        raise Lacking("without a range")
    x = out.widened(x).ravel()
    is_inside = (x >= low) & (x <= high)
    places = np.where(is_inside, np.minimum((x - low) * bins / (high - low), bins - 1), bins).astype(int)
    counts = numpy.zeros(bins + 1, np.int64)
    np.add.at(counts, places, 1)
    return counts[:bins]


def _distances(differences: Any, power: float) -> Any:
    return numpy.linalg.vector_norm(differences, axis=-1, ord=power)


@rules("_cdist_forward")
def all_distances(out: Out, a: Any, b: Any, power: float, mode: Any) -> Any:
    return _distances(a[..., :, None, :] - b[..., None, :, :], power)


@rules("_pdist_forward")
def pair_distances(out: Out, x: Any, power: float) -> Any:
    first, second = np.triu_indices(int(x.shape[0]), 1)
    return _distances(x[first] - x[second], power)


def _require_finite(power: float) -> None:
    if math.isinf(power):  # PyTorch gives the whole cotangent to each of the largest, if they tie.
        raise Lacking("with an infinite power")


@rules("_cdist_backward")
def all_distances_backward(out: Out, dy: Any, a: Any, b: Any, power: float, _: Any) -> Any:
    _require_finite(power)
    a = numpy.broadcast_to(a, out.shape)
    return cotangents(lambda a: all_distances(out, a, out.widened(b), power, None), dy, a)[0]


@rules("_pdist_backward")
def pair_distances_backward(out: Out, dy: Any, x: Any, power: float, _: Any) -> Any:
    _require_finite(power)
    return cotangents(lambda x: pair_distances(out, x, power), dy, x)[0]


def _norm(divisions: int, is_forward: bool) -> Any:
    """ATen numbers the divisors 1, the root of the length, and the length."""
    return ("backward", "ortho", "forward")[divisions if is_forward else 2 - divisions]


@rules("_fft_r2c")
def real_transform(out: Out, x: Any, dims: list[int], divisions: int, is_halved: bool) -> Any:
    return (np.fft.rfftn if is_halved else np.fft.fftn)(x, axes=dims, norm=_norm(divisions, True))


@rules("_fft_c2r")
def inverse_real_transform(out: Out, x: Any, dims: list[int], divisions: int, length: Any) -> Any:
    return np.fft.irfftn(x, [out.shape[dim] for dim in dims], dims, _norm(divisions, False))


@rules("_fft_c2c")
def transform(out: Out, x: Any, dims: list[int], divisions: int, is_forward: bool) -> Any:
    return (np.fft.fftn if is_forward else np.fft.ifftn)(x, axes=dims, norm=_norm(divisions, is_forward))
