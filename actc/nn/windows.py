"""Where the windows of a convolution or a pooling lie in an image."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from actc.dialects.index_map import IndexMap
from actc.dialects.ranges import SIZES, Ranges
from actc.dialects.symbolic import Expr, Shape, axes, expr
from actc.frontend.tracing.trace import current, located
from actc.frontend.tracing.traced import Traced
from actc.primitives import arrays
from actc.primitives.term import Term, splat

Pair = tuple[int, int]
MOST_DEPTHWISE_TAPS = 49
"""A depthwise convolution with no more is written out, tap by tap."""
_SHORTEST_LINE = 64
_LONGEST_STRIDE = 4
"""With a longer one, parting the phases would cost more than turning the result."""


def as_integers(value: Any, name: str, least: int, count: int) -> list[int]:
    if type(value) is Traced and value.dims and value.known is None:
        raise TypeError(located(f"{name} must be an integer or a tuple, since a kernel takes a list as data"))
    items = [operator.index(item) for item in (value if np.ndim(value) else (value,) * count)]
    if len(items) != count or min(items) < least:
        wanted = "one or two integers" if count == 2 else "one integer"
        raise ValueError(located(f"{name} must be {wanted}, at least {least}, not {items}"))
    return items


def as_pair(value: Any, name: str, least: int) -> Pair:
    items = as_integers(value, name, least, 2)
    return items[0], items[1]


def check_image(x: Traced) -> None:
    if x.ndim != 4:
        shape = "(batch, channels, height, width)"
        raise ValueError(located(f"the input must have the shape {shape}, not {x.shape}"))


@dataclass(frozen=True)
class Windows:
    """Each field has a number for the rows and one for the columns."""

    size: Pair
    stride: Pair = (1, 1)
    before: Pair = (0, 0)
    after: Pair = (0, 0)
    """The padding on either side."""
    dilation: Pair = (1, 1)

    @property
    def reach(self) -> Pair:
        """From a window's first element to its last."""
        return (self.size[0] - 1) * self.dilation[0], (self.size[1] - 1) * self.dilation[1]

    def counts(self, x: Traced) -> Shape:
        """How many there are in an image."""
        spare = [x.dims[at - 2] + self.before[at] + self.after[at] - self.reach[at] - 1 for at in (0, 1)]
        if not all(map(current().holds, spare)):
            window = tuple(reach + 1 for reach in self.reach)
            padded = tuple(x.shape[at - 2] + self.before[at] + self.after[at] for at in (0, 1))
            raise ValueError(located(f"a window of {window} is larger than the padded input, {padded}"))
        return tuple(SIZES.floordiv(room, step) + 1 for room, step in zip(spare, self.stride, strict=True))

    def pitch(self, x: Traced) -> Expr:
        """From one padded row to the next. The zeros before a row are also those after the last."""
        return x.dims[-1] + max(self.before[1], self.after[1], self.before[1] + self.after[1] - self.reach[1])

    def padded(self, x: Traced) -> Traced:
        """Each channel as one line, with its rows a pitch apart, and room to overrun the last."""
        if not any((*self.before, *self.after)) and self.size == (1, 1):
            return x.like(arrays.reshape(x.term, (*x.dims[:-2], x.dims[-2] * x.dims[-1])))
        pitch, (*outer, row, column) = self.pitch(x), axes(x.ndim)
        rows = x.dims[-2] + self.before[0] + self.after[0] + self.stride[0] - 1
        length = rows * pitch + self.reach[1] + self.stride[1] - 1
        place = IndexMap((*outer, (row + self.before[0]) * pitch + column + self.before[1]))
        return x.like(arrays.scatter(splat(x.term.like(0), (*x.dims[:-2], length)), x.term, place, (), "set"))

    def of(self, x: Traced) -> Traced:
        """A view whose last axes are (row, column, window row, window column)."""
        *outer, row, column, i, j = axes(x.ndim + 2)
        shape = (*x.dims[:-2], *self.counts(x), *map(expr, self.size))
        row, column = (
            at * self.stride[side] + tap * self.dilation[side]
            for side, (at, tap) in enumerate(((row, i), (column, j)))
        )
        if not any((*self.before, *self.after)):
            return x.like(arrays.gather(x.term, shape, IndexMap((*outer, row, column))))
        return x.like(
            arrays.gather(self.padded(x).term, shape, IndexMap((*outer, row * self.pitch(x) + column)))
        )

    def line_pitch(self, x: Traced) -> Expr:
        """From one row of windows to the next, in a line of them."""
        return self.pitch(x) if self.stride == (1, 1) else self.counts(x)[1] + self.reach[1] // self.stride[1]

    def suit_a_line(self, x: Traced) -> bool:
        """Whether they are many and close, and few positions of a line would fall between their rows."""
        rows, columns = self.counts(x)
        claims = (4 * columns - 3 * self.line_pitch(x), rows * columns - _SHORTEST_LINE)
        return max(self.stride) <= _LONGEST_STRIDE and all(map(current().favours, claims))

    def _phases(self, x: Traced) -> Term:
        """The padded image as one line for each phase of the stride. The last axes are (phase, phase, position)."""
        *outer, a, b, row, column = axes(x.ndim + 2)
        (rows, _), pitch, line = self.counts(x), self.line_pitch(x), self.padded(x).term
        phases = [expr(min(step, reach + 1)) for step, reach in zip(self.stride, self.reach, strict=True)]
        rows += self.reach[0] // self.stride[0]
        place = (row * self.stride[0] + a) * self.pitch(x) + column * self.stride[1] + b
        apart = arrays.gather(line, (*x.dims[:-2], *phases, rows, pitch), IndexMap((*outer, place)))
        zeros = splat(line.like(0), (*x.dims[:-2], *phases, rows * pitch + self.reach[1] + 1))
        return arrays.scatter(zeros, apart, IndexMap((*outer, a, b, row * pitch + column)), (), "set")

    def in_line(self, x: Traced) -> Traced:
        """A view whose last axes are (window row, window column, position), and whose positions are neighbours.

        They run on through each row's padding, so that lanes never wait for a row's end."""
        *outer, i, j, position = axes(x.ndim + 1)
        pitch = self.line_pitch(x)
        shape = (*x.dims[:-2], *map(expr, self.size), self.counts(x)[0] * pitch)
        taps = (i * self.dilation[0], j * self.dilation[1])
        row, column = (
            Ranges.of(shape).floordiv(tap, step) for tap, step in zip(taps, self.stride, strict=True)
        )
        place = position + row * pitch + column
        if self.stride == (1, 1):
            return x.like(arrays.gather(self.padded(x).term, shape, IndexMap((*outer, place))))
        phases = (taps[0] - row * self.stride[0], taps[1] - column * self.stride[1])
        return x.like(arrays.gather(self._phases(x), shape, IndexMap((*outer, *phases, place))))

    def _in_line_map(self, image: Shape, x: Traced) -> IndexMap:
        *outer, row, column = axes(len(image))
        return IndexMap((*outer, row * self.line_pitch(x) + column))

    def from_line(self, y: Traced, x: Traced) -> Traced:
        """The image in a result of `in_line(x)`."""
        shape = (*y.dims[:-1], *self.counts(x))
        return y.like(arrays.gather(y.term, shape, self._in_line_map(shape, x)))

    def to_line(self, y: Traced, x: Traced) -> Traced:
        """The reverse of `from_line`, with zeros between the rows."""
        zeros = splat(y.term.like(0), (*y.dims[:-2], y.dims[-2] * self.line_pitch(x)))
        return y.like(arrays.scatter(zeros, y.term, self._in_line_map(y.dims, x), (), "set"))
