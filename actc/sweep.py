"""Measures a kernel's error, in units in the last place, over the bit patterns of a float type."""

from __future__ import annotations

import math
import operator
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from actc.frontend.elementwise import elementwise
from actc.frontend.kernel import Kernel
from actc.frontend.tracing import dtypes
from actc.frontend.transforms import derivative
from actc.plotting import new_figure
from actc.runtime.threads import get_num_threads

_FORMATS = {"float16": (10, 15), "bfloat16": (7, 127), "float32": (23, 127), "float64": (52, 1023)}
"""Mantissa bits and the largest exponent."""
_BLOCK, _TASK = 1 << 15, 1 << 22
_MOST_INPUTS = 1 << 36


def ulp_error(got: np.ndarray, exact: np.ndarray, least: Any = 0.0) -> np.ndarray:
    """|got - exact| over the spacing of got's type at `exact`, or at `least` if that is larger.

    It is infinite where `got` is wrongly NaN or infinite, or wrongly neither.
    """
    mantissa, top = _FORMATS[got.dtype.name]
    with np.errstate(all="ignore"):
        wide, size = got.astype(exact.dtype), np.maximum(np.abs(exact), np.maximum(least, 2.0 ** (1 - top)))
        if exact.dtype == np.float64:
            binade = (size.view(np.int64) & 0x7FF << 52).view(np.float64)
        else:
            binade = np.ldexp(exact.dtype.type(0.5), np.frexp(size)[1])
        error = np.abs(wide - exact) / binade * 2.0**mantissa
        if not np.isfinite(error).all():
            # An exact value within rounding of overflow may come out as infinity.
            overflows = np.isinf(wide) & (wide * exact > 0) & (size >= 2.0**top * (2 - 2.0**-mantissa))
            agree = overflows | (wide == exact) | (np.isnan(wide) & np.isnan(exact))
            error = np.where(agree, 0, np.where(np.isnan(error), np.inf, error))
    return error


def _worst_in_one_binade(got: np.ndarray, exact: np.ndarray) -> tuple[int, float] | None:
    """A short cut for the usual block, whose exact values share one spacing: where, and how large."""
    mantissa, top = _FORMATS[got.dtype.name]
    low, high = float(exact.min()), float(exact.max())
    if math.isnan(low):
        return (0, 0.0) if np.isnan(got).all() and np.isnan(exact).all() else None
    if low >= 2.0 ** min(top + 1, 1023) or high <= -(2.0 ** min(top + 1, 1023)):
        return (0, 0.0) if top < 1023 and (got == math.copysign(math.inf, low)).all() else None
    nearest = 0 if low < 0 < high else min(abs(low), abs(high))
    first, last = (math.frexp(max(size, 2.0 ** (1 - top)))[1] for size in (nearest, max(-low, high)))
    if first != last or math.isinf(high - low):
        return None
    distance = got.astype(exact.dtype)
    np.abs(np.subtract(distance, exact, out=distance), out=distance)
    worst = int(distance.argmax())
    error = float(np.ldexp(distance[worst], mantissa + 1 - first))
    return (worst, error) if math.isfinite(error) else None


@dataclass
class Report:
    """How far a kernel is from its reference."""

    name: str
    dtype: np.dtype
    reference: str
    count: int
    max_ulp: float
    worst_input: float
    wrong_ranges: list[tuple[float, float]]
    """Ranges of inputs whose results are wrongly NaN or infinite, or wrongly neither."""
    _points: list[tuple[float, float]] = field(repr=False)
    _measure_derivative: Callable[[], Report] = field(repr=False)

    @cached_property
    def derivative(self) -> Report:
        """The same sweep of the derivative, against itself in float64."""
        return self._measure_derivative()

    def __str__(self) -> str:
        lines = [
            f"{self.name}: at most {self.max_ulp:.3g} ULP, at {self.worst_input:.9g}",
            f"  over {self.count:,} {self.dtype} inputs, against {self.reference}",
            *(
                f"  NaN or infinity is wrong from {low:.9g} to {high:.9g}"
                for low, high in self.wrong_ranges[:8]
            ),
        ]
        return "\n".join(
            lines + [f"  and in {len(self.wrong_ranges) - 8} more ranges"] * (len(self.wrong_ranges) > 8)
        )

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw error against input. It needs matplotlib."""
        plot([self], path)


def plot(reports: list[Report], path: str | os.PathLike[str]) -> None:
    figure = new_figure(9, 3.2 * len(reports))
    for report, axes in zip(reports, figure.subplots(len(reports), squeeze=False)[:, 0], strict=True):
        points = np.array([(x, e) for x, e in report._points if abs(x) < 1e300 and np.isfinite(e)]).reshape(
            -1, 2
        )
        axes.plot(points[:, 0], points[:, 1], ".", markersize=2)
        for low, high in np.clip(
            np.nan_to_num(np.array(report.wrong_ranges[:100]).reshape(-1, 2)), -3e38, 3e38
        ):
            axes.axvspan(low, high, color="tab:red", alpha=0.3)
        axes.set_xscale("symlog", linthresh=1e-3)
        axes.set_yscale("symlog", linthresh=1)
        axes.set_title(f"{report.name}, against {report.reference}", parse_math=False)
        axes.set(
            xlabel="input" + " (red: wrong NaN or infinity)" * bool(report.wrong_ranges),
            ylabel="error (ULP)",
            ylim=(0, None),
        )
    figure.savefig(path)


@dataclass
class _Sweep:
    kernel: Kernel
    reference: Callable[[np.ndarray], Any]
    dtype: np.dtype
    stride: int
    count: int

    def inputs(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers * np.uint64(self.stride)).astype(f"u{self.dtype.itemsize}").view(self.dtype)

    def task(self, first: int) -> tuple[list[tuple[float, float]], list[tuple[int, int]]]:
        """Each block's worst input and error, and the runs of input numbers that are wrong."""
        points, runs = list[tuple[float, float]](), list[tuple[int, int]]()
        size = min(_BLOCK, max(16, self.count // 4096))
        steps = self.inputs(np.arange(size, dtype=np.uint64)).view(f"u{self.dtype.itemsize}")
        low, high = getattr(self.kernel, "root_interval", None) or (np.inf, -np.inf)
        end = min(first + _TASK, self.count)
        for start in range(first, end, size):
            x = (steps[: end - start] + steps.dtype.type(start * self.stride)).view(self.dtype)
            got = self.kernel(x)
            if type(got) is not np.ndarray or got.shape != x.shape or not dtypes.is_float(got.dtype):
                raise TypeError("accuracy needs a function with one float result for each input")
            with np.errstate(all="ignore"):
                wide = x.astype(np.float64)
                exact = np.asarray(
                    self.reference(wide), np.longdouble if self.dtype == np.float64 else np.float64
                )
                near_root = low < high and not (x.min() > high or x.max() < low)
                exact = exact if exact.shape == x.shape else np.broadcast_to(exact, x.shape)
                if not near_root and (found := _worst_in_one_binade(got, exact)):
                    points.append((float(wide[found[0]]), found[1]))
                    continue
            error = ulp_error(got, exact, ((wide > low) & (wide < high)) / 8 if near_root else 0.0)
            worst = int(error.argmax())
            points.append((float(wide[worst]), float(error[worst])))
            if error[worst] == np.inf:
                edges = np.flatnonzero(np.diff(np.isinf(error), prepend=False, append=False)) + start
                runs += zip(edges[::2].tolist(), (edges[1::2] - 1).tolist(), strict=True)
        return points, runs

    def ranges(self, runs: list[tuple[int, int]]) -> list[tuple[float, float]]:
        joined: list[list[int]] = []
        for first, last in runs:
            if joined and joined[-1][1] + 1 == first:
                joined[-1][1] = last
            else:
                joined.append([first, last])
        with np.errstate(all="ignore"):
            ends = self.inputs(np.array(joined, np.uint64).reshape(-1, 2)).astype(np.float64)
        return [(low, high) for low, high in np.sort(ends).tolist()]


def accuracy(
    fn: Callable[..., Any],
    reference: Callable[[np.ndarray], Any] | None = None,
    *,
    dtype: Any = "float32",
    stride: int = 1,
    progress: bool | None = None,
) -> Report:
    """Sweep every `stride`-th bit pattern through a one-argument kernel.

    `reference` maps a float64 array to the exact results. Without one, the function is compared
    with itself in float64. Progress goes to standard error, by default for long sweeps.
    """
    from concurrent.futures import ThreadPoolExecutor

    kind, kernel = dtypes.as_dtype(dtype), fn if isinstance(fn, Kernel) else elementwise(fn)
    if kind.name not in _FORMATS or operator.index(stride) < 1:
        raise ValueError(f"accuracy needs a float type and a stride of at least 1, not {kind} and {stride}")
    count = -(-(1 << 8 * kind.itemsize) // stride)
    if kind == np.float64 and (reference is None or count > _MOST_INPUTS):
        raise ValueError(
            "a float64 sweep needs a reference of higher precision, and a stride of at least 2**28"
        )
    sweep, name = (
        _Sweep(kernel, reference or kernel, kind, stride, count),
        getattr(fn, "__name__", "function"),
    )
    for warm in (kind, *([np.float64] if reference is None else [])):
        kernel(np.ones(1, warm))  # Compile once, not in every thread.
    shown = count > 1 << 26 if progress is None else progress
    points, runs = list[tuple[float, float]](), list[tuple[int, int]]()
    pool = ThreadPoolExecutor(get_num_threads())
    try:
        starts = range(0, count, _TASK)
        for done, (more_points, more_runs) in enumerate(pool.map(sweep.task, starts), 1):
            points += more_points
            runs += more_runs
            if shown and (done == len(starts) or done % max(1, len(starts) // 100) == 0):
                print(
                    f"\r{name}: {done / len(starts):.0%}",
                    end="\n" * (done == len(starts)),
                    file=sys.stderr,
                    flush=True,
                )
    finally:
        pool.shutdown(cancel_futures=True)
    worst_input, max_ulp = max(points, key=lambda point: point[1])
    step = -(-len(points) // 8192)
    points = [max(points[at : at + step], key=lambda point: point[1]) for at in range(0, len(points), step)]
    against = (
        "the same function in float64"
        if reference is None
        else getattr(reference, "__name__", "the reference")
    )
    again = lambda: accuracy(derivative(kernel), dtype=kind, stride=stride, progress=progress)  # noqa: E731
    return Report(name, kind, against, count, max_ulp, worst_input, sweep.ranges(runs), points, again)
