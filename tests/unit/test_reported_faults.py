"""Faults that people have reported in other tools. The right values come from mpmath."""

import numpy as np
import pytest
from compare import floats, same_bits

import actc
from actc import derivative, grad, nn

F = np.float32


@pytest.mark.parametrize(
    "kernel, x, right",
    [
        (derivative(lambda x: np.where(x > 0, np.sqrt(x), x)), -1, 1),
        (derivative(nn.tanh), -9.010914, 5.96045832e-8),
        (derivative(nn.sigmoid), 20, 2.06115361e-9),
        (nn.gelu, -6, -5.91952587e-9),
        (nn.gelu, -np.inf, 0),
        (derivative(lambda x: 1 / (1 + np.exp(-x))), -200, 0),
        (derivative(lambda x: 1 / (1 + np.exp(-x))), -66, 2.17052201e-29),
        (actc.elementwise(lambda x: np.log(1 + np.exp(x))), 100, 100),
        (derivative(lambda x: np.log(1 + np.exp(x))), 100, 1),
        (derivative(lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))), 0, 0.5),
        (actc.math.erf, 1e-7, 1.12837918e-7),
        (derivative(lambda x: x * x**0.5), 0, 0),
        (derivative(derivative(nn.silu)), 0, 0.5),
        (derivative(derivative(lambda x: np.tanh(x) ** 2)), 0, 2),
        (derivative(derivative(lambda x: np.sin(x) ** 2)), 0, 2),
        (grad(lambda x: np.linalg.norm(x) ** 2), [0, 0], [0, 0]),
        (grad(lambda v: np.arctan2(v[0], v[1])), [1e-25, 1e-25], [5e24, -5e24]),
        (grad(lambda v: np.logaddexp(np.logaddexp(v[0], v[1]), v[2])), [-np.inf, -np.inf, 2], [0, 0, 1]),
        (nn.layer_norm, [40000, 40001, 40002, 40003], [-1.34163542, -0.447211807, 0.447211807, 1.34163542]),
        (nn.softmax, [-np.inf] * 3, [0, 0, 0]),
        (grad(lambda x: nn.softmax(x)[0]), [-np.inf] * 3, [0, 0, 0]),
    ],
)
def test_value(kernel, x, right):
    np.testing.assert_allclose(kernel(F(x)), right, rtol=4e-7)


def test_a_result_does_not_depend_on_position(rng):
    x = floats(rng, 4096, scale=3)
    same_bits(nn.gelu(x), [nn.gelu(item) for item in x])
    same_bits(nn.gelu(x)[::2], nn.gelu(x[::2]))


def test_narrow_types_do_not_overflow_inside():
    x = np.full(4, 300, np.float16)
    same_bits(nn.rms_norm(x), np.ones(4, np.float16))
    same_bits(actc.jit(lambda x: x / np.sqrt(np.mean(x * x)))(x), np.ones(4, np.float16))


@pytest.mark.parametrize(
    "shape, axis",
    [
        ((20_000_000, 2), 0),
        ((2, 10_000_000), 1),
        ((500_000, 17), 0),
        ((3, 300_000, 9), 1),
        ((3000, 3000), None),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_sums_do_not_drift(shape, axis, dtype):
    mean = actc.jit(lambda x: x.mean(axis))(np.full(shape, 0.1, dtype))
    np.testing.assert_allclose(mean, dtype(0.1), rtol=4 * np.finfo(dtype).eps)


def test_an_index_out_of_range_raises():
    x = np.ones(3, F)
    for kernel in (
        actc.jit(lambda x: x[np.array([3])]),
        grad(lambda x: x[np.array([3])].sum() * 0),
        actc.jit(lambda x: (x[[-4]], x)[1]),
    ):
        with pytest.raises(IndexError, match="test_reported_faults.py"):
            kernel(x)


def test_an_overwritten_value_gets_no_gradient():
    def twice(v):
        out = np.zeros(2, F)
        out[[0, 0]] = v
        return out.sum()

    assert grad(twice)(np.ones(2, F)).tolist() == [0, 1]


def test_int8_products_do_not_saturate():
    product = actc.jit(lambda a, b: a.astype(np.int32) @ b.astype(np.int32))
    assert product(np.full(4, 255, np.uint8), np.full(4, 127, np.int8)) == 129_540
    assert (
        product(np.full((7, 33), 255, np.uint8), np.full((33, 19), -128, np.int8)) == 33 * 255 * -128
    ).all()
