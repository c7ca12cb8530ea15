"""A list that a loop appends to. Inside the loop it is a stack, and after it the rows of one array."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from actc.dialects.index_map import IndexMap
from actc.dialects.symbolic import ZERO, Expr, axes
from actc.dialects.types import array_type
from actc.errors import LimitError
from actc.frontend.control.effects import fresh
from actc.frontend.control.fields import Field
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import common_dtype, converted, lift
from actc.frontend.tracing.rows import Rows, as_item_like
from actc.frontend.tracing.trace import NeedsPython, current, refuse
from actc.frontend.tracing.traced import Order, Traced
from actc.primitives import arrays, control
from actc.primitives.term import Term

MOST_RECENT = 32
"""A loop carries each item that it may read, and moves all of them at every step."""


@dataclass(eq=False)
class Stack:
    term: Term


@dataclass(frozen=True)
class Tally:
    """How many items a step has appended so far, unless data decide that."""

    count: Expr | None


class MustGrow(NeedsPython):
    """A plain list is appended to. The outermost loop that is younger than it starts again, with a stack."""

    def __init__(self, items: Any, item: Traced, is_nested: bool, field: Field | None) -> None:
        super().__init__("appends to a list, and reads more of it than its length and its last items")
        self.items, self.item, self.is_nested, self.field = items, item, is_nested, field


class Parts(NamedTuple):
    """All of a growing list that loops carry and branches join."""

    stack: Stack
    dtype: np.dtype
    """The stack's, as `np.array` would choose it. After `[0.0]`, that is wider than a float32 item's."""
    length: Any
    recent: tuple[Any, ...]
    """Its last few items, the newest first, and zeros for those that it does not have yet."""
    tally: Tally
    is_opaque: bool
    """As for `Rows`."""


@dataclass(frozen=True, eq=False)
class Origin:
    """What stays the same while a list grows."""

    field: Field | None
    """Where it is kept, unless that is a variable."""
    head: tuple[Any, ...]
    """As for `Rows`."""


class Held(NamedTuple):
    """An array whose memory a list may hold."""

    origin: Origin
    array: Traced

    @property
    def has_changed(self) -> bool:
        return self.array.is_stale or self.array.version > 0


class Growing:
    """Like a number, it never changes: appending gives another."""

    __hash__: Any = None

    def __init__(self, parts: Parts, origin: Origin) -> None:
        self.parts, self.origin, self.field = parts, origin, origin.field

    @staticmethod
    def of(items: Any, like: Traced, is_nested: bool, field: Field | None = None) -> Growing:
        """For a plain list or `Rows`, to which an item that is `like` this is about to be appended."""
        trace = current()
        if id(items) in trace.joined_containers or id(items) in trace.listed:
            raise NeedsPython("appends to a list that may have a second name")
        if type(items) is Rows:
            return Growing._of_rows(items, like, is_nested, field)
        given = [as_item(item) for item in items]
        parts = _empty(like, given, dtypes.promote(like.dtype, *(item.dtype for item in given)))
        # An integer that follows another may have been computed from it, which a float could not stand for.
        goes_on_in_other_kind = bool(given) and _kind(given[-1]) == _kind(like) != _kind(parts.recent[0])
        is_opaque = is_nested or any(map(is_sequence, items)) or goes_on_in_other_kind
        others = (at + 1 for at, item in enumerate(given) if item.dtype != parts.recent[0].dtype)
        made = Growing(parts, Origin(field, tuple(items[: max(others, default=0)])))
        for item in items:
            made = made.appended(item)
        return Growing(made.parts._replace(is_opaque=is_opaque), made.origin)

    @staticmethod
    def _of_rows(items: Rows, like: Traced, is_nested: bool, field: Field | None) -> Growing:
        rows, origin = items.array, Origin(field, items.head)
        parts = _empty(like, [items.like], dtypes.promote(like.dtype, rows.dtype))
        Growing(parts, origin)._check(rows.dims[1:], items.like)
        last, whole = parts.recent[0], converted(rows, parts.dtype)
        ends = (Traced(_row_from_end(whole, place), parts.dtype) for place in range(len(parts.recent)))
        recent = tuple(as_item_like(last, row) for row in ends)
        if not like.is_scalar:
            current().appended.append(Held(origin, rows))
            for item in recent:
                item.may_share([rows])
        stack, length = Stack(control.push(parts.stack.term, whole)), rows.shape[0]
        is_opaque = is_nested or items.is_opaque or _kind(items.like) != _kind(last)
        return Growing(Parts(stack, parts.dtype, length, recent, Tally(rows.dims[0]), is_opaque), origin)

    def _check(self, dims: Sequence[Expr], item: Traced) -> None:
        last = lift(self.parts.recent[0])
        is_alike = len(dims) == last.ndim and all(map(current().are_surely_same, dims, last.dims))
        if not is_alike or common_dtype([item, last])[0] != last.dtype or not _fits(item, self.parts.dtype):
            raise NeedsPython("appends items of different shapes or types to a list")

    def appended(self, item: Any) -> Growing:
        stack, dtype, length, recent, tally, is_opaque = self.parts
        is_nested, item, last = is_sequence(item), as_item(item), lift(recent[0])
        self._check(item.dims, item)
        kept = as_item_like(last, item.like(arrays.broadcast_to(item.term, last.dims)))
        kept.weak = kept.weak and item.weak
        if not item.is_scalar:  # The list holds the array itself, so a later write would change the item.
            kept.as_array().may_share([item])
            current().appended.append(Held(self.origin, kept))
        changes_kind = item.known is None and _kind(item) != _kind(last)
        parts = Parts(
            Stack(control.push(stack.term, arrays.broadcast_to(converted(item, dtype), last.dims))),
            dtype,
            length + 1,
            (kept, *recent[:-1]),
            Tally(None if tally.count is None else tally.count + 1),
            is_nested or changes_kind or is_opaque,
        )
        return Growing(parts, self.origin)

    def finished(self) -> Rows:
        stack, dtype, length, (last, *_), tally, is_opaque = self.parts
        count = current().size_from(lift(length).term) if tally.count is None else tally.count
        _, popped = control.pop(stack.term, array_type(dtypes.computed(dtype), (count, *last.dims)))
        rows = Traced(popped, dtype).as_array(Order.C)
        held = [each for each in current().appended if each.origin is self.origin]
        rows.may_share([each.array for each in held])
        if any(each.has_changed for each in held):
            rows.make_stale()
        return fresh(Rows(rows, last, is_opaque is not False, self.origin.head))

    def check_is_latest(self) -> None:
        if self.field and self.field.value is not self:
            raise NeedsPython("uses a second name for a list that it appends to")

    def __getitem__(self, index: Any) -> Any:
        self.check_is_latest()
        trace, length, recent = current(), self.parts.length, self.parts.recent
        if type(index) is Traced and index.weak and index.can_be_concrete:
            index = index.concrete("", "")
        if type(index) is not int or not -MOST_RECENT <= index < 0:
            raise NeedsPython(
                f"reads a list that it appends to, and not at a fixed index from -1 to -{MOST_RECENT}"
            )
        if self.parts.is_opaque is not False:
            raise NeedsPython("reads a list that it fills with lists, tuples or numbers of several kinds")
        if -index > len(recent):
            trace.deepest_item = -index
            # The next trace keeps it.
            raise refuse("This item of the list has not been kept.", kind=LimitError)
        trace.check(lift(length >= -index).term, IndexError, "list index out of range")
        item = recent[-1 - index]
        if not item.is_scalar:
            trace.appended.append(Held(self.origin, item))
        return item

    def __iter__(self) -> Iterator[Any]:
        raise NeedsPython("reads all of a list that it appends to")

    def __eq__(self, other: object) -> bool:
        raise NeedsPython("compares a list that it appends to")

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise NeedsPython("reads all of a list that it appends to")

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        return list

    def __len__(self) -> int:
        raise NeedsPython("needs the length of a list that it appends to")

    def traced_length(self) -> Any:
        self.check_is_latest()
        return self.parts.length


def _empty(like: Traced, others: Sequence[Traced], stored: np.dtype) -> Parts:
    trace, (dtype, weak) = current(), common_dtype([like, *others])
    zeros = arrays.full(trace.builder, like.dims, 0, dtypes.computed(dtype))
    recent = [Traced(zeros, dtype, weak=weak) for _ in range(trace.manner.recent_items)]
    stack = Stack(control.stack_for(trace.builder, array_type(dtypes.computed(stored), like.dims)))
    return Parts(
        stack, stored, 0, tuple(x if like.is_scalar else x.as_array() for x in recent), Tally(ZERO), False
    )


def _kind(item: Traced) -> str:
    return item.dtype.kind.replace("u", "i").replace("V", "f")


def _fits(item: Traced, dtype: np.dtype) -> bool:
    """Whether the item keeps its value as one of this type. A Python float is rounded, as it is in arithmetic."""
    if dtypes.promote(item.dtype, dtype) == dtype:
        return True
    if item.weak and dtypes.is_inexact(item.dtype):
        return dtypes.is_inexact(dtype)
    return item.known is not None and bool(item.known.astype(dtype) == item.known)


def _row_from_end(rows: Term, place: int) -> Term:
    """Zeros, if there are too few."""
    count, *dims = rows.shape
    row = count - 1 - place
    return arrays.gather(rows, tuple(dims), IndexMap((row, *axes(len(dims))), (row,)))


def is_sequence(item: Any) -> bool:
    return type(item) in (list, tuple, Rows)


def note_second_name(item: Any) -> None:
    """A list that is an item of another must not change afterwards."""
    if type(item) in (list, Rows):
        current().joined_containers[id(item)] = item


def as_item(item: Any) -> Traced:
    if type(item) in (list, tuple):
        parts = [as_item(part) for part in item]
        if not parts or any(part.dims != parts[0].dims for part in parts):
            raise NeedsPython(
                f"appends a {type(item).__name__} of arrays that have different shapes to a list"
            )
        note_second_name(item)
        stacked = lift(parts)
        stacked.may_share([part for part in parts if not part.is_scalar])
        return stacked
    if type(item) not in (Traced, Rows, int, float, complex, bool) and not hasattr(item, "dtype"):
        raise NeedsPython(f"appends to a list that holds a {type(item).__name__}")
    note_second_name(item)
    return lift(item)
