"""The loops of one nest, as its schedule lists them, over a range of its kernel's rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from actc.dialects.directives import Directive, find
from actc.dialects.ranges import SIZES
from actc.dialects.stage import SUM_BLOCK
from actc.dialects.symbolic import ZERO, Call, Expr, expr, product
from actc.lowering.loops.edges import Edges, edges_of
from actc.lowering.loops.emitter import Point, State
from actc.lowering.loops.points import NestBody
from actc.lowering.loops.prefetch import ChosenRows
from actc.lowering.schedule.plan import Nest
from actc.lowering.stages.rows import Axes

_RECORDS_TOGETHER = 16
"""They fill whole registers on every target."""


@dataclass(frozen=True)
class Span:
    """The positions that a loop visits, along some axes as if they were one."""

    begin: Expr
    count: Expr
    pick: Callable[[Expr], Expr] | None = None
    """From the loop's counter to its offset, where it visits only some positions."""

    def piece(self, offset: Expr, size: Expr) -> Span:
        """The one of its pieces of a size that starts at an offset. The last may be shorter."""
        are_even = size == 1 or (size.is_constant and all(c % size.offset == 0 for _, c in self.count.terms))
        return Span(self.begin + offset, size if are_even else Call.of("min", self.count - offset, size))


Spans = dict[Axes, Span]


def unravel(position: Expr, nest: Nest, axes: Axes) -> dict[int, Expr]:
    """Values for some axes, at a row-major position in them."""
    values, outer = dict[int, Expr](), ZERO
    for count, at in enumerate(axes):
        inner = nest.extent(axes[count + 1 :])
        quotient = position if inner == 1 else Call.of("floordiv", position, inner)
        values[at], outer = quotient - outer * nest.domain[at], quotient
    return values


def _axes_of(loop: Directive) -> Axes:
    return loop.axes or ()


@dataclass
class NestLoops:
    body: NestBody
    prefetched_bytes: Expr | None
    """Rows that data chooses are prefetched from arrays of at least this size."""

    def __post_init__(self) -> None:
        self.emitter, self.nest = self.body.emitter, self.body.nest

    def emit(self, rows: Span, columns: Expr | None = None) -> None:
        """A nest that skips takes only some first `columns`."""
        nest, spans = self.nest, Spans()
        for axes in map(_axes_of, nest.loops):
            if nest.row_axes and axes[: len(nest.row_axes)] == nest.row_axes:
                inner = product(nest.domain[at] for at in axes[len(nest.row_axes) :])
                spans[axes] = Span(rows.begin * inner, rows.count * inner, rows.pick)
            else:
                spans[axes] = Span(ZERO, nest.extent(axes))
        if columns is not None:
            spans[(len(nest.domain) - 1,)] = Span(ZERO, columns)
        self.emitter.builder.location = nest.first.op.location
        self.descend(nest.loops, spans, Point(), None)

    def inside(self, loop: Directive, spans: Spans, offset: Expr, point: Point) -> Point:
        span = spans[_axes_of(loop)]
        position = span.begin + (span.pick(offset) if span.pick else offset)
        return point.at(unravel(position, self.nest, _axes_of(loop)))

    def descend(self, loops: list[Directive], spans: Spans, point: Point, totals: State | None) -> State:
        """`totals` holds the accumulators, once the loops have reached the reduced axes."""
        loop, *inner = loops
        kept = len(self.nest.domain) - self.nest.reduced
        if totals is None and self.nest.reduced and _axes_of(loop)[0] >= kept:
            self.body.save_totals(self.descend(loops, spans, point, self.body.start_totals(point)), point)
            return []
        if loop.word == "vector" and (cycle := find(self.nest.schedule, "cycle")):
            self.cycles(loop, _axes_of(cycle), spans, point)
            return []
        if loop.word == "vector" and inner:
            self.unrolled(loop, inner[0], spans, point)
            return []
        if (
            loop == Directive("vector", (len(self.nest.domain) - 1,))
            and not spans[_axes_of(loop)].pick
            and (edges := edges_of(self.nest))
        ):
            self.around_edges(loop, spans, point, edges)
            return []
        if loop.word == "vector":
            return self.lanes(loop, spans, point, totals or [])
        span = spans[_axes_of(loop)]

        def one_tile(offset: Expr, carried: State) -> State:
            assert loop.size is not None
            narrowed = spans | {_axes_of(loop): span.piece(offset, loop.size)}
            return self.descend(inner, narrowed, point, None if totals is None else carried)

        def one_step(index: Expr, carried: State) -> State:
            if len(inner) == 1 and self.prefetched_bytes is not None:
                lanes = _axes_of(inner[0])
                chosen = ChosenRows(self.nest, lanes[-1], spans[lanes].count, self.prefetched_bytes)
                later = SIZES.minimum(index + chosen.steps_ahead(span.count), span.count - 1)
                ahead = self.inside(loop, spans, later, point)
                chosen.prefetch(self.emitter, self.inside(inner[0], spans, ZERO, ahead))
            moved = self.inside(loop, spans, index, point)
            return self.descend(inner, spans, moved, None if totals is None else carried)

        if loop.word == "tile":
            return self.emitter.loop(0, span.count, one_tile, totals, loop.size or 1)
        return self.emitter.loop(0, span.count, one_step, totals)

    def lanes(self, loop: Directive, spans: Spans, point: Point, totals: State) -> State:
        """The vector loop. A sum or a product of floats runs it once for each block."""
        whole, reducing = spans[_axes_of(loop)], self.body.reducing

        def run(span: Span, carried: State) -> State:
            def one_lane(index: Expr) -> State:
                return self.body.emit(self.inside(loop, {_axes_of(loop): span}, index, point))

            count = 1 if span.count == 1 else 0 if loop.size is None else loop.size.offset
            parts = self.emitter.vector_loop(
                span.count, one_lane, [member.kind for member in reducing], count
            )
            return self.body.add_to_totals(carried, parts)

        def one_block(offset: Expr, carried: State) -> State:
            return run(whole.piece(offset, expr(SUM_BLOCK)), carried)

        if any(member.rounds_in_lanes for member in reducing):
            return self.emitter.loop(0, whole.count, one_block, totals, SUM_BLOCK)
        return run(whole, totals)

    def cycles(self, loop: Directive, record: Axes, spans: Spans, point: Point) -> None:
        """Vectors of whole records, so that what depends only on the place in a record is loaded once."""
        emitter, axes, length = self.emitter, _axes_of(loop), self.nest.extent(record)
        span, lanes = spans[axes], length * _RECORDS_TOGETHER
        whole = SIZES.floordiv(span.count, lanes)

        def some_records(lane: Expr, step: Expr, _: State) -> None:
            which = SIZES.floordiv(lane, length)
            first = emitter.indices.settled(SIZES.floordiv(span.begin, length) + step * _RECORDS_TOGETHER)
            outer = unravel(first + which, self.nest, axes[: -len(record)])
            self.body.emit(point.at(outer | unravel(lane - which * length, self.nest, record)))

        emitter.vector_loop(
            lanes, lambda lane: emitter.loop(0, whole, partial(some_records, lane)), lanes=lanes.offset
        )
        rest = Span(span.begin + whole * lanes, span.count - whole * lanes)
        self.lanes(loop._replace(size=expr(1)), {axes: rest}, point, [])

    def around_edges(self, loop: Directive, spans: Spans, point: Point, edges: Edges) -> None:
        """The edges go one by one, and the middle in vectors that make no tests."""
        axes = _axes_of(loop)
        whole, length = spans[axes], self.nest.extent(axes)
        end = whole.begin + whole.count
        low = SIZES.minimum(SIZES.maximum(whole.begin, edges.before), end)
        high = SIZES.maximum(SIZES.minimum(end, length - edges.after), low)
        one_by_one, middle = loop._replace(size=expr(1)), replace(point, decided=edges.decided)
        for directive, first, last, place in (
            (one_by_one, whole.begin, low if edges.before else whole.begin, point),
            (loop, low, high, middle),
            (one_by_one, high if edges.after else end, end, point),
        ):
            if first != last:
                self.lanes(directive, {axes: Span(first, last - first)}, place, [])

    def unrolled(self, vector: Directive, unroll: Directive, spans: Spans, point: Point) -> None:
        """A vector loop with several points of other axes in its body, then the points left over."""
        assert unroll.size is not None
        axes, copies = _axes_of(unroll), unroll.size.offset
        span = spans[axes]
        whole = SIZES.floordiv(span.count, copies) * copies

        def together(lane: Expr, first: Expr, _: State) -> None:
            in_lane = self.inside(vector, spans, lane, point)
            points = [self.inside(unroll, spans, first + copy, in_lane) for copy in range(copies)]
            self.body.emit(*points)

        self.emitter.vector_loop(
            spans[_axes_of(vector)].count,
            lambda lane: self.emitter.loop(0, whole, partial(together, lane), step=copies),
            lanes=0 if vector.size is None else vector.size.offset,
        )
        if whole == span.count:
            return
        rest = spans | {axes: replace(span, begin=span.begin + whole, count=span.count - whole)}
        self.descend([Directive("for", axes), Directive("vector", vector.axes)], rest, point, None)
