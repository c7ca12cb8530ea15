"""The loops of a kernel, from the outside in: threads, chunks, tiles of rows, and then each nest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.ir import SSAValue

from actc.dialects import kernel, stage, vec
from actc.dialects.base import Hoisting, yielded
from actc.dialects.directives import find
from actc.dialects.ranges import SIZES, divide
from actc.dialects.stage import PRODUCT_BLOCK, RECENT_ROWS
from actc.dialects.symbolic import ZERO, Axis, Call, Expr, expr, symbol
from actc.dialects.types import I64, buffer_type, count_of, element_of
from actc.lowering.loops.across import Rounds, Whereabouts, across_loops
from actc.lowering.loops.dots import DotLoops
from actc.lowering.loops.emitter import Emitter, Place, Point, State
from actc.lowering.loops.nests import NestLoops, Span
from actc.lowering.loops.owners import OWNERS, emit_owned_rows
from actc.lowering.loops.points import NestBody, accumulator_of, first_partial
from actc.lowering.loops.prefetch import streams
from actc.lowering.loops.products import ProductLoops
from actc.lowering.loops.streaming import StreamLoops
from actc.lowering.loops.sweeps import SweepLoops
from actc.lowering.schedule.plan import SHARE_ROWS, SKIPPED_TOGETHER, Nest, Plan, ProductPlan
from actc.lowering.stages.facts import Stage
from actc.primitives.term import Term, terms, values_of


def view(emitter: Emitter, memory: Term, offset: Expr, like: SSAValue) -> Term:
    operands = values_of([memory, emitter.indices.value(offset)])
    return Term(
        emitter.builder, emitter.builder.add(vec.ViewOp, operands, [buffer_type(element_of(like.type))])[0]
    )


@dataclass
class KernelLoops:
    emitter: Emitter
    plan: Plan
    scratch: Sequence[Term]
    """The first thread's part of the workspace and the bytes to the next, if the kernel needs one."""

    def __post_init__(self) -> None:
        ops = self.plan.function.body.block.ops
        self.allocs = [op for op in ops if isinstance(op, stage.AllocOp) and op.scope != "registers"]
        self.streams = streams(self.plan)

    def emit(self) -> None:
        plan = self.plan
        self.emitter.builder.location = plan.nests[0].first.op.location
        if plan.across:
            Rounds(self.emitter, plan, self.share_tasks, self.rows).emit()
        else:
            self.share_tasks(self.task)

    def share_tasks(self, task: Callable[[Span], None]) -> None:
        plan = self.plan
        if not plan.is_shared:
            self.place(self.allocs, ZERO)
            return task(Span(ZERO, plan.tasks))
        count, grain = (expr(OWNERS), expr(OWNERS)) if plan.has_owners else (plan.tasks, plan.size("threads"))
        assert grain is not None
        cost = (
            plan.row_time
            if count == plan.row_count
            else SIZES.floordiv(plan.row_count * plan.row_time, count)
        )
        if plan.slots > 1:
            cost = plan.row_time * PRODUCT_BLOCK
        steps = (
            grain.offset if plan.chunks is not None or plan.across else max(grain.offset // plan.task_rows, 1)
        )
        self.share(self.allocs, count, cost, steps, task)

    def place(self, allocs: Sequence[stage.AllocOp], worker: Expr) -> None:
        for alloc in allocs:
            memory, stride = self.scratch
            start = worker * self.emitter.indices.counter(stride) + alloc.offset
            self.emitter.places[alloc.result] = Place(view(self.emitter, memory, start, alloc.result))

    def share(
        self,
        own: Sequence[stage.AllocOp],
        count: Expr,
        cost: Expr,
        grain: int,
        action: Callable[[Span], None],
    ) -> None:
        """Threads act on parts of a count, each with buffers of its `own`."""
        builder, indices = self.emitter.builder, self.emitter.indices

        def one_part(arguments: Sequence[SSAValue]) -> list[SSAValue]:
            begin, end, worker = (indices.counter(term) for term in terms(builder, arguments))
            self.place(own, worker)
            action(Span(begin, end - begin))
            return []

        operands = values_of([indices.value(count), indices.value(cost)])
        region = builder.region([I64.type] * 3, one_part, hoisting=Hoisting.SCALARS)
        builder.insert(vec.ParallelOp, operands, (), vec.ParallelOp.encode(grain=grain), [region])

    def task(self, tasks: Span) -> None:
        """What one thread does at a time."""
        emitter, plan = self.emitter, self.plan
        begin, end = tasks.begin, tasks.begin + tasks.count
        if plan.has_owners:
            emitter.begin_nest()
            emit_owned_rows(self.nest_loops(plan.nests[0], ZERO), plan, begin, end)
        elif plan.chunks is None:
            if plan.is_triangle and plan.is_shared:  # Two lines stand for a square root, to even the areas.
                begin, end = (
                    SIZES.minimum(2 * at, SIZES.floordiv(3 * at + 2 * plan.tasks, 5)) for at in (begin, end)
                )
            self.rows(Span(begin * plan.task_rows, (end - begin) * plan.task_rows), Whereabouts())
        else:
            emitter.loop(begin, end, self.chunk)

    def chunk(self, chunk: Expr, _: State) -> None:
        plan = self.plan
        assert plan.chunks is not None
        partials = [member for member in plan.stages if member.is_partials]
        recent = [member for member in partials if member.sums_recent_rows]
        for member in partials:
            self.each_partial(member, chunk, self.clear)
        begin, end = (SIZES.floordiv(edge * plan.row_count, plan.chunks) for edge in (chunk, chunk + 1))
        rows = Span(begin, end - begin)
        if not recent:
            return self.rows(rows, Whereabouts(chunk))

        def recent_rows(offset: Expr, _: State) -> None:
            self.rows(rows.piece(offset, expr(RECENT_ROWS)), Whereabouts(chunk))
            for member in recent:
                self.each_partial(member, chunk, self.flush)

        self.emitter.loop(0, rows.count, recent_rows, step=RECENT_ROWS)

    def each_partial(
        self, member: Stage, chunk: Expr, action: Callable[[Stage, list[Expr], Expr], None]
    ) -> None:
        """Act on where the cells of each partial result are, and on its number."""
        assert isinstance(member.op, stage.PartialsOp)
        width, first = member.op.width, first_partial(member, chunk)

        def one_result(at: Expr) -> None:
            action(member, [first + cell * width + at for cell in range(accumulator_of(member).cells)], at)

        self.emitter.builder.location = member.op.location
        self.emitter.vector_loop(width, one_result, lanes=int(width == 1))

    def clear(self, member: Stage, cells: list[Expr], at: Expr) -> None:
        starts = accumulator_of(member).start(self.emitter.builder)
        for start, cell in zip(starts, cells, strict=True):
            self.emitter.store(start, member.memory, cell)
        if member.sums_recent_rows:
            self.emitter.store(starts[0].cast(member.element), member.op.scratch, at)

    def flush(self, member: Stage, cells: list[Expr], at: Expr) -> None:
        """Add the sums of the recent rows to the chunk's wider totals."""
        emitter, recent = self.emitter, member.op.scratch
        narrow = emitter.load(recent, at, steady=False)
        totals = [emitter.load(member.memory, cell, steady=False) for cell in cells]
        for total, cell in zip(accumulator_of(member).step(totals, narrow), cells, strict=True):
            emitter.store(total, member.memory, cell)
        emitter.store(narrow.like(0), recent, at)

    def rows(self, rows: Span, where: Whereabouts) -> None:
        period, end = self.plan.period, rows.begin + rows.count
        if period is None:
            return self.tiles(rows, where)

        def one_run(run: Expr, _: State) -> None:
            start = run * period
            first = self.emitter.indices.settled(Call.of("max", rows.begin, start))
            self.tiles(
                Span(first, Call.of("min", end, start + period) - first), where._replace(run_start=start)
            )

        self.emitter.loop(SIZES.floordiv(rows.begin, period), SIZES.ceildiv(end, period), one_run)

    def tiles(self, rows: Span, where: Whereabouts) -> None:
        rows, size = Span(self.emitter.indices.settled(rows.begin), rows.count), self.plan.tile
        if size is None or SIZES.nonnegative(size - self.plan.row_count):
            return self.tile(rows, where)
        self.emitter.loop(
            0, rows.count, lambda offset, _: self.tile(rows.piece(offset, size), where), step=size
        )

    def tile(self, rows: Span, where: Whereabouts) -> None:
        emitter = self.emitter
        for alloc in self.allocs:
            if alloc.scope == "tile":
                row_size = divide(count_of(alloc.result.type), self.plan.row_count)[0]
                emitter.places[alloc.result] = Place(
                    emitter.places[alloc.result].memory, -rows.begin * row_size
                )
        for nest in self.plan.nests:
            emitter.begin_nest()
            op = nest.first.op
            needed = self.needed(op, rows.begin + rows.count - 1 - where.run_start)
            if nest.first.is_across:
                across_loops(emitter, op, where.slot, needed).add_terms(where.matrix, rows)
            elif isinstance(op, stage.ProductOp):
                self.product_loops(op, self.goes_backwards(nest), needed).emit(rows)
            elif SHARE_ROWS in nest.schedule:
                self.share([], rows.count, nest.row_time, 1, partial(self.some_rows, nest, rows, needed))
            else:
                self.nest_loops(nest, where.chunk).emit(rows, needed)
            if isinstance(op, stage.SweepOp):
                SweepLoops(emitter, op).emit(rows, len(nest.row_axes))

    def some_rows(self, nest: Nest, tile: Span, needed: Expr | None, part: Span) -> None:
        self.nest_loops(nest, ZERO).emit(Span(tile.begin + part.begin, part.count), needed)

    def needed(self, op: stage.StageOp, last_row: Expr) -> Expr | None:
        """How far a tile must go along the axis that a stage skips."""
        if not op.skips:
            return None
        skipped, _, offset = op.skips
        further = self.emitter.indices.counter(self.emitter.value(yielded(op.body)[-1], Point()))
        whole = SIZES.ceildiv(last_row + offset + further, SKIPPED_TOGETHER) * SKIPPED_TOGETHER
        return self.emitter.indices.settled(Call.of("min", whole, op.domain[min(skipped.positions(Axis))]))

    def product_loops(self, op: stage.ProductOp, backwards: Expr, needed: Expr | None) -> ProductLoops:
        plan = ProductPlan(op, self.plan.tile)
        own = [alloc for alloc in self.allocs if alloc.result in op.operands[1:] and not plan.shares_terms]
        share = partial(self.share, own)
        return (DotLoops if op.in_lanes else StreamLoops if plan.shares_terms else ProductLoops)(
            self.emitter, op, plan, share, backwards, self.plan.row_unit, needed, self.plan.size("prefetch")
        )

    def nest_loops(self, nest: Nest, chunk: Expr) -> NestLoops:
        body = NestBody(self.emitter, nest, chunk, self.streams.get(nest, []))
        return NestLoops(body, self.plan.size("prefetch"))

    def goes_backwards(self, nest: Nest) -> Expr:
        """With `alternate`, 1 in the odd steps of the loop that calls the kernel."""
        if not find(nest.schedule, "alternate"):
            return ZERO
        indices = self.emitter.indices
        return indices.counter(indices.value(symbol(kernel.attribute(self.plan.function, "step"))) & 1)
