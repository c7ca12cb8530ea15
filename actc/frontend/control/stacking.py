"""Makes a list into a stack for as long as a loop or a branch that appends to it is traced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from actc.frontend.control.fields import Name
from actc.frontend.control.frames import Frame
from actc.frontend.control.lists import Growing, MustGrow
from actc.frontend.tracing.trace import NeedsPython


def with_stacks(
    frame: Frame, attempt: Callable[[], Iterator[Any]], is_own: Callable[[MustGrow], bool]
) -> Iterator[Any]:
    """The attempt is made again for each list that it turns out to append to."""
    before: dict[Name, Any] = {**frame.variables()}
    grown: list[Name] = []
    try:
        while True:
            try:
                yield from attempt()
                break
            except MustGrow as request:
                names = _names_of(request, frame)
                if len(names) != 1 or not is_own(request):
                    raise
                before.setdefault(names[0], request.items)
                frame.set(
                    {names[0]: Growing.of(request.items, request.item, request.is_nested, request.field)}
                )
                grown += names
    except (Exception, NeedsPython):
        frame.set(before)
        raise
    finally:
        before.clear()  # A traceback may keep it, and it would count as a second name for a field's list.
    for name in grown:
        value = frame.variables()[name] if isinstance(name, str) else name.value
        if type(value) is Growing:
            frame.set({name: value.finished()})


def _names_of(request: MustGrow, frame: Frame) -> list[Name]:
    if request.field:
        return [request.field] if request.field.value is request.items else []
    return [name for name, value in frame.variables().items() if value is request.items]
