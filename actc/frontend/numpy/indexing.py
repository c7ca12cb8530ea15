"""Indexing and indexed assignment, as gathers and scatters with NumPy's bounds checks."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from actc.dialects.index_map import IndexMap, in_bounds
from actc.dialects.ranges import SIZES, Ranges
from actc.dialects.symbolic import ONE, ZERO, Expr, Shape, axis, expr, operand
from actc.dialects.types import I64
from actc.frontend.numpy.constants import are_constants, call_on_constants, need_plain_sizes_if_constant
from actc.frontend.numpy.elementwise import where
from actc.frontend.numpy.finding import nonzero
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import (
    as_size,
    at_least_zero,
    broadcast_shapes,
    fitted,
    lift,
    same_shape,
    show,
    stored_as,
)
from actc.frontend.tracing.selection import Selection, whole_of
from actc.frontend.tracing.trace import current, located, refuse
from actc.frontend.tracing.traced import Order, Traced
from actc.primitives import arrays
from actc.primitives.arithmetic import larger, select, smaller
from actc.primitives.term import Term, values_of


@dataclass
class Place:
    """The part of an array that an index selects."""

    shape: Shape
    map: IndexMap
    operands: list[Term]
    is_view: bool
    is_element: bool
    """Whether each axis has an integer, so that NumPy gives a scalar."""


def _is_data(value: Any) -> bool:
    """Whether an index is a scalar that is no expression in sizes, and that only the running kernel knows."""
    return type(value) is Traced and value.size_expr is None and not value.can_be_concrete


def _clamped_end(value: Traced, size: Expr, low: Expr, high: Expr) -> Expr:
    """The end of a slice, as a size that the kernel finds."""
    if value.dims or value.dtype.kind not in "iub":
        raise TypeError(located("slice indices must be integers or None or have an __index__ method"))
    length, least, most = (arrays.iota(current().builder, (), each) for each in (size, low, high))
    at = smaller(value.term, (1 << 63) - 1).cast(I64) if value.dtype == np.uint64 else value.term.cast(I64)
    at = smaller(select(at < 0, at + length, at), most)
    return current().size_from(larger(at, least) - least, high - low) + low


def _slice(part: slice, size: Expr) -> tuple[Expr, int, Expr]:
    """Start, step and count. Python's clamping of the ends is decided while tracing, where it can be."""
    if _is_data(part.step):
        raise refuse(
            "The step of a slice cannot depend on the data.", "Index with start + step * np.arange(length)."
        )
    trace, step = current(), 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise ValueError(located("slice step cannot be zero"))
    low, high = (ZERO, size) if step > 0 else (expr(-1), size - 1)

    def end(value: Any, default: Expr) -> Expr:
        if value is None:
            return default
        if _is_data(value) or (is_from_start := trace.decide(at := as_size(value))) is None:
            return _clamped_end(value, size, low, high)
        at = at if is_from_start else at + size
        is_above, is_below = trace.decide(at - low), None
        if is_above is False:
            return low
        if (is_below := trace.decide(high - at)) is False:
            trace.note_cut_slice(high - at)
            return high
        at = at if is_above else SIZES.maximum(at, low)
        return at if is_below else SIZES.minimum(at, high)

    start, stop = (
        (end(part.start, low), end(part.stop, high))
        if step > 0
        else (end(part.start, high), end(part.stop, low))
    )
    return start, step, SIZES.ceildiv(at_least_zero(stop - start if step > 0 else start - stop), abs(step))


def checked(index: Any, size: Expr, at: int, wraps: bool = True) -> Term:
    """The index, with negative entries counted from the end if it `wraps`. One out of range raises."""
    if index.dtype.kind not in "iu":
        if (
            index.is_scalar
        ):  # In Python it may be an integer, which a loop or a branch has joined with a float.
            current().suspects.update(current().compiled)
        raise IndexError(
            located(f"arrays used as indices must be of integer (or boolean) type, not {index.dtype}")
        )
    if index.known is not None and index.known.dtype == object:
        raise IndexError(located("an index does not fit in 64 bits"))
    term, op = index.term.cast(I64), index.term.value.owner
    if hasattr(op, "value") and isinstance(op.value, Expr):
        if all(map(Ranges.of(term.shape).nonnegative, in_bounds(op.value, size))):
            return term
    given, length = term, arrays.iota(term.builder, (), size)
    may_be_negative = index.dtype.kind == "i" or index.dtype == np.uint64  # NumPy casts that to int64.
    if (
        wraps
        and may_be_negative
        and not (index.known is not None and (index.known.astype(np.int64) >= 0).all())
    ):
        term = select(term < 0, term + length, term)
    current().check_indices(given, (term >= 0) & (term <= arrays.iota(term.builder, (), size - 1)), at, size)
    return term


def _as_tuple(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _lifted(part: Any) -> Any:
    if part is None or part is Ellipsis or type(part) is slice:
        return part
    if type(part) in (str, float, dict, set):
        raise IndexError(located("only integers, slices, `...`, None and arrays are valid indices"))
    value = lift(part)
    if 0 in value.dims and (type(part) in (list, tuple) or (value.dtype == bool and value.ndim == 1)):
        return Traced.of_constant(np.zeros(value.shape, np.intp))
    return value


def _axes_used(part: Any) -> int:
    if type(part) is Traced and part.dtype == bool:
        return part.ndim
    return int(part is not None and part is not Ellipsis)


def _check_mask(mask: Traced, shape: Shape) -> None:
    if not same_shape(mask.dims, shape) and mask.dims != (0,):  # NumPy lets an empty mask pass.
        shapes = f"of shape {show(mask.dims)} did not match indexed array of shape {show(shape)}"
        raise IndexError(located(f"boolean index {shapes}"))


def _parts(index: Any, shape: Shape) -> list[Any]:
    """The index as None, slices, the ellipsis followed by its slices, sizes and traced integers."""
    given = [_lifted(part) for part in _as_tuple(index)]
    ellipses = [at for at, part in enumerate(given) if part is Ellipsis]
    used, rank = sum(map(_axes_used, given)), len(shape)
    if len(ellipses) > 1:
        raise IndexError(located("an index can only have a single ellipsis ('...')"))
    if used > rank:
        raise IndexError(
            located(f"too many indices for array: array is {rank}-dimensional, but {used} were indexed")
        )
    rest = ellipses[0] + 1 if ellipses else len(given)
    given[rest:rest] = [slice(None)] * (rank - used)
    parts: list[Any] = []
    at = 0
    for part in given:
        if type(part) is not Traced:
            parts.append(part)
        elif part.dtype != bool:
            is_fixed = part.size_expr is not None or (part.known is not None and part.dtype != np.uint64)
            parts.append(as_size(part) if part.is_scalar and part.dtype.kind in "iu" and is_fixed else part)
        elif part.known is not None and part.dims:
            _check_mask(part, shape[at : at + part.ndim])
            parts += [Traced.of_constant(positions) for positions in np.nonzero(part.known)]
        elif part.dims:
            _check_mask(part, shape[at : at + part.ndim])
            parts += nonzero(part)
        else:
            raise refuse(
                "A traced mask with no axes can only be the whole index.", "Use np.where(mask, a, b)."
            )
        at += _axes_used(part)
    return parts


def _position(index: Expr, size: Expr, at: int, conditions: list[Expr]) -> Expr | None:
    """The position on an axis, unless the index may count from either end, or is surely outside.

    For one that only some steps of a loop may take outside, this adds a check, and a condition."""
    trace = current()
    if (is_from_start := trace.decide(index)) is None:
        return None
    slack = size - 1 - index if is_from_start else index + size
    if (fits := trace.decide(slack)) is False:
        if trace.is_optional and not trace.control:  # With plain sizes it raises now, where it can be caught.
            raise refuse("This index is out of range, so the sizes must be plain numbers.")
        return None
    if fits is None:
        given, room = (arrays.iota(trace.builder, (), each) for each in (index, slack))
        trace.check_indices(given, room >= 0, at, size)
        conditions.append(slack)
    return index if is_from_start else index + size


def _block_shape(index_arrays: Sequence[Traced]) -> Shape:
    try:
        return broadcast_shapes(*(part.dims for part in index_arrays))
    except ValueError:
        shapes = " ".join(show(part.dims) for part in index_arrays)
        message = f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}"
        raise IndexError(located(message)) from None


def _block_start(parts: Sequence[Any]) -> int:
    """The index arrays' axes stand in their place if they are neighbours, and else first."""
    advanced = [at for at, part in enumerate(parts) if type(part) in (Traced, Expr)]
    are_neighbours = advanced and advanced[-1] - advanced[0] + 1 == len(advanced)
    return sum(part is not Ellipsis for part in parts[: advanced[0]]) if are_neighbours else 0


def locate(a: Traced, index: Any) -> Place:
    parts = _parts(index, a.dims)
    arrays_given = [part for part in parts if type(part) is Traced]
    block, block_start = _block_shape(arrays_given), _block_start(parts)
    is_empty = 0 in block  # NumPy then looks at no array's indices.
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
        elif type(part) is Expr and (position := _position(part, size, at, conditions)) is not None:
            results.append(position)
        elif is_empty and type(part) is Traced and part.dims and part.dtype.kind in "iu":
            results.append(ZERO)
        else:
            results.append(operand(len(found)))
            conditions += in_bounds(results[-1], size)
            found.append(checked(lift(Traced.of_size(part)) if type(part) is Expr else part, size, at))
    shape[block_start:block_start] = block
    end = block_start + len(block)
    spread = [arrays.spread(t, tuple(shape), range(end - len(t.shape), end)) if t.shape else t for t in found]
    is_basic = all(part.is_scalar for part in arrays_given)
    is_element = not shape and not any(part is Ellipsis for part in parts)
    index_map = IndexMap(tuple(results), tuple(conditions))
    return Place(tuple(shape), index_map, spread, is_basic and not is_element, is_element)


def as_mask(a: Traced, index: Any) -> Traced | None:
    """The index, if it is one traced mask."""
    (index,) = _as_tuple(index) if len(_as_tuple(index)) == 1 else [None]
    if getattr(index, "dtype", None) != np.dtype(bool) and type(index) is not bool:
        return None
    mask = lift(index)
    _check_mask(mask, a.dims[: mask.ndim])
    if mask.known is not None and mask.dims or mask.dims == (0,):
        return None
    need_plain_sizes_if_constant([mask])
    return mask


def _order_of_view(a: Traced, index: Any) -> Order:
    """Row-major if the index takes whole rows that follow one another."""
    parts = [part for part in _as_tuple(index) if part is not None]
    while parts and (parts[-1] is Ellipsis or _is_whole_slice(parts[-1])):
        parts.pop()
    if not parts:
        return a.order or Order.C
    parts = parts[:-1] if type(parts[-1]) is slice and parts[-1].step is None else parts
    are_integers = not any(part is Ellipsis or type(part) is slice for part in parts)
    return Order.C if are_integers and a.is_row_major else Order.UNKNOWN


def _is_whole_slice(part: Any) -> bool:
    return type(part) is slice and part.start is None and part.stop is None and part.step is None


def get(a: Traced, index: Any) -> Any:
    if (mask := as_mask(a, index)) is not None:
        return Selection(a.like(a.term), mask.like(mask.term))
    place = locate(a, index)
    if place.is_element and not a.dims and a.known is None:
        made = a.like(a.term)
        made.as_number = a.as_number
        return made
    if place.is_view:
        source = a.snapshot().as_array() if a.is_scalar else a
        return source.make_view(place.shape, place.map, _order_of_view(a, index), place.operands)
    if are_constants((a, _index_leaves(index)), any_size=False):
        return call_on_constants(operator.getitem, (a, index), {})
    if not place.operands and (known := a.make_view(place.shape, place.map, None).known) is not None:
        return known[()]
    made = a.like(arrays.gather(a.term, place.shape, place.map, place.operands))
    if place.is_element:
        made.weak = made.weak and (a.is_scalar or dtypes.is_inexact(a.dtype))  # An integer could wrap around.
        return made
    first, *others = _as_tuple(index)
    is_plain = type(first) is Traced and first.is_row_major and a.is_row_major and not others
    return made.as_array(Order.C if is_plain or made.ndim < 2 else Order.UNKNOWN)


def _index_leaves(index: Any) -> list[Any]:
    return [[x.start, x.stop, x.step] if type(x) is slice else x for x in _as_tuple(index)]


def _is_view_at(value: Any, a: Traced, place: Place) -> bool:
    if type(value) is not Traced or value.parent is not a or value.part is not None or not place.is_view:
        return False
    same_operands = values_of(value.view_operands) == values_of(place.operands)
    return same_operands and (value.view_map, value.dims) == (place.map, place.shape)


def put(a: Traced, index: Any, value: Any) -> None:
    if (mask := as_mask(a, index)) is not None:
        if (chosen := Selection(a.like(a.term), mask)).aligns(value):
            values = stored_as(whole_of(value), a.dtype)
            values = fitted(values, a.dims) if values.dims else values
            return a.assign(where(chosen.spread_mask(), values, a))
        if mask.ndim == a.ndim and lift(value).ndim > 1:
            raise TypeError(
                located("NumPy boolean array indexing assignment requires a 0 or 1-dimensional input")
            )
    place = locate(a, index)
    if _is_view_at(value, a, place):
        return None  # `a[i] += v` has already written through the view.
    if are_constants((a, _index_leaves(index), value), any_size=False) and not (a.is_scalar or a.read_only):
        return call_on_constants(operator.setitem, (a, index, value), {})
    is_number = type(value) is Traced and value.is_scalar and value.dtype != a.dtype and a.dtype.kind == "i"
    if is_number and (place.is_view or place.is_element) and not np.can_cast(value.dtype, a.dtype):
        value = value.item()  # NumPy then checks a scalar's range as it would a Python number's.
    values = stored_as(value, a.dtype)
    if place.is_element and values.dims:
        raise ValueError(located("setting an array element with a sequence."))
    updates = fitted(values, place.shape).term
    if a.parent is not None and not a.is_scalar and a.known is None:
        return a.make_view(place.shape, place.map, None, place.operands).assign(a.like(updates))
    return a.assign(a.like(arrays.scatter(a.term, updates, place.map, place.operands, "set")))
