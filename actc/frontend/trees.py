"""Nested tuples, lists and dicts, as a structure and a flat list of leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

Structure = Any
"""None for a leaf; else the container's type, its keys if it is a dict, and its items' structures."""
_NONE = (type(None), None, ())


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _visit(tree, leaves, is_leaf)


def _visit(node: Any, leaves: list[Any], is_leaf: Callable[[Any], bool] | None) -> Structure:
    """Not a closure, whose cycle would keep the leaves' memory until the next garbage collection."""
    kind = type(node)
    if node is None:
        return _NONE
    if issubclass(kind, dict):
        return kind, tuple(node), tuple([_visit(child, leaves, is_leaf) for child in node.values()])
    if issubclass(kind, (tuple, list)) and not (is_leaf and is_leaf(node)):
        return kind, None, tuple([_visit(child, leaves, is_leaf) for child in node])
    leaves.append(node)
    return None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_build(child, leaves) for child in children]
    if keys is not None:
        made = kind()
        made.update(zip(keys, items, strict=True))
        return made
    if kind is tuple or kind is list:
        return kind(items)
    return None if kind is _NONE[0] else kind(*items) if hasattr(kind, "_fields") else kind(items)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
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


def leaf_names(structure: Structure, name: str) -> list[str]:
    if structure is None:
        return [name]
    _, keys, children = structure
    labels = keys if keys is not None else range(len(children))
    return [
        leaf
        for key, child in zip(labels, children, strict=True)
        for leaf in leaf_names(child, f"{name}_{key}")
    ]
