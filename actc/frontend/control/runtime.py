"""All that a rewritten function calls, which it knows as `__actc__`."""

from builtins import AssertionError, sum
from typing import Any

from actc.frontend.control import effects
from actc.frontend.control.appending import append_to, appended
from actc.frontend.control.branching import both, branch, choose, either, is_in, is_same, matched, negate
from actc.frontend.control.effects import changing, fresh, updating
from actc.frontend.control.frames import Frame
from actc.frontend.control.looping import loop
from actc.frontend.control.steps import FOREVER, iterable

__all__ = [
    "AssertionError", "FOREVER", "Frame", "append_to", "appended", "both", "branch", "callee", "changing",
    "choose", "either", "fresh", "is_in", "is_same", "iterable", "loop", "matched", "negate", "same",
    "sum", "updating",
]  # fmt: skip


def same(value: Any) -> Any:
    """A call of it marks a lambda as rewritten."""
    return value


def _truth(value: Any = False, /) -> Any:
    return negate(negate(value))


def callee(function: Any) -> Any:
    return _truth if function is bool else effects.callee(function)
