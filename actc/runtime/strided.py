"""Runs an elementwise kernel over arrays of any layout. See strided.c for the other half."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from actc.runtime import shim, threads
from actc.runtime.library import Library

_BLOCK, _MOST_AXES, _COST = 1024, 64, 24


def _padded(numbers: Sequence[int]) -> list[int]:
    return [*numbers, *[0] * (_MOST_AXES - len(numbers))]


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def _slowest_first(array: np.ndarray) -> list[int]:
    return sorted(range(array.ndim), key=lambda at: -abs(array.strides[at]))


def empty_like(dtype: np.dtype, shape: tuple[int, ...], inputs: Sequence[np.ndarray]) -> np.ndarray:
    """A result laid out as the first whole input is, as NumPy's would be."""
    whole = (x for x in inputs if x.shape == shape and 0 not in x.strides and not x.flags.c_contiguous)
    order = next(map(_slowest_first, whole), list(range(len(shape))))
    array = shim.empty((dtype, tuple(shape[at] for at in order)))
    return array if order == sorted(order) else array.transpose(np.argsort(order))


def run(
    code: Library, inputs: Sequence[np.ndarray], scalars: Sequence[bool], outputs: Sequence[np.ndarray]
) -> int:
    """Fill `outputs`, which may overlap the inputs, and give the kernel's status."""
    shape = outputs[0].shape
    if 0 in shape:
        return 0
    arrays, aliased = list[np.ndarray](), list[bool]()
    for given in inputs:
        x = np.broadcast_to(given, shape)
        shared = [y for y in outputs if np.may_share_memory(x, y)]
        exact = all(
            (_address(x), x.strides, x.itemsize) == (_address(y), y.strides, y.itemsize) for y in shared
        )
        arrays.append(x if exact else np.broadcast_to(given.copy(), shape))
        aliased.append(bool(shared) and exact)
    arrays += outputs
    sizes, strides = [1], [[0] for _ in arrays]
    for at in (at for at in _slowest_first(outputs[0]) if shape[at] > 1):
        joins = sizes == [1] or all(
            s[-1] == x.strides[at] * shape[at] for s, x in zip(strides, arrays, strict=True)
        )
        sizes.append(shape[at] * (sizes.pop() if joins else 1))
        for steps, x in zip(strides, arrays, strict=True):
            steps[len(sizes) - 1 :] = [x.strides[at]]

    workers = threads.get_num_threads()
    each = len(arrays) * _BLOCK * 8 + (shim.workspace_size(code, [_BLOCK], 1) + 63) // 64 * 64
    scratch = np.empty(each * workers, np.uint8)
    numbers = [
        code.address("actc_run"),
        _address(scratch),
        each,
        math.prod(shape),
        _COST,
        0,
        len(sizes),
        len(arrays),
        *_padded(sizes),
    ]
    for at, (x, steps) in enumerate(zip(arrays, strides, strict=True)):
        is_input = at < len(inputs)
        must_buffer = not x.flags.aligned or (is_input and aliased[at])
        numbers += [
            _address(x),
            x.itemsize,
            not is_input,
            is_input and scalars[at],
            must_buffer,
            *_padded(steps),
        ]
    walk = np.array(numbers, np.int64)
    shim.shim().walk(_address(walk), workers)
    return int(walk[5])
