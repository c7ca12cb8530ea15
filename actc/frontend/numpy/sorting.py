"""Sorting and partitioning. A stable order is a right answer for every `kind`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import Expr, Shape
from actc.errors import LimitError
from actc.frontend.numpy.table import Array, Sizes, rule
from actc.frontend.numpy.views import ravel
from actc.frontend.tracing.dtypes import INT64
from actc.frontend.tracing.operands import as_axis, as_size
from actc.frontend.tracing.trace import current, located
from actc.frontend.tracing.traced import Traced
from actc.primitives import arrays, ordering
from actc.primitives.term import Term


def _along(axis: Any, a: Traced, function: Callable[[Term], Term]) -> Term:
    """Apply a function of the last axis along another."""
    a = ravel(a) if axis is None or not a.dims else a
    at, last = as_axis(axis or 0, a.ndim), a.ndim - 1
    return arrays.move_axis(function(arrays.move_axis(a.term, at, last)), last, at)


def _only(kth: Any, shape: Shape) -> Expr:
    """The position that must be right. For several, all are."""
    if type(kth) is Traced and kth.size_expr is None:
        kth = kth.concrete("given as `kth`", "Pass it as a Python int, or use np.sort.")
    positions = kth if type(kth) in (tuple, list, range) or getattr(kth, "ndim", 0) else [kth]
    if any(isinstance(given, bool | np.bool_) for given in positions):
        raise ValueError(located("Booleans unacceptable as partition index"))
    if not all(type(given) is Traced or hasattr(given, "__index__") for given in positions):
        raise TypeError(located("Partition index must be integer"))
    trace, found, length = current(), list[Expr](), shape[-1]
    for given in map(as_size, positions):
        found.append(given if trace.holds(given) else given + length)
        if not (trace.holds(found[-1]) and trace.holds(length - 1 - found[-1])):
            if not all(trace.holds(size - 1) for size in shape):
                return ordering.EVERY  # NumPy does not check the position in an empty array.
            raise ValueError(located(f"kth(={trace.hint(given)}) out of bounds ({trace.hint(length)})"))
    return found[0] if len(found) == 1 else ordering.EVERY


def _positions(x: Term, only: Expr = ordering.EVERY) -> Term:
    if not SIZES.nonnegative(ordering.LONGEST_ARGSORT - x.shape[-1]):
        fits = arrays.iota(x.builder, (), x.shape[-1]) <= ordering.LONGEST_ARGSORT
        current().check(fits, LimitError, "positions cannot be sorted along an axis of more than 2^32")
    return ordering.argsort(x) if only == ordering.EVERY else ordering.argpartition(x, only)


def _check_partition(a: Traced, axis: Any, kind: Any) -> None:
    """All that NumPy checks but `kth`, which a miniature array would put out of bounds."""
    np.empty((1,) * a.ndim if axis is not None else 1).partition(0, axis or 0, kind)


@rule(np.sort)
def _sort(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    return Traced(_along(axis, a, ordering.sort), a.dtype)


@rule(np.argsort)
def _argsort(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Traced:
    return Traced(_along(axis, a, _positions), INT64)


def _partitioned(function: Callable[[Term, Expr], Term], kth: Any, x: Term) -> Term:
    return function(x, _only(kth, x.shape))


@rule(np.partition, is_rehearsed=False)
def _partition(a: Array, kth: Sizes, axis: Any = -1, kind: Any = "introselect") -> Traced:
    _check_partition(a, axis, kind)
    return Traced(_along(axis, a, partial(_partitioned, ordering.sort, kth)), a.dtype)


@rule(np.argpartition, is_rehearsed=False)
def _argpartition(a: Array, kth: Sizes, axis: Any = -1, kind: Any = "introselect") -> Traced:
    _check_partition(a if a.dims else ravel(a), axis, kind)
    return Traced(_along(axis, a, partial(_partitioned, _positions, kth)), INT64)
