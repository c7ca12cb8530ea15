"""Gives a model's activations, norms and RNNs a `forward` that runs actc's kernels.

The modules themselves stay, so parameters, hooks and the `state_dict` are untouched.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from actc import nn
from actc.frontend.elementwise import elementwise
from actc.frontend.kernel import jit
from actc.rnn.cells import CELLS
from actc.rnn.conversion import CELL_OF_MODE, convert_weights
from actc.rnn.layers import Layout, run_layers
from actc.torch import gains
from actc.torch.autograd import in_forward_mode
from actc.torch.gains import FEWEST_ELEMENTS, WRITTEN_OUT
from actc.torch.operator import wrap

Tensor = torch.Tensor
Forward = Callable[..., Any]
_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def _softplus(x: Any, beta: Any, threshold: Any) -> Any:
    return np.where(x * beta > threshold, x, nn.softplus(x * beta) / beta)


def _hard_tanh(x: Any, low: Any, high: Any) -> Any:
    return np.where(x <= low, low, np.where(x >= high, high, x))


def _offset_rms_norm(x: Any, weight: Any, eps: Any) -> Any:
    return nn.rms_norm(x, 1 + weight, eps)


def _prelu_by_channel(x: Any, weight: Any) -> Any:
    return nn.prelu(x, weight.reshape(-1, *[1] * (x.ndim - 2)))


def _quick_gelu(x: Any) -> Any:
    return nn.silu(1.702 * x) / 1.702


def _recurrent(
    mode: str, ways: int, batch_first: bool, biased: bool, x: Any, h: Any, c: Any, *weights: Any
) -> Any:
    cell, each = CELL_OF_MODE[mode], 4 if biased else 2
    flat = [convert_weights(cell, *weights[at : at + each]) for at in range(0, len(weights), each)]
    layout = Layout(
        CELLS[cell], weights[1].shape[1], "bidirectional" if ways == 2 else "forward", batch_first
    )
    state = None if h is None else (h,) if c is None else (h, c)
    y, final = run_layers(layout, [flat[at : at + ways] for at in range(0, len(flat), ways)], x, state, None)
    return y, *final


_KERNELS = {
    **{name: wrap(getattr(nn, name)) for name in nn.__all__},
    "softplus": wrap(elementwise(_softplus)),
    "hard_tanh": wrap(elementwise(_hard_tanh)),
    "prelu": wrap(_prelu_by_channel),
    "quick_gelu": wrap(elementwise(_quick_gelu)),
    "offset_rms_norm": wrap(_offset_rms_norm),
    "recurrent": wrap(jit(_recurrent, static_argnums=(1,))),
}

# For each class, the kernel's name and its further arguments, from the module.
_ACTIVATIONS: dict[str, Callable[[Any], tuple[Any, ...]]] = {
    **{
        name: lambda _, kernel=kernel: (kernel,)
        for kernel, names in {
            "relu": "ReLU",
            "sigmoid": "Sigmoid",
            "log_sigmoid": "LogSigmoid",
            "silu": "SiLU SiLUActivation",
            "tanh": "Tanh",
            "hard_sigmoid": "Hardsigmoid",
            "hard_swish": "Hardswish",
            "softsign": "Softsign",
            "mish": "Mish MishActivation",
            "selu": "SELU",
            "gelu": "GELUActivation",
            "gelu_tanh": "NewGELUActivation FastGELUActivation AccurateGELUActivation GELUTanh PytorchGELUTanh",
            "quick_gelu": "QuickGELUActivation",
        }.items()
        for name in names.split()
    },
    "GELU": lambda m: ("gelu_tanh" if m.approximate == "tanh" else "gelu",),
    "LeakyReLU": lambda m: ("leaky_relu", float(m.negative_slope)),
    "ELU": lambda m: ("elu", float(m.alpha)),
    "CELU": lambda m: ("celu", float(m.alpha)),
    "Softplus": lambda m: ("softplus", float(m.beta), float(m.threshold)),
    **dict.fromkeys(("Hardtanh", "ReLU6"), lambda m: ("hard_tanh", float(m.min_val), float(m.max_val))),
}


def _suits(x: Any, *others: Any) -> bool:
    """Whether actc takes the call. PyTorch's own operator takes other devices and odd inputs.

    It also takes calls under autocast, whose types it chooses, and in forward mode.
    """
    if torch.is_autocast_enabled("cpu") or in_forward_mode():
        return False
    if not (isinstance(x, Tensor) and x.is_cpu and x.layout is torch.strided and not x.is_nested):
        return False
    dtype = x.dtype
    return dtype in _FLOATS and all([t is None or (t.is_cpu and t.dtype is dtype) for t in others])


def _activation(module: Any, input: Any) -> Any:
    kind = type(module)
    if type(input) is Tensor and input.numel() < FEWEST_ELEMENTS and kind.__name__ not in WRITTEN_OUT:
        # Skipping `torch.nn.functional` pays for this test, where the operator is quick enough to show it.
        return input.relu() if kind is torch.nn.ReLU and not module.inplace else kind.forward(module, input)
    name, *options = _ACTIVATIONS[kind.__name__](module)
    if not (isinstance(input, Tensor) and gains.by_elements(name, module, input) and _suits(input)):
        return type(module).forward(module, input)
    if not vars(module).get("inplace"):
        return _KERNELS[name](input, *options)
    return input.copy_(_KERNELS[name](input.clone() if input.requires_grad else input, *options))


def _prelu(module: Any, input: Any) -> Any:
    is_ours = (
        isinstance(input, Tensor)
        and gains.by_elements("prelu", module, input)
        and _suits(input, module.weight)
    )
    if not is_ours or input.ndim < 2 or module.weight.numel() not in (1, input.shape[1]):
        return type(module).forward(module, input)
    return _KERNELS["prelu"](input, module.weight)


def _norm(name: str, module: Any, *args: Any, **kwargs: Any) -> Any:
    (input,) = args or kwargs.values()  # Each class has its own name for it.
    if not (
        isinstance(input, Tensor)
        and input.numel() >= FEWEST_ELEMENTS
        and gains.by_elements(name, module, input)
    ):
        if name == "layer_norm" and type(input) is Tensor:  # As for `ReLU`.
            return torch.layer_norm(input, module.normalized_shape, module.weight, module.bias, module.eps)
        return type(module).forward(module, input)
    weights = (module.weight, module.bias) if name == "layer_norm" else (module.weight,)
    own = vars(module)  # A module is slow to say that it lacks an attribute.
    shape = own.get("normalized_shape") or weights[0].shape
    if not _suits(input, *weights) or not input.ndim or (input.shape[-1],) != tuple(shape):
        return type(module).forward(module, input)
    eps = own["variance_epsilon"] if "variance_epsilon" in own else module.eps
    return _KERNELS[name](
        input,
        *weights,
        float(torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps if eps is None else eps),
    )


def _rnn(module: Any, input: Any, hx: Any = None) -> Any:
    if not (isinstance(input, Tensor) and input.ndim == 3 and gains.by_steps(module, input)):
        return type(module).forward(module, input, hx)
    weights = [weight for direction in module.all_weights for weight in direction]
    states = hx if isinstance(hx, tuple | list) else (hx, None)
    if not _suits(input, *weights, *states) or (module.training and module.dropout):
        return type(module).forward(module, input, hx)
    module.check_input(input, None)
    if hx is not None:
        module.check_forward_args(input, hx, None)
    y, *final = _KERNELS["recurrent"](
        module.mode, 1 + module.bidirectional, module.batch_first, module.bias, input, *states, *weights
    )
    return y, tuple(final) if module.mode == "LSTM" else final[0]


@cache
def _rms_norm_variant(kind: type) -> str | None:
    """Each model in transformers has its own RMS norm class, so its formula is found by trying it."""
    x, weight = torch.linspace(-1, 3, 16).view(2, 8), torch.linspace(0.5, 2, 8)
    try:
        with torch.no_grad():
            probe = kind(8, eps=0.25)
            probe.weight.copy_(weight)
            found, plain = probe(x), x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 0.25)
            simple = kind.forward.__code__.co_argcount == 2 and set(vars(probe)) - set(
                vars(torch.nn.Module())
            ) <= {"eps", "variance_epsilon"}
    except Exception:  # It takes other arguments, so it is some other norm.
        return None
    variants = {"rms_norm": plain * weight, "offset_rms_norm": plain * (1 + weight)}
    return next(
        (name for name, y in variants.items() if simple and torch.allclose(found, y, atol=1e-5)), None
    )


def _forward_for(module: Any) -> Forward | None:
    kind = type(module)
    name, own = kind.__name__, kind.__module__.startswith("torch.nn.modules.")
    if "forward" in vars(module) or not (own or kind.__module__.startswith("transformers.")):
        return None
    if name in _ACTIVATIONS and (own or kind.__module__ == "transformers.activations"):
        return _activation
    if own and name in ("LayerNorm", "RMSNorm") and len(module.normalized_shape) == 1:
        return partial(_norm, "layer_norm" if name == "LayerNorm" else "rms_norm")
    if own:
        return (
            _prelu
            if name == "PReLU"
            else _rnn
            if name in ("RNN", "LSTM", "GRU") and not module.proj_size
            else None
        )
    variant = name.endswith(("RMSNorm", "T5LayerNorm")) and _rms_norm_variant(kind)
    return partial(_norm, variant) if variant else None


def _bind(module: Any, forward: Forward) -> None:
    """`forward` holds its module, so a copy of the module needs a `forward` of its own.

    `copy`, `pickle` and `DataParallel` look up their methods on the instance, so the class can stay.
    """
    module.forward = partial(forward, module)
    module.__reduce_ex__ = partial(_reduce, module, forward)
    module._replicate_for_data_parallel = partial(_replicate, module, forward)


def _drop_bindings(state: dict[str, Any], forward: Forward) -> bool:
    """Undo `_bind` in a copy of a module's attributes. False if the user had changed `forward`."""
    del state["__reduce_ex__"], state["_replicate_for_data_parallel"]
    present = state.get("forward")
    is_ours = isinstance(present, partial) and present.func is partial(forward).func  # Partials flatten.
    if is_ours:
        del state["forward"]
    return is_ours


def _new_patched(kind: type[torch.nn.Module], forward: Forward) -> torch.nn.Module:
    """An empty module for `copy` or `pickle` to fill. Pickled models name this function."""
    module = kind.__new__(kind)
    _bind(module, forward)
    return module


def _reduce(module: Any, forward: Forward, protocol: int) -> tuple[Any, ...]:
    state = dict(module.__getstate__())
    if _drop_bindings(state, forward):
        return _new_patched, (type(module), forward), state
    return object.__new__, (type(module),), state


def _replicate(module: Any, forward: Forward) -> torch.nn.Module:
    replica = type(module)._replicate_for_data_parallel(module)
    if _drop_bindings(vars(replica), forward):
        _bind(replica, forward)
    return replica


def patch(model: torch.nn.Module) -> list[str]:
    """Swap a model's activations, norms and RNNs for actc's, in place, and give their names."""
    swapped: list[str] = []
    for name, module in model.named_modules():
        if forward := _forward_for(module):
            _bind(module, forward)
            swapped.append(name)
    return swapped


def unpatch(model: torch.nn.Module) -> list[str]:
    """Undo `patch`, in place, and give the names of the modules that it had changed."""
    restored: list[str] = []
    for name, module in model.named_modules():
        binding = vars(module).get("__reduce_ex__")
        if isinstance(binding, partial) and binding.func is _reduce:
            _drop_bindings(vars(module), binding.args[1])
            restored.append(name)
    return restored
