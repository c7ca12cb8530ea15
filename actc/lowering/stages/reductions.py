"""The stages of a reduction: along rows, down columns, or across rows in chunks.

A kernel's bits must not depend on which of its sizes are named. So wherever a size decides between two
ways to sum floats, either both give the same bits, or the choice for a named size is recorded.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from xdsl.ir import Region, SSAValue

from actc.dialects import arr, flow, stage
from actc.dialects.kernel import SHORT_AXIS, at_least
from actc.dialects.ranges import SIZES
from actc.dialects.stage import RECENT_ROWS
from actc.dialects.symbolic import ONE, Axis, Expr, Shape, axis, expr, linearize, product
from actc.dialects.types import array_type, element_of, shape_of
from actc.lowering.stages.accumulators import Accumulator
from actc.lowering.stages.bodies import Arrays, Body, frame
from actc.lowering.stages.facts import (
    axes_behind,
    expressions_in,
    is_short,
    keeps_rows_apart,
    reads_in,
    rounds,
    row_gap,
    row_major,
    run_start,
)
from actc.primitives.arithmetic import select
from actc.primitives.arrays import replaced
from actc.primitives.term import Term, apply

_LEAST_CHUNK = 1 << 17
_LEAST_CHUNK_TERMS = 64
_MOST_CHUNKS = 16
_MOST_COMPONENTS = 4


class _Strategy(Enum):
    TREE = auto()
    ALONG_ROWS = auto()
    DOWN_COLUMNS = auto()
    ACROSS_ROWS = auto()


def form_reduction(arrays: Arrays, op: arr.ReduceOp, assumed: list[Expr]) -> SSAValue:
    reduction = _Reduction(arrays, op)
    if rounds(op.kind, reduction.element):
        assumed += reduction.assumptions()
    match reduction.strategy():
        case _Strategy.TREE:
            return reduction.tree()
        case _Strategy.ALONG_ROWS:
            return reduction.along_rows()
        case _Strategy.DOWN_COLUMNS:
            return reduction.down_columns()
        case _Strategy.ACROSS_ROWS:
            return reduction.across_rows()


@dataclass
class _Reduction:
    arrays: Arrays
    op: arr.ReduceOp

    def __post_init__(self) -> None:
        self.source, self.kind = self.op.operands[0], self.op.kind
        self.shape, self.element = shape_of(self.source.type), element_of(self.source.type)
        self.order = self.loop_order()
        self.reduced = [at for at in self.order if at in self.op.axes]
        self.kept = [at for at in self.order if at not in self.op.axes]
        self.kept_sizes = tuple(self.shape[at] for at in self.kept)
        self.terms = product(self.shape[at] for at in self.reduced)

    def terms_in(self, order: list[int]) -> tuple[Shape, Region]:
        """A domain with the axes in this order, and a body that gives the term at each point."""
        domain, index = frame(self.shape, order)
        return domain, self.arrays.body(domain, partial(self.term_at, index))

    def loop_order(self) -> list[int]:
        """The axes, with the one along which memory is most nearly contiguous last."""
        live = [at for at, size in enumerate(self.shape) if size != 1]
        if len(live) < 2:
            return live
        _, body = self.terms_in(live)
        reads = reads_in(body.block)

        def scattered_reads(at: int) -> int:
            along = live.index(at)
            return sum(
                read.at.stride(Axis.at(along)) not in (0, 1) or along in axes_behind(read.indices)
                for read in reads
            )

        kept = [at for at in live if at not in self.op.axes]
        long = [at for at in live if not is_short(self.shape[at])]
        candidates = [live[-1], *(at for at in long if at in self.op.axes or at == kept[-1])]
        best = min(candidates, key=scattered_reads)
        body.drop_all_references()
        return sorted(live, key=lambda at: at == best)

    @property
    def sums_columns(self) -> bool:
        """Such sums run `RECENT_ROWS` at a time in their own type, so short ones do not widen at all."""
        are_columns = bool(self.kept) and self.order == self.reduced + self.kept
        return are_columns and self.kind == "add" and self.element.is_float

    def has_few_terms(self) -> bool:
        """Whether the reduction is too short to cut into chunks."""
        rounds_in_lanes = self.order[-1] in self.reduced and rounds(self.kind, self.element)
        if rounds_in_lanes and len(self.reduced) > 1:
            return False  # A named size would be cut into chunks, and give other bits.
        limit = RECENT_ROWS + 1 if self.sums_columns else _LEAST_CHUNK_TERMS
        return self.terms.is_constant and self.terms.offset < limit

    def is_one_step_of_many(self) -> bool:
        """Whether it is of one row in a loop, which chunks would cost a second kernel each time."""
        if self.kept or len(self.reduced) > 1 or not flow.is_in_loop(self.op):
            return False
        if self.terms.is_constant:
            return self.terms.offset < 2 * _LEAST_CHUNK
        return not self.terms.symbols.isdisjoint(self.arrays.local_sizes)

    def strategy(self) -> _Strategy:
        if not self.reduced:
            return _Strategy.TREE
        reduces_last_axis = self.order[-1] in self.reduced
        has_short_rows = not reduces_last_axis and is_short(self.kept_sizes[-1])
        is_one_short_axis = (
            len(self.reduced) == 1 and self.terms.is_constant and self.terms.offset <= SHORT_AXIS
        )
        if is_one_short_axis and (reduces_last_axis or has_short_rows):
            return _Strategy.TREE  # The lanes go to the results, and the terms are written out.
        if has_short_rows:
            return _Strategy.ALONG_ROWS  # The results would not fill a vector, so the terms do.
        has_chunks = self.arrays.has_partials and not self.has_few_terms() and not self.is_one_step_of_many()
        if self.order[0] in self.reduced and has_chunks:
            return _Strategy.ACROSS_ROWS  # Threads can share the rows only if each has its own totals.
        if reduces_last_axis:
            return _Strategy.ALONG_ROWS  # Reads are contiguous, and the lanes are combined once a row.
        return _Strategy.DOWN_COLUMNS  # Each lane keeps a total of its own.

    def assumptions(self) -> list[Expr]:
        """What the order of a sum takes its named sizes to be."""
        if not self.reduced:
            return []
        last = self.shape[self.order[-1]]
        is_one_row = self.reduced == self.order[-1:] and self.order == sorted(self.order)
        if is_one_row and last.is_constant and last.offset < 2 * _LEAST_CHUNK:
            return []
        claims = [claim for size in self.shape for claim in at_least(size, 2)]
        if not is_one_row:
            claims += at_least(last, SHORT_AXIS)
        if len(self.reduced) > 1 and is_short(last):  # The lanes then run along the last reduced axis.
            claims += at_least(self.shape[self.reduced[-1]], SHORT_AXIS)
            claims += [gap * gap - 1 for gap in self.named_gaps()]  # With no gap, rows would be one run.
        return claims

    def named_gaps(self) -> list[Expr]:
        """The distances from the end of one row of terms to the next, where named sizes set them."""
        domain, body = self.terms_in(self.kept + self.reduced)
        inner_axes = range(len(self.kept) + 1, len(domain))
        gaps = [row_gap(value, domain, at) for value in expressions_in(body.block) for at in inner_axes]
        body.drop_all_references()
        return sorted((gap for gap in gaps if gap is not None and not gap.is_constant), key=str)

    def add(self, op_class: type[stage.StageOp], body: Region, **clauses: object) -> SSAValue:
        properties = op_class.encode(**clauses)
        return self.arrays.builder.insert(op_class, (), self.op.result_types, properties, [body])[0]

    def tree(self) -> SSAValue:
        """One short axis, combined in the order that `vec.reduce` would."""

        def compute(body: Body) -> list[Term]:
            def term(number: int) -> Term:
                index = tuple(
                    axis(self.kept.index(at)) if at in self.kept else expr(number if size != 1 else 0)
                    for at, size in enumerate(self.shape)
                )
                return body.element(self.source, index)

            lanes = [term(number) for number in range(self.terms.offset)]
            for half in (4, 2, 1):
                pairs = [apply(self.kind, *pair) for pair in zip(lanes, lanes[half:], strict=False)]
                lanes = pairs + lanes[len(pairs) : half]
            if self.kind == "add" and self.element.is_float:
                return [lanes[0] + 0.0]  # Every sum starts from 0.0, so none is -0.0.
            return lanes

        return self.add(stage.MapOp, self.arrays.body(self.kept_sizes, compute), domain=self.kept_sizes)

    def along_rows(self) -> SSAValue:
        if self.order[-1] in self.kept and self.kept_sizes[-1].offset <= _MOST_COMPONENTS:
            return self.by_components()
        domain, body = self.terms_in(self.kept + self.reduced)
        return self.add(stage.ReductionOp, body, domain=domain, kind=self.kind, reduced=len(self.reduced))

    def by_components(self) -> SSAValue:
        """One stage for each of a few interleaved results, such as colours, so that all share a pass."""
        last, count, totals = self.kept[-1], self.kept_sizes[-1].offset, list[SSAValue]()
        domain, index = frame(replaced(self.shape, last, ONE), self.kept + self.reduced)
        type = array_type(self.element, self.kept_sizes[:-1])
        for component in (replaced(index, last, expr(at)) for at in range(count)):
            body = self.arrays.body(domain, partial(self.term_at, component))
            clauses = {"domain": domain, "kind": self.kind, "reduced": len(self.reduced)}
            totals.append(self.arrays.add_stage(stage.ReductionOp, type, body, **clauses))

        def choose(body: Body) -> list[Term]:
            chosen, *others = (body.read(total, row_major(self.kept_sizes[:-1])) for total in totals)
            for at, other in enumerate(others, 1):
                chosen = select(body.guard((axis(len(self.kept) - 1) - at,)), other, chosen)
            return [chosen]

        return self.add(stage.MapOp, self.arrays.body(self.kept_sizes, choose), domain=self.kept_sizes)

    def term_at(self, index: Shape, body: Body) -> list[Term]:
        return [body.element(self.source, index)]

    def down_columns(self) -> SSAValue:
        domain, body = self.terms_in(self.kept + self.reduced)
        over, widens = domain[len(self.kept) :], not (self.sums_columns and self.has_few_terms())
        return self.add(stage.FoldOp, body, domain=self.kept_sizes, over=over, kind=self.kind, widens=widens)

    def across_rows(self) -> SSAValue:
        """Chunks of rows each accumulate a partial result, and a second stage combines those."""
        domain, body = self.terms_in(self.order)
        enough_work = SIZES.floordiv(product(self.shape), _LEAST_CHUNK)
        enough_terms = SIZES.floordiv(self.terms, _LEAST_CHUNK_TERMS)
        chunks = SIZES.maximum(SIZES.minimum(SIZES.minimum(enough_work, enough_terms), _MOST_CHUNKS), 1)
        accumulator, width = Accumulator(self.kind, self.element), product(self.kept_sizes)
        address = linearize([axis(self.order.index(at)) for at in self.kept], self.kept_sizes)
        in_lanes = len(domain) - 1 - self.order.index(self.kept[-1]) if self.kept else len(domain)
        recent = self.sums_columns
        rows = len(self.reduced) if recent else self.row_axes(domain, in_lanes, body, address)
        properties = stage.PartialsOp.encode(
            domain=domain,
            kind=self.kind,
            at=address,
            width=width,
            rows=rows,
            chunks=chunks,
            reduced=in_lanes,
            recent=recent,
        )
        count = chunks * accumulator.cells
        type = array_type(accumulator.wide, (count, width))
        (partials,) = self.arrays.builder.insert(stage.PartialsOp, (), [type], properties, [body])

        position = axis(len(self.kept)) * width + row_major(self.kept_sizes)
        total = self.arrays.body((*self.kept_sizes, count), lambda body: [body.read(partials, position)])
        return self.add(
            stage.FoldOp, total, domain=self.kept_sizes, over=(count,), kind=self.kind, widens=True
        )

    def row_axes(self, domain: Shape, in_lanes: int, body: Region, address: Expr) -> int:
        """How many first axes make the rows that are cut into chunks: all that the lanes leave."""
        rank = len(domain)
        if keeps_rows_apart(domain, in_lanes, rounds(self.kind, self.element)):
            return rank - (in_lanes if in_lanes < rank else 1)
        outside_lanes = run_start(domain, in_lanes, {address, *expressions_in(body.block)})
        most = rank if in_lanes == rank else rank - max(in_lanes, 1)
        return min(most, outside_lanes or most)
