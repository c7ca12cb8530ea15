"""Calls whose arrays are all constants are left to NumPy, with the views and writes that it makes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from actc.dialects import act, arr
from actc.dialects.index_map import IndexMap
from actc.dialects.ranges import Ranges
from actc.dialects.symbolic import ZERO, axes, expr, is_size, product
from actc.dialects.types import shape_of
from actc.frontend.numpy.table import plain_type
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.embedding import SMALL
from actc.frontend.tracing.operators import Operators
from actc.frontend.tracing.rows import Rows
from actc.frontend.tracing.trace import current, refuse, relocated
from actc.frontend.tracing.traced import Order, Traced
from actc.passes.rewriter import ancestors

_WHOLE_ARRAY_OPS = (
    act.ConstantOp,
    act.ElementwiseOp,
    act.ComplexOp,
    arr.IotaOp,
    arr.GatherOp,
    arr.ScatterOp,
    arr.ReduceOp,
    arr.SortOp,
)


def _elements(x: Traced, any_size: bool) -> np.ndarray | None:
    if not all(size.is_constant for size in x.dims) or not (any_size or product(x.dims).offset <= SMALL):
        return None
    if (known := x.known) is not None or not any_size or x.root.source is not None:
        return known
    fill = x.term.constant  # A large array of zeros is never spelt out until it is needed.
    if x.dtype.kind == "c" and None not in (parts := [part.constant for part in x.term.parts]):
        fill = complex(*parts)
    return None if fill is None else np.full(x.shape, fill, x.dtype)


def are_constants(arguments: Any, any_size: bool) -> bool:
    arrays = [leaf for leaf in trees.flatten(arguments)[0] if issubclass(type(leaf), Operators | Rows)]
    return all(type(x) is Traced and _elements(x, any_size) is not None for x in arrays)


def _view_into(x: Traced, copy: np.ndarray, view: np.ndarray) -> Traced:
    """What is to `x` as `view` is to `copy`, which is contiguous and has the elements of `x`."""
    if view.dtype != copy.dtype or x.order is Order.UNKNOWN:
        return Traced.of_constant(view.copy()).maybe_view_of(x)
    start = view.__array_interface__["data"][0] - copy.__array_interface__["data"][0]
    steps = (
        index * (stride // copy.itemsize) for index, stride in zip(axes(view.ndim), view.strides, strict=True)
    )
    position, shape = sum(steps, ZERO) + start // copy.itemsize, tuple(map(expr, view.shape))
    way, ranges = (1 if copy.flags.c_contiguous else -1), Ranges.of(shape)
    index = ranges.delinearize(ranges.simplify(position), x.dims[::way])[::way]
    made = x.make_view(shape, IndexMap(index), Order.of(view))
    made.read_only = made.read_only or ("" if view.flags.writeable else "is a read-only view")
    return made


def as_constant(array: np.ndarray) -> Any:
    """A copy of an array that a library has just made, unless actc does not take its type."""
    return Traced.of_constant(dtypes.as_array(array).copy("K")) if dtypes.is_supported(array.dtype) else array


def is_plain_container(value: Any) -> bool:
    """Whether a library's result is a tuple, a list or a named tuple, with nothing more to it."""
    kind = type(value)
    return kind in (tuple, list) or (
        issubclass(kind, tuple) and hasattr(kind, "_make") and not kind.__dictoffset__
    )


def call_on_constants(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a function on private copies, and carry its writes and its views over to the traced arrays."""
    copies: dict[int, tuple[Traced, np.ndarray, bytes]] = {}

    def to_numpy(leaf: Any) -> Any:
        if type(leaf) is not Traced:
            return plain_type(leaf)
        elements = _elements(leaf, any_size=True)
        assert elements is not None
        if leaf.is_scalar:
            return elements.item() if leaf.weak else elements[()]
        if id(leaf) not in copies:
            copy = elements.copy("F" if leaf.order is Order.F else "C")
            copies[id(leaf)] = leaf, copy, copy.tobytes()
        return copies[id(leaf)][1]

    def from_numpy(found: Any) -> Any:
        if type(found) is not np.ndarray or not dtypes.is_supported(found.dtype):
            return found
        for x, copy, _ in copies.values():
            if found is copy and x.order is not Order.UNKNOWN:
                return x
            if np.may_share_memory(found, copy):
                return _view_into(x, copy, found)
        made = as_constant(found)
        if made.ndim > 1 and any(x.order is Order.UNKNOWN and x.ndim > 1 for x, *_ in copies.values()):
            made.order = Order.UNKNOWN
        return made

    plain_args, plain_kwargs = trees.map_leaves(to_numpy, (tuple(args), kwargs))
    try:
        with np.errstate(all="ignore"):
            found = function(*plain_args, **plain_kwargs)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise relocated(error) from None
    for x, copy, before in copies.values():
        if copy.shape != x.shape:
            raise refuse(
                "The shape of an array cannot be changed in place.", "Write `a = np.resize(a, shape)`."
            )
        if copy.tobytes() != before:
            x.assign(Traced.of_constant(copy.copy()))
    if not is_plain_container(found):
        return from_numpy(found)
    return trees.map_leaves(from_numpy, found, lambda node: not is_plain_container(node))


def is_constant(value: SSAValue) -> bool:
    return _is_from_sizes(value) is False


def _is_from_sizes(value: SSAValue) -> bool | None:
    """True if symbolic sizes alone decide the value, False if it is a constant, and None if data do."""
    found = current().from_sizes
    for op in ancestors([value], found):
        parts = [found.get(operand) for operand in op.operands]
        exprs = [size for result in op.results for size in shape_of(result.type)]
        exprs += [op.value] if isinstance(op, arr.IotaOp) else []
        exprs += op.map.results if isinstance(op, arr.GatherOp | arr.ScatterOp) else []
        is_symbolic = any(is_size(name) for size in exprs for name in size.symbols)
        is_data = (
            any(map(current().extents.are_in, exprs)) or None in parts or not isinstance(op, _WHOLE_ARRAY_OPS)
        )
        found.update(dict.fromkeys(op.results, None if is_data else is_symbolic or any(parts)))
    return found.get(value)


def need_plain_sizes_if_constant(arguments: Any) -> None:
    """Abandon a trace that guesses at sizes if, with plain ones, NumPy would compute this call.

    NumPy's last bits may differ from the kernel's, and earlier calls decide which trace is made.
    """
    trace = current()
    arrays = (
        [leaf for leaf in trees.flatten(arguments)[0] if type(leaf) is Traced] if trace.is_optional else []
    )
    kinds = [_is_from_sizes(x.term.value) for x in arrays]
    if None not in kinds and any(kinds) and all(trace.holds(SMALL - product(x.dims)) for x in arrays):
        raise refuse("This is computed from sizes alone, so they must be plain numbers.")
