"""The functions that act on each element, but are not ufuncs."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from actc.dialects.types import BOOL, ELEMENTS
from actc.frontend.numpy.layout import new_order
from actc.frontend.numpy.table import Array, Arrays, DType, Operand, rule
from actc.frontend.numpy.ufuncs import apply_ufunc, pointwise
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.dtypes import FLOAT64
from actc.frontend.tracing.operands import as_array, broadcast, common_dtype, converted, lift, rounded
from actc.frontend.tracing.selection import Selection
from actc.frontend.tracing.trace import located, refuse
from actc.frontend.tracing.traced import Order, Traced
from actc.primitives.arithmetic import rint, select
from actc.primitives.arrays import interleaved
from actc.primitives.piecewise import clip, maximum, minimum
from actc.primitives.term import Term, complex_of


def _wrapped_into(x: Traced, dtype: np.dtype) -> Term:
    """Unlike a ufunc, `np.where` lets a Python integer wrap around."""
    return x.term.cast(dtypes.computed(dtype)) if dtype.kind in "iu" else converted(x, dtype)


@rule(np.where)
def where(condition: Operand, x: Operand = None, y: Operand = None) -> Any:
    if x is None and y is None:
        return np.nonzero(condition)
    if any(type(each) is Selection for each in (condition, x, y)):
        return Selection.apply(where, (condition, x, y))
    sides = [lift(x), lift(y)]
    dtype, weak = common_dtype(sides)
    terms = broadcast([lift(condition).term.cast(BOOL), *(_wrapped_into(side, dtype) for side in sides)])
    made = Traced(select(*terms), dtype, weak=weak)
    return made if weak and dtypes.is_inexact(dtype) else made.as_array()


@rule(np.select, is_rehearsed=False)
def _select(condlist: Arrays, choicelist: Operand, default: Operand = 0) -> Any:
    choices = [lift(choice) for choice in (*choicelist, default)]
    if not condlist or len(condlist) != len(choices) - 1:
        raise ValueError(located("np.select needs one case for each condition, and at least one"))
    if any(condition.dtype != bool for condition in condlist):
        raise TypeError(located("np.select needs conditions that are arrays of booleans"))
    dtype, weak = common_dtype(choices)
    *cases, result = (x if weak else Traced(_wrapped_into(x, dtype), dtype) for x in choices)
    for condition, case in reversed(list(zip(condlist, cases, strict=True))):
        result = where(condition, case, result)
    return result


def _is_beyond(bound: Any, limit: int, side: int) -> bool:
    return type(bound) is int and (bound - limit) * side >= 0


def _limited(bound: Any, pick: Any, limit: int) -> Any:
    """A traced Python integer, brought to the limit beyond which it would have no effect."""
    if type(bound) is not Traced or not (bound.weak and bound.is_scalar and bound.dtype.kind == "i"):
        return bound
    made = bound.like(pick(bound.term, limit))
    made.is_unbounded = True
    return made


@rule(np.clip)
def _clip(
    a: Operand,
    a_min: Operand = None,
    a_max: Operand = None,
    out: Any = None,
    *,
    min: Operand = None,
    max: Operand = None,
    dtype: DType = None,
    casting: str = "same_kind",
) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    a = a if type(a) is Selection else lift(a)
    if type(a) is Traced and a.is_scalar and a.weak:  # NumPy makes an array of it, but not of the bounds.
        a = as_array(a)
    if a.dtype.kind in "iu" and not getattr(a, "weak", False):  # Python integers may lie outside its range.
        least, most = dtypes.stored(a.dtype).limits
        low, high = None if _is_beyond(low, least, -1) else low, None if _is_beyond(high, most, 1) else high
        low, high = (
            _limited(low, maximum, least),
            _limited(high, minimum, most if most < 2**63 else 2**63 - 1),
        )
    options: dict[str, Any] = {"out": out if out is None else (out,), "dtype": dtype}
    if low is None and high is None:
        return apply_ufunc("positive", a, **options)
    if low is not None and high is not None:
        return apply_ufunc("clip", a, low, high, **options)
    bound = high if low is None else low
    if any(options[name] is not None for name in ("out", "dtype")) or a.dtype == bool:
        return apply_ufunc("minimum" if low is None else "maximum", a, bound, **options)

    def one_sided(x: Term, limit: Term) -> Term:
        """Unlike `maximum`, `clip` has a derivative of 1 at its bound."""
        return clip(x, x.element.limits[0], limit) if low is None else clip(x, limit, x.element.limits[1])

    return pointwise(one_sided, [a, bound], "any")


def complex_from(real: Any, imaginary: Any) -> Any:
    """Unlike `real + 1j * imaginary`, it keeps infinities apart."""
    parts = [lift(real), lift(imaginary)]
    dtype, weak = common_dtype(parts)
    dtype = dtypes.complex_for(dtype)
    terms = broadcast([converted(part, dtypes.part_of(dtype)) for part in parts])
    return Traced(complex_of(*terms), dtype, weak=weak)


@rule(np.round, np.around)
def _round(a: Operand, decimals: int = 0) -> Any:
    a = a if type(a) is Selection else lift(a)
    dtype, factor = a.dtype, 10.0 ** abs(min(max(decimals, -308), 308))
    if dtype.kind == "b":
        return np.rint(a)
    if dtype.kind == "c":
        return complex_from(_round(a.real, decimals), _round(a.imag, decimals))
    if not dtypes.is_float(dtype):
        return a.astype(dtype) if decimals >= 0 else (np.rint(a / factor) * factor).astype(dtype)
    if decimals < 0:
        return pointwise(lambda x: rint(x / factor) * factor, [a])
    return pointwise(lambda x: rint(x * factor) / factor, [a])


@rule(np.nan_to_num)
def _nan_to_num(
    x: Operand, copy: bool = True, nan: Operand = 0.0, posinf: Operand = None, neginf: Operand = None
) -> Any:
    is_in_place = not copy and (type(x) is Selection or (type(x) is Traced and not x.is_scalar))
    x = x if type(x) is Selection else lift(x)
    if x.dtype.kind == "c":
        parts = (_nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        return np.positive(complex_from(*parts), out=x if is_in_place else None)
    if not dtypes.is_float(x.dtype):
        return x if is_in_place else x.astype(x.dtype)
    largest = float.fromhex("0x1.fep127") if x.dtype.name == "bfloat16" else float(np.finfo(x.dtype).max)
    result = x
    for is_special, value in (
        (np.isnan(x), nan),
        (x == math.inf, largest if posinf is None else posinf),
        (x == -math.inf, -largest if neginf is None else neginf),
    ):
        result = where(is_special, Traced(converted(lift(value), x.dtype), x.dtype), result)
    return np.positive(result, out=x if is_in_place else None)


@rule(np.ndarray.astype, is_rehearsed=False)
def astype(
    self: Operand, dtype: DType, order: Any = "K", casting: Any = "unsafe", *, copy: Any = True
) -> Any:
    x, dtype = lift(self), dtypes.as_dtype(dtype)
    if not np.can_cast(dtypes.for_numpy(x.dtype), dtypes.for_numpy(dtype), casting):
        raise TypeError(located(f"Cannot cast array data from {x.dtype} to {dtype} by the rule {casting!r}"))
    layout = new_order(order, x)
    is_laid_out = (
        str(order).upper() == "K" or (layout or Order.C) is (x.order or Order.C) is not Order.UNKNOWN
    )
    if dtype == x.dtype and not copy and not x.weak and is_laid_out:
        return x
    if (known := x.known) is not None:
        with np.errstate(all="ignore"):
            made = Traced.of_constant(known.astype(dtype))
    else:
        made = Traced(rounded(Traced(x.term, x.dtype), dtype), dtype)
    made.is_scalar, made.order = x.is_scalar, layout
    may_be_shared = (
        dtype == x.dtype and not copy and (x.order is Order.UNKNOWN or (x.weak and not x.is_scalar))
    )
    return made.maybe_view_of(x) if may_be_shared else made


@rule(np.astype)
def _astype(x: Operand, dtype: DType, *, copy: bool = True) -> Any:
    return (
        x.astype(dtype, copy=copy)
        if type(x) is Selection
        else astype(x, FLOAT64 if dtype is None else dtype, copy=copy)
    )


def _unsigned(size: int) -> Any:
    return ELEMENTS[f"ui{8 * size}"]


def _bit_patterns(x: Traced) -> Term:
    element, unsigned = dtypes.stored(x.dtype), _unsigned(x.itemsize)
    return x.term.cast(element).bitcast(unsigned) if element.is_float else x.term.cast(unsigned)


@rule(np.ndarray.view, runs_on_constants=True, is_rehearsed=False)
def _view(self: Array, dtype: DType) -> Any:
    """Another type's view of the same bytes, on a little-endian machine."""
    dtype = FLOAT64 if dtype is None else dtype
    if dtype == self.dtype:
        return self[...]
    if self.dtype.kind == "c" and self.dims and self.is_row_major:
        parts = Traced(interleaved(self.term), dtypes.part_of(self.dtype))
        return _view(parts.reshape(*self.shape[:-1], 2 * self.shape[-1]), dtype).copy().maybe_view_of(self)
    if dtype.kind == "c" and self.dims and self.is_row_major:
        parts = _view(self, dtypes.part_of(dtype))
        if parts.shape[-1] % 2 != 0:
            raise ValueError(located(f"the last axis of this array does not hold a whole number of {dtype}"))
        return complex_from(parts[..., ::2], parts[..., 1::2]).maybe_view_of(self)
    if "c" in (dtype.kind, self.dtype.kind):
        raise refuse(
            "A view of complex numbers needs a row-major array with an axis.", "Use .real and .imag."
        )
    patterns, size = Traced(_bit_patterns(self), np.dtype(f"u{self.itemsize}")), dtype.itemsize
    unsigned = np.dtype(f"u{size}")
    if size != self.itemsize and (not self.dims or (self.shape[-1] * self.itemsize) % size != 0):
        raise ValueError(located(f"the last axis of this array does not hold a whole number of {dtype}"))
    if size != self.itemsize and not self.is_row_major:
        raise refuse("A view of another width needs a row-major array.", "Take the view of a .copy().")
    if size < self.itemsize:
        parts = [(patterns >> 8 * at).astype(unsigned) for at in range(0, self.itemsize, size)]
        patterns = np.stack(parts, -1).reshape(*self.shape[:-1], self.shape[-1] * len(parts))
    elif size > self.itemsize:
        count = size // self.itemsize
        parts = [patterns[..., at::count].astype(unsigned) << 8 * self.itemsize * at for at in range(count)]
        patterns = reduce(np.bitwise_or, parts)
    element, term = dtypes.stored(dtype), as_array(patterns).term
    term = term.bitcast(element).cast(dtypes.computed(dtype)) if element.is_float else term.cast(element)
    made = Traced(term, dtype).as_array(self.order).maybe_view_of(self)
    return made[()] if self.is_scalar else made


@rule(np.polyval, is_approximate=True)
def _polyval(p: Array, x: Operand) -> Any:
    x = x if type(x) is Selection else lift(x)
    return reduce(lambda total, coefficient: total * x + coefficient, p, np.zeros_like(x))


@rule(np.isclose)
def _isclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: Any = False
) -> Any:
    a, b, rtol, atol = (x if type(x) is Selection else lift(x) for x in (a, b, rtol, atol))
    b = b if dtypes.is_inexact(b.dtype) else b * 1.0
    is_close = np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b) | np.equal(a, b)
    return is_close | np.isnan(a) & np.isnan(b) if equal_nan else is_close


@rule(np.allclose)
def _allclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: Any = False
) -> Any:
    return np.all(_isclose(a, b, rtol, atol, equal_nan)).item()


@rule(np.real, runs_on_constants=True)
def _real(val: Operand) -> Any:
    return val if type(val) is Selection and val.dtype.kind != "c" else lift(val).real


@rule(np.imag, runs_on_constants=True)
def _imag(val: Operand) -> Any:
    return lift(val).imag


@rule(np.angle, is_approximate=True)
def _angle(z: Array, deg: bool = False) -> Any:
    angle = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return angle * (180 / math.pi) if deg else angle


@rule(np.iscomplex)
def _iscomplex(x: Array) -> Any:
    return np.not_equal(x.imag, 0)


@rule(np.isreal)
def _isreal(x: Array) -> Any:
    return np.equal(x.imag, 0)


@rule(np.iscomplexobj)
def _iscomplexobj(x: Array) -> bool:
    return x.dtype.kind == "c"


@rule(np.isrealobj)
def _isrealobj(x: Array) -> bool:
    return x.dtype.kind != "c"
