"""int8 LSTM inference, following oneDNN.

Data is `q = saturate_u8(round(scale * x + shift))`, weights are s8, and a gate is
`sum((q - shift) * w) / (scale * weight_scale) + b`. The cell state and the biases stay float32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from actc.frontend.elementwise import elementwise
from actc.rnn.cells import CELLS, Cell, Params, lstm_gates

_LONGEST_SUM = 2**31 // (255 * 128)


def _centred(x: Any, quantization: Any, down: Any = False) -> Any:
    """q - shift. Rounding to nearest gives back the q that a dequantised value came from."""
    scale, shift = quantization[0], quantization[1]
    level = x * scale + shift
    return np.fmin(np.fmax(np.where(down, np.floor(level), np.rint(level)), 0), 255) - shift


def _gates(x: Any, weights: Any, quantization: Any, weight_scale: Any, down: Any = False) -> Any:
    data = _centred(x, quantization, down).astype(np.int16)
    exact = data.astype(np.int32) @ weights.astype(np.int32).T
    return exact.astype(np.float32) * (1 / (quantization[0] * weight_scale))


def _step(p: Params, state: Any, x: Any) -> tuple[Any, Any]:
    from_x = _gates(x, p["w"], p["x_quantization"], p["weight_scale"], p["round_down"][0])
    h, c = lstm_gates(
        from_x + _gates(state[0], p["u"], p["h_quantization"], p["weight_scale"]) + p["b"], state[1]
    )
    h = _centred(h, p["h_quantization"], p["round_down"][1]) / p["h_quantization"][0]
    return (h, c), h


def _shapes(inputs: int, hidden: int) -> dict[str, tuple[int, ...]]:
    extra = {
        "weight_scale": (4 * hidden,),
        "x_quantization": (2,),
        "h_quantization": (2,),
        "round_down": (2,),
    }
    return CELLS["lstm"].shapes(inputs, hidden) | extra


CELL = Cell(_step, _shapes, states=2)
to_float = elementwise(lambda q, scale, shift: (q.astype(np.float32) - shift) / scale)
to_bytes = elementwise(lambda y, scale, shift: (_centred(y, (scale, shift)) + shift).astype(np.uint8))


def _quantization(*samples: np.ndarray) -> np.ndarray:
    """The scale, and a whole shift so that zero is exact, which span the samples."""
    low, high = min(0, *(float(x.min()) for x in samples)), max(0, *(float(x.max()) for x in samples))
    scale = 255 / (high - low) if high - low > 1e-30 else 1
    return np.array([scale, round(-low * scale)], np.float32)


def checked_sample(sample: np.ndarray, input_size: int, hidden_size: int, rounding: str) -> np.ndarray:
    if rounding not in ("nearest", "down"):
        raise ValueError(f"rounding must be 'nearest' or 'down', not {rounding!r}")
    sample = sample.astype(np.float32)
    if not sample.size or not np.isfinite(sample).all():
        raise ValueError("the calibration input must be finite, and not empty")
    if max(input_size, 2 * hidden_size) > _LONGEST_SUM:
        raise ValueError(f"sums of more than {_LONGEST_SUM} terms could overflow int32")
    return sample


def calibrate(
    layers: list[list[Params]],
    direction: str,
    sample: np.ndarray,
    final: np.ndarray,
    run_one: Callable[[Params, np.ndarray, str], np.ndarray],
    per_channel: bool,
    rounding: str,
) -> tuple[list[list[Params]], tuple[float, float]]:
    """The int8 weights, and the output's scale and shift.

    `final` is the float network's output on the sample, and `run_one` runs one direction of a layer.
    """
    ways = ["reverse"] if direction == "reverse" else ["forward", "reverse"]
    inputs, source, params = [sample] * len(layers[0]), _quantization(sample), list[list[Params]]()
    for depth, layer in enumerate(layers):
        outputs = [run_one(weights, x, way) for weights, x, way in zip(layer, inputs, ways, strict=False)]
        hidden, down = (
            _quantization(*outputs),
            np.array([rounding == "down" and depth == 0, rounding == "down"]),
        )
        params.append(
            [
                _weights(p, per_channel)
                | {"x_quantization": source, "h_quantization": hidden, "round_down": down}
                for p in layer
            ]
        )
        inputs, source = (
            [np.concatenate(outputs, -1)] * 2 if direction == "bidirectional" else outputs,
            hidden,
        )
    scale, shift = (_quantization(final) if direction == "sum" else source).tolist()
    return params, (scale, shift)


def _weights(p: Params, per_channel: bool) -> Params:
    largest = np.maximum(abs(p["w"]).max(1), abs(p["u"]).max(1))
    largest = largest if per_channel else np.full_like(largest, largest.max())
    scale = (127 / np.where(largest > 1e-30, largest, 1)).astype(np.float32)
    weights = {name: np.rint(p[name] * scale[:, None]).astype(np.int8) for name in "wu"}
    return weights | {"b": p["b"].astype(np.float32), "weight_scale": scale}
