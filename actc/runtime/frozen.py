"""Arrays that can never change, so that kernels may keep them packed."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from actc.runtime.library import Library


class Owner(dict[int, np.ndarray]):
    """The base of a frozen array. Its items are that array's packed copies, which so live as long as it does."""

    def __init__(self, elements: np.ndarray) -> None:
        elements.flags.writeable = False
        self._elements, self.__array_interface__ = elements, elements.__array_interface__


def frozen_view(array: np.ndarray) -> np.ndarray:
    """For elements that nothing will change. NumPy will not make it writeable, since its base offers no buffer."""
    view = np.asarray(Owner(array))
    return view if view.dtype == array.dtype else view.view(array.dtype)


def frozen_copy(array: np.ndarray) -> np.ndarray:
    return frozen_view(np.array(array, order="K"))


def is_frozen(array: Any) -> bool:
    return type(array) is np.ndarray and type(array.base) is Owner


class Panels(NamedTuple):
    """A packed copy that a library takes after its other inputs. lowering/c/kept.py prints their table."""

    number: int
    source: int
    """Which of the library's inputs it is packed from."""
    size: int
    key: int
    """The same for all libraries that pack alike."""

    def of(self, array: np.ndarray, code: Library) -> np.ndarray:
        owner: Any = array.base
        if self.key not in owner:
            room = np.empty(self.size + 64, np.uint8)
            packed = room[-room.ctypes.data % 64 :][: self.size]
            pack = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
            pack(code.address("actc_pack"))(self.number, array.ctypes.data, packed.ctypes.data)
            owner.setdefault(self.key, packed)  # Another thread may be reading one that it made meanwhile.
        return owner[self.key]


def panels_of(code: Library) -> Iterator[Panels]:
    table = ctypes.cast(code.address("actc_kept"), ctypes.POINTER(ctypes.c_int64))
    for number in range(table[0]):
        yield Panels(number, *table[1 + 3 * number : 4 + 3 * number])
