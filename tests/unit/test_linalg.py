"""`np.linalg` and `scipy.linalg`, on matrices that are unrolled and on those that go to LAPACK."""

import numpy as np
import pytest
import scipy.linalg
from compare import check_all_derivatives, check_as_python, check_mapped, close, floats, same_bits
from numpy import linalg

import actc


def hermitian(a):
    return a @ a.mT.conj() + np.eye(a.shape[-1])


def squares(x):
    return (x * x.conj()).real


def solvers(a, b):
    return linalg.solve(a, b), linalg.solve(a, b[:, 0]), linalg.inv(a), linalg.det(a), *linalg.slogdet(a)


def cholesky(a, b):
    lopsided = hermitian(a) + 0.01 * a  # Only one triangle is read.
    return linalg.cholesky(lopsided), linalg.cholesky(lopsided, upper=True)


def triangular(a, b):
    solve = lambda b, **options: scipy.linalg.solve_triangular(a + 4 * np.eye(len(a)), b, **options)
    several = [solve(b), solve(b, lower=True, trans="T"), solve(b, trans="C", unit_diagonal=True)]
    return several, solve(b[:, 0], lower=True), solve(b[:, 0], trans=2)


def scipys_factors(a, b):
    both, pivots = scipy.linalg.lu_factor(a)
    by_lu = [scipy.linalg.lu_solve((both, pivots), b, trans) for trans in (0, 1)]
    return both, pivots, by_lu, scipy.linalg.cho_solve(scipy.linalg.cho_factor(hermitian(a)), b)


def scipys_solve(a, b):
    structures = ["pos", "sym", "her", "lower triangular", None]
    return [scipy.linalg.solve(hermitian(a) + 0.01 * np.tril(a, -1), b, assume_a=each) for each in structures]


def orthogonal(a, b):
    return linalg.qr(a), linalg.qr(b), linalg.qr(b.T), linalg.qr(b, "r"), linalg.qr(b, "complete")[0][:, :2]


def eigenvectors(a, b):
    values, vectors = linalg.eigh(a)
    return values, squares(vectors), vectors[:, :1] @ vectors[:, :1].conj().T, linalg.eigvalsh(a, "U")


def general_eigenvectors(a, b):
    values, vectors = linalg.eig(a)
    return values + 0j, squares(vectors), linalg.eigvals(a) + 0j


def singular_vectors(a, b):
    u, s, vh = linalg.svd(b, full_matrices=False)
    left, _, right = linalg.svd(b.T)
    return s, u[:, :1] @ vh[:1], squares(left), right[2:].conj().T @ right[2:], linalg.svdvals(a)


def least_squares(a, b):
    x, _, rank, s = linalg.lstsq(b, a[0])
    return x, rank, s, linalg.pinv(b), linalg.matrix_rank(b), linalg.cond(a), linalg.norm(a, "nuc")


def exponential(a, b):
    return scipy.linalg.expm(a), scipy.linalg.expm(4 * (a - a.T.conj()))


PROGRAMS = [solvers, cholesky, triangular, scipys_factors, scipys_solve, orthogonal, eigenvectors]
PROGRAMS += [general_eigenvectors, singular_vectors, least_squares, exponential]


def cases(kinds, usual):
    """Every program at every kind of matrix. Those that are not usual are in the long run."""
    return [
        pytest.param(function, *kind, marks=() if function in usual.get(kind, ()) else pytest.mark.long)
        for function in PROGRAMS
        for kind in kinds
    ]


KINDS = [(3, "d"), (10, "d"), (3, "D"), (5, "D")]


@pytest.mark.parametrize("function, size, dtype", cases(KINDS, {(3, "d"): PROGRAMS, (5, "D"): PROGRAMS}))
def test_values(function, size, dtype, rng, quick_compiles):
    args = floats(rng, size, size, dtype=dtype), floats(rng, size, 2, dtype=dtype)
    check_as_python(function, *args, tolerance=1e-10)


USUAL = {
    (10, "d"): [solvers, singular_vectors],
    (3, "d"): [solvers, cholesky],
    (5, "D"): [eigenvectors],
}


@pytest.mark.parametrize("function, size, dtype", cases(KINDS, USUAL))
def test_derivatives(function, size, dtype, rng, quick_compiles):
    args = floats(rng, size, size, dtype=dtype), floats(rng, size, 2, dtype=dtype)
    check_all_derivatives(function, *args, tolerance=1e-5)


@pytest.mark.parametrize(
    "function, size", cases([(3,), (10,)], {(3,): [solvers], (10,): [triangular, eigenvectors]})
)
def test_mapped_and_in_loops(function, size, rng):
    check_mapped(
        function, floats(rng, size, size, dtype="d"), floats(rng, size, 2, dtype="d"), tolerance=1e-9
    )


@pytest.mark.parametrize("dtype", ["f", "F"])
def test_single_precision(dtype, rng):
    a, b = floats(rng, 12, 12, dtype=dtype), floats(rng, 12, 20, dtype=dtype)
    for function in (solvers, triangular, scipys_factors):
        check_as_python(function, a, b, tolerance=1e-3)


def test_stacks_broadcast_and_share_threads(rng, three_threads):
    for size in (2, 5):
        a, b = rng.standard_normal((700, 1, size, size)), rng.standard_normal((3, size, 11))
        check_as_python(lambda a, b: (linalg.solve(a, b), linalg.det(a)), a, b, tolerance=1e-8)


def test_a_matrix_reaches_lapack_in_one_transposing_pass():
    text = actc.jit(linalg.slogdet).lower(np.ones((40, 40))).mlir("form-stages")
    assert "domain(40, 40) kind(set)" in text and "floordiv" not in text


def test_a_nan_among_three_eigenvalues_is_numpys_error():
    a = np.array([[1, np.nan, 5], [2, 1, 7], [3, 4, 1]])
    check_as_python(linalg.eigvalsh, a)
    for function in (linalg.eigvalsh, actc.jit(linalg.eigvalsh)):
        with pytest.raises(linalg.LinAlgError):
            function(a.T)


@pytest.mark.long
def test_changing_sizes_give_the_bits_of_a_first_call(rng):
    function = lambda a: linalg.solve(hermitian(a), a[0]) * linalg.slogdet(a)[1]
    kernel = actc.jit(function)
    for size in (40, 50, 3, 60, 4, 9):
        a = rng.standard_normal((size, size))
        same_bits(kernel(a), actc.jit(function)(a))
        close(kernel(a), function(a), 1e-9)


@pytest.mark.parametrize("size", [3, 10])
def test_the_determinant_of_a_singular_matrix_has_its_gradient(size):
    a = np.diag(np.arange(float(size)))
    expected = np.zeros_like(a)
    expected[0, 0] = np.prod(np.arange(1, size))
    assert actc.jit(linalg.det)(a) == 0
    close(actc.grad(linalg.det)(a), expected, 1e-12)
    close(actc.jit(linalg.slogdet)(a), (0.0, -np.inf))


def test_equal_singular_values_leave_least_squares_its_gradient():
    check_all_derivatives(
        lambda a: (linalg.pinv(a), linalg.lstsq(a, np.arange(3.0))[0], linalg.pinv(a[:2])), np.eye(3)
    )
    check_all_derivatives(lambda x: np.polyfit(x, np.array([1.0, 0, 5]), 1), np.array([-1.0, 0, 1]))


def test_the_vectors_of_equal_values_have_no_derivative():
    def exponential(a):
        values, vectors = linalg.eigh(a)
        return ((vectors * np.exp(values)) @ vectors.T).sum()

    assert np.isnan(actc.grad(exponential)(np.eye(2))).any()
    assert np.isfinite(actc.grad(lambda a: linalg.eigh(a)[1][0, -1])(np.diag([1.0, 1, 2]))).all()


FAILING = [linalg.inv, linalg.cholesky, lambda a: linalg.solve(a, a[0]), lambda a: scipy.linalg.solve(a, a)]
FAILING += [lambda a: scipy.linalg.solve_triangular(a - np.eye(len(a)), a), scipy.linalg.cho_factor]


@pytest.mark.parametrize("size", [2, 10])
@pytest.mark.parametrize("function", FAILING)
def test_a_singular_matrix_raises(function, size, quick_compiles):
    with pytest.raises(linalg.LinAlgError, match="test_linalg.py"):
        actc.jit(lambda a: function(a))(np.ones((size, size)))


SPOILT = [
    linalg.inv,
    linalg.det,
    linalg.eigh,
    linalg.eig,
    linalg.svd,
    linalg.pinv,
    linalg.qr,
    linalg.cholesky,
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("function", [*SPOILT, scipy.linalg.expm, scipy.linalg.lu_factor])
def test_nan_and_empty_matrices_end_as_in_numpy(function, quick_compiles):
    kernel = actc.jit(lambda a: function(a))
    for a in (np.full((2, 2), np.nan), np.full((10, 10), np.nan), np.zeros((0, 0)), np.zeros((0, 3, 3))):
        try:
            expected = function(a)
        except ValueError as error:
            if a.size:
                with pytest.raises(type(error)):
                    kernel(a)
        else:
            close(*((x[0] if function is scipy.linalg.lu_factor else x) for x in (kernel(a), expected)))


def test_an_infinite_matrix_does_not_hang():
    a = np.ones((10, 10))
    a[0, 0] = np.inf
    assert np.isnan(actc.jit(linalg.svd)(a).S).all()


def test_a_wild_pivot_raises():
    with pytest.raises(ValueError, match="pivot"):
        actc.jit(scipy.linalg.lu_solve)((np.eye(10), np.full(10, 99)), np.ones(10))


def test_library_calls_show(rng, tmp_path):
    kernel, a = actc.jit(linalg.cholesky), hermitian(rng.standard_normal((30, 30)))
    assert "library potrf" in str(kernel.profile(a))
    kernel.lower(a).export(tmp_path, "factor")
    assert "-llapack" in (tmp_path / "factor.h").read_text()


def test_without_scipy_small_matrices_work_and_large_ones_say_so(python):
    done = python(
        """
        import sys
        sys.modules["scipy"] = None
        print(actc.jit(np.linalg.det)(2 * np.eye(3)))
        actc.jit(np.linalg.det)(np.eye(30))
        """,
        check=False,
    )
    assert done.stdout == "8.0\n" and "pip install scipy" in done.stderr
