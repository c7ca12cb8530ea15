"""Brings operands to one type and shape, as NumPy's promotion and broadcasting do."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ONE, ZERO, Expr, Shape, expr, product
from actc.dialects.types import I64
from actc.errors import TraceError
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.dtypes import BOOLEAN, FLOAT64, INT64
from actc.frontend.tracing.embedding import SMALL
from actc.frontend.tracing.operators import Operators
from actc.frontend.tracing.rows import Rows
from actc.frontend.tracing.trace import current, located, refuse, relocated
from actc.frontend.tracing.traced import Traced
from actc.frontend.tracing.trees import flatten
from actc.primitives import arrays
from actc.primitives.arithmetic import trunc
from actc.primitives.term import Term, constant

_MOST_WATCHED_BYTES = 1 << 24


def _holds_traced(value: Any) -> bool:
    return issubclass(type(value), list | tuple | Rows) and is_traced(value)


def is_traced(value: Any) -> bool:
    return any(issubclass(type(leaf), Operators | Rows) for leaf in flatten(value)[0])


def as_dtype(value: Any) -> np.dtype:
    """A type that the function asks for."""
    try:
        return dtypes.as_dtype(value)
    except dtypes.Unsupported as error:
        raise refuse(f"{error}.") from None


def lift(value: Any) -> Traced:
    """Anything that a ufunc takes as an operand. A Python number is weak."""
    kind = type(value)
    if kind is Traced:
        return value
    if issubclass(kind, Operators):
        return value.as_traced()
    if kind is Rows:
        return value.array
    if issubclass(kind, list | tuple) and is_traced(value):
        return np.stack([lift(x) if _holds_traced(x) else x for x in value])  # pyright: ignore[reportReturnType]
    if kind in (bool, int, float, complex):
        return Traced.of_number(value)
    try:
        array = dtypes.as_array(value)
    except dtypes.Unsupported as error:
        raise refuse(f"{error}.") from None
    except ValueError as error:  # A ragged list.
        raise relocated(error) from None
    if not array.ndim:
        return Traced.of_number(array[()])
    if issubclass(kind, list | tuple | range):
        return Traced.of_constant(array)
    _refuse_changes(array)
    return Traced.of_captured(array)


def _refuse_changes(array: np.ndarray) -> None:
    """A library's own array is read when the kernel runs, so it must not change after its use here."""
    if array.nbytes > _MOST_WATCHED_BYTES:
        return
    before, message = array.tobytes(), located("An array from another library is changed after its use here.")

    def unchanged() -> None:
        if array.tobytes() != before:
            raise TraceError(f"{message}\nTake np.array() of it first, and use that.")

    current().at_end.append(unchanged)


def as_array(value: Any) -> Traced:
    """As `np.asarray`: a scalar is copied into an array, and a Python number gets its default type."""
    x = lift(value)
    if not x.is_scalar:
        return x
    if x.known is None:
        return Traced(x.term, x.dtype).as_array()
    return lift(x.known) if x.known.dtype == object else Traced.of_constant(x.known)


def takes_others_type(x: Traced, operands: Sequence[Traced]) -> bool:
    """Whether a value is weak here. An array of integers is so only beside floats, or it could wrap."""
    is_integer_array = x.dtype.kind == "i" and not x.is_scalar
    return x.weak and not (is_integer_array and any(y.dtype.kind in "iu" and not y.weak for y in operands))


def able_to_meet(a: Traced, b: Traced) -> tuple[Traced, Traced]:
    """Two values of which Python picks one, widened if one is an integer that the other's type lacks."""

    def widened(x: Traced, other: Traced) -> Traced:
        if x.weak or not other.weak or x.dtype.kind not in "iu" or other.dtype != INT64 or x.itemsize == 8:
            return x
        least, most = x.term.element.limits
        fits = other.known is not None and least <= other.known.item() <= most
        return x if fits else Traced(x.term.cast(dtypes.stored(INT64)), INT64)

    return widened(a, b), widened(b, a)


def common_dtype(operands: Sequence[Traced]) -> tuple[np.dtype, bool]:
    """The promoted type, and whether it is still weak."""
    strong = [x.dtype for x in operands if not takes_others_type(x, operands)]
    weak = [INT64 if x.dtype.kind in "iu" else x.dtype for x in operands if takes_others_type(x, operands)]
    if not strong or (weak and set(strong) == {BOOLEAN} and all(x.is_scalar for x in operands)):
        return dtypes.promote(*weak), True
    dtype = dtypes.promote(*strong)
    if any(other.kind == "c" for other in weak):
        return dtypes.complex_for(dtype) if dtypes.is_inexact(dtype) else dtypes.COMPLEX128, False
    if any(map(dtypes.is_float, weak)) and not dtypes.is_inexact(dtype):
        return FLOAT64, False
    return INT64 if dtype == BOOLEAN and any(other != BOOLEAN for other in weak) else dtype, False


def floating(dtype: np.dtype) -> np.dtype:
    return dtype if dtypes.is_inexact(dtype) else np.result_type(dtype, np.float16)


def converted(x: Traced, dtype: np.dtype) -> Term:
    """The term in the type that `dtype` is computed in. A Python float keeps all its digits."""
    element = dtypes.computed(dtype)
    is_number = x.weak and not x.dims
    if is_number and (known := x.known) is not None:
        try:
            number = np.int64(known.item()) if known.dtype == object and dtype == BOOLEAN else known.item()
            exactly = complex if element.is_complex else float
            value = exactly(number) if element.part.is_float else np.array(number, dtype).item()
        except (OverflowError, TypeError, ValueError) as error:
            raise relocated(error) from None
        return constant(current().builder, value, element)
    if is_number and x.is_scalar and x.dtype.kind == "c" and element.kind in "fiu":
        raise TypeError(located(f"a Python complex cannot be converted to {dtype}"))
    if is_number and x.is_scalar and element.is_integer and x.dtype != dtype and x.dtype != BOOLEAN:
        least, most = element.limits
        if dtypes.is_float(x.dtype):
            current().check(x.term.equals(x.term), ValueError, "cannot convert float NaN to integer")
            fits = (trunc(x.term) >= least) & (x.term < most + 1)
        else:
            fits = (x.term >= least) & (x.term <= min(most, 2**63 - 1))
        current().check(fits, OverflowError, f"a Python number is out of bounds for {dtype}")
    return x.term.cast(element)


def rounded(x: Traced, dtype: np.dtype) -> Term:
    """As `converted`, but really rounded to a 16-bit float, as an explicit cast is."""
    element = dtypes.stored(dtype)
    if not element.is_narrow_float or x.dtype == dtype:
        return converted(x, dtype)
    exact = converted(x, FLOAT64) if x.weak else x.term
    return exact.cast(element).cast(dtypes.computed(dtype))


def stored_as(value: Any, dtype: np.dtype) -> Traced:
    """A value as an assignment converts it, where the numbers in a list must fit the type too."""
    if issubclass(type(value), list | tuple) and is_traced(value):
        return np.stack([stored_as(item, dtype) for item in value])  # pyright: ignore[reportReturnType]
    x = None if issubclass(type(value), list | tuple | range) else lift(value)
    if x is not None and x.known is None:
        return Traced(rounded(x, dtype), dtype)
    try:
        with np.errstate(all="ignore"):
            plain = value if x is None else x.concrete("assigned", "")
            return Traced.of_constant(np.array(plain, dtype, order="C"))
    except (OverflowError, TypeError, ValueError) as error:
        raise relocated(error) from None


def show(shape: Shape) -> str:
    return str(tuple(shape)).replace(" ", "")


def broadcast_shapes(*shapes: Shape) -> Shape:
    trace = current()
    result: list[Expr] = [ONE] * max(map(len, shapes), default=0)
    for shape in shapes:
        for at, size in enumerate(shape, len(result) - len(shape)):
            if size != 1 and result[at] != 1 and not trace.agree(size, result[at]):
                shown = " ".join(show(shape) for shape in shapes)
                raise ValueError(located(f"operands could not be broadcast together with shapes {shown}"))
            if result[at] == 1 or (size != 1 and size.is_constant):
                result[at] = size
    return tuple(result)


def broadcast(terms: Sequence[Term]) -> list[Term]:
    """Terms of one shape. Scalars stay scalars."""
    shape = broadcast_shapes(*(term.shape for term in terms))
    return [arrays.broadcast_to(term, shape) if term.shape else term for term in terms]


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(a == 1 or current().agree(a, b) for a, b in pairs)


def fitted(value: Traced, shape: Shape) -> Traced:
    """The value broadcast to a shape that it is assigned to. It may have more leading axes of size 1."""
    extra = max(value.ndim - len(shape), 0)
    if not all(current().same(size, 1) for size in value.dims[:extra]) or not broadcasts_to(
        value.dims[extra:], shape
    ):
        shapes = f"from shape {show(value.dims)} into shape {show(shape)}"
        raise ValueError(located(f"could not broadcast input array {shapes}"))
    if (known := value.known) is not None and is_small(shape):
        sizes = [size.offset for size in shape]
        return Traced.of_constant(np.broadcast_to(known.reshape(known.shape[extra:]), sizes))
    return value.like(arrays.broadcast_to(arrays.reshape(value.term, value.dims[extra:]), shape))


def is_small(shape: Shape) -> bool:
    return all(size.is_constant for size in shape) and product(shape).offset <= SMALL


def is_surely_below(size: Expr, least: Expr | int) -> bool:
    """False too where only the kernel can tell, as for a size that depends on the data."""
    return current().decide(size - least) is False


def is_surely_empty(x: Traced) -> bool:
    return any(is_surely_below(size, 1) for size in x.dims)


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(current().agree, a, b))


def as_size(value: Any) -> Expr:
    if type(value) is Traced and value.size_expr is not None:
        return value.size_expr
    if type(value) is Traced and not value.dims and value.dtype.kind in "iu" and not value.can_be_concrete:
        current().check(lift(value >= 0).term, ValueError, "a size that depends on the data is negative")
        return current().size_from(value.term.cast(I64))
    return expr(operator.index(value))


def at_least_zero(count: Expr) -> Expr:
    answer = current().decide(count)
    return count if answer else SIZES.maximum(count, 0) if answer is None else ZERO


def as_sizes(value: Any) -> Shape:
    many = issubclass(type(value), tuple | list | range) or getattr(value, "ndim", 0)
    return tuple(map(as_size, value if many else [value]))


def as_shape(value: Any) -> Shape:
    shape = as_sizes(value)
    message = "negative dimensions are not allowed"
    if not all(current().expects(size, message) for size in shape):
        raise ValueError(located(message))
    return shape


def as_axis(axis: Any, rank: int) -> int:
    axis = operator.index(axis)
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(located(f"axis {axis} is out of bounds for array of dimension {rank}"))
    return axis % rank


def as_axes(axis: Any, rank: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(rank))
    found = tuple(as_axis(at, rank) for at in (axis if np.ndim(axis) else [axis]))
    if len(set(found)) < len(found):
        raise ValueError(located("duplicate value in 'axis'"))
    return found
