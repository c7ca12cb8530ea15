"""Cuts actc's frames, and NumPy's, out of the tracebacks that a user sees."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

from actc.frontend.tracing.trace import is_library_frame

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _users_part(entry: TracebackType | None) -> TracebackType | None:
    kept: list[TracebackType] = []
    while entry:
        if not is_library_frame(entry.tb_frame):
            kept.append(entry)
        entry = entry.tb_next
    for old in reversed(kept):
        entry = TracebackType(entry, old.tb_frame, old.tb_lasti, old.tb_lineno)
    return entry


def cut_traceback(error: BaseException) -> None:
    """Follow this with a bare `raise`, which adds no frame."""
    if os.environ.get("ACTC_TRACEBACK") == "full":
        return
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and not any(link is earlier for earlier in seen):
        seen.append(link)
        link.__traceback__ = _users_part(link.__traceback__)
        link = link.__cause__ or link.__context__


def with_short_tracebacks(function: Callable[_P, _R]) -> Callable[_P, _R]:
    @functools.wraps(function)
    def entry_point(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            cut_traceback(error)
            raise

    return entry_point
