"""Beyond a limit there is a quick refusal, and within one the tracer's work grows as the program does."""

import numpy as np
import pytest

import actc
from actc.frontend.tracing.trace import Trace


def test_a_transform_that_is_too_long_is_refused_before_its_tables_are_made():
    with pytest.raises(actc.LimitError, match=r"(?s)the limit is 134,217,728.*test_limits\.py"):
        actc.jit(lambda x: np.fft.fft(x, 1 << 36))(np.ones(4))


def test_recursion_that_the_data_end_is_refused_after_one_descent():
    def halved(x):
        return x if x < 1 else halved(x / 2)

    with pytest.raises(actc.LimitError, match=r"(?s)calls itself.*test_limits\.py.*while loop"):
        actc.jit(halved)(np.float32(9))


def test_recursion_that_a_python_number_ends_is_unrolled(quick_compiles):
    def folded(x, depth):
        if depth == 0:
            return x
        return folded(x - 1, depth - 1) if x > 0 else folded(x + 3, depth - 1)

    assert actc.jit(folded)(np.float32(1), 3) == folded(1, 3)


def test_a_long_chain_of_matrices_is_ordered_in_quadratic_time(rng, monkeypatch, quick_compiles):
    comparisons, favours = [], Trace.favours
    monkeypatch.setattr(Trace, "favours", lambda *args: comparisons.append(1) or favours(*args))
    matrices = tuple(rng.standard_normal((40, 2, 2)))
    found = actc.jit(lambda matrices: np.linalg.multi_dot(matrices))(matrices)
    np.testing.assert_allclose(found, np.linalg.multi_dot(matrices))
    assert 0 < len(comparisons) < 40**2


def test_a_solver_of_scipys_is_refused_by_name_at_its_first_test():
    from scipy import optimize

    with pytest.raises(actc.TraceError, match="SciPy's brentq cannot be compiled"):
        actc.grad(lambda x: optimize.brentq(lambda z: z**3 - x, 0, 9))(2.0)


def test_an_integer_start_is_named_where_it_keeps_a_while_from_compiling():
    def adaptive(rate):
        t, h, y, ys = 0.0, 0.1, np.array([1, 2]), []
        while t < 1:
            new = y - h * rate * y
            error = abs(new - y)[0] / 0.05
            if error <= 1:
                t, y = t + h, new
                ys.append(y)
            h *= 0.9 / error
        return np.array(ys).sum()

    with pytest.raises(actc.TraceError, match="makes `y` both float64.* and int64"):
        actc.jit(adaptive)(np.array(1.0))


def shrunk_by_while(x):
    while np.sum(x * x) > 1:
        x = x * 0.6
    return x


def shrunk_until_break(x):
    for _ in range(500):
        if np.sum(x * x) < 1:
            break
        x = x * 0.6
    return x


def shrunk_often(x):
    for _ in range(500):
        x = x * 0.99
    return x


@pytest.mark.parametrize("shrunk", [shrunk_by_while, shrunk_until_break, shrunk_often])
def test_a_loop_on_a_large_constant_is_not_unrolled(shrunk, quick_compiles):
    function, a = lambda a: a + np.sum(shrunk(np.full(5000, 3.0))), np.arange(3.0)
    assert actc.jit(function).lower(a).mlir().count("act.multiply") < 10
    np.testing.assert_allclose(actc.jit(function)(a), function(a))


@pytest.mark.parametrize("shrunk", [shrunk_by_while, shrunk_until_break])
def test_a_loop_is_compiled_if_its_test_reads_no_argument_and_yet_is_traced(shrunk, quick_compiles):
    function, a = lambda a: shrunk(np.cos(a @ a.T)), np.ones((3, 0))
    assert actc.jit(function).lower(a).mlir().count("act.multiply") < 10
    np.testing.assert_allclose(actc.jit(function)(a), function(a))


def test_a_loop_on_small_constants_gives_a_constant():
    function = lambda a: a + shrunk_until_break(np.ones(3)) + shrunk_by_while(np.ones(3))
    assert "act.multiply" not in actc.jit(function).lower(np.ones(3)).mlir()
