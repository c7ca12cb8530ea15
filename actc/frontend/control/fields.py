"""An attribute or an item of something that the function has made, which loops and branches treat as a variable.

A store to one is noted in the journal, so each side of a branch and each trace of a step starts alike.
"""

from __future__ import annotations

import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from actc.frontend.tracing.journal import Stretch
from actc.frontend.tracing.trace import current


@dataclass(frozen=True)
class Field:
    identity: int
    key: str | int
    owner: Any = field(compare=False)
    """As the function sees it."""
    store: Any = field(compare=False)
    """The dict or the list that holds the value."""

    @staticmethod
    def of_item(owner: Any, key: Any) -> Field | None:
        if type(owner) is list and type(key) is int and -len(owner) <= key < len(owner):
            return Field(id(owner), key % len(owner), owner, owner)._if_usable()
        if type(owner) is dict and type(key) in (str, int):
            return Field(id(owner), key, owner, owner)._if_usable()
        return None

    @staticmethod
    def of_attribute(owner: Any, name: str) -> Field | None:
        """None if to set it does more than to store it, as for a property."""
        real = made_object(owner)
        if real is None or not hasattr(real, "__dict__"):
            return None
        has_setter = hasattr(type(getattr(type(real), name, None)), "__set__")
        if has_setter or type(real).__setattr__ not in (
            object.__setattr__,
            types.SimpleNamespace.__setattr__,
        ):
            return None
        return Field(id(owner), name, owner, vars(real))._if_usable()

    def _if_usable(self) -> Field | None:
        """The function must have made the owner, and no vmap or the like may lie between it and a loop."""
        trace = current()
        if self.identity not in trace.births or self.identity in trace.joined_containers:
            return None
        journal = trace.journal
        while journal and journal.control and self.birth < journal.start:
            if journal.stretch is not Stretch.CONTROL:
                return None
            journal = journal.outer
        return self

    @property
    def birth(self) -> int:
        return current().births[self.identity][1]

    @property
    def exists(self) -> bool:
        return type(self.store) is list or self.key in self.store

    @property
    def value(self) -> Any:
        return self.store[self.key]

    def restore(self, value: Any) -> None:
        self.store[self.key] = value

    def assign(self, value: Any) -> None:
        journal = current().control
        if journal and self.birth < journal.start:
            journal.fields.setdefault(self, self.value)
        self.restore(value)

    def __str__(self) -> str:
        return f"[{self.key!r}]" if self.store is self.owner else f".{self.key}"


Name = str | Field
"""What has a value that a loop carries or a branch joins."""


def made_object(value: Any) -> Any:
    """The object itself, for one that the function has made or for its stand-in. Else None."""
    if type(value) is types.SimpleNamespace:
        return value
    return getattr(type(value), "made_object", lambda _: None)(value)


def fields_holding(value: Any) -> Iterator[Field]:
    for owner, _ in list(current().births.values()):
        is_dict = type(owner) is dict
        for key, held in (owner if is_dict else getattr(made_object(owner), "__dict__", {})).items():
            if held is value and (found := (Field.of_item if is_dict else Field.of_attribute)(owner, key)):
                yield found
