"""Ufuncs and the other functions that act on each element."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import Expr
from actc.dialects.types import BOOL
from actc.frontend import dtypes
from actc.frontend.dtypes import BOOLEAN, FLOAT64, INT64
from actc.frontend.operands import as_size, broadcast, common_dtype, converted, floating, lift, rounded
from actc.frontend.rules.dispatch import RULES, rule
from actc.frontend.selection import Selection
from actc.frontend.trace import current, located
from actc.frontend.traced import Traced
from actc.primitives import arrays
from actc.primitives.arithmetic import copysign, rint, select, sqrt
from actc.primitives.piecewise import clip, maximum, minimum
from actc.primitives.term import Term, apply, splat

Formula = Callable[..., Term]


def _operand_type(kind: str, name: str, dtype: np.dtype) -> np.dtype:
    """The type that a class of ufuncs computes in, from its operands' promoted type."""
    if kind == "bits" and dtypes.is_float(dtype):
        raise TypeError(located(f"ufunc {name!r} not supported for the input type {dtype}"))
    if dtype == BOOLEAN and name in ("subtract", "negative", "sign"):
        raise TypeError(
            located(f"numpy boolean {name} is not supported, use the `^` or `~` operator instead")
        )
    if kind == "float":
        return floating(dtype)
    if kind == "quotient" and not dtypes.is_float(dtype):
        return FLOAT64
    if kind == "logic":
        return BOOLEAN
    return np.dtype(np.int8) if dtype == BOOLEAN and kind in ("number", "comparison") else dtype


def pointwise(
    formula: Formula, operands: Sequence[Any], kind: str = "float", name: str = "", dtype: Any = None
) -> Any:
    """Apply a formula on terms to operands, with NumPy's promotion and broadcasting."""
    if any(type(x) is Selection for x in operands):
        return Selection.apply(lambda *whole: pointwise(formula, whole, kind, name, dtype), operands)
    lifted = [lift(x) for x in operands]
    common, weak = common_dtype(lifted) if dtype is None else (dtypes.as_dtype(dtype), False)
    if kind == "comparison" and common.kind in "iu" and common.itemsize < 8 and any(x.weak for x in lifted):
        common = INT64  # A Python integer may be outside the array's range.
    if weak and common == BOOLEAN and name in ("add", "subtract", "multiply", "negative"):
        common = INT64  # Python's booleans are integers.
    common = _operand_type(kind, name, common)
    terms = broadcast([converted(x, common) for x in lifted])
    result = splat(formula(*terms), max((term.shape for term in terms), key=len))
    made = Traced(result, BOOLEAN if result.element is BOOL else common, weak=weak)
    made.reordered = any(x.reordered for x in lifted)
    return made


def _power(x: Term, y: Term) -> Term:
    if x.element.kind == "i":
        valid = arrays.reduce(y >= 0, "minimum", range(len(y.shape)))
        current().check(valid, ValueError, located("Integers to negative integer powers are not allowed."))
    return sqrt(x) if y.constant == 0.5 else apply("power", x, y)


def _on_booleans(logic: Formula, arithmetic: Formula) -> Formula:
    return lambda *terms: (logic if terms[0].element is BOOL else arithmetic)(*terms)


def _on_floats(formula: Formula, otherwise: Callable[[Term], Term] = lambda x: x) -> Formula:
    return lambda x: (formula if x.element.is_float else otherwise)(x)


def _truth(value: bool) -> Callable[[Term], Term]:
    return lambda x: arrays.full(x.builder, x.shape, value, BOOL)


def _ignoring_nan(pick: Formula) -> Formula:
    return lambda a, b: select(a.differs(a), b, select(b.differs(b), a, pick(a, b)))


def _primitives(names: str) -> dict[str, Formula]:
    return {name: partial(apply, name) for name in names.split()}


UFUNCS: dict[str, dict[str, Formula]] = {
    "float": {
        **_primitives("sqrt cbrt exp exp2 expm1 log log2 log10 log1p logaddexp hypot copysign rint sin cos tan"),
        **_primitives("arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh"),
        **_primitives("erf erfc logit ndtr xlogy"),
        "expit": partial(apply, "sigmoid"),
        "log_expit": partial(apply, "log_sigmoid"),
        "fabs": Term.__abs__,
        "heaviside": lambda x, at_zero: select(x > 0, 1, select(x < 0, 0, select(x.equals(0), at_zero, math.nan))),
        "signbit": lambda x: copysign(x.like(1), x) < 0,
        **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
        **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    },
    "quotient": {"divide": operator.truediv},
    "number": {
        **_primitives("subtract negative sign floor_divide remainder fmod"),
        "power": _power,
        "positive": lambda x: x,
        "square": lambda x: x * x,
        "reciprocal": _on_floats(lambda x: 1 / x, lambda x: select(abs(x).equals(1), x, 0)),
        "fmax": _ignoring_nan(maximum),
        "fmin": _ignoring_nan(minimum),
    },
    "any": {
        **_primitives("maximum minimum"),
        **{name: _on_floats(partial(apply, name)) for name in ("floor", "ceil", "trunc")},
        "add": _on_booleans(operator.or_, operator.add),
        "multiply": _on_booleans(operator.and_, operator.mul),
        "absolute": _on_booleans(lambda x: x, Term.__abs__),
        "isnan": _on_floats(lambda x: x.differs(x), _truth(False)),
        "isinf": _on_floats(lambda x: abs(x).equals(math.inf), _truth(False)),
        "isfinite": _on_floats(lambda x: abs(x) < math.inf, _truth(True)),
    },
    "comparison": {**_primitives("less less_equal equal not_equal"), "greater": operator.gt, "greater_equal": operator.ge},
    "logic": {"logical_and": operator.and_, "logical_or": operator.or_, "logical_xor": operator.xor, "logical_not": Term.__invert__},
    "bits": {
        **{"bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor, "invert": Term.__invert__},
        **{"left_shift": operator.lshift, "right_shift": operator.rshift},
    },
}  # fmt: skip


def _size_quotient(a: Expr, b: Expr) -> Expr | None:
    return SIZES.floordiv(a, b) if current().holds(b - 1) else None


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "floor_divide": _size_quotient,
    "remainder": lambda a, b: None if (quotient := _size_quotient(a, b)) is None else a - quotient * b,
    "maximum": SIZES.maximum,
    "minimum": SIZES.minimum,
    "less": lambda a, b: current().holds(b - a - 1),
    "less_equal": lambda a, b: current().holds(b - a),
    "greater": lambda a, b: current().holds(a - b - 1),
    "greater_equal": lambda a, b: current().holds(a - b),
    "equal": lambda a, b: current().same(a, b),
    "not_equal": lambda a, b: not current().same(a, b),
}


def remember(result: Any, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Let a result of Python numbers alone be specialised on, as they may be."""
    if type(result) is Traced and not result.dims:
        parts = [x.evaluate if type(x) is Traced else (lambda _, x=x: x) for x in operands]
        if all(parts):
            result.evaluate = lambda numbers: function(*(part(numbers) for part in parts))  # pyright: ignore[reportOptionalCall]
    return result


def check_fits(magnitude: Any) -> None:
    """Python's integers do not wrap around, so a kernel raises rather than let them."""
    message = located("a Python integer computed here does not fit in 64 bits", "Compute it as a float.")
    current().check((abs(magnitude) < 2.0**63).term, OverflowError, message)


_GROWTH = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "power": operator.pow,
    "left_shift": lambda a, b: a * 2.0**b,
}


def _ufunc(kind: str, name: str, formula: Formula, *operands: Any, dtype: Any = None) -> Any:
    if all(type(x) is int or (type(x) is Traced and x.size_expr is not None) for x in operands):
        found = _ON_SIZES[name](*map(as_size, operands)) if name in _ON_SIZES else None
        if isinstance(found, Expr):
            return (
                Traced.of_size(found)
                if all(getattr(x, "weak", True) for x in operands)
                else strong_size(found)
            )
        if found is not None:
            return found
    weak_integers = all(
        type(x) is int or (type(x) is Traced and x.weak and x.dtype == INT64) for x in operands
    )
    if name == "power" and weak_integers and not (type(operands[1]) is int and operands[1] >= 0):
        return remember(
            pointwise(formula, [operands[0] * 1.0, operands[1]], kind, name), operator.pow, operands
        )  # As Python's 2 ** -n.
    if (
        name in _GROWTH
        and weak_integers
        and all(type(x) is int or x.evaluate or x.size_expr is not None for x in operands)
    ):
        check_fits(_GROWTH[name](operands[0] * 1.0, operands[1]))
    return remember(pointwise(formula, operands, kind, name, dtype), getattr(np, name, float), operands)


def strong_size(size: Expr) -> Traced:
    made = astype(Traced.of_size(size), int)
    made.size_expr = size
    return made


for _kind, _table in UFUNCS.items():
    RULES.update({name: partial(_ufunc, _kind, name, formula) for name, formula in _table.items()})
RULES["divmod"] = lambda a, b: (a // b, a % b)
RULES["float_power"] = lambda a, b: np.power(a, b, dtype=FLOAT64)


@rule(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    if any(type(x) is Selection for x in (condition, *choices)):
        return Selection.apply(where, (condition, *choices))
    sides = [lift(choice) for choice in choices]
    dtype, weak = common_dtype(sides)
    return Traced(
        select(*broadcast([lift(condition).term.cast(BOOL), *(converted(x, dtype) for x in sides)])),
        dtype,
        weak=weak,
    )


@rule(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    return reduce(
        lambda rest, pair: where(*pair, rest), reversed(list(zip(condlist, choicelist, strict=True))), default
    )


@rule(np.clip, "clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = (given if other is None else other for given, other in ((a_min, min), (a_max, max)))

    def formula(x: Term, *bounds: Term) -> Term:
        given = iter(bounds)
        return clip(
            x,
            *(
                limit if bound is None else next(given)
                for bound, limit in zip((low, high), x.element.limits, strict=True)
            ),
        )

    if getattr(a, "dtype", FLOAT64).kind in "iu":
        limits = dtypes.stored(a.dtype).limits
        low, high = (
            None if type(x) is int and not limits[0] <= x <= limits[1] and (x < 0) == is_low else x
            for x, is_low in ((low, True), (high, False))
        )
    return pointwise(formula, [x for x in (a, low, high) if x is not None], "number")


@rule(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    factor = 10.0 ** abs(operator.index(decimals))
    if decimals < 0:
        return np.astype(pointwise(lambda x: rint(x / factor) * factor, [a], "quotient"), a.dtype)
    return pointwise(_on_floats(lambda x: rint(x * factor) / factor), [a], "number")


@rule(np.nan_to_num)
def _nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if not dtypes.is_float(x.dtype):
        return np.copy(x)
    largest = float.fromhex("0x1.fep127") if x.dtype.name == "bfloat16" else float(np.finfo(x.dtype).max)
    finite = where(
        x == math.inf,
        largest if posinf is None else posinf,
        where(x == -math.inf, -largest if neginf is None else neginf, x),
    )
    return np.positive(where(np.isnan(x), nan, finite), out=None if copy else x)


@rule(np.astype)
def astype(x: Any, dtype: Any, copy: bool = True) -> Any:
    if type(x) is Selection:
        return Selection.apply(lambda whole: astype(whole, dtype), [x])
    x, dtype = lift(x), dtypes.as_dtype(dtype)
    if dtype == x.dtype and not copy and not x.weak:
        return x
    made = Traced(x.term if dtype == x.dtype else rounded(x.like(x.term), dtype), dtype)
    made.reordered = x.reordered
    return made


@rule(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    coefficients = list(p)
    return reduce(
        lambda total, c: total * x + c, coefficients[1:], np.zeros_like(x) + (coefficients or [0])[0]
    )


@rule(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
