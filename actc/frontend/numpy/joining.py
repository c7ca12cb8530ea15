"""Functions that copy arrays into a new arrangement: joined, repeated, rolled or padded."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from actc.dialects.index_map import IndexMap
from actc.dialects.ranges import SIZES, Ranges
from actc.dialects.symbolic import ONE, ZERO, Expr, axes, expr
from actc.dialects.symbolic import axis as along
from actc.frontend.numpy.creation import full
from actc.frontend.numpy.table import Array, Arrays, DType, Operand, Sizes, rule
from actc.frontend.numpy.views import at_least, expand_dims, moveaxis, ravel
from actc.frontend.tracing.operands import (
    as_array,
    as_axis,
    as_shape,
    common_dtype,
    rounded,
    same_shape,
    show,
)
from actc.frontend.tracing.trace import current, located, refuse
from actc.frontend.tracing.traced import Traced
from actc.primitives import arrays as terms
from actc.primitives.arrays import replaced

Position = Callable[[Expr, Ranges], Expr]


@rule(np.concatenate)
def concatenate(arrays: Arrays, axis: Any = 0, *, dtype: DType = None, casting: str = "same_kind") -> Traced:
    """`casting` only forbids, and the rehearsal has seen to that."""
    pieces = [ravel(piece) if axis is None else piece for piece in arrays]
    first, at = pieces[0].dims, as_axis(axis or 0, pieces[0].ndim)
    common, weak = common_dtype(pieces) if dtype is None else (dtype, False)
    converted = []
    for piece in pieces:
        shape = replaced(first, at, piece.dims[at])
        if not same_shape(piece.dims, shape):
            shapes = f"{show(first)} and {show(piece.dims)}"
            raise ValueError(located(f"arrays of shapes {shapes} cannot be joined along axis {at}"))
        converted.append(terms.broadcast_to(rounded(piece, common), shape))
    return Traced(terms.concatenate(converted, at), common, weak=weak)


@rule(np.stack)
def _stack(arrays: Arrays, axis: int = 0, *, dtype: DType = None, casting: str = "same_kind") -> Traced:
    return concatenate([expand_dims(piece, axis) for piece in arrays], axis, dtype=dtype)


@rule(np.vstack)
def _vstack(tup: Arrays, *, dtype: DType = None, casting: str = "same_kind") -> Traced:
    return concatenate([at_least(2, piece) for piece in tup], dtype=dtype)


@rule(np.hstack)
def _hstack(tup: Arrays, *, dtype: DType = None, casting: str = "same_kind") -> Traced:
    return concatenate([at_least(1, piece) for piece in tup], int(tup[0].ndim > 1), dtype=dtype)


@rule(np.column_stack)
def _column_stack(tup: Arrays) -> Traced:
    return concatenate([x if x.ndim > 1 else ravel(x)[:, None] for x in tup], 1)


@rule(np.append)
def _append(arr: Array, values: Array, axis: Any = None) -> Traced:
    return concatenate([arr, values], axis)


@rule(np.diff)
def _diff(
    a: Array, n: int = 1, axis: int = -1, prepend: Array | None = None, append: Array | None = None
) -> Any:
    if n == 0:
        return a
    if prepend is not None or append is not None:
        edge: Any = [Traced.of_size(size) for size in replaced(a.dims, as_axis(axis, a.ndim), ONE)]
        pieces: Any = [
            x if x.dims else np.broadcast_to(x, edge) for x in (prepend, a, append) if x is not None
        ]
        a = concatenate(pieces, axis)
    rows: Any = moveaxis(a, axis, -1)
    for _ in range(n):
        rows = (np.not_equal if a.dtype == bool else np.subtract)(rows[..., 1:], rows[..., :-1])
    return moveaxis(rows, -1, axis)


def _remapped(a: Traced, at: int, size: Expr, position: Position) -> Traced:
    """A copy with a new size along one axis, where `position(index, ranges)` is read."""
    shape = replaced(a.dims, at, size)
    index = replaced(axes(a.ndim), at, position(along(at), Ranges.of(shape)))
    return a.like(terms.gather(a.term, shape, IndexMap(index)))


def _wrapped(index: Expr, size: Expr, ranges: Ranges) -> Expr:
    return index - size * ranges.floordiv(index, size)


@rule(np.roll)
def _roll(a: Array, shift: Any, axis: Any = None) -> Traced:
    if axis is None:
        return a.like(terms.reshape(_roll(ravel(a), shift, 0).term, a.dims)).as_array()
    rolled = a.like(a.term)
    for count, chosen in np.broadcast(np.array(shift), np.array(axis, int)):
        at = as_axis(chosen, a.ndim)
        size = a.dims[at]
        cut = size - _wrapped(expr(int(count)), size, SIZES) if current().holds(size - 1) else ZERO
        head = _remapped(rolled, at, size - cut, lambda i, _, cut=cut: i + cut)
        rolled = concatenate([head, _remapped(rolled, at, cut, lambda i, _: i)], at)
    return rolled


@rule(np.tile)
def _tile(A: Array, reps: Sizes) -> Traced:
    counts = as_shape(reps)
    a = at_least(len(counts), A)
    counts = (ONE,) * (a.ndim - len(counts)) + counts
    paired = tuple(size for pair in zip(counts, a.dims, strict=True) for size in pair)
    spread = terms.spread(a.term, paired, range(1, 2 * a.ndim, 2))
    return a.like(terms.reshape(spread, tuple(map(operator.mul, counts, a.dims)))).as_array()


@rule(np.repeat)
def _repeat(a: Array, repeats: Sizes, axis: Any = None) -> Any:
    a = ravel(a) if axis is None or not a.dims else a
    at = as_axis(axis or 0, a.ndim)
    if np.ndim(repeats):
        return np.take(a, np.repeat(np.arange(int(a.shape[at])), np.array(repeats, int)).tolist(), at)
    (count,) = as_shape(repeats)
    spread = terms.unreduce(a.term, (*a.dims[: at + 1], count, *a.dims[at + 1 :]), [at + 1])
    return a.like(terms.reshape(spread, replaced(a.dims, at, a.dims[at] * count)))


def _reflected(index: Expr, size: Expr, ranges: Ranges) -> Expr:
    if current().same(size, 1):
        return ZERO
    turn = _wrapped(index, 2 * size - 2, ranges)
    return ranges.minimum(turn, 2 * size - 2 - turn)


def _mirrored(index: Expr, size: Expr, ranges: Ranges) -> Expr:
    turn = _wrapped(index, 2 * size, ranges)
    return ranges.minimum(turn, 2 * size - 1 - turn)


_PAD_MODES: dict[str, Callable[[Expr, Expr, Ranges], Expr]] = {
    "edge": lambda index, size, ranges: ranges.minimum(ranges.maximum(index, 0), size - 1),
    "wrap": _wrapped,
    "reflect": _reflected,
    "symmetric": _mirrored,
}


def _for_each_side(value: Any, rank: int) -> list[list[Any]]:
    """For each axis, the values before it and after it. They broadcast."""

    def spread(items: Any, count: int) -> list[Any]:
        items = list(items) if type(items) in (tuple, list) or np.ndim(items) else [items]
        if len(items) not in (1, count):
            raise ValueError(located(f"np.pad was given {len(items)} values where it needs {count}"))
        return items * (count // len(items))

    if type(value) is dict:
        by_axis = {as_axis(at, rank): pair for at, pair in value.items()}
        value = [spread(by_axis.get(at, 0), 2) for at in range(rank)]
    is_nested = type(value) in (tuple, list) and all(
        type(x) in (tuple, list) or getattr(x, "ndim", 0) == 1 for x in value
    )
    is_nested = is_nested or getattr(value, "ndim", 0) == 2
    pairs = [spread(pair, 2) for pair in (value if is_nested else [value])]
    return spread(pairs, rank) if rank else []


def _border(a: Traced, at: int, width: Expr, value: Any) -> Traced:
    return full([*map(Traced.of_size, replaced(a.dims, at, width))], as_array(value), a.dtype)


@rule(np.pad)
def _pad(array: Array, pad_width: Sizes, mode: Any = "constant", *, constant_values: Operand = 0) -> Traced:
    a, widths = array, [as_shape(pair) for pair in _for_each_side(pad_width, array.ndim)]
    shape = tuple(before + size + after for size, (before, after) in zip(a.dims, widths, strict=True))
    if mode == "constant" and not np.ndim(constant_values):
        base = full([*map(Traced.of_size, shape)], as_array(constant_values), a.dtype)
        inside = IndexMap(tuple(along(at) + before for at, (before, _) in enumerate(widths)))
        return a.like(terms.scatter(base.term, a.term, inside, (), "set")).as_array()
    if mode != "constant" and mode not in _PAD_MODES:
        modes = ", ".join(map(repr, ["constant", *_PAD_MODES]))
        raise refuse(f"np.pad cannot be compiled with mode {mode!r}.", f"The modes are {modes}.")
    values = _for_each_side(constant_values, a.ndim)
    for at, (before, after) in enumerate(widths):
        size = a.dims[at]
        if mode == "constant":
            a = concatenate(
                [_border(a, at, before, values[at][0]), a, _border(a, at, after, values[at][1])], at
            )
        elif shape[at] != size:
            if not current().holds(size - 1):
                raise ValueError(located(f"can't extend empty axis {at} using modes other than 'constant'"))
            a = _remapped(a, at, shape[at], lambda i, ranges: _PAD_MODES[mode](i - before, size, ranges))  # noqa: B023
    return a.like(a.term).as_array()
