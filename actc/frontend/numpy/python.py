"""Stand-ins for `math`, for builtins such as `max` and `float`, and for NumPy's types."""

from __future__ import annotations

import cmath
import math
import operator
import warnings
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from actc.dialects.types import I64
from actc.frontend.numpy import numbers
from actc.frontend.numpy.dispatch import call, call_ufunc
from actc.frontend.numpy.elementwise import astype, complex_from
from actc.frontend.numpy.ufuncs import apply_ufunc, pointwise
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.dtypes import FLOAT64, INT64
from actc.frontend.tracing.operands import able_to_meet, is_traced, lift, stored_as
from actc.frontend.tracing.trace import NeedsPython, current, located
from actc.frontend.tracing.traced import Traced
from actc.primitives.arithmetic import fma, larger, smaller


def _when_traced(real: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if not is_traced(args):
            return real(*args, **kwargs)
        is_constant = [type(x) is not Traced or (not x.dims and x.known is not None) for x in args]
        if kwargs or (all(is_constant) and any(type(x) is Traced for x in args)):
            return real(*args, **kwargs)
        return numbers.remember(traced(*args), real, args)

    return stand_in


def item(a: Traced, index: Any = ()) -> Any:
    """A Python number, except that a float keeps its width."""
    is_whole = type(index) is tuple and not index
    if is_whole and a.weak and a.is_scalar:
        return a
    one = lift(a.reshape(())[()] if is_whole else a[index] if type(index) is tuple else a.flatten()[index])
    if one.dims:
        raise ValueError(located("incorrect number of indices for array"))
    if one.known is not None:
        return one.known.item()
    if a.size_expr is not None:
        return Traced.of_size(a.size_expr)
    if one.dtype.kind not in "iu":
        return Traced(one.term, one.dtype, weak=True)
    if one.dtype == np.uint64:
        numbers.check_fits(astype(one >> 63 << 63, FLOAT64))
    made = Traced(one.term.cast(I64), INT64, weak=True)
    made.is_unbounded = True
    if evaluate := a.evaluate or a.as_number:
        made.evaluate = lambda given: int(evaluate(given))
    return made


def python_integer(x: Any) -> Any:
    """As `operator.index`, but a traced integer stays traced."""
    if type(x) is not Traced or x.known is not None:
        return operator.index(x)
    if x.dims or x.dtype.kind not in "iub":
        raise TypeError(located(f"{x.__class__.__name__!r} object cannot be interpreted as an integer"))
    return item(x) + 0 if x.dtype == bool else item(x)


def _length(x: Any) -> Any:
    if hasattr(type(x), "traced_length"):
        return x.traced_length()
    return x.shape[0] if type(x) is Traced and x.dims else len(x)


def _scalar(x: Any, may_be_complex: bool = False) -> Traced:
    x = lift(x)
    if x.dtype.kind == "c" and not may_be_complex:
        raise TypeError(located("a complex number cannot be converted to a real one; take .real of it"))
    if x.dims and not all(size == 1 for size in x.shape):
        raise TypeError(located("only 0-dimensional arrays can be converted to Python scalars"))
    return x if x.is_scalar else lift(x.reshape(())[()])


def _as_float(x: Any) -> Any:
    """As Python's `float`, except that a float keeps its width."""
    x = _scalar(x)
    if dtypes.is_float(x.dtype):
        return Traced(x.term, x.dtype, weak=x.weak)
    return Traced(stored_as(x, FLOAT64).term, FLOAT64, weak=True)


def _as_complex(real: Any, imaginary: Any = 0) -> Any:
    """As Python's `complex`, except that a number keeps its width."""
    a, b = (_scalar(x, may_be_complex=True) for x in (real, imaginary))
    if "c" in (a.dtype.kind, b.dtype.kind):
        return a * (1 + 0j) + b * 1j if b.known != 0 else a
    return complex_from(_as_float(a), _as_float(b))


def _on_complex(name: str, z: Any) -> Any:
    """A function of `cmath`."""
    return getattr(np, name)(_as_complex(z))


def _as_int(x: Any) -> Any:
    x = _scalar(x)
    if x.dtype.kind in "iu":
        return item(x)
    if dtypes.is_float(x.dtype):
        current().check(x.term.equals(x.term), ValueError, "cannot convert float NaN to integer")
        numbers.check_was_converted(astype(x, INT64))
    return item(astype(x, INT64))


def _extreme(real: Callable[..., Any], pick: Callable[..., Any], on_sizes: str) -> Callable[..., Any]:
    def pair(a: Any, b: Any) -> Any:
        if (
            type(a) in (tuple, list)
            or not is_traced((a, b))
            or np.ndim(a)
            or np.ndim(b)
            or lift(a).dtype == lift(b).dtype == bool
        ):
            return real(a, b)
        if (size := numbers.on_sizes(on_sizes, (a, b))) is not None:
            return size
        return numbers.remember(
            pointwise(pick, able_to_meet(lift(b), lift(a)), "any"), real, (a, b)
        )  # Python keeps the first of equals.

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        items = list(args[0]) if len(args) == 1 else args
        return reduce(pair, items) if is_traced(items) and not kwargs else real(items, **kwargs)

    return stand_in


def showing(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that shows text to a person, so that a placeholder for a traced number is harmless."""

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        trace = current()
        if trace.control:
            raise NeedsPython(f"calls {function.__name__}")
        pending = None if any(type(x) is str and "Traced(" in x for x in args) else trace.unprinted
        result = function(*args, **kwargs)
        trace.unprinted = pending
        return result

    return stand_in


class _TypeStandIn(type):
    """Called, it takes traced values. In every other way it acts as the type that it stands for."""

    stands_for: Any
    convert: Any

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.convert(*args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.stands_for)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(getattr(subclass, "stands_for", subclass), cls.stands_for)

    def __eq__(cls, other: object) -> bool:
        return cls is other or cls.stands_for == other

    def __hash__(cls) -> int:
        return hash(cls.stands_for)

    def __repr__(cls) -> str:
        return repr(cls.stands_for)


def type_stand_in(real: type, convert: Callable[..., Any], **members: Any) -> type:
    members |= {"stands_for": real, "convert": staticmethod(convert)}
    return _TypeStandIn(real.__name__, (real,) if real is not np.bool_ else (), members)


def _numpy_type(dtype: np.dtype) -> Callable[..., Any]:
    """Such as `np.float32`, which makes an array of a list and a scalar of a number."""
    of_number = _when_traced(dtype.type, partial(_numpy_scalar, dtype))

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], list | tuple | range) and not kwargs:
            return call(np.array, (args[0], dtype), {})
        return of_number(*args, **kwargs)

    return stand_in


def _on_floats(name: str, *args: Any) -> Any:
    """A function of `math`. Unlike the ufunc, it takes a narrow integer as a float64."""
    floats = [x if type(x) in (int, float) or lift(x).dims else _as_float(x) for x in args]
    ufunc = getattr(np, name, None)
    found = call_ufunc(ufunc, "__call__", floats, {}) if ufunc else apply_ufunc(name, *floats)
    return item(found) if type(found) is Traced and found.is_scalar and found.dtype == bool else found


def _log(x: Any, base: Any = None) -> Any:
    return np.log(_as_float(x)) if base is None else np.log(_as_float(x)) / np.log(_as_float(base))


def _rounding(name: str, x: Any) -> Any:
    """An integer from a Python number. An element of an array stays a float, as it would in a ufunc,
    unless the function fails with that."""
    if not dtypes.is_float(x.dtype):
        return x if x.dims and x.dtype.kind != "c" else _as_int(x)
    whole = numbers.remember(apply_ufunc(name, x), getattr(np, name), [x])
    current().has_rounded_to_float |= x.is_scalar and not x.weak
    return _as_int(whole) if x.is_scalar and (x.weak or current().manner.rounds_to_integers) else whole


def round_number(x: Traced, digits: Any) -> Any:
    if x.known is not None or (digits is not None and x.evaluate):  # Python rounds the decimal digits.
        return round(x.concrete("rounded", ""), digits)
    if digits is not None:
        return np.round(x, digits)
    return numbers.remember(_rounding("rint", x), round, [x])


def _frexp(x: Any) -> tuple[Any, Any]:
    fraction, exponent = _on_floats("frexp", x)
    return fraction, item(exponent)


def _numpy_scalar(dtype: np.dtype, x: Any) -> Any:
    return astype(x, dtype) if type(x) is Traced and not x.weak else stored_as(x, dtype)


_MATH: dict[str, Callable[..., Any]] = {
    **{
        name: partial(_on_floats, name)
        for name in """sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh erf erfc
        copysign fabs fmod modf isnan isinf isfinite degrees radians""".split()
    },
    **{f"a{name}": partial(_on_floats, f"arc{name}") for name in "sin cos tan tan2 sinh cosh tanh".split()},
    **{name: partial(_rounding, name) for name in ("floor", "ceil", "trunc")},
    "log": _log,
    "pow": partial(_on_floats, "power"),
    "frexp": _frexp,
    "ldexp": lambda x, exponent: np.ldexp(_as_float(x), exponent),
    "hypot": lambda *sides: reduce(np.hypot, map(_as_float, sides[1:]), abs(_as_float(sides[0]))),
    "fma": lambda *operands: pointwise(fma, operands),
}
_CMATH: dict[str, Callable[..., Any]] = {
    **{
        name: partial(_on_complex, name)
        for name in "sqrt exp log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()
    },
    "log": lambda z, base=None: _on_complex("log", z) / (1 if base is None else _on_complex("log", base)),
    "phase": partial(_on_complex, "angle"),
    "polar": lambda z: (_on_complex("abs", z), _on_complex("angle", z)),
    "rect": lambda length, angle: _as_complex(length * np.cos(angle), length * np.sin(angle)),
}
_NUMPY_TYPES = """float16 float32 float64 complex64 complex128 int8 int16 int32 int64 uint8 uint16 uint32 uint64
bool_""".split()


def _stand_ins() -> Iterator[tuple[Any, Any]]:
    """Each after the real function or type."""
    for module, functions in ((math, _MATH), (cmath, _CMATH)):
        for name, traced in functions.items():
            if real := getattr(module, name, None):
                yield real, _when_traced(real, traced)
    yield max, _extreme(max, larger, "maximum")
    yield min, _extreme(min, smaller, "minimum")
    yield len, _length
    for function in (print, warnings.warn):
        yield function, showing(function)
    for kind, convert in ((float, _as_float), (complex, _as_complex), (int, _as_int)):
        yield kind, type_stand_in(kind, _when_traced(kind, convert), dtype=np.dtype(kind))
    yield np.ndarray, type_stand_in(np.ndarray, lambda *args, **kwargs: call(np.ndarray, args, kwargs))
    for dtype in (np.dtype(getattr(np, name)) for name in _NUMPY_TYPES):
        yield dtype.type, type_stand_in(dtype.type, _numpy_type(dtype), dtype=dtype)


STAND_INS = {id(real): stand_in for real, stand_in in _stand_ins()}
"""By the `id` of what each stands for."""
