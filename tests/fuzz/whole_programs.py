"""More steps for random programs: loops, writes, complex numbers, matrices, transforms, statistics and layers.

Each keeps its result moderate and well conditioned, so that rounding alone cannot fail a check.
"""

from types import SimpleNamespace

import numpy as np
import scipy.linalg
from operations import axis, fit
from scipy import special

import actc


def plain_attention(q, k, v, causal):
    scores = q @ np.swapaxes(k, -1, -2) / np.sqrt(q.shape[-1])
    hidden = np.triu(np.ones(scores.shape[-2:], bool), 1) & causal
    return special.softmax(np.where(hidden, -np.inf, scores), -1) @ v


def plain_convolution(x, w, stride):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))
    return np.einsum("ncyxij,fcij->nfyx", windows[:, :, ::stride, ::stride], w)


ORACLE = SimpleNamespace(
    attention=plain_attention,
    convolution=plain_convolution,
    gelu=lambda x: x * special.ndtr(x),
    rms_norm=lambda x: x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 0.5),
    layer_norm=lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.5),
    checkpoint=lambda f: f,
    jacobian=lambda x: np.diag(np.cos(x)) + np.sin(x)[None] * -0.25,
)
COMPILED = SimpleNamespace(
    attention=lambda q, k, v, causal: actc.nn.attention(q, k, v, causal=causal),
    convolution=lambda x, w, stride: actc.nn.conv2d(x, w, stride=stride, padding=1),
    gelu=actc.nn.gelu,
    rms_norm=lambda x: actc.nn.rms_norm(x, eps=0.5),
    layer_norm=lambda x: actc.nn.layer_norm(x, eps=0.5),
    checkpoint=actc.checkpoint,
    jacobian=actc.jacobian(lambda x: np.sin(x) + np.sum(np.cos(x)) / 4),
)


def recurrence(m, a, b, r):
    out, step = a.copy(), r.choice([1, 2])
    for i in range(1, len(a), step):
        out[i] = 0.5 * out[i - 1] + np.sin(out[i])
    return out


def triangular_loop(m, a, b, r):
    out = np.zeros_like(a)
    for i in range(len(a)):
        out[i] = np.sum(np.tanh(a[: i + 1]), 0) / (i + 1)
    return out


def iterated(m, a, b, r):
    x, shift = a, np.tanh(fit(b, a))
    for _ in range(r.choice([3, 40])):
        x = 0.5 * np.sin(x) + shift
    return x


def until_small(m, a, b, r):
    x = a
    while np.sum(x * x) > 0.987 * (1 + x.size / 4):
        x = x * 0.6
    return x


def element_by_element(m, a, b, r):
    flat, limit = a.ravel().copy(), r.choice([0.321, 1.234])
    for i in range(len(flat)):
        if flat[i] < -limit:
            continue
        value = flat[i]
        while value > limit:
            value = value / 2
        flat[i] = value * 1.5
    return flat.reshape(a.shape)


def stencil(m, a, b, r):
    u = a.copy()
    for _ in range(r.choice([2, 35])):
        u[..., 1:-1] += 0.25 * (u[..., 2:] - 2 * u[..., 1:-1] + u[..., :-2])
    return u


def listed(m, a, b, r):
    rows = [a[0]]
    for row in a[1:]:
        rows.append(np.tanh(row) * 2)
    return np.array(rows)


def complex_formula(m, a, b, r):
    z = np.tanh(a) + 2 + 1j * np.tanh(fit(b, a))
    w = r.choice([np.exp, np.log, np.sqrt, np.sin, np.conj, lambda z: 1 / z, lambda z: z**3 / 9])(z) + 0.1j
    return r.choice([np.real, np.imag, np.abs])(w) / 4


def spectrum(m, a, b, r):
    along, kind = axis(a, r), r.integers(3)
    if kind == 0:
        return np.fft.fft(a + 1j * np.tanh(a), axis=along, norm="ortho").imag
    found = np.fft.rfft(a, axis=along, norm="ortho")
    return found.real if kind == 1 else np.fft.irfft(found * (0.5 + 0.5j), a.shape[along], along, "ortho")


def definite(a, r):
    """A small symmetric matrix for each of `a`'s, with eigenvalues well apart."""
    rows = np.tanh(a[..., : r.choice([2, 3, 4, 6]), :])
    diagonal = np.diag(np.arange(1, 1 + rows.shape[-2], dtype=a.dtype))
    return rows @ np.swapaxes(rows, -1, -2) / (8 * a.shape[-1]) + diagonal


def factorised(m, a, b, r):
    functions = [np.linalg.cholesky, np.linalg.inv, np.linalg.eigvalsh, np.linalg.svdvals]
    functions += [lambda x: np.linalg.slogdet(x)[1], lambda x: np.linalg.qr(x)[1] ** 2 / 8]
    return r.choice(functions)(definite(a, r))


def solved(m, a, b, r):
    matrix = definite(a, r)
    right = a[..., : matrix.shape[-1], :]
    if a.ndim == 2 and r.random() < 0.5:
        return scipy.linalg.solve_triangular(matrix, right, lower=r.random() < 0.5)
    return np.linalg.solve(matrix, right)


def convolved(m, a, b, r):
    x, size = a.reshape(1, -1, *a.shape[-2:]), r.choice([1, 2, 3])
    count = r.choice([1, 3, 17]) * x.shape[1] * size * size
    weights = np.cos(np.arange(count, dtype=a.dtype) + np.mean(np.tanh(b))) / (4 * x.shape[1])
    return m.convolution(x, weights.reshape(-1, x.shape[1], size, size), r.choice([1, 2]))[0]


def interpolated(m, a, b, r):
    knots = np.linspace(-2.1, 2.2, 7).astype(a.dtype)
    return np.interp(a, knots, np.sin(knots + np.mean(np.tanh(b)))).astype(a.dtype)


SPECIAL = [special.erf, special.ndtr, special.i0e, special.j0, special.expit]
SPECIAL += [lambda x: special.gammaln(3 + np.tanh(x)), lambda x: special.psi(2 + np.tanh(x))]

OPERATIONS = {
    "recurrence": recurrence,
    "triangular loop": triangular_loop,
    "iterate": iterated,
    "while": until_small,
    "elements": element_by_element,
    "stencil": stencil,
    "list": listed,
    "selection": lambda m, a, b, r: a + np.sum(np.tanh(b[b > 0.123])) / (1 + b.size),
    "complex": complex_formula,
    "fft": spectrum,
    "factorise": factorised,
    "solve": solved,
    "special": lambda m, a, b, r: r.choice(SPECIAL)(a),
    "logsumexp": lambda m, a, b, r: a - special.logsumexp(a, axis(a, r), keepdims=True),
    "median": lambda m, a, b, r: a - np.median(a, axis(a, r), keepdims=True),
    "differences": lambda m, a, b, r: r.choice([np.diff, np.gradient, np.trapezoid])(a, axis=axis(a, r)) / 2,
    "polynomial": lambda m, a, b, r: np.polyval(np.tanh(b.ravel()[:4]), np.tanh(a)),
    "interpolate": interpolated,
    "triangle": lambda m, a, b, r: r.choice([np.tril, np.triu])(a, r.integers(-1, 2)),
    "attention": lambda m, a, b, r: m.attention(np.tanh(a), np.sin(a), a, r.random() < 0.5),
    "convolution": convolved,
    "layer": lambda m, a, b, r: r.choice([m.gelu, m.rms_norm, m.layer_norm])(a),
    "checkpoint": lambda m, a, b, r: m.checkpoint(lambda x: np.sin(x) * np.tanh(fit(b, x)))(a),
    "jacobian": lambda m, a, b, r: m.jacobian(a.ravel()[:5]),
}
