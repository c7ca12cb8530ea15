"""Runs a long sequence one span of time after another, which bounds its temporaries."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from actc.frontend.tracing.trace import located
from actc.rnn.layers import BAD_LENGTHS, REVERSALS, Layout, layers_kernel

SPAN_ELEMENTS = 1 << 20
"""A span has about this many hidden values."""


State = tuple[np.ndarray, ...]


def _one_way(
    layout: Layout, weights: Any, x: np.ndarray, state: Any, lengths: Any
) -> Iterator[tuple[slice, np.ndarray, State]]:
    """For each span in the layout's direction: its times, its outputs and the state after it."""
    steps, batch = x.shape[:2]
    span = max(1, SPAN_ELEMENTS // (batch * layout.hidden_size))
    starts = range(0, steps, span)
    for start in reversed(starts) if layout.direction == "reverse" else starts:
        times = slice(start, start + span)
        left = None if lengths is None else np.clip(lengths.astype(np.int64) - start, 0, len(x[times]))
        outputs, state = layers_kernel(layout, weights, x[times], state, left)
        yield times, outputs, state


def in_spans(
    layout: Layout, params: Any, x: np.ndarray, state: Any, lengths: Any
) -> tuple[np.ndarray, State]:
    """Run each one-way stack of layers over one span of time after another."""
    if lengths is not None and not ((lengths >= 0) & (lengths <= len(x))).all():
        raise ValueError(located(BAD_LENGTHS))
    ways, every_layer = REVERSALS[layout.direction], list(range(len(params)))
    stacks = [[at] for at in every_layer] if layout.direction == "bidirectional" else [every_layer]
    side_by_side = 1 if layout.direction == "sum" else len(ways)
    finals: dict[int, State] = {}
    for layers in stacks:
        y: Any = None
        for way, is_reverse in enumerate(ways):
            rows = [layer * len(ways) + way for layer in layers]
            one_way = replace(layout, direction="reverse" if is_reverse else "forward")
            weights, first = (
                [[params[at][way]] for at in layers],
                state and tuple(part[rows] for part in state),
            )
            for times, outputs, after in _one_way(one_way, weights, x, first, lengths):
                width = outputs.shape[-1]
                if y is None:
                    y = np.zeros((len(x), *outputs.shape[1:-1], width * side_by_side), outputs.dtype)
                start = way % side_by_side * width
                y[times, ..., start : start + width] += outputs
                finals |= {row: tuple(part[at] for part in after) for at, row in enumerate(rows)}
        x = y
    return x, tuple(np.stack(parts) for parts in zip(*(finals[row] for row in sorted(finals)), strict=True))
