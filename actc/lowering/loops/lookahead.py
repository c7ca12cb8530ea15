"""Fetches the next block of a product's right factor while the microkernels work on this one.

Otherwise the first rows wait for memory, and memory is idle while the others run. Each microkernel asks
for an equal share of what will take its panel's place. Packed panels are one run of memory, so that is
a prefetch with each term. Of a factor that is yet to be packed, it asks for some lines before it starts.
"""

from __future__ import annotations

from dataclasses import dataclass

from actc.dialects import stage
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ZERO, Call, Expr, Shape, expr, linearize, product
from actc.dialects.types import element_of
from actc.lowering.loops.emitter import Emitter, Point, State
from actc.lowering.loops.nests import Span
from actc.lowering.loops.prefetch import CACHE_LINE, prefetch_factor
from actc.lowering.schedule.plan import ProductPlan
from actc.lowering.stages.factors import COLUMNS, TERMS, right_factor


@dataclass
class Lookahead:
    """For one block of rows and terms."""

    emitter: Emitter
    op: stage.ProductOp
    plan: ProductPlan
    batch: Expr
    rows: Span
    terms: Span
    least_bytes: Expr

    def __post_init__(self) -> None:
        self.factor, self.depth = right_factor(self.op), self.op.domain[TERMS:]
        self.microkernels = SIZES.maximum(SIZES.floordiv(self.rows.count, self.plan.together), 1)
        settled, end = self.emitter.indices.settled, self.terms.begin + self.terms.count
        if self.plan.has_rows_outside and self.plan.tile_panels:  # The next terms, or else the next tile.
            is_last = Call.of("floordiv", end, SIZES.maximum(self.depth[0], 1))
            self.next_term, self.further_panels = (
                settled(end * (1 - is_last)),
                settled(is_last * self.plan.tile_panels),
            )
        else:
            self.next_term, self.further_panels = self.terms.begin, expr(1)

    def _fetch(self, panel: Expr, column: Expr, term: Shape, further: Expr = ZERO) -> None:
        place = {0: self.batch, COLUMNS: (panel + self.further_panels) * self.plan.width + column}
        place |= dict(enumerate((self.next_term + term[0], *term[1:]), TERMS))
        prefetch_factor(self.emitter, self.factor, Point(ranges=SIZES).at(place), self.least_bytes, further)

    def _turn(self, first_row: Expr) -> Expr:
        return Call.of("floordiv", first_row - self.rows.begin, expr(self.plan.together))

    def before_microkernel(self, first_row: Expr, panel: Expr) -> None:
        if not self.plan.packs_blocks or not self.factor.reads:
            return
        line = CACHE_LINE // min(element_of(read.result.type).size for read in self.factor.reads)
        terms, columns = SIZES.minimum(self.depth[0], self.plan.block_length), expr(self.plan.width)
        runs, length = (columns, terms) if self.plan.is_turned else (terms, columns)
        lines_in_run = SIZES.maximum(SIZES.ceildiv(length, line), 1)
        share = self.emitter.indices.settled(SIZES.ceildiv(runs * lines_in_run, self.microkernels))

        def one_line(number: Expr, _: State) -> None:
            run = SIZES.floordiv(number, lines_in_run)
            along = (number - run * lines_in_run) * line
            column, term = (run, along) if self.plan.is_turned else (along, run)
            self._fetch(panel, column, (term,))

        turn = self._turn(first_row)
        self.emitter.loop(turn * share, (turn + 1) * share, one_line)

    def with_term(self, first_row: Expr, panel: Expr, term: Shape) -> None:
        if self.plan.packs_blocks or not self.factor.is_in_panels(self.plan.width, len(self.op.domain) - 1):
            return
        position = linearize((term[0] - self.terms.begin, *term[1:]), self.depth)
        earlier = self._turn(first_row) * self.terms.count * product(self.depth[1:])
        step = self.emitter.indices.settled(SIZES.ceildiv(expr(self.plan.width), self.microkernels))
        self._fetch(panel, ZERO, (ZERO,) * len(term), (earlier + position) * step)
