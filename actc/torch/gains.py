"""Which calls of a patched module are quicker in actc. All others stay with PyTorch.

A wrapped call costs about 10 µs more than one of PyTorch's operators, and 70 µs more with its backward pass.
The sizes here are two to four times those where the two break even on Zen 3, with one thread or two.
`python benchmarks/run.py wrapped` races modules on both sides of them.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch


class _Least(NamedTuple):
    """The elements that a call needs, without and with a gradient."""

    inference: float
    training: float


_LEAST_ELEMENTS = {
    "mish": _Least(2**13, 2**14),
    **dict.fromkeys(("rms_norm", "offset_rms_norm"), _Least(2**15, 2**15)),
    **dict.fromkeys(("tanh", "softplus", "elu", "celu", "selu", "gelu_tanh"), _Least(2**14, 2**17)),
    **dict.fromkeys(("log_sigmoid", "softsign", "quick_gelu"), _Least(2**16, 2**17)),
    **dict.fromkeys(("gelu", "silu"), _Least(2**17, 2**18)),
    "sigmoid": _Least(2**17, 2**20),
    "prelu": _Least(math.inf, 2**17),
    # Both sides wait for memory, so actc gains only by reusing the pages of large results.
    **dict.fromkeys(("relu", "leaky_relu", "hard_tanh"), _Least(math.inf, 2**22)),
    **dict.fromkeys(("hard_swish", "hard_sigmoid"), _Least(math.inf, 2**22)),
    "layer_norm": _Least(2**18, math.inf),
}
_WIDEST_LAYER_NORM = 64
"""On longer rows PyTorch's one pass is quicker than the several that keep actc's digits."""
FEWEST_ELEMENTS = min(map(min, _LEAST_ELEMENTS.values()))
"""So that the smallest calls, where deciding costs most, are decided first."""
_IN_PLACE_PENALTY = 4
"""In place, actc's result must also be copied back."""
WRITTEN_OUT = frozenset(("NewGELUActivation", "FastGELUActivation", "AccurateGELUActivation"))
"""Each of these is eight of PyTorch's operators, so actc gains at any size."""
_FEW_STEPS, _FEW_ROWS, _SMALL_STATE = 4, 64, 128


def by_elements(kernel: str, module: Any, x: torch.Tensor) -> bool:
    inference, training = _LEAST_ELEMENTS[kernel]
    records = torch.is_grad_enabled() and (x.requires_grad or bool(module._parameters))
    least = training if records else inference
    if x.numel() < least or (kernel == "layer_norm" and x.size(-1) > _WIDEST_LAYER_NORM):
        return type(module).__name__ in WRITTEN_OUT
    return not vars(module).get("inplace") or x.numel() >= _IN_PLACE_PENALTY * max(inference, training)


def by_steps(module: Any, x: torch.Tensor) -> bool:
    """For an RNN, whose weights each call packs."""
    steps, batch = (x.shape[1], x.shape[0]) if module.batch_first else x.shape[:2]
    if module.hidden_size <= _SMALL_STATE:
        return steps >= _FEW_STEPS
    return steps >= 2 * _FEW_STEPS and steps * batch >= _FEW_ROWS
