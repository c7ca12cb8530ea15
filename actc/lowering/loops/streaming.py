"""The loops of a product with `threads [i3]`: a row or two, and a long right factor whose rows are short.

Memory serves a few long runs about a third faster than slices of neighbouring rows. Blocks of terms are
summed apart in any case, so each is one run: threads share the blocks, and take a term from several in
turn. The blocks' sums wait in the scratch memory, and are then added in the usual order.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from actc.dialects.ranges import SIZES
from actc.dialects.stage import PRODUCT_BLOCK
from actc.dialects.symbolic import ONE, ZERO, Expr, expr
from actc.lowering.loops.emitter import State
from actc.lowering.loops.nests import Span
from actc.lowering.loops.products import Block, ProductLoops, Run

_RUNS = 6


def _whole(block: Block, number: Expr) -> Block:
    return replace(block, terms=Span(number * PRODUCT_BLOCK, expr(PRODUCT_BLOCK)))


@dataclass
class StreamLoops(ProductLoops):
    blocks: Span = Span(ZERO, ZERO)
    """Those that take turns."""

    def waiting(self, whole: Block, row: Expr, column: Expr) -> Expr:
        number = SIZES.floordiv(whole.terms.begin, PRODUCT_BLOCK)
        return (number * self.height + row) * self.plan.sums_stride + column

    def matrix(self, batch: Expr, rows: Span) -> None:
        assert self.share
        everything = Block(batch, rows, Span(ZERO, self.panel_count), Span(ZERO, ONE))

        def some_blocks(blocks: Span) -> None:
            def one_term(offset: Expr, _: State) -> None:
                replace(self, blocks=blocks).microkernels(replace(everything, terms=Span(offset, ONE)))

            self.emitter.loop(0, PRODUCT_BLOCK, one_term)

        count, cost = self.plan.block_count, (rows.count + 4) * PRODUCT_BLOCK * self.columns
        self.share(count, cost, _RUNS, lambda blocks: self.pieces(blocks, _RUNS, some_blocks))
        self.emitter.loop(0, count, lambda number, _: self.finish_slices(_whole(everything, number)))

    def microkernel(self, shape: Block, lanes: Expr, rows: Run) -> None:
        def in_one_block(number: Expr, _: State) -> None:
            whole = _whole(shape, number)
            term = Span(whole.terms.begin + shape.terms.begin, ONE)
            ProductLoops.microkernel(self, replace(shape, terms=term, whole=whole), lanes, rows)

        self.emitter.loop(self.blocks.begin, self.blocks.begin + self.blocks.count, in_one_block)
