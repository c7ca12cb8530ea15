"""Functions that rearrange, choose, insert or remove elements, or that call a function on parts of an array."""

from __future__ import annotations

import math
import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from actc.frontend.numpy.checks import require
from actc.frontend.numpy.composites.integers import brought_inside, sizes_of
from actc.frontend.numpy.constants import call_on_constants
from actc.frontend.numpy.table import Array, Arrays, DType, Indices, Operand, Sizes, composite, numpy, rule
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.operands import as_array, as_axis, as_size, common_dtype, lift, stored_as
from actc.frontend.tracing.trace import current, located, refuse
from actc.frontend.tracing.traced import Traced

view_rule = partial(rule, runs_on_constants=True)


def _three_axes(x: Traced) -> Any:
    return x[{0: (None, None, None), 1: (None, ..., None), 2: (..., None)}.get(x.ndim, ...)]


@view_rule(np.atleast_3d)
def _atleast_3d(*arys: Array) -> Any:
    return _three_axes(arys[0]) if len(arys) == 1 else tuple(map(_three_axes, arys))


@composite(np.dstack)
def _dstack(tup: Arrays) -> Any:
    return numpy.concatenate([_three_axes(x) for x in tup], 2)


def _split_along(axis: int, least_rank: int, ary: Array, indices_or_sections: Sizes) -> Any:
    if ary.ndim < least_rank:
        raise ValueError(located(f"this split only works on arrays of {least_rank} or more dimensions"))
    return numpy.split(ary, indices_or_sections, min(axis, ary.ndim - 1))


view_rule(np.vsplit, is_rehearsed=False)(partial(_split_along, 0, 2))
view_rule(np.hsplit, is_rehearsed=False)(partial(_split_along, 1, 1))
view_rule(np.dsplit, is_rehearsed=False)(partial(_split_along, 2, 3))


@view_rule(np.rollaxis)
def _rollaxis(a: Array, axis: int, start: int = 0) -> Any:
    source, place = as_axis(axis, a.ndim), start + a.ndim * (start < 0)
    return numpy.moveaxis(a, source, place - (source < place))


@view_rule(np.rot90)
def _rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Any:
    turned = m[...]
    for _ in range(k % 4):
        turned = numpy.swapaxes(numpy.flip(turned, axes[1]), *axes)
    return turned


@view_rule(np.from_dlpack, is_rehearsed=False)
def _from_dlpack(x: Operand, *, copy: Any = None) -> Any:
    array = x if type(x) is Traced else lift(np.from_dlpack(x))
    return array.copy() if copy else array[...]


def _depth(blocks: Any) -> int:
    if type(blocks) is tuple:
        raise TypeError(located("np.block takes nested lists, not tuples"))
    if type(blocks) is not list:
        return 0
    depths = set(map(_depth, blocks))
    if len(depths) != 1:
        raise ValueError(located("np.block's lists cannot be empty, and must be nested to one depth"))
    return 1 + depths.pop()


@composite(np.block, is_rehearsed=False)
def _block(arrays: Operand) -> Any:
    depth, rank = _depth(arrays), max(lift(x).ndim for x in trees.flatten(arrays)[0] or [0])

    def joined(item: Any, level: int) -> Any:
        if type(item) is not list:
            return as_array(item)[(None,) * (max(rank, depth) - lift(item).ndim) + (...,)]
        return numpy.concatenate([joined(part, level + 1) for part in item], level - depth)

    return joined(arrays, 0).copy()


@composite(np.diagflat)
def _diagflat(v: Array, k: int = 0) -> Any:
    return numpy.diag(v.ravel(), k)


@composite(np.resize)
def _resize(a: Array, new_shape: Sizes) -> Any:
    shape = sizes_of(new_shape)
    if a.size == 0:
        return numpy.zeros(shape, a.dtype)
    return a.ravel()[numpy.arange(math.prod(shape)) % a.size].reshape(shape)


def _lines(arr: Array, axis: Any) -> tuple[Any, int]:
    return (arr.ravel(), 0) if axis is None else (arr, as_axis(axis, arr.ndim))


def _known_positions(obj: Any, name: str) -> Any:
    if type(obj) is slice:
        return obj
    advice = "Index with a mask or with positions instead."
    return trees.map_leaves(lambda x: lift(x).concrete(f"given to np.{name} as `obj`", advice), obj)


@composite(np.delete, is_rehearsed=False)
def _delete(arr: Array, obj: Operand, axis: Any = None) -> Any:
    lines, at = _lines(arr, axis)
    length = lines.shape[at]
    if type(obj) is Traced and not obj.dims and obj.dtype.kind in "iu":  # Such as a loop's step.
        require((obj >= -length) & (obj < length), "an index is out of bounds for np.delete", IndexError)
        kept = numpy.arange(length - 1)
        return numpy.take(lines, kept + (kept >= obj.astype(np.int64) % length), at)
    if type(obj) is Traced and obj.known is None:
        is_kept = numpy.ones(length, bool)
        is_kept[obj] = False
        return numpy.compress(is_kept, lines, at)
    return numpy.take(
        lines, numpy.delete(numpy.arange(operator.index(length)), _known_positions(obj, "delete")), at
    )


@composite(np.insert, is_rehearsed=False)
def _insert(arr: Array, obj: Operand, values: Operand, axis: Any = None) -> Any:
    """NumPy inserts the values' positions among the array's own, and the elements follow those."""
    (lines, at), added = _lines(arr, axis), numpy.array(values, arr.dtype)
    own, others = (np.arange(int(x.size)).reshape([*map(int, x.shape)]) for x in (lines, added))
    order = call_on_constants(np.insert, (own, _known_positions(obj, "insert"), others + own.size, at), {})
    return numpy.concatenate([lines, added], None)[order]


@composite(np.trim_zeros)
def _trim_zeros(filt: Array, trim: str = "fb") -> Any:
    if filt.ndim != 1:
        raise refuse("np.trim_zeros can be compiled only for a vector.")
    is_kept = numpy.concatenate([filt != 0, [True]])
    begin = numpy.argmax(is_kept) if "f" in trim.lower() else 0
    end = (
        filt.shape[0] - numpy.argmax(numpy.concatenate([filt[::-1] != 0, [True]]))
        if "b" in trim.lower()
        else None
    )
    return filt[begin:end]


@composite(np.choose, is_rehearsed=False)
def _choose(a: Indices, choices: Operand, *, mode: Any = "raise") -> Any:
    options = [lift(x) for x in choices]
    np.choose(np.zeros((), a.dtype), [0] * len(options), mode=mode)  # NumPy's checks.
    chosen = brought_inside(
        numpy.broadcast_arrays(a, *options)[0], len(options), mode, "invalid entry in choice array"
    )
    dtype = common_dtype(options)[0]
    first, *others = (x.astype(dtype) for x in options)
    start = numpy.where(chosen == 0, first, first)
    return reduce(
        lambda rest, pair: numpy.where(chosen == pair[0], pair[1], rest), enumerate(others, 1), start
    )[()]


@rule(np.put, runs_on_constants=True)
def _put(a: Array, ind: Indices, v: Operand, mode: Any = "raise") -> None:
    positions = ind.ravel().astype(np.int64)
    a.flat[positions if mode in ("raise", None) else brought_inside(positions, a.size, mode, "")] = v


def _mask_and_values(a: Array, mask: Array, values: Any) -> tuple[Any, Any]:
    if not current().agree(as_size(mask.size), as_size(a.size)):
        raise ValueError(located("mask and data must be the same size"))
    is_array = type(values) is Traced and not values.is_scalar
    if is_array and not np.can_cast(dtypes.for_numpy(values.dtype), dtypes.for_numpy(a.dtype)):
        raise TypeError(
            located(f"Cannot cast array data from {values.dtype} to {a.dtype} by the rule 'safe'")
        )
    return mask.astype(bool).ravel(), numpy.array(values, a.dtype).ravel()


@rule(np.place, runs_on_constants=True, is_rehearsed=False)
def _place(arr: Array, mask: Array, vals: Operand) -> None:
    is_set, values = _mask_and_values(arr, mask, vals)
    if values.size != 0:
        chosen = values[(numpy.cumsum(is_set) - 1) % values.size].reshape(arr.shape)
        numpy.copyto(arr, chosen, where=is_set.reshape(arr.shape))
    require(~is_set | (values.size != 0), "Cannot insert from an empty array!")


@rule(np.putmask, runs_on_constants=True, is_rehearsed=False)
def _putmask(a: Array, mask: Array, values: Operand) -> None:
    is_set, given = _mask_and_values(a, mask, values)
    if given.size != 0:
        numpy.copyto(a, _resize(given, a.shape), where=is_set.reshape(a.shape))


calling_rule = partial(rule, runs_on_constants=True, is_rehearsed=False)
"""For a function that calls the user's, which must be given traced arrays."""


@calling_rule(np.piecewise)
def _piecewise(x: Array, condlist: Operand, funclist: Operand, *args: Operand) -> Any:
    is_one = type(condlist) not in (list, tuple) and lift(condlist).ndim == x.ndim
    conditions = [as_array(each).astype(bool) for each in ([condlist] if is_one else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~reduce(operator.or_, conditions))
    if len(funclist) != len(conditions):
        raise ValueError(located("np.piecewise needs a function for each condition, and may have one more"))
    found = numpy.zeros_like(x)
    for condition, function in zip(conditions, funclist, strict=True):
        found[condition] = function(x[condition], *args) if callable(function) else function
    return found


@calling_rule(np.apply_over_axes)
def _apply_over_axes(func: Operand, a: Array, axes: Any) -> Any:
    for at in (as_axis(each, a.ndim) for each in np.atleast_1d(axes)):
        found = as_array(func(a, at))
        a = found if found.ndim == a.ndim else numpy.expand_dims(found, at)
    return a


@calling_rule(np.fromfunction)
def _fromfunction(function: Operand, shape: Sizes, *, dtype: DType = dtypes.FLOAT64) -> Any:
    sizes = sizes_of(shape)
    return function(*numpy.meshgrid(*(numpy.arange(size, dtype=dtype) for size in sizes), indexing="ij"))


class Joiner:
    """Stands for `np.r_`, or with `by_columns` for `np.c_`."""

    def __init__(self, by_columns: bool) -> None:
        self._by_columns = by_columns

    def __getitem__(self, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        if any(type(item) is str for item in items):
            raise refuse("np.r_ and np.c_ cannot be compiled with a string.", "Use np.concatenate.")
        pieces = [lift(_spanned(item) if type(item) is slice else item) for item in items]
        dtype = common_dtype(pieces)[0]
        arrays = [numpy.atleast_1d(stored_as(piece, dtype)) for piece in pieces]
        if self._by_columns:
            return numpy.concatenate([x[:, None] if x.ndim == 1 else x for x in arrays], -1)
        return numpy.concatenate(arrays)


def _spanned(span: slice) -> Any:
    start, step = 0 if span.start is None else span.start, 1 if span.step is None else span.step
    if lift(step).dtype.kind == "c":
        return numpy.linspace(start, span.stop, int(abs(step)))
    return numpy.arange(start, span.stop, step)
