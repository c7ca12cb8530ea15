"""The loops that only large arrays, or unusual numbers, reach."""

import numpy as np
import pytest
from compare import check_gradients, check_values, close, floats, same_bits

import actc
from actc import nn


@pytest.mark.parametrize("at", [0, 37, 95, 99])
def test_a_zero_cotangent_beats_a_nan_anywhere_in_a_row(at, rng):
    both = actc.jit(lambda x, w, seed: actc.vjp(lambda x, w: np.sqrt(x) * w, x, w)[1](seed))
    x, w, seed = abs(floats(rng, 70, 100)), floats(rng, 100), floats(rng, 70, 100)
    seed[5, at] = seed[6, at] = 0
    expected = seed * w * 0.5 / np.sqrt(x.astype(float)), (seed * np.sqrt(x.astype(float))).sum(0)
    usual = both(x, w, seed)
    x[5, at], x[6, at] = -1, np.inf
    close(both(x, w, seed), expected)
    for a, b in zip(both(x, w, seed), usual, strict=True):
        same_bits(a, b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("at", [0, 37, 95, 99, 106])
def test_extremes_keep_a_nan_anywhere_in_a_row(at, dtype, rng):
    x = floats(rng, 3, 107).astype(dtype)
    x[0, at], x[1, at], x[1, 50] = np.nan, np.inf, -np.inf
    np.testing.assert_equal(actc.jit(lambda x: (x.max(1), x.min(1)))(x), (x.max(1), x.min(1)))


@pytest.mark.parametrize(
    "shape, order",
    [((64, 32), (1, 0)), ((67, 45), (1, 0)), ((3, 50, 22), (0, 2, 1)), ((19, 5, 38), (2, 1, 0))],
)
def test_transposes(shape, order, rng):
    kernel, x = actc.jit(lambda x: 2 * x.transpose(order)), floats(rng, *shape)
    for given in (x, actc.Spec([f"n{'x' * at}" for at in range(x.ndim)], "f")):
        assert "vec.load_adjacent" in kernel.lower(given).mlir("vectorize")
        same_bits(kernel.lower(given).compile()(x), 2 * x.transpose(order))


def test_threads_share_a_scatter_in_its_own_order(rng, three_threads):
    scatter = actc.jit(lambda x, ids: actc.scatter((300, 64), x, lambda i: (ids[i],)))
    x, ids = floats(rng, 60_001, 64), rng.integers(-20, 320, 60_001)
    expected, inside = np.zeros((300, 64), "f"), (ids >= 0) & (ids < 300)
    np.add.at(expected, ids[inside], x[inside])
    assert "grain(64)" in scatter.lower(x, ids).mlir("make-loops")
    for _ in range(5):
        same_bits(scatter(x, ids), expected)


def test_rows_outside_a_shared_scatter_still_get_their_other_results(rng, three_threads):
    def weighted(table, w, ids):
        return actc.gather(ids.shape, table, lambda i: (ids[i],)) * w[:, None] + w[:, None]

    def oracle(table, w, ids):
        inside = (ids >= 0) & (ids < len(table))
        return (table[ids % len(table)] * inside[:, None] + 1) * w[:, None]

    args = floats(rng, 50, 64), floats(rng, 40_000), rng.integers(-9, 60, 40_000)
    check_values(weighted, *args, oracle=oracle)
    check_gradients(weighted, *args, oracle=oracle)


def test_column_sums_neither_drift_nor_depend_on_a_named_size(rng):
    total = actc.jit(lambda x: x.sum(0))
    named = total.lower(actc.Spec(("n", 24), "f")).compile()
    for rows in (9, 48, 49, 200):
        x = floats(rng, rows, 24)
        same_bits(total.lower(x).compile()(x), named(x))
    np.testing.assert_allclose(named(np.full((1_000_000, 24), 0.1, "f")), 100_000, rtol=1e-6)


def test_nested_arguments_are_checked_on_every_call():
    kernel, x = actc.jit(lambda tree: tree["a"][0] - 2 * tree["b"]), np.ones(2)
    for tree, expected in [
        ({"a": [x, None], "b": 3 * x}, -5),
        ({"a": [x, None], "b": 4 * x}, -7),
        ({"b": x, "a": [5 * x, None]}, 3),
        ({"b": x, "a": (6 * x, None)}, 4),
        ({"b": x, "a": (7 * x, x)}, 5),
        ({"b": 2.0, "a": (7 * x,)}, 3),
    ]:
        assert kernel(tree).tolist() == kernel(tree).tolist() == [expected] * 2
    with pytest.raises(KeyError):
        kernel({"c": 2.0, "a": (x,)})


def test_what_the_fuzzer_found():
    scalar, empty = np.array(2.5), np.ones((0, 0))
    check_values(lambda x: (np.take(x, [0, -1], 0), x.prod(0), x.max(-1), x.argmax(0)), scalar)
    check_values(lambda x: np.take(x, [1, -2], 1), empty)
    doubled = actc.custom_vjp(np.tanh)
    doubled.defvjp(lambda x: (np.tanh(x), None), lambda _, cotangent: (2 * cotangent,))
    assert actc.grad(doubled)(1.0) == 2


def test_a_small_reduction_does_not_keep_its_rows_on_one_thread(rng):
    text = nn.cross_entropy.lower(floats(rng, 256, 1024), np.zeros(256, int)).mlir("choose-schedule")
    (over_rows,) = [kernel for kernel in text.split("func.func private")[1:] if "act.exp" in kernel.split()]
    assert "threads" in over_rows and "stage.partials" not in over_rows


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_integers_are_transposed_in_registers(dtype, rng):
    turn, x = actc.jit(lambda x: x.T + 1), rng.integers(1 << 31, size=(37, 70)).astype(dtype)
    np.testing.assert_array_equal(turn(x), x.T + 1, strict=True)
    assert "vec.load_adjacent" in turn.lower(x, target="avx2").mlir("vectorize")


def test_a_constant_table_is_never_read_outside_itself(python):
    source = """
        pick = actc.jit(lambda ids: actc.gather(ids.shape, np.array([2.0, 7.0, 1.0, 9.0, 4.0]), lambda i: (ids[i],)))
        print(pick(np.array([1, 2**40, -(2**41), 2])).tolist())
    """
    assert python(source).stdout == "[7.0, 0.0, 0.0, 1.0]\n"


def test_a_product_beside_crowded_gates_keeps_its_sums_in_registers(rng):
    cell = actc.jit(lambda h, u: (lambda a: (nn.sigmoid(a) * a * a + a, np.tanh(a)))(h @ u))
    text = cell.lower(floats(rng, 32, 64), floats(rng, 64, 64), target="avx2").mlir("advise-compiler")
    (kernel,) = [kernel for kernel in text.split("func.func private") if "act.unroll" in kernel]
    assert "act.divide" in kernel and "act.crowded" not in kernel
