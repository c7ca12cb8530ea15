"""The report of `kernel.profile`, as a table and as a plot."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass

from actc.lowering.machine import read_machine
from actc.lowering.targets import Target
from actc.plotting import new_figure
from actc.runtime.peaks import measure_peaks

_LABELLED_ROWS = 8
_NOTABLE_SHARE = 0.25


@dataclass(frozen=True)
class Row:
    """One generated kernel. Equal layers call the same one, and its figures are for all those calls."""

    name: str
    work: str
    """Its stages, such as `product 64x128x32, map (2)`."""
    calls: int
    seconds: float
    lines: list[str]
    operations: int
    bytes: int
    """Read and written."""
    temporary_bytes: int
    """The most that one call writes to the workspace."""


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def _giga_per_second(count: int, seconds: float) -> str:
    return f"{count / seconds / 1e9:.1f}" if seconds else "-"


def _short_lines(lines: list[str]) -> str:
    numbers = defaultdict[str, list[str]](list)
    for line in lines:
        file, _, number = line.rpartition(":")
        numbers[os.path.basename(file)].append(number)
    return " ".join(f"{file}:{','.join(each)}" for file, each in numbers.items())


@dataclass(frozen=True, repr=False)
class Profile:
    name: str
    _target: Target
    seconds: float
    """Of the whole call, without making copies of whole arguments."""
    rows: list[Row]
    """In the order in which the program first calls them."""
    copies: list[str]

    def _slowest_first(self) -> list[Row]:
        return sorted(self.rows, key=lambda row: -row.seconds)

    def __repr__(self) -> str:
        outside = self.seconds - sum(row.seconds for row in self.rows)
        table = [("kernel", "calls", "time", "share", "Gop/s", "GB/s", "temporary bytes", "lines: work")]
        table += [
            (
                row.name,
                str(row.calls),
                _time(row.seconds),
                f"{row.seconds / self.seconds:.0%}",
                _giga_per_second(row.operations, row.seconds),
                _giga_per_second(row.bytes, row.seconds),
                f"{row.temporary_bytes:,}",
                ": ".join(filter(None, [_short_lines(row.lines), row.work])),
            )
            for row in self._slowest_first()
        ]
        name_width, *widths, _ = (max(map(len, column)) for column in zip(*table, strict=True))
        text = [f"{self.name}: {_time(self.seconds)} on {self._target.name}"]
        for name, *figures, lines in table:
            text.append("  ".join([name.ljust(name_width), *map(str.rjust, figures, widths), lines]).rstrip())
        if outside > _NOTABLE_SHARE * self.seconds:
            text.append(f"Outside the kernels: {_time(outside)}")
        if self.copies:
            text.append(f"Copied at every call, since they cannot be read in place: {', '.join(self.copies)}")
        return "\n".join(text)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the rows under the machine's limits, which are measured now. It needs matplotlib."""
        figure = new_figure(8, 5.5)
        axes = figure.subplots()
        peaks = measure_peaks(self._target.flags, self._target.lanes, read_machine(self._target).l2)
        rows = [row for row in self._slowest_first() if row.seconds and row.operations and row.bytes]
        intensities = [row.operations / row.bytes for row in rows]
        rates = [row.operations / row.seconds / 1e9 for row in rows]

        peak = peaks.operations / 1e9
        left, right = min([0.1, *intensities]) / 2, max([30, *intensities]) * 4
        for name, bandwidth in (("cache", peaks.cached_bytes / 1e9), ("memory", peaks.bytes / 1e9)):
            label = f"{name}, {bandwidth:.0f} GB/s"
            axes.plot([left, peak / bandwidth], [left * bandwidth, peak], label=label)
        corner = peaks.operations / peaks.cached_bytes
        axes.plot([corner, right], [peak, peak], "k", label=f"float32, {peak:.0f} Gop/s")
        axes.plot([corner / 2, right], [peak / 2, peak / 2], "k:", label="float64")

        total = sum(row.seconds for row in rows)
        areas = [12 + 600 * row.seconds / total for row in rows]
        axes.scatter(intensities, rates, areas, "tab:green", alpha=0.6)
        labelled: list[tuple[float, float]] = []
        for row, intensity, rate in zip(rows[:_LABELLED_ROWS], intensities, rates, strict=False):
            if any(1 / 3 < intensity / x < 3 and 0.8 < rate / y < 1.25 for x, y in labelled):
                continue  # Its label would cover a slower kernel's.
            labelled.append((intensity, rate))
            label = f"{row.name} {_short_lines(row.lines)}"
            place = {"xytext": (7, -9), "textcoords": "offset points"}
            axes.annotate(label, (intensity, rate), fontsize=7, parse_math=False, **place)
        axes.margins(y=0.1)
        axes.set(xscale="log", yscale="log", xlabel="operations for each byte", ylabel="Gop/s")
        axes.set_title(f"{self.name}: a kernel's area is its share of {_time(self.seconds)}")
        axes.legend(loc="lower right")
        figure.savefig(path)
