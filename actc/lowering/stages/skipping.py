"""`skip-masked`: lets a group of scores leave out the columns that a causal mask hides.

    stage.map domain(n, n) { exp(where(i1 <= i0, ...)) }    =>    stage.map domain(n, n) skips(i1, n, 1)

A hidden weight is 0, but 0 times an infinite value is NaN, and a huge score outweighs a mask of -1e9.
So stages before the group look at what it reads, and where they find such numbers it skips nothing.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.ir import Block, SSAValue

from actc.dialects import act, stage
from actc.dialects.base import yielded
from actc.dialects.builder import Builder, block_of
from actc.dialects.kernel import Level
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ZERO, Expr, axis
from actc.dialects.types import F32, I32, I64, count_of, element_of
from actc.lowering.stages import masks
from actc.lowering.stages.bodies import Arrays, Body
from actc.lowering.stages.factors import COLUMNS, ROWS, TERMS
from actc.lowering.stages.facts import ops_behind, reads_in, row_major
from actc.lowering.stages.masks import MODERATE, Interval, Intervals, diagonal_of
from actc.lowering.stages.scores import Family, Role, families_in
from actc.passes.rewriter import FunctionPass
from actc.primitives.term import Term, apply, constant

_SKIPPED_AXIS = {Role.MAKES: COLUMNS, Role.MULTIPLIES_ROWS: TERMS, Role.MULTIPLIES_COLUMNS: ROWS}


def _limits(stages: list[stage.StageOp]) -> dict[SSAValue, float]:
    """What the floats from outside the group must stay below: less for those that reach an exponential."""
    inside, moderate = {op.result for op in stages}, set[SSAValue]()
    for op in reversed(stages):
        powers = [x.result for x in op.body.ops if isinstance(x, act.ElementwiseOp) and x.primitive == "exp"]
        behind = ops_behind(yielded(op.body) if op.result in moderate else powers)
        moderate.update(read.array for read in behind if isinstance(read, stage.ReadOp))
    arrays = (read.array for op in stages for read in reads_in(op.body) if read.array not in inside)
    floats = (array for array in arrays if element_of(array.type).is_float)
    return {array: MODERATE if array in moderate else math.inf for array in floats}


def _hides_nothing_that_counts(stages: list[stage.StageOp], family: Family, offset: Expr) -> bool:
    given = {array: Interval(-limit, limit) for array, limit in _limits(stages).items()}
    shown, hidden = (Intervals(offset, is_hidden, family.uses, dict(given)) for is_hidden in (False, True))
    for op in stages:
        role = family.uses[op].role if op in family.uses else None
        before, after = shown.of(op), hidden.of(op)
        if isinstance(op, stage.ReductionOp) and role is Role.REDUCES_ROWS:
            is_below = op.kind == "maximum" and after.high <= before.low
            if not is_below and not (op.kind == "add" and after == masks.ZERO):
                return False
            before = after = before if is_below else masks.ANYTHING
        elif role in (Role.MULTIPLIES_ROWS, Role.MULTIPLIES_COLUMNS):
            left = yielded(op.body)[0].owner
            if not isinstance(left, stage.ReadOp) or hidden.arrays.get(left.array) != masks.ZERO:
                return False
            before = after = masks.ANYTHING
        elif role is None and not family.is_row_by_row(op):
            return False
        shown.arrays[op.result], hidden.arrays[op.result] = before, after
    return True


def _count_further_columns(group: stage.GroupOp, limits: dict[SSAValue, float], columns: Expr) -> SSAValue:
    """A number, made before the group: 0 if all that it reads is within its limit, and else `columns`."""
    block = Block()
    arrays = Arrays(Builder(block, around=map(block_of, limits)))
    arrays.builder.location = group.body.ops.first.location  # pyright: ignore[reportOptionalMemberAccess]

    def is_beyond(array: SSAValue, limit: float) -> SSAValue:
        domain = (count_of(array.type),)

        def test(body: Body) -> list[Term]:
            value = body.read(array, row_major(domain))
            value = value.cast(F32) if value.element.is_narrow_float else value
            return [(~(abs(value) < limit)).cast(I32)]

        test_all = arrays.body(domain, test)
        return arrays.add_stage(
            stage.ReductionOp, I32.type, test_all, domain=domain, kind="maximum", reduced=1
        )

    found = [is_beyond(array, limit) for array, limit in limits.items()]

    def count(body: Body) -> list[Term]:
        total = constant(body.builder, 0, I32)
        for array in found:
            total = apply("maximum", total, body.read(array, ZERO))
        return [total.cast(I64) * body.position(columns)]

    further = arrays.add_stage(stage.MapOp, I64.type, arrays.body((), count), domain=())
    assert group.parent
    group.parent.insert_ops_before([block.detach_op(op) for op in list(block.ops)], group)
    return further


def _skip(op: stage.StageOp, skipped: int, period: Expr, offset: Expr, further: SSAValue) -> None:
    read = stage.ReadOp.create(
        operands=[further],
        result_types=[I64.type],
        properties=stage.ReadOp.encode(at=ZERO),
        location=op.location,
    )
    terminator = op.body.last_op
    assert terminator
    op.body.insert_op_before(read, terminator)
    terminator.operands = [*terminator.operands, read.result]
    op.set(skips=(axis(skipped), period, offset))


def _skip_in(group: stage.GroupOp) -> None:
    stages = [op for op in group.body.ops if isinstance(op, stage.StageOp)]
    families = families_in(group.body)
    if len(families) != 1 or any(op.skips for op in families[0].uses):
        return
    (family,) = families
    plain = [op for op in family.uses if not isinstance(op, stage.ProductOp)]
    periods = {op.domain[-2] for op in plain}
    offsets = [found.offset for op in plain for inner in op.body.ops if (found := diagonal_of(inner))]
    for offset in dict.fromkeys(offsets if len(periods) == 1 else ()):
        if SIZES.nonnegative(offset - 1) and _hides_nothing_that_counts(stages, family, offset):
            further = _count_further_columns(group, _limits(stages), family.size.columns)
            for op, use in family.uses.items():
                _skip(
                    op, _SKIPPED_AXIS.get(use.role, len(op.domain) - 1), plain[0].domain[-2], offset, further
                )
            return


@dataclass(frozen=True)
class SkipMasked(FunctionPass):
    """Mark the stages of attention that need not visit what a causal mask hides."""

    name = "skip-masked"
    levels = (Level.GROUPS,)

    def run(self, function: func.FuncOp) -> None:
        for group in [op for op in function.walk() if isinstance(op, stage.GroupOp)]:
            _skip_in(group)
