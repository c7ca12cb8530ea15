"""The loops of a matrix product, after Goto and van de Geijn.

A block of one packed panel stays in L1 while the tile's rows go by, six at a time, with their
sums in registers. Every element is summed in the same order, whatever the tile or the target.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from actc.dialects.ranges import SIZES, divide
from actc.dialects.symbolic import ZERO, Call, Expr, expr, linearize, product
from actc.lowering.emitter import Emitter, Point, State
from actc.lowering.stages import Stage
from actc.primitives.arithmetic import fma
from actc.primitives.term import Term, apply, constant

_DEPTH = 256
_PANELS_FOR_ROWS = {1: 4, 2: 2, 3: 2}
"""Fewer rows take more panels at once, to keep enough independent sums in flight."""


@dataclass
class MatmulLoops:
    emitter: Emitter
    stage: Stage
    backwards: Expr
    """1 in a scan's odd steps, which start with the panels that the last step left in the cache."""

    def __post_init__(self) -> None:
        self.batches, self.rows, self.depth = *self.stage.domain[:2], self.stage.domain[2:]
        self.columns = divide(self.stage.buffer.size, self.batches * self.rows)[0]
        self.panels = SIZES.ceildiv(self.columns, self.stage.width)
        self.block = SIZES.maximum(SIZES.floordiv(expr(_DEPTH), product(self.depth[1:])), 1)

    def emit(self, begin: Expr, count: Expr, point: Point) -> None:
        if self.batches == 1:
            return self.matrix(begin, count, point.at(i0=ZERO))

        def one(batch: Expr, _: State) -> None:
            first = Call.of("max", begin - batch * self.rows, ZERO)
            last = Call.of("min", begin + count - batch * self.rows, self.rows)
            self.matrix(first, last - first, point.at(i0=batch))

        first, last = (
            Call.of("floordiv", edge, self.rows) for edge in (begin, begin + count + self.rows - 1)
        )
        self.emitter.loop(first, last, one)

    def matrix(self, begin: Expr, count: Expr, point: Point) -> None:
        # Any even number of rows from 4 on is sixes and at most two fours, and both run at full speed.
        even = SIZES.floordiv(count, 2) * 2
        fours = SIZES.minimum(even - SIZES.floordiv(even, 3) * 3, SIZES.floordiv(even, 4)) * 4
        sixes = SIZES.floordiv(even - fours, 6) * 6
        rest = count - sixes - fours

        def block(start: Expr, _: State) -> None:
            self.strip([(begin, sixes, 6), (begin + sixes, fours, 4)], start, point)
            self.strip([(begin + sixes + fours, rest, rest.offset if rest.is_constant else 1)], start, point)

        self.emitter.loop(0, SIZES.maximum(self.depth[0], 1), block, step=self.block)

    def strip(self, runs: list[tuple[Expr, Expr, int]], start: Expr, point: Point) -> None:
        """Runs of rows across all panels. Each has a first row, a count, and how many go together."""
        runs = [run for run in runs if run[1] != 0]
        if not runs:
            return
        together = _PANELS_FOR_ROWS.get(runs[0][2], 1)
        grouped = (
            SIZES.floordiv(self.columns, self.stage.width * together) * together if together > 1 else ZERO
        )

        def columns(panels: int, ends: Expr, counted: Expr, _: State) -> None:
            indices = self.emitter.indices
            panel = indices.name(indices.value(counted + self.backwards * (ends - panels - 2 * counted)))
            for begin, count, rows in runs:
                self.emitter.loop(
                    begin, begin + count, partial(self.kernel, rows, panel, panels, start, point), step=rows
                )

        self.emitter.loop(0, grouped, partial(columns, together, grouped), step=together)
        self.emitter.loop(grouped, self.panels, partial(columns, 1, grouped + self.panels))

    def kernel(
        self, rows: int, panel: Expr, panels: int, start: Expr, point: Point, row: Expr, _: State
    ) -> None:
        emitter, stage, width = self.emitter, self.stage, self.stage.width
        assert stage.panels
        packed, batch = stage.panels, point.variables["i0"]
        even = self.block.is_constant and divide(self.depth[0], self.block)[1] == 0
        extents = (
            self.block if even else SIZES.minimum(self.depth[0] - start, self.block),
            *self.depth[1:],
        )

        def accumulate(lane: Expr, index: tuple[Expr, ...], sums: State) -> State:
            if len(index) < len(extents):
                extent, offset = extents[len(index)], ZERO if index else start
                if index and extent.is_constant and extent.offset * len(sums) <= 24:
                    for k in range(extent.offset):
                        sums = accumulate(lane, (*index, expr(k)), sums)
                    return sums
                return emitter.loop(
                    0, extent, lambda k, inner: accumulate(lane, (*index, offset + k), inner), sums
                )
            shape = (self.batches, self.panels, *self.depth, expr(width))
            right = [
                emitter.load(packed, linearize((batch, panel + p, *index, lane), shape), point)
                for p in range(panels)
            ]
            inner = {f"i{2 + at}": k for at, k in enumerate(index)}
            return [
                self.multiply_add(
                    emitter.value(stage.value, point.at(i1=row + r, **inner)), right[p], sums[r * panels + p]
                )
                for r in range(rows)
                for p in range(panels)
            ]

        def body(lane: Expr) -> None:
            zero = constant(emitter.builder, 0, stage.buffer.element)
            for at, total in enumerate(accumulate(lane, (), [zero] * (rows * panels))):
                r, p = divmod(at, panels)
                address = (batch * self.rows + row + r) * self.columns + (panel + p) * width + lane
                if start != 0:
                    total = total + emitter.load(stage.buffer, address, point, (start - 1,), steady=False)
                emitter.store(total, stage.buffer, address, point)

        full = panels > 1 or self.panels * width == self.columns
        emitter.vector_loop(
            expr(width) if full else SIZES.minimum(self.columns - panel * width, width), body, lanes=width
        )

    def multiply_add(self, a: Term, b: Term, total: Term) -> Term:
        if self.stage.pairs:
            return apply("dot_pairs", a, b, total)
        return fma(a, b, total) if a.element.is_float else total + a * b
