"""The steps of random programs. Each runs on `ORACLE`, in NumPy and plain loops, or on `COMPILED`."""

from types import SimpleNamespace

import numpy as np
from test_index_programs import LOOPS

import actc


def loop_scan(step, carry, xs, reverse=False):
    ys, order = [step(carry, np.zeros(xs.shape[1:]))[1]], slice(None, None, -1 if reverse else 1)
    for x in xs[order]:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, np.array(ys)[1:][order]


def loop_vmap(f):
    return lambda x: np.array([f(row) for row in [np.ones(x.shape[1:]), *x]])[1:]


ORACLE = SimpleNamespace(
    **vars(LOOPS),
    scan=loop_scan,
    vmap=loop_vmap,
    jit=lambda f: f,
    elementwise=lambda f: np.vectorize(f, otypes=[float]),
    push=lambda x, t: t * (1 - np.tanh(x) ** 2),
    custom=np.tanh,
    sort=np.sort,
    softmax=lambda x, axis: (
        np.exp(x - x.max(axis, keepdims=True))
        / np.exp(x - x.max(axis, keepdims=True)).sum(axis, keepdims=True)
    ),
    slope=lambda x: np.tanh(x) + x * (1 - np.tanh(x) ** 2),
    bend=lambda x, t: (np.sum(np.cos(x) * t) * np.cos(x) - np.sum(np.sin(x)) * np.sin(x) * t) / (1 + x.size),
    scan_slope=lambda x: np.cos(x) * np.cumsum(np.cos(np.cumsum(np.sin(x), 0))[::-1], 0)[::-1] / 8,
)
COMPILED = SimpleNamespace(
    **{
        name: getattr(actc, name)
        for name in ("build", "gather", "scatter", "scan", "vmap", "jit", "elementwise")
    }
)
COMPILED.slope = actc.grad(lambda x: np.sum(x * np.tanh(x)))
_squared_sum_slope = actc.grad(lambda x: np.sum(np.sin(x)) ** 2 / (2 + 2 * x.size))
COMPILED.bend = lambda x, t: actc.jvp(_squared_sum_slope, (x,), (t,))[1]
COMPILED.scan_slope = actc.grad(
    lambda x: (
        actc.scan(lambda h, row: (h + np.sin(row), np.sin(h + np.sin(row))), 0 * x.sum(0), x)[1].sum() / 8
    )
)
COMPILED.push = lambda x, t: actc.jvp(np.tanh, (x,), (t,))[1]
COMPILED.custom = actc.custom_vjp(np.tanh)
COMPILED.custom.defvjp(lambda x: (np.tanh(x), np.tanh(x)), lambda y, cotangent: (cotangent * (1 - y * y),))
COMPILED.softmax = actc.nn.softmax
COMPILED.sort = lambda x, axis: np.sort(x, axis)


class Choices:
    """A step's own choices. actc refuses NumPy's generators inside a kernel, so this is a plain LCG."""

    def __init__(self, seed):
        self.state = seed

    def random(self):
        self.state = (self.state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (self.state >> 11) / 2**53

    def integers(self, low, high=None, size=None):
        low, high = (0, low) if high is None else (low, high)
        return (
            low + int(self.random() * (high - low))
            if size is None
            else [self.integers(low, high) for _ in range(size)]
        )

    def choice(self, items):
        return items[self.integers(len(items))]


def fit(b, a):
    """b, reduced until it broadcasts against a."""
    b = b.sum(tuple(range(max(b.ndim - a.ndim, 0)))) / 4
    return (
        b.sum(
            tuple(at for at in range(b.ndim) if b.shape[at] != a.shape[at + a.ndim - b.ndim]), keepdims=True
        )
        / 2
    )


def some_slice(r):
    return slice(
        *(r.choice([None, None, 0, 1, 2, -1, -3]) for _ in range(2)), r.choice([None, None, 2, -1, 3])
    )


def assigned(m, a, b, r):
    out, index = a.copy(), (..., some_slice(r))
    out[index] = np.tanh(out[index]) if r.random() < 0.5 else fit(b, out[index])
    out[out > 1] *= 0.5
    return out


def added_at(m, a, b, r):
    out = a.copy()
    np.add.at(out, r.integers(-2, 2, 5), fit(b, a[0]))
    return out


def rows_of(a):
    """An index for each row, which the data chooses."""
    return (abs(a.reshape(a.shape[0], -1)[:, 0]) * 5.67 + 0.123).astype("i4") % a.shape[0] - 1


def scattered_rows(m, a, b, r):
    out = np.zeros_like(a) if r.random() < 0.5 else a.copy()
    np.add.at(out, rows_of(a), a * fit(b, a))
    return out


def narrowed(m, a, b, r):
    """Whole numbers pass through a narrow type and a view, exactly."""
    whole = np.clip(np.rint(a * 1.234 + 0.123), 0, 9).astype(r.choice(["f2", "f4", "i1", "u1", "u2", "?"]))
    return a + np.flip(whole).astype(a.dtype)


def guarded(m, a, b, r):
    """The side that is discarded is NaN, and so is its slope."""
    with np.errstate(all="ignore"):
        return np.where(
            a > 0.123, r.choice([np.sqrt, lambda x: b.sum() / 9 - np.sqrt(x), lambda x: x * np.log(x)])(a), a
        )


def affine(r):
    k, c, d = (int(v) for v in (r.integers(-2, 3), r.integers(-1, 4), r.integers(1, 3)))
    return lambda i: ((k * i + c) // d,)


def axis(a, r):
    return int(r.integers(a.ndim))


def some_axes(a, r):
    return tuple(at for at in range(a.ndim) if r.random() < 0.5)


OPERATIONS = {
    "unary": lambda m, a, b, r: r.choice(
        [np.tanh, np.sin, np.negative, lambda x: x / (1 + np.exp(-x)), lambda x: np.sqrt(x * x + 1)]
    )(a),
    "binary": lambda m, a, b, r: r.choice([np.add, np.subtract, np.logaddexp, lambda x, y: x * np.tanh(y)])(
        a, fit(b, a)
    ),
    "where": lambda m, a, b, r: np.where(a > 0.123, a, fit(b, a)),
    "branch": lambda m, a, b, r: m.jit(lambda x: x * 0.5 if x.sum() > 0.123 else np.tanh(x))(a),
    "integers": lambda m, a, b, r: (
        a + ((a * 2.345 + 0.123).astype(r.choice(["i2", "i4", "i8"])) % 3).astype(a.dtype)
    ),
    "sum": lambda m, a, b, r: a.sum(some_axes(a, r), keepdims=bool(r.integers(2))) / 4,
    "max": lambda m, a, b, r: a - a.max(some_axes(a, r), keepdims=True, initial=-5),
    "normalise": lambda m, a, b, r: np.exp(np.tanh(a)) / np.exp(np.tanh(a)).sum(axis(a, r), keepdims=True),
    "cumsum": lambda m, a, b, r: np.cumsum(a, axis(a, r)) / 4,
    "transpose": lambda m, a, b, r: a.transpose(sorted(range(a.ndim), key=lambda _: r.random())),
    "reshape": lambda m, a, b, r: a.reshape([a.shape[::-1], (a.size,), (1, *a.shape)][r.integers(3)]),
    "slice": lambda m, a, b, r: a[tuple(some_slice(r) for _ in range(a.ndim))],
    "broadcast": lambda m, a, b, r: np.broadcast_to(
        np.expand_dims(a, -1), (*a.shape, int(r.choice([1, 2, 9])))
    ),
    "join": lambda m, a, b, r: np.concatenate([a, np.tanh(a), a * 2][: r.integers(2, 4)], axis(a, r)),
    "pad": lambda m, a, b, r: np.pad(
        a, [r.integers(0, 2, 2) for _ in range(a.ndim)], r.choice(["constant", "edge"])
    ),
    "roll": lambda m, a, b, r: np.roll(a, int(r.integers(-3, 4)), axis(a, r)),
    "product": lambda m, a, b, r: (
        a @ np.swapaxes(np.tanh(a), -1, -2) / 8
        if r.random() < 0.5
        else np.tensordot(a, np.tanh(a), (0, 0)) / 8
    ),
    "take": lambda m, a, b, r: np.take(a, r.integers(-2, 2, r.integers(1, 12)), axis(a, r)),
    "sort": lambda m, a, b, r: m.sort(a, axis(a, r)),
    "assign": assigned,
    "add.at": added_at,
    "gather": lambda m, a, b, r: m.gather((int(r.integers(1, 12)),), a, affine(r)),
    "scatter": lambda m, a, b, r: m.scatter((int(r.integers(1, 12)), *a.shape[1:]), a, affine(r)),
    "build": lambda m, a, b, r: m.build((3,), lambda i: a[i % 2] * i if i < 2 else np.tanh(a[0])),
    "scan": lambda m, a, b, r: m.scan(
        lambda h, x: (np.tanh(h + x) * fit(b, x), h * x), a.sum(0) / 4, a, r.random() < 0.5
    )[r.integers(2)],
    "vmap": lambda m, a, b, r: m.vmap(lambda row: row * np.tanh(row.sum() / 8) + fit(b, row))(a),
    "jvp": lambda m, a, b, r: m.push(a, np.broadcast_to(fit(b, a), a.shape)),
    "custom_vjp": lambda m, a, b, r: m.custom(a),
    "elementwise": lambda m, a, b, r: m.elementwise(
        lambda x, y: x * 0.5 if x < -0.123 else max(x, y + 0.321)
    )(a, fit(b, a)),
    "softmax": lambda m, a, b, r: m.softmax(a, axis(a, r)),
    "statistic": lambda m, a, b, r: (
        a - r.choice([np.mean, np.var, np.min])(np.tanh(a), axis(a, r), keepdims=True)
    ),
    "prod": lambda m, a, b, r: np.prod(1 + np.tanh(a) / 64, axis(a, r)),
    "argmax": lambda m, a, b, r: np.take_along_axis(
        a, np.argmax(np.rint(a * 1.234 + 0.123), -1, keepdims=True), -1
    ),
    "einsum": lambda m, a, b, r: np.einsum("...ij,...kj->...ki", a, a[..., ::2, :]) / 8,
    "turn": lambda m, a, b, r: np.swapaxes(a, 0, -1) * 0.5 + 0.25,
    "rows": lambda m, a, b, r: a[rows_of(a)],
    "scatter rows": scattered_rows,
    "narrow": narrowed,
    "guard": guarded,
    "grad": lambda m, a, b, r: m.slope(a),
    "hessian product": lambda m, a, b, r: m.bend(a, np.broadcast_to(fit(b, a), a.shape)),
    "grad of scan": lambda m, a, b, r: m.scan_slope(a[:]),
    "residual": lambda m, a, b, r: a / 2 + np.tanh(fit(b, a)),
    "mixed product": lambda m, a, b, r: np.tanh(
        np.tensordot(a, b, (-1, b.shape.index(a.shape[-1]) if a.shape[-1] in b.shape else 0)) / 8
    ),
    "total": lambda m, a, b, r: a + np.tanh(np.mean(b * b)),
    "positions": lambda m, a, b, r: (
        a * np.cos(np.arange(a.shape[-1], dtype=a.dtype) / 3) * a.shape[0] ** -0.5
    ),
}
