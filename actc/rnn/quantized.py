"""int8 LSTM inference, following oneDNN.

Data is `q = saturate_u8(round(scale * x + shift))`, weights are s8, and a gate is
`sum((q - shift) * w) / (scale * weight_scale) + b`. The cell state and the biases stay float32.
The sums multiply bytes, and then take off the shift's whole part, so they are exact. The rest of it is in the stored bias.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from actc.frontend.elementwise import elementwise
from actc.rnn.cells import CELLS, Cell, Params, lstm_gates

_LONGEST_SUM = 2**31 // (255 * 128)
ORDERS = ("shift_first", "round_first")


def _codes(x: Any, quantization: Any, order: str, down: Any = False) -> Any:
    """q, as floats. Rounding to nearest gives back the q that a dequantised value came from."""
    scale, shift = quantization[0], quantization[1]
    level = x * scale + shift if order == "shift_first" else x * scale
    whole = np.where(down, np.floor(level), np.rint(level))
    return np.fmin(np.fmax(whole if order == "shift_first" else whole + shift, 0), 255)


def _whole_part(shift: Any) -> Any:
    return np.clip(np.rint(shift), 0, 255)


def _gates(x: Any, weights: Any, quantization: Any, weight_scale: Any, order: str, down: Any = False) -> Any:
    data, wide = _codes(x, quantization, order, down).astype(np.uint8), weights.astype(np.int32)
    of_shift = _whole_part(quantization[1]).astype(np.int32) * wide.sum(1, np.int32)
    exact = data.astype(np.int32) @ wide.T - of_shift
    return exact.astype(np.float32) * (1 / (quantization[0] * weight_scale))


def _step(p: Params, state: Any, x: Any, order: str = "shift_first") -> tuple[Any, Any]:
    hidden, scale = p["h_quantization"], p["weight_scale"]
    from_x = _gates(x, p["w"], p["x_quantization"], scale, order, p["round_down"][0])
    h, c = lstm_gates(from_x + _gates(state[0], p["u"], hidden, scale, order) + p["b"], state[1])
    h = (_codes(h, hidden, order, p["round_down"][1]) - hidden[1]) / hidden[0]
    return (h, c), h


def _shapes(inputs: int, hidden: int) -> dict[str, tuple[int, ...]]:
    extra = {
        "weight_scale": (4 * hidden,),
        "x_quantization": (2,),
        "h_quantization": (2,),
        "round_down": (2,),
    }
    return CELLS["lstm"].shapes(inputs, hidden) | extra


CELL_BY_ORDER = {order: Cell(partial(_step, order=order), _shapes, states=2) for order in ORDERS}
to_float = elementwise(lambda q, scale, shift: (q.astype(np.float32) - shift) / scale)
to_bytes = elementwise(lambda y, scale, shift, order: _codes(y, (scale, shift), order).astype(np.uint8))


def _quantization(*samples: np.ndarray) -> np.ndarray:
    """The scale, and a whole shift so that zero is exact, which span the samples."""
    low, high = min(0, *(float(x.min()) for x in samples)), max(0, *(float(x.max()) for x in samples))
    scale = 255 / (high - low) if high - low > 1e-30 else 1
    return np.array([scale, round(-low * scale)], np.float32)


def check_options(longest_sum: int, rounding: str, order: str) -> None:
    if rounding not in ("nearest", "down"):
        raise ValueError(f"rounding must be 'nearest' or 'down', not {rounding!r}")
    if order not in ORDERS:
        raise ValueError(f"order must be 'shift_first' or 'round_first', not {order!r}")
    if longest_sum > _LONGEST_SUM:
        raise ValueError(f"sums of more than {_LONGEST_SUM} terms could overflow int32")


def checked_quantization(given: Any, order: str) -> np.ndarray:
    pair = np.asarray(given, np.float32)
    if pair.shape != (2,) or not np.isfinite(pair).all() or pair[0] <= 0:
        raise ValueError(f"data_quantization must be a positive scale and a shift, not {given!r}")
    if order == "round_first" and pair[1] % 1:
        raise ValueError(f"a shift that is added after rounding must be whole, not {pair[1]}")
    return pair


def checked_sample(sample: np.ndarray) -> np.ndarray:
    sample = sample.astype(np.float32)
    if not sample.size or not np.isfinite(sample).all():
        raise ValueError("the calibration input must be finite, and not empty")
    return sample


def calibrate(
    layers: list[list[Params]],
    direction: str,
    sample: np.ndarray,
    final: np.ndarray,
    run_one: Callable[[Params, np.ndarray, str], np.ndarray],
) -> list[np.ndarray]:
    """The quantization of the input, of each layer's hidden state, and of the output.

    `final` is the float network's output on the sample, and `run_one` runs one direction of a layer.
    """
    ways = ["reverse"] if direction == "reverse" else ["forward", "reverse"]
    inputs, found = [sample] * len(layers[0]), [_quantization(sample)]
    for layer in layers:
        outputs = [run_one(weights, x, way) for weights, x, way in zip(layer, inputs, ways, strict=False)]
        found.append(_quantization(*outputs))
        inputs = [np.concatenate(outputs, -1)] * 2 if direction == "bidirectional" else outputs
    return [*found, _quantization(final) if direction == "sum" else found[-1]]


def scales_of(p: Params, per_channel: bool) -> np.ndarray:
    largest = np.maximum(abs(p["w"]).max(1), abs(p["u"]).max(1))
    largest = largest.astype(np.promote_types(largest.dtype, np.float32))
    largest = largest if per_channel else np.full_like(largest, largest.max())
    return (127 / np.where(largest > 1e-30, largest, 1)).astype(np.float32)


def checked_scales(given: Any, channels: int) -> np.ndarray:
    scales = np.asarray(given, np.float32).ravel()
    if scales.size not in (1, channels) or not (np.isfinite(scales) & (scales > 0)).all():
        raise ValueError(f"weight_scales must be 1 or {channels} positive numbers, not {given!r}")
    return np.full(channels, scales)


def weights_of(p: Params, scales: np.ndarray, source: np.ndarray, hidden: np.ndarray, down: Any) -> Params:
    """One direction of one layer, whose input has the quantization `source`."""
    weights = {name: np.rint(p[name] * scales[:, None]).clip(-128, 127).astype(np.int8) for name in "wu"}
    bias = p["b"].astype(np.float64)
    for name, (scale, shift) in (("w", source), ("u", hidden)):
        bias -= (shift - _whole_part(shift)) * weights[name].sum(1) / (scale * scales)
    return weights | {
        "b": bias.astype(np.float32),
        "weight_scale": scales,
        "x_quantization": source,
        "h_quantization": hidden,
        "round_down": np.array(down),
    }
