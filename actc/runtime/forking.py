"""Keeps `fork` safe while another thread compiles.

A child has only the thread that forked, so a lock that another thread held stays held for ever.
Short sections that take locks which are not actc's make `fork` wait. Locks that are held for long
are replaced in the child instead, so `fork` never waits for a lowering or for the C compiler.
"""

from __future__ import annotations

import logging  # noqa: F401  Its handler then runs after ours, so `fork` does not wait with its lock held.
import sys
import threading
from contextlib import AbstractContextManager
from functools import cached_property

from actc import system

_short_section = threading.RLock()


def fork_must_wait() -> AbstractContextManager[object]:
    """A short section that no `fork` may split, such as a lazy import or the start of a process."""
    return _short_section


def _unlock_cached_properties() -> None:
    """Before Python 3.12, all instances share one lock while a `cached_property` is computed."""
    modules = [module for name, module in sys.modules.items() if name.startswith("actc.") and module]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for owner in classes:
        for member in vars(owner).values():
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()


system.at_fork(
    before=_short_section.acquire,
    after_in_parent=_short_section.release,
    after_in_child=_short_section.release,
)
if sys.version_info < (3, 12):
    system.at_fork(after_in_child=_unlock_cached_properties)
