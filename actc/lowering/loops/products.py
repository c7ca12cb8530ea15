"""The loops of a matrix product, after Goto and van de Geijn.

A block of one panel stays in L1 while the tile's rows go by, a few at a time, with their sums in
registers. Every element is summed in the same order, whatever the schedule or the target.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from actc.dialects import stage
from actc.dialects.base import yielded
from actc.dialects.directives import find
from actc.dialects.ranges import SIZES, divide
from actc.dialects.symbolic import ZERO, Call, Expr, Shape, expr, product
from actc.dialects.types import element_of
from actc.lowering.loops.emitter import Emitter, Point, State
from actc.lowering.loops.nests import Span
from actc.primitives.arithmetic import fma
from actc.primitives.term import Term, apply, constant

_PANELS_FOR_ROWS = {1: 4, 2: 2, 3: 2}
"""Fewer rows take more panels at once, to keep enough independent sums in flight."""
_MOST_UNROLLED_TERMS = 24


class _Run(NamedTuple):
    """Rows that one microkernel takes, `together` at a time."""

    begin: Expr
    length: Expr
    together: int


@dataclass(frozen=True)
class _Block:
    """The sums that one microkernel keeps in registers, and the terms that it adds to them."""

    batch: Expr
    first_term: Expr
    first_panel: Expr = ZERO
    panels: int = 1
    first_row: Expr = ZERO
    rows: int = 1


@dataclass
class ProductLoops:
    emitter: Emitter
    op: stage.ProductOp
    backwards: Expr
    """1 where the panels go last to first, to start with those that the last call left in the cache."""
    row_unit: int
    """Every span of rows starts and ends at a multiple of this."""

    def __post_init__(self) -> None:
        self.batches, self.height, self.columns, *self.depth = self.op.domain
        self.width, self.together = (self._number_of(word) for word in ("vector", "unroll"))
        self.panels = SIZES.ceildiv(self.columns, self.width)
        self.block_length = SIZES.maximum(
            SIZES.floordiv(expr(stage.PRODUCT_BLOCK), product(self.depth[1:])), 1
        )

    def _number_of(self, word: str) -> int:
        directive = find(self.op.schedule, word)
        assert directive and directive.size is not None
        return directive.size.offset

    def emit(self, rows: Span) -> None:
        self.emitter.builder.location = self.op.location
        if self.batches == 1:
            return self.matrix(ZERO, rows.begin, rows.count)
        end = rows.begin + rows.count

        def one_matrix(batch: Expr, _: State) -> None:
            first = Call.of("max", rows.begin - batch * self.height, ZERO)
            last = Call.of("min", end - batch * self.height, self.height)
            self.matrix(batch, first, last - first)

        first, last = (Call.of("floordiv", edge, self.height) for edge in (rows.begin, end + self.height - 1))
        self.emitter.loop(first, last, one_matrix)

    def full_runs(self, begin: Expr, count: Expr) -> list[_Run]:
        """The rows that microkernels take at full speed."""
        if self.together != 6:
            return [_Run(begin, SIZES.floordiv(count, self.together) * self.together, self.together)]
        # Any even number of rows from 4 on is sixes and at most two fours.
        even = SIZES.floordiv(count, 2) * 2
        fours = SIZES.minimum(even - SIZES.floordiv(even, 3) * 3, SIZES.floordiv(even, 4)) * 4
        sixes = SIZES.floordiv(even - fours, 6) * 6
        return [_Run(begin, sixes, 6), _Run(begin + sixes, fours, 4)]

    def matrix(self, batch: Expr, begin: Expr, count: Expr) -> None:
        runs = self.full_runs(begin, count)
        done = sum((run.length for run in runs), ZERO)
        leaves_none = self.row_unit % self.together == 0 or (self.together == 6 and self.row_unit % 4 == 0)
        rest = ZERO if leaves_none else count - done
        last_run = _Run(begin + done, rest, rest.offset if rest.is_constant else 1)

        def one_block(panels: Span, first_term: Expr, _: State) -> None:
            self.across_panels(runs, panels, _Block(batch, first_term))
            self.across_panels([last_run], panels, _Block(batch, first_term))

        def all_blocks(panels: Span) -> None:
            terms = SIZES.maximum(self.depth[0], 1)
            self.emitter.loop(0, terms, partial(one_block, panels), step=self.block_length)

        every_panel = Span(ZERO, self.panels)
        if not find(self.op.schedule, "tile"):
            return all_blocks(every_panel)
        size = expr(self._number_of("tile") // self.width)
        self.emitter.loop(
            0, self.panels, lambda first, _: all_blocks(every_panel.piece(first, size)), step=size
        )

    def across_panels(self, runs: list[_Run], panels: Span, block: _Block) -> None:
        runs = [run for run in runs if run.length != 0]
        if find(self.op.schedule, "for"):
            for run in runs:
                self.each_row(run, lambda row: self.each_panel([row], panels, block))
        elif runs:
            self.each_panel(runs, panels, block)

    def each_row(self, run: _Run, action: Callable[[_Run], None]) -> None:
        """Act on the rows of each microkernel of a run."""

        def one_step(first_row: Expr, _: State) -> None:
            action(_Run(first_row, expr(run.together), run.together))

        self.emitter.loop(run.begin, run.begin + run.length, one_step, step=run.together)

    def each_panel(self, runs: list[_Run], panels: Span, block: _Block) -> None:
        together = _PANELS_FOR_ROWS.get(runs[0].together, 1)
        begin, end = panels.begin, panels.begin + panels.count
        full = SIZES.minimum(end, SIZES.floordiv(self.columns, self.width)) - begin
        grouped = begin + (SIZES.floordiv(full, together) * together if together > 1 else ZERO)

        def some_panels(count: int, begin_plus_end: Expr, counted: Expr, _: State) -> None:
            mirrored = begin_plus_end - count - counted
            first_panel = self.emitter.indices.settled(counted + self.backwards * (mirrored - counted))
            shape = replace(block, first_panel=first_panel, panels=count)
            for run in runs:
                self.each_row(run, partial(self.microkernel, shape))

        self.emitter.loop(begin, grouped, partial(some_panels, together, begin + grouped), step=together)
        self.emitter.loop(grouped, end, partial(some_panels, 1, grouped + end))

    def microkernel(self, shape: _Block, rows: _Run) -> None:
        block = replace(shape, first_row=rows.begin, rows=rows.together)
        emitter, target = self.emitter, self.op.target

        def one_lane(lane: Expr) -> None:
            zero = constant(emitter.builder, 0, element_of(target.type))
            sums = self.accumulate(block, lane, (), [zero] * (block.rows * block.panels))
            for at, total in enumerate(sums):
                row, panel = divmod(at, block.panels)
                column = (block.first_panel + panel) * self.width + lane
                address = (block.batch * self.height + block.first_row + row) * self.columns + column
                if block.first_term != 0:
                    total = total + emitter.load(target, address, (block.first_term - 1,), steady=False)
                emitter.store(total, target, address)

        is_full = block.panels > 1 or self.panels * self.width == self.columns
        left = self.columns - block.first_panel * self.width
        count = expr(self.width) if is_full else SIZES.minimum(left, self.width)
        emitter.vector_loop(count, one_lane, lanes=self.width)

    def accumulate(self, block: _Block, lane: Expr, index: Shape, sums: State) -> State:
        """The sums after the terms whose first indices are `index`."""
        if len(index) == len(self.depth):
            return self.add_term(block, lane, index, sums)
        if index:
            first, extent = ZERO, self.depth[len(index)]
        else:
            length = self.block_length
            is_even = length.is_constant and divide(self.depth[0], length)[1] == 0
            first = block.first_term
            extent = length if is_even else SIZES.minimum(self.depth[0] - first, length)
        if index and extent.is_constant and extent.offset * len(sums) <= _MOST_UNROLLED_TERMS:
            for position in range(extent.offset):
                sums = self.accumulate(block, lane, (*index, expr(position)), sums)
            return sums
        return self.emitter.loop(
            0,
            extent,
            lambda position, inner: self.accumulate(block, lane, (*index, first + position), inner),
            sums,
        )

    def add_term(self, block: _Block, lane: Expr, index: Shape, sums: State) -> State:
        left, right = yielded(self.op.body)[:2]
        assert lane.atom
        # That a lane is inside its panel cancels the divisions in an address into packed panels.
        point = Point(ranges=SIZES.extended(lane.atom, expr(self.width)))
        point = point.at({0: block.batch} | dict(enumerate(index, 3)))
        columns = ((block.first_panel + panel) * self.width + lane for panel in range(block.panels))
        rights = [self.emitter.value(right, point.at({2: column})) for column in columns]
        totals, updated = iter(sums), State()
        for row in range(block.rows):
            factor = self.emitter.value(left, Point(point.axes).at({1: block.first_row + row}))
            updated += [self.multiply_add(factor, other, next(totals)) for other in rights]
        return updated

    def multiply_add(self, a: Term, b: Term, total: Term) -> Term:
        if self.op.pairs:
            return apply("dot_pairs", a, b, total)
        return fma(a, b, total) if a.element.is_float else total + a * b
