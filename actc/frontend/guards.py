"""Guards: what a traced function read from outside it, and whether that is still so."""

from __future__ import annotations

from typing import Any

from actc.frontend.trace import current
from actc.runtime.shim import ATTRIBUTE, ITEM, MISSING, PREDICATE, Guard


def guard(kind: int, owner: Any, key: Any, value: Any) -> Any:
    """Make the program valid only while `key` finds `value` in `owner`."""
    current().guards.setdefault((id(owner), id(key) if kind == PREDICATE else key), [kind, owner, key, value])
    return value


def guard_item(owner: dict[str, Any], key: str) -> Any:
    return guard(ITEM, owner, key, owner.get(key, MISSING))


def is_same(a: Any, b: Any) -> bool:
    """The same object, or the same number or string."""
    return a is b or (type(a) is type(b) in (int, float, str) and repr(a) == repr(b))


def still_holds(guard: Guard) -> bool:
    kind, owner, key, value = guard
    if kind == ITEM:
        found = owner.get(key, MISSING)
    else:
        found = getattr(owner, key, MISSING) if kind == ATTRIBUTE else owner(key)
    if found is not value and is_same(found, value):
        guard[3] = found  # The call shim compares by identity.
    return found is guard[3]
