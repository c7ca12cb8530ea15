"""Makes an array function into scalar loops over buffers.

   func.func @f(%x: !arr.array<f32[n]>) -> !arr.array<f32[n]>
=> func.func @f(%x: memref<?xf32>, %result: memref<?xf32>, %n: i64, %workspace: memref<?xui8>)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.dialects import func
from xdsl.ir import Block, SSAValue

from actc.dialects import arr, kernel, vec
from actc.dialects.base import yielded
from actc.dialects.builder import Builder
from actc.dialects.ranges import SIZES, divide
from actc.dialects.symbolic import ONE, ZERO, Call, Expr, expr, product, symbol
from actc.dialects.types import I64, U8, buffer_type, element_of, shape_of
from actc.errors import CompileError
from actc.lowering.accumulators import Accumulator
from actc.lowering.elements import Buffer, Elements
from actc.lowering.emitter import Emitter, Point, State
from actc.lowering.matmul import MatmulLoops
from actc.lowering.memory import THREAD_GAP, Memory
from actc.lowering.nests import NestLoops
from actc.lowering.owners import OWNERS, emit_owned_rows
from actc.lowering.planner import Planner
from actc.lowering.prefetch import streams
from actc.lowering.schedule import LEAST_SHARED_WORK, Group, Item, Loop, row_counts, schedule
from actc.lowering.stages import CHUNK, RECENT_ROWS, Stage
from actc.passes.rewriter import FunctionPass, replace_body
from actc.primitives.term import Term, terms, values_of

_MOVING = 4
"""What bringing an element through the cache costs, in operations. It makes a copy worth sharing."""
_ODD_STEP = "i998"
"""The variable that is 1 in the odd steps of the innermost scan."""


class _Sizes(dict[str, Term]):
    def __missing__(self, name: str) -> Term:
        raise CompileError(f"the size {name} is not a size of any argument")


@dataclass
class _FunctionLoops:
    emitter: Emitter
    memory: Memory
    workspace: Term

    def place(self, buffer: Buffer, start: Expr, offset: Expr = ZERO) -> None:
        builder = self.emitter.builder
        operands = values_of([self.workspace, self.emitter.indices.value(start)])
        (view,) = builder.add(vec.ViewOp, operands, [buffer_type(buffer.element)])
        self.emitter.places[buffer] = (Term(builder, view), offset)

    def place_local(self, buffer: Buffer, worker: Expr, offset: Expr) -> None:
        memory = self.memory
        self.place(
            buffer,
            memory.shared_bytes + worker * (memory.local_bytes + THREAD_GAP) + memory.local[buffer],
            offset,
        )

    def begin_nest(self) -> None:
        self.emitter.steady = (self.emitter.builder.depth, object())

    def items(self, items: list[Item], point: Point) -> None:
        for item in items:
            if isinstance(item, Group):
                self.group(item, point)
            elif isinstance(item, Loop):
                self.emitter.loop(0, item.scan.length, partial(self.scan_step, item, point))
            else:
                self.begin_nest()
                self.emitter.builder.add(
                    arr.CheckOp, [self.emitter.value(item.condition, point.at()).value], code=item.code
                )

    def scan_step(self, loop: Loop, point: Point, step: Expr, _: State) -> None:
        odd = self.emitter.indices.name(self.emitter.indices.value(step) & 1)
        self.items(loop.items, point.at(**{loop.scan.variable: step, _ODD_STEP: odd}))

    def group(self, group: Group, point: Point) -> None:
        emitter, indices = self.emitter, self.emitter.indices
        each = group.row_work + _MOVING * group.inner(group.nests[0])
        count, total = group.chunks or group.rows, group.rows * each
        shared = count != 1 and not SIZES.nonnegative(LEAST_SHARED_WORK - total)
        shared = shared and (not group.colliding or group.row_list is not None)
        count = expr(OWNERS) if shared and group.row_list else count

        def task(arguments: Sequence[SSAValue]) -> list[SSAValue]:
            begin, end, worker = (indices.name(term) for term in terms(emitter.builder, arguments))
            if not shared:
                begin, end, worker = ZERO, count, ZERO
            for buffer in group.scratch:
                self.place_local(buffer, worker, ZERO)
            if shared and group.row_list:
                self.begin_nest()
                emit_owned_rows(emitter, self.memory, group, begin, end, point)
            elif group.chunks is None:
                self.rows(group, begin, end - begin, worker, point)
            else:
                emitter.loop(begin, end, lambda chunk, _: self.chunk(group, chunk, worker, point))
            return []

        grain = 1 if group.chunks else OWNERS if group.row_list else group.grain
        cost = each if count == group.rows else SIZES.floordiv(total, count)
        operands = values_of([indices.value(count if shared else 1), indices.value(cost if shared else 0)])
        region = emitter.builder.region([I64.type] * 3, task)
        emitter.builder.insert(vec.ParallelOp, operands, (), vec.ParallelOp.encode(grain=grain), [region])

    def each_partial(self, stage: Stage, chunk: Expr, body: Callable[[Expr, Expr], None]) -> None:
        span = stage.address.stride(CHUNK) or ZERO
        self.emitter.vector_loop(span, lambda at: body(chunk * span, at), lanes=int(span == 1))

    def clear(self, stage: Stage, point: Point, first: Expr, at: Expr) -> None:
        start = Accumulator(stage.kind, stage.value.element).start(self.emitter.builder)[0]
        self.emitter.store(start, stage.buffer, first + at, point)
        if stage.recent:
            self.emitter.store(start.cast(stage.recent.element), stage.recent, at, point)

    def flush(self, stage: Stage, point: Point, first: Expr, at: Expr) -> None:
        assert stage.recent
        recent = self.emitter.load(stage.recent, at, point, steady=False)
        self.emitter.store(recent.cast(stage.buffer.element), stage.buffer, first + at, point, kind="add")
        self.emitter.store(recent.like(0), stage.recent, at, point)

    def chunk(self, group: Group, chunk: Expr, worker: Expr, point: Point) -> None:
        for stage in group.stages:
            if stage.chunks is not None:
                self.each_partial(stage, chunk, partial(self.clear, stage, point))
        begin, end = (SIZES.floordiv(edge * group.rows, group.chunks or ONE) for edge in (chunk, chunk + 1))
        point, narrow = point.at(**{CHUNK: chunk}), [stage for stage in group.stages if stage.recent]
        if not narrow:
            return self.rows(group, begin, end - begin, worker, point)

        def block(first: Expr, _: State) -> None:
            self.rows(group, first, Call.of("min", end - first, expr(RECENT_ROWS)), worker, point)
            for stage in narrow:
                self.each_partial(stage, chunk, partial(self.flush, stage, point))

        self.emitter.loop(begin, end, block, step=RECENT_ROWS)

    def rows(self, group: Group, begin: Expr, count: Expr, worker: Expr, point: Point) -> None:
        indices, size = self.emitter.indices, group.tile
        begin = indices.name(indices.value(begin))
        if size is None:
            return self.tile(group, begin, count, worker, point)

        def tile(offset: Expr, _: State) -> None:
            even = size == 1 or (count.is_constant and size.is_constant and count.offset % size.offset == 0)
            self.tile(
                group, begin + offset, size if even else Call.of("min", count - offset, size), worker, point
            )

        self.emitter.loop(0, count, tile, step=size)

    def tile(self, group: Group, begin: Expr, count: Expr, worker: Expr, point: Point) -> None:
        memory = self.memory
        for buffer in filter(memory.local.__contains__, group.writers):
            self.place_local(buffer, worker, -begin * divide(buffer.size, group.rows)[0])
        few = group.tile is not None and not (group.tile.is_constant and group.tile.offset >= 8)
        ahead = streams(group, memory)
        for nest in group.nests:
            self.begin_nest()
            first = nest.stages[0]
            if first.panels:
                MatmulLoops(self.emitter, first, point.variables.get(_ODD_STEP, ZERO)).emit(
                    begin, count, point
                )
            else:
                NestLoops(self.emitter, memory, nest, few, ahead.get(nest, [])).emit(
                    row_counts(first)[group.rows], begin, count, point
                )


def _operations(items: list[Item]) -> Expr:
    total = ZERO
    for item in items:
        if isinstance(item, Group):
            total = total + item.rows * item.row_work
        elif isinstance(item, Loop):
            total = total + item.scan.length * _operations(item.items)
    return total


@dataclass(frozen=True)
class MakeLoops(FunctionPass):
    """Choose what to store, fuse the rest into loops over buffers, and plan the workspace."""

    name = "make-loops"

    def run(self, function: func.FuncOp) -> None:
        if kernel.attribute(function, "memory") is not None:
            return
        old = function.body.block
        values, sizes = [*old.args, *yielded(old)], kernel.size_names(function)
        buffers = [
            Buffer(element_of(value.type), product(shape_of(value.type)), at, is_input=at < len(old.args))
            for at, value in enumerate(values)
        ]
        elements = Elements(dict(zip(old.args, buffers, strict=False)))
        planner = Planner(elements)
        items = schedule(planner.plan(old, buffers[len(old.args) :]))
        kernel.assume(function, planner.assumed)
        memory = Memory.plan(items)

        block = Block(
            arg_types=[*(buffer_type(b.element) for b in buffers), *[I64.type] * len(sizes), buffer_type(U8)]
        )
        emitter = Emitter(Builder(block))
        arguments = terms(emitter.builder, block.args)
        emitter.places.update(
            (buffer, (argument, ZERO)) for buffer, argument in zip(buffers, arguments, strict=False)
        )
        emitter.indices.terms = _Sizes(zip(sizes, arguments[len(buffers) :], strict=False))
        loops = _FunctionLoops(emitter, memory, arguments[-1])
        for buffer, start in memory.shared.items():
            loops.place(buffer, start)
        loops.items(items, Point({name: symbol(name) for name in sizes}))
        block.add_op(func.ReturnOp())

        moved = sum(
            (b.size * b.element.size * (1 + b.is_temporary) for b in (*buffers, *memory.shared)), ZERO
        )
        kernel.annotate(
            function,
            sizes=sizes,
            outputs=len(buffers) - len(old.args),
            memory=(memory.shared_bytes, memory.local_bytes),
            cost=(_operations(items), moved),
        )
        replace_body(function, block)
