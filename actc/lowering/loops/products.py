"""The loops of a matrix product, after Goto and van de Geijn.

From the outside in: matrices, tiles of columns, blocks of terms, and microkernels, which keep the sums of
a few rows in registers. Every element is summed in the same order, whatever the schedule or the target.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from actc.dialects import stage
from actc.dialects.base import yielded
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ONE, ZERO, Call, Expr, Shape, axis, expr, product
from actc.dialects.types import element_of
from actc.lowering.loops.emitter import Emitter, Point, State
from actc.lowering.loops.lookahead import Lookahead
from actc.lowering.loops.nests import Span
from actc.lowering.loops.panels import PackedBlock, PackedStrip, each_panel_width
from actc.lowering.loops.prefetch import prefetch_factor
from actc.lowering.schedule.plan import ProductPlan
from actc.lowering.stages.factors import COLUMNS, ROWS, TERMS, right_factor
from actc.primitives.arithmetic import fma
from actc.primitives.term import Term, apply, constant

_MOST_UNROLLED_TERMS = 24
_MOST_UNROLLED_TAPS = 54
"""For the later axes of terms, as of a window of 3 by 3. Both count each sum's."""

Share = Callable[[Expr, Expr, int, Callable[[Span], None]], None]
"""Has threads run an action on parts of a count, given the cost of one and the best multiple."""


class Run(NamedTuple):
    """Rows that one microkernel takes, `together` at a time."""

    begin: Expr
    length: Expr
    together: int


@dataclass(frozen=True)
class Block:
    """A part of the product. Each loop narrows it, until its sums fit in registers."""

    batch: Expr
    rows: Span
    panels: Span
    terms: Span
    panel_step: Expr = ONE
    """From one of a microkernel's panels to the next."""
    packed: PackedBlock | None = None
    strip: PackedStrip | None = None
    lookahead: Lookahead | None = None
    whole: Block | None = None
    """The block that this is a slice of. Between slices the sums wait in the scratch memory."""


@dataclass
class ProductLoops:
    emitter: Emitter
    op: stage.ProductOp
    plan: ProductPlan
    share: Share | None
    backwards: Expr
    """1 where the panels go last to first, to start with those that the last call left in the cache."""
    row_unit: int
    """Every span of rows starts and ends at a multiple of this."""
    needed: Expr | None
    """How far it must go along the axis that it skips."""
    least_prefetched: Expr | None

    def __post_init__(self) -> None:
        self.batches, self.height, self.columns, *self.depth = self.op.domain
        self.width = self.plan.width

    def prefetch_right(self, point: Point) -> None:
        if self.least_prefetched is not None:
            prefetch_factor(self.emitter, right_factor(self.op), point, self.least_prefetched)

    def extent(self, at: int) -> Expr:
        return self.needed if self.needed is not None and self.op.skips[0] == axis(at) else self.op.domain[at]

    @property
    def panel_count(self) -> Expr:
        return SIZES.ceildiv(self.extent(COLUMNS), self.width)

    def emit(self, rows: Span) -> None:
        self.emitter.builder.location = self.op.location
        if self.batches == 1:
            return self.matrix(ZERO, rows)
        end = rows.begin + rows.count
        has_whole_matrices = self.height.is_constant and self.row_unit % max(self.height.offset, 1) == 0

        def one_matrix(batch: Expr, _: State) -> None:
            first = Call.of("max", rows.begin - batch * self.height, ZERO)
            last = Call.of("min", end - batch * self.height, self.height)
            self.matrix(batch, Span(ZERO, self.height) if has_whole_matrices else Span(first, last - first))

        first, last = (Call.of("floordiv", edge, self.height) for edge in (rows.begin, end + self.height - 1))
        self.emitter.loop(first, last, one_matrix)

    def pieces(self, span: Span, size: Expr | int | None, action: Callable[[Span], None]) -> None:
        if size is None or SIZES.nonnegative(expr(size) - span.count):
            return action(span)
        self.emitter.loop(0, span.count, lambda offset, _: action(span.piece(offset, expr(size))), step=size)

    def matrix(self, batch: Expr, rows: Span) -> None:
        def one_tile(panels: Span) -> None:
            every_term = Span(ZERO, self.extent(TERMS))
            self.pieces_of_terms(
                every_term,
                lambda terms: self.block(Block(batch, rows, panels, terms)),
                self.plan.block_length,
            )

        def some_panels(panels: Span) -> None:
            self.pieces(panels, self.plan.tile_panels, one_tile)

        count = self.panel_count
        if self.op.lower:
            count = self.panels_left_of(rows.begin + rows.count, Span(ZERO, count)).count
        if not (self.plan.shares_columns and self.share):
            return some_panels(Span(ZERO, count))
        cost = (rows.count + 4) * product(self.depth) * self.width
        self.share(count, cost, self.plan.tile_panels or 1, some_panels)

    def pieces_of_terms(self, terms: Span, action: Callable[[Span], None], size: Expr) -> None:
        """There is one even where there are no terms, which sets the sums to zero."""
        if SIZES.nonnegative(size - terms.count):
            return action(terms)
        end = SIZES.maximum(terms.count, 1)
        self.emitter.loop(0, end, lambda offset, _: action(terms.piece(offset, size)), step=size)

    def block(self, block: Block) -> None:
        if self.plan.packs_blocks:
            packed = PackedBlock(self.emitter, self.op, self.plan, block.batch, block.panels, block.terms)
            packed.pack()
            block = replace(block, packed=packed)

        if self.least_prefetched is not None and self.plan.slice_terms is None:
            where = block.batch, block.rows, block.terms, self.least_prefetched
            block = replace(block, lookahead=Lookahead(self.emitter, self.op, self.plan, *where))
        if self.plan.packs_strips:
            return self.pieces(block.rows, self.plan.strip_rows, partial(self.strip, block))
        if self.plan.slice_terms is None:
            return self.microkernels(block)

        def one_slice(offset: Expr, _: State) -> None:
            terms = block.terms.piece(offset, expr(self.plan.slice_terms or 1))
            self.microkernels(replace(block, terms=terms, whole=block))

        self.emitter.loop(0, SIZES.maximum(block.terms.count, 1), one_slice, step=self.plan.slice_terms)
        self.finish_slices(block)

    def strip(self, block: Block, rows: Span) -> None:
        strip = PackedStrip(
            self.emitter, self.op, self.plan, block.batch, rows, block.terms, self.least_prefetched
        )
        strip.pack(readable=block.rows.begin + block.rows.count - rows.begin)
        self.microkernels(replace(block, rows=rows, strip=strip))

    def runs(self, rows: Span) -> tuple[list[Run], Run]:
        """The rows that microkernels take at full speed, and the rest."""
        together, begin, count = self.plan.together, rows.begin, rows.count
        if together == 6:  # Any even number of rows from 4 on is sixes and at most two fours.
            even = SIZES.floordiv(count, 2) * 2
            fours = SIZES.minimum(even - SIZES.floordiv(even, 3) * 3, SIZES.floordiv(even, 4)) * 4
            most = SIZES.floordiv(even - fours, 6) * 6
        else:
            most = SIZES.floordiv(count, together) * together
            has_fours = together > 4 and self.row_unit % together != 0 and not count.is_constant
            fours = SIZES.floordiv(count - most, 4) * 4 if has_fours else ZERO
        if self.row_unit % together == 0:
            return [Run(begin, count, together)], Run(begin, ZERO, 1)
        leaves_none = together in (6, 8) and self.row_unit % 4 == 0 and not count.is_constant
        rest = ZERO if leaves_none else count - most - fours
        last = Run(begin + most + fours, rest, rest.offset if rest.is_constant else 1)
        return [Run(begin, most, together), Run(begin + most, fours, 4)], last

    def microkernels(self, block: Block) -> None:
        full, last = self.runs(block.rows)
        for runs in (full, [last]):
            runs = [run for run in runs if run.length != 0]
            if self.plan.has_rows_outside:
                for run in runs:
                    self.each_row(run, partial(self.row_of_panels, block))
            elif runs:
                self.each_panel(runs, block)

    def row_of_panels(self, block: Block, rows: Run) -> None:
        if self.op.lower:
            block = replace(block, panels=self.panels_left_of(rows.begin + rows.together, block.panels))
        self.each_panel([rows], block)

    def panels_left_of(self, column: Expr, panels: Span) -> Span:
        count = Call.of("min", SIZES.ceildiv(column, self.width) - panels.begin, panels.count)
        return Span(panels.begin, self.emitter.indices.settled(Call.of("max", count, ZERO)))

    def each_row(self, run: Run, action: Callable[[Run], None]) -> None:
        """Act on the rows of each microkernel of a run."""

        def one_step(first_row: Expr, _: State) -> None:
            action(Run(first_row, expr(run.together), run.together))

        self.emitter.loop(run.begin, run.begin + run.length, one_step, step=run.together)

    def each_panel(self, runs: list[Run], block: Block) -> None:
        together = -(-self.plan.panels_for_one_row // runs[0].together)
        begin, end = block.panels.begin, block.panels.begin + block.panels.count
        full = SIZES.minimum(end, SIZES.floordiv(self.columns, self.width)) - begin
        is_grouped = together > 1 or self.backwards != 0
        grouped = begin + (SIZES.floordiv(full, together) * together if is_grouped else ZERO)

        def some_panels(count: int, first: Expr, lanes: Expr) -> None:
            narrowed = replace(block, panels=Span(first, expr(count)))
            for run in runs:
                self.each_row(run, partial(self.microkernel, narrowed, lanes))

        def one_group(counted: Expr, _: State) -> None:
            mirrored = begin + grouped - together - counted
            first = self.emitter.indices.settled(counted + self.backwards * (mirrored - counted))
            some_panels(together, first, expr(self.width))

        self.emitter.loop(begin, grouped, one_group, step=together)
        rest = Span(grouped, end - grouped)
        each_panel_width(self.emitter, self.columns, self.width, rest, partial(some_panels, 1))

    def places(self, block: Block, lane: Expr) -> Iterator[tuple[Expr, Expr]]:
        """The row and the column of each of a microkernel's sums."""
        for row in range(block.rows.count.offset):
            for panel in range(block.panels.count.offset):
                yield (
                    block.rows.begin + row,
                    (block.panels.begin + panel * block.panel_step) * self.width + lane,
                )

    def address(self, block: Block, row: Expr, column: Expr) -> Expr:
        return (block.batch * self.height + row) * (self.columns + self.op.gap) + column

    def waiting(self, whole: Block, row: Expr, column: Expr) -> Expr:
        """Where a sum waits for the next slice."""
        return (row - whole.rows.begin) * self.plan.sums_stride + column - whole.panels.begin * self.width

    def add_to_result(self, block: Block, row: Expr, column: Expr, total: Term) -> None:
        address, target = self.address(block, row, column), self.op.target
        if block.terms.begin != 0:
            total = total + self.emitter.load(target, address, (block.terms.begin - 1,), steady=False)
        self.emitter.store(total, target, address)

    def finish_slices(self, block: Block) -> None:
        emitter, first = self.emitter, block.panels.begin * self.width

        def one_sum(row: Expr, lane: Expr) -> None:
            total = emitter.load(self.op.scratch, self.waiting(block, row, first + lane), steady=False)
            self.add_to_result(block, row, first + lane, total)

        count = SIZES.minimum(block.panels.count * self.width, self.columns - first)
        end = block.rows.begin + block.rows.count
        emitter.loop(block.rows.begin, end, lambda row, _: emitter.vector_loop(count, partial(one_sum, row)))

    def microkernel(self, shape: Block, lanes: Expr, rows: Run) -> None:
        block, emitter = replace(shape, rows=Span(rows.begin, expr(rows.together))), self.emitter

        if rows.together != self.plan.together:
            block = replace(block, lookahead=None)
        if block.lookahead:
            block.lookahead.before_microkernel(rows.begin, block.panels.begin)

        def whole_block(lane: Expr) -> None:
            places = list(self.places(block, lane))
            if block.packed:  # The result is too large for the cache.
                for place in places:
                    emitter.prefetch(self.op.target, self.address(block, *place))
            zero = constant(emitter.builder, 0, element_of(self.op.target.type))
            for place, total in zip(
                places, self.accumulate(block, lane, (), [zero] * len(places)), strict=True
            ):
                self.add_to_result(block, *place, total)

        def one_slice(whole: Block, lane: Expr) -> None:
            addresses = [self.waiting(whole, *place) for place in self.places(block, lane)]
            is_later = (block.terms.begin - whole.terms.begin - 1,)
            sums = [emitter.load(self.op.scratch, at, is_later, steady=False) for at in addresses]
            for at, total in zip(addresses, self.accumulate(block, lane, (), sums), strict=True):
                emitter.store(total, self.op.scratch, at)

        body = partial(one_slice, block.whole) if block.whole else whole_block
        emitter.vector_loop(lanes, body, lanes=self.width)

    def accumulate(self, block: Block, lane: Expr, index: Shape, sums: State) -> State:
        """The sums after the terms whose first indices are `index`."""
        if len(index) == len(self.depth):
            return self.add_term(block, lane, index, sums)
        span = Span(ZERO, self.depth[len(index)]) if index else block.terms
        count = span.count * product(self.depth[len(index) + 1 :])
        if count.is_constant and count.offset * len(sums) <= (
            _MOST_UNROLLED_TAPS if index else _MOST_UNROLLED_TERMS
        ):
            for position in range(span.count.offset if count != 0 else 0):
                sums = self.accumulate(block, lane, (*index, span.begin + position), sums)
            return sums
        return self.emitter.loop(
            0,
            span.count,
            lambda position, inner: self.accumulate(block, lane, (*index, span.begin + position), inner),
            sums,
        )

    def add_term(self, block: Block, lane: Expr, index: Shape, sums: State) -> State:
        left, right = yielded(self.op.body)[:2]
        assert lane.atom
        # That a lane is inside its panel cancels the divisions in an address into packed panels.
        point = Point(ranges=SIZES.extended(lane.atom, expr(self.width)))
        point = point.at({0: block.batch} | dict(enumerate(index, TERMS)))

        def right_at(panel: Expr) -> Term:
            if block.packed:
                return block.packed.load(panel, index[0], lane)
            if self.plan.slice_terms:
                next_slice = {TERMS: index[0] + self.plan.slice_terms, COLUMNS: panel * self.width + lane}
                self.prefetch_right(point.at(next_slice))
            return self.emitter.value(right, point.at({COLUMNS: panel * self.width + lane}))

        def left_at(row: Expr) -> Term:
            if block.strip:
                return block.strip.load(row, index)
            return self.emitter.value(left, Point(point.axes).at({ROWS: row}))

        if block.lookahead:
            block.lookahead.with_term(block.rows.begin, block.panels.begin, index)
        rights = [right_at(block.panels.begin + panel) for panel in range(block.panels.count.offset)]
        totals, updated = iter(sums), State()
        for row in range(block.rows.count.offset):
            factor = left_at(block.rows.begin + row)
            updated += [self.multiply_add(factor, other, next(totals)) for other in rights]
        return updated

    def multiply_add(self, a: Term, b: Term, total: Term) -> Term:
        if self.op.quads:
            return (
                apply("dot_us", b, a, total)
                if self.op.quads == "su"
                else apply(f"dot_{self.op.quads}", a, b, total)
            )
        if self.op.pairs:
            return apply("dot_pairs", a, b, total)
        return fma(a, b, total) if a.element.is_float else total + a * b
