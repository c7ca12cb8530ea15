"""Stand-ins for `math`, for builtins such as `max` and `float`, and for NumPy's scalar types."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from actc.frontend import dtypes
from actc.frontend.operands import is_traced, lift
from actc.frontend.rules.dispatch import RULES
from actc.frontend.rules.elementwise import astype, check_fits, pointwise, remember
from actc.frontend.traced import Traced
from actc.primitives.arithmetic import fma, larger, smaller

STAND_INS: dict[int, Any] = {}
"""By the `id` of what each stands for."""


def _when_traced(real: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not is_traced(args):
            return real(*args, **kwargs)
        constants = [x.known if type(x) is Traced and not x.dims else None for x in args]
        if all(known is not None for known in constants):
            return real(*constants)
        return remember(traced(*args), real, args)

    return stand_in


def _as_float(x: Any) -> Any:
    """As Python's `float`, except that a float keeps its width."""
    x = lift(x)
    made = x.item() if dtypes.is_float(x.dtype) else astype(x.item(), float)
    made.weak = x.weak or not dtypes.is_float(x.dtype)
    return made


def _as_int(x: Traced) -> Any:
    if x.evaluate and dtypes.is_float(x.dtype):
        check_fits(x)
    return x if x.size_expr is not None else astype(x, int).item()


def _extreme(real: Callable[..., Any], pick: Callable[..., Any], on_sizes: np.ufunc) -> Callable[..., Any]:
    def pair(a: Any, b: Any) -> Any:
        if not is_traced((a, b)) or np.ndim(a) or np.ndim(b):
            return real(a, b)
        if not any(dtypes.is_float(lift(x).dtype) for x in (a, b)) and all(lift(x).weak for x in (a, b)):
            return on_sizes(a, b)
        return remember(pointwise(pick, (b, a), "number"), real, (a, b))  # Python keeps the first of equals.

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        items = list(args[0]) if len(args) == 1 else args
        return reduce(pair, items) if is_traced(items) and not kwargs else real(items, **kwargs)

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


def _stand_for_type(real: type, convert: Callable[..., Any], **members: Any) -> None:
    members |= {"stands_for": real, "convert": staticmethod(convert)}
    STAND_INS[id(real)] = _TypeStandIn(real.__name__, (real,) if real is not np.bool_ else (), members)


def _type_of(*args: Any) -> Any:
    return STAND_INS.get(id(args[0].__class__), args[0].__class__) if len(args) == 1 else type(*args)


def _log(x: Any, base: Any = None) -> Any:
    return np.log(_as_float(x)) if base is None else np.log(_as_float(x)) / np.log(_as_float(base))


def _rounding(name: str, x: Traced) -> Any:
    whole = RULES[name](x)
    return _as_int(whole) if x.weak else whole


_MATH: dict[str, Callable[..., Any]] = {
    **{
        name: RULES[name]
        for name in "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh erf erfc".split()
    },
    **{name: RULES[name] for name in "copysign fabs fmod isnan isinf isfinite degrees radians".split()},
    **{f"a{name}": RULES[f"arc{name}"] for name in "sin cos tan tan2 sinh cosh tanh".split()},
    **{name: partial(_rounding, name) for name in ("floor", "ceil", "trunc")},
    "log": _log,
    "pow": lambda x, y: np.power(_as_float(x), y),
    "hypot": lambda *sides: reduce(np.hypot, sides[1:], abs(sides[0])),
    "fma": lambda *operands: pointwise(fma, operands),
}
STAND_INS |= {
    id(real): _when_traced(real, traced)
    for name, traced in _MATH.items()
    if (real := getattr(math, name, None))
}
STAND_INS[id(max)] = _extreme(max, larger, np.maximum)
STAND_INS[id(min)] = _extreme(min, smaller, np.minimum)
STAND_INS[id(len)] = lambda x: x.shape[0] if type(x) is Traced and x.dims else len(x)
_stand_for_type(float, _when_traced(float, _as_float), dtype=np.dtype(float))
_stand_for_type(int, _when_traced(int, _as_int), dtype=np.dtype(int))
_stand_for_type(type, _type_of)
for _name in "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool_".split():
    _type = getattr(np, _name)
    _stand_for_type(_type, _when_traced(_type, lambda x, to=_type: astype(x, to)), dtype=np.dtype(_type))
