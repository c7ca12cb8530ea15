"""What `append` does to a list in a variable or a field: Python's own, or the making of a longer stack."""

from __future__ import annotations

import gc
import sys
from typing import Any

from actc.frontend.control.effects import before_change, callee, is_older
from actc.frontend.control.fields import Field, fields_holding
from actc.frontend.control.lists import Growing, MustGrow, as_item, is_sequence, note_second_name
from actc.frontend.tracing.rows import Rows
from actc.frontend.tracing.trace import NeedsPython, current, state


def appended(items: Any, item: Any, field: Field | None = None) -> Any:
    """`items.append(item)`, for a variable that is then assigned the result."""
    if type(items) is Growing:
        return items.appended(item)
    control_ = current().control
    if control_ and is_older(items, control_.start):
        raise MustGrow(items, as_item(item), is_sequence(item), field)
    if type(items) is Rows:
        return Growing.of(items, as_item(item), is_sequence(item)).appended(item).finished()
    before_change(items)
    if type(item) is Rows:
        note_second_name(item)
    elif type(item) is list:
        current().listed[id(item)] = item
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
