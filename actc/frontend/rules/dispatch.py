"""Sends a NumPy call to its rule, or to NumPy itself when every argument is a constant."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from actc.frontend import dtypes, trees
from actc.frontend.operands import fitted, lift, rounded
from actc.frontend.trace import located, refuse
from actc.frontend.traced import HOOKS, SMALL, Operators, Traced

F = TypeVar("F", bound=Callable[..., Any])
RULES: dict[Any, Callable[..., Any]] = {}
"""By function, or for a ufunc by its name, or its name and method."""
ALWAYS: set[Any] = set()
"""Functions whose rules run on constants too: they make views, write, or make large arrays."""

_SIZE_DEPENDS_ON_DATA = {"unique", "nonzero", "flatnonzero", "argwhere", "compress", "extract", "trim_zeros"}


def rule(*functions: Any, always: bool = False) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        RULES.update(dict.fromkeys(functions, implementation))
        ALWAYS.update(functions if always else ())
        return implementation

    return register


def _constants(leaves: Sequence[Any], limit: float) -> list[Any] | None:
    found: list[Any] = []
    for leaf in leaves:
        if issubclass(type(leaf), Operators):
            known = leaf.known if type(leaf) is Traced else None
            if known is None or known.size > limit:
                return None
            leaf = known.item() if leaf.weak and not leaf.dims else known
        found.append(getattr(leaf, "stands_for", leaf) if isinstance(leaf, type) else leaf)
    return found


def _wrap(value: Any) -> Any:
    return (
        Traced.of_constant(value.copy())
        if type(value) is np.ndarray and dtypes.is_supported(value.dtype)
        else value
    )


def _dispatch(
    key: Any, function: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    kwargs = dict(kwargs)
    out = kwargs.pop("out", None)
    implementation = RULES.get(key)
    leaves, structure = trees.flatten((args, kwargs))
    constants = None if key in ALWAYS else _constants(leaves, SMALL if implementation else np.inf)
    if constants is not None:
        frozen = [_read_only(leaf) for leaf in constants]
        plain_args, plain_kwargs = trees.unflatten(structure, frozen)
        found = function(*plain_args, **plain_kwargs)
        result = trees.map_leaves(_wrap, found) if type(found) in (np.ndarray, tuple, list) else found
    elif implementation is None:
        reason = (
            "has a result whose size depends on the data, so it "
            if name.split(".")[-1] in _SIZE_DEPENDS_ON_DATA
            else ""
        )
        raise refuse(
            f"{name} {reason}cannot be compiled.", "Compute it outside the kernel and pass it as an argument."
        )
    else:
        result = _follow(implementation, name, args, kwargs)
    return result if out is None else write(out[0] if type(out) is tuple else out, result, name)


def _read_only(value: Any) -> Any:
    """A function without a rule must not change a constant behind the tracer's back."""
    if type(value) is np.ndarray:
        value = value.view()
        value.flags.writeable = False
    return value


def _follow(
    implementation: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    try:
        return implementation(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(implementation).bind(*args, **kwargs)
        except TypeError as error:
            raise refuse(
                f"{name} cannot be compiled with these arguments: {error}.",
                "Write it with np.where or other supported functions.",
            ) from None
        raise


def write(out: Any, result: Any, name: str) -> Any:
    if issubclass(type(out), Operators) and type(out) is not Traced:
        return result  # A masked selection is a copy, so only the result matters.
    if type(out) is not Traced:
        raise refuse(
            "This writes to an array that was made outside the function.", "Write to a .copy() of it."
        )
    result = lift(result)
    kinds = ["buif".index(dtypes.stored(x.dtype).kind.replace("u", "i")) for x in (result, out)]
    if kinds[0] > kinds[1]:
        raise TypeError(
            located(
                f"Cannot cast {name} output from {result.dtype} to {out.dtype} with casting rule 'same_kind'"
            )
        )
    known = result.known
    if known is not None and out.parent is None and result.dims == out.dims:
        out.assign(None, known.astype(out.dtype))
    else:
        out.assign(fitted(result.term if result.dtype == out.dtype else rounded(result, out.dtype), out.dims))
    return out


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    module = getattr(function, "__module__", None) or "numpy"
    return _dispatch(
        function, function, f"{module.replace('numpy', 'np', 1)}.{function.__name__}", args, kwargs
    )


def call_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = ufunc.__name__
    shown = f"{'np.' * hasattr(np, name)}{name}{'' if method == '__call__' else '.' + method}"
    if method == "__call__":
        return _dispatch(name, ufunc, shown, args, kwargs)
    if method == "outer" and not kwargs:
        first, second = map(lift, args)
        return ufunc(first[(..., *[None] * second.ndim)], second)
    return _dispatch((name, method), getattr(ufunc, method), shown, args, kwargs)


HOOKS.update(call=call, ufunc=call_ufunc)
