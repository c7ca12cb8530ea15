"""Functions that rearrange elements. Those that are views in NumPy are views here too."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from actc.dialects.index_map import IndexMap
from actc.dialects.ranges import SIZES, Ranges, divide
from actc.dialects.symbolic import ONE, ZERO, Expr, Shape, axes, product
from actc.dialects.symbolic import axis as along
from actc.frontend import dtypes
from actc.frontend.operands import (
    as_axes,
    as_axis,
    as_shape,
    as_size,
    as_sizes,
    broadcast_shapes,
    common_dtype,
    converted,
    fitted,
    lift,
    same_shape,
    show,
)
from actc.frontend.rules.creation import full
from actc.frontend.rules.dispatch import RULES, call, rule
from actc.frontend.trace import current, located, refuse
from actc.frontend.traced import Traced
from actc.primitives import arrays
from actc.primitives.arrays import replaced

RULES.update(
    {
        np.shape: lambda a: lift(a).shape,
        np.ndim: lambda a: lift(a).ndim,
        np.isscalar: lambda a: not lift(a).dims,
    }
)
RULES[np.size] = lambda a, axis=None: lift(a).size if axis is None else lift(a).shape[axis]
RULES[np.result_type] = lambda *items: np.result_type(*(x.dtype if type(x) is Traced else x for x in items))


def _resized(a: Traced, shape: Shape) -> Traced:
    """A view that only adds or drops axes of size 1."""
    return a.view(shape, IndexMap.reshape(shape, a.dims), reorders=False)


@rule(np.reshape, always=True)
def reshape(a: Any, shape: Any, order: str = "C") -> Traced:
    a, sizes = lift(a), as_sizes(shape)
    if order != "C":
        return transpose(reshape(transpose(a), [Traced.of_size(size) for size in sizes[::-1]]))
    total, given = product(a.dims), product(size for size in sizes if size != -1)
    if sizes.count(-ONE) == 1 and current().holds(given - 1):
        quotient, rest = divide(total, given)
        sizes = replaced(sizes, sizes.index(-ONE), quotient if rest == 0 else SIZES.floordiv(total, given))
    if not all(map(current().holds, sizes)) or not current().same(product(sizes), total):
        raise ValueError(located(f"cannot reshape array of size {total} into shape {show(as_sizes(shape))}"))
    made = _resized(a, sizes)
    may_copy = a.reordered and [s for s in sizes if s != 1] != [s for s in a.dims if s != 1]
    return made.maybe_view_of(a) if may_copy else made


@rule(np.ravel, always=True)
def ravel(a: Any) -> Traced:
    a = lift(a)
    return reshape(a, -1).maybe_view_of(a) if a.reordered else reshape(a, -1)


@rule(np.transpose, always=True)
def transpose(a: Any, axes: Any = None) -> Traced:
    a = lift(a)
    order = tuple(range(a.ndim))[::-1] if axes is None else as_axes(tuple(axes), a.ndim)
    if len(order) != a.ndim:
        raise ValueError(located("axes don't match array"))
    return a.view(
        tuple(a.dims[at] for at in order), IndexMap(tuple(along(order.index(at)) for at in range(a.ndim)))
    )


@rule(np.swapaxes, always=True)
def _swapaxes(a: Any, axis1: int, axis2: int) -> Traced:
    first, second = (as_axis(at, np.ndim(a)) for at in (axis1, axis2))
    return transpose(a, [{first: second, second: first}.get(at, at) for at in range(np.ndim(a))])


@rule(np.moveaxis, always=True)
def moveaxis(a: Any, source: Any, destination: Any) -> Traced:
    rank = lift(a).ndim
    moved = dict(zip(as_axes(destination, rank), as_axes(source, rank), strict=True))
    rest = (at for at in range(rank) if at not in moved.values())
    return transpose(a, [moved[at] if at in moved else next(rest) for at in range(rank)])


@rule(np.expand_dims, always=True)
def expand_dims(a: Any, axis: Any) -> Traced:
    a = lift(a)
    rank = a.ndim + (len(axis) if type(axis) in (tuple, list) else 1)
    new, sizes = as_axes(axis, rank), iter(a.dims)
    return _resized(a, tuple(ONE if at in new else next(sizes) for at in range(rank)))


@rule(np.squeeze, always=True)
def _squeeze(a: Any, axis: Any = None) -> Traced:
    a = lift(a)
    dropped = [at for at in as_axes(axis, a.ndim) if current().same(a.dims[at], 1)]
    if axis is not None and len(dropped) < len(as_axes(axis, a.ndim)):
        raise ValueError(located("cannot select an axis to squeeze out which has size not equal to one"))
    return _resized(a, tuple(size for at, size in enumerate(a.dims) if at not in dropped))


for _rank, _function in ((1, np.atleast_1d), (2, np.atleast_2d)):
    rule(_function, always=True)(lambda a, *, rank=_rank: expand_dims(a, list(range(rank - lift(a).ndim))))


def _read_only_view(a: Traced, shape: Shape, index: Sequence[Expr]) -> Traced:
    made = a.view(shape, IndexMap(tuple(index)))
    made.read_only = "is a read-only view"
    return made


@rule(np.broadcast_to, always=True)
def broadcast_to(array: Any, shape: Any) -> Traced:
    a, sizes = lift(array), as_shape(shape)
    if a.ndim > len(sizes):
        raise ValueError(located(f"cannot broadcast an array of shape {show(a.dims)} to {show(sizes)}"))
    fitted(a.term, sizes)
    index = axes(len(sizes))[len(sizes) - a.ndim :]
    return _read_only_view(
        a, sizes, [ZERO if size == 1 else i for size, i in zip(a.dims, index, strict=True)]
    )


@rule(np.broadcast_arrays)
def _broadcast_arrays(*items: Any) -> tuple[Traced, ...]:
    shape = [Traced.of_size(size) for size in broadcast_shapes(*(lift(item).dims for item in items))]
    return tuple(broadcast_to(item, shape) for item in items)


@rule(np.flip, always=True)
def flip(m: Any, axis: Any = None) -> Traced:
    a = lift(m)
    flipped = as_axes(axis, a.ndim)
    return a.view(
        a.dims,
        IndexMap(
            tuple(size - 1 - along(at) if at in flipped else along(at) for at, size in enumerate(a.dims))
        ),
    )


rule(np.flipud, always=True)(lambda m: flip(m, 0))
rule(np.fliplr, always=True)(lambda m: flip(m, 1))


@rule(np.diagonal, always=True)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    a, offset = moveaxis(a, (axis1, axis2), (-2, -1)), operator.index(offset)
    row, column = max(-offset, 0), max(offset, 0)
    length = SIZES.maximum(SIZES.minimum(a.dims[-2] - row, a.dims[-1] - column), 0)
    last = along(a.ndim - 2)
    return _read_only_view(a, (*a.dims[:-2], length), [*axes(a.ndim - 2), last + row, last + column])


@rule(np.diag)
def _diag(v: Any) -> Any:
    return (
        diagonal(v)
        if v.ndim == 2
        else np.where(call(np.eye, (v.shape[0],), {"dtype": bool}), v, np.zeros((), v.dtype))
    )


@rule(sliding_window_view, always=True)
def _windows(x: Any, window_shape: Any, axis: Any = None) -> Traced:
    a, window = lift(x), as_shape(window_shape)
    slid = (
        range(a.ndim)
        if axis is None
        else [as_axis(at, a.ndim) for at in (axis if type(axis) in (tuple, list) else [axis])]
    )
    if len(slid) != len(window):
        raise ValueError(located("window_shape and axis must have the same length"))
    shape, index = list(a.dims), list(axes(a.ndim))
    for count, (at, size) in enumerate(zip(slid, window, strict=True)):
        if not current().holds(shape[at] - size):
            raise ValueError(located("window shape cannot be larger than input array shape"))
        shape[at], index[at] = shape[at] - size + 1, index[at] + along(a.ndim + count)
    return _read_only_view(a, (*shape, *window), index)


def _remapped(a: Traced, at: int, size: Expr, position: Any) -> Traced:
    """A copy with a new size along one axis, where `position(index, ranges)` is read."""
    shape = replaced(a.dims, at, size)
    index = replaced(axes(a.ndim), at, position(along(at), Ranges.of(shape)))
    return a.like(arrays.gather(a.term, shape, IndexMap(index)))


def _wrapped(index: Expr, size: Expr, ranges: Ranges) -> Expr:
    return index - size * ranges.floordiv(index, size)


@rule(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Traced:
    a = lift(a)
    if axis is None:
        return reshape(_roll(ravel(a), shift, 0), a.shape)
    for count, at in np.broadcast(np.array(shift), np.array(axis)):
        size = a.dims[as_axis(at, a.ndim)]
        cut = size - _wrapped(as_size(count), size, SIZES) if current().holds(size - 1) else ZERO
        head = _remapped(a, as_axis(at, a.ndim), size - cut, lambda i, _, cut=cut: i + cut)
        a = concatenate([head, _remapped(a, as_axis(at, a.ndim), cut, lambda i, _: i)], at)
    return a


@rule(np.tile)
def _tile(A: Any, reps: Any) -> Traced:
    counts = as_shape(reps)
    a = expand_dims(A, list(range(len(counts) - lift(A).ndim)))
    counts = (ONE,) * (a.ndim - len(counts)) + counts
    paired = tuple(size for pair in zip(counts, a.dims, strict=True) for size in pair)
    return a.like(
        arrays.reshape(
            arrays.spread(a.term, paired, range(1, 2 * a.ndim, 2)), tuple(map(operator.mul, counts, a.dims))
        )
    )


@rule(np.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a = ravel(a) if axis is None else lift(a)
    at = as_axis(axis or 0, a.ndim)
    if np.ndim(repeats):
        return np.take(a, np.repeat(np.arange(len(a.shape[at] * [0])), np.array(repeats)).tolist(), at)
    (count,) = as_shape(repeats)
    spread = arrays.unreduce(a.term, (*a.dims[: at + 1], count, *a.dims[at + 1 :]), [at + 1])
    return a.like(arrays.reshape(spread, replaced(a.dims, at, a.dims[at] * count)))


_PAD_MODES = {
    "edge": lambda i, n, ranges: ranges.minimum(ranges.maximum(i, 0), n - 1),
    "wrap": _wrapped,
    "reflect": lambda i, n, ranges: (
        ranges.minimum(turn := _wrapped(i, 2 * n - 2, ranges), 2 * n - 2 - turn) if n != 1 else ZERO
    ),
    "symmetric": lambda i, n, ranges: ranges.minimum(turn := _wrapped(i, 2 * n, ranges), 2 * n - 1 - turn),
}


def _for_each_side(value: Any, rank: int) -> list[list[Any]]:
    def spread(items: Any, count: int) -> list[Any]:
        items = list(items) if np.ndim(items) or type(items) in (tuple, list) else [items]
        if len(items) not in (1, count):
            raise ValueError(located(f"np.pad was given {len(items)} values where it needs {count}"))
        return items * (count // len(items))

    nested = (
        type(value) in (tuple, list) and type(value[0]) in (tuple, list) or getattr(value, "ndim", 0) == 2
    )
    return [spread(pair, 2) for pair in spread(value if nested else [value], rank)]


@rule(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Traced:
    a = lift(array)
    widths = [as_shape(pair) for pair in _for_each_side(pad_width, a.ndim)]
    shape = tuple(before + size + after for size, (before, after) in zip(a.dims, widths, strict=True))
    if mode == "constant" and type(constant_values) in (int, float, bool):
        base = full([Traced.of_size(size) for size in shape], constant_values, a.dtype)
        inside = IndexMap(tuple(along(at) + before for at, (before, _) in enumerate(widths)))
        return a.like(arrays.scatter(base.term, a.term, inside, (), "set"))
    if mode != "constant" and mode not in _PAD_MODES:
        raise refuse(
            f"np.pad cannot be compiled with mode {mode!r}.", f"Use constant, {', '.join(_PAD_MODES)}."
        )
    for at, ((before, after), values) in enumerate(
        zip(widths, _for_each_side(constant_values, a.ndim), strict=True)
    ):
        size = a.dims[at]
        if mode == "constant":
            sides = [[Traced.of_size(s) for s in replaced(a.dims, at, width)] for width in (before, after)]
            a = concatenate([full(sides[0], values[0], a.dtype), a, full(sides[1], values[1], a.dtype)], at)
        elif shape[at] != size:
            if not current().holds(size - (2 if mode == "reflect" and size != 1 else 1)):
                raise ValueError(located(f"can't extend empty axis {at} using modes other than 'constant'"))
            a = _remapped(a, at, shape[at], lambda i, ranges: _PAD_MODES[mode](i - before, size, ranges))  # noqa: B023
    return a.like(a.term)


@rule(np.concatenate)
def concatenate(items: Any, axis: Any = 0, *, dtype: Any = None) -> Traced:
    pieces = [ravel(item) if axis is None else lift(item) for item in items]
    if not pieces or not pieces[0].dims:
        raise ValueError(located("need at least one array, of at least one dimension, to concatenate"))
    first, at = pieces[0].dims, as_axis(axis or 0, pieces[0].ndim)
    common, weak = common_dtype(pieces) if dtype is None else (dtypes.as_dtype(dtype), False)
    terms = []
    for piece in pieces:
        if piece.ndim != len(first) or not same_shape(
            piece.dims, shape := replaced(first, at, piece.dims[at])
        ):
            raise ValueError(
                located(
                    f"arrays of shapes {show(first)} and {show(piece.dims)} cannot be joined along axis {at}"
                )
            )
        terms.append(arrays.broadcast_to(converted(piece, common), shape))
    return Traced(arrays.concatenate(terms, at), common, weak=weak)


@rule(np.stack)
def _stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Traced:
    return concatenate([expand_dims(item, axis) for item in arrays], axis, dtype=dtype)


RULES[np.vstack] = lambda tup: concatenate([RULES[np.atleast_2d](item) for item in tup])
RULES[np.hstack] = lambda tup: concatenate(
    [RULES[np.atleast_1d](item) for item in tup], int(lift(tup[0]).ndim > 1)
)
RULES[np.column_stack] = lambda tup: concatenate(
    [lift(x)[:, None] if lift(x).ndim == 1 else x for x in tup], 1
)
RULES[np.append] = lambda arr, values, axis=None: concatenate([arr, values], axis)


@rule(np.array_split, always=True)
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    a = lift(ary)
    at = as_axis(axis, a.ndim)
    if type(indices_or_sections) in (tuple, list) or np.ndim(indices_or_sections):
        cuts = [0, *indices_or_sections, None]
    else:
        count = operator.index(indices_or_sections)
        if count < 1:
            raise ValueError(located("number sections must be larger than 0."))
        each, extra = a.shape[at] // count, a.shape[at] % count
        extra = 0 if extra == 0 else operator.index(extra)
        cuts = [each * k + min(k, extra) for k in range(count + 1)]
    return [a[(*[slice(None)] * at, slice(begin, end))] for begin, end in pairwise(cuts)]


@rule(np.split, always=True)
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    pieces = _array_split(ary, indices_or_sections, axis)
    even = type(indices_or_sections) not in (tuple, list) and not np.ndim(indices_or_sections)
    if even and not same_shape(pieces[0].dims, pieces[-1].dims):
        raise ValueError(located("array split does not result in an equal division"))
    return pieces


@rule(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    a = moveaxis(a, axis, -1)
    for _ in range(n):
        a = (np.not_equal if a.dtype == bool else np.subtract)(a[..., 1:], a[..., :-1])
    return moveaxis(a, -1, axis)


@rule(np.meshgrid)
def _meshgrid(*xi: Any, indexing: str = "xy") -> tuple[Traced, ...]:
    order = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else list(range(len(xi)))
    flat = [ravel(x) for x in xi]
    shape = tuple(flat[at].dims[0] for at in order)
    return tuple(x.like(arrays.spread(x.term, shape, [at])) for x, at in zip(flat, order, strict=True))
