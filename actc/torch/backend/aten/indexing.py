"""Gathers and scatters at positions that are data."""

from __future__ import annotations

from typing import Any

import numpy as np

from actc.frontend.numpy.checks import require
from actc.frontend.numpy.indexing import checked
from actc.frontend.numpy.table import numpy
from actc.frontend.tracing.operands import lift
from actc.torch.backend.aten.table import Out, Table, converted
from actc.torch.backend.aten.views import along, with_items

rules = Table()
_COMBINERS: dict[str, Any] = {
    "add": np.add,
    "amax": np.maximum,
    "amin": np.minimum,
    "mean": np.add,
    "multiply": np.multiply,
    "prod": np.multiply,
    "sum": np.add,
}


def from_start(index: Any, x: Any, dim: int) -> Any:
    """Only Python's own indexing counts from the end in PyTorch."""
    checked(lift(index), x.dims[dim], dim % x.ndim, wraps=False)
    return index


def _subscripts(indices: list[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if x is None else x.astype(bool) if x.dtype == np.uint8 else x for x in indices)


def _combined(x: Any, index: Any, values: Any, combiner: Any) -> Any:
    changed = x.copy()
    combiner.at(changed, index, converted(values, x.dtype))
    return changed


def _places(x: Any, dim: int, index: Any) -> tuple[Any, ...]:
    """The subscripts of x that `gather` reads and `scatter` writes."""
    places = [numpy.arange(n).reshape(n, *[1] * (index.ndim - 1 - at)) for at, n in enumerate(index.shape)]
    places[dim] = from_start(index, x, dim)
    return tuple(places)


def _corner(source: Any, index: Any) -> Any:
    return source[tuple(slice(size) for size in index.shape)] if np.ndim(source) else source


@rules("index")
def index(out: Out, x: Any, indices: list[Any]) -> Any:
    return x[_subscripts(indices)]


@rules("index_put")
def index_put(out: Out, x: Any, indices: list[Any], values: Any, accumulate: bool) -> Any:
    if accumulate:
        return _combined(out.widened(x), _subscripts(indices), values, np.add)
    return with_items(x, _subscripts(indices), values)


@rules("embedding")
def embedding(out: Out, table: Any, index: Any, *_: Any) -> Any:
    return table[from_start(index, table, 0)]


@rules("index_select")
def index_select(out: Out, x: Any, dim: int, index: Any) -> Any:
    x = np.atleast_1d(x)
    return x[along(x, dim, from_start(index.ravel(), x, dim))].reshape(out.shape)


@rules("gather")
def gather(out: Out, x: Any, dim: int, index: Any, is_sparse: bool) -> Any:
    if index.size == 0:
        return numpy.zeros(out.shape, out.dtype)
    x, index = np.atleast_1d(x), np.atleast_1d(index)
    return x[_places(x, dim, index)].reshape(out.shape)


@rules("scatter")
def scatter(out: Out, x: Any, dim: int, index: Any, source: Any, reduce: str | None = None) -> Any:
    if index.size == 0:
        return x
    x, index = np.atleast_1d(x), np.atleast_1d(index)
    places, values = _places(x, dim, index), _corner(source, index)
    if reduce is None:
        return with_items(x, places, values).reshape(out.shape)
    return _combined(out.widened(x), places, values, _COMBINERS[reduce]).reshape(out.shape)


@rules("scatter_add")
def scatter_add(out: Out, x: Any, dim: int, index: Any, source: Any) -> Any:
    return scatter(out, x, dim, index, source, "add")


@rules("scatter_reduce")
def scatter_reduce(out: Out, x: Any, dim: int, index: Any, source: Any, reduce: str, with_own: bool) -> Any:
    if not with_own:
        # Any one of the values is a start that a maximum or a minimum can take twice.
        x = scatter(out, x, dim, index, {"amax": source, "amin": source, "prod": 1}.get(reduce, 0))
    totals = scatter(out, x, dim, index, source, reduce)
    if reduce != "mean":
        return totals
    counts = np.maximum(scatter(out, numpy.full(out.shape, int(with_own)), dim, index, 1, "add"), 1)
    return totals // counts if out.dtype.kind in "iu" else totals / counts


@rules("masked_scatter")
def masked_scatter(out: Out, x: Any, mask: Any, source: Any) -> Any:
    mask = numpy.broadcast_to(mask, out.shape)
    require(
        mask.sum() <= source.size, "masked_scatter's source has fewer elements than its mask", RuntimeError
    )
    if source.size == 0:
        return numpy.broadcast_to(x, out.shape)
    places = np.clip(np.cumsum(mask).reshape(out.shape) - 1, 0, source.size - 1)
    return np.where(mask, source.ravel()[places], x)


@rules("masked_scatter_backward")
def masked_scatter_backward(out: Out, dy: Any, mask: Any, shape: Any) -> Any:
    dy, mask = (x.ravel() for x in numpy.broadcast_arrays(dy, mask))
    count = out.size_of(out.first.numel())
    places = np.where(mask, np.cumsum(mask) - 1, count)  # The rest go to a spare element.
    return with_items(numpy.zeros(count + 1, out.dtype), places, dy)[:count].reshape(out.shape)


@rules("nonzero")
def nonzero(out: Out, x: Any) -> Any:
    return numpy.argwhere(x)


@rules("searchsorted")
def searchsorted(out: Out, edges: Any, x: Any, is_int32: bool, right: bool, side: Any, sorter: Any) -> Any:
    x, is_right = numpy.asarray(x), right or side == "right"
    if not x.ndim and x.dtype.kind == "f" and edges.dtype.kind in "fV":  # A scalar takes the tensor's type.
        x = x.astype(edges.dtype)
    edges = edges if sorter is None else np.take_along_axis(edges, sorter, -1)
    if edges.ndim == 1:
        return numpy.searchsorted(edges, x, "right" if is_right else "left")
    edges, x = edges[..., None, :], x[..., None]
    return np.sum(~(edges > x) if is_right else ~(edges >= x), -1)


@rules("bucketize")
def bucketize(out: Out, x: Any, edges: Any, is_int32: bool, right: bool) -> Any:
    return searchsorted(out, edges, x, is_int32, right, None, None)
