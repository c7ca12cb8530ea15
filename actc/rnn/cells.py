"""Cells. The built-in ones follow oneDNN's formulas, and are written as a user's would be."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from actc.nn import relu, sigmoid, tanh

Params = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    """`step(params, state, x)` gives `(state, y)` for one time step of a batch.

    `shapes(input_size, hidden_size)` gives a dict of parameter shapes. The state is one array of
    shape (batch, hidden_size), or a tuple of `states` such arrays.
    """

    step: Callable[[Params, Any, Any], tuple[Any, Any]]
    shapes: Callable[[int, int], dict[str, tuple[int, ...]]]
    states: int = 1


def _shapes(gates: int, biases: int, inputs: int, hidden: int) -> dict[str, tuple[int, ...]]:
    return {"w": (gates * hidden, inputs), "u": (gates * hidden, hidden), "b": (biases * hidden,)}


def _vanilla(activation: Callable[[Any], Any], p: Params, h: Any, x: Any) -> tuple[Any, Any]:
    h = activation(x @ p["w"].T + h @ p["u"].T + p["b"])
    return h, h


def lstm_gates(a: Any, c: Any) -> tuple[Any, Any]:
    i, f, g, o = np.split(a, 4, axis=-1)
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    return sigmoid(o) * tanh(c), c


def _lstm(p: Params, state: Any, x: Any) -> tuple[Any, Any]:
    h, c = lstm_gates(x @ p["w"].T + state[0] @ p["u"].T + p["b"], state[1])
    return (h, c), h


def _gru(p: Params, h: Any, x: Any) -> tuple[Any, Any]:
    both = 2 * h.shape[-1]
    a = x @ p["w"].T + p["b"]
    update, reset = map(sigmoid, np.split(a[:, :both] + h @ p["u"][:both].T, 2, axis=-1))
    h = update * h + (1 - update) * tanh(a[:, both:] + (reset * h) @ p["u"][both:].T)
    return h, h


def _linear_before_reset_gru(p: Params, h: Any, x: Any) -> tuple[Any, Any]:
    (x_u, x_r, x_o), (h_u, h_r, h_o) = (np.split(a, 3, axis=-1) for a in (x @ p["w"].T, h @ p["u"].T))
    b_u, b_r, b_o, b_inner = np.split(p["b"], 4)
    update, reset = sigmoid(x_u + h_u + b_u), sigmoid(x_r + h_r + b_r)
    h = update * h + (1 - update) * tanh(x_o + reset * (h_o + b_inner) + b_o)
    return h, h


CELLS = {
    "tanh": Cell(partial(_vanilla, tanh), partial(_shapes, 1, 1)),
    "relu": Cell(partial(_vanilla, relu), partial(_shapes, 1, 1)),
    "sigmoid": Cell(partial(_vanilla, sigmoid), partial(_shapes, 1, 1)),
    "lstm": Cell(_lstm, partial(_shapes, 4, 4), states=2),
    "gru": Cell(_gru, partial(_shapes, 3, 3)),
    "lbr_gru": Cell(_linear_before_reset_gru, partial(_shapes, 3, 4)),
}
