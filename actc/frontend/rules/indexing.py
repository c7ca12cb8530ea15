"""Indexing and indexed assignment, as gathers and scatters with NumPy's bounds checks."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from actc.dialects.index_map import IndexMap, in_bounds
from actc.dialects.ranges import SIZES, Ranges
from actc.dialects.symbolic import ONE, ZERO, Expr, Shape, axis, expr, operand
from actc.dialects.types import I64
from actc.frontend import dtypes
from actc.frontend.operands import (
    as_axis,
    as_size,
    broadcast_shapes,
    fitted,
    is_traced,
    lift,
    rounded,
    same_shape,
    show,
)
from actc.frontend.rules.creation import full, indices
from actc.frontend.rules.dispatch import RULES, rule
from actc.frontend.rules.elementwise import astype, where
from actc.frontend.rules.views import ravel
from actc.frontend.selection import Selection
from actc.frontend.trace import current, located, refuse
from actc.frontend.traced import HOOKS, Traced
from actc.primitives import arrays
from actc.primitives.arithmetic import select
from actc.primitives.term import Term


@dataclass
class Place:
    """The part of an array that an index selects."""

    shape: Shape
    map: IndexMap
    operands: list[Term]
    is_view: bool


def _is_data(value: Any) -> bool:
    """Whether an index is a scalar that only the running kernel knows."""
    return (
        type(value) is Traced and value.size_expr is None and value.known is None and value.evaluate is None
    )


def _slice(part: slice, size: Expr) -> tuple[Expr, int, Expr]:
    """Start, step and count. Python's clamping of the ends is decided while tracing."""
    if any(map(_is_data, (part.start, part.stop, part.step))):
        raise refuse(
            "A slice with a traced end has a size that may depend on the data.",
            "Index with start + np.arange(length).",
        )
    trace, step = current(), 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise ValueError(located("slice step cannot be zero"))
    low, high = (ZERO, size) if step > 0 else (expr(-1), size - 1)

    def end(value: Any, default: Expr) -> Expr:
        if value is None:
            return default
        at = as_size(value)
        at = at if trace.holds(at) else at + size
        return low if not trace.holds(at - low) else high if not trace.holds(high - at) else at

    start, stop = (
        (end(part.start, low), end(part.stop, high))
        if step > 0
        else (end(part.start, high), end(part.stop, low))
    )
    span = stop - start if step > 0 else start - stop
    return start, step, SIZES.ceildiv(span, abs(step)) if trace.holds(span) else ZERO


def checked(index: Any, size: Expr, at: int) -> Term:
    """The index with negative entries counted from the end. One out of range raises."""
    if index.dtype.kind not in "iu":
        raise IndexError(
            located(f"arrays used as indices must be of integer (or boolean) type, not {index.dtype}")
        )
    term, op = index.term.cast(I64), index.term.value.owner
    if hasattr(op, "value") and isinstance(op.value, Expr):
        if all(map(Ranges.of(term.shape).nonnegative, in_bounds(op.value, size))):
            return term
    length = arrays.iota(term.builder, (), size)
    if index.dtype.kind == "i" and not ((known := index.known) is not None and (known >= 0).all()):
        term = select(term < 0, term + length, term)
    ok = arrays.reduce((term >= 0) & (term < length), "minimum", range(len(term.shape)))
    shown = f"index {index.known} is" if not index.dims and index.known is not None else "an index is"
    current().check(ok, IndexError, located(f"{shown} out of bounds for axis {at} with size {size}"))
    return term


def _parts(index: Any, rank: int) -> list[Any]:
    """The index as None, slices, the ellipsis followed by its slices, sizes and traced integers."""
    parts: list[Any] = []
    for part in index if type(index) is tuple else (index,):
        if part is None or part is Ellipsis or type(part) is slice:
            parts.append(part)
        elif (value := lift(part if type(part) is not list or part else np.zeros(0, int))).dtype != bool:
            fixed = (
                not value.dims
                and value.dtype.kind in "iu"
                and (value.known is not None or value.size_expr is not None)
            )
            parts.append(as_size(value) if fixed else value)
        elif value.known is not None and value.dims:
            parts += [Traced.of_constant(positions) for positions in np.nonzero(value.known)]
        else:
            raise refuse("A traced mask can only be the whole index.", "Use np.where(mask, a, b).")
    ellipses = [at for at, part in enumerate(parts) if part is Ellipsis]
    used = sum(part is not None for part in parts) - len(ellipses)
    if used > rank or len(ellipses) > 1:
        raise IndexError(
            located(f"too many indices for array: array is {rank}-dimensional, but {used} were indexed")
        )
    at = ellipses[0] + 1 if ellipses else len(parts)
    return [*parts[:at], *[slice(None)] * (rank - used), *parts[at:]]


def locate(a: Traced, index: Any) -> Place:
    parts, trace = _parts(index, a.ndim), current()
    arrays_given = [part for part in parts if type(part) is Traced]
    try:
        block = broadcast_shapes(*(part.dims for part in arrays_given))
    except ValueError:
        shapes = " ".join(show(part.dims) for part in arrays_given)
        raise IndexError(
            located(f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}")
        ) from None
    advanced = [at for at, part in enumerate(parts) if type(part) in (Traced, Expr)]
    together = advanced and advanced[-1] - advanced[0] + 1 == len(advanced)
    block_start = sum(part is not Ellipsis for part in parts[: advanced[0]]) if together else 0
    shape: list[Expr] = []
    results: list[Expr] = []
    conditions: list[Expr] = []
    found: list[Term] = []
    for part in parts:
        if part is None:
            shape.append(ONE)
        if part is None or part is Ellipsis:
            continue
        at, size = len(results), a.dims[len(results)]
        if type(part) is slice:
            start, step, count = _slice(part, size)
            results.append(start + axis(len(shape) + len(block) * (len(shape) >= block_start)) * step)
            shape.append(count)
        elif type(part) is Expr and trace.holds(part + size) and trace.holds(size - 1 - part):
            results.append(part if trace.holds(part) else part + size)
        else:
            results.append(operand(len(found)))
            conditions += in_bounds(results[-1], size)
            found.append(checked(lift(Traced.of_size(part)) if type(part) is Expr else part, size, at))
    shape[block_start:block_start] = block
    end = block_start + len(block)
    spread = [arrays.spread(t, tuple(shape), range(end - len(t.shape), end)) if t.shape else t for t in found]
    is_view = not found and (bool(shape) or any(part is Ellipsis for part in parts))
    return Place(tuple(shape), IndexMap(tuple(results), tuple(conditions)), spread, is_view)


def _as_mask(a: Traced, index: Any) -> Traced | None:
    index = index[0] if type(index) is tuple and len(index) == 1 else index
    if getattr(index, "dtype", None) != np.dtype(bool):
        return None
    mask = lift(index)
    if not same_shape(mask.dims, a.dims[: mask.ndim]):
        raise IndexError(
            located(
                f"boolean index of shape {show(mask.dims)} did not match indexed array of shape {show(a.dims)}"
            )
        )
    return mask if mask.known is None or not mask.dims else None


def get(a: Traced, index: Any) -> Any:
    if (mask := _as_mask(a, index)) is not None:
        return Selection(a.like(a.term), mask.like(mask.term))
    place = locate(a, index)
    if place.is_view:
        contiguous = all(
            type(part) is int or part is None for part in (index if type(index) is tuple else (index,))
        )
        return a.view(place.shape, place.map, reorders=not contiguous)
    if not place.operands and (known := a.view((), place.map).known) is not None:
        return known[()]
    made = a.like(arrays.gather(a.term, place.shape, place.map, place.operands))
    return made.maybe_view_of(a) if place.shape and not any(t.shape for t in place.operands) else made


def _stored_in(a: Traced, value: Any) -> Term:
    value = lift(value)
    return value.term if value.dtype == a.dtype else rounded(value, a.dtype)


def put(a: Traced, index: Any, value: Any) -> None:
    if (mask := _as_mask(a, index)) is not None:
        chosen = Selection(a, mask)
        return a.assign(
            where(chosen.spread_mask(), Traced(_stored_in(a, chosen.align(value)), a.dtype), a).term
        )
    if (
        type(value) is Traced
        and value.parent is a
        and type(index) is not list
        and locate(a, index).map == value.view_map
        and locate(a, index).shape == value.dims
    ):
        return None  # `a[i] += v` has already written through the view.
    if (
        a.parent is None
        and a.known is not None
        and not is_traced((index, value))
        and not _has_traced_slice(index)
    ):
        changed = a.known.copy()
        changed[index] = value
        return a.assign(None, changed)
    place = locate(a, index)
    return a.assign(
        arrays.scatter(a.term, fitted(_stored_in(a, value), place.shape), place.map, place.operands, "set")
    )


def _has_traced_slice(index: Any) -> bool:
    return any(
        type(part) is slice and is_traced((part.start, part.stop))
        for part in (index if type(index) is tuple else (index,))
    )


HOOKS.update(get=get, set=put)


def _combine_at(kind: str, a: Any, index: Any, values: Any) -> None:
    a = lift(a)
    if _as_mask(a, index) is not None:
        return put(a, index, RULES[kind](a[index], values))
    place, kind = (
        locate(a, index),
        {"add": "maximum", "multiply": "minimum"}.get(kind, kind) if a.dtype == bool else kind,
    )
    return a.assign(
        arrays.scatter(a.term, fitted(_stored_in(a, values), place.shape), place.map, place.operands, kind)
    )


for _kind in ("add", "multiply", "maximum", "minimum"):
    rule((_kind, "at"), always=True)(partial(_combine_at, _kind))
rule(("subtract", "at"), always=True)(
    lambda a, index, values: _combine_at("add", a, index, np.negative(lift(values)))
)


@rule(np.take)
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    a, index = ravel(a) if axis is None or not lift(a).ndim else lift(a), lift(indices)
    at = as_axis(axis or 0, a.ndim)
    if any(size == 0 for size in a.shape[:at]):  # NumPy then looks at no index.
        return np.zeros_like(a, shape=(*a.shape[:at], *index.shape, *a.shape[at + 1 :]))
    index = astype(index, int) if index.dtype == bool else index
    index = (
        index % a.shape[at]
        if mode == "wrap"
        else np.clip(index, 0, a.shape[at] - 1)
        if mode == "clip"
        else index
    )
    return np.copy(a[(*[slice(None)] * at, index)])


def _along_axis(a: Traced, index: Any, axis: int) -> tuple[Any, ...]:
    if lift(index).ndim != a.ndim:
        raise ValueError(located("`indices` and `arr` must have the same number of dimensions"))
    chosen = as_axis(axis, a.ndim)
    grids = (
        indices(tuple(size if k == at else ONE for k in range(a.ndim)), at) for at, size in enumerate(a.dims)
    )
    return tuple(index if at == chosen else grid for at, grid in enumerate(grids))


@rule(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    a = ravel(arr) if axis is None else lift(arr)
    return a[_along_axis(a, indices, axis or 0)]


@rule(np.put_along_axis, always=True)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    put(lift(arr), _along_axis(lift(arr), indices, axis), values)


@rule(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = None) -> Traced:
    if minlength is None:
        raise refuse(
            "np.bincount has a result whose size depends on the data.", "Give minlength, above every value."
        )
    x = lift(x)
    if x.ndim != 1 or dtypes.is_float(x.dtype):
        raise TypeError(located("np.bincount needs a one-dimensional array of integers"))
    x = astype(x, int)
    current().check(np.all(x >= 0).term, ValueError, located("np.bincount was given a negative value"))  # pyright: ignore
    message = located(
        "np.bincount was given a value that is not below minlength, and a kernel cannot grow its result"
    )
    current().check(np.all(x < minlength).term, ValueError, message)  # pyright: ignore
    counts = full(minlength, 0, int if weights is None else float)
    _combine_at("add", counts, x, 1 if weights is None else weights)
    return counts
