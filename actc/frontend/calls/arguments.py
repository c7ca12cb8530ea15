"""A call's arguments, as flat leaves: arrays, Python numbers, and values to specialise on."""

from __future__ import annotations

import inspect
import numbers
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any

import numpy as np

from actc.dialects.symbolic import EVALUATORS, Shape, expr, is_size, read_symbol, symbol
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.layouts import is_worth_keeping, steps_of
from actc.frontend.tracing.operators import Operators
from actc.frontend.tracing.randomness import is_numpys_generator
from actc.frontend.tracing.trace import ESCAPED, refuse
from actc.frontend.tracing.traced import Order
from actc.runtime.frozen import is_frozen

_NUMBERS = (int, float, complex, np.generic)
_EQUAL_ONLY_IF_ALIKE = {str, int, bool, type(None), FunctionType}
_SEQUENCES = (list, tuple, range, complex, memoryview)


@dataclass(frozen=True, init=False)
class Spec:
    """Stands for an array in `lower`. A size may be a name: `Spec(("n", 768), "float32")`."""

    __module__ = "actc"
    shape: tuple[int | str, ...]
    dtype: np.dtype

    def __init__(self, shape: Sequence[int | str] | int | str, dtype: Any) -> None:
        sizes = [shape] if isinstance(shape, int | str | np.integer) else shape
        sizes = tuple(size if isinstance(size, str) else operator.index(size) for size in sizes)
        for size in sizes:
            if not (re.fullmatch(r"[A-Za-z_]\w*", size, re.ASCII) if isinstance(size, str) else size >= 0):
                raise ValueError(
                    f"a size must be at least 0, or a name of ASCII letters, digits and _, not {size!r}"
                )
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", dtypes.as_dtype(dtype))

    @property
    def dims(self) -> Shape:
        def named(name: str) -> str:
            return name if is_size(read_symbol(name)) and name not in EVALUATORS else f"{name}_"

        return tuple(symbol(named(size)) if isinstance(size, str) else expr(size) for size in self.shape)


class Static:
    """An argument that the function is specialised on. It compares by value where it can."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.may_change = False
        """Whether it could come to differ from another that it equals now."""
        self.key = self._key(value, ())

    def _key(self, value: Any, outer: tuple[int, ...]) -> Hashable:
        """Equal only for values that no function tells apart, as it would 2 from 2.0, or 0.0 from -0.0."""
        kind, inner = type(value), (*outer, id(value))
        if kind in _EQUAL_ONLY_IF_ALIKE:
            return kind, value
        if not outer and is_numpys_generator(value):  # Each call takes a seed from its own.
            return kind
        if issubclass(kind, (numbers.Number, np.generic, range)):
            return kind, repr(value), self._attributes(value, inner)
        if id(value) in outer:
            return outer.index(id(value))
        if issubclass(kind, (tuple, list, dict, set, frozenset)):
            self.may_change |= not issubclass(kind, (tuple, frozenset))
            items = value.items() if issubclass(kind, dict) else value
            return kind, self._attributes(value, inner), *(self._key(x, inner) for x in items)
        try:
            hash(value)
        except TypeError:
            return _Identity(value)
        if kind.__eq__ is object.__eq__ or issubclass(kind, type):
            return value
        state = object.__getstate__(value)
        if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False) and type(state) is dict:
            state = tuple(state.items())
        return kind, value, state and self._key(state, inner)

    def _attributes(self, value: Any, outer: tuple[int, ...]) -> Hashable:
        """Those of a subclass of a number or a container, which its `==` does not look at."""
        own = dict(getattr(value, "__dict__", ()))
        if isinstance(value, defaultdict):
            own["default_factory"] = value.default_factory
        self.may_change |= hasattr(value, "__dict__")
        return tuple((name, self._key(x, outer)) for name, x in own.items())

    def is_unchanged(self) -> bool:
        return self.key == self._key(self.value, ())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class _Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


def _is_list_of_numbers(node: Any) -> bool:
    return type(node) is list and all(isinstance(x, _NUMBERS) or _is_list_of_numbers(x) for x in node)


def _leaf(value: Any) -> Any:
    kind = type(value)
    if kind is np.ndarray:
        return dtypes.as_array(value)
    if kind is float or kind is np.float64:
        return float(value)
    if kind is int:
        return value if abs(value) < 1 << 63 else Static(value)
    if kind in (Spec, Static):
        return value
    if issubclass(kind, Operators):
        raise refuse(*ESCAPED)
    protocols = ("__array__", "__dlpack__", "__array_interface__")
    if issubclass(kind, _SEQUENCES) or any(hasattr(kind, name) for name in protocols):
        return dtypes.as_array(value)
    return dtypes.as_array(value) if kind.__module__ == "array" else Static(value)


@dataclass
class Arguments:
    leaves: list[Any]
    structure: trees.Structure
    given: list[Any]
    """The leaves as the caller gave them."""
    layouts: dict[int, Order | None] = field(default_factory=dict[int, Order | None])
    """For each array that is not row-major, its order, and None for each that was a NumPy scalar."""
    steps: dict[int, tuple[int, ...]] = field(default_factory=dict[int, tuple[int, ...]])
    """The strides of those that are read in place. Like sizes, they are symbolic once they have changed."""
    frozen: dict[int, bool] = field(default_factory=dict[int, bool])
    """For each array that is large enough to be packed, whether it is frozen."""

    @staticmethod
    def of(
        args: Sequence[Any], kwargs: dict[str, Any], static: Sequence[int] = (), nested: bool = True
    ) -> Arguments:
        marked = [
            Static(x) if (at in static or at - len(args) in static) and type(x) is not Static else x
            for at, x in enumerate(args)
        ]
        whole = (marked, kwargs)
        leaves, structure = trees.flatten(
            whole,
            lambda node: (
                node is not marked
                and node is not whole
                and (not nested or (bool(node) and _is_list_of_numbers(node)))
            ),
        )
        made = Arguments([_leaf(leaf) for leaf in leaves], structure, leaves)
        for at, array in made.arrays.items() if nested else ():
            if isinstance(leaves[at], np.generic | complex):
                made.layouts[at] = None
            elif type(array) is np.ndarray and not array.flags.c_contiguous:
                made.layouts[at] = Order.of(array)
        return made

    def in_place(self) -> Arguments:
        """These arguments, of which those that are transposed or sliced will not be copied."""
        found = {at: steps_of(leaf) for at, leaf in enumerate(self.leaves) if type(leaf) is np.ndarray}
        frozen = {at: is_frozen(self.leaves[at]) for at in found if is_worth_keeping(self.leaves[at])}
        return replace(self, steps={at: steps for at, steps in found.items() if steps}, frozen=frozen)

    @property
    def placement(self) -> Hashable:
        """What a program depends on of how its arrays lie in memory."""
        return *self.layouts.items(), *self.steps, tuple(at for at, is_so in self.frozen.items() if is_so)

    @property
    def arrays(self) -> dict[int, Any]:
        return {at: leaf for at, leaf in enumerate(self.leaves) if type(leaf) in (np.ndarray, Spec)}

    @property
    def integers(self) -> dict[int, int]:
        """Python's and NumPy's, which might serve as sizes."""
        pairs = enumerate(zip(self.leaves, self.given, strict=True))
        return {
            at: int(x)
            for at, (x, given) in pairs
            if type(x) is int or (type(x) is np.ndarray and isinstance(given, np.integer))
        }

    def signature(self, ranks: bool = True) -> Hashable:
        """All about the arguments that a program depends on, but for sizes and layouts."""
        keys = [
            keys for _, keys, _ in trees.containers(self.structure) if not set(map(type, keys or ())) <= {str}
        ]
        return (
            self.structure,
            *map(Static, keys),
            *(
                (leaf.dtype, ranks and len(leaf.shape))
                if type(leaf) in (np.ndarray, Spec)
                else leaf
                if type(leaf) is Static
                else type(leaf)
                for leaf in self.leaves
            ),
        )

    @property
    def positional(self) -> tuple[trees.Structure, ...] | None:
        """Each argument's structure, if none is passed by keyword."""
        positional, keywords = self.structure[2]
        return None if keywords[2] else positional[2]

    def plain_values(self) -> list[Any]:
        """What a bound kernel takes."""
        values = [x.value if type(x) is Static else x for x in self.leaves]
        for at, array in self.arrays.items():
            values[at] = array if at in self.steps else dtypes.contiguous(array)
        return values

    def has_copies_in(self, values: Sequence[Any]) -> bool:
        """Whether, among the `plain_values`, a copy stands in for one of the caller's arrays."""
        return any(
            values[at] is not self.given[at] and not isinstance(self.given[at], np.generic | complex)
            for at in self.arrays
        )

    def names(self, function: Callable[..., Any], form: str = "{}[{!r}]") -> list[str]:
        try:
            parameters = [
                p.name
                for p in inspect.signature(function).parameters.values()
                if p.kind <= p.POSITIONAL_OR_KEYWORD
            ]
        except (TypeError, ValueError):
            parameters = []
        (_, _, positional), (_, keys, keywords) = self.structure[2]
        labels = [
            *(parameters[at] if at < len(parameters) else f"x{at}" for at in range(len(positional))),
            *keys,
        ]
        return [
            name
            for label, part in zip(labels, (*positional, *keywords), strict=True)
            for name in trees.leaf_names(part, label, form)
        ]
