"""`np.fft`. Every transform comes down to the complex, forward one, of a length with small prime factors.

Other lengths are Bluestein's convolution, and real data of even length are taken as half as many complex numbers.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import count
from typing import Any

import numpy as np

from actc.dialects.symbolic import expr, product
from actc.errors import LimitError
from actc.frontend.numpy.elementwise import complex_from
from actc.frontend.numpy.table import Array, Operand, Sizes, composite, numpy
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import as_axes, as_axis
from actc.frontend.tracing.trace import current, located, refuse
from actc.frontend.tracing.traced import Order, Traced
from actc.passes.routines.fourier import Table, radices, roots_of_unity, table_of, twiddle_factors
from actc.primitives import arrays, matrices
from actc.primitives.arithmetic import stored
from actc.primitives.term import complex_of

_LONGEST = 1 << 27
"""A transform's tables are made while tracing, and at this length that takes several gigabytes."""


def _column(table: Table) -> Any:
    real, imaginary = (Traced(current().capture(part), part.dtype) for part in table)
    return complex_from(real, imaginary)[:, None]


def _resized(x: Any, length: int) -> Any:
    """Each column cut, or padded with zeros."""
    rows = operator.index(x.shape[-2])
    if rows < length:
        return numpy.pad(x, [*[(0, 0)] * (x.ndim - 2), (0, length - rows), (0, 0)])
    return x.like(arrays.reshape(x[..., :length, :].term, (*x.dims[:-2], expr(length), x.dims[-1])))


@lru_cache(maxsize=32)
def _chirps(length: int, dtype: str) -> tuple[Table, Table]:
    """exp(-pi i k^2 / length), and the transform of its conjugate at a length that holds their convolution."""
    padded = next(n for n in count(2 * length - 1) if max(radices(n) or [math.inf]) <= 5)
    chirp = roots_of_unity(np.arange(length) ** 2 % (2 * length), 2 * length)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    return table_of(chirp, dtype), table_of(np.fft.fft(kernel) / padded, dtype)


def _forward(z: Any) -> Any:
    """Down each column of complex matrices, without scaling."""
    length, real = z.shape[-2], dtypes.part_of(z.dtype).name
    if length == 1:
        return z
    if radices(length):
        table = complex_of(*map(current().capture, twiddle_factors(length, real)))
        return z.like(matrices.routine("fft", z.term, table)[0])
    chirp, spectrum = map(_column, _chirps(length, real))
    return _backward(_forward(_resized(z * chirp, spectrum.shape[0])) * spectrum)[..., :length, :] * chirp


def _backward(z: Any) -> Any:
    turned = _forward(complex_from(z.imag, z.real))
    return complex_from(turned.imag, turned.real)


@lru_cache(maxsize=32)
def _untangling(length: int, dtype: str) -> tuple[Table, Table]:
    """The weights of a frequency, and of its mirror image's conjugate, in the transform of real data."""
    turned = 1j * roots_of_unity(np.arange(length // 2), length)
    return table_of((1 - turned) / 2, dtype), table_of((1 + turned) / 2, dtype)


def _joined(*pieces: Any) -> Any:
    """In memory, or whatever reads it would choose among the pieces in every lane."""
    whole = numpy.concatenate(pieces, axis=-2)
    return whole.like(whole.term.by_parts(stored))


def _from_real(x: Any, length: int) -> Any:
    x = _resized(x, length)
    if length % 2:
        return _forward(x.astype(dtypes.complex_for(x.dtype)))[..., : length // 2 + 1, :]
    z = _forward(complex_from(x[..., ::2, :], x[..., 1::2, :]))
    own, mirrored = (_column(table)[1:] for table in _untangling(length, x.dtype.name))
    middle, first = own * z[..., 1:, :] + mirrored * z[..., :0:-1, :].conj(), z[..., :1, :]
    return _joined(first.real + first.imag, middle, first.real - first.imag)


def _to_real(z: Any, length: int) -> Any:
    z = _resized(z, length // 2 + 1)
    if length % 2:
        return _backward(
            numpy.concatenate([z[..., :1, :].real, z[..., 1:, :], z[..., :0:-1, :].conj()], -2)
        ).real
    own, mirrored = (_column(table)[1:].conj() for table in _untangling(length, dtypes.part_of(z.dtype).name))
    first, last = z[..., :1, :].real, z[..., -1:, :].real
    middle = own * z[..., 1:-1, :] + mirrored * z[..., -2:0:-1, :].conj()
    halves = _backward(numpy.concatenate([complex_from(first + last, first - last), _times(middle, 2)], -2))
    return numpy.stack([halves.real, halves.imag], axis=-2).reshape(*z.shape[:-2], length, z.shape[-1])


def _times(z: Any, factor: float) -> Any:
    return z.like(z.term.by_parts(lambda part: part * factor))


_KINDS: dict[str, tuple[Callable[[Any, int], Any], bool]] = {
    "fft": (lambda z, length: _forward(_resized(z, length)), False),
    "ifft": (lambda z, length: _backward(_resized(z, length)), True),
    "rfft": (_from_real, False),
    "irfft": (_to_real, True),
    "hfft": (lambda z, length: _to_real(z.conj(), length), False),
    "ihfft": (lambda x, length: _from_real(x, length).conj(), True),
}
"""Each transform down columns, and whether it is the one of its pair that divides by the length."""
_FROM_REAL, _TO_REAL = ("rfft", "ihfft"), ("irfft", "hfft")


def _along_one(kind: str, a: Array, n: Sizes = None, axis: int = -1, norm: Any = None) -> Any:
    at, (transform, is_inverse) = as_axis(axis, a.ndim), _KINDS[kind]
    given = operator.index(a.shape[at])
    length = operator.index(n) if n is not None else 2 * (given - 1) if kind in _TO_REAL else given
    if length < 1:
        raise ValueError(located(f"Invalid number of FFT data points ({length}) specified."))
    if length > _LONGEST:
        message = f"An FFT has the length {length:,}; the limit is {_LONGEST:,}."
        raise refuse(message, "Transform it in pieces, or outside the kernel.", LimitError)
    dtype = dtypes.complex_for(a.dtype) if dtypes.is_inexact(a.dtype) else dtypes.COMPLEX128
    x = a.astype(dtypes.part_of(dtype) if kind in _FROM_REAL else dtype)
    found = transform(
        x.like(arrays.reshape(x.term, (*x.dims[:at], expr(given), product(x.dims[at + 1 :])))), length
    )
    if norm == "ortho" or (norm == "forward") != is_inverse:
        found = _times(found, length**-0.5 if norm == "ortho" else 1 / length)
    found = found.like(arrays.reshape(found.term, (*found.dims[:-1], *a.dims[at + 1 :])))
    found = found.astype(a.dtype) if kind in _TO_REAL and dtypes.is_float(a.dtype) else found
    return found.as_array(Order.UNKNOWN if a.ndim > 1 else None)


def _along_several(kind: str, a: Array, s: Sizes = None, axes: Any = None, norm: Any = None) -> Any:
    """A real transform is along the last of the axes, and comes first, or last in an inverse."""
    axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
    lengths = [None] * len(axes) if s is None else list(s)
    if len(lengths) != len(axes):
        raise ValueError(located("Shape and axes have different lengths."))
    lengths = [a.shape[at] if n is not None and n == -1 else n for n, at in zip(lengths, axes, strict=True)]
    kinds = [*[kind.replace("r", "")] * (len(axes) - 1), kind]
    for each, length, at in list(zip(kinds, lengths, axes, strict=False))[:: 1 if kind == "irfft" else -1]:
        a = _along_one(each, a, length, at, norm)
    return a


def _along_two(kind: str, a: Array, s: Sizes = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return _along_several(kind, a, s, axes, norm)


for _kind in _KINDS:
    composite(getattr(np.fft, _kind))(partial(_along_one, _kind))
for _kind in ("fft", "ifft", "rfft", "irfft"):
    composite(getattr(np.fft, f"{_kind}n"))(partial(_along_several, _kind))
    composite(getattr(np.fft, f"{_kind}2"))(partial(_along_two, _kind))


def _shifted(way: int, x: Array, axes: Any = None) -> Any:
    chosen = as_axes(axes, x.ndim)
    return numpy.roll(x, [way * (operator.index(x.shape[at]) // 2) for at in chosen], chosen)


composite(np.fft.fftshift)(partial(_shifted, 1))
composite(np.fft.ifftshift)(partial(_shifted, -1))


def _frequencies(function: Callable[[int], np.ndarray], n: Sizes, d: Operand = 1.0) -> Any:
    length = operator.index(n)
    return Traced.of_constant(np.rint(function(length) * length)) * (1.0 / (length * d))


composite(np.fft.fftfreq)(partial(_frequencies, np.fft.fftfreq))
composite(np.fft.rfftfreq)(partial(_frequencies, np.fft.rfftfreq))
