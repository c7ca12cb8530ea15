"""Corners of NumPy's functions and of the transformations, beside NumPy or the derivative worked out."""

import math

import numpy as np
import pytest
from compare import check_as_python, close

import actc

pytestmark = pytest.mark.usefixtures("quick_compiles")
X = np.array([1.5, -2.25, 3.125, 0.5])
PLACES = np.array([2, 0, 1, 3])
BYTES = np.uint8([100, 200])


def drops_imaginary_parts(x):
    z = x + 1j * x[::-1]
    z[:] = z.real
    return z


def writes_data_among_python_numbers(x):
    weights = np.where(x > 0, 1.0, 0.0)
    weights *= x / 3
    return weights * x.astype(np.float32)


def cleans_a_selection(x):
    chosen = np.where(x > 3, np.nan, x)[x > 0]
    np.nan_to_num(chosen, copy=False)
    own = np.array(chosen)
    own[0] = 7
    return chosen, own


def writes_to_raveled_positions(x):
    positions = np.argwhere(x.reshape(2, 2) > 0)
    flat = positions.ravel()
    flat += 1
    return flat


def writes_to_a_source_between_two_pieces(u, w):
    shifted = np.empty_like(u)
    shifted[:-1] = u[1:]
    u[0] = 5
    shifted[-1:] = w[:1]
    return shifted * 2


AS_NUMPY = {
    "a write between pieces": (writes_to_a_source_between_two_pieces, np.arange(100.0), np.ones(100)),
    "a part of itself": (drops_imaginary_parts, X),
    "a written where": (writes_data_among_python_numbers, X),
    "copies of a selection": (cleans_a_selection, X),
    "raveled positions": (writes_to_raveled_positions, X),
    "an element of a where": (lambda x, u: np.where(x > 0, 2, 3)[0] * u, X, BYTES),
    "sums of booleans": (lambda x: np.array(math.isfinite(x[0]) + np.allclose(x, x)), X),
    "flat compared": (lambda x: x.flat == 1.5, X),
    "round of a list": (lambda x: np.round([x.mean(), x.std()], 2), X),
    "negative ends": (
        lambda i: (np.arange(-i[0], i[0] + 1), np.arange(i[0], i[1] - 1, -1), np.arange(i[1] - 1)),
        PLACES,
    ),
    "the greatest pair": (lambda x: max((x[k], x[k - 1]) for k in range(3)), X),
    "widths as arrays": (lambda x: np.pad(x.reshape(2, 2), [np.array([1, 0]), np.array([0, 1])]), X),
}


@pytest.mark.parametrize("case", AS_NUMPY)
def test_as_numpy(case):
    check_as_python(*AS_NUMPY[case])


def halves_positions(x):
    positions = np.flatnonzero(x > 0)
    positions /= 2
    return positions


def assigns_rows_that_are_too_long(x):
    column = x[:, None].copy()
    column[x > 0] = x[:3]
    return column


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (halves_positions, TypeError),
        (lambda x: np.take(x, x[x > 0]), TypeError),
        (assigns_rows_that_are_too_long, ValueError),
    ],
)
def test_numpys_errors_where_the_data_decide_a_size(function, error):
    for each in (function, actc.jit(function)):
        with pytest.raises(error):
            each(X)


def doubled_with(backward):
    doubled = actc.custom_vjp(lambda x: 2 * x)
    doubled.defvjp(lambda x: (doubled(x), None), lambda _, g: (backward(g),))
    return doubled


def summed_to_a_tolerance(g):
    total, change = g, 1.0
    while change > 1e-13:
        new = g + total / 2
        total, change = new, abs(new - total).max()
    return total


def summed_in_fixed_steps(g):
    total = g
    for _ in range(60):
        total = g + total / 2
    return total


@pytest.mark.parametrize("backward", [summed_to_a_tolerance, lambda g: actc.stop_gradient(2 * g)])
def test_a_reverse_rule_that_cannot_be_transposed(backward):
    doubled = doubled_with(backward)
    close(actc.jacobian(doubled)(X), 2 * np.eye(4), 1e-12)
    with pytest.raises(actc.TraceError, match="linear in its cotangent"):
        actc.jvp(doubled, (X,), (X,))


@pytest.mark.parametrize("backward", [summed_in_fixed_steps, lambda g: np.clip(2 * g, -9, 9)])
def test_a_reverse_rule_that_can_be_transposed(backward):
    close(actc.jvp(doubled_with(backward), (X,), (X,))[1], 2 * X, 1e-12)


def test_a_custom_rule_gets_its_keywords():
    scaled = actc.custom_vjp(lambda x, *, scale=1.0: x * scale)
    scaled.defvjp(lambda x, scale=1.0: (x * scale, scale), lambda scale, g: (g * scale,))
    close(actc.value_and_grad(lambda x: scaled(x, scale=5.0).sum())(X), (5 * X.sum(), np.full(4, 5.0)))


def logs_into(log, x):
    log.append(x)
    return x


MISTAKES = {
    "a float among": lambda: actc.jvp(np.sin, (PLACES,), (X,)),
    "a real tangent": lambda: actc.jvp(np.sin, (X,), (X * 1j,)),
    "uint8": lambda: actc.jit(lambda u, low: actc.scan(lambda c, a: (np.maximum(c, a), None), low, u))(
        BYTES, -1
    ),
    "depends on what is mapped": lambda: actc.vmap(lambda a: a * 2, out_axes=None)(X),
    "changes a list": lambda: actc.jit(lambda x: actc.checkpoint(logs_into)([], x))(X),
    "state is of integers": lambda: actc.rnn.Network(
        actc.rnn.Cell(lambda p, h, x: (h / 2 + x,) * 2, lambda inputs, hidden: {}), 1, 1
    )(np.ones((3, 1, 1), int)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_an_error(message):
    with pytest.raises((TypeError, ValueError, OverflowError, actc.TraceError), match=message):
        MISTAKES[message]()


def test_batch_first_can_be_set(rng):
    network, x = actc.rnn.Network("tanh", 2, 2), rng.random((3, 3, 2), np.float32)
    expected = network(x.swapaxes(0, 1))[0].swapaxes(0, 1)
    network.batch_first = True
    close(network(x)[0], expected)
