"""Finds the middle of a row, in which conditions such as a stencil's bounds need no test."""

from __future__ import annotations

from typing import NamedTuple

from actc.dialects import stage
from actc.dialects.symbolic import Axis, Expr, axis
from actc.lowering.schedule.plan import Nest
from actc.lowering.stages.facts import is_short

_WIDEST_EDGE = 8
_LIGHT_NEST = 120
"""The tests are little of a dearer one's time, and its edges would take the C compiler long."""


class Edges(NamedTuple):
    before: int
    after: int
    decided: dict[Expr, bool]
    """What some conditions are everywhere between the two."""


def edges_of(nest: Nest) -> Edges | None:
    last, length = len(nest.domain) - 1, nest.domain[-1]
    if nest.reduced or nest.cost > _LIGHT_NEST or is_short(length):
        return None
    ops = (op for member in nest.stages for op in member.op.body.ops)
    conditions = {each for op in ops if isinstance(op, stage.ReadOp | stage.GuardOp) for each in op.when}
    before, after, decided = 0, 0, dict[Expr, bool]()
    for condition in conditions:
        step = condition.stride(Axis.at(last))
        if step not in (1, -1):
            continue
        # From this position on, it is true if it rises, and false if it falls.
        turn = axis(last) - condition if step == 1 else condition + axis(last) + 1
        if turn.is_constant and 0 <= turn.offset <= _WIDEST_EDGE:
            before, decided[condition] = max(before, turn.offset), step == 1
        elif (rest := length - turn).is_constant and 0 <= rest.offset <= _WIDEST_EDGE:
            after, decided[condition] = max(after, rest.offset), step == -1
    return Edges(before, after, decided) if decided else None
