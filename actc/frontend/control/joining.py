"""How two values of one variable become one, where two ways through a function meet."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from actc.dialects.symbolic import Shape
from actc.dialects.types import array_type
from actc.frontend.control.effects import fresh
from actc.frontend.control.fields import Field, Name
from actc.frontend.control.lists import Growing, Stack, Tally
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.guards import is_same
from actc.frontend.tracing.operands import able_to_meet, common_dtype, converted, lift, show
from actc.frontend.tracing.trace import Mismatch, NeedsPython, current
from actc.frontend.tracing.traced import Order, Traced
from actc.primitives import arrays, control
from actc.primitives.term import Term


class Absent(Enum):
    UNSET = "the variable has no value"
    DEAD = "nothing will read it, so any value will do"


UNSET, DEAD = Absent.UNSET, Absent.DEAD


def is_number(value: Any) -> bool:
    return type(value) in (Traced, bool, int, float, complex) or isinstance(value, np.number | np.bool_)


def is_array(value: Any) -> bool:
    return type(value) is Traced and not value.is_scalar


def are_same(a: Any, b: Any) -> bool:
    return is_same(a, b) or (type(a) is type(b) and type(a) in (Tally, np.dtype) and a == b)


def _described(value: Any) -> str:
    if not is_number(value):
        return type(value).__name__
    number = lift(value)
    return f"{number.dtype}{show(number.dims) if number.dims else ''}"


def _is_spoilt(number: float, dtype: np.dtype, in_branch: bool) -> bool:
    """Whether a Python number would lose more than a rounding in this type, then or in later arithmetic."""
    if dtype.kind in "iu":  # It would wrap around. Inside a loop, Python could not take the branch instead.
        return in_branch and dtype.itemsize < 8 and not current().control
    with np.errstate(all="ignore"):
        kept = float(np.array(number).astype(dtypes.computed(dtype).part.dtype))
    return (
        kept != number
        if type(number) is int
        else (kept == 0, math.isinf(kept)) != (number == 0, math.isinf(number))
    )


@dataclass(frozen=True)
class Kind:
    """All that is known of a value that may be either of two."""

    dtype: np.dtype
    dims: Shape
    weak: bool
    is_scalar: bool
    order: Order
    is_unbounded: bool = False
    stack: Attribute | None = None

    @staticmethod
    def of(value: Any) -> Kind:
        if type(value) is Stack:
            return Kind(dtypes.BOOLEAN, (), False, True, Order.C, stack=value.term.value.type)
        x = lift(value)
        order = Order.C if x.ndim < 2 and x.parent is None else x.order or Order.C
        return Kind(x.dtype, x.dims, x.weak, x.is_scalar, order, x.is_unbounded)

    @staticmethod
    def common(name: Name, first: Any, second: Any, promotes: bool = False) -> Kind:
        """A branch `promotes` its sides. A loop can do better, and leave its first step to Python."""
        values = [x for x in (first, second) if x is not DEAD]
        if all(type(x) is Stack for x in values):
            return Kind.of(values[0])
        mismatch = Mismatch(f"makes `{name}` both {' and '.join(map(_described, values))}")
        if not all(map(is_number, values)):
            raise mismatch
        a, b = able_to_meet(lift(values[0]), lift(values[-1]))
        is_alike = len(a.dims) == len(b.dims) and all(map(current().are_surely_same, a.dims, b.dims))
        dtype, weak = (a.dtype, a.weak) if (a.dtype, a.weak) == (b.dtype, b.weak) else common_dtype([a, b])
        # A narrower value would be computed with in its own type. Integers that become floats keep their values.
        keeps_values = all(
            x.weak or x.dtype == dtype or (x.is_scalar and x.dtype == dtypes.INT64) for x in (a, b)
        )
        if not is_alike or not (keeps_values or (promotes and a.is_scalar and b.is_scalar)):
            raise mismatch
        if any(_is_spoilt(x, dtype, promotes) for x in values if type(x) in (int, float)):
            raise mismatch
        if not all(map(current().knows, a.dims)):
            raise NeedsPython(f"gives `{name}` a shape that depends on what it computes")
        one, other = Kind.of(a), Kind.of(b)
        order = one.order if one.order is other.order else Order.UNKNOWN
        return Kind(
            dtype,
            a.dims,
            weak,
            a.is_scalar or b.is_scalar,
            order,
            weak and (a.is_unbounded or b.is_unbounded),
        )

    @property
    def type(self) -> Attribute:
        return self.stack or array_type(dtypes.computed(self.dtype), self.dims)

    def term(self, value: Any) -> Term:
        if value is DEAD:
            return control.zero_of(current().builder, self.type)
        if self.stack:
            return value.term
        return arrays.broadcast_to(converted(lift(value), self.dtype), self.dims)

    def value(self, term: Term) -> Any:
        if self.stack:
            return Stack(term)
        made = Traced(term, self.dtype, weak=self.weak)
        made.is_unbounded = self.is_unbounded
        return made if self.is_scalar else made.as_array(self.order)


def flatten(value: Any) -> tuple[list[Any], Any]:
    tree, origin = (value.parts, value.origin) if type(value) is Growing else (value, None)
    leaves, structure = trees.flatten(tree)
    return leaves, (structure, origin)


def unflatten(structure: Any, leaves: Sequence[Any]) -> Any:
    tree, origin = structure
    made = trees.unflatten(tree, leaves)
    return made if origin is None else Growing(made, origin)


def pair_up(name: Name, first: Any, second: Any) -> tuple[Any, list[tuple[Any, Any]]]:
    """The structure that two values share, and their leaves side by side."""
    (ours, structure), (theirs, other) = (
        flatten(second if first is DEAD else first),
        flatten(first if second is DEAD else second),
    )
    if structure != other:
        raise Mismatch(f"makes `{name}` both {_described(first)} and {_described(second)}")
    dead = [DEAD] * len(ours)
    return structure, list(
        zip(dead if first is DEAD else ours, dead if second is DEAD else theirs, strict=True)
    )


def _containers(value: Any) -> Iterator[Any]:
    if issubclass(type(value), list | dict):
        yield value
    if issubclass(type(value), list | dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _containers(item)


def mark_as_made(arguments: Any) -> None:
    """The lists and dicts among a function's arguments are its own copies."""
    for container in _containers(arguments):
        fresh(container)


def has_containers(value: Any) -> bool:
    return any(True for _ in _containers(value))


def check_can_be_copied(name: Name, value: Any, assigned: Iterable[Name]) -> None:
    """To join or to carry a value is to copy its lists and dicts, so none may have a field that is assigned."""
    owners = {each.identity for each in assigned if type(each) is Field}
    holds_stack = type(value) is Growing and value.field not in (None, name)
    if holds_stack or any(id(container) in owners for container in _containers(value)):
        raise NeedsPython(f"changes a list or a dict that `{name}` may or may not hold")


def note_joined(*values: Any) -> None:
    """A joined list is a new one, so a change to it, or to those that it stands for, would be missed."""
    current().joined_containers.update((id(x), x) for value in values for x in _containers(value))


def split_unset(value: Any) -> tuple[Any, Any]:
    """Whether a variable has a value, and that value."""
    if isinstance(value, Absent):
        return (False if value is UNSET else DEAD), DEAD
    return (value.is_set[0], value.is_set[2]) if type(value) is Traced and value.is_set else (True, value)


def join_unset(name: Name, is_set: Any, value: Any) -> Any:
    if is_set is True or is_set is DEAD or value is DEAD:
        return UNSET if is_set is False else value
    if not is_number(value):
        raise Mismatch(f"may leave `{name}` without a value")
    value = lift(value)
    made = value.snapshot()
    made.is_set = is_set, str(name), value
    made.may_share([value] if is_array(value) else [])
    return made
