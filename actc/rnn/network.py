"""A recurrent network: its shape, its weights, and the checks on what it is given."""

from __future__ import annotations

import copy
import operator
import os
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from actc.frontend import dtypes, trees
from actc.frontend.substitution import substitute
from actc.frontend.trace import located
from actc.frontend.trace import state as tracing
from actc.frontend.traced import Traced
from actc.rnn.cells import CELLS, Cell, Params
from actc.rnn.layers import REVERSALS, Layout, layers_kernel

if TYPE_CHECKING:
    from actc.rnn.quantized import QuantizedNetwork

_SPAN_ELEMENTS = 1 << 20
"""A longer sequence runs in spans of about this many hidden values, to bound its temporaries."""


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
    ) -> None:
        self._describe(cell, input_size, hidden_size, num_layers, direction, batch_first)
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
    ) -> None:
        if not isinstance(cell, Cell) and cell not in CELLS:
            raise ValueError(f"the cell must be a Cell or one of {', '.join(CELLS)}, not {cell!r}")
        if direction not in REVERSALS:
            raise ValueError(f"the direction must be one of {', '.join(REVERSALS)}, not {direction!r}")
        sizes = tuple(map(operator.index, (input_size, hidden_size, num_layers)))
        if min(sizes) < 1:
            raise ValueError(f"input_size, hidden_size and num_layers must be at least 1, not {sizes}")
        self.cell, self.direction, self.batch_first = cell, direction, bool(batch_first)
        self.input_size, self.hidden_size, self.num_layers = sizes
        self._layout = Layout(
            cell if isinstance(cell, Cell) else CELLS[cell], self.hidden_size, direction, self.batch_first
        )

    @property
    def params(self) -> list[list[Params]]:
        """For each layer, for each of its directions, a dict of weights."""
        return self._params if tracing.trace is None else substitute(self._params)

    def _make_shapes(self) -> list[list[dict[str, tuple[int, ...]]]]:
        above = self.hidden_size * (2 if self.direction == "bidirectional" else 1)
        inputs = [self.input_size, *[above] * (self.num_layers - 1)]
        return [
            [self._layout.cell.shapes(size, self.hidden_size)] * len(REVERSALS[self.direction])
            for size in inputs
        ]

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
                name = trees.leaf_names(structure, "params")[at]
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
        if state is not None:
            state = tuple(map(as_array, state if count > 1 and type(state) in (tuple, list) else [state]))
            shape = (self.num_layers * len(REVERSALS[self.direction]), batch, self.hidden_size)
            if len(state) != count or any(part.shape != shape for part in state):
                raise ValueError(
                    located(
                        f"state must be {count} arrays of the shape {shape}, not {[part.shape for part in state]}"
                    )
                )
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
        if tracing.trace is None and x.shape[0] * x.shape[1] * self.hidden_size > _SPAN_ELEMENTS:
            y, state = _in_spans(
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
        self, calibration_x: Any, per_channel: bool = True, rounding: str = "nearest"
    ) -> QuantizedNetwork:
        """An int8 copy of an LSTM, for inference, with its scales taken from sample input."""
        from actc.rnn.quantized import calibrate

        return calibrate(self, calibration_x, per_channel, rounding)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the network to an .npz file, atomically."""
        from actc.rnn.storage import save

        save(self, path)

    def __repr__(self) -> str:
        cell = self.cell if isinstance(self.cell, str) else "custom"
        return f"{type(self).__name__}({cell!r}, {self.input_size}, {self.hidden_size}, {self.num_layers}, {self.direction!r})"


def _in_spans(
    layout: Layout, params: Any, x: np.ndarray, state: Any, lengths: Any
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Run each one-way stack of layers over one span of time after another."""
    steps, batch = x.shape[:2]
    if lengths is not None and not ((lengths >= 0) & (lengths <= steps)).all():
        raise ValueError(located("lengths must be from 0 to the number of time steps"))
    span, ways = max(1, _SPAN_ELEMENTS // (batch * layout.hidden_size)), REVERSALS[layout.direction]
    stacks = (
        [[at] for at in range(len(params))]
        if layout.direction == "bidirectional"
        else [list(range(len(params)))]
    )
    finals: dict[int, tuple[np.ndarray, ...]] = {}
    for layers in stacks:
        y: Any = None
        for way, reverse in enumerate(ways):
            rows = [layer * len(ways) + way for layer in layers]
            one_way, weights = (
                replace(layout, direction="reverse" if reverse else "forward"),
                [[params[at][way]] for at in layers],
            )
            carried = state and tuple(part[rows] for part in state)
            for start in range(0, steps, span)[:: -1 if reverse else 1]:
                part = x[start : start + span]
                left = None if lengths is None else np.clip(lengths.astype(np.int64) - start, 0, len(part))
                found, carried = layers_kernel(one_way, weights, part, carried, left)
                width, joined = found.shape[2], layout.direction != "sum"
                y = (
                    np.zeros((steps, batch, width * (len(ways) if joined else 1)), found.dtype)
                    if y is None
                    else y
                )
                y[start : start + span, :, way * width * joined :][:, :, :width] += found
            finals |= {row: tuple(part[at] for part in carried) for at, row in enumerate(rows)}
        x = y
    return x, tuple(np.stack(parts) for parts in zip(*(finals[row] for row in sorted(finals)), strict=True))
