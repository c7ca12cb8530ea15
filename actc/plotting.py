"""Figures for the reports that can draw themselves. Matplotlib is optional."""

from __future__ import annotations

from typing import Any


def new_figure(width: float, height: float) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("plotting needs matplotlib; install actc with its extra `actc[plot]`") from None
    return Figure(figsize=(width, height), layout="constrained")
