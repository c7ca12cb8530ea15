"""The solvers of `scipy.linalg`, and its matrix exponential.

An `overwrite_` argument only permits, so it changes nothing. SciPy keeps single precision, and so do these.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from actc.dialects.symbolic import Expr
from actc.frontend.numpy.checks import require
from actc.frontend.numpy.libraries.factorising import (
    LinAlgError,
    adjoint,
    factorised,
    on_columns,
    require_regular,
)
from actc.frontend.numpy.table import Array, Matrix, Operand, numpy, unrehearsed
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import as_array, lift
from actc.frontend.tracing.trace import current, located, refuse
from actc.primitives import arrays, matrices
from actc.primitives.arithmetic import select, stop_gradient
from actc.primitives.term import Term

_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}
_BANDS = {
    "diagonal": (0, 0),
    "tridiagonal": (1, 1),
    "upper triangular": (0, None),
    "lower triangular": (None, 0),
}
_PADE_DEGREE, _PADE_REACH = 13, 5.371920351148152
"""The largest norm at which that approximant is exact in float64 (Higham, 2005)."""


def _prepared(check_finite: bool, a: Any, *others: Any) -> list[Any]:
    """In the type of the LAPACK function that SciPy would choose."""
    given = [as_array(x) for x in (a, *others)]
    if given[0].ndim < 2 and given[0].size == 1:
        raise refuse(
            "SciPy's solvers can be compiled only for an array with two axes or more.", "Use np.atleast_2d."
        )
    if given[0].ndim < 2 or not all(x.ndim for x in given):
        raise ValueError(located("expected a matrix, and a right side with at least one axis"))
    if not current().agree(*given[0].dims[-2:]):
        raise ValueError(located("expected a square matrix"))
    for x in given if check_finite else ():
        require(numpy.isfinite(x), "array must not contain infs or NaNs")
    dtype = np.result_type(*(dtypes.for_numpy(x.dtype) for x in given), np.float32)
    return [x.astype(dtype) for x in given]


def _transposition(trans: Any) -> str:
    if trans not in _TRANSPOSITIONS:
        raise ValueError(located(f"trans must be 0, 1 or 2, not {trans!r}"))
    return _TRANSPOSITIONS[trans]


def _triangular(a: Any, b: Any, **options: bool) -> Any:
    return factorised("triangular_solve", a, b, **options)[0]


def _maybe_transposed(solver: Any, b: Any, trans: str) -> Any:
    """`solver(columns, adjoint)` solves with a matrix or its adjoint. Conjugates make that its transpose."""
    if trans == "T":
        return on_columns(lambda columns: solver(columns.conj(), True).conj(), b)
    return on_columns(lambda columns: solver(columns, trans == "C"), b)


@unrehearsed("scipy.linalg.solve_triangular")
def _solve_triangular(
    a: Matrix,
    b: Array,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = _prepared(check_finite, a, b)
    if not unit_diagonal and b.size != 0:
        require(numpy.linalg.diagonal(a) != 0, "singular matrix", LinAlgError)
    options = {"lower": bool(lower), "unit": bool(unit_diagonal)}
    return _maybe_transposed(
        lambda x, is_so: _triangular(a, x, adjoint=is_so, **options), b, _transposition(trans)
    )


def _lower_factor(a: Any, lower: bool) -> Any:
    factor, failed = factorised("cholesky", a if lower else adjoint(a))
    require(failed == 0, "the matrix is not positive definite", LinAlgError)
    return factor


def _offsets(a: Any) -> Any:
    return numpy.arange(a.shape[-1]) - numpy.arange(a.shape[-1])[:, None]


@unrehearsed("scipy.linalg.cholesky")
def _cholesky(a: Matrix, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    factor = _lower_factor(_prepared(check_finite, a)[0], lower)
    return factor if lower else adjoint(factor).copy()


@unrehearsed("scipy.linalg.cho_factor")
def _cho_factor(a: Matrix, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """As in SciPy, the other triangle is the matrix's own."""
    factor = _cholesky(a, lower, check_finite=check_finite)
    both = numpy.where(_offsets(a) <= 0 if lower else _offsets(a) >= 0, factor, a.astype(factor.dtype))
    return both, numpy.full(a.shape[:-2], lower) if a.ndim > 2 else lower


def _by_cholesky(factor: Any, columns: Any, lower: bool) -> Any:
    half = _triangular(factor, columns, lower=lower, adjoint=not lower)
    return _triangular(factor, half, lower=lower, adjoint=lower)


@unrehearsed("scipy.linalg.cho_solve")
def _cho_solve(c_and_lower: Operand, b: Array, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    factor, b = _prepared(check_finite, c_and_lower[0], b)
    lower = np.all(lift(c_and_lower[1]).concrete("given as `lower`", "Write (c, True) or (c, False)."))
    return on_columns(lambda columns: _by_cholesky(factor, columns, bool(lower)), b)


@unrehearsed("scipy.linalg.lu_factor")
def _lu_factor(a: Matrix, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    if a.ndim < 2 or not current().agree(*a.dims[-2:]):
        raise refuse(
            "scipy.linalg.lu_factor cannot be compiled for a matrix that is not square.", "Use np.linalg.qr."
        )
    both, pivots = factorised("lu", *_prepared(check_finite, a))
    return both, pivots.astype(np.int32)


@unrehearsed("scipy.linalg.lu_solve")
def _lu_solve(
    lu_and_piv: Operand, b: Array, trans: Any = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    (both, b), pivots = _prepared(False, lu_and_piv[0], b), as_array(lu_and_piv[1]).astype(np.int64)
    require(numpy.isfinite(b) | (not check_finite), "array must not contain infs or NaNs")
    require((pivots >= 0) & (pivots < both.shape[-1]), "a pivot is out of range")

    def solver(x: Any, is_adjoint: bool) -> Any:
        if not is_adjoint:
            (x,) = factorised("swap_rows", x, pivots)
            return _triangular(both, _triangular(both, x, lower=True, unit=True))
        x = _triangular(both, _triangular(both, x, adjoint=True), lower=True, unit=True, adjoint=True)
        return factorised("swap_rows", x, pivots, reverse=True)[0]

    return _maybe_transposed(solver, b, _transposition(trans))


def _as_assumed(a: Any, structure: str, lower: bool) -> Any:
    """The matrix that SciPy takes it to be, from the part that it reads."""
    offsets = _offsets(a)
    if structure in _BANDS:
        below, above = (a.shape[-1] if reach is None else reach for reach in _BANDS[structure])
        return numpy.where((offsets >= -below) & (offsets <= above), a, 0)
    if structure in ("sym", "symmetric"):
        return numpy.where(offsets <= 0 if lower else offsets >= 0, a, a.mT)
    if structure in ("her", "hermitian"):
        return numpy.where(
            offsets == 0, a.real, numpy.where(offsets < 0 if lower else offsets > 0, a, adjoint(a))
        )
    if structure not in (None, "gen", "general", "banded"):
        raise ValueError(located(f"{structure} is not a recognized matrix structure"))
    return a


@unrehearsed("scipy.linalg.solve")
def _solve(
    a: Matrix,
    b: Array,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Any:
    are_integers = not dtypes.is_inexact(a.dtype) and not dtypes.is_inexact(b.dtype)
    a, b = _prepared(check_finite, a.astype(float) if are_integers else a, b)
    if transposed and a.dtype.kind == "c":
        raise NotImplementedError(located("scipy.linalg.solve cannot solve a transposed complex system"))
    if assume_a in ("pos", "positive definite"):
        return on_columns(lambda columns: _by_cholesky(_lower_factor(a, lower), columns, True), b)
    a = _as_assumed(a, assume_a, lower)
    require_regular(a, "A singular matrix detected")
    return on_columns(lambda columns: factorised("solve", a, columns, adjoint=bool(transposed))[0], b)


@unrehearsed("scipy.linalg.inv")
def _inv(a: Matrix, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    (a,) = _prepared(check_finite, a)
    require_regular(a, "A singular matrix detected")
    return factorised("inverse", a)[0]


@unrehearsed("scipy.linalg.det")
def _det(a: Matrix, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    (a,) = _prepared(check_finite, a)
    return numpy.linalg.det(a.astype(np.result_type(a.dtype, float)))


def _squared_repeatedly(a: Term, counts: Term) -> Term:
    """Each matrix as many times as its count."""
    trace = current()
    most = trace.size_from(arrays.reduce(counts, "maximum", range(len(counts.shape))))

    def step(number: Expr, carried: list[Term]) -> list[Term]:
        goes_on = matrices.everywhere(arrays.iota(a.builder, (), number) < counts, a.shape)
        return [select(goes_on, matrices.matmul(carried[0], carried[0]), carried[0])]

    return trace.loop(most, [a], step)[0]


@unrehearsed("scipy.linalg.expm")
def _expm(A: Matrix) -> Any:
    """A Pade approximant of the matrix over a power of two, squared as often."""
    given = A if dtypes.is_inexact(A.dtype) else A.astype(float)
    (given,) = _prepared(False, given)
    a = given.astype(np.result_type(given.dtype, float))
    norm = numpy.linalg.norm(a.like(stop_gradient(a.term)), 1, axis=(-2, -1))
    halvings = numpy.where(numpy.isfinite(norm), numpy.maximum(numpy.frexp(norm / _PADE_REACH)[1], 0), 0)
    a = a * numpy.ldexp(1.0, -halvings)[..., None, None]
    degree = _PADE_DEGREE
    b = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    second = a @ a
    fourth = second @ second
    sixth, identity = fourth @ second, (_offsets(a) == 0).astype(a.dtype)

    def polynomial(c: list[float]) -> Any:
        high = sixth @ (c[6] * sixth + c[5] * fourth + c[4] * second)
        return high + c[3] * sixth + c[2] * fourth + c[1] * second + c[0] * identity

    odd, even = a @ polynomial(b[1::2]), polynomial(b[::2])
    (ratio,) = factorised("solve", even - odd, even + odd)
    return ratio.like(_squared_repeatedly(ratio.term, lift(halvings).astype(np.int64).term)).astype(
        given.dtype
    )
