"""Runs a long sequence one span of time after another, which bounds its temporaries."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from actc.frontend.tracing.trace import located
from actc.rnn.layers import REVERSALS, Layout, layers_kernel

SPAN_ELEMENTS = 1 << 20
"""A span has about this many hidden values."""


def in_spans(
    layout: Layout, params: Any, x: np.ndarray, state: Any, lengths: Any
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Run each one-way stack of layers over one span of time after another."""
    steps, batch = x.shape[:2]
    if lengths is not None and not ((lengths >= 0) & (lengths <= steps)).all():
        raise ValueError(located("lengths must be from 0 to the number of time steps"))
    span, ways = max(1, SPAN_ELEMENTS // (batch * layout.hidden_size)), REVERSALS[layout.direction]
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
