"""Python's operators. On Python numbers and sizes they keep Python's meaning; on the rest they are ufuncs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np

from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import Expr, product
from actc.dialects.types import F64, I64
from actc.frontend.numpy.dispatch import call_ufunc
from actc.frontend.tracing.branches import fix_truth
from actc.frontend.tracing.dtypes import BOOLEAN, COMPLEX128, FLOAT64, INT64
from actc.frontend.tracing.operands import as_size, lift
from actc.frontend.tracing.operators import PYTHON_OPERATORS
from actc.frontend.tracing.rows import Rows
from actc.frontend.tracing.trace import current
from actc.frontend.tracing.traced import Traced
from actc.primitives.power import power
from actc.primitives.term import Term

_INT64_LIMIT = 1 << 63
LARGEST_COUNT = 1 << 31


def _size_quotient(a: Expr, b: Expr) -> Expr | None:
    return SIZES.floordiv(a, b) if current().decide(b - 1) else None


def _are_equal(a: Expr, b: Expr) -> bool | None:
    if (at_least := current().decide(a - b)) is False:
        return False
    at_most = current().decide(b - a)
    return at_most if at_least or at_most is False else None


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "floor_divide": _size_quotient,
    "remainder": lambda a, b: None if (quotient := _size_quotient(a, b)) is None else a - quotient * b,
    "power": lambda a, b: product([a] * b.offset) if b.is_constant and 0 <= b.offset <= 2 else None,
    "maximum": SIZES.maximum,
    "minimum": SIZES.minimum,
    "less": lambda a, b: current().decide(b - a - 1),
    "less_equal": lambda a, b: current().decide(b - a),
    "greater": lambda a, b: current().decide(a - b - 1),
    "greater_equal": lambda a, b: current().decide(a - b),
    "equal": _are_equal,
    "not_equal": lambda a, b: None if (answer := _are_equal(a, b)) is None else not answer,
}
_MAGNITUDES: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.multiply: operator.mul,
    np.power: operator.pow,
    np.left_shift: lambda a, b: a * 2.0**b,
}
"""For the other operators that can leave 64 bits: the result as a float, from a float and an integer."""
_KEEP_BOOLEANS = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.equal, np.not_equal)


def is_size(x: Any) -> bool:
    """A narrower or an unsigned integer may serve as one, but its arithmetic is not that of sizes."""
    if type(x) is Traced:
        return x.size_expr is not None and x.dtype == INT64
    return type(x) in (int, np.int64) and abs(x) < 1 << 32


def _fits_64_bits(size: Expr) -> bool:
    """The product of two sizes always does. A larger one is good only for the sizes at which it does."""
    trace = current()
    is_large = any(len(monomial) > 2 or abs(factor) >> 16 for monomial, factor in size.terms if monomial)
    if is_large and trace.extents.are_in(size):
        return False
    if not is_large or not size.symbols <= trace.sizes.keys():
        return True
    return trace.holds((1 << 62) - size) and trace.holds((1 << 62) + size)


def on_sizes(name: str, operands: Sequence[Any]) -> Any:
    """Arithmetic on symbolic sizes stays symbolic. None if it cannot."""
    if name not in _ON_SIZES or not all(map(is_size, operands)):
        return None
    found = _ON_SIZES[name](*map(as_size, operands))
    if isinstance(found, Expr) and not _fits_64_bits(found):
        return None if current().extents.are_in(found) else current().specialize(found)
    return Traced.of_size(found) if isinstance(found, Expr) else found


class _Counts:
    """A call's arguments, with sizes in place of its Python integers."""

    def __getitem__(self, at: Any) -> Any:
        number = current().numbers[at]
        if type(number) is not int or not 0 <= number < LARGEST_COUNT:
            raise LookupError(at)
        return Traced.of_size(current().count(at))


def as_count(x: Any) -> Expr | None:
    """A Python integer as a size, unless it depends on data. The arguments that it is made of become sizes."""
    if type(x) is Traced and x.evaluate and current().allows_counts:
        with suppress(LookupError):
            x = x.evaluate(cast(Any, _Counts()))
    return as_size(x) if type(x) is not Traced or x.size_expr is not None or x.known is not None else None


def _is_python_number(x: Any) -> bool:
    return x.weak and x.is_scalar if type(x) is Traced else type(x) in (bool, int, float, complex)


def _is_from_call(x: Any) -> bool:
    """Whether a scalar is known for each call, unlike data or an index of `build`."""
    return type(x) is not Traced or bool(x.evaluate) or x.size_expr is not None or x.known is not None


def remember(result: Any, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Let a result of Python numbers alone be specialised on, as they may be."""
    if type(result) is Traced and result.is_scalar:
        parts = [x.evaluate if type(x) is Traced else (lambda _, x=x: x) for x in operands]
        if all(parts):
            result.evaluate = lambda numbers: function(*(part(numbers) for part in parts))  # pyright: ignore[reportOptionalCall]
        result.is_unbounded |= result.weak and any(getattr(x, "is_unbounded", False) for x in operands)
    return result


def strong(number: Any) -> Any:
    """A Python integer or boolean as the NumPy scalar of the same value."""
    if type(number) is not Traced:
        return np.array(number)[()]
    made = Traced(number.term, number.dtype)
    made.size_expr = number.size_expr
    return made


def as_numpy_scalar(name: str, result: Traced, operands: Sequence[Any]) -> Any:
    """What a ufunc gives for Python numbers is a NumPy scalar, which is weak only as a float64."""
    if not result.is_scalar:
        return result
    if (size := on_sizes(name, operands)) is not None:
        return strong(size)
    if result.dtype not in (FLOAT64, COMPLEX128) and all(map(_is_from_call, operands)):
        result.weak = False
    ufunc = getattr(np, name, None)
    return remember(result, ufunc, operands) if isinstance(ufunc, np.ufunc) else result


def _raise_unless(fits: Term) -> None:
    """Python's integers do not wrap around, so a kernel raises rather than let them."""
    message = "a Python integer computed here does not fit in 64 bits"
    current().check(fits, OverflowError, message, "Compute it as a float, or wrap around with np.uint64.")


def check_fits(magnitude: Traced) -> None:
    _raise_unless(~(abs(magnitude.term) >= float(_INT64_LIMIT)))


def check_was_converted(integer: Traced) -> None:
    """A cast gives the least integer for a float that is too large."""
    _raise_unless(integer.term > -_INT64_LIMIT)


def _sum_fits(a: Term, b: Term, subtracts: bool) -> Term:
    if a.constant is not None and not subtracts:
        a, b = b, a
    if b.constant is not None:
        added = -b.constant if subtracts else b.constant
        return a <= _INT64_LIMIT - 1 - added if added >= 0 else a >= -_INT64_LIMIT - added
    result = a - b if subtracts else a + b
    return ((a ^ result) & (a ^ b if subtracts else b ^ result)) >= 0


def _check_result_fits(ufunc: np.ufunc, a: Any, b: Any) -> None:
    if ufunc in (np.add, np.subtract):
        _raise_unless(_sum_fits(lift(a).term.cast(I64), lift(b).term.cast(I64), ufunc is np.subtract))
    elif ufunc in _MAGNITUDES:
        check_fits(lift(_MAGNITUDES[ufunc](a * 1.0, b)))


def _as_integer(x: Any) -> Any:
    if type(x) is not Traced or x.dtype != BOOLEAN:
        return int(x) if type(x) is bool else x
    return remember(Traced(x.term.cast(I64), INT64, weak=True), int, [x])


def _plain(operands: Sequence[Any]) -> list[Any]:
    need = "an operand of a Python integer of over 64 bits"
    return [x.concrete(need, "Use np.uint64.") if type(x) is Traced else x for x in operands]


def _is_huge_power(base: int, exponent: int) -> bool:
    return abs(base) >= 2 and (exponent >= 64 or abs(base) ** exponent >= _INT64_LIMIT)


def _integer_power(base: Any, exponent: Any) -> Any:
    """The type of Python's `a ** b` depends on b's sign. None where it is an integer that may fit."""
    if type(exponent) is int:
        return None if exponent >= 0 else operate(np.power, (base * 1.0, exponent))
    if getattr(exponent, "size_expr", None) is not None and current().decide(exponent.size_expr):
        if not (lift(base).can_be_concrete and exponent.can_be_concrete):
            return None
    if not _is_from_call(base) or not _is_from_call(exponent):
        return operate(np.power, (base * 1.0, exponent))
    size, count = abs(lift(base).term.cast(F64)), lift(exponent).term.cast(F64)
    is_fraction = remember(Traced(count < 0, BOOLEAN), lambda _, n: n < 0, (base, exponent))
    is_huge = remember(
        Traced(power(size, count) >= float(_INT64_LIMIT), BOOLEAN), _is_huge_power, (base, exponent)
    )
    if is_fraction.evaluate and fix_truth(is_fraction, is_fraction.evaluate):
        return operate(np.power, (base * 1.0, exponent))
    if is_huge.evaluate and not fix_truth(is_huge, is_huge.evaluate):
        return None
    return operator.pow(*_plain((base, exponent)))  # Sizes are specialised on, too.


def _on_python_numbers(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    if (size := on_sizes(ufunc.__name__, operands)) is not None:
        return size
    in_python = PYTHON_OPERATORS[ufunc]
    if all(lift(x).known is not None for x in operands):
        return in_python(*_plain(operands))
    is_logic = ufunc is np.invert and not _is_from_call(operands[0])  # As `~(i < 2)` is meant in `build`.
    if ufunc not in _KEEP_BOOLEANS and not is_logic:
        operands = [_as_integer(x) for x in operands]
    are_integers = all(lift(x).dtype.kind in "iu" for x in operands)
    if are_integers and any(type(x) is int and abs(x) >= _INT64_LIMIT for x in operands):
        return in_python(*_plain(operands))
    if are_integers and ufunc is np.power and (power := _integer_power(*operands)) is not None:
        return power
    may_grow = all(map(_is_from_call, operands)) or any(getattr(x, "is_unbounded", False) for x in operands)
    if are_integers and may_grow and len(operands) == 2:
        _check_result_fits(ufunc, *operands)
    result = call_ufunc(ufunc, "__call__", operands, {})
    if type(result) is tuple:
        return operands[0] // operands[1], operands[0] % operands[1]
    if type(result) is not Traced:
        return result.item()
    made = Traced(result.term, result.dtype, weak=True)
    return remember(made, in_python, operands)


def operate(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    is_text = [x is None or type(x) is str for x in operands]
    if ufunc in (np.equal, np.not_equal) and any(is_text):
        array = operands[is_text.index(False)]
        return np.full_like(array, ufunc is np.not_equal, bool) if array.ndim else ufunc is np.not_equal
    is_number = [_is_python_number(x) for x in operands]
    if ufunc is np.multiply and any(type(x) in (list, tuple, str, Rows) for x in operands):
        if any(is_number) or any(
            type(x) is Traced and x.is_scalar and x.dtype.kind in "iu" for x in operands
        ):
            return NotImplemented  # An integer repeats a list.
    if all(is_number):
        return _on_python_numbers(ufunc, operands)
    if ufunc is np.power and type(operands[1]) is int and operands[1] == 2 and operands[0].dtype == BOOLEAN:
        return np.square(operands[0]) if operands[0].ndim else np.power(*operands)  # As NumPy's operator.
    return call_ufunc(ufunc, "__call__", operands, {})
