"""A list that a loop appends to. Inside the loop it is a stack, and after it the rows of one array."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from actc.dialects.symbolic import ZERO, Expr
from actc.dialects.types import array_type
from actc.frontend.control.effects import before_change, callee, is_older
from actc.frontend.control.fields import Field, fields_holding
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import common_dtype, converted, lift
from actc.frontend.tracing.rows import Rows
from actc.frontend.tracing.trace import NeedsPython, current, state
from actc.frontend.tracing.traced import Order, Traced
from actc.primitives import arrays, control
from actc.primitives.term import Term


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
        super().__init__("appends to a list, and reads more of it than its length and its last item")
        self.items, self.item, self.is_nested, self.field = items, item, is_nested, field


class Growing:
    """Like a number, it never changes: appending gives another."""

    def __init__(
        self, stack: Stack, count: Any, last: Any, tally: Tally, is_nested: bool, field: Field | None
    ) -> None:
        self.parts, self.field = (stack, count, last, tally, is_nested), field
        """Where it is kept, unless that is a variable."""

    @staticmethod
    def of(items: Any, like: Traced, is_nested: bool, field: Field | None = None) -> Growing:
        trace, rows = current(), items.array if type(items) is Rows else None
        if id(items) in trace.joined_containers:
            raise NeedsPython("appends to a list that may have a second name")
        is_nested |= getattr(items, "is_nested", False)
        given = [rows] if rows is not None else [_as_item(item) for item in items]
        dtype, weak = common_dtype([like, *given])
        zeros = arrays.full(trace.builder, like.dims, 0, dtypes.computed(dtype))
        last = Traced(zeros, dtype, weak=weak)
        stack = Stack(control.stack_for(trace.builder, zeros.value.type))
        made = Growing(stack, 0, last if like.is_scalar else last.as_array(), Tally(ZERO), is_nested, field)
        if rows is None:
            for item in items:
                made = made.appended(item)
            return made
        made._check(rows.dims[1:], rows)
        stack = Stack(control.push(stack.term, converted(rows, dtype)))
        return Growing(stack, rows.shape[0], last, Tally(rows.dims[0]), is_nested, field)

    def _check(self, dims: Sequence[Expr], item: Traced) -> None:
        last = lift(self.parts[2])
        is_alike = len(dims) == last.ndim and all(map(current().are_surely_same, dims, last.dims))
        if not is_alike or common_dtype([item, last])[0] != last.dtype:
            raise NeedsPython("appends items of different shapes or types to a list")

    def appended(self, item: Any) -> Growing:
        stack, count, last, tally, is_nested = self.parts
        is_nested, item = is_nested or _is_nested(item), _as_item(item)
        self._check(item.dims, item)
        kept = last.like(arrays.broadcast_to(converted(item, last.dtype), last.dims))
        if not item.is_scalar:  # The list holds the array itself, so a later write would change the item.
            kept.as_array().may_share([item])
            current().appended.append(kept)
        more = Tally(None if tally.count is None else tally.count + 1)
        return Growing(
            Stack(control.push(stack.term, kept.term)), count + 1, kept, more, is_nested, self.field
        )

    def finished(self) -> Rows:
        stack, count, last, tally, is_nested = self.parts
        length = current().size_from(lift(count).term) if tally.count is None else tally.count
        _, rows = control.pop(stack.term, array_type(last.term.element, (length, *last.dims)))
        return Rows(Traced(rows, last.dtype).as_array(Order.C), is_nested)

    def check_is_latest(self) -> None:
        if self.field and self.field.value is not self:
            raise NeedsPython("uses a second name for a list that it appends to")

    def __getitem__(self, index: Any) -> Any:
        self.check_is_latest()
        if type(index) is not int or index != -1 or self.parts[4] is not False:
            raise NeedsPython("reads a list that it appends to, and not only its last item")
        current().check(lift(self.parts[1] > 0).term, IndexError, "list index out of range")
        return self.parts[2]

    def __iter__(self) -> Iterator[Any]:
        raise NeedsPython("reads all of a list that it appends to")

    def __len__(self) -> int:
        raise NeedsPython("needs the length of a list that it appends to")

    def traced_length(self) -> Any:
        self.check_is_latest()
        return self.parts[1]


def _is_nested(item: Any) -> bool:
    return type(item) in (list, tuple, Rows)


def _note_second_name(item: Any) -> None:
    """A list that is an item of another must not change afterwards."""
    if type(item) in (list, Rows):
        current().joined_containers[id(item)] = item


def _as_item(item: Any) -> Traced:
    if type(item) in (list, tuple):
        parts = [_as_item(part) for part in item]
        if not parts or any(part.dims != parts[0].dims for part in parts):
            raise NeedsPython(
                f"appends a {type(item).__name__} of arrays that have different shapes to a list"
            )
        _note_second_name(item)
        stacked = lift(parts)
        stacked.may_share([part for part in parts if not part.is_scalar])
        return stacked
    if type(item) not in (Traced, Rows, int, float, complex, bool) and not hasattr(item, "dtype"):
        raise NeedsPython(f"appends to a list that holds a {type(item).__name__}")
    _note_second_name(item)
    return lift(item)


def appended(items: Any, item: Any, field: Field | None = None) -> Any:
    """`items.append(item)`, for a variable that is then assigned the result."""
    if type(items) is Growing:
        return items.appended(item)
    control_ = current().control
    if control_ and is_older(items, control_.start):
        raise MustGrow(items, _as_item(item), _is_nested(item), field)
    if type(items) is Rows:
        return Growing.of(items, _as_item(item), _is_nested(item)).appended(item).finished()
    before_change(items)
    if type(item) is Rows:
        _note_second_name(item)
    items.append(item)
    return items


def append_to(holder: list[Any], item: Any) -> None:
    """`x.items.append(item)` or `x[key].append(item)`. The list comes in a `holder`, so that its names can be counted."""
    kind = type(holder[0])
    if kind is Growing and holder[0].field:
        holder[0].check_is_latest()
        holder[0].field.assign(holder[0].appended(item))
    elif _must_be_replaced(holder[0]) and (field := _sole_field(holder)):
        field.assign(appended(holder[0], item, field))
    elif kind is Rows:
        raise NeedsPython("fills a list that has a second name when it is next appended to")
    else:
        callee(holder[0].append)(item)


def _must_be_replaced(items: Any) -> bool:
    """Whether appending gives another list: a loop has filled this one, or it is from before a loop or a branch."""
    trace = state.trace
    if trace is None:
        return False
    if type(items) is list:
        return bool(trace.control) and is_older(items, trace.control.start)
    return type(items) is Rows


def _sole_field(holder: list[Any]) -> Field | None:
    """The field that has the list, if nothing else does. Another name would not see that field replaced."""
    field = next(fields_holding(holder[0]), None)
    if field is None:
        return None
    current().births.setdefault(id(holder[0]), (holder[0], field.birth))
    if _has_another_name(holder):
        gc.collect()  # That may be in the traceback of an earlier attempt.
    return None if _has_another_name(holder) else field


def _has_another_name(holder: list[Any]) -> bool:
    """Than its field, and the record of its birth."""
    nameless = [object()]
    return sys.getrefcount(holder[0]) - sys.getrefcount(nameless[0]) > 2
