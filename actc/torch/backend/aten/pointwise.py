"""Operators on each element, with PyTorch's promotion."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from actc import math as special
from actc import nn
from actc.frontend.numpy import call
from actc.frontend.numpy.checks import require
from actc.frontend.numpy.table import numpy
from actc.frontend.tracing.traced import Traced
from actc.torch.backend.aten.table import Lacking, Out, Rule, Table, converted, cotangents, wide
from actc.torch.tensors import numpy_dtype

rules = Table()


def _scaled(x: Any, factor: Any) -> Any:
    if type(factor) is not Traced and factor == 1:
        return x
    # A Python number has been left as it is, beside a tensor of floats.
    return x * factor if type(x) in (int, float) else x * converted(factor, numpy.asarray(x).dtype)


def _complex(real: Any, imag: Any) -> Any:
    """Not `real + 1j * imag`, which makes NaN of an infinity."""
    made = numpy.zeros_like(real + imag, np.result_type(real.dtype, np.complex64))
    made.real, made.imag = real, imag
    return made


def _dividing(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def divide(a: Any, b: Any) -> Any:
        if numpy.asarray(b).dtype.kind in "iu" and numpy.asarray(a).dtype.kind in "iu":
            require(b != 0, "ZeroDivisionError: an integer is divided by zero", RuntimeError)
        return function(a, b)

    return divide


def _power(base: Any, exponent: Any) -> Any:
    if numpy.result_type(base, exponent).kind != "i":
        return base**exponent
    # A negative power of an integer is truncated.
    return numpy.where((exponent < 0) & (abs(base) != 1), 0, base ** abs(exponent))


def _clamp(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _softplus(x: Any, beta: Any, threshold: Any) -> Any:
    return np.where(x * beta > threshold, x, nn.softplus(x * beta) / beta)


def _elu(x: Any, alpha: Any, scale: Any, input_scale: Any) -> Any:
    if input_scale == 1:
        return _scaled(nn.elu(x, alpha), scale)
    return np.where(x > 0, x, alpha * np.expm1(x * input_scale)) * scale


def _gelu(x: Any, approximate: str) -> Any:
    return nn.gelu_tanh(x) if approximate == "tanh" else nn.gelu(x)


def _scipy(name: str) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        import scipy.special

        found = getattr(scipy.special, name)
        return found(*operands) if isinstance(found, np.ufunc) else call(found, operands, {})

    return function


_SAME_NAMES = (
    "ceil copysign cos cosh exp exp2 expm1 floor fmax fmin gcd hypot log log10 log1p log2 logaddexp logaddexp2 maximum "
    "minimum nextafter reciprocal sin sinh sqrt tan trunc bitwise_and bitwise_or bitwise_xor"
)
_IN_RESULTS_TYPE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAMES.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in "cos cosh sin sinh tan tan2 tanh".split()},
    **{f"special_{name}": _scipy(name) for name in "erfcx i0e i1 i1e log_ndtr ndtri".split()},
    **{f"special_bessel_{name}": _scipy(name) for name in "j0 j1 y0 y1".split()},
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), np.left_shift),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), np.right_shift),
    **dict.fromkeys(("_conj", "_conj_physical"), np.conjugate),
    "bitwise_not": np.invert,
    "clamp": _clamp,
    "digamma": _scipy("psi"),
    **dict.fromkeys(("div", "true_divide"), np.true_divide),
    "erf": special.erf,
    "erfc": special.erfc,
    "erfinv": _scipy("erfinv"),
    "fmod": _dividing(np.fmod),
    "hardtanh": _clamp,
    "i0": numpy.i0,
    "lgamma": _scipy("gammaln"),
    "mul": np.multiply,
    "neg": np.negative,
    "pow": _power,
    "relu": lambda x: nn.relu(x) if x.dtype.kind == "f" else np.maximum(x, 0),
    "remainder": _dividing(np.remainder),
    "round.default": lambda x: np.rint(x) if x.dtype.kind == "f" else x,
    "rsqrt": lambda x: special.rsqrt(x) if x.dtype.kind == "f" else 1 / np.sqrt(x),
    "sigmoid": lambda x: nn.sigmoid(x) if x.dtype.kind == "f" else 1 / (1 + np.exp(-x)),
    "sign": lambda x: x if x.dtype == bool else np.where(x == x, np.sign(x), 0),
    "sigmoid_backward": lambda dy, y: dy * np.conjugate(y * (1 - y)),  # Where `pullbacks.py` leaves them.
    "tanh": np.tanh,
    "tanh_backward": lambda dy, y: dy * np.conjugate(1 - y * y),
}
_IN_COMMON_TYPE = {
    "eq": np.equal,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "ne": np.not_equal,
}
_AS_GIVEN: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in "abs isinf isnan signbit".split()},
    **{f"logical_{name}": getattr(np, f"logical_{name}") for name in "and not or xor".split()},
    "angle": lambda x: np.angle(x if x.dtype.kind == "c" else np.where(x == 0, 0, x)),  # Also for -0.0.
    "complex": _complex,
    "polar": lambda size, angle: size * (np.cos(angle) + 1j * np.sin(angle)),
    "view_as_complex": lambda x: _complex(x[..., 0], x[..., 1]),
    "view_as_real": lambda x: np.stack([x.real, x.imag], -1),
}
_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "elu": _elu,
    "gelu": _gelu,
    "hardsigmoid": nn.hard_sigmoid,
    "hardswish": nn.hard_swish,
    "leaky_relu": nn.leaky_relu,
    "mish": nn.mish,
    "silu": nn.silu,
    "softplus": _softplus,
}
"""Each takes a tensor and then options, and so does its `_backward` after the cotangent."""


def _in_results_type(function: Callable[..., Any]) -> Rule:
    return lambda out, *operands: function(*map(out.widened, operands))


def _in_common_type(function: Callable[..., Any]) -> Rule:
    def rule(out: Out, a: Any, b: Any) -> Any:
        plain = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}
        dtype = numpy_dtype(torch.result_type(*(plain.get(type(x), x) for x in out.operands)))
        return function(*(converted(numpy.asarray(x), dtype) for x in (a, b)))

    return rule


def _as_given(function: Callable[..., Any]) -> Rule:
    return lambda out, *operands: function(*(converted(x, wide(x.dtype)) for x in operands))


def _activation(function: Callable[..., Any]) -> Rule:
    return lambda out, x, *options: function(out.widened(x), *options)


def _activation_backward(function: Callable[..., Any]) -> Rule:
    return lambda out, dy, x, *options: cotangents(lambda x: function(x, *options), dy, x)[0]


for _table, _kind in (
    (_IN_RESULTS_TYPE, _in_results_type),
    (_IN_COMMON_TYPE, _in_common_type),
    (_AS_GIVEN, _as_given),
    (_ACTIVATIONS, _activation),
):
    rules.update({name: _kind(function) for name, function in _table.items()})
rules.update({f"{name}_backward": _activation_backward(function) for name, function in _ACTIVATIONS.items()})


@rules("elu_backward")
def elu_backward(out: Out, dy: Any, alpha: Any, scale: Any, input_scale: Any, is_result: bool, x: Any) -> Any:
    if is_result:
        return dy * np.where(x > 0, scale, input_scale * (out.widened(x) + alpha * scale))
    return cotangents(lambda x: _elu(x, alpha, scale, input_scale), dy, x)[0]


@rules("leaky_relu_backward")
def leaky_relu_backward(out: Out, dy: Any, x: Any, slope: Any, is_result: bool) -> Any:
    return np.where(x > 0, dy, out.widened(dy) * slope)


@rules("log_sigmoid_forward")
def log_sigmoid(out: Out, x: Any) -> Any:
    return nn.log_sigmoid(out.widened(x)), np.exp(-abs(out.widened(x)))


@rules("log_sigmoid_backward")
def log_sigmoid_backward(out: Out, dy: Any, x: Any, buffer: Any) -> Any:
    return cotangents(nn.log_sigmoid, dy, x)[0]


@rules("add")
def add(out: Out, a: Any, b: Any, alpha: Any) -> Any:
    return out.widened(a) + _scaled(out.widened(b), alpha)


@rules("prims.fma")
def multiply_and_add(out: Out, a: Any, b: Any, c: Any) -> Any:
    return out.widened(a) * out.widened(b) + out.widened(c)


@rules("sub")
def sub(out: Out, a: Any, b: Any, alpha: Any) -> Any:
    return out.widened(a) - _scaled(out.widened(b), alpha)


@rules("div.Tensor_mode div.Scalar_mode")
def divide_and_round(out: Out, a: Any, b: Any, mode: str | None) -> Any:
    a, b = out.widened(a), out.widened(b)
    if mode is None:
        return a / b
    if mode == "floor":
        return _dividing(np.floor_divide)(a, b)
    return (
        (a - _dividing(np.fmod)(a, b)) // b
        if out.dtype.kind in "iu"
        else np.trunc(converted(a / b, out.dtype))
    )


@rules("round.decimals")
def round_to_decimals(out: Out, x: Any, decimals: int) -> Any:
    return np.round(out.widened(x), decimals)


@rules("where")
def where(out: Out, condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition, converted(a, out.dtype), converted(b, out.dtype))


@rules("polygamma")
def polygamma(out: Out, order: int, x: Any) -> Any:
    return _scipy("polygamma")(order, out.widened(x))


@rules("_to_copy clone alias lift_fresh_copy prims.convert_element_type")
def same(out: Out, x: Any) -> Any:
    return x


@rules("view.dtype")
def reinterpret(out: Out, x: Any) -> Any:
    if x.dtype.itemsize != out.dtype.itemsize:
        raise Lacking("between types of different sizes")
    return x.view(out.dtype)


@rules("_assert_async")
def check(out: Out, is_fine: Any, message: str = "an assertion in the model has failed") -> None:
    require(is_fine, message, RuntimeError)
