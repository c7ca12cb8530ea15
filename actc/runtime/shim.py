"""Builds the plans that the C shim checks calls against and runs. See shim.c for the other half."""

from __future__ import annotations

import ctypes
import math
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from actc.errors import CompileError
from actc.runtime import library, threads
from actc.runtime.frozen import Owner

MISSING = object()
"""What a guard finds where there is no such item or attribute."""
ITEM, ATTRIBUTE, PREDICATE = range(3)
Guard = list[Any]
"""`[kind, owner, key, value]`: `owner[key]`, `getattr(owner, key)` or `owner(key)` is `value`."""
Layout = tuple[np.dtype, tuple[int, ...]]

_ARRAY, _FLOAT, _INTEGER, _SAME, _STRIDED = range(5)
_loading = threading.Lock()


@dataclass(frozen=True)
class Same:
    """An argument that is not passed to the kernel, and must be this very object."""

    value: object


def _source() -> str:
    parts = ("pool", "memory", "strided", "shim")
    return "\n".join(Path(__file__).with_name(f"{name}.c").read_text() for name in parts)


def shim() -> Any:
    if _load.cache_info().currsize:
        return _load()
    with _loading:
        return _load()


def _forget_loader() -> None:
    """The thread that was loading the shim is not in a forked child, which loads it afresh."""
    global _loading
    _loading = threading.Lock()


os.register_at_fork(after_in_child=_forget_loader)


@contextmanager
def loading_meanwhile() -> Iterator[None]:
    """On a first run, compile the shim while the caller compiles its kernel."""

    def load() -> None:
        with suppress(Exception):  # The caller's own call of `shim` raises it again.
            shim()

    helper = None if _load.cache_info().currsize else threading.Thread(target=load)
    if helper:
        helper.start()
    try:
        yield
    finally:
        if helper:
            helper.join()


@cache
def _load() -> Any:
    if object.__basicsize__ != 16 or sys.implementation.name != "cpython":
        raise CompileError("actc needs 64-bit CPython with the GIL")
    loaded = library.load("shim", ["-O1", "-pthread"], _source)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(loaded))  # Arrays and threads outlive this module.
    handle = loaded.handle
    for maker in (handle.actc_bind, handle.actc_nest):
        maker.argtypes, maker.restype = [ctypes.py_object], ctypes.py_object
    handle.actc_empty.argtypes = [ctypes.py_object, ctypes.c_int, ctypes.c_char_p, ctypes.c_int64]
    handle.actc_empty.restype = ctypes.py_object
    handle.walk = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(loaded.address("actc_walk"))  # pyright: ignore
    handle.current_threads = loaded.address("actc_current_threads")  # pyright: ignore
    threads.get_num_threads()
    numpy_api = np._core._multiarray_umath._ARRAY_API  # pyright: ignore
    handle.actc_start(
        ctypes.py_object(numpy_api),
        ctypes.py_object(MISSING),
        ctypes.py_object(Owner),
        ctypes.byref(threads.settings),
    )
    os.register_at_fork(after_in_child=handle.actc_after_fork)
    return handle


class Kept(NamedTuple):
    """Packed panels: a frozen argument's, by their key, or an array of them with no argument.

    With None for the key it is no input, and the argument must not be frozen."""

    argument: int
    what: object


class Strided(NamedTuple):
    """An array argument that is not row-major."""

    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def pack(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)


def _bytes_of(layout: Layout) -> int:
    size = layout[0].itemsize * math.prod(layout[1])
    if size >= 1 << 60:
        raise MemoryError(f"an array of shape {layout[1]} is too large to allocate")
    return size


def empty(layout: Layout) -> np.ndarray:
    return shim().actc_empty(layout[0], len(layout[1]), pack(layout[1]), _bytes_of(layout))


def workspace_size(code: library.Library, sizes: Sequence[int], workers: int) -> int:
    function = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_char_p, ctypes.c_int64)
    return function(code.address("actc_workspace_size"))(pack(sizes), workers)


def bind(
    code: library.Library,
    arguments: Sequence[Layout | Strided | type | Same],
    captured: Sequence[np.ndarray],
    kept: Sequence[Kept],
    outputs: Sequence[Layout],
    sizes: Sequence[int],
    guards: Sequence[Guard],
    finish: Callable[[tuple[np.ndarray, ...]], Any] | None,
    fail: Callable[[int], Any],
) -> Callable[..., Any]:
    """A function that runs the kernel on exactly such arguments, and else gives `NotImplemented`.

    Without `finish`, its result is the kernel's one output. `fail` raises for a status.
    """
    entries = [code.address("actc_run"), code.address("actc_workspace_size")]
    numbers = [
        *entries,
        len(arguments),
        len(captured),
        len(kept),
        len(outputs),
        finish is None,
        len(sizes),
        *sizes,
    ]
    objects: list[object] = []
    for argument in (*arguments, *((array.dtype, array.shape) for array in captured)):
        if isinstance(argument, Strided):
            size = _bytes_of((argument.dtype, argument.shape))
            numbers += [_STRIDED, size, len(argument.shape), *argument.shape, *argument.strides]
            objects.append(argument.dtype)
        elif isinstance(argument, tuple):
            numbers += [_ARRAY, _bytes_of(argument), len(argument[1]), *argument[1]]
            objects.append(argument[0])
        else:
            numbers.append(_SAME if isinstance(argument, Same) else _FLOAT if argument is float else _INTEGER)
            objects.append(getattr(argument, "value", None))
    for at, what in kept:
        numbers.append(at)
        objects.append(what)
    for output in outputs:
        numbers += [_bytes_of(output), len(output[1]), *output[1]]
        objects.append(output[0])
    finished = MISSING if finish in (None, tuple) else finish
    return shim().actc_bind(
        (pack(numbers), tuple(objects), tuple(captured), tuple(guards), finished, fail, code)
    )


def nest(structures: tuple[Any, ...], bound: Callable[..., Any]) -> Callable[..., Any]:
    """A function from `bind`, for arguments that are trees of these structures."""
    return shim().actc_nest((structures, bound)) if any(structures) else bound


def use_team_of(host: ctypes.CDLL) -> None:
    """Run guests' calls on the OpenMP threads of this library, if it has any."""
    with suppress(AttributeError):
        entries = host.GOMP_parallel, host.omp_get_thread_num
        shim().actc_use_team(*entries)
