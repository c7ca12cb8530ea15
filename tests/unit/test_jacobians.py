"""`jacobian`, `hessian` and `checkpoint`, against JAX, and as SciPy's solvers use them."""

import jax
import numpy as np
import pytest
from compare import close
from scipy import integrate, optimize

import actc

pytestmark = pytest.mark.usefixtures("unoptimised")


def on_trees(numpy):
    def function(params, x):
        hidden = numpy.tanh(params["w"] @ x + params["b"])
        return {"hidden": hidden[:, None] * x, "size": numpy.sum(hidden**2)}

    return function


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("name", ["jacobian", "hessian"])
def test_trees_and_shapes_follow_jax(name, rows, rng):
    args = {"b": rng.random(rows, "f"), "w": rng.random((rows, 3), "f")}, rng.random(3, "f")
    for argnums in (0, 1, (0, 1)):
        got, expected = (
            getattr(actc, name)(on_trees(np), argnums)(*args),
            getattr(jax, name)(on_trees(jax.numpy), argnums)(*args),
        )
        assert jax.tree.structure(got) == jax.tree.structure(expected)
        close(got, jax.tree.map(np.asarray, expected), 1e-4)


def test_the_mode_follows_the_shapes():
    tall, wide = (lambda x: np.outer(x, x)), (lambda x: x[:2] * x.sum())
    assert "ad.jvp" in actc.jacobian(tall).lower(np.ones(5)).mlir()
    assert "ad.jvp" not in actc.jacobian(wide).lower(np.ones(5)).mlir()


def powers(x, count):
    y = np.ones_like(x)
    for _ in range(count):
        y = y * x
    return y


def test_through_a_loop_and_changing_sizes(rng):
    slopes, bends = actc.jacobian(powers), actc.hessian(lambda x, count: powers(x, count).sum())
    for size in (3, 40, 50):
        x = rng.uniform(0.9, 1.1, size)
        close(slopes(x, 50), np.diag(50 * x**49), 1e-12)
        close(bends(x, 50), np.diag(50 * 49 * x**48), 1e-12)


def test_complex_results_or_arguments():
    x = np.array([0.3, 0.7])
    close(actc.jacobian(lambda x: np.exp(1j * x))(x), np.diag(1j * np.exp(1j * x)), 1e-14)
    close(actc.jacobian(lambda z: abs(z) ** 2)(x + 1j), np.diag(2 * (x - 1j)), 1e-14)
    with pytest.raises(TypeError, match="real arguments"):
        actc.jacobian(np.exp)(x + 1j)


def test_the_callers_arrays_are_left_alone():
    def double_in_place(x):
        x *= 2
        return x * x

    x = np.ones(3)
    close(actc.jacobian(double_in_place)(x), 8 * np.eye(3))
    assert (x == 1).all()


def test_scipys_solvers_take_the_kernels():
    valley = lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
    found = optimize.minimize(
        actc.value_and_grad(valley), np.zeros(5), jac=True, hess=actc.hessian(valley), method="trust-exact"
    )
    close(found.x, np.ones(5), 1e-6)

    t = np.linspace(0, 3, 40)
    misses = lambda p: p[0] * np.exp(-p[1] * t) - 2 * np.exp(-0.7 * t)
    close(
        optimize.least_squares(actc.jit(misses), np.ones(2), actc.jacobian(misses)).x,
        np.array([2, 0.7]),
        1e-6,
    )

    stiff = lambda t, y: np.array([-1000 * (y[0] - np.cos(t)), y[0]])
    solution = integrate.solve_ivp(
        actc.jit(stiff), (0, 1), [1.0, 0], "Radau", jac=actc.jacobian(stiff, 1), rtol=1e-8
    )
    assert solution.njev and solution.y[1, -1] == pytest.approx(np.sin(1), abs=1e-3)


def block(x, first, second):
    return x + np.tanh(np.tanh(x @ first) * 2) @ second


def chain(wrap):
    def loss(weights, x):
        for first, second in weights:
            x = wrap(block)(x, first, second)
        return np.sum(x * x)

    return actc.grad(loss)


def test_checkpoint_halves_the_temporaries_of_eight_blocks(rng):
    weights = [(rng.normal(0, 0.1, (64, 256)), rng.normal(0, 0.1, (256, 64))) for _ in range(8)]
    args = weights, rng.standard_normal((512, 64))
    plain, saving = chain(lambda f: f), chain(actc.checkpoint)
    close(saving(*args), plain(*args), 1e-12)
    assert 2 * saving.lower(*args).cost.temporary_bytes <= plain.lower(*args).cost.temporary_bytes


def test_checkpoint_composes(rng):
    def loss(wrap):
        def function(w, x, count):
            step = wrap(lambda x: np.sin(powers(x, count // 10) * w))  # It captures what is differentiated.
            for _ in range(count):
                x = step(x)
            return (
                np.sum(actc.vmap(wrap(lambda y: np.cos(y * w[0])))(x))
                + wrap(lambda: powers(w, count).sum())()
            )

        return function

    w, x = rng.uniform(0.9, 1.1, (2, 3))
    for transform in (actc.jit, actc.grad, actc.hessian):
        close(transform(loss(actc.checkpoint))(w, x, 12), transform(loss(lambda f: f))(w, x, 12), 1e-11)
    close(
        actc.jit(loss(actc.checkpoint))(w, x, 12), np.cos(w[0] * unrolled(w, x)).sum() + (w**12).sum(), 1e-11
    )


def unrolled(w, x):
    for _ in range(12):
        x = np.sin(x * w)
    return x
