"""The pullback that `vjp` gives outside a kernel. It sees the function as it was when `vjp` ran."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from actc.frontend.functions.derivatives import seed_leaves, wrong_shape
from actc.frontend.kernel import Kernel, array_shapes
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.guards import guard
from actc.frontend.tracing.trace import refuse, state
from actc.frontend.tracing.tracebacks import with_short_tracebacks
from actc.lowering.machine import choose_target
from actc.runtime.shim import PREDICATE


class Pullback:
    """The reverse pass is traced at once, with copies of the arrays that it reads, and compiled on use."""

    def __init__(self, reverse: Kernel, primals: Sequence[Any], value: Any) -> None:
        """`reverse` takes the primals, and then a cotangent like `value`."""
        self._reverse, self._value = reverse, value
        self._primals = trees.map_leaves(lambda x: np.array(x) if _is_array(x) else x, tuple(primals))
        self._error: Exception | None = None
        arguments = reverse._read((*self._primals, value), {})
        try:
            self._program, self._sizes = reverse._find(
                arguments, arguments.signature(), array_shapes(arguments)
            )
        except Exception as error:  # It matters only if the pullback is called.
            self._error = error
        else:
            self._as_traced = self._program.with_copied_captures(arguments.leaves)

    @with_short_tracebacks
    def __call__(self, cotangent: Any) -> Any:
        if self._error:
            raise self._error
        if state.trace is not None:
            return self._inline(cotangent)
        values, structure = trees.flatten(self._value)
        seeds = map(_as_seed, seed_leaves(structure, cotangent, "cotangent"), values)
        given = (*self._primals, trees.unflatten(structure, seeds))
        if (
            not self._program.captures.arrays and self._program.is_current()
        ):  # The kernel's own path is quicker.
            return self._reverse(*given)
        arguments = self._reverse._read(given, {})
        bound = self._as_traced.bind(choose_target(), arguments.leaves, self._sizes)
        return bound(*arguments.plain_values())

    def _inline(self, cotangent: Any) -> Any:
        """Inside a kernel, as under `vmap`, the function runs again, so nothing may have changed."""
        if not guard(PREDICATE, Pullback._is_current, self, self._is_current()):
            raise refuse(
                "What this pullback's function reads has changed since actc.vjp was called.",
                "Call the pullback outside the kernel, or call actc.vjp again.",
            )
        return self._reverse(*self._primals, cotangent)

    def _is_current(self) -> bool:
        pairs = zip(self._program.captures.passed(), self._as_traced.captures.passed(), strict=True)
        return (
            self._program.is_current()
            and not self._program.captures.seeds
            and all(now.tobytes() == then.tobytes() for now, then in pairs)
        )


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__") and not isinstance(value, np.generic)


def _as_seed(seed: Any, value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    if seed is None or not dtypes.is_inexact(value.dtype):
        return np.zeros_like(value)
    seed = dtypes.as_array(seed)
    if seed.shape != value.shape:
        raise wrong_shape("cotangent", seed.shape, value.shape)
    return seed.astype(value.dtype, copy=False)
