"""Random numbers drawn inside kernels: their distributions by SciPy's tests, and which of them are the same."""

import subprocess

import numpy as np
import pytest
from compare import close, same_bits
from jax.extend.random import threefry_2x32
from scipy import stats

import actc
from actc.frontend.tracing.traced import Traced
from actc.primitives.scrambling import threefry

pytestmark = pytest.mark.usefixtures("unoptimised")
COUNT = 100_000
CONTINUOUS = [
    ("random", (), stats.uniform()),
    ("uniform", (-2, 3), stats.uniform(-2, 5)),
    ("normal", (1, 2), stats.norm(1, 2)),
    ("lognormal", (0, 0.5), stats.lognorm(0.5)),
    ("exponential", (3,), stats.expon(0, 3)),
    ("laplace", (1, 2), stats.laplace(1, 2)),
    ("logistic", (1, 2), stats.logistic(1, 2)),
    ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("rayleigh", (2,), stats.rayleigh(0, 2)),
    ("weibull", (1.5,), stats.weibull_min(1.5)),
    ("pareto", (3,), stats.lomax(3)),
    ("power", (3,), stats.powerlaw(3)),
    ("standard_cauchy", (), stats.cauchy()),
    ("gamma", (0.3, 2), stats.gamma(0.3, 0, 2)),
    ("gamma", (7.5,), stats.gamma(7.5)),
    ("beta", (0.5, 3), stats.beta(0.5, 3)),
    ("chisquare", (4,), stats.chi2(4)),
    ("standard_t", (3,), stats.t(3)),
]
DISCRETE = [
    ("integers", (-3, 9), stats.randint(-3, 9)),
    ("geometric", (0.2,), stats.geom(0.2)),
    *(("poisson", (mean,), stats.poisson(mean)) for mean in (0.5, 9.9, 10.0, 3000.0)),
    *(("binomial", pair, stats.binom(*pair)) for pair in ((1, 0.3), (12, 0.8), (40, 0.3), (100_000, 0.6))),
]


def fresh():
    return np.random.default_rng(1)


def drawn(name, parameters):
    return actc.jit(lambda rng, *given: getattr(rng, name)(*given, size=COUNT))(fresh(), *parameters)


def test_the_bits_are_threefrys(rng):
    key, counter = rng.integers(0, 2**64, (2, 5), np.uint64)
    got = actc.jit(lambda a, b: Traced(threefry(a.term, b.term), a.dtype))(key, counter)
    halves = lambda x: np.array([x >> 32, x & 0xFFFFFFFF], np.uint32)
    for a, b, bits in zip(key, counter, got, strict=True):
        np.testing.assert_array_equal(halves(bits), threefry_2x32(halves(a), halves(b)))


@pytest.mark.parametrize(("name", "parameters", "law"), CONTINUOUS)
def test_continuous_distributions(name, parameters, law):
    assert stats.kstest(drawn(name, parameters), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize(("name", "parameters", "law"), DISCRETE)
def test_discrete_distributions(name, parameters, law):
    x, ends = drawn(name, parameters), np.unique(law.ppf(np.linspace(0.001, 0.999, 30)))[:-1]
    expected = COUNT * np.diff([0, *law.cdf(ends), 1])
    assert (
        x.dtype == np.int64 and stats.chisquare(np.bincount(np.searchsorted(ends, x)), expected).pvalue > 1e-3
    )


def test_choices_and_orders():
    def draw(rng, chances):
        deck = np.arange(5)
        rng.shuffle(deck)
        return (
            rng.choice(4, p=chances),
            rng.choice(4, 2, replace=False, p=chances),
            deck,
            rng.permutation(4)[0],
        )

    chances = np.array([0.1, 0.2, 0.7, 0])
    one, two, deck, first = actc.vmap(lambda _, rng: draw(rng, chances))(np.zeros(20_000), fresh())
    for counts in (np.bincount(one), np.bincount(two[:, 0])):
        assert stats.chisquare(counts, 20_000 * chances[:3]).pvalue > 1e-3
    assert (two[:, 0] != two[:, 1]).all() and (np.sort(deck) == np.arange(5)).all()
    assert min(stats.chisquare(np.bincount(x)).pvalue for x in (deck[:, 2], first)) > 1e-3


def test_vectors():
    cov = np.array([[2.0, -1], [-1, 1]])
    draw = lambda rng: (rng.multivariate_normal([1, 2], cov, COUNT), rng.dirichlet([0.01, 2, 3], COUNT))
    normal, shares = actc.jit(draw)(fresh())
    close(
        (normal.mean(0), np.cov(normal.T), shares.mean(0)),
        (np.array([1, 2.0]), cov, np.array([0.01, 2, 3]) / 5.01),
        2e-2,
    )


def test_constant_and_extreme_parameters():
    draw = lambda rng: (
        rng.beta(2.0, 3.0),
        rng.chisquare(3),
        abs(rng.standard_t(3)),
        rng.geometric(1e-20),
        1 - rng.weibull(0),
    )
    assert min(actc.jit(draw)(fresh())) > 0
    with pytest.raises(ValueError, match="low >= high"):
        actc.jit(lambda rng, count: rng.integers(count))(fresh(), np.uint32(0))


def test_a_covariance_may_be_singular_and_has_a_gradient_at_the_identity():
    def product(correlation, rng):
        z = rng.multivariate_normal(np.zeros(2), np.eye(2) + correlation * (1 - np.eye(2)), COUNT)
        return np.mean(z[:, 0] * z[:, 1])

    close((actc.grad(product)(0.0, fresh()), actc.jit(product)(1.0, fresh())), (1.0, 1.0), 2e-2)


def test_each_call_advances_the_generator_and_another_is_not_traced_again(caplog):
    captured = fresh()
    passed, closed = actc.jit(lambda rng: rng.random(4)), actc.jit(lambda: captured.random(4))
    rng = fresh()
    first, second = passed(rng), passed(rng)
    assert not np.isin(first, second).any()
    same_bits([closed(), closed()], [first, second])
    with caplog.at_level("INFO", "actc"):
        same_bits(passed(fresh()), first)
    assert not caplog.records


def test_the_modules_functions_follow_its_seed():
    kernel = actc.jit(lambda: np.random.rand(2) + np.random.randn(2) + np.random.randint(5, size=2))
    np.random.seed(3)
    first, second = kernel(), kernel()
    np.random.seed(3)
    assert (kernel() == first).all() and (first != second).all()


def test_generators_that_the_function_makes():
    seeded = actc.jit(lambda seed: [np.random.default_rng(each).random(3) for each in (seed, seed, seed + 1)])
    a, b, c = seeded(5)
    assert (a == b).all() and (a != c).all() and (seeded(6)[0] == c).all()
    unseeded = actc.jit(lambda: np.random.default_rng().random(3))
    assert (unseeded() != unseeded()).all()


def in_every_loop(rng, count):
    nested = np.zeros((count, 40))
    for i in range(count):
        for j in range(40):
            nested[i, j] = rng.random()
    tries = []
    while len(tries) < count:
        tries.append(rng.random())
    scanned = actc.scan(lambda carry, _: (carry, rng.random(2)), 0.0, np.zeros(50))[1]
    mapped = actc.vmap(actc.vmap(lambda x: x + rng.random()))(np.zeros((6, 7)))
    return np.concatenate([nested, np.array(tries), scanned, mapped, rng.random(9), rng.random(9)], axis=None)


def test_every_step_draws_its_own():
    x = actc.jit(in_every_loop)(fresh(), 300)
    assert np.unique(x).size == x.size and stats.kstest(x, "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 0.04


def test_the_paths_of_a_function_with_no_source_share_earlier_draws():
    function = eval("lambda rng: (lambda u: u if u < 0.5 else u - 1)(rng.random())")
    assert (abs(actc.vmap(lambda _, rng: actc.jit(function)(rng))(np.zeros(500), fresh())) <= 0.5).all()


def test_threads_and_targets_draw_the_same(monkeypatch, three_threads):
    draw = lambda rng: (
        rng.standard_normal(300_000, np.float32),
        rng.gamma(2.0, size=5000),
        rng.integers(7, size=99),
    )
    expected = actc.jit(draw)(fresh())
    actc.set_num_threads(1)
    monkeypatch.setenv("ACTC_TARGET", "scalar")
    for got, wanted in zip(actc.jit(draw)(fresh()), expected, strict=True):
        same_bits(got, wanted)


def test_a_value_and_its_derivatives_see_the_same_numbers():
    rng, x = fresh(), np.ones(40)
    noisy = lambda x: actc.nn.dropout(x, 0.5, rng) * rng.normal(size=40)
    value, pullback = actc.vjp(noisy, x)
    for _ in range(2):
        close(pullback(x), [value], 1e-15)
    total, gradient = actc.value_and_grad(lambda x: actc.checkpoint(noisy)(x).sum())(x)
    assert total == pytest.approx(gradient.sum())
    noise = lambda x, rng: x * rng.random(40)
    close(actc.jacobian(noise)(x, fresh()), np.diag(actc.jit(noise)(x, fresh())), 1e-15)


def test_dropout():
    x = np.ones((300, 300), np.float32)
    y = actc.nn.dropout(x, 0.25, fresh())
    assert y.dtype == np.float32 and set(np.unique(y)) == {0, np.float32(1 / 0.75)}
    assert stats.binomtest(int((y == 0).sum()), y.size, 0.25).pvalue > 1e-3
    assert (actc.nn.dropout(x, 0.0, fresh()) == x).all() and not actc.nn.dropout(x, 1.0, fresh()).any()


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda x, rng: rng.normal(0, -x), ValueError, "scale must not be negative"),
        (lambda x, rng: rng.integers(3, 3), ValueError, "low >= high"),
        (lambda x, rng: rng.choice(2, p=x), ValueError, "sum to 1"),
        (lambda x, rng: actc.nn.dropout(x, 1.5, rng), ValueError, "from 0 to 1"),
        (lambda x, rng: rng.zipf(x), actc.TraceError, "zipf"),
        (lambda x, rng: np.random.seed(0), actc.TraceError, "seed"),
        (lambda x, rng: stats.norm.rvs(random_state=rng), actc.TraceError, "test_random.py"),
        (actc.grad(lambda x, rng: rng.gamma(x).sum()), actc.CompileError, "no derivative in its shape"),
    ],
)
def test_errors(function, kind, words):
    with pytest.raises(kind, match=words):
        actc.jit(function)(np.ones(2), fresh())


def test_an_elementwise_kernel_refuses_to_draw():
    with pytest.raises(actc.TraceError, match="elementwise"):
        actc.elementwise(lambda x: x + np.random.rand())(np.ones(3))


def test_exported_c_takes_a_seed(tmp_path):
    kernel = actc.jit(lambda rng: rng.random(2))
    kernel.lower(fresh(), target="scalar").export(tmp_path, "draw")
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "draw.h"\n'
        f"int main(void) {{ uint64_t seed = {fresh().integers(2**64, dtype=np.uint64)}u; double x[2]; char room[4096];\n"
        '  draw(&seed, x, room); printf("%a", x[1]); }'
    )
    done = subprocess.run(
        "cc main.c draw.c -lm && ./a.out", shell=True, cwd=tmp_path, capture_output=True, text=True
    )
    assert float.fromhex(done.stdout) == kernel(fresh())[1]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_less_usual_arguments_of_draws():
    def draws(rng, x, y):
        rng.permuted(y, out=y)
        return (
            rng.integers(0, [1, 5], size=(50, 2)),
            rng.integers(0, len(x), len(x)),
            rng.standard_gamma(2.0) * y,
            rng.multivariate_normal(np.zeros(2), np.eye(2), check_valid="ignore"),
        )

    y = np.arange(50, dtype=np.float32)
    pairs, nothing, scaled, point = actc.jit(draws)(np.random.default_rng(0), np.zeros(0), y)
    assert pairs.max(0).tolist() == [0, 4]
    assert (nothing.shape, scaled.dtype, point.shape) == ((0,), np.float32, (2,))
    assert sorted(y) == list(range(50)) != y.tolist()
    with pytest.raises(ValueError, match="high - low < 0"):
        actc.jit(lambda rng, low: rng.uniform(low, 0))(np.random.default_rng(0), y)
