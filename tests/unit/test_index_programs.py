"""`build`, `gather` and `scatter` against plain loops.

The families of programs follow horde-ad's TestGatherSimplified.
"""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest
from compare import check_gradients, check_values, floats

import actc

pytestmark = pytest.mark.usefixtures("unoptimised")


def inside(index, shape):
    return all(0 <= i < size for i, size in zip(index, shape, strict=False))


def loop_build(shape, fn):
    rows = [np.asarray(fn(*index)) for index in np.ndindex(*shape)]
    return np.reshape(rows, (*shape, *rows[0].shape))


def loop_gather(shape, x, fn):
    def read(*at):
        index = tuple(map(int, fn(*at)))
        return x[index] if inside(index, x.shape) else np.zeros(x.shape[len(index) :])

    return loop_build(shape, read)


def loop_scatter(shape, x, fn):
    out = np.zeros(shape)
    for at in np.ndindex(*x.shape[: len(inspect.signature(fn).parameters)]):
        if inside(index := tuple(map(int, fn(*at))), shape):
            out[index] += x[at]
    return out


LOOPS = SimpleNamespace(build=loop_build, gather=loop_gather, scatter=loop_scatter)


def check(program, *args):
    for how in (check_values, check_gradients):
        how(lambda *a: program(actc, *a), *args, oracle=lambda *a: program(LOOPS, *a))


TWO_STEPS = {
    "gather": [
        lambda m, x: m.gather((3,), m.gather((4,), x, lambda i: (i + 1,)), lambda i: (2 * i, i % 2)),
        lambda m, x: m.gather(
            (2, 3), m.gather((3, 2, 4), x, lambda i, j, k: (i + j + k,)), lambda i, j: (j, i, i + j, i)
        ),
        lambda m, x: m.gather((5,), m.gather((2, 3), x, lambda i, j: (3 * i + j, i)).T, lambda i: (i - 1,)),
    ],
    "scatter": [
        lambda m, x: m.scatter((3,), m.scatter((6, 2), x, lambda i: (i - 1,)), lambda i, j: (i // (j + 1),)),
        lambda m, x: m.scatter(
            (2, 3), m.scatter((3, 4, 2), x, lambda i: (np.minimum(i, 2), i - 2)), lambda i, j, k: (i + k, j)
        ),
        lambda m, x: m.scatter((4,), m.scatter((3, 2), x, lambda i: (i % 4,)).T, lambda i, j: (i + j,)),
    ],
}


@pytest.mark.parametrize(
    "kind, program", [(kind, program) for kind, programs in TWO_STEPS.items() for program in programs]
)
def test_two_steps_fuse_into_one(kind, program, rng):
    x = floats(rng, 7, 2, dtype=float)
    check(program, x)
    check(lambda m, x: m.build((3,), lambda s: program(m, x * s)), x)
    forward = actc.jit(lambda x: program(actc, x))
    reverse = actc.jit(lambda x, dy: actc.vjp(forward, x)[1](dy))
    other = "scatter" if kind == "gather" else "gather"
    for lowered, name in ((forward.lower(x), kind), (reverse.lower(x, forward(x)), other)):
        assert lowered.mlir("fuse-gather-scatter").count(f"arr.{name}") <= 1
        assert lowered.cost.temporary_bytes == 0


def random_program(seed):
    rng = np.random.default_rng(seed)

    def index(rank):
        weights, offset, divisor, kind = (
            rng.integers(-2, 3, rank).tolist(),
            int(rng.integers(-2, 4)),
            int(rng.integers(1, 4)),
            rng.integers(5),
        )
        forms = [
            lambda v: v,
            lambda v: v // divisor,
            lambda v: v % (divisor + 1),
            lambda v: np.minimum(v, divisor),
            lambda v: np.where(v > 1, v - 2, 1 - v),
        ]
        return lambda *at: forms[kind](sum(w * i for w, i in zip(weights, at, strict=True)) + offset)

    steps = []
    for _ in range(rng.integers(2, 5)):
        first, second, shape = index(2), index(2), tuple(rng.integers(1, 12, 2).tolist())
        steps.append(
            (
                rng.choice(["gather", "scatter", "gather", "scatter", "view", "join"]),
                shape,
                lambda i, j, f=first, g=second: (f(i, j), g(i, j)),
            )
        )

    def program(m, x):
        for kind, shape, fn in steps:
            x = (
                x.T[::-1] * 2
                if kind == "view"
                else np.concatenate([x, x[:1] + 1])
                if kind == "join"
                else getattr(m, kind)(shape, x, fn)
            )
        return x

    return program


@pytest.mark.parametrize("seed", range(25))
def test_random_programs(seed, rng):
    program, x = random_program(seed), floats(rng, 6, 9, dtype=float)
    check(program, x)
    if seed < 8:  # Each step as a kernel of its own, so that nothing is fused.
        np.testing.assert_allclose(program(actc, x), program(LOOPS, x), atol=1e-12)


def network(m, image, first, second):
    def convolve(x, w):
        size = (x.shape[0] - 2, x.shape[1] - 2)
        return m.build(size, lambda i, j: np.sum(m.build((3, 3), lambda a, b: x[i + a, j + b] * w[a, b])))

    x = convolve(np.tanh(convolve(image, first)), second)
    return m.build(
        (x.shape[0] // 2, x.shape[1] // 2),
        lambda i, j: np.max(m.build((2, 2), lambda a, b: x[2 * i + a, 2 * j + b])),
    )


def test_a_network_of_nested_builds(rng):
    weights = floats(rng, 2, 3, 3, dtype=float)
    check(network, floats(rng, 10, 12, dtype=float), *weights)
    gradient = actc.grad(lambda *args: network(actc, *args).sum(), (0, 1, 2))
    lengths = {
        gradient.lower(np.ones((n, n)), *weights).mlir("fuse-gather-scatter").count("\n") for n in (12, 200)
    }
    assert len(lengths) == 1


def test_indices_from_data(rng):
    ids = np.array([2, -1, 0, 2**62, -(2**63), 4])
    check(
        lambda m, x, ids: m.scatter((3, 9), m.gather((6,), x, lambda i: (ids[i],)), lambda i: (ids[5 - i],)),
        floats(rng, 5, 9),
        ids,
    )


def test_an_index_in_a_branch_that_is_not_taken():
    shifted = actc.jit(lambda x: actc.build((4,), lambda i: x[i + 1] if i < 3 else 0.0))
    assert shifted(np.arange(4.0)).tolist() == [1, 2, 3, 0]
    with pytest.raises(IndexError):
        shifted(np.arange(3.0))


def test_message_passing_stores_nothing_for_each_edge():
    def messages(h, weight, source, target):
        out = np.zeros_like(h)
        np.add.at(out, target, h[source] * weight[:, None])
        return np.sum(out**2)

    specs = [actc.Spec((5000, 64), "f"), actc.Spec((50_000,), "f"), *[actc.Spec((50_000,), int)] * 2]
    assert actc.value_and_grad(messages, (0, 1)).lower(*specs).cost.temporary_bytes < 3 * 5000 * 64 * 4


def test_a_sum_of_products_through_build_is_a_matrix_product(rng):
    a, b = floats(rng, 2, 32, 32)
    product = actc.jit(lambda a, b: actc.build((32, 32), lambda i, j: np.sum(a[i] * b[:, j])))
    assert "arr.contract" in product.lower(a, b).mlir("form-products")
    np.testing.assert_allclose(product(a, b), a @ b, atol=1e-4)


def test_a_scatter_of_one_element_a_row_joins_the_dense_gradient():
    logits, labels = np.zeros((256, 1024), np.float32), np.zeros(256, int)
    lowered = actc.value_and_grad(actc.nn.cross_entropy).lower(logits, labels)
    assert lowered.cost.temporary_bytes < 1.5 * logits.nbytes  # The exponentials alone.
