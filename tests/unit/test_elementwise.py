import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest
from compare import floats, same_bits

import actc
from actc import nn


def relu3(x):
    if x < 0:
        return 0.0
    return x**3 / 3 if x < 1 else x - 2 / 3


def test_branches_and_derivatives():
    x = np.linspace(-2, 2, 41, dtype=np.float32)
    assert actc.elementwise(relu3)(x).dtype == np.float32
    np.testing.assert_allclose(actc.elementwise(relu3)(x), [relu3(float(v)) for v in x], rtol=1e-6)
    np.testing.assert_allclose(actc.derivative(relu3)(x), np.clip(x, 0, 1) ** 2, rtol=1e-6)
    np.testing.assert_allclose(
        actc.derivative(actc.derivative(relu3))(x), np.where((x > 0) & (x < 1), 2 * x, 0), rtol=1e-6
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x > 0 and x < 1 or not x > -1 else -x,
        lambda x: max(x, 0.5, -x) + min(x, 0),
        lambda x: math.atan2(x, 2) + math.floor(x) + math.log(abs(x) + 1, 3) + math.hypot(x, 2),
        lambda x: sum(x**k / math.factorial(k) for k in range(5)),
        lambda x: float(x > 0) + int(x) + round(x) + x % 0.7 + x // 0.3,
        lambda x: 1 if isinstance(x, float) and -1 < x <= 1 else 2,
    ],
)
def test_python_scalar_code(function, rng):
    x = floats(rng, 50, scale=2, dtype=float)
    np.testing.assert_allclose(
        actc.elementwise(function)(x), [function(v) for v in x.tolist()], rtol=1e-13, atol=1e-15
    )


def test_any_layout(rng):
    kernel, x = actc.elementwise(lambda a, b: a * 2 - b), floats(rng, 6, 70, 9)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    cases = [
        (x.T, x.T),
        (x[::-1, ::3], x[0, ::3]),
        (x, x[:, :1]),
        (x.astype(">f4"), 2),
        (unaligned, x),
        (x[:0], 1.5),
        (x[0, 0, 0], x),
        (x.swapaxes(1, 2)[:, :2], x[0, :, 0]),
    ]
    for a, b in cases:
        same_bits(kernel(a, b), a * 2 - b)
    same_bits(kernel([1.0, 2.0], 1), np.array([1.0, 3.0]))


@pytest.mark.parametrize(
    "source, target",
    [
        (np.s_[:], np.s_[:]),
        (np.s_[:-1], np.s_[1:]),
        (np.s_[1:], np.s_[:-1]),
        (np.s_[::-1], np.s_[:]),
        (np.s_[::2], np.s_[1::2]),
    ],
)
def test_out_may_overlap(source, target, rng):
    x = floats(rng, 5000)
    expected = x.copy()
    expected[target] = np.maximum(x[source], 0)
    out = x[target]
    assert nn.relu(x[source], out=out) is out
    same_bits(x, expected)


def test_two_results_may_swap_their_inputs(rng):
    a, b = floats(rng, 2, 3000)
    expected = (a + b, a - b)
    actc.elementwise(lambda a, b: (a + b, a - b))(a, b, out=(b, a))
    same_bits((b, a), expected)


EXACT = [
    np.add,
    np.subtract,
    np.multiply,
    np.floor_divide,
    np.remainder,
    np.fmod,
    np.maximum,
    np.fmin,
    np.less,
    np.equal,
    np.logical_xor,
]
UNARY = [
    np.negative,
    np.abs,
    np.square,
    np.sign,
    np.floor,
    np.ceil,
    np.trunc,
    np.round,
    np.isnan,
    np.isinf,
    np.isfinite,
    np.nan_to_num,
]
TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]


def edge_values(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array([0, -0.0, 0.5, 1.5, 2.5, -3.5, 7, -7, 100.25, np.inf, -np.inf, np.nan], dtype)
    return np.array([0, 1, -1, 2, 7, -7, 100, 1 << 7, 1 << 15, 1 << 31, -(1 << 63), (1 << 63) - 1]).astype(
        dtype
    )


@pytest.mark.parametrize("dtype", TYPES[1:])
def test_exact_operations(dtype):
    a, b = np.array(list(itertools.product(edge_values(dtype), repeat=2))).T
    extra = (
        [np.copysign, np.heaviside, np.divide]
        if dtype[0] == "f"
        else [operator.and_, operator.xor, operator.lshift, operator.rshift]
    )
    every = lambda a, b: [f(a, b) for f in EXACT + extra] + [f(a) for f in UNARY]
    with np.errstate(all="ignore"):
        for got, expected in zip(actc.elementwise(every)(a, b), every(a, b), strict=True):
            assert got.dtype == expected.dtype
            np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", TYPES)
def test_casts_and_promotion(dtype):
    x = np.array([0, 1, 2.5, 7.75, 100, 127] * 7).astype(dtype)
    every = lambda x: (
        [x.astype(to) for to in TYPES] + [x + np.ones(1, to) for to in TYPES] + [x * 2, x / 2, x + 0.5]
    )
    for got, expected in zip(actc.jit(every)(x), every(x), strict=True):
        same_bits(got, expected)


def test_narrow_floats_round_once(rng):
    x = np.concatenate([floats(rng, 1000, dtype=float), [1 + 2**-11 + 2**-40, 65520, 6e-8]])
    with np.errstate(over="ignore"):
        same_bits(actc.jit(lambda x: x.astype(np.float16))(x), x.astype(np.float16))
    half = x[:1000].astype(ml_dtypes.bfloat16)
    got = actc.elementwise(lambda x: (x + 100) - 100)(half)
    assert got.tobytes() == ((half.astype("f") + 100) - 100).astype(ml_dtypes.bfloat16).tobytes()


@pytest.mark.parametrize(
    "function, x, slope",
    [
        (abs, 0, 0),
        (lambda x: np.maximum(x, 1), 1, 0.5),
        (lambda x: np.clip(x, -1, 1), 1, 1),
        (lambda x: max(x, 1.0), 1, 1),
        (lambda x: max(1.0, x), 1, 0),
        (lambda x: actc.math.clip_abs(x, 2.0), 2, 0),
        (lambda x: actc.stop_gradient(x) * x, 3, 3),
    ],
)
def test_kinks(function, x, slope):
    assert actc.derivative(function)(np.float32(x)) == slope


def test_a_derivative_at_a_python_integer():
    assert actc.derivative(actc.derivative(nn.silu))(0) == 0.5


def test_learnable_parameters():
    x = np.array([-2.0, 3.0])
    np.testing.assert_allclose(actc.derivative(nn.prelu, 1)(x, 0.25), [-2, 0])
    np.testing.assert_allclose(actc.derivative(nn.elu, 1)(x, 0.5), [np.expm1(-2), 0])
    np.testing.assert_allclose(actc.derivative(nn.celu, 1)(x, 0.5), [np.expm1(-4) + 4 * np.exp(-4), 0])


def test_the_math_library():
    x = np.array([-2.5, -0.5, 0.49999997, 1.5, 2], np.float32)
    assert actc.math.round_half_away(x).tolist() == [-3, -1, 0, 2, 2]
    assert actc.math.bump(x, 2).tolist() == [0, 1, 1, 1, 0]
    assert actc.math.fma(np.float32(1 + 2**-12), np.float32(1 + 2**-12), -1) == 2**-11 + 2**-24


def test_gradients_end_with_no_tape_and_no_call():
    for function in (relu3, nn.gelu):
        lowered = actc.derivative(function).lower(actc.Spec(("n",), "float32"), target="avx2")
        assert "ad." in lowered.mlir("differentiate")
        assert not any(word in lowered.mlir("inline-suffix-passes") for word in ("ad.", "call"))
        vectors = lowered.mlir("vectorize")
        assert "vector<" in vectors and not any(word in vectors for word in ("act.exp ", "act.gelu "))


def test_a_result_is_laid_out_as_numpys_is():
    rows, columns = np.ones((3, 4)), np.ones((3, 4), order="F")
    for pair in ((columns, rows), (rows, columns), (columns, columns)):
        assert actc.elementwise(np.add)(*pair).strides == np.add(*pair).strides
