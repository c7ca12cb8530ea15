"""Stand-ins for tuples, lists, dicts and sets, and for users' subclasses of them."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Mapping
from typing import Any, cast

from actc.frontend.stand_ins.members import (
    bound_to,
    class_for_caller,
    guarded_in_class,
)
from actc.frontend.stand_ins.substitution import substitute
from actc.frontend.tracing import trees
from actc.frontend.tracing.guards import (
    contents,
    guard_contents,
    holds_same,
)
from actc.frontend.tracing.operands import is_traced
from actc.frontend.tracing.origins import is_library
from actc.frontend.tracing.trace import current, refuse
from actc.runtime.shim import MISSING


def container(value: Any) -> Any:
    is_mapping = isinstance(value, Mapping)
    keys, items = (list(value), list(value.values())) if is_mapping else ([], list(value))
    new_keys, new_items = [substitute(key) for key in keys], [substitute(item) for item in items]
    if not isinstance(value, tuple | frozenset):
        # Taken at the end, so that appending to a log while tracing does not trace again.
        current().at_end.append(lambda: guard_contents(value))
    if getattr(type(value), "__dictoffset__", 0) and not is_library(value):
        guard_contents(vars(value))
    is_builtin = isinstance(value, dict | list | tuple)
    kind = trees.kind_of(value) if is_builtin else dict if is_mapping else type(value)
    new_kind = container_kind(kind) if is_builtin else kind
    if all(map(operator.is_, keys + items, new_keys + new_items)) and new_kind == kind:
        return value
    made = trees.unflatten(
        (new_kind, tuple(new_keys) if is_mapping else None, (None,) * len(items)), new_items
    )
    before = (made, contents(made))

    def unchanged() -> None:
        if not holds_same(before):
            raise refuse(
                f"The function changes a {type(value).__name__} of arrays that it captures.",
                "Change a .copy() of it, and return that.",
            )

    current().at_end.append(unchanged)
    return made


def container_kind(kind: Any) -> Any:
    """What a traced function sees in place of a kind of container, whose methods may read anything."""
    if type(kind) is trees.WithAttributes:
        attributes = {
            name: x if name == "default_factory" else substitute(x) for name, x in kind.attributes.items()
        }
        return trees.WithAttributes(container_kind(kind.base), attributes)
    if is_library(kind) or "stands_for" in vars(kind):
        return kind
    classes = current().container_classes
    if kind not in classes:
        classes[kind] = _container_subclass(kind)
    return classes[kind]


def real_container_kind(kind: Any) -> Any:
    """The inverse of `container_kind`, for results. An attribute that the function computed is dropped."""
    if type(kind) is not trees.WithAttributes:
        return vars(kind).get("stands_for", kind)
    reals = {id(stand_in): real for real, stand_in in current().substitutes.values()}
    attributes = {name: reals.get(id(value), value) for name, value in kind.attributes.items()}
    kept = {name: value for name, value in attributes.items() if not is_traced(value)}
    return trees.WithAttributes(real_container_kind(kind.base), kept)


def _container_subclass(kind: type) -> type:
    own = {name: x for base in kind.__mro__[::-1] if not is_library(base) for name, x in vars(base).items()}

    def is_users(member: Any) -> bool:
        function = getattr(member, "__func__", member)
        return not is_library(function) or not (
            isinstance(function, types.FunctionType) or hasattr(member, "__set__")
        )

    def get_attribute(self: Any, name: str) -> Any:
        if name == "__class__":
            return class_for_caller(kind)
        is_set = kind.__dictoffset__ and name in object.__getattribute__(self, "__dict__")
        is_member = name in own and name[:2] != "__" and not is_set
        if not is_member or not (type(own[name]) is property or is_users(own[name])):
            return cast(Any, kind).__getattribute__(self, name)
        key = kind.__mro__, name
        bound = bound_to(found := guarded_in_class(key), self, self)
        return substitute(found) if bound is MISSING else bound

    def operator_method(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: substitute(function)(*args, **kwargs)

    members: dict[str, Any] = {
        name: operator_method(member)
        for name, member in own.items()
        if name[:2] == "__" and isinstance(member, types.FunctionType) and not is_library(member)
    }
    members |= {"__slots__": (), "__module__": kind.__module__, "__hash__": kind.__hash__, "stands_for": kind}
    return type(kind)(kind.__name__, (kind,), members | {"__getattribute__": get_attribute})
