"""Notes the writes to arrays that were made before a stretch of tracing, so that they can be taken back.

A loop finds its carries so, and the sides of a branch start from the same state.
"""

from __future__ import annotations

from enum import Enum
from typing import Any

from actc.frontend.tracing.trace import current


class Stretch(Enum):
    PATH = "one run of a function, which runs again for each way through its plain `if`s"
    CONTROL = "the body of a loop or a side of a branch, which runs once here whatever the kernel will do"
    COPIES = "a function that is differentiated, whose writes are all taken back"
    SEALED = "the body of a vmap, a scan or the like, which may not write to what is outside it"


class Journal:
    """It is the trace's current one until it is closed."""

    def __init__(self, stretch: Stretch) -> None:
        self.stretch, self._trace = stretch, current()
        self.outer: Journal | None = self._trace.journal
        self.start = self._trace.tick()
        self.control: Journal | None = (
            self if stretch is Stretch.CONTROL else self.outer and self.outer.control
        )
        """The innermost that is of a loop or a branch."""
        self.before: dict[int, tuple[Any, Any]] = {}
        """Each array that has changed, and its state at the start."""
        self.fields: dict[Any, Any] = {}
        """For a loop or a branch: each `Field` that has been assigned, and its value at the start."""
        self._trace.journal = self

    def forbids(self, array: Any) -> bool:
        journal: Journal | None = self
        while journal and array.birth < journal.start:
            if journal.stretch in (Stretch.SEALED, Stretch.COPIES):
                return journal.stretch is Stretch.SEALED
            journal = journal.outer
        return False

    def note(self, array: Any) -> None:
        if array.birth < self.start:
            self.before.setdefault(id(array), (array, array.state))

    def undo_fields(self) -> dict[Any, Any]:
        """Put each field back. The result has their values at the end."""
        after = {field: field.value for field in self.fields}
        for field, value in self.fields.items():
            field.restore(value)
        return after

    def undo(self) -> dict[int, tuple[Any, Any]]:
        """Close it and put each array back. The result has their states at the end."""
        self._trace.journal = self.outer
        after = {key: (array, array.state) for key, (array, _) in self.before.items()}
        for array, state in self.before.values():
            array.state = state
        return after
