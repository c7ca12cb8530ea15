"""Lets threads share an update by data: each owns a range of the result.

A thread lists the rows that go to its range, without branches, and runs them in order. So every
sum has the order that it has on one thread, which skips the list.
"""

from __future__ import annotations

from actc.dialects import stage
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import Call, Expr, Operand, by_operand, expr
from actc.dialects.types import I64, count_of
from actc.lowering.loops.emitter import Point, State
from actc.lowering.loops.nests import NestLoops, Span, unravel
from actc.lowering.schedule.plan import Plan
from actc.primitives.arithmetic import select
from actc.primitives.term import Term

OWNERS = 64
"""The result is cut into this many shares."""


def emit_owned_rows(loops: NestLoops, plan: Plan, begin: Expr, end: Expr) -> None:
    """Run the rows whose targets are in the shares from `begin` to `end`."""
    emitter, nest, (update,) = loops.emitter, loops.nest, plan.colliding
    indices = emitter.indices
    assert isinstance(update.op, stage.UpdateOp)
    listed, (key, extent) = update.op.scratch, update.op.key
    low, high = (indices.value(SIZES.floordiv(edge * extent, OWNERS)) for edge in (begin, end))
    others = OWNERS - (end - begin)
    # The first and the last share also own the rows whose targets are out of range.
    is_first, is_last = indices.value(begin).equals(0), indices.value(end).equals(OWNERS)
    is_alone = is_first & is_last

    def target_of(row: Expr) -> Term:
        point, used = Point().at(unravel(row, nest, nest.row_axes)), key.positions(Operand)
        data = by_operand(
            indices.datum(emitter.value(index, point)) if at in used else expr(0)
            for at, index in enumerate(update.indices)
        )
        return indices.value(key.substitute(point.axes | data))

    def block(first: Expr, _: State) -> None:
        def note(offset: Expr, found: State) -> State:
            target = target_of(first + offset)
            emitter.store(indices.value(offset), listed, indices.counter(found[0]))
            return [found[0] + (((target >= low) | is_first) & ((target < high) | is_last)).cast(I64)]

        def pick(counted: Expr) -> Expr:
            offset = emitter.load(listed, counted, (others - 1,), steady=False)
            return indices.counter(select(is_alone, indices.value(counted), offset))

        count = indices.value(Call.of("min", plan.row_count - first, count_of(listed.type)))
        (found,) = emitter.loop(0, indices.counter(select(is_alone, 0, count)), note, [indices.value(0)])
        loops.emit(Span(first, indices.counter(select(is_alone, count, found)), pick))

    emitter.loop(0, plan.row_count, block, step=count_of(listed.type))
