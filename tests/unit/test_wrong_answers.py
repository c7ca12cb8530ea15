"""Programs that once gave another answer than NumPy's, or crashed. NumPy is the judge of each."""

import collections
import dataclasses
import math

import numpy as np
import pytest
import sympy
from compare import floats, same_bits

import actc
from actc import nn
from actc.frontend.tracing import trees

U = np.uint8([200, 100, 3, 255])
X = np.arange(6.0).reshape(2, 3)
B = np.array([True, False, True, True])
GOLDEN = 0x9E3779B97F4A7C15


def through_alias(x):
    total = np.zeros(())
    alias = total
    alias += x.sum()
    return total


def through_unstack(v):
    y = np.zeros((2, 2))
    a = np.unstack(y)[0]
    a += v
    return y


def through_flat(v):
    y = np.zeros((2, 2))
    y.flat = 1
    return y + v


def through_masked_out(v):
    y = np.full(2, 7.0)
    np.divide(np.ones(2), np.array([0.0, 4.0]), out=y, where=np.array([False, True]))
    return y + v


def through_traced_row(x, i):
    y = x.copy()
    y[i] += 10
    return y


def filled_diagonal(value):
    y = np.zeros((40, 40))
    np.fill_diagonal(y, value)
    return y


def from_ndarray(x):
    y = np.ndarray(3)
    y[:] = x[0]
    return y


def after_a_library(x):
    grid = np.mgrid[0:3]
    y = x + grid
    grid[0] = 5
    return y + grid


def relu(x):
    return np.maximum(x, 0)


class Scaled(dict):
    def __init__(self, scale=1.0, **items):
        super().__init__(**items)
        self.scale = scale


@dataclasses.dataclass(frozen=True)
class Frozen:
    weights: np.ndarray


def stored(y, values):
    y = y.copy()
    y[0] = values[0]
    return y


GAINS = {relu: 2.0}
LAYERS = {"layer2": 5.0, "(2, 3)": 7.0}
CASES = [
    (through_alias, X),
    (through_unstack, X[0, :2]),
    (through_flat, X[0, :2]),
    (through_masked_out, X[0, :2]),
    (through_traced_row, X, 1),
    (filled_diagonal, 2.5),
    (from_ndarray, X),
    (after_a_library, X),
    (lambda x, k: x * LAYERS.get(f"layer{k}", -1.0), X, 2),
    (lambda x, k: x * LAYERS.get("layer" + str(k + 1), -1.0), X, 1),
    (lambda x, k: x * LAYERS.get("layer%s" % k, -1.0), X, np.int32(2)),  # noqa: UP031
    (lambda u: np.average(u, weights=u[::-1]), U),
    (lambda u: np.append(u, 300), U),
    (lambda u: np.array([u[0], 300]), U),
    (lambda u, n: np.stack([u[0], n]), U, 300),
    (lambda u: np.dot(u, 300), U),
    (lambda u: np.tile(u, 9).sum(dtype="i2") * np.tile(u, 9).prod(dtype="u1"), U),
    (lambda u, n: u + np.add(n, 1), U, 99),
    (lambda u: u[0].item() + 300, U),
    (lambda u: math.sqrt(u[0]), U),
    (lambda a, b: (a == b, a > b, b < a), np.uint64([2**53 + 1, 1]), np.int64([2**53, -1])),
    (lambda x, c: x * c, np.uint64([3, 5]), GOLDEN),
    (lambda x, n: x * np.uint64(n * GOLDEN & 2**64 - 1), np.uint64([3, 5]), 7),
    (lambda x, n: x * 3**n, np.int64([1]), 39),
    (lambda x, n: x * 2**n, X, -3),
    (lambda x, n: x * 10**n, X, 30),
    (lambda x: (x < 2**70, x == -1), np.uint64([3, 2**64 - 1])),
    (lambda x: x.reshape(3, 2, order="A"), X),
    (lambda x: x.reshape(3, 2, order="A"), np.asfortranarray(X)),
    (lambda x: (np.ravel(x, order="F"), x.T.ravel("K"), x.flatten("F")), X),
    (lambda b: np.linspace(-3, b, 5, dtype=int), 4.0),
    (lambda x: (x.astype("f4").view("int32"), x.view("u1")), X),
    (lambda b: np.cumsum(b, dtype=bool), B),
    (lambda x: np.pad(x, {0: 1}), X),
    (lambda b, u: np.where(b, u, -1), B, U),
    (lambda x: (np.diag(x, 1), np.diag(x[0], -1)), X),
    (lambda x: np.einsum(x, [0, 1], x, [2, 1], [0, 2]), X),
    (lambda v: [math.frexp(x) for x in v], np.array([0.3, -48.0, 0.0, 5e-324])),
    (lambda x, f: x * GAINS.get(f, 1.0) * (relu in set(GAINS)), X, relu),
    (lambda x, p: x * p["w"] * p.scale, X, Scaled(2.0, w=X)),
    (lambda x, counts: x * counts["a"] + counts["z"], X, collections.Counter(a=2)),
    (lambda x, table: x * table["z"], X, collections.defaultdict(lambda: 2.0, a=X)),
    (lambda x, p: x * p.weights * dataclasses.is_dataclass(p), X, Frozen(X)),
    (lambda u: np.select([u > 100], [1], 300) + u, U),
    (lambda u: np.where(u > 100, -1, 1) * u, U),
    (lambda u, n: (np.clip(n, 0, None) + u, np.divmod(n, 7)[0] * u), U, 300),
    (lambda x, rate: (np.clip(rate, 0, 1) * x, np.clip(2, x, x + 1)), X.astype("f"), 0.1),
    (lambda u: (u[0] if u[1] < 200 else -1) + np.int64(max(u[0], -1)), U),
    (lambda x: x * isinstance(x[0, 0], np.float32), X.astype("f")),
    (lambda x, k: x * (hasattr(k, "__len__") + isinstance(k, collections.abc.Iterable)), X, 2),
    (lambda x, k: x * (k.bit_length() + pow(k, 5, 3)), X, 5),
    (lambda u: (np.float32([1, 2, 4, 8])[u % 4], stored(np.uint8((1, 2)), u), np.int16([u[0], 3])), U),
    (lambda i: (2 ** i[i > 0]).sum(), np.array([1, -1])),
    (lambda i: np.power(i, i, where=i > 0, out=np.ones_like(i)), np.array([2, -1])),
    (lambda u: np.power(u, 2, where=u > 0, out=None), U),
    (lambda x: x * np.nan_to_num(1, nan=0.25), X),
    (lambda x: np.asarray(x, order="F", copy=False), np.ones((5, 2, 0))),
    (eval("lambda x: x * 2", {}), X),
    (sympy.lambdify(sympy.Symbol("x"), sympy.sympify("x**2 + Abs(x) / 4"), "numpy"), X),
]


@pytest.mark.parametrize("case", CASES)
def test_numpys_answer(case, quick_compiles):
    function, *args = case
    got, expected = (trees.flatten(f(*args))[0] for f in (actc.jit(function), function))
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-15 * (ours.dtype.kind == "f"), strict=True)
        assert ours.dtype.kind == "f" or ours.tolist() == np.asarray(theirs).tolist()


def added_in_place(u):
    y = u.copy()
    y += u.astype("i1")
    return y


@pytest.mark.parametrize(
    "function, argument, kind",
    [
        (lambda x: x[:, np.array([True, False])], X, IndexError),
        (lambda x: x[[True]], X, IndexError),
        (lambda x: np.take(x, [0], mode="nonsense"), X, ValueError),
        (added_in_place, U, TypeError),
        (lambda u: np.bincount(u, np.ones(1), minlength=256), U, ValueError),
        (lambda x: np.average(x[0], weights=x[0] - 1), X, ZeroDivisionError),
        (lambda x: np.sort(x, kind="nonsense"), X, ValueError),
        (lambda x: int(x.sum() * np.nan), X, ValueError),
        (lambda x: np.arange(1500, dtype=bool), X, TypeError),
        (lambda x: np.pad(x[0, 0], 0, constant_values=(1, 2, 3)), X, ValueError),
        (lambda x: stored(np.arange(2), x[0] * np.nan), X, ValueError),
        (lambda u: stored(np.zeros(1, "i1"), u), U, OverflowError),
        (lambda x: np.concatenate([np.ones((900, 70)), np.ones((900, 71)) * x[0, 0]]), X, ValueError),
    ],
)
def test_numpys_error(function, argument, kind, quick_compiles):
    with pytest.raises(kind):
        function(argument)
    with pytest.raises(kind, match="test_wrong_answers.py"):
        actc.jit(function)(argument)


def test_the_trace_method_is_numpys():
    x = np.arange(9.0).reshape(3, 3)
    assert actc.jit(lambda x: x.trace())(x) == x.trace()


def test_what_a_kernel_returns_is_no_python_number():
    doubled = actc.jit(lambda u: actc.elementwise(lambda t: int(t))(u) + u)(U)
    assert doubled.tolist() == [400, 200, 6, 510]
    assert actc.jit(lambda u: actc.vmap(lambda t: 300)(u) + u)(U).tolist() == [500, 400, 303, 555]


def test_python_integers_do_not_wrap_in_a_loop_or_as_sizes():
    with pytest.raises(OverflowError):
        actc.scan(lambda count, t: (count * 1000, count), 1, np.zeros(8))
    kernel = actc.jit(lambda a: a[0] * (a.size * a.size * a.size * a.size))
    assert [kernel(np.ones(size)) for size in (9, 10, 100_000)] == [9.0**4, 1e4, 1e20]


def test_an_error_has_the_real_sizes():
    with pytest.raises(ValueError, match="size 700 .* size 710"):
        actc.jit(lambda a, b: np.vstack([a, b]))(np.ones((90, 700)), np.ones((90, 710)))


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_subclass_with_other_meanings_is_refused(tmp_path):
    class Tagged(np.ndarray):
        def __array_finalize__(self, source):
            self.tag = "metres"

    class Doubling(np.ndarray):
        def __mul__(self, other):
            return np.multiply(self, other) * 2

    square = actc.jit(lambda a: a * a)
    for array in (np.matrix(X[:, :2]), X.view(Doubling)):
        with pytest.raises(TypeError, match="np.asarray"):
            square(array)
    np.save(tmp_path / "x.npy", X)
    for array in (X.view(Tagged), np.load(tmp_path / "x.npy", mmap_mode="r")):
        assert square(array).tolist() == (X * X).tolist()


def test_the_layout_of_an_argument_is_never_stale():
    kernel = actc.jit(lambda x: x.ravel("K"))
    compiled = kernel.lower(actc.Spec((2, 3), float)).compile()
    for x in (X, np.asfortranarray(X), X, np.asfortranarray(X)):
        assert kernel(x).tolist() == compiled(x).tolist() == x.ravel("K").tolist()


def test_a_check_survives_a_body_that_is_traced_again():
    table = np.ones(3, "f")
    kernel = actc.jit(lambda xs, j: actc.scan(lambda c, x: (c + x * table[j], c), 0.0, xs)[0])
    assert kernel(np.ones(4, "f"), 2) == 4
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        kernel(np.ones(4, "f"), 3)


def test_a_check_in_a_loop_of_no_steps_does_not_stand_for_a_later_one():
    table = np.ones(3)
    kernel = actc.jit(lambda xs, j: actc.scan(lambda c, x: (c + table[j], c), xs.sum(), xs)[0] + table[j])
    with pytest.raises(IndexError):
        kernel(np.ones(0), 3)


def test_an_error_in_a_librarys_kernel_has_the_line_of_its_own_call():
    for size in (3, 5):
        logits = np.zeros((2, size), "f")
        nn.cross_entropy(logits, np.array([0, 1]))
        with pytest.raises(
            IndexError, match=f"index -100 is out of bounds for axis 1 with size {size}"
        ) as caught:
            nn.cross_entropy(logits, np.array([0, -100]))
        assert "np.array([0, -100])" in str(caught.value)


@pytest.mark.parametrize(
    "index, shown", [(7, "index 7"), (-4, "index -4"), (2**40, "an index"), (-(2**63), "an index")]
)
def test_an_error_names_the_index(index, shown):
    table, indices = np.ones(3), np.array([0, index, -3])
    for kernel in (actc.jit(lambda i: table[i]), actc.elementwise(lambda i: table[i] if i else 0.0)):
        for given in (indices, np.repeat(indices, 2)[::2]):
            with pytest.raises(IndexError, match=f"{shown} is out of bounds"):
                kernel(given)


def histogram(ids, weights):
    counts = np.zeros(4096, "f")
    np.add.at(counts, ids, weights)
    return counts


def coarse_histogram(ids, weights):
    coarse = np.zeros(2, "f")
    np.add.at(coarse, ids[:4096] % 2, histogram(ids, weights))
    return coarse[0] + coarse[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda ids, weights: histogram(ids, weights).sum(),
        lambda ids, weights: histogram(ids, weights).reshape(64, 64).sum(0).sum(),
        lambda ids, weights: (histogram(ids, weights) + weights[:4096] * 1e5).astype(float).sum() - 4096e4,
        lambda ids, weights: actc.scatter((4096,), weights, lambda i: (i // 1000,)).sum(),
        coarse_histogram,
    ],
)
def test_fusion_makes_no_sum_serial(function):
    ids, weights = np.arange(4_000_000) % 4096, np.full(4_000_000, 0.1, "f")
    np.testing.assert_allclose(actc.jit(function)(ids, weights), 400_000, rtol=1e-4)


def rows_onto_dense(x):
    spread = np.zeros_like(x)
    np.add.at(spread, (x[:, 0] > 0).astype(int), x)
    return np.tanh(x) + spread


def every_kth_row(x):
    return actc.build((4,), lambda k: actc.gather((5, 3), x, lambda i, j: (i * k, j)).sum())


def layer_gradient(x, w):
    return actc.value_and_grad(lambda w, b: np.mean(np.tanh(x @ w + b) ** 2), (0, 1))(w, w[0])


def rows_plus_product(x, w, table):
    y = table[(x[0] > 0).astype(int)] + (w @ x).T
    return y * 2, y.sum(), (y * y).sum(), (y * y * y).sum(), abs(y).sum()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "function, first, second",
    [
        (np.matmul, [(5, 16), (16, 8)], [(3, 16), (16, 8)]),
        (np.matmul, [(5, 16), (16, 8)], [(1, 16), (16, 8)]),
        (layer_gradient, [(40, 16), (16, 3)], [(20, 16), (16, 3)]),
        (rows_onto_dense, [(40, 17)], [(9, 17)]),
        (rows_onto_dense, [(40, 17)], [(5, 17)]),
        (rows_plus_product, [(40, 50), (2, 40), (500, 2)], [(40, 72), (2, 40), (500, 2)]),
        (lambda x: (x[:, :3].sum(), (x[:, :3] ** 3).sum(), abs(x[:, :3]).sum()), [(300, 9)], [(300, 3)]),
        (every_kth_row, [(20, 9)], [(20, 3)]),
        (lambda x: x.sum(0), [(300, 20)], [(300, 3)]),
        (lambda x: x.sum(0), [(300, 3)], [(30, 3)]),
        (lambda x: (x.sum(), x / x.sum(-1, keepdims=True)), [(90, 33)], [(200, 5)]),
        (lambda x: x * np.log(len(x)) * np.sin(np.arange(len(x))), [(9,)], [(200,)]),
        (lambda x: np.einsum("aij,bij->ab", x, x), [(4, 9, 9)], [(4, 50, 11)]),
    ],
)
def test_bits_do_not_depend_on_earlier_calls(function, first, second, dtype, rng, quick_compiles):
    fresh, used = actc.jit(function), actc.jit(function)
    for shapes in (
        first,
        [
            tuple(size + (size != old) for size, old in zip(*pair, strict=True))
            for pair in zip(second, first, strict=True)
        ],
    ):
        used(*(floats(rng, *shape, dtype=dtype) for shape in shapes))
    args = [floats(rng, *shape, dtype=dtype) for shape in second]
    for ours, theirs in zip(*(trees.flatten(kernel(*args))[0] for kernel in (fresh, used)), strict=True):
        same_bits(ours, theirs)


def test_batches_of_every_size_share_a_kernel(rng):
    traces = []
    kernel = actc.jit(lambda x, w: traces.append(1) or layer_gradient(x, w))
    for batch in (64, 2, 3, 7, 20, 300):
        kernel(floats(rng, batch, 16), floats(rng, 16, 3))
    assert len(traces) == 2


@pytest.mark.parametrize("size, padding", [(3, 1), (5, 2)])
def test_padding_takes_no_gradient(size, padding):
    import torch

    for values in (np.full((1, 1, 4, 4), -np.inf), np.arange(16.0).reshape(1, 1, 4, 4) % 3):
        x = torch.tensor(values, requires_grad=True)
        torch.nn.functional.max_pool2d(x, size, 2, padding).sum().backward()
        got = actc.grad(lambda x: nn.max_pool2d(x, size, 2, padding).sum())(values)
        assert got.tolist() == x.grad.tolist()


def test_a_size_that_would_wrap_is_a_memory_error():
    def total(x):
        n = x.shape[0]
        return np.cumsum(np.broadcast_to(x[0], (n, n, n, n)), 0)[-1, 0, 0, 0]

    kernel = actc.jit(total)
    with pytest.raises(MemoryError):
        kernel(np.ones(2**16))
    assert (kernel(np.ones(8)), kernel(np.ones(9))) == (8, 9)
    with pytest.raises(MemoryError):
        kernel(np.ones(2**16))


def test_a_named_size_may_slice_a_table():
    table = np.arange(10.0)
    compiled = actc.jit(lambda x: x + table[: len(x)]).lower(actc.Spec("n", float)).compile()
    for size in (0, 4, 10):
        assert compiled(np.ones(size)).tolist() == (1 + table[:size]).tolist()
    with pytest.raises(ValueError, match="10 - n >= 0"):
        compiled(np.ones(11))


def test_text_of_a_size_specialises_on_it():
    kernel = actc.jit(lambda x: x * LAYERS.get(str(x.shape), -1.0))
    for x in (X[:1], X[:, :2], X, X[:, :1]):
        assert kernel(x).tolist() == (x * LAYERS.get(str(x.shape), -1.0)).tolist()


def test_text_of_data_may_be_printed_but_not_used(capsys):
    assert actc.jit(lambda x: print(f"sum {x.sum():.2f}", x) or x)(X).tolist() == X.tolist()
    assert "sum Traced" in capsys.readouterr().out
    with pytest.raises(actc.TraceError, match="made into text"):
        actc.jit(lambda x: x * LAYERS.get(f"layer{x[0].argmax()}", -1.0))(X)


def test_an_argument_with_no_axes_is_written_to_as_in_numpy():
    def step(count, x):
        if x.sum() > 0:
            count += 1
        return count * x, count

    kernel, count = actc.jit(step), np.array(0)
    assert [int(kernel(count, x)[1]) for x in (X, -X, X)] == [1, 1, 2] and count == 2
    assert kernel(np.int64(5), X)[1] == kernel(5, X)[1] == 6
    assert actc.grad(lambda x, count: step(count, x)[0].sum())(X, count)[0, 0] == 3 and count == 2
    with pytest.raises(ValueError, match="overlaps"):
        kernel(count, count)
    with pytest.raises(ValueError, match="read-only"):
        kernel(np.broadcast_to(count, ()), X)
