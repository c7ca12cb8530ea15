"""The elementwise functions that NumPy lacks. Each works on arrays, and inside a traced function."""

from __future__ import annotations

from typing import Any

from actc.frontend.elementwise import builtin
from actc.frontend.numpy.ufuncs import pointwise
from actc.primitives import arithmetic, gaussian, piecewise

__all__ = ["bump", "clip_abs", "erf", "erfc", "fma", "round_half_away", "rsqrt"]


@builtin
def erf(x: Any) -> Any:
    """The error function."""
    return pointwise(gaussian.erf, [x])


@builtin
def erfc(x: Any) -> Any:
    """1 - erf(x), without cancellation."""
    return pointwise(gaussian.erfc, [x])


@builtin
def rsqrt(x: Any) -> Any:
    """1 / sqrt(x)."""
    return pointwise(arithmetic.rsqrt, [x])


@builtin
def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    return pointwise(arithmetic.fma, [a, b, c])


@builtin
def round_half_away(x: Any) -> Any:
    """The nearest integer, with ties away from zero."""
    return pointwise(arithmetic.round_half_away, [x])


@builtin
def clip_abs(x: Any, limit: Any) -> Any:
    """x, limited to [-limit, limit]. Its derivative in x is `bump(x, limit)`."""
    return pointwise(piecewise.clip_abs, [x, limit])


@builtin
def bump(x: Any, limit: Any) -> Any:
    """0 where |x| >= limit, and else 1."""
    return pointwise(piecewise.bump, [x, limit])
