"""Networks from PyTorch's RNN, LSTM and GRU."""

from __future__ import annotations

from typing import Any

import numpy as np

from actc.rnn.cells import Params
from actc.rnn.network import Network

CELL_OF_MODE = {"RNN_TANH": "tanh", "RNN_RELU": "relu", "LSTM": "lstm", "GRU": "lbr_gru"}


def convert_weights(cell: str, w: Any, u: Any, b_w: Any = None, b_u: Any = None) -> Params:
    """One direction's weights, from PyTorch's. It works on traced arrays too."""
    if b_w is None:
        b_w = b_u = np.zeros_like(w[:, 0])
    if cell != "lbr_gru":
        return {"w": w, "u": u, "b": b_w + b_u}

    def reordered(gates: Any) -> list[Any]:
        reset, update, output = np.split(gates, 3)
        return [update, reset, output]

    b = [*reordered(b_w + b_u)[:2], reordered(b_w)[2], reordered(b_u)[2]]
    return {"w": np.concatenate(reordered(w)), "u": np.concatenate(reordered(u)), "b": np.concatenate(b)}


def _refresh_weights(module: Any) -> None:
    """Pruning and weight norms make the weights before each call. In training, a spectral norm would also step."""
    was_training, module.training = module.training, False
    try:
        for hook in module._forward_pre_hooks.values():
            if any(kind.__module__.startswith("torch.nn.utils.") for kind in type(hook).__mro__):
                hook(module, ())
    finally:
        module.training = was_training


def from_torch(module: Any) -> Network:
    """A network with a copy of the weights of a `torch.nn.RNN`, `LSTM` or `GRU`."""
    cell = CELL_OF_MODE.get(getattr(module, "mode", ""))
    if cell is None or not hasattr(module, "all_weights"):
        raise TypeError(f"from_torch takes a torch.nn.RNN, LSTM or GRU, not {type(module).__name__}")
    for option in ("proj_size", "dropout"):
        if getattr(module, option):
            raise ValueError(
                f"actc.rnn has no {option}, and the module has {option}={getattr(module, option)}"
            )
    _refresh_weights(module)
    direction, ways = ("bidirectional", 2) if module.bidirectional else ("forward", 1)
    net = Network(
        cell,
        module.input_size,
        module.hidden_size,
        module.num_layers,
        direction,
        batch_first=module.batch_first,
    )

    def copied(weight: Any) -> np.ndarray:
        weight = weight.detach().cpu()
        return (weight if weight.element_size() >= 4 else weight.float()).numpy().copy()

    flat = [convert_weights(cell, *map(copied, weights)) for weights in module.all_weights]
    return net.with_params([flat[at : at + ways] for at in range(0, len(flat), ways)])
