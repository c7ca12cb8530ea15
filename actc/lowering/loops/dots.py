"""The loops of a product whose terms are `in_lanes`: a few rows, and a right factor that is transposed.

Both factors are read where they lie, a vector of terms at a time.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from actc.dialects import stage
from actc.dialects.base import yielded
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ONE, ZERO, Expr, Shape, expr
from actc.dialects.types import element_of
from actc.lowering.loops.emitter import Point, State
from actc.lowering.loops.nests import Span
from actc.lowering.loops.products import Block, ProductLoops
from actc.lowering.stages.factors import COLUMNS, ROWS, TERMS
from actc.primitives.arithmetic import fma, select
from actc.primitives.term import Term, constant


@dataclass
class DotLoops(ProductLoops):
    """Its panels are single columns."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.element, self.width = element_of(self.op.target.type), 1
        self.lanes = stage.TERM_BYTES // self.element.size

    def matrix(self, batch: Expr, rows: Span) -> None:
        def some_columns(columns: Span) -> None:
            """Those that go together lie far apart, so that each reads one long run of memory."""
            together = self.plan.panels_for_one_row
            apart = self.emitter.indices.settled(SIZES.floordiv(columns.count, together))

            def one_group(offset: Expr, _: State) -> None:
                self.columns_by_rows(batch, rows, apart, Span(columns.begin + offset, expr(together)))

            self.emitter.loop(0, apart, one_group)
            rest = Span(columns.begin + apart * together, columns.count - apart * together)
            self.in_groups(
                rest,
                max(rest.count.offset, 1) if rest.count.is_constant else 1,
                partial(self.columns_by_rows, batch, rows, ONE),
            )

        if self.plan.shares_columns and self.share:
            cost = (rows.count + 4) * self.depth[0]
            self.share(self.columns, cost, 4 * self.plan.panels_for_one_row, some_columns)
        else:
            some_columns(Span(ZERO, self.columns))

    def in_groups(self, span: Span, size: int, action: Callable[[Span], None]) -> None:
        """Act on so many at a time, and then on the rest: together if their number is known."""
        whole = SIZES.floordiv(span.count, size) * size
        rest = span.count - whole

        def some(count: int, offset: Expr, _: State) -> None:
            action(Span(span.begin + offset, expr(count)))

        last = max(rest.offset, 1) if rest.is_constant else 1
        self.emitter.loop(0, whole, partial(some, size), step=size)
        self.emitter.loop(whole, span.count, partial(some, last), step=last)

    def columns_by_rows(self, batch: Expr, rows: Span, apart: Expr, columns: Span) -> None:
        def one_block(terms: Span) -> None:
            block = Block(batch, rows, columns, terms, apart)
            self.in_groups(rows, self.plan.together, lambda some: self.dots(replace(block, rows=some)))

        self.pieces_of_terms(Span(ZERO, self.depth[0]), one_block, expr(stage.PRODUCT_BLOCK * self.lanes))

    def factors(self, point: Point, row: Expr, column: Expr) -> tuple[Term, Term]:
        left, right = yielded(self.op.body)[:2]
        return self.emitter.value(left, point.at({ROWS: row})), self.emitter.value(
            right, point.at({COLUMNS: column})
        )

    def dots(self, block: Block) -> None:
        emitter, places, terms = self.emitter, list(self.places(block, ZERO)), block.terms
        whole = SIZES.floordiv(terms.count, self.lanes) * self.lanes

        def one_lane(lane: Expr) -> State:
            def step(offset: Expr, sums: State, limits: Shape = ()) -> State:
                point = Point(limits=limits).at({0: block.batch, TERMS: terms.begin + offset + lane})
                pairs = (self.factors(point, *place) for place in places)
                updated = [fma(*pair, total) for pair, total in zip(pairs, sums, strict=True)]
                return [select(emitter.mask(limits), *pair) for pair in zip(updated, sums, strict=True)]

            zeros = [constant(emitter.builder, 0, self.element)] * len(places)
            sums = emitter.loop(0, whole, step, zeros, self.lanes)
            return sums if whole == terms.count else step(whole, sums, (terms.count - whole - 1 - lane,))

        totals = emitter.vector_loop(expr(self.lanes), one_lane, ["add"] * len(places))
        for place, total in zip(places, totals, strict=True):
            self.add_to_result(block, *place, total)
