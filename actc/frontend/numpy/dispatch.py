"""Sends a NumPy call to its rule, or to NumPy itself when every argument is a constant."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from actc.frontend.numpy.constants import are_constants, call_on_constants, need_plain_sizes_if_constant
from actc.frontend.numpy.layout import is_line
from actc.frontend.numpy.rehearsal import rehearse
from actc.frontend.numpy.table import RULES, Call, plain_type
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.operands import as_axis, fitted, lift, same_shape, show, stored_as
from actc.frontend.tracing.rows import Rows
from actc.frontend.tracing.selection import Selection
from actc.frontend.tracing.trace import OUTSIDE_OR_REWRITE, current, located, refuse
from actc.frontend.tracing.traced import Order, Traced
from actc.primitives.term import NotForComplex

_SCIPY_MODULES = ("scipy.linalg", "scipy.special")
FOR_REAL_NUMBERS = "Apply it to .real, .imag or abs() of them."


def _concatenated(rows: Any, axis: Any = 0) -> Any:
    moved = np.moveaxis(rows, 0, at := as_axis(axis, rows.ndim - 1))
    return moved.reshape(*moved.shape[:at], moved.shape[at] * moved.shape[at + 1], *moved.shape[at + 2 :])


_JOINERS: dict[Any, Callable[..., Any]] = {
    np.stack: lambda rows, axis=0: np.moveaxis(rows, 0, axis),
    np.concatenate: _concatenated,
    np.vstack: lambda rows: _concatenated(rows[(slice(None), *[None] * max(3 - rows.ndim, 0))]),
}
"""For a list that a loop has filled, whose items are the rows of an array already."""


def as_output(out: Any) -> Traced:
    """What `out=` names."""
    if type(out) is Traced and not out.is_scalar:
        return out
    if type(out) is Selection:
        raise refuse(
            "`out` is an array that a mask has selected.", "Assign the result instead: out[...] = result."
        )
    if type(out) is np.ndarray:
        raise refuse("This writes to an array from another library.", "Write to np.array() of it.")
    raise TypeError(located(f"out must be an array, not {out.__class__.__name__}"))


def write(out: Any, result: Any, name: str) -> Traced:
    """For `out=`, where a function that is not a ufunc has it."""
    out, result = as_output(out), lift(result)
    if not same_shape(result.dims, out.dims) or not dtypes.is_same_kind(result.dtype, out.dtype):
        raise refuse(
            f"{name} gives {result.dtype}{show(result.dims)}, and cannot be compiled with an `out` "
            f"of {out.dtype}{show(out.dims)}.",
            "Assign its result instead: out[...] = result.",
        )
    out.assign(fitted(stored_as(result, out.dtype), out.dims))
    return out


def _has_unsupported_dtype(call: Call) -> bool:
    wanted = plain_type(call.arguments.get("dtype"))
    return wanted is not None and wanted != "bfloat16" and not dtypes.is_supported(np.dtype(wanted))


def _narrows_a_scalar(arguments: Any, result: Traced) -> bool:
    """Whether a float64 scalar has given way to a narrower array, which it does not when NumPy computes constants."""
    if not current().is_optional or result.dtype in (dtypes.FLOAT64, dtypes.COMPLEX128):
        return False
    return any(
        type(x) in (np.float64, np.complex128)
        or (type(x) is Traced and x.weak and dtypes.is_inexact(x.dtype))
        for x in trees.flatten(arguments)[0]
    )


def _inherit_order(results: Any, arguments: Any) -> None:
    """NumPy lays most new arrays out like their operands."""
    given = (x for x in trees.flatten(arguments)[0] if type(x) is Traced and not x.is_row_major)
    if not all(map(is_line, given)):
        for x in trees.flatten(results)[0]:
            if type(x) is Traced and x.ndim > 1 and x.order is None:
                x.order = Order.UNKNOWN


def _total_in_type_of(out: Traced, call: Call) -> None:
    """Unless it is given a type, a sum or a product is computed in one that holds its `out` too."""
    first = lift(next(iter(call.arguments.values())))
    if call.arguments.get("dtype") is None and dtypes.is_inexact(out.dtype):
        call.arguments["dtype"] = dtypes.promote(first.dtype, out.dtype)


def _follow(call: Call, name: str) -> Any:
    unimplemented, out = call.unimplemented, call.arguments.get("out")
    if unimplemented:
        shown = ", ".join(f"`{keyword}`" for keyword in unimplemented)
        advice = (
            "NumPy calls that `axis`."
            if unimplemented == ["dim"]
            else f"Leave that out. {OUTSIDE_OR_REWRITE}"
        )
        raise refuse(f"{name} cannot be compiled with {shown}.", advice)
    call.prepare()
    if call.rule.is_rehearsed:
        rehearse(call)
    if type(out) is Traced and call.rule.is_approximate and call.rule.role("dtype") == "DType":
        _total_in_type_of(out, call)
    try:
        result = call.follow()
    except NotForComplex:
        raise refuse(f"{name} cannot be compiled for complex numbers.", FOR_REAL_NUMBERS) from None
    is_inexact = type(result) is Traced and dtypes.is_inexact(result.dtype)
    if is_inexact and (call.rule.is_approximate or _narrows_a_scalar(call.arguments, result)):
        need_plain_sizes_if_constant(call.arguments)
    _inherit_order(result, call.arguments)
    if out is None or "out" in call.rule.signature.parameters:
        return result
    return write(out[0] if type(out) is tuple else out, result, name)


def _dispatch(
    key: Any, function: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    rule = RULES.get(key)
    call = rule and Call.of(rule, function, args, kwargs)
    is_covered = call is not None and not call.unimplemented and not _has_unsupported_dtype(call)
    is_for_rule = call is not None and is_covered and call.rule.runs_on_constants
    any_size = not is_covered or (rule is not None and rule.folds_large_constants)
    if not is_for_rule and are_constants((args, kwargs), any_size):
        return call_on_constants(function, args, kwargs)
    if call is not None:
        return _follow(call, name)
    plain_args, plain_kwargs = trees.map_leaves(_as_number, (args, kwargs))
    if are_constants((plain_args, plain_kwargs), any_size=True):  # As for np.hanning(len(x)).
        return call_on_constants(function, plain_args, plain_kwargs)
    raise refuse(f"{name} cannot be compiled.", OUTSIDE_OR_REWRITE)


def _as_number(value: Any) -> Any:
    """A size, or a Python integer among the arguments, on which the program is then specialised."""
    is_known = type(value) is Traced and value.is_scalar and value.dtype.kind == "i" and value.can_be_concrete
    return value.concrete("", "") if is_known else value


def scipy_name(function: Any) -> str | None:
    """The full name of one of SciPy's functions, if it has a rule. SciPy is never imported for this."""
    name = getattr(function, "__name__", "")
    homes = (home for home in _SCIPY_MODULES if f"{home}.{name}" in RULES)
    return next(
        (f"{home}.{name}" for home in homes if getattr(sys.modules.get(home), name, None) is function), None
    )


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return call_ufunc(owner, function.__name__, args, kwargs)
    if args and type(args[0]) is Rows:
        if function in _JOINERS and len(args) + len(kwargs) <= 2 and kwargs.keys() <= {"axis"}:
            return _JOINERS[function](args[0].array, *args[1:], **kwargs).copy()
        first = list(args[0]) if function is np.block else args[0].array.snapshot()
        args = (first, *args[1:])
    if name := scipy_name(function):
        return _dispatch(name, function, name, args, kwargs)
    module = (getattr(function, "__module__", None) or "numpy").replace("numpy", "np", 1)
    result = _dispatch(function, function, f"{module}.{function.__qualname__}", args, kwargs)
    stays_scalar = (
        function in (np.reshape, np.squeeze, np.transpose) and args and getattr(args[0], "is_scalar", False)
    )
    return result[()] if stays_scalar and not result.ndim else result


def call_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name, args = ufunc.__name__, [x.array if type(x) is Rows else x for x in args]
    homes = (np._core.umath, sys.modules.get("scipy.special"))  # pyright: ignore
    key = name if any(getattr(home, name, None) is ufunc for home in homes) else None  # Or a namesake.
    shown = f"np.{name}" if getattr(np, name, None) is ufunc else name
    if method == "__call__":
        return _dispatch(key, ufunc, shown, args, kwargs)
    if method == "outer":
        first, second = (call(np.asarray, [x], {}) for x in args)
        return call_ufunc(ufunc, "__call__", (first[(..., *[None] * second.ndim)], second), kwargs)
    if type(kwargs.get("out")) is tuple:
        kwargs = kwargs | {"out": kwargs["out"][0]}
    return _dispatch((key, method), getattr(ufunc, method), f"{shown}.{method}", args, kwargs)
