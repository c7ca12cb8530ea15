"""`np.linalg`: factorisations and solvers, and the functions that only give another a second name."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from actc.dialects.ranges import SIZES
from actc.frontend.numpy.checks import require
from actc.frontend.numpy.contractions import contract
from actc.frontend.numpy.libraries.factorising import (
    LinAlgError,
    adjoint,
    factorised,
    in_double,
    is_empty,
    on_columns,
    require_converged,
    require_regular,
)
from actc.frontend.numpy.table import NO_VALUE, Array, Arrays, DType, Matrix, Operand, composite, numpy, rule
from actc.frontend.tracing.operands import is_surely_below, is_surely_empty, lift
from actc.frontend.tracing.trace import located, refuse
from actc.frontend.tracing.traced import Traced
from actc.primitives.arithmetic import stop_gradient

_RESULTS: Any = np.linalg._linalg


@composite(np.linalg.cholesky)
def _cholesky(a: Matrix, *, upper: bool = False) -> Any:
    rounded, (wide,) = in_double(a)
    factor, failed = factorised("cholesky", adjoint(wide) if upper else wide)
    require(failed == 0, "Matrix is not positive definite", LinAlgError)
    return rounded(adjoint(factor) if upper else factor)


@composite(np.linalg.solve)
def _solve(a: Matrix, b: Array) -> Any:
    rounded, (wide, right) = in_double(a, b)
    if b.size != 0:
        require_regular(wide)
    return rounded(on_columns(lambda columns: factorised("solve", wide, columns)[0], right))


@composite(np.linalg.inv)
def _inv(a: Matrix) -> Any:
    rounded, (wide,) = in_double(a)
    require_regular(wide)
    return rounded(factorised("inverse", wide)[0])


@composite(np.linalg.det)
def _det(a: Matrix) -> Any:
    rounded, (wide,) = in_double(a)
    value = factorised("determinant", wide)[0]
    return rounded(value + 1 if is_empty(a) else value)


@composite(np.linalg.slogdet)
def _slogdet(a: Matrix) -> Any:
    rounded, (wide,) = in_double(a)
    _, sign, logarithm, _ = factorised("determinant", wide)
    return _RESULTS.SlogdetResult(rounded(sign + 1 if is_empty(a) else sign), rounded(logarithm))


def _identities(like: Any, size: Any) -> Any:
    return numpy.broadcast_to(numpy.eye(size, dtype=like.dtype), (*like.shape[:-2], size, size))


@composite(np.linalg.qr)
def _qr(a: Matrix, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise refuse(
            f"np.linalg.qr cannot be compiled with mode {mode!r}.", "Use 'reduced', 'complete' or 'r'."
        )
    rounded, (wide,) = in_double(a)
    q, r, info = factorised("qr", wide, full=mode == "complete")
    require_converged(info, "Incorrect argument found while performing QR factorization")
    q = q + _identities(q, q.shape[-1]) if is_empty(a) and mode == "complete" else q
    return rounded(r) if mode == "r" else _RESULTS.QRResult(rounded(q), rounded(r))


def _hermitian(name: str, a: Matrix, UPLO: str = "L") -> Any:
    rounded, (wide,) = in_double(a)
    *found, info = factorised(name, wide if UPLO.upper() == "L" else adjoint(wide))
    require_converged(info, "Eigenvalues did not converge")
    if name == "eigvalsh" and a.dims[-1] in (3, 4):  # LAPACK would fail, where generated code gives NaN.
        read = numpy.tril(wide) if UPLO.upper() == "L" else numpy.triu(wide)
        require(~numpy.isnan(read), "Eigenvalues did not converge", LinAlgError)
    return _RESULTS.EighResult(*map(rounded, found)) if name == "eigh" else rounded(found[0])


def _general(name: str, a: Matrix) -> Any:
    """The results are complex even where all are real, since a type cannot depend on the data."""
    rounded, (wide,) = in_double(a)
    require(numpy.isfinite(wide), "Array must not contain infs or NaNs", LinAlgError)
    *found, info = factorised(name, wide)
    require_converged(info, "Eigenvalues did not converge")
    return _RESULTS.EigResult(*map(rounded, found)) if name == "eig" else rounded(found[0])


composite(np.linalg.eigh)(partial(_hermitian, "eigh"))
composite(np.linalg.eigvalsh)(partial(_hermitian, "eigvalsh"))
composite(np.linalg.eig)(partial(_general, "eig"))
composite(np.linalg.eigvals)(partial(_general, "eigvals"))


def _hermitian_svd(a: Any, compute_uv: bool) -> Any:
    if not compute_uv:
        return numpy.sort(abs(numpy.linalg.eigvalsh(a)))[..., ::-1].copy()
    values, vectors = numpy.linalg.eigh(a)
    order = numpy.argsort(abs(values))[..., ::-1]
    values, u = (
        numpy.take_along_axis(values, order, -1),
        numpy.take_along_axis(vectors, order[..., None, :], -1),
    )
    return _RESULTS.SVDResult(u, abs(values), adjoint(u * numpy.copysign(1, values)[..., None, :]))


@composite(np.linalg.svd)
def _svd(a: Matrix, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if hermitian:
        return _hermitian_svd(a, compute_uv)
    rounded, (wide,) = in_double(a)
    options = {"full": bool(full_matrices)} if compute_uv else {}
    *found, info = factorised("svd" if compute_uv else "svdvals", wide, **options)
    require_converged(info, "SVD did not converge")
    if compute_uv and full_matrices and is_empty(a):
        found[0], found[2] = (x + _identities(x, x.shape[-1]) for x in found[::2])
    return _RESULTS.SVDResult(*map(rounded, found)) if compute_uv else rounded(found[0])


@composite(np.linalg.svdvals)
def _svdvals(x: Matrix) -> Any:
    return _svd(x, compute_uv=False)


def _usual_tolerance(a: Any, dtype: Any) -> Any:
    return Traced.of_size(SIZES.maximum(*a.dims[-2:])) * float(np.finfo(dtype).eps)


def _inverse_values(s: Any, relative: Any) -> Any:
    """Those above a fraction of the largest are inverted, and the others are zero."""
    is_kept = s > relative * numpy.max(s, axis=-1, keepdims=True, initial=0)
    return numpy.where(is_kept, 1 / numpy.where(is_kept, s, 1), 0)


def _is_noise(relative: Any) -> bool:
    """Whether a cutoff is so low that what it drops can be taken for zero."""
    known = lift(relative).known
    return known is not None and bool((known <= 1e-8).all())


def _pseudo_inverse(a: Any, relative: Any, cuts_only_noise: bool) -> Any:
    """Singular vectors have no derivatives where values are equal. One of constant rank has its own."""
    if is_surely_below(a.dims[-2], a.dims[-1]):
        return adjoint(_pseudo_inverse(adjoint(a), relative, cuts_only_noise))
    u, s, vh = _svd(a.like(stop_gradient(a.term)) if cuts_only_noise else a, False)
    found = (u * _inverse_values(s, relative)[..., None, :]) @ vh
    return adjoint(factorised("pseudo_inverse", a, found.astype(a.dtype))[0] if cuts_only_noise else found)


@composite(np.linalg.pinv)
def _pinv(a: Matrix, rcond: Operand = None, hermitian: bool = False, *, rtol: Operand = NO_VALUE) -> Any:
    if is_surely_empty(a):
        return a.mT.copy()
    given = (1e-15 if rtol is NO_VALUE else rtol) if rcond is None else rcond
    relative = numpy.asarray(_usual_tolerance(a, a.dtype) if given is None else given)
    rounded, (wide,) = in_double(a)
    if hermitian:
        wide = numpy.tril(wide) + adjoint(numpy.tril(wide, -1))
    return rounded(_pseudo_inverse(wide, relative[..., None], given is None or _is_noise(given)))


@composite(np.linalg.lstsq)
def _lstsq(a: Matrix, b: Array, rcond: Operand = None) -> Any:
    if rcond is None:
        return least_squares(a, b, _usual_tolerance(a, float), cuts_only_noise=True)
    return least_squares(a, b, numpy.where((rcond <= 0) | (rcond >= 1), 2.0**-53, rcond), _is_noise(rcond))


def least_squares(a: Any, b: Any, relative: Any, cuts_only_noise: bool) -> Any:
    rounded, (wide, right) = in_double(a, b)
    x = _pseudo_inverse(wide, relative, cuts_only_noise) @ right
    s = _svd(wide, compute_uv=False)
    inverses = _inverse_values(s, relative)
    rank = numpy.count_nonzero(inverses)
    squares = numpy.atleast_1d(numpy.sum(abs(right - wide @ x) ** 2, axis=0))
    is_overdetermined = (rank == a.shape[1]) & (rank < a.shape[0])
    residuals = squares[
        : 0 if is_surely_below(a.dims[0], a.dims[1] + 1) else is_overdetermined * squares.shape[0]
    ]
    return rounded(x), rounded(residuals), rank.astype(np.int32), rounded(s)


@composite(np.linalg.matrix_rank)
def _matrix_rank(A: Matrix, tol: Operand = None, hermitian: bool = False, *, rtol: Operand = None) -> Any:
    if A.ndim < 2:
        return numpy.any(A != 0).astype(int)
    s = _svd(A, compute_uv=False, hermitian=hermitian)
    if tol is not None:
        return numpy.count_nonzero(s > numpy.asarray(tol)[..., None], axis=-1)
    relative = _usual_tolerance(A, s.dtype) if rtol is None else numpy.asarray(rtol)[..., None]
    return numpy.count_nonzero(s > relative * numpy.max(s, axis=-1, keepdims=True, initial=0), axis=-1)


@composite(np.linalg.cond)
def _cond(x: Matrix, p: Any = None) -> Any:
    rounded, (wide,) = in_double(x)
    if p in (None, 2, -2):
        s = _svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        is_singular = factorised("determinant", wide)[-1] != 0
        inverse = numpy.where(is_singular[..., None, None], 1, factorised("inverse", wide)[0])
        sizes = [numpy.linalg.norm(each, p, axis=(-2, -1)) for each in (wide, inverse)]
        ratio = rounded(numpy.where(is_singular, math.nan, sizes[0] * sizes[1]))
    return numpy.where(numpy.isnan(ratio) & ~numpy.isnan(x).any(axis=(-2, -1)), math.inf, ratio)[()]


@composite(np.linalg.matrix_power)
def _matrix_power(a: Matrix, n: int) -> Any:
    if n == 0:
        return _identities(a, a.shape[-1]) + numpy.zeros_like(a)
    square, rest, product = a if n > 0 else _inv(a), abs(n), None
    while rest:
        rest, is_odd = divmod(rest, 2)
        product = product if not is_odd else square if product is None else product @ square
        square = square @ square if rest else square
    return product


@composite(np.linalg.multi_dot)
def _multi_dot(arrays: Arrays) -> Any:
    if len(arrays) == 2:
        return numpy.dot(*arrays)
    labels = [[at, at + 1] for at in range(len(arrays))]
    labels[0], labels[-1] = labels[0][2 - arrays[0].ndim :], labels[-1][: arrays[-1].ndim]
    return contract(arrays, labels, [*labels[0][:-1], *labels[-1][1:]])


@composite(np.linalg.tensorinv, is_rehearsed=False)
def _tensorinv(a: Array, ind: int = 2) -> Any:
    if ind <= 0:
        raise ValueError(located("Invalid ind argument."))
    inverse = numpy.linalg.inv(a.reshape(math.prod(a.shape[ind:]), -1))
    return inverse.reshape((*a.shape[ind:], *a.shape[:ind]))


@composite(np.linalg.tensorsolve, is_rehearsed=False)
def _tensorsolve(a: Array, b: Array, axes: Any = None) -> Any:
    if axes is not None:
        order = list(range(a.ndim))
        for at in axes:
            order.remove(at)
            order.append(at)
        a = a.transpose(order)
    shape = a.shape[b.ndim - a.ndim :]
    if a.size != math.prod(shape) ** 2:
        raise LinAlgError(
            located("Input arrays must satisfy prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim])")
        )
    return numpy.linalg.solve(a.reshape(math.prod(shape), math.prod(shape)), b.ravel()).reshape(shape)


@rule(np.linalg.diagonal, runs_on_constants=True)
def _diagonal(x: Array, *, offset: int = 0) -> Any:
    return numpy.diagonal(x, offset, -2, -1)


@rule(np.linalg.matrix_transpose, runs_on_constants=True)
def _matrix_transpose(x: Array) -> Any:
    return x.mT


@composite(np.linalg.trace)
def _trace(x: Array, *, offset: int = 0, dtype: DType = None) -> Any:
    return numpy.trace(x, offset, -2, -1, dtype)


@composite(np.linalg.matmul)
def _matmul(x1: Array, x2: Array) -> Any:
    return x1 @ x2


@composite(np.linalg.outer)
def _outer(x1: Array, x2: Array) -> Any:
    return numpy.outer(x1, x2)


@composite(np.linalg.tensordot)
def _tensordot(x1: Array, x2: Array, *, axes: Any = 2) -> Any:
    return numpy.tensordot(x1, x2, axes)


@composite(np.linalg.cross)
def _cross(x1: Array, x2: Array, *, axis: int = -1) -> Any:
    return numpy.cross(x1, x2, axis=axis)


@composite(np.linalg.vecdot, "vecdot")
def _vecdot(x1: Array, x2: Array, *, axis: int = -1) -> Any:
    rows, columns = numpy.moveaxis(x1.conj(), axis, -1), numpy.moveaxis(x2, axis, -1)
    return (rows[..., None, :] @ columns[..., None])[..., 0, 0].copy()[()]


@composite("matvec")
def _matvec(x1: Array, x2: Array) -> Any:
    np.matvec(np.ones((1,) * x1.ndim), np.ones((1,) * x2.ndim))  # NumPy's check of the ranks.
    return (x1 @ x2[..., None])[..., 0].copy()


@composite("vecmat")
def _vecmat(x1: Array, x2: Array) -> Any:
    np.vecmat(np.ones((1,) * x1.ndim), np.ones((1,) * x2.ndim))
    return (x1.conj()[..., None, :] @ x2)[..., 0, :].copy()
