"""In a function with loops or branches, the driver computes each scalar itself, as a *number*.

A kernel for one element would cost more than its work, and would keep the scalar out of a register.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.dialects import scf
from xdsl.ir import SSAValue

from actc.dialects import arr, flow, stage
from actc.dialects.base import Hoisting
from actc.dialects.index_map import NEVER
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ZERO, Expr, Shape, linearize, symbol
from actc.dialects.types import element_of, shape_of
from actc.lowering.stages.accumulators import Accumulator
from actc.lowering.stages.bodies import Arrays, Body
from actc.primitives.term import Term, terms

_FEW_TERMS = 24


class DriverBody(Body):
    """As a stage's body, but its ops stand in the driver."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays, SIZES)

    def element(self, value: SSAValue, index: Shape, conditions: Shape = ()) -> Term:
        if value in self.arrays.numbers:
            return Term(self.builder, self.arrays.numbers[value])
        return super().element(value, index, conditions)


def read_number(arrays: Arrays, cell: SSAValue) -> SSAValue:
    return arrays.builder.add(stage.ReadOp, [cell], [cell.type], at=ZERO)[0]


def may_be_short(arrays: Arrays, op: arr.ReduceOp) -> bool:
    """Whether it is of one row in a loop, whose length the loop or the data set."""
    shape = shape_of(op.operands[0].type)
    return len(shape) == 1 and flow.is_in_loop(op) and not shape[0].symbols.isdisjoint(arrays.local_sizes)


def by_length(arrays: Arrays, op: arr.ReduceOp, in_lanes: Callable[[], SSAValue]) -> SSAValue:
    """A reduction that the driver makes itself, if there are too few terms to fill the lanes."""
    builder, (length,) = arrays.builder, shape_of(op.operands[0].type)
    is_short = DriverBody(arrays).guard((_FEW_TERMS - length,))
    sides = [
        builder.region((), lambda _, make=make: [make()], scf.YieldOp, Hoisting.NONE)
        for make in (lambda: _term_by_term(arrays, op, length), in_lanes)
    ]
    return builder.insert(scf.IfOp, [is_short.value], op.result_types, regions=sides)[0]


def _term_by_term(arrays: Arrays, op: arr.ReduceOp, length: Expr) -> SSAValue:
    builder, step = arrays.builder, arrays.new_step_name()
    accumulator = Accumulator(op.kind, element_of(op.result.type))

    def state_in(cells: Sequence[SSAValue]) -> list[Term]:
        return terms(builder, [read_number(arrays, cell) for cell in cells])

    def one_term(cells: Sequence[SSAValue]) -> list[SSAValue]:
        term = DriverBody(arrays).element(op.operands[0], (symbol(step),))
        totals = accumulator.step(state_in(cells), term)
        return [arrays.put(total.value, cell) for total, cell in zip(totals, cells, strict=True)]

    starts = [arrays.put(start.value) for start in accumulator.start(builder)]
    types = [start.type for start in starts]
    region = builder.region(types, one_term, hoisting=Hoisting.NONE)
    cells = builder.insert(
        stage.RepeatOp, starts, types, stage.RepeatOp.encode(length=length, step=step), [region]
    )
    return arrays.put(accumulator.finish(state_in(cells)).value)


def is_one_element(op: arr.ScatterOp) -> bool:
    return all(size == 1 for size in shape_of(op.operands[1].type))


def put_element(arrays: Arrays, op: arr.ScatterOp, destination: SSAValue, kind: str) -> SSAValue:
    base, update, *indices = op.operands
    body, index = DriverBody(arrays), (ZERO,) * len(shape_of(update.type))
    target, conditions = body.follow_map(op, indices, index, ())
    if conditions == NEVER:
        return destination
    data, (at, *when) = body.bind((SIZES.simplify(linearize(target, shape_of(base.type))), *conditions))
    operands: Sequence[SSAValue] = [destination, body.element(update, index).value, *data]
    return arrays.builder.add(stage.PutOp, operands, [destination.type], kind=kind, at=at, when=tuple(when))[
        0
    ]
