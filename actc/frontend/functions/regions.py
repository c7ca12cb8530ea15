"""Runs a user's function inside a trace: inline, or as the body of an op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from xdsl.ir import Region, SSAValue

from actc.dialects.base import Hoisting
from actc.dialects.symbolic import Shape
from actc.dialects.types import array_type
from actc.frontend.control.joining import mark_as_made
from actc.frontend.stand_ins.substitution import substitute
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.branches import explore
from actc.frontend.tracing.journal import Journal, Stretch
from actc.frontend.tracing.operands import lift
from actc.frontend.tracing.operators import Operators
from actc.frontend.tracing.trace import current, refuse
from actc.frontend.tracing.traced import Order, Traced
from actc.primitives.term import Term, terms


def is_numeric(value: Any) -> bool:
    return issubclass(type(value), Operators | int | float | complex | np.ndarray | np.generic)


def as_scalars(tree: Any) -> Any:
    """The tree with a scalar for each array with no axes, so that `+=` leaves the caller's alone."""
    return trees.map_leaves(lambda x: x[()] if type(x) is Traced and not (x.is_scalar or x.dims) else x, tree)


class Writes(Enum):
    """What becomes of a function's writes to its arguments, and to the arrays that it captures."""

    SHARED = "they change those arrays, as in NumPy"
    DROPPED = "the function has copies"
    REFUSED = "they are errors"


def _alias(value: Any, read_only: str) -> Any:
    """An array with no axes is always writable, since a kernel gives one where NumPy gives a scalar."""
    if type(value) is not Traced or value.is_scalar:
        return value
    alias = value.snapshot()
    alias.read_only, alias.as_number = read_only if value.dims else "", value.as_number
    return alias


def _aliases(tree: Any, read_only: str) -> Any:
    leaves, structure = trees.flatten(tree)
    aliases = {id(leaf): _alias(leaf, read_only) for leaf in leaves}
    return trees.unflatten(structure, (aliases[id(leaf)] for leaf in leaves))


def read_only(tree: Any) -> Any:
    return _aliases(tree, "is an argument of a vmap, an elementwise function or a framework's wrapper")


def inline(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    stabilize: bool | None = None,
    writes: Writes = Writes.REFUSED,
) -> Any:
    """Call a function on every path through it. `stabilize=None` keeps the caller's setting."""
    builder, given = current().builder, (tuple(args), kwargs or {})
    outer = builder.exact
    builder.exact = outer if stabilize is None else not stabilize
    is_shared = writes is Writes.SHARED
    journal = None if is_shared else Journal(Stretch.COPIES if writes is Writes.DROPPED else Stretch.SEALED)

    def run() -> Any:
        own = given if is_shared else _aliases(given, "") if writes is Writes.DROPPED else read_only(given)
        positional, named = trees.map_leaves(substitute, own)
        mark_as_made((positional, named))
        return substitute(function)(*positional, **named)

    try:
        results = explore(run)
        return results if is_shared else trees.map_leaves(_copied, results)
    finally:
        builder.exact = outer
        if journal:
            journal.undo()


def _copied(value: Any) -> Any:
    return value.like(value.term) if type(value) is Traced and not value.is_scalar else value


@dataclass
class Results:
    """What a function returned: its arrays, and how to put others in their places."""

    leaves: list[Any]
    structure: trees.Structure

    @staticmethod
    def of(tree: Any) -> Results:
        leaves, structure = trees.flatten(tree)
        return Results([lift(leaf) if is_numeric(leaf) else leaf for leaf in leaves], structure)

    @property
    def arrays(self) -> list[Traced]:
        return [leaf for leaf in self.leaves if type(leaf) is Traced]

    def with_arrays(self, arrays: Sequence[Any]) -> Any:
        rest = iter(arrays)
        return trees.unflatten(
            self.structure, (next(rest) if type(leaf) is Traced else leaf for leaf in self.leaves)
        )

    def with_values(self, values: Sequence[SSAValue]) -> Any:
        found = terms(current().builder, values)
        return self.with_arrays([like.like(term) for like, term in zip(self.arrays, found, strict=True)])


def region(
    likes: Sequence[Traced],
    body: Callable[..., Any],
    shapes: Sequence[Shape] | None = None,
    hoisting: Hoisting = Hoisting.ALL,
) -> tuple[Region, Results]:
    """Trace `body` as a region, on arguments with the types of `likes`, and perhaps other shapes."""
    builder = current().builder
    found: list[Results] = []

    def inside(arguments: Sequence[SSAValue]) -> list[SSAValue]:
        journal = Journal(Stretch.SEALED)
        inner = [like.like(Term(builder, value)) for like, value in zip(likes, arguments, strict=True)]
        for like, argument in zip(likes, inner, strict=True):
            argument.order = like.order if like.is_row_major or like.dims == argument.dims else Order.UNKNOWN
        try:
            found.append(Results.of(body(*inner)))
            return [array.term.value for array in found[0].arrays]
        finally:
            journal.undo()

    shapes = [like.dims for like in likes] if shapes is None else shapes
    types = [
        array_type(dtypes.computed(like.dtype), shape) for like, shape in zip(likes, shapes, strict=True)
    ]
    made = builder.region(types, inside, hoisting=hoisting)
    if not all(current().knows(size) for array in found[0].arrays for size in array.dims):
        raise refuse(
            "A result of a vmap, a scan or a differentiated function has a size that depends on the data.",
            "Keep every element, with np.where(mask, a, b).",
        )
    return made, found[0]


def values(items: Sequence[Traced]) -> list[SSAValue]:
    return [item.term.value for item in items]
