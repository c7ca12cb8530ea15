"""The forms of call that a kernel has met lately, which the shim then takes with no help from Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from actc.frontend.tracing import trees
from actc.runtime import shim

_KEPT = 8


def _no_form(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return NotImplemented


def _conversion(at: int, given: Any, passed: Any) -> shim.Conversion | None:
    """How the shim makes the array that is `passed`, if it can."""
    if type(given) is np.ndarray and given.dtype is passed.dtype:
        return shim.Conversion(at, np.ndarray, passed.dtype, shim.pack([*given.shape, *given.strides]))
    is_number = type(given) in (int, float) and passed.dtype.name in ("int64", "float64")
    if is_number or isinstance(given, np.generic | complex):
        return shim.Conversion(at, type(given), passed.dtype, None)
    return None


class Forms:
    def __init__(self) -> None:
        self._latest: list[shim.Form] = []
        self.call: Callable[..., Any] = _no_form
        """Takes the arguments and keywords of any call. Unless it has one of the forms, it gives `NotImplemented`."""

    def add(
        self,
        structure: trees.Structure,
        given: Sequence[Any],
        passed: Sequence[Any],
        bound: Callable[..., Any],
    ) -> None:
        """`bound` has taken `passed` for a call whose leaves were `given`."""
        pairs = enumerate(zip(given, passed, strict=True))
        conversions = [_conversion(at, x, y) for at, (x, y) in pairs if x is not y and type(y) is np.ndarray]
        # The shim sees a container's class, and not the attributes that one instance may have.
        may_have_attributes = any(
            trees.class_of(kind).__dictoffset__ for kind, _, _ in trees.containers(structure)
        )
        if None not in conversions and not may_have_attributes:
            (_, _, positional), keywords = structure[2]
            form = shim.Form((tuple, None, positional), keywords, tuple(filter(None, conversions)), bound)
            self._latest = [form, *self._latest[: _KEPT - 1]]
            self.call = shim.any_of(self._latest)
