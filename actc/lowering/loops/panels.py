"""`pack [i2]` and `pack [i1]`: copy blocks of a product's factors into one thread's memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from actc.dialects import stage
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ZERO, Call, Expr, Shape, expr, linearize
from actc.dialects.types import element_of
from actc.lowering.loops.emitter import Emitter, Point, State
from actc.lowering.loops.nests import Span
from actc.lowering.loops.prefetch import CACHE_LINE, prefetch_factor
from actc.lowering.schedule.plan import TURNED_COLUMNS, ProductPlan
from actc.lowering.stages.factors import COLUMNS, TERMS, left_factor, right_factor
from actc.primitives.term import Term

_TERMS_AHEAD = 8


def each_panel_width(
    emitter: Emitter, columns: Expr, width: int, panels: Span, action: Callable[[Expr, Expr], None]
) -> None:
    """Act on each panel and its number of columns. If that is known for the last one, it gets its own code."""
    end, full = panels.begin + panels.count, SIZES.floordiv(columns, width)
    if not columns.is_constant:
        emitter.loop(panels.begin, end, lambda at, _: action(at, SIZES.minimum(columns - at * width, width)))
        return
    if full != 0:
        emitter.loop(panels.begin, SIZES.minimum(end, full), lambda at, _: action(at, expr(width)))
    if (rest := columns - full * width) != 0:
        emitter.loop(SIZES.maximum(full, panels.begin), end, lambda _, __: action(full, rest))


@dataclass
class PackedStrip:
    """Some rows of one left factor, for some terms. Each microkernel's are a *sliver*, which fits in L1."""

    emitter: Emitter
    op: stage.ProductOp
    plan: ProductPlan
    batch: Expr
    rows: Span
    terms: Span
    least_prefetched: Expr | None

    def __post_init__(self) -> None:
        self.depth = (self.terms.count, *self.op.domain[TERMS + 1 :])

    def address(self, sliver: Expr, term: Shape, lane: Expr) -> Expr:
        """`term` counts from the strip's first."""
        within = linearize(term, self.depth) * self.plan.sliver_lanes + lane
        return self.plan.strip_start + sliver * self.plan.sliver_count + within

    def load(self, row: Expr, term: Shape) -> Term:
        row = row - self.rows.begin
        sliver = Call.of("floordiv", row, expr(self.plan.together))
        term = (term[0] - self.terms.begin, *term[1:])
        address = self.address(sliver, term, row - sliver * self.plan.together)
        return self.emitter.load(self.op.scratch, address, steady=False)

    def pack(self, readable: Expr, term: Shape = ()) -> None:
        """Copy the terms whose first indices are `term`. It takes whole vectors while rows are `readable`."""
        emitter, together, lanes = self.emitter, self.plan.together, self.plan.sliver_lanes
        if len(term) < len(self.depth):
            emitter.loop(0, self.depth[len(term)], lambda position, _: self.pack(readable, (*term, position)))
            return

        if self.least_prefetched is not None:
            self.prefetch((*term[:-1], term[-1] + _TERMS_AHEAD), self.least_prefetched)

        def copy(count: Expr, sliver: Expr) -> None:
            emitter.vector_loop(count, partial(self.copy, sliver, term), lanes=lanes)

        slivers = SIZES.ceildiv(self.rows.count, together)
        whole = SIZES.minimum(
            slivers, SIZES.floordiv(SIZES.maximum(readable - lanes + together, 0), together)
        )
        emitter.loop(0, whole, lambda sliver, _: copy(expr(lanes), sliver))
        emitter.loop(whole, slivers, lambda sliver, _: copy(readable - sliver * together, sliver))

    def point(self, row: Expr, term: Shape) -> Point:
        """Both count from the strip's first."""
        index = (self.batch, self.rows.begin + row, ZERO, self.terms.begin + term[0], *term[1:])
        return Point().at(dict(enumerate(index)))

    def prefetch(self, term: Shape, least_bytes: Expr) -> None:
        """Each term's lines are far from the last one's, often in another page."""
        line = CACHE_LINE // element_of(self.op.target.type).size
        for row in range(0, self.plan.strip_rows + 1, line):
            prefetch_factor(self.emitter, left_factor(self.op), self.point(expr(row), term), least_bytes)

    def copy(self, sliver: Expr, term: Shape, lane: Expr) -> None:
        point = self.point(sliver * self.plan.together + lane, term)
        value = self.emitter.value(left_factor(self.op).value, point)
        self.emitter.store(value, self.op.scratch, self.address(sliver, term, lane))


@dataclass
class PackedBlock:
    """Some panels of one right factor, for some terms."""

    emitter: Emitter
    op: stage.ProductOp
    plan: ProductPlan
    batch: Expr
    panels: Span
    terms: Span

    def address(self, panel: Expr, term: Expr, lane: Expr) -> Expr:
        """`term` counts from the block's first."""
        return ((panel - self.panels.begin) * self.plan.block_terms + term) * self.plan.width + lane

    def load(self, panel: Expr, term: Expr, lane: Expr) -> Term:
        address = self.address(panel, term - self.terms.begin, lane)
        return self.emitter.load(self.op.scratch, address, steady=False)

    def element(self, column: Expr, term: Expr) -> Term:
        point = Point().at({0: self.batch, COLUMNS: column, TERMS: self.terms.begin + term})
        return self.emitter.value(right_factor(self.op).value, point)

    def pack(self) -> None:
        if self.plan.is_turned:
            self.each_panel(self.turn_panel)
        else:
            self.emitter.loop(0, self.terms.count, self.copy_term)

    def each_panel(self, action: Callable[[Expr, Expr], None]) -> None:
        each_panel_width(self.emitter, self.op.domain[COLUMNS], self.plan.width, self.panels, action)

    def copy_term(self, term: Expr, _: State) -> None:
        emitter, width = self.emitter, self.plan.width

        def one_panel(panel: Expr, count: Expr) -> None:
            def one_lane(lane: Expr) -> None:
                value = self.element(panel * width + lane, term)
                emitter.store(value, self.op.scratch, self.address(panel, term, lane))

            emitter.vector_loop(count, one_lane, lanes=width)

        self.each_panel(one_panel)

    def turn_panel(self, panel: Expr, count: Expr) -> None:
        """A few columns at a time are computed along the terms, in whole vectors, and then transposed."""
        group = min(TURNED_COLUMNS, self.plan.width)

        def one_group(first: Expr, _: State) -> None:
            columns = Span(ZERO, count).piece(first, expr(group))
            self.stage_columns(Span(panel * self.plan.width + first, columns.count))
            self.transpose(panel, first, group)

        self.emitter.loop(0, count, one_group, step=group)

    def staged(self, column: Expr, term: Expr) -> Expr:
        return self.plan.packed_count + column * self.plan.staged_stride + term

    def stage_columns(self, columns: Span) -> None:
        def one_column(column: Expr, _: State) -> None:
            def one_lane(term: Expr) -> None:
                value = self.element(columns.begin + column, term)
                self.emitter.store(value, self.op.scratch, self.staged(column, term))

            self.emitter.vector_loop(self.terms.count, one_lane)

        self.emitter.loop(0, columns.count, one_column)

    def transpose(self, panel: Expr, first: Expr, group: int) -> None:
        """It moves whole groups and fours. What lies past the block's edges is never used."""
        emitter = self.emitter

        def four_terms(lane: Expr, term: Expr) -> None:
            values = [
                emitter.load(self.op.scratch, self.staged(lane, term + at), steady=False) for at in range(4)
            ]
            for at, value in enumerate(values):
                emitter.store(value, self.op.scratch, self.address(panel, term + at, first + lane))

        emitter.vector_loop(
            expr(group),
            lambda lane: emitter.loop(0, self.terms.count, lambda term, _: four_terms(lane, term), step=4),
            lanes=group,
        )
