"""Brings operands to one type and shape, as NumPy's promotion and broadcasting do."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from actc.dialects.symbolic import ONE, Expr, Shape, expr
from actc.frontend import dtypes
from actc.frontend.dtypes import BOOLEAN, FLOAT64, INT64
from actc.frontend.trace import current, located, refuse
from actc.frontend.traced import Operators, Traced
from actc.frontend.trees import flatten
from actc.primitives import arrays
from actc.primitives.term import Term, constant

_WEAK_TYPES = {bool: BOOLEAN, int: INT64, float: FLOAT64, np.float64: FLOAT64}


def is_traced(value: Any) -> bool:
    return any(issubclass(type(leaf), Operators) for leaf in flatten(value)[0])


def lift(value: Any) -> Traced:
    """Anything that NumPy takes as an array."""
    kind = type(value)
    if kind is Traced:
        return value
    if issubclass(kind, Operators):
        raise refuse(
            "An array indexed by a traced mask has a size that depends on the data.",
            "Use np.where(mask, a, b).",
        )
    if kind is np.ndarray and not value.ndim:
        value = value[()]
        kind = type(value)
    if kind in _WEAK_TYPES:
        dtype = (
            _WEAK_TYPES[kind]
            if kind is not int or abs(value) < 1 << 63
            else np.dtype(np.uint64 if 0 < value < 1 << 64 else float)
        )
        made = Traced.of_constant(np.array(value, dtype))
        made.weak = True
        return made
    if issubclass(kind, list | tuple) and is_traced(value):
        return np.stack([lift(item) for item in value])  # pyright: ignore[reportReturnType]
    try:
        array = dtypes.as_array(value)
    except TypeError as error:
        raise refuse(
            f"{str(error)[0].upper()}{str(error)[1:]}."
            if kind is not complex
            else "actc does not take complex numbers."
        ) from None
    fresh = issubclass(kind, list | tuple | range | np.generic | int | float)
    return Traced.of_constant(array) if fresh else Traced.of_captured(array)


def common_dtype(operands: Sequence[Traced]) -> tuple[np.dtype, bool]:
    """The promoted type, and whether it is still weak."""
    strong = [x.dtype for x in operands if not x.weak]
    weak = [x.dtype for x in operands if x.weak]
    if not strong or (weak and set(strong) == {BOOLEAN} and all(not x.dims for x in operands)):
        return dtypes.promote(*weak), True
    dtype = dtypes.promote(*strong)
    if any(map(dtypes.is_float, weak)) and not dtypes.is_float(dtype):
        return FLOAT64, False
    return INT64 if dtype == BOOLEAN and any(other != BOOLEAN for other in weak) else dtype, False


def floating(dtype: np.dtype) -> np.dtype:
    return dtype if dtypes.is_float(dtype) else np.result_type(dtype, np.float16)


def converted(x: Traced, dtype: np.dtype) -> Term:
    """The term in the type that `dtype` is computed in. A Python float keeps all its digits."""
    element = dtypes.computed(dtype)
    if x.weak and not x.dims and (known := x.known) is not None:
        value = known.item()
        return constant(
            current().builder, value if element.is_float else np.array(value, dtype).item(), element
        )
    if x.evaluate and x.dtype == INT64 and element.is_integer and element.limits != x.term.element.limits:
        fits = (x.term >= element.limits[0]) & (x.term <= min(element.limits[1], 2**63 - 1))
        current().check(fits, OverflowError, located(f"a Python integer is out of bounds for {dtype}"))
    return x.term.cast(element)


def rounded(x: Traced, dtype: np.dtype) -> Term:
    """As `converted`, but really rounded to a 16-bit float, as an explicit cast is."""
    element = dtypes.stored(dtype)
    return (
        x.term.cast(element).cast(dtypes.computed(dtype)) if element.is_narrow_float else converted(x, dtype)
    )


def show(shape: Shape) -> str:
    return str(tuple(shape)).replace(" ", "")


def broadcast_shapes(*shapes: Shape) -> Shape:
    trace = current()
    result: list[Expr] = [ONE] * max(map(len, shapes), default=0)
    for shape in shapes:
        for at, size in enumerate(shape, len(result) - len(shape)):
            if size != 1 and result[at] != 1 and not trace.same(size, result[at]):
                shown = " ".join(show(shape) for shape in shapes)
                raise ValueError(located(f"operands could not be broadcast together with shapes {shown}"))
            if result[at] == 1 or (size != 1 and size.is_constant):
                result[at] = size
    return tuple(result)


def broadcast(terms: Sequence[Term]) -> list[Term]:
    """Terms of one shape. Scalars stay scalars."""
    shape = broadcast_shapes(*(term.shape for term in terms))
    return [arrays.broadcast_to(term, shape) if term.shape else term for term in terms]


def fitted(term: Term, shape: Shape) -> Term:
    """The term broadcast to a shape that it is assigned to."""
    while len(term.shape) > len(shape) and term.shape[0] == 1:
        term = arrays.reshape(term, term.shape[1:])
    pairs = zip(term.shape[::-1], shape[::-1], strict=False)
    if len(term.shape) > len(shape) or not all(a == 1 or current().same(a, b) for a, b in pairs):
        raise ValueError(
            located(f"could not broadcast input array from shape {show(term.shape)} into shape {show(shape)}")
        )
    return arrays.broadcast_to(term, shape)


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(current().same, a, b))


def as_size(value: Any) -> Expr:
    if type(value) is Traced and value.size_expr is not None:
        return value.size_expr
    return expr(operator.index(value))


def as_sizes(value: Any) -> Shape:
    many = issubclass(type(value), tuple | list) or getattr(value, "ndim", 0)
    return tuple(map(as_size, value if many else [value]))


def as_shape(value: Any) -> Shape:
    shape = as_sizes(value)
    if not all(current().holds(size) for size in shape):
        raise ValueError(located("negative dimensions are not allowed"))
    return shape


def as_axis(axis: Any, rank: int) -> int:
    axis = operator.index(axis)
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(located(f"axis {axis} is out of bounds for array of dimension {rank}"))
    return axis % rank


def as_axes(axis: Any, rank: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(rank))
    found = tuple(
        as_axis(at, rank) for at in (axis if issubclass(type(axis), tuple | list | range) else [axis])
    )
    if len(set(found)) < len(found):
        raise ValueError(located("duplicate value in 'axis'"))
    return found
