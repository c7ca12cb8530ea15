"""Nested tuples, lists and dicts, as a structure and a flat list of leaves."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

Structure = Any
"""None for a leaf; else the container's kind, its keys if it is a dict, and its items' structures."""
_NONE = (type(None), None, ())


@dataclass(eq=False)
class WithAttributes:
    """The kind of a container that has attributes besides its items. Any other's kind is its class."""

    base: type
    attributes: dict[str, Any]

    def _key(self) -> tuple[Any, ...]:
        def identity(value: Any) -> Any:
            return repr(value) if type(value) in (int, float, str) else id(value)

        return self.base, *((name, identity(value)) for name, value in self.attributes.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WithAttributes) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


def class_of(kind: Any) -> type:
    return kind.base if type(kind) is WithAttributes else kind


def kind_of(container: Any) -> Any:
    kind = type(container)
    if kind in (tuple, list, dict):
        return kind
    own = object.__getattribute__(container, "__dict__") if kind.__dictoffset__ else {}
    attributes = {name: x for name, x in own.items() if not (issubclass(kind, dict) and name in container)}
    if issubclass(kind, defaultdict):
        attributes["default_factory"] = container.default_factory
    return WithAttributes(kind, attributes) if attributes else kind


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _visit(tree, leaves, is_leaf)


def _visit(node: Any, leaves: list[Any], is_leaf: Callable[[Any], bool] | None) -> Structure:
    """Not a closure, whose cycle would keep the leaves' memory until the next garbage collection."""
    kind = type(node)
    if node is None:
        return _NONE
    if issubclass(kind, dict):
        return kind_of(node), tuple(node), tuple([_visit(child, leaves, is_leaf) for child in node.values()])
    if issubclass(kind, (tuple, list)) and not (is_leaf and is_leaf(node)):
        return kind_of(node), None, tuple([_visit(child, leaves, is_leaf) for child in node])
    leaves.append(node)
    return None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    made = _container(class_of(kind), keys, [_build(child, leaves) for child in children])
    for name, value in kind.attributes.items() if type(kind) is WithAttributes else ():
        object.__setattr__(made, name, value)
    return made


def _container(kind: Any, keys: tuple[Any, ...] | None, items: list[Any]) -> Any:
    if keys is not None:
        made = kind()
        for key, item in zip(keys, items, strict=True):
            made[key] = item
        return made
    if kind is tuple or kind is list:
        return kind(items)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):  # Its constructor may take anything.
        return tuple.__new__(kind, items)
    return None if kind is _NONE[0] else kind(items)


def map_kinds(function: Callable[[Any], Any], structure: Structure) -> Structure:
    if structure is None:
        return None
    kind, keys, children = structure
    return function(kind), keys, tuple(map_kinds(function, child) for child in children)


def map_leaves(
    function: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    leaves, structure = flatten(tree, is_leaf)
    return unflatten(structure, map(function, leaves))


def leaves_like(structure: Structure, tree: Any, spread: bool = False) -> list[Any] | None:
    """The parts of `tree` that stand where the structure has leaves, or None if it does not fit.

    Dicts match by key, and lists match tuples. With `spread`, a leaf stands for a whole subtree.
    """
    if structure is None:
        return [tree]
    _, keys, children = structure
    if not issubclass(type(tree), dict if keys is not None else (tuple, list)):
        items = [tree] * len(children) if spread or (tree is None and structure == _NONE) else None
    elif keys is not None:
        items = [tree[key] for key in keys] if tree.keys() == set(keys) else None
    else:
        items = tree if len(tree) == len(children) and structure != _NONE else None
    if items is None:
        return None
    found = [leaves_like(child, item, spread) for child, item in zip(children, items, strict=True)]
    return None if any(part is None for part in found) else [leaf for part in found for leaf in part or ()]


def containers(structure: Structure) -> Iterator[Structure]:
    """The structure of each tuple, list and dict in a tree."""
    if structure is not None:
        yield structure
        for child in structure[2]:
            yield from containers(child)


def describe(structure: Structure) -> str:
    class Leaf:
        def __repr__(self) -> str:
            return "*"

    return repr(unflatten(structure, iter(Leaf, None)))


def leaf_names(structure: Structure, name: str, form: str) -> list[str]:
    """`form` joins a container's name and a key."""
    if structure is None:
        return [name]
    _, keys, children = structure
    labels = keys if keys is not None else range(len(children))
    return [
        leaf
        for key, child in zip(labels, children, strict=True)
        for leaf in leaf_names(child, form.format(name, key), form)
    ]
