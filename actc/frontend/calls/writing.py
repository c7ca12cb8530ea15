"""The caller's arrays that a program writes to: what must be true of them, and the copies that stand in for some."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from actc.frontend.tracing import dtypes
from actc.frontend.tracing.layouts import as_memory, steps_of
from actc.frontend.tracing.trace import located
from actc.runtime.library import Library


def check_writable(given: Any, array: np.ndarray, name: str) -> None:
    """`array` is what the caller's object has been converted to."""
    is_view = (
        isinstance(given, np.ndarray) or not array.size or np.may_share_memory(array, dtypes.as_array(given))
    )
    if isinstance(given, list | tuple | range) or not is_view:
        cause = f"the function writes to {name}, which is a {type(given).__name__}, not an array"
        raise TypeError(located(cause, "Converting it makes a copy, so pass a NumPy array."))
    if not (given if isinstance(given, np.ndarray) else array).flags.writeable:
        raise ValueError(located(f"assignment destination is read-only: {name}"))


def check_apart(written: dict[int, str], arrays: Sequence[Any]) -> bool:
    """The result is whether not even their spans overlap, which is what a bound kernel checks."""
    are_far = True
    for at, name in written.items():
        others = (x for place, x in enumerate(arrays) if place != at and isinstance(x, np.ndarray))
        for other in (x for x in others if np.may_share_memory(arrays[at], x)):
            are_far = False
            if np.shares_memory(arrays[at], other):
                advice = "Pass a .copy() of one of them."
                raise ValueError(
                    located(f"the function writes to {name}, which overlaps another array", advice)
                )
    return are_far


def copied_whole(code: Library) -> list[int]:
    """The driver's `act.copied`, from the table that lowering/parts.py prints."""
    table = ctypes.cast(code.address("actc_copied"), ctypes.POINTER(ctypes.c_int64))
    return table[1 : 1 + table[0]]


def private_copy(array: np.ndarray) -> np.ndarray:
    """With the same strides, if the array is read in place."""
    if not steps_of(array):
        return array.copy()
    return np.ndarray(array.shape, array.dtype, as_memory(array).copy().view(np.uint8), strides=array.strides)
