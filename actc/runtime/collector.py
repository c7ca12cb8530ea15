"""Pauses Python's collector of cycles while a program is compiled.

IR is many small linked objects, so each collection walks all of it, and frees little. That took a fifth of
the time in the passes, and more in a process that has PyTorch or JAX loaded.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from actc import system

_is_paused_here = False


def _resume() -> None:
    global _is_paused_here
    if _is_paused_here:
        _is_paused_here = False
        gc.enable()


@contextmanager
def collector_paused() -> Iterator[None]:
    """A collector that is off stays off, whether the user or another compile has turned it off."""
    global _is_paused_here
    if not gc.isenabled():
        yield
        return
    _is_paused_here = True
    gc.disable()
    try:
        yield
    finally:
        _resume()


system.at_fork(after_in_child=_resume)
