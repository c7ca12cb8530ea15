"""What a list is after a compiled loop has filled it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from actc.frontend.tracing.trace import NeedsPython
from actc.frontend.tracing.traced import Traced


class Rows:
    """Its items are the rows of one array, which is what NumPy's functions are given."""

    __hash__: Any = None

    def __init__(self, array: Traced, is_nested: bool = False) -> None:
        self.array, self.is_nested = array, is_nested
        """Whether its items are lists or tuples, which a row would not stand for."""
        array.read_only = "is an item of a list that a loop has filled"

    def __getitem__(self, index: Any) -> Any:
        if type(index) is tuple or getattr(index, "ndim", 0):
            raise TypeError(f"list indices must be integers or slices, not {index.__class__.__name__}")
        return Rows(self.array[index], self.is_nested) if type(index) is slice else self._items()[index]

    def _items(self) -> Traced:
        if self.is_nested:
            raise NeedsPython("fills a list with lists or tuples, which are then read one by one")
        return self.array

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items())

    def __len__(self) -> int:
        return len(self.array)

    def __eq__(self, other: object) -> bool:
        raise NeedsPython("fills a list that is compared")

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        return list

    def traced_length(self) -> Any:
        return self.array.shape[0]
