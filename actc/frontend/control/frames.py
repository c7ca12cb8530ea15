"""The variables of one call of a rewritten function, and the jumps that have been traced in it.

A `break`, `continue` or `return` under a traced condition sets flags. What follows it is traced inside a
*guard*, a branch on those flags, which stays open to the end of the step, the side or the function.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NoReturn, Self

from actc.frontend.control.effects import check_use
from actc.frontend.control.fields import Field
from actc.frontend.control.joining import DEAD, UNSET, Absent
from actc.frontend.control.lists import Growing
from actc.frontend.control.liveness import Names, Site
from actc.frontend.control.sides import Outcome, Side, join
from actc.frontend.tracing.trace import NeedsPython, state

JUMPED, LEAVES, RETURNS, RESULT = "has jumped", "leaves the loop", "returns", "the result"
FLAGS = (JUMPED, LEAVES, RETURNS)
_RUNNING = {JUMPED: False, LEAVES: False, RETURNS: False}


class Jump(BaseException):
    """Skips the rest of a step, a side or a function. Its frame says where to."""


class Frame:
    def __init__(self, reader: Callable[[], Any], may_catch: bool = False, has_handler: bool = False) -> None:
        """`reader` has a cell for each variable."""
        self.cells: dict[str, types.CellType] = dict(
            zip(reader.__code__.co_freevars, reader.__closure__ or (), strict=True)
        )
        self.may_catch, self.has_handler = may_catch, has_handler
        self.jumps: dict[str, Any] = {**_RUNNING, RESULT: DEAD}
        self.needed = Names()
        """What is live where the jumps so far go."""
        self.guards: list[tuple[Site, Outcome, Side]] = []
        self.open = 0
        """How many of its loops and branches are being traced."""

    def __enter__(self) -> Self:
        if state.trace:
            if self.has_handler and state.trace.loops and not state.trace.trusted:
                raise NeedsPython("calls a function with a `try`, which the kernel's errors would pass")
            self.check_variables()
            state.trace.frames.append(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        was_jump = isinstance(error, Jump)
        left = self.close_guards(0, error, Names())
        if state.trace:
            state.trace.frames.pop()
        if left is not None and left is not error:
            raise left
        return was_jump or left is None

    def check_variables(self) -> None:
        check_use(list(self.variables().values()))

    @property
    def result(self) -> Any:
        return self.jumps[RESULT]

    def variables(self) -> dict[str, Any]:
        found = dict.fromkeys(self.cells, UNSET)
        for name, cell in self.cells.items():
            with suppress(ValueError):
                found[name] = cell.cell_contents
        return found | self.jumps

    def live_variables(self, live: Names) -> dict[str, Any]:
        """As they are, where `live` is what the next statement needs. Python may not get to that."""
        has_jumped = self.jumps[JUMPED]
        live = self.needed if has_jumped is True else live if has_jumped is False else live | self.needed
        return {
            name: x if name in live or name in self.jumps or type(x) is Growing else DEAD
            for name, x in self.variables().items()
        }

    def set(self, values: Mapping[Any, Any]) -> None:
        for name, value in values.items():
            if type(name) is Field:
                name.assign(value)
            elif name in self.jumps:
                self.jumps[name] = value
            elif not isinstance(value, Absent):
                self.cells[name].cell_contents = value
            elif value is UNSET:  # What is dead may stay, as it is never read.
                del self.cells[name].cell_contents

    def jump(self, site: Site, leaves: bool) -> NoReturn:
        self.jumps |= {JUMPED: True, LEAVES: leaves}
        self.needed = site.live_after
        raise Jump

    def returning(self, result: Any, has_cleanup: bool) -> Any:
        if not self.open and not self.guards:
            return result
        if has_cleanup:  # Under the guard it would run only for those that have not returned.
            raise NeedsPython("returns out of a `with`, or through a `finally`")
        self.jumps |= {JUMPED: True, LEAVES: True, RETURNS: True, RESULT: result}
        self.needed = Names()
        raise Jump

    def go_on(self, site: Site) -> None:
        """After a statement that may have jumped."""
        if self.jumps[JUMPED] is True:
            raise Jump
        if self.jumps[JUMPED] is not False:
            condition = self.jumps[JUMPED]
            known = {flag: True for flag in FLAGS if self.jumps[flag] is condition}
            skipped = Side(self).finish(self.live_variables(Names()) | known)
            side = Side(self)
            side.condition = condition
            self.jumps |= _RUNNING
            self.guards.append((site, skipped, side))

    def close_guards(self, count: int, error: BaseException | None, live: Names) -> BaseException | None:
        """Leave so many open. The result is what remains of the error with which their code ended."""
        error = None if isinstance(error, Jump) else error
        while len(self.guards) > count:
            site, skipped, side = self.guards.pop()
            try:
                outcome = side.finish_with(error, live)
                join(self, site, side.condition, skipped, outcome)
                error = None
            except (Exception, NeedsPython) as failure:
                side.trace.suspects.add(site)
                error = failure
        return error
