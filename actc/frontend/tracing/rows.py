"""What a list is after a compiled loop has filled it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from actc.frontend.tracing import dtypes
from actc.frontend.tracing.trace import NeedsPython, current
from actc.frontend.tracing.traced import Traced


def as_item_like(like: Traced, value: Traced) -> Traced:
    """The value with the type of a list's item, which may be a Python number's."""
    made = like.like(
        value.term.cast(dtypes.computed(like.dtype)) if value.dtype != like.dtype else value.term
    )
    made.is_unbounded = like.weak and like.dtype.kind == "i"
    return made if like.is_scalar else made.as_array()


class Rows:
    """Its items are the rows of one array, which is what NumPy's functions are given."""

    __hash__: Any = None

    def __init__(self, array: Traced, like: Traced, is_opaque: bool, head: tuple[Any, ...]) -> None:
        self.array, self.like = array, like
        """One that has the type of its items."""
        self.is_opaque = is_opaque
        """Whether a row would not stand for an item: they are lists or tuples, or both integers and floats."""
        self.head = head
        """Its first items, as far as they have other types than the rest, as `[0.0]` has before float32s."""
        array.read_only = "is an item of a list that a loop has filled"

    def __getitem__(self, index: Any) -> Any:
        if type(index) is tuple or getattr(index, "ndim", 0):
            raise TypeError(f"list indices must be integers or slices, not {index.__class__.__name__}")
        if type(index) is slice:
            return self._sliced(index)
        row = self.array[index]  # This checks the index, for a slice may end within the head.
        if type(index) is int and 0 <= index < len(self.head):
            return self.head[index]
        if self.is_opaque:
            raise NeedsPython(
                "fills a list with lists, tuples or numbers of several kinds, which are then read one by one"
            )
        return as_item_like(self.like, row) if self.like.is_scalar else row

    def _sliced(self, span: slice) -> Rows:
        rows = self.array[span]
        if not self.head or all(part is None for part in (span.start, span.step)):
            return Rows(rows, self.like, self.is_opaque, self.head)
        is_late = (
            type(span.start) is int
            and not 0 <= span.start < len(self.head)
            and (span.step is None or type(span.step) is int and span.step > 0)
        )
        if is_late and span.start < 0:  # If the data decide its length, it is taken to be long enough.
            is_late = current().decide(self.array.dims[0] + span.start - len(self.head)) is not False
        return Rows(
            rows.astype(self.like.dtype, copy=False) if is_late else rows, self.like, self.is_opaque, ()
        )

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __len__(self) -> int:
        return len(self.array)

    def __eq__(self, other: object) -> bool:
        raise NeedsPython("fills a list that is compared")

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        return list

    def traced_length(self) -> Any:
        return self.array.shape[0]
