"""Complex numbers: NumPy's values, mpmath's digits and JAX's gradients."""

import cmath
import subprocess

import jax
import mpmath
import numpy as np
import pytest
from compare import (
    check_all_derivatives,
    check_as_python,
    check_gradients,
    check_mapped,
    close,
    flattened,
    floats,
)

import actc

pytestmark = pytest.mark.usefixtures("unoptimised")
FUNCTIONS = """sqrt exp expm1 log log1p log10 sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh
arctanh""".split()


def numbers(rng, *shape, dtype=np.complex128):
    return floats(rng, *shape, dtype=dtype)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_within_a_few_ulp_of_their_size(name, dtype, rng):
    spread = lambda: rng.choice([-1, 1], 300) * 10 ** rng.uniform(-7, 1.5, 300)
    z = np.concatenate([spread() + 1j * spread(), np.exp(1j * rng.uniform(-3, 3, 100))]).astype(dtype)
    exact = getattr(mpmath, name.replace("arc", "a"))
    with mpmath.workdps(50):
        expected = np.array([complex(exact(mpmath.mpc(complex(each)))) for each in z])
    got = actc.jit(lambda z: getattr(np, name)(z))(z)
    assert got.dtype == dtype
    assert np.max(abs(got - expected) / abs(expected)) < 6 * np.finfo(dtype).eps


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", "sqrt log exp arcsin arccos arccosh arctanh reciprocal abs sign".split())
def test_branch_cuts_and_extremes(name):
    parts = [0.0, -0.0, 0.5, -2.0, 3.0, 710.0, 1e-310] + [1e308] * (name in ("sqrt", "log", "abs"))
    z = np.array(
        [complex(a, b) for a in parts for b in parts if name != "reciprocal" or abs(a) + abs(b) > 0.1]
    )
    got, expected = actc.jit(lambda z: getattr(np, name)(z))(z), getattr(np, name)(z)
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(got), part(expected), rtol=1e-13, atol=1e-300)


@pytest.mark.long
def test_derivatives_of_the_functions(rng):
    every = lambda z: [getattr(np, name)(z) for name in FUNCTIONS]
    check_all_derivatives(every, numbers(rng, 3) / 2)


def test_a_root_has_its_slope_on_the_axes():
    z = np.array([2j, -3j, 4 + 0j])
    close(actc.derivative(actc.derivative(np.sqrt))(z), -0.25 * z**-1.5, 1e-14)


def test_powers_of_zero_have_their_slopes():
    close(actc.grad(lambda z: np.sum(z ** np.arange(4)).real)(0j), 1 + 0j)


def polar_mix(z, w, x):
    return abs(z) * np.angle(w) + z / w - z**3 + w**x + np.conj(z).real * (2 - 1j) + np.where(x > 0, z, 1j)


def products(a, b, x):
    return a @ b, x @ b, np.vdot(a, a), np.einsum("ij,jk,ki->i", a, b, x), np.outer(a[0], b[1])


def totals(a, b, x):
    return a.sum(0), a.prod(), np.cumsum(b, 1), np.cumprod(a[0]), a.mean(), a.var(1), np.linalg.norm(b)


def parts_in_place(a, b, x):
    y = np.zeros(a.shape, complex)
    y.real = x
    y.imag[1:] += b.real[1:]
    y.real *= 2
    y[0] = a[1] * y[2]
    row = y[1].imag
    y[1, 1] = 5j
    return y, row * 1, y.view(float), x[:, :2].astype(float, "C").view(complex)


PROGRAMS = [polar_mix, products, totals, parts_in_place]


@pytest.mark.parametrize("function", PROGRAMS)
def test_programs(function, rng, quick_compiles):
    args = numbers(rng, 3, 3), numbers(rng, 3, 3), rng.standard_normal((3, 3))
    check_as_python(function, *args)
    check_as_python(
        function, *(x.astype(x.dtype.char.replace("D", "F").replace("d", "f")) for x in args), tolerance=1e-5
    )
    check_gradients(flattened(function), *args, tolerance=1e-6)


@pytest.mark.long
@pytest.mark.parametrize("function", PROGRAMS)
def test_second_derivatives_and_mapping(function, rng, quick_compiles):
    args = numbers(rng, 3, 3), numbers(rng, 3, 3), rng.standard_normal((3, 3))
    check_all_derivatives(function, *args)
    check_mapped(function, *args)


def test_gradients_follow_jax(rng):
    z = numbers(rng, 5, dtype=np.complex64)
    loss = lambda numpy: lambda z: numpy.sum(numpy.abs(numpy.exp(z) - 1j) ** 2 + z.imag)
    close(actc.grad(loss(np))(z), jax.grad(loss(jax.numpy))(z), 1e-5)
    close(actc.vjp(lambda z: z * z.conj() * z, z)[1](z), jax.vjp(lambda z: z * z.conj() * z, z)[1](z), 1e-5)


def test_a_custom_rule_has_the_same_convention(rng):
    square = actc.custom_vjp(lambda z: z * z)
    square.defvjp(lambda z: (z * z, z), lambda z, cotangent: (2 * z * cotangent,))
    z = numbers(rng, 4)
    close(actc.vjp(square, z)[1](z + 1), [2 * z * (z + 1)], 1e-14)


def escape_times(points, limit):
    times = np.zeros(points.shape, int)
    for i in range(len(points)):
        z = 0j
        while abs(z) < 2 and times[i] < limit:
            z = z * z + points[i]
            times[i] += 1
    return times


def spiral(z, turn, steps):
    seen = []
    for step in range(steps):
        z = z * turn if z.real > 0 else cmath.exp(0.1j * step) * z + complex(step, 1)
        seen.append(z)
    return np.array(seen)


def test_loops_and_branches(rng, quick_compiles):
    check_as_python(escape_times, numbers(rng, 100), 40)
    check_as_python(spiral, 1 + 2j, 0.5 - 0.7j, 40)
    check_all_derivatives(lambda z: spiral(z[0], z[1], 40), np.array([1 + 2j, 0.5 - 0.7j]), tolerance=1e-5)
    step = lambda carry, z: (carry * z + 1, carry)
    z = numbers(rng, 9)
    close(actc.jit(lambda z: actc.scan(step, 0j, z)[0])(z), np.cumprod(z[:0:-1]).sum() + 1)


def test_arguments_and_results(rng):
    def scale_in_place(z, factor):
        z[::2] *= factor
        return z[abs(z) > 1]

    for z in (numbers(rng, 9), numbers(rng, 9000)[::2], numbers(rng, 4, 5, dtype=np.complex64).T):
        check_as_python(scale_in_place, z, 2j, tolerance=1e-6)
    a, b = numbers(rng, 40, 1), numbers(rng, 60)[::2]
    close(
        actc.elementwise(lambda a, b: a * b if a.real > 0 else b)(a, b), np.where(a.real > 0, a * b, b), 1e-14
    )


@pytest.mark.parametrize("function", [np.sort, np.max, np.argmin, lambda z: z < 0, actc.nn.relu])
def test_what_needs_an_order_is_refused(function):
    with pytest.raises(actc.TraceError, match=r"complex numbers(.|\n)*test_complex.py"):
        actc.jit(lambda z: function(z))(np.ones(3, complex))


def test_exported_c_takes_pairs(tmp_path):
    actc.jit(lambda z: z * z).lower(actc.Spec(2, complex), target="scalar").export(tmp_path, "square")
    (tmp_path / "main.c").write_text(
        '#include "square.h"\n'
        "int main(void) { double z[] = {1, 2, 0, 3}, w[4]; char room[4096]; square(z, w, room);\n"
        "  return !(w[0] == -3 && w[1] == 4 && w[2] == -9 && w[3] == 0); }"
    )
    subprocess.run("cc main.c square.c -lm && ./a.out", shell=True, cwd=tmp_path, check=True)
