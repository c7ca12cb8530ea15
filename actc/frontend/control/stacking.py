"""Makes a list into a stack for as long as a loop or a branch that appends to it is traced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from actc.frontend.control.effects import fresh
from actc.frontend.control.frames import Frame
from actc.frontend.control.joining import is_array
from actc.frontend.control.lists import Growing, MustGrow
from actc.frontend.tracing.trace import NeedsPython


def with_stacks(
    frame: Frame, attempt: Callable[[], Iterator[Any]], is_own: Callable[[MustGrow], bool]
) -> Iterator[Any]:
    """The attempt is made again for each list that it turns out to append to."""
    before, grown = frame.variables(), list[str]()
    while True:
        try:
            yield from attempt()
            break
        except MustGrow as request:
            names = [name for name, value in frame.variables().items() if value is request.items]
            if len(names) != 1 or not is_own(request):
                frame.set(before)
                raise
            frame.set({names[0]: Growing.of(request.items, request.item, request.is_nested)})
            grown += names
        except (Exception, NeedsPython):
            frame.set(before)
            raise
    for name in grown:
        if type(value := frame.variables()[name]) is Growing:
            rows = fresh(value.finished())
            rows.array.may_share([value.parts[2]] if is_array(value.parts[2]) else [])
            frame.set({name: rows})
