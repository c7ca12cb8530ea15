"""Why a kernel is traced: for the log, and for the warning when it is traced too often."""

from __future__ import annotations

import reprlib
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from actc.frontend.calls.arguments import Arguments, Static
from actc.frontend.calls.program import Program
from actc.frontend.tracing.guards import still_holds
from actc.frontend.tracing.trace import is_library_frame
from actc.runtime.reporting import log

_TRACES_BEFORE_WARNING = 8
_CHANGES_SHOWN = 3


class _Array(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    layout: Any
    is_row_major: bool

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" + ("" if self.is_row_major else " in another layout")


def _without_data(arguments: Arguments) -> list[Any]:
    layouts = arguments.layouts
    return [
        _Array(x.dtype, x.shape, layouts.get(at), layouts.get(at) is None) if type(x) is np.ndarray else x
        for at, x in enumerate(arguments.leaves)
    ]


def _shown(leaf: Any) -> str:
    return reprlib.repr(leaf.value) if type(leaf) is Static else str(leaf)


def _changed_arguments(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A Python number may change without a trace, so it is blamed only if nothing else has changed."""
    changed = [name for name in now if type(now[name]) is not type(before[name]) or now[name] != before[name]]
    numbers = [name for name in changed if {type(now[name]), type(before[name])} in ({int}, {float})]
    return [name for name in changed if name not in numbers] or changed


def _changed_captures(stale: Sequence[Program]) -> list[str]:
    keys = (guard[2] for program in stale for guard in program.guards if not still_holds(guard))
    names = (key.decode() if type(key) is bytes else key for key in keys if type(key) in (str, bytes))
    return [name for name in dict.fromkeys(names) if name != "cell_contents"]


def _level_of_user() -> int:
    """The `stacklevel` at which the caller's warning names the user's line."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and is_library_frame(frame):
        frame, level = frame.f_back, level + 1
    return level


@dataclass
class TraceHistory:
    count: int = 0
    last: dict[str, Any] | None = None
    """The last trace's arguments, by name."""

    def record(self, kernel: Any, arguments: Arguments, stale: Sequence[Program], seconds: float) -> None:
        """`stale` has the kernel's programs that read from outside what has since changed."""
        before = self.last
        now = dict(zip(arguments.names(kernel.__wrapped__), _without_data(arguments), strict=True))
        self.count, self.last = self.count + 1, now
        if before is None:
            culprit, cause = "", "it is the first call"
        elif stale:
            culprit = "a variable that it captures"
            names = _changed_captures(stale)
            cause = f"{culprit} has changed" + (f": {', '.join(names)}" if names else "")
        elif before.keys() != now.keys() or not (changed := _changed_arguments(before, now)):
            culprit, cause = "the structure of its arguments", "the structure of its arguments has changed"
        else:
            culprit = f"its argument {', '.join(map(repr, changed))}"
            changes = [f"{name} was {_shown(before[name])} and is {_shown(now[name])}" for name in changed]
            more = len(changes) - _CHANGES_SHOWN
            cause = ", ".join(changes[:_CHANGES_SHOWN]) + (f", and {more} more" if more > 0 else "")
        log.info("traced %s in %.2f s, because %s", getattr(kernel, "__name__", "kernel"), seconds, cause)
        if self.count == _TRACES_BEFORE_WARNING and not str(kernel.__module__).startswith("actc."):
            message = (
                f"{kernel!r} has been traced {self.count} times, "
                f"because {culprit} keeps changing in a way that it depends on."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=_level_of_user())
