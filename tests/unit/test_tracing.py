"""What a traced function may capture, when it is traced again, and what is refused."""

import collections
import functools
import math
import random
from dataclasses import dataclass

import numpy as np
import pytest

import actc
from actc.runtime.compiler import Compiler

pytestmark = pytest.mark.usefixtures("unoptimised")
X = np.array([-1, 0.5, 2], np.float32)
FACTOR = 2
TABLE = np.array([1, 2, 3], np.float32)


def helper(x):
    return x * FACTOR


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """An entry for each library that is compiled, from an empty cache."""
    actc.nn.relu(X)
    found, workshop = [], Compiler.workshop
    monkeypatch.setenv("ACTC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        Compiler, "workshop", lambda self, flags: found.append(flags) or workshop(self, flags)
    )
    return found


def test_globals_are_never_stale(monkeypatch):
    kernel = actc.jit(lambda x, i: helper(x) + TABLE[i])
    assert kernel(X, 0).tolist() == [-1, 2, 5]
    monkeypatch.setitem(globals(), "FACTOR", 4)
    assert kernel(X, 0).tolist() == [-3, 3, 9]
    monkeypatch.setitem(globals(), "TABLE", np.zeros(6, np.float32)[::2])
    assert kernel(X, 0).tolist() == [-4, 2, 8]
    TABLE[0] = 1
    assert kernel(X, 0).tolist() == [-3, 3, 9]


def test_closures_attributes_and_items_are_never_stale():
    @dataclass
    class Base:
        table: np.ndarray

        def read(self, x):
            return self.table[(x > 0).astype(int)] * options["gain"]

    class Model(Base):
        def __call__(self, x):
            return super().read(x) + shift

    options, shift, model = {"gain": 1}, 0, Model(np.array([10, 20], np.float32))
    kernel = actc.elementwise(model)
    assert kernel(X).tolist() == [10, 20, 20]
    shift, options["gain"] = 1, 2
    assert kernel(X).tolist() == [21, 41, 41]
    model.table = np.array([1, 2], np.float32)
    assert kernel(X).tolist() == [3, 5, 5]


def test_math_is_reached_through_decorators_partials_defaults_and_imports():
    def decorated(f):
        return functools.wraps(f)(lambda *args: f(*args))

    @decorated
    def inner(scale, x, erf=math.erf):
        from math import cos

        return scale * erf(x) + cos(x)

    np.testing.assert_allclose(
        actc.elementwise(functools.partial(inner, 2))(X), [inner(2, float(x)) for x in X], rtol=1e-6
    )


def test_a_function_with_no_source_file(python):
    assert (
        python(
            "import math\nprint(actc.derivative(lambda x: math.exp(x) if x < 0 else x)(np.float32([2]))[0])"
        ).stdout
        == "1.0\n"
    )


def test_numbers_and_sizes_compile_nothing_new(builds):
    step = actc.jit(
        lambda x, rate, count: x.mean(-1) * rate / (1 - 0.9**count) if count > 2 else x.sum(-1) + 17
    )
    for count, batch in enumerate([4, 5, 9, 1, 0, 300], 1):
        x = np.ones((batch, 3), np.float32)
        np.testing.assert_allclose(
            step(x, 0.1 * count, count), step.__wrapped__(x, 0.1 * count, count), rtol=1e-6
        )
    assert len(builds) == 2
    for _ in range(3):
        actc.grad(lambda x: np.sum(x * x * 17))(X)
    assert len(builds) == 3


def test_a_number_that_is_needed_as_a_shape_is_specialised_on():
    kernel = actc.jit(lambda x, n, keep: np.tile(x, n) if keep > 0 else x[:1])
    assert [kernel(X, *args).shape for args in ((2, 1), (3, 1), (3, 0), (2, 1))] == [(6,), (9,), (1,), (6,)]


def test_recompiling_warns_once_and_names_the_argument():
    kernel = actc.jit(lambda x, repeats: np.array([x] * repeats))
    with pytest.warns(RuntimeWarning, match="'repeats'") as caught:
        for repeats in range(1, 11):
            kernel(X, repeats)
    assert len(caught) == 1


def test_a_branch_that_raises_does_so_only_when_taken():
    @actc.elementwise
    def root(x):
        if x < 0:
            raise ArithmeticError("negative")
        return math.sqrt(x)

    assert root(X[1:] * 8).tolist() == [2, 4]
    with pytest.raises(ArithmeticError, match="negative"):
        root(X)


def swallows(x):
    try:
        return np.array([1, 2]).tolist()[int(x)]
    except Exception:
        return x


def writes_a_global(x):
    global FACTOR
    FACTOR = x
    return x


@pytest.mark.parametrize(
    "kernel, words",
    [
        (actc.jit(lambda x: np.real_if_close(x)), "np.real_if_close cannot be compiled"),
        (actc.vmap(lambda x: np.unique(x + X)), "depends on the data"),
        (actc.jit(lambda x: x if x > 0 else -x), "ambiguous"),
        (actc.jit(lambda x: x + np.random.zipf(2, 3)), "zipf"),
        (actc.jit(lambda x: x + random.random()), "Random"),
        (actc.jit(lambda x: np.sort(x * 1j)), "complex"),
        (actc.elementwise(swallows), "no value until"),
        (actc.elementwise(writes_a_global), "FACTOR"),
        (actc.elementwise(lambda x: x in {0, 1}), "set or a dict"),
        (actc.elementwise(lambda x: math.gamma(x)), "Python float"),
    ],
)
def test_refusals_name_the_cause_and_the_line(kernel, words):
    with pytest.raises(actc.TraceError, match=words) as caught:
        kernel(X)
    assert "test_tracing.py:" in str(caught.value)


@pytest.mark.parametrize(
    "call, kind, words",
    [
        (
            lambda: actc.elementwise(lambda x: sum(map(bool, (x > k for k in range(20)))))(X),
            actc.LimitError,
            "256 paths",
        ),
        (
            lambda: actc.jit(lambda x: functools.reduce(lambda a, _: a * x, range(10**6), x))(X),
            actc.LimitError,
            "operations",
        ),
        (lambda: actc.jit(lambda x: x[(None,) * 40])(X), actc.LimitError, "axes"),
        (lambda: actc.nn.relu(X.astype(object)), TypeError, "object"),
        (lambda: actc.nn.relu(X.astype(object)), TypeError, "object"),
        (lambda: actc.nn.relu(np.ma.masked_less(X, 0)), TypeError, "masked"),
        (lambda: actc.nn.prelu(X, X[:2]), ValueError, "broadcast"),
        (lambda: actc.jit(lambda x: x + x[:2])(X), ValueError, "broadcast"),
        (lambda: actc.nn.relu(X, out=np.zeros(3, int)), TypeError, "cast"),
        (lambda: actc.grad(np.sin)(X), TypeError, "scalar"),
        (lambda: actc.grad(np.sum)(np.arange(3)), TypeError, "floats"),
        (lambda: actc.nn.cross_entropy(X[None], [-1]), IndexError, "out of bounds"),
        (lambda: actc.nn.relu.lower(X, target="vax"), actc.CompileError, "avx2"),
    ],
)
def test_errors(call, kind, words):
    with pytest.raises(kind, match=words):
        call()


def test_sizes_and_python_numbers_keep_pythons_meaning():
    for function in (
        lambda x: x * 2 ** len(x),
        lambda x: x / np.prod(x.shape),
        lambda x: x * (f"{len(x)}" == "71"),
    ):
        kernel = actc.jit(function)
        for x in (np.ones(70, "f"), np.ones(71, "f")):
            np.testing.assert_array_equal(kernel(x), function(x), strict=True)
    assert actc.jit(lambda x, n: x * ((n > 0) + (n > 1)))(X, 2).tolist() == [-2, 1, 4]
    for function, n in (
        (lambda x, n: x * (n * n), 2**40),
        (lambda x, n: x * int(n), 1e30),
        (lambda x, n: x.astype("i1") + n, 300),
    ):
        with pytest.raises(OverflowError):
            actc.jit(function)(X, n)


def test_a_view_that_cannot_be_kept_in_step_is_refused():
    def stale(x):
        y = np.outer(x, x)
        line = y[:, 1:].reshape(-1)
        y += 1
        return line

    with pytest.raises(actc.TraceError, match="share their memory"):
        actc.jit(stale)(X)


def test_other_containers_are_never_stale(monkeypatch):
    queue, options = collections.deque([1]), {"gain": 2}
    read = options.get
    kernel = actc.jit(lambda x: x * queue[0] * read("gain"))
    assert kernel(1.0) == 2
    queue[0], options["gain"] = 5, 3
    assert kernel(1.0) == 15
