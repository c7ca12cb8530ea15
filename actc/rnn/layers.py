"""The program that runs layers of a cell over a batch of sequences."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from actc.dialects.symbolic import expr, symbol
from actc.frontend.calls.arguments import Arguments
from actc.frontend.calls.program import Program
from actc.frontend.functions.regions import inline
from actc.frontend.index_programs import scan
from actc.frontend.kernel import Kernel
from actc.frontend.numpy import call
from actc.frontend.tracing import dtypes, trees
from actc.frontend.tracing.operands import lift
from actc.frontend.tracing.trace import current, located
from actc.rnn.cells import Cell

REVERSALS = {
    "forward": (False,),
    "reverse": (True,),
    "concat": (False, True),
    "sum": (False, True),
    "bidirectional": (False, True),
}
BAD_LENGTHS = "lengths must be from 0 to the number of time steps"


@dataclass(frozen=True)
class Layout:
    cell: Cell
    hidden_size: int
    direction: str
    batch_first: bool = False
    state_size: int | None = None

    @property
    def widths(self) -> list[int]:
        """Of the parts of the first state. Only the hidden one, which comes first, can differ."""
        return [self.state_size or self.hidden_size, *[self.hidden_size] * (self.cell.states - 1)]


def _run_cell(
    layout: Layout, params: Any, x: Any, start: tuple[Any, ...], valid: Any, reverse: bool
) -> tuple[Any, Any]:
    cell = layout.cell

    def step(state: tuple[Any, ...], inputs: Any) -> tuple[Any, Any]:
        row, live = inputs
        new, y = inline(cell.step, (params, state if cell.states > 1 else state[0], row))
        pairs = list(zip(new if type(new) in (tuple, list) else (new,), state, strict=True))
        if any(dtypes.is_float(part.dtype) and not dtypes.is_inexact(old.dtype) for part, old in pairs):
            raise TypeError(
                located("the cell's state is of integers, and its step gives floats", "Pass floats.")
            )
        new = tuple(part.astype(old.dtype) for part, old in pairs)
        if live is None:
            return new, y
        kept = tuple(np.where(live[:, None], a, b) for a, b in zip(new, state, strict=True))
        return kept, np.where(np.expand_dims(live, tuple(range(1, y.ndim))), y, 0)

    if layout.widths[0] != layout.hidden_size:  # There is one step, which changes the state's shape.
        final, y = step(start, (x[0], None))
        return final, y[None]
    return scan(step, start, (x, valid), reverse)


def run_layers(
    layout: Layout, params: Any, x: Any, state: tuple[Any, ...] | None, lengths: Any
) -> tuple[Any, tuple[Any, ...]]:
    x = np.swapaxes(x, 0, 1) if layout.batch_first else x
    reversals, valid = REVERSALS[layout.direction], None
    floats = (leaf.dtype for leaf in trees.flatten(params)[0] if dtypes.is_float(leaf.dtype))
    x = x.astype(dtypes.promote(x.dtype, *floats), copy=False)
    if lengths is not None:
        in_range: Any = np.all((lengths >= 0) & (lengths <= x.shape[0]))
        current().check(lift(in_range).term, ValueError, BAD_LENGTHS)
        valid = call(np.arange, (x.shape[0],), {})[:, None] < lengths
        # Padding may be NaN, which a product would pass to the gradients.
        x = np.where(valid[..., None], x, 0)
    outputs, finals = [x] * len(reversals), list[tuple[Any, ...]]()
    for layer in params:
        for at, reverse in enumerate(reversals):
            start = (
                tuple(np.zeros_like(x, shape=(x.shape[1], width)) for width in layout.widths)
                if state is None
                else tuple(part[len(finals)].astype(x.dtype) for part in state)
            )
            final, outputs[at] = _run_cell(layout, layer[at], outputs[at], start, valid, reverse)
            finals.append(final)
        if layout.direction == "bidirectional":
            outputs = [np.concatenate(outputs, -1)] * 2
    y = (
        outputs[0] + outputs[1]
        if layout.direction == "sum"
        else np.concatenate(outputs, -1)
        if layout.direction == "concat"
        else outputs[0]
    )
    return np.swapaxes(y, 0, 1) if layout.batch_first else y, tuple(
        np.stack(parts) for parts in zip(*finals, strict=True)
    )


class SequenceKernel(Kernel):
    """For functions of `(layout, params, x, state, lengths)`: time and batch are always symbolic."""

    def _new_program(self, arguments: Arguments, family: Any, shapes: dict[int, tuple[int, ...]]) -> Program:
        layout, _, x, state, lengths = trees.unflatten(arguments.structure, range(len(arguments.leaves)))[0][
            :5
        ]
        dims = {at: [expr(size) for size in shape] for at, shape in shapes.items()}
        names = ("batch", "time") if arguments.leaves[layout].value.batch_first else ("time", "batch")
        dims[x][:2] = map(symbol, names)
        for at, axis in [*((part, 1) for part in state or ()), *([] if lengths is None else [(lengths, 0)])]:
            dims[at][axis] = symbol("batch")
        sizes = {name: max(size, 2) for name, size in zip(names, shapes[x], strict=False)}
        for at in (x, *(state or ())):  # The strides of one that is read in place change with its sizes.
            for axis, step in enumerate(arguments.steps.get(at, ()), arguments.leaves[at].ndim):
                if step > 1:
                    dims[at][axis], sizes[f"step{at}_{axis}"] = symbol(f"step{at}_{axis}"), step
        return self._program(arguments, {at: tuple(shape) for at, shape in dims.items()}, sizes)


layers_kernel = SequenceKernel(run_layers, stabilize=True)
