"""Runs a user's function inside a trace: inline, or as the body of an op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import Region, SSAValue

from actc.dialects.symbolic import Shape
from actc.dialects.types import array_type
from actc.frontend.functions import introspection  # noqa: F401  (It adds stand-ins.)
from actc.frontend.functions.substitution import substitute
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.branches import explore
from actc.frontend.tracing.operands import lift
from actc.frontend.tracing.trace import current
from actc.frontend.tracing.traced import Operators, Order, Traced
from actc.primitives.term import Term, terms


def is_numeric(value: Any) -> bool:
    return issubclass(type(value), Operators | int | float | complex | np.ndarray | np.generic)


def is_cell(value: Any) -> bool:
    """Whether it is a writable array with no axes, the one kind of argument that may be written to.

    Kernels return such arrays where NumPy gives scalars, so `step += 1` must work on them.
    """
    return type(value) is Traced and not (value.is_scalar or value.dims or value.read_only)


def as_scalars(tree: Any) -> Any:
    """The tree with a scalar for each array with no axes, so that `+=` leaves the caller's alone."""
    return trees.map_leaves(lambda x: x[()] if type(x) is Traced and not (x.is_scalar or x.dims) else x, tree)


def _argument(value: Any) -> Any:
    if type(value) is not Traced:
        return substitute(value)
    if value.is_scalar:
        return value
    alias = value.snapshot()
    alias.read_only, alias.as_number = "" if is_cell(value) else "is an argument", value.as_number
    return alias


def _result(value: Any) -> Any:
    """A kernel's results are new arrays."""
    if type(value) is not Traced or value.is_scalar:
        return value
    return value.like(value.term)


def inline(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    stabilize: bool | None = None,
) -> Any:
    """Call a function on every path through it. `stabilize=None` keeps the caller's setting."""
    builder = current().builder
    outer = builder.exact
    builder.exact = outer if stabilize is None else not stabilize

    leaves, structure = trees.flatten((tuple(args), kwargs or {}))
    cells = {id(leaf): leaf for leaf in leaves if is_cell(leaf)}

    def run() -> Any:
        aliases = {id(leaf): _argument(leaf) for leaf in leaves}
        given, named = trees.unflatten(structure, (aliases[id(leaf)] for leaf in leaves))
        return substitute(function)(*given, **named), [aliases[key] for key in cells]

    try:
        results, finals = explore(run)
        for cell, final in zip(cells.values(), finals, strict=True):
            if final.term.value is not cell.term.value:
                cell.assign(final)
        return trees.map_leaves(_result, results)
    finally:
        builder.exact = outer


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
    likes: Sequence[Traced], body: Callable[..., Any], shapes: Sequence[Shape] | None = None
) -> tuple[Region, Results]:
    """Trace `body` as a region, on arguments with the types of `likes`, and perhaps other shapes."""
    builder = current().builder
    found: list[Results] = []

    def inside(arguments: Sequence[SSAValue]) -> list[SSAValue]:
        inner = [like.like(Term(builder, value)) for like, value in zip(likes, arguments, strict=True)]
        for like, argument in zip(likes, inner, strict=True):
            argument.order = like.order if like.is_row_major or like.dims == argument.dims else Order.UNKNOWN
        found.append(Results.of(body(*inner)))
        return [array.term.value for array in found[0].arrays]

    shapes = [like.dims for like in likes] if shapes is None else shapes
    types = [
        array_type(dtypes.computed(like.dtype), shape) for like, shape in zip(likes, shapes, strict=True)
    ]
    return builder.region(types, inside), found[0]


def values(items: Sequence[Traced]) -> list[SSAValue]:
    return [item.term.value for item in items]
