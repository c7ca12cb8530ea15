"""Lets threads share a scatter by data: each owns a range of the result.

A thread lists the rows that go to its range, without branches, and runs them in order. So every
sum has the order that it has on one thread, which skips the list.
"""

from __future__ import annotations

from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import Call, Expr, expr
from actc.dialects.types import I64
from actc.lowering.emitter import Emitter, Point, State
from actc.lowering.memory import Memory
from actc.lowering.nests import NestLoops, unravel
from actc.lowering.schedule import ROW_LIST, Group, row_counts
from actc.primitives.arithmetic import select

OWNERS = 64
"""The result is cut into this many shares."""


def emit_owned_rows(
    emitter: Emitter, memory: Memory, group: Group, begin: Expr, end: Expr, point: Point
) -> None:
    """Run the rows whose targets are in the shares from `begin` to `end`."""
    indices, (nest,), (stage,) = emitter.indices, group.nests, group.colliding
    assert group.row_list and stage.key
    listed, (key, extent), row_axes = group.row_list, stage.key, row_counts(stage)[group.rows]
    low, high = (indices.value(SIZES.floordiv(edge * extent, OWNERS)) for edge in (begin, end))
    others = OWNERS - (end - begin)
    # The first and the last share also own the rows whose targets are out of range.
    is_first, is_last = indices.value(begin).equals(0), indices.value(end).equals(OWNERS)
    is_alone = is_first & is_last

    def block(first: Expr, _: State) -> None:
        def note(offset: Expr, found: State) -> State:
            row = point.at(**unravel(first + offset, nest.domain[:row_axes], 0))
            data = [node for node in stage.indices if f"v{node.number}" in key.symbols]
            target = indices.value(emitter.resolve((key,), data, row)[0])
            emitter.store(indices.value(offset), listed, indices.name(found[0]), point)
            return [found[0] + (((target >= low) | is_first) & ((target < high) | is_last)).cast(I64)]

        def pick(counted: Expr) -> Expr:
            offset = emitter.load(listed, counted, point, (others - 1,), steady=False)
            return indices.name(select(is_alone, indices.value(counted), offset))

        count = indices.value(Call.of("min", group.rows - first, expr(ROW_LIST)))
        (found,) = emitter.loop(0, indices.name(select(is_alone, 0, count)), note, [indices.value(0)])
        NestLoops(emitter, memory, nest, False, []).emit(
            row_axes, first, indices.name(select(is_alone, count, found)), point, pick
        )

    emitter.loop(0, group.rows, block, step=ROW_LIST)
