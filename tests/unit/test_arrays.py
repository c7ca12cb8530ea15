"""NumPy programs give NumPy's values and gradients, at fixed sizes and at symbolic ones."""

import numpy as np
import pytest
import torch
from compare import check_gradients, check_values, close, floats
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

import actc
from actc import nn

pytestmark = pytest.mark.usefixtures("unoptimised")


def through_views(x):
    out = np.zeros_like(x)
    row = out[1]
    row += x[0]
    out[:, ::2] -= x[:, ::2] * 2
    out.T[0] = 5
    return out * row


def masked(x):
    y = x.copy()
    low = x < 0
    y[low] = np.expm1(x[low]) / 2
    y[x > 1] *= 3
    return y + x[low].sum()


def accumulated(x):
    ids, out = np.argmax(x, -1).ravel() % 3, np.zeros((3, x.shape[-1]), x.dtype)
    np.add.at(out, ids, x.reshape(len(ids), -1))
    np.maximum.at(out, (ids, 0), x[..., 1].ravel())
    return out / np.bincount(ids, minlength=3).clip(min=1)[:, None]


def rotated(x):
    half = x.shape[-1] // 2
    angle = np.outer(np.arange(x.shape[1]), 100.0 ** (-np.arange(half) / half))
    out = np.empty_like(x[..., : 2 * half])
    out[..., ::2], out[..., 1::2] = x[..., :half] * np.cos(angle), x[..., -half:] * np.sin(angle)
    return out


def recurrent(x):
    h, steps = x[:, 0], []
    for row in np.moveaxis(x, 1, 0):
        h = np.tanh(h * 0.5 + row)
        steps.append(h)
    return np.stack(steps, 1)


def sqrl(x):
    t = -x / 8 if np.sum(x) < 0 else x * x / 2
    return np.mean(t * np.sin(t))


PROGRAMS = [
    through_views, masked, accumulated, rotated, recurrent, sqrl,
    lambda x: x.sum((0, 2), keepdims=True) + x.mean(1, keepdims=True) * x.max() - x.min(0),
    lambda x: x.var(-1, ddof=1) + x.std((0, 2)) + np.linalg.norm(x, axis=-1) + np.linalg.norm(x[0], 1, 1),
    lambda x: np.prod(x[..., :4], -1) + np.cumsum(x, 1)[..., 0] + np.cumprod(x[..., :3], 2)[..., -1],
    lambda x: x[..., 0] * (x > 0).any(-1) + (x > -2).all(-1) + x.argmin(2),
    lambda x: x.reshape(-1, x.shape[0]).T.ravel()[::-3] * 2,
    lambda x: np.flip(np.roll(x, (1, -2), (0, 2)), 1).swapaxes(0, 1)[None, ..., 1:-1:2].squeeze(0),
    lambda x: np.tile(x[0], (2, 1)) + np.repeat(x[1], 2, 0),
    lambda x: np.pad(x, 1) + np.pad(x, 1, "edge") + np.pad(x, 1, "reflect") * np.pad(x, 1, "wrap") + np.pad(x, 1, constant_values=(1, 2)),
    lambda x: np.concatenate(np.array_split(x, 3, -1)[::-1], -1) * np.stack([x[0]] * len(x)),
    lambda x: np.tril(x, 1) - np.triu(x) * np.eye(*x.shape[1:]),
    lambda x: x @ x.swapaxes(1, 2),
    lambda x: np.tanh(x @ x[0].T + x[1, :, 0]) @ x[1] + np.dot(x[0], x[0, 0])[:, None],
    lambda x: np.einsum("bij,bik,k->jb", x, x, x[0, 0]) + np.einsum("...ii", x[:, :3, :3]),
    lambda x: np.polyval([0.5, -1, 2], x) + np.outer(x[0, :, 0], x[0, 0]),
    lambda x: np.sort(x, 1) + np.take_along_axis(x, np.argsort(-x, -1), -1),
    lambda x: x[[0, -1], :, [1, 2]] + x[1, :, np.array([[0], [2]])][:, 0] + np.take(x[0], [2, -1], 1).T,
    lambda x: sliding_window_view(x, (2, 3), (1, 2)).mean((-1, -2)),
    lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * x[0, 0] / np.sqrt(x.shape[-1]),
]  # fmt: skip


@pytest.mark.parametrize("program", PROGRAMS)
def test_program(program, rng):
    x = floats(rng, 3, 7, 37)
    check_values(program, x)
    check_gradients(program, x)
    kernel = actc.jit(program)
    for shape in ((3, 7, 37), (4, 5, 70), (2, 9, 11)):
        close(kernel(x := floats(rng, *shape)), program(x.astype(float)))


@pytest.mark.parametrize("m, k, n", [(1, 300, 70), (7, 1, 100), (53, 513, 17), (100, 40, 3), (64, 64, 64)])
def test_products(m, k, n, rng):
    for dtype in (np.float32, np.float64):
        check_values(
            lambda a, b: np.tanh(a @ b / k), floats(rng, m, k, dtype=dtype), floats(rng, k, n, dtype=dtype)
        )
    check_gradients(np.matmul, floats(rng, 2, m, k), floats(rng, k, n))


def test_named_sizes_take_any_value(rng):
    function = lambda a, b: (a @ b).sum(0) + a.sum()
    compiled = (
        actc.jit(function).lower(actc.Spec(("m", "k"), "float32"), actc.Spec(("k", "n"), "float32")).compile()
    )
    for m, k, n in [(0, 3, 4), (3, 0, 4), (3, 4, 0), (1, 1, 1), (70, 300, 33)]:
        a, b = floats(rng, m, k), floats(rng, k, n)
        close(compiled(a, b), function(a.astype(float), b))
    with pytest.raises(ValueError, match="lowered for"):
        compiled(floats(rng, 2, 3), floats(rng, 4, 5))


@pytest.mark.parametrize(
    "function, weights", [(nn.softmax, 0), (nn.log_softmax, 0), (nn.layer_norm, 2), (nn.rms_norm, 1)]
)
def test_rows_need_no_full_size_temporary(function, weights, rng):
    def both(dy, *args):
        y, pullback = actc.vjp(function, *args)
        return y, pullback(dy)

    x = floats(rng, 256, 1024)
    assert actc.jit(both).lower(x, x, *x[:weights]).cost.temporary_bytes < x.nbytes / 8


def in_torch(function):
    return lambda *args: function(*(torch.from_numpy(np.asarray(x)) for x in args)).numpy()


F = torch.nn.functional


@pytest.mark.parametrize(
    "ours, theirs, shapes",
    [
        (lambda x: nn.softmax(x, 0), lambda x: x.softmax(0), [(70, 33)]),
        (nn.log_softmax, lambda x: x.log_softmax(-1), [(5, 1100)]),
        (nn.logsumexp, lambda x: x.logsumexp(-1), [(5, 3)]),
        (nn.layer_norm, lambda x, w, b: F.layer_norm(x, (33,), w, b), [(300, 2, 33), (33,), (33,)]),
        (nn.rms_norm, lambda x, w: F.rms_norm(x, (33,), w, 1e-6), [(4, 33), (33,)]),
        (
            lambda x: nn.cross_entropy(x, np.arange(5)),
            lambda x: F.cross_entropy(x, torch.arange(5)),
            [(5, 33)],
        ),
        (
            lambda x, w, b: nn.conv2d(x, w, b, padding=1, activation=nn.silu),
            lambda x, w, b: F.silu(F.conv2d(x, w, b, padding=1)),
            [(2, 3, 9, 8), (18, 3, 3, 3), (18,)],
        ),
        (
            lambda x, w: nn.conv2d(x, w, None, (2, 1), (0, 2), 2, 2),
            lambda x, w: F.conv2d(x, w, None, (2, 1), (0, 2), 2, 2),
            [(2, 4, 9, 8), (6, 2, 2, 3)],
        ),
        (lambda x: nn.max_pool2d(x, 2), lambda x: F.max_pool2d(x, 2), [(2, 3, 9, 38)]),
        (lambda x: nn.max_pool2d(x, 3, 2, 1), lambda x: F.max_pool2d(x, 3, 2, 1), [(2, 3, 9, 8)]),
        (lambda x: nn.max_pool2d(x, 5, 2), lambda x: F.max_pool2d(x, 5, 2), [(2, 3, 9, 8)]),
    ],
)
def test_nn_agrees_with_pytorch(ours, theirs, shapes, rng):
    args = [floats(rng, *shape) for shape in shapes]
    check_values(ours, *args, oracle=in_torch(theirs))
    check_gradients(ours, *args, oracle=in_torch(theirs))


def test_pooling_keeps_nan_and_favours_the_first_of_equals():
    x = np.array([[[[1, 1, 0, np.nan], [1, 1, 5, 0]]]], np.float32)
    np.testing.assert_array_equal(nn.max_pool2d(x, 2).ravel(), [1, np.nan])
    assert actc.grad(lambda x: nn.max_pool2d(x, 2).sum())(x).ravel().tolist() == [1, 0, 0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("scale, dtype", [(1e37, "f"), (1e-37, "f"), (1e300, "d"), (1e-300, "d")])
def test_norms_are_right_at_any_scale(scale, dtype, rng):
    x = floats(rng, 3, 50, dtype=float)
    close(nn.rms_norm((x * scale).astype(dtype), eps=0.0), x / np.sqrt((x * x).mean(-1, keepdims=True)))
    close(
        nn.layer_norm((x * scale).astype(dtype), eps=0.0),
        (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True),
    )


def test_transformations_compose(rng):
    x = floats(rng, 6, 10, dtype=float)
    slopes = [actc.grad(sqrl)(row) for row in x]
    for row, slope in zip(x, slopes, strict=True):
        t, dt = (-row / 8, -1 / 8) if row.sum() < 0 else (row * row / 2, row)
        close(slope, (np.sin(t) + t * np.cos(t)) * dt / 10)
    close(actc.vmap(actc.grad(sqrl))(x), np.array(slopes))
    close(actc.grad(lambda x: actc.vmap(sqrl, 1)(x).sum())(x.T), np.array(slopes).T)
    p = special.softmax(x[0])
    close(actc.jvp(actc.grad(nn.logsumexp), (x[0],), (x[1],))[1], p * x[1] - p * (p @ x[1]))


def test_containers_and_aux(rng):
    params = {"w": floats(rng, 3), "more": [floats(rng, 3), 2.0]}
    (value, aux), slopes = actc.value_and_grad(
        lambda p: (np.sum(p["w"] * p["more"][0]) * p["more"][1], {"n": p["w"].argmax()}), has_aux=True
    )(params)
    close([value, aux["n"]], [2 * params["w"] @ params["more"][0], params["w"].argmax()])
    close(slopes, {"w": 2 * params["more"][0], "more": [2 * params["w"], value / 2]})


def test_custom_vjp():
    @actc.custom_vjp
    def quantize(x):
        return np.round(x)

    quantize.defvjp(lambda x: (quantize(x), x), lambda x, dy: (dy * x * x,))
    x = np.array([0.3, 1.6], np.float32)
    close(
        [quantize(x), actc.derivative(quantize)(x), actc.derivative(actc.derivative(quantize))(x)],
        [np.round(x), x * x, 2 * x],
    )
    close(actc.grad(lambda x: actc.vmap(quantize)(x).sum())(x), x * x)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan(reverse, rng):
    def step(w):
        return lambda h, x: (new := np.tanh(h @ w + x @ w.T), new.sum(-1))

    def program(h, xs, w):
        last, ys = actc.scan(step(w), h, xs, reverse)
        return ys + last[:, 0]

    def oracle(h, xs, w):
        ys = np.zeros(xs.shape[:2])
        for t in range(len(xs))[:: -1 if reverse else 1]:
            h, ys[t] = step(w)(h, xs[t])
        return ys + h[:, 0]

    args = floats(rng, 3, 19), floats(rng, 6, 3, 19), floats(rng, 19, 19, scale=0.2)
    check_values(program, *args, oracle=oracle)
    check_gradients(program, *args, oracle=oracle)
    gradient = actc.grad(lambda *a: np.sum(program(*a) ** 2), 2)
    check_gradients(gradient, *(x.astype(float) for x in args))


def test_indices_past_2_to_the_31():
    x = np.zeros(2**31 + 64, np.uint8)
    x[-3] = 7
    assert actc.jit(lambda x, i: (x[i], x[-8:].sum()))(x, np.array(2**31 + 61)) == (7, 7)


def test_an_array_too_large_to_allocate():
    for function in (
        lambda x: np.broadcast_to(x, (2**25, 2**25)) + 1,
        lambda x: np.cumsum(np.broadcast_to(x, (2**25, 2**25)), 0)[-1, 0],
    ):
        with pytest.raises(MemoryError):
            actc.jit(function)(np.ones(1))


def test_rolling_an_empty_axis():
    assert actc.jit(lambda x: np.roll(x, 1, 0))(np.zeros((0, 4))).shape == (0, 4)


def test_the_float32_norm_stays_in_range():
    close(
        actc.jit(lambda x: np.linalg.norm(x, axis=1) / x[:, 0])(np.float32([[3e30, 4e30], [3e-30, 4e-30]])),
        np.full(2, 5 / 3),
    )


def test_the_gradient_of_a_sorted_padded_array(rng):
    check_gradients(lambda x: np.sort(np.pad(x, ((0, 0), (0, 2))), 1), floats(rng, 21, 14, dtype=float))


def test_a_list_of_axes_for_a_vector(rng):
    check_values(lambda x: x.transpose([0]) + x.transpose(0) + np.cumsum(x[0], 0), floats(rng, 5))


def test_a_scalar_function_as_a_convolutions_activation():
    x, w = np.float32([[[[-1, 2]]]]), np.ones((1, 1, 1, 1), "f")
    assert nn.conv2d(x, w, activation=lambda v: v if v > 0 else 3 * v).ravel().tolist() == [-3, 2]


def test_a_long_chain_of_views(rng):
    def turned(x):
        for _ in range(1001):
            x = x.T[::-1]
        return x

    check_values(turned, floats(rng, 3, 4))
