"""Builds the plans that the C shim checks calls against and runs. See shim.c for the other half."""

from __future__ import annotations

import ctypes
import math
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from actc import system
from actc.errors import CompileError
from actc.runtime import library, threads
from actc.runtime.frozen import Owner

MISSING = object()
"""What a guard finds where there is no such item or attribute."""
ITEM, ATTRIBUTE, PREDICATE = range(3)
Guard = list[Any]
"""`[kind, owner, key, value]`: `owner[key]`, `getattr(owner, key)` or `owner(key)` is `value`."""
Layout = tuple[np.dtype, tuple[int, ...]]

_ARRAY, _FLOAT, _INTEGER, _SAME, _STRIDED, _ARGUMENT, _PINNED = range(7)
NO_MEMORY = 1 << 30
"""A status of actc_abi.h."""
_loading = threading.Lock()


@dataclass(frozen=True)
class Same:
    """An argument that is not passed to the kernel, and must be this very object."""

    value: object


@dataclass(frozen=True)
class Pinned:
    """A number, or an array with no axes, that must have these very bytes."""

    argument: Any
    data: bytes


@dataclass(frozen=True)
class Argument:
    """A result that is the argument at this place."""

    at: int


def _source() -> str:
    parts = ("interrupts", "pool", "memory", "tapes", "strided", "shim")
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


system.at_fork(after_in_child=_forget_loader)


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
    for maker in (handle.actc_bind, handle.actc_any_of):
        maker.argtypes, maker.restype = [ctypes.py_object], ctypes.py_object
    handle.actc_empty.argtypes = [ctypes.py_object, ctypes.c_int, ctypes.c_char_p, ctypes.c_int64]
    handle.actc_empty.restype = ctypes.py_object
    handle.walk = loaded.address("actc_walk"), loaded.address("actc_walk_workspace_size")  # pyright: ignore
    handle.current_threads = loaded.address("actc_current_threads")  # pyright: ignore
    threads.get_num_threads()
    numpy_api = np._core._multiarray_umath._ARRAY_API  # pyright: ignore
    handle.actc_start(
        ctypes.py_object(numpy_api),
        ctypes.py_object(MISSING),
        ctypes.py_object(Owner),
        ctypes.byref(threads.settings),
    )
    system.at_fork(after_in_child=handle.actc_after_fork)
    return handle


class Kept(NamedTuple):
    """Packed panels: a frozen argument's, by their key, or an array of them with no argument.

    With None for the key it is no input, and the argument must not be frozen."""

    argument: int
    what: object


class Strided(NamedTuple):
    """An array that need not be row-major."""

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


def _connect(code: library.Library) -> bool:
    """Whether the kernel has loops or stacks, for which it calls the runtime."""
    if uses_runtime := hasattr(code.handle, "actc_connect"):
        code.handle.actc_connect(shim().actc_this_runtime)
    return uses_runtime


@dataclass(frozen=True)
class Plan:
    """How to check a call's arguments, and to run a kernel on them."""

    code: library.Library
    arguments: Sequence[Layout | Strided | type | Same | Pinned]
    captured: Sequence[np.ndarray]
    kept: Sequence[Kept]
    outputs: Sequence[Layout | Strided | Argument]
    sizes: Sequence[int]
    guards: Sequence[Guard]
    finish: Callable[[tuple[np.ndarray, ...]], Any] | None
    """Without it, the result is the kernel's one output."""
    fail: Callable[[int, Sequence[int]], Any]
    """Raises for a status, given the call's sizes."""
    written: Sequence[int]
    """These of the arguments and captured arrays must be writable, and lie apart from all others."""
    counts: Sequence[tuple[int, int]]
    """The places of an integer among the arguments, and among the sizes, where it replaces what is there."""
    limits: Sequence[Sequence[int]]
    """Each is a constant, and a factor for each count. Their sum must not be negative."""
    walks: bool = False
    """Whether strided.c runs the kernel. The sizes are then its route."""


def _described(array: Layout | Strided) -> list[int]:
    dtype, shape, *strides = array
    size = _bytes_of((dtype, shape))
    return [_STRIDED if strides else _ARRAY, size, len(shape), *shape, *chain(*strides)]


def bind(plan: Plan) -> Callable[..., Any]:
    """A function that runs the kernel on the arguments that the plan is for, and else gives `NotImplemented`."""
    code = plan.code
    entries = shim().walk if plan.walks else (code.address("actc_run"), code.address("actc_workspace_size"))
    header = [
        *entries,
        *map(len, (plan.arguments, plan.captured, plan.kept, plan.outputs)),
        plan.finish is None,
        *map(len, (plan.sizes, plan.written, plan.counts, plan.limits)),
        _connect(code),
        plan.walks,
    ]
    numbers = [*header, *plan.sizes, *plan.written, *chain(*plan.counts, *plan.limits)]
    objects: list[object] = []
    for argument in (*plan.arguments, *((array.dtype, array.shape) for array in plan.captured)):
        if isinstance(argument, Pinned):
            numbers += [_PINNED, len(argument.data), *struct.unpack("2q", argument.data.ljust(16))]
            argument = argument.argument
        if isinstance(argument, tuple):
            numbers += _described(argument)
            objects.append(argument[0])
        else:
            numbers.append(_SAME if isinstance(argument, Same) else _FLOAT if argument is float else _INTEGER)
            objects.append(argument.value if isinstance(argument, Same) else np.float64)
    for at, what in plan.kept:
        numbers.append(at)
        objects.append(what)
    for output in plan.outputs:
        numbers += [_ARGUMENT, output.at, 0] if isinstance(output, Argument) else _described(output)
        objects.append(None if isinstance(output, Argument) else output[0])
    finish, fail = MISSING if plan.finish in (None, tuple) else plan.finish, partial(_fail, plan.fail)
    return shim().actc_bind(
        (pack(numbers), tuple(objects), tuple(plan.captured), tuple(plan.guards), finish, fail, code)
    )


def _fail(fail: Callable[[int, Sequence[int]], Any], status: int, sizes: bytes) -> Any:
    return fail(status, memoryview(sizes).cast("q").tolist())


class Conversion(NamedTuple):
    """A leaf of this type is made into a row-major array. If it is an array, it must have this layout."""

    at: int
    type: type
    dtype: np.dtype
    shape_and_strides: bytes | None


class Form(NamedTuple):
    """The structures of a call's arguments and keywords, and a function from `bind` for their leaves."""

    positional: Any
    keywords: Any
    conversions: tuple[Conversion, ...]
    bound: Callable[..., Any]


def any_of(forms: Sequence[Form]) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
    """A function of a call's arguments and keywords, which runs the first form that fits them."""
    return shim().actc_any_of(tuple(forms))


def forget_guests() -> None:
    """Free the memory that is kept only because guests' calls once needed so much."""
    if _load.cache_info().currsize:
        _load().actc_forget_guests()


def use_team_of(host: ctypes.CDLL) -> None:
    """Run guests' calls on the OpenMP threads of this library, if it has any."""
    with suppress(AttributeError):
        entries = host.GOMP_parallel, host.omp_get_thread_num
        shim().actc_use_team(*entries)
