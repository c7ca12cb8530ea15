"""A recurrent network: its shape, its weights, and the checks on what it is given."""

from __future__ import annotations

import copy
import operator
import os
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from actc.frontend.stand_ins.substitution import substitute
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.trace import located
from actc.frontend.tracing.trace import state as tracing
from actc.frontend.tracing.traced import Traced
from actc.rnn import quantized, storage
from actc.rnn.cells import CELLS, Cell, Params
from actc.rnn.layers import REVERSALS, Layout, layers_kernel
from actc.rnn.spans import SPAN_ELEMENTS, in_spans


def as_array(value: Any) -> Any:
    return value if type(value) is Traced else dtypes.as_array(value)


class Network:
    """Layers of a cell, in one or two directions. Weights start uniform in ±1/√hidden_size."""

    def __init__(
        self,
        cell: str | Cell,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        seed: int = 0,
        *,
        batch_first: bool = False,
        state_size: int | None = None,
    ) -> None:
        state_size = hidden_size if state_size is None else state_size
        self._describe(cell, input_size, hidden_size, num_layers, direction, batch_first, state_size)
        rng, bound = np.random.default_rng(seed), hidden_size**-0.5
        self._params: list[list[Params]] = [
            [
                {name: rng.uniform(-bound, bound, shape).astype(np.float32) for name, shape in shapes.items()}
                for shapes in layer
            ]
            for layer in self._make_shapes()
        ]

    @classmethod
    def _of_weights(cls, params: Any, cell: str | Cell, **description: Any) -> Self:
        """A network with these weights, which allocates none of its own first."""
        net = cls.__new__(cls)
        net._describe(cell, **description)
        net._params = net._checked_params(params)
        return net

    def _describe(
        self,
        cell: str | Cell,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        direction: str,
        batch_first: bool,
        state_size: int,
    ) -> None:
        if not isinstance(cell, Cell) and cell not in CELLS:
            raise ValueError(f"the cell must be a Cell or one of {', '.join(CELLS)}, not {cell!r}")
        if direction not in REVERSALS:
            raise ValueError(f"the direction must be one of {', '.join(REVERSALS)}, not {direction!r}")
        sizes = tuple(map(operator.index, (input_size, hidden_size, num_layers)))
        if min(sizes) < 1:
            raise ValueError(f"input_size, hidden_size and num_layers must be at least 1, not {sizes}")
        self.cell, self.direction = cell, direction
        self.input_size, self.hidden_size, self.num_layers = sizes
        self.state_size = operator.index(state_size)
        if self.state_size < 1:
            raise ValueError(f"state_size must be at least 1, not {state_size}")
        if self.state_size != self.hidden_size and cell not in ("tanh", "relu", "sigmoid", "lstm"):
            raise ValueError(
                "only an lstm or a cell of one gate can have a state_size other than hidden_size"
            )
        own_cell = cell if isinstance(cell, Cell) else CELLS[cell]
        self._layout = Layout(own_cell, self.hidden_size, direction, bool(batch_first), self.state_size)

    @property
    def batch_first(self) -> bool:
        return self._layout.batch_first

    @batch_first.setter
    def batch_first(self, value: bool) -> None:
        self._layout = replace(self._layout, batch_first=bool(value))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from before there was a `state_size` or an `order` has their defaults."""
        vars(self).update({"state_size": state["hidden_size"], **state})

    @property
    def params(self) -> list[list[Params]]:
        """For each layer, for each of its directions, a dict of weights."""
        return self._params if tracing.trace is None else substitute(self._params)

    def _make_shapes(self) -> list[list[dict[str, tuple[int, ...]]]]:
        above = self.hidden_size * (2 if self.direction == "bidirectional" else 1)
        inputs = [self.input_size, *[above] * (self.num_layers - 1)]
        shapes = [self._layout.cell.shapes(size, self.hidden_size) for size in inputs]
        if self.state_size != self.hidden_size:
            shapes = [layer | {"u": (layer["u"][0], self.state_size)} for layer in shapes]
        return [[layer] * len(REVERSALS[self.direction]) for layer in shapes]

    _shapes = cached_property(_make_shapes)

    def _fits(self, params: Any) -> bool:
        """A quick test for the usual case, in which `_checked_params` would change nothing."""
        try:
            return [
                [{name: type(w) is np.ndarray and w.shape for name, w in p.items()} for p in layer]
                for layer in params
            ] == self._shapes
        except (AttributeError, TypeError):
            return False

    def _checked_params(self, params: Any) -> list[list[Params]]:
        shapes, structure = trees.flatten(self._shapes, lambda node: type(node) is tuple)
        found = trees.leaves_like(structure, params)
        if found is None:
            raise ValueError(located(f"params must have the structure {trees.describe(structure)}"))
        found = [as_array(array) for array in found]
        for at, (array, shape) in enumerate(zip(found, shapes, strict=True)):
            if array.shape != shape:
                name = trees.leaf_names(structure, "params", "{}_{}")[at]
                raise ValueError(located(f"{name} must have the shape {shape}, not {array.shape}"))
        return trees.unflatten(structure, found)

    def _stored_type(self, name: str) -> str | None:
        """The type that a weight has in a file: "float" is any float, and None is any type at all."""
        return "float" if isinstance(self.cell, str) else None

    def _checked_inputs(self, x: Any, state: Any, lengths: Any) -> tuple[Any, Any, Any]:
        x, count = as_array(x), self._layout.cell.states
        if x.ndim != 3 or x.shape[2] != self.input_size:
            order = "batch, time" if self.batch_first else "time, batch"
            raise ValueError(located(f"x must have the shape ({order}, {self.input_size}), not {x.shape}"))
        batch = x.shape[0 if self.batch_first else 1]
        steps = x.shape[1 if self.batch_first else 0]
        if self.state_size != self.hidden_size and (steps != 1 or lengths is not None):
            raise ValueError(
                located("with a state_size other than hidden_size, x must have one step, and no lengths")
            )
        if state is not None:
            state = tuple(map(as_array, state if count > 1 and type(state) in (tuple, list) else [state]))
            rows = self.num_layers * len(REVERSALS[self.direction])
            wanted, given = [(rows, batch, width) for width in self._layout.widths], [x.shape for x in state]
            if given != wanted:
                raise ValueError(located(f"state must be {count} arrays of the shapes {wanted}, not {given}"))
        if lengths is not None:
            lengths = as_array(lengths)
            if lengths.shape != (batch,) or lengths.dtype.kind not in "iu":
                raise ValueError(
                    located(
                        f"lengths must be {batch} integers, not {lengths.dtype} of the shape {lengths.shape}"
                    )
                )
        return x, state, lengths

    def with_params(self, params: Any) -> Network:
        """The same network with other weights."""
        changed = copy.copy(self)
        changed._params = self._checked_params(params)
        return changed

    def __call__(self, x: Any, state: Any = None, lengths: Any = None) -> tuple[Any, Any]:
        """The outputs at each step, and the final state."""
        return self.apply(self.params, x, state, lengths)

    def apply(self, params: Any, x: Any, state: Any = None, lengths: Any = None) -> tuple[Any, Any]:
        """As calling the network, but pure in its weights, so that `grad` and `jit` work on it."""
        params = params if self._fits(params) else self._checked_params(params)
        x, state, lengths = self._checked_inputs(x, state, lengths)
        if tracing.trace is None and x.shape[0] * x.shape[1] * self.hidden_size > SPAN_ELEMENTS:
            y, state = in_spans(
                replace(self._layout, batch_first=False),
                params,
                x.swapaxes(0, int(self.batch_first)),
                state,
                lengths,
            )
            y = y.swapaxes(0, int(self.batch_first))
        else:
            y, state = layers_kernel(self._layout, params, x, state, lengths)
        return y, state if len(state) > 1 else state[0]

    def quantize(
        self,
        calibration_x: Any = None,
        per_channel: bool = True,
        rounding: str = "nearest",
        *,
        data_quantization: tuple[float, float] | None = None,
        weight_scales: Any = None,
        order: str = "shift_first",
    ) -> QuantizedNetwork:
        """An int8 copy of an LSTM, for inference, with scales that are given or taken from sample input."""
        if self.cell != "lstm":
            raise ValueError(f"only an lstm network can be quantised, not {self!r}")
        if (calibration_x is None) == (data_quantization is None):
            raise ValueError("quantize needs either calibration input or data_quantization=(scale, shift)")
        quantized.check_options(max(self.input_size, 2 * self.hidden_size, self.state_size), rounding, order)
        if data_quantization is None and self.state_size != self.hidden_size:
            raise ValueError("sample input says nothing of a state of another width; give data_quantization")
        if data_quantization is None:
            data = self._calibrated(quantized.checked_sample(as_array(calibration_x)))
        else:
            data = [quantized.checked_quantization(data_quantization, order)] * (self.num_layers + 2)

        def weights_of(p: Params, depth: int) -> Params:
            if weight_scales is None:
                scales = quantized.scales_of(p, per_channel)
            else:
                scales = quantized.checked_scales(weight_scales, 4 * self.hidden_size)
            down = [rounding == "down" and depth == 0, rounding == "down"]
            return quantized.weights_of(p, scales, data[depth], data[depth + 1], down)

        params = [[weights_of(p, depth) for p in layer] for depth, layer in enumerate(self.params)]
        made = QuantizedNetwork._of_weights(params, "lstm", **self._description(), order=order)
        made.output_quantization = tuple(data[-1].tolist())
        return made

    def _calibrated(self, sample: np.ndarray) -> list[np.ndarray]:
        def run_one(weights: Params, x: np.ndarray, way: str) -> np.ndarray:
            alone = self._description() | {"input_size": x.shape[2], "num_layers": 1, "direction": way}
            return Network._of_weights([[weights]], "lstm", **alone)(x)[0]

        return quantized.calibrate(self.params, self.direction, sample, self(sample)[0], run_one)

    def _description(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in storage.FIELDS}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the network to an .npz file, atomically."""
        name, custom = (self.cell, None) if isinstance(self.cell, str) else (None, self.cell)
        quantization = getattr(self, "output_quantization", None)
        order = getattr(self, "order", None)
        header = self._description() | {"cell": name, "output_quantization": quantization, "order": order}
        contents = storage.Contents.of(header, self.params)
        with storage.refusing_misfits(f"{self!r} cannot be saved"):
            _of_contents(contents, custom)
        storage.write(contents, path)

    def __repr__(self) -> str:
        cell = self.cell if isinstance(self.cell, str) else "custom"
        return f"{type(self).__name__}({cell!r}, {self.input_size}, {self.hidden_size}, {self.num_layers}, {self.direction!r})"


class QuantizedNetwork(Network):
    """What `Network.quantize` gives. `input_quantization` and `output_quantization` are each a
    scale and a shift."""

    output_quantization: tuple[float, float]
    order = "shift_first"

    def _describe(self, *args: Any, order: str, **kwargs: Any) -> None:
        super()._describe(*args, **kwargs)
        self.order, self._layout = order, replace(self._layout, cell=quantized.CELL_BY_ORDER[order])

    def _stored_type(self, name: str) -> str | None:
        return {"w": "int8", "u": "int8", "round_down": "bool"}.get(name, "float")

    @property
    def input_quantization(self) -> tuple[float, float]:
        scale, shift = self._params[0][0]["x_quantization"].tolist()
        return scale, shift

    @property
    def state_quantization(self) -> tuple[np.ndarray, np.ndarray]:
        """Scales and shifts, which broadcast against the hidden state."""
        return _state_quantization(self._params)

    def __call__(
        self,
        x: Any,
        state: Any = None,
        lengths: Any = None,
        dequantize: bool = True,
        *,
        dequantize_state: bool = True,
    ) -> tuple[Any, Any]:
        """The input and the hidden state are float32 or uint8, and come out as uint8 unless dequantised."""
        y, (h, c) = self.apply(self.params, x, state, lengths)
        y = y if dequantize else quantized.to_bytes(y, *self.output_quantization, self.order)
        h = h if dequantize_state else quantized.to_bytes(h, *_state_quantization(self.params), self.order)
        return y, (h, c)

    def apply(self, params: Any, x: Any, state: Any = None, lengths: Any = None) -> tuple[Any, Any]:
        x = as_array(x)
        if x.dtype == np.uint8:
            x, keep = quantized.to_float(x, *self.input_quantization), np.array([False, True])
            params = [[{**p, "round_down": p["round_down"] & keep} for p in params[0]], *params[1:]]
        if type(state) in (tuple, list) and state and as_array(state[0]).dtype == np.uint8:
            state = self._checked_inputs(x, state, lengths)[1]  # Or a wrong shape would broadcast.
            state = quantized.to_float(state[0], *_state_quantization(params)), state[1]
        return super().apply(params, x.astype(np.float32, copy=False), state, lengths)

    def quantize(self, *args: Any, **kwargs: Any) -> QuantizedNetwork:
        raise ValueError("the network is already quantised")


def _state_quantization(params: list[list[Params]]) -> tuple[Any, Any]:
    pairs = np.stack([p["h_quantization"] for layer in params for p in layer])
    return pairs[:, 0, None, None], pairs[:, 1, None, None]


def _check_types(net: Network) -> None:
    for depth, layer in enumerate(net._params):
        for way, weights in enumerate(layer):
            for name, weight in weights.items():
                wanted = net._stored_type(name)
                fits = (
                    dtypes.is_float(weight.dtype)
                    if wanted == "float"
                    else wanted in (None, weight.dtype.name)
                )
                if not fits:
                    raise ValueError(f"the weight {depth}/{way}/{name} must be {wanted}, not {weight.dtype}")


def _of_contents(contents: storage.Contents, cell: Cell | None) -> Network:
    """The network that a file's contents describe. `save` asks too, so it writes only what loads."""
    header = contents.checked_header(cell)
    quantization = header["output_quantization"]
    description = {name: header[name] for name in (*storage.FIELDS, *["order"] * bool(quantization))}
    net = (QuantizedNetwork if quantization else Network)._of_weights(
        contents.params(), cell or header["cell"], **description
    )
    _check_types(net)
    if isinstance(net, QuantizedNetwork):
        net.output_quantization = tuple(quantization)
    return net


def load(path: str | os.PathLike[str], cell: Cell | None = None) -> Network:
    """Read a network that `save` wrote. One with a cell of your own needs that `cell`."""
    contents = storage.read(path)
    with storage.refusing_misfits(f"{path} cannot be loaded"):
        return _of_contents(contents, cell)
