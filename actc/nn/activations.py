"""The public names of the activations in `actc.primitives`."""

from __future__ import annotations

from typing import Any

from actc.dialects.act import OPERATIONS
from actc.frontend.elementwise import Elementwise, builtin
from actc.frontend.numpy.ufuncs import pointwise
from actc.primitives import activations, piecewise
from actc.primitives.arithmetic import select
from actc.primitives.exponential import expm1
from actc.primitives.record import PRIMITIVES

_SELU_SCALE = 1.0507009873554804934193349852946
_SELU_ALPHA = 1.6732632423543772848170429916717


def _activation(name: str, slope_has_root: bool = False) -> Elementwise:
    def function(x: Any) -> Any:
        return pointwise(PRIMITIVES[name], [x])

    function.__name__ = function.__qualname__ = name
    function.__doc__ = OPERATIONS[name].__doc__
    kernel = builtin(function)
    kernel.slope_root_interval = (-2, -0.25) if slope_has_root else None
    return kernel


identity = _activation("identity")
relu = _activation("relu")
relu6 = _activation("relu6")
sigmoid = _activation("sigmoid")
log_sigmoid = _activation("log_sigmoid")
tanh = _activation("tanh")
hard_sigmoid = _activation("hard_sigmoid")
hard_tanh = _activation("hard_tanh")
softplus = _activation("softplus")
softsign = _activation("softsign")
silu = _activation("silu", slope_has_root=True)
hard_swish = _activation("hard_swish", slope_has_root=True)
gelu = _activation("gelu", slope_has_root=True)
gelu_tanh = _activation("gelu_tanh", slope_has_root=True)
mish = _activation("mish", slope_has_root=True)


@builtin
def leaky_relu(x: Any, slope: Any = 0.01) -> Any:
    """x above zero, and slope * x below."""
    return pointwise(piecewise.leaky_relu, [x, slope])


@builtin
def prelu(x: Any, slope: Any) -> Any:
    """`leaky_relu` with a learnable slope, which broadcasts against x."""
    return pointwise(piecewise.leaky_relu, [x, slope])


@builtin
def elu(x: Any, alpha: Any = 1.0) -> Any:
    """x above zero, and alpha * (exp(x) - 1) below."""
    return pointwise(activations.elu, [x, alpha])


@builtin
def celu(x: Any, alpha: Any = 1.0) -> Any:
    """x above zero, and alpha * (exp(x / alpha) - 1) below."""
    return pointwise(lambda x, alpha: select(x > 0, x, alpha * expm1(x / alpha)), [x, alpha])


@builtin
def selu(x: Any) -> Any:
    """1.0507 * elu(x, 1.6733), with the constants of Klambauer et al. (2017)."""
    return pointwise(
        lambda x: select(x > 0, _SELU_SCALE * x, activations.elu(x, _SELU_SCALE * _SELU_ALPHA)), [x]
    )
