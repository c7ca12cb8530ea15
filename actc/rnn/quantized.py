"""int8 LSTM inference, following oneDNN.

Data is `q = saturate_u8(round(scale * x + shift))`, weights are s8, and a gate is
`sum((q - shift) * w) / (scale * weight_scale) + b`. The cell state and the biases stay float32.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from actc.frontend.elementwise import elementwise
from actc.rnn.cells import CELLS, Cell, Params, lstm_gates
from actc.rnn.network import Network, as_array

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


_CELL = Cell(_step, _shapes, states=2)
_to_float = elementwise(lambda q, scale, shift: (q.astype(np.float32) - shift) / scale)
_to_bytes = elementwise(lambda y, scale, shift: (_centred(y, (scale, shift)) + shift).astype(np.uint8))


class QuantizedNetwork(Network):
    """What `Network.quantize` gives. `input_quantization` and `output_quantization` are each a
    scale and a shift."""

    output_quantization: tuple[float, float]

    def _describe(self, *args: Any, **kwargs: Any) -> None:
        super()._describe(*args, **kwargs)
        self._layout = replace(self._layout, cell=_CELL)

    def _stored_type(self, name: str) -> str | None:
        return {"w": "int8", "u": "int8", "round_down": "bool"}.get(name, "float")

    @property
    def input_quantization(self) -> tuple[float, float]:
        scale, shift = self._params[0][0]["x_quantization"].tolist()
        return scale, shift

    def __call__(
        self, x: Any, state: Any = None, lengths: Any = None, dequantize: bool = True
    ) -> tuple[Any, Any]:
        """Takes float32, or uint8 in `input_quantization`. Without `dequantize`, gives uint8."""
        y, state = self.apply(self.params, x, state, lengths)
        return y if dequantize else _to_bytes(y, *self.output_quantization), state

    def apply(self, params: Any, x: Any, state: Any = None, lengths: Any = None) -> tuple[Any, Any]:
        x = as_array(x)
        if x.dtype == np.uint8:
            x, keep = _to_float(x, *self.input_quantization), np.array([False, True])
            params = [[{**p, "round_down": p["round_down"] & keep} for p in params[0]], *params[1:]]
        return super().apply(params, x.astype(np.float32, copy=False), state, lengths)

    def quantize(
        self, calibration_x: Any, per_channel: bool = True, rounding: str = "nearest"
    ) -> QuantizedNetwork:
        raise ValueError("the network is already quantised")


def _quantization(*samples: np.ndarray) -> np.ndarray:
    """The scale, and a whole shift so that zero is exact, which span the samples."""
    low, high = min(0, *(float(x.min()) for x in samples)), max(0, *(float(x.max()) for x in samples))
    scale = 255 / (high - low) if high - low > 1e-30 else 1
    return np.array([scale, round(-low * scale)], np.float32)


def calibrate(net: Network, sample: Any, per_channel: bool, rounding: str) -> QuantizedNetwork:
    if net.cell != "lstm":
        raise ValueError(f"only an lstm network can be quantised, not {net!r}")
    if rounding not in ("nearest", "down"):
        raise ValueError(f"rounding must be 'nearest' or 'down', not {rounding!r}")
    sample = as_array(sample).astype(np.float32)
    if not sample.size or not np.isfinite(sample).all():
        raise ValueError("the calibration input must be finite, and not empty")
    if max(net.input_size, 2 * net.hidden_size) > _LONGEST_SUM:
        raise ValueError(f"sums of more than {_LONGEST_SUM} terms could overflow int32")
    final = net(sample)[0]
    inputs, source, params = [sample] * len(net.params[0]), _quantization(sample), list[list[Params]]()
    for depth, layer in enumerate(net.params):
        outputs = [
            Network("lstm", x.shape[2], net.hidden_size, 1, way, batch_first=net.batch_first).apply(
                [[weights]], x
            )[0]
            for x, weights, way in zip(
                inputs,
                layer,
                ["reverse"] if net.direction == "reverse" else ["forward", "reverse"],
                strict=False,
            )
        ]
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
            [np.concatenate(outputs, -1)] * 2 if net.direction == "bidirectional" else outputs,
            hidden,
        )
    made = QuantizedNetwork._of_weights(
        params,
        "lstm",
        input_size=net.input_size,
        hidden_size=net.hidden_size,
        num_layers=net.num_layers,
        direction=net.direction,
        batch_first=net.batch_first,
    )
    scale, shift = (_quantization(final) if net.direction == "sum" else source).tolist()
    made.output_quantization = scale, shift
    return made


def _weights(p: Params, per_channel: bool) -> Params:
    largest = np.maximum(abs(p["w"]).max(1), abs(p["u"]).max(1))
    largest = largest if per_channel else np.full_like(largest, largest.max())
    scale = (127 / np.where(largest > 1e-30, largest, 1)).astype(np.float32)
    weights = {name: np.rint(p[name] * scale[:, None]).astype(np.int8) for name in "wu"}
    return weights | {"b": p["b"].astype(np.float32), "weight_scale": scale}
