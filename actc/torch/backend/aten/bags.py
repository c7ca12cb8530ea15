"""Embedding bags."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from actc.frontend.numpy.checks import require
from actc.frontend.numpy.table import numpy
from actc.torch.backend.aten.indexing import from_start
from actc.torch.backend.aten.table import Lacking, Out, Table

rules = Table()
_SUM, _MEAN, _MAX = range(3)


def _bags(indices: Any, offsets: Any, count: Any, padding: int) -> tuple[Any, Any]:
    """The bag of each index, and each bag's size. A spare last bag takes the indices that are in none."""
    starts = numpy.zeros(indices.shape[0] + 1, np.int64)
    np.add.at(starts, np.clip(offsets, 0, indices.shape[0]), 1)
    found = np.cumsum(starts[:-1]) - 1
    bags = np.where((indices == padding) | (found < 0), count, np.minimum(found, count))
    sizes = numpy.zeros(count + 1, np.int64)
    np.add.at(sizes, bags, 1)
    return bags, sizes


def _with_spare_bag(x: Any) -> Any:
    return numpy.pad(x, ((0, 1), (0, 0)))


@rules("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    out: Out, table: Any, indices: Any, offsets: Any, _: bool, mode: int, is_sparse: bool, *options: Any
) -> Any:
    """The further results are for PyTorch's reverse pass, which takes sparse gradients. Of those the rules below use only the last."""
    (weights, _, padding), (count, width) = options, out.shape
    are_in_order = (
        (offsets[:1] == 0).all() & (offsets[:-1] <= offsets[1:]).all() & (offsets <= indices.shape[0]).all()
    )
    require(are_in_order, "offsets must rise from 0 to at most the number of indices", RuntimeError)
    bags, sizes = _bags(indices, offsets, count, padding)
    rows = out.widened(table)[from_start(indices, table, 0)]
    (known_bags,), (known_sizes,), shape_of_winners = map(out.shape_of, out.example[1:])
    others = (
        _bags(indices, offsets, count, -1)[0][:known_bags],
        sizes[:known_sizes],
        numpy.zeros(shape_of_winners, np.int64),
    )
    totals = numpy.full((count + 1, width), -math.inf if mode == _MAX else 0, rows.dtype)
    if mode != _MAX:
        np.add.at(totals, bags, rows if weights is None else rows * out.widened(weights)[:, None])
        divisors = np.maximum(sizes, 1).astype(rows.dtype)[:, None] if mode == _MEAN else 1
        return (totals / divisors)[:count], *others
    np.maximum.at(totals, bags, rows)
    firsts, places = numpy.full(totals.shape, indices.shape[0]), numpy.arange(indices.shape[0])[:, None]
    np.minimum.at(firsts, bags, np.where(rows == totals[bags], places, indices.shape[0]))
    winners = numpy.pad(indices, (0, 1))[firsts[:count]]
    return np.where(sizes[:count, None] > 0, totals[:count], 0), *others[:2], winners


@rules("_embedding_bag_backward")
def embedding_bag_backward(out: Out, dy: Any, indices: Any, offsets: Any, *options: Any) -> Any:
    _, _, winners, _, by_frequency, mode, _, weights, padding = options
    if by_frequency:
        raise Lacking("with scale_grad_by_freq")
    dy, (bags, sizes) = out.widened(dy), _bags(indices, offsets, dy.shape[0], padding)
    found = numpy.zeros(out.shape, dy.dtype)
    if mode == _MAX:
        np.add.at(found, (winners, numpy.arange(dy.shape[1])), np.where(sizes[:-1, None] > 0, dy, 0))
        return found
    dy = dy / np.maximum(sizes[:-1, None], 1).astype(dy.dtype) if mode == _MEAN else dy
    rows = _with_spare_bag(dy)[bags]
    np.add.at(found, indices, rows if weights is None else rows * out.widened(weights)[:, None])
    return found


@rules("_embedding_bag_per_sample_weights_backward")
def bag_weights_backward(out: Out, dy: Any, table: Any, indices: Any, offsets: Any, *options: Any) -> Any:
    bags = _bags(indices, offsets, dy.shape[0], options[-1])[0]
    return np.sum(_with_spare_bag(out.widened(dy))[bags] * out.widened(table)[indices], -1)
