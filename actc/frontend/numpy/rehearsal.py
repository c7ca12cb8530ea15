"""Lets NumPy check a call before its rule runs, so that actc raises wherever NumPy does.

The call is made on miniatures: arrays of ones, with the real types and ranks, whose sizes are small
but compare with each other, with 0 and with 1 as the real ones do. So a rehearsal takes microseconds
at any size, and the rules need not repeat NumPy's checks of types, axes, shapes and options.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from actc.dialects.symbolic import Expr
from actc.frontend.numpy.table import NO_VALUE, Call
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.embedding import SMALL
from actc.frontend.tracing.operands import as_size, lift, show
from actc.frontend.tracing.selection import Selection
from actc.frontend.tracing.trace import current, relocated
from actc.frontend.tracing.traced import Traced

_ARRAY_ROLES = ("Array", "Arrays", "Matrix", "Indices", "Operand")
_filtering = threading.Lock()
"""The warning filters belong to the process, so two threads must not save and restore them at once."""

Resize = Callable[[Expr], int]


def _dummy(value: Any, role: str, resize: Resize) -> Any:
    if type(value) is Selection:
        return np.ones((1, *map(resize, value.whole.dims[value.mask.ndim :])), dtypes.for_numpy(value.dtype))
    if value is None or type(value) in (bool, int, float, complex, str) or value is NO_VALUE:
        return value
    x = lift(value)
    element = np.array(role != "Indices", dtypes.for_numpy(x.dtype))
    if x.is_scalar:
        return element.item() if x.weak else element[()]
    shape = tuple(map(resize, x.dims))
    if role == "Matrix" and len(shape) > 1:
        return np.broadcast_to(np.eye(*shape[-2:], dtype=element.dtype), shape).copy()
    repeated = np.ndarray(shape, element.dtype, element, strides=(0,) * len(shape))
    return repeated.copy() if repeated.size <= SMALL else repeated


def _writable(dummy: Any) -> Any:
    return dummy.copy() if type(dummy) is np.ndarray else dummy


def _dummy_size(value: Any, resize: Resize) -> Any:
    if type(value) is Traced and value.size_expr is None:
        value = value.concrete(
            "used as a size", "Compute it outside the kernel, and pass it as a Python int."
        )
    if type(value) is np.ndarray:
        return _dummy_sizes(value.tolist(), resize)
    is_size = type(value) in (int, Traced) or isinstance(value, np.integer)
    return resize(as_size(value)) if is_size else value


def _dummy_sizes(value: Any, resize: Resize) -> Any:
    return trees.map_leaves(lambda leaf: _dummy_size(leaf, resize), value)


def _dummies(call: Call, resize: Resize) -> dict[str, Any]:
    dummies: dict[str, Any] = {}
    for name, value in call.arguments.items():
        role = call.rule.role(name)
        if name == "out":
            dummies[name] = trees.map_leaves(lambda x: _writable(_dummy(x, "Array", resize)), value)
        elif role == "Arrays" or (role in _ARRAY_ROLES and call.is_starred(name)):
            dummies[name] = value and [_dummy(item, role, resize) for item in value]
        elif role in _ARRAY_ROLES:
            dummies[name] = _dummy(value, role, resize)
        elif role == "Sizes":
            dummies[name] = _dummy_sizes(value, resize)
        else:
            dummies[name] = dtypes.for_numpy(value) if isinstance(value, np.dtype) else value
    if isinstance(call.function, np.ufunc) and "where" in dummies and "operands" in dummies:
        # NumPy 2.4 crashes if a masked comparison has a Python integer outside the array's range.
        dummies["operands"] = [1 if type(x) is int else x for x in dummies["operands"]]
    return dummies


def _objection(call: Call, resize: Resize) -> Exception | None:
    dummies = _dummies(call, resize)
    try:
        with _filtering, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            call.call_numpy(dummies)
    except Exception as error:
        return error
    return None


def rehearse(call: Call) -> None:
    """Raise what NumPy would, whatever the arrays' elements are."""
    if isinstance(call.function, np.ufunc) and list(call.arguments) == call.positional:
        return  # Asking NumPy for the ufunc's types is quicker, and finds the same.
    trace, sizes = current(), set[Expr]()
    _dummies(call, lambda size: sizes.add(size) or 1)
    if any(map(trace.extents.are_in, sizes)):
        # Only the kernel knows which of these are equal, but types and axes do not depend on that.
        if isinstance(error := _objection(call, lambda size: 1), TypeError | np.exceptions.AxisError):
            raise relocated(error)
        return
    ranks = sorted({trace.hint(size) for size in sizes} | {1})
    smaller = {size: rank for rank, size in enumerate(ranks[ranks.index(1) :], 1)}
    error = _objection(call, lambda size: smaller.get(trace.hint(size), trace.hint(size)))
    if error is None:
        return
    if not all(size.symbols <= trace.sizes.keys() for size in sizes):
        arrays = [x for x in trees.flatten(call.arguments)[0] if type(x) is Traced and x.dims]
        error = relocated(error)
        error.add_note(f"Small sizes stand in for the shapes {' '.join(show(x.dims) for x in arrays)}.")
        raise error
    if (error := _objection(call, trace.hint)) is not None:  # For a message with the real sizes.
        raise relocated(error)
